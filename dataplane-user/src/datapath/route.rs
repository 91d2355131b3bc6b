//! Turns the daemon's conclusions about a peer into the tables that the kernel looks paths up in,
//! and back. Nothing here does I/O.

use braid_maps::{
    Lag, NO_SLOT, Path, PathKey, Rank, Rate, Route, VlanId, Wish, bit, each_slot, limits, mix,
};
use bytemuck::Zeroable;

use crate::forwarding::{PathId, PathPlan};

/// All that a route is made from. Peers with equal outlines share a route.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Outline {
    /// In the order of their slots.
    paths: Box<[Entry]>,
    stripes: u16,
}

/// One path, without its backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub slot: u8,
    pub path: Path,
    pub rank: Rank,
    pub held: bool,
    pub trims: bool,
}

impl Outline {
    pub fn new(paths: impl IntoIterator<Item = Entry>, stripes: u16) -> Self {
        let mut paths: Box<[Entry]> = paths.into_iter().collect();
        paths.sort_unstable_by_key(|entry| entry.slot);
        Self { paths, stripes }
    }

    pub fn of_plans(plans: &[PathPlan]) -> Self {
        let entry = |plan: &PathPlan| {
            // The kernel compares paths of one rank only, and may use those that are held down.
            let cost = |of: fn(&PathPlan) -> Rate| {
                let rivals = plans.iter().filter(|other| other.rank == plan.rank);
                let fastest = rivals.map(of).max().unwrap_or_default().bps().max(1);
                let times = fastest as f64 / of(plan).bps().max(1) as f64;
                (f64::from(Path::UNIT_COST) * times).round() as u16
            };
            let path = Path {
                key: key_of(plan.id),
                cost: cost(|plan| plan.rate),
                flow_cost: cost(|plan| plan.link),
                least_run: (plan.least_run / Path::RUN_UNIT) as u16,
                lag: plan.lag as u8,
                backup: NO_SLOT,
            };
            Entry {
                slot: plan.slot,
                path,
                rank: plan.rank,
                held: plan.held,
                trims: plan.trims,
            }
        };
        let stripes = plans.iter().filter(|plan| plan.in_use).count();
        Self::new(plans.iter().map(entry), stripes as u16)
    }

    pub fn of_route(route: &Route) -> Self {
        let mut paths = Vec::new();
        for rank in Rank::ALL {
            each_slot(route.ranks[rank.index()], |slot| {
                let path = Path {
                    backup: NO_SLOT,
                    ..*route.path(slot)
                };
                let held = route.held & bit(slot) != 0;
                paths.push(Entry {
                    slot,
                    path,
                    rank,
                    held,
                    trims: route.trimming & bit(slot) != 0,
                });
            });
        }
        Self::new(paths, route.stripes)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.paths
    }

    /// Rates keep only their proportions.
    pub fn plans(&self) -> Vec<PathPlan> {
        const FASTEST: Rate = Rate::from_mbps(1000);
        let rate = |cost: u16| {
            Rate::from_bps(FASTEST.bps() * u64::from(Path::UNIT_COST) / u64::from(cost.max(1)))
        };
        let live = self.paths.iter().filter(|entry| !entry.held);
        let first = live.map(|entry| entry.rank).min();
        let plan = |entry: &Entry| {
            let Path { key, lag, .. } = entry.path;
            PathPlan {
                id: PathId {
                    rail: key.rail,
                    vlan: VlanId::new(key.vlan),
                    peer_rail: key.peer_rail,
                },
                slot: entry.slot,
                rank: entry.rank,
                held: entry.held,
                lag: [Lag::None, Lag::Narrow, Lag::Far][usize::from(lag.min(Lag::Far as u8))],
                rate: rate(entry.path.cost),
                link: rate(entry.path.flow_cost),
                in_use: !entry.held && Some(entry.rank) == first,
                trims: entry.trims,
                least_run: u32::from(entry.path.least_run) * Path::RUN_UNIT,
            }
        };
        self.paths.iter().map(plan).collect()
    }

    pub fn compile(&self) -> Route {
        let free = Path {
            key: PathKey::NONE,
            ..Path::zeroed()
        };
        let mut route = Route {
            stripes: self.stripes,
            paths: [free; _],
            ..Route::zeroed()
        };
        for entry in &self.paths {
            let own = bit(entry.slot);
            route.paths[usize::from(entry.slot)] = entry.path;
            route.all |= own;
            route.ranks[entry.rank.index()] |= own;
            route.held |= own * u64::from(entry.held);
            route.trimming |= own * u64::from(entry.trims);
        }
        route.tabled = route.usable(0, route.held);
        for &Entry { slot, .. } in &self.paths {
            route.paths[usize::from(slot)].backup = route.backup(slot, 0, route.held);
        }
        for wish in [Wish::Near, Wish::Quick] {
            route.flows[wish as usize] =
                std::array::from_fn(|bucket| route.for_flow(route.tabled, bucket as u8, wish));
        }
        let is_tabled = |entry: &&Entry| route.tabled & bit(entry.slot) != 0;
        let tabled = Vec::from_iter(self.paths.iter().filter(is_tabled).copied());
        let turns = turns(&tabled);
        route.turns = [NO_SLOT; _];
        route.turns[..turns.len()].copy_from_slice(&turns);
        route.turn_count = turns.len() as u16;
        let rate: f64 = tabled.iter().map(Entry::rate).sum();
        route.pace = (f64::from(1 << Route::PACE_SHIFT) / rate) as u32;
        self.index(&mut route);
        route
    }

