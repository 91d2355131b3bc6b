//! What the controller must cope with, and how well.

use super::cable::{Wiring, bytes_per_second};
use super::closed_loop::{ClosedLoop, TICK};
use super::sender::{Congestion, Demand};
use crate::balance::Tuning;

pub struct Scenario {
    pub name: &'static str,
    pub wirings: Vec<Wiring>,
    /// What the last path is like for the first two seconds, if it then changes.
    pub at_first: Option<Wiring>,
    pub demand: Demand,
    pub burst_bytes: u32,
    pub probe_interval: f64,
    /// The seconds that the controller gets, and those that are then scored.
    pub seconds: [f64; 2],
    pub score: Score,
    /// With CUBIC, and with BBR.
    pub least: [f64; 2],
}

#[derive(Clone, Copy)]
pub enum Score {
    /// The rate, as a part of what all paths could carry.
    OfSum,
    /// The rate, as a part of what the best path could carry.
    OfBest,
    /// The part of the traffic that stays where equal shares would put it.
    Evenness,
}

impl Scenario {
    fn new(name: &'static str, wirings: &[Wiring], least: f64) -> Self {
        Self {
            name,
            wirings: wirings.into(),
            at_first: None,
            demand: demand(f64::INFINITY, 3e6),
            burst_bytes: 65_536,
            seconds: [1.0, 2.0],
            score: Score::OfSum,
            least: [least; 2],
            probe_interval: 5e-3,
        }
    }

    /// The scores with CUBIC and with BBR, once the tuning has been changed.
    pub fn scores(&self, change: fn(&mut Tuning)) -> [f64; 2] {
        [Congestion::Cubic, Congestion::Bbr].map(|congestion| self.run(congestion, change))
    }

    pub fn is_met_by(&self, scores: [f64; 2]) -> bool {
        scores
            .iter()
            .zip(self.least)
            .all(|(&score, least)| score >= least)
    }

    fn run(&self, congestion: Congestion, change: fn(&mut Tuning)) -> f64 {
        let mut tuning = Tuning::new(self.burst_bytes);
        change(&mut tuning);
        let mut system = ClosedLoop::new(tuning, &self.wirings, congestion, self.demand);
        system.probe_interval = self.probe_interval;
        let ticks = |seconds: f64| 0..(seconds / TICK).round() as u32;
        let last = self.wirings.len() - 1;
        if let Some(wiring) = self.at_first {
            system.cables[last].wiring = wiring;
            ticks(2.0).for_each(|_| _ = system.tick());
            system.cables[last].wiring = self.wirings[last];
        }
        ticks(self.seconds[0]).for_each(|_| _ = system.tick());
        let capacities = self.wirings.iter().map(Wiring::capacity);
        let even = 1.0 / self.wirings.len() as f64;
        let scores = ticks(self.seconds[1]).map(|_| {
            let rate = system.tick() / TICK;
            let fractions = system.shares.iter().map(|share| f64::from(share.fraction));
            match self.score {
                Score::OfSum => rate / capacities.clone().sum::<f64>(),
                Score::OfBest => rate / capacities.clone().fold(0.0, f64::max),
                Score::Evenness => fractions.map(|fraction| fraction.min(even)).sum(),
            }
        });
        scores.sum::<f64>() * TICK / self.seconds[1]
    }
}

const GIGABIT: Wiring = Wiring::of(1000);

fn slow_port(port: f64) -> Wiring {
    Wiring { port, ..GIGABIT }
}

fn demand(mbps: f64, window: f64) -> Demand {
    Demand {
        bytes_per_second: bytes_per_second(mbps),
        window,
    }
}

/// The second of two rails of 1 Gb/s changes under a running stream.
fn change(name: &'static str, from: Wiring, to: Wiring, least: f64) -> Scenario {
    Scenario {
        at_first: Some(from),
        ..Scenario::new(name, &[GIGABIT, to], least)
    }
}

