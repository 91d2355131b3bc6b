//! What a plan is worth: the figures by which interconnection networks are compared.

pub mod deadlock;
mod failures;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use failures::Parts;
use failures::SinglePoints;
use traffic::{Crossbar, Network};
pub use traffic::{FRAME_BYTES, Latency, Pattern, SWITCH_DELAY_US, Saturation};

use crate::forwarding::{Design, Forwarding};
use crate::graph::{Channel, Fabric, Tree, cuts, shape};
use crate::plan::{Mode, Plan};

/// The `metrics` of the JSON. A hop is a cable between two switches.
#[derive(Default, Serialize)]
pub struct Metrics {
    pub switches: usize,
    pub hosts: usize,
    pub fabrics: usize,
    pub degree: usize,
    pub diameter: usize,
    pub bisection_links: usize,
    /// If not, `bisection_links` is an upper bound.
    pub bisection_exact: bool,
    /// Of the planned routes, over the ordered pairs of switches that have hosts.
    pub mean_hops: f64,
    pub mean_shortest_hops: f64,
    /// The ratio of the two.
    pub stretch: f64,
    pub longer_routes: usize,
    pub vlans: usize,
    pub max_vlans_per_switch: usize,
    pub max_mac_entries_per_switch: usize,
    pub max_broadcast_copies: usize,
    /// Cables between switches that carry no VLAN.
    pub idle_cables: Vec<String>,
    pub single_points_of_failure: SinglePoints,
    /// What cuts a pair of switches when it fails, although the cabling has another way.
    pub without_spare: Parts,
    pub deadlock_free: bool,
    /// The cables of one cycle, each in the direction of travel.
    pub dependency_cycle: Vec<String>,
    pub latency: BTreeMap<&'static str, Comparison<Latency>>,
    pub throughput: BTreeMap<Pattern, Comparison<Option<Saturation>>>,
}

/// A figure for the plan, and for the same hosts on two other networks.
#[derive(Serialize)]
pub struct Comparison<T> {
    pub plan: T,
    /// The same cabling under one spanning tree per fabric, rooted at its centre.
    pub spanning_tree: T,
    /// One switch per fabric, with all its hosts.
    pub flat_switch: T,
}

impl<T> Comparison<T> {
    pub fn map<U>(&self, f: impl Fn(&T) -> U) -> Comparison<U> {
        Comparison {
            plan: f(&self.plan),
            spanning_tree: f(&self.spanning_tree),
            flat_switch: f(&self.flat_switch),
        }
    }
}

impl Metrics {
    pub fn of(plan: &Plan) -> Self {
        let cables = 0..plan.cabling.cables().len();
        let mut metrics = Self {
            switches: plan.places.iter().flatten().count(),
            hosts: plan.cabling.hosts().len(),
            fabrics: plan.fabrics.len(),
            bisection_exact: true,
            vlans: BTreeSet::from_iter(cables.flat_map(|cable| plan.vlans_on(cable))).len(),
            single_points_of_failure: failures::single_points(plan),
            ..Self::default()
        };
        for (fabric, design) in &plan.fabrics {
            metrics.add_shape(fabric);
            metrics.add_design(plan, fabric, design);
        }
        for switch in 0..plan.places.len() {
            let (vlans, entries) = plan.table_sizes(switch);
            metrics.max_vlans_per_switch = metrics.max_vlans_per_switch.max(vlans);
            metrics.max_mac_entries_per_switch = metrics.max_mac_entries_per_switch.max(entries);
        }
        metrics.deadlock_free = metrics.dependency_cycle.is_empty();
        metrics.add_route_lengths(plan);
        metrics.add_traffic(plan);
        metrics
    }

    fn add_shape(&mut self, fabric: &Fabric) {
        let farthest = fabric.distance.cells().iter().copied().max();
        self.diameter = self.diameter.max(farthest.unwrap_or(0).into());
        self.degree = fabric
            .exits
            .iter()
            .map(Vec::len)
            .fold(self.degree, usize::max);
        let (links, exact) = match fabric.leaves {
            1 => (fabric.accesses.len() / 2, true),
            _ => cuts::bisection(fabric, &shape::ideal_loads(fabric)),
        };
        self.bisection_links += links;
        self.bisection_exact &= exact;
    }

