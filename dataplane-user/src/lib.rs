//! The code of the `braid` command.
//!
//! This library is internal: it exists so that tests and benchmarks can reach the code. The
//! command, its config and its output are the stable interface.

mod balance;
pub mod cli;
pub mod config;
pub mod control;
mod daemon;
pub mod datapath;
mod doctor;
mod driver;
pub mod forwarding;
pub mod health;
pub mod metrics;
pub mod node;
pub mod os;
mod report;
pub mod snapshot;
mod top;
