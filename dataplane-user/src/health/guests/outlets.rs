//! The sending ends of channels, and the search for guests that have none yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use braid_maps::{Channel, Mac, Pair, Sighting, Station, Tag, limits};

use super::{Changes, Letter, Link, Message, channel};
use crate::health::roster::Roster;
use crate::health::{Moment, TICK};

/// How often a message that wants an answer is sent, and how long each is given.
const TRIES: u8 = 3;
const PATIENCE: Duration = Duration::from_millis(90);
/// A channel in use is offered again this often, which mends whatever a lost message has left.
const RENEWAL: Duration = Duration::from_secs(10);
/// How long an idle pair keeps its channel.
const MEMORY: Duration = Duration::from_mins(5);
/// The same while room is short, and for a pair that has none.
const SHORT_MEMORY: Duration = Duration::from_millis(5 * Sighting::TALK_MS as u64);
/// A number rests this long, so that no frame with its old meaning is still under way.
const REST: Duration = Duration::from_secs(2);
/// Most MACs that nobody has are plain hosts, so the pauses in a search grow to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Outlets {
    /// The pairs that are in use, with or without a channel.
    pairs: BTreeMap<Pair, Outlet>,
    searches: BTreeMap<Station, Search>,
    peers: BTreeMap<Mac, Numbers>,
    /// Oldest first.
    resting: Vec<(Moment, Mac, Link)>,
    /// Nothing in `pairs` is due before the first, and nothing in `searches` before the second.
    due: Moment,
    search_due: Moment,
    full_at: Option<Moment>,
}

struct Outlet {
    used: Moment,
    end: Option<End>,
}

/// The far end of a channel, which may be a mere offer.
#[derive(Clone, Copy)]
struct End {
    peer: Mac,
    number: u16,
    /// When the peer last accepted it.
    accepted: Option<Moment>,
    question: Option<Question>,
}

#[derive(Clone, Copy)]
struct Question {
    is_check: bool,
    tries: u8,
    due: Moment,
}

#[derive(Default)]
struct Search {
    pause: Duration,
    due: Moment,
}

/// The numbers of the channels to one peer.
#[derive(Default)]
struct Numbers {
    epoch: u32,
    highest: u16,
    free: BTreeSet<u16>,
}

impl Question {
    fn new(now: Moment, is_check: bool) -> Self {
        Self {
            is_check,
            tries: 0,
            due: now,
        }
    }
}

impl End {
    fn link(&self, pair: Pair) -> Link {
        let number = self.number;
        Link { number, pair }
    }

    /// Asks if that is due. Tells whether the channel is to go on.
    fn ask(&mut self, now: Moment, pair: Pair, changes: &mut Changes) -> bool {
        let link = self.link(pair);
        let Some(question) = self.question.as_mut().filter(|it| now >= it.due) else {
            return true;
        };
        if question.tries == TRIES {
            // A peer whose daemon has stopped answers nothing, and still has its end.
            let is_renewal = self.accepted.is_some() && !question.is_check;
            (self.question, self.accepted) = (None, self.accepted.map(|_| now));
            return is_renewal;
        }
        (question.tries, question.due) = (question.tries + 1, now + PATIENCE);
        let message = match question.is_check {
            true => Message::Check(link),
            false => Message::Offer(link),
        };
        changes.tell(self.peer, message);
        true
    }
}

impl Outlets {
    pub fn adopt(&mut self, now: Moment, pair: Pair, channel: Channel, epoch: u32) {
        let (peer, number) = (channel.peer().mac(), channel.number());
        let numbers = self.peers.entry(peer).or_default();
        numbers.free.extend(numbers.highest + 1..number);
        numbers.free.remove(&number);
        (numbers.epoch, numbers.highest) = (epoch, numbers.highest.max(number));
        let end = Some(End {
            peer,
            number,
            accepted: Some(now),
            question: Some(Question::new(now, false)),
        });
        self.pairs.insert(pair, Outlet { used: now, end });
    }

