//! Two seconds of probes on a sample of the node's paths.
//!
//! The daemon's verdicts would not do for a diagnosis. Those of idle paths may be minutes old in a
//! large cluster, one that is out of date clears the part at fault, and they know of loss only
//! where data flows.

use std::cmp::Reverse;
use std::time::Duration;

use braid_diagnosis::{Outcome, PathReport, Report};
use braid_maps::wire::{flag, kind};
use braid_maps::{Mac, NodeId, Rate};

use super::letter::{EXAM, Reply};
use super::sample::{self, Known, Loses};
use crate::forwarding::PathId;
use crate::health::{Frame, Moment, Network, TICK};

/// Ticks are counted, not timed, so that a pause of ours condemns no path.
const PROBING_TICKS: usize = 40;
/// With those in which the last replies come in.
const TICKS: usize = 48;
const LEAST_PROBES: usize = 6;
const MOST_PROBES: usize = 120;
/// A congested path can lose all of a few probes. From this tick on, ...
const INSISTING_TICK: usize = 16;
/// ... so many of those that have yet to answer get one more in each.
const INSISTING_PATHS: usize = 8;

/// What a rail of 1 Gb/s carries for its full-size probes and its peers', which are as many.
const PADDED_BYTES: f64 = 100e3;
/// They go early, to leave time for those that must be repeated.
const PADDED_TICKS: usize = 24;
const PADDED_TRIES: u8 = 4;
const PADDED_PAUSE_TICKS: usize = 4;

/// All that a rail of 1 Gb/s carries for one exam of every node, both ways.
pub const BYTES: f64 = Report::PROBES as f64 * 4.0 * 96.0 + PADDED_BYTES;

pub struct Exam {
    started: Moment,
    ticks: usize,
    subjects: Vec<Subject>,
    rails: Vec<Allowance>,
    /// Bad paths that are not probed.
    hearsay: Vec<Known>,
}

/// A rail's bytes for padded probes.
struct Allowance {
    rail: u8,
    per_tick: f64,
    left: f64,
}

struct Subject {
    path: Known,
    /// How many small probes it gets.
    quota: usize,
    /// For each so far, its round trip in microseconds.
    trips: Vec<Option<f32>>,
    /// A round trip that is longer than the shortest by this much has met a queue.
    queue_us: f32,
    padded_tries: u8,
    /// The tick from which the next may go.
    padded_due: usize,
    is_whole: bool,
}

/// Slow rails get fewer probes, so that they take no more than a few percent, and fast ones more.
fn scale(speed: Rate) -> f64 {
    let bps = speed.bps() as f64;
    (bps / 20e6).min(1.0).max(bps / 1e9).min(4.0)
}

impl Exam {
    pub fn new(now: Moment, network: &Network) -> Self {
        let local = network.local();
        let [probed, hearsay] = sample::draw(network, now.ns ^ NodeId::of(local.codec.mac).bits());
        let subject = |path: &Known| {
            let rail = local.rail(path.id.rail)?;
            let on_rail = probed
                .iter()
                .filter(|it| it.id.rail == path.id.rail)
                .count();
            let probes = (Report::PROBES as f64 * scale(rail.info.speed)) as usize / on_rail;
            Some(Subject {
                path: *path,
                quota: usize::from(rail.has_carrier()) * probes.clamp(LEAST_PROBES, MOST_PROBES),
                trips: Vec::new(),
                // The time of 16 KB, which any port can hold, or else the jitter of a busy host.
                queue_us: (128e9 / rail.info.speed.bps() as f32).max(300.0),
                padded_tries: 0,
                padded_due: 0,
                is_whole: false,
            })
        };
        let mut subjects: Vec<_> = probed.iter().filter_map(subject).collect();
        subjects.sort_by_key(|it| it.path.verdict != Outcome::Narrow);
        let rails = local.rails.iter().map(|rail| Allowance {
            rail: rail.info.number,
            per_tick: PADDED_BYTES * scale(rail.info.speed) / PADDED_TICKS as f64,
            left: 0.0,
        });
        Self {
            started: now,
            ticks: if subjects.is_empty() { TICKS } else { 0 },
            subjects,
            rails: rails.collect(),
            hearsay,
        }
    }

    pub fn is_over(&self) -> bool {
        self.ticks >= TICKS
    }

    pub fn time_left(&self) -> Duration {
        TICK * (TICKS.saturating_sub(self.ticks) + 1) as u32
    }

