//! Nodes joined by one switch per rail, in virtual time.
//!
//! Each node has a stand-in for the kernel programs, which answers probes and keeps what the daemon
//! writes. It vets nothing, so the daemon's own checks are all that stands between a frame and a
//! peer.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use braid_maps::wire::{self, Control, Ethernet, flag, kind};
use braid_maps::{Key, Mac, Rate, VlanId, limits};

use super::programs::{Fate, Programs};
use crate::health::{
    Actions, Arrival, Codec, Condition, Frame, GuestTables, Local, LocalRail, Moment, Network,
    PeerRoute, RailInfo, TICK, Vlan,
};
use crate::snapshot::{self, Event, State};

const HOP: Duration = Duration::from_micros(25);

pub fn key(number: u64) -> Key {
    Key { words: [number; 2] }
}

/// A frame as a socket shows it, without its tag.
#[derive(Clone)]
pub struct Transit {
    pub from: usize,
    pub rail: u8,
    pub bytes: Vec<u8>,
}

impl Transit {
    pub fn header(&self) -> Control {
        bytemuck::pod_read_unaligned(&self.bytes[..Control::SIZE])
    }
}

pub struct Node {
    pub local: Local,
    pub daemon: Option<Network>,
    pub is_paused: bool,
    /// Whether it has traffic for all its peers.
    pub is_busy: bool,
    /// The largest packet that each rail's cable passes. A cut one has 0.
    pub passes: [u16; limits::RAILS],
    /// The part of the data and of the padded probes that each rail's cable loses.
    pub losses: [f64; limits::RAILS],
    /// Whether each rail's port drops the IP packets for it.
    pub drops_ip: [bool; limits::RAILS],
    /// How long data waits for each rail's port.
    pub queues_us: [u32; limits::RAILS],
    pub events: Vec<Event>,
    pub programs: Programs,
    pub host_routes: BTreeMap<IpAddr, PeerRoute>,
    /// What its daemon has put on the first rail, by kind of frame.
    pub sent_bytes: BTreeMap<u8, usize>,
    inbox: Vec<Arrival>,
    outbox: Vec<Frame>,
    pub clock: Moment,
}

impl Node {
    fn new(index: usize, rails: u8, vlans: u16) -> Self {
        let rail = |number| LocalRail {
            info: RailInfo {
                number,
                condition: Condition::Up,
                port: None,
                speed: Rate::from_mbps(1000),
                device: format!("eth{number}").into(),
            },
            vlans: (0..vlans)
                .map(|id| Vlan {
                    id: VlanId::new(id),
                    drained: false,
                })
                .collect(),
        };
        let [high, low] = (index as u16).to_be_bytes();
        Self {
            local: Local {
                codec: Codec {
                    mac: Mac::of_node([0, 0, high, low, 0]),
                    cluster: 1,
                    epoch: 1 + index as u32,
                    keys: vec![key(1)],
                },
                name: format!("n{index}"),
                mtu: 1500,
                burst_bytes: 65_536,
                rails: (0..rails).map(rail).collect(),
                probe_interval: Duration::from_millis(5),
                forget_after: Duration::from_mins(10),
                max_peers: 2048,
                ..Local::default()
            },
            daemon: None,
            is_paused: false,
            is_busy: false,
            passes: [u16::MAX; _],
            events: Vec::new(),
            losses: [0.0; _],
            drops_ip: [false; _],
            queues_us: [0; _],
            programs: Programs::default(),
            host_routes: BTreeMap::new(),
            sent_bytes: BTreeMap::new(),
            outbox: Vec::new(),
            inbox: Vec::new(),
            clock: Moment::default() + Duration::from_hours(1 + index as u64),
        }
    }

    pub fn mac(&self) -> Mac {
        self.local.codec.mac
    }

    pub fn network(&self) -> &Network {
        self.daemon.as_ref().expect("the daemon runs")
    }

    pub fn status(&self) -> Vec<snapshot::Peer> {
        let peers = self.network().peers();
        peers
            .map(|peer| self.network().describe(peer, &[]))
            .collect()
    }

