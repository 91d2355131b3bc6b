//! Plain hosts that are asked on every rail, by ARP or neighbour discovery, whether they are there.
//!
//! Beacons show that frames between two rails are lost, but not by which of them. A third party does.
//! The witnesses are the gateways, whose state status shows too, or for want of one any neighbour.
//! Routers limit the ARP that they answer, and switches shut ports that send 15 requests a second, so
//! these questions stay well below that and never stand in for beacons.

use std::net::IpAddr;
use std::time::Duration;

use braid_maps::{Mac, VlanId, limits};

use super::{Local, LocalRail, Moment, Plain};
use crate::report::text::some_of;
use crate::snapshot::{Event, Gateway, GatewayPath, State};

/// The time between rounds while something is in question, and the least that an answer is given.
const QUICK: Duration = Duration::from_millis(120);
/// So many rounds in a row make a rail down, or up again.
const ROUNDS_TO_TURN: u8 = 4;
/// A rail is lossy if it has missed this many answers more than this many times the best rail's.
const LOSSES_TO_BLAME: u32 = 3;

/// A plain host, as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub address: IpAddr,
    /// That of a VLAN on the interface. Without one it is sought on each rail's first VLAN.
    pub tag: Option<VlanId>,
    pub mac: Option<Mac>,
    pub is_gateway: bool,
    /// How the kernel's own search for it has ended, if one has lately.
    pub is_resolved: Option<bool>,
}

/// A request that is to be sent from a rail's own MAC.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub rail: u8,
    pub vlan: Option<VlanId>,
    pub address: IpAddr,
    pub mac: Mac,
}

#[derive(Debug, Default)]
pub struct Witnesses {
    all: Vec<Witness>,
    /// Whether one that bore on the choice of speakers has gone since the last tick.
    has_changed: bool,
}

#[derive(Debug)]
struct Witness {
    neighbour: Neighbour,
    /// By rail.
    records: [Record; limits::RAILS],
    asked_at: Moment,
    rounds: usize,
    is_prompted: bool,
    /// What the latest event said about it.
    reported: State,
}

/// How a witness answers on one rail.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Whether it has answered in the present round. `None` if it was not asked.
    answer: Option<bool>,
    is_up: bool,
    /// The rounds in a row that have contradicted `is_up`.
    contrary: u8,
    /// `None` where it has never answered, which is no fault: the rail may lead elsewhere.
    answered_at: Option<Moment>,
    /// A bit for each of the latest rounds in which the rail was up, set if the answer was lost.
    losses: u128,
    rounds: u32,
    is_lossy: bool,
}

impl Record {
    fn is_in_question(&self) -> bool {
        self.contrary > 0 || self.answer.is_some_and(|answer| answer != self.is_up)
    }

    fn close_round(&mut self, now: Moment) {
        let Some(has_answered) = self.answer.take() else {
            (self.is_up, self.contrary) = (false, 0);
            return;
        };
        if has_answered && self.answered_at.replace(now).is_none() {
            self.is_up = true;
        }
        if has_answered != self.is_up {
            self.contrary += 1;
            if self.contrary == ROUNDS_TO_TURN {
                (self.is_up, self.contrary) = (has_answered, 0);
            }
            return;
        }
        // Only now is it clear that the misses before were losses, and not the start of a cut.
        let misses = std::mem::take(&mut self.contrary);
        if self.is_up {
            self.losses = (self.losses << misses | ((1 << misses) - 1)) << 1;
            self.rounds = (self.rounds + u32::from(misses) + 1).min(u128::BITS);
        }
    }

    fn loss(&self) -> f64 {
        f64::from(self.losses.count_ones()) / f64::from(self.rounds.max(1))
    }
}

impl Witness {
    fn new(neighbour: Neighbour) -> Self {
        Self {
            neighbour,
            records: [Record::default(); _],
            asked_at: Moment::default(),
            rounds: 0,
            is_prompted: false,
            reported: State::Up,
        }
    }

    fn answers(&self) -> bool {
        self.records.iter().any(|record| record.is_up)
    }

    fn verdicts(&self) -> [(bool, bool); limits::RAILS] {
        self.records.map(|record| (record.is_up, record.is_lossy))
    }