    fn add_design(&mut self, plan: &Plan, fabric: &Fabric, design: &Design) {
        let label = |channel| plan.cabling.cable_label(fabric.plug(channel));
        self.max_broadcast_copies = self.max_broadcast_copies.max(design.broadcast_copies);
        for &part in &design.unprotected {
            self.without_spare.add(plan, fabric, part);
        }
        let links = (0..design.trunks.len()).step_by(2).map(Channel);
        self.idle_cables
            .extend(links.filter(|c| design.trunks[c.0].is_idle()).map(label));
        if self.dependency_cycle.is_empty() {
            let cycle = deadlock::find_cycle(fabric, design).unwrap_or_default();
            self.dependency_cycle = cycle.into_iter().map(label).collect();
        }
    }

    fn add_route_lengths(&mut self, plan: &Plan) {
        let (mut routes, mut planned, mut shortest) = (0, 0.0, 0.0);
        let mut way = Vec::new();
        for (fabric, design) in &plan.fabrics {
            let mut ports = Vec::from_iter((0..fabric.leaves).map(|leaf| fabric.accesses_of(leaf)));
            if plan.settings.mode == Mode::HostTagged {
                ports
                    .iter_mut()
                    .for_each(|ports| ports.end = ports.start + 1);
            }
            for (a, b) in fabric.pairs().flat_map(|(a, b)| [(a, b), (b, a)]) {
                way.clear();
                for port in ports[a].clone() {
                    design
                        .routing
                        .trace(fabric, port, ports[b].start, 0, &mut way);
                }
                let length = way.len() as f64 / ports[a].len() as f64;
                let distance = f64::from(fabric.distance[a][b]);
                self.longer_routes += usize::from(length > distance);
                (routes, planned, shortest) = (routes + 1, planned + length, shortest + distance);
            }
        }
        self.mean_hops = planned / f64::from(routes.max(1));
        self.mean_shortest_hops = shortest / f64::from(routes.max(1));
        self.stretch = if routes == 0 { 1.0 } else { planned / shortest };
    }

    fn add_traffic(&mut self, plan: &Plan) {
        let fabrics = || plan.fabrics.iter().map(|(fabric, _)| fabric);
        let spanning_tree = |fabric: &Fabric| {
            Tree::shortest(fabric, fabric.centre(fabric.switches()), |exit| exit.to)
        };
        let trees: Vec<_> = fabrics().map(spanning_tree).collect();
        let planned = plan
            .fabrics
            .iter()
            .map(|(f, design)| (f, &*design.routing as &dyn Forwarding));
        let networks = Comparison {
            plan: Network::new(
                self.hosts,
                planned.collect(),
                plan.settings.mode == Mode::HostTagged,
            ),
            spanning_tree: Network::new(
                self.hosts,
                fabrics().zip(&trees).map(|(f, t)| (f, t as _)).collect(),
                true,
            ),
            flat_switch: Network::new(
                self.hosts,
                fabrics().map(|f| (f, &Crossbar as _)).collect(),
                true,
            ),
        };
        for pattern in Pattern::ALL {
            let outcomes = networks.map(|network| network.run(pattern));
            self.throughput
                .insert(pattern, outcomes.map(|outcome| outcome.saturation));
            if pattern == Pattern::Uniform {
                self.latency = BTreeMap::from([
                    ("store_and_forward", outcomes.map(|o| o.store_and_forward)),
                    ("cut_through", outcomes.map(|o| o.cut_through)),
                ]);
            }
        }
    }
}

impl Plan {
    /// How many VLANs and MAC entries a switch has. One that learns gets an entry for every host
    /// port of the fabric in each of its VLANs, from the hellos.
    pub(crate) fn table_sizes(&self, switch: usize) -> (usize, usize) {
        let vlans = self.vlans_of(switch).len();
        let entries = self.places[switch].map_or(0, |(index, number)| {
            let (fabric, design) = &self.fabrics[index];
            match self.settings.mode {
                Mode::HostTagged => vlans * fabric.accesses.len(),
                Mode::SwitchTagged => design.entries[number].len(),
            }
        });
        (vlans, entries)
    }
}