    pub fn warnings(&self) -> String {
        self.network().warnings(self.clock).join("\n")
    }

    fn carries(&self, rail: u8, size: u16) -> bool {
        self.local.rail(rail).is_some_and(LocalRail::has_carrier)
            && self.passes[usize::from(rail)] >= size.max(1)
    }

    /// Gives the daemon an input, if it runs, and carries out what it asks for.
    fn drive(&mut self, input: impl FnOnce(&mut Network, Moment, &mut Programs) -> Actions) {
        if let Some(daemon) = &mut self.daemon {
            let actions = input(daemon, self.clock, &mut self.programs);
            self.carry_out(actions);
        }
    }

    fn carry_out(&mut self, actions: Actions) {
        fn apply<K: Ord, V>(to: &mut BTreeMap<K, V>, changes: BTreeMap<K, Option<V>>) {
            for (key, change) in changes {
                match change {
                    Some(value) => to.insert(key, value),
                    None => to.remove(&key),
                };
            }
        }
        apply(&mut self.programs.peers, actions.peers);
        apply(&mut self.programs.channels, actions.guests.channels);
        apply(&mut self.programs.inlets, actions.guests.inlets);
        apply(&mut self.host_routes, actions.routes);
        self.events.extend(actions.events);
        self.outbox.extend(actions.frames);
    }

    /// Returns the frames that wait to be sent.
    fn flush(&mut self, from: usize) -> Vec<Transit> {
        let frames = std::mem::take(&mut self.outbox);
        let send = |frame: Frame| {
            if frame.rail == 0 {
                *self.sent_bytes.entry(frame.kind).or_default() += frame.cost();
            }
            self.clock.ns += 1;
            let mut bytes = self.local.codec.encode(&frame, self.clock);
            if frame.vlan.is_some() {
                let macs = size_of::<[Mac; 2]>();
                bytes.drain(macs..macs + 4);
            }
            if frame.kind == kind::PROBE && frame.flags & flag::IN_IP != 0 {
                let ethertype = size_of::<[Mac; 2]>();
                let header = ethertype..size_of::<Ethernet>() + wire::in_ip::HEADER;
                bytes.splice(header, wire::ETHERTYPE.to_be_bytes());
            }
            Transit {
                from,
                rail: frame.rail,
                bytes,
            }
        };
        frames.into_iter().map(send).collect()
    }

    fn answer(&self, mut probe: Control) -> Option<Vec<u8>> {
        let Codec { keys, epoch, .. } = &self.local.codec;
        let key = keys.iter().find(|key| probe.sign(key) == probe.tag);
        if key.is_none() && probe.tag != 0 {
            return None;
        }
        let ends = &mut probe.ethernet;
        std::mem::swap(&mut ends.source, &mut ends.destination);
        (probe.kind, probe.probe_epoch, probe.epoch) = (kind::REPLY, probe.epoch, *epoch);
        probe.tag = key.map_or(0, |key| probe.sign(key));
        Some(bytemuck::bytes_of(&probe).to_vec())
    }

    fn read_inbox(&mut self) {
        if !self.is_paused && !self.inbox.is_empty() {
            let arrivals = std::mem::take(&mut self.inbox);
            self.drive(|daemon, now, _| daemon.receive(now, &arrivals));
        }
    }

    fn tick(&mut self) {
        if !self.is_paused && self.daemon.is_some() {
            let arrivals = std::mem::take(&mut self.inbox);
            self.drive(|daemon, now, programs| daemon.tick(now, &arrivals, programs));
        }
    }
}

pub struct World {
    pub nodes: Vec<Node>,
    /// While it is `Some`, every frame that reaches a daemon is added, with its receiver.
    pub tape: Option<Vec<(usize, Transit)>>,
    /// Whether frames that are sent together arrive in any order.
    pub reorders: bool,
    wire: Vec<Transit>,
    luck: fastrand::Rng,
}

