//! The controller between a model of TCP and models of paths. Its plans steer the bursts as the
//! kernel would, and it sees only the counters that the kernel would keep.

use std::time::Duration;

use braid_maps::{Rank, Rate};

use super::cable::{Cable, SEGMENT, Wiring};
use super::sender::{Congestion, Demand, Sender};
use crate::balance::{Candidate, Controller, Meter, Share, Tuning};
use crate::forwarding::PathId;

pub const TICK: f64 = 0.05;

pub struct ClosedLoop {
    tuning: Tuning,
    pub cables: Vec<Cable>,
    sender: Sender,
    candidates: Vec<Candidate>,
    meter: Meter,
    controller: Controller,
    pub shares: Vec<Share>,
    /// The virtual time at which each path will have sent what it was given.
    finishes: Vec<f64>,
    /// The bytes sent so far, which are all one run.
    run: f64,
    now: f64,
    /// When the first and the last frame of each burst under way are acknowledged.
    acks: Vec<[f64; 2]>,
    round_due: f64,
    luck: fastrand::Rng,
    pub probe_interval: f64,
}

impl ClosedLoop {
    pub fn new(tuning: Tuning, wirings: &[Wiring], congestion: Congestion, demand: Demand) -> Self {
        let candidate = |(wiring, rail): (&Wiring, u8)| Candidate {
            lot: rail,
            id: PathId {
                rail,
                vlan: None,
                peer_rail: rail,
            },
            slot: rail,
            rank: Rank::Best,
            is_down: false,
            is_proven: true,
            speed: Rate::from_mbps(wiring.claimed),
            peer_speed: Rate::from_mbps(wiring.claimed),
            base_rtt_us: Some((wiring.base_rtt() * 1e6) as f32),
        };
        let candidates: Vec<_> = wirings.iter().zip(0..).map(candidate).collect();
        let controller = Controller::default();
        Self {
            cables: wirings
                .iter()
                .zip(1..)
                .map(|(&it, seed)| Cable::new(it, seed))
                .collect(),
            sender: Sender::new(congestion, demand, tuning.burst_bytes.into()),
            shares: controller.shares(&tuning, &candidates),
            finishes: vec![0.0; wirings.len()],
            meter: Meter::default(),
            run: 0.0,
            now: 0.0,
            acks: Vec::new(),
            round_due: 0.0,
            luck: fastrand::Rng::with_seed(0),
            probe_interval: 5e-3,
            tuning,
            candidates,
            controller,
        }
    }

    /// The path that would finish the burst first. One that sat out has earned no credit.
    fn choose(&mut self, bytes: f64) -> usize {
        let plans = self.shares.iter().map(|share| share.plan).enumerate();
        let usable = plans.filter(|(_, plan)| plan.in_use && self.run >= plan.least_run.into());
        let clock = usable
            .clone()
            .map(|(path, _)| self.finishes[path])
            .fold(f64::MAX, f64::min);
        let (path, finish) = usable
            .map(|(path, plan)| (path, self.finishes[path] + bytes / plan.rate.bps() as f64))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("some path is in use");
        self.finishes[path] = finish;
        self.finishes
            .iter_mut()
            .for_each(|finish| *finish = finish.max(clock));
        self.run += bytes;
        path
    }

    /// Starts the rounds that fall before `time`. As in the kernel, each is made of the first ACK
    /// after it is due.
    fn probe_until(&mut self, time: f64) {
        loop {
            self.acks.retain(|&[_, last]| last >= self.round_due);
            let firsts = self.acks.iter().map(|&[first, _]| first);
            let starts = firsts.fold(f64::INFINITY, f64::min).max(self.round_due);
            if starts > time {
                return;
            }
            self.cables.iter_mut().for_each(|cable| cable.probe(starts));
            self.round_due = starts + self.probe_interval * (0.5 + self.luck.f64());
        }
    }

    /// Sends for one tick and lets the controller see it. Returns the bytes delivered in order.
    pub fn tick(&mut self) -> f64 {
        let (end, before) = (self.now + TICK, self.sender.delivered);
        let ways_back = self
            .cables
            .iter()
            .map(|cable| cable.wiring.base_rtt() / 2.0);
        let way_back = ways_back.fold(f64::MAX, f64::min);
        while self.now < end {
            match self.sender.poll(self.now) {
                Err(later) => {
                    self.now = later.min(end);
                    self.probe_until(self.now);
                }
                Ok(bytes) => {
                    let path = self.choose(bytes);
                    let cable = &mut self.cables[path];
                    let passage = cable.send(self.now, bytes);
                    self.sender.note_sent(self.now, bytes, &passage, way_back);
                    let last = passage.arrives + way_back;
                    let first = last - (bytes - SEGMENT) / cable.wiring.capacity();
                    self.acks.push([first, last]);
                }
            }
        }
        self.cables.iter_mut().for_each(|cable| cable.hear(end));
        let readings: Vec<_> = self
            .cables
            .iter()
            .map(|cable| Some(cable.reading))
            .collect();
        let samples = self.meter.read(&self.candidates, &readings);
        let (tuning, span) = (&self.tuning, Duration::from_secs_f64(TICK));
        if self
            .controller
            .observe(tuning, &self.candidates, span, &samples)
        {
            self.shares = self.controller.shares(tuning, &self.candidates);
        }
        self.sender.delivered - before
    }
}
