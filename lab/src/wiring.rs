//! Turns a cluster's switches and cables into devices and queues.
//!
//! All switches share one namespace. A cable to a Linux bridge is one veth pair. Any other cable is
//! two pairs, joined by a relay in the switches' namespace, which gives faults and delay a place
//! outside the hosts and outside Open vSwitch:
//!
//! ```text
//! direct:   eth1 ── s0-p1
//! relayed:  eth1 ── c0a ⇄ c0b ── s0-p1
//! delayed:  eth1 ── c0a ⇄ tc0a ~ tc0b ⇄ c0b ── s0-p1
//! ```

use std::fmt::Write;

use anyhow::Result;
use braid_maps::Rate;

use crate::cluster::{Cable, Cluster, Owner};
use crate::delay::DelayLine;
use crate::{Capture, Carries, Frame, Host, Namespace};

/// How one end of a cable sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pace {
    /// `None` is as fast as the CPU allows.
    pub rate: Option<Rate>,
    pub is_hung: bool,
}

/// One end of a cable, as built.
pub(crate) struct Plug {
    /// The host that has `device`, or `None` for a switch.
    pub host: Option<usize>,
    /// The NIC or switch port.
    pub device: String,
    /// The device in the switches' namespace where faults meet what this end sends: the other half
    /// of its veth pair, or the port itself on a cable that joins two bridges directly.
    pub gate: String,
    /// The device whose queue limits what this end sends. Open vSwitch cannot have it on its ports:
    /// it clears their queues, and charges what waits in any of them to one small socket buffer.
    shaped: String,
}

impl Plug {
    pub fn is_own_gate(&self) -> bool {
        self.host.is_none() && self.device == self.gate
    }

    /// The `tc` commands that limit what this end sends, or remove an existing limit.
    fn shapers(&self, pace: Pace, cluster: &Cluster) -> Vec<String> {
        let device = &self.shaped;
        let shaper = match (pace.rate, pace.is_hung) {
            (None, false) => return vec![format!("qdisc del dev {device} root")],
            (Some(rate), false) => cluster.shaper(rate, self.host.is_some()),
            (rate, true) => cluster.stopper(rate.unwrap_or(Cluster::SPEED), self.host.is_some()),
        };
        let replace =
            |place: &str, qdisc: &str| format!("qdisc replace dev {device} {place} {qdisc}");
        match self.host.and(cluster.queues.per_rail) {
            Some(count) => {
                let each =
                    (1..=count).map(|queue| replace(&format!("parent 1:{queue:x}"), &shaper));
                [replace("root handle 1:", "mq")]
                    .into_iter()
                    .chain(each)
                    .collect()
            }
            None => vec![replace("root", &shaper)],
        }
    }
}

pub(crate) fn bridge_name(switch: usize) -> String {
    format!("s{switch}")
}

/// What stands before the names of a switch's ports, to tell them from those of other switches.
pub(crate) fn port_prefix(switch: usize) -> String {
    format!("{}-", bridge_name(switch))
}

/// Chains that make each of two devices send what the other receives, once faults have had their
/// turn. They send copies, since an original would still count against its sender's socket buffer.
pub(crate) fn relay_chains(a: &str, b: &str) -> String {
    let chain = |(from, to)| {
        let hook = format!("type filter hook ingress device {from} priority 1");
        format!("chain {from} {{ {hook}; dup to {to} drop; }}\n")
    };
    [(a, b), (b, a)].map(chain).concat()
}

pub(crate) struct Wiring {
    pub namespace: Namespace,
    pub plugs: Vec<[Plug; 2]>,
    delay_lines: Vec<DelayLine>,
}

/// Commands for the switches' namespace, gathered so that one process runs them all.
#[derive(Default)]
struct Script {
    ip: Vec<String>,
    relay_chains: String,
}

impl Script {
    /// Makes a device in the switches' namespace, whose peer is the device of `plug`.
    fn veth(&mut self, name: &str, plug: &Plug, hosts: &[Host], cluster: &Cluster) {
        let (peer, mut both) = (&plug.device, format!("mtu {}", cluster.mtu));
        if let Some(count) = plug.host.and(cluster.queues.per_rail) {
            _ = write!(both, " numtxqueues {count} numrxqueues {count}");
        }
        let add = format!("link add name {name} {both} up type veth peer name {peer} {both}");
        match plug.host.map(|host| hosts[host].path()) {
            Some(path) => self.ip.push(format!("{add} netns {}", path.display())),
            None => self.ip.extend([add, format!("link set dev {peer} up")]),
        }
    }

    fn relay(&mut self, a: &str, b: &str) {
        self.relay_chains += &relay_chains(a, b);
    }

    /// Makes a bridge's port queue copies, as a relay does. The mark tells them from originals.
    fn queue_copies(&mut self, port: &str) {
        let hook = format!("type filter hook egress device \"{port}\" priority -1");
        let copy = format!("meta mark 0 meta mark set 1 dup to \"{port}\" drop");
        let unique = self.relay_chains.len();
        _ = writeln!(
            self.relay_chains,
            "chain port{unique} {{ {hook}; {copy}; }}"
        );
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
        let mut wiring = Self {
            namespace,
            plugs: Vec::new(),
            delay_lines: Vec::new(),
        };
        let mut script = Script::default();
        for cable in 0..cluster.cables.len() {
            wiring.lay(cluster, cable, hosts, &mut script)?;
        }
        if cluster.fabric.is_none() {
            wiring.add_bridges(cluster, &mut script);
        }
        wiring.namespace.batch("ip", &script.ip)?;
        if !script.relay_chains.is_empty() {
            let table = format!("table netdev relays {{\n{}}}", script.relay_chains);
            wiring.namespace.nft(&table)?;
        }

        let mut shaped = Vec::new();
        for (plugs, &Cable { rate, .. }) in wiring.plugs.iter().zip(&cluster.cables) {
            let is_hung = false;
            let ends = plugs.iter().filter(|_| rate.is_some());
            shaped.extend(ends.map(|plug| (plug, Pace { rate, is_hung })));
        }
        wiring.shape(hosts, &shaped, cluster)?;
        wiring.set_offloads(cluster, hosts)?;
        Ok(wiring)
    }

