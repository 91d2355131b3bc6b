//! What planning one fabric yields, whatever the mode.

use braid_maps::VlanId;

use crate::graph::{Channel, Fabric, Part, Tree};

/// The most VLANs that are best for one pair of switches.
pub const MAX_BEST_VLANS: usize = 16;

/// Where frames go between two host ports, named by their indexes in [`Fabric::accesses`].
pub trait Forwarding {
    /// How many ways share the traffic evenly.
    fn way_count(&self, _fabric: &Fabric, _from: usize, _to: usize) -> usize {
        1
    }

    /// Appends the channels of one of these ways.
    fn trace(&self, fabric: &Fabric, from: usize, to: usize, which: usize, way: &mut Vec<Channel>);
}

/// Spanning tree alone.
impl Forwarding for Tree {
    fn trace(&self, fabric: &Fabric, from: usize, to: usize, _: usize, way: &mut Vec<Channel>) {
        let [from, to] = [from, to].map(|access| fabric.accesses[access].switch);
        self.trace(from, to, way);
    }
}

pub trait Routing: Forwarding {
    /// The best and the spare VLANs from one leaf to another.
    fn vlans(&self, fabric: &Fabric, from: usize, to: usize) -> [Vec<VlanId>; 2];
}

/// The VLAN settings of a switch's port. The lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// The VLAN that untagged frames join. Without one they are dropped.
    pub pvid: Option<VlanId>,
    pub tagged: Vec<VlanId>,
    pub untagged: Vec<VlanId>,
}

impl Membership {
    pub fn vlans(&self) -> impl Iterator<Item = VlanId> {
        self.tagged.iter().chain(&self.untagged).copied()
    }

    pub fn is_idle(&self) -> bool {
        self.vlans().next().is_none()
    }

    pub fn has(&self, vlan: VlanId) -> bool {
        self.tagged.binary_search(&vlan).is_ok() || self.untagged.binary_search(&vlan).is_ok()
    }
}

/// Adds `vlan` to a sorted list, unless it is there.
pub fn add_vlan(list: &mut Vec<VlanId>, vlan: VlanId) {
    if let Err(place) = list.binary_search(&vlan) {
        list.insert(place, vlan);
    }
}

/// Sends one host port's frames, in one VLAN, out of one port.
#[derive(Clone, Copy)]
pub struct StaticEntry {
    pub vlan: VlanId,
    /// An index into [`Fabric::accesses`].
    pub target: u32,
    /// `None` at the target's own switch.
    pub channel: Option<Channel>,
}

pub struct Design {
    pub routing: Box<dyn Routing>,
    /// For the port that sends on each channel.
    pub trunks: Vec<Membership>,
    /// For each of [`Fabric::accesses`].
    pub accesses: Vec<Membership>,
    /// For each switch. Empty where switches learn.
    pub entries: Vec<Vec<StaticEntry>>,
    /// The parts whose failure cuts a pair of leaves although the cabling has another way.
    pub unprotected: Vec<Part>,
    /// The most copies of one broadcast that a host receives.
    pub broadcast_copies: usize,
}
