//! The failover experiment: one stream on two rails, which are cut and restored in turn.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use braid_maps::Rate;

use crate::{Fault, Lab, LineChart, PATIENCE, Sample, Sampler, Series, Stream};

const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

/// Each phase's name, and which rails work in it.
const PHASES: [(&str, [bool; 2]); 5] = [
    ("both rails up", [true, true]),
    ("rail 1 cut", [false, true]),
    ("rail 2 cut too", [false, false]),
    ("rail 1 restored", [true, false]),
    ("rail 2 restored", [true, true]),
];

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
        let mut sampler = Sampler::new(slice::from_ref(&stream));
        let mut phases = Vec::new();
        for (name, working) in PHASES {
            stream.mark();
            let start = sampler.elapsed();
            for (rail, works) in (1..).zip(working) {
                let cable = lab.rail(sender.name(), rail);
                match works {
                    true => cable.restore()?,
                    false => cable.fault(Fault::Cut)?,
                }
            }
            // After an outage TCP waits out its backed-off timer, and the phase waits with it.
            let mut rates = Vec::new();
            let mut counted_from = sampler.elapsed();
            while rates.is_empty() || sampler.elapsed() < counted_from + phase_length {
                let sample = sampler.sample(SAMPLE_PERIOD)?;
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
        let samples = sampler.into_samples();
        Ok(Self {
            phases,
            samples,
            bytes: stream.finish()?.bytes,
        })
    }

    pub fn chart(&self) -> LineChart {
        let event = |phase: &Phase| (phase.start.as_secs_f64(), phase.name.to_owned());
        LineChart {
            title: "One TCP stream on two rails, through silent cuts".into(),
            x_axis: "seconds".into(),
            y_axis: "Mb/s".into(),
            lines: vec![Series::new(
                "received",
                self.samples.iter().map(Sample::point),
            )],
            events: self.phases.iter().map(event).collect(),
        }
    }
}
