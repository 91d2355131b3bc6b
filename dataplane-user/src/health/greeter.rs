//! The hellos that this node sends, by which peers find it and switches learn where it is.

use std::collections::BTreeMap;
use std::time::Duration;

use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Mac, VlanId, limits};

use super::roster::Roster;
use super::{Frame, Hello, Local, LocalRail, Moment, Peer, Periods};
use crate::forwarding::PathId;

/// A change is told this many times, in case a frame is lost.
const ANNOUNCEMENTS: u8 = 3;
const ANNOUNCEMENT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Greeter {
    next: Moment,
    announcements: u8,
    /// Whether the next hello to all asks for hellos in return.
    solicits: bool,
    owed: BTreeMap<Mac, Debt>,
}

/// A hello that one peer is owed.
#[derive(Debug)]
struct Debt {
    due: Moment,
    /// Whether it asks for the peer's in return.
    solicits: bool,
}

impl Greeter {
    /// Has all nodes told of a change at once.
    pub fn announce(&mut self, now: Moment, solicits: bool) {
        (self.next, self.announcements) = (now, ANNOUNCEMENTS);
        self.solicits |= solicits;
    }

    pub fn owe(&mut self, peer: Mac, due: Moment, solicits: bool) {
        let debt = self.owed.entry(peer).or_insert(Debt { due, solicits });
        debt.due = debt.due.min(due);
        debt.solicits |= solicits;
    }

    /// The hellos to all nodes, if they are due.
    pub fn broadcasts(&mut self, now: Moment, local: &Local, periods: &Periods) -> Vec<Frame> {
        if now < self.next {
            return Vec::new();
        }
        self.announcements = self.announcements.saturating_sub(1);
        self.next = now
            + if self.announcements > 0 {
                ANNOUNCEMENT_PAUSE
            } else {
                periods.hello
            };
        to_all(local, flags(std::mem::take(&mut self.solicits)))
    }

    /// The hellos to single peers that are due, on each path by which the peer has reached us.
    pub fn answers(&mut self, now: Moment, local: &Local, roster: &Roster) -> Vec<Frame> {
        let mut frames = Vec::new();
        let is_due = |&mac: &Mac, debt: &mut Debt| now >= debt.due || roster.get(mac).is_none();
        for (mac, debt) in self.owed.extract_if(.., is_due) {
            let own = local.hello();
            for path in roster.get(mac).into_iter().flat_map(|peer| &peer.paths) {
                let rail = local.rail(path.id.rail).filter(|rail| rail.has_carrier());
                frames.extend(rail.map(|rail| Frame {
                    to: mac.with_rail(path.id.peer_rail),
                    ..frame(&own, rail, path.id.vlan, flags(debt.solicits))
                }));
            }
        }
        frames
    }
}

/// Tells the peers that the dataplane is going, so that they treat this node as a plain host.
pub fn goodbyes(local: &Local) -> Vec<Frame> {
    to_all(local, flag::GOODBYE)
}

/// The bytes of one round of hellos on a rail.
pub fn cost(local: &Local, rail: &LocalRail) -> usize {
    frame(&local.hello(), rail, None, 0).cost() * rail.vlans.len()
}

fn flags(solicits: bool) -> u16 {
    u16::from(solicits) * flag::SOLICIT
}

fn to_all(local: &Local, flags: u16) -> Vec<Frame> {
    let (own, rails) = (local.hello(), local.rails.iter());
    rails.flat_map(|rail| on_rail(&own, rail, flags)).collect()
}

/// A hello to all nodes in each of a rail's VLANs, if it has carrier.
pub fn on_rail(own: &Hello, rail: &LocalRail, flags: u16) -> Vec<Frame> {
    let vlans = rail.vlans.iter().filter(|_| rail.has_carrier());
    vlans.map(|vlan| frame(own, rail, vlan.id, flags)).collect()
}

/// How many bytes of further records fit into any of our hellos.
pub fn room(local: &Local) -> usize {
    const TAG: usize = size_of::<u64>();
    let own = local.hello();
    let taken = local.rails.iter().map(|rail| own.encode(&rail.vlans).len());
    limits::MIN_MTU as usize - Control::SIZE - TAG - taken.max().unwrap_or(0)
}

/// Hellos that carry further records to all nodes: in each rail's home, and in case that is broken,
/// in the VLAN whose turn it is.
pub fn tell_all(local: &Local, turn: usize, records: &[u8]) -> Vec<Frame> {
    let (own, mut frames) = (local.hello(), Vec::new());
    for rail in local.rails.iter().filter(|rail| rail.has_carrier()) {
        let vlans = rail.vlans.iter().enumerate();
        let chosen = vlans.filter(|&(place, _)| place == 0 || place == turn % rail.vlans.len());
        frames.extend(chosen.map(|(_, vlan)| frame(&own, rail, vlan.id, 0)));
    }
    frames.iter_mut().for_each(|it| it.records.extend(records));
    frames
}

/// Hellos that carry further records to one peer, on two rails if it is reached on two.
pub fn tell(local: &Local, peer: &Peer, records: &[u8]) -> Vec<Frame> {
    let working = peer.paths.iter().filter(|path| path.is_up());
    let mut working = working.map(|path| path.id);
    let first = working.next();
    let second = working.find(|id| first.is_some_and(|first| first.rail != id.rail));
    let own = local.hello();
    let on = |id: PathId| {
        let mut frame = frame(&own, local.rail(id.rail)?, id.vlan, 0);
        frame.to = peer.mac.with_rail(id.peer_rail);
        frame.records.extend(records);
        Some(frame)
    };
    first.into_iter().chain(second).filter_map(on).collect()
}

fn frame(own: &Hello, rail: &LocalRail, vlan: Option<VlanId>, flags: u16) -> Frame {
    Frame {
        rail: rail.info.number,
        vlan,
        to: wire::ALL_NODES,
        kind: kind::HELLO,
        flags,
        records: own.encode(&rail.vlans),
        ..Frame::default()
    }
}
