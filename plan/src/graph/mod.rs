//! The graph of switches, and what can be read from its shape.

pub mod cuts;
pub mod shape;
mod table;
mod tree;
mod turns;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use anyhow::{Result, bail};
use braid_maps::Rate;
use petgraph::unionfind::UnionFind;

pub use table::Table;
pub use tree::Tree;
pub use turns::Turns;

use crate::cabling::{Cabling, Device, Plug};

/// The speed of a cable that the file gives none for.
pub const ASSUMED_SPEED: Rate = Rate::from_mbps(1000);

/// A number of cables between switches.
pub type Hops = u16;
pub const UNREACHABLE: Hops = Hops::MAX;
/// The time to plan grows with the length of the routes.
const MAX_DIAMETER: Hops = 256;

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(pub usize);

impl Channel {
    pub fn link(self) -> usize {
        self.0 / 2
    }

    pub fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A way out of a switch.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub channel: Channel,
    pub to: usize,
}

impl Exit {
    fn meets(self, part: Option<Part>) -> bool {
        part == Some(Part::Switch(self.to)) || part == Some(Part::Link(self.channel.link()))
    }
}

/// A cable between two different switches.
pub struct Link {
    pub ends: [usize; 2],
    pub cable: usize,
    pub bps: f64,
}

/// A switch's port with a host on it.
pub struct Access {
    pub host: usize,
    pub switch: usize,
    pub plug: Plug,
    pub bps: f64,
}

/// Something that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Switch(usize),
    Link(usize),
}

/// Switches that cables join, at least one with a host. Each rail of a cluster is usually one.
///
/// A fabric numbers its own switches, and those with hosts, its leaves, come first.
#[derive(Default)]
pub struct Fabric {
    /// Each switch's index in the cabling.
    pub switches: Vec<usize>,
    pub leaves: usize,
    pub links: Vec<Link>,
    /// Sorted by switch.
    pub accesses: Vec<Access>,
    pub exits: Vec<Vec<Exit>>,
    /// Between any two switches.
    pub distance: Table<Hops>,
}

impl Fabric {
    /// Fails unless every two hosts share a fabric.
    pub fn all(cabling: &Cabling) -> Result<Vec<Self>> {
        let switch_count = cabling.switches().len();
        let mut joined = UnionFind::new(switch_count);
        let mut has_hosts = vec![false; switch_count];
        for cable in cabling.cables() {
            match cable.ends.each_ref().map(|end| end.device) {
                [Device::Switch(a), Device::Switch(b)] => _ = joined.union(a, b),
                [Device::Switch(leaf), _] | [_, Device::Switch(leaf)] => has_hosts[leaf] = true,
                _ => {}
            }
        }
        let mut fabrics: Vec<Self> = Vec::new();
        let mut fabric_of_set = HashMap::new();
        for leaf in (0..switch_count).filter(|&switch| has_hosts[switch]) {
            let fabric = *fabric_of_set.entry(joined.find(leaf)).or_insert_with(|| {
                fabrics.push(Self::default());
                fabrics.len() - 1
            });
            fabrics[fabric].switches.push(leaf);
            fabrics[fabric].leaves += 1;
        }
        for switch in (0..switch_count).filter(|&switch| !has_hosts[switch]) {
            if let Some(&fabric) = fabric_of_set.get(&joined.find(switch)) {
                fabrics[fabric].switches.push(switch);
            }
        }
        for fabric in &mut fabrics {
            fabric.add_cables(cabling);
            fabric.check_diameter(cabling)?;
        }
        check_hosts_meet(cabling, &fabrics)?;
        Ok(fabrics)
    }

    /// A bare graph, of no cabling.
    pub fn of_links(switches: usize, leaves: usize, links: &[[usize; 2]]) -> Self {
        let bps = ASSUMED_SPEED.bps() as f64;
        let link = |(cable, &ends)| Link { ends, cable, bps };
        let mut fabric = Self {
            switches: (0..switches).collect(),
            leaves,
            links: links.iter().enumerate().map(link).collect(),
            ..Self::default()
        };
        fabric.find_ways();
        fabric
    }

    fn add_cables(&mut self, cabling: &Cabling) {
        let devices = self.switches.iter().map(|&switch| Device::Switch(switch));
        let numbers: BTreeMap<Device, usize> = devices.zip(0..).collect();
        for (&device, &switch) in &numbers {
            for &plug in cabling.plugs(device) {
                let cable = &cabling.cables()[plug.cable()];
                let bps = cable.speed.unwrap_or(ASSUMED_SPEED).bps() as f64;
                match cabling.end(plug.opposite()).device {
                    Device::Host(host) => self.accesses.push(Access {
                        host,
                        switch,
                        plug,
                        bps,
                    }),
                    other if device < other => self.links.push(Link {
                        ends: cable.ends.each_ref().map(|end| numbers[&end.device]),
                        cable: plug.cable(),
                        bps,
                    }),
                    _ => {}
                }
            }
        }
        self.find_ways();
    }

