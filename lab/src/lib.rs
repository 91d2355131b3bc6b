//! The lab: Braid clusters in network namespaces, for tests, benchmarks and the demo.
//!
//! A [`Cluster`] describes hosts, switches and cables. Building it gives a [`Lab`], which runs
//! daemons, makes faults and vanishes when dropped. Everything needs root.
//!
//! ```no_run
//! # use braid_lab::{Cluster, Fault, Stream};
//! # fn main() -> anyhow::Result<()> {
//! let lab = Cluster::new(2, 2).start("target/debug/braid")?;
//! let stream = Stream::start(lab.host("n1"), lab.host("n2"))?;
//! lab.rail("n1", 1).fault(Fault::Cut)?;
//! stream.wait_for_more(10_000_000)?;
//! stream.finish()?;
//! # Ok(()) }
//! ```
//!
//! This crate is internal to Braid: the `braid` command is the stable interface.

mod chart;
mod cluster;
mod daemon;
mod delay;
mod emulated;
mod fabric;
mod failover;
mod fault;
mod guest;
mod host;
pub mod keeper;
mod lab;
mod missing_vlan;
mod namespace;
mod overview;
mod process;
mod status;
mod survey;
mod switch;
mod traffic;
mod wait;
mod wire;
mod wiring;

pub use braid_maps::{Mac, Rate, VlanId};
pub use chart::{BarChart, LineChart, Series};
pub use cluster::Cluster;
pub use emulated::Model;
pub use fabric::{SwitchKind, plan_topology};
pub use failover::{Failover, Phase};
pub use fault::{Cables, Fault};
pub use guest::Attachment;
pub use host::Host;
pub use lab::Lab;
pub use namespace::{Counters, Namespace};
pub use nix::sys::signal::Signal;
pub use process::{Process, is_installed, is_root, stdout_of, two_cpus};
pub use status::{PathStatus, PeerStatus, RailStatus, State, Status};
pub use survey::{Survey, SurveyedNode, Suspect};
pub use traffic::{
    Capture, Connection, Datagrams, DatagramsReport, Exchange, Frame, Meter, Ping, RoundTrips,
    Sample, Sampler, Stream, StreamReport, Swarm, Tcp, rate,
};
pub use wait::{PATIENCE, catch_interrupts, check_interrupts, pause, wait_for, wait_until};
pub use wire::{Carries, Wire};