    pub fn note_use(&mut self, now: Moment, pair: Pair) {
        if self.pairs.len() >= limits::CHANNELS && !self.pairs.contains_key(&pair) {
            self.full_at = Some(now);
            return;
        }
        let (used, end) = (now, None);
        let outlet = self.pairs.entry(pair).or_insert(Outlet { used, end });
        outlet.used = now;
        match &mut outlet.end {
            None => self.start_search(pair.to()),
            Some(end) if end.accepted.is_some_and(|at| now - at >= RENEWAL) => {
                end.question.get_or_insert(Question::new(now, false));
                self.due = now;
            }
            Some(_) => {}
        }
    }

    fn start_search(&mut self, station: Station) {
        let search = self.searches.entry(station).or_default();
        self.search_due = self.search_due.min(search.due);
    }

    pub fn doubt(&mut self, now: Moment, pair: Pair) {
        if let Some(end) = self.pairs.get_mut(&pair).and_then(|it| it.end.as_mut())
            && end.question.is_none_or(|question| !question.is_check)
        {
            end.question = Some(Question::new(now, true));
            self.due = now;
        }
    }

    fn pairs_to(&self, station: Station) -> impl Iterator<Item = (&Pair, &Outlet)> {
        let first = Pair {
            destination: station.mac,
            source: Mac::default(),
            tag: Tag::NONE,
        };
        let from_there = self.pairs.range(first..);
        from_there
            .take_while(move |(pair, _)| pair.destination == station.mac)
            .filter(move |(pair, _)| pair.to() == station)
    }

    /// Takes a peer's word that it has a guest. Only news of a move ends a channel to another.
    pub fn find(
        &mut self,
        now: Moment,
        station: Station,
        letter: Letter,
        has_moved: bool,
        changes: &mut Changes,
    ) {
        let is_wrong = |end: End| has_moved && end.peer != letter.peer;
        let wanting = self.pairs_to(station);
        let wanting = wanting.filter(|(_, outlet)| outlet.end.is_none_or(is_wrong));
        for pair in Vec::from_iter(wanting.map(|(&pair, _)| pair)) {
            self.close(now, pair, changes);
            let numbers = self.peers.entry(letter.peer).or_insert_with(|| Numbers {
                epoch: letter.epoch,
                ..Numbers::default()
            });
            let Some(number) = numbers.free.pop_first().or(numbers.highest.checked_add(1)) else {
                return;
            };
            numbers.highest = numbers.highest.max(number);
            let mut end = End {
                peer: letter.peer,
                number,
                accepted: None,
                question: Some(Question::new(now, false)),
            };
            end.ask(now, pair, changes);
            self.pairs.entry(pair).and_modify(|it| it.end = Some(end));
            self.due = self.due.min(now + PATIENCE);
        }
    }

    fn end_of(&mut self, letter: Letter, link: Link) -> Option<&mut End> {
        let end = self.pairs.get_mut(&link.pair)?.end.as_mut();
        end.filter(|end| (end.peer, end.number) == (letter.peer, link.number))
    }

    pub fn open(&mut self, now: Moment, letter: Letter, link: Link, changes: &mut Changes) {
        let Some(end) = self.end_of(letter, link) else {
            return;
        };
        if end.question.take().is_some() && end.accepted.replace(now).is_none() {
            let channel = channel(letter.peer, link);
            changes.tables.channels.insert(link.pair, Some(channel));
            self.searches.remove(&link.pair.to());
        }
    }

    pub fn refused(&mut self, now: Moment, letter: Letter, link: Link, changes: &mut Changes) {
        if self.end_of(letter, link).is_some() {
            self.close(now, link.pair, changes);
        }
    }

    /// Lets a pair's frames keep their MACs, and seeks their destination anew.
    fn close(&mut self, now: Moment, pair: Pair, changes: &mut Changes) {
        if let Some(end) = self.pairs.get_mut(&pair).and_then(|it| it.end.take()) {
            changes.tables.channels.insert(pair, None);
            self.resting.push((now + REST, end.peer, end.link(pair)));
            self.start_search(pair.to());
        }
    }

