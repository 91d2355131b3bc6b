//! A node with two rails and one peer, whose maps the tests write in place of a daemon.
//!
//! Verifying the programs takes a while, so all tests share one rig and take turns. Their clock
//! stands still until a test moves it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use aya::maps::{Array, HashMap, Map, MapData};
use braid::datapath::{Clock, Datapath, Pins, Role};
use braid::forwarding::{Forwarding, PathId, PathPlan, PathReading};
use braid::os::Netlink;
use braid_lab::Namespace;
use braid_maps::{
    Alias, Channel, Flow, FlowKey, Host, Inlet, Key, LAYOUT_VERSION, Lag, Lane, Mode, NodeId,
    Owner, Pair, PathKey, Rank, Rate, Rule, Settings, State, Station, VlanId, Window, limits,
};
use bytemuck::{Pod, Zeroable};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::frames::{CLUSTER, OUR_ADDRESS, OUR_EPOCH, PEER, PEER_EPOCH, US};
use crate::wires::{INTERFACE, RAILS, Wires};

/// The rig's own bpffs covers the machine's.
pub const PINS: &str = "/sys/fs/bpf/braid0";
/// Both rails have this VLAN as well as the untagged one.
pub const VLAN: u16 = 101;
pub const SUBNET_BROADCAST: [u8; 4] = [10, 9, 0, 255];
/// The second rail's own.
pub const RAIL_ADDRESS: [u8; 4] = [10, 102, 0, 1];
pub const SECOND_NS: u64 = 1_000_000_000;
/// The time at which each test starts.
pub const START_NS: u64 = 1000 * SECOND_NS;
pub const PROBE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Rig {
    pub datapath: Datapath,
    pub wires: Wires,
    pub now_ns: u64,
    /// How often tests have had the daemon look for idle peers.
    pub looks: u32,
    /// As they stood after the last frame.
    pub counters: BTreeMap<String, u64>,
}

static RIG: LazyLock<(Namespace, Mutex<Rig>)> = LazyLock::new(|| {
    let namespace = Namespace::new().unwrap();
    let rig = namespace.enter(|| Rig::new(&namespace)).unwrap();
    (namespace, Mutex::new(rig))
});

/// Runs a test on a rig in its first state, and on one CPU, as the stack would send a datagram.
pub fn with_rig(test: impl FnOnce(&mut Rig) + Send) {
    if !braid_tests::can_run(&[]) {
        return;
    }
    let (namespace, rig) = &*RIG;
    let entered = namespace.enter(|| {
        let mut rig = rig.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cpus = CpuSet::new();
        cpus.set(sched_getcpu()?)?;
        sched_setaffinity(Pid::from_raw(0), &cpus)?;
        rig.reset();
        test(&mut rig);
        Ok(())
    });
    entered.unwrap();
}

/// A healthy path between the rails of this number.
pub fn path(rail: u8, vlan: u16) -> PathPlan {
    PathPlan {
        id: PathId {
            rail,
            vlan: VlanId::new(vlan),
            peer_rail: rail,
        },
        slot: 0,
        rank: Rank::Best,
        held: false,
        lag: Lag::None,
        rate: Rate::from_mbps(900),
        link: Rate::from_mbps(900),
        in_use: true,
        trims: false,
        least_run: 0,
    }
}

/// An untagged path, with a change.
pub fn changed(rail: u8, change: impl FnOnce(&mut PathPlan)) -> PathPlan {
    let mut path = path(rail, 0);
    change(&mut path);
    path
}

