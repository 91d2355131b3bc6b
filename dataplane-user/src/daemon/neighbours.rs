//! Finds the plain hosts that serve as witnesses, and carries questions to them and answers back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use braid_maps::Mac;
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Icmpv6Type, LinkSlice, NetSlice, PacketBuilder,
    SlicedPacket, TransportSlice,
};

use super::interface::Interface;
use super::rails::Rails;
use crate::datapath::Maps;
use crate::health::{Codec, Moment, Neighbour, Network, Question, Witnesses};
use crate::os::{self, NeighbourState, Netlink, PacketSocket};

const SURVEY_PERIOD: Duration = Duration::from_secs(1);
const MOST_GATEWAYS: usize = 16;
/// Frames taken from one socket in a tick, so that a flood of them holds nothing up.
const BATCH: usize = 4 * MOST_GATEWAYS;

pub struct Neighbours {
    netlink: Netlink,
    next_survey: Moment,
    /// By rail and ethertype, each with the index of its NIC. They are opened at the first question.
    sockets: BTreeMap<(u8, EtherType), (u32, PacketSocket)>,
}

impl Neighbours {
    pub fn new() -> Result<Self> {
        Ok(Self {
            netlink: Netlink::open()?,
            next_survey: Moment::default(),
            sockets: BTreeMap::new(),
        })
    }

    /// Tells the network who its witnesses now are. It does nothing until it is due.
    pub fn survey(
        &mut self,
        now: Moment,
        interface: &Interface,
        maps: &Maps,
        network: &mut Network,
    ) -> Result<()> {
        if now < self.next_survey {
            return Ok(());
        }
        self.next_survey = now + SURVEY_PERIOD;
        let addressed = interface.addresses.iter().map(|address| address.device);
        let devices: BTreeSet<u32> = addressed.collect();
        let answering = Vec::from_iter(network.speakers().witnesses().answering().copied());
        let answers = |address| answering.iter().any(|it| it.address == address);
        let guests = std::cell::LazyCell::new(|| maps.guests());
        // The rails do not lead to guests, and peers have probes of their own.
        let is_plain = |entry: &os::Neighbour| {
            entry.mac.is_none_or(|mac| {
                network.peers().all(|peer| peer.mac() != mac)
                    && (answers(entry.address) || guests.iter().all(|guest| guest.mac != mac))
            })
        };

        let netlink = &self.netlink;
        let gateways = devices.iter().flat_map(|&device| {
            let addresses = netlink.gateways(device).into_iter();
            addresses.map(move |address| netlink.neighbour(device, address))
        });
        let gateways: Vec<_> = gateways.filter(is_plain).take(MOST_GATEWAYS).collect();
        for gateway in gateways.iter().filter(|it| !answers(it.address)) {
            use NeighbourState::{Failed, None, Stale};
            if matches!(gateway.state, None | Failed | Stale) {
                // If that fails, so does all traffic for it, and its state stays unknown.
                let _ = netlink.resolve(gateway);
            }
        }
        let mut witnesses: Vec<_> = gateways.iter().map(|it| self.witness(it, true)).collect();
        if network.speakers().suspects_loss(now) && !answering.iter().any(|it| it.is_gateway) {
            let mut others = netlink.neighbours().context("cannot list the neighbours")?;
            others.retain(|it| {
                devices.contains(&it.device)
                    && it.mac.is_some_and(|mac| !mac.is_group())
                    && gateways.iter().all(|gateway| gateway.address != it.address)
                    && is_plain(it)
            });
            // One that does not answer thus gives way to another.
            fastrand::shuffle(&mut others);
            let fitness =
                |it: &&os::Neighbour| (answers(it.address), it.state != NeighbourState::Stale);
            witnesses.extend(
                others
                    .iter()
                    .max_by_key(fitness)
                    .map(|it| self.witness(it, false)),
            );
        }
        network.witnesses().follow(witnesses);
        Ok(())
    }

    fn witness(&self, entry: &os::Neighbour, is_gateway: bool) -> Neighbour {
        Neighbour {
            address: entry.address,
            tag: self.netlink.tag_of(entry.device),
            mac: entry.mac,
            is_gateway,
            is_resolved: match entry.state {
                NeighbourState::Reachable => Some(true),
                NeighbourState::Failed => Some(false),
                _ => None,
            },
        }
    }

