//! A stand-in for the kernel programs' maps: it keeps what the daemon writes, and counts a stream
//! to each peer as the plans would divide it.

use std::collections::{BTreeMap, VecDeque};

use braid_maps::{Alias, Channel, Inlet, Mac, Pair, Sighting, Traffic, limits};

use crate::forwarding::{Forwarding, PathId, PathReading};
use crate::health::Counters;

/// What a stream sends in a tick: 120 Mb/s.
const SEGMENTS: f64 = 500.0;
const SEGMENT_BYTES: u64 = 1500;
const ROUNDS_OF_PROBES: u16 = 10;
const BASE_RTT_US: u32 = 50;

/// What a path does to the frames that it is given.
#[derive(Clone, Copy)]
pub struct Fate {
    pub loss: f64,
    pub queue_us: u32,
}

#[derive(Default)]
pub struct Programs {
    pub peers: BTreeMap<Mac, Forwarding>,
    /// The peers in use that the daemon has yet to hear of.
    pub reports: Vec<Mac>,
    pub sightings: VecDeque<Sighting>,
    pub channels: BTreeMap<Pair, Channel>,
    pub inlets: BTreeMap<Alias, Inlet>,
    readings: BTreeMap<Mac, Vec<Option<PathReading>>>,
    generation: u32,
}

impl Programs {
    /// Counts one tick's traffic to every peer. `fate` is `None` for a path that is cut.
    pub fn carry(&mut self, fate: impl Fn(Mac, PathId) -> Option<Fate>) {
        self.reports = self.peers.keys().copied().collect();
        for (&mac, Forwarding { paths, .. }) in &self.peers {
            let readings = self.readings.entry(mac).or_default();
            readings.resize(limits::PATHS, None);
            let rates = paths
                .iter()
                .map(|plan| f64::from(plan.in_use) * plan.rate.bps() as f64);
            let total = rates.clone().sum::<f64>().max(1.0);
            for (plan, rate) in paths.iter().zip(rates) {
                let reading = readings[usize::from(plan.slot)].get_or_insert(PathReading {
                    generation: self.generation,
                    // Nothing says where this starts.
                    missing: self.generation * 50,
                    ..PathReading::default()
                });
                let fate = fate(mac, plan.id);
                reading.waiting = fate.is_none();
                let Some(Fate { loss, queue_us }) = fate else {
                    continue;
                };
                let segments = (SEGMENTS * rate / total).ceil() as u32;
                let lost_by = |sent: u32| (f64::from(sent) * loss) as u32;
                reading.missing += lost_by(reading.covered + segments) - lost_by(reading.covered);
                reading.tx_bytes += u64::from(segments) * SEGMENT_BYTES;
                reading.tx_segments += segments;
                reading.covered = reading.tx_segments;
                reading.answers = reading.answers.wrapping_add(ROUNDS_OF_PROBES);
                reading.rtt_us = BASE_RTT_US + queue_us;
                reading.transit_us = BASE_RTT_US / 2 + queue_us;
            }
        }
    }

    /// Counts segments as missing on the path in `slot` of every peer, or as found again.
    pub fn miss(&mut self, slot: usize, segments: i32) {
        let paths = self.readings.values_mut();
        for reading in paths.filter_map(|readings| readings[slot].as_mut()) {
            reading.missing = reading.missing.wrapping_add_signed(segments);
        }
    }

    /// Drops all counters, as an idle spell does.
    pub fn drop_counters(&mut self) {
        self.readings.clear();
        self.generation += 1;
    }
}

impl Counters for Programs {
    fn plain_sent(&self) -> Option<u64> {
        None
    }

    fn next_active(&mut self) -> Option<Mac> {
        self.reports.pop()
    }

    fn readings(&self, peer: Mac) -> Vec<Option<PathReading>> {
        self.readings.get(&peer).cloned().unwrap_or_default()
    }

    fn traffic(&self, _: u8) -> Option<Traffic> {
        Some(Traffic::default())
    }

    fn next_sighting(&mut self) -> Option<Sighting> {
        self.sightings.pop_front()
    }
}
