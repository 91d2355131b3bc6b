//! All peers of one node. Each input goes to the owners that it concerns, and all that follows from
//! it is returned.

mod hearing;
mod queries;

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::{Lane, Mac, Sighting};

use super::actions::{Actions, Notes};
use super::budget::Budget;
use super::greeter::{self, Greeter};
use super::guests::{GuestTables, Guests};
use super::liveness::Cause;
use super::loops::Loops;
use super::path::CheckContext;
use super::prober::Prober;
use super::roster::Roster;
use super::speakers::Speakers;
use super::traffic::Traffic;
use super::witnesses::Witnesses;
use super::{Local, Moment, Peer, report};
use crate::forwarding::{Forwarding, PathReading};
use crate::snapshot::{self, State};

/// How often [`Network::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(50);

/// A control frame, without its VLAN tag, and the rail that it came on.
#[derive(Clone)]
pub struct Arrival {
    pub rail: u8,
    pub bytes: Vec<u8>,
}

/// The kernel's counters. The network asks for those that it wants, since idle peers' are many.
pub trait Counters {
    /// The bursts that have been sent with their own MACs so far.
    fn plain_sent(&self) -> Option<u64>;
    /// The next of the peers that traffic has lately gone to.
    fn next_active(&mut self) -> Option<Mac>;
    /// By slot.
    fn readings(&self, peer: Mac) -> Vec<Option<PathReading>>;
    /// What has passed a rail so far.
    fn traffic(&self, rail: u8) -> Option<braid_maps::Traffic>;
    /// The next of the things that have been seen of guests.
    fn next_sighting(&mut self) -> Option<Sighting>;
}

pub struct Network {
    local: Local,
    roster: Roster,
    greeter: Greeter,
    prober: Prober,
    traffic: Traffic,
    speakers: Speakers,
    guests: Guests,
    loops: Loops,
    budget: Budget,
}

impl Network {
    /// `speakers` and `peers` are what an earlier daemon left in the maps.
    pub fn start(
        now: Moment,
        local: Local,
        speakers: &BTreeMap<Lane, Lane>,
        peers: &BTreeMap<Mac, Forwarding>,
    ) -> (Self, Actions) {
        let (mut roster, mut traffic) = (Roster::default(), Traffic::default());
        for (&mac, forwarding) in peers {
            let peer = roster.adopt(now, &local, mac, forwarding);
            traffic.adopt(now, &local, peer, forwarding);
        }
        let mut network = Self {
            budget: Budget::new(now, &local, &roster, &traffic),
            local,
            roster,
            greeter: Greeter::default(),
            prober: Prober::default(),
            traffic,
            speakers: Speakers::new(speakers),
            guests: Guests::default(),
            loops: Loops::default(),
        };
        network.greeter.announce(now, true);
        let notes = network.follow(now, false);
        let actions = network.conclude_with_broadcasts(now, notes);
        (network, actions)
    }

    /// Takes over the guests and channels that an earlier daemon left in the maps.
    pub fn adopt_guests(&mut self, now: Moment, tables: &GuestTables) {
        self.guests.adopt(now, &self.local, &self.roster, tables);
    }

    /// Takes the paths of a rail down, whose NIC has stopped sending.
    pub fn note_stuck(&mut self, now: Moment, rail: u8) -> Actions {
        let mut notes = Notes::default();
        for peer in self.roster.all_mut() {
            for path in peer.paths.iter_mut().filter(|path| path.id.rail == rail) {
                path.fail(now, Cause::Stuck);
                notes.touch(peer.mac, true);
            }
        }
        self.conclude_with_broadcasts(now, notes)
    }

    /// Follows the node's rails, addresses and config. `flaps` tells how often each rail has lost
    /// its carrier and regained it unseen.
    pub fn configure(&mut self, now: Moment, local: Local, flaps: &BTreeMap<u8, u32>) -> Actions {
        let mut notes = Notes::default();
        if local != self.local {
            let old = std::mem::replace(&mut self.local, local);
            let may_reach_more = self.local.may_reach_more_than(&old);
            if may_reach_more || self.local.rails != old.rails || self.local.hello() != old.hello()
            {
                self.greeter.announce(now, may_reach_more);
            }
            notes = self.follow(now, self.local.mtu != old.mtu);
        }
        for (&rail, &times) in flaps {
            for peer in self.roster.all_mut() {
                for path in peer.paths.iter_mut().filter(|path| path.id.rail == rail) {
                    path.liveness.flapped(now, times);
                    path.check_soon(now);
                    notes.touch(peer.mac, false);
                }
            }
        }
        self.conclude_with_broadcasts(now, notes)
    }

