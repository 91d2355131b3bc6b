//! A spanning tree of a fabric: one VLAN, before its useless branches are cut off.

use super::{Channel, Exit, Fabric, Hops, Part};

#[derive(Clone)]
pub struct Tree {
    nodes: Vec<Node>,
    /// Each switch before its descendants, which follow it at once.
    preorder: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Node {
    /// Towards the root, for which it means nothing.
    up: Exit,
    depth: Hops,
    /// The part of the preorder that this switch and its descendants take.
    start: u32,
    end: u32,
}

/// A leaf, so that a branch is needed exactly if it has a leaf.
const ROOT: usize = 0;

impl Tree {
    /// `links` must span the fabric and close no loop.
    pub fn new(fabric: &Fabric, links: impl IntoIterator<Item = usize>) -> Self {
        let mut member = vec![false; fabric.links.len()];
        for link in links {
            member[link] = true;
        }
        let root = Node {
            up: Exit {
                channel: Channel(usize::MAX),
                to: ROOT,
            },
            depth: 0,
            start: 0,
            end: 0,
        };
        let mut nodes = vec![root; fabric.size()];
        let mut preorder = Vec::with_capacity(fabric.size());
        let mut stack = Vec::with_capacity(fabric.size());
        stack.push(ROOT);
        while let Some(switch) = stack.pop() {
            nodes[switch].start = preorder.len() as u32;
            preorder.push(switch);
            nodes[switch].end = preorder.len() as u32;
            for exit in &fabric.exits[switch] {
                if std::mem::take(&mut member[exit.channel.link()]) {
                    nodes[exit.to].depth = nodes[switch].depth + 1;
                    nodes[exit.to].up = Exit {
                        channel: exit.channel.reverse(),
                        to: switch,
                    };
                    stack.push(exit.to);
                }
            }
        }
        assert_eq!(preorder.len(), fabric.size(), "not a spanning tree");
        for &switch in preorder.iter().rev() {
            let Node { up, end, .. } = nodes[switch];
            nodes[up.to].end = nodes[up.to].end.max(end);
        }
        Self { nodes, preorder }
    }

    /// The tree of shortest ways to `root`, in which each switch takes its cheapest way.
    pub fn shortest<C: Ord>(fabric: &Fabric, root: usize, cost: impl Fn(&Exit) -> C) -> Self {
        let distance = &fabric.distance[root];
        let links = fabric.switches().filter_map(|switch| {
            let exits = fabric.exits[switch].iter();
            let nearer = exits.filter(|exit| distance[exit.to] < distance[switch]);
            Some(nearer.min_by_key(|exit| cost(exit))?.channel.link())
        });
        Self::new(fabric, links)
    }

    /// Every switch but the root with its way up, each before its descendants.
    fn branches(&self) -> impl DoubleEndedIterator<Item = (usize, Exit)> {
        let switches = self.preorder[1..].iter();
        switches.map(|&switch| (switch, self.nodes[switch].up))
    }

    pub fn links(&self) -> impl Iterator<Item = usize> {
        self.branches().map(|(_, up)| up.channel.link())
    }

    /// The links between leaves: those that the VLAN is configured on.
    pub fn needed_links(&self, fabric: &Fabric) -> Vec<usize> {
        let mut links = Vec::with_capacity(fabric.size());
        let mut leaves = Vec::from_iter(fabric.switches().map(|switch| switch < fabric.leaves));
        self.links_towards(ROOT, &mut leaves, |link| links.push(link));
        links
    }

    /// Visits the links that the ways from `from` to the `marked` switches take away from the root.
    pub fn links_towards(&self, from: usize, marked: &mut [bool], mut visit: impl FnMut(usize)) {
        for (switch, up) in self.branches().rev() {
            if marked[switch] && !self.is_above(switch, from) {
                marked[up.to] = true;
                visit(up.channel.link());
            }
        }
    }

    fn is_above(&self, upper: usize, lower: usize) -> bool {
        (self.nodes[upper].start..self.nodes[upper].end).contains(&self.nodes[lower].start)
    }

    /// The length of the way from `from` to each switch.
    pub fn lengths_from(&self, from: usize) -> Vec<Hops> {
        let mut lengths = vec![self.nodes[from].depth; self.nodes.len()];
        for (switch, up) in self.branches() {
            lengths[switch] = match self.is_above(switch, from) {
                true => lengths[up.to] - 1,
                false => lengths[up.to] + 1,
            };
        }
        lengths
    }

    /// The switch at which the way from `a` to `b` turns from up to down.
    fn summit(&self, mut a: usize, b: usize) -> usize {
        while !self.is_above(a, b) {
            a = self.nodes[a].up.to;
        }
        a
    }

    pub fn length(&self, a: usize, b: usize) -> Hops {
        self.nodes[a].depth + self.nodes[b].depth - 2 * self.nodes[self.summit(a, b)].depth
    }

    /// Appends the way from `from` to `to`.
    pub fn trace(&self, mut from: usize, mut to: usize, way: &mut Vec<Channel>) {
        while !self.is_above(from, to) {
            way.push(self.nodes[from].up.channel);
            from = self.nodes[from].up.to;
        }
        let summit = way.len();
        while to != from {
            way.push(self.nodes[to].up.channel.reverse());
            to = self.nodes[to].up.to;
        }
        way[summit..].reverse();
    }

    /// Whether the way from `a` to `b` needs `part`.
    pub fn crosses(&self, fabric: &Fabric, a: usize, b: usize, part: Part) -> bool {
        let parts_them = |switch| self.is_above(switch, a) != self.is_above(switch, b);
        match part {
            Part::Switch(switch) => {
                parts_them(switch) || self.is_above(switch, a) && self.summit(a, b) == switch
            }
            Part::Link(link) => (fabric.links[link].ends.into_iter())
                .any(|end| self.nodes[end].up.channel.link() == link && parts_them(end)),
        }
    }

    /// Labels each switch with the piece that it falls into when `failed` fails.
    pub fn pieces(&self, failed: Part) -> Vec<usize> {
        let mut piece = vec![ROOT; self.nodes.len()];
        for (switch, up) in self.branches() {
            let broken = match failed {
                Part::Switch(failed) => failed == switch || failed == up.to,
                Part::Link(failed) => failed == up.channel.link(),
            };
            piece[switch] = if broken { switch } else { piece[up.to] };
        }
        piece
    }
}
