//! NICs that change, and the interface and the routes that Braid keeps.

use std::net::IpAddr;

use anyhow::Result;
use braid_lab::{Capture, Cluster, Fault, Frame, Host, Lab, Mac, State, Status, Stream, VlanId};
use braid_tests::{braid, require};

use crate::checks::{EXPERIMENT, SLOW, assert_stripes, wait_until_striped};

fn has_flag(host: &Host, device: &str, flag: &str) -> Result<bool> {
    let link = host.link(device)?;
    Ok(link["flags"]
        .as_array()
        .is_some_and(|flags| flags.contains(&flag.into())))
}

fn ip(host: &Host, lines: &[&str]) -> Result<()> {
    host.batch("ip", &Vec::from_iter(lines.iter().map(ToString::to_string)))
}

fn has_low_rto(host: &Host, to: IpAddr) -> bool {
    let route = host.run(&format!("ip route get {to}"));
    route.is_ok_and(|route| route.contains("rto_min lock 8ms"))
}

pub fn ignore_vlan_offload(cluster: Cluster) -> Result<()> {
    let lab = cluster.trunks().vlans([101]).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let counter = "ether saddr 02:00:00:00:00:99 vlan id 999 counter";
    // This hook comes after TC.
    b.nft(&format!("table netdev t {{ chain c {{ type filter hook ingress device eth1 priority 0; {counter}; }}; }}"))?;
    let (wire, interface) = (
        Capture::incoming(a, "eth1")?,
        Capture::incoming(b, "braid0")?,
    );
    let settings = [["off", "on"], ["off", "off"], ["on", "off"], ["on", "on"]];
    for (round, states) in (1..).zip(settings) {
        for (node, state) in [a, b].into_iter().zip(states) {
            for rail in node.rails() {
                node.run(&format!("ethtool -K {rail} rxvlan {state} txvlan {state}"))?;
            }
        }
        assert_stripes(&lab, a, b)?;
        a.wait_for_pings(b.ip(), 10, "-s 1472")?;

        for destination in [Mac::BROADCAST, b.mac("braid0")?] {
            wire.send(&Frame {
                destination,
                source: Mac::new([2, 0, 0, 0, 0, 0x99]),
                vlan: VlanId::new(999),
                ethertype: EXPERIMENT,
                payload: vec![0; 64],
            })?;
        }
        lab.wait_until("the other VLAN's frames to pass with their tags", || {
            Ok(b.run("nft list ruleset")?
                .contains(&format!("packets {} ", 2 * round)))
        })?;
        assert!(
            interface
                .take()?
                .iter()
                .all(|frame| frame.ethertype != EXPERIMENT)
        );
    }
    let status = b.status()?;
    for reason in ["wrong_vlan", "malformed", "truncated", "rewrite_failed"] {
        assert_eq!(status.dropped(reason), 0, "{reason}");
    }
    Ok(())
}

#[test]
fn vlan_offload_makes_no_difference_and_other_vlans_pass_untouched() -> Result<()> {
    require!("ping");
    ignore_vlan_offload(Cluster::new(2, 2))
}

fn wait_for_rails(node: &Host, names: [&str; 2]) -> Result<()> {
    let are_up = |status: &Status| {
        names
            .iter()
            .all(|rail| status.rail_state("n2", rail) == Some(State::Up))
    };
    node.wait_for_status(&format!("paths over {names:?}"), are_up)
        .map(drop)
}

#[test]
fn a_rail_that_is_absent_renamed_or_recreated_is_taken_back() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    ip(a, &["link set eth2 down", "link set eth2 name unnamed"])?;
    a.start().and(b.start())?;
    let status = a.wait_for_paths("n2", "eth1", State::Up)?;
    assert_eq!(status.rails[1].state, State::Down);
    let stream = Stream::start(a, b)?;
    a.run("ip link set unnamed name eth2")?;
    wait_for_rails(a, ["eth1", "eth2"])?;

    ip(
        a,
        &[
            "link set eth1 down",
            "link set eth1 name renamed",
            "link add eth1 type veth peer other",
            "link set renamed up",
        ],
    )?;
    wait_for_rails(a, ["renamed", "eth2"])?;
    assert!(!has_flag(a, "eth1", "UP")?, "the other NIC was taken");

    a.run("ip link del eth2")?;
    a.wait_for_paths("n2", "eth2", State::Down)?;
    let (bridge, path) = (lab.bridge("sw2"), a.path());
    let plug = format!("ip link add new up master {bridge} type veth peer eth2 netns");
    lab.switches().run(&format!("{plug} {}", path.display()))?;
    // Unshaped, it would leave nothing for the other rail to carry.
    a.run("tc qdisc add dev eth2 root tbf rate 100mbit burst 72000 limit 1500000")?;
    wait_for_rails(a, ["renamed", "eth2"])?;
    wait_until_striped(&lab, a)?;
    stream.finish().map(drop)
}

fn repairs(node: &Host) -> Vec<String> {
    let log = node.log();
    log.lines()
        .filter(|line| line.contains("repaired"))
        .map(Into::into)
        .collect()
}

/// Removes Braid's program from a rail, however it is attached.
fn strip_program(node: &Host, rail: &str) -> Result<()> {
    let pin = format!("braid_ingress-{}", node.link(rail)?["ifindex"]);
    match node.pins()?.into_iter().find(|path| path.ends_with(&pin)) {
        Some(pin) => node.run(&format!("bpftool link detach pinned {}", pin.display())),
        None => node.run(&format!("tc qdisc del dev {rail} clsact")),
    }
    .map(drop)
}

