//! A cluster's parts and paths, and what a fault does to them. It is worked out from the plan's JSON
//! alone, and shares no code with the inference that it judges.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use braid_lab::{Suspect, VlanId};
use braid_plan::Plan;
use fastrand::Rng;
use serde::Deserialize;
use serde_json::json;

use super::Mark;

/// The percentages of frames that a lossy cable drops each way.
const LOSSES: [f64; 3] = [2.0, 5.0, 10.0];

#[derive(Deserialize)]
struct Wiring {
    /// A host is the first end of its cable.
    cables: Vec<Cable>,
    hosts: Vec<Host>,
    routes: Vec<Planned>,
}

#[derive(Deserialize)]
struct Cable {
    a: String,
    a_port: String,
    b: String,
    b_port: String,
    vlans: Vec<VlanId>,
}

#[derive(Deserialize)]
struct Host {
    name: String,
}

#[derive(Deserialize)]
struct Planned {
    from: String,
    to: String,
    vlans: Vec<VlanId>,
    spare_vlans: Vec<VlanId>,
}

#[derive(Debug)]
pub struct Part {
    pub kind: &'static str,
    /// The devices that it is or joins.
    pub devices: Vec<String>,
    /// As `braid cluster` should name it.
    pub ends: BTreeSet<String>,
    /// All that may cross it.
    routes: Vec<usize>,
}

pub struct Rail {
    /// These three are parts.
    pub node: usize,
    pub cable: usize,
    pub switch: usize,
    /// Among its node's.
    pub number: u8,
}

/// One VLAN between two switches, or within one.
struct Route {
    switches: [usize; 2],
    vlan: VlanId,
    parts: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub rails: [usize; 2],
    pub vlan: VlanId,
    route: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Cut,
    Loss(f64),
    Mtu,
    Vlan(VlanId),
}

#[derive(Clone, Copy, Debug)]
pub struct Defect {
    pub part: usize,
    pub harm: Harm,
}

#[derive(Default)]
pub struct Truth {
    /// The nodes come first.
    pub parts: Vec<Part>,
    pub nodes: usize,
    pub rails: Vec<Rail>,
    routes: Vec<Route>,
    /// By switch.
    rails_on: HashMap<usize, Vec<usize>>,
}

impl Harm {
    pub fn silences(self) -> bool {
        matches!(self, Self::Cut | Self::Vlan(_))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Loss(_) => "loss",
            Self::Mtu => "mtu",
            Self::Vlan(_) => "vlan",
        }
    }
}

impl Truth {
    pub fn planned(plan: &Plan) -> Result<Self> {
        let mut text = Vec::new();
        plan.write_json(&mut text)?;
        Ok(Self::new(serde_json::from_slice(&text)?, true))
    }

    /// Of `Cluster::new(nodes, 2).vlans(vlans)`.
    pub fn unplanned(nodes: usize, vlans: &[u16]) -> Result<Self> {
        let names = || (1..=nodes).map(|node| format!("n{node}"));
        let cable = |name: &str, rail| {
            let (port, switch) = (format!("eth{rail}"), format!("sw{rail}"));
            json!({"a": name, "a_port": port, "b": switch, "b_port": "", "vlans": vlans})
        };
        let wiring = json!({
            "cables": Vec::from_iter(names().flat_map(|name| [1, 2].map(|rail| cable(&name, rail)))),
            "hosts": Vec::from_iter(names().map(|name| json!({"name": name}))),
            "routes": [],
        });
        Ok(Self::new(serde_json::from_value(wiring)?, false))
    }

