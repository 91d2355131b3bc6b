//! Progress and pauses, as the receiving program sees them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use braid_maps::Rate;

use crate::wait_until;

/// Counts what arrives: the bytes of a stream, the replies of an exchange, or datagrams.
#[derive(Clone)]
pub struct Meter(Arc<Mutex<Readings>>);

struct Readings {
    total: u64,
    mark: Instant,
    total_at_mark: u64,
    last_arrival: Instant,
    longest_gap: Duration,
    failure: Option<String>,
}

impl Meter {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(Readings {
            total: 0,
            mark: now,
            total_at_mark: 0,
            last_arrival: now,
            longest_gap: Duration::ZERO,
            failure: None,
        })))
    }

    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().expect("nothing panics with the readings")
    }

    pub(super) fn record(&self, amount: u64) {
        let mut readings = self.readings();
        let now = Instant::now();
        readings.longest_gap = readings.longest_gap.max(now - readings.last_arrival);
        readings.last_arrival = now;
        readings.total += amount;
    }

    pub(super) fn fail(&self, error: &anyhow::Error) {
        self.readings().failure.get_or_insert(format!("{error:#}"));
    }

    /// Fails if the traffic has: by a reset, say, or a wrong byte.
    pub fn check(&self) -> Result<()> {
        match &self.readings().failure {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }

    /// How much has arrived since the start.
    pub fn total(&self) -> u64 {
        self.readings().total
    }

    /// Starts a new period for [`Meter::longest_gap`] and [`Meter::rate`].
    pub fn mark(&self) {
        let mut readings = self.readings();
        readings.mark = Instant::now();
        readings.last_arrival = readings.mark;
        readings.total_at_mark = readings.total;
        readings.longest_gap = Duration::ZERO;
    }

    /// The longest pause since the mark, counting one that has not ended.
    pub fn longest_gap(&self) -> Duration {
        let readings = self.readings();
        readings.longest_gap.max(readings.last_arrival.elapsed())
    }

    /// The mean rate of a stream since the mark.
    pub fn rate(&self) -> Rate {
        let readings = self.readings();
        super::rate(
            readings.total - readings.total_at_mark,
            readings.mark.elapsed(),
        )
    }

    /// Waits until `amount` more has arrived.
    pub fn wait_for_more(&self, amount: u64) -> Result<()> {
        self.wait_for_total(self.total() + amount)
    }

    pub(super) fn wait_for_total(&self, goal: u64) -> Result<()> {
        wait_until("more of the traffic to arrive", || {
            self.check().map(|()| self.total() >= goal)
        })
        .with_context(|| format!("{} of {goal} arrived", self.total()))
    }

    pub(super) fn last_arrival(&self) -> Instant {
        self.readings().last_arrival
    }

    /// The time since the last arrival, or since the mark.
    pub fn silence(&self) -> Duration {
        self.last_arrival().elapsed()
    }

    /// Waits until nothing has arrived for `silence`.
    pub fn wait_for_stall(&self, silence: Duration) -> Result<()> {
        wait_until("the traffic to stall", || {
            self.check()?;
            Ok(self.silence() >= silence)
        })
    }
}
