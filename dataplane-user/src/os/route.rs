//! Routes: above all host routes, which tune TCP towards one address and change no global setting.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute as Attribute, RouteHeader, RouteMessage, RouteMetric,
    RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::Netlink;
use super::address::family;
use super::netlink::unless;

/// Marks our routes: `ip route show proto 182`.
pub(super) const PROTOCOL: u8 = 182;
/// A host route of the administrator's has a lower metric, so it wins and is never replaced.
const METRIC: u32 = 1820;
const IPV6_SUBNET_METRIC: u32 = 256;
const RTAX_RTO_MIN: u32 = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostRoute {
    pub device: u32,
    /// IPv4 would otherwise take the device's first address, whatever its subnet.
    pub source: Option<std::net::Ipv4Addr>,
    pub rto_min_ms: u16,
    /// 0 follows the device.
    pub mtu: u16,
    pub quick_ack: bool,
}

impl Netlink {
    /// Our routes, by destination.
    pub fn host_routes(&self) -> io::Result<Vec<(IpAddr, HostRoute)>> {
        let mut routes = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut filter = RouteMessage::default();
            filter.header.address_family = family;
            filter.header.protocol = PROTOCOL.into();
            routes.extend(
                self.dump(Message::GetRoute(filter))?
                    .into_iter()
                    .filter_map(read),
            );
        }
        Ok(routes)
    }

    pub fn set_host_route(&self, to: IpAddr, route: &HostRoute) -> io::Result<()> {
        let mut metrics = vec![
            RouteMetric::Lock(1 << RTAX_RTO_MIN),
            RouteMetric::RtoMin(route.rto_min_ms.into()),
        ];
        metrics.extend((route.mtu != 0).then_some(RouteMetric::Mtu(route.mtu.into())));
        metrics.extend(route.quick_ack.then_some(RouteMetric::QuickAck(1)));
        let mut message = host_message(to, route.device);
        message.attributes.push(Attribute::Metrics(metrics));
        message.attributes.extend(
            route
                .source
                .map(|source| Attribute::PrefSource(RouteAddress::Inet(source))),
        );
        self.change(Message::NewRoute(message), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_host_route(&self, to: IpAddr, device: u32) -> io::Result<()> {
        unless(
            libc::ESRCH,
            self.change(Message::DelRoute(host_message(to, device)), 0),
        )
    }

    /// Adds the route that the kernel makes for an address, unless the device has some route to
    /// that subnet, in whatever table. Tells whether it did.
    pub fn restore_subnet_route(&self, device: u32, address: IpNet) -> io::Result<bool> {
        let mut filter = RouteMessage::default();
        filter.header.address_family = family(address.addr());
        filter.attributes.push(Attribute::Oif(device));
        let destination = Attribute::Destination(address.network().into());
        let leads_there = |reply: &Message| {
            matches!(reply, Message::NewRoute(route)
                if route.header.destination_prefix_length == address.prefix_len()
                    && route.attributes.contains(&destination))
        };
        if address.prefix_len() == address.max_prefix_len()
            || self
                .dump(Message::GetRoute(filter))?
                .iter()
                .any(leads_there)
        {
            return Ok(false);
        }
        let mut message = message(address.trunc(), device, RouteProtocol::Kernel);
        message.attributes.push(match address {
            IpNet::V4(_) => Attribute::PrefSource(address.addr().into()),
            IpNet::V6(_) => Attribute::Priority(IPV6_SUBNET_METRIC),
        });
        match self.change(Message::NewRoute(message), NLM_F_CREATE) {
            Ok(()) => Ok(true),
            // The kernel tells of a new address before it has made the route.
            refused => unless(libc::EEXIST, refused).map(|()| false),
        }
    }
}

fn message(to: IpNet, device: u32, protocol: RouteProtocol) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = family(to.addr());
    message.header.destination_prefix_length = to.prefix_len();
    message.header.table = RouteHeader::RT_TABLE_MAIN;
    message.header.protocol = protocol;
    message.header.scope = RouteScope::Link;
    message.header.kind = RouteType::Unicast;
    message.attributes = vec![
        Attribute::Destination(to.addr().into()),
        Attribute::Oif(device),
    ];
    message
}

fn host_message(to: IpAddr, device: u32) -> RouteMessage {
    let mut message = message(to.into(), device, PROTOCOL.into());
    message.attributes.push(Attribute::Priority(METRIC));
    message
}

fn read(reply: Message) -> Option<(IpAddr, HostRoute)> {
    let Message::NewRoute(message) = reply else {
        return None;
    };
    let mut to = None;
    let mut route = HostRoute {
        device: 0,
        source: None,
        rto_min_ms: 0,
        mtu: 0,
        quick_ack: false,
    };
    for attribute in message.attributes {
        match attribute {
            Attribute::Destination(RouteAddress::Inet(ip)) => to = Some(ip.into()),
            Attribute::Destination(RouteAddress::Inet6(ip)) => to = Some(ip.into()),
            Attribute::PrefSource(RouteAddress::Inet(ip)) => route.source = Some(ip),
            Attribute::Oif(device) => route.device = device,
            Attribute::Metrics(metrics) => {
                for metric in metrics {
                    match metric {
                        RouteMetric::RtoMin(ms) => route.rto_min_ms = ms as u16,
                        RouteMetric::Mtu(mtu) => route.mtu = mtu as u16,
                        RouteMetric::QuickAck(on) => route.quick_ack = on != 0,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    Some((to?, route))
}
