//! Requests that make again what the kernel removes together with a device.

use std::io;
use std::time::Instant;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};
use netlink_packet_route::link::{
    AfSpecBridge, BridgeVlanInfo, BridgeVlanInfoFlags, InfoBridgePort, InfoData, InfoMacVlan,
    InfoPortData, InfoVlan, LinkAttribute, LinkExtentMask, LinkInfo, LinkMessage, VlanFlags,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::link::message;
use super::netlink::unless;
use super::{Address, Link, LinkFlags, Netlink, Route};

/// The lifetime of an address that has none.
const FOREVER: u32 = u32::MAX;

/// One thing as it was found. Devices keep their indexes, so the others need no translation.
#[derive(Clone)]
pub struct Replica {
    requests: Vec<(Message, u16)>,
    taken: Instant,
}

/// A device, and how to make it again.
pub struct DeviceReplica {
    pub link: Link,
    /// Serves for the kinds that sit on another device and need nothing else: VLAN, macvlan, ipvlan.
    pub device: Replica,
    /// Its place in a bridge or a VRF, with the port's settings and VLANs.
    pub membership: Option<Replica>,
}

/// An address, and how to add it again.
pub struct AddressReplica {
    pub address: Address,
    /// Orders addresses by their age.
    pub added: u32,
    pub replica: Replica,
}

impl Replica {
    fn new(requests: Vec<(Message, u16)>) -> Self {
        let taken = Instant::now();
        Self { requests, taken }
    }
}

impl From<&Route> for Replica {
    fn from(route: &Route) -> Self {
        Self::new(vec![route.request()])
    }
}

impl Netlink {
    /// What exists already is no error.
    pub fn replay(&self, Replica { requests, taken }: &Replica) -> io::Result<()> {
        for (mut request, flags) in requests.iter().cloned() {
            if let Message::NewAddress(address) = &mut request {
                age(address, taken.elapsed().as_secs() as u32);
            }
            unless(libc::EEXIST, self.change(request, flags))?;
        }
        Ok(())
    }

    /// In the order of `devices`, as far as they exist.
    pub fn device_replicas(&self, devices: &[u32]) -> io::Result<Vec<DeviceReplica>> {
        let of_devices = |filter| {
            let mut found = Vec::new();
            self.dump_each(Message::GetLink(filter), |reply| match reply {
                Message::NewLink(link) if devices.contains(&link.header.index) => found.push(link),
                _ => {}
            })
            .map(|()| found)
        };
        let compressed = LinkAttribute::ExtMask(vec![LinkExtentMask::BrvlanCompressed]);
        let ports = of_devices(for_bridge(0, compressed))?;
        let mut links = of_devices(LinkMessage::default())?;
        links.sort_by_key(|link| devices.iter().position(|&it| it == link.header.index));
        let replicate = |found: LinkMessage| {
            let link = Link::from(found.clone());
            let port = ports.iter().find(|port| port.header.index == link.index);
            DeviceReplica {
                device: device(&found),
                membership: link.master.map(|master| membership(&found, master, port)),
                link,
            }
        };
        Ok(links.into_iter().map(replicate).collect())
    }

    /// Leaves out those that the kernel makes, and those that a daemon has marked as its own.
    pub fn address_replicas(&self, devices: &[u32]) -> io::Result<Vec<AddressReplica>> {
        let replies = self.dump(Message::GetAddress(AddressMessage::default()))?;
        let replicate = |reply| {
            let Message::NewAddress(found) = reply else {
                return None;
            };
            let address = Address::read(&found).filter(|it| devices.contains(&it.device))?;
            let mut added = 0;
            for attribute in &found.attributes {
                match attribute {
                    AddressAttribute::CacheInfo(times) => added = times.cstamp,
                    AddressAttribute::Protocol(_) => return None,
                    // For IPv6 the flag means "temporary".
                    AddressAttribute::Flags(flags) if flags.contains(AddressFlags::Secondary) => {
                        return None;
                    }
                    _ => {}
                }
            }
            let request = (Message::NewAddress(found), NLM_F_CREATE | NLM_F_EXCL);
            Some(AddressReplica {
                address,
                added,
                replica: Replica::new(vec![request]),
            })
        };
        Ok(replies.into_iter().filter_map(replicate).collect())
    }
}

/// A lease must not last longer for having been added again.
fn age(address: &mut AddressMessage, seconds: u32) {
    for attribute in &mut address.attributes {
        if let AddressAttribute::CacheInfo(times) = attribute {
            for left in [&mut times.ifa_valid, &mut times.ifa_preferred] {
                if *left != FOREVER {
                    *left = left.saturating_sub(seconds);
                }
            }
        }
    }
}

fn device(found: &LinkMessage) -> Replica {
    let setting = |info: &LinkInfo| match info.clone() {
        LinkInfo::Data(InfoData::MacVlan(mut data)) => {
            data.retain(|it| matches!(it, InfoMacVlan::Mode(_) | InfoMacVlan::Flags(_)));
            Some(LinkInfo::Data(InfoData::MacVlan(data)))
        }
        LinkInfo::Data(InfoData::Vlan(mut data)) => {
            for setting in &mut data {
                // The kernel tells a mask of all ones, and refuses to be given that.
                if let InfoVlan::Flags((flags, mask)) = setting {
                    *mask = *flags | VlanFlags::ReorderHdr;
                }
            }
            Some(LinkInfo::Data(InfoData::Vlan(data)))
        }
        info @ (LinkInfo::Kind(_) | LinkInfo::Data(_)) => Some(info),
        _ => None,
    };
    let attributes = found.attributes.iter().filter_map(|attribute| {
        use LinkAttribute::{Address, IfName, Link, LinkInfo, Mtu};
        match attribute {
            IfName(_) | Link(_) | Address(_) | Mtu(_) => Some(attribute.clone()),
            LinkInfo(all) => Some(LinkInfo(all.iter().filter_map(setting).collect())),
            _ => None,
        }
    });
    let mut link = message(found.header.index, attributes.collect());
    link.header.flags = found.header.flags & LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    Replica::new(vec![(Message::NewLink(link), NLM_F_CREATE | NLM_F_EXCL)])
}

fn membership(found: &LinkMessage, master: u32, port: Option<&LinkMessage>) -> Replica {
    let index = found.header.index;
    let join = message(index, vec![LinkAttribute::Controller(master)]);
    let mut requests = vec![Message::SetLink(join)];
    if let Some(port) = port {
        let settings = InfoPortData::BridgePort(port_settings(found));
        let info = LinkAttribute::LinkInfo(vec![LinkInfo::PortData(settings)]);
        requests.push(Message::NewLink(message(index, vec![info])));
        let vlans = |list| for_bridge(index, LinkAttribute::AfSpecBridge(list));
        for attribute in &port.attributes {
            if let LinkAttribute::AfSpecBridge(list) = attribute
                && !list.is_empty()
            {
                // A new port is in the bridge's default VLAN, which the old one may have left.
                requests.push(Message::DelLink(vlans(all_vlans())));
                requests.push(Message::SetLink(vlans(list.clone())));
            }
        }
    }
    Replica::new(requests.into_iter().map(|request| (request, 0)).collect())
}

/// What `bridge link set` can change, without the port's state.
fn port_settings(found: &LinkMessage) -> Vec<InfoBridgePort> {
    use InfoBridgePort as Port;
    let infos = (found.attributes.iter()).flat_map(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => &infos[..],
        _ => &[],
    });
    let all = infos.flat_map(|info| match info {
        LinkInfo::PortData(InfoPortData::BridgePort(all)) => &all[..],
        _ => &[],
    });
    let is_setting = |it: &&Port| {
        matches!(
            it,
            Port::BroadcastFlood(_)
                | Port::Cost(_)
                | Port::FastLeave(_)
                | Port::GroupFwdMask(_)
                | Port::Guard(_)
                | Port::HairpinMode(_)
                | Port::Isolated(_)
                | Port::Learning(_)
                | Port::Locked(_)
                | Port::MulticastFlood(_)
                | Port::MulticastRouter(_)
                | Port::NeighSupress(_)
                | Port::Priority(_)
                | Port::Protect(_)
                | Port::ProxyARP(_)
                | Port::UnicastFlood(_)
        )
    };
    all.filter(is_setting).cloned().collect()
}

fn all_vlans() -> Vec<AfSpecBridge> {
    let ends = [
        (BridgeVlanInfoFlags::RangeBegin, 1),
        (BridgeVlanInfoFlags::RangeEnd, 4094),
    ];
    (ends.map(|(flags, vid)| AfSpecBridge::VlanInfo(BridgeVlanInfo { flags, vid }))).into()
}

fn for_bridge(index: u32, attribute: LinkAttribute) -> LinkMessage {
    let mut link = message(index, vec![attribute]);
    link.header.interface_family = AddressFamily::Bridge;
    link
}
