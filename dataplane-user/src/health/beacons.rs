//! Beacons: frames from one of the node's rails to another, which show that both work and share a
//! broadcast domain.
//!
//! Each pair has a slow pace. The quick one is for a speaker and one other rail while plain hosts
//! have traffic, and for all pairs as soon as any beacon is overdue. So the steady cost does not grow
//! with the rails. Beacons are counted and not timed, and a paused daemon parts no rails.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::VlanId;
use braid_maps::wire::{Control, kind};

use super::{Frame, Local, Moment};
use crate::forwarding::PathId;

pub const SLOW: Duration = Duration::from_millis(100);
const QUICK: Duration = Duration::from_millis(10);
/// A cable that loses a tenth of its frames loses so many in a row once in ten minutes.
const BEACONS_TO_PART: u8 = 5;

/// A hello or a beacon of our own that has come back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Echo {
    pub from: u8,
    pub to: u8,
    pub vlan: Option<VlanId>,
    /// Of a beacon.
    pub serial: Option<u32>,
    pub transit: Duration,
}

impl Echo {
    /// The "peer's" rail of `id` is one of ours too.
    pub fn new(id: PathId, header: &Control) -> Self {
        Self {
            from: id.peer_rail,
            to: id.rail,
            vlan: id.vlan,
            serial: (header.kind == kind::BEACON).then_some(header.tx_segments),
            transit: Duration::from_nanos(header.arrived_ns.saturating_sub(header.sent_ns)),
        }
    }
}

/// What an echo tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Nothing,
    Joined,
    /// An earlier beacon was lost, and the two rails have not parted over it.
    Loss,
}

#[derive(Debug, Default)]
pub struct Beacons {
    /// By sending and receiving rail.
    links: BTreeMap<(u8, u8), Link>,
    next_round: Moment,
    is_quick: bool,
}

/// One direction between two rails that have heard each other.
#[derive(Debug, Default)]
pub struct Link {
    vlan: Option<VlanId>,
    has_parted: bool,
    unheard: u8,
    /// The beacons missed since the receiving rail, having parted, heard somebody else.
    unheard_in_company: Option<u8>,
    sent_at: Moment,
    sent_serial: u32,
    heard_serial: Option<u32>,
    transit: Duration,
}

impl Link {
    pub fn has_parted(&self) -> bool {
        self.has_parted
    }

    /// Whether the receiving rail is known to work, and so to be in another domain.
    pub fn is_elsewhere(&self) -> bool {
        self.unheard_in_company > Some(BEACONS_TO_PART)
    }

    /// The beacons that are unheard and cannot just be waiting in a queue.
    fn overdue(&self, quick: Duration) -> u8 {
        (self.unheard).saturating_sub(self.transit.div_duration_f32(quick) as u8)
    }

    /// Counts a beacon as missed until it is heard. Tells whether that changes a verdict.
    fn expect_beacon(&mut self, now: Moment, quick: Duration) -> bool {
        let before = (self.has_parted, self.is_elsewhere());
        self.has_parted |= self.overdue(quick) >= BEACONS_TO_PART || self.unheard == u8::MAX;
        self.unheard = self.unheard.saturating_add(1);
        self.unheard_in_company = self.unheard_in_company.map(|it| it.saturating_add(1));
        (self.sent_at, self.sent_serial) = (now, self.sent_serial.wrapping_add(1));
        before != (self.has_parted, self.is_elsewhere())
    }
}

impl Beacons {
    pub fn hear(&mut self, echo: Echo) -> News {
        let link = self.links.entry((echo.from, echo.to)).or_insert(Link {
            has_parted: true,
            ..Link::default()
        });
        if link.vlan != echo.vlan && !link.has_parted {
            return News::Nothing;
        }
        let news = match (link.heard_serial, echo.serial) {
            _ if link.has_parted => News::Joined,
            (Some(last), Some(this)) if this.wrapping_sub(last).cast_signed() > 1 => News::Loss,
            _ => News::Nothing,
        };
        *link = Link {
            vlan: echo.vlan,
            heard_serial: (echo.serial).or(link.heard_serial.filter(|_| !link.has_parted)),
            transit: echo.transit,
            sent_at: link.sent_at,
            sent_serial: link.sent_serial,
            ..Link::default()
        };
        news
    }

    /// Notes that a rail has heard somebody who is not us.
    pub fn note_company(&mut self, rail: u8) {
        for (&(_, to), link) in &mut self.links {
            if to == rail && link.has_parted {
                link.unheard_in_company.get_or_insert(0);
            }
        }
    }

    pub fn hears(&self, from: u8, to: u8) -> bool {
        (self.links.get(&(from, to))).is_some_and(|link| !link.has_parted)
    }

    /// The links into a rail, each with its sender.
    pub fn senders_to(&self, rail: u8) -> impl Iterator<Item = (u8, &Link)> {
        let links = self.links.iter().filter(move |&(&(_, to), _)| to == rail);
        links.map(|(&(from, _), link)| (from, link))
    }

    /// When [`Self::tick`] is next due, if that is sooner than the daemon's own ticks would do.
    pub fn next_round(&self) -> Option<Moment> {
        self.is_quick.then_some(self.next_round)
    }

    /// Sends the beacons that are due. `watched` are the speakers, if plain hosts have traffic. Tells
    /// whether a verdict has changed.
    pub fn tick(
        &mut self,
        now: Moment,
        local: &Local,
        watched: &[u8],
        frames: &mut Vec<Frame>,
    ) -> bool {
        if now < self.next_round {
            return false;
        }
        let [slow, quick] = [SLOW, QUICK].map(|period| period.max(local.probe_interval));
        // The timer is always a little late, which must not add up.
        self.next_round = (self.next_round + quick).max(now + quick * 3 / 4);
        self.links
            .retain(|&(from, to), _| local.rail(from).is_some() && local.rail(to).is_some());
        let pair = |&speaker: &u8| {
            let others = self.senders_to(speaker);
            let others = others.filter(|(other, link)| local.can_send(*other, link.vlan));
            let (other, _) = others.min_by_key(|(_, link)| link.has_parted)?;
            Some([(speaker, other), (other, speaker)])
        };
        let close: Vec<_> = watched.iter().filter_map(pair).flatten().collect();
        let is_alarmed = (self.links.values()).any(|it| !it.has_parted && it.overdue(quick) > 0);
        self.is_quick = is_alarmed || !close.is_empty();

        let mut changed = false;
        for (&(from, to), link) in &mut self.links {
            let is_due = now + quick / 2 >= link.sent_at + slow;
            if !(is_due || is_alarmed || close.contains(&(from, to))) {
                continue;
            }
            changed |= link.expect_beacon(now, quick);
            frames.extend(local.can_send(from, link.vlan).then(|| Frame {
                rail: from,
                vlan: link.vlan,
                to: local.codec.mac.with_rail(to),
                kind: kind::BEACON,
                serial: link.sent_serial,
                ..Frame::default()
            }));
        }
        changed
    }
}
