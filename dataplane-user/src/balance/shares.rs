//! Ranks a peer's paths and divides the rails' speeds among them.

use std::fmt;

use braid_maps::{BLOCK, Lag, Path, Rank, Rate, Route, VlanId, limits};
use bytemuck::Zeroable;

use super::trim::LEAST_FACTOR;

/// A path whose round trip exceeds the quickest by this much, and by half, is left out. TCP's
/// window must cover the slowest path in use, and past this the flow loses more than it gains.
const FURTHEST_US: f32 = 3000.0;
/// On slow links the limit is the time that so many bytes take, which any window covers.
const FURTHEST_BYTES: f32 = 262_144.0;
/// A path over links this many times slower than the fastest is left out: it would add a few
/// percent, and delay every burst that it carries.
const SLOWEST: u64 = 24;
/// Differences in round trip below this, plus a quarter, are noise.
const NEAR_US: f32 = 100.0;
/// On slow links they are noise while below the time that a frame ahead of the probe takes.
const NEAR_BYTES: f32 = 1500.0;

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub slot: u8,
    pub rail: u8,
    pub vlan: Option<VlanId>,
    pub peer_rail: u8,
    pub rank: Rank,
    pub is_down: bool,
    /// Whether it has ever been up. The kernel is not told of a path before that.
    pub is_proven: bool,
    pub speed: Rate,
    pub peer_speed: Rate,
    pub base_rtt_us: Option<f32>,
    /// What measurements make of the share that the speeds would give.
    pub factor: f32,
}

impl Candidate {
    fn ends(&self) -> (u8, u8) {
        (self.rail, self.peer_rail)
    }

    fn link_bps(&self) -> u64 {
        self.speed.min(self.peer_speed).bps().max(1)
    }

    fn time_us(&self, bytes: f32) -> f32 {
        bytes * 8e6 / self.link_bps() as f32
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub entry: Path,
    /// Of the peer's striped bytes.
    pub fraction: f32,
    pub rate: Rate,
    pub left_out: Option<LeftOut>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftOut {
    Far { extra_us: f32 },
    Slow { times: u64 },
    Choked,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Far { extra_us } => write!(
                f,
                "left out: its round trip is {:.1} ms longer than the quickest, which would slow a flow",
                extra_us / 1e3
            ),
            Self::Choked => write!(
                f,
                "left out: it carries too little of its speed, which would slow a flow"
            ),
            Self::Slow { times } => write!(
                f,
                "left out: it is {times} times slower than the fastest, which would slow a flow"
            ),
        }
    }
}

/// Returns a share for each candidate, in their order.
pub fn share(candidates: &[Candidate]) -> Vec<Share> {
    let mut paths = candidates.to_vec();
    let served = served_ends(&paths);
    promote_spares(&mut paths, &served);
    let left_out = leave_out(&mut paths);
    let first = paths
        .iter()
        .filter(|path| !path.is_down)
        .map(|path| path.rank)
        .min();
    let in_use = |path: &Candidate| !path.is_down && Some(path.rank) == first;

    let nominal = nominal_rates(&paths, &served);
    let rate = |index: usize| nominal[index] * paths[index].factor;
    let total: f32 = (0..paths.len())
        .filter(|&index| in_use(&paths[index]))
        .map(rate)
        .sum();
    let share = |(index, path): (usize, &Candidate)| {
        // The kernel compares paths of one rank only, and may use those that we hold down.
        let peers = || (0..paths.len()).filter(|&other| paths[other].rank == path.rank);
        let cost = |of: &dyn Fn(usize) -> f32| {
            (f32::from(Path::UNIT_COST) * peers().map(of).fold(0.0, f32::max) / of(index)).round()
                as u16
        };
        let entry = Path {
            vlan: VlanId::raw(path.vlan),
            rail: path.rail,
            peer_rail: path.peer_rail,
            slot: path.slot,
            rank: if path.is_proven { path.rank as u8 } else { 0 },
            held: path.is_down.into(),
            lag: lag(
                path,
                peers()
                    .map(|other| &paths[other])
                    .filter(|other| !other.is_down),
            ) as u8,
            cost: cost(&rate),
            flow_cost: cost(&|other| paths[other].link_bps() as f32),
        };
        Share {
            entry,
            fraction: if in_use(path) {
                rate(index) / total
            } else {
                0.0
            },
            rate: Rate::from_bps(rate(index) as u64),
            left_out: left_out[index],
        }
    };
    paths.iter().enumerate().map(share).collect()
}

