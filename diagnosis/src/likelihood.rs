//! The part that best explains failures which strike only some of the tries across it.
//!
//! Each part is taken in turn to fail at the rate that its paths show, and all others at
//! [`BACKGROUND`]. Its score is the logarithm of how much likelier that makes the counts. A part on
//! too few of the bad paths leaves failures unexplained, and one on too many dilutes its rate.

use std::ops::{AddAssign, Sub};

use crate::ways::{Part, PartId, Ways};

/// The rate at which tries fail with nothing at fault.
const BACKGROUND: f64 = 1e-3;
/// Parts whose scores are closer than this, or 400 to 1, cannot be told apart.
const MARGIN: f64 = 6.0;
/// A score that chance does not reach. It takes about seven lost probes in 300.
pub const CONVINCING: f64 = 15.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub tries: u32,
    pub failures: u32,
}

impl Tally {
    pub fn rate(self) -> f64 {
        f64::from(self.failures) / f64::from(self.tries.max(1))
    }

    fn score(self) -> f64 {
        let rate = self.rate().max(BACKGROUND);
        let passed = match self.tries - self.failures {
            0 => 0.0,
            passed => f64::from(passed) * ((1.0 - rate) / (1.0 - BACKGROUND)).ln(),
        };
        f64::from(self.failures) * (rate / BACKGROUND).ln() + passed
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.tries += other.tries;
        self.failures += other.failures;
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            tries: self.tries - other.tries,
            failures: self.failures - other.failures,
        }
    }
}

/// Takes a tally for some paths. Returns the best part and then those that fit as well, each with
/// the sum over its paths; or none, unless the best scores above `least`.
pub fn likeliest(ways: &Ways, paths: &[(usize, Tally)], least: f64) -> Vec<(PartId, Tally)> {
    let sums = |across: Option<PartId>| {
        let mut sums = vec![Tally::default(); ways.parts.len()];
        for &(path, tally) in paths {
            let way = ways.of(path);
            if across.is_none_or(|part| way.contains(&part)) {
                way.iter().for_each(|&part| sums[part] += tally);
            }
        }
        sums
    };
    let all = sums(None);
    // A node that drops some frames cannot be told from its cables.
    let parts = || {
        let blamable = |&part: &PartId| !matches!(ways.parts[part], Part::Node(_));
        (0..all.len())
            .filter(|&part| all[part].failures > 0)
            .filter(blamable)
    };
    let highest = |score: &dyn Fn(PartId) -> f64| {
        let scores = parts().map(|part| (part, score(part)));
        scores.max_by(|a, b| a.1.total_cmp(&b.1))
    };
    let Some((mut best, _)) = highest(&|part| all[part].score()).filter(|it| it.1 > least) else {
        return Vec::new();
    };
    let mut shared = sums(Some(best));
    if let Part::Switch(_) = ways.parts[best] {
        // Two bad cables of one switch give it a higher score than either, but not an even rate.
        let unevenness = |part: PartId| match shared[part].rate() > all[best].rate() {
            true => shared[part].score() + (all[best] - shared[part]).score() - all[best].score(),
            false => 0.0,
        };
        if let Some((cable, _)) = highest(&unevenness).filter(|it| it.1 > CONVINCING) {
            (best, shared) = (cable, sums(Some(cable)));
        }
    }
    let fits_too = |&part: &PartId| {
        // Those of another fault may have a like score.
        let is_same_fault = 2 * shared[part].failures >= all[part].failures.max(all[best].failures);
        part != best && is_same_fault && (all[part].score() - all[best].score()).abs() < MARGIN
    };
    let group = [best].into_iter().chain(parts().filter(fits_too));
    group.map(|part| (part, all[part])).collect()
}
