//! What the control socket and SIGHUP ask for.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use braid_maps::limits;
use tokio::sync::oneshot;

use super::journal::Record;
use super::rail::Rail;
use super::{Daemon, lookup, now};
use crate::config::{RailSetup, Setup};
use crate::control::{Call, Reply, Request, Target};
use crate::health::Moment;
use crate::metrics;
use crate::os::Link;
use crate::report::text::{some_of, vlans};
use crate::snapshot::{Event, State};

/// How long peers get to hear all three hellos that announce a drain, and to empty their queues.
const EMPTYING: Duration = Duration::from_millis(700);

/// A drain or a reload that is not finished until the peers have followed it.
pub struct Waiting {
    until: Moment,
    reply: Option<oneshot::Sender<Result<Reply>>>,
}

impl Daemon {
    /// Breaks if the daemon is to exit.
    pub(super) fn answer(&mut self, Call { request, reply }: Call) -> ControlFlow<()> {
        let waiting = self.waiting.len();
        let result = match request {
            Request::Status { memory } => self
                .snapshot(memory)
                .map(|snapshot| Reply::Status(snapshot.into())),
            Request::Events => Ok(Reply::Events(self.history.events())),
            Request::Reload => self.reload().map(|()| Reply::Done),
            Request::Drain(target) => self.set_drained(&target, true).map(|()| Reply::Done),
            Request::Undrain(target) => self.set_drained(&target, false).map(|()| Reply::Done),
            Request::Down => {
                self.network.say_goodbye();
                self.flush();
                return ControlFlow::Break(());
            }
        };
        match self.waiting.get_mut(waiting) {
            Some(waiting) if result.is_ok() => waiting.reply = Some(reply),
            // The client may have gone.
            _ => drop(reply.send(result)),
        }
        ControlFlow::Continue(())
    }

    fn wait_for_peers(&mut self) {
        self.waiting.push(Waiting {
            until: now() + EMPTYING,
            reply: None,
        });
    }

    /// Removes the rails and VLANs that reloads have emptied, and answers those who asked.
    pub(super) fn finish_commands(&mut self, now: Moment) {
        if self
            .waiting
            .last()
            .is_none_or(|waiting| now < waiting.until)
        {
            return;
        }
        let gone: Vec<u8> = self
            .rails
            .extract_if(.., |rail| rail.is_leaving)
            .map(|rail| rail.number)
            .collect();
        for rail in &mut self.rails {
            rail.leaving_vlans.clear();
        }
        let result = self
            .journal
            .update(|record| record.drained_rails.retain(|number| !gone.contains(number)))
            .and_then(|()| self.reconcile(false));
        for reply in self.waiting.drain(..).filter_map(|waiting| waiting.reply) {
            let _ = reply.send(
                result
                    .as_ref()
                    .map(|_| Reply::Done)
                    .map_err(|error| anyhow!("{error:#}")),
            );
        }
    }

    fn set_drained(&mut self, target: &Target, drained: bool) -> Result<()> {
        fn set<T: Ord>(all: &mut BTreeSet<T>, item: T, present: bool) {
            let _ = if present {
                all.insert(item)
            } else {
                all.remove(&item)
            };
        }
        let mut record: Record = self.journal.clone();
        let what = match target {
            Target::Rail(name) => {
                let rail = self
                    .rails
                    .iter()
                    .find(|rail| rail.name() == *name || rail.setup.nic.to_string() == *name);
                let rail = rail.with_context(|| {
                    format!(
                        "{name:?} is not a rail (the rails are {})",
                        some_of(self.rails.iter().map(Rail::name))
                    )
                })?;
                set(&mut record.drained_rails, rail.number, drained);
                format!("rail {name}")
            }
            &Target::Vlan(vlan) => {
                let known: BTreeSet<_> = self
                    .rails
                    .iter()
                    .flat_map(|rail| &rail.setup.vlans)
                    .copied()
                    .collect();
                ensure!(
                    known.contains(&Some(vlan)) || !drained && record.drained_vlans.contains(&vlan),
                    "no rail has VLAN {vlan} (they have {})",
                    vlans(known)
                );
                set(&mut record.drained_vlans, vlan, drained);
                format!("VLAN {vlan}")
            }
        };
        if drained && let Some(peer) = self.network.would_strand(&self.local(&record)) {
            bail!("{what} has the last working path to {peer:?}: repair or undrain another first");
        }
        if let &Target::Vlan(vlan) = target
            && record != *self.journal
        {
            let (state, cause) = if drained {
                (State::Drained, "drained")
            } else {
                (State::Up, "no longer drained")
            };
            self.history.record(Event {
                vlan: Some(vlan),
                state: Some(state),
                cause: cause.into(),
                ..Event::default()
            });
        }
        self.journal.update(|stored| *stored = record)?;
        self.publish();
        self.wait_for_peers();
        Ok(())
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        let result = self.try_reload();
        let cause = match &result {
            Ok(()) => "reloaded the config".into(),
            Err(error) => format!("the reload failed: {error:#}"),
        };
        self.history.record(Event {
            cause,
            ..Event::default()
        });
        result
    }

