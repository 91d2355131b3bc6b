//! `braid doctor`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::config::Source;
use crate::doctor::{self, Outcome};
use crate::node::Node;
use crate::report::table::colour;
use crate::report::text::{count, printable};
use crate::snapshot::State;

#[derive(clap::Args)]
pub struct Args {
    /// Check the rails of this config [default: the daemon's rails, or else /etc/braid/braid.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check this NIC as a rail; may be repeated
    #[arg(long = "rail", value_name = "DEVICE")]
    rails: Vec<String>,
}

pub fn run(node: &Node, args: Args) -> Result<()> {
    let source = Source {
        file: args.config,
        rails: args.rails,
        addresses: Vec::new(),
    };
    let mut out = anstream::stdout();
    let mut problems = 0;
    for (subject, outcome) in doctor::examine(node, &source)? {
        let mut line = |state, mark, text: &str| {
            let style = colour(state).on_default();
            writeln!(
                out,
                "{style}{mark:7}{style:#}  {subject:9}  {}",
                printable(text)
            )
        };
        match outcome {
            Outcome::Skipped(why) => line(State::Degraded, "skipped", &why)?,
            Outcome::Fine(what) => line(State::Up, "ok", &what)?,
            Outcome::Found(findings) => {
                problems += findings.len();
                for finding in findings {
                    line(State::Down, "PROBLEM", &finding.problem)?;
                    line(State::Down, "remedy", &finding.remedy)?;
                }
            }
        }
    }
    ensure!(problems == 0, "found {}", count(problems, "problem"));
    Ok(())
}
