//! Quantities that every part of Braid shares.

use bytemuck::{Pod, Zeroable};

/// An Ethernet address.
// Aligned so that the kernel programs compare and copy it in words, not in bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[cfg_attr(not(feature = "std"), derive(Debug))]
#[repr(C, align(2))]
pub struct Mac {
    pub octets: [u8; 6],
}

impl Mac {
    pub const BROADCAST: Self = Self::new([0xff; 6]);

    pub const fn new(octets: [u8; 6]) -> Self {
        Self { octets }
    }

    /// Whether this is a multicast address or the broadcast address.
    pub const fn is_group(self) -> bool {
        self.octets[0] & 1 != 0
    }
}

/// An 802.1Q VLAN id, from 1 to 4094. "Untagged" is `None` in an `Option<VlanId>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VlanId(core::num::NonZeroU16);

impl VlanId {
    pub const fn new(id: u16) -> Option<Self> {
        match core::num::NonZeroU16::new(id) {
            Some(valid) if id < 4095 => Some(Self(valid)),
            _ => None,
        }
    }

    pub const fn get(self) -> u16 {
        self.0.get()
    }

    /// The form that maps and frames hold, in which 0 is untagged.
    pub fn raw(vlan: Option<Self>) -> u16 {
        vlan.map_or(0, Self::get)
    }
}

/// A link speed or a throughput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(u64);

impl Rate {
    pub const fn from_bps(bits_per_second: u64) -> Self {
        Self(bits_per_second)
    }

    pub const fn from_mbps(megabits_per_second: u64) -> Self {
        Self(megabits_per_second * 1_000_000)
    }

    /// Bits per second.
    pub const fn bps(self) -> u64 {
        self.0
    }
}