    fn lay(
        &mut self,
        cluster: &Cluster,
        index: usize,
        hosts: &[Host],
        script: &mut Script,
    ) -> Result<()> {
        let cable = &cluster.cables[index];
        let mut plugs = cable.ends.each_ref().map(|end| {
            let (host, device) = match end.owner {
                Owner::Host(host) => (Some(host), end.port.clone()),
                Owner::Switch(switch) => (None, port_prefix(switch) + &end.port),
            };
            Plug {
                host,
                gate: device.clone(),
                shaped: device.clone(),
                device,
            }
        });
        let on_bridge = plugs.iter().position(|plug| plug.host.is_none());
        match on_bridge.filter(|_| cable.delay.is_zero() && !cluster.has_open_vswitch()) {
            Some(side) => {
                let port = plugs[side].device.clone();
                let far = &mut plugs[1 - side];
                script.veth(&port, far, hosts, cluster);
                if far.host.is_some() {
                    far.gate = port;
                }
                let ports = plugs
                    .iter()
                    .filter(|it| it.host.is_none() && cable.rate.is_some());
                ports.for_each(|port| script.queue_copies(&port.device));
            }
            None => {
                let gates = ["a", "b"].map(|side| format!("c{index}{side}"));
                for (side, plug) in plugs.iter_mut().enumerate() {
                    script.veth(&gates[side], plug, hosts, cluster);
                    plug.gate.clone_from(&gates[side]);
                    if plug.host.is_none() {
                        plug.shaped.clone_from(&gates[1 - side]);
                    }
                }
                if cable.delay.is_zero() {
                    script.relay(&gates[0], &gates[1]);
                } else {
                    let taps = gates.each_ref().map(|gate| format!("t{gate}"));
                    let line = DelayLine::new(&self.namespace, &taps, cable.delay)?;
                    self.delay_lines.push(line);
                    script.relay(&gates[0], &taps[0]);
                    script.relay(&gates[1], &taps[1]);
                }
            }
        }
        self.plugs.push(plugs);
        Ok(())
    }

    /// Makes every switch a plain bridge, which passes all tags.
    fn add_bridges(&self, cluster: &Cluster, script: &mut Script) {
        for switch in 0..cluster.switches.len() {
            let bridge = bridge_name(switch);
            let add = format!("link add name {bridge} up type bridge mcast_snooping 0");
            let ends = cluster.ends_of(Owner::Switch(switch));
            let ports = ends.map(|(cable, side)| &self.plugs[cable][side].device);
            script.ip.push(add);
            (script.ip).extend(ports.map(|port| format!("link set dev {port} master {bridge}")));
        }
    }

    /// Sets how these ends send. What waits in their queues stays there.
    pub fn shape(&self, hosts: &[Host], paces: &[(&Plug, Pace)], cluster: &Cluster) -> Result<()> {
        for place in (0..hosts.len()).map(Some).chain([None]) {
            let here = paces.iter().filter(|(plug, _)| plug.host == place);
            let lines = here.flat_map(|&(plug, pace)| plug.shapers(pace, cluster));
            let namespace = place.map_or(&self.namespace, |host| &hosts[host]);
            namespace.batch("tc", &lines.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// A shaper notices a new rate only at its next frame, so this sends one that goes nowhere.
    pub fn wake(&self, hosts: &[Host], plug: &Plug) -> Result<()> {
        /// Ethernet's configuration test, which switches also send to themselves.
        const LOOPBACK: u16 = 0x9000;
        let namespace = plug.host.map_or(&self.namespace, |host| &hosts[host]);
        let own = namespace.mac(&plug.shaped)?;
        // A port that is down takes no frame, and has lost its queue.
        _ = Capture::incoming(namespace, &plug.shaped)?.send(&Frame {
            destination: own,
            source: own,
            vlan: None,
            ethertype: LOOPBACK,
            payload: vec![0; 46],
        });
        Ok(())
    }

    fn set_offloads(&self, cluster: &Cluster, hosts: &[Host]) -> Result<()> {
        const NO_BURSTS: &str = "tso off tx-udp-segmentation off";
        let carries_frames = cluster.carries() == Carries::Frames;
        let cables = self.plugs.iter().zip(&cluster.cables);
        for (plug, rate) in cables.flat_map(|(plugs, it)| plugs.iter().map(|plug| (plug, it.rate)))
        {
            let (Some(host), Plug { device, gate, .. }) = (plug.host, plug) else {
                continue;
            };
            let host = &hosts[host];
            if cluster.has_open_vswitch() {
                // It forwards a frame's bytes alone, so they must be complete.
                host.run(&format!("ethtool -K {device} tx off"))?;
            }
            if !carries_frames {
                continue;
            }
            // What the shaper has not cut up, the stack does as it leaves the queue.
            host.run(&format!("ethtool -K {device} {NO_BURSTS} gro on"))?;
            // A veth merges only what comes from a peer that cannot send bursts.
            (self.namespace).run(&format!("ethtool -K {gate} {NO_BURSTS}"))?;
            if let Some(wait) = rate.and_then(|rate| cluster.moderation(rate)) {
                host.set_attribute(device, "gro_flush_timeout", &wait.as_nanos().to_string())?;
            }
        }
        Ok(())
    }
}
