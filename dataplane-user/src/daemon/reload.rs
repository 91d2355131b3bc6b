//! A reload, which is applied whole or refused whole.
//!
//! The config is checked first. Then the NICs are given what it asks of them, which may take a turn
//! for each, while the old config stays in force. Last, the new one takes its place in one step.

use anyhow::{Result, anyhow};

use super::waiting::Client;
use super::{Daemon, now};
use crate::config::Setup;
use crate::snapshot::Event;

/// A config that waits for the NICs, and those who wait for it.
pub struct Reload {
    setup: Setup,
    clients: Vec<Client>,
}

impl Daemon {
    /// One that is under way gives way to this one, and ends with it.
    pub(super) fn reload(&mut self, client: Option<Client>) {
        let checked = self.configuration.read_again().and_then(|setup| {
            self.machine.begin_trial(&setup)?;
            Ok(setup)
        });
        match checked {
            Ok(setup) => {
                let earlier = self.reload.take().into_iter().flat_map(|it| it.clients);
                let clients = earlier.chain(client).collect();
                self.reload = Some(Reload { setup, clients });
                self.repair(false);
                self.finish_reload();
            }
            Err(error) => self.refuse(&error, client),
        }
    }

    /// Ends the reload that is under way, once the NICs have taken their changes or refused them.
    pub(super) fn finish_reload(&mut self) {
        let Some(verdict) = self.machine.refits().verdict() else {
            return;
        };
        let Some(Reload { setup, clients }) = self.reload.take() else {
            return;
        };
        let taken = verdict.map_err(|why| anyhow!("{why}"));
        match taken.and_then(|()| self.put_in_force(setup)) {
            Ok(()) => {
                self.note("reloaded the config".into());
                clients.into_iter().for_each(|it| self.waiting.add(it));
            }
            Err(error) => self.refuse(&error, clients),
        }
        self.machine.end_trial();
        self.repair(false);
    }

    /// The rails and VLANs that the new config lacks are only drained here, and its addresses go
    /// last, so that the old config can come back with nothing lost.
    fn put_in_force(&mut self, setup: Setup) -> Result<()> {
        let added = self.machine.replace_rails(&setup.rails)?;
        let mut other = self.configuration.replace(setup);
        self.waiting.extend(now());
        let result = (self.reconcile(false)).and_then(|_| self.machine.ensure_fit(&added));
        if result.is_err() {
            self.machine.replace_rails(&other.rails)?;
            other = self.configuration.replace(other);
        }
        let kept = &self.configuration.setup().config;
        let removed = self.machine.remove_addresses(&other.config, kept);
        // The kernel may take further addresses with one, and putting those back is no repair.
        if let Err(error) = removed.and(self.reconcile(false)) {
            self.history.complain(&error);
        }
        result
    }

    fn refuse(&mut self, error: &anyhow::Error, clients: impl IntoIterator<Item = Client>) {
        self.note(format!("the reload failed: {error:#}"));
        for client in clients {
            // The client may have gone.
            let _ = client.send(Err(anyhow!("{error:#}")));
        }
    }

    fn note(&mut self, cause: String) {
        self.history.record(Event {
            cause,
            ..Event::default()
        });
    }
}
