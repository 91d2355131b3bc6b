//! Guests, and the channels on which their frames take paths.
//!
//! A node that sees two MACs talk seeks the far one among all nodes, and offers a channel to the peer
//! that has it. Until that accepts, and whenever there is doubt, the frames keep their MACs and the
//! switches find the way. So a message that is lost costs speed for a while, and never a frame.

mod inlets;
mod message;
mod outlets;
mod residents;

use std::collections::{BTreeMap, BTreeSet};

use braid_maps::{Alias, Channel, Inlet, Mac, NodeId, Pair, Sighting, Station};

use self::inlets::Inlets;
pub use self::message::{Link, Message};
use self::outlets::Outlets;
use self::residents::Residents;
use super::roster::Roster;
use super::{Frame, Local, Moment, Peer, greeter};
use crate::snapshot;

/// What the maps hold of guests, or with `None` are to hold no longer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestTables {
    pub channels: BTreeMap<Pair, Option<Channel>>,
    pub inlets: BTreeMap<Alias, Option<Inlet>>,
    /// As read, the guests. As written, those that are guests no longer.
    pub stations: BTreeSet<Station>,
}

/// What the parts note while they handle one input.
#[derive(Default)]
struct Changes {
    tables: GuestTables,
    mail: BTreeMap<Mac, Vec<Message>>,
}

impl Changes {
    fn tell(&mut self, peer: Mac, message: Message) {
        self.mail.entry(peer).or_default().push(message);
    }
}

/// The hello that a message came in.
#[derive(Clone, Copy)]
struct Letter {
    peer: Mac,
    epoch: u32,
    nonce: u64,
}

#[derive(Default)]
pub struct Guests {
    residents: Residents,
    outlets: Outlets,
    inlets: Inlets,
    changes: Changes,
    /// How many hellos to all nodes have carried messages.
    broadcasts: usize,
}

impl Guests {
    /// Takes over what an earlier daemon left in the maps.
    pub fn adopt(&mut self, now: Moment, local: &Local, roster: &Roster, tables: &GuestTables) {
        let epoch = |channel: Channel| roster.get(channel.peer().mac()).map_or(0, |it| it.epoch);
        let mut stations = tables.stations.clone();
        for (&pair, channel) in &tables.channels {
            if let &Some(channel) = channel {
                self.outlets.adopt(now, pair, channel, epoch(channel));
                stations.insert(pair.from());
            }
        }
        for inlet in tables.inlets.values().flatten() {
            self.inlets.adopt(inlet, epoch(inlet.channel));
            stations.insert(inlet.pair.to());
        }
        self.residents.adopt(now, local, stations);
    }

    /// Takes the messages of a peer's hello, which has this nonce.
    pub fn hear(&mut self, now: Moment, local: &Local, peer: &Peer, nonce: u64, mail: &[Message]) {
        let letter = Letter {
            peer: peer.mac,
            epoch: peer.epoch,
            nonce,
        };
        for &message in mail {
            match message {
                Message::Seek(station) if self.residents.has(local, station) => {
                    self.changes.tell(peer.mac, Message::Have(station));
                }
                Message::Seek(_) => {}
                Message::Have(station) => {
                    (self.outlets).find(now, station, letter, false, &mut self.changes);
                }
                Message::Arrived(station) => {
                    self.give_up(station);
                    (self.outlets).find(now, station, letter, true, &mut self.changes);
                }
                Message::Offer(link) | Message::Check(link) => {
                    let is_check = matches!(message, Message::Check(_));
                    self.consider(now, local, letter, link, is_check);
                }
                Message::Close(link) => self.inlets.close(letter, link, &mut self.changes),
                Message::Accept(link) => self.outlets.open(now, letter, link, &mut self.changes),
                Message::Refuse(link) => self.outlets.refused(now, letter, link, &mut self.changes),
            }
        }
    }

    fn consider(&mut self, now: Moment, local: &Local, letter: Letter, link: Link, is_check: bool) {
        if self.inlets.has_seen(letter, link) {
            return;
        }
        let station = link.pair.to();
        if is_check && !self.residents.has_just_spoken(now, local, station) {
            // What the peer has heard came from elsewhere.
            self.give_up(station);
        }
        let accepts =
            self.residents.has(local, station) && self.inlets.open(letter, link, &mut self.changes);
        let answer = if accepts {
            self.residents.note_wanted(now, station);
            Message::Accept(link)
        } else {
            Message::Refuse(link)
        };
        self.changes.tell(letter.peer, answer);
        (self.outlets).find(now, link.pair.from(), letter, false, &mut self.changes);
    }

