//! What the kernel programs keep about a peer that is in use. They make these entries at the first
//! packet, and are their only writers. The daemon reads them, and removes those of idle peers.
//!
//! Times are on the monotonic clock. Those of 32 bits wrap, and only their ages are compared.

use bytemuck::{Pod, Zeroable};

use crate::shared::shared;
use crate::{NodeId, Slots};

/// Paths in a block. A [`State`] holds the first block, and the `blocks` map the others.
pub const BLOCK: usize = 4;

// The kernel allocates hash entries from size classes, 64 bytes of its own included.
const _: () = assert!(size_of::<State>() <= 512 - 64);
// All that a packet touches, besides its path, shares one cache line.
const _: () = assert!(core::mem::offset_of!(State, paths) == 64);

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct BlockKey(u64);

impl BlockKey {
    #[inline(always)]
    pub fn new(peer: NodeId, block: usize) -> Self {
        Self(peer.bits() | (block as u64) << NodeId::BITS)
    }
}

shared! {
    pub struct State / LiveState {
        /// The peer's route in the low half, as it was at the [`crate::Globals::revision`] in the
        /// high half. One word, so that no CPU sees one half without the other.
        pub route: u64,
        /// When `silent` and `usable` must be worked out again.
        pub review_ns: u64,
        /// When the latest round of probes began.
        pub round_ns: u64,
        /// The paths that are late with an answer which another path has given, or that lose all data.
        pub silent: Slots,
        /// The paths that carry traffic.
        pub usable: Slots,
        /// The virtual time of striping.
        pub clock: u32,
        /// The striped bytes since a burst last ended a message. It saturates.
        pub run: u32,
        /// The largest of the recent bursts.
        pub burst: u32,
        /// When data last went to the peer.
        pub sent_us: u32,
        /// When the newest probe that any path answered had left.
        pub answered_us: u32,
        /// The next place in the route's ring of turns.
        pub turn: u8,
        /// What has passed since the latest round: one of the constants of [`State`].
        pub used: u8,
        /// Whether a path may have died unseen before the latest round: a constant of [`State`].
        pub doubt: u8,
        /// The frames that went beyond a path's `window`, less one for each ACK since.
        pub full: u8,
        pub paths: [PathState; BLOCK],
        /// How long a burst may take to follow one that overtook it.
        pub patience_us: u32,
        /// When the daemon was last told that the peer is in use.
        pub reported_us: u32,
        /// The peer's epoch, to which the paths' nonces belong.
        pub epoch: u32,
        /// The kernel's hash of the flow that was last striped, by which probes join its queues.
        pub hash: u32,
        /// The shortest round trip among the paths that answer, or 0.
        pub quickest_us: u32,
        /// The sequence number that follows the furthest striped burst.
        pub sent_end: u32,
    }

    pub struct PathState / LivePathState {
        /// The bits of the [`crate::PathKey`] that this is about. The entry starts anew when its
        /// slot goes to another path.
        pub key: u32,
        /// When it started, or 0 if it has not.
        pub generation: u32,
        pub tx_bytes: u64,
        pub tx_segments: u32,
        pub rx_segments: u32,
        /// The virtual time at which the path will have sent what it was given.
        pub finish: u32,
        /// The most segments that may be under way without overflowing the rail's queue, or 0 while
        /// it does not overflow.
        pub window: u16,
        /// Of the peer's count of received segments, as its latest reply gave it.
        pub peer_generation: u16,
        /// When the oldest unanswered probe left, or 0.
        pub waiting_us: u32,
        pub answers: u16,
        /// Replies in a row that told of data of which nothing had arrived.
        pub futile: u8,
        /// For how many more replies the path is skipped because of those.
        pub rest: u8,
        /// Smoothed.
        pub rtt_us: u32,
        /// Smoothed time from our clock at sending to the peer's at arrival. The clocks are
        /// unrelated, so only differences between paths mean anything.
        pub transit_us: u32,
        /// `tx_segments` when the latest answered probe left.
        pub covered: u32,
        /// How many of those the peer had not received.
        pub missing: u32,
        /// The part of the difference between the two ends' counts that is no loss: they start at
        /// different times.
        pub head_start: u32,
        /// Bursts that arrived after later ones of their flow.
        pub reordered: u32,
        /// The newest nonces seen. Older ones are refused if a key is set. The peer's kernel and its daemon do not send
        /// in step, so each has its own.
        pub kernel_probe: u64,
        pub daemon_probe: u64,
        pub reply: u64,
    }
}

impl State {
    pub const UNUSED: u8 = 0;
    /// Data, either way.
    pub const USED: u8 = 1;
    /// A burst, when the next round was due.
    pub const WANTED: u8 = 2;

    pub const NO_DOUBT: u8 = 0;
    /// The peer has asked for the round.
    pub const PEERS_DOUBT: u8 = 1;
    /// The round asks the peer for one of its own.
    pub const OWN_DOUBT: u8 = 2;

    /// Whether a path takes so much longer than the peer's quickest that no queue excuses it: what
    /// waits there would be sent again before it arrived.
    #[inline(always)]
    pub fn is_far_behind(rtt_us: u32, quickest_us: u32) -> bool {
        const TCP_TIMEOUT_US: u64 = 200_000;
        quickest_us != 0 && u64::from(rtt_us) > TCP_TIMEOUT_US + 8 * u64::from(quickest_us)
    }
}
