//! One node in generated wirings: its verdicts beside those of brute force.

use std::collections::BTreeMap;
use std::rc::Rc;

use braid_diagnosis::NodeState;
use braid_maps::wire::{self, Control, kind};
use braid_maps::{Mac, VlanId};
use braid_plan::{Cabling, NodePlan, Options, Plan, Selection};
use fastrand::Rng;

use super::programs::Programs;
use super::world::World;
use crate::forwarding::PathId;
use crate::health::{Arrival, Demand, Frame, Local, Moment, Network, Surveyor, TICK, Vlan};
use crate::report::verdict::has_spare;
use crate::snapshot::{self, State};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Cable(usize, u8),
    Trunk(usize),
    Switch(usize),
}

#[derive(Debug)]
struct Wiring {
    /// The switch of each rail of each node.
    nodes: Vec<Vec<usize>>,
    /// The ends of each, and its VLANs.
    trunks: Vec<([usize; 2], Vec<VlanId>)>,
    dead: Option<Part>,
}

const SWITCHES: usize = 5;

impl Wiring {
    fn random(rng: &mut Rng, most_trunks: usize) -> Self {
        let switches = rng.usize(1..=SWITCHES);
        let mut nodes = vec![Vec::new(); rng.usize(2..=4)];
        for rails in &mut nodes {
            *rails = (0..rng.usize(1..=3))
                .map(|_| rng.usize(..switches))
                .collect();
        }
        let trunks =
            (0..rng.usize(..=most_trunks)).map(|_| [(); 2].map(|()| rng.usize(..switches)));
        Self {
            nodes,
            trunks: trunks
                .filter(|[a, b]| a != b)
                .map(|ends| (ends, Vec::new()))
                .collect(),
            dead: None,
        }
    }

    /// Gives the trunks their VLANs. `None` if the planner refuses, as when two nodes do not meet.
    fn plan(&mut self) -> Option<String> {
        let mut dot = String::from("graph {\n");
        for (node, rails) in self.nodes.iter().enumerate() {
            dot += &format!("n{node} [function=host]\n");
            dot.extend(
                rails
                    .iter()
                    .zip(0..)
                    .map(|(it, rail)| format!("n{node}:eth{rail} -- s{it}\n")),
            );
        }
        dot.extend(
            (self.trunks.iter().zip(0..))
                .map(|(([a, b], _), it)| format!("s{a}:t{it} -- s{b}:t{it}\n")),
        );
        let cabling = Cabling::parse(&(dot + "}"), &Selection::default()).unwrap();
        let mut text = Vec::new();
        Plan::new(&cabling, &Options::default())
            .ok()?
            .write_json(&mut text)
            .unwrap();
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
        for cable in json["cables"].as_array().unwrap() {
            if let Some(trunk) = cable["a_port"].as_str().unwrap().strip_prefix('t') {
                let vlans = serde_json::from_value(cable["vlans"].clone()).unwrap();
                self.trunks[trunk.parse::<usize>().unwrap()].1 = vlans;
            }
        }
        String::from_utf8(text).ok()
    }

    /// Whether frames pass between node 0 and a peer, if `also_dead` is. No VLAN is any cable.
    fn joins(&self, peer: usize, id: PathId, also_dead: Option<Part>) -> bool {
        let works = |part| ![self.dead, also_dead].contains(&Some(part));
        let mut reached = vec![self.nodes[0][usize::from(id.rail)]];
        for _ in 0..SWITCHES {
            reached.retain(|&switch| works(Part::Switch(switch)));
            for (trunk, (ends, vlans)) in self.trunks.iter().enumerate() {
                let carries = id.vlan.is_none_or(|vlan| vlans.contains(&vlan));
                let are_alive = ends.iter().all(|&end| works(Part::Switch(end)));
                if carries
                    && are_alive
                    && works(Part::Trunk(trunk))
                    && ends.iter().any(|it| reached.contains(it))
                {
                    reached.extend(ends);
                }
            }
        }
        let cables = [Part::Cable(0, id.rail), Part::Cable(peer, id.peer_rail)];
        cables.into_iter().all(works)
            && reached.contains(&self.nodes[peer][usize::from(id.peer_rail)])
    }

    /// Without a plan a node knows no switch: any may be several that are linked.
    fn parts(&self, is_planned: bool) -> Vec<Part> {
        let rails = |(node, rails): (usize, &Vec<usize>)| {
            (0..rails.len() as u8).map(move |it| Part::Cable(node, it))
        };
        let inner = (0..self.trunks.len())
            .map(Part::Trunk)
            .chain((0..SWITCHES).map(Part::Switch));
        (self.nodes.iter().enumerate().flat_map(rails))
            .chain(inner.filter(|_| is_planned))
            .collect()
    }

    fn between(&self, peer: usize, vlan: Option<VlanId>) -> Vec<PathId> {
        let rails = |node: usize| 0..self.nodes[node].len() as u8;
        let from = |rail| {
            rails(peer).map(move |peer_rail| PathId {
                rail,
                vlan,
                peer_rail,
            })
        };
        rails(0).flat_map(from).collect()
    }
}

