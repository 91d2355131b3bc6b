//! Host-tagged mode: each VLAN is a tree that spans the leaves, and hosts choose among them.
//!
//! Planning starts from as many trees as the fabric is wide, grown one by one so that each serves
//! the pairs that the others serve least. A local search then mends what is still missing, and
//! only if it fails is another tree added. Last, the trees are tuned for an even load.

mod balance;
mod forest;
mod grow;
mod routes;
mod search;

use braid_maps::VlanId;
use fastrand::Rng;

pub use forest::Forest;
use forest::Shortfall;
use routes::Routes;
use search::{Effort, mend};

use crate::forwarding::{Design, Membership, add_vlan};
use crate::graph::{Fabric, Part, Tree, Turns, cuts, shape};
use crate::previous::Inheritance;

/// As many as a node carries on one rail.
pub const MAX_VLANS: usize = 256;
/// How many added trees in a row may bring nothing before the planner settles.
const FRUITLESS_TREES: usize = 3;

pub struct Vlan {
    pub id: VlanId,
    pub tree: Tree,
    /// Whether the previous plan had this very tree.
    pub inherited: bool,
}

pub fn design(turns: &Turns, ids: &[VlanId], past: &Inheritance) -> Design {
    let fabric = turns.fabric;
    let mut forest = Forest::new(turns);
    let vlans = choose_vlans(&mut forest, &ids[..ids.len().min(MAX_VLANS)], past);
    let routes = Routes::new(fabric, vlans, past);

    let mut trunks = vec![Membership::default(); 2 * fabric.links.len()];
    let mut access = Membership::default();
    for vlan in routes.vlans_in_use() {
        add_vlan(&mut access.tagged, vlan.id);
        for link in vlan.tree.needed_links(fabric) {
            for end in &mut trunks[2 * link..][..2] {
                add_vlan(&mut end.tagged, vlan.id);
            }
        }
    }
    Design {
        routing: Box::new(routes),
        trunks,
        accesses: vec![access; fabric.accesses.len()],
        entries: vec![Vec::new(); fabric.size()],
        unprotected: forest.unprotected(),
        broadcast_copies: 1,
    }
}

/// Fills `forest` with trees that give each pair of leaves a shortest way and spares.
pub fn choose_vlans(forest: &mut Forest, ids: &[VlanId], past: &Inheritance) -> Vec<Vlan> {
    let rng = &mut Rng::with_seed(0);
    let broken = forest.inherit(past, ids, rng);
    if !past.settled || forest.trees.is_empty() {
        complete(forest, &broken, ids.len(), rng);
    }
    forest.vlans(past, ids)
}

/// Adds to the inherited trees, of which only the `broken` ones may be reshaped at will.
fn complete(forest: &mut Forest, broken: &[usize], budget: usize, rng: &mut Rng) {
    let inherited = forest.trees.len();
    let loose = |forest: &Forest| -> Vec<usize> {
        let new = inherited..forest.trees.len();
        broken.iter().copied().chain(new).collect()
    };
    forest.plant_top_trees(budget, rng);
    let tops = inherited..forest.trees.len();
    for _ in tops.end..width(forest).min(budget) {
        forest.plant(rng);
    }

    // Bending the top switches' trees costs pairs their second ways. It is worth that only if
    // it saves all further trees, or if those do not suffice.
    let planted = forest.trees.clone();
    let may_suffice = (tops.is_empty() || tops.end == planted.len()) && planted.len() < budget;
    if !may_suffice || mend(forest, &loose(forest), budget, Effort::Thorough, rng) > Shortfall::NONE
    {
        if !tops.is_empty() {
            forest.replace_all(planted);
        }
        let mut bendable = loose(forest);
        bendable.retain(|index| !tops.contains(index));
        add_trees(forest, bendable, budget, rng);
        let shortfall = mend(forest, &loose(forest), budget, Effort::Thorough, rng);
        if shortfall.unprotected > 0 && broken.len() < inherited {
            // Spares matter more than keeping the previous plan.
            let all = Vec::from_iter(0..forest.trees.len());
            mend(forest, &all, budget, Effort::Thorough, rng);
        }
    }
    balance::balance(forest, &Vec::from_iter(inherited..forest.trees.len()), rng);
}

/// The fewest trees worth trying.
fn width(forest: &Forest) -> usize {
    let fabric = forest.turns.fabric;
    let tree_links = fabric.size() - 1;
    let loops = fabric.links.len() - tree_links;
    if loops == 0 || fabric.leaves == 1 {
        return 1;
    }
    // Each useful link must be in some tree. One between leaves must also be missing from some
    // tree, which is then their spare.
    let useful = forest
        .ideal_loads
        .iter()
        .filter(|&&load| load > 0.0)
        .count();
    let needs_spare = |&link: &usize| {
        joins_leaves(fabric, link) && !forest.splits.contains_key(&Part::Link(link))
    };
    let spared = (0..fabric.links.len()).filter(needs_spare).count();
    let at_least = useful.div_ceil(tree_links).max(spared.div_ceil(loops));
    match fabric.leaves == fabric.size() {
        true => at_least.max(cuts::bottleneck(fabric)),
        false => at_least.max(shape::top_switches(fabric, &forest.ideal_loads).len()),
    }
}

fn joins_leaves(fabric: &Fabric, link: usize) -> bool {
    fabric.links[link]
        .ends
        .iter()
        .all(|&end| end < fabric.leaves)
}

/// Adds trees, and reshapes them and the `loose` ones, until nothing is missing or nothing helps.
fn add_trees(forest: &mut Forest, mut loose: Vec<usize>, budget: usize, rng: &mut Rng) {
    let mut least = mend(forest, &loose, budget, Effort::Brief, rng);
    let mut best = forest.trees.clone();
    while least != Shortfall::NONE && forest.trees.len() < budget.min(best.len() + FRUITLESS_TREES)
    {
        loose.push(forest.trees.len());
        forest.plant(rng);
        let shortfall = mend(forest, &loose, budget, Effort::Brief, rng);
        if shortfall < least {
            (least, best) = (shortfall, forest.trees.clone());
        }
    }
    forest.replace_all(best);
}
