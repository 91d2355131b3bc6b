//! The command line: one file per command.

mod check;
mod cluster;
mod demo;
mod doctor;
mod down;
mod drain;
mod events;
mod health;
mod hosts;
mod lab;
mod memory;
mod plan;
mod plan_out;
mod reload;
mod run;
mod status;
mod top;
mod topology;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::node::Node;

/// Stripes traffic over all of a node's NICs and VLAN paths.
#[derive(Parser)]
#[command(name = "braid", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    node: Node,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon in the foreground; when it exits, traffic keeps flowing
    Run(run::Args),
    /// Remove all that Braid made and restore what it changed; needs no daemon and no config
    Down,
    /// Show rails, peers and paths, with problems first
    Status(status::Args),
    /// Say in one line whether this node is redundant
    ///
    /// The exit status is 0 if it is fully redundant, 1 if it is degraded, 2 if it or a peer is cut
    /// off, and 3 if no daemon answers.
    Health,
    /// Ask every node, and name the cables and switches that are at fault
    ///
    /// The exit status is that of `braid health` on the worst node, and at least 1 if there is a
    /// suspect or a peer does not answer.
    Cluster(cluster::Args),
    /// Watch rails, peers and throughput live
    Top(top::Args),
    /// List the changes of state, with their causes
    Events(events::Args),
    /// Validate a config, without root and without touching the machine
    Check(check::Args),
    /// Apply the config again; a bad config changes nothing
    Reload,
    /// Empty a rail or a VLAN for maintenance, on the peers' side too
    Drain(drain::Args),
    /// Put a drained rail or VLAN back to work
    Undrain(drain::Args),
    /// Check the kernel, the NICs and the wiring, with a remedy for each finding
    Doctor(doctor::Args),
    /// Write a cabling file, for a regular topology or from LLDP or containerlab; or compare two
    Topology(topology::Args),
    /// Plan VLANs and routes for a cabling file
    Plan(plan::Args),
    /// Write a host file of the nodes that are reachable now, and split work among them
    Hosts(hosts::Args),
    /// Find out where the memory of a program or an MPI job goes
    #[command(subcommand)]
    Memory(memory::Command),
    Lab(lab::Args),
    Demo(demo::Args),
}

impl Command {
    fn run(self, node: &Node) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(node, args)?,
            Self::Down => down::run(node)?,
            Self::Status(args) => status::run(node, args)?,
            Self::Health => return Ok(health::run(node)),
            Self::Cluster(args) => return Ok(cluster::run(node, &args)),
            Self::Top(args) => top::run(node, args)?,
            Self::Events(args) => events::run(node, args)?,
            Self::Check(args) => check::run(args)?,
            Self::Reload => reload::run(node)?,
            Self::Drain(args) => drain::drain(node, args)?,
            Self::Undrain(args) => drain::undrain(node, args)?,
            Self::Hosts(args) => hosts::run(node, &args)?,
            Self::Memory(command) => memory::run(command)?,
            Self::Lab(args) => lab::run(args)?,
            Self::Demo(args) => demo::run(args)?,
            Self::Doctor(args) => doctor::run(node, args)?,
            Self::Topology(args) => topology::run(args)?,
            Self::Plan(args) => plan::run(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, node } = Cli::parse();
    // These have things to keep running or to clean up when the reader of their output leaves.
    if !matches!(
        command,
        Command::Run(_) | Command::Down | Command::Lab(_) | Command::Demo(_)
    ) {
        die_of_closed_pipes();
    }
    command.run(&node).unwrap_or_else(|error| {
        // With standard error gone too, the exit status is all that is left to say it.
        let _ = writeln!(io::stderr(), "braid: {error:#}");
        ExitCode::FAILURE
    })
}

/// Rust ignores SIGPIPE, which would turn `braid status | head` into an error.
fn die_of_closed_pipes() {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.expect("SIGPIPE can be reset");
}
