//! Where broadcasts and plain hosts' frames go, chosen anew when something that decides it changes.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::{Lane, limits};

use super::actions::Notes;
use super::beacons::{Echo, News};
use super::domains::{Domains, Reach};
use super::report::Standing;
use super::roster::Roster;
use super::{Local, Moment, Peer, Periods, Plain, Witnesses};
use crate::snapshot::Gateway;

/// Plain hosts have traffic for this long after a frame.
const TRAFFIC: Duration = Duration::from_secs(2);
/// A lost beacon keeps a rail under suspicion for this long.
const SUSPICION: Duration = Duration::from_secs(10);

pub struct Speakers {
    domains: Domains,
    pub(super) witnesses: Witnesses,
    told: Plain,
    is_stale: bool,
    /// The kernel's count of plain bursts.
    sent: u64,
    busy_until: Moment,
    suspicious_until: Moment,
}

impl Speakers {
    /// `inherited` is what an earlier daemon left in the maps.
    pub(super) fn new(inherited: &BTreeMap<Lane, Lane>) -> Self {
        Self {
            domains: Domains::new(inherited),
            witnesses: Witnesses::default(),
            told: Plain::default(),
            is_stale: true,
            sent: 0,
            busy_until: Moment::default(),
            suspicious_until: Moment::default(),
        }
    }

    pub fn witnesses(&self) -> &Witnesses {
        &self.witnesses
    }

    /// Whether plain hosts have traffic while some rail seems to lose frames, so that a witness is
    /// wanted.
    pub fn suspects_loss(&self, now: Moment) -> bool {
        let is_blamed = (0..limits::RAILS as u8).any(|rail| self.witnesses.blame(rail));
        now < self.busy_until && (now < self.suspicious_until || is_blamed)
    }

    /// When beacons are next due, while they come more often than ticks.
    pub fn next_beacons(&self) -> Option<Moment> {
        self.domains.next_beacons()
    }

    pub fn gateways(&self, local: &Local) -> Vec<Gateway> {
        self.witnesses.gateways(local, &self.told)
    }

    /// Notes a change of the rails, or of what they reach.
    pub(super) fn reconsider(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn hear_echo(&mut self, now: Moment, echo: Echo) {
        match self.domains.hear(echo) {
            News::Nothing => {}
            News::Loss => self.suspicious_until = now + SUSPICION,
            News::Joined => {
                self.is_stale = true;
                self.witnesses.prompt();
            }
        }
    }

    /// Takes the count of the plain bursts that have been sent so far.
    pub(super) fn note_sent(&mut self, now: Moment, bursts: u64) {
        if std::mem::replace(&mut self.sent, bursts) != bursts {
            self.busy_until = now + TRAFFIC;
        }
    }

    /// Takes the bytes that each rail has delivered so far, and notes the beacons that are due. While
    /// peers are active those bytes may be theirs, and their probes watch the rails.
    pub(super) fn beat(
        &mut self,
        now: Moment,
        local: &Local,
        peers_are_active: bool,
        delivered: impl Fn(u8) -> Option<u64>,
        notes: &mut Notes,
    ) {
        for rail in local.rails.iter().map(|rail| rail.info.number) {
            let has_delivered =
                delivered(rail).is_some_and(|bytes| self.domains.note_delivered(now, rail, bytes));
            if has_delivered && !peers_are_active {
                self.busy_until = now + TRAFFIC;
            }
        }
        let has_traffic = now < self.busy_until;
        if (self.domains).send_beacons(now, local, has_traffic, &mut notes.frames) {
            self.is_stale = true;
            self.witnesses.prompt();
        }
        self.is_stale |= self.domains.note_quiet(now, local);
    }

    /// Notes the questions to witnesses that are due, and what has become of the gateways.
    pub(super) fn inquire(
        &mut self,
        now: Moment,
        local: &Local,
        periods: &Periods,
        notes: &mut Notes,
    ) {
        let is_suspect = self.suspects_loss(now);
        let witnesses = &mut self.witnesses;
        self.is_stale |= witnesses.tick(now, local, periods.idle, is_suspect, &mut notes.questions);
        notes.events.extend(witnesses.changes(local, &self.told));
    }

    fn reach(&self, local: &Local, roster: &Roster) -> [Reach; limits::RAILS] {
        let mut all: [Reach; _] = std::array::from_fn(|rail| Reach {
            peers: false,
            witnesses: self.witnesses.reached_by(rail as u8),
            has_lost_witness: self.witnesses.miss(rail as u8),
            is_lossy: self.witnesses.blame(rail as u8),
        });
        for peer in roster.proven() {
            // One sound path to a peer shows that the others' fault is not the rail's.
            let mut is_sound = [None; limits::RAILS];
            for path in peer.paths.iter().filter(|path| path.is_up()) {
                let standing = Standing::of(local, peer, path);
                *is_sound[usize::from(path.id.rail)].get_or_insert(false) |=
                    matches!(standing, Standing::Up | Standing::Drained);
            }
            for (reach, is_sound) in all.iter_mut().zip(is_sound) {
                reach.peers |= is_sound.is_some();
                reach.is_lossy |= is_sound == Some(false);
            }
        }
        all
    }

    /// Returns the choice if it has changed.
    pub(super) fn settle(
        &mut self,
        now: Moment,
        local: &Local,
        periods: &Periods,
        roster: &Roster,
    ) -> Option<Plain> {
        if !std::mem::take(&mut self.is_stale) {
            return None;
        }
        let reach = self.reach(local, roster);
        let mut plain = self.domains.elect(local, |rail| reach[usize::from(rail)]);
        for peer in roster.proven() {
            // With a plan, the home VLAN need not be among a peer's paths, and then only hellos
            // show that it works.
            let hears_home = now - peer.heard_at_home.get() < periods.hello * 3
                && peer.paths.iter().all(|path| path.is_up() || path.is_new());
            if !hears_home {
                plain.cover(working_lanes(peer));
            }
        }
        (plain != self.told).then(|| {
            self.told = plain.clone();
            plain
        })
    }
}

fn working_lanes(peer: &Peer) -> impl Iterator<Item = Lane> {
    let working = peer.paths.iter().filter(|path| path.is_up());
    working.map(|path| path.id.lane())
}
