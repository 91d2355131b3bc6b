//! `braid events`

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::control;
use crate::node::Node;
use crate::report::{table, text};
use crate::snapshot::Event;

#[derive(clap::Args)]
pub struct Args {
    /// After the history, print new events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Print each event as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(node: &Node, args: Args) -> Result<()> {
    let mut out = anstream::stdout();
    let print = |event: &Event| {
        if args.json {
            return Ok(writeln!(out, "{}", text::json(event)?)?);
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(event.time_ms);
        let time = humantime::format_rfc3339_millis(time);
        let style = event
            .state
            .map(|state| table::colour(state).on_default())
            .unwrap_or_default();
        Ok(writeln!(out, "{time}  {style}{event}{style:#}")?)
    };
    if args.follow {
        control::follow(node, print)
    } else {
        control::events(node)?.iter().try_for_each(print)
    }
}