    fn close_round(&mut self, now: Moment, local: &Local) {
        for record in &mut self.records {
            record.close_round(now);
            if (record.answered_at).is_some_and(|then| now - then > local.forget_after) {
                *record = Record::default();
            }
        }
        // What the witness itself fails to answer, it does on all rails alike.
        let working = self.records.iter().filter(|record| record.is_up);
        let least = working.map(|record| record.losses.count_ones()).min();
        for record in &mut self.records {
            let bar = |least| match record.is_lossy {
                true => least + 1,
                false => (least + 1) * LOSSES_TO_BLAME,
            };
            record.is_lossy = least.is_some_and(|least| record.losses.count_ones() >= bar(least));
        }
    }

    fn ask(&mut self, now: Moment, local: &Local) -> Vec<Question> {
        (self.asked_at, self.is_prompted) = (now, false);
        let Neighbour { address, tag, .. } = self.neighbour;
        let Some(mac) = self.neighbour.mac else {
            return Vec::new();
        };
        let ask = |rail: &LocalRail| {
            self.records[usize::from(rail.info.number)].answer = Some(false);
            Question {
                rail: rail.info.number,
                vlan: tag.or(rail.home()),
                address,
                mac,
            }
        };
        let live = local.rails.iter().filter(|rail| rail.has_carrier());
        let mut questions: Vec<_> = live.map(ask).collect();
        // A router that limits its answers would always drop those to the last rail.
        self.rounds += 1;
        let first = self.rounds % questions.len().max(1);
        questions.rotate_left(first);
        questions
    }

    fn describe(&self, local: &Local, plain: &Plain) -> Gateway {
        let path = |rail: &LocalRail| {
            let record = &self.records[usize::from(rail.info.number)];
            let lane = rail.lane(rail.home());
            let (state, reason) = match (record.is_up, record.is_lossy) {
                _ if !rail.has_carrier() => (State::Down, Some("no carrier")),
                (false, _) => (State::Down, Some("no reply to probes")),
                (true, true) => (State::Degraded, Some("loses frames")),
                (true, false) => (State::Up, None),
            };
            record.answered_at.map(|_| GatewayPath {
                rail: rail.info.device.to_string(),
                state,
                reason: reason.map(String::from),
                in_use: state != State::Down && plain.flood.contains(&lane),
                loss: record.loss(),
            })
        };
        let paths: Vec<_> = local.rails.iter().filter_map(path).collect();
        let (state, reason) = match self.neighbour.is_resolved {
            _ if !paths.is_empty() => judge(&paths),
            Some(true) => (
                Some(State::Up),
                Some("has answered no probe yet, so its rails are unchecked".into()),
            ),
            Some(false) => (Some(State::Down), Some("its MAC cannot be found".into())),
            None => (None, Some("has not answered yet".into())),
        };
        Gateway {
            address: self.neighbour.address,
            mac: self.neighbour.mac,
            state,
            reason,
            paths,
        }
    }
}

fn judge(paths: &[GatewayPath]) -> (Option<State>, Option<String>) {
    let bad = paths.iter().filter(|path| path.state != State::Up);
    let reasons = bad.filter_map(|it| Some(format!("{} on {}", it.reason.as_ref()?, it.rail)));
    let reason = Some(some_of(reasons)).filter(|text| !text.is_empty());
    let state = match reason {
        None => State::Up,
        Some(_) if paths.iter().all(|path| path.state == State::Down) => State::Down,
        Some(_) => State::Degraded,
    };
    (Some(state), reason)
}

impl Gateway {
    /// Its state in words, for events and warnings.
    fn report(&self) -> Option<(State, String)> {
        let (state, address) = (self.state?, self.address);
        let reason = self.reason.as_ref().filter(|_| state != State::Up);
        let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
        Some((state, format!("gateway {address} is {state}{reason}")))
    }

    pub fn warning(&self) -> Option<String> {
        let (state, words) = self.report()?;
        (state != State::Up).then_some(words)
    }
}

