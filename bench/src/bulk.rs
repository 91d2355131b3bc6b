//! Measuring TCP streams at full speed.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Counters, Host, Rate, Stream, pause};

use crate::contender::Contender;
use crate::figure::{Figure, Target};
use crate::machine::CpuClock;
use crate::runner::Case;
use crate::samples::Samples;

/// Time for slow start to end, and for MPTCP to open its subflows.
pub const WARM_UP: Duration = Duration::from_millis(400);

/// What streams did in one measurement, or the medians of several.
#[derive(Clone, Copy)]
pub struct Bulk {
    pub mbps: f64,
    /// The rate of the fastest stream alone.
    pub fastest: f64,
    /// The percentage of segments that were sent again.
    pub retransmitted: f64,
    /// Milliseconds of CPU per gigabit, for both hosts and the switches.
    pub cpu: f64,
}

pub fn mbps(rate: Rate) -> f64 {
    rate.bps() as f64 / 1e6
}

/// How a host's protocol counters grow.
pub struct Growth<'a>(&'a Host, Counters);

impl<'a> Growth<'a> {
    pub fn start(host: &'a Host) -> Result<Self> {
        Ok(Self(host, host.counters()?))
    }

    pub fn of(&self, counter: &str) -> Result<f64> {
        Ok((self.0.counters()?.get(counter) - self.1.get(counter)) as f64)
    }
}

impl Bulk {
    /// Runs the streams of each contender in turn, and gives the medians.
    pub fn compare<const N: usize>(case: &Case, contenders: [&Contender; N]) -> Result<[Self; N]> {
        let measure = |contender: &&Contender| Self::measure(contender, case.time());
        Ok(case.side_by_side(contenders, measure)?.map(Self::median))
    }

    pub fn measure(contender: &Contender, time: Duration) -> Result<Self> {
        let streams = contender.streams()?;
        pause(WARM_UP)?;
        Self::watch(contender.hosts()[0], &streams, time)
    }

    /// Measures streams that are running. Segments are counted on the host `from`.
    pub fn watch(from: &Host, streams: &[Stream], time: Duration) -> Result<Self> {
        let (growth, clock) = (Growth::start(from)?, CpuClock::start()?);
        streams.iter().for_each(|stream| stream.mark());
        pause(time)?;
        let rates: Vec<_> = streams.iter().map(|stream| mbps(stream.rate())).collect();
        let mbps = rates.iter().sum();
        let cpu = clock.busy()?.div_duration_f64(time) * 1e6 / mbps;
        streams.iter().try_for_each(|stream| stream.check())?;
        Ok(Self {
            mbps,
            fastest: rates.into_iter().fold(0.0, f64::max),
            retransmitted: 100.0 * growth.of("TcpRetransSegs")? / growth.of("TcpOutSegs")?,
            cpu,
        })
    }

    pub fn median(samples: Samples<Self>) -> Self {
        Self {
            mbps: samples.median_of(|it| it.mbps),
            fastest: samples.median_of(|it| it.fastest),
            retransmitted: samples.median_of(|it| it.retransmitted),
            cpu: samples.median_of(|it| it.cpu),
        }
    }

    pub fn rate(&self) -> Figure {
        Figure::new("rate", self.mbps, "Mb/s")
    }

    pub fn cpu(&self) -> Figure {
        Figure::new("CPU", self.cpu, "ms/Gb")
    }

    /// Reports the retransmissions of Braid's streams, and of one round of the same without hints.
    pub fn report_hints(&self, case: &mut Case, unhinted: &Contender) -> Result<()> {
        let retransmitted = Figure::new("retransmitted", self.retransmitted, "%");
        case.report(retransmitted.target(Target::AtMost(0.1)));
        let off = Self::measure(unhinted, case.time())?;
        case.report(Figure::new(
            "retransmitted, hints off",
            off.retransmitted,
            "%",
        ));
        case.report(Figure::new("rate, hints off", off.mbps, "Mb/s"));
        Ok(())
    }
}
