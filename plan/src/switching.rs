//! The switches of a plan, the cables between them, and the way that each VLAN takes over those.

use std::collections::{BTreeMap, HashMap};

use braid_maps::VlanId;
use petgraph::unionfind::UnionFind;

use crate::cabling::names::Directory;
use crate::output::json::TrunkEntry;

/// A cable between two switches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trunk {
    pub switches: [usize; 2],
    pub ports: [Box<str>; 2],
}

/// Something that a frame crosses, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hop {
    Switch(usize),
    Trunk(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switching {
    names: Vec<Box<str>>,
    trunks: Vec<Trunk>,
    /// For each switch, a number that those of its fabric share. `None` if the plan has no cables.
    fabrics: Option<Vec<usize>>,
    /// Each VLAN as a forest, with a step for each switch.
    trees: BTreeMap<VlanId, Box<[Step]>>,
}

/// A switch's way towards the root of its tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Step {
    trunk: u32,
    /// 0 at a root, which has no trunk.
    depth: u32,
}

/// Numbers the switches in the order in which they are first named.
#[derive(Default)]
pub(crate) struct Numbers<'a>(HashMap<&'a str, usize>);

impl<'a> Numbers<'a> {
    pub fn add(&mut self, name: &'a str) -> usize {
        let next = self.0.len();
        *self.0.entry(name).or_insert(next)
    }

    pub fn get(&self, name: &str) -> Option<usize> {
        self.0.get(name).copied()
    }
}

impl Switching {
    pub(crate) fn new<'a>(mut numbers: Numbers<'a>, entries: Option<&'a [TrunkEntry]>) -> Self {
        let mut carriers = BTreeMap::<VlanId, Vec<usize>>::new();
        let mut trunks = Vec::new();
        for TrunkEntry(a, a_port, b, b_port, vlans) in entries.unwrap_or_default() {
            for &vlan in vlans {
                carriers.entry(vlan).or_default().push(trunks.len());
            }
            trunks.push(Trunk {
                switches: [numbers.add(a), numbers.add(b)],
                ports: [a_port, b_port].map(|port| port.as_str().into()),
            });
        }
        let mut names = vec![Box::default(); numbers.0.len()];
        for (name, number) in numbers.0 {
            names[number] = name.into();
        }
        let mut joined = UnionFind::new(names.len());
        for trunk in &trunks {
            joined.union(trunk.switches[0], trunk.switches[1]);
        }
        let tree = |(vlan, carriers): (_, Vec<_>)| (vlan, grow(names.len(), &trunks, &carriers));
        Self {
            trees: carriers.into_iter().map(tree).collect(),
            fabrics: entries.map(|_| joined.into_labeling()),
            names,
            trunks,
        }
    }

    /// The node plans of the first release name each host's switch, but no cable.
    pub fn has_cables(&self) -> bool {
        self.fabrics.is_some()
    }

    pub fn names(&self) -> &[Box<str>] {
        &self.names
    }

    pub fn trunks(&self) -> &[Trunk] {
        &self.trunks
    }

    /// A number that the switches which cables join have in common.
    pub fn fabric(&self, switch: usize) -> Option<usize> {
        self.fabrics.as_ref()?.get(switch).copied()
    }

    /// Finds a switch by the name that it announces, whatever its case and its domain.
    pub fn finder(&self) -> impl Fn(&str) -> Option<usize> {
        let names = || self.names.iter().map(|name| &**name);
        let (directory, numbers) = (
            Directory::new(names()),
            HashMap::<_, _>::from_iter(names().zip(0..)),
        );
        move |name| directory.find(name).map(|name| numbers[name])
    }

    /// `leaf1:swp51` and `spine1:swp1`
    pub fn ends(&self, trunk: usize) -> [String; 2] {
        let Trunk { switches, ports } = &self.trunks[trunk];
        [0, 1].map(|end| format!("{}:{}", self.names[switches[end]], ports[end]))
    }

    /// All that a VLAN crosses from one switch to another, those two included, in no order. `None`
    /// if the plan shows no way.
    pub fn way(&self, mut ends: [usize; 2], vlan: Option<VlanId>) -> Option<Vec<Hop>> {
        let mut way = Vec::with_capacity(12);
        let tree = vlan.and_then(|vlan| self.trees.get(&vlan));
        while ends[0] != ends[1] {
            let steps = [*tree?.get(ends[0])?, *tree?.get(ends[1])?];
            let deeper = usize::from(steps[1].depth > steps[0].depth);
            let trunk = (steps[deeper].depth > 0).then_some(steps[deeper].trunk as usize)?;
            way.extend([Hop::Switch(ends[deeper]), Hop::Trunk(trunk)]);
            ends[deeper] = self.trunks[trunk].far_end(ends[deeper]);
        }
        way.push(Hop::Switch(ends[0]));
        Some(way)
    }
}

impl Trunk {
    fn far_end(&self, switch: usize) -> usize {
        self.switches[usize::from(self.switches[0] == switch)]
    }
}

/// A cable that would close a cycle, as none in a sound plan does, is left out.
fn grow(size: usize, trunks: &[Trunk], carriers: &[usize]) -> Box<[Step]> {
    let mut exits = vec![Vec::new(); size];
    for &trunk in carriers {
        for switch in trunks[trunk].switches {
            exits[switch].push(trunk);
        }
    }
    let mut steps = vec![None; size];
    for root in 0..size {
        let mut open = vec![(root, Step::default())];
        while let Some((switch, step)) = open.pop() {
            if steps[switch].is_none() {
                steps[switch] = Some(step);
                let depth = step.depth + 1;
                open.extend(exits[switch].iter().map(|&trunk| {
                    let far_end = trunks[trunk].far_end(switch);
                    let trunk = trunk as u32;
                    (far_end, Step { trunk, depth })
                }));
            }
        }
    }
    steps.into_iter().flatten().collect()
}
