//! Broadcasts that correct what switches and neighbours remember of this node.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use braid_maps::{Mac, Station, Tag};

use super::interface::Interface;
use crate::health::Moment;
use crate::os::PacketSocket;

/// An announcement can be lost, or be overtaken by a late one from the address's last owner.
const REPEAT_AFTER: Duration = Duration::from_millis(500);

impl Interface {
    /// Tells the switches on which ports the interface and its guests now are. It takes a broadcast
    /// from each of them, and reverse ARP is one that every host ignores.
    pub fn announce_macs(&self, guests: &[Station]) -> Result<()> {
        let (mac, vlan) = (self.link.mac, 0);
        let own = Station { mac, vlan };
        self.broadcast([&own].into_iter().chain(guests).map(|station| {
            let frame = request(REVERSE_ARP, station.mac, Ipv4Addr::UNSPECIFIED);
            tagged(frame, station.vlan)
        }))
    }

    /// Tells the neighbours of each address that is new on the interface. They may still know
    /// it under the MAC of the node that it has floated from, or of the NIC that had it before
    /// Braid.
    pub fn announce_addresses(&mut self, now: Moment) -> Result<()> {
        let own = self
            .addresses
            .iter()
            .filter(|address| address.device == self.link.index && !address.tentative);
        let present: BTreeSet<IpAddr> = own.map(|address| address.net.addr()).collect();
        self.announced.retain(|ip, _| present.contains(ip));
        let is_due = |ip: &IpAddr| self.announced.get(ip).is_none_or(|&again| now >= again);
        let due: Vec<IpAddr> = present.into_iter().filter(is_due).collect();
        self.broadcast(due.iter().map(|&ip| match ip {
            IpAddr::V4(ip) => request(ARP, self.link.mac, ip),
            IpAddr::V6(ip) => advertisement(self.link.mac, ip),
        }))?;
        for ip in due {
            self.announced
                .entry(ip)
                .and_modify(|again| *again = Moment::NEVER)
                .or_insert(now + REPEAT_AFTER);
        }
        Ok(())
    }

    fn broadcast(&self, frames: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut frames = frames.peekable();
        // Closing a packet socket takes the kernel milliseconds.
        if self.link.is_up() && frames.peek().is_some() {
            let socket = PacketSocket::open(self.link.index, 0)
                .with_context(|| format!("cannot send on {}", self.name))?;
            // If one is lost, ordinary traffic does the same a little later.
            frames.for_each(|frame| drop(socket.send(&frame)));
        }
        Ok(())
    }
}

/// Puts a frame into a [`Station::vlan`].
pub fn tagged(mut frame: Vec<u8>, vlan: u16) -> Vec<u8> {
    let (tag, macs) = (Tag::of(vlan), size_of::<[Mac; 2]>());
    if tag != Tag::NONE {
        let bytes = [tag.protocol.to_ne_bytes(), tag.control.to_be_bytes()];
        frame.splice(macs..macs, bytes.concat());
    }
    frame
}

/// From the ethertype to the operation, for Ethernet and IPv4.
type Header = [u8; 10];
const ARP: Header = [0x08, 0x06, 0, 1, 8, 0, 6, 4, 0, 1];
const REVERSE_ARP: Header = [0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3];

/// A request in which the sender asks about itself, padded to Ethernet's minimum.
fn request(header: Header, mac: Mac, ip: Ipv4Addr) -> Vec<u8> {
    let (to, mac, ip) = (Mac::BROADCAST.octets, mac.octets, ip.octets());
    [&to[..], &mac, &header, &mac, &ip, &mac, &ip, &[0; 18]].concat()
}

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
pub const ALL_NODES_MAC: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];

/// A neighbour advertisement to all nodes. The kernel sends none for an address added with `nodad`.
fn advertisement(mac: Mac, ip: Ipv6Addr) -> Vec<u8> {
    const ICMP: u8 = 58;
    const LENGTH: u8 = 32;
    /// From the ethertype to the hop limit.
    const IPV6: [u8; 10] = [0x86, 0xdd, 0x60, 0, 0, 0, 0, LENGTH, ICMP, 255];
    const ADVERTISEMENT: [u8; 2] = [136, 0];
    const OVERRIDE: [u8; 4] = [0x20, 0, 0, 0];
    const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
    let addresses = [ip.octets(), ALL_NODES.octets()].concat();
    let body = [&OVERRIDE[..], &ip.octets(), &TARGET_MAC_OPTION, &mac.octets].concat();
    let summed = [&addresses[..], &[0, LENGTH, 0, ICMP], &ADVERTISEMENT, &body].concat();
    let words = summed
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from(u16::from_be_bytes(word)));
    let checksum = (!((words.sum::<u32>() % 0xffff) as u16)).to_be_bytes();
    [
        &ALL_NODES_MAC[..],
        &mac.octets,
        &IPV6,
        &addresses,
        &ADVERTISEMENT,
        &checksum,
        &body,
    ]
    .concat()
}