    fn new(wiring: Wiring, is_planned: bool) -> Self {
        let (mut truth, mut places) = (Self::default(), HashMap::new());
        let hosts = wiring.hosts.iter().map(|host| ("node", &host.name));
        let ends = wiring.cables.iter().flat_map(|cable| [&cable.a, &cable.b]);
        for (kind, name) in hosts.chain(ends.map(|name| ("switch", name))) {
            let ends = (is_planned || kind == "node").then(|| name.clone());
            (places.entry(name)).or_insert_with(|| truth.add(kind, &[name], ends));
        }
        truth.nodes = wiring.hosts.len();

        let mut exits = HashMap::<_, Vec<_>>::new();
        let mut routes = BTreeSet::new();
        for it in &wiring.cables {
            let [a, b] = [&it.a, &it.b].map(|name| places[name]);
            let ends = [
                format!("{}:{}", it.a, it.a_port),
                format!("{}:{}", it.b, it.b_port),
            ];
            let known = ends.iter().take(1 + usize::from(is_planned)).cloned();
            let cable = truth.add("cable", &[&it.a, &it.b], known);
            if a >= truth.nodes {
                for (&vlan, [from, to]) in it.vlans.iter().flat_map(|v| [(v, [a, b]), (v, [b, a])])
                {
                    exits.entry((vlan, from)).or_default().push((cable, to));
                }
                continue;
            }
            // Within a switch, a plan has only its first VLAN used.
            let within = it
                .vlans
                .iter()
                .take(if is_planned { 1 } else { usize::MAX });
            routes.extend(within.map(|&vlan| (vlan, b, b)));
            truth.parts[b]
                .ends
                .extend((!is_planned).then(|| ends[0].clone()));
            truth.rails_on.entry(b).or_default().push(truth.rails.len());
            truth.rails.push(Rail {
                number: truth.rails.iter().filter(|rail| rail.node == a).count() as u8,
                node: a,
                cable,
                switch: b,
            });
        }
        for route in &wiring.routes {
            let [a, b] = [&route.from, &route.to].map(|name| places[name]);
            let vlans = route.vlans.iter().chain(&route.spare_vlans);
            routes.extend(vlans.map(|&vlan| (vlan, a.min(b), a.max(b))));
        }
        for from_one in Vec::from_iter(routes).chunk_by(|x, y| (x.0, x.1) == (y.0, y.1)) {
            let (vlan, from, _) = from_one[0];
            let (mut ways, mut open) = (vec![Vec::new(); places.len()], vec![from]);
            ways[from].push(from);
            while let Some(switch) = open.pop() {
                for &(cable, next) in exits.get(&(vlan, switch)).into_iter().flatten() {
                    if ways[next].is_empty() {
                        ways[next] = [&ways[switch][..], &[cable, next]].concat();
                        open.push(next);
                    }
                }
            }
            for &(_, _, to) in from_one {
                truth.add_route([from, to], vlan, std::mem::take(&mut ways[to]));
            }
        }
        truth
    }

    fn add(
        &mut self,
        kind: &'static str,
        devices: &[&String],
        ends: impl IntoIterator<Item = String>,
    ) -> usize {
        self.parts.push(Part {
            kind,
            devices: devices.iter().map(|&name| name.clone()).collect(),
            ends: ends.into_iter().collect(),
            routes: Vec::new(),
        });
        self.parts.len() - 1
    }

    fn add_route(&mut self, switches: [usize; 2], vlan: VlanId, parts: Vec<usize>) {
        let rails = BTreeSet::from(switches)
            .into_iter()
            .flat_map(|it| &self.rails_on[&it]);
        let at_ends = rails.flat_map(|&rail| [self.rails[rail].node, self.rails[rail].cable]);
        for part in at_ends.chain(parts.iter().copied()) {
            self.parts[part].routes.push(self.routes.len());
        }
        self.routes.push(Route {
            switches,
            vlan,
            parts,
        });
    }

    /// The paths of a route, with only this part at one end if it is a node or its cable.
    fn paths_on(&self, route: usize, part: usize) -> impl Iterator<Item = Path> {
        let Route {
            switches,
            vlan,
            ref parts,
        } = self.routes[route];
        let [near, far] = switches.map(|switch| &self.rails_on[&switch]);
        let pairs = near
            .iter()
            .flat_map(move |&a| far.iter().map(move |&b| [a, b]));
        let is_inside = parts.contains(&part);
        pairs
            .filter(move |&[a, b]| {
                (switches[0] != switches[1] || a < b) && self.rails[a].node != self.rails[b].node
            })
            .filter(move |ends| is_inside || ends.iter().any(|&it| self.rails[it].is(part)))
            .map(move |rails| Path { rails, vlan, route })
    }

    pub fn paths_across(&self, part: usize) -> impl Iterator<Item = Path> {
        let routes = self.parts[part].routes.iter();
        routes.flat_map(move |&route| self.paths_on(route, part))
    }

    /// One of a node's paths at random.
    pub fn any_path_of(&self, node: usize, rng: &mut Rng) -> Option<Path> {
        let route = *rng.choice(&self.parts[node].routes)?;
        rng.choice(Vec::from_iter(self.paths_on(route, node)))
    }

    pub fn path_count(&self) -> usize {
        let count = |route: &Route| match route.switches.map(|switch| self.rails_on[&switch].len())
        {
            [rails, _] if route.parts.len() == 1 => rails * (rails - 1) / 2,
            [near, far] => near * far,
        };
        self.routes.iter().map(count).sum()
    }

