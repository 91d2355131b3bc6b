//! How paths fail and return.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::world::{Node, World};
use super::{SECOND, cases, ms};
use crate::health::{Condition, TICK};
use crate::snapshot::State::{self, Degraded, Down, Up};

/// Something that happens to one rail of one node, or to its daemon.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    /// The cable passes packets up to this size.
    Passes(u16),
    Becomes(Condition),
    Reboot,
}

fn mishaps() -> impl Strategy<Value = Vec<(usize, u8, Mishap, u64)>> {
    let kinds = [
        Mishap::Passes(0),
        Mishap::Passes(1400),
        Mishap::Passes(u16::MAX),
        Mishap::Becomes(Condition::NoCarrier),
        Mishap::Becomes(Condition::Drained),
        Mishap::Becomes(Condition::Up),
        Mishap::Reboot,
    ];
    vec(
        (
            0..3_usize,
            0..2_u8,
            prop::sample::select(kinds.to_vec()),
            0..2500_u64,
        ),
        1..10,
    )
}

/// Fails unless the events tell the state of every path and peer, and the maps are up to date.
fn assert_all_is_told(node: &Node) {
    let mut told = BTreeMap::new();
    for event in &node.events {
        assert!(!event.cause.is_empty(), "{event:?}");
        told.insert((event.peer.clone(), event.rail.clone()), event.state);
    }
    for (peer, shown) in node.network().peers().zip(node.status()) {
        let last = |rail| told.get(&(Some(peer.name()), rail)).copied().flatten();
        assert_eq!(last(None) == Some(Down), shown.state == Down, "{shown:?}");
        for (path, shown) in peer.paths.iter().filter(|path| !path.is_new()).map(|path| {
            let rail = format!("eth{}", path.id.rail);
            (
                path,
                shown.paths.iter().find(|shown| shown.rail == rail).unwrap(),
            )
        }) {
            assert_eq!(
                last(Some(shown.rail.clone())).unwrap_or(Up),
                shown.state,
                "{path:?}"
            );
            assert!(shown.state == Up || shown.reason.is_some(), "{shown:?}");
        }
        let shares = node.network().traffic().shares(&node.local, peer);
        let (forwarding, route) = peer.forwarding(&node.local, &shares);
        assert_eq!(
            (&node.programs.peers[&peer.mac()], peer.route),
            (&forwarding, route)
        );
    }
}

/// Cuts the first rail of node 1 until node 0 notices, and returns how long its return takes.
fn flap(world: &mut World, limit: Duration) -> Duration {
    world.set_cut(1, 0, true);
    world.within(2 * SECOND, |world| world.is(Down, 0, 1, 0));
    world.set_cut(1, 0, false);
    world.within(limit, |world| world.is(Up, 0, 1, 0))
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn a_cut_is_found_at_both_ends_and_the_path_returns(
        node in 0..3_usize, rail in 0..2_u8, is_busy: bool, before in 0..1000_u64, outage in 0..9000_u64,
    ) {
        let mut world = World::settled(3);
        world.nodes[node].is_busy = is_busy;
        world.run(ms(before));
        world.set_cut(node, rail, true);
        let [b, c] = [(node + 1) % 3, (node + 2) % 3];
        world.within(2 * SECOND, |world| {
            [(node, b), (b, node), (node, c), (c, node)].iter().all(|&(from, to)| world.is(Down, from, to, rail))
        });
        world.run(ms(outage));
        prop_assert_eq!(world.nodes[node].events.len(), 2);
        prop_assert_eq!(world.nodes[b].events.len(), 1);
        world.set_cut(node, rail, false);
        world.within(SECOND, World::is_all_up);
    }

    #[test]
    fn a_pause_or_a_restart_of_a_daemon_withdraws_nothing(
        steps in vec((0..2_usize, any::<bool>(), 0..40_000_u64, 0..1500_u64), 1..4), is_busy: bool,
    ) {
        let mut world = World::settled(2);
        world.nodes[0].is_busy = is_busy;
        let routes = world.nodes[0].programs.peers.clone();
        for (node, restarts, pause, rest) in steps {
            world.nodes[node].is_paused = true;
            world.run(ms(pause));
            world.nodes[node].is_paused = false;
            if restarts {
                world.start(node);
            }
            world.run(ms(rest));
        }
        prop_assert!(world.nodes.iter().all(|node| node.events.is_empty()));
        prop_assert_eq!(&world.nodes[0].programs.peers, &routes);
    }

    #[test]
    fn every_change_has_an_event_with_a_cause_and_all_heals(mishaps in mishaps(), is_busy: bool) {
        let mut world = World::settled(3);
        world.nodes[0].is_busy = is_busy;
        for (node, rail, mishap, rest) in mishaps {
            match mishap {
                Mishap::Passes(size) => world.nodes[node].passes[usize::from(rail)] = size,
                Mishap::Becomes(condition) => world.set_condition(node, rail, condition),
                Mishap::Reboot => {
                    world.reboot(node);
                    world.nodes[node].events.clear();
                }
            }
            for _ in 0..=ms(rest).div_duration_f32(TICK) as u32 {
                world.step();
                world.nodes.iter().for_each(assert_all_is_told);
            }
        }
        for (node, rail) in (0..3).flat_map(|node| [(node, 0), (node, 1)]) {
            world.set_cut(node, rail, false);
            world.set_condition(node, rail, Condition::Up);
        }
        world.within(6 * SECOND, World::is_all_up);
        world.nodes.iter().for_each(assert_all_is_told);
    }
}

