//! Single points of failure: what the cabling itself, whatever the plan, cannot do without.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::cabling::Plug;
use crate::graph::{Fabric, Part, cuts, disjoint_pair};
use crate::plan::Plan;

/// Names of switches and of cables between switches.
#[derive(Default, Serialize)]
pub struct Parts {
    pub switches: Vec<String>,
    pub cables: Vec<String>,
}

impl Parts {
    pub fn add(&mut self, plan: &Plan, fabric: &Fabric, part: Part) {
        match part {
            Part::Switch(switch) => self
                .switches
                .push(plan.switch_name(fabric, switch).to_owned()),
            Part::Link(link) => {
                let plug = Plug::new(fabric.links[link].cable, 0);
                self.cables.push(plan.cabling.cable_label(plug));
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.switches.iter().chain(&self.cables)
    }
}

#[derive(Default, Serialize)]
pub struct SinglePoints {
    #[serde(flatten)]
    pub parts: Parts,
    /// The hosts whose only cable is one too.
    pub single_homed_hosts: usize,
}

/// The parts whose failure leaves some host unable to reach another.
pub fn single_points(plan: &Plan) -> SinglePoints {
    let mut leaves_of = vec![Vec::new(); plan.cabling.hosts().len()];
    for (index, (fabric, _)) in plan.fabrics.iter().enumerate() {
        for access in &fabric.accesses {
            leaves_of[access.host].push((index, access.switch));
        }
    }
    let single_homed_hosts = leaves_of.iter().filter(|leaves| leaves.len() == 1).count();
    let attachments = BTreeSet::from_iter(leaves_of);

    let mut parts = Parts::default();
    for (index, (fabric, _)) in plan.fabrics.iter().enumerate() {
        let splits = cuts::splits(fabric);
        for part in fabric.parts() {
            let pieces = splits.get(&part);
            if pieces.is_none() && !matches!(part, Part::Switch(switch) if switch < fabric.leaves) {
                continue;
            }
            let piece = |&(of, leaf): &(usize, usize)| match of == index {
                true if part == Part::Switch(leaf) => None,
                true => Some((of, pieces.map_or(0, |pieces| pieces[leaf]))),
                false => Some((of, 0)),
            };
            let reach = attachments
                .iter()
                .map(|leaves| leaves.iter().filter_map(piece).collect());
            if disjoint_pair(reach.collect::<BTreeSet<Vec<_>>>().iter()).is_some() {
                parts.add(plan, fabric, part);
            }
        }
    }
    SinglePoints {
        parts,
        single_homed_hosts,
    }
}