impl Witnesses {
    /// Replaces the witnesses, and keeps what is known of those that stay.
    pub fn follow(&mut self, neighbours: impl IntoIterator<Item = Neighbour>) {
        let mut old = std::mem::take(&mut self.all);
        for mut neighbour in neighbours {
            let key = |it: &Neighbour| (it.address, it.tag);
            let same = old
                .extract_if(.., |it| key(&it.neighbour) == key(&neighbour))
                .next();
            let mut witness = same.unwrap_or_else(|| Witness::new(neighbour));
            // The kernel forgets the MAC of a host that has failed, and we ask on until it is back.
            neighbour.mac = neighbour.mac.or(witness.neighbour.mac);
            neighbour.is_resolved = neighbour.is_resolved.or(witness.neighbour.is_resolved);
            if neighbour.mac != witness.neighbour.mac {
                self.has_changed = true;
                (witness.records, witness.is_prompted) = ([Record::default(); _], true);
            }
            witness.neighbour = neighbour;
            self.all.push(witness);
        }
        self.has_changed |= !old.is_empty();
    }

    /// Those that answer on some rail.
    pub fn answering(&self) -> impl Iterator<Item = &Neighbour> {
        let answering = self.all.iter().filter(|witness| witness.answers());
        answering.map(|witness| &witness.neighbour)
    }

    /// Takes an answer that has come to a rail's own MAC.
    pub fn hear(&mut self, rail: u8, address: IpAddr, mac: Mac) {
        let is_sender = |it: &Neighbour| (it.address, it.mac) == (address, Some(mac));
        for witness in self.all.iter_mut().filter(|it| is_sender(&it.neighbour)) {
            let record = &mut witness.records[usize::from(rail)];
            record.answer = record.answer.map(|_| true);
        }
    }

    /// Brings the next round forward.
    pub(super) fn prompt(&mut self) {
        self.all.iter_mut().for_each(|it| it.is_prompted = true);
    }

    /// Asks those whose turn it is: each once in `period`, and one of them often if some rail
    /// `is_suspect`. Tells whether a verdict has changed.
    pub(super) fn tick(
        &mut self,
        now: Moment,
        local: &Local,
        period: Duration,
        is_suspect: bool,
        questions: &mut Vec<Question>,
    ) -> bool {
        let examined = self.all.iter().position(Witness::answers);
        let mut changed = std::mem::take(&mut self.has_changed);
        for (place, witness) in self.all.iter_mut().enumerate() {
            let is_urgent = witness.is_prompted
                || witness.records.iter().any(Record::is_in_question)
                || is_suspect && examined == Some(place);
            let wait = match is_urgent {
                true => QUICK.max(local.probe_interval),
                false => period,
            };
            if now >= witness.asked_at + wait {
                let before = witness.verdicts();
                witness.close_round(now, local);
                changed |= witness.verdicts() != before;
                questions.extend(witness.ask(now, local));
            }
        }
        changed
    }

    fn records(&self, rail: u8) -> impl Iterator<Item = &Record> {
        self.all
            .iter()
            .map(move |it| &it.records[usize::from(rail)])
    }

    /// How many of them answer on a rail.
    pub(super) fn reached_by(&self, rail: u8) -> usize {
        self.records(rail).filter(|record| record.is_up).count()
    }

    pub(super) fn blame(&self, rail: u8) -> bool {
        self.records(rail).any(|record| record.is_lossy)
    }

    /// Whether one that has answered on a rail no longer does.
    pub(super) fn miss(&self, rail: u8) -> bool {
        (self.records(rail)).any(|record| !record.is_up && record.answered_at.is_some())
    }

    pub(super) fn gateways(&self, local: &Local, plain: &Plain) -> Vec<Gateway> {
        let gateways = self.all.iter().filter(|it| it.neighbour.is_gateway);
        gateways.map(|it| it.describe(local, plain)).collect()
    }

    /// An event for each gateway whose state has changed.
    pub(super) fn changes(&mut self, local: &Local, plain: &Plain) -> Vec<Event> {
        let event = |witness: &mut Witness| {
            let (state, cause) = witness.describe(local, plain).report()?;
            (std::mem::replace(&mut witness.reported, state) != state).then(|| Event {
                cause,
                ..Event::default()
            })
        };
        let gateways = self.all.iter_mut().filter(|it| it.neighbour.is_gateway);
        gateways.filter_map(event).collect()
    }
}
