//! State that the kernel programs keep for themselves, about flows and single packets.

use crate::shared::shared;
use crate::{Slots, limits};

shared! {
    /// A flow as its receiver sees it. IPv6 addresses are folded into 32 bits.
    pub struct FlowKey / LiveFlowKey {
        pub source: u32,
        pub destination: u32,
        pub source_port: u16,
        pub destination_port: u16,
    }

    /// How far an incoming TCP stream has come on each path. Positions are sequence numbers.
    pub struct Flow / LiveFlow {
        /// The paths that have carried some of it in this period, and in the one before.
        pub used: Slots,
        pub used_before: Slots,
        /// When this period began.
        pub period_us: u32,
        /// The end of the furthest burst.
        pub highest: u32,
        /// The end of the burst that came last.
        pub latest: u32,
        /// The end of the furthest short segment.
        pub write_end: u32,
        pub segment_size: u32,
        /// Where the gap that TCP last reported starts, since when, and with which window.
        pub gap: u32,
        pub gap_since_us: u32,
        pub gap_window: u16,
        /// 1 once that gap has been shown to the sender.
        pub gap_shown: u16,
        /// Where the latest real loss was.
        pub loss: u32,
        /// Losses that came soon after the one before and were shown late, less the needless retransmissions.
        pub lossy: u32,
        /// By the path's slot.
        pub tracks: [Track; limits::PATHS],
    }

    /// The latest run of contiguous bytes on one path.
    pub struct Track / LiveTrack {
        pub start: u32,
        pub end: u32,
    }

    /// The protected packets lately received from one peer, by sequence number modulo their count.
    pub struct Window / LiveWindow {
        /// The sender's epoch in the high half and the sequence number in the low half.
        pub seen: [u64; 128],
    }

    /// The ports of the datagram that this CPU last fragmented, which its later fragments lack.
    pub struct Fragment / LiveFragment {
        pub id: u32,
        pub flow: FlowKey,
    }
}

impl Window {
    /// A copy this far behind is taken for a sender that started anew, and not for a straggler.
    pub const FURTHEST_BEHIND: u32 = 1 << 16;

    /// Which counter numbers the packets that we protect for this peer.
    #[inline(always)]
    pub fn counter(peer: crate::NodeId) -> u32 {
        mix(peer.bits()) % limits::SEQUENCES as u32
    }
}

#[inline(always)]
pub fn mix64(value: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = value.wrapping_mul(GOLDEN_RATIO);
    product ^ product >> 32
}

/// A hash in which every bit of `value` counts.
#[inline(always)]
pub fn mix(value: u64) -> u32 {
    mix64(mix64(value)) as u32
}
