//! What the kernel programs know about their own node and its links.

use bytemuck::{Pod, Zeroable};

use crate::shared::shared;
use crate::{Key, Mac, Shared, VlanId, Word, limits};

/// The one entry of the `settings` map. Only the daemon writes it.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub layout_version: u32,
    /// Of the interface.
    pub ifindex: u32,
    /// Of the interface.
    pub mac: Mac,
    pub mtu: u16,
    pub cluster: u32,
    /// Drawn when the maps are made, so that peers can tell when counters and clocks start anew.
    pub epoch: u32,
    /// Until when, on the monotonic clock, the daemon's verdicts hold. A path that a dead daemon
    /// left marked down must be able to return.
    pub lease_ns: u64,
    pub probe_interval_us: u32,
    /// What the programs may do to TCP: any of the constants.
    pub hints: u8,
    pub key_count: u8,
    pub rule_count: u8,
    pub flood_count: u8,
    /// The first signs, and both verify.
    pub keys: [Key; 2],
    pub rails: [Rail; limits::RAILS],
    /// Where a broadcast is sent.
    pub flood: [Lane; limits::FLOOD_LANES],
    pub rules: [Rule; limits::RULES],
    /// How many of `flood`, from the first on, have a rail each. A tagged frame goes to those.
    pub flood_rails: u16,
    /// What the interface wants besides its own and its guests' frames: any of the constants.
    pub wants: u16,
    /// 1 if rounds are so rare that a path which falls silent starts one for every peer.
    pub alarms: u16,
    /// The rails, a bit for each, whose broadcasts are refused since they go round a loop.
    pub storms: u16,
}

impl Settings {
    pub const HIDE_GAPS: u8 = 1;
    pub const REFUSE_COPIES: u8 = 2;

    /// As a bridge's port does.
    pub const ANY_MAC: u16 = 1;
    /// Likewise, and as the parent of a VLAN device does.
    pub const ANY_VLAN: u16 = 2;
}

/// For whom an entry of the `addresses` map keeps ARP requests and broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(u8);

impl Owner {
    pub const INTERFACE: Self = Self(1);

    #[inline(always)]
    pub const fn rail(number: u8) -> Self {
        Self(number + 2)
    }
}

/// The one entry of the `globals` map, which the code that loads the programs writes.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Globals {
    /// Changes after every change of the `peers` map.
    pub revision: u32,
    /// The index of the other end of the interface, or 0 if the interface is an ifb.
    pub twin: u32,
    /// The time, for programs that were loaded with their clock stopped.
    pub clock_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rail {
    /// 0 while there is no such rail.
    pub ifindex: u32,
    /// This rail's own place in the table.
    pub number: u8,
    pub flags: u8,
    /// The VLAN in which it seeks plain hosts, or 0.
    pub home: u16,
}

impl Rail {
    /// The NIC has an IPv4 address of its own, and so a use for broadcasts.
    pub const HAS_ADDRESS: u8 = 1;
    /// The driver can send from XDP.
    pub const XDP_SENDS: u8 = 2;
}

/// One VLAN on one rail. The `lanes` map has an entry for each of the node's lanes, which gives
/// the lane that speaks to plain hosts for all those that share a broadcast domain with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Lane {
    pub rail: u16,
    /// 0 is untagged.
    pub vlan: u16,
}

impl Lane {
    /// No lane at all.
    pub const NONE: Self = Self {
        rail: 0xffff,
        vlan: 0,
    };
    /// Behind the interface, as a bridged guest is.
    pub const LOCAL: Self = Self {
        rail: 0xfffe,
        vlan: 0,
    };

    pub fn new(rail: u8, vlan: Option<VlanId>) -> Self {
        Self {
            rail: rail.into(),
            vlan: VlanId::raw(vlan),
        }
    }
}

// SAFETY: a `Word` is transparent.
unsafe impl Shared for Lane {
    type Live = Word<Self>;
}

shared! {
    /// What the kernel has learned about a source MAC that is not a rail's.
    pub struct Host / LiveHost {
        /// The lane on which its broadcasts are accepted in the low half, and the millisecond of the
        /// latest one in the high half. One word, so that CPUs can race for it.
        pub elected: u64,
        /// Where its unicast frames last came from.
        pub lane: Lane,
        /// When the daemon was last told of it, or 0.
        pub reported_ms: u32,
        /// Since when it has been heard with its own MAC and in no channel, or 0.
        pub astray_ms: u32,
        pub reserved: u32,
    }
}

/// One `[[rule]]`, or one of its port ranges.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub max_size: u32,
    pub first_port: u16,
    pub last_port: u16,
    /// An IP protocol number, or [`Self::ANY`].
    pub protocol: u16,
    /// Or [`Self::ANY`].
    pub dscp: u16,
    /// A [`Mode`].
    pub mode: u32,
}

impl Rule {
    pub const ANY: u16 = 0xffff;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Stripe,
    Flow,
    Protect,
}
