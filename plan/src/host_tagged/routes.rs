//! Chooses, for each pair of leaves, its best VLANs and its spares.

use braid_maps::VlanId;
use fastrand::Rng;

use super::Vlan;
use crate::forwarding::{Forwarding, MAX_BEST_VLANS, Routing};
use crate::graph::{Channel, Fabric, Hops, Part};
use crate::previous::Inheritance;

/// Each pass chooses again for every pair, seeing the load of all the others.
const MAX_PASSES: usize = 6;
const PAIR_VISITS: usize = 100_000;
/// How much dearer than a pair's cheapest way another may be, and still take a share.
const PRICE_TOLERANCE: f64 = 1.1;

pub struct Routes {
    vlans: Vec<Vlan>,
    choices: Choices,
}

/// For each pair in the order of [`Fabric::pairs`], its best and then its spare VLANs, as indexes.
/// There are millions of pairs in a large fabric, so they share one allocation.
#[derive(Default)]
struct Choices {
    indexes: Vec<u8>,
    /// For each pair, where its best VLANs end and where its spares end.
    ends: Vec<[u32; 2]>,
}

impl Choices {
    fn push(&mut self, lists: [&[u8]; 2]) {
        let ends = lists.map(|list| {
            self.indexes.extend(list);
            self.indexes.len() as u32
        });
        self.ends.push(ends);
    }

    fn get(&self, a: usize, b: usize) -> [&[u8]; 2] {
        let pair = a.max(b) * (a.max(b) - 1) / 2 + a.min(b);
        let start = pair.checked_sub(1).map_or(0, |before| self.ends[before][1]) as usize;
        let [best, spare] = self.ends[pair].map(|end| end as usize);
        [&self.indexes[start..best], &self.indexes[best..spare]]
    }
}

impl Routes {
    pub fn new(fabric: &Fabric, vlans: Vec<Vlan>, past: &Inheritance) -> Self {
        let mut chooser = Chooser {
            fabric,
            vlans: &vlans,
            loads: vec![0.0; fabric.links.len()],
            channels: Vec::new(),
            rng: Rng::with_seed(0),
        };
        let mut hosts = vec![0.0; fabric.leaves];
        for access in &fabric.accesses {
            hosts[access.switch] += 1.0;
        }
        let passes = (PAIR_VISITS / fabric.pairs().count().max(1)).clamp(2, MAX_PASSES);
        let mut choices = Choices::default();
        for pass in 1..=passes {
            let before = std::mem::take(&mut choices);
            for a in 0..fabric.leaves {
                let rows: Vec<_> = vlans.iter().map(|vlan| vlan.tree.lengths_from(a)).collect();
                for b in 0..a {
                    let lengths: Vec<Hops> = rows.iter().map(|row| row[b]).collect();
                    let [old_best, old_spare] = past.route(a, b);
                    let demand = hosts[a] * hosts[b];
                    if pass > 1 {
                        chooser.add_load(a, b, before.get(a, b)[0], -demand);
                    }
                    let best = chooser.best(a, b, &lengths, old_best, pass > 1);
                    chooser.add_load(a, b, &best, demand);
                    let spare = match pass == passes {
                        true => chooser.spares(a, b, &lengths, &best, old_spare),
                        false => Vec::new(),
                    };
                    choices.push([&best, &spare]);
                }
            }
        }
        Self { vlans, choices }
    }

    pub fn vlans_in_use(&self) -> impl Iterator<Item = &Vlan> {
        let mut used = vec![false; self.vlans.len()];
        // A lone switch has no routes, but its hosts need a VLAN.
        used[0] = self.choices.indexes.is_empty();
        for &index in &self.choices.indexes {
            used[usize::from(index)] = true;
        }
        self.vlans
            .iter()
            .zip(used)
            .filter_map(|(vlan, used)| used.then_some(vlan))
    }
}

impl Forwarding for Routes {
    fn way_count(&self, fabric: &Fabric, from: usize, to: usize) -> usize {
        let [a, b] = [from, to].map(|access| fabric.accesses[access].switch);
        if a == b {
            1
        } else {
            self.choices.get(a, b)[0].len()
        }
    }

    fn trace(&self, fabric: &Fabric, from: usize, to: usize, which: usize, way: &mut Vec<Channel>) {
        let [a, b] = [from, to].map(|access| fabric.accesses[access].switch);
        if a != b {
            let index = self.choices.get(a, b)[0][which];
            self.vlans[usize::from(index)].tree.trace(a, b, way);
        }
    }
}

impl Routing for Routes {
    fn vlans(&self, _: &Fabric, from: usize, to: usize) -> [Vec<VlanId>; 2] {
        let id = |&index: &u8| self.vlans[usize::from(index)].id;
        self.choices
            .get(from, to)
            .map(|list| list.iter().map(id).collect())
    }
}

struct Chooser<'a> {
    fabric: &'a Fabric,
    vlans: &'a [Vlan],
    /// The pairs of hosts whose traffic each link carries.
    loads: Vec<f64>,
    /// Scratch space for ways.
    channels: Vec<Channel>,
    rng: Rng,
}

/// One of the shortest ways between two leaves.
struct Candidate<'a> {
    index: u8,
    way: &'a [Channel],
    /// Whether the previous plan had it among the pair's best.
    kept: bool,
    price: f64,
}

