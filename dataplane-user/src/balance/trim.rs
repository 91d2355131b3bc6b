//! Corrects the shares by what the paths really carry.
//!
//! A path that is given too much builds a queue while the others run dry, so that its bursts arrive
//! last. Its share is cut until the queues are level. This needs no absolute rate, and works alike
//! for a wrong speed, a busy uplink and a slow port.
//!
//! Queues are compared by their ratio. TCP's window and small-queue limit bound their length, and a
//! flow with a small window leaves even a saturated path almost without one.

use std::time::Duration;

use braid_maps::Rate;

use super::{BURST_BYTES, time_us};

/// On slow links TCP sends shorter bursts.
const LONGEST_BURST_US: f32 = 20_000.0;
/// Less traffic than this between readings builds no queue to learn from.
pub const LOADED_BYTES: u64 = 8192;
/// Queues shorter than this are noise, and on slow links those of a few frames.
const NOISE_US: f32 = 50.0;
const NOISE_BYTES: f32 = 6000.0;
/// A path whose queue is less than this part of the longest finishes first, and then idles.
const DRY: f32 = 1.0 / 3.0;

/// A queue's length does not tell how wrong a share is. The cut starts
/// at this times the share of the dry paths, which is what stands to be gained, and then doubles.
const FIRST_CUT: f32 = 0.02;
const LARGEST_CUT: f32 = 0.3;
/// The part of a difference between two standing queues that one reading sets out to remove.
const LEVELLING: f32 = 0.25;
/// Draws a factor back to 1 if it is so near that noise may have moved it.
const DRIFT: f32 = 0.002;
const NEAR: f32 = 0.85;
/// While no queue is this many times the noise, no path is the limit, and all return to the shares
/// that their speeds give.
const SLACK: f32 = 5.0;
const RETURN: f32 = 0.02;
/// A path that cannot carry even this would stall the flow with every burst, and is left out.
pub const LEAST_FACTOR: f32 = 1.0 / 64.0;
/// Nor is it worth keeping paths that measure this slow while together they add only so small a
/// part, reading after reading. A flow that waits for them is too short of window to show a queue.
const SLOW_FACTOR: f32 = 0.25;
const SLIGHT_SHARE: f32 = 1.0 / 24.0;
const SLIGHT_READINGS: u8 = 20;
/// Only data shows whether a path has recovered, so the factor of one that gets none doubles in
/// this time.
const REST: Duration = Duration::from_secs(7);

/// What is remembered of a path between readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trim {
    excess_us: f32,
    /// Readings in a row in which it was backed up while another path was dry.
    run: u8,
    /// Readings in a row in which it was slow and added little.
    slight: u8,
}

/// One path that carried data since the last reading.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub bytes: u64,
    pub queue_us: f32,
    /// At most 1.
    pub factor: f32,
    pub trim: Trim,
}

/// Updates each sample's factor and trim. `span` is the time since the last reading, and `speed`
/// that of the fastest rail.
pub fn adjust(samples: &mut [Sample], span: Duration, speed: Rate) {
    let total: u64 = samples.iter().map(|sample| sample.bytes).sum();
    if samples.len() < 2 || total < LOADED_BYTES {
        return;
    }
    let span_us = span.as_secs_f32() * 1e6;
    let noise_us = NOISE_US.max(time_us(NOISE_BYTES, speed.bps() as f32));
    let burst_us = |sample: &Sample| {
        (BURST_BYTES / sample.bytes.max(1) as f32 * span_us).min(LONGEST_BURST_US)
    };
    let shortest_us = samples
        .iter()
        .map(|sample| sample.queue_us)
        .fold(f32::INFINITY, f32::min);
    let longest_us = samples
        .iter()
        .map(|sample| sample.queue_us)
        .fold(0.0, f32::max);
    let is_dry = |queue_us: f32| queue_us < longest_us * DRY;
    let dry = samples.iter().filter(|sample| is_dry(sample.queue_us));
    let dry_share = dry.clone().map(|sample| sample.bytes).sum::<u64>() as f32 / total as f32;
    let dry_factor = (dry.clone().map(|sample| sample.factor))
        .reduce(|sum, factor| sum + factor)
        .map(|sum| sum / dry.count() as f32);

    for sample in samples.iter_mut() {
        let burst_us = burst_us(sample);
        let Sample {
            queue_us,
            factor,
            trim,
            ..
        } = sample;
        let is_backed_up = *queue_us > shortest_us / DRY + noise_us && !is_dry(*queue_us);
        trim.run = if is_backed_up {
            trim.run.saturating_add(1)
        } else {
            0
        };
        let for_the_dry = if trim.run > 0 {
            FIRST_CUT * dry_share * f32::from(trim.run - 1).exp2()
        } else {
            0.0
        };

        // Where a switch's buffer holds the queue, none runs dry. The term for growth damps the
        // loop.
        let excess_us = (*queue_us - shortest_us - burst_us - noise_us).max(0.0);
        let growth_us = excess_us - std::mem::replace(&mut trim.excess_us, excess_us);
        let to_level = if excess_us > 0.0 {
            LEVELLING * (excess_us + growth_us) / span_us
        } else {
            0.0
        };

        let cut = for_the_dry.max(to_level).min(LARGEST_CUT);
        let change = match cut {
            cut if cut > 0.0 => -cut,
            _ if longest_us < SLACK * noise_us => RETURN,
            _ if *factor > NEAR => DRIFT,
            _ => 0.0,
        };
        let wanted = (*factor * (1.0 + change)).min(1.0);
        // The queues show a cut late, so a growing one overshoots, and shares can swing to and fro
        // for ever. The speeds are usually right, so a cut that reaches their shares starts anew.
        match dry_factor {
            Some(level) if wanted < level && level < *factor => (*factor, trim.run) = (level, 0),
            _ => *factor = wanted,
        }
    }
    normalize(samples);
}