    fn find_ways(&mut self) {
        self.exits = vec![Vec::new(); self.size()];
        for channel in (0..2 * self.links.len()).map(Channel) {
            let (from, to) = (self.tail(channel), self.head(channel));
            self.exits[from].push(Exit { channel, to });
        }
        self.distance = Table::from_rows(self.switches().map(|from| self.distances_from(&[from])));
    }

    fn check_diameter(&self, cabling: &Cabling) -> Result<()> {
        let too_far = |&hops: &Hops| hops > MAX_DIAMETER;
        if let Some(cell) = self.distance.cells().iter().position(too_far) {
            let [a, b] = [cell / self.size(), cell % self.size()]
                .map(|s| &cabling.switches()[self.switches[s]]);
            bail!("switches {a:?} and {b:?} are more hops apart than the limit of {MAX_DIAMETER}");
        }
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.switches.len()
    }

    pub fn switches(&self) -> Range<usize> {
        0..self.size()
    }

    /// Each pair of leaves once, the higher number first.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.leaves).flat_map(|a| (0..a).map(move |b| (a, b)))
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let links = (0..self.links.len()).map(Part::Link);
        self.switches().map(Part::Switch).chain(links)
    }

    /// The indexes of a switch's host ports.
    pub fn accesses_of(&self, switch: usize) -> Range<usize> {
        let first = |switch| {
            self.accesses
                .partition_point(|access| access.switch < switch)
        };
        first(switch)..first(switch + 1)
    }

    /// The switch that sends on `channel`.
    pub fn tail(&self, channel: Channel) -> usize {
        self.links[channel.link()].ends[channel.0 % 2]
    }

    /// The switch that receives from `channel`.
    pub fn head(&self, channel: Channel) -> usize {
        self.tail(channel.reverse())
    }

    /// The port that sends on `channel`.
    pub fn plug(&self, channel: Channel) -> Plug {
        Plug::new(self.links[channel.link()].cable, channel.0 % 2)
    }

    /// From the nearest of `sources` to every switch.
    pub fn distances_from(&self, sources: &[usize]) -> Vec<Hops> {
        let mut distance = vec![UNREACHABLE; self.size()];
        for &source in sources {
            distance[source] = 0;
        }
        let mut queue = VecDeque::from_iter(sources.iter().copied());
        while let Some(switch) = queue.pop_front() {
            for exit in &self.exits[switch] {
                if distance[exit.to] == UNREACHABLE {
                    distance[exit.to] = distance[switch] + 1;
                    queue.push_back(exit.to);
                }
            }
        }
        distance
    }

    /// All switches, nearest to `root` first.
    pub fn outward_from(&self, root: usize) -> Vec<usize> {
        let mut order: Vec<_> = self.switches().collect();
        order.sort_by_key(|&switch| self.distance[root][switch]);
        order
    }

    /// The one of `candidates` that is nearest to the leaves.
    pub fn centre(&self, candidates: Range<usize>) -> usize {
        let remoteness = |&switch: &usize| total(&self.distance[switch][..self.leaves]);
        candidates.min_by_key(remoteness).unwrap_or(0)
    }
}

pub fn total(lengths: &[Hops]) -> usize {
    lengths.iter().map(|&hops| usize::from(hops)).sum()
}

/// Two of `sets` that have nothing in common, if there are such.
pub fn disjoint_pair<'a, T: PartialEq>(
    sets: impl Iterator<Item = &'a Vec<T>> + Clone,
) -> Option<[&'a Vec<T>; 2]> {
    let mut pairs = sets.clone().flat_map(|a| sets.clone().map(move |b| [a, b]));
    pairs.find(|[a, b]| !a.iter().any(|item| b.contains(item)))
}

fn check_hosts_meet(cabling: &Cabling, fabrics: &[Fabric]) -> Result<()> {
    let mut fabrics_of = vec![Vec::new(); cabling.hosts().len()];
    for (index, fabric) in fabrics.iter().enumerate() {
        for access in &fabric.accesses {
            fabrics_of[access.host].push(index);
        }
    }
    let mut hosts_on: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
    for (host, fabrics) in fabrics_of.into_iter().enumerate() {
        hosts_on.entry(fabrics).or_default().push(host);
    }
    if let Some(mut sides) = disjoint_pair(hosts_on.keys()) {
        // The smaller group is likelier to be the mistake.
        sides.sort_by_key(|side| std::cmp::Reverse(hosts_on[*side].len()));
        let [other, lost] = sides.map(|side| hosts_on[side][0]);
        let plug = cabling.plugs(Device::Host(lost))[0];
        bail!(
            "line {}: host {:?} is unreachable from {:?}: no switches join them; \
             add the missing cable, or leave the host out with --exclude",
            cabling.cables()[plug.cable()].line,
            cabling.hosts()[lost],
            cabling.hosts()[other]
        );
    }
    Ok(())
}
