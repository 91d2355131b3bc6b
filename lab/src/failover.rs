//! The failover experiment: one stream on two rails, which are cut and restored in turn.

use std::time::{Duration, Instant};

use anyhow::Result;
use braid_maps::Rate;

use crate::{Fault, Lab, LineChart, PATIENCE, Series, Stream, pause};

const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

/// Each phase's name, and which rails work in it.
const PHASES: [(&str, [bool; 2]); 5] = [
    ("both rails up", [true, true]),
    ("rail 1 cut", [false, true]),
    ("rail 2 cut too", [false, false]),
    ("rail 1 restored", [true, false]),
    ("rail 2 restored", [true, true]),
];

/// What the receiver got in one sampling period.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The end of the period, from the start of the experiment.
    pub time: Duration,
    pub rate: Rate,
}

#[derive(Clone, Debug)]
pub struct Phase {
    pub name: &'static str,
    pub start: Duration,
    /// The median of the samples, leaving out a stall at the start.
    pub rate: Rate,
    /// The longest pause that the receiver saw.
    pub stall: Duration,
}

/// The results of the experiment.
#[derive(Clone, Debug)]
pub struct Failover {
    pub phases: Vec<Phase>,
    pub samples: Vec<Sample>,
    /// The length of the stream, which arrived whole and unchanged.
    pub bytes: u64,
}

impl Failover {
    /// Runs the experiment from the first host of a started lab to the second. `watch` sees every
    /// sample with the name of its phase.
    pub fn run(
        lab: &Lab,
        phase_length: Duration,
        mut watch: impl FnMut(&str, Sample) -> Result<()>,
    ) -> Result<Self> {
        let [sender, receiver] = lab.first_hosts();
        let stream = Stream::start(sender, receiver)?;
        let mut sampler = Sampler::new(&stream);
        let mut phases = Vec::new();
        for (name, working) in PHASES {
            stream.mark();
            let start = sampler.start.elapsed();
            for (rail, works) in (1..).zip(working) {
                let cable = lab.rail(sender.name(), rail);
                match works {
                    true => cable.restore()?,
                    false => cable.fault(Fault::Cut)?,
                }
            }
            // After an outage TCP waits out its backed-off timer, and the phase waits with it.
            let mut rates = Vec::new();
            let mut counted_from = sampler.start.elapsed();
            while rates.is_empty() || sampler.start.elapsed() < counted_from + phase_length {
                let sample = sampler.next()?;
                watch(name, sample)?;
                let resuming = rates.is_empty() && working.contains(&true);
                if resuming && sample.rate.bps() == 0 && sample.time < start + PATIENCE {
                    counted_from = sample.time;
                } else {
                    rates.push(sample.rate);
                }
            }
            rates.sort();
            phases.push(Phase {
                name,
                start,
                rate: rates[(rates.len() - 1) / 2],
                stall: stream.longest_gap(),
            });
        }
        let samples = sampler.samples;
        Ok(Self {
            phases,
            samples,
            bytes: stream.finish()?.bytes,
        })
    }

    pub fn chart(&self) -> LineChart {
        let point = |sample: &Sample| (sample.time.as_secs_f64(), sample.rate.bps() as f64 / 1e6);
        let event = |phase: &Phase| (phase.start.as_secs_f64(), phase.name.to_owned());
        LineChart {
            title: "One TCP stream on two rails, through silent cuts".into(),
            x_axis: "seconds".into(),
            y_axis: "Mb/s".into(),
            lines: vec![Series::new("received", self.samples.iter().map(point))],
            events: self.phases.iter().map(event).collect(),
        }
    }
}

/// Turns a stream's byte count into a rate over time.
struct Sampler<'a> {
    stream: &'a Stream,
    start: Instant,
    bytes: u64,
    samples: Vec<Sample>,
}

impl<'a> Sampler<'a> {
    fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            start: Instant::now(),
            bytes: stream.total(),
            samples: Vec::new(),
        }
    }

    fn next(&mut self) -> Result<Sample> {
        pause(SAMPLE_PERIOD)?;
        self.stream.check()?;
        let (time, bytes) = (self.start.elapsed(), self.stream.total());
        let period = time - self.samples.last().map_or(Duration::ZERO, |last| last.time);
        let bits = (bytes - self.bytes) as f64 * 8.0;
        let rate = Rate::from_bps((bits / period.as_secs_f64()) as u64);
        self.bytes = bytes;
        self.samples.push(Sample { time, rate });
        Ok(Sample { time, rate })
    }
}
