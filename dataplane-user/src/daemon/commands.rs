//! What the control socket asks for.

use std::ops::ControlFlow;

use anyhow::{Result, bail};

use super::machine::Flaps;
use super::{Daemon, now, status};
use crate::control::{Call, Reply, Request, Target};
use crate::health::Moment;
use crate::snapshot::{Event, State};

impl Daemon {
    /// Breaks if the daemon is to exit.
    pub(super) fn answer(&mut self, Call { request, reply }: Call) -> ControlFlow<()> {
        // `None` is answered once the peers have followed.
        let result = match request {
            Request::Status { memory } => {
                status::snapshot(self, memory).map(|it| Some(Reply::Status(it.into())))
            }
            Request::Events => Ok(Some(Reply::Events(self.history.events()))),
            Request::Reload => {
                self.reload(Some(reply));
                return ControlFlow::Continue(());
            }
            Request::Cluster { demand, map } => {
                let progress = self.surveyor.demand(now(), &self.network, demand, map);
                Ok(Some(Reply::Cluster(progress.into())))
            }
            Request::Drain(target) => self.set_drained(&target, true).map(|()| None),
            Request::Undrain(target) => self.set_drained(&target, false).map(|()| None),
            Request::Down => {
                self.carry_out(self.network.say_goodbye());
                return ControlFlow::Break(());
            }
        };
        match result.transpose() {
            // The client may have gone.
            Some(result) => drop(reply.send(result)),
            None => self.waiting.add(reply),
        }
        ControlFlow::Continue(())
    }

    /// Removes the rails and VLANs that reloads have emptied, and answers those who asked.
    pub(super) fn finish_commands(&mut self, now: Moment) {
        if self.waiting.is_over(now) {
            let result = self.machine.remove_the_leaving();
            // The commands have had their effect, so what fails here is no failure of theirs.
            self.repair(false);
            self.waiting.answer(&result);
        }
    }

    fn set_drained(&mut self, target: &Target, drained: bool) -> Result<()> {
        let record = self.machine.with_drain(target, drained)?;
        let local = self.machine.local_with(self.configuration.setup(), &record);
        if drained && let Some(peer) = self.network.would_strand(&local) {
            let what = match target {
                Target::Rail(name) => format!("rail {name}"),
                Target::Vlan(vlan) => format!("VLAN {vlan}"),
            };
            bail!("{what} has the last working path to {peer:?}: repair or undrain another first");
        }
        // A rail's event comes with its change of condition.
        if self.machine.set_drains(record)?
            && let &Target::Vlan(vlan) = target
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
        self.publish(&Flaps::new());
        self.waiting.extend(now());
        Ok(())
    }
}
