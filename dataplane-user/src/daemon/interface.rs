//! The interface that programs use.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use braid_maps::{Mac, limits};
use ipnet::IpNet;

use super::belongings::{Belongings, Loss};
use super::identity::{Nic, Store};
use super::journal::Journal;
use super::trouble::Trouble;
use crate::datapath::Datapath;
use crate::health::Moment;
use crate::os::{Address, Link, LinkFlags, Netlink};

pub struct Interface {
    pub name: String,
    /// The MAC by which peers know the node. The device has it too, until it is given another.
    pub identity: Mac,
    /// As last seen.
    pub link: Link,
    /// See [`stack`].
    pub stack: Vec<Link>,
    /// Those of the stack, in its order.
    pub addresses: Vec<Address>,
    /// The addresses that the network has been told of, and when it is told again.
    pub announced: BTreeMap<IpAddr, Moment>,
    pub belongings: Belongings,
    /// Why the config's MAC is not in use.
    pub mac_trouble: Trouble,
    store: Store,
    /// Which of the config's addresses a bridge lacks.
    address_trouble: Trouble,
    /// The device's MAC after we last looked at it, and the config's then.
    macs: (Mac, Option<Mac>),
    /// The size of bursts that we last gave the device.
    burst: u32,
}

/// What decides the interface's MTU.
pub struct Mtus<'a> {
    pub configured: Option<u32>,
    /// The wanted one, once the rails carry it.
    pub granted: Option<u32>,
    /// Why they never will.
    pub refusal: Option<&'a str>,
    /// The smallest among the rails.
    pub least: Option<u32>,
}

/// Starts the name of the interface's other end, which six hexadecimal digits end.
const TWIN_PREFIX: &str = "braid-";
/// The largest that a veth takes, so that the interface's own is the only limit.
const TWIN_MTU: u32 = 65_535;

/// A veth is known by its twin, since it may have any MAC. The first release's ifb has a node's.
pub fn is_ours(link: &Link, links: &[Link]) -> bool {
    let digits = (link.twin(links)).and_then(|twin| twin.name.strip_prefix(TWIN_PREFIX));
    digits.is_some_and(|it| it.len() == 6 && it.bytes().all(|digit| digit.is_ascii_hexdigit()))
        || is_ifb(link) && link.mac.is_node()
}

fn is_ifb(link: &Link) -> bool {
    link.kind.as_deref() == Some("ifb")
}

/// Whether this is either end of some Braid's interface.
pub fn is_either_end(link: &Link, links: &[Link]) -> bool {
    is_ours(link, links) || link.twin(links).is_some_and(|twin| is_ours(twin, links))
}

pub fn ensure_ours(link: &Link, links: &[Link]) -> Result<()> {
    ensure!(
        is_ours(link, links),
        "{} exists and is not Braid's: choose another name with --interface",
        link.name
    );
    Ok(())
}

/// The interface and the devices whose frames pass through it, nearest first: the bridge that it is
/// a port of, the VLAN and macvlan devices that sit on it, and the same for each of those.
pub fn stack(interface: &Link, links: &[Link]) -> Vec<Link> {
    let mut stack = vec![interface.clone()];
    let mut next = 0;
    while let Some(lower) = stack.get(next).cloned() {
        next += 1;
        for link in links.iter().filter(|link| link.is_ethernet) {
            let is_its_bridge = lower.is_port() && lower.master == Some(link.index);
            let sits_on_it = link.parent == Some(lower.index) && link.twin(links).is_none();
            if (is_its_bridge || sits_on_it) && stack.iter().all(|it| it.index != link.index) {
                stack.push(link.clone());
            }
        }
    }
    stack
}

impl Interface {
    pub fn new(name: &str, identity: Mac, store: Store) -> Self {
        Self {
            name: name.into(),
            identity,
            link: Link::default(),
            stack: Vec::new(),
            addresses: Vec::new(),
            announced: BTreeMap::new(),
            belongings: Belongings::default(),
            mac_trouble: Trouble::default(),
            store,
            address_trouble: Trouble::default(),
            macs: (identity, None),
            burst: 0,
        }
    }

