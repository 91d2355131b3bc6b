//! The node's rails together: their numbers, their NICs and their control frames.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use braid_maps::{Settings, VlanId, limits};

use super::machine::Flaps;
use super::nic::Tools;
use super::rail::ManagedRail;
use super::{lookup, now};
use crate::config::RailSetup;
use crate::health::{Arrival, Codec, Condition, Frame, Local, Moment};
use crate::node::Node;
use crate::os::Link;
use crate::report::text::{some_of, vlans};
use crate::snapshot::{Event, State};

/// Frames taken from one rail before anything else gets a turn.
const BATCH: usize = 256;

pub struct Rails(Vec<ManagedRail>);

/// The control frames that were queued.
#[derive(Default)]
pub struct Batch {
    pub arrivals: Vec<Arrival>,
    pub has_more: bool,
}

/// A new config's rails, each with the number of the rail that it already is.
pub struct Matched(Vec<(RailSetup, Option<u8>)>);

impl Matched {
    pub fn keeps(&self, rail: u8) -> bool {
        self.0.iter().any(|&(_, number)| number == Some(rail))
    }
}

impl Rails {
    /// A rail's number is part of its MAC. It keeps the one that it has in the maps, and otherwise
    /// gets one by the order of the NICs' own MACs, so that the order of the config does not matter.
    pub fn number(setups: &[RailSetup], nics: &[Option<&Link>], settings: &Settings) -> Self {
        let held = |nic: &Option<&Link>| {
            let mut entries = settings.rails.iter();
            entries.position(|rail| Some(rail.ifindex) == nic.map(|link| link.index))
        };
        let mut numbers: Vec<Option<usize>> = nics.iter().map(held).collect();
        let mut order: Vec<usize> = (0..nics.len())
            .filter(|&place| numbers[place].is_none())
            .collect();
        order.sort_by_key(|&place| {
            (
                nics[place].is_none(),
                // VLAN devices of one NIC all have its MAC.
                nics[place].map(|link| (link.permanent_mac, &link.name)),
            )
        });
        for place in order {
            // Peers may still have paths to a number that another NIC had until now.
            numbers[place] = (0..limits::RAILS)
                .filter(|&number| !numbers.contains(&Some(number)))
                .min_by_key(|&number| settings.rails[number].ifindex != 0);
        }
        let rail = |(setup, number): (&RailSetup, Option<usize>)| {
            let number = number.expect("the config has no more rails than there are numbers");
            ManagedRail::new(number as u8, setup.clone())
        };
        Self(setups.iter().zip(numbers).map(rail).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &ManagedRail> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut ManagedRail> {
        self.0.iter_mut()
    }

    /// The NICs that the rails have.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.iter().filter_map(|rail| Some(&rail.nic()?.link))
    }

    pub fn names(&self) -> String {
        some_of(self.iter().map(ManagedRail::name))
    }

    pub fn number_of(&self, name: &str) -> Result<u8> {
        let is_named =
            |rail: &&ManagedRail| rail.name() == name || rail.setup().nic.to_string() == name;
        let number = self.iter().find(is_named).map(ManagedRail::number);
        number.with_context(|| format!("{name:?} is not a rail (the rails are {})", self.names()))
    }

    pub fn ensure_vlan(&self, vlan: VlanId) -> Result<()> {
        let known: BTreeSet<_> = self
            .iter()
            .flat_map(|rail| &rail.setup().vlans)
            .copied()
            .collect();
        ensure!(
            known.contains(&Some(vlan)),
            "no rail has VLAN {vlan} (they have {})",
            vlans(known)
        );
        Ok(())
    }

    /// Takes each rail's NIC, or checks and repairs the one that it has.
    pub fn claim(&mut self, links: &[Link], tools: &mut Tools) -> Flaps {
        let mut flaps = Flaps::new();
        for place in 0..self.0.len() {
            let number = self.0[place].number();
            let others = self.iter().filter(|rail| rail.number() != number);
            let taken: Vec<u32> = others.filter_map(ManagedRail::index).collect();
            let times = self.0[place].claim(links, &taken, tools);
            flaps.extend((times > 0).then_some((number, times)));
        }
        flaps
    }

    /// An event for each rail whose condition differs between two views of the node.
    pub fn changes(&self, old: &Local, new: &Local) -> Vec<Event> {
        let event = |rail: &ManagedRail| {
            let [old, new] = [old, new].map(|local| {
                local
                    .rail(rail.number())
                    .map_or(Condition::Up, |it| it.info.condition)
            });
            let (state, cause) = match new {
                _ if new == old => return None,
                Condition::Up if old == Condition::Drained => {
                    (State::Up, "no longer drained".into())
                }
                Condition::Up => (State::Up, "has carrier".into()),
                Condition::Drained => (State::Drained, rail.why_drained().into()),
                Condition::NoCarrier => (State::Down, rail.why_down()),
            };
            Some(Event {
                rail: Some(rail.name()),
                state: Some(state),
                cause,
                ..Event::default()
            })
        };
        self.iter().filter_map(event).collect()
    }

    /// Finds the wanted rails among ours, under the same name or another.
    pub fn match_up(&self, node: &Node, wanted: &[RailSetup], links: &[Link]) -> Result<Matched> {
        let by_name = |wanted: &RailSetup| self.iter().find(|rail| rail.setup().nic == wanted.nic);
        // A rail that we have may be absent. One that is added must be there, or a typo would cost
        // a rail.
        let added: Vec<_> = (wanted.iter())
            .filter(|rail| by_name(rail).is_none())
            .map(|rail| RailSetup {
                required: true,
                ..rail.clone()
            })
            .collect();
        let mut nics = lookup::find_all(node, &added, links)?.into_iter().flatten();
        let mut by_nic = || {
            let index = nics.next()?.index;
            self.iter().find(|rail| rail.index() == Some(index))
        };
        let mut number = |setup| by_name(setup).or_else(&mut by_nic).map(ManagedRail::number);
        let matched: Vec<_> = wanted
            .iter()
            .map(|setup| (setup.clone(), number(setup)))
            .collect();
        let new = matched
            .iter()
            .filter(|(_, number)| number.is_none())
            .count();
        ensure!(
            self.0.len() + new <= limits::RAILS,
            "the old and the new rails together are more than {}: remove some first, and add the \
             others with a second reload",
            limits::RAILS
        );
        Ok(Matched(matched))
    }

    /// Adds the new rails, and returns their numbers. Those that are no longer wanted stay, drained,
    /// until they are empty.
    pub fn replace(&mut self, Matched(wanted): Matched) -> Vec<u8> {
        self.0.iter_mut().for_each(ManagedRail::start_leaving);
        let mut added = Vec::new();
        for (setup, number) in wanted {
            if let Some(rail) = self.0.iter_mut().find(|rail| Some(rail.number()) == number) {
                rail.stay_as(setup);
            } else {
                let free = (0..).find(|&number| self.iter().all(|rail| rail.number() != number));
                let number = free.expect("one is free");
                self.0.push(ManagedRail::new(number, setup));
                added.push(number);
            }
        }
        added
    }

    /// Returns the numbers of the rails that have gone.
    pub fn remove_the_leaving(&mut self) -> Vec<u8> {
        let gone = self.0.extract_if(.., |rail| rail.finish_leaving());
        gone.map(|rail| rail.number()).collect()
    }

    pub fn poll_arrival(&self, context: &mut std::task::Context) -> Poll<()> {
        let sockets = self.iter().filter_map(ManagedRail::socket);
        // Every socket is asked, so that each has the waker.
        match sockets
            .filter(|socket| socket.poll_arrival(context).is_ready())
            .count()
        {
            0 => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    pub fn receive(&self) -> Batch {
        let (mut batch, mut buffer) = (Batch::default(), [0; 2048]);
        for rail in self.iter() {
            let next = |_| {
                let bytes = rail.socket()?.receive(&mut buffer)?.to_vec();
                Some(Arrival {
                    rail: rail.number(),
                    bytes,
                })
            };
            let before = batch.arrivals.len();
            batch.arrivals.extend((0..BATCH).map_while(next));
            batch.has_more |= batch.arrivals.len() - before == BATCH;
        }
        batch
    }

    pub fn send(&self, codec: &Codec, frames: &[Frame]) {
        let mut stamp = Moment::default();
        for frame in frames {
            let rail = self.iter().find(|rail| rail.number() == frame.rail);
            if let Some(socket) = rail.and_then(ManagedRail::socket) {
                // Nonces must differ even if the clock is coarse.
                stamp = now().max(stamp + Duration::from_nanos(1));
                // A frame that the NIC refuses is a lost frame, which the checks are there to
                // notice.
                let _ = socket.send(&codec.encode(frame, stamp));
            }
        }
    }
}