    pub fn tick(&mut self, now: Moment, roster: &Roster, changes: &mut Changes) {
        let rested = self.resting.partition_point(|&(until, ..)| now >= until);
        for (_, peer, link) in self.resting.drain(..rested) {
            changes.tell(peer, Message::Close(link));
            (self.peers.entry(peer)).and_modify(|it| it.free.extend([link.number]));
        }
        // A peer that has started anew knows no channel. One that cannot be reached may be dead,
        // and its guests started elsewhere.
        let is_lost = |&peer: &Mac, numbers: &mut Numbers| {
            (roster.get(peer)).is_none_or(|it| it.epoch != numbers.epoch || !it.is_reachable())
        };
        let lost = BTreeSet::from_iter(self.peers.extract_if(.., is_lost).map(|(peer, _)| peer));
        if now < self.due && lost.is_empty() {
            return;
        }

        let is_crowded = self.pairs.len() > limits::CHANNELS / 4;
        let is_idle = |outlet: &Outlet| {
            let is_kept = outlet.end.is_some() && !is_crowded;
            now - outlet.used > if is_kept { MEMORY } else { SHORT_MEMORY }
        };
        let (mut ended, mut idle) = (Vec::new(), Vec::new());
        self.due = now + Duration::from_secs(1);
        for (&pair, outlet) in &mut self.pairs {
            idle.extend(is_idle(outlet).then_some(pair));
            if let Some(end) = &mut outlet.end {
                let goes_on = !lost.contains(&end.peer) && end.ask(now, pair, changes);
                ended.extend((!goes_on).then_some(pair));
                self.due = (end.question).map_or(self.due, |it| it.due.min(self.due));
            }
        }
        for &pair in ended.iter().chain(&idle) {
            self.close(now, pair, changes);
        }
        for pair in idle {
            self.pairs.remove(&pair);
        }
        self.resting.retain(|(_, peer, _)| !lost.contains(peer));
    }

    pub fn is_seeking(&self, now: Moment) -> bool {
        now >= self.search_due
    }

    /// The guests that are to be sought now.
    pub fn seek(&mut self, now: Moment, most: usize) -> Vec<Station> {
        let mut searches = std::mem::take(&mut self.searches);
        let mut sought = Vec::new();
        searches.retain(|&station, search| {
            if now < search.due || sought.len() == most {
                return true;
            }
            search.pause = (search.pause * 2).clamp(TICK * 4, LONGEST_PAUSE);
            search.due = now + search.pause;
            let is_wanted = self.pairs_to(station).any(|(_, it)| it.end.is_none());
            sought.extend(is_wanted.then_some(station));
            self.pairs_to(station).any(|(_, outlet)| !outlet.is_open())
        });
        let dues = searches.values().map(|search| search.due);
        (self.search_due, self.searches) = (dues.min().unwrap_or(Moment::NEVER), searches);
        sought
    }

    /// Has every search ask once more, for a peer that could not hear it.
    pub fn seek_again(&mut self) {
        (self.searches.values_mut()).for_each(|search| search.due = Moment::default());
        self.search_due = Moment::default();
    }

    /// The pairs whose frames take a channel, with the peer at its end.
    pub fn opened(&self) -> impl Iterator<Item = (Pair, Mac)> {
        let open = self.pairs.iter().filter(|(_, outlet)| outlet.is_open());
        open.filter_map(|(&pair, outlet)| Some((pair, outlet.end?.peer)))
    }

    pub fn was_full(&self, now: Moment) -> bool {
        self.full_at.is_some_and(|at| now - at < SHORT_MEMORY)
    }

    pub fn bytes(&self) -> usize {
        self.pairs.len() * size_of::<(Pair, Outlet)>()
            + self.searches.len() * size_of::<(Station, Search)>()
    }
}

impl Outlet {
    fn is_open(&self) -> bool {
        self.end.is_some_and(|end| end.accepted.is_some())
    }
}
