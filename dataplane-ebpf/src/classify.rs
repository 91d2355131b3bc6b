//! Reads a packet's IP and transport headers, or those of the packet that it carries in VXLAN or
//! Geneve, and finds the mode that the rules give it.

use braid_maps::{FlowKey, Mode, Rule, Settings, mix, mix64};
use bytemuck::{Pod, Zeroable};

use crate::frame::{ETHERNET, Frame, IPV4, IPV6, Nested};
use crate::maps;
use crate::verdict::Result;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const SCTP: u8 = 132;
const IPV6_FRAGMENT: u8 = 44;
const IPV6_HEADER: u32 = 40;
pub const TCP_HEADER: u32 = 20;
const UDP_HEADER: u32 = 8;
/// IANA's port, and the older one that Linux takes by default.
const VXLAN: [u16; 2] = [4789, 8472];
const GENEVE: u16 = 6081;

/// The most TCP payload that counts as a request, a reply or an ACK, and not as part of a stream.
pub const SMALL: u32 = 512;

/// What the headers say. Whatever is absent or unreadable is zero, so that such packets still
/// travel, by flow, and the receiving stack judges them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    /// Ports are in host order.
    pub flow: FlowKey,
    /// Of the outer IP packet, by its header.
    pub size: u32,
    /// Where the transport header starts.
    pub transport: u32,
    pub payload: u32,
    /// Identifies the datagram that this is a fragment of.
    fragment_id: u32,
    /// The outer ports, if the rest tells of a packet in a tunnel.
    tunnel: [u16; 2],
    pub tcp: Tcp,
    pub protocol: u8,
    dscp: u8,
    /// One of the constants below, or 0 for a whole datagram.
    fragment: u8,
    /// The length of the TCP header, or 0 unless this is a whole, well-formed segment.
    pub tcp_header: u8,
}

const FIRST_FRAGMENT: u8 = 1;
const LATER_FRAGMENT: u8 = 2;

/// The start of a TCP header, in network order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tcp {
    ports: [u16; 2],
    pub sequence: u32,
    pub ack: u32,
    offset: u8,
    pub flags: u8,
    pub window: u16,
}

