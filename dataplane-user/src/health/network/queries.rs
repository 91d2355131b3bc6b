//! What others may learn of the network. Nothing here changes it.

use std::net::IpAddr;

use braid_maps::{Mac, VlanId};

use super::Network;
use crate::balance;
use crate::forwarding::PathReading;
use crate::health::liveness::Cause;
use crate::health::speakers::Speakers;
use crate::health::{Condition, Local, Moment, Peer, PeerRoute, Periods, admission, report};
use crate::snapshot;

impl Network {
    pub fn speakers(&self) -> &Speakers {
        &self.speakers
    }

    pub fn local(&self) -> &Local {
        &self.local
    }

    /// The size of bursts for the fastest path that there can be, or without peers for the fastest
    /// rail.
    pub fn burst_bytes(&self) -> Option<u32> {
        let ours = self.local.rails.iter().map(|rail| rail.info.speed).max()?;
        let speed = (self.roster.top_speed()).map_or(ours, |theirs| theirs.min(ours));
        let (tuning, skew_us) = (self.local.tuning(), self.budget.skew_us());
        Some(balance::burst_bytes(&tuning, speed, skew_us))
    }

    pub fn periods(&self) -> &Periods {
        self.budget.periods()
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.roster.proven()
    }

    pub(in crate::health) fn peer(&self, mac: Mac) -> Option<&Peer> {
        self.roster.get(mac).filter(|peer| peer.is_proven)
    }

    /// Every host route that the actions so far have asked for.
    pub fn routes(&self) -> impl Iterator<Item = (IpAddr, PeerRoute)> {
        self.peers().flat_map(Peer::routes)
    }

    /// A peer as status shows it. `readings` are by slot.
    pub fn describe(&self, peer: &Peer, readings: &[Option<PathReading>]) -> snapshot::Peer {
        let shares = self.traffic.shares(&self.local, peer);
        let load = self.traffic.load(peer.mac);
        peer.describe(&self.local, self.peers(), &shares, load, readings)
    }

    pub fn warnings(&self, now: Moment) -> Vec<String> {
        let local = &self.local;
        let mut warnings = self.roster.warnings(now, local, self.periods());
        warnings.extend(self.guests.warnings(now));
        warnings.extend(report::warnings::of_silence(local, self.peers()));
        let protected = self.peers().filter(|_| local.protects);
        warnings.extend(report::warnings::of_trimming(local, protected));
        let looped = self.loops.lanes().iter();
        warnings.extend(looped.map(|&lane| report::warnings::of_loop(local, lane)));
        warnings
    }

    pub fn guests(&self) -> Vec<snapshot::Guest> {
        self.guests.describe(&self.roster)
    }

    pub fn guest_bytes(&self) -> usize {
        self.guests.bytes()
    }

    /// The rails, a bit for each, whose broadcasts are to be refused.
    pub fn storms(&self) -> u16 {
        self.loops.shunned(&self.local)
    }

    /// Why no path on a rail works, if more is known than that probes get no answer.
    pub fn rail_trouble(&self, rail: u8) -> Option<&'static str> {
        let paths = self.peers().flat_map(|peer| &peer.paths);
        let mut paths = paths.filter(|path| path.id.rail == rail);
        paths.find_map(|path| match path.liveness.down()? {
            Cause::Stuck => Some("has carrier, but has stopped sending"),
            Cause::DropsData => Some("its network passes probes but drops IP packets"),
            Cause::Loop => Some("its network has a loop"),
            _ => None,
        })
    }

    /// Whether some path on a rail is up, and whether one has also answered its latest check.
    pub fn paths_work(&self, rail: u8) -> [bool; 2] {
        let paths = self.peers().flat_map(|peer| &peer.paths);
        let mut up = paths.filter(|path| path.id.rail == rail && path.is_up());
        [
            up.clone().next().is_some(),
            up.any(|path| path.liveness.is_sound()),
        ]
    }

    /// A VLAN that a switch has never carried leaves no path to be down, so it shows only here.
    pub fn unheard_vlans(&self, rail: u8) -> Vec<VlanId> {
        admission::unheard_vlans(&self.local, self.peers(), rail)
    }

    /// Whether a rail lacks paths that it should have.
    pub fn misses_paths(&self, rail: u8) -> bool {
        let missing = |peer: &Peer| peer.missing_paths(&self.local, self.peers());
        (self.peers().flat_map(missing)).any(|(id, _)| id.rail == rail)
    }

    /// The peer that would have no working path left if the node were as `local` says.
    pub fn would_strand(&self, local: &Local) -> Option<String> {
        let usable = |local: &Local, peer: &Peer| {
            let mut paths = peer.paths.iter();
            paths.any(|path| path.is_up() && !peer.is_drained(local, path))
        };
        let no_rail = local.rails.iter().all(|rail| {
            rail.info.condition != Condition::Up || rail.vlans.iter().all(|vlan| vlan.drained)
        });
        let stranded = self
            .peers()
            .find(|peer| usable(&self.local, peer) && !usable(local, peer));
        stranded
            .map(Peer::name)
            .or_else(|| no_rail.then(|| "the network".into()))
    }

    /// What the daemon spends on its peers, with the overhead of glibc's allocator.
    pub fn bytes(&self) -> usize {
        let sizes = self.roster.allocations().chain(self.traffic.allocations());
        let chunk = |size: usize| (size + 8).next_multiple_of(16).max(32);
        sizes.filter(|&size| size > 0).map(chunk).sum()
    }
}