impl Chooser<'_> {
    /// Leaves the ways in `self.channels`, one after the other.
    fn trace(&mut self, a: usize, b: usize, indexes: &[u8]) {
        self.channels.clear();
        for &index in indexes {
            self.vlans[usize::from(index)]
                .tree
                .trace(a, b, &mut self.channels);
        }
    }

    fn add_load(&mut self, a: usize, b: usize, indexes: &[u8], demand: f64) {
        self.trace(a, b, indexes);
        for channel in &self.channels {
            self.loads[channel.link()] += demand / indexes.len() as f64;
        }
    }

    /// The high power makes the busiest links count, since they set the throughput.
    fn price(&self, channel: &Channel) -> f64 {
        (self.loads[channel.link()] / self.fabric.links[channel.link()].bps).powi(4)
    }

    /// Ways that share no link come first, since they add bandwidth even for a single flow. The
    /// others follow, if they are cheap or `thrifty` is off.
    fn best(
        &mut self,
        a: usize,
        b: usize,
        lengths: &[Hops],
        old: &[VlanId],
        thrifty: bool,
    ) -> Vec<u8> {
        let length = *lengths.iter().min().expect("a fabric has a tree");
        let shortest = (0..=u8::MAX).zip(lengths).filter(|&(_, &l)| l == length);
        let indexes: Vec<u8> = shortest.map(|(index, _)| index).collect();
        if indexes.len() == 1 {
            return indexes;
        }
        self.trace(a, b, &indexes);
        let ways = self.channels.chunks(length.into());
        let candidate = |(&index, way): (&u8, _)| Candidate {
            index,
            way,
            kept: old.contains(&self.vlans[usize::from(index)].id),
            price: way.iter().map(|channel| self.price(channel)).sum(),
        };
        let mut candidates: Vec<_> = indexes.iter().zip(ways).map(candidate).collect();

        // A pair keeps the VLANs that it had, and gains only new ones that add bandwidth.
        let kept = candidates.iter().filter(|candidate| candidate.kept).count();
        let is_new = |candidate: &Candidate| !self.vlans[usize::from(candidate.index)].inherited;
        let conservative = kept > 0 && (kept < MAX_BEST_VLANS || !candidates.iter().any(is_new));
        candidates.retain_mut(|candidate| {
            candidate.kept &= conservative;
            !conservative || candidate.kept || is_new(candidate)
        });
        // Ties that always fell alike would send whole permutations over the same few links.
        self.rng.shuffle(&mut candidates);
        let rank = |candidate: &Candidate| (!candidate.kept, candidate.kept && is_new(candidate));
        candidates.sort_by(|x, y| rank(x).cmp(&rank(y)).then(x.price.total_cmp(&y.price)));

        let affordable = candidates[0].price * PRICE_TOLERANCE;
        let mut chosen: Vec<&Candidate> = Vec::new();
        for overlapping in [false, true] {
            for candidate in &candidates {
                if chosen.len() == MAX_BEST_VLANS {
                    break;
                }
                // Shortest ways have a link that they share at the same place.
                let overlaps =
                    |other: &&Candidate| other.way.iter().zip(candidate.way).any(|(x, y)| x == y);
                let wanted = if overlapping {
                    let fills_idle = candidate.way.iter().any(|c| self.loads[c.link()] < 1e-6);
                    fills_idle || !conservative && (!thrifty || candidate.price <= affordable)
                } else {
                    candidate.kept || !chosen.iter().any(overlaps)
                };
                if wanted && chosen.iter().all(|other| other.way != candidate.way) {
                    chosen.push(candidate);
                }
            }
        }
        let mut best: Vec<u8> = chosen.iter().map(|candidate| candidate.index).collect();
        best.sort_unstable();
        best
    }

    /// The shortest VLANs that, with `best`, leave no part on all the ways that could be avoided.
    fn spares(
        &mut self,
        a: usize,
        b: usize,
        lengths: &[Hops],
        best: &[u8],
        old: &[VlanId],
    ) -> Vec<u8> {
        let (fabric, vlans) = (self.fabric, self.vlans);
        let crosses =
            |index: u8, part: Part| vlans[usize::from(index)].tree.crosses(fabric, a, b, part);
        self.trace(a, b, &best[..1]);
        let links = self
            .channels
            .iter()
            .map(|channel| Part::Link(channel.link()));
        let switches = self.channels[1..]
            .iter()
            .map(|&c| Part::Switch(fabric.tail(c)));
        let on_all_best = |&part: &Part| best[1..].iter().all(|&index| crosses(index, part));
        let mut shared: Vec<Part> = links.chain(switches).filter(on_all_best).collect();

        let mut spares = Vec::new();
        if shared.is_empty() {
            return spares;
        }
        let mut order: Vec<u8> = (0..=u8::MAX).take(vlans.len()).collect();
        order.sort_by_key(|&index| {
            let index = usize::from(index);
            (!old.contains(&vlans[index].id), lengths[index])
        });
        let exposed = shared.clone();
        for index in order {
            let before = shared.len();
            shared.retain(|&part| crosses(index, part));
            if shared.len() < before {
                spares.push(index);
            }
        }
        // Each spare costs probes, and a later one may do all that an earlier one does.
        for index in spares.clone() {
            let others_avoid = |part| spares.iter().any(|&o| o != index && !crosses(o, part));
            if exposed
                .iter()
                .all(|&part| crosses(index, part) || others_avoid(part))
            {
                spares.retain(|&other| other != index);
            }
        }
        spares.sort_by_key(|&index| (lengths[usize::from(index)], index));
        spares
    }
}
