//! Typed access to the maps.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, Queue};
use braid_maps::{
    Alias, Channel, Counts, Drops, Host, Inlet, Lane, Mac, NodeId, Owner, Pair, Settings, Sighting,
    Station, Traffic, Window, limits,
};
use bytemuck::Pod;

use super::layout1;
use super::route::Outline;
use super::routes::Routes;
use super::states::States;
use super::table::{ANY, Raw, Row, Table, take};
use crate::forwarding::{Forwarding, PathReading};
use crate::health::GuestTables;

pub struct Maps {
    settings: Row<Settings>,
    lanes: Table<Lane, Lane>,
    addresses: Table<u32, Owner>,
    routes: Routes,
    states: States,
    sequences: Row<u32>,
    windows: Table<Mac, Window>,
    hosts: Table<Station, Host>,
    channels: Table<Pair, Channel>,
    inlets: Table<Alias, Inlet>,
    sightings: Queue<MapData, Raw<Sighting>>,
    active: Queue<MapData, Raw<Mac>>,
    traffic: PerCpuArray<MapData, Raw<Traffic>>,
    drops: PerCpuArray<MapData, Raw<Drops>>,
    activity: PerCpuArray<MapData, Raw<Counts>>,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            settings: Row::take(ebpf, "settings")?,
            lanes: Table::take(ebpf, "lanes")?,
            addresses: Table::take(ebpf, "addresses")?,
            routes: Routes::take(ebpf)?,
            states: States::take(ebpf)?,
            sequences: Row::take(ebpf, "sequences")?,
            windows: Table::take(ebpf, "windows")?,
            hosts: Table::take(ebpf, "hosts")?,
            channels: Table::take(ebpf, "channels")?,
            inlets: Table::take(ebpf, "inlets")?,
            sightings: take(ebpf, "sightings")?,
            active: take(ebpf, "active")?,
            traffic: take(ebpf, "traffic")?,
            drops: take(ebpf, "drops")?,
            activity: take(ebpf, "activity")?,
        })
    }

    /// Takes over the peers of maps that the attached programs still use.
    pub(super) fn convert(&mut self, peers: Vec<layout1::Peer>) -> Result<()> {
        /// Those programs number protected packets on meanwhile, and no number may be used twice.
        /// So ours leap over more than can go, but stay short of what the peer takes for a new
        /// start, or it would deliver the late copies of earlier packets.
        const LEAP: u32 = Window::FURTHEST_BEHIND / 2;
        for peer in peers {
            let (counter, next) = (Window::counter(peer.id), peer.sequence.wrapping_add(LEAP));
            // A counter that two peers share must be behind neither.
            let shared = self.sequences.get(counter)?;
            if shared == 0 || next.wrapping_sub(shared).cast_signed() > 0 {
                self.sequences.set(counter, next)?;
            }
            self.states.carry(peer.id, peer.totals.into_iter());
            self.routes.set(peer.id, peer.epoch, peer.outline)?;
        }
        Ok(())
    }

    /// All zero in new maps.
    pub fn settings(&self) -> Result<Settings> {
        self.settings.get(0)
    }

    pub fn set_settings(&mut self, settings: &Settings) -> Result<()> {
        self.settings.set(0, *settings)
    }

    /// `None` for an interface that is an ifb.
    pub(super) fn set_twin(&mut self, twin: Option<u32>) -> Result<()> {
        (self.routes).change_globals(|globals| globals.twin = twin.unwrap_or(0))?;
        Ok(())
    }

    /// Sets the time for programs that were loaded with [`super::Clock::Stopped`].
    pub fn set_clock(&mut self, ns: u64) -> Result<()> {
        (self.routes).change_globals(|globals| globals.clock_ns = ns)?;
        Ok(())
    }

    /// Each lane, with the one that speaks for it.
    pub fn lanes(&self) -> BTreeMap<Lane, Lane> {
        self.lanes.entries().collect()
    }

    pub fn set_lanes(&mut self, speakers: &BTreeMap<Lane, Lane>) -> Result<()> {
        self.lanes.replace(speakers)
    }

    pub fn set_addresses(&mut self, addresses: &BTreeMap<Ipv4Addr, Owner>) -> Result<()> {
        let wanted = addresses
            .iter()
            .take(limits::ADDRESSES)
            .map(|(address, &owner)| (u32::from_ne_bytes(address.octets()), owner));
        self.addresses.replace(&wanted.collect())
    }

    /// What was last written for each peer, as far as the maps keep it.
    pub fn peers(&self) -> BTreeMap<Mac, Forwarding> {
        let forwarding = |(id, epoch, outline): (NodeId, u32, &Outline)| {
            let paths = outline.plans();
            (id.mac(), Forwarding { epoch, paths })
        };
        self.routes.peers().map(forwarding).collect()
    }

    /// Replaces a peer's paths, all at once.
    pub fn set_peer(&mut self, peer: Mac, forwarding: &Forwarding) -> Result<()> {
        let outline = Outline::of_plans(&forwarding.paths);
        self.routes.set(NodeId::of(peer), forwarding.epoch, outline)
    }

    pub fn remove_peer(&mut self, peer: Mac) -> Result<()> {
        self.routes.remove(NodeId::of(peer))?;
        self.states.remove(NodeId::of(peer));
        self.windows.remove(peer);
        Ok(())
    }

    /// The kernel's view of a peer's paths, by slot. A path of an idle peer has at most its totals.
    pub fn readings(&self, peer: Mac) -> Vec<Option<PathReading>> {
        let peer = NodeId::of(peer);
        (self.routes.outline(peer))
            .map_or(Vec::new(), |outline| self.states.readings(peer, outline))
    }

    /// Gives back the memory of peers that have fallen idle. It does nothing until it is due.
    pub fn retire_idle(&mut self, now: Duration) {
        (self.states).retire_idle(now, |peer| self.routes.outline(peer));
    }

    /// The next of the peers that traffic has lately gone to.
    pub fn next_active(&mut self) -> Option<Mac> {
        self.active.pop(ANY).ok().map(|Raw(peer)| peer)
    }

    /// Forgets on which lanes plain hosts were heard. Tells whether it knew of any.
    pub fn forget_hosts(&mut self) -> bool {
        let mut hosts = Vec::from_iter(self.hosts.entries());
        hosts.retain(|(_, host)| host.lane != Lane::LOCAL && host.lane != Lane::NONE);
        for &(mac, _) in &hosts {
            self.hosts.remove(mac);
        }
        !hosts.is_empty()
    }

    /// The MACs behind the interface.
    pub fn guests(&self) -> Vec<Station> {
        let hosts = self.hosts.entries();
        hosts
            .filter(|(_, host)| host.lane == Lane::LOCAL)
            .map(|(mac, _)| mac)
            .collect()
    }

    pub fn next_sighting(&mut self) -> Option<Sighting> {
        self.sightings.pop(ANY).ok().map(|Raw(sighting)| sighting)
    }

    /// What an earlier daemon left. What was seen meanwhile is dropped: it may no longer hold.
    pub fn take_guest_tables(&mut self) -> GuestTables {
        let stale = std::iter::from_fn(|| self.next_sighting());
        stale.take(limits::CHANNELS).for_each(drop);
        GuestTables {
            channels: (self.channels.entries().map(|(key, it)| (key, Some(it)))).collect(),
            inlets: (self.inlets.entries().map(|(key, it)| (key, Some(it)))).collect(),
            stations: self.guests().into_iter().collect(),
        }
    }

    pub fn change_guest_tables(&mut self, changes: &GuestTables) -> Result<()> {
        (changes.stations.iter()).for_each(|&station| self.hosts.remove(station));
        (self.inlets.change(&changes.inlets)).and(self.channels.change(&changes.channels))
    }

    pub fn traffic(&self, rail: u8) -> Result<Traffic> {
        let totals = sum(&self.traffic, rail.into())?;
        Ok(*bytemuck::from_bytes(bytemuck::cast_slice(&totals)))
    }

    pub fn drops(&self) -> Result<BTreeMap<String, u64>> {
        Ok(Drops::NAMES
            .iter()
            .map(ToString::to_string)
            .zip(sum(&self.drops, 0)?)
            .collect())
    }

    pub fn count(&self, kind: braid_maps::Count) -> Result<u64> {
        Ok(sum(&self.activity, 0)?[kind as usize])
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
