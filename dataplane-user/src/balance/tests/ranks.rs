//! From paths to their shares.

use braid_maps::{Lag, Rank, Rate};

use crate::balance::ranks::{LeftOut, Weighed};
use crate::balance::{Candidate, Share, Tuning, shares};
use crate::forwarding::PathId;

pub fn path(rail: u8, peer_rail: u8, mbps: u64, peer_mbps: u64) -> Candidate {
    let (speed, peer_speed) = (Rate::from_mbps(mbps), Rate::from_mbps(peer_mbps));
    Candidate {
        slot: 0,
        id: PathId {
            rail,
            vlan: None,
            peer_rail,
        },
        rank: Rank::Best,
        is_down: false,
        is_proven: true,
        speed,
        peer_speed,
        base_rtt_us: Some(50.0),
        lot: rail,
    }
}

fn divide(burst_bytes: u32, paths: impl Iterator<Item = (Candidate, f32)>) -> Vec<Share> {
    let weighed = paths.map(|(path, factor)| Weighed {
        path,
        factor,
        resting: None,
    });
    shares::divide(&Tuning::new(burst_bytes), weighed.collect())
}

fn share(paths: &[Candidate]) -> Vec<Share> {
    divide(65_536, paths.iter().map(|&path| (path, 1.0)))
}

/// The share of the second of two like paths, once it has been cut to `factor`.
fn measured(factor: f32, burst_bytes: u32) -> Share {
    let paths = [0, 1].map(|rail| path(rail, rail, 1000, 1000));
    divide(burst_bytes, paths.into_iter().zip([1.0, factor]))[1]
}

fn percents(paths: &[Candidate]) -> Vec<u32> {
    share(paths)
        .iter()
        .map(|share| (share.fraction * 100.0).round() as u32)
        .collect()
}

#[test]
fn shares_follow_the_slower_end_of_each_path() {
    let paths = [path(0, 0, 900, 1000), path(1, 1, 1000, 100)];
    assert_eq!(percents(&paths), [90, 10]);
    assert_eq!(
        share(&paths)
            .iter()
            .map(|share| share.plan.rate)
            .collect::<Vec<_>>(),
        [900, 100].map(Rate::from_mbps)
    );
}

#[test]
fn paths_on_one_rail_divide_its_speed() {
    let on_first = path(0, 0, 1000, 1000);
    assert_eq!(
        percents(&[
            on_first,
            on_first,
            on_first,
            on_first,
            path(1, 1, 1000, 1000)
        ]),
        [13, 13, 13, 13, 50]
    );
}

#[test]
fn a_dead_spine_adds_no_more_to_the_spines_of_its_rail_than_to_the_others() {
    let (first, second) = (path(0, 0, 1000, 1000), path(1, 1, 1000, 1000));
    let dead = Candidate {
        is_down: true,
        ..first
    };
    assert_eq!(percents(&[dead, first, second, second]), [0, 33, 33, 33]);
}

#[test]
fn unequal_rails_on_one_switch_are_both_filled() {
    let paths = [
        path(0, 0, 900, 900),
        path(0, 1, 900, 100),
        path(1, 0, 100, 900),
        path(1, 1, 100, 100),
    ];
    let rates: Vec<_> = share(&paths)
        .iter()
        .map(|share| share.plan.rate.bps() as f64 / 1e6)
        .collect();
    for (used, speed) in [
        (rates[0] + rates[1], 900.0),
        (rates[2] + rates[3], 100.0),
        (rates[0] + rates[2], 900.0),
        (rates[1] + rates[3], 100.0),
    ] {
        assert!((used / speed - 1.0).abs() < 0.01, "{rates:?}");
    }
}

#[test]
fn a_spare_stands_in_on_its_own_rail_only() {
    let (first, second) = (path(0, 0, 1000, 1000), path(1, 1, 1000, 1000));
    let spare = |of| Candidate {
        rank: Rank::Spare,
        ..of
    };
    assert_eq!(
        percents(&[first, spare(first), second, spare(second)]),
        [50, 0, 50, 0]
    );
    assert_eq!(
        percents(&[
            Candidate {
                is_down: true,
                ..first
            },
            spare(first),
            second,
            spare(second)
        ]),
        [0, 50, 50, 0]
    );
}

#[test]
fn a_path_that_would_slow_a_flow_is_left_out_until_it_is_the_last() {
    let (fast, slow) = (path(0, 0, 10_000, 10_000), path(1, 1, 100, 100));
    let far = Candidate {
        base_rtt_us: Some(5050.0),
        ..path(1, 1, 10_000, 10_000)
    };
    assert_eq!(
        share(&[fast, slow])[1].left_out,
        Some(LeftOut::Slow { times: 100 })
    );
    assert_eq!(
        share(&[fast, far])[1].left_out,
        Some(LeftOut::Far { extra_us: 5000.0 })
    );
    assert_eq!(
        percents(&[
            Candidate {
                is_down: true,
                ..fast
            },
            far
        ]),
        [0, 100]
    );
    assert_eq!(percents(&[path(0, 0, 1500, 1500), slow]), [94, 6]);
}