/// Node 0's daemon. Of its peers only the kernels run.
struct Bench {
    wiring: Wiring,
    locals: Vec<Local>,
    network: Network,
    surveyor: Surveyor,
    now: Moment,
    /// What the first rail has sent for surveys.
    surveyed: Vec<Frame>,
}

impl Bench {
    fn new(wiring: Wiring, plan: Option<&str>) -> Self {
        let world = World::new(wiring.nodes.len(), 3, 1);
        let mut locals: Vec<_> = world.nodes.into_iter().map(|node| node.local).collect();
        for (local, switches) in locals.iter_mut().zip(&wiring.nodes) {
            local.codec.keys.clear();
            local.rails.truncate(switches.len());
            local.plan = plan.map(|text| Rc::new(NodePlan::from_json(text, &local.name).unwrap()));
            for (rail, port) in local
                .rails
                .iter_mut()
                .zip(local.plan.iter().flat_map(|it| it.ports()))
            {
                let vlan = |&id| Vlan {
                    id: Some(id),
                    drained: false,
                };
                rail.vlans = port.vlans.iter().map(vlan).collect();
                rail.info.port = Some(rail.info.number);
            }
        }
        let now = Moment { ns: 1 << 40 };
        let (network, _) =
            Network::start(now, locals[0].clone(), &BTreeMap::new(), &BTreeMap::new());
        let mut bench = Self {
            wiring,
            locals,
            network,
            surveyor: Surveyor::default(),
            now,
            surveyed: Vec::new(),
        };
        bench.run(1, bench.hellos());
        bench.run(10, Vec::new());
        bench
    }

    fn hellos(&self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for (peer, local) in self.locals.iter().enumerate().skip(1) {
            for rail in &local.rails {
                let ids = rail
                    .vlans
                    .iter()
                    .flat_map(|vlan| self.wiring.between(peer, vlan.id));
                for id in ids.filter(|&id| {
                    id.peer_rail == rail.info.number && self.wiring.joins(peer, id, None)
                }) {
                    let frame = Frame {
                        rail: id.peer_rail,
                        vlan: id.vlan,
                        to: wire::ALL_NODES,
                        kind: kind::HELLO,
                        records: local.hello().encode(&rail.vlans),
                        ..Frame::default()
                    };
                    arrivals.push(Arrival {
                        rail: id.rail,
                        bytes: untagged(local, &frame, self.now),
                    });
                }
            }
        }
        arrivals
    }

    fn reply(&mut self, frame: &Frame) -> Option<Arrival> {
        let peer = self
            .locals
            .iter()
            .position(|it| it.codec.mac == frame.to.node())?;
        let id = PathId {
            rail: frame.rail,
            vlan: frame.vlan,
            peer_rail: frame.to.rail()?,
        };
        self.now.ns += 1;
        let probe = untagged(&self.locals[0], frame, self.now);
        let mut reply: Control = bytemuck::pod_read_unaligned(&probe[..Control::SIZE]);
        (reply.ethernet.source, reply.ethernet.destination) = (frame.to, reply.ethernet.source);
        (reply.kind, reply.probe_epoch) = (kind::REPLY, reply.epoch);
        reply.epoch = self.locals[peer].codec.epoch;
        let bytes = bytemuck::bytes_of(&reply).into();
        (frame.kind == kind::PROBE && self.wiring.joins(peer, id, None)).then_some(Arrival {
            rail: frame.rail,
            bytes,
        })
    }

    fn run(&mut self, ticks: usize, mut arrivals: Vec<Arrival>) {
        for _ in 0..ticks {
            self.now = self.now + TICK;
            let mut frames = self.surveyor.tick(self.now, &self.network);
            self.surveyed
                .extend(frames.iter().filter(|it| it.rail == 0).cloned());
            let actions = self.network.tick(
                self.now,
                &std::mem::take(&mut arrivals),
                &mut Programs::default(),
            );
            frames.extend(actions.frames);
            while !frames.is_empty() {
                let replies: Vec<_> = frames
                    .iter()
                    .filter_map(|frame| self.reply(frame))
                    .collect();
                let actions = self.network.receive(self.now, &replies);
                frames = self.surveyor.follow(self.now, &self.network, &actions);
                frames.extend(actions.frames);
            }
            if self.surveyor.has_examined() {
                (self.surveyor).conclude(
                    self.now,
                    &self.network,
                    NodeState::NoSpare,
                    BTreeMap::new(),
                );
            }
        }
    }

    fn peer(&self, node: usize) -> Option<snapshot::Peer> {
        let peer = self
            .network
            .peers()
            .find(|it| it.mac() == self.locals[node].codec.mac)?;
        Some(self.network.describe(peer, &[]))
    }

    fn suspects(&mut self) -> Vec<String> {
        self.surveyor
            .demand(self.now, &self.network, Demand::Survey, false);
        self.run(52, Vec::new());
        let progress = self
            .surveyor
            .demand(self.now, &self.network, Demand::Nothing, false);
        progress
            .findings
            .unwrap()
            .suspects
            .into_iter()
            .map(|it| it.summary)
            .collect()
    }
}

