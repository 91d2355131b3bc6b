//! Where a fabric is narrow: single parts that split it, its bottleneck and its bisection.

use std::collections::BTreeMap;

use petgraph::algo::articulation_points::articulation_points;
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex, UnGraph};
use petgraph::unionfind::UnionFind;

use super::{Fabric, Part};

/// Up to this many leaves, every halving is tried.
const EXHAUSTIVE_LEAVES: usize = 12;
/// The same where all switches are leaves, so that a cut needs only counting.
const EXHAUSTIVE_DIRECT_LEAVES: usize = 18;

/// The parts whose failure splits the fabric, each with the piece that every leaf falls into.
pub fn splits(fabric: &Fabric) -> BTreeMap<Part, Vec<usize>> {
    // With a vertex in the middle of each link, one search finds both kinds of part.
    let halves = fabric.links.iter().zip(fabric.size() as u32..);
    let halves = halves.flat_map(|(link, middle)| link.ends.map(|end| (end as u32, middle)));
    let parts: Vec<_> = fabric.parts().collect();
    let vertices = articulation_points(&UnGraph::<(), ()>::from_edges(halves));
    let splitting = vertices.into_iter().map(|vertex| parts[vertex.index()]);
    splitting.map(|part| (part, pieces(fabric, part))).collect()
}

fn pieces(fabric: &Fabric, failed: Part) -> Vec<usize> {
    let mut joined = UnionFind::new(fabric.size());
    for (index, link) in fabric.links.iter().enumerate() {
        if failed != Part::Link(index) && !link.ends.map(Part::Switch).contains(&failed) {
            joined.union(link.ends[0], link.ends[1]);
        }
    }
    (0..fabric.leaves).map(|leaf| joined.find(leaf)).collect()
}

/// The fewest links that part the leaves for which `left` holds from the others.
fn width(fabric: &Fabric, left: &[bool]) -> usize {
    if fabric.leaves == fabric.size() {
        let links = fabric.links.iter();
        return links
            .filter(|link| left[link.ends[0]] != left[link.ends[1]])
            .count();
    }
    let vertex = |switch: usize| {
        left.get(switch)
            .map_or(switch as u32 + 2, |&side| side.into())
    };
    let ends = fabric.links.iter().map(|link| link.ends.map(vertex));
    let arcs = ends
        .filter(|[a, b]| a != b)
        .flat_map(|[a, b]| [(a, b, 1), (b, a, 1)]);
    let network = DiGraph::<(), usize>::from_edges(arcs.chain([(0, 1, 0)]));
    dinics(&network, NodeIndex::new(0), NodeIndex::new(1)).0
}

/// For each leaf, how much nearer it is to one end of `link` than to the other.
fn leanings(fabric: &Fabric, link: usize) -> impl Iterator<Item = i32> {
    let [a, b] = fabric.links[link].ends.map(|end| &fabric.distance[end]);
    (0..fabric.leaves).map(|leaf| i32::from(a[leaf]) - i32::from(b[leaf]))
}

/// How many links cross the cut that has the most pairs of leaves per link, among the cuts that
/// lie square across a link. On a mesh of side N that is N^(M-1), and on a torus twice as many.
pub fn bottleneck(fabric: &Fabric) -> usize {
    let cuts = (0..fabric.links.len()).map(|link| {
        let left: Vec<_> = leanings(fabric, link).map(|lean| lean < 0).collect();
        let size = left.iter().filter(|&&left| left).count();
        (width(fabric, &left), size * (fabric.leaves - size))
    });
    let narrowest = cuts.min_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)).then(a.cmp(b)));
    narrowest.map_or(1, |(width, _)| width)
}

/// The fewest links whose removal parts the leaves into halves, and whether that is proven.
/// If not, it is an upper bound.
pub fn bisection(fabric: &Fabric, ideal_loads: &[f64]) -> (usize, bool) {
    let (leaves, half) = (fabric.leaves, fabric.leaves / 2);
    let direct = leaves == fabric.size();
    if leaves <= EXHAUSTIVE_LEAVES || direct && leaves <= EXHAUSTIVE_DIRECT_LEAVES {
        let halvings = (0u32..1 << leaves).filter(|set| set.count_ones() as usize == half);
        let sides =
            halvings.map(|set| Vec::from_iter((0..leaves).map(|leaf| set >> leaf & 1 == 1)));
        return (
            sides.map(|left| width(fabric, &left)).min().unwrap_or(0),
            true,
        );
    }

    // Halve the leaves across some links: the busiest, and others from all over the fabric.
    let mut links = Vec::from_iter(0..fabric.links.len());
    links.sort_by(|&a, &b| ideal_loads[b].total_cmp(&ideal_loads[a]));
    let tries = if direct { 64 } else { 4 };
    let widths = links
        .iter()
        .step_by(links.len().div_ceil(tries))
        .map(|&link| {
            let mut order: Vec<_> = leanings(fabric, link).zip(0..).collect();
            order.sort_unstable();
            let mut left = vec![false; leaves];
            for &(_, leaf) in &order[..half] {
                left[leaf] = true;
            }
            if direct {
                swap_while_narrower(fabric, &mut left);
            }
            width(fabric, &left)
        });
    let narrowest = widths.min().unwrap_or(0);
    // All traffic between the halves crosses the cut, on links no busier than the busiest.
    let at_least = (half * (leaves - half)) as f64 / ideal_loads[links[0]];
    (narrowest, narrowest as f64 <= (at_least - 1e-6).ceil())
}

fn swap_while_narrower(fabric: &Fabric, left: &mut [bool]) {
    loop {
        let before = width(fabric, left);
        let mut moved = Vec::new();
        for side in [true, false] {
            let gain = |&switch: &usize| {
                let exits = fabric.exits[switch].iter();
                exits
                    .map(|exit| if left[exit.to] == side { -1 } else { 1 })
                    .sum::<i32>()
            };
            let movable = |switch: &usize| left[*switch] == side && !moved.contains(switch);
            if let Some(switch) = fabric.switches().filter(movable).max_by_key(gain) {
                left[switch] = !side;
                moved.push(switch);
            }
        }
        if width(fabric, left) >= before {
            return moved.into_iter().for_each(|switch| left[switch] ^= true);
        }
    }
}