    /// The probes of one tick.
    pub fn probe(&mut self) -> Vec<Frame> {
        self.ticks += 1;
        let (tick, mut frames) = (self.ticks, Vec::new());
        if tick > PROBING_TICKS {
            return frames;
        }
        for (place, subject) in self.subjects.iter_mut().enumerate() {
            // The paths take their turns in different ticks.
            let due = (subject.quota * tick + 7 * place % PROBING_TICKS) / PROBING_TICKS;
            while subject.trips.len() < due {
                frames.push(subject.ask(place));
            }
        }
        let subjects = self.subjects.iter_mut().enumerate();
        let is_unheard = |it: &Subject| tick >= INSISTING_TICK && it.quota > 0 && it.answers() == 0;
        let mut unheard = Vec::from_iter(subjects.filter(|(_, it)| is_unheard(it)));
        unheard.sort_by_key(|(_, subject)| subject.trips.len());
        for (place, subject) in unheard.into_iter().take(INSISTING_PATHS) {
            frames.push(subject.ask(place));
        }
        // After the small ones, which would otherwise wait behind them.
        for allowance in &mut self.rails {
            allowance.left += if tick <= PADDED_TICKS {
                allowance.per_tick
            } else {
                0.0
            };
            let subjects = self.subjects.iter_mut().enumerate();
            let mut wanting: Vec<_> = subjects
                .filter(|(_, it)| it.path.id.rail == allowance.rail && it.wants_padded(tick))
                .collect();
            wanting.sort_by_key(|(_, subject)| Reverse(subject.padded_tries));
            for (place, subject) in wanting {
                let frame = subject.frame(place << 8, subject.path.mtu);
                let cost = 2.0 * (frame.cost() + Frame::default().cost()) as f64;
                if allowance.left < cost {
                    break;
                }
                allowance.left -= cost;
                subject.padded_tries += 1;
                subject.padded_due = tick + PADDED_PAUSE_TICKS;
                frames.push(frame);
            }
        }
        frames
    }

    pub fn hear(&mut self, from: Mac, id: PathId, reply: &Reply) {
        let subject = self.subjects.get_mut(reply.serial as usize >> 8);
        let is_ours = |it: &&mut Subject| (it.path.peer, it.path.id) == (from, id);
        let Some(subject) = subject
            .filter(is_ours)
            .filter(|_| reply.sent >= self.started)
        else {
            return;
        };
        if reply.is_padded {
            subject.is_whole = true;
        } else if let Some(trip) = subject.trips.get_mut(reply.serial as usize & 0xff) {
            trip.get_or_insert((reply.arrived - reply.sent).as_secs_f32() * 1e6);
        }
    }

    /// The worst first, since a report may have to be cut short.
    pub fn into_paths(self, network: &Network) -> Vec<PathReport> {
        // Silence is no evidence where the replies may still be on their way.
        let wait = TICK * (TICKS - PROBING_TICKS) as u32;
        let is_settled = |it: &&Subject| it.answers() > 0 || !it.path.is_slower_than(wait, network);
        let probed = self.subjects.iter().filter(is_settled);
        let probed = probed.map(|it| it.report(it.path.still_loses(network)));
        let mut paths: Vec<_> = probed
            .chain(self.hearsay.iter().map(Known::report))
            .collect();
        paths.sort_by_key(|path| path.outcome <= Outcome::Passes);
        paths
    }
}

impl Subject {
    fn frame(&self, serial: usize, size: u16) -> Frame {
        let Known { peer, id, .. } = self.path;
        Frame {
            rail: id.rail,
            vlan: id.vlan,
            to: peer.with_rail(id.peer_rail),
            kind: kind::PROBE,
            flags: flag::FROM_DAEMON,
            serial: EXAM | serial as u32,
            size,
            ..Frame::default()
        }
    }

    /// Its next small probe. `place` is its own among the subjects.
    fn ask(&mut self, place: usize) -> Frame {
        let frame = self.frame(place << 8 | self.trips.len(), 0);
        self.trips.push(None);
        frame
    }

    fn answers(&self) -> usize {
        self.trips.iter().flatten().count()
    }

    fn wants_padded(&self, tick: usize) -> bool {
        let is_open = !self.is_whole && self.padded_tries < PADDED_TRIES;
        is_open && tick >= self.padded_due && self.answers() > 0
    }