    fn parts_of(&self, path: Path) -> impl Iterator<Item = usize> {
        let ends = path
            .rails
            .map(|rail| [self.rails[rail].node, self.rails[rail].cable]);
        (ends.into_iter().flatten()).chain(self.routes[path.route].parts.iter().copied())
    }

    pub fn hits(&self, defect: Defect, path: Path) -> bool {
        let is_spared = matches!(defect.harm, Harm::Vlan(vlan) if vlan != path.vlan);
        !is_spared && self.parts_of(path).any(|part| part == defect.part)
    }

    /// Whether a node has no cable left, and so can neither ask nor answer.
    pub fn is_cut_off(&self, node: usize, defects: &[Defect]) -> bool {
        let cuts = || defects.iter().filter(|it| it.harm == Harm::Cut);
        let mut rails = self.rails.iter().filter(|rail| rail.node == node);
        rails.all(|rail| cuts().any(|it| [rail.cable, rail.switch].contains(&it.part)))
    }

    /// The five kinds of fault take turns, each on a part that some path crosses.
    pub fn draw(&self, turn: usize, rng: &mut Rng) -> Defect {
        let kind = if turn % 5 == 4 { "switch" } else { "cable" };
        loop {
            let part = rng.usize(..self.parts.len());
            let route = rng.choice(&self.parts[part].routes);
            let path = route.and_then(|&route| self.paths_on(route, part).next());
            if let Some(path) = path.filter(|_| self.parts[part].kind == kind) {
                let loss = Harm::Loss(LOSSES[rng.usize(..LOSSES.len())]);
                let harm = [Harm::Cut, loss, Harm::Mtu, Harm::Vlan(path.vlan), Harm::Cut][turn % 5];
                return Defect { part, harm };
            }
        }
    }

    /// The paths that only this one of the defects is on.
    pub fn own_paths(&self, defects: &[Defect], which: usize) -> impl Iterator<Item = Path> {
        let is_own = move |&path: &Path| {
            (0..defects.len()).all(|it| self.hits(defects[it], path) == (it == which))
        };
        self.paths_across(defects[which].part).filter(is_own)
    }

    /// Whether a fault of another part would look the same on every path.
    fn has_twin(&self, defects: &[Defect], which: usize) -> bool {
        let Defect { part, harm } = defects[which];
        let (mut common, mut vlans) = (None::<Vec<usize>>, BTreeSet::new());
        for path in self.own_paths(defects, which) {
            let common = common.get_or_insert_with(|| self.parts_of(path).collect());
            common.retain(|&it| self.parts_of(path).any(|other| other == it));
            vlans.insert(path.vlan);
        }
        let looks_alike = |path| {
            let hides = |it: &Defect| it.harm.silences() || it.harm.name() == harm.name();
            defects.iter().any(|it| hides(it) && self.hits(*it, path))
        };
        let fits = |other: usize| {
            let kind = self.parts[other].kind;
            let may_lack_vlan = vlans.len() == 1
                && matches!(
                    (harm, kind),
                    (Harm::Cut, "cable") | (Harm::Vlan(_), "cable" | "switch")
                );
            let mut paths = self
                .paths_across(other)
                .filter(|it| !may_lack_vlan || vlans.contains(&it.vlan));
            other != part && (kind != "node" || harm.silences()) && paths.all(looks_alike)
        };
        common.into_iter().flatten().any(fits)
    }

    pub fn mark(&self, defects: &[Defect], which: usize, suspects: &[Suspect]) -> Mark {
        let Defect { part, harm } = defects[which];
        let Part { kind, ends, .. } = &self.parts[part];
        let is_it =
            |it: &&Suspect| it.kind == *kind && BTreeSet::from_iter(it.ends.clone()) == *ends;
        let named = suspects.iter().find(is_it);
        // A cable that lacks its only VLAN is as good as cut.
        let is_mute = || {
            self.paths_across(part)
                .all(|path| self.hits(defects[which], path))
        };
        let is_right = |it: &Suspect| {
            it.fault == harm.name() || it.fault == "cut" && harm.silences() && is_mute()
        };
        let faults = BTreeSet::from_iter(suspects.iter().map(|it| it.group)).len();
        let is_alone = named.is_some_and(|it| it.alone) && faults <= defects.len();
        Mark {
            is_listed: named.is_some(),
            has_right_kind: named.is_some_and(is_right),
            is_alone: (!self.has_twin(defects, which)).then_some(is_alone),
        }
    }
}

impl Rail {
    fn is(&self, part: usize) -> bool {
        part == self.node || part == self.cable
    }
}
