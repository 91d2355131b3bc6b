//! Keeps a rail's NIC ready for Braid's frames: its MTU, its programs and its receive filters.

use std::time::Duration;

use anyhow::{Context, Result};
use braid_maps::{Mac, Rail, wire};

use super::journal::Journal;
use super::now;
use crate::config::{Config, Xdp};
use crate::datapath::{self, Datapath, Hook, Pins, Role};
use crate::health::Moment;
use crate::os::{Address, Link, LinkFlags, Netlink, PacketSocket, ethtool};

/// A new MTU resets many NICs, so a network manager that insists on its own is not fought harder.
const MTU_PAUSE: Duration = Duration::from_secs(60);

/// A NIC that runs our program.
pub struct Claimed {
    pub link: Link,
    pub hook: Hook,
    /// `Err` tells why XDP is not in use.
    pub xdp: Result<(), String>,
    pub socket: PacketSocket,
    has_address: bool,
    /// The config's, when the NIC was last set up.
    configured: (Xdp, Option<u32>),
    /// When its MTU may be repaired again.
    mtu_due: Moment,
}

/// What claiming a NIC works with.
pub struct Tools<'a> {
    pub netlink: &'a Netlink,
    pub pins: &'a Pins,
    pub datapath: &'a mut Datapath,
    pub journal: &'a mut Journal,
    pub config: &'a Config,
    pub wanted_mtu: Option<u32>,
    /// Whether the interface is promiscuous, or has VLAN devices, whose ids the NICs do not know.
    pub takes_any_frame: bool,
    pub mac: Mac,
    /// The same, unless the operator has chosen another.
    pub interface_mac: Mac,
    pub addresses: &'a [Address],
    pub repairs: &'a mut Vec<String>,
}

impl Claimed {
    /// Takes a NIC for the rail with this number, or checks and repairs it if it is `held` already.
    pub fn take(
        link: &Link,
        held: Option<Self>,
        number: u8,
        is_tagged: bool,
        tools: &mut Tools,
    ) -> Result<Self> {
        let mut link = link.clone();
        let index = link.index;
        let is_first = !tools.journal.nics.contains_key(&index);
        tools.journal.update_nic(index, |_| {})?;

        let configured = (tools.config.xdp, tools.wanted_mtu);
        let unchanged = held.as_ref().filter(|nic| nic.configured == configured);
        let mut mtu_due = unchanged.map_or_else(Moment::default, |nic| nic.mtu_due);
        if now() >= mtu_due && raise_mtu(&mut link, tools)? && unchanged.is_some() {
            mtu_due = now() + MTU_PAUSE;
            tools.repairs.push(format!("the MTU of {}", link.name));
        }

        let note_qdisc = || {
            tools
                .journal
                .update_nic(index, |changes| changes.added_clsact = true)
        };
        let attached = tools
            .datapath
            .attach(tools.netlink, &link, Role::Rail, note_qdisc)
            .context("cannot attach the program")?;
        if attached.anew && held.is_some() {
            tools.repairs.push(format!("the program on {}", link.name));
        }
        // Asking a driver for XDP can reset the NIC, so a refusal stands while its grounds do.
        let grounds = |link: &Link| (link.mtu, link.xdp_program);
        let xdp = match unchanged {
            Some(nic) if nic.xdp.is_err() && grounds(&nic.link) == grounds(&link) => {
                nic.xdp.clone()
            }
            _ => choose_xdp(&link, tools),
        };

        let mut flags = open_filters(&link, number, is_tagged, tools)?;
        // A rail that is taken down later was taken down on purpose.
        flags.set(LinkFlags::Up, is_first);
        if set_flags(&link, flags, tools)? && held.is_some() {
            tools
                .repairs
                .push(format!("the receive filter of {}", link.name));
        }

        // A NIC that has been to another namespace and back has lost its sockets with its program.
        let socket = match held.filter(|_| !attached.anew) {
            Some(nic) => nic.socket,
            None => {
                PacketSocket::open(index, wire::ETHERTYPE).context("cannot open a packet socket")?
            }
        };
        let is_own = |address: &Address| address.device == index && address.net.addr().is_ipv4();
        Ok(Self {
            link,
            hook: attached.hook,
            xdp,
            socket,
            has_address: tools.addresses.iter().any(is_own),
            configured,
            mtu_due,
        })
    }

    /// For the NIC's entry in the kernel's table of rails.
    pub fn flags(&self) -> u8 {
        // A veth silently loses what XDP sends, unless its twin, which we cannot see, is set up for
        // it.
        let sends = self.link.kind.as_deref() != Some("veth");
        (u8::from(self.has_address) * Rail::HAS_ADDRESS) | (u8::from(sends) * Rail::XDP_SENDS)
    }
}

/// Raises the NIC's MTU to the config's, and tells whether it was lower.
fn raise_mtu(link: &mut Link, tools: &mut Tools) -> Result<bool> {
    let Some(mtu) = tools.wanted_mtu.filter(|&mtu| link.mtu < mtu) else {
        return Ok(false);
    };
    tools.journal.update_nic(link.index, |changes| {
        changes.earlier_mtu.get_or_insert(link.mtu);
    })?;
    tools
        .netlink
        .set_mtu(link.index, mtu)
        .with_context(|| format!("the NIC refuses an MTU of {mtu}: lower `mtu` in the config"))?;
    link.mtu = mtu;
    Ok(true)
}

/// Makes the NIC's hardware filters pass our MACs, in a way that outlasts the daemon, and returns
/// the flags that it takes to pass the rest of our frames.
fn open_filters(link: &Link, number: u8, is_tagged: bool, tools: &mut Tools) -> Result<LinkFlags> {
    let macs = [tools.mac, tools.mac.with_rail(number), tools.interface_mac];
    let old = tools.journal.nics[&link.index].admitted.iter().copied();
    for mac in Vec::from_iter(old.filter(|mac| !macs.contains(mac))) {
        if tools.netlink.withdraw_mac(link.index, mac).is_ok() {
            (tools.journal).update_nic(link.index, |changes| _ = changes.admitted.remove(&mac))?;
        }
    }
    tools
        .journal
        .update_nic(link.index, |changes| changes.admitted.extend(macs))?;
    let admitted = macs
        .iter()
        .all(|&mac| tools.netlink.admit_mac(link.index, mac).is_ok());
    // Only a VLAN device can register an id with a NIC, and only promiscuity can do without.
    let mut flags = LinkFlags::Allmulti;
    flags.set(
        LinkFlags::Promisc,
        is_tagged || !admitted || tools.takes_any_frame,
    );
    Ok(flags)
}

/// Turns `wanted` on, and our promiscuity off if it is not among them. Tells whether a flag of ours
/// had been turned off.
fn set_flags(link: &Link, wanted: LinkFlags, tools: &mut Tools) -> Result<bool> {
    let ours = LinkFlags::from_bits_retain(tools.journal.nics[&link.index].flags);
    let (on, off) = (wanted - link.flags, (ours & LinkFlags::Promisc) - wanted);
    tools
        .journal
        .update_nic(link.index, |changes| changes.flags |= on.bits())?;
    tools
        .netlink
        .set_flags(link.index, on, off)
        .context("cannot set the NIC's flags")?;
    tools
        .journal
        .update_nic(link.index, |changes| changes.flags &= !off.bits())?;
    Ok(on.intersects(ours))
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
