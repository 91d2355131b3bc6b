//! "Am I still redundant, and if not, why?", in a few lines whatever the size of the cluster.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use braid_diagnosis::NodeState;

use super::text::{self, count, printable, some_of};
use crate::snapshot::{Path, Peer, Rail, Snapshot, State};

/// The values are the exit status of `braid health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Redundant = 0,
    Degraded = 1,
    CutOff = 2,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redundant => "OK",
            Self::Degraded => "DEGRADED",
            Self::CutOff => "CUT OFF",
        })
    }
}

impl Level {
    pub fn of(peer: &Peer) -> Self {
        match peer.state {
            State::Down => Self::CutOff,
            State::Up if has_spare(peer) => Self::Redundant,
            _ => Self::Degraded,
        }
    }

    /// The state whose colour this level shares.
    pub fn tone(self) -> State {
        match self {
            Self::Redundant => State::Up,
            Self::Degraded => State::Degraded,
            Self::CutOff => State::Down,
        }
    }
}

pub fn works(state: State) -> bool {
    matches!(state, State::Up | State::Degraded)
}

pub fn working_paths(peer: &Peer) -> usize {
    peer.paths.iter().filter(|path| works(path.state)).count()
}

/// Whether no single NIC, cable or switch that the node knows of parts it from the peer.
pub fn has_spare(peer: &Peer) -> bool {
    working_paths(peer) > 0 && weak_point(peer).is_none()
}

/// Whether the peer has no spare though nothing is wrong.
pub fn is_built_without_spare(peer: &Peer) -> bool {
    peer.state == State::Up && !has_spare(peer)
}

/// Something that all working paths cross.
fn weak_point(peer: &Peer) -> Option<String> {
    let sole = |end: fn(&Path) -> &str| {
        let mut names = peer.paths.iter().filter(|it| works(it.state)).map(end);
        names
            .next()
            .filter(|&first| names.all(|name| name == first))
    };
    (sole(|path| &path.rail).map(|rail| format!("this node's {rail}")))
        .or_else(|| sole(|path| &path.peer_rail).map(|rail| format!("the peer's {rail}")))
        .or_else(|| peer.shared_part.clone())
}

/// The peers with the worst problems first, and otherwise by name.
pub fn worst_first(peers: &[Peer]) -> Vec<&Peer> {
    let mut peers: Vec<_> = peers.iter().collect();
    peers.sort_by_cached_key(|peer| {
        let not_up = peer.paths.iter().filter(|path| path.state != State::Up);
        // Shorter names first puts n9 before n10.
        (
            Reverse((Level::of(peer), not_up.count())),
            peer.name.len(),
            &peer.name,
            peer.mac,
        )
    });
    peers
}

pub struct Verdict {
    pub level: Level,
    pub summary: String,
    /// Worst first, with what many peers share said once. Safe to print.
    pub problems: Vec<String>,
    /// What keeps it from being fully redundant though nothing is at fault. Safe to print.
    pub limits: Vec<String>,
}

