//! Tells how long a path is from how long its queues are.

use std::time::Duration;

/// A path's round trip, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay {
    pub smoothed_us: f32,
    /// Without any queue.
    pub base_us: f32,
    /// The least of the samples in a row that were well above the base, and their number. It is
    /// kept small for the memory of a thousand peers, and 65 ms is enough to leave a path out.
    higher_us: u16,
    higher: u8,
}

impl Delay {
    /// Samples in a row, which queues do not explain, that raise the base.
    const TO_RAISE: u8 = 5;

    pub fn is_known(&self) -> bool {
        self.base_us > 0.0
    }

    /// Takes the kernel's smoothed round trip. Tells whether that has lowered the base.
    pub fn follow(&mut self, smoothed_us: f32) -> bool {
        self.smoothed_us = smoothed_us;
        let is_lower = smoothed_us < self.base_us;
        if is_lower {
            self.base_us = smoothed_us.max(1.0);
        }
        is_lower
    }

    pub fn smoothed(&self) -> Duration {
        Duration::from_secs_f32(self.smoothed_us / 1e6)
    }

    /// Takes the round trip of a check. Queues may explain one of up to `queued_us`.
    pub fn record(&mut self, sample: Duration, queued_us: f32) {
        let sample = (sample.as_secs_f32() * 1e6).max(1.0);
        if !self.is_known() {
            (self.smoothed_us, self.base_us) = (sample, sample);
        }
        self.smoothed_us += (sample - self.smoothed_us) / 4.0;
        self.base_us = self.base_us.min(sample);
        let is_above = |usual_us: f32| sample >= usual_us * 1.25 + 100.0;
        if !is_above(self.base_us) {
            self.higher = 0;
        } else if is_above(queued_us) {
            self.higher_us = if self.higher == 0 {
                sample as u16
            } else {
                self.higher_us.min(sample as u16)
            };
            self.higher += 1;
            if self.higher == Self::TO_RAISE {
                (self.base_us, self.higher) = (self.base_us.max(self.higher_us.into()), 0);
            }
        }
    }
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
        (delay.base_us / 1000.0).round()
    }

    #[test]
    fn a_path_counts_as_longer_after_several_slow_checks_in_a_row() {
        assert_eq!(base_after(Delay::TO_RAISE - 1, 0.0), 1.0);
        assert_eq!(base_after(Delay::TO_RAISE, 0.0), 20.0);
    }

    #[test]
    fn a_round_trip_that_queues_explain_makes_no_path_longer() {
        assert_eq!(base_after(100, f32::INFINITY), 1.0);
        assert_eq!(base_after(100, 18_000.0), 1.0);
        assert_eq!(base_after(100, 5000.0), 20.0);
    }
}
