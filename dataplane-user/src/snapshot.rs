//! One view of a running node, which feeds status, health, top, doctor and metrics.
//!
//! These types are the JSON of `braid status --json` and `braid events --json`: add fields with
//! `#[serde(default)]`, and rename none.

use std::collections::BTreeMap;
use std::net::IpAddr;

use braid_maps::{Drop, Drops, Mac, VlanId};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub name: String,
    pub interface: String,
    pub mac: Mac,
    pub mtu: u32,
    /// Whether a key authenticates hellos and probes.
    pub authenticated: bool,
    /// The probe interval in force: longer than configured while the probe budget binds.
    pub probe_interval_us: u64,
    pub rails: Vec<Rail>,
    pub peers: Vec<Peer>,
    /// The plain hosts that carry a default route.
    #[serde(default)]
    pub gateways: Vec<Gateway>,
    /// The MACs behind the interface.
    #[serde(default)]
    pub guests: Vec<Guest>,
    /// Problems that belong to no rail or path, such as a MAC clash or a full peer table.
    pub warnings: Vec<String>,
    /// Frames dropped since the dataplane was loaded, by reason.
    pub drops: BTreeMap<String, u64>,
    /// Other things counted since the dataplane was loaded, such as probes sent.
    pub activity: BTreeMap<String, u64>,
    /// Present when asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
}

impl Snapshot {
    /// The keys of `drops` are text, since a daemon of another release may have other reasons.
    pub fn dropped(&self, reason: Drop) -> u64 {
        let frames = self.drops.get(Drops::NAMES[reason as usize]);
        frames.copied().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Up,
    Degraded,
    Drained,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    pub device: String,
    pub state: State,
    /// Why the rail is not up.
    pub reason: Option<String>,
    pub speed_bps: u64,
    /// Absent while the NIC is.
    pub mtu: Option<u32>,
    /// The derived address under which peers reach this rail.
    pub mac: Mac,
    /// `None` is untagged. The first one carries broadcasts and plain hosts' traffic.
    pub vlans: Vec<Option<VlanId>>,
    /// VLANs on which no peer has been heard, though peers that should use them answer on others.
    #[serde(default)]
    pub unheard_vlans: Vec<VlanId>,
    /// The switch at the far end of its cable, and the port there, as LLDP names them: text from
    /// the network.
    #[serde(default)]
    pub switch: Option<String>,
    #[serde(default)]
    pub switch_port: Option<String>,
    /// How the TC program is attached: `tcx` or `clsact`. Absent while the NIC is.
    pub hook: Option<String>,
    /// `xdp` when the native XDP program runs ahead of the TC program, else `tc`.
    pub mode: String,
    /// Why the mode is not `xdp`.
    pub mode_reason: Option<String>,
    pub tx_bytes: u64,
    pub rx_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    /// As the peer sent it: text from the network, and not unique.
    pub name: String,
    pub mac: Mac,
    /// Up when every path is, down when no path works, otherwise degraded.
    pub state: State,
    /// Why the peer is not up.
    pub reason: Option<String>,
    /// The MTU of the peer's interface.
    pub mtu: u32,
    pub addresses: Vec<IpAddr>,
    /// A switch, or a cable between switches, that all working paths cross, as far as the plan and
    /// LLDP tell.
    #[serde(default)]
    pub shared_part: Option<String>,
    pub paths: Vec<Path>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub rail: String,
    pub vlan: Option<VlanId>,
    /// The device name at the peer: text from the network.
    pub peer_rail: String,
    pub state: State,
    /// Why the path is not up, or why it is up and carries no data.
    pub reason: Option<String>,
    /// The fraction of striped bytes that the path is given.
    pub share: f64,
    /// The rate that the share rests on: first the rails' speeds, then what was measured.
    pub rate_bps: u64,
    pub rtt_us: f64,
    /// How much later than the quickest path this one delivers.
    pub skew_us: f64,
    /// The fraction of frames lost lately, from 0 to 1.
    pub loss: f64,
    pub mtu: u32,
    pub tx_bytes: u64,
    /// Bursts that arrived on this path after later bursts of their flow.
    pub reordered: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gateway {
    pub address: IpAddr,
    /// Absent until the kernel has found it.
    pub mac: Option<Mac>,
    /// Absent until it has been checked.
    pub state: Option<State>,
    /// Why it is not up, or what is unchecked.
    pub reason: Option<String>,
    /// One for each rail on which it has answered lately.
    pub paths: Vec<GatewayPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GatewayPath {
    pub rail: String,
    pub state: State,
    /// Why the path is not up.
    pub reason: Option<String>,
    /// Whether the rail speaks to plain hosts. The others are spares.
    pub in_use: bool,
    /// The fraction of the latest probes that got no answer, from 0 to 1.
    pub loss: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    pub mac: Mac,
    pub vlan: Option<VlanId>,
    /// The peers to which it sends in channels.
    pub peers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub maps: Vec<MemoryPart>,
    pub daemon: Vec<MemoryPart>,
    /// The sum of all parts.
    pub total_bytes: u64,
    /// What the peers cost, kernel and daemon together, divided by their number.
    pub per_peer_bytes: u64,
    /// The daemon's resident set, code and allocator slack included.
    pub resident_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryPart {
    pub name: String,
    /// Spent whatever the number of peers.
    pub fixed_bytes: u64,
    /// Spent on the present peers, and returned when they leave.
    pub peer_bytes: u64,
}

/// A change of state with its cause. The fields that are present name what changed: a rail, a
/// VLAN, a peer, a path (peer and rail), or with none of them the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Milliseconds since the Unix epoch.
    pub time_ms: u64,
    pub peer: Option<String>,
    pub rail: Option<String>,
    pub vlan: Option<VlanId>,
    pub peer_rail: Option<String>,
    /// The new state, if the event changed one.
    pub state: Option<State>,
    pub cause: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Event;
    use crate::report::samples::cluster;

    #[test]
    fn the_manual_lists_every_field() {
        let manual = include_str!("../../docs/commands.md");
        let node = json!(cluster(1, 1, 0));
        for (name, object) in [
            ("node", &node),
            ("rail", &node["rails"][0]),
            ("peer", &node["peers"][0]),
            ("path", &node["peers"][0]["paths"][0]),
            ("event", &json!(Event::default())),
        ] {
            let row = manual
                .lines()
                .find(|it| it.starts_with(&format!("| {name}")));
            for field in object.as_object().unwrap().keys() {
                assert!(row.unwrap().contains(&format!("`{field}`")), "{field}");
            }
        }
    }
}
