//! `braid top`

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::node::Node;
use crate::{config, top};

#[derive(clap::Args)]
pub struct Args {
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    config::duration(text, Duration::from_millis(100)..=Duration::from_mins(1))
}

pub fn run(node: &Node, args: Args) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; in scripts, use `braid status --json`"
    );
    top::run(node, args.interval)
}
