//! A peer as status shows it.

use braid_diagnosis::Outcome;
use braid_maps::{Rank, limits};

use super::{Standing, peer_rail_name, rail_name, reason};
use crate::balance::Share;
use crate::forwarding::{PathId, PathReading};
use crate::health::load::Load;
use crate::health::path::WatchedPath;
use crate::health::{Condition, Local, Peer};
use crate::snapshot::{self, State};

impl Peer {
    /// `peers` are all of the node's. `shares` are in the order of the paths, and `readings` by
    /// slot.
    pub(in crate::health) fn describe<'a>(
        &self,
        local: &Local,
        peers: impl Iterator<Item = &'a Peer> + Clone,
        shares: &[Share],
        load: Option<&Load>,
        readings: &[Option<PathReading>],
    ) -> snapshot::Peer {
        let up = || {
            self.paths
                .iter()
                .filter(|path| path.is_up() && path.delay.is_known())
        };
        let quickest_us = up()
            .map(|path| path.delay.smoothed_us())
            .fold(f32::INFINITY, f32::min);
        let describe = |(path, share): (&WatchedPath, &Share)| {
            let reading = readings
                .get(usize::from(path.slot))
                .copied()
                .flatten()
                .unwrap_or_default();
            let carried = load.and_then(|load| load.carried(path.id));
            snapshot::Path {
                rail: rail_name(local, path.id),
                vlan: path.id.vlan,
                peer_rail: peer_rail_name(self, path.id),
                state: Standing::of(local, self, path).state(),
                reason: reason(local, self, path)
                    .or_else(|| share.left_out.map(|why| why.to_string()))
                    .or_else(|| (share.plan.rank == Rank::Spare).then(|| "spare".into())),
                share: share.fraction.into(),
                rate_bps: carried
                    .filter(|_| share.is_corrected)
                    .unwrap_or(share.plan.rate)
                    .bps(),
                rtt_us: rounded(path.delay.smoothed_us()),
                skew_us: if path.is_up() {
                    rounded(((path.delay.smoothed_us() - quickest_us) / 2.0).max(0.0))
                } else {
                    0.0
                },
                loss: if path.is_up() {
                    path.loss().ratio.into()
                } else {
                    1.0
                },
                mtu: path
                    .mtu
                    .shortfall(self.wanted_mtu(local))
                    .unwrap_or(self.wanted_mtu(local))
                    .into(),
                tx_bytes: reading.tx_bytes,
                reordered: reading.reordered.into(),
            }
        };
        let mut paths: Vec<_> = self.paths.iter().zip(shares).map(describe).collect();
        paths.sort_by(|a, b| (&a.rail, a.vlan, &a.peer_rail).cmp(&(&b.rail, b.vlan, &b.peer_rail)));
        let reason = trouble(&paths).or_else(|| {
            let mut missing = self.missing_paths(local, peers).into_iter();
            let (id, _) = missing.find(|&(_, outcome)| outcome == Outcome::Absent)?;
            Some(self.why_missing(local, id))
        });
        let state = if !self.is_reachable() {
            State::Down
        } else if reason.is_some() {
            State::Degraded
        } else {
            State::Up
        };
        snapshot::Peer {
            name: self.name(),
            mac: self.mac,
            state,
            reason,
            mtu: self.profile.mtu.into(),
            addresses: self.label.addresses().collect(),
            shared_part: self.shared_part(local),
            paths,
        }
    }

    fn why_missing(&self, local: &Local, id: PathId) -> String {
        let why = match (self.profile.rail(id.peer_rail), id.vlan) {
            (Some(rail), _) if rail.condition == Condition::NoCarrier => "has no carrier".into(),
            (_, Some(vlan)) => format!("has never been heard in VLAN {vlan}"),
            _ => "has never been heard".into(),
        };
        let (ours, theirs) = (rail_name(local, id), peer_rail_name(self, id));
        format!("no path on {ours}: the peer's {theirs} {why}")
    }
}

fn trouble(paths: &[snapshot::Path]) -> Option<String> {
    let bad = paths.iter().filter(|path| path.state != State::Up);
    let cause = |path: &snapshot::Path| {
        format!(
            "{}: {}",
            path.rail,
            path.reason.as_deref().unwrap_or_default()
        )
    };
    let mut causes: Vec<_> = bad.map(cause).collect();
    causes.dedup();
    causes.truncate(limits::RAILS);
    (!causes.is_empty()).then(|| causes.join("; "))
}

fn rounded(microseconds: f32) -> f64 {
    (f64::from(microseconds) * 10.0).round() / 10.0
}
