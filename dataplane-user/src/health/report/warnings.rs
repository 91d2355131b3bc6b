//! Problems that belong to no rail or path.

use braid_maps::{Lane, Mac, VlanId, limits};

use crate::health::carriage::Passage;
use crate::health::{Local, Peer};
use crate::snapshot::Event;

pub fn clash(name: &str, mac: Mac) -> String {
    format!(
        "MAC clash: node {name:?} also has {mac}, because their NICs have the same MACs; give one \
         of them its own"
    )
}

pub fn too_many_peers(limit: usize) -> String {
    format!(
        "the limit of {limit} peers is reached: newcomers are served as plain hosts; raise \
         max-peers"
    )
}

pub fn too_many_paths(peer: &Peer) -> String {
    format!(
        "peer {:?} offers more than {} paths, and the rest are refused: list fewer VLANs, or use \
         a plan",
        peer.name(),
        limits::PATHS
    )
}

/// Puts a warning into the history and the log.
pub fn event(cause: String) -> Event {
    Event {
        cause,
        ..Event::default()
    }
}

/// The first peer that has too many paths, and the first that the plan lacks.
pub fn of_peers<'a>(
    local: &Local,
    mut peers: impl Iterator<Item = &'a Peer> + Clone,
) -> [Option<String>; 2] {
    let is_crowded = |peer: &&Peer| peer.has_too_many_paths && peer.paths.len() == limits::PATHS;
    let crowded = peers.clone().find(is_crowded);
    let unplanned = local.plan.as_ref().and_then(|plan| {
        peers.find(|peer| peer.has_spoken() && plan.peer_ports(peer.label.name()).is_none())
    });
    let plan_again = |peer: &Peer| {
        format!(
            "peer {:?} is not in the plan, so every VLAN is used towards it: plan again",
            peer.name()
        )
    };
    [crowded.map(too_many_paths), unplanned.map(plan_again)]
}

/// The first peer or path that has just stopped answering. Behind long queues, a path takes over a
/// second to be found down.
pub fn of_silence<'a>(local: &Local, mut peers: impl Iterator<Item = &'a Peer>) -> Option<String> {
    peers.find_map(|peer| {
        let mut up = peer.paths.iter().filter(|path| path.is_up());
        let what = if peer.is_reachable() && up.clone().all(|path| path.liveness.is_in_doubt()) {
            "answered the latest probes on no path".into()
        } else {
            let rail = super::rail_name(local, up.find(|path| path.is_overdue())?.id);
            format!("stopped answering probes from {rail}")
        };
        Some(format!("peer {:?} has {what}", peer.name()))
    })
}

/// The first path on which packets cannot be protected.
pub fn of_trimming<'a>(local: &Local, mut peers: impl Iterator<Item = &'a Peer>) -> Option<String> {
    peers.find_map(|peer| {
        let mut paths = peer.paths.iter();
        let path = paths.find(|path| path.is_up() && path.passage == Passage::Trimmed)?;
        Some(format!(
            "a switch between {} and {:?} cuts off what follows an IP packet, so `protect` sends no \
             second copy there; on a Linux bridge, set net.bridge.bridge-nf-call-iptables=0",
            super::rail_name(local, path.id),
            peer.name()
        ))
    })
}

pub fn of_loop(local: &Local, lane: Lane) -> String {
    let rail = local.rail(lane.rail as u8).map(|rail| &*rail.info.device);
    let vlan = VlanId::new(lane.vlan).map_or(String::new(), |id| format!(" in VLAN {id}"));
    format!(
        "the network on {}{vlan} has a loop: find the cable that closes it",
        rail.unwrap_or_default()
    )
}
