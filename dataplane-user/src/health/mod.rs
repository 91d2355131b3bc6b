//! Who the peers are and which paths to them work. Nothing here does I/O or reads a clock: frames
//! and the time go in, and frames, events and the names of changed peers come out.

mod admission;
mod budget;
mod codec;
mod delay;
mod domains;
mod hello;
mod liveness;
mod load;
mod local;
mod loss;
mod moment;
mod mtu;
mod network;
mod path;
mod peer;
mod report;
#[cfg(test)]
mod tests;

pub use budget::{Census, Periods};
pub use codec::{Codec, Frame, cluster_id};
pub use domains::Plain;
pub use hello::{Condition, Hello, RailInfo};
pub use local::{Local, LocalRail, Vlan};
pub use moment::Moment;
pub use network::{Network, Output, TICK};
pub use peer::Peer;
