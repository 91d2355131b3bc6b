//! From the state of a peer's paths to their shares of its traffic, and to the kernel's entries.
//! Nothing here does I/O or reads a clock.

mod shares;
mod trim;

pub use shares::{Candidate, Share, routes, share};
pub use trim::{Sample, Trim, adjust, rest};
