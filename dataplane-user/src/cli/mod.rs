//! The command line: one file per command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Stripes traffic over all of a node's NICs and VLAN paths.
#[derive(Parser)]
#[command(name = "braid", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::parse().command {}
}
