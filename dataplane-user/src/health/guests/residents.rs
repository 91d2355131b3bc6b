//! This node's own guests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use braid_maps::{Sighting, Station, VlanId, limits};

use crate::health::{Local, Moment};

/// A guest that is silent for this long is forgotten, as by a switch.
const MEMORY: Duration = Duration::from_mins(5);
/// The same while room is short.
const SHORT_MEMORY: Duration = Duration::from_secs(30);
/// Covers the pause between the kernel's reports of a guest that goes on sending.
const JUST_NOW: Duration = Duration::from_millis(Sighting::GUEST_MS as u64 * 3 / 2);
/// How long a warning outlives its cause.
const WARNING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Residents {
    guests: BTreeMap<Station, Resident>,
    /// Those that the other nodes have yet to be told of.
    arrivals: BTreeSet<Station>,
    /// Those that the kernel has yet to forget.
    departed: BTreeSet<Station>,
    next_ageing: Moment,
    full_at: Option<Moment>,
    /// The latest guest that was refused for its VLAN.
    collision: Option<(Moment, Station)>,
}

#[derive(Default)]
struct Resident {
    /// When it last sent anything, or a peer last wanted a channel to it.
    active: Moment,
    /// When it last sent a frame that kept its MACs.
    spoke: Moment,
}

fn is_the_node(local: &Local, station: Station) -> bool {
    station.mac == local.codec.mac && station.vlan == 0
}

impl Residents {
    pub fn adopt(&mut self, now: Moment, local: &Local, stations: BTreeSet<Station>) {
        for station in stations {
            self.admit(now, local, station, true);
        }
        self.arrivals.clear();
    }

    pub fn has(&self, local: &Local, station: Station) -> bool {
        is_the_node(local, station) || self.guests.contains_key(&station)
    }

    pub fn has_just_spoken(&self, now: Moment, local: &Local, station: Station) -> bool {
        let is_recent = |guest: &Resident| now - guest.spoke < JUST_NOW;
        is_the_node(local, station) || self.guests.get(&station).is_some_and(is_recent)
    }

    /// Notes a sender, and tells whether it may have channels.
    pub fn admit(&mut self, now: Moment, local: &Local, station: Station, is_plain: bool) -> bool {
        if is_the_node(local, station) || station.mac.is_group() {
            return !station.mac.is_group();
        }
        if let vlan @ Some(_) = VlanId::new(station.vlan)
            && local.rails.iter().any(|rail| rail.vlan(vlan).is_some())
        {
            self.collision = Some((now, station));
            return false;
        }
        if !self.guests.contains_key(&station) {
            if self.guests.len() >= limits::GUESTS {
                self.full_at = Some(now);
                return false;
            }
            self.arrivals.insert(station);
        }
        let guest = self.guests.entry(station).or_default();
        guest.active = now;
        if is_plain {
            guest.spoke = now;
        }
        true
    }

    /// Keeps a guest that only receives.
    pub fn note_wanted(&mut self, now: Moment, station: Station) {
        self.guests
            .entry(station)
            .and_modify(|guest| guest.active = now);
    }

    /// Tells whether it was a guest.
    pub fn remove(&mut self, station: Station) -> bool {
        let was_guest = self.guests.remove(&station).is_some();
        self.arrivals.remove(&station);
        self.departed.extend(was_guest.then_some(station));
        was_guest
    }

    pub fn take_departed(&mut self) -> BTreeSet<Station> {
        std::mem::take(&mut self.departed)
    }

    pub fn age(&mut self, now: Moment) {
        if now < self.next_ageing {
            return;
        }
        self.next_ageing = now + Duration::from_secs(1);
        let is_crowded = self.guests.len() > limits::GUESTS * 3 / 4;
        let memory = if is_crowded { SHORT_MEMORY } else { MEMORY };
        self.guests.retain(|_, guest| now - guest.active < memory);
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Each is given once.
    pub fn arrivals(&mut self) -> impl Iterator<Item = Station> {
        std::iter::from_fn(|| self.arrivals.pop_first())
    }

    pub fn all(&self) -> impl Iterator<Item = Station> {
        self.guests.keys().copied()
    }

    pub fn warnings(&self, now: Moment) -> impl Iterator<Item = String> + use<> {
        let full = self.full_at.filter(|&at| now - at < WARNING).map(|_| {
            format!(
                "the limit of {} guests is reached: further ones use one rail, as plain hosts do",
                limits::GUESTS
            )
        });
        let collision = self.collision.filter(|&(at, _)| now - at < WARNING);
        full.into_iter()
            .chain(collision.map(|(_, Station { mac, vlan })| {
                format!(
                    "{mac} sends in VLAN {vlan}, which the rails use for paths, so its frames are \
                     dropped: give it another VLAN"
                )
            }))
    }

    pub fn bytes(&self) -> usize {
        self.guests.len() * size_of::<(Station, Resident)>()
    }
}
