//! `braid status`

use std::io::Write;

use anyhow::{Result, ensure};

use crate::control;
use crate::node::Node;
use crate::report::status::Page;
use crate::report::text::{self, printable, some_of};
use crate::snapshot::Peer;

#[derive(clap::Args)]
pub struct Args {
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
    /// Also account for the memory of the maps and the daemon
    #[arg(long)]
    memory: bool,
    /// List every path, however many there are
    #[arg(long)]
    all: bool,
    /// List only the paths to the peer with this name, address or MAC
    #[arg(long, value_name = "NAME", conflicts_with_all = ["all", "json"])]
    peer: Option<String>,
}

pub fn run(node: &Node, args: Args) -> Result<()> {
    let snapshot = control::status(node, args.memory)?;
    if args.json {
        return Ok(writeln!(std::io::stdout(), "{}", text::json(&snapshot)?)?);
    }
    let named = args
        .peer
        .map(|name| find(&snapshot.peers, &name))
        .transpose()?;
    let chosen = named.as_deref().or(args.all.then_some(&snapshot.peers[..]));
    Ok(write!(
        anstream::stdout(),
        "{}",
        Page {
            snapshot: &snapshot,
            chosen
        }
    )?)
}

fn find(peers: &[Peer], name: &str) -> Result<Vec<Peer>> {
    let matches = |peer: &&Peer| {
        peer.name == name
            || name.parse() == Ok(peer.mac)
            || name
                .parse()
                .is_ok_and(|address| peer.addresses.contains(&address))
    };
    let found: Vec<_> = peers.iter().filter(matches).cloned().collect();
    ensure!(!peers.is_empty(), "peer {name}: this node has no peers");
    let known = some_of(peers.iter().map(|peer| printable(&peer.name)));
    ensure!(
        !found.is_empty(),
        "peer {name}: no such peer (found {known})"
    );
    Ok(found)
}
