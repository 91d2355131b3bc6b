//! Puts the state of paths and peers into words, for events and for status.

use std::time::Duration;

use braid_maps::{Mac, PathState, Rank, limits};

use super::liveness::Cause;
use super::path::{Path, PathId};
use super::{Condition, Local, Moment, Network, Peer};
use crate::balance::Share;
use crate::snapshot::{self, Event, State};

/// How long a warning outlives the last sign of its cause, in hello periods.
const WARNING_PERIODS: u32 = 5;

/// A path's state, with as much of the reason as makes a change worth an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Up,
    Lossy,
    /// It does not pass frames of the full size.
    Narrow,
    Drained,
    Down,
}

impl Standing {
    pub fn of(local: &Local, peer: &Peer, path: &Path) -> Self {
        if !path.is_up() {
            Self::Down
        } else if peer.is_drained(local, path) {
            Self::Drained
        } else if path.mtu.shortfall(peer.wanted_mtu(local)).is_some() {
            Self::Narrow
        } else if path.loss.is_lossy() {
            Self::Lossy
        } else {
            Self::Up
        }
    }

    fn state(self) -> State {
        match self {
            Self::Up => State::Up,
            Self::Lossy | Self::Narrow => State::Degraded,
            Self::Drained => State::Drained,
            Self::Down => State::Down,
        }
    }
}

fn rail_name(local: &Local, id: PathId) -> String {
    local
        .rail(id.rail)
        .map_or_else(String::new, |rail| rail.info.device.to_string())
}

fn peer_rail_name(peer: &Peer, id: PathId) -> String {
    peer.hello.rail(id.peer_rail).map_or_else(
        || format!("rail {}", id.peer_rail),
        |rail| rail.device.to_string(),
    )
}

/// Why a path is not up.
fn reason(local: &Local, peer: &Peer, path: &Path) -> Option<String> {
    let wanted = peer.wanted_mtu(local);
    let hold =
        || humantime::format_duration(Duration::from_secs(path.liveness.hold().as_secs() + 1));
    Some(
        match (Standing::of(local, peer, path), path.liveness.down()) {
            (Standing::Up, _) => return None,
            (Standing::Lossy, _) => format!("loses {:.1}% of frames", path.loss.ratio * 100.0),
            (Standing::Narrow, _) => format!(
                "passes an MTU of {} only, not {wanted}",
                path.mtu.found().unwrap_or(0)
            ),
            (Standing::Drained, _) if path.drained_at_peer => "drained at the peer".into(),
            (Standing::Drained, _) => "drained".into(),
            (_, Some(Cause::NoCarrier)) => format!("{} has no carrier", rail_name(local, path.id)),
            (_, Some(Cause::NoCarrierAtPeer)) => format!(
                "the peer's {} has no carrier",
                peer_rail_name(peer, path.id)
            ),
            (_, Some(Cause::New)) if path.liveness.is_unsettled() => {
                "new, and still being checked".into()
            }
            (_, Some(Cause::New)) => "hellos come in, but probes get no answer".into(),
            (_, Some(Cause::Flapping)) => format!(
                "flapping: held down until it has been steady for {}",
                hold()
            ),
            _ if path.liveness.is_answering() => format!(
                "answers again: held down until it has been steady for {}",
                hold()
            ),
            _ => "no answer to probes".into(),
        },
    )
}

/// Takes the present standings as known, without events.
pub fn note_silently(local: &Local, peer: &mut Peer) {
    for index in 0..peer.paths.len() {
        peer.paths[index].reported = Some(Standing::of(local, peer, &peer.paths[index]));
    }
}

/// Adds an event for each path whose standing has changed, and returns those that went up or down.
/// A new path that simply works gets none: its peer's arrival has one.
pub fn note_changes(
    local: &Local,
    peer: &mut Peer,
    events: &mut Vec<Event>,
) -> Vec<(PathId, bool)> {
    let works =
        |standing: Option<Standing>| standing.is_some_and(|standing| standing != Standing::Down);
    let was_known = peer.paths.iter().any(|path| path.reported.is_some());
    let was_reachable = peer.paths.iter().any(|path| works(path.reported));
    let mut flips = Vec::new();
    for index in 0..peer.paths.len() {
        let path = &peer.paths[index];
        let standing = Standing::of(local, peer, path);
        if path.is_new() || path.reported == Some(standing) {
            continue;
        }
        let recovery = match path.reported {
            None => None,
            Some(Standing::Down) => Some("answers probes again"),
            Some(Standing::Drained) => Some("no longer drained"),
            Some(Standing::Narrow) => Some("passes full-size frames again"),
            Some(Standing::Lossy | Standing::Up) => Some("no longer loses frames"),
        };
        if let Some(cause) = reason(local, peer, path).or(recovery.map(String::from)) {
            let (rail, peer_rail) = (
                Some(rail_name(local, path.id)),
                Some(peer_rail_name(peer, path.id)),
            );
            events.push(Event {
                time_ms: 0,
                peer: Some(peer.name()),
                rail,
                vlan: path.id.vlan,
                peer_rail,
                state: Some(standing.state()),
                cause,
            });
        }
        if works(path.reported) != path.is_up() {
            flips.push((path.id, path.is_up()));
        }
        peer.paths[index].reported = Some(standing);
    }
    let (state, cause) = match (was_known, was_reachable, peer.is_reachable()) {
        (false, _, true) => (State::Up, "found by its hellos"),
        (true, false, true) => (State::Up, "reachable again"),
        (true, true, false) => (State::Down, "every path is down"),
        _ => return flips,
    };
    events.push(Event {
        peer: Some(peer.name()),
        state: Some(state),
        cause: cause.into(),
        ..Event::default()
    });
    flips
}

