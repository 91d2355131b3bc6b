//! The ways of joining two hosts that are compared.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Exchange, Host, Lab, Stream, Tcp};

use crate::runner::Case;

pub const CONGESTION_CONTROLS: [&str; 2] = ["cubic", "bbr"];

/// A cluster of its own, so that no baseline pays for Braid's programs, and a way across it.
pub struct Contender {
    pub lab: Lab,
    /// The addresses of the receiver, which flows take in turn.
    pub addresses: Vec<IpAddr>,
    tcp: Tcp,
    flows: usize,
}

impl Contender {
    /// One flow to the second host's usual address.
    pub fn new(lab: Lab) -> Self {
        Self {
            addresses: vec![lab.hosts()[1].ip()],
            lab,
            tcp: Tcp::default(),
            flows: 1,
        }
    }

    pub fn braid(case: &Case, cluster: &Cluster) -> Result<Self> {
        cluster.clone().start(case.braid()).map(Self::new)
    }

    pub fn without_hints(case: &Case, cluster: &Cluster) -> Result<Self> {
        Self::braid(case, &cluster.clone().config("hints = false"))
    }

    /// Plain TCP: the first flow on the first rail, the second on the second, and so on.
    pub fn plain(case: &Case, cluster: &Cluster) -> Result<Self> {
        let mut this = Self::new(cluster.clone().build(case.braid())?);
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
        this.addresses.truncate(1);
        this.tcp.mptcp = true;
        Ok(this)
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

    fn tcp(&self, flow: usize) -> Tcp {
        let address = Some(self.addresses[flow % self.addresses.len()]);
        Tcp {
            address,
            ..self.tcp
        }
    }

    pub fn streams(&self) -> Result<Vec<Stream>> {
        let [from, to] = self.hosts();
        let start = |flow| Stream::start_with(from, to, self.tcp(flow));
        (0..self.flows).map(start).collect()
    }

    /// Has messages of `size` bytes echoed, with a `rest` after each.
    pub fn exchange(&self, size: usize, rest: Duration) -> Result<Exchange> {
        let [client, server] = self.hosts();
        Exchange::start_with(client, server, self.tcp(0), size, rest)
    }
}