fn untagged(sender: &Local, frame: &Frame, now: Moment) -> Vec<u8> {
    let (mut bytes, macs) = (sender.codec.encode(frame, now), size_of::<[Mac; 2]>());
    bytes.drain(macs..macs + frame.vlan.map_or(0, |_| 4));
    bytes
}

#[test]
fn a_peer_has_a_spare_exactly_if_no_single_part_of_the_wiring_parts_it() {
    let (mut rng, mut outcomes) = (Rng::with_seed(1), BTreeMap::<_, usize>::new());
    for round in 0..160 {
        let is_planned = round % 2 == 0;
        let mut wiring = Wiring::random(&mut rng, if is_planned { 8 } else { 0 });
        let plan = is_planned.then(|| wiring.plan());
        if plan == Some(None) {
            continue;
        }
        let mut bench = Bench::new(wiring, plan.flatten().as_deref());
        let (wiring, parts) = (&bench.wiring, bench.wiring.parts(is_planned));
        // A rail with nobody else on its switch cannot be told from one with a dead cable.
        let is_shared = |switch| wiring.nodes[1..].iter().any(|rails| rails.contains(switch));
        let is_sensible = is_planned || wiring.nodes[0].iter().all(is_shared);
        for (node, peer) in (1..wiring.nodes.len()).filter_map(|it| Some((it, bench.peer(it)?))) {
            let ids = wiring.between(node, None);
            let survives = |&part: &Part| ids.iter().any(|&id| wiring.joins(node, id, Some(part)));
            assert_eq!(
                has_spare(&peer),
                parts.iter().all(survives),
                "{wiring:?} {peer:#?}"
            );
            assert!(
                peer.state == State::Up || !is_sensible,
                "{wiring:?} {peer:#?}"
            );
            *outcomes.entry((is_planned, has_spare(&peer))).or_default() += 1;
        }
        if is_sensible && round % 8 < 2 {
            assert_eq!(bench.suspects(), [""; 0], "{:?}", bench.wiring);
        }

        // After a failure, only the VLANs of the paths that are left count.
        bench.wiring.dead = rng.choice(parts.iter().copied());
        bench.run(50, Vec::new());
        for peer in bench.network.peers() {
            let node = bench
                .locals
                .iter()
                .position(|it| it.codec.mac == peer.mac())
                .unwrap();
            let survives = |&part: &Part| {
                peer.paths
                    .iter()
                    .any(|it| bench.wiring.joins(node, it.id, Some(part)))
            };
            let peer = bench.network.describe(peer, &[]);
            assert_eq!(
                has_spare(&peer),
                parts.iter().all(survives),
                "{:?} {peer:#?}",
                bench.wiring
            );
        }
    }
    assert!(
        outcomes.len() == 4 && outcomes.values().all(|&count| count > 20),
        "{outcomes:?}"
    );
}

#[test]
fn a_path_whose_replies_come_too_late_for_a_survey_is_cut_only_once_it_is_down() {
    let wiring = Wiring {
        nodes: vec![vec![0, 1]; 3],
        trunks: Vec::new(),
        dead: None,
    };
    let mut bench = Bench::new(wiring, None);
    let peers = bench.network.roster_mut().all_mut();
    for path in peers.flat_map(|peer| &mut peer.paths) {
        path.delay.follow(2e6);
    }
    bench.wiring.dead = Some(Part::Switch(1));
    assert_eq!(bench.suspects(), [""; 0]);
    bench.run(2000, Vec::new());
    assert_ne!(bench.suspects(), [""; 0]);
}

#[test]
fn surveys_stay_within_their_budget_however_often_they_are_asked_for() {
    for (demand, most_bps) in [(Demand::Survey, 0.9e6), (Demand::Watch, 0.1e6)] {
        let wiring = Wiring {
            nodes: vec![vec![0]; 20],
            trunks: Vec::new(),
            dead: None,
        };
        let mut bench = Bench::new(wiring, None);
        let (mut finished, mut times) = (0, Vec::new());
        while finished < 4 {
            finished = bench
                .surveyor
                .demand(bench.now, &bench.network, demand, false)
                .finished;
            times.resize(finished as usize, (bench.now, bench.surveyed.len()));
            bench.run(1, Vec::new());
        }
        // Each peer's probes are as many as ours, and all get a small reply.
        let frames = &bench.surveyed[times[0].1..times[3].1];
        let both_ways = |frame: &Frame| match frame.kind {
            kind::PROBE => 2 * (frame.cost() + Frame::default().cost()),
            _ => frame.cost(),
        };
        let bits = 8.0 * frames.iter().map(both_ways).sum::<usize>() as f64;
        let bps = bits / (times[3].0 - times[0].0).as_secs_f64();
        assert!(
            (most_bps / 4.0..most_bps).contains(&bps),
            "{demand:?}: {bps}"
        );
    }
}
