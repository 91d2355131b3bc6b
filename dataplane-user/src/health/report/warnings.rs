//! Problems that belong to no rail or path.

use braid_maps::{Mac, limits};

use crate::health::{Moment, Network, Peer};
use crate::snapshot::Event;

/// How long a warning outlives the last sign of its cause, in hello periods.
const WARNING_PERIODS: u32 = 5;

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

impl Network {
    pub fn warnings(&self, now: Moment) -> Vec<String> {
        let recent = |at: Moment| now - at < self.periods.hello * WARNING_PERIODS;
        let mut warnings = Vec::new();
        if let Some((at, name)) = &self.clash
            && recent(*at)
        {
            warnings.push(clash(name, self.local.codec.mac));
        }
        if self.full_at.is_some_and(recent) {
            warnings.push(too_many_peers(self.local.max_peers));
        }
        if let Some(peer) = self
            .peers()
            .find(|peer| peer.has_too_many_paths && peer.paths.len() == limits::PATHS)
        {
            warnings.push(too_many_paths(peer));
        }
        if let Some(plan) = &self.local.plan
            && let Some(peer) = self
                .peers()
                .find(|peer| peer.has_spoken() && plan.peer_ports(&peer.hello.name).is_none())
        {
            warnings.push(format!(
                "peer {:?} is not in the plan, so every VLAN is used towards it: plan again",
                peer.name()
            ));
        }
        warnings
    }
}
