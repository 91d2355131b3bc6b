//! What operators run on a bond, as Debian has it, on the interface.

use std::net::IpAddr;

use anyhow::Result;
use braid_lab::{Capture, Cluster, Fault, Lab, Process, Tcp};
use braid_tests::{assert_in_guest, braid, require};

use crate::checks::{
    MEGABYTE, SLOW, assert_guest_stripes, assert_streams, ip, leave_out_addresses,
};
use crate::installed::{Machine, equip};
use crate::plain_hosts::serve_dhcp;

const VIRTUAL: &str = "10.9.0.200";

/// Two nodes and a plain host on two linked switches.
fn start() -> Result<Lab> {
    let cluster = Cluster::linked_switches(2, 2).plain_host("h1", "sw2");
    cluster.rate(SLOW).start(braid())
}

/// Starts the lab and names its first machines, or skips the test if the programs are missing.
macro_rules! equipped {
    ($lab:ident, $machines:pat) => {
        let $lab = start()?;
        let Some($machines) = equip(&$lab)? else {
            return Ok(());
        };
    };
}

/// Starts keepalived for the virtual address, and HAProxy on it, which answers with the node's name.
fn balance(machine: &Machine, priority: u8, options: &str) -> Result<[Process; 2]> {
    let instance = format!(
        "global_defs {{\n vrrp_version 3\n}}
         vrrp_instance lab {{
             interface braid0
             virtual_router_id 9
             priority {priority}
             advert_int 0.5
             {options}
             virtual_ipaddress {{\n {VIRTUAL}/32\n }}
         }}\n"
    );
    machine.write("keepalived.conf", &instance)?;
    let frontend = format!(
        "frontend lab
             mode http
             timeout client 9s
             bind {VIRTUAL}:80 transparent
             http-request return status 200 content-type text/plain string {}\n",
        machine.0.name()
    );
    machine.write("haproxy.cfg", &frontend)?;
    Ok([
        machine.spawn("keepalived --dont-fork --log-console --vrrp -f $PWD/keepalived.conf")?,
        machine.spawn("haproxy -db -f haproxy.cfg")?,
    ])
}

