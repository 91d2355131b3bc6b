//! The maps, and the one way in which the programs reach their entries.
//!
//! Each map has one writer. Those of the daemon are read-only to the programs, which the verifier
//! enforces. The programs' own are reached in their live forms, since other CPUs write them too.

use aya_ebpf::bindings::BPF_NOEXIST;
use braid_maps::{
    Alias, BLOCK, BlockKey, Channel, Count, Flow, FlowKey, Fragment, Globals, Host, Inlet, Lane,
    LiveFlow, LiveHost, LivePathState, LiveState, LiveTraffic, LiveWindow, Mac, NodeId, Owner,
    Pair, PathState, Peer, Route, Settings, Shared, Sighting, State, Station, Window, Word,
};

#[expect(
    non_upper_case_globals,
    reason = "these are the names that bpftool and the pins show"
)]
mod map {
    use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG};
    use aya_ebpf::btf_maps::{Array, HashMap, LruHashMap, PerCpuArray, Queue};
    use aya_ebpf::macros::btf_map;
    use braid_maps::{Counts, Drops, Traffic, limits};

    use super::*;

    const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
    const DAEMONS: usize = BPF_F_RDONLY_PROG as usize;
    const DAEMONS_TABLE: usize = DAEMONS | ON_DEMAND;
    /// The loader sizes these maps for `max-peers`.
    const BY_PEERS: usize = 1;
    const BLOCKS: usize = limits::FURTHER_PATHS / BLOCK;
    const CHANNELS: usize = limits::CHANNELS;
    const LANES: usize = limits::RAILS * (limits::VLANS_PER_RAIL + 1);

    #[btf_map]
    pub static settings: Array<Settings, 1, DAEMONS> = Array::new();
    #[btf_map]
    pub static globals: Array<Globals, 1, DAEMONS> = Array::new();
    #[btf_map]
    pub static lanes: HashMap<Lane, Lane, LANES, DAEMONS_TABLE> = HashMap::new();
    /// The machine's IPv4 addresses, in network order.
    #[btf_map]
    pub static addresses: HashMap<u32, Owner, { limits::ADDRESSES }, DAEMONS_TABLE> =
        HashMap::new();
    #[btf_map]
    pub static peers: HashMap<NodeId, Peer, BY_PEERS, DAEMONS_TABLE> = HashMap::new();
    #[btf_map]
    pub static routes: HashMap<u32, Route, BY_PEERS, DAEMONS_TABLE> = HashMap::new();
    #[btf_map]
    pub static channels: HashMap<Pair, Channel, CHANNELS, DAEMONS_TABLE> = HashMap::new();
    #[btf_map]
    pub static inlets: HashMap<Alias, Inlet, CHANNELS, DAEMONS_TABLE> = HashMap::new();

    #[btf_map]
    pub static states: HashMap<NodeId, State, BY_PEERS, ON_DEMAND> = HashMap::new();
    #[btf_map]
    pub static blocks: HashMap<BlockKey, [PathState; BLOCK], BLOCKS, ON_DEMAND> = HashMap::new();
    /// Until when some peer's paths may be full, or 0.
    #[btf_map]
    pub static overload: Array<u64, 1> = Array::new();
    /// The sizes of this map and the next are fixed, so that no setting causes a copy of them: a
    /// packet is lost or doubled if it meets two copies.
    #[btf_map]
    pub static sequences: Array<u32, { limits::SEQUENCES }> = Array::new();
    #[btf_map]
    pub static windows: HashMap<Mac, Window, { limits::PEERS as usize }, ON_DEMAND> =
        HashMap::new();
    /// For all senders that are not peers.
    #[btf_map]
    pub static shared_window: Array<Window, 1> = Array::new();
    /// Peers that traffic goes to, so that the daemon need not poll the idle ones.
    #[btf_map]
    pub static active: Queue<Mac, BY_PEERS> = Queue::new();
    #[btf_map]
    pub static hosts: LruHashMap<Station, Host, { limits::HOSTS }> = LruHashMap::new();
    /// When the daemon was last told that a pair is in use.
    #[btf_map]
    pub static talks: LruHashMap<Pair, u32, CHANNELS> = LruHashMap::new();
    #[btf_map]
    pub static sightings: Queue<Sighting, CHANNELS> = Queue::new();
    /// When a path last fell silent and started a round for every peer.
    #[btf_map]
    pub static alarm: Array<u64, 1> = Array::new();
    #[btf_map]
    pub static segments: Array<u64, { limits::RECENT }> = Array::new();
    #[btf_map]
    pub static hellos: Array<u64, { limits::RECENT }> = Array::new();
    #[btf_map]
    pub static flows: LruHashMap<FlowKey, Flow, { limits::FLOWS }> = LruHashMap::new();
    #[btf_map]
    pub static fragment: PerCpuArray<Fragment, 1> = PerCpuArray::new();
    #[btf_map]
    pub static traffic: PerCpuArray<Traffic, { limits::RAILS }> = PerCpuArray::new();
    #[btf_map]
    pub static drops: PerCpuArray<Drops, 1> = PerCpuArray::new();
    #[btf_map]
    pub static activity: PerCpuArray<Counts, 1> = PerCpuArray::new();
}

