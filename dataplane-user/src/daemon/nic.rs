//! Keeps a rail's NIC ready for Braid's frames: its program and its receive filters. Nothing here
//! resets a NIC.

use anyhow::{Context, Result};
use braid_maps::{Mac, Rail, wire};

use super::journal::Journal;
use super::xdp;
use crate::config::Config;
use crate::datapath::{Datapath, Hook, Pins, Role};
use crate::driver::Driver;
use crate::os::{Address, Link, LinkFlags, Netlink, PacketSocket};

/// A NIC that runs our program.
pub struct Claimed {
    pub link: Link,
    pub driver: Driver,
    /// Whether it has only just become a rail, and so carries nothing of ours yet.
    pub is_new: bool,
    pub hook: Hook,
    /// `Err` tells why XDP is not in use.
    pub xdp: Result<(), String>,
    pub socket: PacketSocket,
    has_address: bool,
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
        let link = link.clone();
        let index = link.index;
        let is_first = !tools.journal.nics.contains_key(&index);
        tools.journal.update_nic(index, |_| {})?;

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
        let driver = (held.as_ref()).map_or_else(|| Driver::of(&link), |nic| nic.driver.clone());
        if held.is_none() {
            xdp::adopt(&link, &driver, tools)?;
        }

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
            xdp: xdp::mode(&link, &driver, tools),
            link,
            driver,
            is_new: is_first,
            hook: attached.hook,
            socket,
            has_address: tools.addresses.iter().any(is_own),
        })
    }

    /// After a change that may have reset the NIC.
    pub fn look_again(&mut self, tools: &mut Tools) -> Result<()> {
        let mut links = tools.netlink.links()?.into_iter();
        if let Some(link) = links.find(|link| link.index == self.link.index) {
            self.link = link;
        }
        self.xdp = xdp::mode(&self.link, &self.driver, tools);
        Ok(())
    }

    /// For the NIC's entry in the kernel's table of rails.
    pub fn flags(&self) -> u8 {
        // A veth silently loses what XDP sends, unless its twin, which we cannot see, is set up for
        // it.
        let sends = self.link.kind.as_deref() != Some("veth");
        (u8::from(self.has_address) * Rail::HAS_ADDRESS) | (u8::from(sends) * Rail::XDP_SENDS)
    }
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
