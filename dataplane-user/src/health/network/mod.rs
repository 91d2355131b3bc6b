//! All peers of one node, and the schedule of what is sent to them.

mod hellos;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Drop, Lane, Mac, PathState, Route, VlanId, limits};

use super::budget::{Census, Pacer, Periods};
use super::domains::Domains;
use super::liveness::Cause;
use super::load::Load;
use super::path::{PathId, Setting};
use super::{Condition, Frame, Local, Moment, Peer, Plain, report};
use crate::snapshot::{Event, State};

/// How often [`Network::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(50);
/// A node that says hello and answers no probe for this long is forgotten.
const CLAIM_LIFE: Duration = Duration::from_secs(30);
/// One peer's change prompts a check of the others on the same lane at most this often.
const SWEEP_PAUSE: Duration = Duration::from_secs(2);

/// What the caller is to do.
#[derive(Debug, Default)]
pub struct Output {
    pub frames: Vec<Frame>,
    pub events: Vec<Event>,
    /// Peers whose forwarding entries are to be written, or removed if they are peers no longer.
    pub changed: BTreeSet<Mac>,
    /// Slots that have been given to a new path.
    pub new_slots: Vec<(Mac, u8)>,
    /// Peers whose clocks and counters have started anew.
    pub restarted: Vec<Mac>,
    pub plain: Option<Plain>,
}

#[derive(Default)]
pub struct Network {
    pub(super) local: Local,
    /// Boxed, since half of a tree's room is empty.
    pub(super) peers: BTreeMap<Mac, Box<Peer>>,
    pub(super) periods: Periods,
    /// When a hello last came from another node with our MAC, and its name.
    pub(super) clash: Option<(Moment, String)>,
    /// When a newcomer was last turned away.
    pub(super) full_at: Option<Moment>,
    domains: Domains,
    plain: Plain,
    plain_is_stale: bool,
    schedule: hellos::Schedule,
    pacers: [Pacer; limits::RAILS],
    /// Lanes on which a path has failed (false) or returned (true), with the time of the last sweep.
    sweeps: BTreeMap<(Lane, bool), (bool, Moment)>,
    next_census: Moment,
    serial: u16,
    output: Output,
}

impl Network {
    /// `speakers` is what an earlier daemon left in the maps.
    pub fn new(now: Moment, local: Local, speakers: &BTreeMap<Lane, Lane>) -> Self {
        let mut network = Self {
            local,
            domains: Domains::new(speakers),
            plain_is_stale: true,
            ..Self::default()
        };
        network.take_census(now);
        network.schedule.announce(now, true);
        network
    }

    /// Takes over the peers that an earlier daemon left in the maps.
    pub fn adopt(&mut self, now: Moment, peers: BTreeMap<Mac, Vec<Route>>) {
        for (mac, blocks) in peers {
            let mut peer = Peer::adopt(mac, &blocks, now);
            report::note_silently(&self.local, &mut peer);
            self.peers.insert(mac, Box::new(peer));
        }
        self.take_census(now);
        self.follow(now, &self.local.clone());
    }

    /// Has every peer's entries written again.
    pub fn touch_all(&mut self) {
        self.output.changed.extend(
            self.peers
                .values()
                .filter(|peer| peer.is_proven)
                .map(|peer| peer.mac),
        );
    }

    pub fn local(&self) -> &Local {
        &self.local
    }

    pub fn peer(&self, mac: Mac) -> Option<&Peer> {
        self.peers
            .get(&mac)
            .map(Box::as_ref)
            .filter(|peer| peer.is_proven)
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers
            .values()
            .map(Box::as_ref)
            .filter(|peer| peer.is_proven)
    }

