//! The controller in a closed loop, with all its rules and without each of them.

mod cable;
mod closed_loop;
mod ranks;
mod scenarios;
mod sender;
mod steps;

use std::time::Duration;

use super::Tuning;

/// A rule, how it is taken out, and the scenario that then fails.
type Ablation = (&'static str, fn(&mut Tuning), &'static str);

const ABLATIONS: &[Ablation] = &[
    (
        "wait for answers",
        |it| it.answers_per_step = 0,
        "rare probes",
    ),
    (
        "compare by ratio",
        |it| it.backed_up_ratio = 1.0,
        "a port is a fifth slower",
    ),
    (
        "ignore noise",
        |it| it.noise_us = 0.0,
        "one NIC interrupts late",
    ),
    (
        "ignore others' queues",
        |it| it.own_bytes = 0.0,
        "others fill slow links",
    ),
    ("cut", |it| it.first_cut = 0.0, "a port slows tenfold"),
    (
        "cut by the gain",
        |it| it.cuts_by_gain = false,
        "a port is a fifth slower",
    ),
    (
        "cut harder",
        |it| it.cut_growth = 1.0,
        "a port slows tenfold",
    ),
    (
        "limit the cut",
        |it| it.largest_cut = 0.99,
        "a slow port overflows",
    ),
    (
        "stop at the speeds",
        |it| it.stops_at_speeds = false,
        "a NIC recovers",
    ),
    (
        "recover",
        |it| it.recovery = Duration::MAX,
        "a port recovers unloaded",
    ),
    (
        "rest if slow",
        |it| it.patience = Duration::MAX,
        "a port slows 40-fold",
    ),
    (
        "try far paths",
        |it| it.furthest_bytes = 0.0,
        "5 ms further",
    ),
    (
        "rest if far",
        |it| it.trial_period = Duration::MAX,
        "5 ms further, small window",
    ),
];

#[test]
fn shares_meet_their_bound_in_every_scenario() {
    let mut scenarios = scenarios::all();
    scenarios.retain(|scenario| {
        let scores = scenario.scores(|_| {});
        println!("{:30} {scores:.3?}", scenario.name);
        !scenario.is_met_by(scores)
    });
    let missed: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn every_rule_is_needed_in_some_scenario() {
    let scenarios = scenarios::all();
    let is_needless = |&&(rule, take_out, name): &&Ablation| {
        let scenario = scenarios.iter().find(|it| it.name == name).expect(name);
        let (scores, least) = (scenario.scores(take_out), scenario.least);
        println!("without {rule:22} {name:30} {scores:.3?}, not {least:.3?}");
        scenario.is_met_by(scores)
    };
    let needless: Vec<_> = ABLATIONS
        .iter()
        .filter(is_needless)
        .map(|it| it.0)
        .collect();
    assert!(needless.is_empty(), "{needless:?}");
}
