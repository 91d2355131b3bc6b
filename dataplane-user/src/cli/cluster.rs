//! `braid cluster`

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::health::UNKNOWN;
use crate::control;
use crate::node::Node;
use crate::report::{cluster, text};

#[derive(clap::Args)]
pub struct Args {
    /// Print the nodes and the suspects as JSON
    #[arg(long)]
    json: bool,
    /// Also draw the fabric into this file, with the suspects marked
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn run(node: &Node, args: &Args) -> ExitCode {
    // Exit status 1 is a verdict here, so no error may end in it.
    ExitCode::from(show(node, args).unwrap_or_else(|error| {
        eprintln!("braid: {error:#}");
        UNKNOWN
    }))
}

fn show(node: &Node, args: &Args) -> Result<u8> {
    let (findings, map) = control::survey(node, args.svg.is_some())?;
    if args.json {
        writeln!(io::stdout(), "{}", text::json(&findings)?)?;
    } else {
        write!(anstream::stdout(), "{}", cluster::Page(&findings))?;
    }
    if let Some((path, map)) = args.svg.as_ref().zip(map) {
        let picture = map.picture(&cluster::lines(&findings)).to_string();
        fs::write(path, picture).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(cluster::level(&findings) as u8)
}