/// A rule that every IP packet matches.
pub fn rule(mode: Mode) -> Rule {
    Rule {
        max_size: u32::MAX,
        first_port: 0,
        last_port: u16::MAX,
        protocol: Rule::ANY,
        dscp: Rule::ANY,
        mode: mode as u32,
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Entry<T>(pub T);

// SAFETY: both traits ask for a type of which any bytes are a valid value.
unsafe impl<T: Pod> aya::Pod for Entry<T> {}

/// Opens a pinned map as one of aya's typed maps.
pub fn pinned<M: TryFrom<Map, Error = aya::maps::MapError>>(pin: &Path) -> M {
    let map = Map::from_map_data(MapData::from_pin(pin).unwrap());
    map.unwrap().try_into().unwrap()
}

pub fn table<K: Pod, V: Pod>(name: &str) -> HashMap<MapData, Entry<K>, Entry<V>> {
    pinned(&Path::new(PINS).join("maps").join(name))
}

fn clear<K: Pod, V: Pod>(name: &str) {
    let mut table = table::<K, V>(name);
    for key in table.keys().flatten().collect::<Vec<_>>() {
        table.remove(&key).unwrap();
    }
}

pub fn row<V: Pod>(name: &str) -> Array<MapData, Entry<V>> {
    pinned(&Path::new(PINS).join("maps").join(name))
}

const PEER_ID: Entry<NodeId> = Entry(NodeId::of(PEER));

impl Rig {
    fn new(namespace: &Namespace) -> Result<Self> {
        namespace.mount_bpffs(Path::new("/sys/fs/bpf"))?;
        let wires = Wires::new(namespace)?;
        let mut datapath = Datapath::load_with_clock(Pins { dir: PINS.into() }, 4, Clock::Stopped)?;
        let netlink = Netlink::open()?;
        let links = netlink.links()?;
        for link in &links {
            if link.name == INTERFACE {
                datapath.attach_interface(&netlink, link, &links)?;
            } else if RAILS.contains(&link.name.as_str()) {
                datapath.attach(&netlink, link, Role::Rail, || Ok(()))?;
            }
        }
        Ok(Self {
            datapath,
            wires,
            now_ns: START_NS,
            looks: 0,
            counters: BTreeMap::new(),
        })
    }

    /// Leaves one untagged path on each rail, no key, no rule, and no probes due.
    pub fn reset(&mut self) {
        let mut settings = Settings {
            layout_version: LAYOUT_VERSION,
            ifindex: self.wires.interface,
            mac: US,
            mtu: 1500,
            cluster: CLUSTER,
            epoch: OUR_EPOCH,
            lease_ns: u64::MAX,
            probe_interval_us: PROBE_INTERVAL.as_micros() as u32,
            hints: Settings::HIDE_GAPS,
            flood_count: 2,
            flood_rails: 2,
            ..Settings::zeroed()
        };
        let mut lanes = BTreeMap::new();
        for (ifindex, rail) in self.wires.rails.into_iter().zip(0..) {
            let entry = &mut settings.rails[usize::from(rail)];
            (entry.ifindex, entry.number) = (ifindex, rail as u8);
            entry.flags = braid_maps::Rail::XDP_SENDS;
            settings.flood[usize::from(rail)] = Lane { rail, vlan: 0 };
            lanes.extend([0, VLAN].map(|vlan| (Lane { rail, vlan }, Lane { rail, vlan })));
        }
        let maps = &mut self.datapath.maps;
        maps.set_settings(&settings).unwrap();
        maps.set_lanes(&lanes).unwrap();
        let addresses = [
            (OUR_ADDRESS.into(), Owner::INTERFACE),
            (SUBNET_BROADCAST.into(), Owner::INTERFACE),
            (RAIL_ADDRESS.into(), Owner::rail(1)),
        ];
        maps.set_addresses(&addresses.into()).unwrap();
        while maps.next_active().is_some() || maps.next_sighting().is_some() {}
        self.now_ns = START_NS;
        self.pass(Duration::ZERO);
        self.set_sequence(0);
        row("overload").set(0, Entry(0_u64), 0).unwrap();
        row("alarm").set(0, Entry(0_u64), 0).unwrap();
        for mut recent in ["segments", "hellos"].map(row) {
            (0..limits::RECENT as u32)
                .for_each(|place| recent.set(place, Entry(0_u64), 0).unwrap());
        }
        clear::<Station, Host>("hosts");
        clear::<Pair, u32>("talks");
        clear::<Pair, Channel>("channels");
        clear::<Alias, Inlet>("inlets");
        clear::<FlowKey, Flow>("flows");
        self.set_paths(&[path(0, 0), path(1, 0)]);
        self.wires.collect();
        self.moved();
    }

    /// Lets time pass.
    pub fn pass(&mut self, time: Duration) {
        self.now_ns += time.as_nanos() as u64;
        self.datapath.maps.set_clock(self.now_ns).unwrap();
    }

    /// Gives the number of the next protected packet.
    pub fn set_sequence(&mut self, sequence: u32) {
        let counter = Window::counter(PEER_ID.0);
        row("sequences").set(counter, Entry(sequence), 0).unwrap();
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.datapath.maps.settings().unwrap();
        change(&mut settings);
        self.datapath.maps.set_settings(&settings).unwrap();
    }

    pub fn set_rules(&mut self, rules: &[Rule]) {
        self.configure(|settings| {
            settings.rules[..rules.len()].copy_from_slice(rules);
            settings.rule_count = rules.len() as u8;
        });
    }

    pub fn set_keys(&mut self, keys: &[Key]) {
        self.configure(|settings| {
            settings.keys[..keys.len()].copy_from_slice(keys);
            settings.key_count = keys.len() as u8;
        });
    }

    /// Gives the peer these paths, in slots 0 and up, as a daemon would.
    pub fn change_paths(&mut self, paths: &[PathPlan]) {
        let place = |(path, slot): (&PathPlan, u8)| PathPlan {
            slot,
            in_use: path.rank == Rank::Best,
            ..*path
        };
        let forwarding = Forwarding {
            epoch: PEER_EPOCH,
            paths: paths.iter().zip(0..).map(place).collect(),
        };
        self.datapath.maps.set_peer(PEER, &forwarding).unwrap();
    }

    /// Makes the peer anew, with these paths, and in use as if a round had just been answered.
    pub fn set_paths(&mut self, paths: &[PathPlan]) {
        self.datapath.maps.remove_peer(PEER).unwrap();
        self.change_paths(paths);
        let mut state = State {
            round_ns: self.now_ns,
            epoch: PEER_EPOCH,
            ..State::zeroed()
        };
        for (state, PathPlan { id, .. }) in state.paths.iter_mut().zip(paths) {
            let key = PathKey {
                vlan: VlanId::raw(id.vlan),
                rail: id.rail,
                peer_rail: id.peer_rail,
            };
            (state.key, state.generation) = (key.bits(), 1);
        }
        table("states").insert(PEER_ID, Entry(state), 0).unwrap();
    }

    pub fn is_peer_in_use(&self) -> bool {
        table::<_, State>("states").get(&PEER_ID, 0).is_ok()
    }

    pub fn state(&self) -> State {
        let Entry(state) = table("states").get(&PEER_ID, 0).unwrap();
        state
    }

    /// The next packet reviews the result.
    pub fn change_state(&mut self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        state.review_ns = 0;
        table("states").insert(PEER_ID, Entry(state), 0).unwrap();
    }

    /// Makes these slots' probes a second old, and tells whether another path has answered since.
    pub fn silence(&mut self, slots: &[usize], another_answered: bool) {
        let then = ((self.now_ns - SECOND_NS) / 1000) as u32 | 1;
        self.change_state(|state| {
            state.answered_us = then - if another_answered { 0 } else { 5000 };
            for &slot in slots {
                state.paths[slot].waiting_us = then;
            }
        });
    }

    pub fn path_states(&self, slots: usize) -> Vec<PathReading> {
        let readings = self.datapath.maps.readings(PEER).into_iter();
        readings.flatten().take(slots).collect()
    }
}
