//! How much of everything a node supports.

/// Rails of one node. A rail's number is part of its MAC.
pub const RAILS: usize = 8;
/// Paths to one peer.
pub const PATHS: usize = 64;
pub const VLANS_PER_RAIL: usize = 256;
/// The most that `max-peers` may be.
pub const PEERS: u32 = 65_536;
/// Rules, counted once for each port or range of ports.
pub const RULES: usize = 32;
/// Bytes in a node's name.
pub const NAME_BYTES: usize = 64;
/// The least that IPv6 allows.
pub const MIN_MTU: u32 = 1280;
pub const MAX_MTU: u32 = 9000;
/// IPv4 addresses of the machine, the broadcast addresses of the interface's subnets included.
pub const ADDRESSES: usize = 4096;
/// Plain hosts, guests and sources of broadcasts that are remembered. The least recent make room.
pub const HOSTS: usize = 2 * GUESTS;
/// Guests of one node that can have channels, counted once in each VLAN.
pub const GUESTS: usize = 4096;
/// Channels from one node, and again to it.
pub const CHANNELS: usize = 2 * GUESTS;
/// TCP connections, and again hellos, whose latest frame is remembered.
pub const RECENT: usize = 1024;
/// Incoming TCP flows that get reordering hints. The least recent make room.
pub const FLOWS: usize = 2048;
/// Paths beyond their peer's first four that have state at once, over all peers in use. One that finds
/// no room carries nothing until another peer has fallen idle.
pub const FURTHER_PATHS: usize = 65_536;
/// Counters of protected packets. Peers that share one only see gaps in its numbers.
pub const SEQUENCES: usize = 4096;
/// Lanes that a broadcast is sent on: one for each rail, and as many again to get round failures.
pub const FLOOD_LANES: usize = 2 * RAILS;
