//! The daemon's control socket. A client sends one line of JSON and reads the answer, also in
//! lines.

mod client;
pub(crate) mod clients;
mod server;
#[cfg(test)]
mod tests;

use std::fmt;

use anyhow::{Context, Result};
use braid_maps::VlanId;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

pub use client::{NoDaemon, Silence, call, daemon_pid, events, follow, status, survey, watch};
pub use server::{Server, serve};

use crate::health::{Demand, Progress};
use crate::snapshot::{Event, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status { memory: bool },
    Events,
    Cluster { demand: Demand, map: bool },
    Reload,
    Drain(Target),
    Undrain(Target),
    Down,
}

impl Request {
    fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Status { .. } | Self::Events | Self::Cluster { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Rail(String),
    Vlan(VlanId),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rail(device) => write!(f, "rail {device}"),
            Self::Vlan(vlan) => write!(f, "VLAN {vlan}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Status(Box<Snapshot>),
    Events(Vec<Event>),
    Cluster(Box<Progress>),
    Done,
}

/// A request on its way to the daemon's event loop.
#[derive(Debug)]
pub struct Call {
    pub request: Request,
    pub reply: oneshot::Sender<Result<Reply>>,
}

/// Asks the event loop of this process.
pub(crate) async fn ask(calls: &mpsc::Sender<Call>, request: Request) -> Result<Reply> {
    const STOPPING: &str = "the daemon is stopping";
    let (reply, answer) = oneshot::channel();
    let sent = calls.send(Call { request, reply }).await;
    sent.ok().context(STOPPING)?;
    answer.await.ok().context(STOPPING)?
}

/// The line that a client sends.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Question {
    /// The history, and then one more answer for each new event.
    Follow,
    #[serde(untagged)]
    Once(Request),
}

/// A line that the server sends.
type Answer = Result<Reply, String>;

fn to_line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
