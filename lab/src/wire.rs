//! How a cable carries bursts, and the queues that give it its rate.
//!
//! The shaper of a host's rail stands where a NIC's queue does. It cuts a burst into frames, which
//! stay charged to their socket until they leave, so TCP's small-queue limit sees this queue. A
//! switch port queues copies, which are charged to nobody, so that limit does not see the switch.
//!
//! One flow's work stays on one CPU, which sets two limits. Beyond the first a shaper cannot set a
//! timer for each frame, so it passes a burst at a time, which the rail then cuts up. Beyond the
//! second the frames themselves are too many, and bursts stay whole.

use std::fmt;
use std::time::Duration;

use braid_maps::Rate;

use crate::cluster::{Cluster, Owner};

/// The longest burst, counted as queues count it: with the headers of all its segments.
const LONGEST_BURST: u64 = 72_000;
/// The bucket of a cable that is slow enough for it.
const SMALL_BUCKET: u64 = 4096;
/// A bucket must cover a late timer, or the cable falls short of its rate.
const LATE_TIMER: Duration = Duration::from_micros(250);
/// The rate of a host, all rails together, up to which each frame leaves in its own time.
const MOST_TIMED: Rate = Rate::from_mbps(1000);
/// The rate of a host up to which bursts are cut into frames.
const MOST_IN_FRAMES: Rate = Rate::from_mbps(2000);
/// A cable this slow times its frames whatever the other cables do.
const SLOW: Rate = Rate::from_mbps(250);
/// How long a NIC waits for the next frame before it interrupts, which gives GRO its chance.
const MODERATION: Duration = Duration::from_micros(50);
/// The most frames that go round a looped cable in a second, each way. A storm of short frames at the
/// cable's rate would take every CPU, and leave none to the hosts that it is meant to try.
const STORM: u64 = 5000;

/// What crosses the cables of a lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carries {
    /// Frames, which the receiver merges again by GRO.
    Frames,
    /// Whole bursts. A fault meets each as one frame.
    Bursts,
}

/// What a cluster says of its queues. `None` leaves the choice to the lab.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Queues {
    pub carries: Option<Carries>,
    pub bucket: Option<u64>,
    pub switch_buffer: Option<u64>,
    pub per_rail: Option<usize>,
}

/// The kind of a lab's cables, as it is stated beside a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wire {
    pub carries: Carries,
    /// The most bytes that the slowest cable passes at once, if it is shaped.
    pub bucket: Option<u64>,
}

impl fmt::Display for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.carries {
            Carries::Frames => "frames",
            Carries::Bursts => "whole bursts",
        })?;
        match self.bucket {
            Some(bytes) => write!(f, ", bucket of {} KB", bytes / 1000),
            None => write!(f, ", unshaped"),
        }
    }
}

fn bytes_in(time: Duration, rate: Rate) -> u64 {
    (rate.bps() as f64 / 8.0 * time.as_secs_f64()) as u64
}

impl Cluster {
    pub fn wire(&self) -> Wire {
        let slowest = self.cables.iter().filter_map(|cable| cable.rate).min();
        Wire {
            carries: self.carries(),
            bucket: slowest.map(|rate| self.bucket_at(rate)),
        }
    }

    fn no_host_exceeds(&self, most: Rate) -> bool {
        (0..self.hosts.len()).all(|host| {
            let rates = self.ends_of(Owner::Host(host));
            let rates = rates.map(|(cable, _)| self.cables[cable].rate.map(Rate::bps));
            (rates.sum::<Option<u64>>()).is_some_and(|sum| sum <= most.bps())
        })
    }

    pub(crate) fn carries(&self) -> Carries {
        (self.queues.carries).unwrap_or_else(|| match self.no_host_exceeds(MOST_IN_FRAMES) {
            true => Carries::Frames,
            false => Carries::Bursts,
        })
    }

    /// Whether the shapers of a cable of this rate cut bursts up.
    fn times_frames(&self, rate: Rate) -> bool {
        let is_asked = self.queues.bucket.map(|bytes| bytes < LONGEST_BURST);
        self.carries() == Carries::Frames
            && is_asked.unwrap_or_else(|| rate <= SLOW || self.no_host_exceeds(MOST_TIMED))
    }

    /// The longest frame, with its header and a tag.
    fn frame(&self) -> u64 {
        u64::from(self.mtu) + 18
    }

    fn bucket_at(&self, rate: Rate) -> u64 {
        let wanted = self.queues.bucket;
        let wanted = wanted.unwrap_or(bytes_in(LATE_TIMER, rate).max(SMALL_BUCKET));
        // tbf cuts up any burst that is larger than its bucket. On slow links TCP sends short
        // bursts, and a bucket for the longest would hide the rate for too long.
        let burst = bytes_in(Duration::from_millis(10), rate).min(LONGEST_BURST);
        let least = if self.times_frames(rate) { 0 } else { burst };
        wanted.max(least).max(2 * self.frame())
    }

    /// The qdisc that limits a host's rail, or else a switch port, to `rate`.
    pub(crate) fn shaper(&self, rate: Rate, is_rail: bool) -> String {
        format!("tbf rate {}bit {}", rate.bps(), self.queue(rate, is_rail))
    }

    /// The same qdisc when it has hung. Each frame costs it most of a day, and so at most two use
    /// up its bucket.
    pub(crate) fn stopper(&self, rate: Rate, is_rail: bool) -> String {
        format!("tbf rate 8bit overhead 65535 {}", self.queue(rate, is_rail))
    }

    /// The qdisc of a switch port on a looped cable.
    pub(crate) fn loop_shaper(&self, rate: Rate) -> String {
        let rate = rate.min(Self::SPEED);
        let least_bytes = rate.bps() / 8 / STORM;
        format!("{} mpu {least_bytes}", self.shaper(rate, false))
    }

    /// The sizes of a shaper's bucket and queue.
    fn queue(&self, rate: Rate, is_rail: bool) -> String {
        let (frame, mut bucket) = (self.frame(), self.bucket_at(rate));
        if !is_rail && rate > SLOW && self.carries() == Carries::Frames {
            // What a rail of the same rate sends then passes without a second timer for each frame.
            bucket *= 2;
        }
        let holds = |ms, frames| bytes_in(Duration::from_millis(ms), rate).max(frames * frame);
        let limit = match (is_rail, self.queues.switch_buffer) {
            // As much as Linux queues for a NIC, so TCP's own limits act before it drops.
            (true, _) => holds(50, 1000),
            (false, Some(bytes)) => bytes,
            (false, None) => bucket + holds(20, 32),
        };
        format!("burst {bucket} limit {}", limit.min(u32::MAX.into()))
    }

    /// How long a rail holds frames back for GRO, if they follow each other so closely.
    pub(crate) fn moderation(&self, rate: Rate) -> Option<Duration> {
        (self.times_frames(rate) && bytes_in(MODERATION, rate) > self.frame()).then_some(MODERATION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cables_carry_frames_unless_a_host_is_too_fast_for_that() {
        let slow = Cluster::new(2, 8).rate(Rate::from_mbps(100));
        assert_eq!(slow.wire().to_string(), "frames, bucket of 4 KB");
        assert_eq!(
            Cluster::new(2, 2).wire().to_string(),
            "frames, bucket of 72 KB"
        );
        assert_eq!(Cluster::new(2, 8).wire().carries, Carries::Bursts);
        let unshaped = Cluster::new(2, 1).unshaped();
        assert_eq!(unshaped.wire().to_string(), "whole bursts, unshaped");
        assert_eq!(unshaped.real_frames().wire().carries, Carries::Frames);
    }
}
