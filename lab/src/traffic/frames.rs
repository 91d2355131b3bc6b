//! Raw Ethernet frames: sending them and capturing them.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, mem};

use anyhow::{Context, Result, ensure};
use braid_maps::{Mac, VlanId};
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::{Namespace, wait_for};

const TAG: [u8; 2] = [0x81, 0x00];
const CAPTURE_BUFFER: usize = 64 << 20;

/// An Ethernet frame. Its tag is in `vlan`, wherever the kernel kept it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub destination: Mac,
    pub source: Mac,
    pub vlan: Option<VlanId>,
    pub ethertype: u16,
    pub payload: Vec<u8>,
}

impl Frame {
    /// The frame as on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [self.destination.octets, self.source.octets].concat();
        if let Some(vlan) = self.vlan {
            bytes.extend([TAG, vlan.get().to_be_bytes()].as_flattened());
        }
        bytes.extend(self.ethertype.to_be_bytes());
        bytes.extend(&self.payload);
        bytes
    }

    fn parse(bytes: &[u8], mut tag: Option<u16>) -> Option<Self> {
        let (&destination, rest) = bytes.split_first_chunk()?;
        let (&source, mut rest) = rest.split_first_chunk()?;
        if let (None, Some(tagged)) = (tag, rest.strip_prefix(&TAG)) {
            let (&control, inner) = tagged.split_first_chunk()?;
            (tag, rest) = (Some(u16::from_be_bytes(control)), inner);
        }
        let (&ethertype, payload) = rest.split_first_chunk()?;
        Some(Self {
            destination: Mac::new(destination),
            source: Mac::new(source),
            vlan: tag.and_then(|control| VlanId::new(control & 0xfff)),
            ethertype: u16::from_be_bytes(ethertype),
            payload: payload.to_vec(),
        })
    }
}

/// A packet socket on one device. It collects frames from the moment it is opened, and sends them.
pub struct Capture(Socket);

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Capture {
    /// Captures what the device receives, before TC programs and faults see it.
    pub fn incoming(namespace: &Namespace, device: &str) -> Result<Self> {
        Self::open(namespace, device, libc::ETH_P_ALL as u16, true)
    }

    /// Captures what the device sends too.
    pub fn both_ways(namespace: &Namespace, device: &str) -> Result<Self> {
        Self::open(namespace, device, libc::ETH_P_ALL as u16, false)
    }

    /// Takes the frames of one ethertype as its protocol would, so the device counts none as dropped.
    pub fn as_protocol(namespace: &Namespace, device: &str, ethertype: u16) -> Result<Self> {
        Self::open(namespace, device, ethertype, true)
    }

    fn open(
        namespace: &Namespace,
        device: &str,
        ethertype: u16,
        incoming_only: bool,
    ) -> Result<Self> {
        let (socket, index) = namespace.enter(|| {
            let index = if_nametoindex(device).with_context(|| format!("no device {device}"))?;
            Ok((Socket::new(Domain::PACKET, Type::RAW, None)?, index))
        })?;
        setsockopt(&socket, sockopt::RcvBufForce, &CAPTURE_BUFFER)?;
        let capture = Self(socket);
        capture.set(libc::PACKET_AUXDATA, true)?;
        capture.set(libc::PACKET_IGNORE_OUTGOING, incoming_only)?;
        // SAFETY: a sockaddr_ll is plain data, for which zeros are valid.
        let mut address: libc::sockaddr_ll = unsafe { mem::zeroed() };
        address.sll_family = libc::AF_PACKET as _;
        address.sll_protocol = ethertype.to_be();
        address.sll_ifindex = index.cast_signed();
        let (fd, length) = (capture.0.as_raw_fd(), size_of_val(&address) as _);
        // SAFETY: the address has the length given.
        Errno::result(unsafe { libc::bind(fd, (&raw const address).cast(), length) })?;
        Ok(capture)
    }

    fn set(&self, option: libc::c_int, on: bool) -> Result<()> {
        let (fd, value) = (self.0.as_raw_fd(), libc::c_int::from(on));
        let (pointer, length) = ((&raw const value).cast(), size_of_val(&value) as _);
        // SAFETY: the value has the length given.
        Errno::result(unsafe { libc::setsockopt(fd, libc::SOL_PACKET, option, pointer, length) })?;
        Ok(())
    }

    pub fn send(&self, frame: &Frame) -> Result<()> {
        self.send_bytes(&frame.to_bytes())
    }

    /// Sends any bytes, from the destination MAC on.
    pub fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        let sent = match (&self.0).write(bytes) {
            // A switch's port queues a copy, and reports the frame itself as dropped.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => bytes.len(),
            sent => sent.context("cannot send a frame")?,
        };
        ensure!(
            sent == bytes.len(),
            "only {sent} bytes of a frame were sent"
        );
        Ok(())
    }

    /// The frames that have come since the last call.
    pub fn take(&self) -> Result<Vec<Frame>> {
        let mut buffer = vec![0; 1 << 17];
        std::iter::from_fn(|| self.next(&mut buffer).transpose()).collect()
    }

    /// Waits for a frame that is `wanted`, and returns all frames up to and including it.
    /// Send a marker last, and this tells without any timeout what did not arrive.
    pub fn take_until(&self, mut wanted: impl FnMut(&Frame) -> bool) -> Result<Vec<Frame>> {
        let (mut frames, mut buffer) = (Vec::new(), vec![0; 1 << 17]);
        wait_for("a frame", || {
            while let Some(frame) = self.next(&mut buffer)? {
                let found = wanted(&frame);
                frames.push(frame);
                if found {
                    return Ok(Some(mem::take(&mut frames)));
                }
            }
            Ok(None)
        })
    }

    fn next(&self, buffer: &mut [u8]) -> Result<Option<Frame>> {
        /// The only control message that the socket has asked for.
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::tpacket_auxdata);

        let mut part = io::IoSliceMut::new(buffer);
        // SAFETY: both are plain data, for which zeros are valid.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { mem::zeroed() };
        message.msg_iov = (&raw mut part).cast();
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<Control>() as _;
        // SAFETY: the message points to live buffers of the lengths given; an IoSliceMut is an
        // iovec.
        let length =
            unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut message, libc::MSG_DONTWAIT) };
        let length = match Errno::result(length) {
            Err(Errno::EAGAIN | Errno::ENETDOWN) => return Ok(None),
            length => length?.cast_unsigned(),
        };
        let Control(_, extra) = control;
        let tag = (extra.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then_some(extra.tp_vlan_tci);
        let frame = Frame::parse(&buffer[..length], tag);
        frame.context("captured a runt frame").map(Some)
    }
}
