//! Throughput, from the differences of byte counters.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use braid_maps::{Mac, Rate};

use crate::snapshot::{Path, Peer, Snapshot};

/// More than a graph on the widest terminal shows.
const SAMPLES: usize = 512;

/// Sent and received, newest first.
pub type Graphs = [VecDeque<Rate>; 2];

pub struct History {
    pub snapshot: Snapshot,
    pub rails: BTreeMap<String, Graphs>,
    time: Instant,
    /// The paths of the sample before, and how long before it was.
    earlier: HashMap<Mac, Vec<Path>>,
    elapsed: Duration,
}

impl History {
    pub fn new(snapshot: Snapshot, time: Instant) -> Self {
        Self {
            snapshot,
            rails: BTreeMap::new(),
            time,
            earlier: HashMap::new(),
            elapsed: Duration::ZERO,
        }
    }

    pub fn record(&mut self, snapshot: Snapshot, time: Instant) {
        let earlier = std::mem::replace(&mut self.snapshot, snapshot);
        self.elapsed = time - std::mem::replace(&mut self.time, time);
        self.earlier = earlier
            .peers
            .into_iter()
            .map(|peer| (peer.mac, peer.paths))
            .collect();

        let mut known = std::mem::take(&mut self.rails);
        for rail in &self.snapshot.rails {
            let before = earlier
                .rails
                .iter()
                .find(|it| it.device == rail.device)
                .unwrap_or(rail);
            let counts = [
                (before.tx_bytes, rail.tx_bytes),
                (before.rx_bytes, rail.rx_bytes),
            ];
            let mut graphs = known.remove(&rail.device).unwrap_or_default();
            for (graph, (before, now)) in graphs.iter_mut().zip(counts) {
                graph.push_front(self.rate(now.saturating_sub(before)));
                graph.truncate(SAMPLES);
            }
            self.rails.insert(rail.device.clone(), graphs);
        }
    }

    /// What went over these paths of `peer` between the last two samples.
    pub fn sent(&self, peer: &Peer, paths: &[Path]) -> Rate {
        let earlier = self.earlier.get(&peer.mac).map_or(&[][..], Vec::as_slice);
        let bytes = paths.iter().filter_map(|path| {
            let same = |it: &&Path| {
                (&it.rail, it.vlan, &it.peer_rail) == (&path.rail, path.vlan, &path.peer_rail)
            };
            path.tx_bytes
                .checked_sub(earlier.iter().find(same)?.tx_bytes)
        });
        self.rate(bytes.sum())
    }

    fn rate(&self, bytes: u64) -> Rate {
        let bps = (u128::from(bytes) * 8_000_000).checked_div(self.elapsed.as_micros());
        Rate::from_bps(bps.unwrap_or(0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::cluster;

    #[test]
    fn rates_are_counter_differences_and_a_reset_is_no_spike() {
        let sample = |bytes| {
            let mut snapshot = cluster(1, 2, 0);
            snapshot.rails[1].tx_bytes = bytes;
            snapshot.peers[0].paths[1].tx_bytes = bytes;
            snapshot
        };
        let sent = |history: &History| {
            let peer = &history.snapshot.peers[0];
            [history.rails["eth2"][0][0], history.sent(peer, &peer.paths)]
        };
        let start = Instant::now();
        let mut history = History::new(sample(5_000_000), start);
        history.record(sample(30_000_000), start + Duration::from_secs(2));
        assert_eq!(sent(&history), [Rate::from_mbps(100); 2]);
        history.record(sample(1000), start + Duration::from_secs(3));
        assert_eq!(sent(&history), [Rate::default(); 2]);
    }
}
