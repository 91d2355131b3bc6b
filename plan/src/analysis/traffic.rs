//! Traffic patterns, and the load, route lengths and latency that they meet.

use std::collections::BTreeMap;

use braid_maps::Rate;
use serde::{Serialize, Serializer};

use crate::forwarding::Forwarding;
use crate::graph::{Channel, Fabric};

pub const FRAME_BYTES: usize = 1500;
/// What a cut-through switch reads before it starts to send.
const HEADER_BYTES: usize = 64;
/// What a switch takes to decide, in microseconds.
pub const SWITCH_DELAY_US: f64 = 1.0;

/// Who sends to whom. Hosts are numbered in the order of [`Cabling::hosts`](crate::Cabling::hosts).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// Every host sends equally to every other.
    Uniform,
    /// To the host whose number has the bits in reverse. Hosts past the last power of two rest.
    BitReversal,
    /// The hosts form the squarest matrix they can, and each sends to its place in the transpose.
    Transpose,
}

impl Pattern {
    pub const ALL: [Self; 3] = [Self::Uniform, Self::BitReversal, Self::Transpose];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::BitReversal => "bit reversal",
            Self::Transpose => "matrix transpose",
        }
    }

    /// Each sender and receiver among `hosts`. A host that would send to itself rests.
    pub fn flows(self, hosts: usize) -> impl Iterator<Item = (usize, usize)> {
        let bits = hosts.checked_ilog2().unwrap_or(0);
        let rows = (1..=hosts.isqrt())
            .rfind(|&rows| hosts.is_multiple_of(rows))
            .unwrap_or(1);
        let only = |to: usize| to..to + 1;
        (0..hosts).flat_map(move |from| {
            let receivers = match self {
                Self::Uniform => 0..hosts,
                Self::BitReversal if from >> bits > 0 => 0..0,
                Self::BitReversal => only(from.reverse_bits().unbounded_shr(usize::BITS - bits)),
                Self::Transpose => only(from % (hosts / rows) * rows + from / (hosts / rows)),
            };
            receivers
                .filter(move |&to| to != from)
                .map(move |to| (from, to))
        })
    }
}

/// The rate on the wire at which the first cable fills, when all senders send equally fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Saturation {
    #[serde(rename = "per_host_bps", serialize_with = "bps")]
    pub per_host: Rate,
    #[serde(rename = "total_bps", serialize_with = "bps")]
    pub total: Rate,
}

fn bps<S: Serializer>(rate: &Rate, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(rate.bps())
}

/// Over all pairs of hosts.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Latency {
    pub mean_us: f64,
    pub max_us: f64,
}

impl Latency {
    fn add(&mut self, share: f64, us: f64) {
        self.mean_us += share * us;
        self.max_us = self.max_us.max(us);
    }
}

/// What a pattern meets.
#[derive(Default)]
pub struct Outcome {
    pub saturation: Option<Saturation>,
    pub store_and_forward: Latency,
    pub cut_through: Latency,
}

/// One flat switch: no way has a link.
pub struct Crossbar;

impl Forwarding for Crossbar {
    fn trace(&self, _: &Fabric, _: usize, _: usize, _: usize, _: &mut Vec<Channel>) {}
}

/// A host's port, as a fabric's index and an index into its accesses.
type Port = (usize, usize);

pub struct Network<'a> {
    fabrics: Vec<(&'a Fabric, &'a dyn Forwarding)>,
    ports: Vec<Vec<Port>>,
    /// For each host, the first that is on the same switches and whose frames take the same ways.
    twins: Vec<usize>,
}

impl<'a> Network<'a> {
    /// `by_switch` promises that ways depend on the switches of the two ports alone.
    pub fn new(
        hosts: usize,
        fabrics: Vec<(&'a Fabric, &'a dyn Forwarding)>,
        by_switch: bool,
    ) -> Self {
        let mut ports = vec![Vec::new(); hosts];
        let mut attachments = vec![Vec::new(); hosts];
        for (index, (fabric, _)) in fabrics.iter().enumerate() {
            for (port, access) in fabric.accesses.iter().enumerate() {
                ports[access.host].push((index, port));
                attachments[access.host].push((index, access.switch, access.bps as u64));
            }
        }
        let mut firsts = BTreeMap::new();
        let twin = |(host, attachment)| match by_switch {
            true => *firsts.entry(attachment).or_insert(host),
            false => host,
        };
        let twins = attachments.into_iter().enumerate().map(twin).collect();
        Self {
            fabrics,
            ports,
            twins,
        }
    }

