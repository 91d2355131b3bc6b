//! Network devices.

use std::io;

use braid_maps::Mac;
use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL};
pub use netlink_packet_route::link::LinkFlags;
use netlink_packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoPortData,
    InfoVeth, InfoVrf, LinkAttribute as Attribute, LinkInfo, LinkLayerType, LinkMessage, LinkXdp,
    State,
};
use netlink_packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::netlink::unless;
use super::{Netlink, Route};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Of a virtual device: `veth`, `ifb`, `bridge` and so on.
    pub kind: Option<String>,
    pub is_ethernet: bool,
    pub mac: Mac,
    /// The factory's address where there is one, else the present one.
    pub permanent_mac: Mac,
    pub mtu: u32,
    /// 0 if the driver names none.
    pub max_mtu: u32,
    /// `Promisc` and `Allmulti` are set only if they were asked for by flag.
    pub flags: LinkFlags,
    /// Whether anything at all, such as a bridge, has made the device promiscuous.
    pub promiscuous: bool,
    /// The bridge, bond or VRF that the device belongs to.
    pub master: Option<u32>,
    /// The routing table of that VRF.
    pub vrf_table: Option<u32>,
    /// The device that this one sits on, in this namespace.
    pub parent: Option<u32>,
    pub xdp_program: Option<u32>,
    /// The largest burst that the stack makes for it, in bytes.
    pub gso_max_size: u32,
    /// How often the carrier has returned.
    pub carrier_returns: u32,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.flags.contains(LinkFlags::Up)
    }

    /// What `ip link` shows as the lack of NO-CARRIER, and what programs such as keepalived track.
    pub fn is_running(&self) -> bool {
        self.flags.contains(LinkFlags::Running)
    }

    pub fn has_carrier(&self) -> bool {
        self.flags.contains(LinkFlags::Up | LinkFlags::LowerUp)
    }

    /// Whether a bridge or a bond takes all that the device receives.
    pub fn is_port(&self) -> bool {
        self.master.is_some() && self.vrf_table.is_none()
    }

    /// Where the kernel puts the routes to the device's subnets.
    pub fn table(&self) -> u32 {
        self.vrf_table.unwrap_or(Route::MAIN_TABLE)
    }

    /// The other end of a veth, if that is in this namespace.
    pub fn twin<'a>(&self, links: &'a [Self]) -> Option<&'a Self> {
        let index = self
            .parent
            .filter(|_| self.kind.as_deref() == Some("veth"))?;
        links.iter().find(|link| link.index == index)
    }
}

impl From<LinkMessage> for Link {
    fn from(
        LinkMessage {
            header, attributes, ..
        }: LinkMessage,
    ) -> Self {
        let is_ethernet = header.link_layer_type == LinkLayerType::Ether;
        let mut link = Self {
            index: header.index,
            flags: header.flags,
            is_ethernet,
            ..Self::default()
        };
        let mac = |bytes: Vec<u8>| bytes.try_into().ok().map(Mac::new);
        let (mut permanent, mut parent_is_elsewhere) = (None, false);
        for attribute in attributes {
            match attribute {
                Attribute::IfName(name) => link.name = name,
                Attribute::Address(bytes) => link.mac = mac(bytes).unwrap_or_default(),
                Attribute::PermAddress(bytes) => permanent = mac(bytes),
                Attribute::Mtu(mtu) => link.mtu = mtu,
                Attribute::MaxMtu(mtu) => link.max_mtu = mtu,
                Attribute::GsoMaxSize(size) => link.gso_max_size = size,
                Attribute::CarrierUpCount(count) => link.carrier_returns = count,
                Attribute::Promiscuity(count) => link.promiscuous = count > 0,
                Attribute::Controller(index) => link.master = Some(index),
                Attribute::Link(index) => link.parent = Some(index),
                Attribute::LinkNetNsId(_) => parent_is_elsewhere = true,
                Attribute::LinkInfo(infos) => {
                    for info in infos {
                        match info {
                            LinkInfo::Kind(kind) => link.kind = Some(kind.to_string()),
                            LinkInfo::PortData(InfoPortData::VrfPort(data)) => {
                                if let [InfoVrf::TableId(table), ..] = data[..] {
                                    link.vrf_table = Some(table);
                                }
                            }
                            _ => {}
                        }
                    }
                }
                Attribute::Xdp(xdp) => {
                    link.xdp_program = xdp.iter().find_map(|xdp| {
                        if let LinkXdp::ProgId(id) = xdp {
                            Some(*id)
                        } else {
                            None
                        }
                    });
                }
                _ => {}
            }
        }
        link.permanent_mac = permanent.unwrap_or(link.mac);
        link.parent = link.parent.filter(|_| !parent_is_elsewhere);
        link
    }
}

pub(super) fn message(index: u32, attributes: Vec<Attribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message.attributes = attributes;
    message
}

impl Netlink {
    pub fn links(&self) -> io::Result<Vec<Link>> {
        let replies = self.dump(Message::GetLink(LinkMessage::default()))?;
        Ok(replies
            .into_iter()
            .filter_map(|reply| {
                if let Message::NewLink(link) = reply {
                    Some(link.into())
                } else {
                    None
                }
            })
            .collect())
    }

