//! Levels and dimensions, found in the graph since names and labels cannot be trusted.

use std::collections::HashMap;

use petgraph::unionfind::UnionFind;

use super::{Fabric, Hops};

/// The place of each switch in `order`.
pub fn ranks(order: &[usize]) -> Vec<usize> {
    let mut rank = vec![0; order.len()];
    for (place, &switch) in order.iter().enumerate() {
        rank[switch] = place;
    }
    rank
}

/// How far each switch is from the nearest leaf.
pub fn heights(fabric: &Fabric) -> Vec<Hops> {
    fabric.distances_from(&Vec::from_iter(0..fabric.leaves))
}

/// Each link's load, in either direction, if every leaf sent one unit to every other and spread
/// it over all shortest ways. It is zero for the links that no shortest way takes.
pub fn ideal_loads(fabric: &Fabric) -> Vec<f64> {
    let mut loads = vec![0.0; fabric.links.len()];
    for target in 0..fabric.leaves {
        let distance = &fabric.distance[target];
        let mut carried = vec![0.0; fabric.size()];
        carried[..fabric.leaves].fill(1.0);
        for switch in fabric.outward_from(target).into_iter().rev() {
            let exits = fabric.exits[switch].iter();
            let nearer = exits.filter(|exit| distance[exit.to] < distance[switch]);
            let share = carried[switch] / nearer.clone().count() as f64;
            for exit in nearer {
                carried[exit.to] += share;
                loads[exit.channel.link()] += share / 2.0;
            }
        }
    }
    loads
}

/// The highest switches without hosts that shortest ways pass: spines, cores or crossbars.
pub fn top_switches(fabric: &Fabric, ideal_loads: &[f64]) -> Vec<usize> {
    let heights = heights(fabric);
    let is_passed = |switch: &usize| {
        (fabric.exits[*switch].iter()).any(|exit| ideal_loads[exit.channel.link()] > 0.0)
    };
    let mut tops: Vec<_> = (fabric.leaves..fabric.size()).filter(is_passed).collect();
    let summit = tops.iter().map(|&switch| heights[switch]).max();
    tops.retain(|&switch| Some(heights[switch]) == summit);
    tops
}

/// A number for each link that is the same along one dimension of a mesh, torus, hypercube or
/// hyper-crossbar. Other fabrics get some other grouping, often a single group.
pub fn dimensions(fabric: &Fabric) -> Vec<usize> {
    if fabric.leaves == fabric.size() {
        grid_dimensions(fabric)
    } else {
        crossbar_dimensions(fabric)
    }
}

/// Opposite sides of a square run the same way, and so do two links that meet but span no square.
fn grid_dimensions(fabric: &Fabric) -> Vec<usize> {
    let mut same = UnionFind::new(fabric.links.len());
    for (corner, exits) in fabric.exits.iter().enumerate() {
        for a in exits {
            for b in exits {
                let mut onward = fabric.exits[a.to].iter();
                let opposite = (fabric.distance[a.to][b.to] == 2)
                    .then(|| onward.find(|c| c.to != corner && fabric.distance[b.to][c.to] == 1));
                let parallel = opposite.flatten().unwrap_or(a);
                same.union(b.channel.link(), parallel.channel.link());
            }
        }
    }
    let mut numbers = HashMap::new();
    let number = |set| {
        let next = numbers.len();
        *numbers.entry(set).or_insert(next)
    };
    same.into_labeling().into_iter().map(number).collect()
}

/// Crossbars of one dimension have no neighbour in common.
fn crossbar_dimensions(fabric: &Fabric) -> Vec<usize> {
    let mut dimension_of = vec![0; fabric.links.len()];
    let mut taken_at = vec![Vec::new(); fabric.size()];
    for exits in &fabric.exits[fabric.leaves..] {
        let mut dimension = 0;
        while exits
            .iter()
            .any(|exit| taken_at[exit.to].contains(&dimension))
        {
            dimension += 1;
        }
        for exit in exits {
            taken_at[exit.to].push(dimension);
            dimension_of[exit.channel.link()] = dimension;
        }
    }
    dimension_of
}
