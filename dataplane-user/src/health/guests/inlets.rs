//! The receiving ends of channels.
//!
//! The sender alone says what a number means, and for how long. No timer ends an inlet, since the
//! sender's kernel may go on using it without a daemon.

use std::collections::BTreeMap;

use braid_maps::{Alias, Inlet, Mac, Station, limits};

use super::{Changes, Letter, Link, channel};
use crate::health::roster::Roster;

#[derive(Default)]
pub struct Inlets {
    inlets: BTreeMap<Alias, Entry>,
    /// The epoch of each peer that has any.
    epochs: BTreeMap<Mac, u32>,
}

struct Entry {
    inlet: Inlet,
    /// Of the hello that last confirmed it.
    epoch: u32,
    nonce: u64,
}

impl Entry {
    fn peer(&self) -> Mac {
        self.inlet.channel.peer().mac()
    }
}

impl Inlets {
    pub fn adopt(&mut self, &inlet: &Inlet, epoch: u32) {
        let entry = Entry {
            inlet,
            epoch,
            nonce: 0,
        };
        self.epochs.insert(entry.peer(), epoch);
        self.inlets.insert(inlet.channel.alias(), entry);
    }

    /// Whether the peer has said something later about this number.
    pub fn has_seen(&self, letter: Letter, link: Link) -> bool {
        let entry = self.inlets.get(&channel(letter.peer, link).alias());
        entry.is_some_and(|it| it.epoch == letter.epoch && it.nonce >= letter.nonce)
    }

    /// Tells whether there was room, and no other channel has the alias.
    pub fn open(&mut self, letter: Letter, link: Link, changes: &mut Changes) -> bool {
        let channel = channel(letter.peer, link);
        let (alias, pair) = (channel.alias(), link.pair);
        let old = self.inlets.get(&alias).map(|entry| entry.inlet);
        if old.map_or(self.is_full(), |old| old.channel != channel) {
            return false;
        }
        let inlet = Inlet { channel, pair };
        if old != Some(inlet) {
            changes.tables.inlets.insert(alias, Some(inlet));
        }
        let Letter { epoch, nonce, .. } = letter;
        self.epochs.entry(letter.peer).or_insert(epoch);
        let entry = Entry {
            inlet,
            epoch,
            nonce,
        };
        self.inlets.insert(alias, entry);
        true
    }

    pub fn close(&mut self, letter: Letter, link: Link, changes: &mut Changes) {
        let (channel, pair) = (channel(letter.peer, link), link.pair);
        let entry = self.inlets.get(&channel.alias());
        if entry.is_some_and(|it| it.inlet == Inlet { channel, pair })
            && !self.has_seen(letter, link)
        {
            self.inlets.remove(&channel.alias());
            changes.tables.inlets.insert(channel.alias(), None);
        }
    }

    /// The channels to a guest, with their senders.
    pub fn to(&self, station: Station) -> impl Iterator<Item = (Mac, Link)> {
        let entries = self.inlets.values();
        let entries = entries.filter(move |entry| entry.inlet.pair.to() == station);
        entries.map(|entry| {
            let (number, pair) = (entry.inlet.channel.number(), entry.inlet.pair);
            (entry.peer(), Link { number, pair })
        })
    }

    /// Drops the channels of peers that have gone, or have started anew.
    pub fn follow(&mut self, roster: &Roster, changes: &mut Changes) {
        let is_current = |peer, epoch| roster.get(peer).is_some_and(|it| it.epoch == epoch);
        if (self.epochs.iter()).all(|(&peer, &epoch)| is_current(peer, epoch)) {
            return;
        }
        let is_over = |_: &Alias, entry: &mut Entry| !is_current(entry.peer(), entry.epoch);
        let ended = self.inlets.extract_if(.., is_over);
        (changes.tables.inlets).extend(ended.map(|(alias, _)| (alias, None)));
        let entries = self.inlets.values();
        self.epochs = entries.map(|entry| (entry.peer(), entry.epoch)).collect();
    }

    pub fn is_full(&self) -> bool {
        self.inlets.len() >= limits::CHANNELS
    }

    pub fn bytes(&self) -> usize {
        self.inlets.len() * size_of::<(Alias, Entry)>()
    }
}
