//! Turns a cluster's switches and cables into bridges, veths and queues.
//!
//! All switches share one namespace. A cable is a veth pair where that is enough. A cable between
//! two hosts runs through a hub in the switches' namespace, so that faults have a place outside the
//! hosts, and a delayed cable runs through a delay line.

use std::time::Duration;

use anyhow::Result;
use braid_maps::Rate;

use crate::cluster::{Cluster, Owner};
use crate::delay::DelayLine;
use crate::{Host, Namespace};

/// The longest burst, counted as queues count it: with the headers of all its segments.
const LONGEST_BURST: u64 = 72_000;

/// One end of a cable, as built.
pub(crate) struct Plug {
    /// The host that has `device`, or `None` for a switch.
    pub host: Option<usize>,
    /// The device that sends into the cable.
    pub device: String,
    /// The device in the switches' namespace that is nearest to this end: the switch's own port, or
    /// the other half of the host's veth.
    pub gate: String,
}

pub(crate) struct Wiring {
    pub namespace: Namespace,
    pub plugs: Vec<[Plug; 2]>,
    _delay_lines: Vec<DelayLine>,
}

pub(crate) fn bridge_name(switch: usize) -> String {
    format!("s{switch}")
}

/// The `ip` commands for the switches' namespace, in order.
struct Script<'a> {
    lines: Vec<String>,
    hosts: &'a [Host],
    mtu: u32,
}

impl Script<'_> {
    fn bridge(&mut self, name: &str) {
        self.lines.push(format!(
            "link add name {name} up type bridge mcast_snooping 0"
        ));
    }

    fn veth(&mut self, name: &str, peer: &str, peer_host: Option<usize>) {
        let mtu = self.mtu;
        let place = peer_host.map_or_else(String::new, |host| {
            format!("netns {}", self.hosts[host].path().display())
        });
        self.lines.push(format!(
            "link add name {name} mtu {mtu} type veth peer name {peer} mtu {mtu} {place}"
        ));
    }

    fn attach(&mut self, port: &str, bridge: &str) {
        let mtu = self.mtu;
        let line = format!("link set dev {port} mtu {mtu} master {bridge} up");
        self.lines.push(line);
    }

    /// Joins two devices so that each sends whatever the other receives.
    fn hub(&mut self, ports: [&str; 2]) {
        let name = format!("h{}", ports[0]);
        self.bridge(&name);
        for port in ports {
            self.attach(port, &name);
            let line = format!("link set dev {port} type bridge_slave learning off");
            self.lines.push(line);
        }
    }
}

impl Wiring {
    pub fn build(cluster: &Cluster, hosts: &[Host]) -> Result<Self> {
        let namespace = Namespace::new()?;
        // Switches send nothing of their own, and pass frames without showing them to netfilter,
        // whose settings exist only where br_netfilter does.
        namespace.sysctl("ipv6.conf.default.disable_ipv6", "1")?;
        for family in ["arp", "ip", "ip6"] {
            _ = namespace.sysctl(&format!("bridge.bridge-nf-call-{family}tables"), "0");
        }

        let mut script = Script {
            lines: Vec::new(),
            hosts,
            mtu: cluster.mtu,
        };
        (0..cluster.switches.len()).for_each(|switch| script.bridge(&bridge_name(switch)));
        let mut plugs = Vec::new();
        let mut delay_lines = Vec::new();
        for (index, cable) in cluster.cables.iter().enumerate() {
            let pair = plug(cluster, index);
            let inner = ["a", "b"].map(|side| format!("c{index}{side}"));
            if is_direct(cluster, index) {
                let [near, far] = &pair;
                let (near, far) = if near.host.is_some() {
                    (far, near)
                } else {
                    (near, far)
                };
                script.veth(&near.device, &far.device, far.host);
            } else {
                for (plug, inner) in pair.iter().zip(&inner) {
                    script.veth(inner, &plug.device, plug.host);
                }
                if cable.delay.is_zero() {
                    script.hub([&inner[0], &inner[1]]);
                } else {
                    let taps = inner.each_ref().map(|inner| format!("t{inner}"));
                    delay_lines.push(DelayLine::new(&namespace, &taps, cable.delay)?);
                    for (inner, tap) in inner.iter().zip(&taps) {
                        script.hub([inner, tap]);
                    }
                }
            }
            for (end, plug) in cable.ends.iter().zip(&pair) {
                if let Owner::Switch(switch) = end.owner {
                    script.attach(&plug.device, &bridge_name(switch));
                }
            }
            plugs.push(pair);
        }
        namespace.batch("ip", &script.lines)?;

        let wiring = Self {
            namespace,
            plugs,
            _delay_lines: delay_lines,
        };
        let rates = cluster.cables.iter().map(|cable| cable.rate).enumerate();
        let shaped: Vec<_> = rates.filter(|(_, rate)| rate.is_some()).collect();
        wiring.shape(hosts, &shaped, cluster.mtu)?;
        if cluster.real_frames {
            wiring.use_real_frames(hosts)?;
        }
        Ok(wiring)
    }

