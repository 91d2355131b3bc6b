//! Host-tagged mode: each VLAN is a tree that spans the leaves, and hosts choose among them.
//!
//! Planning starts from as many trees as the fabric is wide, grown one by one so that each serves
//! the pairs that the others serve least. A local search then mends what is still missing, and
//! only if it fails is another tree added.

mod forest;
mod grow;
mod routes;
mod search;

use braid_maps::VlanId;
use fastrand::Rng;

pub use forest::Forest;
use forest::Shortfall;
use routes::Routes;
use search::Effort;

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
    let mut loose = forest.inherit(past, ids, rng);
    if !past.settled || forest.trees.is_empty() {
        let inherited = forest.trees.len();
        forest.plant_top_trees(ids.len(), rng);
        for _ in forest.trees.len()..width(forest).min(ids.len()) {
            forest.plant(rng);
        }
        loose.extend(inherited..forest.trees.len());
        complete(forest, loose, ids.len(), rng);
    }
    forest.vlans(past, ids)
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

/// Reshapes the `loose` trees, and adds more, until nothing is missing or nothing helps.
fn complete(forest: &mut Forest, mut loose: Vec<usize>, budget: usize, rng: &mut Rng) {
    let mut best: Option<(Shortfall, Vec<Tree>)> = None;
    let mut effort = Effort::Thorough;
    loop {
        let count = forest.trees.len();
        // With no ids left, bending trees to reach idle links would cost pairs their second ways.
        forest.wants_idle_links_used = count < budget;
        let shortfall = search::mend(forest, &loose, effort, rng);
        if shortfall == Shortfall::NONE {
            return;
        }
        if best.as_ref().is_none_or(|(least, _)| shortfall < *least) {
            best = Some((shortfall, forest.trees.clone()));
        }
        let (least, trees) = best.as_ref().expect("just set");
        if count == budget || count >= trees.len() + FRUITLESS_TREES {
            forest.replace_all(trees.clone());
            if least.unprotected > 0 && loose.len() < count {
                // Spares matter more than keeping the previous plan.
                search::mend(
                    forest,
                    &Vec::from_iter(0..trees.len()),
                    Effort::Thorough,
                    rng,
                );
            }
            return;
        }
        forest.plant(rng);
        loose.push(count);
        effort = if count + 1 == budget {
            Effort::Thorough
        } else {
            Effort::Brief
        };
    }
}
