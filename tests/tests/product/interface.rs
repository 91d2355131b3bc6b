//! The interface as a device: what it shows, what can be set on it, and what outlives its repair.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Capture, Cluster, Fault, Host, Lab, Rate, Stream};
use braid_tests::{assert_in_guest, braid, require};

use crate::checks::{SLOW, assert_guest_stripes, assert_stripes, ip, machine};
use crate::refits::stack_rails;

fn twin(node: &Host) -> Result<String> {
    let link = node.link("braid0")?;
    Ok(link["link"].as_str().context("it has no twin")?.into())
}

fn counted(node: &Host) -> Result<[u64; 2]> {
    let json = node.run("ip -json -stats link show braid0")?;
    let links: serde_json::Value = serde_json::from_str(&json)?;
    let bytes = |way| links[0]["stats64"][way]["bytes"].as_u64().unwrap_or(0);
    Ok(["tx", "rx"].map(bytes))
}

#[test]
fn the_interface_counts_and_shows_both_directions_and_no_probe() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    a.wait_until_reaches(b.ip())?;
    let (capture, before) = (Capture::both_ways(a, "braid0")?, counted(a)?);
    let rounds = a.status()?.counted("probes_sent");
    a.wait_for_pings(b.ip(), 10, "-s 1000 -i 0.01")?;
    assert!(a.status()?.counted("probes_sent") > rounds);

    for (before, after) in before.into_iter().zip(counted(a)?) {
        assert!(after - before >= 10 * 1028, "{before} to {after}");
    }
    let frames = capture.take()?;
    let [ours, theirs] = [a.mac("braid0")?, b.mac("braid0")?];
    for ends in [(ours, theirs), (theirs, ours)] {
        let pings = frames.iter().filter(|it| it.to_bytes().len() == 1042);
        let pings = pings.filter(|it| (it.source, it.destination) == ends);
        assert!(pings.count() >= 10, "{ends:?}");
    }
    assert!(frames.iter().all(|it| it.source.rail().is_none()));
    Ok(())
}

#[test]
fn a_qdisc_and_a_filter_on_the_interface_come_before_the_program() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    a.wait_until_reaches(b.ip())?;
    a.run("tc qdisc add dev braid0 root pfifo limit 0")?;
    assert_eq!(a.ping(b.ip(), "-W 0.1")?.received, 0);
    a.run("tc qdisc replace dev braid0 root pfifo limit 1000")?;
    assert_stripes(&lab, a, b)?;

    // Classic BPF that returns the action "drop".
    let drop = "filter add dev braid0 egress prio 1 bpf direct-action bytecode \"1,6 0 0 2\"";
    a.batch(
        "tc",
        &["qdisc replace dev braid0 clsact".into(), drop.into()],
    )?;
    assert_eq!(a.ping(b.ip(), "-W 0.1")?.received, 0);
    Ok(())
}

#[test]
fn a_twin_that_is_taken_down_or_shrunk_is_repaired() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    for harm in ["down", "mtu 500"] {
        a.run(&format!("ip link set {} {harm}", twin(a)?))?;
        stream.wait_for_more(4 << 20)?;
    }
    lab.wait_until("the repair to be logged", || {
        Ok(a.log().contains("the other end of braid0"))
    })?;
    stream.finish().map(drop)
}

fn wait_for_bursts(lab: &Lab, bytes: u32) -> Result<()> {
    lab.wait_until(&format!("bursts of {bytes} bytes"), || {
        let link = lab.host("n1").run("ip -details link show braid0")?;
        Ok(link.contains(&format!("gso_max_size {bytes} ")))
    })
}

#[test]
fn bursts_are_sized_for_the_fastest_path_and_for_what_a_rail_takes() -> Result<()> {
    require!();
    let slow = Rate::from_mbps(200);
    let cluster = Cluster::new(2, 2).port_rate("n2", 1, slow);
    let lab = cluster.port_rate("n2", 2, slow).build(braid())?;
    let [a, b] = lab.first_hosts();
    let wait_for = |bytes| wait_for_bursts(&lab, bytes);
    a.start()?;
    wait_for(65_536)?;
    b.start()?;
    wait_for(25_000)?;
    a.run("ip link set eth2 gso_max_size 16384")?;
    wait_for(16_384)
}

