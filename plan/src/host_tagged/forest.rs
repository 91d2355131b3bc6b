//! A set of trees, and what it still lacks.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

use crate::graph::{Fabric, Hops, Part, Table, Tree, Turns, UNREACHABLE, cuts, shape};

/// Something that one more tree could do for the leaves `a` and `b`.
#[derive(Clone, Copy)]
pub struct Need {
    pub a: usize,
    pub b: usize,
    pub want: Want,
}

#[derive(Clone, Copy)]
pub enum Want {
    /// A shortest way. The best so far has this length.
    Shorter(Hops),
    /// A way that does without this part, which all ways so far cross.
    Avoid(Part),
    /// A shortest way over this link, which carries nobody's so far.
    Use(usize),
}

impl Need {
    /// How far `tree` is from meeting the need: hops too many, or else 0 or 1.
    pub fn missed_by(&self, tree: &Tree, turns: &Turns) -> usize {
        let Self { a, b, want } = *self;
        let excess = |length: Hops| usize::from(length - turns.distance()[a][b]);
        match want {
            Want::Shorter(best) => excess(tree.length(a, b).min(best)),
            Want::Avoid(part) => tree.crosses(turns.fabric, a, b, part).into(),
            Want::Use(link) => usize::from(
                !tree.crosses(turns.fabric, a, b, Part::Link(link))
                    || excess(tree.length(a, b)) > 0,
            ),
        }
    }
}

/// What a forest lacks, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    pub unprotected: usize,
    pub excess_hops: usize,
    pub idle_links: usize,
}

impl Shortfall {
    pub const NONE: Self = Self {
        unprotected: 0,
        excess_hops: 0,
        idle_links: 0,
    };

    pub fn add(mut self, need: &Need, amount: usize) -> Self {
        match need.want {
            Want::Avoid(_) => self.unprotected += amount,
            Want::Shorter(_) => self.excess_hops += amount,
            Want::Use(_) => self.idle_links += amount,
        }
        self
    }
}

pub struct Forest<'a> {
    pub turns: &'a Turns<'a>,
    pub(super) trees: Vec<Tree>,
    pub(super) ideal_loads: Vec<f64>,
    pub(super) splits: BTreeMap<Part, Vec<usize>>,
    pub(super) wants_idle_links_used: bool,
    /// For each pair of leaves, the trees that give it a shortest way.
    pub(super) shortest_ways: Table<i16>,
    /// For each link, the trees that need it.
    link_users: Vec<i16>,
    /// For each link, the trees in which a shortest way crosses it.
    link_carriers: Vec<i16>,
    /// For each switch, the trees in which ways pass through it.
    pub(super) switch_users: Vec<i16>,
    /// A cache of [`Turns::detours`].
    detours: HashMap<(Part, usize), Option<Vec<Hops>>>,
}

impl<'a> Forest<'a> {
    pub fn new(turns: &'a Turns) -> Self {
        let fabric = turns.fabric;
        Self {
            turns,
            trees: Vec::new(),
            ideal_loads: shape::ideal_loads(fabric),
            splits: cuts::splits(fabric),
            wants_idle_links_used: true,
            shortest_ways: Table::new(fabric.leaves, fabric.leaves, 0),
            link_users: vec![0; fabric.links.len()],
            link_carriers: vec![0; fabric.links.len()],
            switch_users: vec![0; fabric.size()],
            detours: HashMap::new(),
        }
    }

    pub(super) fn insert(&mut self, index: usize, tree: Tree) {
        self.tally(&tree, 1);
        self.trees.insert(index, tree);
    }

    pub fn push(&mut self, tree: Tree) {
        self.insert(self.trees.len(), tree);
    }

    pub(super) fn remove(&mut self, index: usize) -> Tree {
        let tree = self.trees.remove(index);
        self.tally(&tree, -1);
        tree
    }

    pub(super) fn replace_all(&mut self, trees: Vec<Tree>) {
        while self.trees.len() > trees.len() {
            self.remove(trees.len());
        }
        for (index, tree) in trees.into_iter().enumerate() {
            if !tree.links().eq(self.trees[index].links()) {
                self.remove(index);
                self.insert(index, tree);
            }
        }
    }

    pub fn trees(&self) -> &[Tree] {
        &self.trees
    }

    /// How many trees need `link`.
    pub fn users_of(&self, link: usize) -> i16 {
        self.link_users[link]
    }

    fn tally(&mut self, tree: &Tree, change: i16) {
        let fabric = self.turns.fabric;
        let mut carries = vec![false; fabric.links.len()];
        let mut served = vec![false; fabric.size()];
        for a in 0..fabric.leaves {
            let (lengths, shortest) = (tree.lengths_from(a), &self.turns.distance()[a]);
            served.fill(false);
            for (b, ways) in self.shortest_ways[a].iter_mut().enumerate() {
                served[b] = lengths[b] == shortest[b];
                *ways += change * i16::from(served[b]);
            }
            tree.links_towards(a, &mut served, |link| carries[link] = true);
        }
        let mut degree = vec![0; fabric.size()];
        for link in tree.needed_links(fabric) {
            self.link_users[link] += change;
            self.link_carriers[link] += change * i16::from(carries[link]);
            for end in fabric.links[link].ends {
                degree[end] += 1;
                self.switch_users[end] += change * i16::from(degree[end] == 2);
            }
        }
    }

