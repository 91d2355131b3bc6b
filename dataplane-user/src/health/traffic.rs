//! What is known only of peers that traffic goes to, or lately went to. An idle peer costs nothing
//! here.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::Mac;

use super::actions::Notes;
use super::load::Load;
use super::roster::Roster;
use super::{Counters, Local, Moment, Peer};
use crate::balance::{Controller, Share};
use crate::forwarding::Forwarding;

/// How long corrected shares outlast the traffic that they were learned from.
const MEMORY: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Traffic {
    active: BTreeMap<Mac, Load>,
    /// The idle peers whose shares differ from those of their speeds.
    remembered: BTreeMap<Mac, Remembered>,
}

struct Remembered {
    controller: Controller,
    until: Moment,
}

impl Traffic {
    /// Takes over the shares that an earlier daemon left in the maps.
    pub fn adopt(&mut self, now: Moment, local: &Local, peer: &Peer, forwarding: &Forwarding) {
        self.remember(now, local, peer, Controller::adopt(&forwarding.paths));
    }

    fn remember(&mut self, now: Moment, local: &Local, peer: &Peer, controller: Controller) {
        if controller.has_learned(&local.tuning(), &peer.candidates(local)) {
            let until = now + MEMORY;
            self.remembered
                .insert(peer.mac, Remembered { controller, until });
        }
    }

    pub fn load(&self, mac: Mac) -> Option<&Load> {
        self.active.get(&mac)
    }

    pub fn active(&self) -> impl Iterator<Item = Mac> {
        self.active.keys().copied()
    }

    /// What each of the peer's paths is given, in their order.
    pub fn shares(&self, local: &Local, peer: &Peer) -> Vec<Share> {
        let remembered = || self.remembered.get(&peer.mac).map(|it| &it.controller);
        let controller = self
            .load(peer.mac)
            .map(Load::controller)
            .or_else(remembered);
        (controller.unwrap_or(&Controller::default()))
            .shares(&local.tuning(), &peer.candidates(local))
    }

    /// Reads the counters of the peers in use, and lets their paths and shares learn from them.
    pub fn observe(
        &mut self,
        now: Moment,
        local: &Local,
        probe_interval: Duration,
        roster: &mut Roster,
        counters: &mut impl Counters,
        notes: &mut Notes,
    ) {
        while let Some(mac) = counters.next_active() {
            let resume = || {
                let remembered = self.remembered.remove(&mac).map(|it| it.controller);
                Load::new(now, remembered.unwrap_or_default())
            };
            self.active.entry(mac).or_insert_with(resume).renew(now);
        }
        let mut ended = Vec::new();
        self.active.retain(|&mac, load| {
            let Some(peer) = roster.get_mut(mac) else {
                return false;
            };
            if load.is_due(now, probe_interval) {
                let readings = counters.readings(mac);
                notes.touch(
                    mac,
                    load.observe(now, local, probe_interval, peer, &readings),
                );
            }
            if load.has_ended(now, probe_interval) {
                peer.paths.iter_mut().for_each(|path| path.note_idle());
                ended.push(mac);
            }
            true
        });
        for mac in ended {
            let load = self.active.remove(&mac).expect("it was just seen");
            let peer = roster.get(mac).expect("it was just seen");
            self.remember(now, local, peer, load.into_controller());
            notes.touch(mac, true);
        }
        for (mac, _) in self.remembered.extract_if(.., |_, it| now >= it.until) {
            notes.touch(mac, true);
        }
    }

    /// Drops what is known of the peers that `roster` has forgotten.
    pub fn forget(&mut self, roster: &Roster) {
        self.active.retain(|&mac, _| roster.get(mac).is_some());
        self.remembered.retain(|&mac, _| roster.get(mac).is_some());
    }

    /// The size of each allocation, with tree nodes that are half full.
    pub fn allocations(&self) -> impl Iterator<Item = usize> {
        let loads = self.active.values().flat_map(Load::allocations);
        let controllers = self.remembered.values().map(|it| it.controller.bytes());
        loads.chain(controllers).chain([
            2 * self.active.len() * size_of::<(Mac, Load)>(),
            2 * self.remembered.len() * size_of::<(Mac, Remembered)>(),
        ])
    }
}
