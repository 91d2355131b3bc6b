//! The machines of the tests, and frames between them.

use std::fmt;

use braid_maps::Mac;
use braid_maps::wire::{self, Control, Ethernet, Trailer, kind};
use bytemuck::Zeroable;
use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep, TcpHeader};

/// The node under test.
pub const US: Mac = Mac::of_node([1, 1, 1, 1, 0x10]);
pub const PEER: Mac = Mac::of_node([2, 2, 2, 2, 0x20]);
/// A node that is not in the maps.
pub const STRANGER: Mac = Mac::of_node([3, 3, 3, 3, 0x30]);
pub const PLAIN_HOST: Mac = Mac::new([2, 0, 0, 0, 0, 0x40]);
/// A machine that is bridged to the interface.
pub const GUEST: Mac = Mac::new([2, 0, 0, 0, 0, 0x50]);

pub const OUR_ADDRESS: [u8; 4] = [10, 9, 0, 1];
pub const PEER_ADDRESS: [u8; 4] = [10, 9, 0, 2];
pub const CLUSTER: u32 = 0xc1c2_c3c4;
pub const OUR_EPOCH: u32 = 0xe1e1_e1e1;
pub const PEER_EPOCH: u32 = 0xe2e2_e2e2;
/// Where the IP header starts.
pub const NETWORK: usize = 14;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame(pub Vec<u8>);

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut head = self.0.iter().take(112);
        head.try_for_each(|byte| write!(f, "{byte:02x}"))?;
        write!(f, " ({} bytes)", self.0.len())
    }
}

impl Frame {
    pub fn new(to: Mac, from: Mac, ethertype: u16, payload: &[u8]) -> Self {
        let ethertype = ethertype.to_be_bytes();
        Self([&to.octets[..], &from.octets, &ethertype, payload].concat())
    }

    pub fn destination(&self) -> Mac {
        bytemuck::pod_read_unaligned(&self.0[..6])
    }

    pub fn source(&self) -> Mac {
        bytemuck::pod_read_unaligned(&self.0[6..12])
    }

    pub fn with(&self, offset: usize, bytes: &[u8]) -> Self {
        let mut frame = self.clone();
        frame.0[offset..][..bytes.len()].copy_from_slice(bytes);
        frame
    }

    pub fn to(&self, destination: Mac) -> Self {
        self.with(0, &destination.octets)
    }

    pub fn sent_by(&self, source: Mac) -> Self {
        self.with(6, &source.octets)
    }

    /// As it travels between the two nodes' rails of this number.
    pub fn on(&self, rail: u8) -> Self {
        self.to(self.destination().with_rail(rail))
            .sent_by(self.source().with_rail(rail))
    }

    pub fn insert(&self, offset: usize, bytes: &[u8]) -> Self {
        Self([&self.0[..offset], bytes, &self.0[offset..]].concat())
    }

    pub fn tagged(&self, tag: u16) -> Self {
        self.insert(12, &[[0x81, 0], tag.to_be_bytes()].concat())
    }

    pub fn untagged(&self) -> Self {
        match self.0[12..NETWORK] {
            [0x81, 0] => Self([&self.0[..12], &self.0[16..]].concat()),
            _ => self.clone(),
        }
    }

    /// With an 802.1ad tag.
    pub fn service_tagged(&self, tag: u16) -> Self {
        self.tagged(tag).with(12, &[0x88, 0xa8])
    }

    /// Cut short, or padded with zeros.
    pub fn resized(&self, len: usize) -> Self {
        let mut frame = self.clone();
        frame.0.resize(len, 0);
        frame
    }

    pub fn protected(&self, epoch: u32, sequence: u32) -> Self {
        let trailer = Trailer::new(epoch, sequence);
        self.insert(self.0.len(), bytemuck::bytes_of(&trailer))
    }

    pub fn control(&self) -> Control {
        bytemuck::pod_read_unaligned(&self.0[..Control::SIZE])
    }

    pub fn is_ipv4(&self) -> bool {
        self.0[12..NETWORK] == [8, 0]
    }

    /// Where the transport header starts, if the IP header is a plain one.
    pub fn transport(&self) -> usize {
        NETWORK + if self.is_ipv4() { 20 } else { 40 }
    }

    pub fn with_dscp(&self, dscp: u8) -> Self {
        if self.is_ipv4() {
            self.with(NETWORK + 1, &[dscp << 2 | 1])
        } else {
            self.with(NETWORK, &[0x60 | dscp >> 2, dscp << 6 | 0x10])
        }
    }

    /// With eight bytes of IPv4 options, or an IPv6 header of destination options.
    pub fn with_options(&self) -> Self {
        if self.is_ipv4() {
            self.extended([1; 8]).with(NETWORK, &[0x47])
        } else {
            let header = [self.0[NETWORK + 6], 0, 1, 4, 0, 0, 0, 0];
            self.extended(header).with(NETWORK + 6, &[60])
        }
    }

