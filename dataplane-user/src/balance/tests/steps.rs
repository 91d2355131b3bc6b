//! The controller's steps under readings that do not answer to them.

use std::time::Duration;

use braid_maps::Lag;

use super::ranks::path;
use crate::balance::{Candidate, Controller, Sample, Share, Tuning};

/// Repeats a step in which each path carries so many bytes behind a queue of so many microseconds.
fn take<const N: usize>(
    controller: &mut Controller,
    tuning: &Tuning,
    paths: &[Candidate; N],
    steps: usize,
    readings: [(u64, f32); N],
) -> Vec<Share> {
    let sample = |(path, (bytes, queue_us)): (&Candidate, (u64, f32))| Sample {
        id: path.id,
        bytes,
        has_received: true,
        segments: 100,
        covered: 100,
        lost: 0,
        answers: 10,
        is_waiting: false,
        rtt_us: queue_us + 50.0,
        queue_us: Some(queue_us),
    };
    let samples = Vec::from_iter(paths.iter().zip(readings).map(sample));
    for _ in 0..steps {
        controller.observe(tuning, paths, Duration::from_millis(50), &samples);
    }
    controller.shares(tuning, paths)
}

/// With a fast path and a slow one beside it, its cuts meet a level between the two.
#[test]
fn a_path_that_stays_backed_up_is_cut_past_the_level_of_the_others() {
    let (mut controller, tuning) = (Controller::default(), Tuning::new(25_000));
    let paths = [0, 1, 2].map(|rail| path(rail, rail, 10_000, 10_000));
    let (idle, full) = ((5_000_000, 0.0), (5_000_000, 3000.0));
    let shares = take(&mut controller, &tuning, &paths, 10, [idle, idle, full]);
    assert!(shares[2].fraction < 0.2 * shares[0].fraction);
    let shares = take(&mut controller, &tuning, &paths, 14, [idle, full, idle]);
    assert!(shares[1].fraction < 0.3 * shares[0].fraction);
}

#[test]
fn a_slow_path_that_carries_only_acks_draws_no_share_from_a_busy_one() {
    let paths = [path(0, 0, 200, 200), path(1, 1, 200, 20)];
    let slow_after = |tuning: &Tuning, bytes| {
        let readings = [(1_000_000, 5000.0), (bytes, 0.0)];
        take(&mut Controller::default(), tuning, &paths, 100, readings)[1]
    };
    let mut tuning = Tuning::new(25_000);
    let with_acks = slow_after(&tuning, 20_000);
    assert!(with_acks.fraction < 0.1 && with_acks.plan.least_run > 2_000_000);
    assert!(slow_after(&tuning, 100_000).fraction > 0.12);

    // The closed loop sends only streams, so this rule is taken out here.
    tuning.tried_part = 0.0;
    assert!(slow_after(&tuning, 20_000).fraction > 0.12);
}

#[test]
fn a_slightly_longer_round_trip_counts_once_traffic_has_timed_it() {
    let tuning = Tuning::new(25_000);
    for (rtt_us, idle, busy) in [
        (60.0, Lag::None, Lag::None),
        (1000.0, Lag::None, Lag::Far),
        (5000.0, Lag::Far, Lag::Far),
    ] {
        let mut paths = [0, 1].map(|rail| path(rail, rail, 1000, 1000));
        paths[1].base_rtt_us = Some(rtt_us);
        let mut controller = Controller::default();
        assert_eq!(controller.shares(&tuning, &paths)[1].plan.lag, idle);
        let shares = take(&mut controller, &tuning, &paths, 1, [(1000, 0.0); 2]);
        assert_eq!(shares[1].plan.lag, busy);
        assert_eq!(controller.has_learned(&tuning, &paths), idle != busy);
    }
}
