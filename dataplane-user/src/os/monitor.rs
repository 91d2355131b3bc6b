//! Tells when links, addresses or routes have changed.

use std::io;

use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Netlink;
use super::netlink::messages;

pub struct Monitor {
    socket: AsyncFd<Socket>,
    own_port: u32,
}

impl Monitor {
    /// Routes that `own` removes are not reported.
    pub fn open(own: &Netlink) -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE;
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, groups as u32))?;
        socket.set_non_blocking(true)?;
        Ok(Self {
            socket: super::watch(socket)?,
            own_port: own.port(),
        })
    }

    /// Waits for a change, and consumes all that are queued. What changed is not told: the caller
    /// reads the state anew, which is right even when notifications were lost.
    pub async fn changed(&self) {
        loop {
            match self
                .socket
                .async_io(Interest::READABLE, Socket::recv_from_full)
                .await
            {
                Ok((datagram, _)) if !self.matters(&datagram) => {}
                _ => break,
            }
        }
        while self.socket.get_ref().recv_from_full().is_ok() {}
    }

    fn matters(&self, datagram: &[u8]) -> bool {
        const PROTOCOL: usize = 5;
        messages(datagram).any(|message| match message.message_type() {
            libc::RTM_NEWROUTE => false,
            libc::RTM_DELROUTE => {
                let protocol = message.payload().get(PROTOCOL).copied();
                message.port_number() != self.own_port
                    && matches!(protocol, Some(super::route::PROTOCOL | libc::RTPROT_KERNEL))
            }
            _ => true,
        })
    }
}
