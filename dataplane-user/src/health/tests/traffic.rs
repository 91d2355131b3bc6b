//! What the counts of bytes and lost segments make of paths and shares.

use std::time::Duration;

use super::SECOND;
use super::world::World;
use crate::health::TICK;
use crate::snapshot::State::{Degraded, Down, Up};

/// Node 0 streams to node 1.
fn streaming() -> World {
    let mut world = World::settled(2);
    world.nodes[0].is_busy = true;
    world.run(SECOND);
    world
}

fn share(world: &World) -> f64 {
    world.path(0, 1, 1).unwrap().share
}

/// Lets the second rail queue until it has lost most of its share.
fn congest(world: &mut World) {
    world.nodes[1].queues_us[1] = 5000;
    world.within(SECOND, |world| share(world) < 0.3);
    world.nodes[1].queues_us[1] = 0;
}

#[test]
fn a_path_that_loses_one_segment_in_a_hundred_is_avoided_until_it_is_clean() {
    let mut world = streaming();
    world.nodes[1].losses[1] = 0.01;
    world.within(2 * SECOND, |world| world.is(Degraded, 0, 1, 1));
    let path = world.path(0, 1, 1).unwrap();
    assert!(
        (0.008..0.012).contains(&path.loss) && path.share == 0.0,
        "{path:?}"
    );
    world.run(20 * SECOND);
    assert_eq!(world.nodes[0].events.len(), 1);

    world.nodes[1].losses[1] = 0.0;
    world.within(5 * SECOND, |world| world.is(Up, 0, 1, 1));
    assert_eq!(share(&world), 0.5);
}

#[test]
fn probes_that_overtake_each_other_are_not_lost() {
    let mut world = streaming();
    world.nodes[1].losses[1] = 0.01;
    world.within(2 * SECOND, |world| world.is(Degraded, 0, 1, 1));
    world.nodes[1].losses[1] = 0.0;
    world.reorders = true;
    world.within(5 * SECOND, |world| world.is(Up, 0, 1, 1));
}

#[test]
fn what_outages_lose_makes_no_path_lossy() {
    let mut world = streaming();
    for _ in 0..6 {
        world.set_cut(1, 1, true);
        world.run(TICK * 5);
        world.set_cut(1, 1, false);
        world.nodes[0].programs.miss(1, 50);
        world.run(TICK * 6);
    }
    assert_eq!(world.nodes[0].events, []);
}

#[test]
fn loss_that_is_slight_or_that_congestion_explains_degrades_nothing() {
    for (losses, queues_us) in [
        ([0.0, 0.002], [0, 0]),
        ([0.02, 0.02], [0, 0]),
        ([0.0, 0.02], [2000, 4000]),
    ] {
        let mut world = streaming();
        world.nodes[1].losses[..2].copy_from_slice(&losses);
        world.nodes[1].queues_us[..2].copy_from_slice(&queues_us);
        world.run(10 * SECOND);
        assert_eq!(world.nodes[0].events, [], "{losses:?}");
        let seen = world.path(0, 1, 1).unwrap().loss;
        assert!((seen / losses[1] - 1.0).abs() < 0.3, "{seen} of {losses:?}");
    }
}

/// A NIC puts probes and data into different queues.
#[test]
fn a_burst_that_a_probe_overtook_is_no_loss_even_if_nothing_follows_it() {
    const BURST: i32 = 45;
    let mut world = streaming();
    for _ in 0..20 {
        world.nodes[0].is_busy = true;
        world.nodes[0].programs.miss(1, BURST);
        world.run(TICK);
        world.nodes[0].is_busy = false;
        world.nodes[0].programs.miss(1, -BURST);
        world.run(SECOND / 2);
    }
    assert_eq!(world.nodes[0].events, []);
}

#[test]
fn counters_that_start_again_are_neither_traffic_nor_loss() {
    let mut world = streaming();
    let before = world.nodes[0].programs.peers.clone();
    for _ in 0..40 {
        world.nodes[0].programs.drop_counters();
        world.run(SECOND / 4);
        assert_eq!(world.path(0, 1, 1).unwrap().loss, 0.0);
        assert_eq!(world.nodes[0].programs.peers, before);
    }
}

#[test]
fn learned_shares_outlast_a_pause_and_a_restart_but_not_a_long_silence() {
    let mut world = streaming();
    congest(&mut world);
    let learned = share(&world);
    world.nodes[0].is_busy = false;
    world.run(10 * SECOND);
    assert_eq!(share(&world), learned);
    world.start(0);
    world.run(10 * SECOND);
    assert!((share(&world) - learned).abs() < 0.001);

    world.within(Duration::from_mins(5), |world| share(world) == 0.5);
    let plans = &world.nodes[0].programs.peers[&world.nodes[1].mac()].paths;
    assert_eq!(plans[0].rate, plans[1].rate);
}

#[test]
fn a_peer_that_falls_silent_in_the_midst_of_traffic_shows_within_a_second() {
    let is_down: fn(&World) -> bool = |world| world.nodes[0].status()[0].state == Down;
    let is_doubted = |world: &World| world.nodes[0].warnings().contains("on no path");
    let cases = [(0, is_down), (45_000, is_doubted)].into_iter().cycle();
    for (ticks, (queue_us, shows)) in (0..20).step_by(3).zip(cases) {
        let mut world = streaming();
        world.nodes[1].queues_us[..2].fill(queue_us);
        world.run(SECOND + TICK * ticks);
        assert!(!shows(&world));
        // As at a stream's receiver, which sends nothing that could start a round.
        world.nodes[0].is_busy = false;
        (0..2).for_each(|rail| world.set_cut(1, rail, true));
        world.within(SECOND * 9 / 10, shows);
    }
}

#[test]
fn one_path_that_falls_silent_behind_long_queues_shows_within_a_second() {
    for ticks in (0..20).step_by(3) {
        let mut world = streaming();
        world.nodes[1].queues_us[..2].fill(45_000);
        world.run(SECOND + TICK * ticks);
        assert_eq!(world.nodes[0].warnings(), "");
        world.nodes[0].is_busy = false;
        world.set_cut(1, 0, true);
        let is_doubted = |world: &World| world.nodes[0].warnings().contains("stopped answering");
        world.within(SECOND * 9 / 10, is_doubted);
    }
}
