//! Traffic between MACs behind two nodes.
//!
//! A frame on a path has no room for its own MACs and tag, so the two daemons agree on a *channel*
//! for each [`Pair`] of them. Its frames go to the peer's rail like any others, and come from an
//! [`Alias`] that tells the peer what to put back. No frame is ever sent to an alias, so no switch
//! need remember one, and none floods.

use bytemuck::{Pod, Zeroable};

use crate::{Alias, Mac, NodeId};

/// The VLAN tag that a frame has at the interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Tag {
    /// In network order, or 0 if there is no tag.
    pub protocol: u16,
    /// The id and the priority.
    pub control: u16,
}

impl Tag {
    pub const NONE: Self = bytemuck::zeroed();
    pub const DOT1Q: u16 = 0x8100_u16.to_be();
    pub const DOT1AD: u16 = 0x88a8_u16.to_be();
    pub const ID: u16 = 0x0fff;
    /// Added to the id of an 802.1ad tag, which names another VLAN than an 802.1Q tag does.
    pub const SERVICE: u16 = 0x1000;

    /// The tag of a lane. 0 is none.
    #[inline(always)]
    pub fn of_lane(vlan: u16) -> Self {
        Self {
            protocol: if vlan == 0 { 0 } else { Self::DOT1Q },
            control: vlan,
        }
    }

    /// The tag of a [`Station::vlan`].
    pub fn of(vlan: u16) -> Self {
        match vlan & Self::SERVICE {
            0 => Self::of_lane(vlan),
            _ => Self {
                protocol: Self::DOT1AD,
                control: vlan & Self::ID,
            },
        }
    }

    /// 0 is untagged.
    #[inline(always)]
    pub fn vlan(self) -> u16 {
        self.control & Self::ID | (u16::from(self.protocol == Self::DOT1AD) * Self::SERVICE)
    }
}

/// A MAC in one of the VLANs that pass through the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Station {
    pub mac: Mac,
    /// As [`Tag::vlan`] gives it.
    pub vlan: u16,
}

/// All that addresses a frame at the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Pair {
    pub destination: Mac,
    pub source: Mac,
    pub tag: Tag,
}

impl Pair {
    #[inline(always)]
    pub fn from(&self) -> Station {
        let (mac, vlan) = (self.source, self.tag.vlan());
        Station { mac, vlan }
    }

    #[inline(always)]
    pub fn to(&self) -> Station {
        let (mac, vlan) = (self.destination, self.tag.vlan());
        Station { mac, vlan }
    }

    #[inline(always)]
    pub fn reversed(&self) -> Self {
        Self {
            destination: self.source,
            source: self.destination,
            tag: self.tag,
        }
    }
}

/// A peer, and one of the channels to it. Number 0 is that of the two nodes' own MACs, which needs
/// no agreement. Every peer's numbers start at 1, so that a node shows the switches few aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Channel(pub u64);

impl Channel {
    #[inline(always)]
    pub fn new(peer: NodeId, number: u16) -> Self {
        Self(peer.bits() | u64::from(number) << NodeId::BITS)
    }

    #[inline(always)]
    pub fn peer(self) -> NodeId {
        NodeId::from_bits(self.0 & ((1 << NodeId::BITS) - 1))
    }

    #[inline(always)]
    pub fn number(self) -> u16 {
        (self.0 >> NodeId::BITS) as u16
    }

    /// The alias of the frames that the peer sends on its channel of this number.
    pub fn alias(self) -> Alias {
        Alias::new(self.peer(), self.number())
    }
}

/// The receiving end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Inlet {
    /// Its peer is the sender.
    pub channel: Channel,
    pub pair: Pair,
}

/// What the programs tell the daemon of guests. Most are repeated for as long as they hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sighting {
    pub pair: Pair,
    /// One of the constants.
    pub kind: u32,
}

impl Sighting {
    /// The source has sent a frame through the interface that kept its MACs.
    pub const GUEST: u32 = 1;
    /// The source was a guest, and has been heard on a rail.
    pub const LEFT: u32 = 2;
    /// The pair is in use.
    pub const TALK: u32 = 3;
    /// The pair has a channel, but an answer has come without one.
    pub const DOUBT: u32 = 4;

    /// How often the first is repeated, in milliseconds.
    pub const GUEST_MS: u32 = 1000;
    /// How often the third is.
    pub const TALK_MS: u32 = 2000;
}
