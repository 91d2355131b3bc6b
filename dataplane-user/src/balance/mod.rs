//! From what is known of a peer's paths to their ranks and shares. Nothing here does I/O or reads a
//! clock. The manual's `shares.md` explains the rules, and [`Tuning`] holds all their numbers.

mod bursts;
mod controller;
mod meter;
mod ranks;
mod shares;
#[cfg(test)]
mod tests;
mod tuning;

use braid_maps::{Rank, Rate};

pub use self::bursts::burst_bytes;
pub use self::controller::Controller;
pub use self::meter::{Meter, Sample};
pub use self::shares::Share;
pub use self::tuning::Tuning;
use crate::forwarding::PathId;

/// What is known of one path without traffic.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub id: PathId,
    pub slot: u8,
    pub rank: Rank,
    pub is_down: bool,
    /// Whether it has ever been up. The kernel is not told of a path before that.
    pub is_proven: bool,
    pub speed: Rate,
    pub peer_speed: Rate,
    pub base_rtt_us: Option<f32>,
    /// Orders our rails where they are alike, in another way for each peer.
    pub lot: u8,
}

impl Candidate {
    fn link(&self) -> Rate {
        self.speed.min(self.peer_speed).max(Rate::from_bps(1))
    }

    fn link_bps(&self) -> f32 {
        self.link().bps() as f32
    }
}

fn time_us(bytes: f32, bps: f32) -> f32 {
    bytes * 8e6 / bps.max(1.0)
}
