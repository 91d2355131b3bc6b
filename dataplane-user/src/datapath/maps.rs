//! Typed access to the maps.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, Queue};
use braid_maps::{
    BLOCK, BlockKey, Counts, Drops, Host, Lane, Mac, Nonces, PathState, Route, Settings, State,
    Traffic, Window, limits,
};
use bytemuck::{Pod, Zeroable};

const ANY: u64 = 0;
/// Protected packets are numbered on while we hold a copy of their counter, and no number may be
/// used twice. So the copy leaps over more numbers than can go meanwhile. The leaps must stay short
/// of what the peer takes for a new start, or it would deliver the late copies of earlier packets.
const MIGRATION_LEAP: u32 = Window::FURTHEST_BEHIND / 2;
const SLOT_LEAP: u32 = MIGRATION_LEAP / limits::PATHS as u32;

/// Lends aya's marker trait to the types that the kernel programs share with us.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<T>(T);

// SAFETY: both traits ask for a type of which any bytes are a valid value.
unsafe impl<T: Pod> aya::Pod for Raw<T> {}

/// A hash map.
struct Table<K, V>(HashMap<MapData, Raw<K>, Raw<V>>);

impl<K: Pod, V: Pod> Table<K, V> {
    fn get(&self, key: K) -> Option<V> {
        self.0.get(&Raw(key), ANY).ok().map(|Raw(value)| value)
    }

    fn set(&mut self, key: K, value: V) -> Result<(), MapError> {
        self.0.insert(Raw(key), Raw(value), ANY)
    }

    /// Tells whether there was such an entry.
    fn remove(&mut self, key: K) -> bool {
        self.0.remove(&Raw(key)).is_ok()
    }

    fn entries(&self) -> Vec<(K, V)> {
        self.0
            .iter()
            .flatten()
            .map(|(Raw(key), Raw(value))| (key, value))
            .collect()
    }

    /// Makes the map equal to `wanted`, and never lacks an entry that both have.
    fn replace(&mut self, wanted: &BTreeMap<K, V>) -> Result<(), MapError>
    where
        K: Ord,
        V: PartialEq,
    {
        let found: BTreeMap<K, V> = self.entries().into_iter().collect();
        for &key in found.keys().filter(|key| !wanted.contains_key(key)) {
            self.remove(key);
        }
        wanted
            .iter()
            .filter(|(key, value)| found.get(key) != Some(value))
            .try_for_each(|(&key, &value)| self.set(key, value))
    }
}

pub struct Maps {
    settings: Array<MapData, Raw<Settings>>,
    lanes: Table<Lane, Lane>,
    addresses: Table<u32, u8>,
    routes: Table<BlockKey, Route>,
    states: Table<BlockKey, State>,
    nonces: Table<BlockKey, Nonces>,
    windows: Table<Mac, Window>,
    hosts: Table<Mac, Host>,
    active: Queue<MapData, Raw<Mac>>,
    traffic: PerCpuArray<MapData, Raw<Traffic>>,
    drops: PerCpuArray<MapData, Raw<Drops>>,
    activity: PerCpuArray<MapData, Raw<Counts>>,
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    // Programs that are loaded later still refer to the map by its descriptor, which `T` keeps
    // open.
    ebpf.take_map(name)
        .expect("the object has it")
        .try_into()
        .with_context(|| format!("map {name}"))
}

