//! Changes that NICs may refuse, or reset for. A macvlan stands in for such a NIC: Braid knows no
//! better than to drain it, and it refuses an MTU above its parent's.

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, Lab, Namespace, State};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::checks::{SLOW, assert_stripes};
use crate::commands::{wait_for_health, without_loss};
use crate::outcome::Outcome;

/// Puts a device of this type in the place of each rail, on top of it. `eth1` is then on `under1`.
pub fn stack_rails(node: &Host, kind: &str) -> Result<()> {
    let stack = |rail| {
        [
            format!("link set eth{rail} down"),
            format!("link set eth{rail} name under{rail} up"),
            format!("link add link under{rail} name eth{rail} mtu 1500 up type {kind}"),
        ]
    };
    node.batch("ip", &[1, 2].map(stack).concat())
}

/// The first node's rails are macvlans with an MTU of 1500, on cables that take 9000.
fn stacked() -> Result<Lab> {
    let lab = Cluster::new(2, 2).mtu(9000).rate(SLOW).build(braid())?;
    stack_rails(lab.host("n1"), "macvlan mode passthru")?;
    Ok(lab)
}

fn mtus(node: &Host) -> Result<Vec<Value>> {
    let mtu = |device| Ok(node.link(device)?["mtu"].take());
    ["braid0", "eth1", "eth2"].map(mtu).into_iter().collect()
}

/// What has happened to the rails, in order.
fn rail_events(node: &Host) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for line in node.braid("events --json")?.lines() {
        let event: Value = serde_json::from_str(line)?;
        if let [None, Some(rail), Some(state)] =
            ["peer", "rail", "state"].map(|it| event[it].as_str())
        {
            found.push(format!("{rail} {state}"));
        }
    }
    Ok(found)
}

#[test]
fn a_larger_mtu_takes_one_rail_at_a_time_by_reload_and_by_restart() -> Result<()> {
    require!("ping");
    let lab = stacked()?;
    let [a, b] = lab.first_hosts();
    lab.start()?;
    let in_turn = ["eth1 drained", "eth1 up", "eth2 drained", "eth2 up"];
    without_loss(a, b, || {
        a.configure("mtu = 4000")?;
        a.braid("reload")?;
        assert_eq!(mtus(a)?, [4000; 3]);
        assert_eq!(rail_events(a)?, in_turn);

        a.configure("mtu = 9000")?;
        a.restart()?;
        lab.wait_until("both turns", || Ok(rail_events(a)? == in_turn))
    })?;
    assert_eq!(mtus(a)?, [9000; 3]);
    a.wait_for_pings(b.ip(), 3, "-Mdo -s8972")?;
    a.braid("down")?;
    assert_eq!(a.link("eth2")?["mtu"], 1500);
    Ok(())
}

#[test]
fn an_mtu_that_a_nic_cannot_have_refuses_a_reload_and_stops_no_start() -> Result<()> {
    require!("ping");
    let lab = stacked()?;
    let [a, b] = lab.first_hosts();
    a.run("ip link set under2 mtu 4000")?;
    lab.start()?;
    let refusal = "eth2 refuses an MTU of 9000";
    without_loss(a, b, || {
        a.configure("mtu = 9000\ncluster = 'other'")?;
        Outcome::of(a.braid_command("reload"))?.assert_error(&[refusal, "at most 4000"]);
        assert_eq!(rail_events(a)?, [""; 0]);
        wait_for_health(&lab, a, 0, "")?;
        a.configure("mtu = 9000")?;
        a.restart()?;
        wait_for_health(&lab, a, 1, refusal)
    })?;
    assert_eq!(mtus(a)?, [1500; 3]);

    a.braid("down")?;
    a.start()?;
    wait_for_health(&lab, a, 1, refusal)?;
    a.wait_until_reaches(b.ip())?;
    a.run("ip link set under2 mtu 9000")?;
    lab.wait_until("the MTU, now that it can be had", || {
        Ok(mtus(a)? == [9000; 3])
    })?;
    wait_for_health(&lab, a, 0, "")
}

#[test]
fn a_refusal_by_the_last_nic_lowers_the_first_again() -> Result<()> {
    require!();
    let lab = stacked()?;
    let [a, b] = lab.first_hosts();
    // Only a try can show the limit of a parent that is out of sight.
    let elsewhere = Namespace::new()?;
    a.run(&format!(
        "ip link set under2 netns {}",
        elsewhere.path().display()
    ))?;
    elsewhere.run("ip link set under2 mtu 4000 up")?;
    lab.start()?;
    without_loss(a, b, || {
        a.configure("mtu = 9000\ncluster = 'other'")?;
        Outcome::of(a.braid_command("reload"))?.assert_error(&["eth2 refuses an MTU of 9000"]);
        assert_eq!(mtus(a)?, [1500; 3]);
        Ok(())
    })?;
    let turns = rail_events(a)?
        .into_iter()
        .filter(|it| it.ends_with("drained"));
    assert_eq!(
        Vec::from_iter(turns),
        ["eth1 drained", "eth2 drained", "eth1 drained"]
    );
    wait_for_health(&lab, a, 0, "")
}