/// Compares sequence numbers, which wrap.
#[inline(always)]
pub fn after(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) > 0
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ipv4 {
    version_and_length: u8,
    service: u8,
    size: u16,
    id: u16,
    fragment: u16,
    ttl: u8,
    protocol: u8,
    checksum: u16,
    source: u32,
    destination: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ipv6 {
    version_and_class: u32,
    payload: u16,
    next: u8,
    hops: u8,
    source: [u64; 2],
    destination: [u64; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ipv6Fragment {
    next: u8,
    reserved: u8,
    offset: u16,
    id: u32,
}

impl Packet {
    /// Fills a zeroed packet from the network header at `network`.
    #[inline(never)]
    pub fn read(&mut self, frame: impl Frame, ethertype: u16, network: u32) {
        self.read_layer(frame, ethertype, network);
        if self.protocol == UDP
            && self.fragment == 0
            && let Some((ethertype @ (IPV4 | IPV6), network)) = self.find_inner(frame)
        {
            let (size, dscp) = (self.size, self.dscp);
            self.tunnel = [self.flow.source_port, self.flow.destination_port];
            (self.flow.source_port, self.flow.destination_port) = (0, 0);
            self.read_layer(Nested(frame), ethertype, network);
            (self.size, self.dscp) = (size, dscp);
        }
    }

    /// The ethertype of the packet in this datagram, and where it starts.
    #[inline(always)]
    fn find_inner(&self, frame: impl Frame) -> Option<(u16, u32)> {
        const HEADER: u32 = 8;
        const HAS_VNI: u8 = 0x08;
        const BRIDGED: u16 = 0x6558_u16.to_be();
        let (port, start) = (self.flow.destination_port, self.transport + UDP_HEADER);
        if port != GENEVE && !VXLAN.contains(&port) {
            return None;
        }
        let [first, _, high, low]: [u8; 4] = frame.load(start).ok()?;
        let (kind, inner) = match port {
            // The first byte has the version, 0, and the length of the options in words.
            GENEVE if first < 0x40 => (u16::from_ne_bytes([high, low]), 4 * u32::from(first)),
            _ if port != GENEVE && first & HAS_VNI != 0 => (BRIDGED, 0),
            _ => return None,
        };
        let inner = start + HEADER + inner;
        match kind {
            BRIDGED => Some((frame.load(inner + ETHERNET - 2).ok()?, inner + ETHERNET)),
            _ => Some((kind, inner)),
        }
    }

    #[inline(always)]
    fn read_layer(&mut self, frame: impl Frame, ethertype: u16, network: u32) {
        let read = match ethertype {
            IPV4 => self.read_ipv4(frame, network),
            IPV6 => self.read_ipv6(frame, network),
            _ => return,
        };
        if read.is_ok() && self.fragment != LATER_FRAGMENT {
            let _ = self.read_transport(frame, network);
        }
    }

    #[inline(always)]
    fn read_ipv4(&mut self, frame: impl Frame, network: u32) -> Result<()> {
        const MORE: u16 = 0x2000;
        const OFFSET: u16 = 0x1fff;
        let ip: Ipv4 = frame.header(network)?;
        self.flow.source = ip.source;
        self.flow.destination = ip.destination;
        self.size = u16::from_be(ip.size).into();
        self.transport = network + u32::from(ip.version_and_length & 0x0f) * 4;
        self.protocol = ip.protocol;
        self.dscp = ip.service >> 2;
        let fragment = u16::from_be(ip.fragment);
        if fragment & (MORE | OFFSET) != 0 {
            self.note_fragment(ip.id.into(), fragment & OFFSET);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_ipv6(&mut self, frame: impl Frame, network: u32) -> Result<()> {
        let fold = |[high, low]: [u64; 2]| mix(high ^ mix64(low));
        let ip: Ipv6 = frame.load(network)?;
        self.flow.source = fold(ip.source);
        self.flow.destination = fold(ip.destination);
        self.size = IPV6_HEADER + u32::from(u16::from_be(ip.payload));
        self.transport = network + IPV6_HEADER;
        self.protocol = ip.next;
        self.dscp = (u32::from_be(ip.version_and_class) >> 22) as u8 & 0x3f;
        if ip.next == IPV6_FRAGMENT {
            let header: Ipv6Fragment = frame.load(self.transport)?;
            self.transport += size_of::<Ipv6Fragment>() as u32;
            self.protocol = header.next;
            self.note_fragment(header.id, u16::from_be(header.offset) >> 3);
        }
        Ok(())
    }

    #[inline(always)]
    fn note_fragment(&mut self, id: u32, offset: u16) {
        self.fragment_id = id;
        self.fragment = if offset == 0 {
            FIRST_FRAGMENT
        } else {
            LATER_FRAGMENT
        };
    }

    #[inline(always)]
    fn read_transport(&mut self, frame: impl Frame, network: u32) -> Result<()> {
        // The header's own size is 0 in GRO packets of more than 64 KB.
        let end = if self.size > self.transport - network {
            network + self.size
        } else {
            frame.len()
        };
        let (ports, header) = match self.protocol {
            TCP => {
                self.tcp = self.transport_header(frame, 0)?;
                let header = u32::from(self.tcp.offset >> 4) * 4;
                if self.fragment == 0 && header >= TCP_HEADER && self.transport + header <= end {
                    self.tcp_header = header as u8;
                }
                (self.tcp.ports, header)
            }
            UDP | SCTP => (self.transport_header(frame, 0)?, UDP_HEADER),
            _ => return Ok(()),
        };
        self.flow.source_port = u16::from_be(ports[0]);
        self.flow.destination_port = u16::from_be(ports[1]);
        self.payload = end.saturating_sub(self.transport + header);
        Ok(())
    }

    /// Reads within the transport header. That is quickest after IPv4 without options.
    #[inline(always)]
    pub fn transport_header<T: Pod>(&self, frame: impl Frame, offset: u32) -> Result<T> {
        const AFTER_IPV4: u32 = ETHERNET + size_of::<Ipv4>() as u32;
        if self.transport == AFTER_IPV4 {
            frame.header(AFTER_IPV4 + offset)
        } else {
            frame.load(self.transport + offset)
        }
    }

    /// Gives later fragments the ports of the first, so that they stay on their flow's path. The
    /// stack sends a datagram's fragments one after another on one CPU.
    #[inline(always)]
    pub fn join_fragments(&mut self) {
        if self.fragment == 0 {
            return;
        }
        let Some(last) = maps::last_fragment() else {
            return;
        };
        let (ours, first) = (&mut self.flow, &last.flow);
        if self.fragment == FIRST_FRAGMENT {
            last.id.set(self.fragment_id);
            first.destination.set(ours.destination);
            first.source_port.set(ours.source_port);
            first.destination_port.set(ours.destination_port);
        } else if last.id.get() == self.fragment_id && first.destination.get() == ours.destination {
            ours.source_port = first.source_port.get();
            ours.destination_port = first.destination_port.get();
        }
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        self.tcp_header != 0
    }

    #[inline(always)]
    pub fn is_small(&self) -> bool {
        self.payload <= SMALL
    }

    #[inline(always)]
    pub fn flow_hash(&self) -> u32 {
        let FlowKey {
            source,
            destination,
            source_port,
            destination_port,
        } = self.flow;
        let addresses = u64::from(source) << 32 | u64::from(destination);
        let ports = u64::from(source_port) << 16 | u64::from(destination_port);
        mix(mix64(addresses) ^ ports)
    }

    /// The mode of the first rule that matches a tunnel's own packet, or else the packet in it, or
    /// else the default.
    #[inline(always)]
    pub fn mode(&self, settings: &Settings) -> Mode {
        const STRIPE: u32 = Mode::Stripe as u32;
        const PROTECT: u32 = Mode::Protect as u32;
        let rule = |protocol: u8, ports: [u16; 2]| {
            let [from, to] = ports.map(u32::from);
            braid_rule(protocol.into(), self.dscp.into(), self.size, from, to)
        };
        let mut ruled = NO_RULE;
        if settings.rule_count != 0 && self.transport != 0 {
            if self.tunnel[1] != 0 {
                ruled = rule(UDP, self.tunnel);
            }
            if ruled == NO_RULE {
                let ports = [self.flow.source_port, self.flow.destination_port];
                ruled = rule(self.protocol, ports);
            }
        }
        match ruled {
            NO_RULE if self.is_tcp() => Mode::Stripe,
            STRIPE => Mode::Stripe,
            PROTECT => Mode::Protect,
            _ => Mode::Flow,
        }
    }
}

const NO_RULE: u32 = u32::MAX;

/// A global function: the [`Mode`] of the first rule that matches an IP packet.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_rule(protocol: u32, dscp: u32, size: u32, from: u32, to: u32) -> u32 {
    let Some(settings) = maps::settings() else {
        return NO_RULE;
    };
    let either = |wanted: u16, value| wanted == Rule::ANY || u32::from(wanted) == value;
    for (index, rule) in settings.rules.iter().enumerate() {
        if index >= settings.rule_count.into() {
            break;
        }
        let ports = u32::from(rule.first_port)..=rule.last_port.into();
        if either(rule.protocol, protocol)
            && either(rule.dscp, dscp)
            && size <= rule.max_size
            && (ports.contains(&from) || ports.contains(&to))
        {
            return rule.mode;
        }
    }
    NO_RULE
}
