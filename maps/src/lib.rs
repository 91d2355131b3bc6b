//! The contract between Braid's kernel programs and its daemon. Internal to Braid.
//!
//! Pinned maps outlive the binary that made them. A later release may append fields to an entry,
//! provided that zero means "as before"; the loader then migrates the map. Any other change needs
//! a new [`LAYOUT_VERSION`] and a migration of its own.
#![cfg_attr(not(feature = "std"), no_std)]

mod address;
mod counters;
mod flow;
mod guest;
pub mod limits;
mod route;
mod settings;
mod shared;
mod siphash;
mod state;
#[cfg(feature = "std")]
mod text;
mod units;
pub mod wire;

pub use address::{Alias, NodeId};
pub use counters::{Count, Counts, Drop, Drops, LiveTraffic, Traffic};
pub use flow::{Flow, FlowKey, Fragment, LiveFlow, LiveWindow, Track, Window, mix, mix64};
pub use guest::{Channel, Inlet, Pair, Sighting, Station, Tag};
pub use route::{
    Lag, NO_SLOT, Path, PathKey, Peer, Rank, Route, Slots, Wish, bit, each_slot, least,
};
pub use settings::{Globals, Host, Lane, LiveHost, Mode, Owner, Rail, Rule, Settings};
pub use shared::{Shared, Word};
pub use siphash::{Key, SipHasher};
pub use state::{BLOCK, BlockKey, LivePathState, LiveState, PathState, State};
#[cfg(feature = "std")]
pub use text::ParseError;
pub use units::{Mac, Rate, VlanId};

/// The version of the pinned maps, which is the first field of [`Settings`].
pub const LAYOUT_VERSION: u32 = 2;

// The wire format is little-endian, and is read and written in place.
const _: () = assert!(cfg!(target_endian = "little"));