fn wait_for_routes(lab: &Lab) -> Result<()> {
    let [a, b] = lab.first_hosts();
    lab.wait_until("the routes to the peer", || {
        Ok(has_low_rto(a, b.ip()) && has_low_rto(a, b.ip6()))
    })
}

#[test]
fn what_a_network_manager_undoes_is_repaired_with_one_log_line() -> Result<()> {
    require!("bpftool", "ping");
    let cluster = Cluster::new(2, 2)
        .plain_host("h1", "sw1")
        .ipv6()
        .config("mtu = 1500");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [a, b, host] = lab.first_hosts();
    let harms: [(&str, &dyn Fn() -> Result<()>); 6] = [
        ("10.9.0.0/24", &|| {
            ip(
                a,
                &[
                    "route flush dev braid0",
                    "route del fd09::/64",
                    "route del fd09::2",
                ],
            )
        }),
        ("10.9.0.1/24", &|| {
            ip(
                a,
                &[
                    "address del 10.9.0.1/24 dev braid0",
                    "address del fd09::1/64 dev braid0",
                ],
            )
        }),
        ("the MTU of eth2", &|| {
            ip(a, &["link set eth2 mtu 1400 allmulticast off"])
        }),
        ("the program on eth1", &|| strip_program(a, "eth1")),
        ("braid0 being up", &|| ip(a, &["link set braid0 down"])),
        ("the program on braid0", &|| ip(a, &["link del braid0"])),
    ];
    wait_for_routes(&lab)?;
    for (earlier, (repair, harm)) in harms.iter().enumerate() {
        harm()?;
        lab.wait_until(repair, || Ok(repairs(a).len() > earlier))?;
        assert!(repairs(a)[earlier].contains(repair), "{}", a.log());
        wait_for_routes(&lab)?;
        for address in [host.ip(), host.ip6()] {
            a.wait_until_reaches(address)?;
        }
    }
    ip(a, &["link set eth1 down", "link set eth1 up"])?;
    lab.wait_until_all_up()?;
    assert_stripes(&lab, a, b)?;
    // Repairs are told late and together, so only the next line shows that this needed none.
    strip_program(a, "eth2")?;
    lab.wait_until("one more repair", || Ok(repairs(a).len() > harms.len()))?;
    let last = &repairs(a)[harms.len()];
    assert!(last.ends_with("repaired the program on eth2"), "{last}");
    Ok(())
}

#[test]
fn only_peers_get_the_lowered_retransmission_timeout() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2)
        .plain_host("h1", "sw1")
        .ipv6()
        .start(braid())?;
    let [a, b, host] = lab.first_hosts();
    wait_for_routes(&lab)?;
    for address in [host.ip(), host.ip6()] {
        a.wait_until_reaches(address)?;
        assert!(!has_low_rto(a, address));
    }

    let added: IpAddr = "10.9.0.77".parse()?;
    for (verb, is_peer) in [("add", true), ("del", false)] {
        b.run(&format!("ip address {verb} {added}/24 dev braid0"))?;
        lab.wait_until("the route to follow", || {
            Ok(has_low_rto(a, added) == is_peer)
        })?;
    }
    Ok(())
}

#[test]
fn the_interface_follows_the_rails_carrier_and_mtu() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).mtu(9000).start(braid())?;
    let node = lab.host("n1");
    assert_eq!(node.link("braid0")?["mtu"], 9000);
    for mtu in [4000, 9000] {
        node.run(&format!("ip link set eth2 mtu {mtu}"))?;
        lab.wait_until("the MTU to follow", || {
            Ok(node.link("braid0")?["mtu"] == mtu)
        })?;
    }

    let lacks_carrier = || has_flag(node, "braid0", "NO-CARRIER");
    lab.rail("n1", 1).fault(Fault::CarrierLoss)?;
    node.wait_for_status("the rail to be down", |status| {
        status.rails[0].state == State::Down
    })?;
    assert!(!lacks_carrier()?);
    lab.rail("n1", 2).fault(Fault::CarrierLoss)?;
    lab.wait_until("the carrier to go", lacks_carrier)?;
    node.stop()?;
    assert!(!lacks_carrier()?, "without a daemon it would never return");
    node.start()?;
    lab.wait_until("the carrier to go", lacks_carrier)?;
    lab.restore()?;
    lab.wait_until("the carrier to return", || Ok(!lacks_carrier()?))
}

#[test]
fn a_rail_follows_the_speed_of_its_nic() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 0).build(braid())?;
    let node = lab.host("n1");
    // A tap, unlike a veth, reports the speed that it is told to.
    node.run("ip tuntap add nic mode tap")?;
    node.start_with("--rail nic")?;
    for mbps in [2500, 100_000] {
        node.run(&format!("ethtool -s nic speed {mbps} duplex full"))?;
        node.wait_for_status("the new speed", |status| {
            status.rails[0].speed_bps == Some(mbps * 1_000_000)
        })?;
    }
    Ok(())
}

#[test]
fn the_configs_mtu_raises_the_rails_until_down() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2)
        .mtu(9000)
        .config("mtu = 8000")
        .build(braid())?;
    let [a, b] = lab.first_hosts();
    a.run("ip link set eth1 mtu 1500")?;
    lab.start()?;
    let mtu = |device| anyhow::Ok(a.link(device)?["mtu"].as_u64());
    assert_eq!(
        [mtu("braid0")?, mtu("eth1")?, mtu("eth2")?],
        [8000, 8000, 9000].map(Some)
    );
    a.wait_for_pings(b.ip(), 3, "-M do -s 7972")?;
    a.restart()?;
    a.braid("down")?;
    assert_eq!([mtu("eth1")?, mtu("eth2")?], [1500, 9000].map(Some));
    Ok(())
}
