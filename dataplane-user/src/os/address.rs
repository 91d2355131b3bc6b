//! IP addresses of devices.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::address::{
    AddressAttribute as Attribute, AddressHeaderFlags, AddressMessage,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::Netlink;
use super::netlink::unless;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub device: u32,
    pub net: IpNet,
    /// Duplicate address detection has not passed it.
    pub tentative: bool,
}

impl Address {
    /// Every device has such an IPv6 address, all in one subnet.
    pub fn is_link_local(&self) -> bool {
        matches!(self.net.addr(), IpAddr::V6(ip) if ip.is_unicast_link_local())
    }

    pub(super) fn read(message: &AddressMessage) -> Option<Self> {
        let AddressMessage {
            header, attributes, ..
        } = message;
        // On a point-to-point link `Address` is the other end's, and `Local` is this one's.
        let ips = attributes.iter().filter_map(|attribute| match attribute {
            Attribute::Local(ip) => Some((true, *ip)),
            Attribute::Address(ip) => Some((false, *ip)),
            _ => None,
        });
        let (_, ip) = ips.max()?;
        Some(Self {
            device: header.index,
            net: IpNet::new(ip, header.prefix_len).ok()?,
            tentative: header.flags.contains(AddressHeaderFlags::Tentative),
        })
    }
}

impl Netlink {
    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        let read = |reply| match reply {
            Message::NewAddress(message) => Address::read(&message),
            _ => None,
        };
        Ok(self
            .dump(Message::GetAddress(AddressMessage::default()))?
            .into_iter()
            .filter_map(read)
            .collect())
    }

    pub fn add_address(&self, device: u32, net: IpNet) -> io::Result<()> {
        let mut message = message(device, net);
        if let IpNet::V4(net) = net
            && net.prefix_len() < 31
        {
            message
                .attributes
                .push(Attribute::Broadcast(net.broadcast()));
        }
        unless(
            libc::EEXIST,
            self.change(Message::NewAddress(message), NLM_F_CREATE | NLM_F_EXCL),
        )
    }

    pub fn delete_address(&self, device: u32, net: IpNet) -> io::Result<()> {
        unless(
            libc::EADDRNOTAVAIL,
            self.change(Message::DelAddress(message(device, net)), 0),
        )
    }
}

fn message(device: u32, net: IpNet) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family(net.addr());
    message.header.prefix_len = net.prefix_len();
    message.header.index = device;
    message.attributes = vec![Attribute::Local(net.addr()), Attribute::Address(net.addr())];
    message
}

pub(super) fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() {
        AddressFamily::Inet
    } else {
        AddressFamily::Inet6
    }
}