    /// A question that cannot be sent is one that gets no answer.
    pub fn ask(&mut self, rails: &Rails, node: Mac, questions: &[Question]) {
        let nic = |number| rails.iter().find(|rail| rail.number() == number)?.index();
        (self.sockets).retain(|&(rail, _), &mut (index, _)| nic(rail) == Some(index));
        for question in questions {
            let own = node.with_rail(question.rail);
            let (ethertype, frame) = request(own, question);
            let key = (question.rail, ethertype);
            if !self.sockets.contains_key(&key)
                && let Some(index) = nic(question.rail)
                && let Ok(socket) = PacketSocket::open(index, ethertype.0)
                && socket.take_only_frames_for(own).is_ok()
            {
                self.sockets.insert(key, (index, socket));
            }
            // A NIC that has been to another namespace and back has lost its sockets.
            if let Some((_, socket)) = self.sockets.get(&key)
                && let Err(error) = socket.send(&frame)
                && error.raw_os_error() == Some(libc::ENXIO)
            {
                self.sockets.remove(&key);
            }
        }
    }

    /// Hands over the answers that wait.
    pub fn receive(&self, witnesses: &mut Witnesses) {
        let mut buffer = [0; 256];
        for (&(rail, _), (_, socket)) in &self.sockets {
            let answers = (0..BATCH).map_while(|_| socket.receive(&mut buffer).map(answerer));
            for (address, mac) in answers.flatten() {
                witnesses.hear(rail, address, mac);
            }
        }
    }
}

/// A request that changes nobody's idea of where our addresses are: an ARP probe (RFC 5227) names
/// none, and a neighbour solicitation names a link-local one that belongs to the rail's MAC.
fn request(own: Mac, question: &Question) -> (EtherType, Vec<u8>) {
    const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
    const SHORTEST_FRAME: usize = 60;
    let (ethernet, mut frame) = (
        PacketBuilder::ethernet2(own.octets, question.mac.octets),
        Vec::new(),
    );
    let (ethertype, written) = match question.address {
        IpAddr::V4(target) => {
            let probe = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: own.octets,
                sender_ipv4: [0; 4],
                target_mac: [0; 6],
                target_ipv4: target.octets(),
            };
            (EtherType::ARP, ethernet.arp(probe.into()).write(&mut frame))
        }
        IpAddr::V6(target) => {
            let [a, b, c, d, e, f] = own.octets;
            let source = [
                0xfe,
                0x80,
                0,
                0,
                0,
                0,
                0,
                0,
                a ^ 2,
                b,
                c,
                0xff,
                0xfe,
                d,
                e,
                f,
            ];
            let body = [&target.octets()[..], &SOURCE_MAC_OPTION, &own.octets].concat();
            let packet = ethernet.ipv6(source, target.octets(), u8::MAX);
            let packet = packet.icmpv6(Icmpv6Type::NeighborSolicitation);
            (EtherType::IPV6, packet.write(&mut frame, &body))
        }
    };
    written.expect("a short packet fits its headers");
    frame.resize(frame.len().max(SHORTEST_FRAME), 0);
    Codec::tag(&mut frame, question.vlan);
    (ethertype, frame)
}

/// The address and the MAC of the host that an ARP reply or a neighbour advertisement is about.
fn answerer(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    match (packet.link?, packet.net?, packet.transport) {
        (_, NetSlice::Arp(arp), _) if arp.operation() == ArpOperation::REPLY => {
            let arp = arp.to_packet().try_eth_ipv4().ok()?;
            Some((arp.sender_ipv4.into(), Mac::new(arp.sender_mac)))
        }
        (LinkSlice::Ethernet2(ethernet), _, Some(TransportSlice::Icmpv6(icmp)))
            if matches!(icmp.icmp_type(), Icmpv6Type::NeighborAdvertisement(_)) =>
        {
            let target = Ipv6Addr::from(*icmp.payload().first_chunk::<16>()?);
            Some((target.into(), Mac::new(ethernet.source())))
        }
        _ => None,
    }
}
