//! What comes out of the state machines.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU16;

use braid_maps::{Drop, Mac};

use super::survey::Mail;
use super::witnesses::Question;
use super::{Frame, GuestTables, Plain};
use crate::forwarding::Forwarding;
use crate::snapshot::Event;

/// All that follows from one input. Carrying it out takes no further question to the network.
#[derive(Debug, Default)]
#[must_use]
pub struct Actions {
    /// How to reach the peers for which that may have changed. `None` is a peer no longer.
    pub peers: BTreeMap<Mac, Option<Forwarding>>,
    /// The host routes that have changed. `None` removes one.
    pub routes: BTreeMap<IpAddr, Option<PeerRoute>>,
    /// Whether to forget on which lanes plain hosts were heard.
    pub forgets_hosts: bool,
    pub plain: Option<Plain>,
    pub guests: GuestTables,
    pub frames: Vec<Frame>,
    pub questions: Vec<Question>,
    pub events: Vec<Event>,
    /// The reason for each frame that was refused.
    pub refusals: Vec<Drop>,
    /// The frames that are for the [`Surveyor`](super::Surveyor).
    pub mail: Vec<Mail>,
}

/// What a host route to one of a peer's addresses takes from its paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerRoute {
    /// That of the paths in use, if it is less than the interface's.
    pub mtu: Option<NonZeroU16>,
}

/// What the owners note while they handle one input. The network makes [`Actions`] of it at the
/// end, so it does not matter which of them came first.
#[derive(Default)]
pub(super) struct Notes {
    /// Peers whose checks may be due, or whose paths may have changed their standing.
    pub to_review: BTreeSet<Mac>,
    /// Peers whose forwarding may have changed.
    pub to_write: BTreeSet<Mac>,
    /// Those that were peers and are no longer.
    pub gone: BTreeSet<Mac>,
    /// Addresses that some peer no longer has.
    pub withdrawn: BTreeSet<IpAddr>,
    /// Whether a path has changed its standing, or a peer has gone.
    pub reach_changed: bool,
    pub frames: Vec<Frame>,
    pub questions: Vec<Question>,
    pub events: Vec<Event>,
    pub refusals: Vec<Drop>,
    pub mail: Vec<Mail>,
}

impl Notes {
    pub fn touch(&mut self, peer: Mac, has_changed: bool) {
        self.to_review.insert(peer);
        self.to_write.extend(has_changed.then_some(peer));
    }
}
