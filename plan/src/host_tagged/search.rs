//! Local search: reshapes one tree at a time to meet the needs that the others leave.
//!
//! A need that stays unmet gains weight, until meeting it is worth breaking something else, which
//! another tree may then take on. That leads the search out of dead ends.

use std::collections::HashMap;

use fastrand::Rng;

use super::forest::{Forest, Need, Shortfall, Want};
use crate::graph::{Part, Tree, Turns};

/// With more needs than this, reshaping a tree is too slow and does too little.
pub const MAX_NEEDS: usize = 30_000;
const MOVES_PER_TURN: usize = 30;

/// How long to search. It is counted in steps, not seconds, so that plans are reproducible.
#[derive(Clone, Copy)]
pub enum Effort {
    Brief,
    Thorough,
}

impl Effort {
    fn steps(self) -> usize {
        match self {
            Self::Brief => 2_000_000,
            Self::Thorough => 60_000_000,
        }
    }

    /// The turns without progress after which to give up, for each link of the fabric.
    fn patience(self) -> usize {
        match self {
            Self::Brief => 2,
            Self::Thorough => 40,
        }
    }
}

/// Improves the `loose` trees, and returns what the forest lacks in the end.
pub fn mend(
    forest: &mut Forest,
    loose: &[usize],
    budget: usize,
    effort: Effort,
    rng: &mut Rng,
) -> Shortfall {
    // With no ids left, bending trees to reach idle links would cost pairs their second ways.
    forest.wants_idle_links_used = forest.trees.len() < budget;
    let fabric = forest.turns.fabric;
    let mut least = lack(forest, rng);
    let mut best = forest.trees.clone();
    let mut search = Search {
        turns: forest.turns,
        weights: HashMap::new(),
        steps: 0,
    };
    let mut idle_turns = 0;
    // The newest tree goes first, since it has the least to lose.
    for &index in loose.iter().rev().cycle() {
        let patience = effort.patience() * fabric.links.len();
        if least == Shortfall::NONE || search.steps > effort.steps() || idle_turns > patience {
            break;
        }
        let mut tree = forest.remove(index);
        let Some(needs) = forest.needs(MAX_NEEDS, rng) else {
            forest.insert(index, tree);
            break;
        };
        search.steps += 4 * fabric.leaves * fabric.size() + needs.len() * forest.trees.len();
        search.reshape(&mut tree, &needs, rng);
        let left = shortfall(&needs, &tree, forest.turns);
        forest.insert(index, tree);
        idle_turns += 1;
        if left < least {
            (least, idle_turns) = (left, 0);
            best.clone_from(&forest.trees);
        }
    }
    forest.replace_all(best);
    lack(forest, rng)
}

fn lack(forest: &mut Forest, rng: &mut Rng) -> Shortfall {
    match forest.needs(MAX_NEEDS, rng) {
        Some(needs) => shortfall(&needs, &forest.trees[0], forest.turns),
        // Too much to count. This ranks below any count, and above the same with fewer trees.
        None => Shortfall {
            unprotected: usize::MAX - forest.trees.len(),
            ..Shortfall::NONE
        },
    }
}

fn shortfall(needs: &[Need], tree: &Tree, turns: &Turns) -> Shortfall {
    let add = |sum: Shortfall, need| sum.add(need, need.missed_by(tree, turns));
    needs.iter().fold(Shortfall::NONE, add)
}

/// What stays the same about a need while the trees change.
type Identity = (Option<(usize, usize)>, Option<Part>);

fn identity(need: &Need) -> Identity {
    match need.want {
        Want::Shorter(_) => (Some((need.a, need.b)), None),
        Want::Avoid(part) => (Some((need.a, need.b)), Some(part)),
        Want::Use(link) => (None, Some(Part::Link(link))),
    }
}

struct Search<'a> {
    turns: &'a Turns<'a>,
    /// For each need, the turns that have ended with it unmet.
    weights: HashMap<Identity, usize>,
    steps: usize,
}

impl Search<'_> {
    fn reshape(&mut self, tree: &mut Tree, needs: &[Need], rng: &mut Rng) {
        let turns = self.turns;
        let weight = |need| 1 + self.weights.get(&identity(need)).unwrap_or(&0);
        let weights: Vec<usize> = needs.iter().map(weight).collect();
        let cost = |tree: &Tree, limit: usize| {
            let mut costs = needs.iter().zip(&weights);
            costs.try_fold(0, |sum, (need, weight)| {
                Some(sum + weight * need.missed_by(tree, turns)).filter(|&sum| sum <= limit)
            })
        };
        let unmet_by = |tree: &Tree| -> Vec<&Need> {
            needs
                .iter()
                .filter(|need| need.missed_by(tree, turns) > 0)
                .collect()
        };

        let (mut current, mut unmet) = (cost(tree, usize::MAX).unwrap_or(0), unmet_by(tree));
        for _ in 0..MOVES_PER_TURN {
            let Some(&need) = rng.choice(&unmet) else {
                break;
            };
            self.steps += 4 * (turns.fabric.links.len() + turns.fabric.size() + needs.len());
            let changed = graft(turns, tree, need, rng);
            if let Some(cost) = cost(&changed, current) {
                (*tree, current) = (changed, cost);
                unmet = unmet_by(tree);
            }
        }
        for need in unmet {
            *self.weights.entry(identity(need)).or_default() += 1;
        }
    }
}

/// Forces a way that meets `need` into the tree.
fn graft(turns: &Turns, tree: &Tree, need: &Need, rng: &mut Rng) -> Tree {
    let Need { a, b, want } = *need;
    let way = match want {
        // Now and then any link at all, to move along plateaus.
        _ if rng.u8(..3) == 0 => Some(vec![rng.usize(..turns.fabric.links.len())]),
        Want::Shorter(_) => turns.way(a, b, None, rng),
        Want::Avoid(part) => turns.way(a, b, Some(part), rng),
        Want::Use(link) => {
            let [near, far] = turns.fabric.links[link].ends;
            let halves = turns
                .way(a, near, None, rng)
                .zip(turns.way(far, b, None, rng));
            halves.map(|(first, second)| [first, vec![link], second].concat())
        }
    };
    let shunned = match want {
        Want::Avoid(Part::Link(link)) => Some(link),
        _ => None,
    };
    splice(turns, tree, way.into_iter().flatten(), shunned, rng)
}

/// Adds `links` to the tree. Each loop that this closes is opened at `shunned`, or else at random.
pub fn splice(
    turns: &Turns,
    tree: &Tree,
    links: impl IntoIterator<Item = usize>,
    shunned: Option<usize>,
    rng: &mut Rng,
) -> Tree {
    let mut old: Vec<_> = tree.links().filter(|&link| Some(link) != shunned).collect();
    rng.shuffle(&mut old);
    turns.tree(links.into_iter().chain(old).chain(shunned))
}