fn index_of(mac: Mac) -> usize {
    u16::from_be_bytes([mac.octets[3], mac.octets[4]]).into()
}

impl World {
    /// No daemon runs yet. The first VLAN is untagged.
    pub fn new(nodes: usize, rails: u8, vlans: u16) -> Self {
        Self {
            nodes: (0..nodes)
                .map(|index| Node::new(index, rails, vlans))
                .collect(),
            tape: None,
            reorders: false,
            wire: Vec::new(),
            luck: fastrand::Rng::with_seed(1),
        }
    }

    /// Nodes with two rails that have found each other.
    pub fn settled(nodes: usize) -> Self {
        let mut world = Self::new(nodes, 2, 1);
        world.start_all();
        world.run(Duration::from_secs(1));
        assert!(world.is_all_up());
        world.forget_events();
        world
    }

    pub fn forget_events(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.events.clear());
    }

    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.start(node));
    }

    /// Starts a daemon, or a new one, on what the maps hold.
    pub fn start(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        let (local, peers) = (node.local.clone(), &node.programs.peers);
        let (mut daemon, actions) = Network::start(node.clock, local, &BTreeMap::new(), peers);
        let Programs {
            channels, inlets, ..
        } = &node.programs;
        let tables = GuestTables {
            channels: channels.iter().map(|(&key, &it)| (key, Some(it))).collect(),
            inlets: inlets.iter().map(|(&key, &it)| (key, Some(it))).collect(),
            ..GuestTables::default()
        };
        daemon.adopt_guests(node.clock, &tables);
        node.daemon = Some(daemon);
        node.carry_out(actions);
    }

    /// Starts a node with new maps and a clock that begins anew.
    pub fn reboot(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.local.codec.epoch += 1 << 16;
        node.clock = Moment::default() + Duration::from_secs(10);
        node.programs = Programs::default();
        node.host_routes.clear();
        self.start(index);
    }

    /// Ends a daemon once its frames are sent.
    pub fn stop(&mut self, index: usize) {
        self.wire.extend(self.nodes[index].flush(index));
        self.nodes[index].daemon = None;
    }

    pub fn say_goodbye(&mut self, index: usize) {
        self.nodes[index].drive(|daemon, _, _| daemon.say_goodbye());
        self.stop(index);
    }

    pub fn configure(&mut self, node: usize, change: impl FnOnce(&mut Local)) {
        let node = &mut self.nodes[node];
        change(&mut node.local);
        let local = node.local.clone();
        node.drive(|daemon, now, _| daemon.configure(now, local, &BTreeMap::new()));
    }

    pub fn set_cut(&mut self, node: usize, rail: u8, is_cut: bool) {
        self.nodes[node].passes[usize::from(rail)] = if is_cut { 0 } else { u16::MAX };
    }

    pub fn set_condition(&mut self, node: usize, rail: u8, condition: Condition) {
        self.configure(node, |local| {
            local.rails[usize::from(rail)].info.condition = condition;
        });
    }

    /// Hands a frame to a node's daemon, whatever the cables do.
    pub fn inject(&mut self, to: usize, Transit { rail, bytes, .. }: Transit) {
        self.nodes[to].inbox.push(Arrival { rail, bytes });
    }

    /// One tick of every daemon, and all the frames that follow from it.
    pub fn step(&mut self) {
        for index in 0..self.nodes.len() {
            if self.nodes[index].is_busy {
                self.show_traffic(index);
            }
            self.nodes[index].tick();
            self.wire.extend(self.nodes[index].flush(index));
        }
        let mut left = TICK;
        while !self.wire.is_empty() {
            left = left.checked_sub(HOP).expect("an exchange of frames ends");
            self.pass(HOP);
            let running: Vec<_> = (0..self.nodes.len())
                .filter(|&node| self.nodes[node].daemon.is_some())
                .collect();
            if self.reorders {
                self.luck.shuffle(&mut self.wire);
            }
            for frame in std::mem::take(&mut self.wire) {
                match frame.header().ethernet.destination {
                    wire::ALL_NODES => running.iter().for_each(|&to| self.deliver(to, &frame)),
                    mac if mac.rail() == Some(frame.rail) => self.deliver(index_of(mac), &frame),
                    _ => {}
                }
            }
            for index in running {
                self.nodes[index].read_inbox();
                self.wire.extend(self.nodes[index].flush(index));
            }
        }
        self.pass(left);
    }

    fn pass(&mut self, time: Duration) {
        for node in &mut self.nodes {
            node.clock = node.clock + time;
        }
    }

    fn joins(&self, ends: [usize; 2], rail: u8, size: u16) -> bool {
        ends.iter().all(|&end| self.nodes[end].carries(rail, size))
    }

    fn deliver(&mut self, to: usize, frame: &Transit) {
        let size = (frame.bytes.len() - size_of::<Ethernet>()) as u16;
        if to == frame.from || !self.joins([frame.from, to], frame.rail, size) {
            return;
        }
        if frame.header().kind == kind::PROBE {
            let loss = self.nodes[to].losses[usize::from(frame.rail)];
            let is_data = frame.header().flags & flag::IN_IP != 0;
            if is_data && self.nodes[to].drops_ip[usize::from(frame.rail)]
                || frame.header().size != 0 && self.luck.f64() < loss
            {
                return;
            }
            let reply = self.nodes[to].answer(frame.header());
            self.wire.extend(reply.map(|bytes| Transit {
                from: to,
                rail: frame.rail,
                bytes,
            }));
        } else if self.nodes[to].daemon.is_some() {
            if let Some(tape) = &mut self.tape {
                tape.push((to, frame.clone()));
            }
            self.inject(to, frame.clone());
        }
    }

    /// Counts a tick's traffic from a node to all its peers.
    fn show_traffic(&mut self, index: usize) {
        let mut programs = std::mem::take(&mut self.nodes[index].programs);
        programs.carry(|mac, id| {
            let (to, rail) = (index_of(mac), usize::from(id.rail));
            self.joins([index, to], id.rail, 0).then_some(Fate {
                loss: self.nodes[to].losses[rail].max(self.nodes[to].drops_ip[rail].into()),
                queue_us: self.nodes[to].queues_us[rail],
            })
        });
        self.nodes[index].programs = programs;
    }

    pub fn run(&mut self, time: Duration) {
        for _ in 0..time.as_nanos().div_ceil(TICK.as_nanos()) {
            self.step();
        }
    }

    /// Runs until the condition holds, and returns how long that took.
    #[track_caller]
    pub fn within(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> Duration {
        let mut taken = Duration::ZERO;
        while !holds(self) {
            assert!(
                taken < limit,
                "not within {limit:?}: {:#?}",
                self.nodes[0].status().first()
            );
            self.step();
            taken += TICK;
        }
        taken
    }

    /// The first path over a rail, as `node` shows it.
    pub fn path(&self, node: usize, peer: usize, rail: u8) -> Option<snapshot::Path> {
        let (network, mac) = (self.nodes[node].network(), self.nodes[peer].mac());
        let peer = network.peers().find(|peer| peer.mac() == mac)?;
        let mut paths = network.describe(peer, &[]).paths.into_iter();
        paths.find(|path| path.rail == format!("eth{rail}"))
    }

    pub fn is(&self, state: State, node: usize, peer: usize, rail: u8) -> bool {
        self.path(node, peer, rail)
            .is_some_and(|path| path.state == state)
    }

    /// Whether every node has every other for a peer, with one path up on each rail and VLAN.
    pub fn is_all_up(&self) -> bool {
        self.nodes.iter().all(|node| {
            let lanes: usize = node.local.rails.iter().map(|rail| rail.vlans.len()).sum();
            let is_whole =
                |peer: &snapshot::Peer| peer.state == State::Up && peer.paths.len() == lanes;
            let peers = node.status();
            peers.len() == self.nodes.len() - 1 && peers.iter().all(is_whole)
        })
    }
}