#[test]
fn bursts_stay_long_on_slow_rails_while_one_of_them_is_far() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2).rate(SLOW);
    let lab = (cluster.delay("n1", 2, Duration::from_millis(5))).start(braid())?;
    wait_for_bursts(&lab, 65_536)?;
    lab.rail("n1", 2).fault(Fault::CarrierLoss)?;
    wait_for_bursts(&lab, 12_500)
}

#[test]
fn ethtool_and_sysfs_answer_and_the_state_follows_the_rails() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).rate(SLOW).start(braid())?;
    let node = lab.host("n1");
    let read = |name| {
        node.run(&format!(
            "cat {}/{name}",
            node.file("sys/class/net/braid0").display()
        ))
    };
    // The manual tells operators of this figure, which no veth can change.
    assert!(node.run("ethtool braid0")?.contains("Speed: 10000Mb/s"));
    assert_eq!([read("speed")?, read("operstate")?], ["10000\n", "up\n"]);
    lab.cables_of("n1").fault(Fault::CarrierLoss)?;
    lab.wait_until("the state to follow", || {
        Ok(read("operstate")? == "dormant\n")
    })
}

const CHOSEN: &str = "02:00:5e:10:00:01";
const CONFIGURED: &str = "02:00:5e:10:00:02";

fn wait_for_log(lab: &Lab, words: &str) -> Result<()> {
    lab.wait_until(words, || Ok(lab.hosts()[0].log().contains(words)))
}

/// Waits until the first node has this MAC, its rails admit no earlier one, and all others use it.
fn wait_for_mac(lab: &Lab, mac: &str) -> Result<()> {
    let (node, others) = lab.hosts().split_first().context("no hosts")?;
    lab.wait_until(&format!("the MAC {mac}"), || {
        let admitted = node.run("bridge fdb show dev eth2")?;
        let is_right = |it: &&str| admitted.contains(it) == (*it == mac);
        Ok(node.mac("braid0").is_ok_and(|it| it.to_string() == mac)
            && [CHOSEN, CONFIGURED].iter().all(is_right))
    })?;
    for other in others {
        other.wait_until_reaches(node.ip())?;
        let known = other.run(&format!("ip neighbour show {}", node.ip()))?;
        assert!(known.contains(mac), "{known}");
    }
    Ok(())
}

#[test]
fn a_mac_that_the_operator_sets_lasts_until_down_and_the_configs_wins() -> Result<()> {
    require!("ping");
    let cluster = Cluster::new(2, 2).plain_host("h1", "sw2");
    let lab = cluster.rate(SLOW).build(braid())?;
    let [a, b, host] = lab.first_hosts();
    // Only an announcement can then tell it of another MAC in time.
    host.sysctl("ipv4.neigh.eth1.base_reachable_time_ms", "3600000")?;
    let untouched = machine(a)?;
    lab.start()?;
    let identity = a.mac("braid0")?.to_string();
    wait_for_mac(&lab, &identity)?;

    let set = format!("ip link set braid0 address {CHOSEN}");
    a.run(&set)?;
    wait_for_mac(&lab, CHOSEN)?;
    assert_guest_stripes(a, a, (b, b.ip()))?;
    a.restart()?;
    a.run("ip link del braid0")?;
    wait_for_mac(&lab, CHOSEN)?;
    let peers = b.status()?.peers;
    assert_eq!(
        Vec::from_iter(peers.iter().map(|it| &it.more["mac"])),
        [identity.as_str()]
    );

    a.configure(&format!("mac = '{CONFIGURED}'"))?;
    a.braid("reload")?;
    a.run(&set)?;
    wait_for_log(&lab, "the MAC of braid0 (the config's `mac` wins)")?;
    wait_for_mac(&lab, CONFIGURED)?;
    a.configure("")?;
    a.braid("reload")?;
    wait_for_mac(&lab, &identity)?;

    a.run(&set)?;
    wait_for_mac(&lab, CHOSEN)?;
    a.kill()?;
    a.braid("down")?;
    assert_eq!(machine(a)?, untouched);
    Ok(())
}

#[test]
fn the_mac_of_a_rail_is_refused_until_the_nic_has_another() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.run(&format!("ip link set eth1 address {CONFIGURED}"))?;
    a.configure(&format!("mac = '{CONFIGURED}'"))?;
    lab.start()?;
    assert!(a.status()?.warns_of("rail eth1 has it"));
    assert_stripes(&lab, a, b)?;
    a.run("ip link set eth1 address 02:00:00:00:00:99")?;
    wait_for_mac(&lab, CONFIGURED)?;
    assert!(!a.status()?.warns_of("MAC"));
    Ok(())
}

