//! What the daemon tells the kernel about a peer, and what it reads back. These types say nothing
//! of how the maps are laid out: `datapath` converts them.

use braid_maps::{Lag, Lane, Rank, Rate, VlanId};

/// One way to a peer: a lane, and one of the peer's rails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathId {
    pub rail: u8,
    pub vlan: Option<VlanId>,
    pub peer_rail: u8,
}

impl PathId {
    pub fn lane(self) -> Lane {
        Lane::new(self.rail, self.vlan)
    }

    /// The two rails that it joins.
    pub fn ends(self) -> (u8, u8) {
        (self.rail, self.peer_rail)
    }
}

/// How the kernel is to reach one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forwarding {
    /// The peer's, as its replies have proved it, or 0 if that is not known.
    pub epoch: u32,
    /// Those that have ever been up, in any order.
    pub paths: Vec<PathPlan>,
}

/// The daemon's conclusions about one path. Its two rates count only in proportion to those of the
/// other paths of its rank, and only those proportions need survive in the maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathPlan {
    pub id: PathId,
    /// Its place among the peer's paths, which it keeps for life.
    pub slot: u8,
    pub rank: Rank,
    /// Whether the daemon holds it down.
    pub held: bool,
    pub lag: Lag,
    /// What it is thought to carry, which gives its share of striped bytes.
    pub rate: Rate,
    /// Its nominal speed, which gives its share of whole flows. It ignores measurements, since a
    /// change moves flows.
    pub link: Rate,
    /// Whether a long striped run uses it.
    pub in_use: bool,
    /// Whether it cuts the trailers of protected packets off.
    pub trims: bool,
    /// The bytes that must have been striped since the end of a message before it gets any.
    pub least_run: u32,
}

/// The kernel's counters for one path. Those of fewer than 64 bits wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathReading {
    /// Changes whenever the counters start again. Readings of two generations have no difference
    /// that means anything.
    pub generation: u32,
    pub tx_bytes: u64,
    pub tx_segments: u32,
    pub rx_segments: u32,
    /// Whether a probe is unanswered.
    pub waiting: bool,
    pub answers: u16,
    /// Smoothed.
    pub rtt_us: u32,
    /// Smoothed time from our clock at sending to the peer's at arrival. The clocks are unrelated,
    /// so only differences between paths mean anything.
    pub transit_us: u32,
    /// `tx_segments` when the latest answered probe left.
    pub covered: u32,
    /// How many of those the peer had not received, plus an arbitrary constant.
    pub missing: u32,
    /// Bursts that arrived after later ones of their flow.
    pub reordered: u32,
}
