//! One view of the whole cluster: this node's part in others' surveys, and surveys of its own.
//!
//! In a survey the asker has every node examine its paths, collects their reports, and diagnoses
//! them. Nothing is sent or kept unless somebody asks. As in the rest of `health`, there is no I/O
//! here and no clock.
//!
//! | owner | of |
//! |---|---|
//! | `Exam` | the probes behind this node's own report |
//! | `Poll` | the questions of one survey, and the reports that have come |
//! | `Schedule` | when the next survey may start |

mod exam;
mod letter;
mod poll;
mod sample;
mod schedule;

use std::collections::BTreeMap;
use std::time::Duration;

use braid_diagnosis::{Findings, Map, Neighbour, NodeState, Report, diagnose};
use braid_maps::Mac;
use serde::{Deserialize, Serialize};

use self::exam::Exam;
use self::letter::Body;
pub use self::letter::{Letter, Mail};
use self::poll::Poll;
pub use self::schedule::Demand;
use self::schedule::Schedule;
use super::budget::Pacer;
use super::{Actions, Frame, Moment, Network};
use crate::forwarding::PathId;

/// How long after it was made a report is handed out though a path has changed since. Those who
/// wait for it may not have collected it yet.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Surveyor {
    exam: Option<Exam>,
    own: Option<Own>,
    poll: Option<Poll>,
    schedule: Schedule,
    latest: Option<Latest>,
    finished: u64,
    /// For the frames that others ask of this node.
    pacer: Pacer,
}

/// This node's latest report.
struct Own {
    report: Report,
    made: Moment,
    is_outdated: bool,
}

struct Latest {
    findings: Findings,
    map: Map,
    asked: Moment,
}

/// What a command learns of the surveys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The surveys so far.
    pub finished: u64,
    pub is_surveying: bool,
    pub findings: Option<Findings>,
    pub map: Option<Map>,
}

impl Surveyor {
    /// Takes what an input of the network has come to, and returns the frames that follow.
    pub fn follow(&mut self, now: Moment, network: &Network, actions: &Actions) -> Vec<Frame> {
        if !actions.events.is_empty() {
            self.schedule.note_change();
            self.own.iter_mut().for_each(|own| own.is_outdated = true);
        }
        let frames = actions
            .mail
            .iter()
            .map(|mail| self.hear(now, network, mail));
        frames.flatten().collect()
    }

    /// To be called once in every [`TICK`](super::TICK).
    pub fn tick(&mut self, now: Moment, network: &Network) -> Vec<Frame> {
        if self.poll.is_none() {
            let start = |tolerated| Poll::new(now, network, tolerated);
            self.poll = self.schedule.start_by_itself(now).map(start);
        }
        self.latest.take_if(|_| self.schedule.is_forgotten(now));
        let mut frames = Vec::new();
        if let Some(mut poll) = self.poll.take() {
            frames = poll.ask(now, network);
            if poll.lacks_own()
                && let Ok(own) = self.report(now, network, poll.age(now))
            {
                poll.take_own(own.clone());
            }
            self.poll = Some(poll);
        }
        frames.extend(self.exam.iter_mut().flat_map(Exam::probe));
        if let Some(poll) = self.poll.take_if(|poll| poll.is_over(now)) {
            self.schedule.finish(now, poll.started(), poll.bytes());
            let asked = poll.started();
            let (findings, map) = diagnose(network.local().plan.as_deref(), &poll.into_reports());
            self.latest = Some(Latest {
                findings,
                map,
                asked,
            });
            self.finished += 1;
        }
        frames
    }

    /// Whether [`Self::conclude`] is due.
    pub fn has_examined(&self) -> bool {
        self.exam.as_ref().is_some_and(Exam::is_over)
    }

    /// Makes the node's report, with its verdict and what LLDP tells of each rail.
    pub fn conclude(
        &mut self,
        now: Moment,
        network: &Network,
        state: NodeState,
        neighbours: BTreeMap<u8, Neighbour>,
    ) {
        let paths = (self.exam.take()).map_or(Vec::new(), |exam| exam.into_paths(network));
        let mut report = sample::own_report(network.local(), state, paths);
        for rail in &mut report.rails {
            rail.neighbour = neighbours.get(&rail.number).cloned();
        }
        self.own = Some(Own {
            report,
            made: now,
            is_outdated: false,
        });
    }

    pub fn demand(
        &mut self,
        now: Moment,
        network: &Network,
        demand: Demand,
        map: bool,
    ) -> Progress {
        if self.schedule.start_on_demand(now, demand) {
            self.poll = Some(Poll::new(now, network, Duration::ZERO));
        }
        let latest = self.latest.as_ref();
        Progress {
            finished: self.finished,
            is_surveying: self.poll.is_some(),
            findings: latest.map(|latest| Findings {
                age_ms: (now - latest.asked).as_millis() as u64,
                ..latest.findings.clone()
            }),
            map: latest.filter(|_| map).map(|latest| latest.map.clone()),
        }
    }

    /// A report that is no older than `age`, or else how long one will take.
    fn report(
        &mut self,
        now: Moment,
        network: &Network,
        age: Duration,
    ) -> Result<&Report, Duration> {
        let is_fresh =
            |own: &&Own| now - own.made <= if own.is_outdated { age.min(GRACE) } else { age };
        if let Some(own) = self.own.as_ref().filter(is_fresh) {
            return Ok(&own.report);
        }
        Err(self
            .exam
            .get_or_insert_with(|| Exam::new(now, network))
            .time_left())
    }

    fn hear(&mut self, now: Moment, network: &Network, mail: &Mail) -> Option<Frame> {
        let Mail { from, id, .. } = *mail;
        let letter = match &mail.content {
            letter::Content::Reply(reply) => {
                self.exam.as_mut()?.hear(from, id, reply);
                return None;
            }
            letter::Content::Letter(letter) => letter,
        };
        let own = network.local().codec.mac;
        let (source, destination) = letter.ends();
        if destination == own && !letter.is_question() {
            self.poll.as_mut()?.hear(now, network, letter);
            return None;
        }
        if !self.pacer.allows(now, false) {
            return None;
        }
        let frame = if destination == own {
            self.answer(now, network, letter, from, id)?
        } else {
            // A letter is passed on once, so none can circle.
            let peer = network.peer(destination).filter(|_| from == source)?;
            letter.frame(destination, poll::nth_path(peer, now.ns as usize / 1000)?)
        };
        let speed = network.local().rail(frame.rail)?.info.speed;
        self.pacer.spend(now, frame.cost(), speed);
        Some(frame)
    }

    /// The answer goes back the way that the question came.
    fn answer(
        &mut self,
        now: Moment,
        network: &Network,
        letter: &Letter,
        from: Mac,
        id: PathId,
    ) -> Option<Frame> {
        let Body::Question { age, room } = letter.body else {
            return None;
        };
        let room = room.clamp(Report::LEAST_BYTES, Report::MOST_BYTES);
        let body = match self.report(now, network, age) {
            Ok(report) => Body::Report(report.encode(room)),
            Err(wait) => Body::Wait(wait),
        };
        Some(Letter { body, ..*letter }.frame(from, id))
    }
}