    /// Makes the interface if it is missing, and hooks it. `repairs` gets what was amiss.
    pub fn establish(
        &mut self,
        netlink: &Netlink,
        datapath: &mut Datapath,
        journal: &mut Journal,
        links: &[Link],
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let (name, index) = (&self.name, self.link.index);
        let find = |links: &[Link]| {
            let by_index = links.iter().find(|link| link.index == index);
            by_index
                .or_else(|| links.iter().find(|link| link.name == *name))
                .cloned()
        };
        let made;
        let (link, links, is_new) = match find(links) {
            Some(link) if link.index == index => (link, links, false),
            Some(link) => ensure_ours(&link, links).map(|()| (link, links, true))?,
            None => {
                let [_, _, a, b, c, _] = self.identity.octets;
                let twin = format!("{TWIN_PREFIX}{a:02x}{b:02x}{c:02x}");
                // With its old index it is the same device to sockets that are bound to it.
                netlink
                    .add_interface(index, name, self.macs.0, &twin)
                    .with_context(|| {
                        format!("cannot create {name}: the kernel needs the veth module")
                    })?;
                repairs.push(name.clone());
                if index != 0 {
                    netlink.set_mtu(index, self.link.mtu)?;
                    self.belongings.note(Loss::Deleted);
                    self.belongings.rejoin(netlink, name);
                } else {
                    // That of an interface which went while no daemon ran.
                    journal.update(|record| record.mtu = 0)?;
                }
                made = netlink.links()?;
                let link = find(&made).with_context(|| format!("{name} vanished"))?;
                (link, &made[..], true)
            }
        };
        if is_new {
            netlink.tune_arp(&link)?;
            self.burst = 0;
        }
        if let Some(twin) = link.twin(links)
            && (!twin.is_up() || twin.mtu != TWIN_MTU)
        {
            netlink.raise_twin(twin.index, TWIN_MTU)?;
            repairs.extend((!is_new).then(|| format!("{}, the other end of {name}", twin.name)));
        }
        if datapath
            .attach_interface(netlink, &link, links)
            .with_context(|| format!("cannot attach to {name}"))?
        {
            repairs.push(format!("the program on {name}"));
        }
        self.stack = stack(&link, links);
        self.link = link;
        Ok(())
    }