/// The pairs of rails between which one of the best paths works.
fn served_ends(paths: &[Candidate]) -> Vec<(u8, u8)> {
    let works = |path: &&Candidate| path.rank == Rank::Best && !path.is_down;
    paths.iter().filter(works).map(Candidate::ends).collect()
}

/// Spares stand in for the best paths between the same two rails, so that neither rail idles.
fn promote_spares(paths: &mut [Candidate], served: &[(u8, u8)]) {
    for path in paths
        .iter_mut()
        .filter(|path| path.rank == Rank::Spare && !path.is_down && !served.contains(&path.ends()))
    {
        path.rank = Rank::Best;
    }
}

/// Paths are measured against the fastest link, and among equals the nearest.
fn leave_out(paths: &mut [Candidate]) -> Vec<Option<LeftOut>> {
    let rtt = |path: &Candidate| path.base_rtt_us.unwrap_or(f32::INFINITY);
    let best = paths
        .iter()
        .filter(|path| path.rank == Rank::Best && !path.is_down && path.factor >= LEAST_FACTOR);
    let reference = best
        .max_by(|a, b| {
            a.link_bps()
                .cmp(&b.link_bps())
                .then(rtt(b).total_cmp(&rtt(a)))
        })
        .copied();
    let judge = |path: &mut Candidate| {
        let reference = reference.filter(|_| path.rank == Rank::Best && !path.is_down)?;
        let times = reference.link_bps() / path.link_bps();
        let extra_us = path.base_rtt_us.map_or(0.0, |own| own - rtt(&reference));
        let furthest_us = FURTHEST_US.max(reference.time_us(FURTHEST_BYTES));
        let why = if times >= SLOWEST {
            LeftOut::Slow { times }
        } else if path.factor < LEAST_FACTOR {
            LeftOut::Choked
        } else if extra_us > furthest_us.max(rtt(&reference) / 2.0) {
            LeftOut::Far { extra_us }
        } else {
            return None;
        };
        path.rank = Rank::LeftOut;
        Some(why)
    };
    paths.iter_mut().map(judge).collect()
}

/// Divides each rail's speed, at both ends, among the paths of one rank that share it: every path
/// is scaled, over and over, by what the tighter of its two rails has to spare.
///
/// A path that has failed between two rails which still reach each other keeps its part. The
/// switches may be the limit, and then its rail's other paths have no room for it. If the rails are
/// the limit, measurements find that out.
fn nominal_rates(paths: &[Candidate], served: &[(u8, u8)]) -> Vec<f32> {
    const ROUNDS: usize = 12;
    const RANKS: usize = Rank::Drained as usize + 1;
    let has_part =
        |path: &Candidate| !path.is_down || path.is_proven && served.contains(&path.ends());
    let mut rates: Vec<f32> = paths.iter().map(|path| path.link_bps() as f32).collect();
    for _ in 0..ROUNDS {
        let (mut sent, mut received) =
            ([[0.0; limits::RAILS]; RANKS], [[0.0; limits::RAILS]; RANKS]);
        for (path, rate) in paths.iter().zip(&rates).filter(|(path, _)| has_part(path)) {
            sent[path.rank as usize][usize::from(path.rail)] += rate;
            received[path.rank as usize][usize::from(path.peer_rail)] += rate;
        }
        for (path, rate) in paths.iter().zip(&mut rates) {
            // Any other path gets the share that it would have on its return.
            let own = if has_part(path) { 0.0 } else { *rate };
            let room = |speed: Rate, used: f32| speed.bps().max(1) as f32 / (used + own);
            *rate *= room(path.speed, sent[path.rank as usize][usize::from(path.rail)]).min(room(
                path.peer_speed,
                received[path.rank as usize][usize::from(path.peer_rail)],
            ));
        }
    }
    rates
}

