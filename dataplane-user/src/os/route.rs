//! Routes, in every table.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, Nla};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute as Attribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
    RouteNextHopFlags, RoutePreference, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::rule::{RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::Netlink;
use super::address::family;
use super::netlink::unless;

/// Marks our routes: `ip route show proto 182`.
const OURS: RouteProtocol = RouteProtocol::Other(182);
/// A route that the administrator adds for the same prefix has a lower metric, so it wins and
/// does not collide with ours.
const YIELDING_METRIC: u32 = 1820;
/// Ahead of what DHCP and router advertisements give, and in the way of no `ip route add`.
const GATEWAY_METRIC: u32 = 1;
const RTAX_RTO_MIN: u32 = 13;
const FAMILIES: [AddressFamily; 2] = [AddressFamily::Inet, AddressFamily::Inet6];

/// Two are equal if the kernel would list them alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub metric: u32,
    pub device: Option<u32>,
    pub gateway: Option<IpAddr>,
    /// Without the table, and without the flags that tell of the route's state.
    header: RouteHeader,
    /// In the kernel's order.
    tuning: Vec<RouteMetric>,
    rest: Vec<Attribute>,
}

/// What a host route adds to the route that it is made from.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub rto_min_ms: u32,
    pub quick_ack: bool,
    pub mtu: Option<u32>,
}

/// The routes that bear on some devices. A router may have a million others.
#[derive(Clone, Default, PartialEq)]
pub struct RouteFilter {
    pub devices: Vec<u32>,
    /// Any route into or around one of these may decide where its addresses go.
    pub subnets: Vec<IpNet>,
}

impl RouteFilter {
    pub fn includes(&self, route: &Route) -> bool {
        let overlaps = |subnet: &IpNet| subnet.contains(&route.to) || route.to.contains(subnet);
        let is_lasting = route.is_direct() || route.is_static() || route.is_ours();
        route.is_default()
            || self.subnets.iter().any(overlaps)
            || is_lasting && route.uses(&self.devices)
    }
}

impl Route {
    pub const MAIN_TABLE: u32 = RouteHeader::RT_TABLE_MAIN as u32;

    fn new(to: IpNet, table: u32, device: u32, protocol: RouteProtocol, metric: u32) -> Self {
        let preference = Attribute::Preference(RoutePreference::Medium);
        Self {
            to,
            table,
            metric,
            device: Some(device),
            gateway: None,
            header: RouteHeader {
                address_family: family(to.addr()),
                protocol,
                kind: RouteType::Unicast,
                ..RouteHeader::default()
            },
            tuning: Vec::new(),
            rest: Vec::from_iter(to.addr().is_ipv6().then_some(preference)),
        }
    }

    /// Stands in for the route that the kernel made for an address.
    pub fn to_subnet(address: IpNet, table: u32, device: u32) -> Self {
        let (subnet, kernel) = (address.trunc(), RouteProtocol::Kernel);
        let mut route = Self::new(subnet, table, device, kernel, YIELDING_METRIC);
        if let IpAddr::V4(source) = address.addr() {
            route.header.scope = RouteScope::Link;
            route.rest.push(Attribute::PrefSource(source.into()));
        }
        route
    }

    pub fn default_via(gateway: IpAddr, table: u32, device: u32) -> Self {
        let all = IpNet::new_assert(unspecified(family(gateway)), 0);
        Self {
            gateway: Some(gateway),
            ..Self::new(all, table, device, OURS, GATEWAY_METRIC)
        }
    }

