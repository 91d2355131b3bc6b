//! Tells when links, addresses, routes or routing rules have changed.

use std::io;

use netlink_packet_core::{NetlinkMessage, NetlinkPayload};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::netlink::messages;
use super::{Netlink, Route, RouteFilter};

pub struct Monitor {
    socket: AsyncFd<Socket>,
    own_port: u32,
}

impl Monitor {
    /// Routes that `own` changes are not reported.
    pub fn open(own: &Netlink) -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE
            | libc::RTMGRP_IPV4_RULE
            | 1 << (libc::RTNLGRP_IPV6_RULE - 1);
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
    pub async fn changed(&self, routes: &RouteFilter) {
        loop {
            match self
                .socket
                .async_io(Interest::READABLE, Socket::recv_from_full)
                .await
            {
                Ok((datagram, _)) if !self.matters(&datagram, routes) => {}
                _ => break,
            }
        }
        while self.socket.get_ref().recv_from_full().is_ok() {}
    }

    fn matters(&self, datagram: &[u8], routes: &RouteFilter) -> bool {
        messages(datagram).any(|message| match message.message_type() {
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE if message.port_number() == self.own_port => {
                false
            }
            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
                match NetlinkMessage::deserialize(message.into_inner()).map(|it| it.payload) {
                    Ok(NetlinkPayload::InnerMessage(route)) => {
                        Route::read(route).is_some_and(|route| routes.includes(&route))
                    }
                    _ => false,
                }
            }
            _ => true,
        })
    }
}
