//! What the paths to the peers tell of the cables and the switches.

use std::collections::{BTreeMap, BTreeSet};

use braid_diagnosis::{Fault, Findings, Suspect};
use braid_maps::Drop;

use super::{Finding, Outcome};
use crate::control;
use crate::node::Node;
use crate::report::cluster;
use crate::report::text::{self, count, some_of};
use crate::report::verdict::{Verdict, names, works};
use crate::snapshot::{Path, Peer, Rail, Snapshot, State};

/// Asks the whole cluster, unless the node is alone or its daemon is of the first release.
pub fn survey(node: &Node, snapshot: &Snapshot) -> Outcome {
    let survey = (!snapshot.peers.is_empty()).then(|| control::survey(node, false));
    let findings = survey.and_then(Result::ok).map(|(findings, _)| findings);
    examine(snapshot, &findings.unwrap_or_default())
}

fn examine(snapshot: &Snapshot, of_all: &Findings) -> Outcome {
    if snapshot.peers.is_empty() {
        return no_peers(snapshot);
    }
    let of_fault = |it: &[Suspect]| Finding::new(cluster::sentence(it), cluster::remedy(&it[0]));
    let mut findings: Vec<_> = of_all.faults().map(of_fault).collect();
    // To one node, a dead cable between switches looks like a missing VLAN.
    let is_explained = of_all
        .faults()
        .any(|it| matches!(it[0].fault, Fault::Cut | Fault::Miswired));
    for rail in &snapshot.rails {
        findings.extend(missing_vlans(snapshot, rail).filter(|_| !is_explained));
        findings.extend(narrow_paths(snapshot, rail));
    }
    findings.extend(crossed_cables(snapshot));
    findings.extend(unequal_mtus(snapshot));

    // Whatever has none of these causes is left in the words of `braid status`.
    let verdict = Verdict::of(snapshot);
    if findings.is_empty() {
        let remedy = "check the cables and switch ports on that way, and run `braid \
         doctor` at the other end";
        findings.extend(
            verdict
                .problems
                .iter()
                .map(|problem| Finding::new(problem, remedy)),
        );
    }
    let limits = verdict.limits.iter().map(|limit| format!("; {limit}"));
    Outcome::of(findings, verdict.summary + &limits.collect::<String>())
}

/// Drops that tell why no peer is heard, each with its clue and its remedy. The first counts.
const CLUES: [(Drop, &str, &str); 4] = [
    (
        Drop::Unauthenticated,
        "frames come in that lack our key",
        "give all nodes the same key file",
    ),
    (
        Drop::OtherCluster,
        "nodes of another cluster are",
        "give all nodes the same `cluster`",
    ),
    (
        Drop::WrongVlan,
        "frames come in on other VLANs",
        "give all nodes the same `vlans`, and make their switch ports trunks",
    ),
    (
        Drop::UnknownVersion,
        "nodes with a newer Braid are",
        "upgrade Braid on this node",
    ),
];

/// Somebody has to be the first, so that alone is no problem.
fn no_peers(snapshot: &Snapshot) -> Outcome {
    match CLUES.iter().find(|clue| snapshot.dropped(clue.0) > 0) {
        Some(&(_, clue, remedy)) => Outcome::Found(vec![Finding::new(
            format!("no peer is heard, but {clue}"),
            remedy,
        )]),
        None => Outcome::Skipped(
            "no peer is heard yet; if another node runs, check that the switches carry the rails' \
             VLANs"
                .into(),
        ),
    }
}

fn paths_on<'a>(
    snapshot: &'a Snapshot,
    rail: &'a Rail,
) -> impl Iterator<Item = (&'a Peer, &'a Path)> {
    let paths = snapshot
        .peers
        .iter()
        .flat_map(|peer| peer.paths.iter().map(move |path| (peer, path)));
    paths.filter(|(_, path)| path.rail == rail.device)
}

