//! The contract between Braid's kernel programs and its daemon. Internal to Braid.
#![cfg_attr(not(feature = "std"), no_std)]

pub mod limits;
#[cfg(feature = "std")]
mod text;
mod units;

#[cfg(feature = "std")]
pub use text::ParseError;
pub use units::{Mac, Rate, VlanId};
