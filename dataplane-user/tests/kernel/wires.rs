//! The rig's devices. The rails are taps, whose frames come and go within the system call that
//! sends them.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use braid::os::Netlink;
use braid_lab::Namespace;
use braid_maps::Mac;
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{LinkAddr, MsgFlags, recvfrom, sendto};
use socket2::{Domain, Socket, Type};

use crate::frames::{Frame, US, sum};

pub const INTERFACE: &str = "braid0";
const TWIN: &str = "braid-twin";
pub const RAILS: [&str; 2] = ["rail0", "rail1"];
/// What the rails' NICs call themselves.
pub const NIC: Mac = Mac::new([2, 0, 0, 0, 0, 0x60]);

/// Where a frame ended up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// On the cable of a rail, with its tag in its bytes.
    Wire(u8),
    /// In the stack, as a frame of a rail's own NIC.
    Nic(u8),
    /// In the stack, as a frame for the interface.
    Interface,
    /// On the interface, where the stack would discard it as another host's.
    OtherHost,
}

pub struct Wires {
    pub interface: u32,
    pub rails: [u32; 2],
    taps: [File; 2],
    sender: Socket,
    interface_address: LinkAddr,
    /// Sockets for single ethertypes get a frame only after TC has let it pass.
    stack: Vec<Socket>,
}

fn tap(namespace: &Namespace, name: &str, mac: Mac) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true);
    let tap = options
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the request has the size of an `ifreq`.
    Errno::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
    namespace.run(&format!("tc qdisc add dev {name} root noqueue"))?;
    namespace.run(&format!("ip link set {name} address {mac} mtu 9000 up"))?;
    Ok(tap)
}

pub fn packet_socket(ethertype: u16) -> Result<Socket> {
    let protocol = i32::from(ethertype.to_be()).into();
    let kind = Type::RAW.nonblocking();
    Ok(Socket::new(Domain::PACKET, kind, Some(protocol))?)
}

/// Has a virtio header stand before each frame, which tells what is left to the device.
pub fn with_offload_header(socket: &Socket) -> Result<()> {
    const PACKET_VNET_HDR: i32 = 15;
    let on = std::ptr::from_ref(&1_i32).cast();
    // SAFETY: the value is an integer of the size given.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, PACKET_VNET_HDR, on, 4)
    })?;
    Ok(())
}

impl Wires {
    /// Call it inside the namespace.
    pub fn new(namespace: &Namespace) -> Result<Self> {
        namespace.sysctl("ipv6.conf.default.disable_ipv6", "1")?;
        let netlink = Netlink::open()?;
        netlink.add_interface(0, INTERFACE, US, TWIN)?;
        netlink.raise_twin(if_nametoindex(TWIN)?, 9000)?;
        namespace.run(&format!("ip link set {INTERFACE} mtu 9000 up"))?;
        let taps = [
            tap(namespace, RAILS[0], NIC)?,
            tap(namespace, RAILS[1], NIC)?,
        ];
        let sender = packet_socket(0)?;
        with_offload_header(&sender)?;
        let interface_address = nix::ifaddrs::getifaddrs()?
            .filter(|entry| entry.interface_name == INTERFACE)
            .find_map(|entry| entry.address?.as_link_addr().copied());
        let ethertypes = [0x0800, 0x0806, 0x86dd, braid_maps::wire::ETHERTYPE];
        let stack: Result<_> = ethertypes.into_iter().map(packet_socket).collect();
        Ok(Self {
            interface: if_nametoindex(INTERFACE)?,
            rails: [if_nametoindex(RAILS[0])?, if_nametoindex(RAILS[1])?],
            taps,
            sender,
            interface_address: interface_address.context("the interface has no address")?,
            stack: stack?,
        })
    }

    /// Sends through the interface. The checksum that stands `offload` bytes into the transport
    /// header is left for the device to compute.
    /// Tells whether the interface took the frame.
    pub fn transmit(&self, frame: &Frame, offload: Option<u8>) -> bool {
        const NEEDS_CHECKSUM: u8 = 1;
        let (virtio_header, frame) = match offload {
            None => ([0; 10], frame.clone()),
            Some(offset) => {
                let start = frame.transport();
                let pseudo_header = !sum(&frame.0[start..]);
                (
                    [NEEDS_CHECKSUM, 0, 0, 0, 0, 0, start as u8, 0, offset, 0],
                    frame.with(start + usize::from(offset), &pseudo_header.to_be_bytes()),
                )
            }
        };
        let (socket, bytes) = (self.sender.as_raw_fd(), frame.insert(0, &virtio_header).0);
        let sent = sendto(socket, &bytes, &self.interface_address, MsgFlags::empty());
        assert!(matches!(sent, Ok(_) | Err(Errno::ENOBUFS)), "{sent:?}");
        sent.is_ok()
    }

    /// Has the rails compute checksums themselves, or leave that to the kernel.
    pub fn offload_checksums(&self, on: bool) {
        let offloads = libc::c_ulong::from(if on { libc::TUN_F_CSUM } else { 0 });
        for tap in &self.taps {
            // SAFETY: the argument is a number.
            let status = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) };
            Errno::result(status).unwrap();
        }
    }

    pub fn arrive(&self, rail: u8, frame: &Frame) {
        let mut tap = &self.taps[usize::from(rail)];
        tap.write_all(&frame.0).unwrap();
    }

    /// The frames that have ended up anywhere since the last call.
    pub fn collect(&self) -> Vec<(Place, Frame)> {
        let (mut seen, mut buffer) = (Vec::new(), [0; 10_000]);
        for (mut tap, rail) in self.taps.iter().zip(0..) {
            loop {
                match tap.read(&mut buffer) {
                    Ok(len) => seen.push((Place::Wire(rail), Frame(buffer[..len].into()))),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => panic!("cannot read a tap: {error}"),
                }
            }
        }
        for socket in self.stack.iter().map(Socket::as_raw_fd) {
            while let Ok((len, Some(from))) = recvfrom::<LinkAddr>(socket, &mut buffer) {
                let is_there = |&rail: &u32| rail as usize == from.ifindex();
                let place = match self.rails.iter().position(is_there) {
                    Some(rail) => Place::Nic(rail as u8),
                    None if from.pkttype() == libc::PACKET_OTHERHOST => Place::OtherHost,
                    None => Place::Interface,
                };
                seen.push((place, Frame(buffer[..len].into())));
            }
        }
        seen
    }
}
