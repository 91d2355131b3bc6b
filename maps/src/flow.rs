//! State that the kernel programs keep for themselves, about flows and single packets.

use bytemuck::{Pod, Zeroable};

use crate::BLOCK;

/// A flow as its receiver sees it. IPv6 addresses are folded into 32 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FlowKey {
    pub source: u32,
    pub destination: u32,
    pub source_port: u16,
    pub destination_port: u16,
}

/// How far an incoming TCP stream has come on each path. Positions are sequence numbers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    /// By the path's slot, modulo their number.
    pub tracks: [Track; BLOCK],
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
    /// Recent losses that came soon after the one before, less the needless retransmissions.
    pub lossy: u32,
}

/// The latest run of contiguous bytes on one path.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Track {
    pub start: u32,
    pub end: u32,
    pub seen_us: u32,
}

/// The protected packets lately received from one peer, by sequence number modulo their count.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    /// The sender's epoch in the high half and the sequence number in the low half.
    pub seen: [u64; 128],
}

impl Window {
    /// A copy this far behind is taken for a sender that started anew, and not for a straggler.
    pub const FURTHEST_BEHIND: u32 = 1 << 16;
}

/// The ports of the datagram that this CPU last fragmented, which its later fragments lack.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Fragment {
    pub id: u32,
    pub flow: FlowKey,
}