    /// This route for one address alone, with as much of `tuning` as it does not set itself. `None`
    /// if that is nothing.
    pub fn narrowed(&self, to: IpAddr, tuning: Tuning) -> Option<Self> {
        let mut metrics = self.tuning.clone();
        let mut set = |metric: RouteMetric| {
            metrics.retain(|old| old.kind() != metric.kind());
            metrics.push(metric);
        };
        let has = |wanted: fn(&RouteMetric) -> bool| self.tuning.iter().any(wanted);
        if !has(|metric| matches!(metric, RouteMetric::RtoMin(_))) {
            let locks = self.tuning.iter().find_map(|metric| match metric {
                RouteMetric::Lock(locks) => Some(*locks),
                _ => None,
            });
            set(RouteMetric::Lock(locks.unwrap_or(0) | 1 << RTAX_RTO_MIN));
            set(RouteMetric::RtoMin(tuning.rto_min_ms));
            if tuning.quick_ack {
                set(RouteMetric::QuickAck(1));
            }
        }
        if let Some(mtu) = tuning.mtu {
            set(RouteMetric::Mtu(self.mtu().map_or(mtu, |own| own.min(mtu))));
        }
        metrics.sort_by_key(Nla::kind);
        (metrics != self.tuning).then(|| Self {
            to: to.into(),
            metric: YIELDING_METRIC,
            header: RouteHeader {
                protocol: OURS,
                ..self.header.clone()
            },
            tuning: metrics,
            ..self.clone()
        })
    }

    pub fn mtu(&self) -> Option<u32> {
        self.tuning.iter().find_map(|metric| match metric {
            RouteMetric::Mtu(mtu) => Some(*mtu),
            _ => None,
        })
    }

    pub fn is_ours(&self) -> bool {
        self.header.protocol == OURS
    }

    pub fn is_default(&self) -> bool {
        self.to.prefix_len() == 0
    }

    pub fn is_for_one_host(&self) -> bool {
        self.to.prefix_len() == self.to.max_prefix_len()
    }

    /// Whether the kernel made it for an address.
    pub fn is_automatic(&self) -> bool {
        self.header.protocol == RouteProtocol::Kernel && self.tuning.is_empty()
    }

    /// Whether it came of [`Self::to_subnet`].
    pub fn is_stand_in(&self) -> bool {
        self.is_automatic() && self.metric == YIELDING_METRIC
    }

    /// Whether a person or a script set it, which would not set it again as a routing daemon does.
    pub fn is_static(&self) -> bool {
        use RouteProtocol::{Boot, Dhcp, Kernel, Static};
        matches!(self.header.protocol, Boot | Dhcp | Kernel | Static) && !self.is_automatic()
    }

    /// Whether it holds only for some sources or some type of service.
    pub fn is_selective(&self) -> bool {
        self.header.tos != 0 || self.header.source_prefix_length != 0
    }

    /// Whether it sends all packets as they are to neighbours on its device.
    pub fn is_direct(&self) -> bool {
        let is_plain = |attribute: &Attribute| {
            use Attribute::{PrefSource, Preference, Realm};
            matches!(attribute, PrefSource(_) | Preference(_) | Realm(_))
        };
        self.header.kind == RouteType::Unicast
            && self.gateway.is_none()
            && !self.is_selective()
            && self.rest.iter().all(is_plain)
    }

    /// Whether any of its next hops is on one of these devices.
    pub fn uses(&self, devices: &[u32]) -> bool {
        let hops = self.rest.iter().flat_map(|attribute| match attribute {
            Attribute::MultiPath(hops) => &hops[..],
            _ => &[],
        });
        let mut used = hops.map(|hop| hop.interface_index).chain(self.device);
        used.any(|device| devices.contains(&device))
    }

