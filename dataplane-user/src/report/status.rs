//! The page that `braid status` prints.

use std::fmt;

use super::table::{self, Table, colour};
use super::text::{self, count, printable};
use super::verdict::{Verdict, worst_first};
use crate::snapshot::{Gateway, Guest, Memory, Path, Peer, Snapshot, State};

/// With more paths than this, the page lists peers instead.
const PATH_ROWS: usize = 32;
const PEER_ROWS: usize = 20;

pub struct Page<'a> {
    pub snapshot: &'a Snapshot,
    /// The peers to list with all their paths. `None` lists what fits on a screen.
    pub chosen: Option<&'a [Peer]>,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snapshot = self.snapshot;
        writeln!(f, "{}", title(snapshot))?;
        let verdict = Verdict::of(snapshot);
        let Verdict { level, summary, .. } = &verdict;
        let style = colour(level.tone()).on_default().bold();
        writeln!(f, "{style}{level}{style:#}: {summary}")?;
        for problem in verdict.lines() {
            writeln!(f, "  - {problem}")?;
        }
        write!(f, "\n{}", table::rails(&snapshot.rails))?;
        self.write_peers(f)?;
        write_gateways(f, &snapshot.gateways)?;
        write_guests(f, &snapshot.guests, self.chosen.is_some())?;

        let drops = snapshot.drops.iter().filter(|&(_, &frames)| frames > 0);
        let drops: Vec<_> = drops
            .map(|(reason, frames)| format!("{reason} {frames}"))
            .collect();
        if !drops.is_empty() {
            writeln!(f, "\nDropped frames: {}", drops.join(", "))?;
        }
        match &snapshot.memory {
            Some(memory) => write_memory(f, memory),
            None => Ok(()),
        }
    }
}

impl Page<'_> {
    fn write_peers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peers = worst_first(self.chosen.unwrap_or(&self.snapshot.peers));
        let sent =
            |_: &Peer, paths: &[Path]| text::bytes(paths.iter().map(|path| path.tx_bytes).sum());
        let paths: usize = peers.iter().map(|peer| peer.paths.len().max(1)).sum();
        if peers.is_empty() {
            return Ok(());
        }
        if self.chosen.is_some() || paths <= PATH_ROWS {
            return write!(f, "\n{}", table::paths(&peers, &sent));
        }
        let (shown, rest) = peers.split_at(PEER_ROWS.min(peers.len()));
        write!(f, "\n{}", table::peers(shown, &sent))?;
        if !rest.is_empty() {
            let more = count(rest.len(), "more peer");
            match rest.iter().filter(|peer| peer.state != State::Up).count() {
                0 => writeln!(f, "... and {more}, all up")?,
                not_up => writeln!(f, "... and {more}, {not_up} of them not up")?,
            }
        }
        writeln!(f, "For paths, add --peer NAME or --all.")
    }
}

pub fn title(snapshot: &Snapshot) -> String {
    let Snapshot {
        name,
        interface,
        mac,
        mtu,
        ..
    } = snapshot;
    let key = if snapshot.authenticated {
        "authenticated"
    } else {
        "no key"
    };
    printable(&format!("{name}: {interface}, {mac}, MTU {mtu}, {key}"))
}

fn write_gateways(f: &mut fmt::Formatter<'_>, gateways: &[Gateway]) -> fmt::Result {
    let mut table = Table::new(&["GATEWAY", "RAIL", "STATE", ">LOSS", "REASON"]);
    for gateway in gateways {
        let mut push = |rail: &str, state: Option<State>, loss: &str, reason: Option<&str>| {
            let word = state.map_or("unchecked".into(), |state| state.to_string());
            let cells = [
                &*gateway.address.to_string(),
                rail,
                &word,
                loss,
                reason.unwrap_or(""),
            ];
            table.push(state.unwrap_or(State::Degraded), &cells.map(String::from));
        };
        if gateway.paths.is_empty() {
            push("", gateway.state, "", gateway.reason.as_deref());
        }
        for path in &gateway.paths {
            let loss = match path.state {
                State::Down => String::new(),
                _ => format!("{:.1}%", path.loss * 100.0),
            };
            let reason = (path.reason.as_deref()).or((!path.in_use).then_some("a spare"));
            push(&path.rail, Some(path.state), &loss, reason);
        }
    }
    match gateways {
        [] => Ok(()),
        _ => write!(f, "\n{table}"),
    }
}

