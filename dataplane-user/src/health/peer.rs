//! A peer and its paths: all that is kept of it while it is idle.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::rc::Rc;

use braid_maps::{Mac, NodeId, Rank, mix};

use super::actions::PeerRoute;
use super::carriage::Passage;
use super::delay;
use super::liveness::Cause;
use super::moment::CoarseMoment;
use super::path::WatchedPath;
use super::profile::{Label, Profile};
use super::report::Standing;
use super::{Condition, Local, Moment, Vlan};
use crate::balance::{Candidate, Share};
use crate::forwarding::{Forwarding, PathId, PathPlan};

#[derive(Debug)]
pub struct Peer {
    pub(super) mac: Mac,
    /// This and the profile are empty for a peer that was adopted from the maps and has yet to
    /// speak.
    pub(super) label: Label,
    pub(super) profile: Rc<Profile>,
    pub(super) epoch: u32,
    /// The nonce of the hello that we hold.
    pub(super) stamp: u64,
    /// When it last answered a probe, or else when we first heard of it.
    pub(super) answered: CoarseMoment,
    /// When a hello to all nodes last came from it on the home VLAN of a rail.
    pub(super) heard_at_home: CoarseMoment,
    /// None of its checks is due before this.
    pub(super) due: CoarseMoment,
    /// Whether any of its paths has ever been up. Until then it is only a claim, and is not shown.
    pub(super) is_proven: bool,
    /// Whether a hello has offered a path for which there is no room.
    pub(super) has_too_many_paths: bool,
    /// The host route of each of its addresses, and whether they have all been given it.
    pub(super) route: PeerRoute,
    pub(super) is_routed: bool,
    pub(super) paths: Box<[WatchedPath]>,
}

impl Peer {
    pub(super) fn new(mac: Mac, profile: Rc<Profile>, now: Moment) -> Self {
        Self {
            mac,
            label: Label::default(),
            profile,
            epoch: 0,
            stamp: 0,
            answered: now.into(),
            heard_at_home: CoarseMoment::default(),
            due: now.into(),
            is_proven: false,
            has_too_many_paths: false,
            route: PeerRoute::default(),
            is_routed: false,
            paths: Box::default(),
        }
    }

    /// Takes over what an earlier daemon left in the maps, so that no verdict changes by a restart.
    pub(super) fn adopt(&mut self, forwarding: &Forwarding, now: Moment) {
        let paths = forwarding.paths.iter();
        self.paths = paths.map(|plan| WatchedPath::adopt(plan, now)).collect();
        (self.is_proven, self.epoch) = (true, forwarding.epoch);
    }

    pub fn mac(&self) -> Mac {
        self.mac
    }

    /// Whether we hold a hello of its.
    pub fn has_spoken(&self) -> bool {
        self.stamp != 0
    }

