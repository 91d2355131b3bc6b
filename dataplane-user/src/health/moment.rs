//! Time as the kernel programs see it.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A reading of the monotonic clock. Unlike `Instant`, it can be sent, and made up in a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub ns: u64,
}

impl Moment {
    pub const NEVER: Self = Self { ns: u64::MAX };
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self {
            ns: self.ns.saturating_add(span.as_nanos() as u64),
        }
    }
}

/// Zero if `earlier` is not earlier.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.ns.saturating_sub(earlier.ns))
    }
}