    /// As the fragment at `offset`, in units of eight bytes, of the datagram `id`.
    pub fn fragment(&self, id: u8, offset: u8) -> Self {
        if self.is_ipv4() {
            self.with(NETWORK + 4, &[0, id, 0x20, offset])
        } else {
            let header = [self.0[NETWORK + 6], 0, 0, offset << 3 | 1, 0, 0, 0, id];
            self.extended(header).with(NETWORK + 6, &[44])
        }
    }

    /// The programs never read IPv4's header checksum, so it is left as it was.
    fn extended(&self, bytes: [u8; 8]) -> Self {
        let at = NETWORK + if self.is_ipv4() { 2 } else { 4 };
        let size = u16::from_be_bytes([self.0[at], self.0[at + 1]]) + 8;
        self.insert(self.transport(), &bytes)
            .with(at, &size.to_be_bytes())
    }
}

impl From<Control> for Frame {
    fn from(control: Control) -> Self {
        Self(bytemuck::bytes_of(&control).into())
    }
}

/// An IP version and a direction between us and the peer.
#[derive(Clone, Copy, Debug)]
pub struct Ip {
    version: u8,
    is_outgoing: bool,
}

pub const V4: Ip = Ip::outgoing(4);
pub const V6: Ip = Ip::outgoing(6);

impl Ip {
    const fn outgoing(version: u8) -> Self {
        Self {
            version,
            is_outgoing: true,
        }
    }

    pub fn incoming(mut self) -> Self {
        self.is_outgoing = false;
        self
    }

    fn builder(self) -> PacketBuilderStep<IpHeaders> {
        let mut ends = [(US, OUR_ADDRESS), (PEER, PEER_ADDRESS)];
        if !self.is_outgoing {
            ends.reverse();
        }
        let [(from, source), (to, destination)] = ends;
        let ethernet = PacketBuilder::ethernet2(from.octets, to.octets);
        let long = |address: [u8; 4]| (0xfd << 120 | u128::from(address[3])).to_be_bytes();
        match self.version {
            4 => ethernet.ipv4(source, destination, 64),
            _ => ethernet.ipv6(long(source), long(destination), 64),
        }
    }

    pub fn udp(self, ports: [u16; 2], payload: usize) -> Frame {
        self.datagram(ports, &filler(payload))
    }

    pub fn datagram(self, [source, destination]: [u16; 2], payload: &[u8]) -> Frame {
        let (builder, mut bytes) = (self.builder().udp(source, destination), Vec::new());
        builder.write(&mut bytes, payload).unwrap();
        Frame(bytes)
    }

    pub fn segment(self, header: TcpHeader, payload: usize) -> Frame {
        let (builder, mut bytes) = (self.builder().tcp_header(header), Vec::new());
        builder.write(&mut bytes, &filler(payload)).unwrap();
        Frame(bytes)
    }

    pub fn tcp(self, ports: [u16; 2], payload: usize) -> Frame {
        self.segment(tcp_header(ports, 1), payload)
    }
}

pub fn tcp_header([source, destination]: [u16; 2], sequence: u32) -> TcpHeader {
    TcpHeader {
        ack: true,
        ..TcpHeader::new(source, destination, sequence, 1000)
    }
}

fn filler(len: usize) -> Vec<u8> {
    vec![0xa5; len]
}

/// A broadcast that asks who has `target`.
pub fn arp(from: Mac, target: [u8; 4]) -> Frame {
    let request = [0, 1, 8, 0, 6, 4, 0, 1];
    let payload = [&request[..], &from.octets, &PEER_ADDRESS, &[0; 6], &target];
    Frame::new(Mac::BROADCAST, from, 0x0806, &payload.concat())
}

/// An unsigned probe from the peer's kernel, between the rails of this number.
pub fn probe(rail: u8, sent_ns: u64) -> Control {
    Control {
        ethernet: Ethernet {
            destination: US.with_rail(rail),
            source: PEER.with_rail(rail),
            ethertype: wire::ETHERTYPE.to_be(),
        },
        version: wire::VERSION,
        kind: kind::PROBE,
        cluster: CLUSTER,
        sent_ns,
        epoch: PEER_EPOCH,
        ..Control::zeroed()
    }
}

/// The peer's unsigned answer to the probe that we sent at `sent_ns`.
pub fn reply(rail: u8, sent_ns: u64) -> Control {
    Control {
        kind: kind::REPLY,
        probe_epoch: OUR_EPOCH,
        ..probe(rail, sent_ns)
    }
}

pub fn hello(rail: u8) -> Control {
    let mut hello = probe(rail, 1);
    (hello.kind, hello.ethernet.destination) = (kind::HELLO, wire::ALL_NODES);
    hello
}

/// The ones'-complement sum that IP's checksums use.
pub fn sum(bytes: &[u8]) -> u16 {
    let sum = etherparse::checksum::Sum16BitWords::new().add_slice(bytes);
    !u16::from_be(sum.ones_complement())
}
