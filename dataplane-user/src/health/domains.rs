//! Which rails share a broadcast domain, which of them speaks to plain hosts, and where broadcasts
//! go.
//!
//! Rails that hear each other's hellos share a domain, and go on checking that with beacons. When
//! the speaker is cut off it falls out of the domain, and another rail speaks. So plain hosts fail
//! over without being probed. The rail that is cut off sends no broadcasts, or they would arrive
//! twice from its repair until the next beacon.

use std::collections::BTreeMap;

use braid_maps::{Lane, VlanId, limits};

use super::beacons::{self, Beacons, Echo, News};
use super::{Condition, Frame, Local, LocalRail, Moment};

/// A rail that has delivered nothing for so many slow rounds of beacons is quiet.
const ROUNDS_TO_QUIET: u32 = 4;

/// What the kernel needs for frames that keep their MACs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plain {
    /// Every lane, with the one that speaks for it or [`Lane::NONE`].
    pub speakers: BTreeMap<Lane, Lane>,
    pub flood: Vec<Lane>,
    /// Rails that have parted from the others and deliver nothing, or on which a witness has ceased
    /// to answer. No beacon tells when such a rail is cut, so the hosts that were heard on it must be
    /// sought again.
    pub silent: Vec<u8>,
}

/// What other machines show of a rail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    /// Whether it has a path to a peer that is up.
    pub peers: bool,
    /// How many witnesses answer on it.
    pub witnesses: usize,
    pub has_lost_witness: bool,
    pub is_lossy: bool,
}

impl Reach {
    fn extent(self) -> (bool, usize) {
        (self.peers, self.witnesses)
    }

    fn is_any(self) -> bool {
        self.peers || self.witnesses > 0
    }
}

#[derive(Debug, Default)]
pub struct Domains {
    beacons: Beacons,
    /// The rails that spoke last, which keep the job while they are fit for it.
    speakers: Vec<u8>,
    deliveries: [Delivery; limits::RAILS],
}

/// What a rail has handed to the interface.
#[derive(Clone, Copy, Debug, Default)]
struct Delivery {
    bytes: u64,
    latest: Moment,
    is_quiet: bool,
}

impl Domains {
    /// Starts from what an earlier daemon had found, so that a restart moves no MAC.
    pub fn new(speakers: &BTreeMap<Lane, Lane>) -> Self {
        let mut domains = Self::default();
        for (lane, speaker) in speakers
            .iter()
            .filter(|&(_, &speaker)| speaker != Lane::NONE)
        {
            let (rail, speaker) = (lane.rail as u8, speaker.rail as u8);
            for (from, to) in [(rail, speaker), (speaker, rail)] {
                domains.hear(Echo {
                    from,
                    to,
                    vlan: VlanId::new(lane.vlan),
                    ..Echo::default()
                });
            }
            domains.speakers.push(speaker);
        }
        domains
    }

    /// Notes that a frame went from one of our rails to another.
    pub fn hear(&mut self, echo: Echo) -> News {
        match echo.from == echo.to {
            true => News::Nothing,
            false => self.beacons.hear(echo),
        }
    }

    /// Notes how many bytes a rail has delivered to the interface so far. Tells whether they are more.
    pub fn note_delivered(&mut self, now: Moment, rail: u8, bytes: u64) -> bool {
        let delivery = &mut self.deliveries[usize::from(rail)];
        let has_grown = std::mem::replace(&mut delivery.bytes, bytes) != bytes;
        if has_grown {
            delivery.latest = now;
            self.beacons.note_company(rail);
        }
        has_grown
    }

    /// Sends the beacons that are due, quickly if plain hosts have traffic. Tells whether rails have
    /// parted.
    pub fn send_beacons(
        &mut self,
        now: Moment,
        local: &Local,
        has_traffic: bool,
        frames: &mut Vec<Frame>,
    ) -> bool {
        let watched = if has_traffic { &self.speakers[..] } else { &[] };
        self.beacons.tick(now, local, watched, frames)
    }

    pub fn next_beacons(&self) -> Option<Moment> {
        self.beacons.next_round()
    }

    /// Notes which rails are quiet. Tells whether that calls for an election.
    pub fn note_quiet(&mut self, now: Moment, local: &Local) -> bool {
        let patience = beacons::SLOW.max(local.probe_interval) * ROUNDS_TO_QUIET;
        let mut changed = false;
        for delivery in &mut self.deliveries {
            let is_quiet = now - delivery.latest >= patience;
            changed |= std::mem::replace(&mut delivery.is_quiet, is_quiet) != is_quiet;
        }
        changed && (local.rails.iter()).any(|rail| self.has_parted(rail.info.number))
    }

