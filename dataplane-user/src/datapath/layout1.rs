//! Reads the peers out of maps of layout 1, which kept their paths in blocks of eight.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use aya::maps::{MapInfo, MapType};
use braid_maps::{Mac, NO_SLOT, NodeId, PathKey, Rank};
use bytemuck::{Pod, Zeroable};

use super::route::{Entry, Outline};
use super::states::Total;
use super::sys::RawMap;

/// The maps that layout 2 has under the same names, with other entries.
pub const REPLACED: [&str; 4] = ["hosts", "flows", "states", "routes"];
/// The map that layout 2 has not.
pub const REMOVED: &str = "nonces";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Key {
    peer: Mac,
    block: u16,
}

/// `stripes` matters in block 0 only.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Route {
    slots: u16,
    stripes: u16,
    paths: [RoutePath; 8],
    epoch: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RoutePath {
    vlan: u16,
    rail: u8,
    peer_rail: u8,
    slot: u8,
    /// 0 in a free slot.
    rank: u8,
    held: u8,
    lag: u8,
    cost: u16,
    flow_cost: u16,
    least_run: u16,
}

/// `sequence` matters in block 0 only.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct State {
    before: [u32; 12],
    sequence: u32,
    after: u32,
    paths: [StatePath; 8],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StatePath {
    tx_bytes: u64,
    between: [u32; 9],
    reordered: u32,
}

pub struct Peer {
    pub id: NodeId,
    pub epoch: u32,
    pub outline: Outline,
    /// Of the next protected packet.
    pub sequence: u32,
    pub totals: Vec<Total>,
}

/// Whether the pinned `routes` is of layout 1. An upgrade replaces that map last.
pub fn is_in(maps: &Path) -> bool {
    has_shape::<Route>(&maps.join("routes"))
}

fn has_shape<V>(pin: &Path) -> bool {
    MapInfo::from_pin(pin).is_ok_and(|info| {
        let sizes = [info.key_size(), info.value_size()].map(|size| size as usize);
        sizes == [size_of::<Key>(), size_of::<V>()] && info.map_type().ok() == Some(MapType::Hash)
    })
}

/// There are none if an upgrade that did not finish has replaced the map.
fn entries<V: Pod>(pin: &Path) -> Result<BTreeMap<Key, V>> {
    if !has_shape::<V>(pin) {
        return Ok(BTreeMap::new());
    }
    let map = RawMap::open(pin)?;
    let read = |(key, value): (Vec<u8>, Vec<u8>)| {
        let key = bytemuck::pod_read_unaligned(&key);
        (key, bytemuck::pod_read_unaligned(&value))
    };
    Ok(map.entries().map(read).collect())
}

pub fn peers(maps: &Path) -> Result<Vec<Peer>> {
    let routes = Vec::from_iter(entries::<Route>(&maps.join("routes"))?);
    let states = entries::<State>(&maps.join("states"))?;
    let peer = |blocks: &[(Key, Route)]| {
        let (first, route) = blocks[0];
        let (mut paths, mut totals) = (Vec::new(), Vec::new());
        for (key, block) in blocks {
            let state = states.get(key).copied().unwrap_or_else(State::zeroed);
            for (entry, state) in block.paths.iter().map(entry).zip(state.paths) {
                paths.extend(entry);
                totals.extend(entry.map(|entry| Total {
                    key: entry.path.key,
                    tx_bytes: state.tx_bytes,
                    reordered: state.reordered,
                }));
            }
        }
        Peer {
            id: NodeId::of(first.peer),
            epoch: route.epoch,
            outline: Outline::new(paths, route.stripes),
            sequence: states.get(&first).map_or(0, |state| state.sequence),
            totals,
        }
    };
    let by_peer = routes.chunk_by(|(a, _), (b, _)| a.peer == b.peer);
    Ok(by_peer.map(peer).collect())
}

fn entry(old: &RoutePath) -> Option<Entry> {
    let path = braid_maps::Path {
        key: PathKey {
            vlan: old.vlan,
            rail: old.rail,
            peer_rail: old.peer_rail,
        },
        cost: old.cost,
        flow_cost: old.flow_cost,
        least_run: old.least_run,
        lag: old.lag,
        backup: NO_SLOT,
    };
    Some(Entry {
        slot: old.slot,
        path,
        rank: Rank::ALL.into_iter().find(|&rank| rank as u8 == old.rank)?,
        held: old.held != 0,
        trims: false,
    })
}
