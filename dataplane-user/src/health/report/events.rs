//! An event for each change of a path or a peer.

use braid_maps::Lane;

use super::{Standing, peer_rail_name, rail_name, reason};
use crate::health::{Local, Peer};
use crate::snapshot::{Event, State};

/// A path on this lane has gone up or down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flip {
    pub lane: Lane,
    pub is_up: bool,
}

/// Takes the present standings as known, without events.
pub fn note_silently(local: &Local, peer: &mut Peer) {
    for index in 0..peer.paths.len() {
        peer.paths[index].reported = Some(Standing::of(local, peer, &peer.paths[index]));
    }
}

/// Returns an event for each path whose standing has changed, and those that went up or down.
/// A new path that simply works gets none: its peer's arrival has one.
pub fn note_changes(local: &Local, peer: &mut Peer) -> (Vec<Event>, Vec<Flip>) {
    let works =
        |standing: Option<Standing>| standing.is_some_and(|standing| standing != Standing::Down);
    let was_known = peer.paths.iter().any(|path| path.reported.is_some());
    let was_reachable = peer.paths.iter().any(|path| works(path.reported));
    let (mut events, mut flips) = (Vec::new(), Vec::new());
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
            Some(Standing::Slow) => Some("no longer slow"),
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
            flips.push(Flip {
                lane: path.id.lane(),
                is_up: path.is_up(),
            });
        }
        peer.paths[index].reported = Some(standing);
    }
    let (state, cause) = match (was_known, was_reachable, peer.is_reachable()) {
        (false, _, true) => (State::Up, "found by its hellos"),
        (true, false, true) => (State::Up, "reachable again"),
        (true, true, false) => (State::Down, "every path is down"),
        _ => return (events, flips),
    };
    events.push(Event {
        peer: Some(peer.name()),
        state: Some(state),
        cause: cause.into(),
        ..Event::default()
    });
    (events, flips)
}