fn write_guests(f: &mut fmt::Formatter<'_>, guests: &[Guest], shows_all: bool) -> fmt::Result {
    if guests.is_empty() {
        return Ok(());
    }
    let shown = if shows_all { guests.len() } else { PEER_ROWS };
    let mut table = Table::new(&["GUEST", "VLAN", "ON ALL PATHS TO"]);
    for guest in guests.iter().take(shown) {
        let vlan = guest.vlan.map_or("-".into(), |id| id.to_string());
        let peers = text::some_of(guest.peers.iter().cloned());
        table.push(State::Up, &[guest.mac.to_string(), vlan, peers]);
    }
    write!(f, "\n{table}")?;
    match guests.len().saturating_sub(shown) {
        0 => Ok(()),
        rest => writeln!(f, "... and {}: add --all", count(rest, "more guest")),
    }
}

fn write_memory(f: &mut fmt::Formatter<'_>, memory: &Memory) -> fmt::Result {
    let mut table = Table::new(&["MEMORY", "PART", ">FIXED", ">FOR PEERS"]);
    for (kind, parts) in [("map", &memory.maps), ("daemon", &memory.daemon)] {
        for part in parts {
            let [fixed, for_peers] = [part.fixed_bytes, part.peer_bytes].map(text::bytes);
            table.push(
                State::Up,
                &[kind.to_owned(), part.name.clone(), fixed, for_peers],
            );
        }
    }
    let [total, per_peer, resident] = [
        memory.total_bytes,
        memory.per_peer_bytes,
        memory.resident_bytes,
    ]
    .map(text::bytes);
    writeln!(
        f,
        "\n{table}{total} in total, {per_peer} per peer. The daemon's resident set is {resident}."
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{HOSTILE_NAME, cluster, fail};

    fn coloured(snapshot: &Snapshot) -> String {
        Page {
            snapshot,
            chosen: None,
        }
        .to_string()
    }

    fn plain(snapshot: &Snapshot) -> String {
        anstream::adapter::strip_str(&coloured(snapshot)).to_string()
    }

    #[test]
    fn a_small_cluster_shows_every_path_with_problems_first() {
        let mut snapshot = cluster(2, 2, 0);
        fail(&mut snapshot, |peer, path| {
            peer == "n3" && path.rail == "eth2"
        });
        let expected = "\
n1: braid0, 00:00:00:00:00:00, MTU 1500, no key
DEGRADED: 2 of 2 peers reachable, 1 with a spare path; 3 of 4 paths up
  - the path over eth2 to n3 is down: no reply to probes

RAIL  STATE   SPEED   MTU  MODE  SENT  RECEIVED
eth1  up     1 Gb/s  1500  tc     0 B       0 B
eth2  up     1 Gb/s  1500  tc     0 B       0 B

PEER  PATH          STATE  SHARE      RTT  LOSS   MTU  SENT  REASON
n3    eth2 -> eth2  down                                0 B  no reply to probes
n3    eth1 -> eth1  up       50%  41.5 us  0.0%  1500   0 B
n2    eth1 -> eth1  up       50%  41.5 us  0.0%  1500   0 B
n2    eth2 -> eth2  up       50%  41.5 us  0.0%  1500   0 B
";
        assert_eq!(plain(&snapshot), expected);
    }

    #[test]
    fn a_thousand_peers_fit_on_a_screen_with_the_lost_one_first() {
        let mut snapshot = cluster(1000, 2, 4);
        fail(&mut snapshot, |peer, path| {
            peer == "n900" || (peer == "n77" && path.rail == "eth1")
        });
        let page = plain(&snapshot);
        let peers = page
            .lines()
            .skip_while(|line| !line.starts_with("PEER"))
            .skip(1);
        let names: Vec<_> = peers
            .filter_map(|line| line.split(' ').next())
            .take(3)
            .collect();
        assert_eq!(names, ["n900", "n77", "n2"], "{page}");
        assert!(
            page.contains("980 more peers, all up") && page.lines().count() < 35,
            "{page}"
        );
    }

    #[test]
    fn text_from_the_network_cannot_steer_the_terminal() {
        for peers in [1, 100] {
            let mut snapshot = cluster(peers, 2, 0);
            fail(&mut snapshot, |peer, _| peer == "n2");
            let lines = coloured(&snapshot).lines().count();
            snapshot.peers[0].name = HOSTILE_NAME.into();
            snapshot.peers[0].reason = Some(HOSTILE_NAME.into());
            snapshot.peers[0].paths[0].peer_rail = HOSTILE_NAME.into();
            let page = coloured(&snapshot);
            assert!(
                !page.contains("\x1b[2J") && page.lines().count() == lines,
                "{page}"
            );
        }
    }
}