#[test]
fn a_reload_that_fails_at_its_last_step_is_undone() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    a.sysctl("ipv6.conf.braid0.disable_ipv6", "1")?;
    a.run("ip link add spare type veth peer spare2")?;
    a.run("ip link add small link spare type macvlan mode passthru")?;
    let state = || {
        let devices = a.run("ip -brief link")?;
        let devices = Vec::from_iter(devices.lines().filter(|line| !line.starts_with("spare")));
        let addresses = a.run("ip -brief -4 address show dev braid0")?;
        anyhow::Ok((devices.join("\n"), addresses, mtus(a)?, a.pins()?))
    };
    let before = state()?;
    let rails = "[[rail]]\ndevice = 'eth1'\n[[rail]]\ndevice = 'small'";
    for (config, cause) in [
        (
            "mtu = 1400\naddresses = ['10.8.0.1/24', 'fd09::1/64']",
            "fd09::1",
        ),
        (
            "mtu = 9000\naddresses = ['10.8.0.1/24']",
            "small refuses an MTU of 9000",
        ),
    ] {
        without_loss(a, b, || {
            std::fs::write(a.config_path(), format!("name = 'n1'\n{config}\n{rails}"))?;
            Outcome::of(a.braid_command("reload"))?.assert_error(&[cause]);
            wait_for_health(&lab, a, 0, "over 2 rails")
        })?;
        assert_eq!(state()?, before);
    }
    Ok(())
}

/// The rails must be the devices that are named, though their parents have the same MACs.
pub fn run_on_stacked_rails(lab: &Lab) -> Result<()> {
    let [a, b] = lab.first_hosts();
    assert_eq!(a.mac("eth1")?, a.mac("under1")?);
    lab.start()?;
    a.run("ip link set eth1 down")?;
    a.wait_for_paths("n2", "eth1", State::Down)?;
    a.run("ip link set eth1 up")?;
    lab.wait_until_all_up()?;
    assert_stripes(lab, a, b)?;
    let rails = a.status()?.rails.into_iter().map(|rail| rail.device);
    assert_eq!(Vec::from_iter(rails), ["eth1", "eth2"]);
    Ok(())
}

#[test]
fn a_macvlan_with_its_parents_mac_is_the_rail() -> Result<()> {
    require!();
    run_on_stacked_rails(&stacked()?)
}

#[test]
#[ignore = "needs VLAN devices: `cargo xtask vm` runs it"]
fn a_vlan_device_is_a_rail_and_one_on_the_interface_opens_the_filters() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    (lab.nodes()).try_for_each(|node| stack_rails(node, "vlan id 7"))?;
    run_on_stacked_rails(&lab)?;
    let [a] = lab.first_hosts();
    for (change, is_promiscuous) in [
        ("add v link braid0 type vlan id 20", true),
        ("del v", false),
    ] {
        a.run(&format!("ip link {change}"))?;
        lab.wait_until("the rails' flags to follow", || {
            Ok(a.link("eth2")?["flags"].to_string().contains("PROMISC") == is_promiscuous)
        })?;
    }
    Ok(())
}

#[test]
fn xdp_is_neither_replaced_nor_attached_where_that_may_reset_the_nic() -> Result<()> {
    require!("bpftool");
    let lab = Cluster::new(1, 0)
        .config("[[rail]]\ndevice = 'nic'")
        .build(braid())?;
    let [node] = lab.first_hosts();
    // A tap runs XDP, and nothing is known of its driver.
    node.run("ip tuntap add nic mode tap")?;
    let program = || anyhow::Ok(node.link("nic")?["xdp"]["prog"]["id"].as_u64());
    let restart = |config: &str| {
        node.configure(config)?;
        node.restart()?;
        anyhow::Ok(node.status()?.rails[0].more["mode_reason"].to_string())
    };
    node.configure("xdp = 'auto'")?;
    node.start()?;
    assert_eq!(program()?, None);
    assert_eq!(restart("xdp = 'on'")?, "null");
    let first = program()?.context("XDP is not attached")?;
    for config in ["xdp = 'on'", "xdp = 'auto'"] {
        assert_eq!((restart(config)?, program()?), ("null".into(), Some(first)));
    }

    let settings = node.pin_dir().join("braid0/maps/settings");
    let bpftool = |line: String| {
        anyhow::Ok(serde_json::from_str::<Value>(
            &node.run(&format!("bpftool -j {line}"))?,
        )?)
    };
    let old = bpftool(format!("map show pinned {}", settings.display()))?["id"].take();
    assert!(restart("xdp = 'on'\nmax-peers = 77")?.contains("idle"));
    assert_eq!(program()?, Some(first));
    let bytes = bpftool(format!("map dump id {old}"))?[0]["value"].take();
    let bytes = bytes.as_array().context("the old settings are gone")?;
    assert!(
        bytes.iter().all(|byte| byte == "0x00"),
        "it still finds its rail"
    );

    node.braid("reload")?;
    assert!(program()? > Some(first));
    assert_eq!(node.status()?.rails[0].more["mode"], "xdp");
    restart("xdp = 'off'")?;
    assert_eq!(program()?, None);
    Ok(())
}

#[test]
fn the_doctor_names_a_filter_of_foreign_macs_until_a_path_disproves_it() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).build(braid())?;
    let [a, b] = lab.first_hosts();
    stack_rails(a, "macvlan mode passthru")?;
    a.run("ip link del eth2")?;
    a.run("ip link add link under2 name eth2 up type macvlan mode bridge")?;
    let filters = |flags: &str| {
        let report = Outcome::of(a.braid_command(&format!("doctor {flags}")))?.stdout;
        anyhow::Ok(String::from_iter(
            report.lines().filter(|line| line.contains(" filters ")),
        ))
    };
    let unknown = filters("--rail eth1 --rail eth2")?;
    assert!(
        unknown.starts_with("skipped") && unknown.contains("eth1 is a macvlan"),
        "{unknown}"
    );
    a.start().and(b.start())?;
    a.wait_for_paths("n2", "eth1", State::Up)?;
    let found = filters("")?;
    assert!(
        found.contains("eth2 reaches no peer") && found.contains("mode passthru"),
        "{found}"
    );
    assert!(!found.contains("eth1"), "{found}");
    a.braid("down").map(drop)
}
