//! A socket for raw frames of one ethertype on one device.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::task::{Context, Poll, ready};

use braid_maps::Mac;
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::unix::AsyncFd;

/// Holds the hellos of a large cluster that all answer at once. It is a bound, not an allocation.
const RECEIVE_BUFFER: usize = 2 << 20;

pub struct PacketSocket(AsyncFd<Socket>);

impl PacketSocket {
    /// With an `ethertype` of 0 the socket only sends.
    pub fn open(device: u32, ethertype: u16) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        // In a user namespace only the usual limit can be had.
        setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER))?;
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: ethertype.to_be(),
            sll_ifindex: device as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the pointer and the length are those of `address`.
        Errno::result(unsafe {
            libc::bind(
                socket.as_raw_fd(),
                (&raw const address).cast(),
                size_of_val(&address) as u32,
            )
        })?;
        Ok(Self(super::watch(socket)?))
    }

    /// Leaves all frames for other MACs in the kernel.
    pub fn take_only_frames_for(&self, mac: Mac) -> io::Result<()> {
        use libc::{BPF_ABS, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
        let [a, b, c, d, e, f] = mac.octets;
        let step = |code: u32, to_refusal, k| SockFilter::new(code as u16, 0, to_refusal, k);
        self.0.get_ref().attach_filter(&[
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, 3, u32::from_be_bytes([a, b, c, d])),
            step(BPF_LD | BPF_H | BPF_ABS, 0, 4),
            step(BPF_JMP | BPF_JEQ, 1, u32::from_be_bytes([0, 0, e, f])),
            step(BPF_RET, 0, u32::MAX),
            step(BPF_RET, 0, 0),
        ])
    }

    /// Never waits: a frame that finds the queue full is lost, as it could be on the wire.
    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.0.get_ref().send(frame).map(drop)
    }

    /// What the frames are charged that the device has yet to send, in bytes.
    pub fn unsent(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }

    /// Takes a frame if one is queued. A longer frame is cut to the buffer.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        // An error other than "none queued" tells, once, that the device went down.
        let length = self
            .0
            .get_ref()
            .read(buffer)
            .or_else(|error| match error.kind() {
                io::ErrorKind::WouldBlock => Err(error),
                _ => self.0.get_ref().read(buffer),
            });
        length.ok().map(|length| &buffer[..length])
    }

    /// Ready when frames have come since it was last ready.
    pub fn poll_arrival(&self, context: &mut Context<'_>) -> Poll<()> {
        if let Ok(mut readiness) = ready!(self.0.poll_read_ready(context)) {
            readiness.clear_ready();
        }
        Poll::Ready(())
    }
}
