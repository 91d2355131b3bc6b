//! Corrects the shares by what the paths really carry.
//!
//! A path that is given too much builds a queue while the others run dry, so that its bursts arrive
//! last. Its share is cut until the queues are alike. This needs no absolute rate, and works alike
//! for a wrong speed, a busy uplink and a slow port.
//!
//! Queues are compared by their ratio. TCP's window and small-queue limit bound their length, and a
//! flow with a small window leaves even a saturated path almost without one.

use std::time::Duration;

use super::ranks::{LeftOut, Weighed};
use super::shares::{self, Share};
use super::{Candidate, Sample, Tuning, time_us};
use crate::forwarding::{PathId, PathPlan};

/// Keeps a growing cut finite.
const MOST_CUTS: u8 = 32;

/// What traffic has taught about one peer's paths. The default has learned nothing.
#[derive(Debug, Default)]
pub struct Controller {
    paths: Vec<Control>,
    /// The time since the last step.
    span: Duration,
    trial: Option<Trial>,
    /// Whether the kernel's probes have timed the paths, and not just the daemon's few checks.
    is_timed: bool,
}

#[derive(Debug)]
struct Control {
    id: PathId,
    /// Multiplies the share that the speeds give. The largest among the paths in use is 1.
    factor: f32,
    /// Steps in a row in which it was backed up.
    cuts: u8,
    /// Whether one of those has stopped at the speeds' shares. Recovery lifts it over them again, and
    /// further stops would keep it there.
    has_stopped: bool,
    /// How long it has measured too slow to be worth using.
    slow_for: Duration,
    rest: Option<Rest>,
    /// Since the last step.
    bytes: u64,
    answers: u32,
    /// At the latest reading in which it carried data, if one did since the last step.
    queue_us: Option<f32>,
}

#[derive(Debug)]
struct Rest {
    left: Duration,
    why: LeftOut,
}

/// Whether the far paths are worth the window that they take. It lasts while they carry data.
#[derive(Debug, Default)]
struct Trial {
    /// Of all paths, in the present period.
    bytes: u64,
    span: Duration,
}

impl Control {
    fn new(id: PathId, factor: f32) -> Self {
        Self {
            id,
            factor,
            cuts: 0,
            has_stopped: false,
            rest: None,
            bytes: 0,
            answers: 0,
            queue_us: None,
            slow_for: Duration::ZERO,
        }
    }
}

impl Controller {
    /// Continues from the shares that an earlier daemon left in the maps.
    pub fn adopt(plans: &[PathPlan]) -> Self {
        let factors = plans.iter().zip(shares::factors_behind(plans));
        Self {
            paths: factors
                .map(|(plan, factor)| Control::new(plan.id, factor))
                .collect(),
            ..Self::default()
        }
    }

    /// Whether its shares differ by more than noise from those of a peer without traffic.
    pub fn has_learned(&self, tuning: &Tuning, candidates: &[Candidate]) -> bool {
        let lags = |it: &Self| (it.shares(tuning, candidates).into_iter()).map(|it| it.plan.lag);
        let mut paths = self.paths.iter();
        paths.any(|path| path.factor < tuning.neutral_factor || path.rest.is_some())
            || self.is_timed && lags(self).ne(lags(&Self::default()))
    }

    pub fn bytes(&self) -> usize {
        self.paths.capacity() * size_of::<Control>()
    }

    /// Returns a share for each candidate, in their order.
    pub fn shares(&self, tuning: &Tuning, candidates: &[Candidate]) -> Vec<Share> {
        let weigh = |&path: &Candidate| {
            let control = self.paths.iter().find(|control| control.id == path.id);
            Weighed {
                path,
                factor: control.map_or(1.0, |control| control.factor),
                resting: control.and_then(|control| Some(control.rest.as_ref()?.why)),
            }
        };
        let near_us = if self.is_timed {
            tuning.near_us
        } else {
            tuning.untimed_near_us
        };
        let tuning = &Tuning { near_us, ..*tuning };
        shares::divide(tuning, candidates.iter().map(weigh).collect())
    }

    /// Takes what the paths did in `span`. Tells whether the shares have changed.
    pub fn observe(
        &mut self,
        tuning: &Tuning,
        candidates: &[Candidate],
        span: Duration,
        samples: &[Sample],
    ) -> bool {
        self.paths
            .retain(|control| candidates.iter().any(|path| path.id == control.id));
        for sample in samples {
            let place = self
                .paths
                .iter()
                .position(|control| control.id == sample.id);
            let place = place.unwrap_or_else(|| {
                self.paths.push(Control::new(sample.id, 1.0));
                self.paths.len() - 1
            });
            let control = &mut self.paths[place];
            control.bytes += sample.bytes;
            control.answers = control.answers.saturating_add(sample.answers);
            control.queue_us = sample.queue_us.or(control.queue_us);
        }
        self.span += span;
        let is_newly_timed = !self.is_timed && samples.iter().any(|it| it.answers > 0);
        self.is_timed |= is_newly_timed;
        if !self.has_news(tuning) {
            return is_newly_timed;
        }
        let state = |it: &Control| (it.factor, it.rest.is_some());
        let before: Vec<_> = self.paths.iter().map(state).collect();
        let shares = self.shares(tuning, candidates);
        self.recover(tuning);
        self.cut(tuning, &shares);
        self.rest_the_slow(tuning);
        self.try_the_far(tuning, &shares);
        self.span = Duration::ZERO;
        for control in &mut self.paths {
            (control.bytes, control.answers, control.queue_us) = (0, 0, None);
        }
        is_newly_timed || self.paths.iter().map(state).ne(before)
    }

