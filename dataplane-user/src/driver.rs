//! What is known of Linux's drivers, from their source in 6.1 and 6.12. `docs/drivers.md` has the
//! same facts for people.

use crate::os::Link;
use crate::os::ethtool::{self, Offload};

/// The driver of a NIC, or the kind of a virtual device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Driver(String);

/// What Braid may ask of a driver, and what many of them cannot do to a running NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Mtu,
    /// Attaching the first XDP program, or detaching the last.
    ToggleXdp,
    ReplaceXdp,
}

/// Something between a NIC and the network that passes only the NIC's own MAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacFilter {
    VirtualFunction,
    Vsphere,
    HyperV,
    /// Any other, which may or may not filter.
    Hypervisor,
    Cloud,
    Macvlan,
    Ipvlan,
}

impl Driver {
    pub fn of(link: &Link) -> Self {
        let name = (link.kind.clone()).or_else(|| Some(ethtool::driver(&link.name)?.name));
        Self(name.unwrap_or_default())
    }

    /// Whether the change can interrupt the NIC's traffic. It can, unless that is known not to be so.
    pub fn resets_for(&self, change: Change) -> bool {
        match self.0.as_str() {
            _ if self.is_software() => false,
            // These swap a pointer.
            "igb" | "ixgbe" | "i40e" | "ice" | "mlx5_core" | "vmxnet3" => {
                change != Change::ReplaceXdp
            }
            // These have no XDP, and say so at once.
            "e1000" | "e1000e" | "r8169" | "r8152" | "ax88179_178a" | "macvlan" | "vlan" => {
                change == Change::Mtu
            }
            _ => true,
        }
    }

    /// These have no link to lose. They build an skb anyway, or give up receive offloads for XDP,
    /// and so run slower with it.
    pub fn is_software(&self) -> bool {
        matches!(self.0.as_str(), "veth" | "virtio_net")
    }

    /// Whether an offload may be off for a reason, so that nobody should be told to turn it on.
    pub fn may_keep_off(&self, offload: Offload) -> bool {
        match self.0.as_str() {
            // Many of these chips then run into transmit timeouts.
            "r8169" => matches!(offload, Offload::ScatterGather | Offload::Tso),
            // It hangs some of these chips, and slows the I219.
            "e1000e" => offload == Offload::Tso,
            // A veth has no hardware. Its GRO is off so that it receives whole bursts, or else its
            // TSO is, so that the other end can merge frames.
            "veth" => matches!(offload, Offload::Gro | Offload::Tso),
            _ => false,
        }
    }

    pub fn mac_filter(&self) -> Option<MacFilter> {
        Some(match self.0.as_str() {
            "igbvf" | "ixgbevf" | "iavf" => MacFilter::VirtualFunction,
            "vmxnet3" => MacFilter::Vsphere,
            "hv_netvsc" => MacFilter::HyperV,
            "virtio_net" | "vif" => MacFilter::Hypervisor,
            "ena" | "gve" | "mana" => MacFilter::Cloud,
            "macvlan" => MacFilter::Macvlan,
            "ipvlan" => MacFilter::Ipvlan,
            _ => return None,
        })
    }
}

/// The largest MTU that a device says it takes, or that the one under it has.
pub fn largest_mtu(link: &Link, links: &[Link]) -> u32 {
    let is_parent = |it: &&Link| Some(it.index) == link.parent && link.twin(links).is_none();
    let parent = (links.iter().find(is_parent)).filter(|it| it.index != link.index);
    // bnxt lowers its limit for as long as it runs XDP.
    let own = Some(link.max_mtu).filter(|&most| most != 0 && link.xdp_program.is_none());
    let limits = own.into_iter().chain(parent.map(|it| it.mtu));
    limits.min().unwrap_or(u32::MAX)
}
