//! When a survey may start. Each is followed by a pause in which its frames are paid for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exam;
use crate::health::Moment;

/// What the questions and answers of surveys may take, in bits per second. Routine surveys fit,
/// with their exams, into what the idle kinds of control traffic leave of 0.1% of 1 Gb/s. Both, and
/// exams without a break, fit into what all the others leave of 1%.
const COMMANDS: f64 = 250e3;
const ROUTINE: f64 = 100e3;

/// How long surveys go on after somebody has last looked, and findings outlive the next one's time.
const MEMORY: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Demand {
    /// A survey now, as a person wants it.
    Survey,
    /// Surveys from time to time, and after each change, as a monitor wants them.
    Watch,
    Nothing,
}

#[derive(Default)]
pub struct Schedule {
    /// Whether the survey under way is for a command.
    is_commanded: bool,
    watched_until: Moment,
    /// Whether no path or peer has changed since the latest survey began.
    is_calm: bool,
    after_command: Moment,
    after_change: Moment,
    routine: Moment,
    routine_pause: Duration,
}

impl Schedule {
    pub fn note_change(&mut self) {
        self.is_calm = false;
    }

    /// Tells whether a survey starts, in the place of any routine one.
    pub fn start_on_demand(&mut self, now: Moment, demand: Demand) -> bool {
        if demand == Demand::Watch {
            self.watched_until = now + MEMORY;
        }
        let starts = demand == Demand::Survey && !self.is_commanded && now >= self.after_command;
        self.is_commanded |= starts;
        self.is_calm |= starts;
        starts
    }

    /// If a survey starts, the age up to which it takes reports that were made for others.
    pub fn start_by_itself(&mut self, now: Moment) -> Option<Duration> {
        let (due, tolerated) = match self.is_calm {
            true => (self.routine, self.routine_pause),
            false => (self.after_change, Duration::ZERO),
        };
        let starts = (due..self.watched_until).contains(&now);
        self.is_calm |= starts;
        starts.then_some(tolerated)
    }

    pub fn finish(&mut self, now: Moment, started: Moment, bytes: usize) {
        let time = |bytes: f64, rate: f64| Duration::from_secs_f64(8.0 * bytes / rate);
        if std::mem::take(&mut self.is_commanded) {
            self.after_command = started + time(bytes as f64, COMMANDS);
        }
        // Where every node is watched, each answers as much as it asks.
        let both = 2.0 * bytes as f64;
        self.after_change = started + time(both, ROUTINE);
        self.routine_pause = time(both + exam::BYTES, ROUTINE);
        self.routine = now + self.routine_pause;
    }

    /// Whether the latest findings are too old to be shown.
    pub fn is_forgotten(&self, now: Moment) -> bool {
        now > self.routine + MEMORY
    }
}