    /// The probes that met no queue, and the lost among them; or `None` if the path is congested.
    ///
    /// A full queue delays the neighbours of a frame that it drops, so a probe counts only between
    /// two that came back promptly. That also leaves out a cut which began or ended meanwhile.
    fn losses(&self) -> Option<(u8, u8)> {
        let answered = self.trips.iter().enumerate();
        let answered: Vec<_> = answered
            .filter_map(|(place, trip)| Some((place, (*trip)?)))
            .collect();
        let trips = answered.iter().map(|&(_, trip)| trip);
        let base_us = trips.clone().chain(self.path.base_us).reduce(f32::min)?;
        let is_prompt = |trip: f32| trip <= base_us + self.queue_us;
        if 4 * trips.filter(|&trip| !is_prompt(trip)).count() > answered.len() {
            return None;
        }
        let (mut sent, mut lost) = (0, 0);
        for &[(earlier, first), (later, second)] in answered.array_windows() {
            if is_prompt(first) && is_prompt(second) {
                sent += (later - earlier) as u8;
                lost += (later - earlier - 1) as u8;
            }
        }
        Some((sent, lost))
    }

    fn report(&self, still_loses: Loses) -> PathReport {
        let losses = self.losses();
        let is_complete = self.answers() == self.trips.len();
        // Congestion and loss take large frames first.
        let is_calm = losses.is_some() && is_complete;
        let outcome = match self.path.verdict {
            Outcome::Looped => Outcome::Looped,
            verdict if self.answers() == 0 && verdict.is_silent() => verdict,
            _ if self.answers() == 0 => Outcome::Dead,
            Outcome::Narrow if !self.is_whole => Outcome::Narrow,
            _ if !self.is_whole && self.padded_tries == PADDED_TRIES && is_calm => Outcome::Narrow,
            Outcome::Lossy if still_loses != Loses::Nothing && losses.is_some() => Outcome::Lossy,
            // No queue drops every probe in IP and none of the others.
            Outcome::Lossy if still_loses == Loses::AllIp && is_complete => Outcome::Lossy,
            _ if self.is_whole => Outcome::Whole,
            _ => Outcome::Passes,
        };
        let (sent, lost) = losses.unwrap_or_default();
        PathReport {
            outcome,
            sent,
            lost,
            ..self.path.report()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `.` is a prompt reply, `q` one that has queued, and `x` none. No full-size probe came back.
    fn report(replies: &str, verdict: Outcome, still_loses: Loses) -> (Outcome, u8, u8) {
        let trip = |reply| match reply {
            '.' => Some(50.0),
            'q' => Some(900.0),
            _ => None,
        };
        let subject = Subject {
            path: Known {
                peer: Mac::default(),
                id: PathId {
                    rail: 0,
                    vlan: None,
                    peer_rail: 0,
                },
                verdict,
                mtu: 1500,
                base_us: Some(40.0),
                spoiled: None,
            },
            quota: replies.len(),
            trips: replies.chars().map(trip).collect(),
            queue_us: 300.0,
            padded_tries: PADDED_TRIES,
            padded_due: 0,
            is_whole: false,
        };
        let PathReport {
            outcome,
            sent,
            lost,
            ..
        } = subject.report(still_loses);
        (outcome, sent, lost)
    }

    #[test]
    fn queues_and_cuts_are_taken_neither_for_loss_nor_for_a_small_mtu() {
        use Outcome::{Dead, Narrow, Passes};
        for (replies, expected) in [
            ("........", (Narrow, 7, 0)),
            ("..x..xx.", (Passes, 7, 3)),
            ("...qxx..", (Passes, 3, 0)),
            ("qqxqq.x.", (Passes, 0, 0)),
            ("qqqqqqqq", (Passes, 0, 0)),
            ("...xxxxx", (Passes, 2, 0)),
            ("xxxxxxxx", (Dead, 0, 0)),
        ] {
            assert_eq!(
                report(replies, Passes, Loses::Nothing),
                expected,
                "{replies}"
            );
        }
    }

    #[test]
    fn a_verdict_of_loss_stands_only_while_a_path_loses_more_than_queues_explain() {
        use Outcome::{Lossy, Passes};
        for (replies, still_loses, expected) in [
            ("...x....", Loses::Frames, Lossy),
            ("...x....", Loses::Nothing, Passes),
            ("qqqxqqqq", Loses::Frames, Passes),
            ("qqqqqqqq", Loses::Frames, Passes),
            ("qqqxqqqq", Loses::AllIp, Passes),
            ("qqqqqqqq", Loses::AllIp, Lossy),
        ] {
            assert_eq!(report(replies, Lossy, still_loses).0, expected, "{replies}");
        }
    }
}
