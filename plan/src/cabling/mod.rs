//! Hosts, switches and the cables between them, as a cabling file gives them.

mod diff;
mod dot;
mod import;
pub(crate) mod names;

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use braid_maps::{Mac, ParseError, Rate};

pub use self::diff::{Difference, Wiring};
pub use self::import::{Import, Imported};
use self::names::{matcher, natural};

/// The largest cabling file.
pub const MAX_FILE_BYTES: usize = 16 << 20;
pub(crate) const MAX_CABLES: usize = 200_000;
pub(crate) const MAX_SWITCHES: usize = 4096;
/// As many as a node can have rails.
pub(crate) const MAX_HOST_PORTS: usize = 8;
const MAX_SWITCH_PORTS: usize = 1024;

/// Globs that override what the file says about its vertices.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub hosts: Vec<String>,
    pub exclude: Vec<String>,
}

/// An index into [`Cabling::hosts`] or [`Cabling::switches`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Device {
    Host(usize),
    Switch(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub device: Device,
    /// Where the file leaves it out, the first free `swpN` of a switch or `ethN` of a host.
    pub port: String,
    pub mac: Option<Mac>,
    pub(crate) port_in_file: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cable {
    pub ends: [End; 2],
    pub speed: Option<Rate>,
    pub(crate) line: usize,
}

/// One end of one cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Plug(pub usize);

impl Plug {
    pub fn new(cable: usize, side: usize) -> Self {
        Self(2 * cable + side)
    }

    pub fn cable(self) -> usize {
        self.0 / 2
    }

    pub fn opposite(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// Everything is sorted by name, so the order of a file's lines changes no plan.
#[derive(Clone, Debug, Default)]
pub struct Cabling {
    hosts: Vec<String>,
    switches: Vec<String>,
    cables: Vec<Cable>,
    plugs: HashMap<Device, Vec<Plug>>,
    pub(crate) ignored: Vec<String>,
}

impl Cabling {
    /// Reads a cabling file. Errors name the line.
    pub fn parse(text: &str, selection: &Selection) -> Result<Self> {
        let graph = dot::parse(text)?;
        let mut cabling = Self::default();
        let devices = cabling.add_devices(&graph, selection)?;
        for edge in &graph.edges {
            if let [Some(&a), Some(&b)] = edge.ends.each_ref().map(|end| devices.get(&*end.vertex))
            {
                cabling.cables.push(cable(edge, [a, b])?);
            }
        }
        cabling.name_ports()?;
        cabling.sort();
        for (name, vertex) in &graph.vertices {
            if let Some(&device) = devices.get(&**name) {
                cabling
                    .check_ports(device)
                    .with_context(|| format!("line {}", vertex.line))?;
            }
        }
        Ok(cabling)
    }

    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    pub fn switches(&self) -> &[String] {
        &self.switches
    }

    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    pub fn name(&self, device: Device) -> &str {
        match device {
            Device::Host(index) => &self.hosts[index],
            Device::Switch(index) => &self.switches[index],
        }
    }

    /// The cables of a device, each with the device's end of it, in the order of its ports.
    pub fn ends_of(&self, device: Device) -> impl Iterator<Item = (&Cable, &End)> {
        let plugs = self.plugs(device).iter();
        plugs.map(|&plug| (&self.cables[plug.cable()], self.end(plug)))
    }

    pub(crate) fn plugs(&self, device: Device) -> &[Plug] {
        self.plugs.get(&device).map_or(&[], Vec::as_slice)
    }

    /// The host's ends of its cables to switches. A plan numbers its ports in this order.
    pub(crate) fn uplinks(&self, host: usize) -> impl Iterator<Item = Plug> {
        let plugs = self.plugs(Device::Host(host)).iter().copied();
        plugs.filter(|plug| matches!(self.end(plug.opposite()).device, Device::Switch(_)))
    }

    pub(crate) fn end(&self, plug: Plug) -> &End {
        &self.cables[plug.cable()].ends[plug.0 % 2]
    }

    /// `device:port`, for messages.
    pub(crate) fn label(&self, plug: Plug) -> String {
        let end = self.end(plug);
        format!("{}:{}", self.name(end.device), end.port)
    }

    /// `device:port -- device:port`, for messages.
    pub(crate) fn cable_label(&self, from: Plug) -> String {
        format!("{} -- {}", self.label(from), self.label(from.opposite()))
    }

    fn add_devices<'a>(
        &mut self,
        graph: &'a dot::Graph,
        selection: &Selection,
    ) -> Result<HashMap<&'a str, Device>> {
        let (is_host, is_excluded) = (matcher(&selection.hosts), matcher(&selection.exclude));
        let mut vertices: Vec<_> = graph.vertices.iter().collect();
        vertices.sort_by(|a, b| natural(a.0, b.0));

        let mut devices = HashMap::new();
        for (name, vertex) in vertices {
            if vertex.is_ignored() || is_excluded(name) {
                self.ignored.push(name.clone());
            } else if vertex.is_host() || is_host(name) {
                devices.insert(name.as_str(), Device::Host(self.hosts.len()));
                self.hosts.push(name.clone());
            } else {
                devices.insert(name.as_str(), Device::Switch(self.switches.len()));
                self.switches.push(name.clone());
                ensure!(
                    self.switches.len() <= MAX_SWITCHES,
                    "line {}: more switches than the limit of {MAX_SWITCHES}",
                    vertex.line
                );
            }
        }
        ensure!(
            !self.hosts.is_empty(),
            "no hosts: give them function=\"host\" in the file, or name them with --hosts GLOB"
        );
        Ok(devices)
    }

    /// Refuses a port that two cables use, and names the ports that the file left out.
    fn name_ports(&mut self) -> Result<()> {
        let mut lines = HashMap::new();
        for cable in &self.cables {
            for end in cable.ends.iter().filter(|end| end.port_in_file) {
                if let Some(first) = lines.insert((end.device, end.port.clone()), cable.line) {
                    bail!(
                        "line {}: port {:?}:{:?} is used twice, first on line {first}",
                        cable.line,
                        self.name(end.device),
                        end.port
                    );
                }
            }
        }
        let mut last_numbers = HashMap::new();
        for end in self.cables.iter_mut().flat_map(|cable| &mut cable.ends) {
            let number = last_numbers.entry(end.device).or_insert(0);
            while end.port.is_empty() {
                *number += 1;
                let port = match end.device {
                    Device::Host(_) => format!("eth{number}"),
                    Device::Switch(_) => format!("swp{number}"),
                };
                if !lines.contains_key(&(end.device, port.clone())) {
                    end.port = port;
                }
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        let by_port = |a: &End, b: &End| a.device.cmp(&b.device).then(natural(&a.port, &b.port));
        let first = |cable: &Cable| usize::from(by_port(&cable.ends[0], &cable.ends[1]).is_gt());
        self.cables
            .sort_by(|a, b| by_port(&a.ends[first(a)], &b.ends[first(b)]));
        let mut plugs: Vec<_> = (0..2 * self.cables.len()).map(Plug).collect();
        plugs.sort_by(|&a, &b| by_port(self.end(a), self.end(b)));
        for plug in plugs {
            let device = self.end(plug).device;
            self.plugs.entry(device).or_default().push(plug);
        }
    }

    fn check_ports(&self, device: Device) -> Result<()> {
        let name = self.name(device);
        match device {
            Device::Host(host) => match self.uplinks(host).count() {
                0 => bail!(
                    "host {name:?} is unreachable: it has no cable to a switch; \
                     add one, or leave the host out with --exclude"
                ),
                1..=MAX_HOST_PORTS => {}
                ports => bail!("host {name:?} has {ports} ports; the limit is {MAX_HOST_PORTS}"),
            },
            Device::Switch(_) => ensure!(
                self.plugs(device).len() <= MAX_SWITCH_PORTS,
                "switch {name:?} has more ports than the limit of {MAX_SWITCH_PORTS}"
            ),
        }
        Ok(())
    }
}

fn cable(edge: &dot::Edge, devices: [Device; 2]) -> Result<Cable> {
    let end = |side: usize, key| {
        let port = edge.ends[side].port.clone();
        anyhow::Ok(End {
            device: devices[side],
            port_in_file: port.is_some(),
            port: port.unwrap_or_default(),
            mac: quantity(key, edge.attributes.macs[side].as_ref())?,
        })
    };
    Ok(Cable {
        ends: [end(0, "left_mac")?, end(1, "right_mac")?],
        speed: quantity("speed", edge.attributes.speed.as_ref())?,
        line: edge.line,
    })
}

fn quantity<T: FromStr<Err = ParseError>>(
    key: &str,
    value: Option<&dot::Value>,
) -> Result<Option<T>> {
    // Graphviz writes an empty value for an attribute that only other edges have.
    let given = value.filter(|value| !value.text.is_empty());
    let parse = |dot::Value { text, line }: &_| text.parse().context(format!("line {line}: {key}"));
    given.map(parse).transpose()
}