    pub(super) fn read(message: Message) -> Option<Self> {
        let (Message::NewRoute(message) | Message::DelRoute(message)) = message else {
            return None;
        };
        let mut header = message.header;
        let mut to = unspecified(header.address_family);
        let mut table = std::mem::take(&mut header.table).into();
        let length = std::mem::take(&mut header.destination_prefix_length);
        header.flags &= RouteFlags::Onlink;
        let (mut metric, mut device, mut gateway) = (0, None, None);
        let (mut tuning, mut rest) = (Vec::new(), Vec::new());
        for attribute in message.attributes {
            match attribute {
                Attribute::Destination(address) => to = ip(address)?,
                Attribute::Gateway(address) => gateway = ip(address),
                Attribute::Table(id) => table = id,
                Attribute::Priority(number) => metric = number,
                Attribute::Oif(index) => device = Some(index),
                Attribute::Metrics(metrics) => tuning = metrics,
                Attribute::MultiPath(mut hops) => {
                    for hop in &mut hops {
                        hop.flags &= RouteNextHopFlags::Onlink;
                    }
                    rest.push(Attribute::MultiPath(hops));
                }
                Attribute::CacheInfo(_) | Attribute::Expires(_) => {}
                other => rest.push(other),
            }
        }
        Some(Self {
            to: IpNet::new(to, length).ok()?,
            table,
            metric,
            device,
            gateway,
            header,
            tuning,
            rest,
        })
    }

    /// Enough to tell it from others.
    fn key(&self) -> RouteMessage {
        let mut message = RouteMessage::default();
        message.header = self.header.clone();
        message.header.destination_prefix_length = self.to.prefix_len();
        message.attributes = vec![
            Attribute::Destination(self.to.addr().into()),
            Attribute::Table(self.table),
            Attribute::Priority(self.metric),
        ];
        let gateway = self.gateway.map(|ip| Attribute::Gateway(ip.into()));
        (message.attributes).extend(self.device.map(Attribute::Oif).into_iter().chain(gateway));
        message
    }

    /// A direct route takes the place of one with the same prefix and metric, as it does of the
    /// kernel's own. Any other is refused then.
    pub(super) fn request(&self) -> (Message, u16) {
        let mut message = self.key();
        message.attributes.extend(self.rest.iter().cloned());
        if !self.tuning.is_empty() {
            (message.attributes).push(Attribute::Metrics(self.tuning.clone()));
        }
        let if_taken = if self.is_direct() {
            NLM_F_REPLACE
        } else {
            NLM_F_EXCL
        };
        (Message::NewRoute(message), NLM_F_CREATE | if_taken)
    }
}

fn unspecified(family: AddressFamily) -> IpAddr {
    match family {
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    }
}

fn ip(address: RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some(ip.into()),
        RouteAddress::Inet6(ip) => Some(ip.into()),
        _ => None,
    }
}

impl Netlink {
    /// In the kernel's order, in which the first of two equal routes wins.
    pub fn routes(&self, filter: &RouteFilter) -> io::Result<Vec<Route>> {
        let mut routes = Vec::new();
        for family in FAMILIES {
            let mut request = RouteMessage::default();
            request.header.address_family = family;
            self.dump_each(Message::GetRoute(request), |reply| {
                routes.extend(Route::read(reply).filter(|route| filter.includes(route)));
            })?;
        }
        Ok(routes)
    }

    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let (message, flags) = route.request();
        self.change(message, flags)
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        unless(libc::ESRCH, self.change(Message::DelRoute(route.key()), 0))
    }

    /// Tells of a route whether some rule's `suppress_prefixlength` passes over it.
    pub fn suppression(&self) -> io::Result<impl Fn(&Route) -> bool> {
        let mut limits = Vec::new();
        self.dump_each(Message::GetRule(RuleMessage::default()), |reply| {
            let Message::NewRule(rule) = reply else {
                return;
            };
            let (mut table, mut longest) = (0, -1);
            for attribute in rule.attributes {
                match attribute {
                    RuleAttribute::Table(id) => table = id,
                    RuleAttribute::SuppressPrefixLen(length) => longest = length.cast_signed(),
                    _ => {}
                }
            }
            limits.push((rule.header.family, table, longest));
        })?;
        Ok(move |route: &Route| {
            limits.iter().any(|&(family, table, longest)| {
                (family, table) == (route.header.address_family, route.table)
                    && i32::from(route.to.prefix_len()) <= longest
            })
        })
    }
}
