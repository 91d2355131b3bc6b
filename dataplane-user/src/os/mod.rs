//! The kernel's networking, apart from BPF: netlink, ethtool and packet sockets.

mod address;
pub mod ethtool;
mod link;
mod monitor;
mod neighbour;
mod netlink;
mod packet;
mod replica;
mod route;
mod tc;

pub use address::Address;
pub use link::{Link, LinkFlags};
pub use monitor::Monitor;
pub use neighbour::{Neighbour, NeighbourState};
pub use netlink::Netlink;
pub use packet::PacketSocket;
pub use replica::{AddressReplica, Replica};
pub use route::{Route, RouteFilter, Tuning};
pub use tc::{Direction, Filter, Queue};

use std::io;
use std::os::fd::AsRawFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets the runtime wait for something that owns a descriptor to become readable.
pub fn watch<T: AsRawFd>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: our sockets and ring buffers keep one descriptor open for as long as they live.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}
