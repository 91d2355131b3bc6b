//! What a diagnosis comes to. These types are the JSON of `braid cluster --json`: add fields with
//! `#[serde(default)]`, and rename none. All their text may come from the network.

use std::fmt;

use braid_maps::{Mac, VlanId};
use serde::{Deserialize, Serialize};

use crate::NodeState;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub version: u32,
    /// The time since the nodes were asked.
    pub age_ms: u64,
    pub nodes: Vec<Node>,
    /// In the order of their groups.
    pub suspects: Vec<Suspect>,
    /// What the diagnosis could not know.
    pub notes: Vec<String>,
}

impl Findings {
    pub const VERSION: u32 = 1;

    /// For each fault, the parts that it may lie in.
    pub fn faults(&self) -> impl Iterator<Item = &[Suspect]> {
        self.suspects.chunk_by(|a, b| a.group == b.group)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// `None` for one that has not been heard.
    pub mac: Option<Mac>,
    pub answered: bool,
    pub state: NodeState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub kind: Kind,
    /// A cable's ends as far as they are known, a node's name, and a switch's name or else the
    /// rails on it.
    pub ends: Vec<String>,
    pub fault: Fault,
    /// Suspects with the same number explain the same paths, and one of them is at fault.
    pub group: usize,
    /// Whether it is the only one of its group.
    pub alone: bool,
    /// Those that it does not carry.
    pub vlans: Vec<VlanId>,
    /// Where the plan puts a miswired cable.
    pub planned: Option<String>,
    /// The part and its fault, in words.
    pub summary: String,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Cable,
    Switch,
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Cut,
    Loss,
    Mtu,
    Vlan,
    Loop,
    Miswired,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
