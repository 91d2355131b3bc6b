//! One node whose rails are all on one switch, with a gateway and no peer.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::wire::{self, kind};
use braid_maps::{Mac, limits};

use super::world::World;
use super::{SECOND, ms};
use crate::forwarding::PathReading;
use crate::health::{Actions, Arrival, Counters, Moment, Neighbour, Network, Plain, TICK};
use crate::snapshot::{Gateway, State};

const GATEWAY: Neighbour = Neighbour {
    address: std::net::IpAddr::V4(std::net::Ipv4Addr::new(10, 9, 0, 254)),
    tag: None,
    mac: Some(Mac::new([2, 0, 0, 0, 0, 1])),
    is_gateway: true,
    is_resolved: None,
};

/// The count of plain bursts.
struct Sent(u64);

impl Counters for Sent {
    fn plain_sent(&self) -> Option<u64> {
        Some(self.0)
    }

    fn next_active(&mut self) -> Option<Mac> {
        None
    }

    fn readings(&self, _: Mac) -> Vec<Option<PathReading>> {
        Vec::new()
    }

    fn traffic(&self, _: u8) -> Option<braid_maps::Traffic> {
        Some(Default::default())
    }

    fn next_sighting(&mut self) -> Option<braid_maps::Sighting> {
        None
    }
}

struct Lone {
    network: Network,
    now: Moment,
    next_tick: Moment,
    sent: Sent,
    has_traffic: bool,
    /// The part of the frames that each rail loses on their way out, and on their way in.
    losses: [[f64; 2]; limits::RAILS],
    gateway_loss: f64,
    transit: Duration,
    wire: Vec<(Moment, Arrival)>,
    luck: fastrand::Rng,
    plain: Plain,
    beacons: usize,
    questions: usize,
}

impl Lone {
    fn new(rails: u8) -> Self {
        let node = World::new(1, rails, 1).nodes.remove(0);
        let (network, actions) =
            Network::start(node.clock, node.local, &BTreeMap::new(), &BTreeMap::new());
        let mut lone = Self {
            network,
            now: node.clock,
            next_tick: node.clock,
            sent: Sent(0),
            has_traffic: true,
            losses: [[0.0; 2]; _],
            gateway_loss: 0.0,
            transit: Duration::ZERO,
            wire: Vec::new(),
            luck: fastrand::Rng::with_seed(1),
            plain: Plain::default(),
            beacons: 0,
            questions: 0,
        };
        lone.carry_out(actions);
        lone.run(SECOND);
        assert_eq!(lone.speakers(), [0]);
        lone
    }

    fn with_gateway(mut self) -> Self {
        self.network.witnesses().follow([GATEWAY]);
        self.run(SECOND);
        self
    }

    fn passes(&mut self, from: u8, to: u8) -> bool {
        self.luck.f64() >= self.losses[usize::from(from)][0]
            && self.luck.f64() >= self.losses[usize::from(to)][1]
    }

    fn carry_out(&mut self, actions: Actions) {
        let local = self.network.local().clone();
        self.plain = actions.plain.unwrap_or(self.plain.clone());
        for frame in actions.frames {
            self.beacons += usize::from(frame.kind == kind::BEACON);
            let (mut bytes, due) = (
                local.codec.encode(&frame, self.now),
                self.now + self.transit,
            );
            let stamp = std::mem::offset_of!(wire::Control, arrived_ns);
            bytes[stamp..][..8].copy_from_slice(&due.ns.to_le_bytes());
            for rail in (0..local.rails.len() as u8).filter(|&rail| rail != frame.rail) {
                let is_addressed = frame.to == wire::ALL_NODES || frame.to.rail() == Some(rail);
                if is_addressed && self.passes(frame.rail, rail) {
                    let bytes = bytes.clone();
                    self.wire.push((due, Arrival { rail, bytes }));
                }
            }
        }
        for it in actions.questions {
            self.questions += 1;
            if self.passes(it.rail, it.rail) && self.luck.f64() >= self.gateway_loss {
                self.network.witnesses().hear(it.rail, it.address, it.mac);
            }
        }
    }

    fn step(&mut self) {
        self.now = self.now + ms(1);
        self.sent.0 += u64::from(self.has_traffic);
        let (now, network) = (self.now, &mut self.network);
        let is_tick = now >= self.next_tick;
        if is_tick || (network.speakers().next_beacons()).is_some_and(|due| now >= due) {
            let arrived = self.wire.extract_if(.., |(due, _)| now >= *due);
            let arrivals: Vec<_> = arrived.map(|(_, arrival)| arrival).collect();
            let actions = if is_tick {
                self.next_tick = now + TICK;
                network.tick(now, &arrivals, &mut self.sent)
            } else {
                network.beat(now, &arrivals, &self.sent)
            };
            self.carry_out(actions);
        }
    }

