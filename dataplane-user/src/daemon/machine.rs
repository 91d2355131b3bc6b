//! All that Braid sets up on the machine: the interface, the rails' NICs and the routes, with the
//! journal that lets `braid down` undo it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, anyhow, bail};
use braid_maps::{Owner, Station};
use ipnet::IpNet;

use super::interface::{Interface, Mtus};
use super::journal::{Journal, Record};
use super::nic::Tools;
use super::rails::Rails;
use super::refit::{Refits, Trial};
use super::routes::Routes;
use super::stuck::{self, Stuck};
use super::{now, teardown};
use crate::config::{Config, Mode, RailSetup, Setup};
use crate::control::Target;
use crate::datapath::{Datapath, Pins};
use crate::health::{Codec, Local, LocalRail, Moment, Network, PeerRoute, cluster_id};
use crate::node::Node;
use crate::os::{Address, Link, Netlink, RouteFilter};
use crate::snapshot::Event;

pub struct Machine {
    node: Node,
    /// Drawn when the maps were made.
    epoch: u32,
    netlink: Netlink,
    pins: Pins,
    journal: Journal,
    interface: Interface,
    rails: Rails,
    refits: Refits,
    stuck: Stuck,
    /// Whether a bridge or a VLAN device sits on the interface.
    takes_any_frame: bool,
    routes: Routes,
    /// What has failed without holding up the rest, since the machine was last claimed.
    troubles: Vec<anyhow::Error>,
}

/// By rail, the losses of carrier that were over before we looked.
pub type Flaps = BTreeMap<u8, u32>;

/// What [`Machine::claim`] found, which [`Machine::open`] needs.
#[must_use]
pub struct Survey {
    links: Vec<Link>,
    addresses: Vec<Address>,
    pub flaps: Flaps,
    repairs: Vec<String>,
}

