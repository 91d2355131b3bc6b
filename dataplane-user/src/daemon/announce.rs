//! Broadcasts that correct what switches and neighbours remember of this node.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use braid_maps::Mac;

use super::interface::Interface;
use crate::os::PacketSocket;

impl Interface {
    /// Tells the switches on which ports the interface and its guests now are. It takes a broadcast
    /// from each of them, and reverse ARP is one that every host ignores.
    pub fn announce_macs(&self, guests: &[Mac]) -> Result<()> {
        let macs = [&self.mac].into_iter().chain(guests);
        self.broadcast(macs.map(|&mac| request(REVERSE_ARP, mac, Ipv4Addr::UNSPECIFIED)))
    }

    /// Tells the neighbours of each IPv4 address that is new on the interface. They may still know
    /// it under the MAC of the node that it has floated from, or of the NIC that had it before Braid.
    pub fn announce_addresses(&mut self) -> Result<()> {
        let own = self
            .addresses
            .iter()
            .filter(|address| address.device == self.link.index);
        let present: BTreeSet<Ipv4Addr> = own
            .filter_map(|address| match address.net.addr() {
                IpAddr::V4(ip) => Some(ip),
                IpAddr::V6(_) => None,
            })
            .collect();
        let new = present.difference(&self.announced);
        self.broadcast(new.map(|&ip| request(ARP, self.mac, ip)))?;
        self.announced = present;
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

/// From the ethertype to the operation, for Ethernet and IPv4.
type Header = [u8; 10];
const ARP: Header = [0x08, 0x06, 0, 1, 8, 0, 6, 4, 0, 1];
const REVERSE_ARP: Header = [0x80, 0x35, 0, 1, 8, 0, 6, 4, 0, 3];

/// A request in which the sender asks about itself, padded to Ethernet's minimum.
fn request(header: Header, mac: Mac, ip: Ipv4Addr) -> Vec<u8> {
    let (to, mac, ip) = (Mac::BROADCAST.octets, mac.octets, ip.octets());
    [&to[..], &mac, &header, &mac, &ip, &mac, &ip, &[0; 18]].concat()
}
