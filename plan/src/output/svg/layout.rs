//! Where to draw each switch of a fabric.

use crate::graph::{Fabric, shape};

/// Both coordinates run from 0 to 1.
pub type Point = [f64; 2];

/// The pairs of switches that relaxing a layout may look at.
const RELAXATION_STEPS: usize = 20_000_000;

pub struct Layout {
    pub points: Vec<Point>,
    /// About how many switches stand side by side, and one above the other.
    pub extent: [f64; 2],
}

impl Layout {
    /// For switches that `links` join into one fabric. The first `leaves` of them have hosts.
    pub fn of_links(switches: usize, leaves: usize, links: &[[usize; 2]]) -> Self {
        Self::new(&Fabric::of_links(switches, leaves, links))
    }

    pub(crate) fn new(fabric: &Fabric) -> Self {
        let points = if fabric.leaves < fabric.size() {
            levels(fabric)
        } else {
            relaxed(fabric)
        };
        let bounds = [0, 1].map(|axis| {
            let values = || points.iter().map(|point| point[axis]);
            (
                values().fold(f64::MAX, f64::min),
                values().fold(f64::MIN, f64::max),
            )
        });
        let scale = |point: &Point| {
            [0, 1].map(|axis| match bounds[axis] {
                (low, high) if high - low > 0.01 => (point[axis] - low) / (high - low),
                _ => 0.5,
            })
        };
        Self {
            points: points.iter().map(scale).collect(),
            extent: bounds.map(|(low, high)| high - low + 1.0),
        }
    }
}

/// Leaves at the bottom, and each other switch as high as it is far from them.
fn levels(fabric: &Fabric) -> Vec<Point> {
    let heights = shape::heights(fabric);
    let mut order = Vec::from_iter(fabric.switches());
    order.sort_by_key(|&switch| heights[switch]);
    let rows = || order.chunk_by(|&a, &b| heights[a] == heights[b]);
    let width = rows().map(<[_]>::len).max().unwrap_or(1) as f64;
    let mut points = vec![[0.0; 2]; fabric.size()];
    for row in rows() {
        let mean_below = |switch: usize| {
            let below = fabric.exits[switch]
                .iter()
                .filter(|exit| heights[exit.to] < heights[switch]);
            below.clone().map(|exit| points[exit.to][0]).sum::<f64>() / below.count().max(1) as f64
        };
        let mut row: Vec<_> = row
            .iter()
            .map(|&switch| (mean_below(switch), switch))
            .collect();
        row.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (place, &(_, switch)) in row.iter().enumerate() {
            let x = (place as f64 + 0.5) * width / row.len() as f64;
            points[switch] = [x, -1.3 * f64::from(heights[switch])];
        }
    }
    points
}

/// Stress majorisation: moves each switch to where its distances on paper best match those in
/// hops. Meshes come out as grids and rings as circles.
fn relaxed(fabric: &Fabric) -> Vec<Point> {
    let distance = |a: usize, b: usize| f64::from(fabric.distance[a][b]);
    let farthest = |measure: &dyn Fn(usize) -> f64| {
        let switches = fabric.switches().rev();
        switches
            .max_by(|&a, &b| measure(a).total_cmp(&measure(b)))
            .unwrap_or(0)
    };
    // Start from two diagonals between far corners, and keep any two switches apart.
    let a = farthest(&|s| distance(0, s));
    let b = farthest(&|s| distance(a, s));
    let c =
        farthest(&|s| distance(a, s).min(distance(b, s)) - 0.001 * fabric.exits[s].len() as f64);
    let d = farthest(&|s| distance(c, s));
    let mut rng = fastrand::Rng::with_seed(0);
    let start = |s: usize| {
        let (u, v) = (
            distance(b, s) - distance(a, s),
            distance(d, s) - distance(c, s),
        );
        [(u + v) / 4.0, (u - v) / 4.0].map(|value| value + 0.05 * rng.f64())
    };
    let mut points: Vec<Point> = fabric.switches().map(start).collect();

    for _ in 0..(RELAXATION_STEPS / fabric.size().pow(2)).clamp(1, 200) {
        for switch in fabric.switches() {
            let (mut sum, mut weights) = ([0.0; 2], f64::MIN_POSITIVE);
            for other in fabric.switches().filter(|&other| other != switch) {
                let wanted = distance(switch, other);
                let apart = [0, 1].map(|axis| points[switch][axis] - points[other][axis]);
                let stretch = wanted / (apart[0].powi(2) + apart[1].powi(2)).sqrt().max(1e-9);
                let weight = wanted.powi(-2);
                sum = [0, 1]
                    .map(|axis| sum[axis] + weight * (points[other][axis] + stretch * apart[axis]));
                weights += weight;
            }
            points[switch] = sum.map(|sum| sum / weights);
        }
    }
    // Switches in more than two dimensions crowd the paper, and need more of it.
    let reach = f64::from(fabric.distance[a][b]) + 1.0;
    let spread = (1.6 * (fabric.size() as f64).sqrt() / reach).max(1.0);
    points
        .into_iter()
        .map(|point| point.map(|value| value * spread))
        .collect()
}