    /// The paths that carried data since the last step.
    fn carriers(&self) -> impl Iterator<Item = (&Control, f32)> + Clone {
        let working = self.paths.iter().filter(|path| path.rest.is_none());
        working.filter_map(|path| Some((path, path.queue_us?)))
    }

    fn carriers_mut(&mut self) -> impl Iterator<Item = (&mut Control, f32)> {
        let working = self.paths.iter_mut().filter(|path| path.rest.is_none());
        working.filter_map(|path| path.queue_us.map(|queue_us| (path, queue_us)))
    }

    fn bytes_carried(&self) -> u64 {
        self.carriers().map(|(path, _)| path.bytes).sum()
    }

    fn has_news(&self, tuning: &Tuning) -> bool {
        // One path's answers make up for those that another is late with, but only so far.
        let answers = self
            .carriers()
            .map(|(path, _)| path.answers.min(2 * tuning.answers_per_step));
        let count = answers.clone().count() as u32;
        count > 0 && answers.sum::<u32>() >= tuning.answers_per_step * count
    }

    fn recover(&mut self, tuning: &Tuning) {
        let growth = self.span.div_duration_f32(tuning.recovery).exp2();
        for path in &mut self.paths {
            match &mut path.rest {
                Some(rest) if rest.left > self.span => rest.left -= self.span,
                Some(_) => (path.rest, path.queue_us) = (None, None),
                None => path.factor = (path.factor * growth).min(1.0),
            }
        }
    }

    fn cut(&mut self, tuning: &Tuning, shares: &[Share]) {
        let total = self.bytes_carried().max(1);
        let tried = self.carriers().filter(|(path, _)| {
            let share = shares.iter().find(|share| share.plan.id == path.id);
            let due = share.map_or(0.0, |share| share.fraction) * total as f32;
            path.bytes as f32 >= due * tuning.tried_part
        });
        let shortest_us = (tried.clone().map(|it| it.1)).fold(f32::INFINITY, f32::min);
        let longest_us = self.carriers().map(|it| it.1).fold(0.0, f32::max);
        let is_short = |queue_us: f32| queue_us * tuning.backed_up_ratio < longest_us;
        let short = tried.filter(|&(_, queue_us)| is_short(queue_us));
        let short: Vec<&Control> = short.map(|(path, _)| path).collect();
        // With this factor, a path stands to those with short queues as the speeds would have it.
        let level = short.iter().map(|path| path.factor).sum::<f32>() / short.len().max(1) as f32;
        let gain = short.iter().map(|path| path.bytes).sum::<u64>() as f32 / total as f32;
        let first_cut = tuning.first_cut * if tuning.cuts_by_gain { gain } else { 1.0 };
        // A path that is given little, and holds up the whole flow, must not pass for others'.
        let mean = total / self.carriers().count().max(1) as u64;
        let seconds = self.span.as_secs_f32();
        for (path, queue_us) in self.carriers_mut() {
            let own_us = time_us(
                tuning.own_bytes,
                path.bytes.max(mean) as f32 * 8.0 / seconds,
            );
            let usual_us = shortest_us * tuning.backed_up_ratio + tuning.noise_us.max(own_us);
            if queue_us <= usual_us || is_short(queue_us) {
                (path.cuts, path.has_stopped) = (0, false);
                continue;
            }
            let cut = first_cut * tuning.cut_growth.powi(path.cuts.into());
            let factor = path.factor * (1.0 - cut.min(tuning.largest_cut));
            let passes_speeds = factor < level && level < path.factor;
            if tuning.stops_at_speeds && passes_speeds && !path.has_stopped {
                (path.factor, path.cuts, path.has_stopped) = (level, 0, true);
            } else {
                (path.factor, path.cuts) = (factor, (path.cuts + 1).min(MOST_CUTS));
            }
        }
        let largest = self
            .carriers()
            .map(|(path, _)| path.factor)
            .fold(0.0, f32::max);
        for (path, _) in self.carriers_mut() {
            path.factor /= largest;
        }
    }

    fn rest_the_slow(&mut self, tuning: &Tuning) {
        let span = self.span;
        for (path, _) in self.carriers_mut() {
            let is_slow = path.factor * (tuning.slowest as f32) < 1.0;
            path.slow_for = (path.slow_for + span) * is_slow.into();
            if path.slow_for > tuning.patience {
                (path.cuts, path.slow_for) = (0, Duration::ZERO);
                path.rest = Some(Rest {
                    left: tuning.slow_rest,
                    why: LeftOut::Choked,
                });
            }
        }
    }

    /// A flow whose window does not cover the far paths is slower with them than without.
    fn try_the_far(&mut self, tuning: &Tuning, shares: &[Share]) {
        let in_use = || shares.iter().filter(|share| share.plan.in_use);
        let on_trial = |id| in_use().find(|share| share.plan.id == id)?.on_trial;
        if !self
            .carriers()
            .any(|(path, _)| path.bytes > 0 && on_trial(path.id).is_some())
        {
            self.trial = None;
            return;
        }
        let bytes = self.bytes_carried();
        // The step in which they joined is partly one without them.
        let Some(trial) = &mut self.trial else {
            self.trial = Some(Trial::default());
            return;
        };
        trial.bytes += bytes;
        trial.span += self.span;
        if trial.span < tuning.trial_period {
            return;
        }
        let bps = trial.bytes as f32 * 8.0 / trial.span.as_secs_f32();
        // By their speeds: a window that is too small comes in bunches, which cut their factors.
        let near = in_use().filter(|share| share.on_trial.is_none());
        let near_bps: f32 = near.map(|share| share.nominal_bps).sum();
        *trial = Trial::default();
        for path in self.paths.iter_mut().filter(|_| bps < near_bps) {
            if let Some(why) = on_trial(path.id) {
                path.rest = Some(Rest {
                    left: tuning.far_rest,
                    why,
                });
            }
        }
    }
}
