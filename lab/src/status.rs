//! The output of `braid status --json`, read as any outside program would read it.

use anyhow::{Context, Result};
use braid_maps::VlanId;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Up,
    Degraded,
    Down,
    Drained,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub name: String,
    pub rails: Vec<RailStatus>,
    pub peers: Vec<PeerStatus>,
    /// The other fields.
    #[serde(flatten)]
    pub more: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RailStatus {
    pub device: String,
    pub state: State,
    pub speed_bps: Option<u64>,
    #[serde(flatten)]
    pub more: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PeerStatus {
    pub name: String,
    pub paths: Vec<PathStatus>,
    #[serde(flatten)]
    pub more: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PathStatus {
    pub rail: String,
    pub vlan: Option<VlanId>,
    pub state: State,
    pub reason: Option<String>,
    pub mtu: Option<u32>,
    pub tx_bytes: u64,
    #[serde(flatten)]
    pub more: Value,
}

impl Status {
    pub(crate) fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).with_context(|| format!("cannot read this status: {json}"))
    }

    pub fn peer(&self, name: &str) -> Option<&PeerStatus> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    /// The paths to a peer; none if it is unknown.
    pub fn paths(&self, peer: &str) -> &[PathStatus] {
        self.peer(peer).map_or(&[], |peer| &peer.paths)
    }

    /// The first path to `peer` over the device `rail`.
    pub fn path(&self, peer: &str, rail: &str) -> Option<&PathStatus> {
        self.paths(peer).iter().find(|path| path.rail == rail)
    }

    /// How many frames were dropped for this reason. Panics if there is no such reason.
    pub fn dropped(&self, reason: &str) -> u64 {
        self.number("drops", reason)
    }

    /// One of the other counters. Panics if there is no such counter.
    pub fn counted(&self, name: &str) -> u64 {
        self.number("activity", name)
    }

    fn number(&self, table: &str, name: &str) -> u64 {
        let number = self.more[table][name].as_u64();
        number.unwrap_or_else(|| panic!("status has no {name} among its {table}"))
    }

    pub fn warns_of(&self, words: &str) -> bool {
        self.more["warnings"].to_string().contains(words)
    }

    /// The state of the paths to `peer` over the device `rail`, if there are any and they agree.
    pub fn rail_state(&self, peer: &str, rail: &str) -> Option<State> {
        let paths = self.paths(peer).iter().filter(|path| path.rail == rail);
        let mut states = paths.map(|path| path.state);
        states.next().filter(|&first| states.all(|s| s == first))
    }
}
