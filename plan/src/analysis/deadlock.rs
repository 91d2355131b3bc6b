//! The channel dependency graph. Under PAUSE or PFC a full buffer stops the channel that feeds it,
//! so a cycle of channels that each feed the next can stop for good. VLANs share the buffers.

use std::collections::{HashSet, VecDeque};

use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::DiGraph;

use crate::forwarding::Design;
use crate::graph::{Channel, Fabric};

/// A cycle of channels, if there is one.
///
/// It follows broadcasts from every host port. They take every turn that any route takes, spares
/// included, and the few more that flooding alone does.
pub fn find_cycle(fabric: &Fabric, design: &Design) -> Option<Vec<Channel>> {
    let mut frames = VecDeque::new();
    let mut sources = HashSet::new();
    for (access, port) in fabric.accesses.iter().zip(&design.accesses) {
        for &vlan in port.tagged.iter().chain(&port.pvid) {
            if sources.insert((access.switch, vlan)) {
                frames.push_back((access.switch, vlan, None));
            }
        }
    }
    let mut sent = HashSet::new();
    let mut feeds = vec![Vec::new(); design.trunks.len()];
    while let Some((switch, vlan, came_by)) = frames.pop_front() {
        for exit in &fabric.exits[switch] {
            let [near, far] = [exit.channel, exit.channel.reverse()].map(|c| &design.trunks[c.0]);
            if Some(exit.channel.reverse()) == came_by || !near.has(vlan) {
                continue;
            }
            if let Some(Channel(before)) = came_by
                && !feeds[before].contains(&exit.channel)
            {
                feeds[before].push(exit.channel);
            }
            let arrives_in = if near.tagged.is_empty() {
                far.pvid
            } else {
                Some(vlan)
            };
            if let Some(vlan) = arrives_in.filter(|&vlan| sent.insert((exit.channel.0, vlan))) {
                frames.push_back((exit.to, vlan, Some(exit.channel)));
            }
        }
    }

    let turns = feeds
        .iter()
        .zip(0..)
        .flat_map(|(fed, from)| fed.iter().map(move |to| (from, to.0 as u32)));
    let graph = DiGraph::<(), ()>::from_edges(turns);
    let start = *kosaraju_scc(&graph)
        .iter()
        .find(|part| part.len() > 1)?
        .iter()
        .min()?;
    let closes = |channel| graph.contains_edge(channel, start);
    let (_, cycle) = astar(&graph, start, closes, |_| 1, |_| 0)?;
    Some(
        cycle
            .into_iter()
            .map(|channel| Channel(channel.index()))
            .collect(),
    )
}