proptest! {
    #![proptest_config(cases(4))]

    /// A NIC may report the loss of its carrier only after probes have gone missing.
    #[test]
    fn a_path_that_fails_five_times_a_minute_returns_within_five_seconds(
        failures in vec((150..350_u64, prop::bool::weighted(0.8), 0..1000_u64, 0..3000_u64), 5),
    ) {
        let mut world = World::settled(2);
        world.nodes[0].is_busy = true;
        for _ in 0..4 {
            let mut spent = Duration::ZERO;
            for &(silence, loses_carrier, outage, rest) in &failures {
                world.set_cut(0, 0, true);
                world.run(ms(silence));
                if loses_carrier {
                    world.set_condition(0, 0, Condition::NoCarrier);
                }
                world.run(ms(outage));
                world.set_cut(0, 0, false);
                world.set_condition(0, 0, Condition::Up);
                spent += world.within(5 * SECOND, |world| world.is(Up, 0, 1, 0));
                world.run(ms(rest));
                spent += ms(silence + outage + rest);
            }
            world.run(60 * SECOND - spent);
        }
    }
}

#[test]
fn hold_down_grows_and_the_last_path_serves_none() {
    let mut world = World::settled(2);
    world.nodes[0].is_busy = true;
    let holds: Vec<_> = (0..12).map(|_| flap(&mut world, 60 * SECOND)).collect();
    assert!(
        holds[0] < SECOND && holds[11] > 3 * SECOND && holds[4..].is_sorted(),
        "{holds:?}"
    );

    world.set_cut(1, 1, true);
    world.within(2 * SECOND, |world| world.is(Down, 0, 1, 1));
    flap(&mut world, SECOND);

    world.set_cut(1, 1, false);
    world.run(300 * SECOND);
    flap(&mut world, SECOND);
}

#[test]
fn a_lost_carrier_reaches_idle_peers_with_the_next_tick() {
    let mut world = World::settled(3);
    world.set_condition(1, 0, Condition::NoCarrier);
    world.step();
    for node in [0, 2] {
        let reason = world.path(node, 1, 0).unwrap().reason;
        assert_eq!(reason.as_deref(), Some("the peer's eth0 has no carrier"));
    }
}

#[test]
fn a_path_that_returns_too_narrow_is_not_given_traffic() {
    let mut world = World::settled(2);
    world.nodes[0].is_busy = true;
    world.set_cut(1, 0, true);
    world.within(2 * SECOND, |world| world.is(Down, 0, 1, 0));
    world.nodes[1].passes[0] = 1400;
    world.within(5 * SECOND, |world| world.is(Degraded, 0, 1, 0));
    let states: Vec<Option<State>> = world.nodes[0]
        .events
        .iter()
        .map(|event| event.state)
        .collect();
    assert_eq!(states, [Some(Down), Some(Degraded)]);
    assert_eq!(world.path(0, 1, 0).unwrap().mtu, 1400);
}

#[test]
fn a_path_that_drops_only_ip_is_down_for_as_long_as_it_does_with_or_without_traffic() {
    for (is_busy, limit) in [(true, ms(300)), (false, 5 * SECOND)] {
        let mut world = World::settled(2);
        world.nodes[0].is_busy = is_busy;
        world.run(ms(200));
        world.nodes[1].drops_ip[1] = true;
        world.within(limit, |world| world.is(Down, 0, 1, 1));
        for _ in 0..90 {
            world.run(SECOND);
            let reason = world.path(0, 1, 1).unwrap().reason.unwrap();
            assert!(reason.contains("drops IP packets"), "{reason}");
        }
        assert!(world.is(Up, 0, 1, 0));
        world.nodes[1].drops_ip[1] = false;
        world.within(SECOND, World::is_all_up);
    }
}

#[test]
fn probes_in_ip_that_have_never_reached_a_peer_condemn_no_path() {
    let mut world = World::new(2, 2, 1);
    world.nodes[1].drops_ip = [true; _];
    world.start_all();
    world.run(SECOND);
    world.forget_events();
    world.run(20 * SECOND);
    assert!(world.is_all_up() && world.nodes[0].events.is_empty());
}

#[test]
fn no_queue_excuses_a_path_that_loses_a_third_or_takes_a_second() {
    for (loss, queue_us, words) in [(0.33, 20_000, "loses"), (0.0, 1_000_000, "far longer")] {
        let mut world = World::settled(2);
        world.nodes[0].is_busy = true;
        (world.nodes[1].losses[1], world.nodes[1].queues_us[1]) = (loss, queue_us);
        world.within(5 * SECOND, |world| world.is(Degraded, 0, 1, 1));
        let reason = world.path(0, 1, 1).unwrap().reason.unwrap();
        assert!(reason.contains(words), "{reason}");
    }
}