    /// Takes control frames as they come.
    pub fn receive(&mut self, now: Moment, arrivals: &[Arrival]) -> Actions {
        let mut notes = Notes::default();
        self.hear_all(now, arrivals, &mut notes);
        self.conclude(now, notes)
    }

    /// Lets time pass. `arrivals` are the frames that wait, so that answers which have sat out a
    /// pause of ours are not taken for lost.
    pub fn tick(
        &mut self,
        now: Moment,
        arrivals: &[Arrival],
        counters: &mut impl Counters,
    ) -> Actions {
        let mut notes = Notes::default();
        self.hear_all(now, arrivals, &mut notes);
        self.follow_loops(now, counters, &mut notes);
        let sightings = std::iter::from_fn(|| counters.next_sighting());
        let sightings = sightings.take(braid_maps::limits::CHANNELS);
        (notes.frames).extend(self.guests.tick(now, &self.local, &self.roster, sightings));
        let Self {
            local,
            roster,
            traffic,
            budget,
            ..
        } = self;
        traffic.observe(
            now,
            local,
            budget.periods().active,
            roster,
            counters,
            &mut notes,
        );
        if budget.is_stale(now) {
            *budget = Budget::new(now, local, roster, traffic);
            roster.forget_the_absent(now, local, budget.periods(), &mut notes);
            traffic.forget(roster);
            // Whether a peer hears our home lanes is a matter of time too.
            notes.reach_changed |= local.plan.is_some();
        }
        self.prober.sweep(now, roster.all_mut());
        let due = roster.all().iter().filter(|peer| now >= peer.due.get());
        notes.to_review.extend(due.map(Peer::mac));
        // Answers wait for the tick, so that one serves the hellos of all of a peer's paths.
        notes
            .frames
            .extend(self.greeter.answers(now, local, roster));
        if let Some(bursts) = counters.plain_sent() {
            self.speakers.note_sent(now, bursts);
        }
        (self.speakers).inquire(now, local, budget.periods(), &mut notes);
        self.send_beacons(now, counters, &mut notes);
        self.conclude_with_broadcasts(now, notes)
    }

    /// Does that part of a tick which is due at [`Speakers::next_beacons`].
    pub fn beat(&mut self, now: Moment, arrivals: &[Arrival], counters: &impl Counters) -> Actions {
        let mut notes = Notes::default();
        self.hear_all(now, arrivals, &mut notes);
        self.send_beacons(now, counters, &mut notes);
        self.conclude_with_broadcasts(now, notes)
    }

    fn send_beacons(&mut self, now: Moment, counters: &impl Counters, notes: &mut Notes) {
        let peers_are_active = self.traffic.active().next().is_some();
        let delivered = |rail| Some(counters.traffic(rail)?.rx_bytes);
        (self.speakers).beat(now, &self.local, peers_are_active, delivered, notes);
    }

    /// What they are told takes effect at the next tick.
    pub fn witnesses(&mut self) -> &mut Witnesses {
        &mut self.speakers.witnesses
    }

    /// Tells the peers that the dataplane is going.
    pub fn say_goodbye(&self) -> Actions {
        Actions {
            frames: greeter::goodbyes(&self.local),
            ..Actions::default()
        }
    }

    fn follow(&mut self, now: Moment, mtu_changed: bool) -> Notes {
        let mut notes = Notes {
            reach_changed: true,
            ..Notes::default()
        };
        for peer in self.roster.all_mut() {
            peer.follow(now, &self.local, mtu_changed);
            notes.touch(peer.mac, true);
        }
        notes
    }

