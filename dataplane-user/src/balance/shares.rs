//! Divides the rails' speeds among a peer's paths.

use std::collections::{BTreeMap, BTreeSet};

use braid_maps::{Lag, Rank, Rate, limits};

use super::ranks::{self, Fitness, LeftOut, Weighed};
use super::{Candidate, Tuning};
use crate::forwarding::PathPlan;

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub plan: PathPlan,
    /// Of the peer's striped bytes, in a long run.
    pub fraction: f32,
    /// Whether measurements have overruled its speed.
    pub is_corrected: bool,
    pub left_out: Option<LeftOut>,
    /// What the speeds alone would give it.
    pub(super) nominal_bps: f32,
    /// Why it will be left out unless it pays.
    pub(super) on_trial: Option<LeftOut>,
}

/// Returns a share for each path, in their order.
pub fn divide(tuning: &Tuning, mut paths: Vec<Weighed>) -> Vec<Share> {
    let served = ranks::served_ends(&paths);
    ranks::promote_spares(&mut paths, &served);
    let fitness = ranks::judge(tuning, &paths);
    for (it, fitness) in paths.iter_mut().zip(&fitness) {
        if let Fitness::Unfit(_) = fitness {
            it.path.rank = Rank::LeftOut;
        }
    }
    let working = paths.iter().filter(|it| !it.path.is_down);
    let first = working.map(|it| it.path.rank).min();
    let lags: Vec<Lag> = paths
        .iter()
        .map(|it| ranks::lag(tuning, it, &paths))
        .collect();
    let nominal = nominal_rates(&Vec::from_iter(paths.iter().map(|it| it.path)), &served);
    let plan = |place: usize| {
        let (own @ Weighed { path, factor, .. }, lag) = (paths[place], lags[place]);
        let best = (paths.iter().zip(&lags))
            .filter(|&(it, &lag)| it.is_working(path.rank) && lag == Lag::None)
            .max_by(|(a, _), (b, _)| a.width_bps().total_cmp(&b.width_bps()));
        PathPlan {
            id: path.id,
            slot: path.slot,
            rank: path.rank,
            held: path.is_down,
            lag,
            rate: Rate::from_bps((nominal[place] * factor) as u64),
            link: path.link(),
            in_use: !path.is_down && Some(path.rank) == first,
            trims: false,
            least_run: best.map_or(0, |(best, _)| ranks::least_run(tuning, &own, lag, best)),
        }
    };
    let mut plans: Vec<PathPlan> = (0..paths.len()).map(plan).collect();
    let prompt = (paths.iter().zip(&plans)).filter(|(_, it)| it.in_use && it.least_run == 0);
    let surplus = surplus_rails(prompt.map(|(it, _)| it.path).collect());
    for plan in &mut plans {
        if plan.in_use && surplus.contains(&plan.id.rail) {
            plan.least_run = plan.least_run.max(tuning.surplus_run);
        }
    }
    let carried = |plan: &PathPlan| f32::from(plan.in_use) * plan.rate.bps() as f32;
    let total = plans.iter().map(carried).sum::<f32>().max(1.0);
    let share = |(place, plan): (usize, PathPlan)| {
        let (on_trial, left_out) = match fitness[place] {
            Fitness::Fit => (None, None),
            Fitness::OnTrial(why) => (Some(why), None),
            Fitness::Unfit(why) => (None, Some(why)),
        };
        Share {
            plan,
            fraction: carried(&plan) / total,
            is_corrected: paths[place].factor < tuning.neutral_factor,
            left_out,
            nominal_bps: nominal[place],
            on_trial,
        }
    };
    plans.into_iter().enumerate().map(share).collect()
}