/// A stream that is to get the sum of its paths.
fn streams() -> Vec<Scenario> {
    let new = Scenario::new;
    let in_bursts = |burst_bytes, scenario| Scenario {
        burst_bytes,
        ..scenario
    };
    let misreported = |mbps| Wiring {
        claimed: 10_000,
        ..Wiring::of(mbps)
    };
    let shallow = |wiring| Wiring {
        buffer: 32e3,
        ..wiring
    };
    let slow_nic = Wiring {
        nic: 100.0,
        ..GIGABIT
    };
    vec![
        new("equal rails", &[GIGABIT; 4], 0.98),
        new("15:1", &[1500, 100].map(Wiring::of), 0.98),
        in_bursts(
            12_000,
            new("9:1, misreported", &[900, 100].map(misreported), 0.97),
        ),
        new(
            "25:10:1, misreported",
            &[2500, 1000, 100].map(misreported),
            0.9,
        ),
        new(
            "a port is a fifth slower",
            &[GIGABIT, slow_port(800.0)],
            0.95,
        ),
        new(
            "one port of four is slow",
            &[GIGABIT, GIGABIT, GIGABIT, slow_port(300.0)],
            0.97,
        ),
        change("a NIC slows tenfold", GIGABIT, slow_nic, 0.97),
        change("a port slows tenfold", GIGABIT, slow_port(100.0), 0.97),
        // From when the shares are first level again.
        Scenario {
            seconds: [0.6, 0.5],
            ..change("a NIC recovers", slow_nic, GIGABIT, 0.98)
        },
        change("a port recovers", slow_port(100.0), GIGABIT, 0.97),
        in_bursts(
            25_000,
            new("shallow ports", &[shallow(Wiring::of(200)); 2], 0.97),
        ),
        in_bursts(
            8000,
            new(
                "a slow port overflows",
                &[GIGABIT, slow_port(200.0)].map(shallow),
                0.97,
            ),
        ),
        Scenario {
            probe_interval: 0.25,
            seconds: [10.0, 20.0],
            ..in_bursts(
                3000,
                new(
                    "rare probes",
                    &[
                        Wiring::of(10),
                        Wiring {
                            port: 6.0,
                            ..Wiring::of(10)
                        },
                    ],
                    0.87,
                ),
            )
        },
    ]
}

/// A second path that may cost more than it adds.
fn burdens() -> Vec<Scenario> {
    let of_best = |seconds, scenario| Scenario {
        score: Score::OfBest,
        seconds,
        ..scenario
    };
    let far =
        |name, delay, least| Scenario::new(name, &[GIGABIT, Wiring { delay, ..GIGABIT }], least);
    vec![
        of_best(
            [3.0, 8.0],
            change("a port slows 40-fold", GIGABIT, slow_port(25.0), 0.9),
        ),
        of_best(
            [3.0, 8.0],
            change("a port slows 200-fold", GIGABIT, slow_port(5.0), 0.9),
        ),
        // BBR sizes its window by the quickest path's round trip, so it cannot use a far one.
        Scenario {
            least: [1.5, 0.97],
            ..of_best([1.5, 1.0], far("5 ms further", 5e-3, 0.0))
        },
        Scenario {
            demand: demand(1e6, 256e3),
            ..of_best([1.0, 2.0], far("5 ms further, small window", 5e-3, 0.97))
        },
    ]
}

/// Like paths, whose shares are to stay equal.
fn distractions() -> Vec<Scenario> {
    let even = |mbps, seconds, scenario| Scenario {
        score: Score::Evenness,
        demand: demand(mbps, 3e6),
        seconds,
        ..scenario
    };
    let new = |name, wirings: &[Wiring]| Scenario::new(name, wirings, 0.98);
    let fast = Wiring::of(10_000);
    let crowded = |mbps, others| {
        [Wiring {
            others,
            ..Wiring::of(mbps)
        }; 4]
    };
    vec![
        even(
            1e6,
            [0.0, 2.0],
            new(
                "random loss",
                &[
                    GIGABIT,
                    Wiring {
                        loss: 1e-3,
                        ..GIGABIT
                    },
                ],
            ),
        ),
        even(
            0.3,
            [0.0, 30.0],
            new("others fill slow links", &crowded(5, 0.08)),
        ),
        even(
            60.0,
            [0.0, 5.0],
            new("others fill fast links", &crowded(1000, 0.002)),
        ),
        Scenario {
            burst_bytes: 9000,
            ..even(
                4000.0,
                [0.5, 0.25],
                new(
                    "one NIC interrupts late",
                    &[
                        fast,
                        Wiring {
                            jitter: 50e-6,
                            ..fast
                        },
                    ],
                ),
            )
        },
        // No queue shows the repair, so a factor of 1/24 has to double five times.
        even(
            300.0,
            [35.0, 1.0],
            change("a port recovers unloaded", slow_port(100.0), GIGABIT, 0.98),
        ),
        Scenario {
            at_first: Some(Wiring {
                port: 50.0,
                ..Wiring::of(100)
            }),
            demand: demand(1e6, 3e5),
            ..even(
                1e6,
                [2.0, 4.0],
                new("a queue stands in a port", &[Wiring::of(100); 2]),
            )
        },
    ]
}

pub fn all() -> Vec<Scenario> {
    [streams(), burdens(), distractions()]
        .into_iter()
        .flatten()
        .collect()
}
