//! The contract between Braid's kernel programs and its daemon. Internal to Braid.
//!
//! Pinned maps outlive the binary that made them. A later release may append fields to an entry,
//! provided that zero means "as before"; the loader then migrates the map. Any other change needs
//! a new [`LAYOUT_VERSION`] and a migration of its own.
#![cfg_attr(not(feature = "std"), no_std)]

mod address;
mod counters;
mod flow;
pub mod limits;
mod peer;
mod settings;
mod siphash;
#[cfg(feature = "std")]
mod text;
mod units;
pub mod wire;

pub use counters::{Count, Counts, Drop, Drops, Traffic};
pub use flow::{Flow, FlowKey, Fragment, Track, Window};
pub use peer::{BLOCK, BlockKey, Lag, Nonces, Path, PathNonces, PathState, Rank, Route, State};
pub use settings::{Host, Lane, Mode, Rail, Rule, Settings};
pub use siphash::{Key, SipHasher};
#[cfg(feature = "std")]
pub use text::ParseError;
pub use units::{Mac, Rate, VlanId};

/// The version of the pinned maps, which is the first field of [`Settings`].
pub const LAYOUT_VERSION: u32 = 1;

// The wire format is little-endian, and is read and written in place.
const _: () = assert!(cfg!(target_endian = "little"));
