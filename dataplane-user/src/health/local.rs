//! This node, as far as its peers and paths are concerned.

use std::rc::Rc;
use std::time::Duration;

use braid_maps::{Lane, VlanId};
use braid_plan::NodePlan;

use super::{Codec, Condition, Hello, RailInfo};
use crate::balance::Tuning;
use crate::config::{Pair, Routing};

#[derive(Clone, Default, PartialEq)]
pub struct Local {
    pub codec: Codec,
    pub name: String,
    pub mtu: u16,
    /// The largest burst that the interface takes from TCP.
    pub burst_bytes: u32,
    pub addresses: Vec<std::net::IpAddr>,
    pub rails: Vec<LocalRail>,
    pub probe_interval: Duration,
    pub forget_after: Duration,
    pub max_peers: usize,
    pub plan: Option<Rc<NodePlan>>,
    pub routing: Routing,
    pub pairs: Vec<Pair>,
    /// Whether some rule protects packets.
    pub protects: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalRail {
    pub info: RailInfo,
    /// The first is the rail's home: it carries broadcasts, and plain hosts are sought there.
    pub vlans: Vec<Vlan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vlan {
    /// `None` is untagged.
    pub id: Option<VlanId>,
    pub drained: bool,
}

impl Local {
    pub fn rail(&self, number: u8) -> Option<&LocalRail> {
        self.rails.iter().find(|rail| rail.info.number == number)
    }

    pub fn hello(&self) -> Hello {
        Hello {
            name: self.name.as_str().into(),
            mtu: self.mtu,
            rails: self.rails.iter().map(|rail| rail.info.clone()).collect(),
            addresses: self.addresses.as_slice().into(),
            answers_in_ip: true,
        }
    }

    pub(super) fn tuning(&self) -> Tuning {
        Tuning::new(self.burst_bytes.max(self.mtu.into()))
    }

    /// Whether there may be paths that were not to be had before, so that hellos are worth asking
    /// for.
    pub(super) fn may_reach_more_than(&self, old: &Self) -> bool {
        let has_gained = |rail: &LocalRail| {
            let is_new = |vlan: &Vlan| !old.can_send(rail.info.number, vlan.id);
            rail.has_carrier() && rail.vlans.iter().any(is_new)
        };
        self.rails.iter().any(has_gained)
            || self.pairs != old.pairs
            || self.routing != old.routing
            || self.codec != old.codec
            || self.plan != old.plan
    }

    /// Whether a rail with carrier has this VLAN.
    pub fn can_send(&self, rail: u8, vlan: Option<VlanId>) -> bool {
        self.rail(rail)
            .is_some_and(|rail| rail.has_carrier() && rail.vlan(vlan).is_some())
    }
}

impl LocalRail {
    pub fn has_carrier(&self) -> bool {
        self.info.condition != Condition::NoCarrier
    }

    pub fn vlan(&self, id: Option<VlanId>) -> Option<Vlan> {
        self.vlans.iter().copied().find(|vlan| vlan.id == id)
    }

    pub fn home(&self) -> Option<VlanId> {
        self.vlans.first().and_then(|vlan| vlan.id)
    }

    pub fn lane(&self, vlan: Option<VlanId>) -> Lane {
        Lane::new(self.info.number, vlan)
    }
}
