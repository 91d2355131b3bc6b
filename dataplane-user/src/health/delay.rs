//! Tells how long a path is from how long its queues are.

use std::time::Duration;

/// A path's round trip.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay {
    smoothed: Micros,
    /// Without any queue.
    base: Micros,
    higher: Streak,
    /// The high byte of the least base before it was raised, or 0 if it never was.
    least: u8,
}

/// From a microsecond to an hour, to three digits, in the 16 bits that every idle path can afford:
/// the low five of a float's exponent, and eleven of its fraction. Zero is "unknown". They are kept
/// as bytes, high one first, so that they need no padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Micros([u8; 2]);

impl Micros {
    const ONE: u32 = 1_f32.to_bits();
    const DROPPED_BITS: u32 = 12;

    fn new(us: f32) -> Self {
        let kept = (us.max(1.0).to_bits() - Self::ONE) >> Self::DROPPED_BITS;
        Self((kept.clamp(1, u16::MAX.into()) as u16).to_be_bytes())
    }

    fn get(self) -> f32 {
        match u16::from_be_bytes(self.0) {
            0 => 0.0,
            kept => f32::from_bits(Self::ONE + (u32::from(kept) << Self::DROPPED_BITS)),
        }
    }
}

/// The least of the samples in a row that were well above the base, with their number in place of its
/// last three bits.
#[derive(Clone, Copy, Debug, Default)]
struct Streak([u8; 2]);

impl Streak {
    const COUNT: u8 = 7;

    fn count(self) -> u8 {
        self.0[1] & Self::COUNT
    }

    fn least(self) -> Micros {
        Micros([self.0[0], self.0[1] & !Self::COUNT])
    }

    fn add(&mut self, sample: Micros) {
        let Micros([high, low]) = match self.count() {
            0 => sample,
            _ => sample.min(self.least()),
        };
        self.0 = [high, low & !Self::COUNT | (self.count() + 1)];
    }
}

impl Delay {
    /// Samples in a row, which queues do not explain, that raise the base.
    const TO_RAISE: u8 = 5;

    pub fn is_known(&self) -> bool {
        self.base != Micros::default()
    }

    pub fn base_us(&self) -> f32 {
        self.base.get()
    }

    /// The least that the base has been, or up to an eighth more. Others' queues that never drain
    /// raise the base, and not this.
    pub fn least_us(&self) -> f32 {
        match self.least {
            0 => self.base_us(),
            least => Micros([least, u8::MAX]).min(self.base).get(),
        }
    }

    pub fn smoothed_us(&self) -> f32 {
        self.smoothed.get()
    }

    pub fn smoothed(&self) -> Duration {
        Duration::from_secs_f32(self.smoothed_us() / 1e6)
    }

    /// Takes the kernel's smoothed round trip. Tells whether that has lowered the base.
    pub fn follow(&mut self, smoothed_us: f32) -> bool {
        self.smoothed = Micros::new(smoothed_us);
        let is_lower = self.smoothed < self.base;
        self.base = self.base.min(self.smoothed);
        is_lower
    }

    /// Takes the round trip of a check. Queues may explain one of up to `queued_us`.
    pub fn record(&mut self, sample: Duration, queued_us: f32) {
        let sample_us = sample.as_nanos() as f32 / 1e3;
        let sample = Micros::new(sample_us);
        if !self.is_known() {
            (self.smoothed, self.base) = (sample, sample);
        }
        self.smoothed = Micros::new(0.75 * self.smoothed_us() + 0.25 * sample_us);
        self.base = self.base.min(sample);
        let is_above = |usual_us: f32| sample_us >= usual_us * 1.25 + 100.0;
        if !is_above(self.base_us()) {
            self.higher = Streak::default();
        } else if is_above(queued_us) {
            self.higher.add(sample);
            if self.higher.count() == Self::TO_RAISE {
                self.least = Micros::new(self.least_us()).0[0].max(1);
                self.base = self.base.max(std::mem::take(&mut self.higher).least());
            }
        }
    }
}

/// How much longer the longest round trip is than the shortest, among those that are no more than
/// `furthest_us` longer. Queues do not count, however old.
pub fn skew_us(delays: impl Iterator<Item = Delay> + Clone, furthest_us: f32) -> f32 {
    let rtts = delays.filter(Delay::is_known).map(|it| it.least_us());
    let nearest_us = rtts.clone().fold(f32::INFINITY, f32::min);
    let skews = rtts.map(|rtt_us| rtt_us - nearest_us);
    skews.filter(|&it| it <= furthest_us).fold(0.0, f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The base of a path of 1 ms, once so many checks have taken 20 ms.
    fn base_after(checks: u8, queued_us: f32) -> f32 {
        let mut delay = Delay::default();
        delay.record(Duration::from_millis(1), 0.0);
        for _ in 0..checks {
            delay.record(Duration::from_millis(20), queued_us);
        }
        (delay.base_us() / 1000.0).round()
    }

    #[test]
    fn round_trips_keep_three_digits_from_microseconds_to_minutes() {
        for us in [1.0, 7.3, 50.0, 10_033.0, 4e5, 6e8] {
            let kept = Micros::new(us).get();
            assert!((kept / us - 1.0).abs() < 1e-3, "{kept} for {us}");
        }
    }

    #[test]
    fn a_path_counts_as_longer_after_several_slow_checks_in_a_row() {
        assert_eq!(base_after(Delay::TO_RAISE - 1, 0.0), 1.0);
        assert_eq!(base_after(Delay::TO_RAISE, 0.0), 20.0);
    }

    /// A path whose checks have taken each of these times for long enough to become its base.
    fn lasting(ms: &[u64]) -> Delay {
        let mut delay = Delay::default();
        for &ms in ms {
            (0..Delay::TO_RAISE).for_each(|_| delay.record(Duration::from_millis(ms), 0.0));
        }
        delay
    }

    #[test]
    fn the_least_round_trip_outlasts_a_base_that_keeps_rising() {
        let delay = lasting(&[1, 20, 80]);
        assert!(delay.base_us() > 79e3 && (1e3..1.125e3).contains(&delay.least_us()));
    }

    #[test]
    fn skew_counts_no_queue_and_no_path_that_is_unknown_or_too_far_to_use() {
        for (other, skew_ms) in [(&[11][..], 10.0), (&[1, 11], 0.0), (&[], 0.0), (&[31], 0.0)] {
            let delays = [lasting(&[1]), lasting(other)].into_iter();
            assert_eq!((skew_us(delays, 20e3) / 1e3).round(), skew_ms, "{other:?}");
        }
    }

    #[test]
    fn a_round_trip_that_queues_explain_makes_no_path_longer() {
        assert_eq!(base_after(100, f32::INFINITY), 1.0);
        assert_eq!(base_after(100, 18_000.0), 1.0);
        assert_eq!(base_after(100, 5000.0), 20.0);
    }
}
