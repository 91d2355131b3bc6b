//! Faults and habits of a whole switch.
//!
//! A looped cable is relayed like any other that Open vSwitch may be at the end of:
//!
//! ```text
//! s0-loop-a ── l0a ⇄ l0b ── s0-loop-b
//! ```

use anyhow::{Context, Result, ensure};

use crate::cluster::Owner;
use crate::wiring::{bridge_name, port_prefix, relay_chains};
use crate::{Cluster, Fault, Lab, stdout_of};

impl Lab {
    /// Makes a Linux bridge send each multicast group only to the ports that have reported it. It asks
    /// for reports at once, and then not for an hour.
    pub fn snoop(&self, switch: &str) -> Result<()> {
        let (switches, bridge) = (self.switches(), self.bridge(switch));
        let set = |options| format!("link set dev {bridge} type bridge {options}");
        switches.sysctl(&format!("ipv6.conf.{bridge}.disable_ipv6"), "0")?;
        let lines = [
            format!("address add fe80::1/64 dev {bridge} nodad"),
            set("mcast_snooping 1 mcast_igmp_version 3 mcast_mld_version 2"),
            set("mcast_startup_query_count 1 mcast_query_interval 360000"),
            // The bridge floods for this long after it has become the querier.
            set("mcast_query_response_interval 10"),
            set("mcast_querier 1"),
        ];
        switches.batch("ip", &lines)
    }

    /// Makes or removes a fault for which [`Fault::is_of_switch`] holds.
    pub(crate) fn set_switch_fault(&self, switch: usize, fault: &Fault, on: bool) -> Result<()> {
        match (fault, on) {
            (Fault::Loop, true) => Loop::of(self, switch).plug(),
            (Fault::Loop, false) => Loop::of(self, switch).unplug(),
            (Fault::Netfilter, _) => self.call_netfilter(switch, on),
            _ => unreachable!("a fault of cables"),
        }
    }

    fn call_netfilter(&self, switch: usize, on: bool) -> Result<()> {
        ensure!(
            !self.cluster.has_open_vswitch(),
            "only a Linux bridge shows its frames to netfilter, and this lab has Open vSwitch"
        );
        (self.switches())
            .sysctl("bridge.bridge-nf-filter-vlan-tagged", "1")
            .context("bridges need the module br_netfilter for this: load it with modprobe")?;
        let (bridge, on) = (bridge_name(switch), u8::from(on));
        let options = format!("nf_call_iptables {on} nf_call_ip6tables {on}");
        let line = format!("link set dev {bridge} type bridge {options}");
        self.switches().batch("ip", &[line])
    }
}

struct Loop<'a> {
    lab: &'a Lab,
    switch: usize,
    ports: [String; 2],
    gates: [String; 2],
}

impl<'a> Loop<'a> {
    fn of(lab: &'a Lab, switch: usize) -> Self {
        Self {
            lab,
            switch,
            ports: ["a", "b"].map(|end| format!("{}loop-{end}", port_prefix(switch))),
            gates: ["a", "b"].map(|end| format!("l{switch}{end}")),
        }
    }

    fn plug(&self) -> Result<()> {
        let (cluster, switches) = (&self.lab.cluster, self.lab.switches());
        let cables = cluster.ends_of(Owner::Switch(self.switch));
        let fastest = cables.filter_map(|(it, _)| cluster.cables[it].rate).max();
        let shaper = cluster.loop_shaper(fastest.unwrap_or(Cluster::SPEED));
        let (mtu, bridge) = (cluster.mtu, bridge_name(self.switch));
        let (mut devices, mut shapers) = (Vec::new(), Vec::new());
        for (gate, port) in self.gates.iter().zip(&self.ports) {
            devices.extend([
                format!("link add name {gate} mtu {mtu} up type veth peer name {port} mtu {mtu}"),
                format!("link set dev {port} up"),
            ]);
            shapers.push(format!("qdisc add dev {gate} root {shaper}"));
        }
        switches.batch("ip", &devices)?;
        switches.batch("tc", &shapers)?;
        let chains = relay_chains(&self.gates[0], &self.gates[1]);
        switches.nft(&format!("{} {{\n{chains}}}", self.table()))?;
        if cluster.has_open_vswitch() {
            return self.tell_open_vswitch("add-port");
        }
        let join = |port: &String| format!("link set dev {port} master {bridge}");
        switches.batch("ip", &self.ports.each_ref().map(join))?;
        if cluster.fabric.is_some() {
            let trunk = |port: &String| format!("vlan add dev {port} vid 2-4094");
            switches.batch("bridge", &self.ports.each_ref().map(trunk))?;
        }
        Ok(())
    }

    fn unplug(&self) -> Result<()> {
        let switches = self.lab.switches();
        if self.lab.cluster.has_open_vswitch() {
            self.tell_open_vswitch("del-port")?;
        }
        switches.nft(&format!("delete {}", self.table()))?;
        let remove = |gate: &String| format!("link del dev {gate}");
        switches.batch("ip", &self.gates.each_ref().map(remove))
    }

    fn table(&self) -> String {
        format!("table netdev loop{}", self.switch)
    }

    fn tell_open_vswitch(&self, verb: &str) -> Result<()> {
        let mut command = self.lab.switch_command("ovs-vsctl");
        for port in &self.ports {
            command.args(["--", verb, &bridge_name(self.switch), port]);
        }
        stdout_of(&mut command).map(drop)
    }
}
