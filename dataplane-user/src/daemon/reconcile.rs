//! Compares the machine with what it should be, and sets it right. Starting, reloading, following a
//! carrier and repairing after a network manager are all this one step.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use super::journal::Record;
use super::nic::Tools;
use super::rail::Rail;
use super::{Daemon, RECONCILE_PERIOD, now, teardown};
use crate::datapath;
use crate::health::{Codec, Condition, Local, LocalRail, cluster_id};
use crate::os::{Direction, Link};
use crate::snapshot::{Event, State};

impl Daemon {
    /// Reconciles, and reports what had been undone behind our back.
    pub(super) fn repair(&mut self, check_routes: bool) {
        match self.reconcile(check_routes) {
            Ok(repairs) => repairs
                .into_iter()
                .for_each(|what| self.history.note_repair(what)),
            Err(error) => self.history.complain(&error),
        }
    }

    /// Returns what was amiss. A rail that cannot be had is no error: it is left without a NIC.
    pub(super) fn reconcile(&mut self, check_routes: bool) -> Result<Vec<String>> {
        self.next_reconcile = now() + RECONCILE_PERIOD;
        let mut repairs = Vec::new();
        let links = self.claim_devices(&mut repairs)?;
        self.publish();
        self.datapath
            .maps
            .set_addresses(&self.steered_addresses())?;
        self.interface
            .raise(&self.netlink, &self.setup.config.addresses, &mut repairs)?;
        let has_carrier = self
            .network
            .local()
            .rails
            .iter()
            .any(LocalRail::has_carrier);
        self.interface.follow_carrier(&self.netlink, has_carrier)?;
        if has_carrier {
            self.interface.announce_addresses(now())?;
        }
        if check_routes {
            self.restore_routes(&mut repairs)?;
        }
        let in_use = |index: &u32| self.rails.iter().any(|rail| rail.index() == Some(*index));
        for index in self
            .journal
            .nics
            .keys()
            .copied()
            .filter(|index| !in_use(index))
            .collect::<Vec<_>>()
        {
            teardown::release(&self.netlink, &self.pins, &mut self.journal, index, &links)?;
        }
        Ok(repairs)
    }

    fn restore_routes(&self, repairs: &mut Vec<String>) -> Result<()> {
        self.interface
            .restore_subnets(&self.netlink, &self.setup.config.addresses, repairs)?;
        let keep_unknown = self.network.peers().any(|peer| !peer.has_spoken());
        if self.host_routes.restore(&self.netlink, keep_unknown)? > 0 {
            repairs.push("the routes to peers".into());
        }
        Ok(())
    }

    /// Readies the interface and the rails' NICs, and returns all devices.
    pub(super) fn claim_devices(&mut self, repairs: &mut Vec<String>) -> Result<Vec<Link>> {
        let addresses = self
            .netlink
            .addresses()
            .context("cannot list the addresses")?;
        // Second, so that an address which has moved to a bridge is never seen without the bridge.
        let links = self
            .netlink
            .links()
            .context("cannot list the network devices")?;
        let earlier = self.interface.link.index;
        self.interface
            .establish(&self.netlink, &mut self.datapath, &links, repairs)?;
        if earlier != self.interface.link.index {
            datapath::detach(&self.pins, &self.netlink, earlier, None, Direction::Egress)?;
        }
        self.interface.note_addresses(&links, &addresses);

        let mut tools = Tools {
            netlink: &self.netlink,
            pins: &self.pins,
            datapath: &mut self.datapath,
            journal: &mut self.journal,
            config: &self.setup.config,
            interface: &self.interface.link,
            mac: self.interface.mac,
            addresses: &addresses,
            repairs,
        };
        for place in 0..self.rails.len() {
            let taken: Vec<u32> = self
                .rails
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != place)
                .filter_map(|(_, rail)| rail.index())
                .collect();
            let rail = &mut self.rails[place];
            let claimed = rail.choose(&links).and_then(|link| {
                ensure!(
                    !taken.contains(&link.index),
                    "{} is another rail already",
                    link.name
                );
                rail.claim(link, &mut tools)
            });
            rail.trouble = claimed.err().map(|error| format!("{error:#}"));
            rail.nic.take_if(|_| rail.trouble.is_some());
        }
        let mtus = self
            .rails
            .iter()
            .filter_map(|rail| Some(rail.nic.as_ref()?.link.mtu));
        self.interface
            .follow_mtu(&self.netlink, &mut self.journal, &self.setup.config, mtus)?;
        Ok(links)
    }

    /// Tells the state machines, the maps and the peers what the node now is.
    pub(super) fn publish(&mut self) {
        let local = self.local(&self.journal);
        for (rail, new) in self.rails.iter().zip(&local.rails) {
            let old = self
                .network
                .local()
                .rail(rail.number)
                .map_or(Condition::Up, |old| old.info.condition);
            let (state, cause) = match new.info.condition {
                same if same == old => continue,
                Condition::Up if old == Condition::Drained => {
                    (State::Up, "no longer drained".into())
                }
                Condition::Up => (State::Up, "has carrier".into()),
                Condition::Drained => (State::Drained, "drained".into()),
                Condition::NoCarrier => (State::Down, super::status::why_down(rail)),
            };
            self.history.record(Event {
                rail: Some(rail.name()),
                state: Some(state),
                cause,
                ..Event::default()
            });
        }
        let now = now();
        self.network.configure(now, local);
        for rail in &mut self.rails {
            self.network
                .note_flaps(now, rail.number, std::mem::take(&mut rail.unseen_flaps));
        }
        if self
            .host_routes
            .configure(&self.interface.addresses, self.setup.config.rto_min)
        {
            self.network.touch_all();
        }
        self.network.send_hellos(now);
        self.network.settle_plain(now);
        self.flush();
    }

    /// The node as it is, or would be with these drains.
    pub(super) fn local(&self, journal: &Record) -> Local {
        let config = &self.setup.config;
        let own = self
            .interface
            .addresses
            .iter()
            .filter(|address| !address.tentative && !address.is_link_local());
        Local {
            codec: Codec {
                mac: self.interface.mac,
                cluster: cluster_id(&config.cluster),
                epoch: self.settings.epoch,
                keys: self.setup.keys.clone(),
            },
            name: config.name.clone(),
            mtu: self.interface.link.mtu.min(u16::MAX.into()) as u16,
            addresses: own.map(|address| address.net.addr()).collect(),
            rails: self
                .rails
                .iter()
                .map(|rail: &Rail| rail.describe(journal))
                .collect(),
            probe_interval: config.probe.interval,
            forget_after: config.probe.forget_after,
            max_peers: config.max_peers as usize,
            plan: self.setup.plan.clone(),
            routing: config.routing,
            pairs: config.pairs.clone(),
        }
    }

    /// The addresses for which only the interface may see ARP requests and broadcasts.
    fn steered_addresses(&self) -> BTreeSet<Ipv4Addr> {
        // The config's are about to be added, and must be steered from their first moment.
        let nets = self
            .interface
            .addresses
            .iter()
            .map(|address| &address.net)
            .chain(&self.setup.config.addresses);
        nets.filter_map(|net| {
            if let IpNet::V4(net) = net {
                Some([net.addr(), net.broadcast()])
            } else {
                None
            }
        })
        .flatten()
        .collect()
    }
}