    fn follow_loops(&mut self, now: Moment, counters: &impl Counters, notes: &mut Notes) {
        let had_loops = !self.loops.lanes().is_empty();
        let hellos = (self.loops).tick(now, &self.local, |rail| counters.traffic(rail));
        notes.frames.extend(hellos);
        if !had_loops {
            return;
        }
        notes.reach_changed = true;
        for peer in self.roster.all_mut() {
            for path in &mut peer.paths {
                if !self.loops.lanes().contains(&path.id.lane()) {
                    path.liveness.lift(Cause::Loop);
                } else if path.is_up() || path.liveness.down() == Some(Cause::Silent) {
                    path.fail(now, Cause::Loop);
                    notes.touch(peer.mac, true);
                }
            }
        }
    }

    /// Runs the checks of the peers that were touched, and notes what has changed about them.
    fn review(&mut self, now: Moment, notes: &mut Notes) {
        let Self {
            local,
            roster,
            prober,
            ..
        } = self;
        let mut macs = Vec::from_iter(std::mem::take(&mut notes.to_review));
        // The longest wait goes first, since the budget may not reach the last.
        macs.sort_by_cached_key(|&mac| roster.get(mac).map(|peer| peer.due));
        for mac in macs {
            let Some(peer) = roster.get_mut(mac) else {
                continue;
            };
            let load = self.traffic.load(mac);
            let context = CheckContext::new(now, self.budget.periods(), local, peer, load);
            notes.frames.extend(prober.check(context, local, peer));
            let (events, flips) = report::note_changes(local, peer);
            if !events.is_empty() || !flips.is_empty() {
                notes.to_write.insert(mac);
                // A rail that loses frames is to leave plain hosts to another.
                notes.reach_changed = true;
            }
            if !flips.is_empty() {
                peer.assign_roles(local);
                self.budget.expire();
            }
            notes.events.extend(events);
            flips.into_iter().for_each(|flip| prober.note_flip(flip));
        }
    }

    fn conclude(&mut self, now: Moment, mut notes: Notes) -> Actions {
        self.review(now, &mut notes);
        if notes.reach_changed {
            self.speakers.reconsider();
        }
        let is_found = |it: &snapshot::Event| it.rail.is_none() && it.state == Some(State::Up);
        if notes.events.iter().any(is_found) {
            self.guests.note_new_peer();
        }
        let (guests, mail) = self.guests.conclude(&self.local, &self.roster);
        notes.frames.extend(mail);
        let mut actions = Actions {
            guests,
            peers: notes.gone.into_iter().map(|mac| (mac, None)).collect(),
            routes: notes.withdrawn.iter().map(|&ip| (ip, None)).collect(),
            // Guests and their nodes are learned like plain hosts, maybe over a path that failed.
            forgets_hosts: notes.events.iter().any(|it| it.state == Some(State::Down)),
            plain: None,
            frames: notes.frames,
            questions: notes.questions,
            events: notes.events,
            refusals: notes.refusals,
            mail: notes.mail,
        };
        for mac in notes.to_write {
            let Some(peer) = self.roster.get_mut(mac).filter(|peer| peer.is_proven) else {
                continue;
            };
            let shares = self.traffic.shares(&self.local, peer);
            let (forwarding, route) = peer.forwarding(&self.local, &shares);
            actions.peers.insert(mac, Some(forwarding));
            if (peer.route, peer.is_routed) != (route, true) {
                (peer.route, peer.is_routed) = (route, true);
                actions
                    .routes
                    .extend(peer.routes().map(|(ip, route)| (ip, Some(route))));
            }
        }
        if !notes.withdrawn.is_empty() {
            // Two peers may both claim an address while it floats from one to the other.
            let kept = self.routes().filter(|(ip, _)| notes.withdrawn.contains(ip));
            actions
                .routes
                .extend(kept.map(|(ip, route)| (ip, Some(route))));
        }
        actions
    }

    /// Also does what concerns all peers, which is too much work to follow every frame.
    fn conclude_with_broadcasts(&mut self, now: Moment, notes: Notes) -> Actions {
        let mut actions = self.conclude(now, notes);
        let (local, periods) = (&self.local, self.budget.periods());
        actions
            .frames
            .splice(..0, self.greeter.broadcasts(now, local, periods));
        actions.plain = self.speakers.settle(
            now,
            &self.loops.without_shunned(local),
            periods,
            &self.roster,
        );
        actions
    }
}

#[cfg(test)]
impl Network {
    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(super) fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    pub(super) fn traffic(&self) -> &Traffic {
        &self.traffic
    }
}
