//! The kernel's neighbours, and which of them are gateways.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use braid_maps::{Mac, VlanId};
use ipnet::IpNet;
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::{InfoData, InfoVlan, LinkAttribute, LinkInfo};
pub use netlink_packet_route::neighbour::NeighbourState;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteVia,
};

use super::Netlink;
use super::address::family;

/// Addresses that nobody has (RFC 7600, RFC 3849), so that only a default route leads to them.
/// Looking them up costs the same beside a router's full table, which a dump would not.
const NOWHERE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xb6b6, 0, 0, 0, 8)),
];

/// An entry of the ARP or the IPv6 neighbour cache.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub device: u32,
    pub address: IpAddr,
    pub mac: Option<Mac>,
    pub state: NeighbourState,
}

impl Netlink {
    /// The next hops of the default routes that leave by this device.
    pub fn gateways(&self, device: u32) -> Vec<IpAddr> {
        let route_to = |address: IpAddr| {
            let mut query = RouteMessage::default();
            query.header.address_family = family(address);
            query.header.destination_prefix_length = IpNet::from(address).prefix_len();
            query.header.flags = RouteFlags::FibMatch;
            query.attributes = vec![
                RouteAttribute::Destination(address.into()),
                RouteAttribute::Oif(device),
            ];
            // Each way of having no route has an error of its own.
            match self.get(Message::GetRoute(query)).ok()? {
                Message::NewRoute(route) => Some(next_hops(&route.attributes, device)),
                _ => None,
            }
        };
        NOWHERE.into_iter().filter_map(route_to).flatten().collect()
    }

    /// The entry for an address, which is blank if the kernel has none.
    pub fn neighbour(&self, device: u32, address: IpAddr) -> Neighbour {
        let found = self.get(Message::GetNeighbour(message(device, address)));
        found.ok().and_then(read).unwrap_or(Neighbour {
            device,
            address,
            mac: None,
            state: NeighbourState::None,
        })
    }

    pub fn neighbours(&self) -> io::Result<Vec<Neighbour>> {
        let replies = self.dump(Message::GetNeighbour(NeighbourMessage::default()))?;
        Ok(replies.into_iter().filter_map(read).collect())
    }

    /// Has the kernel find or confirm a neighbour, as a packet for it would. A permanent entry would
    /// cease to be that.
    pub fn resolve(&self, neighbour: &Neighbour) -> io::Result<()> {
        let mut message = message(neighbour.device, neighbour.address);
        message.header.flags = NeighbourFlags::Use;
        self.change(Message::NewNeighbour(message), NLM_F_CREATE)
    }

    /// The tag that a device gives its frames, if it is a VLAN device.
    pub fn tag_of(&self, device: u32) -> Option<VlanId> {
        let query = super::link::message(device, Vec::new());
        let Ok(Message::NewLink(link)) = self.get(Message::GetLink(query)) else {
            return None;
        };
        let info = link.attributes.into_iter().flat_map(|it| match it {
            LinkAttribute::LinkInfo(info) => info,
            _ => Vec::new(),
        });
        let mut settings = info.flat_map(|it| match it {
            LinkInfo::Data(InfoData::Vlan(settings)) => settings,
            _ => Vec::new(),
        });
        settings.find_map(|it| match it {
            InfoVlan::Id(id) => VlanId::new(id),
            _ => None,
        })
    }
}

fn next_hops(route: &[RouteAttribute], device: u32) -> Vec<IpAddr> {
    let mut hops = Vec::new();
    for attribute in route {
        match *attribute {
            RouteAttribute::Oif(other) if other != device => return Vec::new(),
            RouteAttribute::Gateway(RouteAddress::Inet(ip)) => hops.push(ip.into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(ip))
            | RouteAttribute::Via(RouteVia::Inet6(ip)) => hops.push(ip.into()),
            RouteAttribute::MultiPath(ref all) => {
                let here = all.iter().filter(|hop| hop.interface_index == device);
                hops.extend(here.flat_map(|hop| next_hops(&hop.attributes, device)));
            }
            _ => {}
        }
    }
    hops
}

fn message(device: u32, address: IpAddr) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    message.header.family = family(address);
    message.header.ifindex = device;
    message.attributes = vec![NeighbourAttribute::Destination(match address {
        IpAddr::V4(ip) => NeighbourAddress::Inet(ip),
        IpAddr::V6(ip) => NeighbourAddress::Inet6(ip),
    })];
    message
}

fn read(reply: Message) -> Option<Neighbour> {
    let Message::NewNeighbour(message) = reply else {
        return None;
    };
    let (mut address, mut mac) = (None, None);
    for attribute in message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                address = Some(ip.into());
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                address = Some(ip.into());
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => {
                mac = bytes.try_into().ok().map(Mac::new);
            }
            _ => {}
        }
    }
    Some(Neighbour {
        device: message.header.ifindex,
        address: address?,
        mac,
        state: message.header.state,
    })
}