    /// Those whose kernel state [`Self::observe`] wants at each tick.
    pub fn active_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers().filter(|peer| peer.load.is_some())
    }

    /// The interval of the kernel's probes, within the budget.
    pub fn probe_interval(&self) -> Duration {
        self.periods.active
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Follows a change of the node's rails, addresses or config.
    pub fn configure(&mut self, now: Moment, local: Local) {
        if local != self.local {
            let old = std::mem::replace(&mut self.local, local);
            self.follow(now, &old);
        }
    }

    fn follow(&mut self, now: Moment, old: &Local) {
        let local = &self.local;
        let lanes = local
            .rails
            .iter()
            .flat_map(|rail| rail.vlans.iter().map(|vlan| (rail.info.number, vlan.id)));
        let gained = lanes
            .into_iter()
            .any(|(rail, vlan)| local.can_send(rail, vlan) && !old.can_send(rail, vlan));
        let rerouted = local.pairs != old.pairs
            || local.routing != old.routing
            || local.codec != old.codec
            || local.plan != old.plan;
        if gained || rerouted || local.rails != old.rails || local.hello() != old.hello() {
            self.schedule.announce(now, gained || rerouted);
        }
        for peer in self.peers.values_mut() {
            peer.paths.retain(|path| {
                local
                    .rail(path.id.rail)
                    .is_some_and(|rail| rail.vlan(path.id.vlan).is_some())
            });
            for path in &mut peer.paths {
                let PathId { rail, vlan, .. } = path.id;
                if !local.can_send(rail, vlan) && path.liveness.down() != Some(Cause::NoCarrier) {
                    path.fail(now, Cause::NoCarrier);
                } else if local.can_send(rail, vlan) {
                    path.liveness.lift(Cause::NoCarrier);
                }
                if local.mtu != old.mtu {
                    path.recheck_mtu(now);
                }
            }
            peer.assign_roles(local);
        }
        for mac in self.peers.keys().copied().collect::<Vec<_>>() {
            self.attend(now, mac, true);
        }
        self.plain_is_stale = true;
    }

    /// Takes a control frame that came on a rail.
    pub fn receive(&mut self, now: Moment, rail: u8, bytes: &[u8]) -> Result<(), Drop> {
        let (header, records) = self.local.codec.decode(bytes)?;
        let (to, from) = (header.ethernet.destination, header.ethernet.source);
        let id = PathId {
            rail,
            vlan: VlanId::new(header.vlan),
            peer_rail: from.rail().ok_or(Drop::Malformed)?,
        };
        // A promiscuous NIC also shows us what a switch floods to others.
        if to != wire::ALL_NODES && to != self.local.codec.mac.with_rail(rail)
            || !self.local.can_send(rail, id.vlan)
        {
            return Ok(());
        }
        match header.kind {
            kind::HELLO | kind::BEACON
                if from.node() == self.local.codec.mac
                    && header.epoch == self.local.codec.epoch =>
            {
                // It was sent by our own clock, so an old one is a replay.
                if now - (Moment { ns: header.sent_ns }) > CLAIM_LIFE {
                    return Err(Drop::Replayed);
                }
                self.plain_is_stale |=
                    id.peer_rail != rail && self.domains.heard(id.peer_rail, rail, id.vlan);
                Ok(())
            }
            kind::HELLO => self.hear_hello(now, id, &header, records),
            kind::REPLY if header.flags & flag::FROM_DAEMON != 0 => {
                self.hear_reply(now, id, &header)
            }
            _ => Ok(()),
        }
    }

    fn hear_reply(&mut self, now: Moment, id: PathId, reply: &Control) -> Result<(), Drop> {
        let mac = reply.ethernet.source.node();
        let peer = self.peers.get_mut(&mac).ok_or(Drop::Replayed)?;
        let setting = setting(now, &self.periods, &self.local, peer);
        let path = peer
            .paths
            .iter_mut()
            .find(|path| path.id == id)
            .ok_or(Drop::Replayed)?;
        let is_loaded = peer
            .load
            .as_ref()
            .is_some_and(|load| load.is_loaded(path.slot));
        let before = (path.delay.base_us, path.mtu.found());
        if !path.hear(setting, reply, is_loaded) {
            return Err(Drop::Replayed);
        }
        let reweigh = before != (path.delay.base_us, path.mtu.found());
        peer.answered = now;
        // Only a fresh reply shows that a new epoch is real, and not an old hello's.
        if std::mem::replace(&mut peer.epoch, reply.epoch) != reply.epoch && peer.has_spoken() {
            peer.stamp = 1;
            peer.hello_due = now;
            self.output.restarted.push(mac);
            self.output.changed.insert(mac);
            self.schedule.solicit(mac);
        }
        self.attend(now, mac, reweigh);
        Ok(())
    }

    /// Notes that the kernel has lately sent traffic to a peer.
    pub fn activate(&mut self, now: Moment, mac: Mac) {
        if let Some(peer) = self.peers.get_mut(&mac) {
            peer.load
                .get_or_insert_with(|| Box::new(Load::new(now)))
                .renew(now);
        }
    }

    /// Takes the kernel's view of an active peer's paths, by slot.
    pub fn observe(&mut self, now: Moment, mac: Mac, states: &[PathState]) {
        let Some(peer) = self.peers.get_mut(&mac) else {
            return;
        };
        let Some(load) = &mut peer.load else { return };
        let reweigh = load.observe(now, &mut peer.paths, states);
        if load.has_ended(now) {
            peer.load = None;
        }
        self.attend(now, mac, reweigh);
    }

    pub fn tick(&mut self, now: Moment) {
        if now >= self.next_census {
            self.take_census(now);
            self.forget_the_absent(now);
        }
        self.sweep(now);
        self.send_hellos(now);
        self.plain_is_stale |= self.domains.tick(now, &self.local, &mut self.output.frames);
        for mac in self
            .peers
            .values()
            .filter(|peer| now >= peer.due)
            .map(|peer| peer.mac)
            .collect::<Vec<_>>()
        {
            self.attend(now, mac, false);
        }
        self.settle_plain(now);
    }

    /// Runs a peer's checks, and reports what has changed about it.
    fn attend(&mut self, now: Moment, mac: Mac, reweigh: bool) {
        let Some(peer) = self.peers.get_mut(&mac) else {
            return;
        };
        let local = &self.local;
        let setting = setting(now, &self.periods, local, peer);
        let is_last = !peer.is_reachable();
        let mut due = peer.hello_due;
        for path in &mut peer.paths {
            let Some(rail) = local.rail(path.id.rail).filter(|rail| rail.has_carrier()) else {
                continue;
            };
            path.try_rise(now, is_last);
            let pacer = &mut self.pacers[usize::from(path.id.rail)];
            if path.poll(setting) && pacer.allows(now) {
                self.serial = self.serial.wrapping_add(1);
                for frame in path.ask(setting, mac, self.serial) {
                    pacer.spend(now, frame.cost(), rail.info.speed);
                    self.output.frames.push(frame);
                }
            }
            due = due.min(path.due());
        }
        peer.due = due;
        peer.is_proven |= peer.is_reachable();

        let known_events = self.output.events.len();
        let flips = report::note_changes(local, peer, &mut self.output.events);
        if peer.is_proven
            && (reweigh || !flips.is_empty() || self.output.events.len() > known_events)
        {
            self.output.changed.insert(mac);
        }
        if !flips.is_empty() {
            peer.assign_roles(local);
            self.plain_is_stale = true;
        }
        for (id, is_up) in flips {
            self.sweeps
                .entry((Lane::new(id.rail, id.vlan), is_up))
                .or_default()
                .0 = true;
        }
        if now >= peer.hello_due {
            self.answer_hello(mac);
        }
    }

    /// What failed or returned for one peer has likely done so for others, which may be idle and
    /// would not be checked for a long time.
    fn sweep(&mut self, now: Moment) {
        for (&(lane, returned), (wanted, last)) in &mut self.sweeps {
            if !*wanted || now < *last + SWEEP_PAUSE {
                continue;
            }
            (*wanted, *last) = (false, now);
            for peer in self.peers.values_mut() {
                for path in peer.paths.iter_mut().filter(|path| {
                    Lane::new(path.id.rail, path.id.vlan) == lane && path.is_up() != returned
                }) {
                    path.check_soon(now);
                    peer.due = now;
                }
            }
        }
    }

    fn take_census(&mut self, now: Moment) {
        self.next_census = now + 5 * TICK;
        let (mut paths, mut active_paths) = ([0; limits::RAILS], [0; limits::RAILS]);
        for peer in self.peers.values() {
            for rail in peer.paths.iter().map(|path| usize::from(path.id.rail)) {
                paths[rail] += 1;
                active_paths[rail] += usize::from(peer.load.is_some());
            }
        }
        let rails = self.local.rails.iter();
        let census = Census {
            speed: rails
                .clone()
                .map(|rail| rail.info.speed)
                .min()
                .unwrap_or_default(),
            mtu: self.local.mtu,
            // Our own hellos stand in for everybody's.
            hello_bytes: rails
                .map(|rail| hellos::cost(&self.local, rail) * (self.peers.len() + 1))
                .max()
                .unwrap_or(0),
            paths: paths.into_iter().max().unwrap_or(0),
            active_paths: active_paths.into_iter().max().unwrap_or(0),
        };
        self.periods = Periods::new(census, self.local.probe_interval);
        // Whether a peer hears our home lanes is a matter of time too.
        self.plain_is_stale |= self.local.plan.is_some();
    }

    fn forget_the_absent(&mut self, now: Moment) {
        let forget_after = self.local.forget_after;
        let mut absent = Vec::new();
        for peer in self.peers.values_mut() {
            let life = if peer.is_proven {
                forget_after
            } else {
                CLAIM_LIFE
            };
            if !peer.is_reachable() && now - peer.answered > life || peer.paths.is_empty() {
                absent.push(peer.mac);
            }
            // After cables are moved, both ends of the old path serve other paths.
            let serves = |rail, vlan, at_peer: bool| {
                peer.paths.iter().any(|path| {
                    path.is_up()
                        && path.id.vlan == vlan
                        && rail
                            == if at_peer {
                                path.id.peer_rail
                            } else {
                                path.id.rail
                            }
                })
            };
            let old = |path: &super::path::Path| {
                !path.is_up() && !path.is_new() && now - path.liveness.failed_at() > forget_after
            };
            if let Some(moved) = peer.paths.iter().position(|path| {
                old(path)
                    && serves(path.id.rail, path.id.vlan, false)
                    && serves(path.id.peer_rail, path.id.vlan, true)
            }) {
                peer.paths.swap_remove(moved);
                self.output.changed.insert(peer.mac);
            }
        }
        for mac in absent {
            self.forget(mac, "forgotten: no path to it is left");
        }
    }

    fn forget(&mut self, mac: Mac, cause: &str) {
        if let Some(peer) = self.peers.remove(&mac)
            && peer.is_proven
        {
            self.output.events.push(Event {
                peer: Some(peer.name()),
                state: Some(State::Down),
                cause: cause.into(),
                ..Event::default()
            });
            self.output.changed.insert(mac);
            self.plain_is_stale = true;
        }
    }

    /// Chooses anew where broadcasts and plain hosts' frames go, if anything that decides it has changed.
    pub fn settle_plain(&mut self, now: Moment) {
        if !std::mem::take(&mut self.plain_is_stale) {
            return;
        }
        let mut reaching = [false; limits::RAILS];
        for path in self
            .peers()
            .flat_map(|peer| &peer.paths)
            .filter(|path| path.is_up())
        {
            reaching[usize::from(path.id.rail)] = true;
        }
        let mut plain = self
            .domains
            .elect(&self.local, |rail| reaching[usize::from(rail)]);
        for peer in self.peers() {
            // With a plan, the home VLAN need not be among a peer's paths, and then only hellos show that it works.
            let hears_home = now - peer.heard_at_home < self.periods.hello * 3
                && peer.paths.iter().all(|path| path.is_up() || path.is_new());
            if !hears_home {
                plain.cover(
                    peer.paths
                        .iter()
                        .filter(|path| path.is_up())
                        .map(|path| Lane::new(path.id.rail, path.id.vlan)),
                );
            }
        }
        if plain != self.plain {
            self.plain = plain.clone();
            self.output.plain = Some(plain);
        }
    }

    /// Whether some peer would have no working path left if the node were as `local` says.
    pub fn would_strand(&self, local: &Local) -> Option<String> {
        let usable = |local: &Local, peer: &Peer| {
            peer.paths
                .iter()
                .any(|path| path.is_up() && !peer.is_drained(local, path))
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
}

fn setting<'a>(now: Moment, periods: &'a Periods, local: &Local, peer: &Peer) -> Setting<'a> {
    Setting {
        now,
        periods,
        mtu: peer.wanted_mtu(local),
        is_active: peer.load.is_some(),
    }
}