    /// What the trees lack, or `None` if that is more than `limit` things.
    pub(super) fn needs(&mut self, limit: usize, rng: &mut Rng) -> Option<Vec<Need>> {
        let fabric = self.turns.fabric;
        let mut needs = Vec::new();
        let unserved = fabric
            .pairs()
            .filter(|&(a, b)| self.shortest_ways[a][b] == 0);
        for (a, b) in unserved.take(limit + 1) {
            let best = self.trees.iter().map(|tree| tree.length(a, b)).min();
            let want = Want::Shorter(best.unwrap_or(UNREACHABLE));
            needs.push(Need { a, b, want });
        }
        for part in fabric.parts() {
            let room = (limit + 1)
                .checked_sub(needs.len())
                .filter(|&room| room > 0)?;
            let want = Want::Avoid(part);
            let pairs = self.pairs_cut_by(part, room).into_iter();
            needs.extend(pairs.map(|(a, b)| Need { a, b, want }));
        }
        if self.wants_idle_links_used {
            let idle =
                |&link: &usize| self.link_carriers[link] == 0 && self.ideal_loads[link] > 0.0;
            let links = (0..fabric.links.len()).filter(idle);
            needs.extend(links.filter_map(|link| self.need_to_use(link, rng)));
        }
        (needs.len() <= limit).then_some(needs)
    }

    /// Finds two leaves, the nearest there are, with a shortest way over `link`.
    fn need_to_use(&self, link: usize, rng: &mut Rng) -> Option<Need> {
        let fabric = self.turns.fabric;
        let [near, far] = fabric.links[link].ends.map(|end| &fabric.distance[end]);
        let [starts, ends] = [(near, far), (far, near)].map(|(this, other)| {
            let mut side = Vec::from_iter((0..fabric.leaves).filter(|&l| this[l] < other[l]));
            rng.shuffle(&mut side);
            side.sort_by_key(|&leaf| this[leaf]);
            side
        });
        let mut pairs = starts
            .iter()
            .flat_map(|&a| ends.iter().map(move |&b| (a, b)));
        let (a, b) = pairs.find(|&(a, b)| near[a] + 1 + far[b] == self.turns.distance()[a][b])?;
        let want = Want::Use(link);
        Some(Need { a, b, want })
    }

    /// Up to `limit` pairs of leaves that lose every tree when `part` fails, yet have another way.
    fn pairs_cut_by(&mut self, part: Part, limit: usize) -> Vec<(usize, usize)> {
        let turns = self.turns;
        let mut pairs = self.pairs_parted_by(part);
        let mut found = Vec::new();
        while let Some((a, b)) = pairs.next().filter(|_| found.len() < limit) {
            let detours = self.detours.entry((part, a));
            let detours = detours.or_insert_with(|| turns.detours(a, part));
            if detours
                .as_ref()
                .is_none_or(|lengths| lengths[b] != UNREACHABLE)
            {
                found.push((a.max(b), a.min(b)));
            }
        }
        found
    }

    /// The pairs of leaves that `part` parts in every tree, though not in the cabling.
    fn pairs_parted_by(&self, part: Part) -> impl Iterator<Item = (usize, usize)> + use<> {
        let fabric: &Fabric = self.turns.fabric;
        let users = match part {
            Part::Switch(switch) => self.switch_users[switch],
            Part::Link(link) => self.link_users[link],
        };
        let (mut pieces, mut minority, mut majority) = (Vec::new(), Vec::new(), Vec::new());
        let mut cabled = None;
        if users > 0 && users as usize == self.trees.len() {
            pieces.extend(self.trees.iter().map(|tree| tree.pieces(part)));
            cabled = self.splits.get(&part).cloned();
            // Leaves in one piece of the first tree are not parted, so its largest needs no look.
            let leaves = (0..fabric.leaves).filter(|&leaf| part != Part::Switch(leaf));
            let mut sizes = vec![0; fabric.size()];
            leaves.clone().for_each(|leaf| sizes[pieces[0][leaf]] += 1);
            let largest = fabric.switches().max_by_key(|&piece| sizes[piece]);
            (majority, minority) = leaves.partition(|&leaf| Some(pieces[0][leaf]) == largest);
        }
        let suspects = minority.len();
        let leaves = [minority, majority].concat();
        let count = leaves.len();
        let places = (0..suspects).flat_map(move |i| (i + 1..count).map(move |j| (i, j)));
        places
            .map(move |(i, j)| (leaves[i], leaves[j]))
            .filter(move |&(a, b)| {
                cabled.as_ref().is_none_or(|piece| piece[a] == piece[b])
                    && pieces.iter().all(|piece| piece[a] != piece[b])
            })
    }

    /// The parts whose failure cuts a pair of leaves although the cabling has another way.
    pub(super) fn unprotected(&self) -> Vec<Part> {
        let parts = self.turns.fabric.parts();
        parts
            .filter(|&part| self.pairs_parted_by(part).next().is_some())
            .collect()
    }
}
