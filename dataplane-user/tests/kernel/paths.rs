//! Which of a peer's paths carry its traffic, and how much of it.

use std::collections::BTreeSet;
use std::time::Duration;

use braid::forwarding::PathPlan;
use braid_maps::{Lag, Rank, Rate};

use crate::frames::{Frame, V4, V6, tcp_header};
use crate::outcome::Hook::{Egress, Ingress};
use crate::rig::{Rig, changed, path, with_rig};

/// The rails that a stream and many small flows use.
fn used(rig: &mut Rig) -> Vec<u8> {
    let stream = (0..16).map(|number| V4.segment(tcp_header([1, 2], number << 28), 1400));
    let striped = BTreeSet::from_iter(stream.map(|burst| rig.rail_for(&burst)));
    let by_flow = BTreeSet::from_iter((0..32).map(|port| rig.rail_for(&V4.udp([port, 2], 8))));
    assert_eq!(striped, by_flow);
    striped.into_iter().collect()
}

/// Sends bursts of two sizes by turns, and returns each path's part of the bytes.
fn shares(rig: &mut Rig, bursts: usize) -> Vec<f64> {
    // Sharing by packets would give one path all the large ones.
    let frames = [V4.tcp([1, 2], 3000), V4.tcp([1, 2], 600)];
    for burst in frames.iter().cycle().take(bursts) {
        rig.run(Egress, burst);
    }
    let sent = Vec::from_iter(rig.path_states(64).iter().map(|path| path.tx_bytes as f64));
    let total: f64 = sent.iter().sum();
    sent.iter().map(|bytes| bytes / total).collect()
}

#[track_caller]
fn assert_in_proportion(shares: &[f64], rates: &[u64]) {
    let total: u64 = rates.iter().sum();
    for (share, &rate) in shares.iter().zip(rates) {
        let wanted = rate as f64 / total as f64;
        assert!(
            (share - wanted).abs() <= 0.04 * wanted,
            "{shares:?} for {rates:?}"
        );
    }
}

fn with_rates(rates: &[u64]) -> Vec<PathPlan> {
    let plan = |(&mbps, slot): (&u64, u16)| PathPlan {
        rate: Rate::from_mbps(mbps),
        ..path(slot as u8 % 2, slot)
    };
    rates.iter().zip(0..).map(plan).collect()
}

#[test]
fn stripes_share_bytes_by_cost_whatever_the_sizes_of_the_bursts() {
    with_rig(|rig| {
        for rates in [
            &[1, 1][..],
            &[3, 1],
            &[15, 1],
            &[25, 10, 1],
            &[10, 1, 1, 1, 1, 1, 1, 1],
            &[[10, 1]; 8].concat(),
        ] {
            rig.set_paths(&with_rates(rates));
            assert_in_proportion(&shares(rig, 6000), rates);
        }
    });
}

#[test]
fn stripes_make_room_for_the_acks_and_datagrams_that_keep_to_one_path() {
    with_rig(|rig| {
        for other in [V4.tcp([3, 4], 0), V4.udp([3, 4], 24)] {
            rig.set_paths(&with_rates(&[1, 1]));
            for _ in 0..400 {
                rig.run(Egress, &V4.tcp([1, 2], 1400));
                (0..5).for_each(|_| _ = rig.run(Egress, &other));
            }
            assert_in_proportion(&shares(rig, 0), &[1, 1]);
        }
    });
}

#[test]
fn the_paths_that_are_left_keep_their_proportions_before_the_daemon_knows() {
    with_rig(|rig| {
        rig.set_paths(&with_rates(&[4, 4, 1, 2]));
        rig.silence(&[1], true);
        assert_in_proportion(&shares(rig, 2000), &[4, 0, 1, 2]);

        let mut paths = with_rates(&[1, 3, 1, 2]);
        paths[1..].iter_mut().for_each(|it| it.rank = Rank::Spare);
        rig.set_paths(&paths);
        rig.silence(&[0], true);
        assert_in_proportion(&shares(rig, 2000), &[0, 3, 1, 2]);
    });
}

#[test]
fn a_slow_path_joins_only_long_runs_unless_it_is_the_last() {
    with_rig(|rig| {
        let slow = changed(1, |path| path.least_run = 65_536);
        rig.set_paths(&[path(0, 0), slow]);
        for ip in [V4, V6] {
            let short = ip.tcp([1, 2], 1000);
            let full = ip.tcp([1, 2], 1000 + 1514 - short.0.len());
            let rails = Vec::from_iter((0..60).map(|_| rig.rail_for(&full)));
            let first = rails.iter().position(|&rail| rail == 1);
            assert!(matches!(first, Some(43..=45)), "{rails:?}");
            assert_eq!(rig.rail_for(&short), 0);
        }
        rig.set_paths(&[changed(0, |path| path.held = true), slow]);
        assert_eq!(used(rig), [1]);
    });
}

