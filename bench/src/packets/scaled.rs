//! The programs on maps that describe more paths and peers than a lab can hold.
//!
//! Rounds of probes fall due as often as the daemon's budget has them, and their seeds are made. The
//! seeds go no further, since nobody would answer.

use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use aya::programs::SchedClassifier;
use braid::datapath::{Datapath, Pins};
use braid::forwarding::{Forwarding, PathId, PathPlan};
use braid::health::{Census, Periods};
use braid_lab::Namespace;
use braid_maps::{Lag, Mac, Rank, Rate, Settings};
use bytemuck::Zeroable;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::timing::{Headers, Load};
use crate::figure::{Figure, Target};
use crate::machine::two_cpus;
use crate::runner::Case;
use crate::samples::Samples;

const BPFFS: &str = "/sys/fs/bpf";
const MANY: u16 = 1000;
const US: Mac = Mac::of_node([0xff; 5]);
const SPEED: Rate = Rate::from_mbps(1000);
/// Test runs take place on the loopback device, which so stands for every rail.
const LOOPBACK: u32 = 1;

#[derive(Clone, Copy)]
struct Shape {
    peers: u16,
    /// To each peer.
    paths: u8,
    /// Whether every peer has shares of its own, and so a route to itself.
    differ: bool,
}

const SMALLEST: Shape = Shape {
    peers: 1,
    paths: 2,
    differ: false,
};

struct Node {
    datapath: Datapath,
    shape: Shape,
}

/// Keeps the pins and the seeds off the machine.
fn privately(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let namespace = Namespace::new()?;
    namespace.mount_bpffs(Path::new(BPFFS))?;
    namespace.enter(work)
}

pub fn by_size(case: &mut Case, load: Load) -> Result<()> {
    let (mut paths, mut peers) = (SMALLEST, SMALLEST);
    (paths.paths, peers.peers) = (64, MANY);
    let mut unlike = peers;
    unlike.differ = true;
    privately(|| {
        let count = case.size(100_000, 5000);
        let nodes = [SMALLEST, paths, peers, unlike].map(Node::new);
        let mut nodes: Vec<Node> = nodes.into_iter().collect::<Result<_>>()?;
        let loaded = nodes.iter_mut().map(|node| {
            let frames = node.frames(load, 0..node.shape.peers, 0);
            Ok((node.program(load)?, frames))
        });
        let loaded: Vec<_> = loaded.collect::<Result<_>>()?;
        let [smallest, others @ ..] = case.side_by_side([0, 1, 2, 3], |&index| {
            let (program, frames) = &loaded[index];
            load.forwarded(program, LOOPBACK, frames, count)
        })?;
        let names = ["64 paths", "1,000 peers", "each with its own shares"];
        for (name, samples) in names.into_iter().zip(&others) {
            let figure = Figure::new(name, samples, "ns").beside("2 paths to one", &smallest);
            case.report(figure.target(Target::AtMost(1.3)));
        }
        Ok(())
    })
}

pub fn by_cpus(case: &mut Case, load: Load) -> Result<()> {
    privately(|| {
        let (count, cpus) = (case.size(100_000, 5000), two_cpus()?);
        let mut node = Node::new(Shape {
            peers: 2,
            ..SMALLEST
        })?;
        // The peer that each CPU's flow goes to.
        let contenders = [&[0][..], &[0, 1], &[0, 0]].map(|peers| {
            let flow = |(&peer, nth)| node.frames(load, peer..peer + 1, nth);
            Vec::from_iter(peers.iter().zip(0..).map(flow))
        });
        let program = node.program(load)?;
        let [alone, apart, shared] = case.side_by_side(contenders, |flows| {
            let start = &Barrier::new(flows.len());
            let times: Result<_> = thread::scope(|scope| {
                let threads = flows.iter().zip(&cpus).map(|(frames, &cpu)| {
                    scope.spawn(move || {
                        start.wait();
                        let mut only = CpuSet::new();
                        only.set(cpu)?;
                        sched_setaffinity(Pid::from_raw(0), &only)?;
                        load.forwarded(program, LOOPBACK, frames, count)
                    })
                });
                let threads = Vec::from_iter(threads).into_iter();
                threads.map(|it| it.join().expect("no panic")).collect()
            });
            Ok(Samples(times?).median())
        })?;
        for (name, samples) in [("2 CPUs, a peer each", apart), ("2 CPUs, one peer", shared)] {
            case.report(Figure::new(name, &samples, "ns").beside("1 CPU", &alone));
        }
        Ok(())
    })
}

fn peer(number: u16) -> Mac {
    let [high, low] = number.to_be_bytes();
    Mac::of_node([1, 1, high, low, 0])
}

/// The two rails of the path in this slot.
fn rails(slot: u8) -> [u8; 2] {
    [slot % 8, (slot + slot / 8) % 8]
}

impl Node {
    fn new(shape: Shape) -> Result<Self> {
        let name = format!("{}-{}-{}", shape.peers, shape.paths, shape.differ);
        let dir = Path::new(BPFFS).join(name);
        let mut datapath = Datapath::load(Pins { dir }, 2048)?;
        let on_a_rail = usize::from(shape.peers) * usize::from(shape.paths.div_ceil(8));
        let census = Census {
            speed: SPEED,
            active_paths: on_a_rail,
            ..Census::default()
        };
        let interval = Periods::new(census, Duration::from_millis(5)).active;
        let mut settings = Settings {
            mac: US,
            mtu: 1500,
            ifindex: LOOPBACK,
            hints: 1,
            probe_interval_us: interval.as_micros() as u32,
            ..Settings::zeroed()
        };
        for (rail, number) in settings.rails.iter_mut().zip(0..) {
            (rail.number, rail.ifindex) = (number, LOOPBACK);
        }
        datapath.maps.set_settings(&settings)?;
        for number in 0..shape.peers {
            let path = |slot| {
                let [rail, peer_rail] = rails(slot);
                let slower = u64::from(shape.differ && slot == 1) * u64::from(number);
                PathPlan {
                    id: PathId {
                        rail,
                        vlan: None,
                        peer_rail,
                    },
                    slot,
                    rank: Rank::Best,
                    held: false,
                    lag: Lag::None,
                    rate: Rate::from_bps(SPEED.bps() * 256 / (256 + slower)),
                    link: SPEED,
                    in_use: true,
                    trims: false,
                    least_run: 0,
                }
            };
            let paths = (0..shape.paths).map(path).collect();
            (datapath.maps).set_peer(peer(number), &Forwarding { epoch: 0, paths })?;
        }
        Ok(Self { datapath, shape })
    }

    fn program(&mut self, load: Load) -> Result<&SchedClassifier> {
        Ok((&*self.datapath.program(load.direction.program())?).try_into()?)
    }

    /// One flow for each peer. What comes in takes every path in turn.
    fn frames(&self, load: Load, peers: std::ops::Range<u16>, flow: u16) -> Vec<Headers> {
        let on_path = |slot| {
            let frame = move |it| load.frame([US, peer(it)], rails(slot), it + flow * MANY);
            peers.clone().map(frame)
        };
        (0..self.shape.paths).flat_map(on_path).collect()
    }
}