fn wait_for_mtus(lab: &Lab, wanted: [u32; 3]) -> Result<()> {
    lab.wait_until(&format!("MTUs of {wanted:?}"), || {
        let has = |(device, mtu)| lab.hosts()[0].link(device).is_ok_and(|it| it["mtu"] == mtu);
        Ok(["braid0", "eth1", "eth2"].into_iter().zip(wanted).all(has))
    })
}

#[test]
fn an_mtu_that_the_operator_sets_raises_the_rails_until_down_and_the_configs_wins() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).mtu(9000).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    ip(a, "link set eth1 mtu 1500\nlink set eth2 mtu 1500")?;
    lab.start()?;
    a.run("ip link set braid0 mtu 8000")?;
    wait_for_mtus(&lab, [8000; 3])?;
    a.wait_for_pings(b.ip(), 3, "-i 0.1 -s 7972")?;
    a.run("ip link set braid0 mtu 1400")?;
    a.wait_for_status("the lower MTU", |status| status.more["mtu"] == 1400)?;
    a.restart()?;
    ip(
        a,
        "link set eth1 mtu 7000\nlink set eth2 mtu 7000\nlink del braid0",
    )?;
    wait_for_mtus(&lab, [1400, 7000, 7000])?;
    a.stop()?;
    a.run("ip link del braid0")?;
    a.start()?;
    a.run("ip link set braid0 mtu 9216")?;
    wait_for_log(&lab, "the MTU of braid0 (it takes at most 9000)")?;
    wait_for_mtus(&lab, [1400, 7000, 7000])?;

    a.configure("mtu = 4000")?;
    a.braid("reload")?;
    a.run("ip link set braid0 mtu 9000")?;
    wait_for_log(&lab, "the MTU of braid0 (the config's `mtu` wins)")?;
    wait_for_mtus(&lab, [4000, 7000, 7000])?;
    a.braid("down")?;
    assert_eq!(a.link("eth2")?["mtu"], 1500);
    Ok(())
}

#[test]
fn an_mtu_that_a_rail_refuses_is_undone_and_one_that_takes_turns_stays_meanwhile() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).mtu(9000).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    stack_rails(a, "macvlan mode passthru")?;
    a.run("ip link set under2 mtu 4000")?;
    lab.start()?;
    a.run("ip link set braid0 mtu 9000")?;
    wait_for_log(&lab, "the MTU of braid0 (eth2 refuses an MTU of 9000")?;
    wait_for_mtus(&lab, [1500; 3])?;

    ip(
        a,
        "link set braid0 mtu 4000\nlink add upper link braid0 mtu 4000 type macvlan",
    )?;
    wait_for_mtus(&lab, [4000; 3])?;
    assert_eq!(a.link("upper")?["mtu"], 4000);
    lab.wait_until_all_up()?;
    assert_stripes(&lab, a, b)
}

#[test]
fn an_ifb_of_the_first_release_works_on_and_the_doctor_says_what_it_lacks() -> Result<()> {
    const RELEASED: &str = "b6:00:00:00:01:00";
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.run(&format!("ip link add braid0 address {RELEASED} type ifb"))?;
    a.configure(&format!("mac = '{CONFIGURED}'"))?;
    lab.start()?;
    assert_stripes(&lab, a, b)?;
    assert_eq!(a.mac("braid0")?.to_string(), RELEASED);
    assert!(a.status()?.warns_of("an ifb keeps its own"));
    let doctor = || {
        anyhow::Ok(String::from_utf8(
            a.braid_command("doctor").output()?.stdout,
        )?)
    };
    let report = doctor()?;
    for words in [
        "is an ifb",
        "no bytes",
        "qdisc",
        "no other MAC",
        "`braid down`",
    ] {
        assert!(report.contains(words), "{report}");
    }

    a.braid("down")?;
    a.wait_for_exit()?;
    a.start()?;
    assert_eq!(a.status()?.more["mac"], RELEASED);
    assert!(!doctor()?.contains("ifb"));
    wait_for_mac(&lab, CONFIGURED)
}