#[test]
fn flows_favour_the_cheaper_path_and_only_those_of_a_failed_path_move() {
    with_rig(|rig| {
        let flows = Vec::from_iter((0..400).map(|port| V4.udp([port, 2], 8)));
        let assign = |rig: &mut Rig, paths: &[PathPlan]| {
            rig.set_paths(paths);
            Vec::from_iter(flows.iter().map(|flow| rig.run(Egress, flow).redirected()))
        };
        let mut paths = [path(0, 0), path(1, 0), changed(1, |it| it.id.peer_rail = 2)];
        let before = assign(rig, &paths);
        paths[2].held = true;
        let after = assign(rig, &paths);
        let is_on_third = |frame: &Frame| frame.destination().rail() == Some(2);
        let moved = before.iter().filter(|frame| is_on_third(frame)).count();
        assert!((100..170).contains(&moved), "{moved}");
        for (before, after) in before.iter().zip(&after) {
            assert_eq!(before != after, is_on_third(before));
        }

        // The kernel moves them to where the daemon will.
        paths[2].held = false;
        rig.set_paths(&paths);
        rig.silence(&[2], true);
        let sent = flows.iter().map(|flow| rig.run(Egress, flow).redirected());
        assert_eq!(Vec::from_iter(sent), after);

        let unequal = assign(
            rig,
            &[
                path(0, 0),
                changed(1, |path| path.link = Rate::from_mbps(100)),
            ],
        );
        let slow = unequal.iter().filter(|it| it.source().rail() == Some(1));
        assert!((8..60).contains(&slow.count()));
    });
}

#[test]
fn traffic_takes_only_the_first_rank_that_has_a_path() {
    with_rig(|rig| {
        use Rank::{Best, Degraded, Drained, LeftOut, Spare};
        for pair in [Best, Spare, LeftOut, Degraded, Drained].windows(2) {
            let ranked = |rail, rank: Rank| changed(rail, |path| path.rank = rank);
            rig.set_paths(&[ranked(0, pair[1]), ranked(1, pair[0])]);
            assert_eq!(used(rig), [1], "{pair:?}");
            rig.set_paths(&[ranked(0, pair[1]), ranked(1, pair[1])]);
            assert_eq!(used(rig), [0, 1], "{pair:?}");
        }
    });
}

#[test]
fn requests_keep_to_the_quickest_path() {
    with_rig(|rig| {
        for lag in [Lag::Narrow, Lag::Far] {
            rig.set_paths(&[changed(0, |path| path.lag = lag), path(1, 0)]);
            assert!((0..32).all(|port| rig.rail_for(&V4.tcp([port, 2], 16)) == 1));
        }
    });
}

#[test]
fn a_held_path_is_skipped_until_the_daemons_lease_ends() {
    with_rig(|rig| {
        rig.set_paths(&[changed(0, |path| path.held = true), path(1, 0)]);
        assert_eq!(used(rig), [1]);
        let lease_ns = rig.now_ns;
        rig.configure(|settings| settings.lease_ns = lease_ns);
        rig.pass(Duration::from_millis(250));
        // A round would be due, and the test's frames would start it.
        rig.configure(|settings| settings.probe_interval_us = u32::MAX);
        assert_eq!(used(rig), [0, 1]);
    });
}

#[test]
fn a_silent_path_is_skipped_only_once_another_has_answered() {
    with_rig(|rig| {
        rig.silence(&[0, 1], false);
        assert_eq!(used(rig), [0, 1]);
        rig.change_state(|state| state.paths[1].waiting_us = 0);
        rig.silence(&[0], true);
        assert_eq!(used(rig), [1]);
        // A long round trip earns patience.
        rig.change_state(|state| state.paths[0].rtt_us = 100_000_000);
        assert_eq!(used(rig), [0, 1]);
    });
}

#[test]
fn any_path_that_answers_beats_a_silent_one() {
    with_rig(|rig| {
        let worst = changed(1, |path| (path.held, path.rank) = (true, Rank::Drained));
        rig.set_paths(&[path(0, 0), worst]);
        rig.silence(&[0], true);
        assert_eq!(used(rig), [1]);
    });
}

#[test]
fn the_last_path_is_never_withdrawn() {
    with_rig(|rig| {
        rig.set_paths(&[changed(1, |path| path.held = true)]);
        rig.silence(&[0], true);
        assert_eq!(used(rig), [1]);
    });
}

#[test]
fn all_of_64_paths_share_a_stream_and_count_what_arrives() {
    with_rig(|rig| {
        let paths = Vec::from_iter((0..64).map(|slot| {
            let mut path = path(slot % 2, (3 - slot / 16).into());
            path.id.peer_rail = slot / 2 % 8;
            path
        }));
        rig.set_paths(&paths);
        let burst = V4.tcp([1, 2], 1400);
        for _ in 0..64 * 20 {
            rig.run(Egress, &burst);
        }
        let sent = Vec::from_iter(rig.path_states(64).iter().map(|path| path.tx_segments));
        assert!(sent.iter().all(|n| *n == 20), "{sent:?}");

        let last = V4.incoming().udp([1, 2], 8).on(1);
        rig.run(Ingress(1), &last.sent_by(last.source().with_rail(7)));
        let states = rig.path_states(64);
        assert_eq!(states.iter().position(|it| it.rx_segments == 1), Some(63));
    });
}
