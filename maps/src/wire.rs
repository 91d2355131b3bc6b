//! What Braid puts on the wire besides data: control frames, and the trailer of protected packets.
//!
//! Numbers are little-endian. A later release may add kinds, flags and hello records without a new
//! [`VERSION`]; nodes pass over those that they do not know.

use bytemuck::{Pod, Zeroable};

use crate::{Key, Mac, SipHasher};

pub const VERSION: u8 = 1;
/// IEEE 802's second local experimental ethertype.
pub const ETHERTYPE: u16 = 0x88b6;
/// Where hellos go. A group address, so that plain hosts' NICs filter them out.
pub const ALL_NODES: Mac = Mac::new([0xb7, b'r', b'a', b'i', b'd', 0]);

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ethernet {
    pub destination: Mac,
    pub source: Mac,
    /// In network order.
    pub ethertype: u16,
}

/// The start of every control frame. A hello's records, or a probe's padding, follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    pub ethernet: Ethernet,
    pub version: u8,
    /// One of [`kind`].
    pub kind: u8,
    /// Any of [`flag`].
    pub flags: u16,
    /// The tag that the frame was sent with, which XDP and packet sockets may not see. 0 is none.
    pub vlan: u16,
    pub cluster: u32,
    /// The sender's monotonic clock, which a reply echoes. It is the nonce.
    pub sent_ns: u64,
    /// In a reply, the responder's monotonic clock, which wraps.
    pub received_us: u32,
    /// In a reply, the probe's `epoch`. The clock starts anew at a reboot, so the nonce alone would
    /// let a recorded reply pass again.
    pub probe_epoch: u32,
    /// Segments of data sent on the path before this probe, which a reply echoes.
    pub tx_segments: u32,
    /// In a reply, segments of data received on the path.
    pub rx_segments: u32,
    /// Of the node that sends this frame.
    pub epoch: u32,
    /// The MTU that a padded probe tests, which a reply echoes; or the length of a hello's records.
    pub size: u16,
    /// In a reply, changes whenever `rx_segments` starts anew within an epoch.
    pub generation: u16,
    /// SipHash-2-4 of all that precedes it, or 0 without a key. The MACs and the VLAN name the
    /// path, and the kind names the direction.
    pub tag: u64,
    /// Sent as 0. The receiving kernel notes the time here for its daemon.
    pub arrived_ns: u64,
}

pub mod kind {
    pub const HELLO: u8 = 1;
    pub const PROBE: u8 = 2;
    pub const REPLY: u8 = 3;
    /// From one of a node's rails to another, to see whether they share a broadcast domain.
    pub const BEACON: u8 = 4;
    /// Asks a node for its report, for a view of the whole cluster.
    pub const QUESTION: u8 = 5;
    pub const ANSWER: u8 = 6;
}

pub mod flag {
    /// The probe, or the probe that this reply answers, came from the daemon.
    pub const FROM_DAEMON: u16 = 1;
    /// The responder knows the path, so `rx_segments` holds.
    pub const COUNTED: u16 = 2;
    /// The sender of this hello asks for hellos in return.
    pub const SOLICIT: u16 = 4;
    /// The sender of this hello is removing its dataplane.
    pub const GOODBYE: u16 = 8;
    /// The sender of this probe has reason to doubt its paths, and the receiver should check its own.
    pub const URGENT: u16 = 16;
    /// The probe, or the probe that this reply answers, came [as an IP packet](super::in_ip).
    pub const IN_IP: u16 = 32;
    /// That packet had lost the bytes behind it, as a protected one would lose its trailer.
    pub const TRIMMED: u16 = 64;
}

/// A probe that a switch takes for data. An IPv4 header stands between its ethertype and the rest,
/// and as many bytes as a [`Trailer`] has follow the packet.
pub mod in_ip {
    pub const HEADER: usize = 20;
    /// For experiments (RFC 3692).
    pub const PROTOCOL: u8 = 253;
    /// For documentation (RFC 5737), and so nobody's.
    pub const SOURCE: [u8; 4] = [192, 0, 2, 1];
    pub const DESTINATION: [u8; 4] = [192, 0, 2, 2];
}

impl Control {
    pub const SIZE: usize = size_of::<Self>();
    const SIGNED_WORDS: usize = core::mem::offset_of!(Self, tag) / 8;

    /// The tag that this header has under `key`.
    #[inline(always)]
    pub fn sign(&self, key: &Key) -> u64 {
        let words: &[u64; Self::SIZE / 8] = bytemuck::must_cast_ref(self);
        let mut hasher = SipHasher::new(key);
        for &word in &words[..Self::SIGNED_WORDS] {
            hasher.write(word);
        }
        hasher.finish()
    }
}

/// Follows the IP packet in both copies of a protected packet. The IP stack trims it as padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Trailer {
    pub epoch: u32,
    pub sequence: u32,
    pub magic: u16,
    /// Makes the ones'-complement sum zero, because checksum offload sums to the end of the frame.
    pub balance: u16,
}

impl Trailer {
    pub const SIZE: usize = size_of::<Self>();
    const MAGIC: u16 = ETHERTYPE.to_be();

    #[inline(always)]
    pub fn new(epoch: u32, sequence: u32) -> Self {
        let sum = u64::from(epoch) + u64::from(sequence) + u64::from(Self::MAGIC);
        Self {
            epoch,
            sequence,
            magic: Self::MAGIC,
            balance: !fold(sum),
        }
    }

    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        self.magic == Self::MAGIC && self.balance == Self::new(self.epoch, self.sequence).balance
    }
}

/// Folds a sum of less than 48 bits into a ones'-complement sum of 16.
#[inline(always)]
pub fn fold(sum: u64) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16 & 0xffff) + (sum >> 32);
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}
