//! Puts the state of paths and peers into words, for events and for status.

mod events;
mod spares;
mod status;
pub mod warnings;

use std::time::Duration;

pub use self::events::{Flip, note_changes, note_silently};
use super::liveness::Cause;
use super::path::WatchedPath;
use super::{Local, Peer};
use crate::forwarding::PathId;
use crate::snapshot::State;

/// A path's state, with as much of the reason as makes a change worth an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Up,
    Lossy,
    /// It does not pass frames of the full size.
    Narrow,
    /// Its round trip is far longer than another path's.
    Slow,
    Drained,
    Down,
}

impl Standing {
    pub fn of(local: &Local, peer: &Peer, path: &WatchedPath) -> Self {
        if !path.is_up() {
            Self::Down
        } else if peer.is_drained(local, path) {
            Self::Drained
        } else if path.mtu.shortfall(peer.wanted_mtu(local)).is_some() {
            Self::Narrow
        } else if path.loss().is_lossy() {
            Self::Lossy
        } else if peer.is_far_behind(path) {
            Self::Slow
        } else {
            Self::Up
        }
    }

    fn state(self) -> State {
        match self {
            Self::Up => State::Up,
            Self::Lossy | Self::Narrow | Self::Slow => State::Degraded,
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
    peer.profile.rail(id.peer_rail).map_or_else(
        || format!("rail {}", id.peer_rail),
        |rail| rail.device.to_string(),
    )
}

/// Why a path is not up.
fn reason(local: &Local, peer: &Peer, path: &WatchedPath) -> Option<String> {
    let wanted = peer.wanted_mtu(local);
    let hold =
        || humantime::format_duration(Duration::from_secs(path.liveness.hold().as_secs() + 1));
    Some(
        match (Standing::of(local, peer, path), path.liveness.down()) {
            (Standing::Up, _) => return None,
            (Standing::Lossy, _) => format!("loses {:.1}% of frames", path.loss().ratio * 100.0),
            (Standing::Narrow, _) => format!(
                "passes an MTU of {} only, not {wanted}",
                path.mtu.found().unwrap_or(0)
            ),
            (Standing::Slow, _) => format!(
                "takes {} ms there and back, far longer than another path",
                path.delay.smoothed().as_millis()
            ),
            (Standing::Drained, _) if path.drained_at_peer => "drained at the peer".into(),
            (Standing::Drained, _) => "drained".into(),
            (_, Some(Cause::NoCarrier)) => format!("{} has no carrier", rail_name(local, path.id)),
            (_, Some(Cause::NoCarrierAtPeer)) => format!(
                "the peer's {} has no carrier",
                peer_rail_name(peer, path.id)
            ),
            (_, Some(Cause::DropsData)) => {
                "answers probes but drops IP packets: look for a firewall or an ACL".into()
            }
            (_, Some(Cause::Loop)) => format!(
                "the network on {} has a loop: broadcasts come back in a storm",
                rail_name(local, path.id)
            ),
            (_, Some(Cause::Stuck)) if !path.liveness.is_answering() => format!(
                "{} has carrier, but has stopped sending",
                rail_name(local, path.id)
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