/// An entry that the programs only read.
#[inline(always)]
fn fixed<T>(pointer: Option<*const T>) -> Option<&'static T> {
    // SAFETY: the kernel frees no entry while a program that looked it up still runs, and any bytes
    // are a valid entry.
    pointer.map(|pointer| unsafe { &*pointer })
}

/// An entry that the programs write.
#[inline(always)]
fn live<T: Shared>(pointer: Option<*mut T>) -> Option<&'static T::Live> {
    fixed(pointer.map(|pointer| pointer.cast_const().cast()))
}

/// Defines lookups in the daemon's maps.
macro_rules! tables {
    ($($name:ident: $map:ident[$key:ty] -> $value:ty;)*) => {$(
        #[inline(always)]
        pub fn $name(key: $key) -> Option<&'static $value> {
            fixed(map::$map.get_ptr(key))
        }
    )*};
}

tables! {
    speaker: lanes[&Lane] -> Lane;
    owner: addresses[&u32] -> Owner;
    channel: channels[&Pair] -> Channel;
    inlet: inlets[&Alias] -> Inlet;
    peer: peers[&NodeId] -> Peer;
    route: routes[&u32] -> Route;
}

/// Defines the lookup of an entry, and optionally a lookup that first makes it if need be.
macro_rules! records {
    ($($name:ident: $map:ident[$key:ty] -> $live:ty $(, or $make:ident: $kind:ty = $new:expr)?;)*) => {$(
        #[inline(always)]
        pub fn $name(key: $key) -> Option<&'static $live> {
            live(map::$map.get_ptr_mut(key))
        }

        $(
            #[inline(always)]
            pub fn $make(key: $key) -> Option<&'static $live> {
                // Most are too large for the stack.
                static NEW: $kind = $new;
                $name(key).or_else(|| {
                    // Either another CPU made it first or there is no room: the lookup tells which.
                    let _ = map::$map.insert(key, &NEW, BPF_NOEXIST.into());
                    $name(key)
                })
            }
        )?
    )*};
}

records! {
    state: states[&NodeId] -> LiveState, or new_state: State = bytemuck::zeroed();
    block: blocks[&BlockKey] -> [LivePathState; BLOCK],
        or new_block: [PathState; BLOCK] = bytemuck::zeroed();
    window: windows[&Mac] -> LiveWindow, or new_window: Window = bytemuck::zeroed();
    flow: flows[&FlowKey] -> LiveFlow, or new_flow: Flow = bytemuck::zeroed();
    host: hosts[&Station] -> LiveHost,
        or new_host: Host = Host { lane: Lane::NONE, ..bytemuck::zeroed() };
    talk: talks[&Pair] -> Word<u32>, or new_talk: u32 = 0;
    segment: segments[u32] -> Word<u64>;
    hello: hellos[u32] -> Word<u64>;
    sequence: sequences[u32] -> Word<u32>;
    traffic: traffic[u32] -> LiveTraffic;
}

#[inline(always)]
pub fn settings() -> Option<&'static Settings> {
    fixed(map::settings.get_ptr(0))
}

#[inline(always)]
pub fn globals() -> Option<&'static Globals> {
    fixed(map::globals.get_ptr(0))
}

#[inline(always)]
pub fn overload() -> Option<&'static Word<u64>> {
    live(map::overload.get_ptr_mut(0))
}

#[inline(always)]
pub fn alarm() -> Option<&'static Word<u64>> {
    live(map::alarm.get_ptr_mut(0))
}

#[inline(always)]
pub fn strangers_window() -> Option<&'static LiveWindow> {
    live(map::shared_window.get_ptr_mut(0))
}

#[inline(always)]
pub fn last_fragment() -> Option<&'static <Fragment as Shared>::Live> {
    live(map::fragment.get_ptr_mut(0))
}

#[inline(always)]
pub fn report_active(peer: NodeId) {
    // The queue is full only while no daemon reads it.
    let _ = map::active.push(peer.mac(), 0);
}

#[inline(always)]
pub fn report(pair: &Pair, kind: u32) {
    // If the queue is full, the sighting is repeated later.
    let _ = map::sightings.push(Sighting { pair: *pair, kind }, 0);
}

#[inline(always)]
pub fn count(kind: Count) {
    tally(live(map::activity.get_ptr_mut(0)), kind as usize);
}

#[inline(always)]
pub fn count_drop(reason: u32) {
    tally(live(map::drops.get_ptr_mut(0)), reason as usize);
}

#[inline(always)]
fn tally<const N: usize>(counters: Option<&[Word<u64>; N]>, index: usize) {
    // Arithmetic on a known bound, which the verifier follows where it loses a branch.
    if let Some(counter) = counters.and_then(|all| all.get(core::hint::black_box(index))) {
        counter.set(counter.get() + 1);
    }
}