    /// All that can be refused is checked before anything changes. What the new config lacks is
    /// first drained, and goes in [`Self::finish_commands`].
    fn try_reload(&mut self) -> Result<()> {
        let setup = Setup::load(self.source.load()?)?;
        let (old, new) = (&self.setup.config, &setup.config);
        ensure!(
            new.max_peers == old.max_peers,
            "max-peers = {}: it sizes the maps, so it takes a restart, which loses no packet",
            new.max_peers
        );
        let places = self.match_rails(&setup.rails, &self.netlink.links()?)?;
        if new.metrics_listen != old.metrics_listen {
            self.metrics = new
                .metrics_listen
                .map(|listen| metrics::serve(listen, self.calls.clone()))
                .transpose()?;
        }

        for rail in &mut self.rails {
            rail.is_leaving = true;
        }
        for (wanted, place) in setup.rails.iter().cloned().zip(places) {
            if let Some(rail) = place.map(|place| &mut self.rails[place]) {
                let old = std::mem::replace(&mut rail.setup, wanted);
                rail.leaving_vlans.extend(old.vlans);
                rail.leaving_vlans
                    .retain(|vlan| !rail.setup.vlans.contains(vlan));
                rail.is_leaving = false;
            } else {
                let number = (0..)
                    .find(|&number| self.rails.iter().all(|rail| rail.number != number))
                    .expect("one is free");
                self.rails.push(Rail::new(number, wanted));
            }
        }
        let old = std::mem::replace(&mut self.setup, setup).config;
        self.wait_for_peers();
        for net in old
            .addresses
            .into_iter()
            .filter(|net| !self.setup.config.addresses.contains(net))
        {
            self.netlink
                .delete_address(self.interface.link.index, net)?;
        }
        self.reconcile(false).map(drop)
    }

    /// For each wanted rail, its place among ours if we have it, under the same name or another.
    fn match_rails(&self, wanted: &[RailSetup], links: &[Link]) -> Result<Vec<Option<usize>>> {
        let by_name = |wanted: &RailSetup| {
            self.rails
                .iter()
                .position(|rail| rail.setup.nic == wanted.nic)
        };
        // A rail that we have may be absent. One that is added must be there, or a typo would cost
        // a rail.
        let added: Vec<_> = wanted
            .iter()
            .filter(|rail| by_name(rail).is_none())
            .map(|rail| RailSetup {
                required: true,
                ..rail.clone()
            })
            .collect();
        let mut nics = lookup::find_all(&self.node, &added, links)?
            .into_iter()
            .flatten();
        let mut by_nic = || {
            nics.next().and_then(|link| {
                self.rails
                    .iter()
                    .position(|rail| rail.index() == Some(link.index))
            })
        };
        let places: Vec<_> = wanted
            .iter()
            .map(|rail| by_name(rail).or_else(&mut by_nic))
            .collect();
        let needed = self.rails.len() + places.iter().filter(|place| place.is_none()).count();
        ensure!(
            needed <= limits::RAILS,
            "the old and the new rails together are more than {}: remove some first, and add the \
             others with a second reload",
            limits::RAILS
        );
        Ok(places)
    }
}
