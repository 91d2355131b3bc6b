//! An earlier plan: what a new one can keep of it.

mod changes;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail};
use braid_maps::VlanId;
use serde::Deserialize;

pub use self::changes::Changes;
use crate::cabling::Cabling;
use crate::graph::Fabric;
use crate::output::json::{self, CableEntry, HostEntry, PortEntry, RouteEntry, SwitchEntry};
use crate::plan::Settings;

/// One switch's best VLANs and spares, by the name of the switch that they lead to.
type RoutesFrom = HashMap<String, [Vec<VlanId>; 2]>;

/// A whole plan, read back from its JSON.
#[derive(Clone, Debug)]
pub struct Previous {
    settings: Settings,
    hosts: Vec<HostEntry>,
    switches: BTreeMap<String, SwitchEntry>,
    cables: Vec<CableEntry>,
    routes: HashMap<String, RoutesFrom>,
}

/// What a previous plan says about one fabric, in that fabric's numbers.
#[derive(Default)]
pub struct Inheritance<'a> {
    /// Each VLAN's surviving links, sorted.
    trees: BTreeMap<VlanId, Vec<usize>>,
    /// For each leaf, its name and its routes.
    routes: Vec<(&'a str, Option<&'a RoutesFrom>)>,
    pvids: Vec<Option<VlanId>>,
    /// Whether the options, the leaves and the links are as they were, so that no VLAN need change.
    pub settled: bool,
}

impl Inheritance<'_> {
    /// The VLANs that are still among `ids`, with their links.
    pub fn trees(&self, ids: &[VlanId]) -> impl Iterator<Item = (VlanId, &[usize])> {
        let trees = self.trees.iter().filter(move |(id, _)| ids.contains(id));
        trees.map(|(&id, links)| (id, &links[..]))
    }

    /// The best VLANs and the spares between two leaves.
    pub fn route(&self, a: usize, b: usize) -> [&[VlanId]; 2] {
        let route = self
            .routes
            .get(a)
            .and_then(|(_, routes)| (*routes)?.get(self.routes[b].0));
        route.map_or([&[]; 2], |[best, spare]| [best, spare])
    }

    pub fn pvid(&self, access: usize) -> Option<VlanId> {
        *self.pvids.get(access)?
    }
}

impl Previous {
    /// Reads what [`crate::Plan::write_json`] wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Owner {
            node: Option<String>,
        }
        #[derive(Deserialize)]
        struct Document {
            #[serde(flatten)]
            settings: Settings,
            hosts: Vec<HostEntry>,
            switches: Vec<SwitchEntry>,
            cables: Vec<CableEntry>,
            routes: Vec<RouteEntry>,
        }

        let (_, text) = json::check_header(text)?;
        if let Ok(Owner { node: Some(node) }) = serde_json::from_str(text) {
            bail!("this plan is for node {node:?} alone; give the whole plan.json");
        }
        let document: Document = serde_json::from_str(text).context(json::DAMAGED)?;
        let mut routes: HashMap<_, HashMap<_, _>> = HashMap::new();
        for route in document.routes {
            let vlans = [route.vlans, route.spare_vlans];
            routes
                .entry(route.from)
                .or_default()
                .insert(route.to, vlans);
        }
        let switches = document.switches.into_iter();
        Ok(Self {
            settings: document.settings,
            hosts: document.hosts,
            switches: switches
                .map(|switch| (switch.name.clone(), switch))
                .collect(),
            cables: document.cables,
            routes,
        })
    }

    pub(crate) fn bequeath<'a>(
        &'a self,
        cabling: &'a Cabling,
        fabric: &Fabric,
        settings: Settings,
    ) -> Inheritance<'a> {
        if self.settings.assignment != settings.assignment {
            return Inheritance::default();
        }
        let name = |switch: usize| cabling.switches()[fabric.switches[switch]].as_str();
        let (old_cables, all_survive) = self.match_links(cabling, fabric);
        let mut trees: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (link, cable) in old_cables.iter().enumerate() {
            for &vlan in cable.iter().flat_map(|cable| &cable.vlans) {
                trees.entry(vlan).or_default().push(link);
            }
        }
        let routes: Vec<_> = (0..fabric.leaves)
            .map(name)
            .map(|leaf| (leaf, self.routes.get(leaf)))
            .collect();
        let same_leaves =
            (routes.iter()).all(|(_, routes)| routes.map_or(0, HashMap::len) == fabric.leaves - 1);
        let pvids = fabric.accesses.iter().map(|access| {
            self.port(name(access.switch), &cabling.end(access.plug).port)?
                .pvid
        });
        Inheritance {
            trees,
            routes,
            pvids: pvids.collect(),
            settled: self.settings == settings
                && same_leaves
                && all_survive
                && old_cables.iter().all(Option::is_some),
        }
    }

    /// Finds each link's old cable, even if it has moved to other ports of the same switches.
    /// Also tells whether all cables that carried a VLAN from these switches to others survive.
    fn match_links(&self, cabling: &Cabling, fabric: &Fabric) -> (Vec<Option<&CableEntry>>, bool) {
        let sorted = |mut names: [&'_ str; 2]| {
            names.sort_unstable();
            names.map(str::to_owned)
        };
        let mut between: HashMap<_, Vec<&CableEntry>> = HashMap::new();
        for cable in &self.cables {
            if self.switches.contains_key(&cable.a) && self.switches.contains_key(&cable.b) {
                between
                    .entry(sorted([&cable.a, &cable.b]))
                    .or_default()
                    .push(cable);
            }
        }
        let mut matched = vec![None; fabric.links.len()];
        for same_ports in [true, false] {
            for (link, old) in fabric
                .links
                .iter()
                .zip(&mut matched)
                .filter(|(_, old)| old.is_none())
            {
                let ends = cabling.cables()[link.cable].ends.each_ref();
                let ports = ends.map(|end| (cabling.name(end.device), end.port.as_str()));
                let fits =
                    |cable: &&CableEntry| !same_ports || ports.contains(&(&cable.a, &cable.a_port));
                if let Some(cables) = between.get_mut(&sorted(ports.map(|(switch, _)| switch))) {
                    *old = cables
                        .iter()
                        .position(fits)
                        .map(|place| cables.remove(place));
                }
            }
        }
        let names: BTreeSet<_> = fabric
            .switches
            .iter()
            .map(|&s| &cabling.switches()[s])
            .collect();
        let mut lost = between
            .values()
            .flatten()
            .filter(|cable| !cable.vlans.is_empty());
        let all_survive = !lost.any(|cable| names.contains(&cable.a) || names.contains(&cable.b));
        (matched, all_survive)
    }

    fn port(&self, switch: &str, port: &str) -> Option<&PortEntry> {
        self.switches
            .get(switch)?
            .ports
            .iter()
            .find(|entry| entry.name == port)
    }
}
