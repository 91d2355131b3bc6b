//! Which of the paths that hellos offer are taken, which of those are spares, and which are missing.

use std::collections::BTreeSet;

use braid_diagnosis::Outcome;
use braid_maps::{VlanId, limits};
use braid_plan::Route;

use super::liveness::Cause;
use super::path::WatchedPath;
use super::{Condition, Local, LocalRail, Moment, Peer, RailInfo};
use crate::config::Routing;
use crate::forwarding::PathId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Best,
    Spare,
    /// The plan has other routes between these two ports.
    Unplanned,
}

/// The VLANs of a rail on which no peer has been heard, though some peer should use them.
pub fn unheard_vlans<'a>(
    local: &Local,
    peers: impl Iterator<Item = &'a Peer> + Clone,
    rail: u8,
) -> Vec<VlanId> {
    let vlans = local.rail(rail).into_iter().flat_map(|rail| &rail.vlans);
    let mut unused: BTreeSet<_> = vlans.filter_map(|vlan| vlan.id).collect();
    let paths = || {
        let paths = peers
            .clone()
            .flat_map(|peer| peer.paths.iter().map(move |path| (peer, path)));
        paths.filter(|(_, path)| path.id.rail == rail)
    };
    for vlan in paths().filter_map(|(_, path)| path.id.vlan) {
        unused.remove(&vlan);
    }
    let mut unheard = BTreeSet::new();
    for (peer, path) in paths() {
        if path.is_up() && peer.has_spoken() && !peer.has_too_many_paths && !unused.is_empty() {
            let route = peer.route(local, path.id);
            let is_wanted = |vlan: &VlanId| {
                route.is_none_or(|route| {
                    route.vlans.contains(vlan) || route.spare_vlans.contains(vlan)
                })
            };
            unheard.extend(unused.extract_if(.., is_wanted));
        }
    }
    unheard.into_iter().collect()
}

