//! The assignment that reuses ids: frames cross every cable untagged, and join a VLAN of the next
//! switch by the port they arrive on. A switch then needs no more ids than it has links.
//! Routes are found under each [`Scheme`], and the best scheme is kept.

use std::collections::VecDeque;

use braid_maps::VlanId;

use super::scheme::{Group, Scheme};
use super::{Tagging, configure};
use crate::forwarding::{Design, Forwarding};
use crate::graph::{Access, Channel, Fabric, Table, total};

/// Schemes that deliver a broadcast to a host more often than this are not used.
const MAX_BROADCAST_COPIES: usize = 16;

pub fn design(fabric: &Fabric, ids: &[VlanId]) -> Design {
    let routed = Scheme::all(fabric)
        .into_iter()
        .filter_map(|scheme| Tables::new(fabric, scheme, ids));
    let from_access = |access: &Access| total(&fabric.distance[access.switch][..fabric.leaves]);
    let fewest_hops: usize = fabric.accesses.iter().map(from_access).sum();
    let best = routed.min_by_key(|tables| {
        let is_longer = tables.total_hops > fewest_hops;
        (
            is_longer,
            tables.total_hops * tables.peak_load,
            tables.copies,
        )
    });
    let best = best.expect("a spanning tree always works");
    let copies = best.copies;
    configure(fabric, best, copies)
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