/// VLANs that fail where others work between the same two NICs, so that the cables are not to
/// blame.
fn missing_vlans(snapshot: &Snapshot, rail: &Rail) -> Option<Finding> {
    let (mut vlans, mut peers) = (
        BTreeSet::from_iter(rail.unheard_vlans.iter().copied().map(Some)),
        Vec::new(),
    );
    for (peer, path) in paths_on(snapshot, rail).filter(|(_, path)| path.state == State::Down) {
        let is_sibling =
            |other: &&Path| (&other.rail, &other.peer_rail) == (&path.rail, &path.peer_rail);
        if peer
            .paths
            .iter()
            .filter(is_sibling)
            .any(|other| works(other.state))
        {
            vlans.insert(path.vlan);
            peers.push(peer);
        }
    }
    peers.dedup_by_key(|peer| peer.mac);
    let whom = if rail.unheard_vlans.is_empty() {
        names(&peers)
    } else {
        "any peer".into()
    };
    (!vlans.is_empty()).then(|| {
        let (device, vlans) = (&rail.device, text::vlans(vlans));
        Finding::new(
            format!(
                "VLAN {vlans} on {device} does not reach {whom}, though other VLANs do: a switch \
                 does not carry it"
            ),
            format!(
                "allow VLAN {vlans} on every switch port on the way, and list it in the peers' \
                 configs"
            ),
        )
    })
}

fn narrow_paths(snapshot: &Snapshot, rail: &Rail) -> Option<Finding> {
    let is_narrow =
        |&(peer, path): &(&Peer, &Path)| works(path.state) && path.mtu < snapshot.mtu.min(peer.mtu);
    let (mut peers, mtus): (Vec<_>, Vec<_>) = paths_on(snapshot, rail)
        .filter(is_narrow)
        .map(|(peer, path)| (peer, path.mtu))
        .unzip();
    let least = mtus.into_iter().min()?;
    peers.dedup_by_key(|peer| peer.mac);
    Some(Finding::new(
        format!(
            "the way over {} to {} passes an MTU of only {least}, not {}",
            rail.device,
            names(&peers),
            snapshot.mtu
        ),
        format!(
            "let the switch ports on the way pass frames of {} bytes, tag included",
            snapshot.mtu + 22
        ),
    ))
}

/// A peer whose NICs have the names of ours, but are each on another one's network.
fn crossed_cables(snapshot: &Snapshot) -> Option<Finding> {
    let is_ours = |name: &str| snapshot.rails.iter().any(|rail| rail.device == name);
    let crossing = |peer: &'_ Peer| {
        let ends: BTreeSet<_> = peer
            .paths
            .iter()
            .filter(|path| works(path.state))
            .map(|path| (&path.rail, &path.peer_rail))
            .collect();
        let is_straight = |name| ends.contains(&(name, name));
        // Where a peer has fewer rails, its eth1 may rightly be on the network of our eth2.
        let is_swapped =
            |ours, theirs| is_ours(theirs) && ends.iter().any(|&(_, other)| other == ours);
        let crossed = ends
            .iter()
            .find(|&&(ours, theirs)| is_swapped(ours, theirs.as_str()) && !is_straight(ours));
        crossed.map(|(ours, theirs)| format!("our {ours} leads to its {theirs}"))
    };
    let (peers, crossings): (Vec<_>, Vec<_>) = snapshot
        .peers
        .iter()
        .filter_map(|peer| Some((peer, crossing(peer)?)))
        .unzip();
    let example = crossings.first()?;
    let culprit = match (peers.len(), snapshot.peers.len()) {
        (1, 1) => format!("this node or of {}", names(&peers)),
        (crossed, all) if 2 * crossed > all => "this node".to_owned(),
        _ => names(&peers),
    };
    Some(Finding::new(
        format!("cables are crossed towards {}: {example}", names(&peers)),
        format!(
            "swap the cables of {culprit}; Braid copes, but plans and drains that go by a NIC's \
             name do not"
        ),
    ))
}

