//! Whether a path loses frames. Data shows it, since probes are too few to see one loss in a
//! hundred. A path that is avoided for it carries no data, so trains of probes must clear it.

use std::time::Duration;

use super::Moment;

/// Well below the 1% that must be noticed, and above what TCP causes by filling a queue.
const LOSSY: f32 = 0.004;
/// Windows in a row that must be lossy. A short outage spoils one, or two if it straddles them.
const STRIKES: u8 = 3;
const SHORTEST_WINDOW: Duration = Duration::from_millis(400);
/// A window ends once it has either of these, so that its ratio means something.
const ENOUGH_SENT: u32 = 1500;
const ENOUGH_LOST: i32 = 10;

/// Padded probes in a train.
pub const TRAIN: u8 = 10;
/// One run in a thousand is this long at 1% loss.
const CLEAN_RUN: u16 = 700;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    /// The latest estimate.
    pub ratio: f32,
    /// Probes in a row that have passed since the path was found lossy.
    clean: u16,
    strikes: u8,
    /// Counts the trains that have lost a probe. It wraps.
    pub spoiled: u8,
}

impl Loss {
    pub fn lossy() -> Self {
        Self {
            ratio: LOSSY,
            clean: 0,
            strikes: STRIKES,
            spoiled: 0,
        }
    }

    pub fn is_lossy(&self) -> bool {
        self.strikes >= STRIKES
    }

    /// Drops an estimate that accuses the path of nothing.
    pub fn forget_if_harmless(&mut self) {
        if self.strikes == 0 {
            *self = Self::default();
        }
    }

    /// Takes a window of data. `excused` tells that something else accounts for its loss: an outage,
    /// the path's own queue, or as much loss on the other paths.
    pub fn record_data(&mut self, ratio: f32, excused: bool) {
        if self.is_lossy() {
            return;
        }
        self.ratio = ratio;
        self.strikes = if ratio >= LOSSY && !excused {
            self.strikes + 1
        } else {
            0
        };
    }

    pub fn record_train(&mut self, passed: u8) {
        let lost = TRAIN.saturating_sub(passed);
        self.ratio += (f32::from(lost) / f32::from(TRAIN) - self.ratio) / 64.0;
        self.spoiled = self.spoiled.wrapping_add((lost != 0).into());
        self.clean = if lost == 0 {
            self.clean + u16::from(TRAIN)
        } else {
            0
        };
        if self.clean >= CLEAN_RUN {
            *self = Self::default();
        }
    }
}

/// Sums the kernel's counts into windows.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    start: Moment,
    sent: u32,
    lost: i32,
    /// The readings in which the path's queue stood out, less those in which it did not.
    congested: i32,
}

/// A window that has ended.
pub struct Losses {
    pub start: Moment,
    pub ratio: f32,
    /// Whether the path's queue stood out most of the time.
    pub was_congested: bool,
}

impl Window {
    pub fn new(start: Moment) -> Self {
        Self {
            start,
            sent: 0,
            lost: 0,
            congested: 0,
        }
    }

    /// Returns the window if it has just ended. `lost` may be negative, when frames that a probe
    /// overtook have arrived. By then the path may carry nothing, and `is_congested` is `None`.
    pub fn add(
        &mut self,
        now: Moment,
        sent: u32,
        lost: i32,
        is_congested: Option<bool>,
    ) -> Option<Losses> {
        /// Past this, the counters have started anew at one end.
        const OVERTAKING: u32 = 4096;
        if lost.unsigned_abs() > sent.saturating_add(OVERTAKING) || sent > i32::MAX as u32 / 64 {
            *self = Self::new(now);
            return None;
        }
        self.sent += sent;
        self.lost += lost;
        self.congested += if is_congested? { 1 } else { -1 };
        let enough = self.sent >= ENOUGH_SENT || self.lost >= ENOUGH_LOST && self.sent > 0;
        if !enough || now - self.start < SHORTEST_WINDOW {
            return None;
        }
        let losses = Losses {
            start: self.start,
            ratio: (self.lost as f32 / self.sent as f32).clamp(0.0, 1.0),
            was_congested: self.congested > 0,
        };
        *self = Self::new(now);
        Some(losses)
    }
}
