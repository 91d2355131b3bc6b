//! Requests and replies over one TCP connection, one at a time.

use std::io::{Read, Write};
use std::ops::Deref;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use socket2::Socket;

use super::workers::{Stop, Worker};
use crate::{Host, Meter, Tcp};

/// A running exchange. It dereferences to its [`Meter`], which counts replies.
pub struct Exchange {
    meter: Meter,
    client: Worker<Vec<Duration>>,
    server: Worker<()>,
    _listener: Socket,
}

impl Deref for Exchange {
    type Target = Meter;

    fn deref(&self) -> &Meter {
        &self.meter
    }
}

impl Exchange {
    /// Exchanges 16 bytes, with a millisecond's rest after each reply.
    pub fn start(client: &Host, server: &Host) -> Result<Self> {
        Self::start_with(client, server, Tcp::default(), 16, Duration::from_millis(1))
    }

    /// Requests of `size` bytes are echoed, and the client rests for `rest` after each reply.
    pub fn start_with(
        client: &Host,
        server: &Host,
        tcp: Tcp,
        size: usize,
        rest: Duration,
    ) -> Result<Self> {
        let connection = tcp.connect(client, server)?;
        connection.client.set_tcp_nodelay(true)?;
        connection.server.set_tcp_nodelay(true)?;
        let meter = Meter::new();
        Ok(Self {
            server: Worker::spawn(connection.server, &meter, move |socket, _, _| {
                echo(socket, size).context("the exchange's server failed")
            }),
            client: Worker::spawn(connection.client, &meter, move |socket, meter, stop| {
                ask(socket, meter, stop, size, rest).context("the exchange's client failed")
            }),
            _listener: connection.listener,
            meter,
        })
    }

    /// Keeps the client and the server each on one CPU.
    pub fn pin(&self, [client, server]: [usize; 2]) -> Result<()> {
        self.client.pin(client)?;
        self.server.pin(server)
    }

    /// Ends the exchange once the last request has its reply.
    pub fn finish(mut self) -> Result<RoundTrips> {
        let mut times = self.client.finish()?;
        times.sort();
        Ok(RoundTrips(times))
    }
}

fn echo(mut socket: &Socket, size: usize) -> io::Result<()> {
    let mut message = vec![0; size];
    loop {
        socket.read_exact(&mut message)?;
        socket.write_all(&message)?;
    }
}

fn ask(
    mut socket: &Socket,
    meter: &Meter,
    stop: &Stop,
    size: usize,
    rest: Duration,
) -> Result<Vec<Duration>> {
    let (mut request, mut reply) = (vec![0; size], vec![0; size]);
    let mut times = Vec::new();
    loop {
        request.fill(times.len() as u8);
        let start = Instant::now();
        socket.write_all(&request)?;
        socket.read_exact(&mut reply)?;
        times.push(start.elapsed());
        ensure!(reply == request, "reply {} is wrong", times.len());
        meter.record(1);
        if stop.is_set() {
            return Ok(times);
        }
        thread::sleep(rest);
    }
}

/// The times from request to reply, shortest first. There is at least one.
#[derive(Clone, Debug)]
pub struct RoundTrips(Vec<Duration>);

impl RoundTrips {
    pub fn all(&self) -> &[Duration] {
        &self.0
    }

    /// The time that `percent` of the round trips did not exceed.
    pub fn percentile(&self, percent: f64) -> Duration {
        let rank = (self.0.len() as f64 * percent / 100.0).ceil() as usize;
        self.0[rank.clamp(1, self.0.len()) - 1]
    }

    pub fn median(&self) -> Duration {
        self.percentile(50.0)
    }
}
