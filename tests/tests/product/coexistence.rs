//! Braid beside the host's other networking: programs, firewalls, tunnels and offloads.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use braid_lab::{Capture, Cluster, Host, Stream, Tcp};
use braid_tests::{braid, require};

use crate::bpf::{Hook, drop_frames, tcx_programs};
use crate::checks::{
    MEGABYTE, SLOW, assert_streams, assert_stripes, rail_bytes, wait_until_striped,
};

/// Ethernet, IPv4 and ICMP.
const PING_HEADERS: u32 = 42;

/// Whether a ping in a frame of this length is answered on a rail's own address.
fn answers(from: &Host, to: &Host, rail: usize, length: u32) -> Result<bool> {
    let flags = format!("-c 1 -W 0.2 -s {}", length - PING_HEADERS);
    Ok(from.ping(to.rail_ip(rail), &flags)?.received > 0)
}

#[test]
fn other_tc_programs_survive_and_see_what_is_not_braids() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.address_rails().and(b.address_rails())?;
    b.run("ip link add mirror up type ifb")?;
    let mirror = Capture::both_ways(b, "mirror")?;
    let has_tcx = tcx_programs(b, "eth1", Hook::Ingress)?.is_some();
    let attach = |rail| {
        let device = format!("eth{rail}");
        b.run(&format!("tc qdisc replace dev {device} clsact"))?;
        let filter =
            "protocol ip u32 match ip protocol 1 0xff action mirred egress mirror dev mirror";
        b.run(&format!(
            "tc filter add dev {device} ingress prio {rail} {filter}"
        ))?;
        has_tcx
            .then(|| drop_frames(b, &device, Hook::Ingress, 700))
            .transpose()
    };
    let assert_they_work = || {
        for rail in [1, 2] {
            mirror.take()?;
            lab.wait_until("an answer", || answers(a, b, rail, 600))?;
            mirror.take_until(|frame| frame.to_bytes().len() == 600)?;
            assert!(!(has_tcx && answers(a, b, rail, 700)?));
        }
        anyhow::Ok(())
    };

    let _before_ours = attach(1)?;
    lab.start()?;
    let _after_ours = attach(2)?;
    b.restart()?;
    assert_stripes(&lab, a, b)?;
    assert_they_work()?;
    b.braid("down")?;
    assert_they_work()
}

#[test]
fn another_xdp_program_keeps_its_place_until_it_leaves() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2)
        .config("xdp = \"on\"")
        .rate(SLOW)
        .build(braid())?;
    let [a, b] = lab.first_hosts();
    a.address_rails().and(b.address_rails())?;
    let other = drop_frames(b, "eth1", Hook::Xdp, 700)?;
    lab.start()?;
    let rails = b.status()?.rails;
    assert_eq!(
        [&rails[0].more["mode"], &rails[1].more["mode"]],
        ["tc", "xdp"]
    );
    assert_eq!(
        rails[0].more["mode_reason"],
        "another XDP program is attached"
    );
    assert_stripes(&lab, a, b)?;
    lab.wait_until("an answer", || answers(a, b, 1, 600))?;
    assert!(!answers(a, b, 1, 700)?);

    drop(other);
    b.wait_for_status("XDP", |status| status.rails[0].more["mode"] == "xdp")
        .map(drop)
}

/// The network's settings, apart from the interface's own.
fn sysctls(host: &Host) -> Result<BTreeMap<PathBuf, String>> {
    host.enter(|| {
        let (mut found, mut left) = (BTreeMap::new(), vec![PathBuf::from("/proc/sys/net")]);
        while let Some(path) = left.pop() {
            if let Ok(value) = fs::read_to_string(&path) {
                found.insert(path, value);
            } else if path.is_dir() && !is_braids(&path) {
                left.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            }
        }
        // A reading, and no setting.
        found.retain(|path, _| !path.ends_with("nf_conntrack_count"));
        Ok(found)
    })
}

/// Whether a directory holds the settings of the interface or of its twin.
fn is_braids(directory: &std::path::Path) -> bool {
    (directory.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"braid"))
}

const FIREWALL: &str = "table ip firewall {
    counter invalid {}
    counter refused {}
    chain input {
        type filter hook input priority 0; policy drop
        ct state established,related accept
        ct state invalid counter name invalid drop
        iifname braid0 tcp dport 5000 accept
        iifname eth1 tcp dport 22 accept
        iifname braid0 counter name refused
    }
}";

