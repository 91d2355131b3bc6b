//! Who the peers are and which paths to them work. Nothing here does I/O or reads a clock: frames,
//! counters and the time go into a [`Network`], and [`Actions`] come out.
//!
//! | owner | of |
//! |---|---|
//! | `Roster` | the peers, and who is let in or forgotten |
//! | `Greeter` | the hellos that are due |
//! | `Prober` | the pace and order of checks |
//! | `Traffic` | what is known only of peers in use: their counters and share controllers |
//! | `Speakers` | where broadcasts and plain hosts' frames go |
//! | `Guests` | the MACs behind the node, and the channels to and from those behind peers |
//! | `Loops` | the lanes whose broadcasts come back |
//! | `Budget` | the periods that keep control traffic small |
//!
//! The [`Surveyor`] stands beside the network, and only reads it.

mod actions;
mod admission;
mod beacons;
mod budget;
mod carriage;
mod codec;
mod delay;
mod domains;
mod greeter;
mod guests;
mod hello;
mod liveness;
mod load;
mod local;
mod loops;
mod loss;
mod moment;
mod mtu;
mod network;
mod path;
mod peer;
mod prober;
mod profile;
mod report;
mod roster;
mod speakers;
mod survey;
#[cfg(test)]
mod tests;
mod traffic;
mod witnesses;

pub use actions::{Actions, PeerRoute};
pub use budget::{Census, Periods};
pub use codec::{Codec, Frame, cluster_id};
pub use domains::Plain;
pub use guests::GuestTables;
pub use hello::{Condition, Hello, RailInfo};
pub use local::{Local, LocalRail, Vlan};
pub use moment::Moment;
pub use network::{Arrival, Counters, Network, TICK};
pub use peer::Peer;
pub use survey::{Demand, Letter, Progress, Surveyor};
pub use witnesses::{Neighbour, Question, Witnesses};
