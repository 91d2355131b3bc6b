//! Asks every node for its report, until it has answered or every way to it has been tried.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_diagnosis::{NodeState, Report};
use braid_maps::Mac;

use super::letter::{Body, Letter};
use super::sample;
use crate::forwarding::PathId;
use crate::health::budget::Pacer;
use crate::health::{Frame, Moment, Network, Peer};

const PAUSE: Duration = Duration::from_millis(200);
/// Questions in a row that may go unanswered.
const TRIES: u8 = 10;
/// Of so many, these go straight to a peer. The rest go through others.
const DIRECT_TRIES: u8 = 6;
/// After these the question is for a shorter report, in case the way has a small MTU.
const ROOMY_TRIES: u8 = 2;
/// How often a node may ask for more time, and for how much.
const WAITS: u8 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub struct Poll {
    started: Moment,
    /// How long before the start a report may have been made.
    tolerated: Duration,
    own: Option<Report>,
    nodes: BTreeMap<Mac, Target>,
    pacer: Pacer,
    bytes: usize,
}

#[derive(Default)]
struct Target {
    /// A stand-in, until it has answered.
    report: Report,
    due: Moment,
    /// The questions since it was last heard.
    tries: u8,
    /// The way of the latest question.
    way: u8,
    waits: u8,
    /// The node that told of it, if it is no peer of ours.
    informant: Option<Mac>,
}

impl Poll {
    pub fn new(now: Moment, network: &Network, tolerated: Duration) -> Self {
        let target = |peer: &Peer| Target {
            report: sample::stand_in(peer),
            ..Target::default()
        };
        Self {
            started: now,
            tolerated,
            own: None,
            nodes: network
                .peers()
                .map(|peer| (peer.mac, target(peer)))
                .collect(),
            pacer: Pacer::default(),
            bytes: 0,
        }
    }

    pub fn started(&self) -> Moment {
        self.started
    }

    /// The greatest age that a report may have now.
    pub fn age(&self, now: Moment) -> Duration {
        now - self.started + self.tolerated
    }

    /// Of all questions and answers so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn lacks_own(&self) -> bool {
        self.own.is_none()
    }

    pub fn take_own(&mut self, report: Report) {
        self.own = Some(report);
    }

    pub fn is_over(&self, now: Moment) -> bool {
        let is_settled = |it: &Target| it.has_answered() || it.tries >= TRIES && now >= it.due;
        self.own.is_some() && self.nodes.values().all(is_settled)
    }

    pub fn into_reports(self) -> Vec<Report> {
        let others = self.nodes.into_values().map(|target| target.report);
        self.own.into_iter().chain(others).collect()
    }

    /// The questions that are due and within the budget.
    pub fn ask(&mut self, now: Moment, network: &Network) -> Vec<Frame> {
        let (local, age) = (network.local(), self.age(now));
        let speeds = local.rails.iter().map(|rail| rail.info.speed);
        let speed = speeds.min().unwrap_or_default();
        let mut frames = Vec::new();
        for (&subject, target) in &mut self.nodes {
            if target.has_answered() || target.tries >= TRIES || now < target.due {
                continue;
            } else if !self.pacer.allows(now, false) {
                break;
            }
            let room = match target.tries < ROOMY_TRIES {
                true => Report::MOST_BYTES,
                false => Report::LEAST_BYTES,
            };
            target.way += u8::from(target.tries > 0);
            (target.tries, target.due) = (target.tries + 1, now + PAUSE);
            let letter = Letter {
                asker: local.codec.mac,
                subject,
                nonce: self.started.ns,
                body: Body::Question { age, room },
            };
            if let Some((next, id)) = target.route(network) {
                let frame = letter.frame(next, id);
                // The answer is paid for ahead, or a thousand would arrive at once.
                let expects_report = target.waits > 0 || !self.tolerated.is_zero();
                let answer = frame.cost() + usize::from(expects_report) * room;
                self.pacer.spend(now, frame.cost() + answer, speed);
                self.bytes += frame.cost();
                frames.push(frame);
            }
        }
        frames
    }

    pub fn hear(&mut self, now: Moment, network: &Network, letter: &Letter) {
        let target = self.nodes.get_mut(&letter.subject);
        let is_awaited =
            |target: &&mut Target| letter.nonce == self.started.ns && !target.has_answered();
        let Some(target) = target.filter(is_awaited) else {
            return;
        };
        self.bytes += letter.cost();
        match &letter.body {
            &Body::Wait(time) if target.waits < WAITS => {
                (target.tries, target.waits) = (0, target.waits + 1);
                target.due = now + time.min(LONGEST_WAIT);
            }
            Body::Report(bytes) => {
                if let Some(report) = Report::decode(letter.subject, bytes) {
                    let others = Vec::from_iter(report.paths.iter().map(|path| path.peer));
                    target.report = report;
                    self.add_strangers(network, letter.subject, others);
                }
            }
            _ => {}
        }
    }

    /// Nodes that share no switch with this one are known only from others' reports.
    fn add_strangers(&mut self, network: &Network, informant: Mac, macs: Vec<Mac>) {
        let local = network.local();
        for mac in macs {
            if mac != local.codec.mac && mac.is_node() && self.nodes.len() < local.max_peers {
                self.nodes.entry(mac).or_insert_with(|| Target {
                    report: Report {
                        mac,
                        name: mac.to_string(),
                        state: NodeState::Silent,
                        ..Report::default()
                    },
                    informant: Some(informant),
                    ..Target::default()
                });
            }
        }
    }
}

impl Target {
    fn has_answered(&self) -> bool {
        self.report.state != NodeState::Silent
    }

    /// The peer that gets the next question, and the path to it.
    fn route(&self, network: &Network) -> Option<(Mac, PathId)> {
        let (mac, way) = (self.report.mac, usize::from(self.way));
        let over = |peer: &Peer| Some((peer.mac, nth_path(peer, way)?));
        let direct = network.peer(self.informant.unwrap_or(mac)).and_then(over);
        let through_another = || {
            let others = network
                .peers()
                .filter(|it| it.mac != mac && it.is_reachable());
            let others: Vec<_> = others.collect();
            // Each node starts elsewhere, so that no peer passes on everything.
            let place = way + usize::from(mac.octets[4]);
            over(others[place.checked_rem(others.len())?])
        };
        let prefers_direct = self.way % TRIES < DIRECT_TRIES;
        (direct.filter(|_| prefers_direct).or_else(through_another)).or(direct)
    }
}

/// One of the paths that are thought to answer. Those in a row are on different rails if they can be.
pub fn nth_path(peer: &Peer, turn: usize) -> Option<PathId> {
    let answering = peer
        .paths
        .iter()
        .filter(|it| it.is_up() || it.liveness.is_answering());
    let mut ids: Vec<_> = answering.map(|path| path.id).collect();
    ids.sort_by_key(|id| (id.vlan, (id.rail ^ id.peer_rail), id.rail));
    ids.get(turn.checked_rem(ids.len())?).copied()
}
