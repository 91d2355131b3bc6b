//! Traffic between the lab's hosts, and what the receiver makes of it.

mod datagrams;
mod exchange;
mod frames;
mod meter;
mod stream;
mod tcp;
mod tools;
mod workers;

pub use datagrams::{Datagrams, DatagramsReport};
pub use exchange::{Exchange, RoundTrips};
pub use frames::{Capture, Frame};
pub use meter::Meter;
pub use stream::{Stream, StreamReport};
pub use tcp::{Connection, Tcp};
pub use tools::{Iperf, Ping};