/// Our rails without which the peer's are filled all the same. With them, the queue would move from
/// our NIC, where TCP keeps it short, to the switch's port, where it also holds up the peer's ACKs.
fn surplus_rails(mut paths: Vec<Candidate>) -> Vec<u8> {
    let room = |rail: fn(&Candidate) -> (u8, Rate), paths: &[Candidate]| {
        let rails = BTreeMap::from_iter(paths.iter().map(rail));
        rails.values().map(|speed| speed.bps()).sum::<u64>()
    };
    let ours = |paths: &[Candidate]| room(|it| (it.id.rail, it.speed), paths);
    let theirs = |paths: &[Candidate]| room(|it| (it.id.peer_rail, it.peer_speed), paths);
    let wanted = theirs(&paths);
    let rails = BTreeSet::from_iter(paths.iter().map(|it| (it.speed, it.lot, it.id.rail)));
    let mut surplus = Vec::new();
    for (.., rail) in rails {
        let rest = Vec::from_iter(paths.iter().copied().filter(|it| it.id.rail != rail));
        // Sums alone would miss that the rest reach some of the peer's rails only over a slow one.
        let fills = || nominal_rates(&rest, &[]).iter().sum::<f32>() >= 0.99 * wanted as f32;
        if ours(&rest) >= wanted && fills() {
            surplus.push(rail);
            paths = rest;
        }
    }
    surplus
}

/// The factors that [`divide`] must have been given to arrive at these plans.
pub fn factors_behind(plans: &[PathPlan]) -> Vec<f32> {
    let rivals = |of: Rank| {
        plans
            .iter()
            .enumerate()
            .filter(move |(_, plan)| plan.rank == of)
    };
    let candidate = |own: &PathPlan| {
        // As far as it matters, a rail is as fast as the fastest link on it.
        let speed = |rail: fn(&PathPlan) -> u8| {
            let on_it = rivals(own.rank).filter(|(_, plan)| rail(plan) == rail(own));
            on_it.map(|(_, plan)| plan.link).fold(own.link, Rate::max)
        };
        Candidate {
            id: own.id,
            slot: own.slot,
            rank: own.rank,
            is_down: own.held,
            is_proven: true,
            speed: speed(|plan| plan.id.rail),
            peer_speed: speed(|plan| plan.id.peer_rail),
            base_rtt_us: None,
            lot: 0,
        }
    };
    let working = rivals(Rank::Best).filter(|(_, plan)| !plan.held);
    let served: Vec<_> = working.map(|(_, plan)| plan.id.ends()).collect();
    let nominal = nominal_rates(&Vec::from_iter(plans.iter().map(candidate)), &served);
    let part = |(place, plan): (usize, &PathPlan)| plan.rate.bps().max(1) as f32 / nominal[place];
    let factor =
        |own: (usize, &PathPlan)| part(own) / rivals(own.1.rank).map(part).fold(0.0, f32::max);
    plans.iter().enumerate().map(factor).collect()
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
        |path: &Candidate| !path.is_down || path.is_proven && served.contains(&path.id.ends());
    let mut rates: Vec<f32> = paths.iter().map(|path| path.link_bps()).collect();
    for _ in 0..ROUNDS {
        let (mut sent, mut received) =
            ([[0.0; limits::RAILS]; RANKS], [[0.0; limits::RAILS]; RANKS]);
        for (path, rate) in paths.iter().zip(&rates).filter(|(path, _)| has_part(path)) {
            sent[path.rank as usize][usize::from(path.id.rail)] += rate;
            received[path.rank as usize][usize::from(path.id.peer_rail)] += rate;
        }
        for (path, rate) in paths.iter().zip(&mut rates) {
            // Any other path gets the share that it would have on its return.
            let own = if has_part(path) { 0.0 } else { *rate };
            let room = |speed: Rate, used: f32| speed.bps().max(1) as f32 / (used + own);
            *rate *= room(
                path.speed,
                sent[path.rank as usize][usize::from(path.id.rail)],
            )
            .min(room(
                path.peer_speed,
                received[path.rank as usize][usize::from(path.id.peer_rail)],
            ));
        }
    }
    rates
}