    fn is_quiet(&self, rail: u8) -> bool {
        self.deliveries[usize::from(rail)].is_quiet
    }

    /// Whether a rail has ceased to hear some other.
    fn has_parted(&self, rail: u8) -> bool {
        (self.beacons.senders_to(rail)).any(|(_, link)| link.has_parted())
    }

    /// Chooses the speakers.
    pub fn elect(&mut self, local: &Local, reach: impl Fn(u8) -> Reach) -> Plain {
        let hears = |from, to| self.beacons.hears(from, to);
        // If frames pass one way only, one of the two is broken. Unless others tell which, both speak.
        let joined = |a, b| {
            hears(a, b) && hears(b, a)
                || (hears(a, b) || hears(b, a)) && reach(a).extent() != reach(b).extent()
        };
        let live: Vec<&LocalRail> = local
            .rails
            .iter()
            .filter(|rail| rail.has_carrier())
            .collect();
        let mut domain: [usize; limits::RAILS] = std::array::from_fn(|rail| rail);
        for (a, b) in live
            .iter()
            .flat_map(|a| live.iter().map(|b| (a.info.number, b.info.number)))
            .filter(|&(a, b)| joined(a, b))
        {
            let (kept, merged) = (domain[usize::from(a)], domain[usize::from(b)]);
            domain = domain.map(|id| if id == merged { kept } else { id });
        }

        let speaker = |rail: &LocalRail, vlan| {
            let fitness = |other: &&&LocalRail| {
                let number = other.info.number;
                (
                    reach(number).extent(),
                    other.info.condition == Condition::Up,
                    !reach(number).is_lossy,
                    self.speakers.contains(&number),
                    !self.is_quiet(number),
                    std::cmp::Reverse(number),
                )
            };
            let same_domain = |other: &&&LocalRail| {
                domain[usize::from(other.info.number)] == domain[usize::from(rail.info.number)]
            };
            live.iter()
                .filter(same_domain)
                .filter(|other| other.vlan(vlan).is_some())
                .max_by_key(fitness)
                .map_or(Lane::NONE, |other| other.lane(vlan))
        };
        let lanes = local
            .rails
            .iter()
            .flat_map(|rail| rail.vlans.iter().map(move |vlan| (rail, vlan.id)));
        let speakers = lanes
            .map(|(rail, vlan)| (rail.lane(vlan), speaker(rail, vlan)))
            .collect();
        let working = live
            .iter()
            .filter(|rail| !self.is_cut_off(rail.info.number, local, &reach));
        let mut flood: Vec<Lane> = working.map(|rail| speaker(rail, rail.home())).collect();
        flood.sort();
        flood.dedup();
        // A switch keeps the port on which it heard a MAC last, which must not be a deaf rail's.
        flood.sort_by_key(|lane| !self.has_parted(lane.rail as u8));
        self.speakers = flood.iter().map(|lane| lane.rail as u8).collect();
        let is_silent = |&rail: &u8| {
            self.has_parted(rail) && self.is_quiet(rail) || reach(rail).has_lost_witness
        };
        let rails = local.rails.iter().map(|rail| rail.info.number);
        Plain {
            speakers,
            flood,
            silent: rails.filter(is_silent).collect(),
        }
    }

    /// Whether a rail shows no sign of life, while one that used to share its domain does.
    fn is_cut_off(&self, rail: u8, local: &Local, reach: impl Fn(u8) -> Reach) -> bool {
        let senders = |rail| self.beacons.senders_to(rail);
        let is_alive = |rail| {
            local.rail(rail).is_some_and(LocalRail::has_carrier)
                && (reach(rail).is_any() || senders(rail).any(|(_, link)| link.is_elsewhere()))
        };
        // The other may have failed since, just as this one was repaired.
        let still_works =
            |other| is_alive(other) && (reach(other).is_any() || !self.is_quiet(other));
        !is_alive(rail) && senders(rail).any(|(from, link)| link.has_parted() && still_works(from))
    }
}

impl Plain {
    /// Makes broadcasts reach a peer that has paths on these lanes, if none of them gets any yet.
    pub fn cover(&mut self, lanes: impl Iterator<Item = Lane>) {
        let speakers: Vec<Lane> = lanes
            .filter_map(|lane| self.speakers.get(&lane).copied())
            .filter(|&speaker| speaker != Lane::NONE)
            .collect();
        if self.flood.len() < limits::FLOOD_LANES
            && !speakers.iter().any(|speaker| self.flood.contains(speaker))
        {
            self.flood.extend(speakers.iter().min());
        }
    }
}
