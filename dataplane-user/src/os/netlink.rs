//! Blocking requests to the kernel's routing subsystem, which answers them before `send` returns.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};

pub struct Netlink {
    socket: Socket,
    port: u32,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        let port = socket.bind_auto()?.port_number();
        // Makes the kernel apply a dump's filters, so that a full routing table is not sent.
        socket.set_netlink_get_strict_chk(true)?;
        Ok(Self { socket, port })
    }

    /// The sender that notifications name when they come of this socket's requests.
    pub(super) fn port(&self) -> u32 {
        self.port
    }

    pub(super) fn change(&self, message: Message, flags: u16) -> io::Result<()> {
        self.request(message, flags | NLM_F_ACK, drop)
    }

    /// Asks for one thing.
    pub(super) fn get(&self, message: Message) -> io::Result<Message> {
        let mut found = None;
        self.request(message, NLM_F_ACK, |reply| found = Some(reply))?;
        found.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(super) fn dump(&self, message: Message) -> io::Result<Vec<Message>> {
        let mut replies = Vec::new();
        self.dump_each(message, |reply| replies.push(reply))?;
        Ok(replies)
    }

    /// For a dump of which little is kept.
    pub(super) fn dump_each(&self, message: Message, take: impl FnMut(Message)) -> io::Result<()> {
        self.request(message, NLM_F_DUMP, take)
    }

    /// Makes several changes in one system call.
    pub(super) fn change_together<const N: usize>(&self, changes: [Message; N]) -> io::Result<()> {
        let requests = changes.map(|change| encode(change, NLM_F_ACK));
        self.socket.send(&requests.concat(), 0)?;
        requests.map(|_| self.replies(drop)).into_iter().collect()
    }

    fn request(&self, message: Message, flags: u16, take: impl FnMut(Message)) -> io::Result<()> {
        self.socket.send(&encode(message, flags), 0)?;
        self.replies(take)
    }

    fn replies(&self, mut take: impl FnMut(Message)) -> io::Result<()> {
        loop {
            let (datagram, _) = self.socket.recv_from_full()?;
            for reply in messages(&datagram) {
                match NetlinkMessage::deserialize(reply.into_inner()).map(|reply| reply.payload) {
                    Ok(NetlinkPayload::InnerMessage(reply)) => take(reply),
                    Ok(NetlinkPayload::Error(error)) if error.code.is_some() => {
                        return Err(error.to_io());
                    }
                    Ok(NetlinkPayload::Error(_) | NetlinkPayload::Done(_)) => return Ok(()),
                    Ok(_) => {}
                    // One exotic device or filter must not hide all the others.
                    Err(error) => tracing::debug!("passed over a netlink message: {error}"),
                }
            }
        }
    }
}

fn encode(message: Message, flags: u16) -> Vec<u8> {
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

/// Splits a datagram into its messages.
pub(super) fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let length = NetlinkBuffer::new_checked(datagram).ok()?.length() as usize;
        let message = &datagram[..length];
        datagram = datagram
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
        Some(NetlinkBuffer::new(message))
    })
}

/// Makes a request idempotent: the given error means that there was nothing left to do.
pub(super) fn unless(errno: i32, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.raw_os_error() == Some(errno) {
            Ok(())
        } else {
            Err(error)
        }
    })
}
