//! The largest burst that TCP is to make.

use braid_maps::Rate;

use super::{Tuning, time_us};

const BURSTS_PER_SECOND: u64 = 1000;
/// Two segments at the usual MTU, with the room that TCP leaves for headers.
const LEAST: u32 = 3400;
const MOST: u32 = 65_536;

/// For paths of up to this speed, whose round trips to one peer differ by up to `skew_us`.
///
/// TCP keeps about a millisecond of its rate in the host's queues, and a rail stays busy only if a
/// burst takes no longer than that. Shorter ones cost more timers to pace. TCP itself sizes them
/// for the rate of all paths together, and would overflow the switch port of one.
pub fn burst_bytes(tuning: &Tuning, speed: Rate, skew_us: f32) -> u32 {
    let bytes = (speed.bps() / 8 / BURSTS_PER_SECOND).clamp(LEAST.into(), MOST.into()) as u32;
    // BBR's window is a few bursts more than the quickest path needs.
    let covered_us = time_us(tuning.queued_bursts * bytes as f32, speed.bps() as f32);
    // A guest does not know of the limit, and the kernel cuts its larger bursts into single frames.
    // A limit that is nearly none is not worth that.
    if skew_us > covered_us || bytes >= MOST * 3 / 4 {
        MOST
    } else {
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_take_a_millisecond_unless_three_of_them_would_not_cover_the_skew() {
        for (mbps, skew_us, bytes) in [
            (100, 2900.0, 12_500),
            (100, 3100.0, MOST),
            (400, 0.0, MOST),
            (25_000, 0.0, MOST),
            // One frame ahead of a probe holds it up for 2.4 ms.
            (5, 10_000.0, LEAST),
        ] {
            let found = burst_bytes(&Tuning::new(MOST), Rate::from_mbps(mbps), skew_us);
            assert_eq!(found, bytes, "{mbps} Mb/s, {skew_us} µs");
        }
    }
}
