//! A one-way stream of numbered UDP datagrams.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::ports;
use super::workers::{Stop, Worker};
use crate::{Host, Meter, wait_until};

/// How often an idle receiver looks whether it is to end.
const POLL: Duration = Duration::from_millis(50);
/// Datagrams that have not come this long after the last was sent count as lost.
const STRAGGLERS: Duration = Duration::from_secs(1);
/// Enough that a receiver which is off the CPU for seconds loses nothing.
const RECEIVE_BUFFER: usize = 16 << 20;

/// Running datagrams. This dereferences to its [`Meter`], which counts them.
pub struct Datagrams {
    meter: Meter,
    sender: Worker<u64>,
    receiver: Worker<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramsReport {
    pub sent: u64,
    pub lost: u64,
    pub doubled: u64,
}

impl Deref for Datagrams {
    type Target = Meter;

    fn deref(&self) -> &Meter {
        &self.meter
    }
}

impl Datagrams {
    /// Sends 64 bytes every millisecond to any port of [`Host::ip`].
    pub fn start(from: &Host, to: &Host) -> Result<Self> {
        Self::start_with(from, to, (to.ip(), 0).into(), 64, Duration::from_millis(1))
    }

    /// Sends `size` bytes, at least 8, every `period` to `address`. Port 0 means any. The receiver
    /// joins an IPv4 group.
    pub fn start_with(
        from: &Host,
        to: &Host,
        mut address: SocketAddr,
        size: usize,
        period: Duration,
    ) -> Result<Self> {
        let domain = Domain::for_address(address);
        let open = || Ok(Socket::new(domain, Type::DGRAM, None)?);
        let (receiving, sending) = (to.enter(open)?, from.enter(open)?);
        ports::bind(&receiving, address)?;
        setsockopt(&receiving, sockopt::RcvBufForce, &RECEIVE_BUFFER)?;
        receiving.set_read_timeout(Some(POLL))?;
        address.set_port(ports::port_of(&receiving)?);
        sending.set_broadcast(true)?;
        if let [IpAddr::V4(group), IpAddr::V4(from), IpAddr::V4(to)] =
            [address.ip(), from.ip(), to.ip()]
            && group.is_multicast()
        {
            receiving.join_multicast_v4(&group, &to)?;
            sending.set_multicast_if_v4(&from)?;
        }

        let meter = Meter::new();
        Ok(Self {
            receiver: Worker::spawn(receiving, &meter, move |socket, meter, stop| {
                receive(socket, meter, stop, size)
            }),
            sender: Worker::spawn(sending, &meter, move |socket, _, stop| {
                let mut datagram = vec![0; size];
                let mut sent = 0_u64;
                while !stop.is_set() {
                    datagram[..8].copy_from_slice(&sent.to_be_bytes());
                    (socket.send_to(&datagram, &address.into()))
                        .with_context(|| format!("cannot send a datagram to {address}"))?;
                    sent += 1;
                    thread::sleep(period);
                }
                Ok(sent)
            }),
            meter,
        })
    }

    pub fn finish(mut self) -> Result<DatagramsReport> {
        let (sent, end) = (self.sender.finish()?, Instant::now());
        wait_until("the last datagrams", || {
            Ok(self.meter.total() >= sent || end.elapsed() > STRAGGLERS)
        })?;
        Ok(DatagramsReport::new(sent, self.receiver.finish()?))
    }

    /// Fails unless every datagram has arrived once. Returns their number.
    pub fn finish_intact(self) -> Result<u64> {
        let report = self.finish()?;
        let is_intact = report.sent > 0 && (report.lost, report.doubled) == (0, 0);
        ensure!(is_intact, "datagrams were lost or doubled: {report:?}");
        Ok(report.sent)
    }
}

/// The numbers of the datagrams.
fn receive(mut socket: &Socket, meter: &Meter, stop: &Stop, size: usize) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    let mut datagram = vec![0; size + 1];
    loop {
        let sender_has_ended = stop.is_set();
        match socket.read(&mut datagram) {
            Ok(length) => {
                ensure!(
                    length == size,
                    "{size} bytes were sent and {length} arrived"
                );
                numbers.push(u64::from_be_bytes(datagram[..8].try_into()?));
                meter.record(1);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                if sender_has_ended {
                    return Ok(numbers);
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

impl DatagramsReport {
    fn new(sent: u64, mut numbers: Vec<u64>) -> Self {
        let arrived = numbers.len() as u64;
        numbers.sort_unstable();
        numbers.dedup();
        let distinct = numbers.len() as u64;
        Self {
            sent,
            lost: sent - distinct,
            doubled: arrived - distinct,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_and_doubled_datagrams_are_told_apart() {
        let report = DatagramsReport::new(7, vec![0, 2, 1, 3, 3, 3]);
        assert_eq!((report.lost, report.doubled), (3, 2));
    }
}
