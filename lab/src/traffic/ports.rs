//! Binding to ports that earlier traffic has used.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use socket2::Socket;

use crate::wait_until;

/// Binds to the port of `address` on all addresses of its family.
///
/// A port can outlive the socket that we closed: a child that any thread has forked holds a copy of
/// every socket until it starts its program. So this waits for the port.
pub(super) fn bind(socket: &Socket, address: SocketAddr) -> Result<()> {
    let any: IpAddr = match address {
        SocketAddr::V4(_) => [0_u8; 4].into(),
        SocketAddr::V6(_) => [0_u8; 16].into(),
    };
    let port = address.port();
    wait_until(&format!("port {port} to be free"), || {
        match socket.bind(&SocketAddr::new(any, port).into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(false),
            bound => Ok(bound.map(|()| true)?),
        }
    })
}

/// The port that a socket was given.
pub(super) fn port_of(socket: &Socket) -> Result<u16> {
    Ok(socket.local_addr()?.as_socket().map_or(0, |it| it.port()))
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_port_that_is_still_held_is_bound_once_it_is_free() -> Result<()> {
        let socket = || Socket::new(Domain::IPV4, Type::DGRAM, None);
        let (holder, heir) = (socket()?, socket()?);
        bind(&holder, ([0; 4], 0).into())?;
        let port = port_of(&holder)?;
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            drop(holder);
        });
        bind(&heir, ([0; 4], port).into())?;
        assert_eq!(port_of(&heir)?, port);
        Ok(())
    }
}
