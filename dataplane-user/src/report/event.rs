//! An event as one line, for `braid events` and the daemon's log.

use std::fmt;

use super::text::printable;
use crate::snapshot::{Event, State};

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Up => "up",
            Self::Degraded => "degraded",
            Self::Drained => "drained",
            Self::Down => "down",
        })
    }
}

/// Without the time, which a log adds by itself.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = Vec::new();
        match (&self.peer, &self.rail) {
            (Some(peer), Some(rail)) => words.push(format!("path {rail} -> {peer}")),
            (Some(peer), None) => words.push(format!("peer {peer}")),
            (None, Some(rail)) => words.push(format!("rail {rail}")),
            (None, None) => {}
        }
        words.extend(self.peer_rail.clone());
        words.extend(self.vlan.map(|vlan| format!("VLAN {vlan}")));
        words.extend(self.state.map(|state| format!("is {state}")));
        let parts = [words.join(" "), self.cause.clone()];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        f.write_str(&printable(&parts.join(": ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_names_what_changed_on_one_line() {
        let mut event = Event {
            cause: "config applied".into(),
            ..Event::default()
        };
        assert_eq!(event.to_string(), "config applied");
        (event.state, event.cause) = (Some(State::Down), "no carrier".into());
        event.rail = Some("eth1".into());
        assert_eq!(event.to_string(), "rail eth1 is down: no carrier");
        (event.peer, event.peer_rail) = (Some("n2\n".into()), Some("eth2".into()));
        event.vlan = braid_maps::VlanId::new(101);
        assert_eq!(
            event.to_string(),
            r"path eth1 -> n2\n eth2 VLAN 101 is down: no carrier"
        );
    }
}
