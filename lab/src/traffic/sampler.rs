//! The rate of streams over time.

use std::time::{Duration, Instant};

use anyhow::Result;
use braid_maps::Rate;

use crate::{Stream, pause};

/// What the receivers got in one period.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The end of the period, from the start of sampling.
    pub time: Duration,
    pub rate: Rate,
}

impl Sample {
    /// Seconds and Mb/s, for a chart.
    pub fn point(&self) -> (f64, f64) {
        (self.time.as_secs_f64(), self.rate.bps() as f64 / 1e6)
    }
}

/// Samples the rate of some streams together.
pub struct Sampler<'a> {
    streams: &'a [Stream],
    start: Instant,
    bytes: u64,
    samples: Vec<Sample>,
}

impl<'a> Sampler<'a> {
    pub fn new(streams: &'a [Stream]) -> Self {
        Self {
            streams,
            start: Instant::now(),
            bytes: total(streams),
            samples: Vec::new(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Lets `period` pass, and takes a sample of all that has come since the last.
    pub fn sample(&mut self, period: Duration) -> Result<Sample> {
        pause(period)?;
        self.streams.iter().try_for_each(|stream| stream.check())?;
        let (time, bytes) = (self.elapsed(), total(self.streams));
        let period = time - self.samples.last().map_or(Duration::ZERO, |last| last.time);
        let rate = super::rate(bytes - self.bytes, period);
        self.bytes = bytes;
        Ok(*self.samples.push_mut(Sample { time, rate }))
    }

    pub fn into_samples(self) -> Vec<Sample> {
        self.samples
    }
}

fn total(streams: &[Stream]) -> u64 {
    streams.iter().map(|stream| stream.total()).sum()
}