impl Peer {
    fn route<'a>(&self, local: &'a Local, id: PathId) -> Option<Route<'a>> {
        let port = local.rail(id.rail)?.info.port?;
        let peer_port = self.profile.rail(id.peer_rail)?.port?;
        let plan = local.plan.as_ref()?;
        plan.route(port.into(), self.label.name(), peer_port.into())
    }

    /// The paths that it should have and that no hello has offered, as when a cable has been dead
    /// from the start. `peers` are all of the node's.
    pub(super) fn missing_paths<'a>(
        &self,
        local: &Local,
        peers: impl Iterator<Item = &'a Peer> + Clone,
    ) -> Vec<(PathId, Outcome)> {
        if !self.has_spoken() || self.has_too_many_paths {
            return Vec::new();
        }
        let in_service = |rail: &RailInfo| rail.condition != Condition::Drained;
        let ours = || local.rails.iter().filter(|rail| in_service(&rail.info));
        let theirs = || self.profile.rails.iter().filter(|rail| in_service(rail));
        let between = |ours: &LocalRail, theirs: &RailInfo| PathId {
            rail: ours.info.number,
            vlan: ours.home(),
            peer_rail: theirs.number,
        };
        let ids = || self.paths.iter().map(|path| path.id);
        let mut missing = Vec::new();
        for (ours, theirs) in ours().flat_map(|ours| theirs().map(move |theirs| (ours, theirs))) {
            let id = between(ours, theirs);
            let (vlans, outcome): (Vec<_>, _) = match self.route(local, id) {
                Some(route) => {
                    let planned = route.vlans.iter().chain(route.spare_vlans);
                    (planned.copied().map(Some).collect(), Outcome::Absent)
                }
                None if ids().any(|other| other.ends() == id.ends()) => (
                    ours.vlans.iter().map(|it| it.id).collect(),
                    Outcome::AbsentVlan,
                ),
                None => continue,
            };
            let wanted =
                (vlans.into_iter()).filter(|&it| ours.vlan(it).is_some_and(|it| !it.drained));
            let lacking = wanted.map(|vlan| PathId { vlan, ..id });
            missing.extend(
                lacking
                    .filter(|&id| ids().all(|it| it != id))
                    .map(|id| (id, outcome)),
            );
        }
        if (local.plan.as_ref()).is_some_and(|plan| plan.peer_ports(self.label.name()).is_some()) {
            return missing;
        }

        // Without a plan, two rails that have no path may be on separate switches by design. They
        // are taken to belong together only if one of them is of no use to anybody.
        let mut ours: Vec<_> = ours()
            .filter(|it| ids().all(|id| id.rail != it.info.number))
            .collect();
        let mut theirs: Vec<_> = theirs()
            .filter(|it| ids().all(|id| id.peer_rail != it.number))
            .collect();
        ours.sort_by_key(|rail| &rail.info.device);
        theirs.sort_by_key(|rail| &rail.device);
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            let mut all_paths = peers.clone().flat_map(|peer| &peer.paths);
            if theirs.condition == Condition::NoCarrier
                || all_paths.all(|it| it.id.rail != ours.info.number)
            {
                missing.push((between(ours, theirs), Outcome::Absent));
            }
        }
        missing
    }

    fn role(&self, local: &Local, id: PathId) -> Role {
        let name = self.label.name();
        let route = || self.route(local, id);
        let chosen = local
            .pairs
            .iter()
            .find(|pair| pair.peer == name)
            .map(|pair| pair.vlan);
        let only = chosen.or_else(|| match (local.routing, route()) {
            (Routing::Spread, _) => None,
            (Routing::Fixed, Some(route)) => Some(route.fixed),
            (Routing::Fixed, None) => {
                // Both ends pick the same one, provided that they list the same VLANs.
                let vlans = &local.rail(id.rail)?.vlans;
                let pair = local
                    .codec
                    .mac
                    .octets
                    .iter()
                    .zip(self.mac.octets)
                    .fold(0, |sum, (ours, theirs)| {
                        sum * 31 + usize::from(ours ^ theirs)
                    });
                vlans.get((pair >> 4) % vlans.len().max(1))?.id
            }
        });
        let planned = |vlans: &[_]| id.vlan.is_some_and(|vlan| vlans.contains(&vlan));
        match route() {
            _ if only.is_some() && only == id.vlan => Role::Best,
            Some(route) if planned(route.spare_vlans) => Role::Spare,
            Some(route) if !planned(route.vlans) => Role::Unplanned,
            _ if only.is_some() => Role::Spare,
            _ => Role::Best,
        }
    }

    /// Gives each path its role anew, after a change of the plan, the config or the peer's hello.
    /// An unplanned path goes once a planned one between the same rails is up.
    pub(super) fn assign_roles(&mut self, local: &Local) {
        if !self.has_spoken() {
            return;
        }
        let roles: Vec<Role> = self
            .paths
            .iter()
            .map(|path| self.role(local, path.id))
            .collect();
        let served: Vec<_> = self
            .paths
            .iter()
            .zip(&roles)
            .filter(|&(path, &role)| path.is_up() && role != Role::Unplanned)
            .map(|(path, _)| path.id.ends())
            .collect();
        let mut roles = roles.into_iter();
        let keeps = |path: &mut WatchedPath| {
            let role = roles.next().expect("each path has one");
            path.is_spare = role != Role::Best;
            role != Role::Unplanned || !served.contains(&path.id.ends())
        };
        self.edit_paths(|paths| paths.retain_mut(keeps));
    }

    /// Takes a path that a hello has come over, if it is wanted and there is room. Tells whether
    /// it did.
    pub(super) fn offer(&mut self, local: &Local, id: PathId, now: Moment) -> bool {
        let role = self.role(local, id);
        // No plan foresees every failure: when all its routes are down, any way will do.
        if role == Role::Unplanned
            && (!self.is_proven || self.paths.iter().any(|path| path.is_up() || path.is_new()))
        {
            return false;
        }
        if self.paths.len() == limits::PATHS {
            // Mere claims earn no warning, or anybody could fill the log.
            self.has_too_many_paths = self.is_proven;
            let Some(place) = self.least_needed(id, role == Role::Best) else {
                return false;
            };
            self.edit_paths(|paths| paths.swap_remove(place));
        }
        let slot = (0..)
            .find(|&slot| self.paths.iter().all(|path| path.slot != slot))
            .expect("there is room");
        let mut path = WatchedPath::new(id, slot, Some(Cause::New), now);
        path.is_spare = role != Role::Best;
        // Growing by the usual half and shrinking again would leave the heap full of holes.
        self.edit_paths(|paths| {
            paths.reserve_exact(1);
            paths.push(path);
        });
        true
    }

    /// The path that should make room for `id`, so that no rail is crowded out by another's VLANs,
    /// and no best path by spares.
    fn least_needed(&self, id: PathId, is_best: bool) -> Option<usize> {
        let siblings = |of: PathId| {
            self.paths
                .iter()
                .filter(|path| path.id.ends() == of.ends())
                .count()
        };
        let surplus = |path: &WatchedPath| {
            siblings(path.id) > siblings(id) + 1 && (is_best || path.is_spare)
                || is_best && path.is_spare && siblings(path.id) >= siblings(id)
        };
        let paths = self
            .paths
            .iter()
            .enumerate()
            .filter(|(_, path)| surplus(path));
        paths
            .max_by_key(|(_, path)| (siblings(path.id), path.is_spare, !path.is_up()))
            .map(|(index, _)| index)
    }
}
