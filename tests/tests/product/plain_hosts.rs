//! Machines without Braid: hosts, gateways, DHCP servers and bridged guests.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use braid_lab::{
    Capture, Cluster, Datagrams, Fault, Host, Lab, Namespace, Process, State, Stream, Tcp,
    wait_until,
};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::checks::{MEGABYTE, SLOW, assert_streams, assert_stripes, device};

pub fn serve_dhcp(server: &Host) -> Result<Process> {
    let [config, leases, pid] = ["udhcpd.conf", "leases", "pid"].map(|name| server.file(name));
    fs::write(&leases, "")?;
    let subnet = "option subnet 255.255.255.0";
    let files = format!("lease_file {}\npidfile {}", leases.display(), pid.display());
    fs::write(
        &config,
        format!("interface eth1\nstart 10.9.0.100\nend 10.9.0.199\n{subnet}\n{files}\n"),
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

/// The number of the rail that carries what the node sends to a plain host, if one carries it all.
fn speaker(node: &Host, flow: &Datagrams) -> Result<Option<usize>> {
    let sent = || -> Result<Vec<_>> {
        let rails = node.status()?.rails.into_iter();
        Ok(rails.map(|rail| rail.more["tx_bytes"].as_u64()).collect())
    };
    let before = sent()?;
    flow.wait_for_more(20)?;
    let grown = (1..).zip(before.iter().zip(sent()?));
    let grown: Vec<_> = grown.filter(|(_, (old, new))| *old != new).collect();
    Ok((grown.len() == 1).then(|| grown[0].0))
}

fn wait_for_speaker(node: &Host, flow: &Datagrams) -> Result<usize> {
    braid_lab::wait_for("one rail to speak", || speaker(node, flow))
}

#[test]
fn a_node_without_peers_follows_every_kind_of_silent_fault_of_its_speaker() -> Result<()> {
    require!();
    let cluster = Cluster::one_switch(1, 2).plain_host("h1", "sw1");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [node, host] = lab.first_hosts();
    let flows = [Datagrams::start(node, host)?, Datagrams::start(host, node)?];
    wait_for_speaker(node, &flows[0])?;

    // Under traffic, five beacons come within the time between two idle ones.
    let capture = Capture::incoming(node, "eth1")?;
    let stamp = |frame: &braid_lab::Frame| {
        let is_beacon = frame.ethertype == 0x88b6 && frame.payload[1] == 4;
        is_beacon.then(|| u64::from_le_bytes(*frame.payload[10..].first_chunk().unwrap()))
    };
    let mut stamps = Vec::new();
    capture.take_until(|frame| {
        stamps.extend(stamp(frame));
        matches!(stamps[..], [.., first, _, _, _, last] if last - first < 100_000_000)
    })?;

    for fault in [
        Fault::Cut,
        Fault::DropInbound,
        Fault::DropOutbound,
        Fault::Hang,
    ] {
        let rail = wait_for_speaker(node, &flows[0])?;
        lab.rail("n1", rail).fault(fault)?;
        flows.iter().try_for_each(|flow| flow.wait_for_more(300))?;
        lab.restore()?;
    }
    flows.iter().try_for_each(|flow| flow.check())
}

#[test]
fn plain_hosts_leave_a_lossy_rail_even_without_a_peer_or_a_gateway() -> Result<()> {
    require!();
    let cluster = Cluster::one_switch(1, 2).plain_host("h1", "sw1");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [node, host] = lab.first_hosts();
    let flow = Datagrams::start(node, host)?;
    let lossy = wait_for_speaker(node, &flow)?;
    lab.rail("n1", lossy).fault(Fault::Loss(10.0))?;
    lab.wait_until("the sound rail to speak", || {
        Ok(speaker(node, &flow)? == Some(3 - lossy))
    })?;
    let clean = Datagrams::start(host, node)?;
    clean.wait_for_more(500)?;
    assert!(clean.finish()?.lost < 10);
    Ok(())
}

/// Waits until the node has these gateways, each with this state and these states on its rails.
fn wait_for_gateways(node: &Host, addresses: &[IpAddr], states: [&str; 3]) -> Result<()> {
    let is_as_wanted = |(gateway, address): (&Value, &IpAddr)| {
        let found = [gateway, &gateway["paths"][0], &gateway["paths"][1]];
        gateway["address"] == address.to_string() && found.map(|it| &it["state"]) == states
    };
    let status = node.wait_for_status(&format!("gateways that are {states:?}"), |status| {
        (status.more["gateways"].as_array()).is_some_and(|all| {
            all.len() == addresses.len() && all.iter().zip(addresses).all(is_as_wanted)
        })
    })?;
    assert_eq!(status.warns_of("gateway"), states[0] != "up");
    Ok(())
}

#[test]
fn status_shows_the_gateways_with_what_each_rail_has_found() -> Result<()> {
    require!();
    let cluster = Cluster::one_switch(2, 2).plain_host("gateway", "sw1");
    let lab = cluster.ipv6().rate(SLOW).start(braid())?;
    let [node, peer, gateway] = lab.first_hosts();
    let addresses = [gateway.ip(), gateway.ip6()];
    let add = |via| format!("route add default via {via} dev braid0");
    node.batch("ip", &addresses.map(add))?;
    wait_for_gateways(node, &addresses, ["up", "up", "up"])?;
    let page = node.braid("status")?;
    assert!(
        page.contains("GATEWAY") && page.contains("fd09::3"),
        "{page}"
    );
    let rails = node.status()?.rails;
    let cache = [node.ip(), node.ip6()].map(|address| neighbour(gateway, address));
    for entry in cache {
        let entry = entry?;
        let has_mac =
            |rail: &braid_lab::RailStatus| entry.contains(rail.more["mac"].as_str().unwrap());
        assert!(!rails.iter().any(has_mac), "{entry}");
    }

    lab.rail("n1", 2).fault(Fault::Cut)?;
    wait_for_gateways(node, &addresses, ["degraded", "up", "down"])?;
    lab.restore()?;
    lab.cables_of("gateway").fault(Fault::Cut)?;
    wait_for_gateways(node, &addresses, ["down", "down", "down"])?;
    assert!(node.braid("events")?.contains("gateway 10.9.0.3 is down"));
    lab.restore()?;
    wait_for_gateways(node, &addresses, ["up", "up", "up"])?;

    // A peer has its own lines, and a gateway that never answered is not called up.
    node.run("ip -6 route del default")?;
    let hops = format!("nexthop via {} nexthop via 10.9.0.99", peer.ip());
    node.run(&format!("ip route replace default {hops}"))?;
    node.wait_for_status("the absent gateway alone", |status| {
        let gateways = &status.more["gateways"];
        assert!(gateways[0]["address"] != "10.9.0.99" || gateways[0]["state"] != "up");
        gateways[1].is_null() && status.warns_of("10.9.0.99 is down")
    })?;
    Ok(())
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

/// Sockets that are members of one IPv4 and one IPv6 group.
struct Member([(UdpSocket, IpAddr); 2]);

impl Member {
    const PORT: u16 = 4000;

    fn join(namespace: &Namespace, device: &str, number: u8) -> Result<Self> {
        let index = namespace.link(device)?["ifindex"].as_u64().unwrap() as u32;
        namespace.run(&format!("ip route add 239.0.0.0/8 dev {device}"))?;
        let v4 = Ipv4Addr::new(239, 1, 1, number);
        let v6 = Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 1, number.into());
        namespace.enter(|| {
            let sockets = [v4.into(), v6.into()].map(|group: IpAddr| {
                let socket = UdpSocket::bind((group, Self::PORT)).unwrap();
                socket.set_nonblocking(true).unwrap();
                (socket, group)
            });
            (sockets[0].0).join_multicast_v4(&v4, &Ipv4Addr::UNSPECIFIED)?;
            sockets[1].0.join_multicast_v6(&v6, index)?;
            Ok(Self(sockets))
        })
    }

    /// Waits until both groups get something that `sender` sends from now on.
    fn wait_to_hear(&self, lab: &Lab, sender: &Host, word: &str) -> Result<()> {
        for (socket, group) in &self.0 {
            let own = if group.is_ipv4() {
                sender.ip()
            } else {
                sender.ip6()
            };
            let sending = sender.enter(|| Ok(UdpSocket::bind((own, 0))?))?;
            lab.wait_until(&format!("{group} to hear {word:?}"), || {
                sending.send_to(word.as_bytes(), (*group, Self::PORT))?;
                let mut buffer = [0; 64];
                let next = || (socket.recv(&mut buffer).ok()).map(|it| buffer[..it].to_vec());
                Ok(std::iter::from_fn(next).any(|heard| heard == word.as_bytes()))
            })?;
        }
        Ok(())
    }
}

#[test]
fn a_snooping_switch_learns_the_groups_of_a_node_and_its_guests_on_the_new_speaker() -> Result<()> {
    require!("ping");
    for (fault, has_guest) in [(Fault::Cut, true), (Fault::CarrierLoss, false)] {
        let cluster = Cluster::one_switch(1, 2).plain_host("h1", "sw1");
        let lab = cluster.ipv6().rate(SLOW).start(braid())?;
        let [node, host] = lab.first_hosts();
        let flow = Datagrams::start(node, host)?;
        lab.snoop("sw1")?;
        let guest = has_guest.then(|| bridge_a_guest(node, "52:54:00:12:34:56"));
        let (guest, mut members) = (guest.transpose()?, Vec::new());
        let rail = wait_for_speaker(node, &flow)?;
        let mut sought = node.ip6();
        if let Some(guest) = &guest {
            sought = "fd09::50".parse()?;
            guest.run("ip address add 10.9.0.50/24 dev eth0")?;
            guest.run(&format!("ip address add {sought}/64 dev eth0 nodad"))?;
            members.push(Member::join(guest, "eth0", 2)?);
        }
        members.push(Member::join(
            node,
            if has_guest { "br0" } else { "braid0" },
            1,
        )?);
        let inner = Capture::incoming(node, "braid0")?;
        // Hosts repeat the report of a join within a second, which would do the daemon's work.
        let mut latest = std::time::Instant::now();
        let reports = Capture::both_ways(node, "braid0")?;
        wait_until("the reports to end", || {
            if (reports.take()?.iter())
                .any(|it| it.destination.is_group() && it.destination.octets[5] == 0x16)
            {
                latest = std::time::Instant::now();
            }
            Ok(latest.elapsed() > Duration::from_millis(1200))
        })?;
        let hear = |word| {
            members
                .iter()
                .try_for_each(|it| it.wait_to_hear(&lab, host, word))
        };
        hear("before")?;

        inner.take()?;
        lab.rail("n1", rail).fault(fault)?;
        hear("after")?;
        host.run("ip -6 neighbour flush dev eth1")?;
        host.wait_until_reaches(sought)?;
        let port = lab.rail("n1", 3 - rail).ports().concat();
        let table = lab.switches().run("bridge mdb show")?;
        assert!(
            table.contains(&format!("port {port} grp 239.1.1.1 ")),
            "{table}"
        );
        let is_igmp = |it: &braid_lab::Frame| it.ethertype == 0x0800 && it.payload[9] == 2;
        let mut queries =
            (inner.take()?.into_iter()).filter(|it| is_igmp(it) && it.source.rail().is_some());
        assert_eq!(queries.any(|it| it.destination.is_group()), !has_guest);
    }
    Ok(())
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