    fn run(&mut self, time: Duration) {
        (0..time.as_millis()).for_each(|_| self.step());
    }

    /// Runs until the condition holds, and tells whether it did in time.
    fn within(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        (0..limit.as_millis()).any(|_| {
            self.step();
            holds(self)
        })
    }

    fn speakers(&self) -> Vec<u16> {
        self.plain.flood.iter().map(|lane| lane.rail).collect()
    }

    fn gateway(&self) -> Gateway {
        let speakers = self.network.speakers();
        speakers.gateways(self.network.local()).remove(0)
    }
}

#[test]
fn a_working_rail_speaks_last_within_70_ms_of_a_cut_in_either_direction() {
    for rails in [2, 3, 8] {
        for (phase, cut) in [[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]].into_iter().enumerate() {
            let mut lone = Lone::new(rails);
            lone.run(ms(33) * phase as u32);
            lone.losses[0] = cut;
            // A mute rail may come last, since the switch does not hear it.
            let is_mended = |lone: &Lone| match cut[0] {
                0.0 => lone.speakers().last() == Some(&1),
                _ => lone.speakers().contains(&1),
            };
            assert!(lone.within(ms(70), is_mended), "{rails} rails, {cut:?}");
        }
    }
}

#[test]
fn beacons_are_quick_only_under_traffic_and_only_for_one_pair() {
    let mut lone = Lone::new(8);
    for (has_traffic, quick_links) in [(true, 2), (false, 0)] {
        lone.has_traffic = has_traffic;
        lone.run(3 * SECOND);
        lone.beacons = 0;
        lone.run(SECOND);
        assert_eq!(lone.beacons, 8 * 7 * 10 + quick_links * 90);
    }
    lone.losses[0] = [1.0; 2];
    assert!(lone.within(ms(200), |lone| lone.speakers().contains(&1)));
}

#[test]
fn a_long_queue_parts_no_rails_when_traffic_begins() {
    let mut lone = Lone::new(3);
    lone.has_traffic = false;
    for queue in 1..=12 {
        lone.transit = ms(10) * queue;
        assert!(!lone.within(ms(300), |lone| lone.speakers() != [0]));
    }
    lone.has_traffic = true;
    assert!(!lone.within(SECOND, |lone| lone.speakers() != [0]));
}

#[test]
fn a_lossy_rail_is_left_with_few_questions_and_keeps_no_grudge() {
    for (loss, seconds) in [(0.3, 3), (0.05, 10), (0.01, 60)] {
        let mut lone = Lone::new(2).with_gateway();
        (lone.losses[0], lone.questions) = ([loss; 2], 0);
        let (start, has_moved) = (lone.now, |lone: &Lone| lone.speakers() == [1]);
        assert!(lone.within(seconds * SECOND, has_moved), "{loss}");
        lone.run(5 * SECOND);
        assert!(lone.questions as f64 / 2.0 < 8.0 * (lone.now - start).as_secs_f64());
        lone.losses[0] = [0.0; 2];
        let is_up = |lone: &Lone| lone.gateway().state == Some(State::Up);
        assert!(lone.within(25 * SECOND, is_up), "{loss}");
        assert_eq!(lone.speakers(), [1]);
    }
}

#[test]
fn a_gateway_that_drops_questions_or_dies_moves_no_speaker() {
    let mut lone = Lone::new(2).with_gateway();
    lone.gateway_loss = 0.05;
    assert!(!lone.within(60 * SECOND, |lone| lone.speakers() != [0]));
    for (loss, state) in [(1.0, State::Down), (0.0, State::Up)] {
        lone.gateway_loss = loss;
        assert!(lone.within(2 * SECOND, |it| it.gateway().state == Some(state)));
        assert_eq!(lone.speakers(), [0]);
    }
}

#[test]
fn a_gateway_that_answers_no_probe_has_only_the_state_that_the_kernel_has_found() {
    let mut lone = Lone::new(2);
    lone.gateway_loss = 1.0;
    for (is_resolved, state) in [
        (None, None),
        (Some(true), Some(State::Up)),
        (Some(false), Some(State::Down)),
    ] {
        let gateway = Neighbour {
            is_resolved,
            ..GATEWAY
        };
        lone.network.witnesses().follow([gateway]);
        lone.run(2 * SECOND);
        assert_eq!(
            (lone.gateway().state, lone.gateway().paths),
            (state, vec![])
        );
    }
}
