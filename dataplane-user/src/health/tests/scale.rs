//! One daemon among many peers, of which only the kernels run.

use std::time::Duration;

use braid_maps::Rate;
use braid_maps::wire::kind;

use super::SECOND;
use super::world::World;
use crate::health::Network;
use crate::health::loss::Loss;
use crate::snapshot::State::{Down, Up};

fn paths_up(world: &World) -> usize {
    let paths = world.nodes[0]
        .network()
        .peers()
        .flat_map(|peer| &peer.paths);
    paths.filter(|path| path.is_up()).count()
}

fn say_hello(world: &mut World, peer: usize) {
    world.start(peer);
    world.last_words(peer, Network::send_hellos);
}

/// Node 0 knows so many peers, by eight paths each.
fn crowd(mut world: World) -> World {
    let peers = world.nodes.len() - 1;
    world.start(0);
    (1..=peers).for_each(|peer| say_hello(&mut world, peer));
    world.within(25 * SECOND, |world| paths_up(world) == 8 * peers);
    world
}

/// The part of a 1 Gb/s rail that daemons take, both ways, if every peer sends what node 0 does.
fn daemons_part(world: &mut World, time: Duration) -> f64 {
    world.nodes[0].sent_bytes.clear();
    world.run(time);
    let sent = |kind| world.nodes[0].sent_bytes.get(&kind).copied().unwrap_or(0);
    // Each of our probes has its match in one of the peer's, and both get a reply that is no
    // larger.
    let replies = world.tape.take().unwrap_or_default().len() * 96;
    let bytes = sent(kind::HELLO) * world.nodes.len() + 2 * sent(kind::PROBE) + replies;
    bytes as f64 * 8.0 / time.as_secs_f64() / 1e9
}

#[test]
fn control_traffic_with_a_thousand_peers_stays_within_its_budget() {
    let mut world = crowd(World::new(1001, 2, 4));
    let periods = world.nodes[0].network().periods;
    world.run(periods.idle * 2);
    // Both rails' replies are taped, which makes up for the peers' half on one rail.
    world.tape = Some(Vec::new());
    let idle = daemons_part(&mut world, periods.idle_mtu);
    assert!(idle < 0.001, "{idle}");

    for peer in world.nodes[0].routes.clone().into_keys() {
        let daemon = world.nodes[0].daemon.as_mut().unwrap();
        daemon.activate(Default::default(), peer);
    }
    world.tape = Some(Vec::new());
    let daemons = daemons_part(&mut world, 100 * SECOND);
    // On each of a rail's paths both kernels probe and both answer, with 148 bytes at most.
    let interval = world.nodes[0].network().probe_interval();
    let kernels = 4000.0 * 4.0 * 148.0 * 8.0 / interval.as_secs_f64() / 1e9;
    assert!(daemons + kernels < 0.01, "{daemons} + {kernels}");
    assert_eq!(paths_up(&world), 8000);
}

#[test]
fn a_peer_stays_active_between_rounds_of_probes_however_rare() {
    let mut world = World::new(2, 2, 1);
    world.nodes[0].local.probe_interval = 3 * SECOND;
    world.start_all();
    world.within(60 * SECOND, World::is_all_up);
    let (peer, start) = (world.nodes[1].mac(), world.nodes[0].clock);
    let daemon = world.nodes[0].daemon.as_mut().unwrap();
    daemon.activate(start, peer);
    let is_active_after = [4, 60].map(|seconds| {
        daemon.observe(start + seconds * SECOND, peer, &[]);
        daemon.peer(peer).unwrap().load.is_some()
    });
    assert_eq!(is_active_after, [true, false]);
}

/// Slow rails make few peers a crowd.
fn slow_crowd(peers: usize) -> World {
    let mut world = World::new(peers + 1, 2, 4);
    for rail in &mut world.nodes[0].local.rails {
        rail.info.speed = Rate::from_mbps(250);
    }
    crowd(world)
}

#[test]
fn one_peers_failure_and_return_prompt_a_check_of_the_others() {
    let mut world = slow_crowd(200);
    let idle = world.nodes[0].network().periods.idle;
    assert!(idle > 20 * SECOND);
    world.run(idle * 2);
    world.set_cut(0, 0, true);
    world.within(idle, |world| paths_up(world) < 1600);
    world.within(idle / 3, |world| paths_up(world) == 800);

    world.run(SECOND);
    world.set_cut(0, 0, false);
    say_hello(&mut world, 7);
    world.within(idle / 3, |world| paths_up(world) == 1600);
}

#[test]
fn lossy_paths_that_use_up_the_budget_hide_no_other_peers_failure() {
    let mut world = slow_crowd(20);
    world.run(3 * SECOND);
    for second in 0..8 {
        let peers = &mut world.nodes[0].daemon.as_mut().unwrap().peers;
        for path in peers.values_mut().take(19).flat_map(|peer| &mut peer.paths) {
            path.loss = Loss::lossy();
        }
        world.set_cut(20, 0, second >= 3);
        world.run(SECOND);
    }
    assert!(world.is(Down, 0, 20, 0) && world.is(Up, 0, 20, 1));
}