#[test]
fn strict_filters_drop_only_what_their_rules_say_and_no_sysctl_changes() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    for node in [a, b] {
        node.address_rails()?;
        node.sysctl("ipv4.conf.all.rp_filter", "1")?;
        node.nft(FIREWALL)?;
    }
    let has_counted = |node: &Host, name| {
        let counter = node.run(&format!("nft list counter firewall {name}"))?;
        anyhow::Ok(!counter.contains("packets 0 "))
    };
    let before = sysctls(b)?;
    let login = Stream::start_with(
        a,
        b,
        Tcp {
            port: 22,
            ..Tcp::to(b.rail_ip(1))
        },
    )?;
    lab.start()?;
    login.wait_for_more(MEGABYTE)?;
    login.finish()?;

    let stream = Stream::start_with(
        a,
        b,
        Tcp {
            port: 5000,
            ..Tcp::default()
        },
    )?;
    wait_until_striped(&lab, a)?;
    for node in [a, b] {
        assert!(!has_counted(node, "invalid")? && !has_counted(node, "refused")?);
        assert_eq!(node.counters()?.get("TcpExtIPReversePathFilter"), 0);
    }
    stream.finish()?;
    assert_eq!(a.ping(b.ip(), "-W 0.1")?.received, 0);
    lab.wait_until("the firewall to refuse the ping", || {
        has_counted(b, "refused")
    })?;
    let changed = Vec::from_iter(
        sysctls(b)?
            .into_iter()
            .filter(|(path, value)| before.get(path) != Some(value)),
    );
    assert_eq!(changed, []);
    Ok(())
}

/// Open MPI tries every address that it finds, apart from loopback and link-local ones.
#[test]
fn braid_adds_no_address_that_was_not_asked_for() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).vlans([101, 102]).ipv6().start(braid())?;
    let listing = lab.host("n1").run("ip -oneline address show")?;
    let words = listing
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let found = words.map(|words| (words[1], words[3]));
    let found = found.filter(|&(device, net)| device != "lo" && !net.starts_with("fe80:"));
    assert_eq!(
        Vec::from_iter(found),
        [("braid0", "10.9.0.1/24"), ("braid0", "fd09::1/64")]
    );
    Ok(())
}

#[test]
fn tcp_in_an_unknown_tunnel_goes_by_flow_until_a_rule_stripes_it() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    for (number, node, peer) in [(1, a, b), (2, b, a)] {
        let remote = peer.ip();
        node.run(&format!(
            "ip link add overlay up type vxlan id 7 dstport 4790 remote {remote} dev braid0"
        ))?;
        node.run(&format!("ip address add 10.7.0.{number}/24 dev overlay"))?;
    }
    let inner: IpAddr = "10.7.0.2".parse()?;
    let stream = Stream::start_with(a, b, Tcp::to(inner))?;
    // On a busy machine the flow may dodge to the other rail for a moment.
    lab.wait_until("the flow to keep to one rail", || {
        let before = rail_bytes(a)?;
        stream.wait_for_more(2 * MEGABYTE)?;
        let mut rails = rail_bytes(a)?.into_iter().zip(before);
        Ok(rails.any(|(now, before)| now - before < MEGABYTE / 8))
    })?;
    let config = fs::read_to_string(a.config_path())?;
    fs::write(
        a.config_path(),
        config + "[[rule]]\nprotocol = \"udp\"\nports = [4790]\nmode = \"stripe\"\n",
    )?;
    a.braid("reload")?;
    let sent = || {
        anyhow::Ok(Vec::from_iter(
            a.status()?.paths("n2").iter().map(|path| path.tx_bytes),
        ))
    };
    lab.wait_until("the flow to be striped", || {
        let before = sent()?;
        stream.wait_for_more(2 * MEGABYTE)?;
        Ok(sent()?
            .into_iter()
            .zip(before)
            .all(|(now, before)| now - before > MEGABYTE / 2))
    })?;
    stream.finish().map(drop)
}

#[test]
fn offloads_stay_on_and_xdp_stays_off_on_veth() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2).vlans([101]).config("xdp = \"auto\"");
    let lab = cluster.unshaped().build(braid())?;
    let [a, b] = lab.first_hosts();
    let features = |device| a.run(&format!("ethtool -k {device}"));
    let before = features("eth1")?;
    lab.start()?;
    assert_eq!(features("eth1")?, before);
    let interface = features("braid0")?;
    for feature in [
        "tx-checksumming",
        "scatter-gather",
        "tcp-segmentation-offload",
    ] {
        assert!(interface.contains(&format!("{feature}: on")), "{interface}");
    }
    assert!(a.link("eth1")?["xdp"].is_null());
    assert!(
        a.status()?
            .rails
            .iter()
            .all(|rail| rail.more["mode"] == "tc")
    );

    let arrivals = Capture::incoming(b, "braid0")?;
    assert_streams(a, b, Tcp::default())?;
    assert!(
        arrivals
            .take()?
            .iter()
            .any(|frame| frame.payload.len() > 9000),
        "bursts were cut up"
    );
    drop(arrivals);
    // Now the kernel must finish each checksum, and the receiver must verify it.
    for rail in a.rails() {
        a.run(&format!("ethtool -K {rail} tx off"))?;
        b.run(&format!("ethtool -K {rail} rx off"))?;
    }
    assert_streams(a, b, Tcp::default())?;
    for counter in ["TcpInCsumErrors", "IpExtInCsumErrors"] {
        assert_eq!(b.counters()?.get(counter), 0, "{counter}");
    }
    Ok(())
}