impl Verdict {
    pub fn of(snapshot: &Snapshot) -> Self {
        let (lost, reachable): (Vec<_>, Vec<_>) = worst_first(&snapshot.peers)
            .into_iter()
            .partition(|peer| peer.state == State::Down);
        let isolated = !snapshot.rails.iter().any(|rail| works(rail.state));

        let mut problems = Vec::from_iter(lost_peers(&lost));
        problems.extend(isolated.then(|| "no rail works".to_owned()));
        for rail in &snapshot.rails {
            problems.extend(rail_problems(rail, &reachable));
        }
        problems.extend(missing_paths(&reachable));
        problems.extend(snapshot.warnings.iter().cloned());
        let limits = limits(snapshot, &reachable);

        let level = if isolated || !lost.is_empty() {
            Level::CutOff
        } else if problems.is_empty() && limits.is_empty() {
            Level::Redundant
        } else {
            Level::Degraded
        };
        let [problems, limits] =
            [problems, limits].map(|lines| lines.iter().map(|line| printable(line)).collect());
        Self {
            level,
            summary: summary(snapshot, level, reachable.len()),
            problems,
            limits,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = &String> {
        self.problems.iter().chain(&self.limits)
    }

    /// As the node tells it to others.
    pub fn state(&self) -> NodeState {
        match self.level {
            Level::Redundant => NodeState::Redundant,
            Level::Degraded if self.problems.is_empty() => NodeState::NoSpare,
            Level::Degraded => NodeState::Degraded,
            Level::CutOff => NodeState::CutOff,
        }
    }
}

fn limits(snapshot: &Snapshot, peers: &[&Peer]) -> Vec<String> {
    if snapshot.peers.is_empty() {
        return vec!["no peer has been heard yet".to_owned()];
    }
    let bare: Vec<_> = (peers.iter().copied())
        .filter(|peer| is_built_without_spare(peer))
        .collect();
    let points = bare.iter().filter_map(|peer| weak_point(peer));
    let reasons: Vec<_> = points
        .map(|point| format!("every path crosses {point}"))
        .collect();
    let because = because(reasons.iter().map(|reason| Some(&**reason)));
    let no_spare =
        (!bare.is_empty()).then(|| format!("wired with no spare to {}{because}", names(&bare)));
    let paths = || snapshot.peers.iter().flat_map(|peer| &peer.paths);
    let is_idle = |rail: &&Rail| works(rail.state) && paths().all(|path| path.rail != rail.device);
    let idle = snapshot.rails.iter().filter(is_idle);
    let idle = idle.map(|rail| format!("rail {} reaches no peer", rail.device));
    no_spare.into_iter().chain(idle).collect()
}

fn summary(snapshot: &Snapshot, level: Level, reachable: usize) -> String {
    let Snapshot { rails, peers, .. } = snapshot;
    let paths = peers.iter().flat_map(|peer| &peer.paths);
    let all_peers = count(peers.len(), "peer");
    let all_paths = count(paths.clone().count(), "path");
    if level == Level::Redundant {
        let rails = count(rails.len(), "rail");
        return format!("fully redundant: {all_peers} over {rails}, all {all_paths} up");
    }
    let spared = peers.iter().filter(|peer| has_spare(peer)).count();
    let up = paths.filter(|path| path.state == State::Up).count();
    format!(
        "{reachable} of {all_peers} reachable, {spared} with a spare path; {up} of {all_paths} up"
    )
}

fn lost_peers(lost: &[&Peer]) -> Option<String> {
    let reasons = lost.iter().map(|peer| reason(peer));
    (!lost.is_empty()).then(|| format!("cannot reach {}{}", names(lost), because(reasons)))
}

fn rail_problems(rail: &Rail, peers: &[&Peer]) -> Vec<String> {
    let Rail { device, state, .. } = rail;
    let mut problems = Vec::new();
    if *state != State::Up {
        problems.push(format!(
            "rail {device} is {state}{}",
            because([rail.reason.as_deref()])
        ));
    }
    if !works(*state) {
        return problems;
    }
    let mut by_state: BTreeMap<State, Vec<(&Peer, &Path)>> = BTreeMap::new();
    for peer in peers {
        for path in peer.paths.iter().filter(|path| path.rail == *device) {
            by_state.entry(path.state).or_default().push((peer, path));
        }
    }
    if !rail.unheard_vlans.is_empty() {
        let vlans = text::vlans(rail.unheard_vlans.iter().copied().map(Some));
        problems.push(format!("VLAN {vlans} on {device} reaches no peer"));
    }
    by_state.remove(&State::Up);
    for (state, paths) in by_state.into_iter().rev() {
        let mut peers: Vec<_> = paths.iter().map(|&(peer, _)| peer).collect();
        peers.dedup_by_key(|peer| peer.mac);
        let vlans: BTreeSet<_> = paths.iter().map(|(_, path)| path.vlan).collect();
        let vlans = match vlans.last() {
            Some(Some(_)) => format!(" (VLAN {})", text::vlans(vlans)),
            _ => String::new(),
        };
        let (subject, verb) = match paths.len() {
            1 => ("the path".to_owned(), "is"),
            many => (format!("{many} paths"), "are"),
        };
        let because = because(paths.iter().map(|(_, path)| path.reason.as_deref()));
        problems.push(format!(
            "{subject} over {device}{vlans} to {} {verb} {state}{because}",
            names(&peers)
        ));
    }
    problems
}

/// The peers that lack paths, while those that they have are all up.
fn missing_paths(peers: &[&Peer]) -> Option<String> {
    let all_up = |peer: &Peer| peer.paths.iter().all(|path| path.state == State::Up);
    let lacking: Vec<_> = (peers.iter().copied())
        .filter(|it| it.state != State::Up && all_up(it))
        .collect();
    let because = because(lacking.iter().map(|peer| peer.reason.as_deref()));
    (!lacking.is_empty()).then(|| format!("degraded towards {}{because}", names(&lacking)))
}

/// Why a peer is not up: its own reason, or else that of its worst path.
pub fn reason(peer: &Peer) -> Option<&str> {
    let worst = peer
        .paths
        .iter()
        .filter(|path| path.state != State::Up)
        .max_by_key(|path| path.state);
    peer.reason.as_deref().or_else(|| worst?.reason.as_deref())
}

pub fn names(peers: &[&Peer]) -> String {
    some_of(peers.iter().map(|peer| &peer.name))
}

/// The commonest reason, ready to end a sentence.
fn because<'a>(reasons: impl IntoIterator<Item = Option<&'a str>>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for reason in reasons.into_iter().flatten() {
        *counts.entry(reason).or_default() += 1;
    }
    match counts.iter().max_by_key(|&(_, count)| count) {
        Some((reason, _)) if counts.len() == 1 => format!(": {reason}"),
        Some((reason, _)) => format!(": {reason}, among other reasons"),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{cluster, fail};

    #[track_caller]
    fn assert_verdict(snapshot: &Snapshot, level: Level, problems: &[&str]) {
        let verdict = Verdict::of(snapshot);
        assert_eq!(Vec::from_iter(verdict.lines()), problems);
        assert_eq!(verdict.level, level);
    }

    #[test]
    fn all_paths_up_is_fully_redundant() {
        assert_verdict(&cluster(2, 2, 0), Level::Redundant, &[]);
    }

    #[test]
    fn a_fault_shared_by_a_thousand_peers_is_one_line() {
        let mut snapshot = cluster(1000, 2, 4);
        fail(&mut snapshot, |_, path| {
            path.rail == "eth2" && path.vlan.is_some_and(|vlan| vlan.get() > 102)
        });
        let line = "2000 paths over eth2 (VLAN 103-104) to n2, n3, n4 and 997 more are \
         down: no reply to probes";
        assert_verdict(&snapshot, Level::Degraded, &[line]);
    }

    #[test]
    fn a_dead_rail_is_blamed_instead_of_its_paths() {
        let mut snapshot = cluster(3, 2, 0);
        fail(&mut snapshot, |_, path| path.rail == "eth1");
        snapshot.rails[0].state = State::Down;
        snapshot.rails[0].reason = Some("no carrier".into());
        assert_verdict(
            &snapshot,
            Level::Degraded,
            &["rail eth1 is down: no carrier"],
        );
    }

    #[test]
    fn a_lost_peer_comes_before_a_lost_path() {
        let mut snapshot = cluster(3, 2, 0);
        fail(&mut snapshot, |peer, path| {
            peer == "n4" || (peer == "n2" && path.rail == "eth1")
        });
        let lines = [
            "cannot reach n4: no reply to probes",
            "the path over eth1 to n2 is down: no reply to probes",
        ];
        assert_verdict(&snapshot, Level::CutOff, &lines);
    }

    #[test]
    fn a_node_without_a_working_rail_is_cut_off_even_with_no_peers() {
        let mut snapshot = cluster(0, 1, 0);
        assert_eq!(Verdict::of(&snapshot).level, Level::Degraded);
        snapshot.rails[0].state = State::Down;
        assert_eq!(Verdict::of(&snapshot).level, Level::CutOff);
    }

    #[test]
    fn vlans_of_one_rail_are_no_spare() {
        assert!(!has_spare(&cluster(1, 1, 2).peers[0]));
        let mut snapshot = cluster(1, 2, 2);
        fail(&mut snapshot, |_, path| path.rail == "eth2");
        assert!(!has_spare(&snapshot.peers[0]));
    }

    #[test]
    fn wiring_without_a_spare_is_said_to_have_none_and_is_no_problem() {
        let mut snapshot = cluster(1, 2, 0);
        snapshot.peers[0].paths[1].rail = "eth1".into();
        let lines = [
            "wired with no spare to n2: every path crosses this node's eth1",
            "rail eth2 reaches no peer",
        ];
        assert_verdict(&snapshot, Level::Degraded, &lines);
        assert_eq!(Verdict::of(&snapshot).state(), NodeState::NoSpare);
    }
}
