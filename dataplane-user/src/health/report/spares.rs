//! The switches and cables of the plan that a peer depends on.

use braid_plan::Hop;

use crate::forwarding::PathId;
use crate::health::{Local, Peer};

impl Peer {
    /// A switch or a cable between switches that all the working paths cross, as far as the plan
    /// tells. One without cables tells only of the switches at the two ends.
    pub(super) fn shared_part(&self, local: &Local) -> Option<String> {
        let plan = local.plan.as_ref()?;
        let switching = plan.switching();
        let way = |id: PathId| {
            let near = plan.socket(&local.name, local.rail(id.rail)?.info.port?.into())?;
            let far = plan.socket(
                self.label.name(),
                self.profile.rail(id.peer_rail)?.port?.into(),
            )?;
            let ends = [near.switch, far.switch];
            Some((switching.way(ends, id.vlan)).unwrap_or_else(|| ends.map(Hop::Switch).into()))
        };
        let mut working = self
            .paths
            .iter()
            .filter(|it| it.is_up() && !self.is_drained(local, it));
        let mut shared = way(working.next()?.id)?;
        for path in working {
            let way = way(path.id)?;
            shared.retain(|hop| way.contains(hop));
        }
        Some(match *shared.first()? {
            Hop::Switch(switch) => format!("switch {}", switching.names()[switch]),
            Hop::Trunk(trunk) => format!("cable {}", switching.ends(trunk).join(" -- ")),
        })
    }
}
