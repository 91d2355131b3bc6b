//! A peer's entries. Its paths are kept in blocks of eight, so that it costs what it uses.
//!
//! The daemon replaces `routes` entries whole. The kernel changes `states` and `nonces` entries in
//! place, and the daemon only makes, reads and removes them. A path keeps its slot for life.
//!
//! The kernel allocates hash entries from size classes, 64 bytes of its own included: the
//! assertions below keep each entry within its class.

use bytemuck::{Pod, Zeroable};

use crate::Mac;

/// Paths in a block.
pub const BLOCK: usize = 8;

const _: () = assert!(size_of::<Route>() <= 192 - 64);
const _: () = assert!(size_of::<State>() <= 512 - 64);
const _: () = assert!(size_of::<Nonces>() <= 256 - 64);

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct BlockKey {
    /// The peer's interface MAC.
    pub peer: Mac,
    pub block: u16,
}

/// A block of paths as the daemon sees them. The counts matter in block 0 only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Route {
    /// One more than the highest slot in use.
    pub slots: u16,
    /// How many paths a striped flow uses.
    pub stripes: u16,
    pub paths: [Path; BLOCK],
    /// The peer's, as its replies have proved it, or 0 if that is not known.
    pub epoch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    /// 0 is untagged.
    pub vlan: u16,
    pub rail: u8,
    pub peer_rail: u8,
    /// This path's own place among the peer's. Were it the loop counter instead, the verifier
    /// would follow everything after a choice once for each slot.
    pub slot: u8,
    /// A [`Rank`], or 0 in a free slot.
    pub rank: u8,
    /// 1 while the daemon holds the path down.
    pub held: u8,
    /// A [`Lag`].
    pub lag: u8,
    /// The inverse of the path's share of striped bytes; the largest share costs
    /// [`Self::UNIT_COST`].
    pub cost: u16,
    /// The same for whole flows. It ignores measurements, since a change moves flows.
    pub flow_cost: u16,
    /// How long [`State::run`] must be, in units of [`Self::RUN_UNIT`], before the path gets
    /// stripes.
    pub least_run: u16,
}

impl Path {
    /// Bytes.
    pub const RUN_UNIT: u32 = 1 << 16;
    pub const UNIT_COST: u16 = 256;
}

/// Traffic takes the first rank that has a live path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Rank {
    Best = 1,
    Spare,
    /// Healthy, but it would slow a flow.
    LeftOut,
    Degraded,
    Drained,
}

/// How a path compares with the quickest of its rank for traffic that is not striped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Lag {
    None,
    /// As near, but over a slower link.
    Narrow,
    Far,
}

/// A block of paths as the kernel sees them. All but `paths` matters in block 0 only.
///
/// Times are on the monotonic clock. Those of 32 bits wrap, and only their ages are compared.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// When the latest round of probes left.
    pub round_ns: u64,
    /// A byte for each rail, whose bits tell which of the last eight bursts it carried.
    pub recent_rails: u64,
    pub recent_peer_rails: u64,
    /// The virtual time of striping: no usable path finishes earlier.
    pub clock: u32,
    /// When the newest probe that any path answered had left.
    pub answered_us: u32,
    /// When the daemon was last told that the peer is in use.
    pub reported_us: u32,
    /// 1 if the latest round ended a silence, during which any path may have died.
    pub wary: u32,
    /// The striped bytes since a burst last ended a message. It saturates.
    pub run: u32,
    pub reserved: u32,
    /// Of the next protected packet.
    pub sequence: u32,
    /// A bit for each slot, modulo 32, whose data has lately had a probe right behind it.
    pub sampled: u32,
    pub paths: [PathState; BLOCK],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PathState {
    pub tx_bytes: u64,
    pub tx_segments: u32,
    pub rx_segments: u32,
    /// The virtual time at which the path will have sent what it was given.
    pub finish: u32,
    /// When the oldest unanswered probe left, or 0.
    pub waiting_us: u32,
    pub answers: u32,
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

/// The newest nonces accepted on a block of paths. Exists only when a key is set.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Nonces {
    pub paths: [PathNonces; BLOCK],
}

/// The peer's kernel and its daemon do not send in step, so each has its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PathNonces {
    pub kernel_probe: u64,
    pub daemon_probe: u64,
    pub reply: u64,
}
