//! The manual's recipes, word for word, with the programs that they are for.

use std::net::IpAddr;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Fault, Lab, Namespace, Process, State};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::checks::{SLOW, assert_guest_stripes, assert_stripes, ip, leave_out_addresses};
use crate::installed::{Machine, equip, recipe};
use crate::plain_hosts::serve_dhcp;

/// Two nodes, of which only the second runs, and the recipes' router with a network beyond it.
fn with_router() -> Result<Lab> {
    let cluster = Cluster::new(2, 2).plain_host("router", "sw2");
    let lab = cluster.rate(SLOW).build(braid())?;
    let addresses = "address add 10.9.0.254/24 dev eth1\naddress add 10.8.0.1 dev lo";
    ip(lab.host("router"), addresses)?;
    leave_out_addresses(lab.host("n1"))?;
    lab.host("n2").start()?;
    Ok(lab)
}

/// Fails unless the first node has all that a recipe promises, and again once its interface has
/// been deleted.
fn assert_works_and_outlives_a_repair(lab: &Lab, machine: &Machine) -> Result<()> {
    let [a, b] = lab.first_hosts();
    for harm in ["", "link del braid0"] {
        ip(a, harm)?;
        machine.wait_for("ip route get 10.9.0.2", "rto_min lock 8ms")?;
        a.wait_until_reaches([10, 8, 0, 1].into())?;
        lab.wait_until_all_up()?;
        assert_stripes(lab, a, b)?;
    }
    Ok(())
}

#[test]
fn ifupdown_puts_the_interface_into_a_bridge_for_guests() -> Result<()> {
    require!("ping");
    let lab = with_router()?;
    let Some([machine]) = equip(&lab)? else {
        return Ok(());
    };
    let [a, b] = lab.first_hosts();
    let interfaces = recipe("ifupdown, with a bridge for guests")[0];
    machine.write("/etc/network/interfaces", interfaces)?;
    a.start()?;
    machine.run("mkdir /run/network && ifup -a && ifdown -a && ifup -a")?;
    let guest = Namespace::new()?;
    let plug = "ip link add tap100i0 up master vmbr0 type veth peer eth0 netns";
    a.run(&format!("{plug} {}", guest.path().display()))?;
    ip(
        &guest,
        "link set eth0 up\naddress add 10.9.0.50/24 dev eth0",
    )?;
    assert_works_and_outlives_a_repair(&lab, &machine)?;
    assert_guest_stripes(a, &guest, (b, b.ip()))
}

fn start_networkd(machine: &Machine) -> Result<Process> {
    machine.run("systemd-tmpfiles --create --prefix=/run/systemd")?;
    machine.spawn("/lib/systemd/systemd-networkd")
}

fn doctor(machine: &Machine) -> Result<String> {
    let report = machine.0.braid_command("doctor").output()?.stdout;
    Ok(String::from_utf8(report)?)
}

fn assert_doctor_accepts_networkd(machine: &Machine) -> Result<()> {
    let state = "cat /run/systemd/netif/links/$(cat /sys/class/net/braid0/ifindex)";
    machine.wait_for(state, "NETWORK_FILE=")?;
    let report = doctor(machine)?;
    let line = report.lines().find(|line| line.contains(" managers "));
    assert!(line.is_some_and(|it| it.starts_with("ok")), "{report}");
    Ok(())
}

#[test]
fn netplan_configures_an_interface_that_comes_after_networkd_has_started() -> Result<()> {
    require!("ping", "networkctl");
    let lab = with_router()?;
    let Some([machine]) = equip(&lab)? else {
        return Ok(());
    };
    machine.write("/etc/netplan/60-braid.yaml", recipe("netplan")[0])?;
    machine.run("/usr/libexec/netplan/generate")?;
    let _networkd = start_networkd(&machine)?;
    machine.wait_for("cat output", "Enumeration completed")?;
    lab.host("n1").start()?;
    assert_works_and_outlives_a_repair(&lab, &machine)?;
    assert_doctor_accepts_networkd(&machine)
}

#[test]
fn networkd_gets_a_lease_and_the_doctor_finds_it_on_the_twin() -> Result<()> {
    require!("busybox", "networkctl");
    let lab = with_router()?;
    let Some([machine]) = equip(&lab)? else {
        return Ok(());
    };
    let _server = serve_dhcp(lab.host("router"))?;
    for (number, text) in recipe("systemd-networkd").into_iter().enumerate() {
        machine.write(&format!("/etc/systemd/network/1{number}.network"), text)?;
    }
    let node = lab.host("n1");
    node.start()?;
    let networkd = start_networkd(&machine)?;
    machine.wait_for("ip route get 10.9.0.2", "rto_min lock 8ms")?;
    assert_doctor_accepts_networkd(&machine)?;

    drop(networkd);
    machine.write("/etc/systemd/network/99.network", "[Match]\nType=ether\n")?;
    let _networkd = start_networkd(&machine)?;
    lab.wait_until("the doctor to find the twin", || {
        Ok(doctor(&machine)?.contains("networkd configures braid-"))
    })
}