    /// Makes a veth, which has every offload and no queue, with a twin named `twin`. The kernel
    /// chooses the index if that is 0.
    pub fn add_interface(&self, index: u32, name: &str, mac: Mac, twin: &str) -> io::Result<()> {
        let twin = message(0, vec![Attribute::IfName(twin.into())]);
        let attributes = vec![
            Attribute::IfName(name.into()),
            Attribute::Address(mac.octets.into()),
            Attribute::LinkInfo(vec![
                LinkInfo::Kind(InfoKind::Veth),
                LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(twin))),
            ]),
        ];
        self.change(
            Message::NewLink(message(index, attributes)),
            NLM_F_CREATE | NLM_F_EXCL,
        )
    }

    /// Brings up a veth's twin, which gives the interface its carrier, as a mere pipe: it has no
    /// address, sends nothing of its own, and passes frames of `mtu` and any burst whole.
    pub fn raise_twin(&self, index: u32, mtu: u32) -> io::Result<()> {
        /// The most that a veth takes.
        const LARGEST_BURST: u32 = 8 * 65_535;
        let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        unless(
            libc::EAFNOSUPPORT,
            self.set(index, Attribute::AfSpecUnspec(vec![no_address])),
        )?;
        self.set_mtu(index, mtu)?;
        self.set_gso_max_size(index, LARGEST_BURST)?;
        self.set_flags(
            index,
            LinkFlags::Up | LinkFlags::Noarp,
            LinkFlags::Multicast,
        )
    }

    /// Connections that are open already keep the size that they began with.
    pub fn set_gso_max_size(&self, index: u32, bytes: u32) -> io::Result<()> {
        // A kernel that does not know the second goes by the first.
        let sizes = vec![
            Attribute::GsoMaxSize(bytes),
            Attribute::GsoIpv4MaxSize(bytes),
        ];
        self.change(Message::SetLink(message(index, sizes)), 0)
    }

    /// Makes the device ask by ARP only with its own addresses, and never with a rail's.
    pub fn tune_arp(&self, link: &Link) -> io::Result<()> {
        const INET_CONF: u16 = 1;
        const ARP_ANNOUNCE: u16 = 18;
        const ARP_IGNORE: u16 = 19;
        // The first release kept its ifb from answering for the machine's other addresses.
        let undo = (link.kind.as_deref() == Some("ifb")).then_some((ARP_IGNORE, 0));
        // The crate's own form of this cannot set a 0.
        let mut settings = Vec::new();
        for (name, value) in undo.into_iter().chain([(ARP_ANNOUNCE, 2_u32)]) {
            settings.extend([8, name].map(u16::to_ne_bytes).concat());
            settings.extend(value.to_ne_bytes());
        }
        let settings = AfSpecInet::Other(DefaultNla::new(INET_CONF, settings));
        let inet = AfSpecUnspec::Inet(vec![settings]);
        self.set(link.index, Attribute::AfSpecUnspec(vec![inet]))
    }

    pub fn delete_link(&self, index: u32) -> io::Result<()> {
        unless(
            libc::ENODEV,
            self.change(Message::DelLink(message(index, Vec::new())), 0),
        )
    }

    pub fn set_flags(&self, index: u32, on: LinkFlags, off: LinkFlags) -> io::Result<()> {
        if (on | off).is_empty() {
            return Ok(());
        }
        let mut message = message(index, Vec::new());
        message.header.flags = on;
        message.header.change_mask = on | off;
        self.change(Message::SetLink(message), 0)
    }

    /// Takes a device down and up again. Nothing that ends this process can come between the two.
    pub fn bounce(&self, index: u32) -> io::Result<()> {
        self.change_together([LinkFlags::empty(), LinkFlags::Up].map(|flags| {
            let mut message = message(index, Vec::new());
            (message.header.flags, message.header.change_mask) = (flags, LinkFlags::Up);
            Message::SetLink(message)
        }))
    }

    pub fn set_mtu(&self, index: u32, mtu: u32) -> io::Result<()> {
        self.set(index, Attribute::Mtu(mtu))
    }

    /// Only a driver can change the carrier. A dormant device looks the same, and still sends.
    pub fn set_running(&self, index: u32, is_running: bool) -> io::Result<()> {
        let state = if is_running {
            State::Up
        } else {
            State::Dormant
        };
        self.set(index, Attribute::OperState(state))
    }

    pub fn set_mac(&self, index: u32, mac: Mac) -> io::Result<()> {
        self.set(index, Attribute::Address(mac.octets.into()))
    }

    fn set(&self, index: u32, attribute: Attribute) -> io::Result<()> {
        self.change(Message::SetLink(message(index, vec![attribute])), 0)
    }

    /// Lets frames for `mac` through the NIC's filter. Unlike a socket's, this entry outlives us.
    pub fn admit_mac(&self, index: u32, mac: Mac) -> io::Result<()> {
        unless(
            libc::EEXIST,
            self.change(
                Message::NewNeighbour(filter_entry(index, mac)),
                NLM_F_CREATE | NLM_F_EXCL,
            ),
        )
    }

    pub fn withdraw_mac(&self, index: u32, mac: Mac) -> io::Result<()> {
        let delete = |state| {
            let mut entry = filter_entry(index, mac);
            entry.header.state = state;
            unless(libc::ENOENT, self.change(Message::DelNeighbour(entry), 0))
        };
        // The kernel's own handler insists on the first state, and that of ice refuses it.
        match delete(NeighbourState::Permanent) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                delete(NeighbourState::None)
            }
            // It was never admitted.
            result => unless(libc::EOPNOTSUPP, result),
        }
    }
}

fn filter_entry(index: u32, mac: Mac) -> NeighbourMessage {
    let mut entry = NeighbourMessage::default();
    entry.header.family = AddressFamily::Bridge;
    entry.header.ifindex = index;
    entry.header.state = NeighbourState::Permanent;
    entry.header.flags = NeighbourFlags::Own;
    entry
        .attributes
        .push(NeighbourAttribute::LinkLayerAddress(mac.octets.into()));
    entry
}