    pub fn run(&self, pattern: Pattern) -> Outcome {
        let hosts = self.ports.len();
        let senders = match pattern {
            Pattern::Uniform if hosts > 1 => hosts,
            _ => pattern.flows(hosts).count(),
        };
        let mut run = Run::new(self, senders);
        if pattern == Pattern::Uniform {
            // Twins are followed as one, since there are too many pairs of hosts in a large fabric.
            let mut sizes = vec![0; hosts];
            self.twins.iter().for_each(|&twin| sizes[twin] += 1);
            let groups: Vec<_> = sizes
                .into_iter()
                .enumerate()
                .filter(|&(_, size)| size > 0)
                .collect();
            for &(from, senders) in &groups {
                for &(to, receivers) in &groups {
                    let flows = senders * (receivers - usize::from(from == to));
                    if flows > 0 {
                        run.send(
                            from,
                            to,
                            flows as f64 / (hosts - 1) as f64,
                            [senders, receivers],
                        );
                    }
                }
            }
        } else {
            pattern
                .flows(hosts)
                .for_each(|(from, to)| run.send(from, to, 1.0, [1, 1]));
        }
        run.finish()
    }
}

/// Loads are in seconds of a channel's time for each bit that every sender sends.
struct Run<'a> {
    network: &'a Network<'a>,
    senders: usize,
    channel_loads: Vec<Vec<f64>>,
    /// For each access, from the host and to it.
    access_loads: Vec<Vec<[f64; 2]>>,
    outcome: Outcome,
    way: Vec<Channel>,
}

impl<'a> Run<'a> {
    fn new(network: &'a Network, senders: usize) -> Self {
        let fabrics = || network.fabrics.iter().map(|(fabric, _)| fabric);
        Self {
            network,
            senders,
            channel_loads: fabrics().map(|f| vec![0.0; 2 * f.links.len()]).collect(),
            access_loads: fabrics()
                .map(|f| vec![[0.0; 2]; f.accesses.len()])
                .collect(),
            outcome: Outcome::default(),
            way: Vec::new(),
        }
    }

    /// Spreads `amount` over the pairs of ports that share a fabric, by the slower port's speed.
    /// Each of the two hosts stands for that many `twins`, which have cables of their own.
    fn send(&mut self, from: usize, to: usize, amount: f64, twins: [usize; 2]) {
        let Network { fabrics, ports, .. } = self.network;
        let bps = |(fabric, port): Port| fabrics[fabric].0.accesses[port].bps;
        let pairs = ports[from]
            .iter()
            .flat_map(|&a| ports[to].iter().map(move |&b| (a, b)));
        let pairs = pairs.filter(|(a, b)| a.0 == b.0);
        let capacity: f64 = pairs.clone().map(|(a, b)| bps(a).min(bps(b))).sum();
        for (a, b) in pairs {
            let share = amount * bps(a).min(bps(b)) / capacity;
            self.access_loads[a.0][a.1][0] += share / twins[0] as f64 / bps(a);
            self.access_loads[b.0][b.1][1] += share / twins[1] as f64 / bps(b);
            let (fabric, forwarding) = fabrics[a.0];
            let ways = forwarding.way_count(fabric, a.1, b.1);
            for which in 0..ways {
                self.way.clear();
                forwarding.trace(fabric, a.1, b.1, which, &mut self.way);
                self.follow(a.0, share / ways as f64, [bps(a), bps(b)]);
            }
        }
    }

    fn follow(&mut self, fabric: usize, share: f64, host_bps: [f64; 2]) {
        let links = &self.network.fabrics[fabric].0.links;
        let [first, last] = host_bps.map(f64::recip);
        let (mut all_bit_times, mut slowest) = (first + last, first.max(last));
        for channel in &self.way {
            let bit_time = links[channel.link()].bps.recip();
            self.channel_loads[fabric][channel.0] += share * bit_time;
            all_bit_times += bit_time;
            slowest = slowest.max(bit_time);
        }
        let us = |bytes: usize, bit_time: f64| 8e6 * bytes as f64 * bit_time;
        let deciding = (self.way.len() + 1) as f64 * SWITCH_DELAY_US;
        let stored = us(FRAME_BYTES, all_bit_times);
        let cut = us(HEADER_BYTES, all_bit_times) + us(FRAME_BYTES - HEADER_BYTES, slowest);
        let weight = share / self.senders as f64;
        self.outcome
            .store_and_forward
            .add(weight, deciding + stored);
        self.outcome.cut_through.add(weight, deciding + cut);
    }

    fn finish(mut self) -> Outcome {
        let accesses = self.access_loads.iter().flatten().flatten();
        let peak = accesses
            .chain(self.channel_loads.iter().flatten())
            .fold(0.0, |a, &b| b.max(a));
        let rate = |senders: usize| Rate::from_bps((senders as f64 / peak).round() as u64);
        self.outcome.saturation = (self.senders > 0).then(|| Saturation {
            per_host: rate(1),
            total: rate(self.senders),
        });
        self.outcome
    }
}