    /// Gives the device the config's MAC, or else leaves it the one that the operator has set.
    pub fn follow_mac<'a>(
        &mut self,
        netlink: &Netlink,
        configured: Option<Mac>,
        rails: impl Iterator<Item = &'a Link> + Clone,
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let Self { name, link, .. } = &*self;
        let (last, last_configured) = self.macs;
        let objection = |mac: Mac| {
            let rail = rails.clone().find(|rail| rail.mac == mac);
            match rail {
                _ if mac == self.identity => None,
                _ if is_ifb(link) => Some("an ifb keeps its own (see `braid doctor`)".to_owned()),
                // The NIC's own stack would take the frames.
                _ => rail.map(|rail| format!("rail {} has it (give the NIC another)", rail.name)),
            }
        };
        let left = Some(link.mac).filter(|&mac| Some(mac) != last_configured);
        let wish = configured.or(left).unwrap_or(self.identity);
        let refusal =
            objection(wish).map(|why| format!("{name} cannot have the MAC {wish}: {why}"));
        let mac = [wish, last]
            .into_iter()
            .find(|&mac| objection(mac).is_none());
        let mac = mac.unwrap_or(self.identity);
        if link.mac != mac {
            (netlink.set_mac(link.index, mac))
                .with_context(|| format!("cannot give {name} the MAC {mac}"))?;
            if link.mac != last {
                let rule = || "the config's `mac` wins".to_owned();
                let why = refusal.clone().unwrap_or_else(rule);
                repairs.push(format!("the MAC of {name} ({why})"));
            }
        }
        self.mac_trouble.set(configured.and(refusal));
        (self.link.mac, self.macs) = (mac, (mac, configured));
        if mac != last {
            self.announced.clear();
        }
        Ok(())
    }

    /// The MTU that somebody else has given the device since we last did.
    fn requested_mtu(&self, journal: &Journal) -> Option<u32> {
        Some(self.link.mtu).filter(|&mtu| journal.mtu != 0 && mtu != journal.mtu)
    }

    /// What the rails must take: the config's MTU, or else one that the operator has set.
    pub fn wanted_mtu(&self, journal: &Journal, configured: Option<u32>) -> Option<u32> {
        let requested = self.requested_mtu(journal);
        let requested = requested.filter(|&mtu| mtu <= limits::MAX_MTU);
        configured.or(requested).or(journal.chosen_mtu)
    }

    /// The MTU that the rails are known to carry.
    pub fn mtu_in_force(&self, journal: &Journal) -> u32 {
        let requested = self.requested_mtu(journal);
        requested.map_or(self.link.mtu, |mtu| mtu.min(journal.mtu))
    }

    /// Takes the wanted MTU once it is granted, and otherwise the smallest among the rails.
    ///
    /// The operator's stays on the device while the rails are raised to it. Lowering it meanwhile
    /// would lower that of the VLAN devices on it for good.
    pub fn follow_mtu(
        &mut self,
        netlink: &Netlink,
        journal: &mut Journal,
        mtus: Mtus,
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let mut chosen = journal.chosen_mtu.filter(|_| mtus.configured.is_none());
        if let Some(mtu) = self.requested_mtu(journal) {
            let objection = match mtus.refusal {
                _ if mtus.granted == Some(mtu) => None,
                _ if mtus.configured.is_some() => Some("the config's `mtu` wins".into()),
                _ if mtu > limits::MAX_MTU => Some(format!("it takes at most {}", limits::MAX_MTU)),
                Some(refusal) => Some(refusal.into()),
                None => return Ok(()),
            };
            match objection {
                Some(why) => repairs.push(format!("the MTU of {} ({why})", self.name)),
                None => chosen = mtus.configured.is_none().then_some(mtu),
            }
        }
        let least = mtus.least.map(|mtu| mtu.min(limits::MAX_MTU));
        let Some(mtu) = mtus.granted.or(chosen).or(least) else {
            return Ok(());
        };
        if self.link.mtu != mtu {
            (netlink.set_mtu(self.link.index, mtu))
                .with_context(|| format!("cannot give {} an MTU of {mtu}", self.name))?;
            self.link.mtu = mtu;
        }
        journal.update(|record| (record.mtu, record.chosen_mtu) = (mtu, chosen))
    }

    /// Limits bursts to so many bytes, and to what the rails' NICs take at once. A size that the
    /// operator sets stays until ours changes.
    pub fn follow_bursts<'a>(
        &mut self,
        netlink: &Netlink,
        bytes: u32,
        rails: impl Iterator<Item = &'a Link>,
    ) -> Result<()> {
        let limits = rails.map(|nic| nic.gso_max_size);
        let burst = limits.fold(bytes, u32::min);
        if burst != self.burst {
            (netlink.set_gso_max_size(self.link.index, burst))
                .with_context(|| format!("cannot size the bursts of {}", self.name))?;
            (self.burst, self.link.gso_max_size) = (burst, burst);
        }
        Ok(())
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

    /// Brings the interface up with the config's addresses, and with what it has lost of others'.
    /// Call it once the maps can forward.
    pub fn raise(
        &mut self,
        netlink: &Netlink,
        wanted: &[IpNet],
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let (name, link) = (&self.name, &self.link);
        if !link.is_up() {
            self.belongings.note(Loss::Down);
            netlink.set_flags(
                link.index,
                LinkFlags::Up | LinkFlags::Multicast,
                LinkFlags::Noarp,
            )?;
            repairs.push(format!("{name} being up"));
        }
        let is_missing = |&&net: &&IpNet| self.addresses.iter().all(|address| address.net != net);
        let mut missing = wanted.iter().filter(is_missing);
        // A bridge takes all that its ports receive, so the addresses are then its business.
        let ignored = link.is_port().then(|| missing.by_ref().last()).flatten();
        self.address_trouble.set(ignored.map(|net| {
            format!("the config's address {net} is not set, since {name} is a port: give it to the bridge")
        }));
        for &net in missing {
            self.belongings.note(Loss::Address);
            netlink
                .add_address(link.index, net)
                .with_context(|| format!("cannot add the address {net} to {name}"))?;
            repairs.push(format!("the address {net}"));
        }
        self.belongings.restore(netlink, name, repairs);
        Ok(())
    }

    /// Call it once the interface is up, so that a start that fails leaves nothing.
    pub fn store_identity<'a>(&mut self, rails: impl Iterator<Item = (u8, &'a Link)>) {
        let nic = |(rail, link): (u8, &Link)| Nic {
            mac: link.permanent_mac,
            rail,
        };
        self.store.keep(self.identity, rails.map(nic));
    }

    pub fn note_addresses(&mut self, all: &[Address]) {
        let of = |link: &Link| {
            let device = link.index;
            all.iter().filter(move |address| address.device == device)
        };
        self.addresses = self.stack.iter().flat_map(of).copied().collect();
    }
}
