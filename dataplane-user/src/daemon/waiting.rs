//! Drains and reloads, which are not finished until the peers have followed them.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use crate::control::Reply;
use crate::health::Moment;

/// How long peers get to hear all three hellos that announce a drain, and to empty their queues.
pub const EMPTYING: Duration = Duration::from_millis(700);

pub type Client = oneshot::Sender<Result<Reply>>;

#[derive(Default)]
pub struct Waiting {
    until: Option<Moment>,
    clients: Vec<Client>,
}

impl Waiting {
    /// Gives the peers their time for a change that has just been made.
    pub fn extend(&mut self, now: Moment) {
        self.until = Some(now + EMPTYING);
    }

    pub fn add(&mut self, client: Client) {
        self.clients.push(client);
    }

    pub fn is_over(&self, now: Moment) -> bool {
        self.until.is_some_and(|until| now >= until)
    }

    /// Tells all clients how their commands have ended.
    pub fn answer(&mut self, result: &Result<()>) {
        for client in std::mem::take(self).clients {
            let reply = result.as_ref().map(|()| Reply::Done);
            // The client may have gone.
            let _ = client.send(reply.map_err(|error| anyhow!("{error:#}")));
        }
    }
}