pub fn clash(name: &str, mac: Mac) -> String {
    format!(
        "MAC clash: node {name:?} also has {mac}, because their NICs have the same MACs; give one of them its own"
    )
}

impl Peer {
    /// `states` is the kernel's view, by slot.
    pub fn describe(&self, local: &Local, states: &[PathState]) -> snapshot::Peer {
        let shares = self.shares(local);
        let up = || {
            self.paths
                .iter()
                .filter(|path| path.is_up() && path.delay.is_known())
        };
        let quickest_us = up()
            .map(|path| path.delay.smoothed_us)
            .fold(f32::INFINITY, f32::min);
        let describe = |(path, share): (&Path, &Share)| {
            let state = states
                .get(usize::from(path.slot))
                .copied()
                .unwrap_or_default();
            let measured = self
                .load
                .as_ref()
                .and_then(|load| load.bytes_per_second(path.slot))
                .filter(|_| path.factor < 0.9);
            snapshot::Path {
                rail: rail_name(local, path.id),
                vlan: path.id.vlan,
                peer_rail: peer_rail_name(self, path.id),
                state: Standing::of(local, self, path).state(),
                reason: reason(local, self, path)
                    .or_else(|| share.left_out.map(|why| why.to_string()))
                    .or_else(|| (share.entry.rank == Rank::Spare as u8).then(|| "spare".into())),
                share: share.fraction.into(),
                rate_bps: measured.map_or(share.rate.bps(), |bytes| (bytes * 8.0) as u64),
                rtt_us: rounded(path.delay.smoothed_us),
                skew_us: if path.is_up() {
                    rounded(((path.delay.smoothed_us - quickest_us) / 2.0).max(0.0))
                } else {
                    0.0
                },
                loss: if path.is_up() {
                    path.loss.ratio.into()
                } else {
                    1.0
                },
                mtu: path
                    .mtu
                    .shortfall(self.wanted_mtu(local))
                    .unwrap_or(self.wanted_mtu(local))
                    .into(),
                tx_bytes: state.tx_bytes,
                reordered: state.reordered.into(),
            }
        };
        let mut paths: Vec<_> = self.paths.iter().zip(&shares).map(describe).collect();
        paths.sort_by(|a, b| (&a.rail, a.vlan, &a.peer_rail).cmp(&(&b.rail, b.vlan, &b.peer_rail)));
        let reason = self.trouble(local, &paths);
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
            mtu: self.hello.mtu.into(),
            addresses: self.hello.addresses.to_vec(),
            paths,
        }
    }

    fn trouble(&self, local: &Local, paths: &[snapshot::Path]) -> Option<String> {
        let bad: Vec<_> = paths
            .iter()
            .filter(|path| path.state != State::Up)
            .collect();
        if !bad.is_empty() {
            let mut causes: Vec<_> = bad
                .iter()
                .map(|path| {
                    format!(
                        "{}: {}",
                        path.rail,
                        path.reason.as_deref().unwrap_or_default()
                    )
                })
                .collect();
            causes.dedup();
            causes.truncate(limits::RAILS);
            return Some(causes.join("; "));
        }
        // A cable that was dead from the start has left no path to be down.
        let ours = local.rails.iter().find(|rail| {
            self.paths
                .iter()
                .all(|path| path.id.rail != rail.info.number)
        })?;
        let theirs = self.hello.rails.iter().find(|rail| {
            self.paths
                .iter()
                .all(|path| path.id.peer_rail != rail.number)
        })?;
        let why = if theirs.condition == Condition::NoCarrier {
            "has no carrier"
        } else {
            "has never been heard"
        };
        Some(format!(
            "no path on {}: the peer's {} {why}",
            ours.info.device, theirs.device
        ))
    }
}

fn rounded(microseconds: f32) -> f64 {
    (f64::from(microseconds) * 10.0).round() / 10.0
}

impl Network {
    pub fn warnings(&self, now: Moment) -> Vec<String> {
        let recent = |at: Moment| now - at < self.periods.hello * WARNING_PERIODS;
        let mut warnings = Vec::new();
        if let Some((at, name)) = &self.clash
            && recent(*at)
        {
            warnings.push(clash(name, self.local.codec.mac));
        }
        if self.full_at.is_some_and(recent) {
            warnings.push(format!("the limit of {} peers is reached: newcomers are served as plain hosts; raise max-peers", self.local.max_peers));
        }
        if let Some(peer) = self
            .peers()
            .find(|peer| peer.has_too_many_paths && peer.paths.len() == limits::PATHS)
        {
            warnings.push(format!("peer {:?} offers more than {} paths, and the rest are refused: list fewer VLANs, or use a plan", peer.name(), limits::PATHS));
        }
        if let Some(plan) = &self.local.plan
            && let Some(peer) = self
                .peers()
                .find(|peer| peer.has_spoken() && plan.peer_ports(&peer.hello.name).is_none())
        {
            warnings.push(format!(
                "peer {:?} is not in the plan, so every VLAN is used towards it: plan again",
                peer.name()
            ));
        }
        warnings
    }
}
