//! The assignment that reuses ids: frames cross every cable untagged, and join a VLAN of the next
//! switch by the port they arrive on. A switch then needs no more ids than it has links.
//!
//! A broadcast takes every turn that the VLANs allow, so it dies out only if the turns form no
//! cycle. Each scheme here rules cycles out by construction, and the best of them is chosen.

use std::collections::VecDeque;

use braid_maps::VlanId;
use petgraph::unionfind::UnionFind;

use super::{Tagging, configure};
use crate::forwarding::{Design, Forwarding};
use crate::graph::{Channel, Exit, Fabric, Table, Tree, shape};

/// Schemes that deliver a broadcast to a host more often than this are not used.
const MAX_BROADCAST_COPIES: usize = 16;

pub fn design(fabric: &Fabric, ids: &[VlanId]) -> Design {
    let centre = fabric.centre(0..fabric.leaves);
    let heights = shape::heights(fabric);
    let mut by_height = Vec::from_iter(fabric.switches().rev());
    by_height.sort_by_key(|&switch| std::cmp::Reverse(heights[switch]));
    let tree = Tree::shortest(fabric, fabric.centre(fabric.switches()), |_| ());
    let tree = Vec::from_iter(tree.links());
    let schemes = [
        Scheme::up_down(fabric, &by_height),
        Scheme::layered(fabric, &dimension_layers(fabric, &tree)),
        Scheme::up_down(fabric, &fabric.outward_from(centre)),
        Scheme::layered(fabric, &shortcut_layers(fabric, &tree)),
        Scheme::layered(fabric, std::slice::from_ref(&tree)),
    ];
    let routed = schemes
        .into_iter()
        .filter_map(|scheme| Tables::new(fabric, scheme, ids));
    let best = routed.min_by_key(|tables| (tables.total_hops, tables.peak_load, tables.copies));
    let best = best.expect("a spanning tree always works");
    let copies = best.copies;
    configure(fabric, best, copies)
}

/// Takes from `links` as many as close no loop.
fn take_forest(fabric: &Fabric, links: &mut Vec<usize>) -> Vec<usize> {
    let mut joined = UnionFind::new(fabric.size());
    let closes_no_loop = |link: &mut usize| {
        let [a, b] = fabric.links[*link].ends;
        joined.union(a, b)
    };
    links.extract_if(.., closes_no_loop).collect()
}

/// Dimension order. A ring takes two layers, the second with the one link that closes it.
fn dimension_layers(fabric: &Fabric, tree: &[usize]) -> Vec<Vec<usize>> {
    let dimensions = shape::dimensions(fabric);
    let mut links = Vec::from_iter(0..fabric.links.len());
    links.sort_by_cached_key(|link| (dimensions[*link], !tree.contains(link)));
    let mut layers = Vec::new();
    for dimension in links.chunk_by(|&a, &b| dimensions[a] == dimensions[b]) {
        let mut rest = dimension.to_vec();
        while !rest.is_empty() {
            layers.push(take_forest(fabric, &mut rest));
        }
    }
    layers
}

/// Any shortcuts that close no loop, and then the tree.
fn shortcut_layers(fabric: &Fabric, tree: &[usize]) -> Vec<Vec<usize>> {
    let mut others = (0..fabric.links.len())
        .filter(|link| !tree.contains(link))
        .collect();
    vec![take_forest(fabric, &mut others), tree.to_vec()]
}

/// One VLAN of one switch.
struct Group {
    switch: usize,
    /// Its place among the switch's groups, which gives its id.
    slot: usize,
    exits: Vec<Exit>,
}

struct Scheme {
    groups: Vec<Group>,
    /// The group that frames join at the far end of each channel, if the channel is used.
    after_channel: Vec<Option<usize>>,
    after_access: Vec<usize>,
}

impl Scheme {
    fn empty(fabric: &Fabric) -> Self {
        Self {
            groups: Vec::new(),
            after_channel: vec![None; 2 * fabric.links.len()],
            after_access: vec![0; fabric.accesses.len()],
        }
    }

    /// A frame may stay in its layer or move to a later one. No layer has a loop.
    fn layered(fabric: &Fabric, layers: &[Vec<usize>]) -> Self {
        let mut layer_of = vec![None; fabric.links.len()];
        for (layer, links) in layers.iter().enumerate() {
            links.iter().for_each(|&link| layer_of[link] = Some(layer));
        }
        let layer = |exit: &Exit| layer_of[exit.channel.link()];
        let mut scheme = Self::empty(fabric);
        for switch in fabric.switches() {
            let mut exits = fabric.exits[switch].clone();
            exits.retain(|exit| layer(exit).is_some());
            exits.sort_by_key(layer);
            scheme.after_access[fabric.accesses_of(switch)].fill(scheme.groups.len());
            for slot in 0.. {
                let own = exits
                    .iter()
                    .take_while(|exit| layer(exit) == layer(&exits[0]))
                    .count();
                for exit in &exits[..own] {
                    scheme.after_channel[exit.channel.reverse().0] = Some(scheme.groups.len());
                }
                let later = exits[own..].to_vec();
                let exits = std::mem::replace(&mut exits, later);
                let is_last = exits.len() == own;
                scheme.groups.push(Group {
                    switch,
                    slot,
                    exits,
                });
                if is_last {
                    break;
                }
            }
        }
        scheme
    }

