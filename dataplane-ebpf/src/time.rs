//! The monotonic clock, read once for each packet.

use aya_ebpf::Global;
use aya_ebpf::helpers::bpf_ktime_get_ns;

use crate::maps;

/// Set at loading by tests, which then give the time in the `globals` map. Otherwise the verifier
/// removes that branch as dead code.
#[unsafe(no_mangle)]
static CLOCK_IS_STOPPED: Global<u8> = Global::new(0);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Time {
    pub ns: u64,
}

impl Time {
    #[inline(always)]
    pub fn now() -> Self {
        let ns = if CLOCK_IS_STOPPED.load() != 0 {
            maps::globals().map_or(0, |globals| globals.clock_ns)
        } else {
            // SAFETY: the helper has no preconditions.
            unsafe { bpf_ktime_get_ns() }
        };
        Self { ns }
    }

    /// The wrapping form that maps hold. It is never 0, which they use for "none".
    #[inline(always)]
    pub fn us(self) -> u32 {
        (self.ns / 1000) as u32 | 1
    }

    /// Likewise.
    #[inline(always)]
    pub fn ms(self) -> u32 {
        ((self.ns / 1_000_000) as u32).max(1)
    }

    /// Whether more than `span_ms` lie between now and `then_ms`, or that is "none".
    #[inline(always)]
    pub fn is_past(self, then_ms: u32, span_ms: u32) -> bool {
        then_ms == 0 || (self.ms().wrapping_sub(then_ms) as i32).unsigned_abs() > span_ms
    }

    #[inline(always)]
    pub fn after_us(self, us: u32) -> u64 {
        self.ns + u64::from(us) * 1000
    }
}

/// Microseconds from `then` to `now`. Another CPU may have stored a time a little after `now`.
#[inline(always)]
pub fn age(now_us: u32, then_us: u32) -> u32 {
    const RACE_US: u32 = 1_000_000;
    let age = now_us.wrapping_sub(then_us);
    if age > u32::MAX - RACE_US { 0 } else { age }
}