/// What a recipe for the first node is for the second.
fn for_node(number: usize, text: &str) -> String {
    let swaps = [
        ("10.244.1.", "10.244.2."),
        ("10.9.0.11", "10.9.0.12"),
        ("10.9.0.2", "10.9.0.1"),
    ];
    let swap = |text: String, (a, b)| {
        let parts = text.split(a).map(|part| part.replace(b, a));
        Vec::from_iter(parts).join(b)
    };
    let swaps = swaps.into_iter().filter(|_| number == 2);
    swaps.fold(text.into(), swap)
}

/// Does what a container runtime does, and returns the pod with its address.
fn add_pod(machine: &Machine, config: &str) -> Result<(Namespace, IpAddr)> {
    let pod = Namespace::new()?;
    machine.write("/etc/cni/net.d/pods.conf", config)?;
    let plugin = serde_json::from_str::<Value>(config)?["type"].take();
    let result: Value = serde_json::from_str(&machine.run(&format!(
        "CNI_COMMAND=ADD CNI_CONTAINERID=pod CNI_IFNAME=eth0 CNI_PATH=/usr/lib/cni CNI_NETNS={} \
         /usr/lib/cni/{plugin} </etc/cni/net.d/pods.conf",
        pod.path().display()
    ))?)?;
    let net = result["ips"][0]["address"].as_str();
    let (address, _) = (net.and_then(|it| it.split_once('/'))).context("it has no address")?;
    Ok((pod, address.parse()?))
}

/// Fails unless a stream between pods of two nodes is striped, and a cut leaves them in touch.
fn assert_pods_stripe(config: &str, commands: &str) -> Result<()> {
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let Some(machines) = equip::<2>(&lab)? else {
        return Ok(());
    };
    let mut pods = Vec::new();
    for (number, machine) in (1..).zip(&machines) {
        pods.push(add_pod(machine, &for_node(number, config))?);
        machine.run(&format!("set -e\n{}", for_node(number, commands)))?;
    }
    let (from, (to, address)) = (&pods[0].0, &pods[1]);
    assert_guest_stripes(lab.host("n1"), from, (to, *address))?;
    for rail in [1, 2] {
        lab.restore()?;
        lab.wait_until_all_up()?;
        lab.rail("n1", rail).fault(Fault::Cut)?;
        from.run(&format!("ping -c 3 -i 0.01 -w 60 {address}"))?;
    }
    Ok(())
}

#[test]
fn routed_pods_are_striped() -> Result<()> {
    require!("ping");
    let blocks = recipe("Routed pods");
    assert_pods_stripe(blocks[0], blocks[1])
}

#[test]
fn pods_over_vxlan_are_striped() -> Result<()> {
    require!("ping");
    let config = recipe("Routed pods")[0].replacen('{', "{\"mtu\": 1450, ", 1);
    assert_pods_stripe(&config, recipe("Pods over VXLAN")[0])
}

#[test]
fn macvlan_pods_are_striped() -> Result<()> {
    require!("ping");
    assert_pods_stripe(recipe("Pods on the nodes' network")[0], "")
}

const COROSYNC: &str = "
totem {
    version: 2
    cluster_name: lab
}
system {
    sched_rr: no
    move_to_root_cgroup: no
    state_dir: /run
}
logging {
    to_stderr: yes
    to_syslog: no
}
quorum {
    provider: corosync_votequorum
}
nodelist {
    node {
        nodeid: 1
        name: n1
        ring0_addr: 10.9.0.1
    }
    node {
        nodeid: 2
        name: n2
        ring0_addr: 10.9.0.2
    }
}
";

#[test]
fn corosync_loses_neither_a_member_nor_a_message_to_the_cut_of_each_rail() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2).config(recipe("Corosync")[0]);
    let lab = cluster.rate(SLOW).start(braid())?;
    let Some(machines) = equip::<2>(&lab)? else {
        return Ok(());
    };
    let mut daemons = Vec::new();
    for machine in &machines {
        machine.write("/etc/corosync/corosync.conf", COROSYNC)?;
        daemons.push(machine.spawn("corosync -f")?);
    }
    for machine in &machines {
        machine.wait_for("corosync-quorumtool -s | tr -s ' '", "Quorate: Yes")?;
    }
    let (node, machine) = (lab.host("n1"), &machines[0]);
    let setbacks = || {
        let counters = "'srp.(operational_entered|operational_token_lost|mcast_retx)|down_count'";
        machine.run(&format!("corosync-cmapctl -m stats | grep -E {counters}"))
    };
    let before = setbacks()?;
    for rail in [1, 2] {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        node.wait_for_paths("n2", &format!("eth{rail}"), State::Down)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
        let sent = node.status()?.counted("protected");
        node.wait_for_status("more tokens", |it| it.counted("protected") > sent + 2)?;
    }
    assert_eq!(setbacks()?, before);
    Ok(())
}
