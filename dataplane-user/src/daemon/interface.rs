//! The interface that programs use.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use braid_maps::{Mac, limits};
use ipnet::IpNet;

use super::journal::Journal;
use crate::config::Config;
use crate::datapath::Datapath;
use crate::health::Moment;
use crate::os::{Address, Direction, Link, LinkFlags, Netlink};

pub struct Interface {
    pub name: String,
    pub mac: Mac,
    /// As last seen.
    pub link: Link,
    /// Those of the interface, of a bridge that it is a port of, and of devices that sit on it.
    pub addresses: Vec<Address>,
    /// The addresses that the network has been told of, and when it is told again.
    pub announced: BTreeMap<IpAddr, Moment>,
}

/// Starts the name of the other end of an interface that is a veth.
const TWIN_PREFIX: &str = "braid-";

/// The MAC alone does not tell: one random MAC in a thousand has the form of a node's.
pub fn is_ours(link: &Link, links: &[Link]) -> bool {
    let is_twin =
        |twin: &Link| Some(twin.index) == link.parent && twin.name.starts_with(TWIN_PREFIX);
    link.mac.is_node()
        && match link.kind.as_deref() {
            Some("ifb") => true,
            Some("veth") => links.iter().any(is_twin),
            _ => false,
        }
}

pub fn ensure_ours(link: &Link, links: &[Link]) -> Result<()> {
    ensure!(
        is_ours(link, links),
        "{} exists and is not Braid's: choose another name with --interface",
        link.name
    );
    Ok(())
}

/// The MAC comes from the NICs, which cloned machines do not share as they do names and machine
/// ids.
pub fn derive_mac(name: &str, nics: impl Iterator<Item = Mac>) -> Mac {
    let least = nics.min().unwrap_or_default();
    let digest = blake3::derive_key(
        "braid node identity v1",
        &[&least.octets, name.as_bytes()].concat(),
    );
    Mac::of_node(*digest.first_chunk().expect("a digest is longer"))
}

impl Interface {
    pub fn new(name: &str, mac: Mac) -> Self {
        Self {
            name: name.into(),
            mac,
            link: Link::default(),
            addresses: Vec::new(),
            announced: BTreeMap::new(),
        }
    }

    /// Makes the interface if it is missing, and hooks it. `repairs` gets what was amiss.
    pub fn establish(
        &mut self,
        netlink: &Netlink,
        datapath: &mut Datapath,
        links: &[Link],
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let name = &self.name;
        let find = |links: &[Link]| {
            let by_index = links.iter().find(|link| link.index == self.link.index);
            by_index
                .or_else(|| links.iter().find(|link| link.name == *name))
                .cloned()
        };
        let link = match find(links) {
            Some(link) if link.index == self.link.index => link,
            Some(link) => ensure_ours(&link, links).map(|()| link)?,
            None => {
                let twin = format!(
                    "{TWIN_PREFIX}{:02x}{:02x}{:02x}",
                    self.mac.octets[2], self.mac.octets[3], self.mac.octets[4]
                );
                netlink
                    .add_interface(name, self.mac, &twin)
                    .with_context(|| {
                        format!("cannot create {name}: the kernel needs the ifb or the veth module")
                    })?;
                repairs.push(name.clone());
                find(&netlink.links()?).with_context(|| format!("{name} vanished"))?
            }
        };
        if link.index != self.link.index {
            netlink.keep_arp_to_itself(link.index)?;
            // The machine may have no IPv6, or a container may keep its settings read-only.
            if let Err(error) = link.detect_duplicate_addresses() {
                tracing::debug!("{name} will not detect duplicate IPv6 addresses: {error}");
            }
            if let Some(twin) = link.parent {
                netlink.raise_twin(twin)?;
            }
        }
        if link.mac != self.mac {
            netlink.set_mac(link.index, self.mac)?;
            repairs.push(format!("the MAC of {name}"));
        }
        if datapath
            .attach(netlink, &link, Direction::Egress, || Ok(()))
            .with_context(|| format!("cannot attach to {name}"))?
            .anew
        {
            repairs.push(format!("the program on {name}"));
        }
        self.link = link;
        Ok(())
    }

    /// Follows the smallest MTU among the rails, unless the config has one.
    pub fn follow_mtu(
        &mut self,
        netlink: &Netlink,
        journal: &mut Journal,
        config: &Config,
        rails: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let Some(mtu) = config
            .mtu
            .or_else(|| rails.min().map(|mtu| mtu.min(limits::MAX_MTU)))
        else {
            return Ok(());
        };
        let is_binding =
            config.mtu.is_some() || journal.mtu != mtu || self.link.mtu > mtu || !self.link.is_up();
        if is_binding && self.link.mtu != mtu {
            netlink.set_mtu(self.link.index, mtu)?;
            self.link.mtu = mtu;
        }
        journal.update(|record| record.mtu = mtu)
    }

    /// Shows whether any rail has carrier.
    pub fn follow_carrier(&self, netlink: &Netlink, has_carrier: bool) -> Result<()> {
        if self.link.is_up() && self.link.is_running() != has_carrier {
            netlink
                .set_running(self.link.index, has_carrier)
                .with_context(|| format!("cannot set the state of {}", self.name))?;
        }
        Ok(())
    }

    /// Brings the interface up with the config's addresses. Call it once the maps can forward.
    pub fn raise(
        &self,
        netlink: &Netlink,
        wanted: &[IpNet],
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let Self { name, link, .. } = self;
        if !link.is_up() {
            netlink.set_flags(
                link.index,
                LinkFlags::Up | LinkFlags::Multicast,
                LinkFlags::Noarp,
            )?;
            repairs.push(format!("{name} being up"));
        }
        // A bridge takes all that its ports receive, so the addresses are then its business.
        if link.master.is_some() {
            return Ok(());
        }
        for &net in wanted
            .iter()
            .filter(|&&net| self.addresses.iter().all(|address| address.net != net))
        {
            netlink
                .add_address(link.index, net)
                .with_context(|| format!("cannot add the address {net} to {name}"))?;
            repairs.push(format!("the address {net}"));
        }
        Ok(())
    }

    /// Puts back the routes that the kernel made for the config's addresses. It does not do so
    /// itself after a flush.
    pub fn restore_subnets(
        &self,
        netlink: &Netlink,
        wanted: &[IpNet],
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let device = self.link.index;
        let own = self
            .addresses
            .iter()
            .filter(|address| address.device == device);
        for net in own
            .map(|address| address.net)
            .filter(|net| wanted.contains(net))
        {
            let subnet = net.trunc();
            if netlink
                .restore_subnet_route(device, net)
                .with_context(|| format!("cannot restore the route to {subnet}"))?
            {
                repairs.push(format!("the route to {subnet}"));
            }
        }
        Ok(())
    }

    pub fn note_addresses(&mut self, links: &[Link], all: &[Address]) {
        let index = self.link.index;
        let sits_on_it = |device| {
            links
                .iter()
                .any(|link| link.index == device && link.parent == Some(index))
        };
        self.addresses = all
            .iter()
            .filter(|address| {
                address.device == index
                    || Some(address.device) == self.link.master
                    || sits_on_it(address.device)
            })
            .copied()
            .collect();
    }
}
