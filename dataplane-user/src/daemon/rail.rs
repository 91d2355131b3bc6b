//! One rail: finding its NIC, and keeping that NIC ready for Braid's frames.

use anyhow::{Context, Result, bail, ensure};
use braid_maps::{Mac, Rate, VlanId, wire};

use super::journal::{Journal, Record};
use crate::config::{Config, Nic, RailSetup, Xdp};
use crate::datapath::{self, Datapath, Hook, Pins};
use crate::health::{Condition, LocalRail, RailInfo, Vlan};
use crate::node::Node;
use crate::os::{Address, Direction, Link, LinkFlags, Netlink, PacketSocket, ethtool};
use crate::report::text::some_of;

/// For a NIC that reports none. Measurements correct it.
const DEFAULT_SPEED: Rate = Rate::from_mbps(1000);

pub struct Rail {
    pub number: u8,
    pub setup: RailSetup,
    /// Set while a reload empties the rail, or some of its VLANs, before removing them.
    pub is_leaving: bool,
    pub leaving_vlans: Vec<Option<VlanId>>,
    pub nic: Option<Claimed>,
    /// Why there is no NIC.
    pub trouble: Option<String>,
    /// The permanent MAC of the first NIC that it had, which is preferred whatever its name.
    identity: Option<Mac>,
    /// The last one that the NIC reported, which it does not without carrier.
    speed: Option<Rate>,
}

/// A NIC that runs our program.
pub struct Claimed {
    pub link: Link,
    pub hook: Hook,
    /// `Err` tells why XDP is not in use.
    pub xdp: Result<(), String>,
    has_address: bool,
    socket: PacketSocket,
    /// The config's, when the NIC was last set up. Setting it up again can reset it.
    configured: (Xdp, Option<u32>),
}

/// What claiming a NIC works with.
pub struct Tools<'a> {
    pub netlink: &'a Netlink,
    pub pins: &'a Pins,
    pub datapath: &'a mut Datapath,
    pub journal: &'a mut Journal,
    pub config: &'a Config,
    pub interface: &'a Link,
    pub mac: Mac,
    pub addresses: &'a [Address],
    pub repairs: &'a mut Vec<String>,
}

/// A VLAN device, a bond or a bridge has its NIC's MAC too.
fn has_mac(link: &Link, mac: Mac) -> bool {
    link.permanent_mac == mac && matches!(link.kind.as_deref(), None | Some("veth" | "tun"))
}

/// The device that the config means, if it is fit to be a rail.
pub fn find<'a>(nic: &Nic, links: &'a [Link]) -> Result<&'a Link> {
    let found = links.iter().find(|link| match nic {
        Nic::Device(name) => link.name == *name,
        Nic::Mac(mac) => has_mac(link, *mac),
        Nic::Pci(address) => {
            ethtool::driver(&link.name).is_some_and(|driver| driver.bus == *address)
        }
    });
    let is_nic = |link: &Link| {
        link.is_ethernet && link.kind.as_deref() != Some("ifb") && !super::interface::is_ours(link)
    };
    let Some(link) = found else {
        let names: Vec<_> = links
            .iter()
            .filter(|link| is_nic(link))
            .map(|link| &link.name)
            .collect();
        bail!(
            "no such device (found {})",
            if names.is_empty() {
                "none".into()
            } else {
                some_of(names)
            }
        );
    };
    ensure!(is_nic(link), "{} is not an Ethernet NIC", link.name);
    if let Some(master) = links
        .iter()
        .find(|master| Some(master.index) == link.master)
    {
        bail!(
            "{0} is a port of {1}: release it with `ip link set {0} nomaster`",
            link.name,
            master.name
        );
    }
    Ok(link)
}

/// The NIC of each rail. Those of a config may be absent, so that a node boots with a broken one.
pub fn find_all<'a>(
    node: &Node,
    rails: &[RailSetup],
    links: &'a [Link],
) -> Result<Vec<Option<&'a Link>>> {
    let mut nics = Vec::new();
    for rail in rails {
        let link = match find(&rail.nic, links) {
            Err(error) if rail.required => return Err(error.context(format!("rail {}", rail.nic))),
            found => found.ok(),
        };
        if let Some(link) = link {
            ensure!(
                !nics.contains(&Some(link)),
                "rail {}: {} is listed twice",
                rail.nic,
                link.name
            );
            if let Some((other, _)) =
                Journal::others(node).find(|(_, journal)| journal.nics.contains_key(&link.index))
            {
                bail!(
                    "rail {}: it already belongs to {other}: run `braid down --interface {other}` first",
                    rail.nic
                );
            }
        }
        nics.push(link);
    }
    Ok(nics)
}

