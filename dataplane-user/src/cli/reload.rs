//! `braid reload`

use anyhow::Result;

use crate::control::{self, Request};
use crate::node::Node;

pub fn run(node: &Node) -> Result<()> {
    control::call(node, Request::Reload)?;
    println!("{}: config applied", node.interface);
    Ok(())
}
