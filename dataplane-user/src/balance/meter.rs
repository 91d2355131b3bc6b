//! From the kernel's running counters to what each path did since the last reading.

use super::Candidate;
use crate::forwarding::{PathId, PathReading};

/// What one path did since the last reading.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub id: PathId,
    pub bytes: u64,
    pub has_received: bool,
    /// Sent, received or still under way, whichever are most.
    pub segments: u32,
    /// The segments whose fate has become known, and how many of them were lost. That is negative
    /// when frames have arrived that a probe had overtaken.
    pub covered: u32,
    pub lost: i32,
    /// To the kernel's probes.
    pub answers: u32,
    pub is_waiting: bool,
    pub rtt_us: f32,
    /// On the way to the peer. `None` unless the path is up and carried data.
    pub queue_us: Option<f32>,
}

#[derive(Default)]
pub struct Meter {
    previous: Vec<(PathId, PathReading)>,
}

impl Meter {
    /// Returns a sample for each path that the kernel has counters for. `readings` are by slot.
    /// The first of a generation is only a start, and shows no traffic.
    pub fn read(&mut self, paths: &[Candidate], readings: &[Option<PathReading>]) -> Vec<Sample> {
        let previous = std::mem::take(&mut self.previous);
        let (mut samples, mut carriers) = (Vec::new(), Vec::new());
        // Until a path is proven, its slot may hold another's counters.
        for path in paths.iter().filter(|path| path.is_proven) {
            let Some(&Some(new)) = readings.get(usize::from(path.slot)) else {
                continue;
            };
            let old = (previous.iter())
                .find(|(id, old)| *id == path.id && old.generation == new.generation)
                .map_or(new, |&(_, old)| old);
            let sample = difference(path.id, &old, &new);
            if !path.is_down && (sample.bytes > 0 || sample.covered > 0) && new.rtt_us != 0 {
                carriers.push(Carrier {
                    place: samples.len(),
                    base_us: path.base_rtt_us.unwrap_or(0.0),
                    reading: new,
                });
            }
            samples.push(sample);
            self.previous.push((path.id, new));
        }
        estimate_queues(&carriers, &mut samples);
        samples
    }

    pub fn bytes(&self) -> usize {
        self.previous.capacity() * size_of::<(PathId, PathReading)>()
    }
}

fn difference(id: PathId, old: &PathReading, new: &PathReading) -> Sample {
    let growth = |of: fn(&PathReading) -> u32| of(new).wrapping_sub(of(old));
    let under_way = new.tx_segments.wrapping_sub(new.covered);
    Sample {
        id,
        bytes: new.tx_bytes.saturating_sub(old.tx_bytes),
        has_received: growth(|it| it.rx_segments) != 0,
        segments: growth(|it| it.tx_segments)
            .max(growth(|it| it.rx_segments))
            .max(under_way),
        covered: growth(|it| it.covered),
        lost: growth(|it| it.missing) as i32,
        answers: new.answers.wrapping_sub(old.answers).into(),
        is_waiting: new.waiting,
        rtt_us: new.rtt_us as f32,
        queue_us: None,
    }
}

/// A path that carried data.
struct Carrier {
    /// Among the samples.
    place: usize,
    base_us: f32,
    reading: PathReading,
}

/// The round trip bounds a path's queue, but includes the queue on the way back, which is the
/// peer's business. The transit times leave that out, but they are known only relative to each
/// other, and take half of the base delay for granted.
fn estimate_queues(carriers: &[Carrier], samples: &mut [Sample]) {
    let round_trip = |it: &Carrier| (it.reading.rtt_us as f32 - it.base_us).max(0.0);
    let transit = |it: &Carrier| {
        let later = it
            .reading
            .transit_us
            .wrapping_sub(carriers[0].reading.transit_us);
        later as i32 as f32 - it.base_us / 2.0
    };
    let Some(quickest) = carriers
        .iter()
        .min_by(|a, b| transit(a).total_cmp(&transit(b)))
    else {
        return;
    };
    for carrier in carriers {
        let one_way = round_trip(quickest) + transit(carrier) - transit(quickest);
        samples[carrier.place].queue_us = Some(round_trip(carrier).min(one_way));
    }
}