fn unequal_mtus(snapshot: &Snapshot) -> Option<Finding> {
    let mut by_mtu = BTreeMap::<_, Vec<_>>::new();
    // A peer that has not spoken since a restart has no MTU yet.
    for peer in snapshot
        .peers
        .iter()
        .filter(|peer| ![0, snapshot.mtu].contains(&peer.mtu))
    {
        by_mtu.entry(peer.mtu).or_default().push(peer);
    }
    let differing = by_mtu.values().map(Vec::len).reduce(|a, b| a + b)?;
    let others = some_of(
        by_mtu
            .iter()
            .map(|(mtu, peers)| format!("{mtu} on {}", names(peers))),
    );
    Some(Finding::new(
        format!(
            "the MTU is {} here, but differs on {}: {others}",
            snapshot.mtu,
            count(differing, "peer")
        ),
        "give all nodes the same `mtu`",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{cluster, fail};

    fn findings(snapshot: &Snapshot) -> Vec<Finding> {
        match examine(snapshot, &Findings::default()) {
            Outcome::Found(findings) => findings,
            _ => Vec::new(),
        }
    }

    fn cross(peer: &mut Peer) {
        (peer.paths[0].peer_rail, peer.paths[1].peer_rail) = ("eth2".into(), "eth1".into());
    }

    #[test]
    fn a_node_without_peers_is_told_what_its_drops_mean() {
        for (reason, frames, remedy) in [
            ("unauthenticated", 1, "same key file"),
            ("other_cluster", 1, "same `cluster`"),
            ("wrong_vlan", 1, "same `vlans`"),
            ("unknown_version", 1, "upgrade Braid"),
        ] {
            let mut snapshot = cluster(0, 2, 0);
            snapshot.drops.insert(reason.into(), frames);
            assert!(findings(&snapshot)[0].remedy.contains(remedy), "{reason}");
        }
        let mut first = cluster(0, 2, 0);
        first.drops.insert("own_broadcast".into(), 1);
        assert!(findings(&first).is_empty());
    }

    #[test]
    fn the_odd_one_out_has_the_crossed_cables() {
        let mut snapshot = cluster(3, 2, 0);
        cross(&mut snapshot.peers[1]);
        assert!(
            findings(&snapshot)[0]
                .remedy
                .starts_with("swap the cables of n3;")
        );
        snapshot.peers.iter_mut().for_each(cross);
        assert!(
            findings(&snapshot)[0]
                .remedy
                .starts_with("swap the cables of this node;")
        );
    }

    #[test]
    fn other_names_and_fewer_rails_are_not_crossed_cables() {
        let mut snapshot = cluster(2, 2, 0);
        (
            snapshot.peers[0].paths[0].peer_rail,
            snapshot.peers[0].paths[1].peer_rail,
        ) = ("eth0".into(), "eth1".into());
        snapshot.peers[1].paths.remove(0);
        snapshot.peers[1].paths[0].peer_rail = "eth1".into();
        assert!(
            crossed_cables(&snapshot).is_none(),
            "{:?}",
            crossed_cables(&snapshot)
        );
    }

    #[test]
    fn a_vlan_is_blamed_only_while_others_work_on_its_cable() {
        let mut snapshot = cluster(2, 2, 2);
        fail(&mut snapshot, |peer, path| {
            peer == "n3" && path.rail == "eth1" && path.vlan.is_some_and(|vlan| vlan.get() == 102)
        });
        assert!(
            findings(&snapshot)[0]
                .problem
                .starts_with("VLAN 102 on eth1 does not reach n3,")
        );
        fail(&mut snapshot, |peer, path| {
            peer == "n3" && path.rail == "eth1"
        });
        assert!(
            findings(&snapshot)[0]
                .remedy
                .starts_with("check the cables")
        );
    }
}