/// Makes the largest factor 1, and sends the paths that are not worth keeping to their rest.
fn normalize(samples: &mut [Sample]) {
    let factors = samples.iter().map(|sample| sample.factor);
    let largest = factors.fold(0.0, f32::max);
    let (mut slow_bytes, mut total) = (0, 0);
    for sample in samples.iter_mut() {
        sample.factor /= largest;
        slow_bytes += u64::from(sample.factor < SLOW_FACTOR) * sample.bytes;
        total += sample.bytes;
    }
    let add_little = (slow_bytes as f32) < SLIGHT_SHARE * total as f32;
    for Sample { factor, trim, .. } in samples {
        let is_slight = add_little && *factor < SLOW_FACTOR;
        trim.slight = (trim.slight + 1) * u8::from(is_slight);
        if *factor < LEAST_FACTOR || trim.slight == SLIGHT_READINGS {
            (*factor, trim.slight) = (LEAST_FACTOR / 2.0, 0);
        }
    }
}

/// Lets `span` pass for a path that is left out, or that `sat_out` while others carried data.
/// Tells whether that changes its share.
pub fn rest(factor: &mut f32, span: Duration, sat_out: bool) -> bool {
    let before = *factor;
    if before < LEAST_FACTOR || sat_out {
        *factor = (before * span.div_duration_f32(REST).exp2()).min(1.0);
    }
    *factor != before && *factor >= LEAST_FACTOR
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_millis(50);
    const SPEED: Rate = Rate::from_mbps(1000);

    fn sample(mbps: f32, queue_us: f32) -> Sample {
        Sample {
            bytes: (mbps * 1e6 / 8.0 * SPAN.as_secs_f32()) as u64,
            queue_us,
            factor: 1.0,
            trim: Trim::default(),
        }
    }

    /// A sender that keeps 2 ms queued: the path that fills first holds it all, and stalls the
    /// flow. Returns the part of the paths' sum that the flow got in the last second of two.
    fn efficiency(samples: &mut [Sample], capacities: &[f32]) -> f32 {
        let readings = (0..40).map(|_| {
            let room = |(sample, capacity): (&Sample, &f32)| capacity / sample.factor;
            let scale = samples
                .iter()
                .zip(capacities)
                .map(room)
                .fold(f32::INFINITY, f32::min);
            for (old, capacity) in samples.iter_mut().zip(capacities) {
                let rate = scale * old.factor;
                *old = Sample {
                    factor: old.factor,
                    trim: old.trim,
                    ..sample(rate, 2000.0 * (rate / capacity).powi(20))
                };
            }
            let total: f32 = samples.iter().map(|sample| scale * sample.factor).sum();
            adjust(samples, SPAN, SPEED);
            total / capacities.iter().sum::<f32>()
        });
        readings.skip(20).sum::<f32>() / 20.0
    }

    #[test]
    fn shares_follow_the_real_rates_down_and_up_again() {
        let mut samples = [sample(0.0, 0.0); 3];
        for capacities in [
            [1000.0, 1000.0, 100.0],
            [1000.0, 1000.0, 1000.0],
            [2500.0, 1000.0, 100.0],
        ] {
            let efficiency = efficiency(&mut samples, &capacities);
            assert!(efficiency > 0.95, "{efficiency} of {capacities:?}");
        }
    }

    #[test]
    fn a_slow_path_that_takes_longer_over_each_burst_keeps_its_share() {
        let mut samples = [sample(900.0, 2000.0), sample(100.0, 5000.0)];
        adjust(&mut samples, SPAN, SPEED);
        assert_eq!(samples.map(|sample| sample.factor), [1.0, 1.0]);
    }

    #[test]
    fn the_longer_of_two_standing_queues_is_cut() {
        let mut samples = [sample(1000.0, 20_000.0), sample(1000.0, 30_000.0)];
        adjust(&mut samples, SPAN, SPEED);
        assert!(
            samples[0].factor == 1.0 && (0.8..0.98).contains(&samples[1].factor),
            "{samples:?}"
        );
    }

    #[test]
    fn a_path_that_cannot_carry_a_trickle_rests_and_is_tried_again() {
        let mut samples = [sample(600.0, 10.0), sample(10.0, 50_000.0)];
        samples[1].factor = LEAST_FACTOR;
        adjust(&mut samples, SPAN, SPEED);
        let readings = (1..1000).find(|_| rest(&mut samples[1].factor, SPAN, false));
        assert!((139..=141).contains(&readings.unwrap()), "{readings:?}");
    }

    #[test]
    fn a_slow_path_rests_only_if_it_goes_on_adding_little() {
        let factor_after = |readings, slow_mbps| {
            let mut samples = [sample(2500.0, 500.0), sample(slow_mbps, 600.0)];
            samples[1].factor = 0.05;
            (0..readings).for_each(|_| adjust(&mut samples, SPAN, SPEED));
            samples[1].factor
        };
        assert!(factor_after(SLIGHT_READINGS, 90.0) < LEAST_FACTOR);
        assert_eq!(factor_after(SLIGHT_READINGS - 1, 90.0), 0.05);
        assert_eq!(factor_after(100, 160.0), 0.05);
    }

    #[test]
    fn a_path_that_measured_slow_regains_its_share_only_while_it_sits_out() {
        let mut factor = 0.25;
        assert!(!rest(&mut factor, REST, false));
        assert!(rest(&mut factor, REST, true));
        assert_eq!(factor, 0.5);
        rest(&mut factor, REST * 5, true);
        assert_eq!(factor, 1.0);
    }

    #[test]
    fn shares_return_to_the_speeds_while_no_path_is_the_limit() {
        let mut samples = [sample(5000.0, 30.0), sample(1000.0, 60.0)];
        samples[1].factor = 0.2;
        for _ in 0..100 {
            adjust(&mut samples, SPAN, SPEED);
        }
        assert_eq!(samples.map(|sample| sample.factor), [1.0, 1.0]);
    }

    #[test]
    fn a_queue_of_three_frames_is_noise_on_a_slow_link_only() {
        let factor_on = |speed| {
            let mut samples = [sample(5.0, 100.0), sample(5.0, 7200.0)];
            adjust(&mut samples, SPAN, speed);
            samples[1].factor
        };
        assert_eq!(factor_on(Rate::from_mbps(5)), 1.0);
        assert!(factor_on(SPEED) < 1.0);
    }

    #[test]
    fn a_growing_cut_stops_at_the_shares_of_the_speeds_and_starts_anew() {
        let mut samples = [sample(90.0, 70.0), sample(100.0, 5000.0)];
        samples[0].factor = 0.9;
        let ratios = [(); 5].map(|()| {
            adjust(&mut samples, SPAN, SPEED);
            samples[1].factor / samples[0].factor
        });
        assert!(ratios[0] > 1.05 && ratios[4] < 1.0, "{ratios:?}");
        assert!(ratios.iter().all(|&ratio| ratio > 0.98), "{ratios:?}");
        // The other path drifts up in the same reading.
        let stops = ratios[2] > 1.0 && (ratios[3] - 1.0).abs() <= DRIFT;
        assert!(stops, "{ratios:?}");
    }

    #[test]
    fn a_trickle_of_traffic_teaches_nothing() {
        let mut samples = [sample(0.1, 10.0), sample(0.1, 9000.0)];
        adjust(&mut samples, SPAN, SPEED);
        assert_eq!(samples.map(|sample| sample.factor), [1.0, 1.0]);
    }
}