    /// Sets the rates of cables in both directions. `None` removes an existing limit.
    pub fn shape(&self, hosts: &[Host], rates: &[(usize, Option<Rate>)], mtu: u32) -> Result<()> {
        for place in (0..hosts.len()).map(Some).chain([None]) {
            let lines = rates.iter().flat_map(|&(cable, rate)| {
                let here = self.plugs[cable].iter().filter(|plug| plug.host == place);
                here.map(move |plug| shaper(plug, rate, mtu))
            });
            let namespace = place.map_or(&self.namespace, |host| &hosts[host]);
            namespace.batch("tc", &lines.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn use_real_frames(&self, hosts: &[Host]) -> Result<()> {
        let offloads_off = "tso off tx-udp-segmentation off";
        for plug in self.plugs.iter().flatten() {
            if let Some(host) = plug.host {
                hosts[host].run(&format!("ethtool -K {} {offloads_off} gro on", plug.device))?;
                // A veth merges only what comes from a peer that cannot send bursts.
                let line = format!("ethtool -K {} {offloads_off}", plug.gate);
                self.namespace.run(&line)?;
            }
        }
        Ok(())
    }
}

/// Whether one veth pair makes the cable.
fn is_direct(cluster: &Cluster, cable: usize) -> bool {
    let cable = &cluster.cables[cable];
    let mut owners = cable.ends.iter().map(|end| end.owner);
    cable.delay.is_zero() && owners.any(|owner| matches!(owner, Owner::Switch(_)))
}

fn plug(cluster: &Cluster, cable: usize) -> [Plug; 2] {
    let ends = &cluster.cables[cable].ends;
    let devices = ends.each_ref().map(|end| match end.owner {
        Owner::Host(_) => end.port.clone(),
        Owner::Switch(switch) => format!("{}-{}", bridge_name(switch), end.port),
    });
    [0, 1].map(|side| {
        let (host, gate) = match ends[side].owner {
            Owner::Switch(_) => (None, devices[side].clone()),
            Owner::Host(host) if is_direct(cluster, cable) => {
                (Some(host), devices[1 - side].clone())
            }
            Owner::Host(host) => (Some(host), format!("c{cable}{}", ["a", "b"][side])),
        };
        let device = devices[side].clone();
        Plug { host, device, gate }
    })
}

/// The `tc` command that gives a device its rate.
fn shaper(plug: &Plug, rate: Option<Rate>, mtu: u32) -> String {
    let device = &plug.device;
    let Some(rate) = rate else {
        return format!("qdisc del dev {device} root");
    };
    let bytes_in = |ms| (rate.bps() as f64 / 8.0 * Duration::from_millis(ms).as_secs_f64()) as u64;
    let frame = u64::from(mtu) + 18;
    // The bucket must cover a late timer, and tbf cuts up any burst that is larger than it. On slow
    // links TCP sends short bursts, and a bucket for the longest would hide the rate for too long.
    let bucket = bytes_in(1)
        .max(bytes_in(10).min(LONGEST_BURST))
        .max(2 * frame);
    // A host queues as much as Linux does for a NIC, so TCP's own limits act before it drops.
    let queue = match plug.host {
        Some(_) => bytes_in(50).max(1000 * frame),
        None => bytes_in(20).max(32 * frame),
    };
    let limit = (bucket + queue).min(u32::MAX.into());
    let bps = rate.bps();
    format!("qdisc replace dev {device} root tbf rate {bps}bit burst {bucket} limit {limit}")
}
