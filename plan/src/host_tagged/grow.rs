//! Grows one more tree, for the pairs of leaves that the forest serves least.

use std::cmp::Reverse;
use std::collections::VecDeque;

use braid_maps::VlanId;
use fastrand::Rng;

use super::{Forest, Vlan};
use crate::graph::{Exit, Hops, Table, Tree, UNREACHABLE, shape};
use crate::previous::Inheritance;

/// The steps that trying several roots for one tree may take.
const ROOT_TRIAL_STEPS: usize = 2_000_000;
const MAX_ROOT_TRIALS: usize = 16;

/// Which links a growing tree takes whatever the others would gain.
#[derive(Clone, Copy)]
enum Habit<'a> {
    Free,
    /// Those that lead straight away from the root.
    Straight,
    Pinned(&'a [bool]),
}

impl Habit<'_> {
    fn pins(self, link: usize) -> bool {
        matches!(self, Self::Pinned(pinned) if pinned[link])
    }
}

impl Forest<'_> {
    /// Adds the previous plan's trees, completed where the cabling has changed, and returns the
    /// indexes of those that had to change.
    pub fn inherit(&mut self, past: &Inheritance, ids: &[VlanId], rng: &mut Rng) -> Vec<usize> {
        let fabric = self.turns.fabric;
        let mut changed = Vec::new();
        for (_, links) in past.trees(ids) {
            let mut pinned = vec![false; fabric.links.len()];
            for &link in links {
                pinned[link] = true;
            }
            let pinned_degree = |&switch: &usize| {
                let exits = fabric.exits[switch].iter();
                exits.filter(|exit| pinned[exit.channel.link()]).count()
            };
            let root = fabric.switches().max_by_key(pinned_degree).unwrap_or(0);
            let (_, tree) = self.grow(root, Habit::Pinned(&pinned), rng);
            if !self.is_within(&tree, links) {
                changed.push(self.trees.len());
            }
            self.push(tree);
        }
        changed
    }

    fn is_within(&self, tree: &Tree, links: &[usize]) -> bool {
        let needed = tree.needed_links(self.turns.fabric);
        needed.iter().all(|link| links.binary_search(link).is_ok())
    }

    /// Numbers the trees: inherited ones as before, the others with the first free ids.
    pub fn vlans(&self, past: &Inheritance, ids: &[VlanId]) -> Vec<Vlan> {
        let old: Vec<_> = past.trees(ids).collect();
        let mut free = ids
            .iter()
            .filter(|id| old.iter().all(|(old, _)| old != *id));
        let number = |(index, tree): (usize, &Tree)| {
            let (id, inherited) = match old.get(index) {
                Some(&(id, links)) => (id, self.is_within(tree, links)),
                None => (*free.next().expect("no more trees than ids"), false),
            };
            let tree = tree.clone();
            Vlan {
                id,
                tree,
                inherited,
            }
        };
        self.trees.iter().enumerate().map(number).collect()
    }

    /// Gives each top switch a tree, and one more for each further parallel cable it has.
    pub fn plant_top_trees(&mut self, budget: usize, rng: &mut Rng) {
        let fabric = self.turns.fabric;
        let heights = shape::heights(fabric);
        let parallel = |top: usize| {
            let mut neighbours: Vec<_> = fabric.exits[top].iter().map(|exit| exit.to).collect();
            neighbours.retain(|&to| heights[to] < heights[top]);
            neighbours.sort_unstable();
            neighbours
                .chunk_by(usize::eq)
                .map(<[_]>::len)
                .max()
                .unwrap_or(1)
        };
        let mut roots = Vec::new();
        for top in shape::top_switches(fabric, &self.ideal_loads) {
            let missing = parallel(top).saturating_sub(self.switch_users[top] as usize);
            roots.extend(std::iter::repeat_n(top, missing));
        }
        while !roots.is_empty() && self.trees.len() < budget {
            // If the ids run out, the trees so far should be spread over the level below.
            let crowding = |&index: &usize| {
                let below = fabric.exits[roots[index]]
                    .iter()
                    .filter(|e| e.to >= fabric.leaves);
                let users = below.map(|exit| self.switch_users[exit.to]).max();
                (self.switch_users[roots[index]], users)
            };
            let root = roots.remove((0..roots.len()).min_by_key(crowding).unwrap_or(0));
            let (_, tree) = self.grow(root, Habit::Straight, rng);
            self.push(tree);
        }
    }

    /// Adds the best of the trees that grow from a few roots.
    pub(super) fn plant(&mut self, rng: &mut Rng) {
        let fabric = self.turns.fabric;
        let steps = fabric.links.len() * fabric.size();
        let trials = (ROOT_TRIAL_STEPS / steps.max(1)).clamp(1, MAX_ROOT_TRIALS);
        let mut roots = Vec::from_iter(fabric.switches());
        rng.shuffle(&mut roots);
        let want = |root: usize| match root < fabric.leaves {
            true => self.shortest_ways[root]
                .iter()
                .map(|&ways| u64::from(worth(ways)))
                .sum(),
            false => u64::MAX,
        };
        roots.sort_by_cached_key(|&root| Reverse(want(root)));
        // Half of the trials go to the neediest leaves, whether or not there are other switches.
        roots.rotate_left((fabric.size() - fabric.leaves).saturating_sub(trials / 2));
        let trees = roots
            .iter()
            .take(trials)
            .map(|&root| self.grow(root, Habit::Free, rng));
        let (_, tree) = trees
            .max_by_key(|&(gain, _)| gain)
            .expect("a fabric has a switch");
        self.push(tree);
    }

    /// Takes in the switches one by one, each by the link that gives it the most valuable shortest
    /// ways to those taken in before. Returns the value of all these ways, and the tree.
    fn grow(&self, root: usize, habit: Habit, rng: &mut Rng) -> (u64, Tree) {
        let fabric = self.turns.fabric;
        let order = match self.turns.order() {
            Some(order) => order.to_vec(),
            None => self.breadth_first(root, habit),
        };
        let mut lengths = Table::new(fabric.size(), fabric.size(), UNREACHABLE);
        lengths[order[0]][order[0]] = 0;
        let (mut total_gain, mut links) = (0, Vec::new());
        for (taken, &switch) in order.iter().enumerate().skip(1) {
            let worths: Vec<u32> = match switch < fabric.leaves {
                true => self.shortest_ways[switch]
                    .iter()
                    .map(|&ways| worth(ways))
                    .collect(),
                false => vec![1; fabric.size()],
            };
            let shortest = &self.turns.distance()[switch];
            let options = fabric.exits[switch]
                .iter()
                .filter(|exit| lengths[exit.to][exit.to] == 0);
            let rate = |exit: &Exit| {
                let link = exit.channel.link();
                let gain = gain(&lengths[exit.to], shortest, &worths);
                let is_favoured = match habit {
                    Habit::Straight => {
                        fabric.distance[root][exit.to] < fabric.distance[root][switch]
                    }
                    _ => habit.pins(link),
                };
                let merit = (is_favoured, gain, Reverse(self.users_of(link)), rng.u32(..));
                (merit, *exit)
            };
            let best = options.map(rate).max_by_key(|&(merit, _)| merit);
            let ((_, gain, ..), exit) = best.expect("each switch follows a neighbour");
            if switch < fabric.leaves {
                total_gain += u64::from(gain);
            }
            links.push(exit.channel.link());
            for &other in &order[..taken] {
                let length = lengths[exit.to][other] + 1;
                lengths[switch][other] = length;
                lengths[other][switch] = length;
            }
            lengths[switch][switch] = 0;
        }
        (total_gain, Tree::new(fabric, links))
    }

    /// Outwards from `root`, except that pinned links are followed at once, to keep them all.
    fn breadth_first(&self, root: usize, habit: Habit) -> Vec<usize> {
        let fabric = self.turns.fabric;
        let (mut order, mut seen) = (Vec::new(), vec![false; fabric.size()]);
        let mut queue = VecDeque::from([root]);
        while let Some(switch) = queue.pop_front() {
            if !std::mem::replace(&mut seen[switch], true) {
                order.push(switch);
                for exit in &fabric.exits[switch] {
                    match habit.pins(exit.channel.link()) {
                        true => queue.push_front(exit.to),
                        false => queue.push_back(exit.to),
                    }
                }
            }
        }
        order
    }
}

/// What one more shortest way is worth to a pair that has `ways` of them.
fn worth(ways: i16) -> u32 {
    1 + (4096 >> (2 * ways).min(13))
}

/// The worth of the switches to which one more hop than `lengths` is the `shortest` way.
fn gain(lengths: &[Hops], shortest: &[Hops], worths: &[u32]) -> u32 {
    let ways = lengths.iter().zip(shortest).zip(worths);
    ways.map(|((&length, &shortest), &worth)| if length < shortest { worth } else { 0 })
        .fold(0, u32::wrapping_add)
}
