//! Has the node and its guests report their multicast groups again, so that a snooping switch learns
//! the port on which they now are.
//!
//! Only each host's own stack knows its groups, so they are asked, by general queries that go inwards
//! out of the twin. These are of IGMPv3 and MLDv2, which older hosts answer too and which put no host
//! into an older mode. A bridge would take their sender for the querier, and silence the real one for
//! four minutes. It looks only into frames for a group MAC, so guests are asked by their own MACs.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use braid_maps::{Mac, Station};
use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
};

use super::interface::Interface;
use crate::os::PacketSocket;

/// Hosts spread their reports over this time.
const RESPONSE_MS: u8 = 100;
/// The default robustness and query interval, which hosts take over, and no sources.
const DEFAULTS: [u8; 4] = [2, 125, 0, 0];

impl Interface {
    /// An interface that is an ifb has no way in, and asks nobody.
    pub fn query_groups(&self, guests: &[Station]) -> Result<()> {
        let Some(twin) = self.link.parent.filter(|_| self.link.is_up()) else {
            return Ok(());
        };
        let socket =
            PacketSocket::open(twin, 0).with_context(|| format!("cannot send to {}", self.name))?;
        // No host behind the interface has this MAC, so a bridge learns nothing wrong.
        let from = self.identity.with_rail(0);
        // Without a bridge the group's MAC does no harm, and reaches the guests of an ipvlan too.
        let own = self.link.is_port().then_some(self.link.mac);
        let guests = guests.iter().map(|guest| (Some(guest.mac), guest.vlan));
        for (to, vlan) in guests.chain([(own, 0)]) {
            for query in [igmp_query(from, to), mld_query(from, to)] {
                // One that is lost is sent again soon.
                let _ = socket.send(&super::announce::tagged(query, vlan));
            }
        }
        Ok(())
    }
}

/// From the null address, by which a router knows that this is no rival (RFC 4541).
fn igmp_query(from: Mac, to: Option<Mac>) -> Vec<u8> {
    const ALL_HOSTS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
    const ALL_HOSTS_MAC: [u8; 6] = [1, 0, 0x5e, 0, 0, 1];
    const ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
    const QUERY: u8 = 0x11;
    let mut query = [[QUERY, RESPONSE_MS / 100, 0, 0], [0; 4], DEFAULTS].concat();
    let sum = etherparse::checksum::Sum16BitWords::new().add_slice(&query);
    query[2..4].copy_from_slice(&sum.ones_complement().to_ne_bytes());
    let header = Ipv4Header {
        time_to_live: 1,
        destination: ALL_HOSTS.octets(),
        options: ROUTER_ALERT.into(),
        ..Ipv4Header::default()
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.octets, to.map_or(ALL_HOSTS_MAC, |mac| mac.octets))
        .ip(IpHeaders::Ipv4(header, Default::default()))
        .write(&mut frame, IpNumber::IGMP, &query)
        .expect("a short packet fits its headers");
    frame
}

/// Hosts ignore the null address here. The highest link-local one loses every election.
fn mld_query(from: Mac, to: Option<Mac>) -> Vec<u8> {
    const LAST: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0xffff, 0xffff, 0xffff, 0xffff);
    const ROUTER_ALERT_AND_PADDING: [u8; 6] = [5, 2, 0, 0, 1, 0];
    const QUERY: u8 = 130;
    let header = Ipv6Header {
        hop_limit: 1,
        source: LAST.octets(),
        destination: super::announce::ALL_NODES.octets(),
        ..Ipv6Header::default()
    };
    let options = Ipv6RawExtHeader::new_raw(IpNumber::IPV6_ICMP, &ROUTER_ALERT_AND_PADDING);
    let extensions = Ipv6Extensions {
        hop_by_hop_options: options.ok(),
        ..Ipv6Extensions::default()
    };
    let to = to.map_or(super::announce::ALL_NODES_MAC, |mac| mac.octets);
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.octets, to)
        .ip(IpHeaders::Ipv6(header, extensions))
        .icmpv6_raw(QUERY, 0, [0, RESPONSE_MS, 0, 0])
        .write(&mut frame, &[&[0; 16][..], &DEFAULTS].concat())
        .expect("a short packet fits its headers");
    frame
}