/// Fails unless what `lines` set up on a node is as before after each of `harms`. `show` prints it.
fn assert_outlives(lines: &str, harms: &[&str], show: &str) -> Result<()> {
    let lab = Cluster::new(1, 2).ipv6().start(braid())?;
    let node = lab.host("n1");
    let sh = |script: &str| braid_lab::stdout_of(node.command("sh").args(["-ec", script]));
    sh(lines)?;
    let state = || {
        let shown = sh(&format!(
            "{show}
             ip -oneline address show scope global | cut -d ' ' -f 2-
             ip route show table all | grep -vE 'table local|fe80:'"
        ));
        shown.map(|text| BTreeSet::from_iter(text.lines().map(str::to_owned)))
    };
    lab.wait_until("duplicate address detection", || {
        Ok(sh("ip -oneline address show scope global tentative")?.is_empty())
    })?;
    let before = state()?;
    for harm in harms {
        // Its answer shows that the daemon has seen all changes so far.
        node.braid("reload")?;
        ip(node, harm)?;
        let mut now = BTreeSet::new();
        let repaired = lab.wait_until(&format!("the repair of `{harm}`"), || {
            now = state().unwrap_or_default();
            Ok(now == before)
        });
        repaired.with_context(|| format!("{:#?}", now.symmetric_difference(&before)))?;
    }
    assert!(!node.log().contains("cannot"), "{}", node.log());
    Ok(())
}

#[test]
fn routes_addresses_and_macvlans_outlive_each_repair() -> Result<()> {
    require!();
    assert_outlives(
        "ip route change 10.9.0.0/24 dev braid0 src 10.9.0.1 mtu 1400
         ip route add default via 10.9.0.254
         ip route add 10.5.0.0/16 table 1000 nexthop via 10.9.0.8 nexthop via 10.9.0.9
         ip route add fd05::/64 via fd09::fe src fd09::1
         ip address add fd06::1/64 dev braid0
         ip link add service up link braid0 mtu 1400 type macvlan mode bridge
         ip address add 10.7.0.1/24 dev service
         ip route add 10.6.0.0/16 via 10.7.0.254",
        &[
            "address del 10.9.0.1/24 dev braid0",
            "link set braid0 down",
            "link del braid0",
        ],
        "ip -details link show service | grep -Eo 'mtu [0-9]+ |ether [^ ]+|macvlan mode [a-z]+'",
    )
}

#[test]
fn the_place_in_a_bridge_outlives_a_repair() -> Result<()> {
    require!();
    assert_outlives(
        "ip link add br0 up type bridge
         ip link set braid0 master br0
         bridge link set dev braid0 cost 7 learning off
         ip address add 10.9.0.1/24 dev br0
         ip address add fd09::1/64 dev br0
         ip address flush dev braid0",
        &["link del braid0"],
        "bridge -details link show dev braid0 | sed 's/@[^ ]*//'",
    )
}

#[test]
#[ignore = "needs VLANs: `cargo xtask vm` runs it"]
fn vlan_devices_and_a_ports_vlans_outlive_a_repair() -> Result<()> {
    require!();
    assert_in_guest();
    assert_outlives(
        "ip link add braid0.20 up link braid0 type vlan id 20
         ip address add 10.7.0.1/24 dev braid0.20
         ip route add 10.6.0.0/16 via 10.7.0.254
         ip link add pods up link braid0.20 type ipvlan mode l2
         ip address add 10.3.0.1/24 dev pods
         ip link add br0 up type bridge vlan_filtering 1
         ip link add braid0.30 up link braid0 master br0 type vlan id 30
         bridge vlan del dev braid0.30 vid 1
         bridge vlan add dev braid0.30 vid 5 pvid untagged
         bridge vlan add dev braid0.30 vid 100-200",
        &["link del braid0"],
        "bridge -compressvlans vlan; ip -details link show type vlan | grep -o 'vlan protocol.*>'",
    )
}

#[test]
fn a_repair_brings_back_no_floating_address_and_nothing_that_was_removed() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).start(braid())?;
    let node = lab.host("n1");
    for lines in [
        "address add 10.9.0.200/24 dev braid0
         address add 10.4.0.200/32 dev braid0
         route add 10.5.0.0/16 via 10.9.0.8
         route add 10.6.0.0/16 via 10.9.0.8",
        "route del 10.5.0.0/16",
    ] {
        ip(node, lines)?;
        node.braid("reload")?;
    }
    node.run("ip link del braid0")?;
    wait_for_log(&lab, "what others had set up on braid0")?;
    let routes = node.run("ip -4 route show table all")?;
    let has = ["10.6.0.0", "10.5.0.0", ".0.200"].map(|it| routes.contains(it));
    assert_eq!(has, [true, false, false], "{routes}");
    Ok(())
}
