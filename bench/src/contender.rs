//! The ways of joining two hosts that are compared.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Exchange, Host, Lab, Stream, Swarm, Tcp};

use crate::runner::Case;

pub const CONGESTION_CONTROLS: [&str; 2] = ["cubic", "bbr"];

/// Braid's default, which MPTCP gets too.
const RTO_MIN: &str = "8ms";

/// A cluster of its own, so that no baseline pays for Braid's programs, and a way across it.
pub struct Contender {
    pub lab: Lab,
    /// The addresses of the receiver, which flows take in turn.
    pub addresses: Vec<IpAddr>,
    tcp: Tcp,
    flows: usize,
    /// Whether each address gets a flow, however few are asked for.
    fills_rails: bool,
}

impl Contender {
    /// One flow to the second host's usual address.
    pub fn new(lab: Lab) -> Self {
        Self {
            addresses: vec![lab.hosts()[1].ip()],
            lab,
            tcp: Tcp::default(),
            flows: 1,
            fills_rails: false,
        }
    }

    pub fn braid(case: &Case, cluster: &Cluster) -> Result<Self> {
        case.cabled(cluster).start(case.braid()).map(Self::new)
    }

    pub fn release(case: &Case, cluster: &Cluster) -> Result<Self> {
        case.cabled(cluster).start(case.release()?).map(Self::new)
    }

    /// Plain TCP: the first flow on the first rail, the second on the second, and so on.
    pub fn plain(case: &Case, cluster: &Cluster) -> Result<Self> {
        let mut this = Self::new(case.cabled(cluster).build(case.braid())?);
        for host in this.lab.hosts() {
            // Where rails share a switch, any of them would otherwise answer for the first.
            host.sysctl("ipv4.conf.all.arp_ignore", "1")?;
            host.address_rails()?;
        }
        let [_, receiver] = this.hosts();
        let rails = 1..=receiver.rails().count();
        this.addresses = rails.map(|rail| receiver.rail_ip(rail)).collect();
        Ok(this)
    }

    /// MPTCP with a subflow on every rail.
    pub fn mptcp(case: &Case, cluster: &Cluster) -> Result<Self> {
        let mut this = Self::plain(case, cluster)?;
        this.lab.hosts().iter().try_for_each(Host::enable_mptcp)?;
        for host in this.lab.hosts() {
            let route = |(rail, device)| {
                let subnet = host.rail_subnet(rail);
                format!("route change {subnet} dev {device} rto_min {RTO_MIN}")
            };
            host.batch("ip", &Vec::from_iter((1..).zip(host.rails()).map(route)))?;
        }
        this.tcp.mptcp = true;
        Ok(this.on_first_rail())
    }

    pub fn on_first_rail(mut self) -> Self {
        self.addresses.truncate(1);
        self
    }

    pub fn on_every_rail(mut self) -> Self {
        self.fills_rails = true;
        self
    }

    pub fn using(mut self, congestion: &'static str) -> Self {
        self.tcp.congestion = Some(congestion);
        self
    }

    pub fn flows(self, flows: usize) -> Self {
        Self { flows, ..self }
    }

    /// The sender and the receiver.
    pub fn hosts(&self) -> [&Host; 2] {
        self.lab.first_hosts()
    }

    /// How the Nth flow connects to `server`, which has the receiver's addresses but for its number.
    pub fn tcp(&self, flow: usize, server: &Host) -> Tcp {
        let mut address = self.addresses[flow % self.addresses.len()];
        if let (IpAddr::V4(address), IpAddr::V4(own)) = (&mut address, server.ip()) {
            let ([a, b, c, _], [.., number]) = (address.octets(), own.octets());
            *address = [a, b, c, number].into();
        }
        Tcp {
            address: Some(address),
            ..self.tcp
        }
    }

    pub fn streams(&self) -> Result<Vec<Stream>> {
        let [from, to] = self.hosts();
        self.streams_between(from, to)
    }

    pub fn streams_between(&self, from: &Host, to: &Host) -> Result<Vec<Stream>> {
        let least = if self.fills_rails {
            self.addresses.len()
        } else {
            1
        };
        let start = |flow| Stream::start_with(from, to, self.tcp(flow, to));
        (0..self.flows.max(least)).map(start).collect()
    }

    /// So many flows to the first address that they cannot have threads of their own.
    pub fn swarm(&self, flows: usize) -> Result<Swarm> {
        let [from, to] = self.hosts();
        Swarm::start(from, to, self.tcp(0, to), flows)
    }

    /// Has messages of `size` bytes echoed, with a `rest` after each.
    pub fn exchange(&self, size: usize, rest: Duration) -> Result<Exchange> {
        let [client, server] = self.hosts();
        Exchange::start_with(client, server, self.tcp(0, server), size, rest)
    }
}
