//! What a node is told to do, checked and with defaults filled in.

mod file;
mod keys;
mod schema;
mod setup;
mod source;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use braid_maps::{Mac, Rate, VlanId};
use ipnet::IpNet;
use serde::Deserialize;

pub(crate) use file::read as read_text;
pub use keys::read_keys;
pub use setup::{RailSetup, Setup};
pub use source::{DEFAULT_FILE, Source};
pub(crate) use values::duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub name: String,
    /// Nodes pair only within one cluster.
    pub cluster: String,
    pub addresses: Vec<IpNet>,
    /// At most one for IPv4 and one for IPv6.
    pub gateways: Vec<IpAddr>,
    /// Of the interface. `None` leaves it the node's own, or the one that the operator sets.
    pub mac: Option<Mac>,
    /// `None` follows the smallest MTU among the rails.
    pub mtu: Option<u32>,
    pub key_file: Option<PathBuf>,
    pub plan: Option<PathBuf>,
    pub routing: Routing,
    pub xdp: Xdp,
    /// Whether reordering is hidden from TCP.
    pub hints: bool,
    pub max_peers: u32,
    /// TCP's minimum retransmission timeout towards peers.
    pub rto_min: Duration,
    pub rails: Vec<RailConfig>,
    pub probe: Probe,
    pub rules: Vec<Rule>,
    /// VLANs chosen by hand for single peers.
    pub pairs: Vec<Pair>,
    pub metrics_listen: Option<SocketAddr>,
}

/// How traffic to a peer uses the best VLANs of its route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// Bursts spread over all of them.
    #[default]
    Spread,
    /// One VLAN per pair of nodes, with the others as spares.
    Fixed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Xdp {
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RailConfig {
    pub nic: Nic,
    /// `None` is untagged. Empty means the plan's VLANs, or untagged without a plan.
    pub vlans: Vec<Option<VlanId>>,
    pub speed: Option<Rate>,
    /// The port of the plan that this rail is, where that differs from the device name.
    pub port: Option<String>,
    /// Whether the daemon refuses to start without this NIC, as it does for `--rail`.
    pub required: bool,
}

/// How the config names a NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Nic {
    Device(String),
    /// The permanent address.
    Mac(Mac),
    /// In full and in lower case: `0000:03:00.1`.
    Pci(String),
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(name) | Self::Pci(name) => f.pad(name),
            Self::Mac(mac) => mac.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    /// How often the paths to a peer are probed while traffic flows to it.
    pub interval: Duration,
    /// How long a peer that answers nothing is remembered.
    pub forget_after: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// An IP protocol number.
    pub protocol: Option<u8>,
    /// Source or destination. Empty matches every packet.
    pub ports: Vec<RangeInclusive<u16>>,
    pub dscp: Option<u8>,
    /// Of the IP packet, in bytes.
    pub max_size: Option<u32>,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Stripe,
    Flow,
    Protect,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub peer: String,
    pub vlan: VlanId,
}
