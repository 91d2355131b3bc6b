//! Events: kept for `braid events`, sent to those who follow them, and logged within bounds.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use tokio::sync::broadcast;

use super::now;
use crate::health::Moment;
use crate::snapshot::{Event, State};

const KEPT: usize = 1000;
/// The log takes this many lines at once, and then one for each `LINE_COST`.
const BURST: u32 = 60;
const LINE_COST: Duration = Duration::from_secs(2);
/// A network manager undoes things one by one. What is repaired within this time makes one event.
const GATHERING: Duration = Duration::from_secs(1);

pub struct History {
    events: VecDeque<Event>,
    followers: broadcast::Sender<Event>,
    /// When the log will have made up for its lines.
    paid_until: Moment,
    silenced: u64,
    /// The failures since the machine was last looked at, and those of the time before. Each is
    /// told once however often it recurs.
    complaints: [BTreeSet<String>; 2],
    /// What has been repaired and not yet told, and when it will be.
    repairs: Option<(BTreeSet<String>, Moment)>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            events: VecDeque::new(),
            followers: broadcast::Sender::new(256),
            paid_until: Moment::default(),
            silenced: 0,
            complaints: Default::default(),
            repairs: None,
        }
    }
}

impl History {
    pub fn sender(&self) -> broadcast::Sender<Event> {
        self.followers.clone()
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.iter().cloned().collect()
    }

    pub fn record(&mut self, mut event: Event) {
        event.time_ms = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as u64;
        if self.silenced > 0 || !self.pay(now()) {
            self.silenced += 1;
        } else if matches!(event.state, Some(State::Up | State::Drained)) {
            tracing::info!("{event}");
        } else {
            tracing::warn!("{event}");
        }
        // It fails when nobody follows.
        let _ = self.followers.send(event.clone());
        if self.events.len() == KEPT {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    pub fn record_all(&mut self, events: Vec<Event>) {
        events.into_iter().for_each(|event| self.record(event));
    }

    pub fn complain(&mut self, error: &anyhow::Error) {
        let cause = format!("{error:#}");
        let [present, earlier] = &mut self.complaints;
        if present.insert(cause.clone()) && !earlier.contains(&cause) {
            self.record(Event {
                cause,
                ..Event::default()
            });
        }
    }

    /// For when all is about to be tried again. What still fails will be complained of anew.
    pub fn forgive(&mut self) {
        self.complaints = [BTreeSet::new(), std::mem::take(&mut self.complaints[0])];
    }

    /// What is failing now.
    pub fn complaints(&self) -> Vec<String> {
        self.complaints[0].iter().cloned().collect()
    }

    pub fn note_repairs(&mut self, what: Vec<String>) {
        if !what.is_empty() {
            let gathering = || (BTreeSet::new(), now() + GATHERING);
            self.repairs.get_or_insert_with(gathering).0.extend(what);
        }
    }

    /// Tells what has been held back.
    pub fn tick(&mut self, now: Moment) {
        if let Some((repairs, _)) = self.repairs.take_if(|(_, due)| now >= *due) {
            self.record(Event {
                cause: format!("repaired {}", Vec::from_iter(repairs).join(", ")),
                ..Event::default()
            });
        }
        // Waits for room for some lines after this one, or the log would hold nothing else.
        if self.silenced > 0 && self.paid_until < now + LINE_COST * (BURST - 5) && self.pay(now) {
            tracing::warn!(
                "{} more events were not logged: see `braid events`",
                std::mem::take(&mut self.silenced)
            );
        }
    }

    fn pay(&mut self, now: Moment) -> bool {
        let has_room = self.paid_until < now + LINE_COST * BURST;
        if has_room {
            self.paid_until = self.paid_until.max(now) + LINE_COST;
        }
        has_room
    }

    pub fn bytes(&self) -> usize {
        let text = |event: &Event| {
            event.cause.len()
                + [&event.peer, &event.rail, &event.peer_rail]
                    .into_iter()
                    .flatten()
                    .map(String::len)
                    .sum::<usize>()
        };
        self.events.capacity() * size_of::<Event>() + self.events.iter().map(text).sum::<usize>()
    }
}