    /// Up*/down* with one group for each link up. Hosts and links down take turns to join them.
    fn up_down(fabric: &Fabric, top_down: &[usize]) -> Self {
        let rank = shape::ranks(top_down);
        let mut scheme = Self::empty(fabric);
        for switch in fabric.switches() {
            let (ups, downs): (Vec<Exit>, Vec<Exit>) = fabric.exits[switch]
                .iter()
                .partition(|exit| rank[exit.to] < rank[switch]);
            let groups = scheme.groups.len()..scheme.groups.len() + ups.len().max(1);
            scheme.groups.extend((0..groups.len()).map(|slot| {
                let exits = downs.iter().chain(ups.get(slot)).copied().collect();
                Group {
                    switch,
                    slot,
                    exits,
                }
            }));
            for exits in [&ups, &downs] {
                for (exit, group) in exits.iter().zip(groups.clone().cycle()) {
                    scheme.after_channel[exit.channel.reverse().0] = Some(group);
                }
            }
            for access in fabric.accesses_of(switch) {
                scheme.after_access[access] = groups.start + access % groups.len();
            }
        }
        scheme
    }

    fn after(&self, channel: Channel) -> usize {
        self.after_channel[channel.0].expect("a group's exits lead to groups")
    }
}

struct Tables {
    scheme: Scheme,
    ids: Vec<VlanId>,
    /// For each leaf and group, the way towards that leaf.
    next: Table<Option<Channel>>,
    total_hops: usize,
    peak_load: usize,
    copies: usize,
}

impl Tables {
    /// `None` if the scheme needs too many ids, leaves a pair without a route, or floods too much.
    fn new(fabric: &Fabric, scheme: Scheme, ids: &[VlanId]) -> Option<Self> {
        if scheme.groups.iter().any(|group| group.slot >= ids.len()) {
            return None;
        }
        let mut feeders = vec![Vec::new(); scheme.groups.len()];
        for (index, group) in scheme.groups.iter().enumerate() {
            for exit in &group.exits {
                feeders[scheme.after(exit.channel)].push((index, exit.channel));
            }
        }
        let mut tables = Self {
            next: Table::new(fabric.leaves, scheme.groups.len(), None),
            scheme,
            ids: ids.to_vec(),
            total_hops: 0,
            peak_load: 0,
            copies: 0,
        };
        let mut loads = vec![0; 2 * fabric.links.len()];
        // The ports that each group floods to are those that its routes use.
        let mut members = vec![Vec::new(); feeders.len()];
        for leaf in 0..fabric.leaves {
            tables.route_towards(leaf, &feeders, &loads);
            for &source in &tables.scheme.after_access {
                let mut group = source;
                while tables.scheme.groups[group].switch != leaf {
                    let channel = tables.next[leaf][group]?;
                    let next = tables.scheme.after(channel);
                    for (group, port) in [(group, channel), (next, channel.reverse())] {
                        if !members[group].contains(&port) {
                            members[group].push(port);
                        }
                    }
                    loads[channel.0] += 1;
                    group = next;
                }
            }
        }
        tables.total_hops = loads.iter().sum();
        tables.peak_load = loads.iter().copied().max().unwrap_or(0);
        for &source in &tables.scheme.after_access {
            tables.copies = tables
                .flood(fabric, source, &members, &loads)?
                .max(tables.copies);
        }
        Some(tables)
    }

    /// Gives each group its least loaded shortest way to `leaf`.
    fn route_towards(&mut self, leaf: usize, feeders: &[Vec<(usize, Channel)>], loads: &[usize]) {
        let arrived = |group: &Group| (group.switch == leaf).then_some(0);
        let mut hops: Vec<Option<usize>> = self.scheme.groups.iter().map(arrived).collect();
        let mut queue: VecDeque<_> = (0..hops.len()).filter(|&g| hops[g].is_some()).collect();
        let next = &mut self.next[leaf];
        while let Some(group) = queue.pop_front() {
            let length = hops[group].map(|hops| hops + 1);
            for &(feeder, channel) in &feeders[group] {
                // A switch never sends a frame back out of the port that it came in on.
                if next[group] == Some(channel.reverse()) {
                    continue;
                }
                if hops[feeder].is_none() {
                    hops[feeder] = length;
                    queue.push_back(feeder);
                }
                let is_better = next[feeder].is_none_or(|old| loads[channel.0] < loads[old.0]);
                if hops[feeder] == length && is_better {
                    next[feeder] = Some(channel);
                }
            }
        }
    }

    /// The most copies of a broadcast from `source` that reach one leaf, unless they are too many.
    fn flood(
        &self,
        fabric: &Fabric,
        source: usize,
        members: &[Vec<Channel>],
        loads: &[usize],
    ) -> Option<usize> {
        let mut copies = vec![0; fabric.size()];
        let mut frames = vec![(source, None)];
        while let Some((group, came_by)) = frames.pop() {
            let received = &mut copies[self.scheme.groups[group].switch];
            *received += 1;
            if *received > MAX_BROADCAST_COPIES {
                return None;
            }
            // The far end of a channel without routes has no PVID, and drops the frame.
            let onward = members[group]
                .iter()
                .filter(|&&c| Some(c.reverse()) != came_by && loads[c.0] > 0);
            frames.extend(onward.map(|&channel| (self.scheme.after(channel), Some(channel))));
        }
        copies[..fabric.leaves].iter().copied().max()
    }

    fn id(&self, group: usize) -> VlanId {
        self.ids[self.scheme.groups[group].slot]
    }
}

impl Forwarding for Tables {
    fn trace(&self, fabric: &Fabric, from: usize, to: usize, _: usize, way: &mut Vec<Channel>) {
        let next = &self.next[fabric.accesses[to].switch];
        let first = next[self.scheme.after_access[from]];
        way.extend(std::iter::successors(first, |&channel| {
            next[self.scheme.after(channel)]
        }));
    }
}

impl Tagging for Tables {
    fn pvid(&self, access: usize) -> VlanId {
        self.id(self.scheme.after_access[access])
    }

    fn retag(&self, channel: Channel) -> Option<VlanId> {
        Some(self.id(self.scheme.after(channel)))
    }
}