    /// Tries multipliers until no place has more than two keys. About one in six serves 64 paths.
    fn index(&self, route: &mut Route) {
        let mut serves = |multiplier| {
            (route.multiplier, route.slots) = (multiplier, [[NO_SLOT; 2]; _]);
            self.paths.iter().all(|entry| {
                let place = route.place(entry.path.key);
                let mut cells = route.slots[place].iter_mut();
                let free = cells.find(|cell| **cell == NO_SLOT);
                free.map(|cell| *cell = entry.slot).is_some()
            })
        };
        let found = (1..=u16::MAX).any(|attempt| serves(mix(attempt.into()) | 1));
        assert!(found, "two paths of a peer have one key");
    }
}

impl Entry {
    fn rate(&self) -> f64 {
        1.0 / f64::from(self.path.cost.max(1))
    }
}

fn key_of(id: PathId) -> PathKey {
    PathKey {
        vlan: VlanId::raw(id.vlan),
        rail: id.rail,
        peer_rail: id.peer_rail,
    }
}

/// The order in which paths are offered bursts.
///
/// A path that is offered too much passes, whereas one that is offered too little has no remedy. So
/// a third of the turns are dealt out evenly, and only the rest by the shares. Paths that share a
/// rail share its queue, and do not follow each other if that can be helped.
fn turns(paths: &[Entry]) -> Vec<u8> {
    const MOST: usize = 256;
    let (count, total) = (
        paths.len() as f64,
        paths.iter().map(Entry::rate).sum::<f64>(),
    );
    // Rounding adds less than one turn for each path.
    let room = (MOST - paths.len()) as f64;
    let quota = |entry: &Entry| (room * (2.0 * entry.rate() / total + 1.0 / count) / 3.0).ceil();
    let mut quotas: Vec<f64> = paths.iter().map(quota).collect();
    if quotas.iter().all(|&quota| quota == quotas[0]) {
        quotas.fill(1.0);
    }
    let mut taken = vec![0.0; paths.len()];
    // For the rails of each end: near 1 just after a turn, and halved with each one since.
    let mut recent = [[0.0; limits::RAILS]; 2];
    let mut turns = Vec::new();
    loop {
        let rails = |index: usize| {
            let PathKey {
                rail, peer_rail, ..
            } = paths[index].path.key;
            [rail, peer_rail].map(|rail| usize::from(rail) % limits::RAILS)
        };
        let due = |&index: &usize| {
            let [ours, theirs] = rails(index);
            (taken[index] + 0.5 + (recent[0][ours] + recent[1][theirs]) / 4.0) / quotas[index]
        };
        let open = (0..paths.len()).filter(|&index| taken[index] < quotas[index]);
        let Some(next) = open.min_by(|a, b| due(a).total_cmp(&due(b))) else {
            return turns;
        };
        taken[next] += 1.0;
        turns.push(paths[next].slot);
        for (end, rail) in recent.iter_mut().zip(rails(next)) {
            end[rail] += 1.0;
            *end = end.map(|weight| weight / 2.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn plan(slot: u8, [rail, peer_rail]: [u8; 2], vlan: u16, mbps: u64) -> PathPlan {
        PathPlan {
            id: PathId {
                rail,
                vlan: VlanId::new(vlan),
                peer_rail,
            },
            slot,
            rank: Rank::Best,
            held: false,
            lag: Lag::Narrow,
            rate: Rate::from_mbps(mbps),
            link: Rate::from_mbps(1000),
            in_use: true,
            trims: false,
            least_run: 3 * Path::RUN_UNIT,
        }
    }

    fn ring(route: &Route) -> &[u8] {
        &route.turns[..route.turn_count.into()]
    }

    #[test]
    fn paths_keep_their_slots_and_proportions() {
        let plans = [plan(2, [0, 2], 101, 1000), plan(9, [1, 2], 101, 125)];
        let route = Outline::of_plans(&plans).compile();
        assert_eq!(Outline::of_route(&route).plans(), plans);
    }

    #[test]
    fn paths_of_one_rail_do_not_take_their_turns_in_a_row() {
        let plans = Vec::from_iter((0..16).map(|slot| plan(slot, [slot / 4; 2], slot.into(), 100)));
        let route = Outline::of_plans(&plans).compile();
        let rails = Vec::from_iter(ring(&route).iter().map(|slot| slot / 4));
        assert_eq!(rails, [0, 1, 2, 3].repeat(4));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_tables_find_every_path_and_offer_only_those_in_use(
            paths in prop::collection::btree_map(
                (0..8_u8, 0..8_u8, 0..4095_u16),
                (10..1000_u64, 0..5_usize, prop::bool::weighted(0.2)),
                1..=limits::PATHS,
            ),
        ) {
            let plans = paths.into_iter().zip(0..).map(|((id, (mbps, rank, held)), slot)| PathPlan {
                rank: Rank::ALL[rank],
                held,
                ..plan(slot, [id.0, id.1], id.2, mbps)
            });
            let plans = Vec::from_iter(plans);
            let outline = Outline::of_plans(&plans);
            let route = outline.compile();
            prop_assert_eq!(Outline::of_route(&route), outline);

            let first = plans.iter().map(|plan| (plan.held, plan.rank)).min();
            for plan in &plans {
                let key = key_of(plan.id);
                prop_assert_eq!(route.slot_of(key), Some(plan.slot));
                prop_assert_eq!(route.slot_of(PathKey { vlan: 4095, ..key }), None);
                let in_use = Some((plan.held, plan.rank)) == first;
                prop_assert_eq!(ring(&route).contains(&plan.slot), in_use);
                prop_assert!(in_use || !route.flows.as_flattened().contains(&plan.slot));
            }
        }
    }
}