#[test]
fn a_path_that_measures_slow_gets_no_requests() {
    assert_eq!(measured(0.9, 65_536).plan.lag, Lag::None);
    assert_eq!(measured(0.1, 65_536).plan.lag, Lag::Narrow);
}

#[test]
fn a_restart_finds_the_factors_behind_the_plans() {
    let paths = [
        path(0, 0, 900, 900),
        path(0, 1, 900, 100),
        path(1, 0, 100, 900),
        path(1, 1, 100, 100),
        path(0, 0, 900, 900),
    ];
    let factors = [1.0, 0.5, 1.0, 0.25, 0.75];
    let weighed = paths.iter().zip(factors).map(|(&path, factor)| Weighed {
        path,
        factor,
        resting: None,
    });
    let shares = shares::divide(&Tuning::new(65_536), weighed.collect());
    let found = shares::factors_behind(&Vec::from_iter(shares.iter().map(|share| share.plan)));
    assert!(
        found.iter().zip(factors).all(|(a, b)| (a - b).abs() < 1e-3),
        "{found:?}"
    );
}

#[test]
fn a_path_waits_for_longer_runs_the_later_it_would_deliver() {
    let least_runs = |other| {
        let shares = share(&[path(0, 0, 1000, 1000), other]);
        [0, 1].map(|index| shares[index].plan.least_run >> 16)
    };
    assert_eq!(least_runs(path(1, 1, 400, 400)), [0, 0]);
    // Ten bursts' time, less the three that are queued anyway, sixteen times over.
    assert_eq!(least_runs(path(1, 1, 1000, 100)), [0, 112]);
    assert_eq!(measured(0.125, 65_536).plan.least_run, 80 * 65_536);
    assert_eq!(measured(0.125, 8192).plan.least_run, 80 * 8192);
    // A millisecond is 125 KB.
    let other = Candidate {
        base_rtt_us: Some(2050.0),
        ..path(1, 1, 1000, 1000)
    };
    assert_eq!(least_runs(other), [0, 30]);
}

#[test]
fn messages_take_no_more_rails_than_the_peer_has_room_for() {
    let on_one_switch = |ours: &[u64], theirs: &[u64]| {
        let from = |(&mbps, rail)| {
            let ends = theirs.iter().zip(0..);
            ends.map(move |(&peer_mbps, peer_rail)| path(rail, peer_rail, mbps, peer_mbps))
        };
        Vec::from_iter(ours.iter().zip(0..).flat_map(from))
    };
    let rails = |paths: &[Candidate]| {
        let plans = share(paths).into_iter().map(|it| it.plan);
        let mut rails = Vec::from_iter(plans.filter(|it| it.least_run == 0).map(|it| it.id.rail));
        rails.dedup();
        rails
    };
    for (ours, theirs, wanted) in [
        (&[200, 200][..], &[200][..], &[1][..]),
        (&[200, 200], &[200, 20], &[1]),
        (&[200, 200], &[200, 200], &[0, 1]),
        (&[200, 200], &[200, 100], &[0, 1]),
        (&[200, 200, 200], &[400], &[1, 2]),
        (&[400, 200], &[200], &[0]),
    ] {
        let found = rails(&on_one_switch(ours, theirs));
        assert_eq!(found, wanted, "{ours:?} to {theirs:?}");
    }
    // On separate switches, each rail has a port of the peer's to itself.
    assert_eq!(rails(&[path(0, 0, 400, 200), path(1, 1, 400, 200)]), [0, 1]);
    let mut other_peer = on_one_switch(&[200, 200], &[200]);
    other_peer[0].lot = 9;
    assert_eq!(rails(&other_peer), [0]);
    assert_eq!(percents(&other_peer), [50, 50]);
}

#[test]
fn on_slow_links_a_few_frames_of_delay_leave_no_path_out() {
    let near = path(0, 0, 5, 5);
    assert_eq!(
        percents(&[
            near,
            Candidate {
                base_rtt_us: Some(15_000.0),
                ..path(1, 1, 5, 5)
            }
        ]),
        [50, 50]
    );
}

#[test]
fn a_degraded_path_is_used_only_when_no_better_one_works() {
    let (good, bad) = (
        path(0, 0, 1000, 1000),
        Candidate {
            rank: Rank::Degraded,
            ..path(1, 1, 1000, 1000)
        },
    );
    assert_eq!(percents(&[good, bad]), [100, 0]);
    assert_eq!(
        percents(&[
            Candidate {
                is_down: true,
                ..good
            },
            bad
        ]),
        [0, 100]
    );
}
