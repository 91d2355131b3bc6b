//! `braid down`

use anyhow::Result;

use crate::node::Node;

pub fn run(node: &Node) -> Result<()> {
    crate::daemon::down(node)
}
