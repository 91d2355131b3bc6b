//! Which turns a route may take: any, or only those of up*/down* routing.

use std::collections::VecDeque;

use fastrand::Rng;
use petgraph::unionfind::UnionFind;

use super::{Channel, Fabric, Hops, Part, Table, Tree, UNREACHABLE};

/// Under up*/down* the switches are ranked, and a route that has gone down never goes up again.
/// No cycle of channel dependencies can then form. A tree obeys this, in broadcasts too, exactly
/// if each switch has one link up.
pub struct Turns<'a> {
    pub fabric: &'a Fabric,
    up_down: Option<UpDown>,
}

struct UpDown {
    /// The switches from the top down.
    order: Vec<usize>,
    rank: Vec<usize>,
    /// The shortest permitted way between any two switches.
    distance: Table<Hops>,
}

impl<'a> Turns<'a> {
    pub fn any(fabric: &'a Fabric) -> Self {
        let up_down = None;
        Self { fabric, up_down }
    }

    pub fn up_down(fabric: &'a Fabric) -> Self {
        // With a spine on top the other spines would lie below the leaves, and be useless.
        let order = fabric.outward_from(fabric.centre(0..fabric.leaves));
        let rank = super::shape::ranks(&order);
        let mut rule = UpDown {
            order,
            rank,
            distance: Table::default(),
        };
        let rows = fabric
            .switches()
            .map(|from| rule.distances(fabric, from, None));
        rule.distance = Table::from_rows(rows);
        let up_down = Some(rule);
        Self { fabric, up_down }
    }

    /// The length of the shortest way from `from` to each switch that keeps clear of `avoid`,
    /// if the turns are restricted.
    pub fn detours(&self, from: usize, avoid: Part) -> Option<Vec<Hops>> {
        Some(
            self.up_down
                .as_ref()?
                .distances(self.fabric, from, Some(avoid)),
        )
    }

    /// The order in which a tree must take in the switches, if the turns are restricted.
    pub fn order(&self) -> Option<&[usize]> {
        self.up_down.as_ref().map(|rule| &rule.order[..])
    }

    /// The length of the shortest permitted way between any two switches.
    pub fn distance(&self) -> &Table<Hops> {
        (self.up_down.as_ref()).map_or(&self.fabric.distance, |rule| &rule.distance)
    }

    /// The permitted tree that has the earliest of `links`, which must include a permitted tree.
    pub fn tree(&self, links: impl IntoIterator<Item = usize>) -> Tree {
        let mut joined = UnionFind::new(self.fabric.size());
        let mut has_link_up = vec![false; self.fabric.size()];
        let links = links.into_iter().filter(|&link| {
            let [a, b] = self.fabric.links[link].ends;
            match &self.up_down {
                None => joined.union(a, b),
                Some(UpDown { rank, .. }) => {
                    let lower = if rank[a] > rank[b] { a } else { b };
                    !std::mem::replace(&mut has_link_up[lower], true)
                }
            }
        });
        Tree::new(self.fabric, links)
    }

    /// The links of a random shortest permitted way that keeps clear of `avoid`.
    pub fn way(
        &self,
        from: usize,
        to: usize,
        avoid: Option<Part>,
        rng: &mut Rng,
    ) -> Option<Vec<usize>> {
        // A place is a switch, and whether the way to it has gone down.
        let mut reached_by: Vec<[Option<(Channel, bool)>; 2]> = vec![[None; 2]; self.fabric.size()];
        let mut queue = VecDeque::from([(from, false)]);
        let mut place = loop {
            let (switch, descended) = queue.pop_front()?;
            if switch == to {
                break (switch, descended);
            }
            let exits = &self.fabric.exits[switch];
            for exit in exits
                .iter()
                .cycle()
                .skip(rng.usize(..exits.len()))
                .take(exits.len())
            {
                let down =
                    (self.up_down.as_ref()).is_some_and(|r| r.rank[exit.to] > r.rank[switch]);
                let blocked = descended && !down || exit.meets(avoid);
                let entry = &mut reached_by[exit.to][usize::from(down)];
                if !blocked && exit.to != from && entry.is_none() {
                    *entry = Some((exit.channel, descended));
                    queue.push_back((exit.to, down));
                }
            }
        };
        let mut links = Vec::new();
        while let Some((channel, descended)) = reached_by[place.0][usize::from(place.1)] {
            links.push(channel.link());
            place = (self.fabric.tail(channel), descended);
        }
        Some(links)
    }
}

impl UpDown {
    /// Goes up as far as it likes, then down.
    fn distances(&self, fabric: &Fabric, from: usize, avoid: Option<Part>) -> Vec<Hops> {
        let mut distance = vec![UNREACHABLE; fabric.size()];
        distance[from] = 0;
        let ascent = self.order.iter().rev().map(|&switch| (switch, true));
        for (switch, up) in ascent.chain(self.order.iter().map(|&switch| (switch, false))) {
            for exit in &fabric.exits[switch] {
                if (self.rank[exit.to] < self.rank[switch]) == up && !exit.meets(avoid) {
                    distance[exit.to] = distance[exit.to].min(distance[switch].saturating_add(1));
                }
            }
        }
        distance
    }
}