fn assert_floats(options: &str) -> Result<()> {
    equipped!(lab, [first, second, client]);
    let [a, b, _] = lab.first_hosts();
    let ask = format!("timeout 1 busybox wget -qO- http://{VIRTUAL}");
    let _first = balance(&first, 200, options)?;
    client.wait_for(&ask, "n1")?;
    let _second = balance(&second, 100, options)?;
    second.wait_for("cat output", "Entering BACKUP STATE")?;
    assert_guest_stripes(b, b, (a, VIRTUAL.parse()?))?;
    for rail in [1, 2] {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        client.wait_for(&ask, "n1")?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    assert!(!second.output().contains("MASTER"), "{}", second.output());

    lab.cables_of("n1").fault(Fault::CarrierLoss)?;
    first.wait_for("cat output", "Entering FAULT STATE")?;
    client.wait_for(&ask, "n2")?;
    lab.restore()?;
    client.wait_for(&ask, "n1")?;
    second.wait_for(&format!("ip address | grep -c {VIRTUAL} || true"), "0")?;
    b.wait_until_reaches(VIRTUAL.parse()?)
}

#[test]
fn keepalived_moves_haproxys_address_only_when_all_rails_fail() -> Result<()> {
    require!("busybox", "ping");
    assert_floats("")
}

#[test]
fn keepalived_moves_a_virtual_mac_only_when_all_rails_fail() -> Result<()> {
    require!("busybox", "ping");
    assert_floats("use_vmac")
}

#[test]
#[ignore = "needs IPVS: `cargo xtask vm` runs it"]
fn ipvs_routes_directly_to_a_peer_that_keeps_quiet_about_the_address() -> Result<()> {
    require!();
    assert_in_guest();
    equipped!(lab, [director]);
    let [_, server, client] = lab.first_hosts();
    server.sysctl("ipv4.conf.all.arp_ignore", "1")?;
    server.sysctl("ipv4.conf.all.arp_announce", "2")?;
    ip(server, &format!("address add {VIRTUAL}/32 dev lo"))?;
    // The director's own /usr lacks the modules.
    server.run("modprobe ip_vs_rr")?;
    director.run(&format!(
        "set -e; ip address add {VIRTUAL}/32 dev braid0
         ipvsadm -A -t {VIRTUAL}:80 -s rr; ipvsadm -a -t {VIRTUAL}:80 -r 10.9.0.2 -g"
    ))?;
    let service = Tcp {
        port: 80,
        ..Tcp::to(VIRTUAL.parse()?)
    };
    assert_streams(client, server, service)?;
    director.wait_for("ipvsadm -Lnc", "10.9.0.2:80")
}

#[test]
fn dhclient_takes_and_gives_back_a_lease() -> Result<()> {
    require!("busybox", "ping");
    equipped!(lab, [machine]);
    let [node, peer, host] = lab.first_hosts();
    let _server = serve_dhcp(host)?;
    leave_out_addresses(node)?;
    node.braid("reload")?;
    let _client = machine.spawn("dhclient -d -pf /run/lease.pid -lf /run/leases braid0")?;
    machine.wait_for("ip route get 10.9.0.2", "rto_min lock 8ms")?;
    let leased = machine.run("hostname -I")?;
    peer.wait_until_reaches(leased.trim().parse::<IpAddr>()?)?;
    machine.run("dhclient -r -pf /run/lease.pid -lf /run/leases braid0")?;
    machine.wait_for("ip -4 route | wc -l", "0")
}

fn start_avahi(machine: &Machine, name: &str) -> Result<Process> {
    let config = format!("[server]\nhost-name={name}\nenable-dbus=no\n");
    machine.write("/etc/avahi/avahi-daemon.conf", &config)?;
    machine.run("id avahi || useradd --system --user-group avahi")?;
    let daemon = machine.spawn("avahi-daemon --no-chroot --no-rlimits")?;
    machine.wait_for("cat output", "Server startup complete")?;
    Ok(daemon)
}

#[test]
fn avahi_sees_a_conflict_with_a_namesake_and_none_with_itself() -> Result<()> {
    require!("useradd");
    equipped!(lab, [first, second]);
    let _first = start_avahi(&first, "lab")?;
    assert!(
        first.output().contains("Host name is lab.local"),
        "{}",
        first.output()
    );
    assert!(!first.output().contains("braid-"), "{}", first.output());
    let _second = start_avahi(&second, "lab")?;
    second.wait_for("cat output", "Host name is lab-2.local")
}

#[test]
fn chrony_measures_a_peer_with_the_kernels_time_stamps() -> Result<()> {
    const CHRONYD: &str = "chronyd -d -x -u root 'cmdport 0'";
    require!();
    equipped!(lab, [client, server]);
    let _server = server.spawn(&format!("{CHRONYD} 'local stratum 1' 'allow 10.9.0.0/24'"))?;
    let source = "'server 10.9.0.2 minpoll -3 maxpoll -3 xleave'";
    let _client = client.spawn(&format!("{CHRONYD} {source}"))?;
    client.wait_for("chronyc -n sources", "^* 10.9.0.2")?;
    client.wait_for("chronyc -n ntpdata", "TX timestamping : Kernel")
}

#[test]
fn ptp_and_lldp_work_on_the_rails() -> Result<()> {
    const PTP4L: &str = "ptp4l -2 -i eth1 -S -m -q --free_running=1 --freq_est_interval=0 \
        --logAnnounceInterval=-2 --logSyncInterval=-3 --logMinDelayReqInterval=-3 \
        --summary_interval=-3 --tx_timestamp_timeout=1000";
    require!("lldpd");
    let lab = Cluster::back_to_back(2).rate(SLOW).start(braid())?;
    let Some(machines) = equip::<2>(&lab)? else {
        return Ok(());
    };
    let mut daemons = Vec::new();
    for (machine, role) in machines.iter().zip(["-s", "--priority1=1"]) {
        let name = machine.0.name();
        let config = format!("configure system hostname {name}\nconfigure lldp tx-interval 1\n");
        machine.write("/etc/lldpd.conf", &config)?;
        daemons.push(machine.spawn("lldpd -d -I '*,!braid*'")?);
        daemons.push(machine.spawn(&format!("{PTP4L} {role}"))?);
    }
    machines[0].wait_for("cat output", "master offset")?;
    let neighbours = "echo $(lldpctl -f keyvalue | grep chassis.name) .";
    let wanted = "lldp.eth1.chassis.name=n2 lldp.eth2.chassis.name=n2 .";
    machines[0].wait_for(neighbours, wanted)?;
    assert_eq!(machines[0].run(neighbours)?.trim(), wanted);
    Ok(())
}

fn exported(machine: &Machine, name: &str) -> Result<f64> {
    let series = format!("node_network_{name}{{device=\"braid0\"}} ");
    let scrape = "busybox wget -qO- http://127.0.0.1:9100/metrics";
    machine.wait_for(scrape, &series)?;
    let page = machine.run(scrape)?;
    let value = page.lines().find_map(|line| line.strip_prefix(&series));
    Ok(value.unwrap_or_default().parse()?)
}

#[test]
fn node_exporter_and_tcpdump_see_both_directions() -> Result<()> {
    require!("busybox", "ping");
    equipped!(lab, [machine]);
    let [a, b] = lab.first_hosts();
    let _exporter = machine.spawn(
        "prometheus-node-exporter --web.listen-address=127.0.0.1:9100 \
         --collector.disable-defaults --collector.netdev --collector.netclass",
    )?;
    // Alert rules watch these, and probes and hidden gaps must not show in them.
    let failures = || {
        let names = [
            "transmit_drop",
            "receive_drop",
            "transmit_errs",
            "receive_errs",
        ];
        let counts = names.map(|name| exported(&machine, &format!("{name}_total")));
        counts.into_iter().sum::<Result<f64>>()
    };
    // A peer announces its MAC by reverse ARP, which counts as dropped unless somebody takes it.
    let _announcements = Capture::as_protocol(a, "braid0", 0x8035)?;
    let before = failures()?;
    assert_streams(a, b, Tcp::default())?;
    assert_streams(b, a, Tcp::default())?;
    assert_eq!(failures()?, before);
    for name in ["transmit_bytes_total", "receive_bytes_total"] {
        assert!(exported(&machine, name)? > MEGABYTE as f64, "{name}");
    }
    assert_eq!(exported(&machine, "up")?, 1.0);

    let _tcpdump = machine.spawn("tcpdump -Z root --immediate-mode -lni braid0 icmp")?;
    machine.wait_for("cat output", "listening on braid0")?;
    a.wait_for_pings(b.ip(), 1, "")?;
    machine.wait_for("cat output", "10.9.0.1 > 10.9.0.2: ICMP echo request")?;
    machine.wait_for("cat output", "10.9.0.2 > 10.9.0.1: ICMP echo reply")
}
