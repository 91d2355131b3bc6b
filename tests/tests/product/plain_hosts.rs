//! Machines without Braid: hosts, gateways, DHCP servers and bridged guests.

use std::fs;
use std::net::IpAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use braid_lab::{
    Cluster, Datagrams, Fault, Host, Lab, Namespace, Process, State, Stream, Tcp, wait_until,
};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW, assert_streams, assert_stripes, device};

fn serve_dhcp(server: &Host) -> Result<Process> {
    let [config, leases, pid] = ["udhcpd.conf", "leases", "pid"].map(|name| server.file(name));
    fs::write(&leases, "")?;
    let files = format!("lease_file {}\npidfile {}", leases.display(), pid.display());
    fs::write(
        &config,
        format!("interface eth1\nstart 10.9.0.100\nend 10.9.0.199\n{files}\n"),
    )?;
    let mut command = server.command("busybox");
    command
        .args(["udhcpd", "-f", "-a", "1"])
        .arg(config)
        .stderr(Stdio::null());
    Process::spawn(command)
}

/// Fails unless the device is granted a lease, which it leaves unused.
fn get_lease(client: &Namespace, device: &str) -> Result<()> {
    let udhcpc = format!("busybox udhcpc -f -q -n -t 3 -T 1 -s /bin/true -i {device}");
    // The client gives up on a slow answer to its request.
    wait_until("a lease", || Ok(client.run(&udhcpc).is_ok()))
}

/// What the host's ARP cache says of an address.
fn neighbour(host: &Host, address: IpAddr) -> Result<String> {
    host.run(&format!("ip neighbour show {address}"))
}

#[test]
fn a_plain_host_a_gateway_and_dhcp_work_through_the_cut_of_either_rail() -> Result<()> {
    require!("busybox");
    let cluster = Cluster::linked_switches(1, 2)
        .plain_host("h1", "sw2")
        .plain_host("gateway", "sw1");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [node, host, gateway] = lab.first_hosts();
    let _server = serve_dhcp(gateway)?;
    let beyond: IpAddr = "10.8.0.1".parse()?;
    gateway.run(&format!("ip address add {beyond} dev lo"))?;
    node.run(&format!("ip route add default via {}", gateway.ip()))?;
    let streams = [
        Stream::start(host, node)?,
        Stream::start_with(node, gateway, Tcp::to(beyond))?,
    ];
    for rail in [1, 2, 1] {
        lab.restore()?;
        lab.rail("n1", rail).fault(Fault::Cut)?;
        get_lease(node, "braid0")?;
        streams
            .iter()
            .try_for_each(|stream| stream.wait_for_more(MEGABYTE))?;
    }
    streams
        .into_iter()
        .try_for_each(|stream| stream.finish().map(drop))
}

#[test]
fn a_plain_host_sees_no_duplicate_while_rails_fail_and_return() -> Result<()> {
    require!("ping");
    let lab = Cluster::one_switch(2, 2)
        .plain_host("h1", "sw1")
        .rate(SLOW)
        .start(braid())?;
    let [node, _, host] = lab.first_hosts();
    node.wait_until_reaches(host.ip())?;
    let period = Duration::from_millis(2);
    let start = |to: IpAddr| Datagrams::start_with(node, host, (to, 0).into(), 64, period);
    let flows = [start(host.ip())?, start([10, 9, 0, 255].into())?];
    for (rail, fault) in [
        (1, Fault::Cut),
        (2, Fault::CarrierLoss),
        (1, Fault::DropOutbound),
    ] {
        lab.rail("n1", rail).fault(fault)?;
        node.wait_for_paths("n2", &format!("eth{rail}"), State::Down)?;
        flows.iter().try_for_each(|flow| flow.wait_for_more(300))?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    for flow in flows {
        assert_eq!(flow.finish()?.doubled, 0, "{}", node.report());
    }
    Ok(())
}

#[test]
fn a_peer_that_has_run_down_is_a_plain_host_until_it_returns() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    assert_stripes(&lab, a, b)?;

    b.braid("down")?;
    b.wait_for_exit()?;
    a.wait_for_status("the peer to be gone", |status| status.peers.is_empty())?;
    assert!(!a.run("ip route")?.contains("rto_min"));
    b.run("ip address add 10.9.0.2/24 dev eth2")?;
    b.wait_until_reaches(a.ip())?;
    assert_streams(a, b, Tcp::default())?;

    b.run("ip address del 10.9.0.2/24 dev eth2")?;
    b.start()?;
    lab.wait_until_all_up()?;
    assert_stripes(&lab, a, b)
}

