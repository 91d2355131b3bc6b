//! One node's view of a plan: its ports, the VLANs that lead to each peer, and the cables.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use braid_maps::{Rate, VlanId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::output::json::{self, CableEntry, HostEntry, RouteEntry, TrunkEntry};
use crate::plan::Mode;
use crate::switching::{Numbers, Switching};

/// A host's cable to a switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The host's name for the port, if the cabling file gave one.
    pub name: Option<String>,
    pub switch: String,
    pub speed: Option<Rate>,
    /// The VLANs to carry. Each reaches every host port of this port's fabric.
    pub vlans: Vec<VlanId>,
}

/// The ways from a port of this node to a port of a peer. The peer has the same ones back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route<'a> {
    /// The best ways, all of one length. Never empty.
    pub vlans: &'a [VlanId],
    /// For when the best ones have failed, shortest first.
    pub spare_vlans: &'a [VlanId],
    /// The one of `vlans` to use if this pair of hosts is to use only one.
    pub fixed: VlanId,
}

/// Where a host's cable is plugged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket<'a> {
    /// Its number in [`NodePlan::switching`].
    pub switch: usize,
    /// `None` if the plan has no cables.
    pub port: Option<&'a str>,
}

/// Takes memory in proportion to the hosts, switches and cables, not to their pairs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePlan {
    ports: Vec<Port>,
    /// Every host, this one too, sorted by name.
    hosts: Vec<Host>,
    own_index: usize,
    /// By the numbers of the two switches.
    ways: HashMap<[usize; 2], Ways>,
    switching: Switching,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Host {
    name: Box<str>,
    /// For each port, the number of its switch, and the port there.
    sockets: Box<[(usize, Option<Box<str>>)]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Ways {
    best: Box<[VlanId]>,
    spare: Box<[VlanId]>,
}

/// What the whole plan and a node's own have in common.
#[derive(Deserialize)]
struct Document<'a> {
    node: Option<String>,
    hosts: Vec<HostEntry>,
    #[serde(default)]
    peers: BTreeMap<String, Vec<String>>,
    /// For each host, the switches' ports. The first release wrote neither these nor `trunks`.
    #[serde(default)]
    sockets: BTreeMap<String, Vec<String>>,
    trunks: Option<Vec<TrunkEntry>>,
    /// What the whole plan has in the place of those two.
    cables: Option<Vec<CableEntry>>,
    /// Parsed one at a time, since nearly all of a whole plan's routes are for other nodes.
    #[serde(borrow)]
    routes: Vec<&'a RawValue>,
}

impl NodePlan {
    /// Reads the whole plan, or the one written for `node` alone.
    pub fn from_json(text: &str, node: &str) -> Result<Self> {
        let (mode, text) = json::check_header(text)?;
        ensure!(
            mode == Mode::HostTagged,
            "the plan is switch-tagged, for hosts that run nothing; \
             plan again with --mode host-tagged"
        );
        let document: Document = serde_json::from_str(text).context(json::DAMAGED)?;
        let ports = document.ports_of(node)?;

        let mut attachments = document.peers;
        for host in document.hosts {
            let switches = host.ports.into_iter().map(|port| port.switch);
            attachments.insert(host.name, switches.collect());
        }
        let (mut sockets, mut trunks) = (document.sockets, document.trunks);
        // A host's cables come in the order of its ports.
        for cable in document.cables.into_iter().flatten() {
            let trunks = trunks.get_or_insert_default();
            match [&cable.a, &cable.b].map(|end| attachments.contains_key(end)) {
                [true, false] => sockets.entry(cable.a).or_default().push(cable.b_port),
                [false, true] => sockets.entry(cable.b).or_default().push(cable.a_port),
                [false, false] => trunks.push(cable.into()),
                [true, true] => {}
            }
        }
        let (mut numbers, mut hosts) = (Numbers::default(), Vec::new());
        for (name, switches) in &attachments {
            let mut ports = sockets.remove(name).into_iter().flatten().map(Box::from);
            let switches = switches.iter().map(|switch| numbers.add(switch));
            hosts.push(Host {
                name: name.as_str().into(),
                sockets: switches.map(|switch| (switch, ports.next())).collect(),
            });
        }

        let mut ways = HashMap::new();
        for port in &ports {
            let best = port.vlans.iter().take(1).copied().collect();
            let spare = Box::default();
            let switch = numbers.get(&port.switch).context(json::DAMAGED)?;
            ways.insert([switch; 2], Ways { best, spare });
        }
        for route in document.routes {
            let route: RouteEntry = serde_json::from_str(route.get()).context(json::DAMAGED)?;
            let port = ports.iter().find(|port| port.switch == route.from);
            let ends = numbers.get(&route.from).zip(numbers.get(&route.to));
            if let (Some(port), Some(ends)) = (port, ends) {
                ways.insert(ends.into(), Ways::new(route, port)?);
            }
        }
        Ok(Self {
            own_index: attachments.keys().take_while(|name| *name != node).count(),
            switching: Switching::new(numbers, trunks.as_deref()),
            hosts,
            ports,
            ways,
        })
    }