    pub fn name(&self) -> String {
        if self.has_spoken() {
            self.label.name().into()
        } else {
            self.mac.to_string()
        }
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = (IpAddr, PeerRoute)> {
        self.label.addresses().map(|address| (address, self.route))
    }

    pub(super) fn path_mut(&mut self, id: PathId) -> Option<&mut WatchedPath> {
        self.paths.iter_mut().find(|path| path.id == id)
    }

    /// Lends the paths as a list that can grow and shrink.
    pub(super) fn edit_paths<T>(&mut self, edit: impl FnOnce(&mut Vec<WatchedPath>) -> T) -> T {
        let mut paths = std::mem::take(&mut self.paths).into_vec();
        let result = edit(&mut paths);
        self.paths = paths.into_boxed_slice();
        result
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.paths.iter().any(WatchedPath::is_up)
    }

    /// The size of the largest packet that the two interfaces exchange.
    pub(super) fn wanted_mtu(&self, local: &Local) -> u16 {
        if self.has_spoken() {
            local.mtu.min(self.profile.mtu)
        } else {
            local.mtu
        }
    }

    pub(super) fn is_drained(&self, local: &Local, path: &WatchedPath) -> bool {
        let here = local.rail(path.id.rail).is_some_and(|rail| {
            rail.info.condition == Condition::Drained
                || rail.vlan(path.id.vlan).is_some_and(|vlan| vlan.drained)
        });
        here || path.drained_at_peer
    }

    /// Whether a path takes so much longer than the quickest that the kernel skips it.
    pub(super) fn is_far_behind(&self, path: &WatchedPath) -> bool {
        let rtt_us = |path: &WatchedPath| path.delay.smoothed_us() as u32;
        let is_behind = |other| braid_maps::State::is_far_behind(rtt_us(path), other);
        let others = self.paths.iter().filter(|other| other.is_up());
        is_behind(1) && others.map(rtt_us).any(is_behind)
    }

    /// The [`delay::skew_us`] of its working paths.
    pub(super) fn skew_us(&self, furthest_us: f32) -> f32 {
        let working = self.paths.iter().filter(|path| path.is_up());
        delay::skew_us(working.map(|path| path.delay), furthest_us)
    }

    /// Follows a change of this node's rails or config.
    pub(super) fn follow(&mut self, now: Moment, local: &Local, mtu_changed: bool) {
        let has_lane = |id: PathId| local.rail(id.rail)?.vlan(id.vlan);
        self.edit_paths(|paths| paths.retain(|path| has_lane(path.id).is_some()));
        for path in &mut self.paths {
            if local.can_send(path.id.rail, path.id.vlan) {
                path.liveness.lift(Cause::NoCarrier);
            } else if path.liveness.down() != Some(Cause::NoCarrier) {
                path.fail(now, Cause::NoCarrier);
            }
            if mtu_changed {
                path.recheck_mtu(now);
            }
        }
        self.assign_roles(local);
    }

    /// Follows a change of the peer's own rails or MTU.
    pub(super) fn take_profile(&mut self, now: Moment, new: Rc<Profile>) {
        let old = std::mem::replace(&mut self.profile, new.clone());
        self.edit_paths(|paths| paths.retain(|path| new.rail(path.id.peer_rail).is_some()));
        for path in &mut self.paths {
            let [before, after] =
                [&old, &new].map(|it| it.rail(path.id.peer_rail).map(|rail| rail.condition));
            if after != Some(Condition::NoCarrier) {
                path.liveness.lift(Cause::NoCarrierAtPeer);
            } else if before != after && path.liveness.down() != Some(Cause::NoCarrier) {
                path.fail(now, Cause::NoCarrierAtPeer);
            }
            path.drained_at_peer |= after == Some(Condition::Drained);
            if old.mtu != new.mtu {
                path.recheck_mtu(now);
            }
        }
    }

    /// Takes the VLANs of one of the peer's rails. Tells whether anything has changed.
    pub(super) fn take_vlans(&mut self, peer_rail: u8, vlans: &[Vlan]) -> bool {
        let rail = self.profile.rail(peer_rail);
        let rail_is_drained = rail.is_some_and(|rail| rail.condition == Condition::Drained);
        let mut changed = false;
        let keeps = |path: &mut WatchedPath| {
            if path.id.peer_rail != peer_rail {
                return true;
            }
            let vlan = vlans.iter().find(|vlan| vlan.id == path.id.vlan);
            let drained = rail_is_drained || vlan.is_some_and(|vlan| vlan.drained);
            changed |=
                vlan.is_none() || std::mem::replace(&mut path.drained_at_peer, drained) != drained;
            vlan.is_some()
        };
        self.edit_paths(|paths| paths.retain_mut(keeps));
        changed
    }

    /// What the share controller must know of each path, in the order of `paths`.
    pub(super) fn candidates(&self, local: &Local) -> Vec<Candidate> {
        let candidate = |path: &WatchedPath| {
            let rail = local.rail(path.id.rail);
            let speed = rail.map(|rail| rail.info.speed).unwrap_or_default();
            let peer_rail = self.profile.rail(path.id.peer_rail);
            Candidate {
                id: path.id,
                slot: path.slot,
                rank: match Standing::of(local, self, path) {
                    _ if self.is_drained(local, path) => Rank::Drained,
                    Standing::Lossy | Standing::Narrow | Standing::Slow => Rank::Degraded,
                    _ if path.is_spare => Rank::Spare,
                    _ => Rank::Best,
                },
                is_down: !path.is_up(),
                is_proven: !path.is_new(),
                speed,
                peer_speed: peer_rail.map_or(speed, |rail| rail.speed),
                base_rtt_us: path.delay.is_known().then(|| path.delay.base_us()),
                lot: mix(NodeId::of(self.mac).bits() << 8 | u64::from(path.id.rail)) as u8,
            }
        };
        self.paths.iter().map(candidate).collect()
    }

    /// What the kernel is told, given a share for each path.
    pub(super) fn forwarding(&self, local: &Local, shares: &[Share]) -> (Forwarding, PeerRoute) {
        let plans = || self.paths.iter().zip(shares.iter().map(|share| share.plan));
        let wanted = self.wanted_mtu(local);
        let mtu = plans()
            .filter(|(_, plan)| plan.in_use)
            .filter_map(|(path, _)| path.mtu.shortfall(wanted))
            .fold(wanted, u16::min);
        let with_passage = |(path, plan): (&WatchedPath, PathPlan)| PathPlan {
            trims: path.passage == Passage::Trimmed,
            ..plan
        };
        let proven = plans().filter(|(path, _)| !path.is_new());
        let forwarding = Forwarding {
            epoch: self.epoch,
            paths: proven.map(with_passage).collect(),
        };
        let mtu = NonZeroU16::new(mtu).filter(|mtu| mtu.get() < local.mtu);
        (forwarding, PeerRoute { mtu })
    }

    /// The size of each allocation that it owns.
    pub(super) fn allocations(&self) -> impl Iterator<Item = usize> {
        let inquiries = self.paths.iter().map(WatchedPath::inquiry_bytes);
        inquiries.chain([self.label.bytes(), size_of_val(&*self.paths)])
    }
}
