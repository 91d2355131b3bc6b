//! `braid run`

use anyhow::Result;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Source;
use crate::node::Node;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// How much to log; from debug on, the kernel programs log too, which slows them
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = ["error", "warn", "info", "debug", "trace"])]
    log_level: String,
}

pub fn run(node: &Node, args: Args) -> Result<()> {
    let level: LevelFilter = args.log_level.parse()?;
    // A log that nobody reads any more must not end the daemon, as printing the failure would.
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .finish()
        // The loader would tell of every relocation.
        .with(
            Targets::new()
                .with_default(level)
                .with_target("aya_obj", LevelFilter::WARN),
        )
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(crate::daemon::run(node, args.source))
}