impl Machine {
    /// Changes nothing yet.
    pub fn new(
        node: &Node,
        epoch: u32,
        netlink: Netlink,
        journal: Journal,
        interface: Interface,
        rails: Rails,
        routes: Routes,
    ) -> Self {
        Self {
            node: node.clone(),
            epoch,
            netlink,
            pins: Pins::of(node),
            journal,
            interface,
            rails,
            refits: Refits::default(),
            stuck: Stuck::default(),
            takes_any_frame: false,
            routes,
            troubles: Vec::new(),
        }
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    pub fn takes_any_frame(&self) -> bool {
        self.takes_any_frame
    }

    pub fn rails(&self) -> &Rails {
        &self.rails
    }

    pub fn refits(&self) -> &Refits {
        &self.refits
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn take_troubles(&mut self) -> Vec<anyhow::Error> {
        let of_nics = self.refits.troubles().iter().map(|it| anyhow!("{it}"));
        self.troubles.drain(..).chain(of_nics).collect()
    }

    /// Moves on the changes that take one rail at a time. Tells whether to claim the machine now.
    pub fn take_turns(&mut self, now: Moment, network: &Network) -> bool {
        self.refits.take_turns(now, &self.rails, network)
    }

    /// Readies the interface and the rails' NICs. A rail that cannot be had is no error: it is left
    /// without a NIC.
    pub fn claim(&mut self, datapath: &mut Datapath, config: &Config) -> Result<Survey> {
        self.troubles.clear();
        self.refits.forget_needs();
        let Self {
            netlink,
            pins,
            journal,
            interface,
            ..
        } = self;
        let mut repairs = Vec::new();
        let addresses = netlink.addresses().context("cannot list the addresses")?;
        // Second, so that an address which has moved to a bridge is never seen without the bridge.
        let links = netlink.links().context("cannot list the network devices")?;
        interface.establish(netlink, datapath, journal, &links, &mut repairs)?;
        journal.update(|record| record.interface = interface.link.index)?;
        interface.note_addresses(&addresses);
        let nics = (links.iter()).filter(|link| journal.nics.contains_key(&link.index));
        interface.follow_mac(netlink, config.mac, nics, &mut repairs)?;

        // What the rails are raised to. Without it, they stay as they are.
        let wanted_mtu = interface.wanted_mtu(journal, config.mtu);
        let mtu_in_force = interface.mtu_in_force(journal);
        let is_vlan_device = |link: &Link| {
            link.parent == Some(interface.link.index) && link.kind.as_deref() == Some("vlan")
        };
        self.takes_any_frame = interface.link.promiscuous || links.iter().any(is_vlan_device);
        let mut tools = Tools {
            wanted_mtu,
            takes_any_frame: self.takes_any_frame,
            netlink,
            pins,
            datapath,
            journal,
            config,
            mac: interface.identity,
            interface_mac: interface.link.mac,
            addresses: &addresses,
            repairs: &mut repairs,
        };
        let flaps = self.rails.claim(&links, &mut tools);
        let granted = (self.refits).work(&mut self.rails, &links, mtu_in_force, &mut tools);
        let mtus = Mtus {
            configured: config.mtu,
            granted,
            refusal: self.refits.refusal(),
            least: self.rails.links().map(|link| link.mtu).min(),
        };
        interface.follow_mtu(netlink, journal, mtus, &mut repairs)?;
        Ok(Survey {
            addresses,
            links,
            flaps,
            repairs,
        })
    }

    /// Lets traffic in, once the maps can forward it, and gives back the NICs that are rails no
    /// longer. Returns all that was amiss.
    pub fn open(
        &mut self,
        survey: Survey,
        config: &Config,
        network: &Network,
        check_routes: bool,
    ) -> Result<Vec<String>> {
        let Survey {
            links, mut repairs, ..
        } = survey;
        if check_routes {
            self.routes.doubt();
        }
        let mut optional = vec![self.size_bursts(network)];
        let Self {
            netlink,
            interface,
            routes,
            ..
        } = self;
        interface.raise(netlink, &config.addresses, &mut repairs)?;
        let has_carrier = network.local().rails.iter().any(LocalRail::has_carrier);
        interface.follow_carrier(netlink, has_carrier)?;
        if has_carrier {
            optional.push(interface.announce_addresses(now()));
        }
        let followed = routes.follow(netlink, interface, config, network, &mut repairs);
        optional.push(followed.and_then(|found| {
            let (stack, addresses) = (&interface.stack, &config.addresses);
            found.map_or(Ok(()), |found| {
                (interface.belongings).remember(netlink, stack, addresses, &found)
            })
        }));
        let rails = self.rails.iter();
        interface.store_identity(rails.filter_map(|it| Some((it.number(), &it.nic()?.link))));
        let mut unused: BTreeSet<u32> = self.journal.nics.keys().copied().collect();
        unused.retain(|&index| self.rails.links().all(|link| link.index != index));
        for index in unused {
            optional.push(teardown::release(
                netlink,
                &self.pins,
                &mut self.journal,
                index,
                &links,
            ));
        }
        (self.troubles).extend(optional.into_iter().filter_map(Result::err));
        Ok(repairs)
    }

    /// For a daemon that stops: nobody would tell the interface when a carrier returns.
    pub fn leave_running(&self) -> Result<()> {
        self.interface.follow_carrier(&self.netlink, true)
    }

    pub fn announce_macs(&self, guests: &[Station]) -> Result<()> {
        self.interface.announce_macs(guests)?;
        self.interface.query_groups(guests)
    }

    /// Follows the speeds of the rails and of the peers.
    pub fn size_bursts(&mut self, network: &Network) -> Result<()> {
        let Some(bytes) = network.burst_bytes() else {
            return Ok(());
        };
        (self.interface).follow_bursts(&self.netlink, bytes, self.rails.links())
    }

    pub fn change_routes(&self, changes: &BTreeMap<IpAddr, Option<PeerRoute>>) {
        self.routes.change(&self.netlink, changes);
    }

    /// What the host routes cost in the kernel.
    pub fn route_bytes(&self, network: &Network) -> usize {
        self.routes.bytes(network)
    }

    /// The routes whose changes call for a repair.
    pub fn route_filter(&self) -> &RouteFilter {
        self.routes.filter()
    }

    /// The settings that are not in force.
    pub fn warnings(&self) -> Vec<String> {
        let troubles = [self.interface.mac_trouble.get(), self.routes.trouble()];
        troubles.into_iter().flatten().map(Into::into).collect()
    }

    /// The node as it is.
    pub fn local(&self, setup: &Setup) -> Local {
        self.local_with(setup, &self.journal)
    }

    /// The node as it would be with these drains.
    pub fn local_with(&self, setup: &Setup, drains: &Record) -> Local {
        let (config, interface) = (&setup.config, &self.interface);
        let addresses = interface.addresses.iter();
        let own = addresses.filter(|address| !address.tentative && !address.is_link_local());
        Local {
            codec: Codec {
                mac: interface.identity,
                cluster: cluster_id(&config.cluster),
                epoch: self.epoch,
                keys: setup.keys.clone(),
            },
            name: config.name.clone(),
            mtu: interface.link.mtu.min(u16::MAX.into()) as u16,
            burst_bytes: self.interface.link.gso_max_size,
            addresses: own.map(|address| address.net.addr()).collect(),
            rails: self
                .rails
                .iter()
                .map(|rail| rail.describe(drains))
                .collect(),
            probe_interval: config.probe.interval,
            forget_after: config.probe.forget_after,
            max_peers: config.max_peers as usize,
            plan: setup.plan.clone(),
            routing: config.routing,
            pairs: config.pairs.clone(),
            protects: config.rules.iter().any(|rule| rule.mode == Mode::Protect),
        }
    }

    /// Who speaks for each of the machine's addresses: a rail for its own, and the interface for all
    /// others, as a bond would. Those of devices on a rail are left to the kernel.
    pub fn steered_addresses(&self, survey: &Survey, config: &Config) -> BTreeMap<Ipv4Addr, Owner> {
        let rail = |device| self.rails.iter().find(|rail| rail.index() == Some(device));
        let is_on_rail = |device| {
            let mut links = survey.links.iter();
            links.any(|link| link.index == device && link.parent.and_then(rail).is_some())
        };
        let mut owners = BTreeMap::new();
        for address in &survey.addresses {
            let owner = match rail(address.device) {
                Some(rail) => Owner::rail(rail.number()),
                None if is_on_rail(address.device) => continue,
                None => Owner::INTERFACE,
            };
            if let IpAddr::V4(ip) = address.net.addr() {
                owners.insert(ip, owner);
            }
        }
        // The config's are about to be added, and must be steered from their first moment.
        let present = self.interface.addresses.iter().map(|address| &address.net);
        for net in present.chain(&config.addresses) {
            if let IpNet::V4(net) = net {
                owners.extend([net.addr(), net.broadcast()].map(|ip| (ip, Owner::INTERFACE)));
            }
        }
        owners
    }

    pub fn find_stuck_rails(&mut self, now: Moment, network: &Network) -> Vec<u8> {
        let paths_work = |rail| network.paths_work(rail);
        self.stuck.look(now, &self.netlink, &self.rails, paths_work)
    }

    pub fn free_stuck_rail(&self, number: u8) -> Option<Event> {
        let rail = self.rails.iter().find(|rail| rail.number() == number)?;
        stuck::free(&self.netlink, rail)
    }

    /// The journal as it would be with a rail or a VLAN drained, or no longer drained.
    pub fn with_drain(&self, target: &Target, drained: bool) -> Result<Record> {
        fn set<T: Ord>(all: &mut BTreeSet<T>, item: T, present: bool) {
            all.remove(&item);
            all.extend(present.then_some(item));
        }
        let mut record: Record = self.journal.clone();
        match *target {
            Target::Rail(ref name) => {
                set(
                    &mut record.drained_rails,
                    self.rails.number_of(name)?,
                    drained,
                );
            }
            Target::Vlan(vlan) => {
                if drained || !record.drained_vlans.contains(&vlan) {
                    self.rails.ensure_vlan(vlan)?;
                }
                set(&mut record.drained_vlans, vlan, drained);
            }
        }
        Ok(record)
    }

    /// Takes what [`Self::with_drain`] returned, and tells whether it differs.
    pub fn set_drains(&mut self, record: Record) -> Result<bool> {
        let differs = record != *self.journal;
        self.journal.update(|stored| *stored = record)?;
        Ok(differs)
    }

    /// Checks that the rails can become those of a new config, and has their NICs readied for it.
    pub fn begin_trial(&mut self, setup: &Setup) -> Result<()> {
        let matched = (self.rails).match_up(&self.node, &setup.rails, &self.netlink.links()?)?;
        let numbers = self.rails.iter().map(|rail| rail.number());
        self.refits.begin_trial(Trial {
            mtu: setup.config.mtu,
            xdp: setup.config.xdp,
            leaving: numbers.filter(|&it| !matched.keeps(it)).collect(),
        });
        Ok(())
    }

    pub fn end_trial(&mut self) {
        self.refits.end_trial();
    }

    /// Takes a new config's rails, and returns the numbers of those that it adds.
    pub fn replace_rails(&mut self, wanted: &[RailSetup]) -> Result<Vec<u8>> {
        let matched = (self.rails).match_up(&self.node, wanted, &self.netlink.links()?)?;
        Ok(self.rails.replace(matched))
    }

    /// Fails unless these rails have their NICs, as the config wants them.
    pub fn ensure_fit(&self, numbers: &[u8]) -> Result<()> {
        let links = self.netlink.links()?;
        for rail in self
            .rails
            .iter()
            .filter(|it| numbers.contains(&it.number()))
        {
            let trouble = rail.trouble().map(String::from);
            if let Some(trouble) = trouble.or_else(|| self.refits.refusal_of(rail, &links)) {
                bail!("rail {}: {trouble}", rail.name());
            }
        }
        Ok(())
    }

    /// Removes the addresses that only the old config has.
    pub fn remove_addresses(&self, old: &Config, new: &Config) -> Result<()> {
        for &net in old
            .addresses
            .iter()
            .filter(|net| !new.addresses.contains(net))
        {
            self.netlink
                .delete_address(self.interface.link.index, net)?;
        }
        Ok(())
    }

    /// Drops the rails and VLANs that a reload has emptied.
    pub fn remove_the_leaving(&mut self) -> Result<()> {
        let gone = self.rails.remove_the_leaving();
        self.journal
            .update(|record| record.drained_rails.retain(|number| !gone.contains(number)))
    }
}
