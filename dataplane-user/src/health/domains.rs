//! Which rails share a broadcast domain, which of them speaks to plain hosts, and where broadcasts
//! go.
//!
//! Rails that hear each other's hellos share a domain, and go on checking that with beacons. When
//! the speaker is cut off it falls out of the domain, and another rail speaks. So plain hosts fail
//! over without being probed. The rail that is cut off sends no broadcasts, or they would arrive
//! twice from its repair until the next beacon.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::wire::kind;
use braid_maps::{Lane, VlanId, limits};

use super::{Condition, Frame, Local, LocalRail, Moment};

const BEACON_PERIOD: Duration = Duration::from_millis(100);
const BEACONS_TO_PART: u8 = 4;

/// What the kernel needs for frames that keep their MACs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plain {
    /// Every lane, with the one that speaks for it or [`Lane::NONE`].
    pub speakers: BTreeMap<Lane, Lane>,
    pub flood: Vec<Lane>,
    /// Rails that have parted from the others and deliver nothing. No beacon tells when such a rail
    /// is cut, so the hosts that were heard on it must be sought again.
    pub silent: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Domains {
    /// By sending and receiving rail.
    links: BTreeMap<(u8, u8), Link>,
    /// The rails that spoke last, which keep the job while they are fit for it.
    speakers: Vec<u8>,
    /// The bytes that each rail had delivered when last asked.
    delivered: [u64; limits::RAILS],
    /// The rounds of beacons since each rail last delivered any.
    silences: [u8; limits::RAILS],
    next_beacons: Moment,
}

#[derive(Debug)]
struct Link {
    vlan: Option<VlanId>,
    unheard: u8,
    /// The beacons missed since the receiving rail, having parted, heard somebody else.
    unheard_in_company: Option<u8>,
}

impl Link {
    fn new(vlan: Option<VlanId>, unheard: u8) -> Self {
        Self {
            vlan,
            unheard,
            unheard_in_company: None,
        }
    }

    fn has_parted(&self) -> bool {
        self.unheard >= BEACONS_TO_PART
    }

    /// Whether the receiving rail is known to work, and so to be in another domain.
    fn is_elsewhere(&self) -> bool {
        self.unheard_in_company >= Some(BEACONS_TO_PART)
    }

    /// Counts a beacon as missed until it is heard. Tells whether that changes a verdict.
    fn expect_beacon(&mut self) -> bool {
        let mut changed = false;
        for count in [&mut self.unheard]
            .into_iter()
            .chain(&mut self.unheard_in_company)
        {
            *count = count.saturating_add(1);
            changed |= *count == BEACONS_TO_PART;
        }
        changed
    }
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
            if rail != speaker {
                domains.heard(rail, speaker, VlanId::new(lane.vlan));
                domains.heard(speaker, rail, VlanId::new(lane.vlan));
            }
            domains.speakers.push(speaker);
        }
        domains
    }

    /// Notes that a frame went from one of our rails to another. Tells whether that is news.
    pub fn heard(&mut self, from: u8, to: u8, vlan: Option<VlanId>) -> bool {
        let link = self
            .links
            .entry((from, to))
            .or_insert(Link::new(vlan, BEACONS_TO_PART));
        let is_news = link.has_parted();
        if is_news || link.vlan == vlan {
            *link = Link::new(vlan, 0);
        }
        is_news
    }

    /// Notes how many bytes a rail has delivered to the interface so far.
    pub fn note_delivered(&mut self, rail: u8, bytes: u64) {
        if std::mem::replace(&mut self.delivered[usize::from(rail)], bytes) == bytes {
            return;
        }
        self.silences[usize::from(rail)] = 0;
        for (&(_, to), link) in &mut self.links {
            if to == rail && link.has_parted() {
                link.unheard_in_company.get_or_insert(0);
            }
        }
    }

    /// Sends the beacons that are due. Tells whether an election is due too.
    pub fn tick(&mut self, now: Moment, local: &Local, frames: &mut Vec<Frame>) -> bool {
        if now < self.next_beacons {
            return false;
        }
        self.next_beacons = now + BEACON_PERIOD.max(local.probe_interval);
        self.links
            .retain(|&(from, to), _| local.rail(from).is_some() && local.rail(to).is_some());
        self.silences = self.silences.map(|rounds| rounds.saturating_add(1));
        let mut changed = false;
        for (&(from, to), link) in &mut self.links {
            changed |= link.has_parted() && self.silences[usize::from(to)] <= BEACONS_TO_PART;
            changed |= link.expect_beacon();
            if local.can_send(from, link.vlan) {
                frames.push(Frame {
                    rail: from,
                    vlan: link.vlan,
                    to: local.codec.mac.with_rail(to),
                    kind: kind::BEACON,
                    ..Frame::default()
                });
            }
        }
        changed
    }

    /// Chooses the speakers. `reaches_peers` tells whether a rail has a path that is up.
    pub fn elect(&mut self, local: &Local, reaches_peers: impl Fn(u8) -> bool) -> Plain {
        let hears = |from, to| {
            self.links
                .get(&(from, to))
                .is_some_and(|link| !link.has_parted())
        };
        // If frames pass one way only, one of the two is broken. Unless the peers tell which, both
        // speak.
        let joined = |a, b| {
            hears(a, b) && hears(b, a)
                || (hears(a, b) || hears(b, a)) && reaches_peers(a) != reaches_peers(b)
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
                    reaches_peers(number),
                    other.info.condition == Condition::Up,
                    self.speakers.contains(&number),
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
            .filter(|rail| !self.is_cut_off(rail.info.number, local, &reaches_peers));
        let mut flood: Vec<Lane> = working.map(|rail| speaker(rail, rail.home())).collect();
        flood.sort();
        flood.dedup();
        self.speakers = flood.iter().map(|lane| lane.rail as u8).collect();
        let parted = self
            .links
            .iter()
            .filter(|(_, link)| link.has_parted())
            .map(|(&(_, to), _)| to);
        let silent = parted
            .filter(|&rail| self.silences[usize::from(rail)] >= BEACONS_TO_PART)
            .collect();
        Plain {
            speakers,
            flood,
            silent,
        }
    }

    /// Whether a rail shows no sign of life, while one that used to share its domain does.
    fn is_cut_off(&self, rail: u8, local: &Local, reaches_peers: impl Fn(u8) -> bool) -> bool {
        let into = |rail| self.links.iter().filter(move |&(&(_, to), _)| to == rail);
        let is_alive = |rail| {
            local.rail(rail).is_some_and(LocalRail::has_carrier)
                && (reaches_peers(rail) || into(rail).any(|(_, link)| link.is_elsewhere()))
        };
        // The other may have failed since, just as this one was repaired.
        let still_works = |other: u8| {
            is_alive(other)
                && (reaches_peers(other) || self.silences[usize::from(other)] < BEACONS_TO_PART)
        };
        !is_alive(rail)
            && into(rail).any(|(&(from, _), link)| link.has_parted() && still_works(from))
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
