//! Ways to group each switch's ports into VLANs, with no more groups than it has links.
//!
//! A broadcast takes every turn that the groups allow, so it dies out only if the turns form no
//! cycle. Each scheme rules cycles out by construction.

use std::cmp::Reverse;

use petgraph::unionfind::UnionFind;

use crate::graph::{Channel, Exit, Fabric, Tree, shape};

/// One VLAN of one switch.
pub struct Group {
    pub switch: usize,
    /// Its place among the switch's groups, which gives its id.
    pub slot: usize,
    pub exits: Vec<Exit>,
}

pub struct Scheme {
    pub groups: Vec<Group>,
    /// The group that frames join at the far end of each channel, if the channel is used.
    after_channel: Vec<Option<usize>>,
    pub after_access: Vec<usize>,
}

impl Scheme {
    /// Schemes that suit fat trees, grids and the rest. Some may leave leaves without a route,
    /// but the last, a spanning tree, never does.
    pub fn all(fabric: &Fabric) -> [Self; 5] {
        let heights = shape::heights(fabric);
        let mut by_height = Vec::from_iter(fabric.switches().rev());
        by_height.sort_by_key(|&switch| Reverse(heights[switch]));
        let tree = Tree::shortest(fabric, fabric.centre(fabric.switches()), |_| ());
        let mut tree = Vec::from_iter(tree.links());
        tree.sort_unstable();
        [
            Self::up_down(fabric, &by_height),
            Self::layered(fabric, &dimension_layers(fabric, &tree)),
            Self::up_down(
                fabric,
                &fabric.outward_from(fabric.centre(0..fabric.leaves)),
            ),
            Self::last_hop_shortcuts(fabric, &tree),
            Self::layered(fabric, &[tree]),
        ]
    }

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
            if exits.is_empty() {
                scheme.add(switch, Vec::new());
            }
            let mut rest = &exits[..];
            for own in exits.chunk_by(|a, b| layer(a) == layer(b)) {
                let group = scheme.add(switch, rest.to_vec());
                own.iter().for_each(|port| scheme.admit(port, group));
                rest = &rest[own.len()..];
            }
        }
        scheme
    }

    /// A frame follows the tree, and may leave it for its last hop.
    fn last_hop_shortcuts(fabric: &Fabric, tree: &[usize]) -> Self {
        let mut scheme = Self::empty(fabric);
        for (switch, exits) in fabric.exits.iter().enumerate() {
            let main = scheme.add(switch, exits.clone());
            scheme.after_access[fabric.accesses_of(switch)].fill(main);
            for exit in exits {
                let in_tree = tree.binary_search(&exit.channel.link()).is_ok();
                let group = if in_tree {
                    main
                } else {
                    scheme.add(switch, Vec::new())
                };
                scheme.admit(exit, group);
            }
        }
        scheme
    }

    /// Up*/down* with one group for each link up. Hosts and links down take turns to join those
    /// from which all leaves can be reached.
    fn up_down(fabric: &Fabric, top_down: &[usize]) -> Self {
        let rank = shape::ranks(top_down);
        let mut reaches_all = vec![false; fabric.size()];
        let mut scheme = Self::empty(fabric);
        for &switch in top_down {
            let (ups, downs): (Vec<Exit>, Vec<Exit>) = fabric.exits[switch]
                .iter()
                .partition(|exit| rank[exit.to] < rank[switch]);
            let mut good = Vec::new();
            for up in &ups {
                let group = scheme.add(switch, [&downs[..], &[*up]].concat());
                scheme.admit(up, group);
                good.extend(reaches_all[up.to].then_some(group));
            }
            reaches_all[switch] = !good.is_empty() || is_above_all(fabric, &rank, switch);
            if ups.is_empty() {
                scheme.add(switch, downs.clone());
            }
            if good.is_empty() {
                good.push(scheme.groups.len() - 1);
            }
            // Switches start at different groups, or all first hosts would crowd into one.
            let mut turns = good.into_iter().cycle().skip(switch % ups.len().max(1));
            for (access, group) in fabric.accesses_of(switch).zip(&mut turns) {
                scheme.after_access[access] = group;
            }
            downs
                .iter()
                .zip(turns)
                .for_each(|(down, group)| scheme.admit(down, group));
        }
        scheme
    }

    /// Adds a group and returns its index. A switch's groups must be added one after the other.
    fn add(&mut self, switch: usize, exits: Vec<Exit>) -> usize {
        let slot = self
            .groups
            .iter()
            .rev()
            .take_while(|group| group.switch == switch)
            .count();
        self.groups.push(Group {
            switch,
            slot,
            exits,
        });
        self.groups.len() - 1
    }

    /// Puts the frames that come in on `port` into `group`.
    fn admit(&mut self, port: &Exit, group: usize) {
        self.after_channel[port.channel.reverse().0] = Some(group);
    }

    pub fn after(&self, channel: Channel) -> usize {
        self.after_channel[channel.0].expect("a group's exits lead to groups")
    }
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
    links.sort_by_cached_key(|link| (dimensions[*link], tree.binary_search(link).is_err()));
    let mut layers = Vec::new();
    for dimension in links.chunk_by(|&a, &b| dimensions[a] == dimensions[b]) {
        let mut rest = dimension.to_vec();
        while !rest.is_empty() {
            layers.push(take_forest(fabric, &mut rest));
        }
    }
    layers
}

/// Whether every leaf can be reached from `top` by going down.
fn is_above_all(fabric: &Fabric, rank: &[usize], top: usize) -> bool {
    let mut below = vec![false; fabric.size()];
    let mut stack = vec![top];
    while let Some(switch) = stack.pop() {
        if !std::mem::replace(&mut below[switch], true) {
            let neighbours = fabric.exits[switch].iter().map(|exit| exit.to);
            stack.extend(neighbours.filter(|&to| rank[to] > rank[switch]));
        }
    }
    below[..fabric.leaves].iter().all(|&below| below)
}
