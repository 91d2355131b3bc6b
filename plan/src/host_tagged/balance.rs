//! Evens out the load of the links, by exchanging one link of one tree at a time.

use fastrand::Rng;

use super::Forest;
use super::search::{MAX_NEEDS, splice};
use crate::graph::{Channel, Fabric, Tree, Turns};

const STEPS: usize = 30_000_000;
const ROUNDS: usize = 12;
/// Steps buy too few exchanges in larger fabrics, whose many ways even out by themselves.
const MAX_LEAVES: usize = 100;
/// How much it counts that pairs have several ways, beside the load of the busiest links.
const DIVERSITY: f64 = 0.2;

/// Changes the `loose` trees, never so that the forest lacks more than before.
pub fn balance(forest: &mut Forest, loose: &[usize], rng: &mut Rng) {
    let (turns, fabric) = (forest.turns, forest.turns.fabric);
    if fabric.leaves > MAX_LEAVES || fabric.leaves < 2 || forest.trees.len() < 2 {
        return;
    }
    let mut steps = 0;
    for &index in loose.iter().cycle().take(ROUNDS * loose.len()) {
        if steps > STEPS {
            break;
        }
        let mut tree = forest.remove(index);
        let others = Ways::new(turns, &forest.trees);
        let weighing: usize = others.pairs.iter().map(|pair| 2 + pair.2.len() / 2).sum();
        steps += others.pairs.len() * forest.trees.len() + weighing;
        if let Some(needs) = forest.needs(MAX_NEEDS, rng) {
            let missed: Vec<_> = needs.iter().map(|n| n.missed_by(&tree, turns)).collect();
            let mut current = others.cost_with(turns, &tree);
            for _ in 0..(2 * fabric.links.len()).min(STEPS / loose.len() / weighing) {
                let link = rng.usize(..fabric.links.len());
                if tree.links().any(|own| own == link) {
                    continue;
                }
                let changed = splice(turns, &tree, [link], None, rng);
                steps += 8 * (fabric.size() + fabric.links.len()) + needs.len();
                let mut before = needs.iter().zip(&missed);
                if before.all(|(need, &missed)| need.missed_by(&changed, turns) <= missed) {
                    steps += weighing;
                    let cost = others.cost_with(turns, &changed);
                    if cost.idle_links <= current.idle_links
                        && cost.load < current.load * (1.0 - 1e-9)
                    {
                        (tree, current) = (changed, cost);
                    }
                }
            }
        }
        forest.insert(index, tree);
    }
}

struct Cost {
    idle_links: usize,
    load: f64,
}

/// The distinct shortest ways that some trees give.
struct Ways {
    /// Two leaves, and their ways one after the other.
    pairs: Vec<(usize, usize, Vec<Channel>)>,
    /// For each link, if every pair spreads one unit over its ways.
    loads: Vec<f64>,
}

impl Ways {
    fn new(turns: &Turns, trees: &[Tree]) -> Self {
        let mut loads = vec![0.0; turns.fabric.links.len()];
        let mut way = Vec::new();
        let pair = |(a, b)| {
            let mut ways = Vec::new();
            for tree in trees {
                if is_new_way(turns, tree, (a, b), &ways, &mut way) {
                    ways.append(&mut way);
                }
            }
            let count = ways.len() / usize::from(turns.distance()[a][b]);
            add(&mut loads, &ways, 1.0 / count as f64);
            (a, b, ways)
        };
        let pairs = turns.fabric.pairs().map(pair).collect();
        Self { pairs, loads }
    }

    fn cost_with(&self, turns: &Turns, tree: &Tree) -> Cost {
        let mut loads = self.loads.clone();
        let (mut way, mut scarcity) = (Vec::new(), 0.0);
        for &(a, b, ref ways) in &self.pairs {
            let mut count = (ways.len() / usize::from(turns.distance()[a][b])) as f64;
            if is_new_way(turns, tree, (a, b), ways, &mut way) {
                add(&mut loads, ways, 1.0 / (count + 1.0) - 1.0 / count);
                count += 1.0;
                add(&mut loads, &way, 1.0 / count);
            }
            // A pair without a shortest way loads no link here, which must not look like a gain.
            scarcity += if count > 0.0 { 1.0 / count } else { 100.0 };
        }
        Cost {
            idle_links: loads.iter().filter(|&&load| load < 1e-9).count(),
            load: soft_peak(turns.fabric, &loads)
                * (1.0 + DIVERSITY * scarcity / self.pairs.len() as f64),
        }
    }
}

/// Whether `tree` gives the pair a shortest way that is not among `known`. If so, it is in `way`.
fn is_new_way(
    turns: &Turns,
    tree: &Tree,
    (a, b): (usize, usize),
    known: &[Channel],
    way: &mut Vec<Channel>,
) -> bool {
    way.clear();
    tree.length(a, b) == turns.distance()[a][b] && {
        tree.trace(a, b, way);
        known.chunks(way.len()).all(|known| known != way)
    }
}

fn add(loads: &mut [f64], channels: &[Channel], amount: f64) {
    channels
        .iter()
        .for_each(|channel| loads[channel.link()] += amount);
}

/// Near the load of the busiest link, but falls also when the runners-up are relieved.
fn soft_peak(fabric: &Fabric, loads: &[f64]) -> f64 {
    let powers = loads
        .iter()
        .zip(&fabric.links)
        .map(|(load, link)| (load / link.bps).powi(8));
    powers.sum::<f64>().sqrt().sqrt().sqrt()
}