fn key(peer: Mac, block: usize) -> BlockKey {
    BlockKey {
        peer,
        block: block as u16,
    }
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            settings: take(ebpf, "settings")?,
            lanes: Table(take(ebpf, "lanes")?),
            addresses: Table(take(ebpf, "addresses")?),
            routes: Table(take(ebpf, "routes")?),
            states: Table(take(ebpf, "states")?),
            nonces: Table(take(ebpf, "nonces")?),
            windows: Table(take(ebpf, "windows")?),
            hosts: Table(take(ebpf, "hosts")?),
            active: take(ebpf, "active")?,
            traffic: take(ebpf, "traffic")?,
            drops: take(ebpf, "drops")?,
            activity: take(ebpf, "activity")?,
        })
    }

    /// All zero in new maps.
    pub fn settings(&self) -> Result<Settings> {
        Ok(self.settings.get(&0, ANY)?.0)
    }

    pub fn set_settings(&mut self, settings: &Settings) -> Result<()> {
        self.settings
            .set(0, Raw(*settings), ANY)
            .context("cannot write the settings map")
    }

    /// Each lane, with the one that speaks for it.
    pub fn lanes(&self) -> BTreeMap<Lane, Lane> {
        self.lanes.entries().into_iter().collect()
    }

    pub fn set_lanes(&mut self, speakers: &BTreeMap<Lane, Lane>) -> Result<()> {
        self.lanes
            .replace(speakers)
            .context("cannot write the lanes map")
    }

    pub fn set_addresses(&mut self, addresses: &BTreeSet<Ipv4Addr>) -> Result<()> {
        let wanted = addresses
            .iter()
            .take(limits::ADDRESSES)
            .map(|address| (u32::from_ne_bytes(address.octets()), 1));
        self.addresses
            .replace(&wanted.collect())
            .context("cannot write the addresses map")
    }

    /// Every peer with its blocks in order.
    pub fn peers(&self) -> BTreeMap<Mac, Vec<Route>> {
        let mut entries = self.routes.entries();
        entries.sort_by_key(|(key, _)| key.block);
        let mut peers = BTreeMap::<Mac, Vec<Route>>::new();
        for (key, route) in entries {
            peers.entry(key.peer).or_default().push(route);
        }
        peers
    }

    /// Replaces a peer's paths. Block 0 leads to the others, so it is written last.
    ///
    /// A new peer's protected packets are numbered from `sequence`, which must move with the clock:
    /// the peer may still remember the numbers that it had from us before we forgot it.
    pub fn set_peer(
        &mut self,
        peer: Mac,
        blocks: &[Route],
        authenticated: bool,
        sequence: u32,
    ) -> Result<()> {
        for (block, route) in blocks.iter().enumerate().rev() {
            let key = key(peer, block);
            if self.states.get(key).is_none() {
                self.states
                    .set(
                        key,
                        State {
                            sequence,
                            ..State::zeroed()
                        },
                    )
                    .context("cannot write the states map")?;
            }
            let old = self.routes.get(key);
            if old != Some(*route) {
                self.routes
                    .set(key, *route)
                    .context("cannot write the routes map")?;
            }
            // With a new epoch the peer's clock may have started anew.
            let is_same_epoch = old.is_some_and(|old| old.epoch == route.epoch);
            if authenticated && !(is_same_epoch && self.nonces.get(key).is_some()) {
                self.nonces
                    .set(key, Nonces::zeroed())
                    .context("cannot write the nonces map")?;
            }
        }
        self.remove_blocks(peer, blocks.len());
        Ok(())
    }

    /// Clears the counters of a slot that a new path is about to take.
    pub fn clear_slot(&mut self, peer: Mac, slot: usize) -> Result<()> {
        let key = key(peer, slot / BLOCK);
        if let Some(mut state) = self.states.get(key) {
            state.paths[slot % BLOCK] = PathState::default();
            state.sequence = state.sequence.wrapping_add(SLOT_LEAP);
            self.states
                .set(key, state)
                .context("cannot write the states map")?;
        }
        Ok(())
    }

    /// For states that are copies of those which the attached programs still use.
    pub(super) fn leap_sequences(&mut self) -> Result<()> {
        for (key, mut state) in self.states.entries() {
            state.sequence = state.sequence.wrapping_add(MIGRATION_LEAP);
            self.states
                .set(key, state)
                .context("cannot write the states map")?;
        }
        Ok(())
    }

    pub fn remove_peer(&mut self, peer: Mac) {
        self.remove_blocks(peer, 0);
        self.windows.remove(peer);
    }

    fn remove_blocks(&mut self, peer: Mac, first: usize) {
        for key in (first..).map(|block| key(peer, block)) {
            if !(self.routes.remove(key) | self.states.remove(key) | self.nonces.remove(key)) {
                break;
            }
        }
    }

    /// The kernel's view of a peer's first `slots` slots, or of fewer if it has fewer.
    pub fn path_states(&self, peer: Mac, slots: usize) -> Vec<PathState> {
        (0..slots.div_ceil(BLOCK))
            .map_while(|block| self.states.get(key(peer, block)))
            .flat_map(|state| state.paths)
            .collect()
    }

    /// The next of the peers that traffic has lately gone to.
    pub fn next_active(&mut self) -> Option<Mac> {
        self.active.pop(ANY).ok().map(|Raw(peer)| peer)
    }

    /// Forgets on which lanes plain hosts were heard. Tells whether it knew of any.
    pub fn forget_hosts(&mut self) -> bool {
        let mut hosts = self.hosts.entries();
        hosts.retain(|(_, host)| host.lane != Lane::LOCAL && host.lane != Lane::NONE);
        for &(mac, _) in &hosts {
            self.hosts.remove(mac);
        }
        !hosts.is_empty()
    }

    /// The MACs behind the interface.
    pub fn guests(&self) -> Vec<Mac> {
        let hosts = self.hosts.entries().into_iter();
        hosts
            .filter(|(_, host)| host.lane == Lane::LOCAL)
            .map(|(mac, _)| mac)
            .collect()
    }

    pub fn traffic(&self, rail: u8) -> Result<Traffic> {
        let [tx_bytes, rx_bytes] = sum(&self.traffic, rail.into())?[..] else {
            unreachable!("it has two counters")
        };
        Ok(Traffic { tx_bytes, rx_bytes })
    }

    pub fn drops(&self) -> Result<BTreeMap<String, u64>> {
        Ok(Drops::NAMES
            .iter()
            .map(ToString::to_string)
            .zip(sum(&self.drops, 0)?)
            .collect())
    }

    pub fn activity(&self) -> Result<BTreeMap<String, u64>> {
        Ok(Counts::NAMES
            .iter()
            .map(ToString::to_string)
            .zip(sum(&self.activity, 0)?)
            .collect())
    }
}

/// Adds up an entry that is all counters over the CPUs.
fn sum<T: Pod>(map: &PerCpuArray<MapData, Raw<T>>, index: u32) -> Result<Vec<u64>> {
    let mut totals = vec![0; size_of::<T>() / size_of::<u64>()];
    for Raw(entry) in map.get(&index, ANY)?.iter() {
        for (total, count) in totals
            .iter_mut()
            .zip(bytemuck::cast_slice::<T, u64>(std::slice::from_ref(entry)))
        {
            *total += count;
        }
    }
    Ok(totals)
}