fn lag<'a>(path: &Candidate, others: impl Iterator<Item = &'a Candidate> + Clone) -> Lag {
    let quickest_us = others
        .clone()
        .filter_map(|other| other.base_rtt_us)
        .fold(f32::INFINITY, f32::min);
    let is_near = |path: &Candidate| {
        path.base_rtt_us
            .is_none_or(|own| own <= quickest_us * 1.25 + NEAR_US.max(path.time_us(NEAR_BYTES)))
    };
    let width = |path: &Candidate| path.link_bps() as f32 * path.factor;
    if !is_near(path) {
        Lag::Far
    } else if others
        .filter(|other| is_near(other))
        .any(|other| width(other) > 2.0 * width(path))
    {
        Lag::Narrow
    } else {
        Lag::None
    }
}

/// The blocks that hold these paths.
pub fn routes(shares: &[Share]) -> Vec<Route> {
    let known = || {
        shares
            .iter()
            .map(|share| share.entry)
            .filter(|entry| entry.rank != 0)
    };
    let slots = known()
        .map(|entry| u16::from(entry.slot) + 1)
        .max()
        .unwrap_or(0);
    let stripes = shares.iter().filter(|share| share.fraction > 0.0).count() as u16;
    let mut blocks = vec![
        Route {
            slots,
            stripes,
            ..Route::zeroed()
        };
        usize::from(slots).div_ceil(BLOCK)
    ];
    for entry in known() {
        blocks[usize::from(entry.slot) / BLOCK].paths[usize::from(entry.slot) % BLOCK] = entry;
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(rail: u8, peer_rail: u8, mbps: u64, peer_mbps: u64) -> Candidate {
        let (speed, peer_speed) = (Rate::from_mbps(mbps), Rate::from_mbps(peer_mbps));
        Candidate {
            slot: 0,
            rail,
            vlan: None,
            peer_rail,
            rank: Rank::Best,
            is_down: false,
            is_proven: true,
            speed,
            peer_speed,
            base_rtt_us: Some(50.0),
            factor: 1.0,
        }
    }

    fn percents(paths: &[Candidate]) -> Vec<u32> {
        share(paths)
            .iter()
            .map(|share| (share.fraction * 100.0).round() as u32)
            .collect()
    }

    #[test]
    fn shares_follow_the_slower_end_of_each_path() {
        let paths = [path(0, 0, 900, 1000), path(1, 1, 1000, 100)];
        assert_eq!(percents(&paths), [90, 10]);
        assert_eq!(
            share(&paths)
                .iter()
                .map(|share| share.entry.cost)
                .collect::<Vec<_>>(),
            [256, 9 * 256]
        );
    }

    #[test]
    fn paths_on_one_rail_divide_its_speed() {
        let on_first = path(0, 0, 1000, 1000);
        assert_eq!(
            percents(&[
                on_first,
                on_first,
                on_first,
                on_first,
                path(1, 1, 1000, 1000)
            ]),
            [13, 13, 13, 13, 50]
        );
    }

    #[test]
    fn a_dead_spine_adds_no_more_to_the_spines_of_its_rail_than_to_the_others() {
        let (first, second) = (path(0, 0, 1000, 1000), path(1, 1, 1000, 1000));
        let dead = Candidate {
            is_down: true,
            ..first
        };
        assert_eq!(percents(&[dead, first, second, second]), [0, 33, 33, 33]);
    }

    #[test]
    fn unequal_rails_on_one_switch_are_both_filled() {
        let paths = [
            path(0, 0, 900, 900),
            path(0, 1, 900, 100),
            path(1, 0, 100, 900),
            path(1, 1, 100, 100),
        ];
        let rates: Vec<_> = share(&paths)
            .iter()
            .map(|share| share.rate.bps() as f64 / 1e6)
            .collect();
        for (used, speed) in [
            (rates[0] + rates[1], 900.0),
            (rates[2] + rates[3], 100.0),
            (rates[0] + rates[2], 900.0),
            (rates[1] + rates[3], 100.0),
        ] {
            assert!((used / speed - 1.0).abs() < 0.01, "{rates:?}");
        }
    }

    #[test]
    fn a_spare_stands_in_on_its_own_rail_only() {
        let (first, second) = (path(0, 0, 1000, 1000), path(1, 1, 1000, 1000));
        let spare = |of| Candidate {
            rank: Rank::Spare,
            ..of
        };
        assert_eq!(
            percents(&[first, spare(first), second, spare(second)]),
            [50, 0, 50, 0]
        );
        assert_eq!(
            percents(&[
                Candidate {
                    is_down: true,
                    ..first
                },
                spare(first),
                second,
                spare(second)
            ]),
            [0, 50, 50, 0]
        );
    }

    #[test]
    fn a_path_that_would_slow_a_flow_is_left_out_until_it_is_the_last() {
        let (fast, slow) = (path(0, 0, 10_000, 10_000), path(1, 1, 100, 100));
        let far = Candidate {
            base_rtt_us: Some(5050.0),
            ..path(1, 1, 10_000, 10_000)
        };
        assert_eq!(
            share(&[fast, slow])[1].left_out,
            Some(LeftOut::Slow { times: 100 })
        );
        assert_eq!(
            share(&[fast, far])[1].left_out,
            Some(LeftOut::Far { extra_us: 5000.0 })
        );
        assert_eq!(
            percents(&[
                Candidate {
                    is_down: true,
                    ..fast
                },
                far
            ]),
            [0, 100]
        );
        assert_eq!(percents(&[path(0, 0, 1500, 1500), slow]), [94, 6]);
    }

    #[test]
    fn a_path_that_measures_slow_gets_no_requests_and_at_worst_no_data() {
        let good = path(0, 0, 1000, 1000);
        let measured = |factor| {
            share(&[
                good,
                Candidate {
                    factor,
                    ..path(1, 1, 1000, 1000)
                },
            ])[1]
        };
        assert_eq!(measured(0.9).entry.lag, Lag::None as u8);
        assert_eq!(measured(0.1).entry.lag, Lag::Narrow as u8);
        assert_eq!(measured(0.01).left_out, Some(LeftOut::Choked));
    }

    #[test]
    fn on_slow_links_a_few_frames_of_delay_leave_no_path_out() {
        let near = path(0, 0, 5, 5);
        assert_eq!(
            percents(&[
                near,
                Candidate {
                    base_rtt_us: Some(15_000.0),
                    ..path(1, 1, 5, 5)
                }
            ]),
            [50, 50]
        );
    }

    #[test]
    fn a_degraded_path_is_used_only_when_no_better_one_works() {
        let (good, bad) = (
            path(0, 0, 1000, 1000),
            Candidate {
                rank: Rank::Degraded,
                ..path(1, 1, 1000, 1000)
            },
        );
        assert_eq!(percents(&[good, bad]), [100, 0]);
        assert_eq!(
            percents(&[
                Candidate {
                    is_down: true,
                    ..good
                },
                bad
            ]),
            [0, 100]
        );
    }

    #[test]
    fn paths_keep_their_slots_across_blocks_and_unproven_ones_are_not_written() {
        let paths = [
            Candidate {
                slot: 9,
                ..path(1, 2, 1000, 1000)
            },
            Candidate {
                slot: 20,
                is_proven: false,
                is_down: true,
                ..path(0, 0, 1000, 1000)
            },
        ];
        let blocks = routes(&share(&paths));
        assert_eq!(
            (blocks.len(), blocks[0].slots, blocks[0].stripes),
            (2, 10, 1)
        );
        assert_eq!(
            (
                blocks[1].paths[1].rail,
                blocks[1].paths[1].peer_rail,
                blocks[1].paths[1].rank
            ),
            (1, 2, Rank::Best as u8)
        );
    }
}
