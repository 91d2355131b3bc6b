//! Corrects the shares by what the paths really carry.
//!
//! A path that is given too much builds a queue while the others run dry, so that its bursts arrive
//! last. Its share is cut until the queues are level, and creeps back up while they stay so. This
//! needs no absolute rate, and works alike for a wrong speed, a busy uplink and a slow port.

use std::time::Duration;

const BURST_BYTES: f32 = 65_536.0;
/// Less traffic than this between readings builds no queue to learn from.
const LOADED_BYTES: u64 = 16_384;
/// Queues that differ by less than a burst's time plus this are level.
const LEVEL_US: f32 = 250.0;
const WIDEST_LEVEL_US: f32 = 20_000.0;
/// A path keeps a trickle, so that it shows when it has recovered.
const LEAST_FACTOR: f32 = 1.0 / 64.0;
/// A step starts small, so that noise costs little, and doubles while it goes the same way.
const FIRST_CUT: f32 = 0.01;
const LARGEST_CUT: f32 = 0.4;
const FIRST_RISE: f32 = 0.002;
const LARGEST_RISE: f32 = 0.25;
const READINGS_TO_DOUBLE_RISE: f32 = 2.5;

/// What is remembered of a path between readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trim {
    excess_us: f32,
    /// Readings in a row with a queue that stood out (positive), or without one (negative).
    run: i16,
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

/// Updates each sample's factor and trim. `span` is the time since the last reading.
pub fn adjust(samples: &mut [Sample], span: Duration) {
    if samples.len() < 2 || samples.iter().map(|sample| sample.bytes).sum::<u64>() < LOADED_BYTES {
        return;
    }
    let span_us = span.as_secs_f32() * 1e6;
    let shortest_us = samples
        .iter()
        .map(|sample| sample.queue_us)
        .fold(f32::INFINITY, f32::min);
    for Sample {
        bytes,
        queue_us,
        factor,
        trim,
    } in samples.iter_mut()
    {
        let burst_us = BURST_BYTES / (*bytes).max(1) as f32 * span_us;
        let excess_us = *queue_us - shortest_us - (burst_us + LEVEL_US).min(WIDEST_LEVEL_US);
        let growth = (excess_us.max(0.0) - trim.excess_us) / span_us;
        trim.excess_us = excess_us.max(0.0);
        if excess_us <= 0.0 {
            trim.run = trim.run.min(0).saturating_sub(1);
            *factor *= 1.0
                + (FIRST_RISE * (f32::from(-trim.run) / READINGS_TO_DOUBLE_RISE).exp2())
                    .min(LARGEST_RISE);
        } else if growth > -0.1 * excess_us / span_us {
            trim.run = trim.run.max(0).saturating_add(1);
            // A queue that grows tells by how much the share is too large.
            let step = (FIRST_CUT * f32::from(trim.run - 1).exp2()).max(if trim.run > 1 {
                growth
            } else {
                0.0
            });
            *factor *= 1.0 - step.min(LARGEST_CUT);
        } else {
            // The queue is draining, so the last cut was enough.
            trim.run = 0;
        }
        *factor = factor.min(1.0);
    }
    let largest = samples
        .iter()
        .map(|sample| sample.factor)
        .fold(0.0, f32::max);
    for sample in samples {
        sample.factor = (sample.factor / largest).max(LEAST_FACTOR);
    }
}
