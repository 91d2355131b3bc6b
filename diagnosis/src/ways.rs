//! The parts that each path crosses.

use std::collections::HashMap;

use braid_maps::VlanId;
use braid_plan::Hop;
use foldhash::fast::RandomState;

use crate::model::{Model, Path};

/// Something that can fail. The order is that in which equal suspects are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// A cable of the plan between two switches.
    Trunk(usize),
    /// The cable by which a VLAN leaves a switch, where the cables are not known.
    Uplink(usize, Option<VlanId>),
    /// A rail's cable, with its NIC and its switch port.
    Rail(usize),
    Switch(usize),
    /// Whatever joins the uplinks of a domain's switches.
    Core(usize, Option<VlanId>),
    Node(usize),
}

/// A place in [`Ways::parts`].
pub type PartId = usize;

#[derive(Default)]
pub struct Ways {
    pub parts: Vec<Part>,
    /// Asked for every part of every path, so its hash decides the time of a diagnosis.
    ids: HashMap<Part, PartId, RandomState>,
    /// The parts of all paths, one path after the other.
    crossed: Vec<PartId>,
    ends: Vec<usize>,
}

impl Ways {
    pub fn new(model: &Model) -> Self {
        let mut ways = Self::default();
        // A rail without carrier is a suspect though no path may cross it.
        (0..model.rails.len()).for_each(|rail| _ = ways.add(Part::Rail(rail)));
        for path in &model.paths {
            for part in parts_of(model, path) {
                let id = ways.add(part);
                ways.crossed.push(id);
            }
            ways.ends.push(ways.crossed.len());
        }
        ways
    }

    fn add(&mut self, part: Part) -> PartId {
        *self.ids.entry(part).or_insert_with(|| {
            self.parts.push(part);
            self.parts.len() - 1
        })
    }

    /// `None` for a part that is no rail and that no path crosses.
    pub fn find(&self, part: Part) -> Option<PartId> {
        self.ids.get(&part).copied()
    }

    /// By the path's place in the model. No part is there twice.
    pub fn of(&self, path: usize) -> &[PartId] {
        let start = path.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.crossed[start..self.ends[path]]
    }
}

fn parts_of(model: &Model, path: &Path) -> Vec<Part> {
    let rails = path.rails.map(|rail| &model.rails[rail]);
    let switches = rails.map(|rail| rail.socket.switch);
    let mut parts = Vec::with_capacity(16);
    parts.extend(path.rails.map(Part::Rail));
    parts.extend(rails.map(|rail| Part::Node(rail.node)));
    match model.switching().and_then(|it| it.way(switches, path.vlan)) {
        Some(way) => parts.extend(way.into_iter().map(|hop| match hop {
            Hop::Switch(switch) => Part::Switch(switch),
            Hop::Trunk(trunk) => Part::Trunk(trunk),
        })),
        None if switches[0] == switches[1] => parts.push(Part::Switch(switches[0])),
        None => {
            parts.extend(switches.map(Part::Switch));
            parts.extend(switches.map(|switch| Part::Uplink(switch, path.vlan)));
            parts.push(Part::Core(rails[0].domain, path.vlan));
        }
    }
    parts
}
