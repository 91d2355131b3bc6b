//! The monotonic clock, read once for each packet.

use aya_ebpf::helpers::bpf_ktime_get_ns;

#[derive(Clone, Copy)]
pub struct Time {
    pub ns: u64,
}

impl Time {
    #[inline(always)]
    pub fn now() -> Self {
        // SAFETY: the helper has no preconditions.
        let ns = unsafe { bpf_ktime_get_ns() };
        Self { ns }
    }

    /// The wrapping form that maps hold. It is never 0, which they use for "none".
    #[inline(always)]
    pub fn us(self) -> u32 {
        (self.ns / 1000) as u32 | 1
    }
}

/// Microseconds from `then` to `now`. Another CPU may have stored a time a little after `now`.
#[inline(always)]
pub fn age(now_us: u32, then_us: u32) -> u32 {
    const RACE_US: u32 = 1_000_000;
    let age = now_us.wrapping_sub(then_us);
    if age > u32::MAX - RACE_US { 0 } else { age }
}
