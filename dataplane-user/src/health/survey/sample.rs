//! What a report takes from the node's standing knowledge: its rails, and which paths it tells of.

use std::time::Duration;

use braid_diagnosis::{NodeState, Outcome, PathReport, RailReport, Report};
use braid_maps::{Mac, VlanId};

use crate::forwarding::PathId;
use crate::health::liveness::Cause;
use crate::health::path::WatchedPath;
use crate::health::{Condition, Local, Network, Peer, RailInfo};

/// A path that should work, with the daemon's verdict on it.
#[derive(Clone, Copy)]
pub struct Known {
    pub peer: Mac,
    pub id: PathId,
    pub verdict: Outcome,
    /// The MTU that it should have.
    pub mtu: u16,
    /// Its round trip with no queue.
    pub base_us: Option<f32>,
    /// [`Loss::spoiled`](crate::health::loss::Loss::spoiled), if lost data is all that the verdict rests on.
    pub spoiled: Option<u8>,
}

/// What the daemon makes of a lossy path at the end of an exam.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loses {
    Nothing,
    Frames,
    AllIp,
}

impl Known {
    pub fn report(&self) -> PathReport {
        PathReport {
            peer: self.peer,
            rail: self.id.rail,
            peer_rail: self.id.peer_rail,
            vlan: self.id.vlan,
            outcome: self.verdict,
            sent: 0,
            lost: 0,
        }
    }

    /// Whether the daemon's probes since the draw bear its verdict of loss out. The data may have
    /// been lost in a queue that has drained.
    pub fn still_loses(&self, network: &Network) -> Loses {
        let path = self.now(network);
        let loss = path.map(WatchedPath::loss).unwrap_or_default();
        if path.is_some_and(|path| path.liveness.down() == Some(Cause::DropsData)) {
            Loses::AllIp
        } else if (self.spoiled).is_none_or(|before| loss.is_lossy() && loss.spoiled != before) {
            Loses::Frames
        } else {
            Loses::Nothing
        }
    }

    /// Whether the path is up, behind queues so long that a reply may take more than `wait`.
    pub fn is_slower_than(&self, wait: Duration, network: &Network) -> bool {
        (self.now(network)).is_some_and(|path| path.is_up() && path.patience() > wait)
    }

    fn now<'a>(&self, network: &'a Network) -> Option<&'a WatchedPath> {
        let paths = &network.peer(self.peer)?.paths;
        paths.iter().find(|path| path.id == self.id)
    }
}

/// The paths to probe, and some of the others that are known to be bad.
///
/// The first are drawn without regard to their verdicts, or every node would aim its probes at one
/// that is in trouble. Each node draws others, so together they cross every part many times.
pub fn draw(network: &Network, seed: u64) -> [Vec<Known>; 2] {
    let mut paths: Vec<_> = network
        .peers()
        .flat_map(|peer| paths_to(network, peer))
        .collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut paths);
    let (probed, rest) = paths.split_at(paths.len().min(Report::PROBED_PATHS));
    // Only probes can tell lost data from congestion.
    let is_bad = |path: &&Known| path.verdict != Outcome::Passes && path.spoiled.is_none();
    let bad = rest.iter().filter(is_bad);
    [
        probed.into(),
        bad.take(Report::KNOWN_PATHS).copied().collect(),
    ]
}

/// Drained paths are left out, since their cables may rightly be unplugged.
fn paths_to(network: &Network, peer: &Peer) -> Vec<Known> {
    let (local, mtu) = (network.local(), peer.wanted_mtu(network.local()));
    let present = peer
        .paths
        .iter()
        .filter(|path| !peer.is_drained(local, path));
    let present = present.map(|path| {
        let base_us = path.delay.is_known().then(|| path.delay.least_us());
        let spoiled = (path.is_up() && path.loss().is_lossy()).then(|| path.loss().spoiled);
        (path.id, verdict(path, mtu), base_us, spoiled)
    });
    let missing = peer.missing_paths(local, network.peers()).into_iter();
    let missing = missing.map(|(id, verdict)| (id, verdict, None, None));
    let known = |(id, verdict, base_us, spoiled)| Known {
        peer: peer.mac,
        id,
        verdict,
        mtu,
        base_us,
        spoiled,
    };
    present.chain(missing).map(known).collect()
}

fn verdict(path: &WatchedPath, mtu: u16) -> Outcome {
    match path.liveness.down() {
        Some(Cause::Loop) => Outcome::Looped,
        Some(Cause::Flapping | Cause::DropsData) => Outcome::Lossy,
        Some(Cause::New) if !path.liveness.is_answering() => Outcome::Absent,
        Some(_) if !path.liveness.is_answering() => Outcome::Dead,
        _ if path.mtu.shortfall(mtu).is_some() => Outcome::Narrow,
        _ if path.loss().is_lossy() => Outcome::Lossy,
        _ => Outcome::Passes,
    }
}

pub fn own_report(local: &Local, state: NodeState, paths: Vec<PathReport>) -> Report {
    let rails = local.rails.iter().map(|rail| {
        let mut vlans: Vec<_> = rail
            .vlans
            .iter()
            .map(|it| VlanId::raw(it.id).to_le_bytes())
            .collect();
        vlans.sort_unstable();
        let [low, high, ..] = *blake3::hash(vlans.as_flattened()).as_bytes();
        RailReport {
            vlans_digest: u16::from_le_bytes([low, high]).max(1),
            ..rail_report(&rail.info)
        }
    });
    Report {
        mac: local.codec.mac,
        name: local.name.clone(),
        state,
        mtu: local.mtu,
        rails: rails.collect(),
        paths,
    }
}

/// What its hellos have told of a peer, for the case that it does not answer.
pub fn stand_in(peer: &Peer) -> Report {
    Report {
        mac: peer.mac,
        name: peer.name(),
        state: NodeState::Silent,
        mtu: peer.profile.mtu,
        rails: peer.profile.rails.iter().map(rail_report).collect(),
        paths: Vec::new(),
    }
}

fn rail_report(info: &RailInfo) -> RailReport {
    RailReport {
        number: info.number,
        device: info.device.to_string(),
        has_carrier: info.condition != Condition::NoCarrier,
        port: info.port,
        ..RailReport::default()
    }
}
