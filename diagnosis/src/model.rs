//! The cluster as the reports and the plan show it together.

use std::collections::{BTreeSet, HashMap};

use braid_maps::VlanId;
use braid_plan::{NodePlan, Socket, Switching};
use petgraph::unionfind::UnionFind;

use crate::{Outcome, RailReport, Report};

#[derive(Clone)]
pub struct Model<'a> {
    pub plan: Option<&'a NodePlan>,
    pub reports: &'a [Report],
    pub rails: Vec<Rail<'a>>,
    /// The name of each, if it is known. Those of the plan come first, under their numbers there.
    pub switches: Vec<Option<&'a str>>,
    pub paths: Vec<Path>,
}

#[derive(Clone, Copy)]
pub struct Rail<'a> {
    /// The place of its node's report.
    pub node: usize,
    pub info: &'a RailReport,
    pub planned: Option<Socket<'a>>,
    /// Where it is taken to be plugged in.
    pub socket: Socket<'a>,
    /// Shared by the rails that paths join.
    pub domain: usize,
}

/// A path as one of its ends has reported it.
#[derive(Clone, Copy)]
pub struct Path {
    pub rails: [usize; 2],
    pub vlan: Option<VlanId>,
    pub outcome: Outcome,
    pub sent: u8,
    pub lost: u8,
}

impl<'a> Model<'a> {
    pub fn new(plan: Option<&'a NodePlan>, reports: &'a [Report]) -> Self {
        let (mut rails, mut places) = (Vec::new(), HashMap::new());
        for (node, report) in reports.iter().enumerate() {
            for info in &report.rails {
                let planned = (plan.zip(info.port))
                    .and_then(|(plan, port)| plan.socket(&report.name, port.into()));
                places.insert((report.mac, info.number), rails.len());
                let (switch, port) = (usize::MAX, None);
                rails.push(Rail {
                    node,
                    info,
                    planned,
                    socket: planned.unwrap_or(Socket { switch, port }),
                    domain: 0,
                });
            }
        }
        let reported = reports.iter().flat_map(|report| {
            let place = |mac, rail| places.get(&(mac, rail)).copied();
            report.paths.iter().filter_map(move |path| {
                let near = place(report.mac, path.rail)?;
                Some(Path {
                    rails: [near, place(path.peer, path.peer_rail)?],
                    vlan: path.vlan,
                    outcome: path.outcome,
                    sent: path.sent,
                    lost: path.lost,
                })
            })
        });
        let is_expected = |path: &Path| {
            let [near, far] = path.rails.map(|rail| &rails[rail]);
            let have_same_vlans = near.info.vlans_digest == far.info.vlans_digest;
            near.node != far.node && (path.outcome != Outcome::AbsentVlan || have_same_vlans)
        };
        let names = plan.iter().flat_map(|plan| plan.switching().names());
        let mut model = Self {
            paths: reported.filter(is_expected).collect(),
            switches: names.map(|name| Some(&**name)).collect(),
            plan,
            reports,
            rails,
        };
        model.find_domains();
        model.place_the_unplanned();
        model
    }

    fn find_domains(&mut self) {
        let mut joined = UnionFind::new(self.rails.len());
        for path in &self.paths {
            joined.union(path.rails[0], path.rails[1]);
        }
        for (rail, domain) in self.rails.iter_mut().zip(joined.into_labeling()) {
            rail.domain = domain;
        }
    }

    /// A domain has the switches that LLDP names in it. Its rails that hear no LLDP are on that
    /// switch if there is just one, and otherwise on one without a name.
    fn place_the_unplanned(&mut self) {
        let heard = |rail: &Rail<'a>| Some(&*rail.info.neighbour.as_ref()?.switch);
        let mut names = HashMap::<_, BTreeSet<_>>::new();
        for rail in &self.rails {
            names.entry(rail.domain).or_default().extend(heard(rail));
        }
        let planned = self.plan.map(|plan| plan.switching().finder());
        let mut numbers = HashMap::new();
        for rail in self.rails.iter_mut().filter(|rail| rail.planned.is_none()) {
            let names = &names[&rail.domain];
            let name = heard(rail).or(names.first().copied().filter(|_| names.len() == 1));
            let unplanned = || {
                *numbers.entry((rail.domain, name)).or_insert_with(|| {
                    self.switches.push(name);
                    self.switches.len() - 1
                })
            };
            let planned = heard(rail).and_then(|name| planned.as_ref()?(name));
            rail.socket = Socket {
                switch: planned.unwrap_or_else(unplanned),
                port: rail.info.neighbour.as_ref().map(|it| &*it.port),
            };
        }
    }

    pub fn switching(&self) -> Option<&'a Switching> {
        self.plan.map(NodePlan::switching)
    }

    /// The size of the largest packet that the ends of a path exchange.
    pub fn mtu(&self, path: &Path) -> u16 {
        let [near, far] = (path.rails).map(|rail| self.reports[self.rails[rail].node].mtu);
        near.min(far)
    }

    /// `n01:eth1`
    pub fn rail_name(&self, rail: usize) -> String {
        let Rail { node, info, .. } = self.rails[rail];
        format!("{}:{}", self.reports[node].name, info.device)
    }

    /// `leaf1:swp1`, or as much of that as is known.
    pub fn socket_name(&self, socket: Socket) -> Option<String> {
        let switch = self.switches[socket.switch]?;
        Some(
            socket
                .port
                .map_or_else(|| switch.into(), |port| format!("{switch}:{port}")),
        )
    }
}
