//! The plan as JSON. It is written entry by entry, since a large fabric has millions of routes.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use braid_maps::{Mac, Rate, VlanId};
use serde::{Deserialize, Serialize};

use crate::cabling::{Device, Plug};
use crate::node::Port;
use crate::plan::{Mode, Plan};

const VERSION: u64 = 1;
pub const DAMAGED: &str = "not a plan as `braid plan --json` writes it";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostEntry {
    pub name: String,
    pub ports: Vec<Port>,
}

impl HostEntry {
    /// All that other nodes need to know of a host: its name and each port's switch.
    pub fn attachment(&self) -> (&str, Vec<&str>) {
        (
            &self.name,
            self.ports.iter().map(|port| &*port.switch).collect(),
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SwitchEntry {
    pub name: String,
    pub vlans: Vec<VlanId>,
    pub mac_entries: usize,
    pub ports: Vec<PortEntry>,
    pub static_macs: Vec<MacEntry>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortEntry {
    pub name: String,
    /// The far end of the cable.
    pub to: String,
    pub pvid: Option<VlanId>,
    pub tagged: Vec<VlanId>,
    pub untagged: Vec<VlanId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MacEntry {
    pub vlan: VlanId,
    pub mac: Mac,
    pub port: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CableEntry {
    pub a: String,
    pub a_port: String,
    pub b: String,
    pub b_port: String,
    pub speed: Option<Rate>,
    pub vlans: Vec<VlanId>,
}

/// A cable between switches, in few bytes since every node's plan has them all: a switch and its
/// port, the other switch and its port, and the VLANs.
#[derive(Serialize, Deserialize)]
pub struct TrunkEntry(
    pub String,
    pub String,
    pub String,
    pub String,
    pub Vec<VlanId>,
);

impl From<CableEntry> for TrunkEntry {
    fn from(cable: CableEntry) -> Self {
        Self(cable.a, cable.a_port, cable.b, cable.b_port, cable.vlans)
    }
}

#[derive(Serialize, Deserialize)]
pub struct RouteEntry {
    pub from: String,
    pub to: String,
    pub vlans: Vec<VlanId>,
    pub spare_vlans: Vec<VlanId>,
}

/// Refuses a plan of another version before its other fields can mislead. Returns the mode, and
/// the text without any byte order mark.
pub fn check_header(text: &str) -> Result<(Mode, &str)> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
        #[serde(default)]
        mode: serde_json::Value,
    }

    let text = text.trim_start_matches('\u{feff}');
    let Header { version, mode } = serde_json::from_str(text).context(DAMAGED)?;
    ensure!(
        version == VERSION,
        "the plan has format version {version}, but this braid reads version {VERSION}; \
         upgrade braid, or plan again with this one"
    );
    Ok((Mode::deserialize(mode).context(DAMAGED)?, text))
}

impl Plan {
    /// The whole plan.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        let cabling = &self.cabling;
        let mut json = Object::new(out)?;
        json.field("mode", self.settings.mode)?;
        json.field("assignment", self.settings.assignment)?;
        json.field("vlan_range", self.settings.vlan_range)?;
        json.field("lossless", self.settings.lossless)?;
        json.field("metrics", &self.metrics)?;
        json.field("notes", self.notes())?;
        json.field("changes", &self.changes)?;
        json.list(
            "hosts",
            (0..cabling.hosts().len()).map(|host| self.host_entry(host)),
        )?;
        json.list(
            "switches",
            (0..cabling.switches().len()).map(|s| self.switch_entry(s)),
        )?;
        json.list(
            "cables",
            (0..cabling.cables().len()).map(|c| self.cable_entry(c)),
        )?;
        json.list("routes", self.route_entries(|_| true))?;
        json.end()
    }

    /// What one host needs of the plan.
    pub fn write_node_json(&self, host: usize, out: impl Write) -> io::Result<()> {
        let own = self.host_entry(host);
        let is_own = |switch: &str| own.ports.iter().any(|port| port.switch == switch);
        let mut json = Object::new(out)?;
        json.field("mode", self.settings.mode)?;
        json.field("node", &own.name)?;
        json.list("hosts", [&own])?;
        json.list("routes", self.route_entries(is_own))?;
        json.0.write_all(self.common_json.get_or_init(|| {
            let mut common = Object(Vec::new());
            self.write_common(&mut common).expect("it goes to memory");
            common.0
        }))?;
        json.end()
    }

    /// Where every host is plugged in, and how the switches are joined.
    fn write_common(&self, json: &mut Object<impl Write>) -> io::Result<()> {
        let cabling = &self.cabling;
        let sockets = |host| cabling.uplinks(host).map(Plug::opposite);
        let switches = |host| Vec::from_iter(sockets(host).map(|plug| self.device_at(plug)));
        let ports = |host| Vec::from_iter(sockets(host).map(|plug| &cabling.end(plug).port));
        json.map("peers", cabling.hosts().iter().zip((0..).map(switches)))?;
        json.map("sockets", cabling.hosts().iter().zip((0..).map(ports)))?;
        let is_trunk = |&cable: &usize| {
            let mut ends = cabling.cables()[cable].ends.iter();
            ends.all(|end| matches!(end.device, Device::Switch(_)))
        };
        let trunks = (0..cabling.cables().len()).filter(is_trunk);
        json.list(
            "trunks",
            trunks.map(|cable| TrunkEntry::from(self.cable_entry(cable))),
        )
    }

    fn device_at(&self, plug: Plug) -> &str {
        self.cabling.name(self.cabling.end(plug).device)
    }

    pub(crate) fn host_entry(&self, host: usize) -> HostEntry {
        let port = |plug: Plug| {
            let end = self.cabling.end(plug);
            Port {
                name: end.port_in_file.then(|| end.port.clone()),
                switch: self.device_at(plug.opposite()).to_owned(),
                speed: self.cabling.cables()[plug.cable()].speed,
                vlans: self.membership(plug.opposite()).tagged.clone(),
            }
        };
        HostEntry {
            name: self.cabling.hosts()[host].clone(),
            ports: self.cabling.uplinks(host).map(port).collect(),
        }
    }

    pub(crate) fn switch_entry(&self, switch: usize) -> SwitchEntry {
        let port = |&plug: &Plug| {
            let membership = self.membership(plug).clone();
            PortEntry {
                name: self.cabling.end(plug).port.clone(),
                to: self.cabling.label(plug.opposite()),
                pvid: membership.pvid,
                tagged: membership.tagged,
                untagged: membership.untagged,
            }
        };
        SwitchEntry {
            name: self.cabling.switches()[switch].clone(),
            vlans: self.vlans_of(switch),
            mac_entries: self.table_sizes(switch).1,
            ports: self
                .cabling
                .plugs(Device::Switch(switch))
                .iter()
                .map(port)
                .collect(),
            static_macs: self.static_macs(switch),
        }
    }

    fn static_macs(&self, switch: usize) -> Vec<MacEntry> {
        let Some((index, number)) = self.places[switch] else {
            return Vec::new();
        };
        let (fabric, design) = &self.fabrics[index];
        let entries = design.entries[number].iter().map(|entry| {
            let target = fabric.accesses[entry.target as usize].plug;
            let port = entry.channel.map_or(target, |channel| fabric.plug(channel));
            MacEntry {
                vlan: entry.vlan,
                mac: self
                    .cabling
                    .end(target.opposite())
                    .mac
                    .expect("checked before planning"),
                port: self.cabling.end(port).port.clone(),
            }
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable();
        entries
    }

    fn cable_entry(&self, index: usize) -> CableEntry {
        let cable = &self.cabling.cables()[index];
        let [a, b] = &cable.ends;
        CableEntry {
            a: self.cabling.name(a.device).to_owned(),
            a_port: a.port.clone(),
            b: self.cabling.name(b.device).to_owned(),
            b_port: b.port.clone(),
            speed: cable.speed,
            vlans: self.vlans_on(index),
        }
    }

    /// The routes from the switches whose names are `wanted`.
    pub(crate) fn route_entries(
        &self,
        wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = RouteEntry> {
        let leaves = self
            .fabrics
            .iter()
            .flat_map(|pair| (0..pair.0.leaves).map(move |leaf| (pair, leaf)));
        let sources =
            leaves.filter(move |((fabric, _), leaf)| wanted(self.switch_name(fabric, *leaf)));
        sources.flat_map(move |((fabric, design), from)| {
            (0..fabric.leaves)
                .filter(move |&to| to != from)
                .map(move |to| {
                    let [vlans, spare_vlans] = design.routing.vlans(fabric, from, to);
                    RouteEntry {
                        from: self.switch_name(fabric, from).to_owned(),
                        to: self.switch_name(fabric, to).to_owned(),
                        vlans,
                        spare_vlans,
                    }
                })
        })
    }
}

/// A JSON object with one field or list entry to a line, so that plans compare well with `diff`.
struct Object<W>(W);

impl<W: Write> Object<W> {
    fn new(mut out: W) -> io::Result<Self> {
        write!(out, "{{\"version\": {VERSION}")?;
        Ok(Self(out))
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        write!(self.0, ",\n \"{key}\": ")
    }

    fn field(&mut self, key: &str, value: impl Serialize) -> io::Result<()> {
        self.key(key)?;
        Ok(serde_json::to_writer(&mut self.0, &value)?)
    }

    fn map(
        &mut self,
        key: &str,
        entries: impl Iterator<Item = (impl Serialize, impl Serialize)>,
    ) -> io::Result<()> {
        self.key(key)?;
        let mut serializer = serde_json::Serializer::new(&mut self.0);
        Ok(serde::Serializer::collect_map(&mut serializer, entries)?)
    }

    fn list(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = impl Serialize>,
    ) -> io::Result<()> {
        self.key(key)?;
        self.0.write_all(b"[")?;
        for (index, item) in items.into_iter().enumerate() {
            self.0
                .write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
            serde_json::to_writer(&mut self.0, &item)?;
        }
        self.0.write_all(b"]")
    }

    fn end(mut self) -> io::Result<()> {
        self.0.write_all(b"}\n")
    }
}