    pub fn switching(&self) -> &Switching {
        &self.switching
    }

    /// The names of all hosts, this one's too.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(|host| &*host.name)
    }

    /// `None` for an unknown host or port.
    pub fn socket(&self, host: &str, port: usize) -> Option<Socket<'_>> {
        let (switch, port) = self.hosts[self.index_of(host)?].sockets.get(port)?;
        Some(Socket {
            switch: *switch,
            port: port.as_deref(),
        })
    }

    /// This node's ports. Every node numbers them alike.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// How many ports a peer has, if the plan knows it.
    pub fn peer_ports(&self, peer: &str) -> Option<usize> {
        Some(self.hosts[self.index_of(peer)?].sockets.len())
    }

    /// `None` for an unknown peer or port, and for ports on separate fabrics.
    pub fn route(&self, local_port: usize, peer: &str, peer_port: usize) -> Option<Route<'_>> {
        let peer = self.index_of(peer)?;
        let (from, _) = *self.hosts[self.own_index].sockets.get(local_port)?;
        let (to, _) = *self.hosts[peer].sockets.get(peer_port)?;
        let Ways { best, spare } = self.ways.get(&[from, to])?;
        Some(Route {
            vlans: best,
            spare_vlans: spare,
            fixed: best[fixed_choice(self.own_index, peer, best.len())],
        })
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        let found = self.hosts.binary_search_by(|host| (*host.name).cmp(name));
        found.ok()
    }
}

/// Spreads pairs of hosts over `choices`, alike from both ends.
fn fixed_choice(a: usize, b: usize, choices: usize) -> usize {
    // When each host talks to the one a set distance away, the sums go up in twos and would
    // leave half of an even number of choices idle.
    let shift = match choices % 2 {
        0 => a.min(b) / (choices / 2).max(2),
        _ => 0,
    };
    (a + b + shift) % choices
}

impl Document<'_> {
    fn ports_of(&self, node: &str) -> Result<Vec<Port>> {
        let Some(host) = self.hosts.iter().find(|host| host.name == node) else {
            if let Some(owner) = &self.node {
                bail!(
                    "node {node:?} is not in this plan, which is for {owner:?} alone; load its own"
                );
            }
            let names = crate::output::some_of(self.hosts.iter().map(|host| &host.name));
            bail!(
                "node {node:?} is not in the plan (it has {names}); \
                 set `name` in the config, or add the node to the cabling file and plan again"
            );
        };
        ensure!(
            host.ports.iter().all(|port| !port.vlans.is_empty()),
            "{}: a port of {node:?} has no VLANs",
            json::DAMAGED
        );
        Ok(host.ports.clone())
    }
}

impl Ways {
    fn new(route: RouteEntry, port: &Port) -> Result<Self> {
        let mut all = route.vlans.iter().chain(&route.spare_vlans);
        ensure!(
            !route.vlans.is_empty() && all.all(|vlan| port.vlans.contains(vlan)),
            "{}: the route from {:?} to {:?} has no VLANs, or one that the port does not carry",
            json::DAMAGED,
            route.from,
            route.to
        );
        Ok(Self {
            best: route.vlans.into(),
            spare: route.spare_vlans.into(),
        })
    }
}
