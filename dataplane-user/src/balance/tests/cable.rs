//! A model of one path: a NIC's queue, a switch port's buffer and a length of cable, with the
//! counters that the kernel would keep. Times are in seconds, and rates in bytes per second.

use std::collections::VecDeque;

use crate::forwarding::PathReading;

pub const SEGMENT: f64 = 1500.0;
const HOP: f64 = 25e-6;

#[derive(Clone, Copy)]
pub struct Wiring {
    /// The speed that the NICs report, and those that the NIC and the port really have, in Mb/s.
    pub claimed: u64,
    pub nic: f64,
    pub port: f64,
    /// The bytes that the port holds.
    pub buffer: f64,
    /// The part of all segments that vanish at random.
    pub loss: f64,
    /// Each way.
    pub delay: f64,
    /// The longest wait behind others' traffic, which rises and falls whatever we do.
    pub others: f64,
    /// What a busy CPU usually adds to a probe.
    pub jitter: f64,
}

impl Wiring {
    pub const fn of(mbps: u64) -> Self {
        Self {
            claimed: mbps,
            nic: mbps as f64,
            port: mbps as f64,
            buffer: 1e6,
            loss: 0.0,
            delay: 0.0,
            others: 0.0,
            jitter: 5e-6,
        }
    }

    pub fn capacity(&self) -> f64 {
        bytes_per_second(self.nic.min(self.port))
    }

    pub fn base_rtt(&self) -> f64 {
        2.0 * (HOP + self.delay)
    }
}

pub fn bytes_per_second(mbps: f64) -> f64 {
    mbps * 1e6 / 8.0
}

/// What becomes of a burst.
pub struct Passage {
    pub leaves_nic: f64,
    pub arrives: f64,
    pub lost_bytes: f64,
}

struct Answer {
    sent: f64,
    arrived: f64,
    returns: f64,
    covered: u32,
    missing: u32,
}

pub struct Cable {
    pub wiring: Wiring,
    pub reading: PathReading,
    luck: fastrand::Rng,
    /// When the NIC and the port will be idle, and when the last frame arrives.
    nic_free: f64,
    port_free: f64,
    last_arrival: f64,
    /// Others' queue, as a part of its longest, and when that was.
    others: (f64, f64),
    lost: u32,
    answers: VecDeque<Answer>,
}

impl Cable {
    pub fn new(wiring: Wiring, seed: u64) -> Self {
        Self {
            wiring,
            reading: PathReading::default(),
            luck: fastrand::Rng::with_seed(seed),
            nic_free: 0.0,
            port_free: 0.0,
            last_arrival: 0.0,
            others: (0.5, 0.0),
            lost: 0,
            answers: VecDeque::new(),
        }
    }

    /// A random walk that crosses the range in some tens of its longest waits, as TCP's would.
    fn wait_for_others(&mut self, now: f64) -> f64 {
        if self.wiring.others > 0.0 {
            let (part, then) = self.others;
            let stride = ((now - then) / self.wiring.others / 10.0).sqrt();
            self.others = (
                (part + stride * (self.luck.f64() - 0.5)).clamp(0.0, 1.0),
                now,
            );
        }
        self.others.0 * self.wiring.others
    }

    fn pass(&mut self, now: f64, bytes: f64) -> Passage {
        let [nic, port] = [self.wiring.nic, self.wiring.port].map(bytes_per_second);
        let starts = self.nic_free.max(now);
        self.nic_free = starts + bytes / nic;
        let done = self.nic_free.max(self.port_free.max(starts) + bytes / port);
        let lost_bytes = ((done - self.nic_free) * port - self.wiring.buffer).clamp(0.0, bytes);
        self.port_free = done - lost_bytes / port;
        let arrives = self.port_free + self.wait_for_others(now) + self.wiring.base_rtt() / 2.0;
        self.last_arrival = self.last_arrival.max(arrives);
        Passage {
            leaves_nic: self.nic_free,
            arrives: self.last_arrival,
            lost_bytes,
        }
    }

    pub fn send(&mut self, now: f64, bytes: f64) -> Passage {
        let mut passage = self.pass(now, bytes);
        if self.luck.f64() < self.wiring.loss * bytes / SEGMENT {
            passage.lost_bytes = passage.lost_bytes.max(SEGMENT);
        }
        self.reading.tx_bytes += bytes as u64;
        self.reading.tx_segments += (bytes / SEGMENT).ceil() as u32;
        self.lost += (passage.lost_bytes / SEGMENT).ceil() as u32;
        passage
    }

    pub fn probe(&mut self, now: f64) {
        let arrived =
            self.pass(now, 0.0).arrives - self.wiring.jitter * (1.0 - self.luck.f64()).ln();
        self.answers.push_back(Answer {
            sent: now,
            arrived,
            returns: arrived + self.wiring.base_rtt() / 2.0,
            covered: self.reading.tx_segments,
            missing: self.lost,
        });
    }

    /// Records the answers that have come, as the kernel does.
    pub fn hear(&mut self, now: f64) {
        let reading = &mut self.reading;
        while let Some(answer) = self.answers.pop_front_if(|answer| answer.returns <= now) {
            let smooth = |average: u32, at: f64| {
                let sample = ((at - answer.sent) * 1e6) as u32;
                if average == 0 {
                    sample
                } else {
                    (3 * average + sample) / 4
                }
            };
            reading.rtt_us = smooth(reading.rtt_us, answer.returns);
            reading.transit_us = smooth(reading.transit_us, answer.arrived);
            (reading.covered, reading.missing) = (answer.covered, answer.missing);
            reading.answers = reading.answers.wrapping_add(1);
        }
        reading.waiting = !self.answers.is_empty();
    }
}
