//! The simple assignment: each host port's frames travel in one tree, tagged all the way.

use std::cmp::Reverse;

use braid_maps::VlanId;
use fastrand::Rng;

use super::{Tagging, configure};
use crate::forwarding::{Design, Forwarding};
use crate::graph::{Access, Channel, Fabric, Table, Tree, Turns, shape, total};
use crate::host_tagged::{self, Forest, MAX_VLANS, Vlan};
use crate::previous::Inheritance;

struct TreePerPort {
    vlans: Vec<Vlan>,
    /// For each host port, an index into `vlans`.
    choices: Vec<usize>,
}

pub fn design(turns: &Turns, ids: &[VlanId], past: &Inheritance) -> Design {
    let fabric = turns.fabric;
    let mut forest = Forest::new(turns);
    let vlans = if turns.order().is_some() {
        host_tagged::choose_vlans(&mut forest, &ids[..ids.len().min(MAX_VLANS)], past)
    } else {
        let rng = &mut Rng::with_seed(0);
        forest.inherit(past, ids, rng);
        if !past.settled || forest.trees().is_empty() {
            forest.plant_top_trees(ids.len(), rng);
            plant_source_trees(&mut forest, ids.len());
        }
        forest.vlans(past, ids)
    };
    let choices = choose(fabric, &vlans, past);
    configure(fabric, TreePerPort { vlans, choices }, 1)
}

/// The lengths of the tree's ways from `leaf` to all leaves, added up.
fn reach(fabric: &Fabric, tree: &Tree, leaf: usize) -> usize {
    total(&tree.lengths_from(leaf)[..fabric.leaves])
}

/// Adds trees of shortest ways, each for the leaf that is worst served, while any leaf lacks one.
fn plant_source_trees(forest: &mut Forest, budget: usize) {
    let fabric = forest.turns.fabric;
    let dimensions = shape::dimensions(fabric);
    let excess = |tree: &Tree, leaf: usize| {
        reach(fabric, tree, leaf) - total(&fabric.distance[leaf][..fabric.leaves])
    };
    let least_excess = |leaf| forest.trees().iter().map(|tree| excess(tree, leaf)).min();
    let mut excesses: Vec<_> = (0..fabric.leaves)
        .map(|l| least_excess(l).unwrap_or(usize::MAX))
        .collect();
    while forest.trees().len() < budget {
        let root = match (0..fabric.leaves).max_by_key(|&leaf| excesses[leaf]) {
            _ if forest.trees().is_empty() => fabric.centre(0..fabric.leaves),
            Some(worst) if excesses[worst] > 0 => worst,
            _ => break,
        };
        // Dimension order: it balances a grid, and all leaves of a line can share the tree.
        let tree = Tree::shortest(fabric, root, |exit| {
            let link = exit.channel.link();
            (Reverse(dimensions[link]), forest.users_of(link))
        });
        for (leaf, least) in excesses.iter_mut().enumerate() {
            *least = excess(&tree, leaf).min(*least);
        }
        forest.push(tree);
    }
}

/// Gives each host port the least used of the trees that are shortest for its switch.
fn choose(fabric: &Fabric, vlans: &[Vlan], past: &Inheritance) -> Vec<usize> {
    let row = |leaf| {
        vlans
            .iter()
            .map(|vlan| reach(fabric, &vlan.tree, leaf))
            .collect()
    };
    let reaches = Table::from_rows((0..fabric.leaves).map(row));
    let mut users = vec![0; vlans.len()];
    let choose = |(index, access): (usize, &Access)| {
        let merit = |&vlan: &usize| {
            let changes = past.pvid(index) != Some(vlans[vlan].id);
            // Leaves start at different trees, or all first hosts would crowd into one.
            let turn = (vlan + access.switch) % vlans.len();
            (reaches[access.switch][vlan], changes, users[vlan], turn)
        };
        let choice = (0..vlans.len())
            .min_by_key(merit)
            .expect("a fabric has a tree");
        users[choice] += 1;
        choice
    };
    fabric.accesses.iter().enumerate().map(choose).collect()
}

impl Forwarding for TreePerPort {
    fn trace(&self, fabric: &Fabric, from: usize, to: usize, which: usize, way: &mut Vec<Channel>) {
        Forwarding::trace(
            &self.vlans[self.choices[from]].tree,
            fabric,
            from,
            to,
            which,
            way,
        );
    }
}

impl Tagging for TreePerPort {
    fn pvid(&self, access: usize) -> VlanId {
        self.vlans[self.choices[access]].id
    }

    fn retag(&self, _: Channel) -> Option<VlanId> {
        None
    }
}