    /// Tells all who send to a guest that it has gone.
    fn give_up(&mut self, station: Station) {
        if self.residents.remove(station) {
            for (peer, link) in self.inlets.to(station) {
                self.changes.tell(peer, Message::Refuse(link));
            }
        }
    }

    /// Takes what the kernel has seen since the last tick, and returns the hellos to all nodes.
    pub fn tick(
        &mut self,
        now: Moment,
        local: &Local,
        roster: &Roster,
        sightings: impl Iterator<Item = Sighting>,
    ) -> Vec<Frame> {
        // A sighting may be older than the news that its guest is elsewhere.
        let departed = self.residents.take_departed();
        for Sighting { pair, kind } in sightings {
            let station = pair.from();
            match kind {
                _ if departed.contains(&station) => {}
                Sighting::GUEST => drop(self.residents.admit(now, local, station, true)),
                Sighting::LEFT => self.give_up(station),
                Sighting::TALK if self.residents.admit(now, local, station, false) => {
                    self.outlets.note_use(now, pair);
                }
                Sighting::DOUBT => self.outlets.doubt(now, pair),
                _ => {}
            }
        }
        self.changes.tables.stations.extend(departed);
        self.residents.age(now);
        self.inlets.follow(roster, &mut self.changes);
        self.outlets.tick(now, roster, &mut self.changes);
        self.broadcast(now, local, roster)
    }

    /// One hello's worth in a tick, however many guests come at once.
    fn broadcast(&mut self, now: Moment, local: &Local, roster: &Roster) -> Vec<Frame> {
        if !self.residents.has_arrivals() && !self.outlets.is_seeking(now) {
            return Vec::new();
        }
        let most = greeter::room(local) / Message::OF_STATION;
        let arrivals = self.residents.arrivals().take(most);
        let mut mail: Vec<_> = arrivals.map(Message::Arrived).collect();
        let sought = self.outlets.seek(now, most - mail.len());
        mail.extend(sought.into_iter().map(Message::Seek));
        if mail.is_empty() || roster.proven().next().is_none() {
            return Vec::new();
        }
        self.broadcasts += 1;
        let records: Vec<u8> = mail.iter().flat_map(Message::encode).collect();
        greeter::tell_all(local, self.broadcasts, &records)
    }

    /// All that has followed from the inputs since the last call.
    pub fn conclude(&mut self, local: &Local, roster: &Roster) -> (GuestTables, Vec<Frame>) {
        let Changes { tables, mail } = std::mem::take(&mut self.changes);
        let mut frames = Vec::new();
        for (peer, mail) in mail {
            for part in mail.chunks(greeter::room(local) / Message::OF_LINK) {
                let records: Vec<u8> = part.iter().flat_map(Message::encode).collect();
                let peer = roster.get(peer).into_iter();
                frames.extend(peer.flat_map(|peer| greeter::tell(local, peer, &records)));
            }
        }
        (tables, frames)
    }

    pub fn note_new_peer(&mut self) {
        self.outlets.seek_again();
    }

    pub fn describe(&self, roster: &Roster) -> Vec<snapshot::Guest> {
        let mut peers = BTreeMap::<Station, BTreeSet<String>>::new();
        for (pair, peer) in self.outlets.opened() {
            let name = roster.get(peer).map(Peer::name);
            peers.entry(pair.from()).or_default().extend(name);
        }
        let describe = |station: Station| snapshot::Guest {
            mac: station.mac,
            vlan: braid_maps::VlanId::new(station.vlan & braid_maps::Tag::ID),
            peers: peers.remove(&station).into_iter().flatten().collect(),
        };
        self.residents.all().map(describe).collect()
    }

    pub fn warnings(&self, now: Moment) -> impl Iterator<Item = String> {
        let full = (self.outlets.was_full(now) || self.inlets.is_full()).then(|| {
            format!(
                "the limit of {} pairs of MACs is reached: further pairs use one rail, as plain \
                 hosts do",
                braid_maps::limits::CHANNELS
            )
        });
        self.residents.warnings(now).chain(full)
    }

    /// With tree nodes that are half full.
    pub fn bytes(&self) -> usize {
        2 * (self.residents.bytes() + self.outlets.bytes() + self.inlets.bytes())
    }
}

fn channel(peer: Mac, link: Link) -> Channel {
    Channel::new(NodeId::of(peer), link.number)
}
