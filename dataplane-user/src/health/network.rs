//! All peers of one node. Each input goes to the owners that it concerns, and all that follows from
//! it is returned.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Drop, Lane, Mac, Rate, Sighting, VlanId};

use super::actions::{Actions, Notes, PeerRoute};
use super::beacons::Echo;
use super::budget::Budget;
use super::greeter::{self, Greeter};
use super::guests::{GuestTables, Guests};
use super::liveness::Cause;
use super::loops::Loops;
use super::path::CheckContext;
use super::prober::Prober;
use super::roster::{Greeting, Roster};
use super::speakers::Speakers;
use super::survey::Mail;
use super::traffic::Traffic;
use super::witnesses::Witnesses;
use super::{Condition, Hello, Local, Moment, Peer, Periods, admission, report};
use crate::forwarding::{Forwarding, PathId, PathReading};
use crate::snapshot::{self, State};

/// How often [`Network::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(50);
/// A frame of our own that comes back later than this is a replay.
const LONGEST_ECHO: Duration = Duration::from_secs(30);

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
            roster.adopt(now, &local, mac, forwarding);
            traffic.adopt(now, &local, mac, forwarding);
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

    pub fn speakers(&self) -> &Speakers {
        &self.speakers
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

    fn hear_all(&mut self, now: Moment, arrivals: &[Arrival], notes: &mut Notes) {
        for arrival in arrivals {
            let heard = self.hear(now, arrival, notes);
            notes.refusals.extend(heard.err());
        }
    }

    fn hear(&mut self, now: Moment, arrival: &Arrival, notes: &mut Notes) -> Result<(), Drop> {
        let codec = &self.local.codec;
        let (header, records) = codec.decode(&arrival.bytes)?;
        let (to, from) = (header.ethernet.destination, header.ethernet.source);
        let id = PathId {
            rail: arrival.rail,
            vlan: VlanId::new(header.vlan),
            peer_rail: from.rail().ok_or(Drop::Malformed)?,
        };
        // A promiscuous NIC also shows us what a switch floods to others.
        if to != wire::ALL_NODES && to != codec.mac.with_rail(id.rail)
            || !self.local.can_send(id.rail, id.vlan)
        {
            return Ok(());
        }
        match header.kind {
            _ if Mail::is_one(&header) => {
                let sender = self.roster.get(from.node());
                let mail = Mail::read(now, &self.local, sender, id, &header, records)?;
                notes.mail.extend(mail);
            }
            kind::HELLO | kind::BEACON
                if from.node() == codec.mac && header.epoch == codec.epoch =>
            {
                if now - (Moment { ns: header.sent_ns }) > LONGEST_ECHO {
                    return Err(Drop::Replayed);
                }
                if id.rail == id.peer_rail && to == wire::ALL_NODES {
                    (self.loops).hear_echo(now, id.lane(), Moment { ns: header.sent_ns });
                }
                self.speakers.hear_echo(now, Echo::new(id, &header));
            }
            kind::HELLO => {
                let (hello, vlans) = Hello::decode(records)
                    .filter(|(hello, _)| hello.rail(id.peer_rail).is_some())
                    .ok_or(Drop::Malformed)?;
                let greeting = Greeting {
                    id,
                    header: &header,
                    hello,
                    vlans,
                };
                if self.roster.hear(now, &self.local, greeting, notes)? {
                    // Answers are spread out, so that a newcomer's socket holds them all.
                    let spread_ms = self.roster.all().len() as u64 / 4 + 1;
                    let wait = Duration::from_millis(u64::from(codec.epoch) % spread_ms);
                    self.greeter.owe(from.node(), now + wait, false);
                }
                if let Some(peer) = self.roster.get(from.node())
                    && peer.is_proven
                    && peer.epoch == header.epoch
                {
                    let mail = Hello::mail(records);
                    (self.guests).hear(now, &self.local, peer, header.sent_ns, &mail);
                }
            }
            kind::REPLY if header.flags & flag::FROM_DAEMON != 0 => {
                self.hear_reply(now, id, &header, notes)
                    .ok_or(Drop::Replayed)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` unless it is a fresh reply to a probe of ours.
    fn hear_reply(
        &mut self,
        now: Moment,
        id: PathId,
        reply: &Control,
        notes: &mut Notes,
    ) -> Option<()> {
        let mac = reply.ethernet.source.node();
        let is_ours = reply.probe_epoch == self.local.codec.epoch;
        let peer = self.roster.get_mut(mac).filter(|_| is_ours)?;
        let load = self.traffic.load(mac);
        let context = CheckContext::new(now, self.budget.periods(), &self.local, peer, load);
        let queued_us = load.map_or(0.0, |load| load.queued_us(&peer.paths, id));
        let has_learned = peer.path_mut(id)?.hear(context, reply, queued_us)?;
        peer.answered = now.into();
        // Only a fresh reply shows that a new epoch is real, and not an old hello's.
        let has_restarted = std::mem::replace(&mut peer.epoch, reply.epoch) != reply.epoch;
        if has_restarted {
            peer.stamp = peer.stamp.min(1);
            self.greeter.owe(mac, now, true);
        }
        notes.touch(mac, has_learned || has_restarted);
        Some(())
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

    pub fn local(&self) -> &Local {
        &self.local
    }

    /// The speed of the fastest path that there can be, or without peers that of the fastest rail.
    pub fn top_speed(&self) -> Option<Rate> {
        let ours = self.local.rails.iter().map(|rail| rail.info.speed).max()?;
        Some((self.roster.top_speed()).map_or(ours, |theirs| theirs.min(ours)))
    }

    /// Whether some peer's paths differ so much in length that only a large window covers them.
    pub fn has_far_paths(&self) -> bool {
        self.budget.has_far_paths()
    }

    pub fn periods(&self) -> &Periods {
        self.budget.periods()
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.roster.proven()
    }

    pub(super) fn peer(&self, mac: Mac) -> Option<&Peer> {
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
        warnings.extend(report::warnings::of_silence(self.peers()));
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
