//! Snapshots for tests.

use braid_diagnosis::{Findings, NodeState, Outcome, PathReport, RailReport, Report, diagnose};
use braid_maps::{Mac, VlanId};

use crate::snapshot::{Path, Peer, Rail, Snapshot, State, VERSION};

/// A name that is syntax to terminals, logs, Nagios and Prometheus.
pub const HOSTILE_NAME: &str = "x\x1b[2J\"} 1\nbraid_forged{a=\"\\|";

/// Node n1 with healthy peers from n2 on, rails from eth1 on, and VLANs from 101 on, or none.
pub fn cluster(peers: u16, rails: u16, vlans: u16) -> Snapshot {
    let vlans: Vec<_> = match vlans {
        0 => vec![None],
        _ => (101..101 + vlans).map(VlanId::new).collect(),
    };
    let rail = |number| Rail {
        device: format!("eth{number}"),
        speed_bps: 1_000_000_000,
        mtu: Some(1500),
        vlans: vlans.clone(),
        hook: Some("tcx".into()),
        mode: "tc".into(),
        ..Rail::default()
    };
    let rails: Vec<_> = (1..=rails).map(rail).collect();
    let path = |rail: &Rail, vlan| Path {
        rail: rail.device.clone(),
        vlan,
        peer_rail: rail.device.clone(),
        share: 1.0 / (rails.len() * vlans.len()) as f64,
        rtt_us: 41.5,
        mtu: 1500,
        ..Path::default()
    };
    let paths = rails
        .iter()
        .flat_map(|rail| vlans.iter().map(move |&vlan| path(rail, vlan)));
    let peer = |number: u16| Peer {
        name: format!("n{number}"),
        mac: Mac::new([2, 0, 0, 0, (number >> 8) as u8, number as u8]),
        mtu: 1500,
        paths: paths.clone().collect(),
        ..Peer::default()
    };
    Snapshot {
        version: VERSION,
        name: "n1".into(),
        interface: "braid0".into(),
        mtu: 1500,
        peers: (2..2 + peers).map(peer).collect(),
        rails,
        ..Snapshot::default()
    }
}

/// Takes down the paths chosen by their peer's name and themselves.
pub fn fail(snapshot: &mut Snapshot, chosen: impl Fn(&str, &Path) -> bool) {
    for peer in &mut snapshot.peers {
        for path in peer
            .paths
            .iter_mut()
            .filter(|path| chosen(&peer.name, path))
        {
            path.state = State::Down;
            path.reason = Some("no reply to probes".into());
            peer.state = State::Degraded;
        }
        if peer.paths.iter().all(|path| path.state == State::Down) {
            peer.state = State::Down;
        }
    }
}

/// Those of n1, whose one path over eth2 is dead. It leads to a node that does not answer.
pub fn findings(peer: &str) -> Findings {
    let node = |number: u8, name: &str, state| {
        let rail = |number| RailReport {
            number,
            device: format!("eth{number}"),
            has_carrier: true,
            ..RailReport::default()
        };
        Report {
            mac: Mac::of_node([number; 5]),
            name: name.into(),
            state,
            rails: vec![rail(1), rail(2)],
            ..Report::default()
        }
    };
    let mut reports = [
        node(1, "n1", NodeState::Degraded),
        node(2, peer, NodeState::Silent),
    ];
    let path = |(rail, outcome)| PathReport {
        peer: reports[1].mac,
        rail,
        peer_rail: rail,
        vlan: None,
        outcome,
        sent: 0,
        lost: 0,
    };
    reports[0].paths = [(1, Outcome::Whole), (2, Outcome::Dead)].map(path).into();
    diagnose(None, &reports).0
}
