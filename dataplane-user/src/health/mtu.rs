//! Finds the largest frame that a path passes.

/// The least that IPv4 allows, and less than an unpadded probe.
pub const SMALLEST: u16 = 68;

/// Full-size probes that must fail, while small ones pass, before a working path is doubted.
/// Congestion and random loss take large frames too.
const FAILURES_TO_DOUBT: u8 = 10;
/// Failures that rule out one size.
const FAILURES_TO_RULE_OUT: u8 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct MtuSearch {
    /// The latest result, or 0 before the first.
    found: u16,
    /// While a search is under way the answer lies within these, and otherwise both are 0.
    low: u16,
    high: u16,
    failures: u8,
    /// Whether the result is less than was wanted.
    short: bool,
}

impl MtuSearch {
    pub fn found(&self) -> Option<u16> {
        (self.found != 0).then_some(self.found)
    }

    /// The path's MTU, if that is less than `wanted`.
    pub fn shortfall(&self, wanted: u16) -> Option<u16> {
        (self.short && self.found < wanted).then_some(self.found)
    }

    pub fn is_searching(&self) -> bool {
        self.high != 0
    }

    /// Whether the next probe should be padded.
    pub fn is_unsettled(&self) -> bool {
        self.found == 0 || self.is_searching() || self.failures > 0
    }

    /// The size to try next.
    pub fn next(&self, wanted: u16) -> u16 {
        if !self.is_searching() {
            wanted
        } else if (self.low..=self.high).contains(&self.found) {
            // Most searches only confirm the last result, which takes two steps.
            self.found.max(self.low + 1)
        } else {
            self.low + (self.high - self.low).div_ceil(2)
        }
    }

    /// Takes the fate of a padded probe behind which a small one got through.
    pub fn record(&mut self, size: u16, passed: bool, wanted: u16) {
        let trusted = !self.is_searching() && !self.short && self.found >= size;
        self.failures = if passed { 0 } else { self.failures + 1 };
        if passed {
            self.low = size;
            self.high = self.high.max(size);
        } else if self.failures
            >= if trusted {
                FAILURES_TO_DOUBT
            } else {
                FAILURES_TO_RULE_OUT
            }
        {
            self.low = self.low.max(SMALLEST);
            self.high = (size - 1).max(self.low);
            self.failures = 0;
        }
        if self.is_searching() && self.low == self.high {
            *self = Self {
                found: self.low,
                short: self.low < wanted,
                ..Self::default()
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one search, and returns how many probes it took.
    fn settle(search: &mut MtuSearch, real: u16, wanted: u16) -> usize {
        (1..200)
            .find(|_| {
                let size = search.next(wanted);
                search.record(size, size <= real, wanted);
                !search.is_unsettled()
            })
            .expect("the search ends")
    }

    #[test]
    fn the_exact_mtu_is_found_and_followed() {
        let mut search = MtuSearch::default();
        for real in [1500, 8996, 9000, 8999, 576, 9216, 68] {
            settle(&mut search, real, 9000);
            assert_eq!(search.shortfall(9000), (real < 9000).then_some(real));
        }
    }

    #[test]
    fn confirming_a_result_takes_few_probes() {
        let mut search = MtuSearch::default();
        assert_eq!(settle(&mut search, 9000, 9000), 1);
        settle(&mut search, 1500, 9000);
        assert_eq!(settle(&mut search, 1500, 9000), 7);
    }

    #[test]
    fn stray_losses_do_not_shrink_a_working_path() {
        let mut search = MtuSearch::default();
        for probe in 0..100 {
            search.record(search.next(1500), probe % 9 == 0, 1500);
            assert_eq!((search.found(), search.is_searching()), (Some(1500), false));
        }
    }
}
