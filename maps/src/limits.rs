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