#[test]
fn a_floating_address_is_followed_by_peers_and_plain_hosts() -> Result<()> {
    require!("ping");
    let cluster = Cluster::new(3, 2).plain_host("h1", "sw2").ipv6();
    let lab = cluster.rate(SLOW).start(braid())?;
    let [a, b, peer, host] = lab.first_hosts();
    let floating: [IpAddr; 2] = ["10.9.0.200".parse()?, "fd09::200".parse()?];
    // A cache that timed out would find the new owner without any help.
    for (client, family) in [peer, host]
        .into_iter()
        .flat_map(|c| [(c, "ipv4"), (c, "ipv6")])
    {
        let device = device(client);
        client.sysctl(
            &format!("{family}.neigh.{device}.base_reachable_time_ms"),
            "3600000",
        )?;
    }
    for owner in [a, b] {
        let change = |verb| {
            let nets = ["10.9.0.200/24 dev braid0", "fd09::200/64 dev braid0 nodad"];
            owner.batch("ip", &nets.map(|net| format!("address {verb} {net}")))
        };
        change("add")?;
        for address in floating {
            peer.wait_until_reaches(address)?;
            host.wait_until_reaches(address)?;
        }
        change("del")?;
    }
    Ok(())
}

/// Puts a bridge on the node's interface, as a hypervisor does, and returns a guest of it.
fn bridge_a_guest(node: &Host, mac: &str) -> Result<Namespace> {
    let guest = Namespace::new()?;
    let (path, own) = (guest.path(), node.mac("braid0")?);
    node.batch(
        "ip",
        &[
            format!("link add br0 address {own} up type bridge"),
            format!(
                "link add guest up master br0 type veth peer eth0 address {mac} netns {}",
                path.display()
            ),
            "link set braid0 master br0".into(),
            format!("address add {}/24 dev br0", node.ip()),
            format!("address del {}/24 dev braid0", node.ip()),
        ],
    )?;
    guest.run("ip link set eth0 up")?;
    Ok(guest)
}

fn assert_reached_as(lab: &Lab, address: IpAddr, mac: &str) -> Result<()> {
    for host in &lab.hosts()[1..] {
        host.wait_until_reaches(address)?;
        assert!(neighbour(host, address)?.contains(mac));
        assert_eq!(host.ping(address, "-c 10")?.duplicates, 0);
    }
    Ok(())
}

#[test]
fn bridged_guests_get_leases_keep_their_macs_and_outlive_a_cut() -> Result<()> {
    require!("busybox", "ping");
    const MAC: &str = "52:54:00:12:34:56";
    let lab = Cluster::new(2, 2)
        .plain_host("h1", "sw2")
        .rate(SLOW)
        .start(braid())?;
    let [node, peer, host] = lab.first_hosts();
    let _server = serve_dhcp(host)?;
    let guest = bridge_a_guest(node, MAC)?;
    get_lease(&guest, "eth0")?;
    let address: IpAddr = "10.9.0.50".parse()?;
    guest.run(&format!("ip address add {address}/24 dev eth0"))?;
    assert_reached_as(&lab, address, MAC)?;
    assert_stripes(&lab, node, peer)?;

    for rail in [1, 2] {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        peer.wait_until_reaches(address)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    assert_reached_as(&lab, address, MAC)
}
