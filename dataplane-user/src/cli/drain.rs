//! `braid drain` and `braid undrain`

use anyhow::Result;
use braid_maps::VlanId;

use crate::control::{self, Request, Target};
use crate::node::Node;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// A rail of this node, with all its VLANs
    #[arg(long, value_name = "DEVICE")]
    rail: Option<String>,
    /// A VLAN, on all rails of this node
    #[arg(long, value_name = "ID")]
    vlan: Option<VlanId>,
}

impl Args {
    fn target(self) -> Target {
        let target = self.rail.map(Target::Rail).or(self.vlan.map(Target::Vlan));
        target.expect("clap requires one of the two")
    }
}

pub fn drain(node: &Node, args: Args) -> Result<()> {
    let target = args.target();
    control::call(node, Request::Drain(target.clone()))?;
    println!("{target}: drained");
    Ok(())
}

pub fn undrain(node: &Node, args: Args) -> Result<()> {
    let target = args.target();
    control::call(node, Request::Undrain(target.clone()))?;
    println!("{target}: no longer drained");
    Ok(())
}