/// Fails, with the first rail's trouble, if no rail has a NIC.
pub fn ensure_some(rails: &[RailSetup], links: &[Link]) -> Result<()> {
    let results = rails.iter().map(|rail| {
        find(&rail.nic, links)
            .map(drop)
            .with_context(|| format!("rail {}", rail.nic))
    });
    results
        .reduce(|first, next| if next.is_ok() { next } else { first })
        .context("there are no rails")?
}

impl Rail {
    pub fn new(number: u8, setup: RailSetup) -> Self {
        Self {
            number,
            setup,
            is_leaving: false,
            leaving_vlans: Vec::new(),
            nic: None,
            trouble: None,
            identity: None,
            speed: None,
        }
    }

    pub fn socket(&self) -> Option<&PacketSocket> {
        self.nic.as_ref().map(|nic| &nic.socket)
    }

    pub fn index(&self) -> Option<u32> {
        self.nic.as_ref().map(|nic| nic.link.index)
    }

    pub fn name(&self) -> String {
        self.nic
            .as_ref()
            .map_or_else(|| self.setup.nic.to_string(), |nic| nic.link.name.clone())
    }

    /// The NIC that the rail should have now: its own one under any name, or else the one named.
    pub fn choose<'a>(&self, links: &'a [Link]) -> Result<&'a Link> {
        let own = links
            .iter()
            .filter(|link| self.identity.is_some_and(|mac| has_mac(link, mac)));
        let held = |link: &&Link| Some(link.index) == self.index();
        match own.max_by_key(held).or_else(|| links.iter().find(held)) {
            Some(link) => find(&Nic::Device(link.name.clone()), links),
            None => find(&self.setup.nic, links),
        }
    }

    /// Takes the NIC, or checks and repairs it if the rail has it already.
    pub fn claim(&mut self, link: &Link, tools: &mut Tools) -> Result<()> {
        let held = self.nic.take().filter(|nic| nic.link.index == link.index);
        let mut link = link.clone();
        let (index, netlink) = (link.index, tools.netlink);
        let is_first = !tools.journal.nics.contains_key(&index);
        tools.journal.update_nic(index, |_| {})?;

        let configured = (tools.config.xdp, tools.config.mtu);
        let unchanged = held.as_ref().filter(|nic| nic.configured == configured);
        if let Some(mtu) = tools
            .config
            .mtu
            .filter(|&mtu| link.mtu < mtu && unchanged.is_none())
        {
            tools.journal.update_nic(index, |changes| {
                changes.earlier_mtu = changes.earlier_mtu.or(Some(link.mtu))
            })?;
            netlink.set_mtu(index, mtu).with_context(|| {
                format!("the NIC refuses an MTU of {mtu}: lower `mtu` in the config")
            })?;
            link.mtu = mtu;
        }
        let attached = tools
            .datapath
            .attach(netlink, &link, Direction::Ingress, || {
                tools
                    .journal
                    .update_nic(index, |changes| changes.added_clsact = true)
            });
        let attached = attached.context("cannot attach the program")?;
        if attached.anew && held.is_some() {
            tools.repairs.push(format!("the program on {}", link.name));
        }
        let xdp = match unchanged {
            Some(nic) if nic.xdp.is_err() && nic.link.mtu == link.mtu => nic.xdp.clone(),
            _ => choose_xdp(&link, tools),
        };
        self.open_filters(&link, is_first, held.is_some(), tools)?;

        self.identity.get_or_insert(link.permanent_mac);
        self.speed = ethtool::speed(&link.name).or(self.speed);
        let socket = match held {
            Some(nic) => nic.socket,
            None => {
                PacketSocket::open(index, wire::ETHERTYPE).context("cannot open a packet socket")?
            }
        };
        let has_address = tools
            .addresses
            .iter()
            .any(|address| address.device == index && address.net.addr().is_ipv4());
        self.nic = Some(Claimed {
            link,
            hook: attached.hook,
            xdp,
            has_address,
            socket,
            configured,
        });
        Ok(())
    }

    /// Makes the NIC's hardware filters pass our frames, in ways that outlast the daemon.
    fn open_filters(
        &self,
        link: &Link,
        is_first: bool,
        is_held: bool,
        tools: &mut Tools,
    ) -> Result<()> {
        let macs = [tools.mac, tools.mac.with_rail(self.number)];
        tools
            .journal
            .update_nic(link.index, |changes| changes.admitted.extend(macs))?;
        let admitted = macs
            .iter()
            .all(|&mac| tools.netlink.admit_mac(link.index, mac).is_ok());

        // Only a VLAN device can register an id with a NIC, and only promiscuity can do without.
        let is_tagged = self
            .setup
            .vlans
            .iter()
            .chain(&self.leaving_vlans)
            .any(Option::is_some);
        let mut wanted = LinkFlags::Allmulti;
        wanted.set(
            LinkFlags::Promisc,
            is_tagged || !admitted || tools.interface.promiscuous,
        );
        // A rail that is taken down later was taken down on purpose.
        wanted.set(LinkFlags::Up, is_first);
        let ours = LinkFlags::from_bits_retain(tools.journal.nics[&link.index].flags);
        let (on, off) = (wanted - link.flags, (ours & LinkFlags::Promisc) - wanted);
        if is_held && on.intersects(ours) {
            tools
                .repairs
                .push(format!("the receive filter of {}", link.name));
        }
        tools
            .journal
            .update_nic(link.index, |changes| changes.flags |= on.bits())?;
        tools
            .netlink
            .set_flags(link.index, on, off)
            .context("cannot set the NIC's flags")?;
        tools
            .journal
            .update_nic(link.index, |changes| changes.flags &= !off.bits())
    }

    pub fn entry(&self) -> braid_maps::Rail {
        let (ifindex, flags) = self.nic.as_ref().map_or((0, 0), |nic| {
            // A veth silently loses what XDP sends, unless its twin, which we cannot see, is set up for it.
            let sends = nic.link.kind.as_deref() != Some("veth");
            (
                nic.link.index,
                (u8::from(nic.has_address) * braid_maps::Rail::HAS_ADDRESS)
                    | (u8::from(sends) * braid_maps::Rail::XDP_SENDS),
            )
        });
        braid_maps::Rail {
            ifindex,
            number: self.number,
            flags,
            reserved: 0,
        }
    }

    pub fn describe(&self, journal: &Record) -> LocalRail {
        let condition = if self.nic.as_ref().is_none_or(|nic| !nic.link.has_carrier()) {
            Condition::NoCarrier
        } else if self.is_leaving || journal.drained_rails.contains(&self.number) {
            Condition::Drained
        } else {
            Condition::Up
        };
        let speed = self.setup.speed.or(self.speed).unwrap_or(DEFAULT_SPEED);
        let staying = self.setup.vlans.iter().map(|&id| Vlan {
            id,
            drained: id.is_some_and(|id| journal.drained_vlans.contains(&id)),
        });
        let vlans = staying
            .chain(
                self.leaving_vlans
                    .iter()
                    .map(|&id| Vlan { id, drained: true }),
            )
            .collect();
        LocalRail {
            info: RailInfo {
                number: self.number,
                condition,
                port: self.setup.port,
                speed,
                device: self.name().into(),
            },
            vlans,
        }
    }
}

/// Attaches or detaches XDP as the config and the NIC ask. A refusal costs nothing but speed.
fn choose_xdp(link: &Link, tools: &mut Tools) -> Result<(), String> {
    // These build an skb anyway, or give up receive offloads for XDP, and run slower with it.
    const VIRTUAL: [&str; 7] = [
        "virtio_net",
        "vmxnet3",
        "hv_netvsc",
        "vif",
        "ena",
        "gve",
        "tun",
    ];
    let is_virtual = || {
        link.kind.is_some()
            || ethtool::driver(&link.name)
                .is_none_or(|driver| VIRTUAL.contains(&driver.name.as_str()))
    };
    let reason = match tools.config.xdp {
        Xdp::Off => "xdp = \"off\"",
        Xdp::Auto if is_virtual() => "XDP would slow a virtual NIC",
        Xdp::Auto if ethtool::has_lro(&link.name) => "XDP would turn off the NIC's LRO",
        Xdp::Auto | Xdp::On => {
            return tools
                .datapath
                .attach_xdp(link)
                .map_err(|error| format!("{error:#}"));
        }
    };
    Err(datapath::detach_xdp(tools.pins, link.index)
        .map_or_else(|error| format!("{error:#}"), |()| reason.into()))
}
