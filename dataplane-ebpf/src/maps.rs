//! The maps, and the one way in which the programs reach their entries.
#![expect(
    non_upper_case_globals,
    reason = "these are the names that bpftool and the pins show"
)]

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::btf_maps::{Array, HashMap, LruHashMap, PerCpuArray, Queue};
use aya_ebpf::macros::btf_map;
use braid_maps::{
    BlockKey, Count, Counts, Drop, Drops, Flow, FlowKey, Fragment, Host, Lane, Mac, Nonces, Route,
    Settings, State, Traffic, Window, limits,
};

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
/// The loader sizes these maps for `max-peers`.
const BY_PEERS: usize = 1;
const LANES: usize = limits::RAILS * (limits::VLANS_PER_RAIL + 1);

#[btf_map]
static settings: Array<Settings, 1> = Array::new();
#[btf_map]
static lanes: HashMap<Lane, Lane, LANES, ON_DEMAND> = HashMap::new();
/// The interface's IPv4 addresses and subnet broadcast addresses, in network order.
#[btf_map]
static addresses: HashMap<u32, u8, { limits::ADDRESSES }, ON_DEMAND> = HashMap::new();
#[btf_map]
static routes: HashMap<BlockKey, Route, BY_PEERS, ON_DEMAND> = HashMap::new();
#[btf_map]
static states: HashMap<BlockKey, State, BY_PEERS, ON_DEMAND> = HashMap::new();
#[btf_map]
static nonces: HashMap<BlockKey, Nonces, BY_PEERS, ON_DEMAND> = HashMap::new();
/// Its size is fixed, since a packet is delivered twice if its copies meet two copies of this map.
#[btf_map]
static windows: HashMap<Mac, Window, { limits::PEERS as usize }, ON_DEMAND> = HashMap::new();
/// For all senders that are not peers.
#[btf_map]
static shared_window: Array<Window, 1> = Array::new();
/// Peers that traffic goes to, so that the daemon need not poll the idle ones.
#[btf_map]
static active: Queue<Mac, BY_PEERS> = Queue::new();
#[btf_map]
static hosts: LruHashMap<Mac, Host, { limits::HOSTS }> = LruHashMap::new();
#[btf_map]
static flows: LruHashMap<FlowKey, Flow, { limits::FLOWS }> = LruHashMap::new();
#[btf_map]
static fragment: PerCpuArray<Fragment, 1> = PerCpuArray::new();
#[btf_map]
static traffic: PerCpuArray<Traffic, { limits::RAILS }> = PerCpuArray::new();
#[btf_map]
static drops: PerCpuArray<Drops, 1> = PerCpuArray::new();
#[btf_map]
static activity: PerCpuArray<Counts, 1> = PerCpuArray::new();

#[inline(always)]
fn entry<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel frees no entry while a program that looked it up still runs, and entries
    // are plain numbers. Other CPUs may write them meanwhile: fields that must stay exact are
    // changed atomically, and a lost or stale value of any other costs only balance or a hint.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

/// Defines the lookup of an entry, and optionally a lookup that first makes it if need be.
macro_rules! lookups {
    ($($name:ident $(or $make:ident)?: $map:ident[$key:ty] -> $value:ty;)*) => {$(
        #[inline(always)]
        pub fn $name(key: $key) -> Option<&'static mut $value> {
            entry($map.get_ptr_mut(key))
        }

        $(
            #[inline(always)]
            pub fn $make(key: $key, new: &$value) -> Option<&'static mut $value> {
                $name(key).or_else(|| {
                    // Either another CPU made it first or the map is full: the lookup tells which.
                    let _ = $map.insert(key, new, BPF_NOEXIST.into());
                    $name(key)
                })
            }
        )?
    )*};
}

lookups! {
    speaker: lanes[&Lane] -> Lane;
    address: addresses[&u32] -> u8;
    route: routes[&BlockKey] -> Route;
    state: states[&BlockKey] -> State;
    nonces_of: nonces[&BlockKey] -> Nonces;
    window or window_or: windows[&Mac] -> Window;
    host or host_or: hosts[&Mac] -> Host;
    flow or flow_or: flows[&FlowKey] -> Flow;
    rail_traffic: traffic[u32] -> Traffic;
}

#[inline(always)]
pub fn node() -> Option<&'static Settings> {
    settings.get(0)
}

#[inline(always)]
pub fn strangers_window() -> Option<&'static mut Window> {
    entry(shared_window.get_ptr_mut(0))
}

#[inline(always)]
pub fn last_fragment() -> Option<&'static mut Fragment> {
    entry(fragment.get_ptr_mut(0))
}

#[inline(always)]
pub fn report_active(peer: &Mac) {
    // The queue is full only while no daemon reads it.
    let _ = active.push(peer, 0);
}

#[inline(always)]
pub fn count(kind: Count) {
    if let Some(counters) = entry(activity.get_ptr_mut(0)) {
        counters.add(kind);
    }
}

#[inline(always)]
pub fn count_drop(reason: Drop) {
    if let Some(counters) = entry(drops.get_ptr_mut(0)) {
        counters.add(reason);
    }
}
