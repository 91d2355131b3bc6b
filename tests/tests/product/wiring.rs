//! Any cabling behaves as one Ethernet.

use std::collections::BTreeSet;

use anyhow::Result;
use braid_lab::{Capture, Cluster, Fault, Host, Lab, Mac, State, Stream, wait_for};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::checks::{SLOW, assert_all_hear_each_once, assert_stripes, wait_until_striped};

fn exchange_all_kinds(lab: &Lab) -> Result<()> {
    let [a, b] = lab.first_hosts();
    assert_stripes(lab, a, b)?;
    assert_all_hear_each_once(lab)
}

#[test]
fn rails_work_back_to_back_and_with_crossed_cables() -> Result<()> {
    require!();
    for cluster in [Cluster::back_to_back(2), Cluster::crossed()] {
        exchange_all_kinds(&cluster.rate(SLOW).start(braid())?)?;
    }
    Ok(())
}

#[test]
fn no_mac_moves_between_rails_on_one_switch_or_on_linked_ones() -> Result<()> {
    require!();
    for cluster in [Cluster::one_switch(2, 2), Cluster::linked_switches(2, 2)] {
        let lab = cluster.rate(SLOW).start(braid())?;
        let tap = |rail| Capture::incoming(lab.switches(), lab.rail("n1", rail).ports()[0]);
        let taps = [tap(1)?, tap(2)?];
        exchange_all_kinds(&lab)?;
        let sources = |tap: &Capture| -> Result<BTreeSet<Mac>> {
            Ok(tap.take()?.iter().map(|frame| frame.source).collect())
        };
        let (first, second) = (sources(&taps[0])?, sources(&taps[1])?);
        assert!((&first | &second).contains(&lab.host("n1").mac("braid0")?));
        assert!(first.is_disjoint(&second), "{first:?} and {second:?}");
    }
    Ok(())
}

#[test]
fn broadcasts_arrive_once_before_during_and_after_a_cut() -> Result<()> {
    require!();
    let linked = Cluster::linked_switches(2, 2).plain_host("h1", "sw2");
    for cluster in [Cluster::new(3, 2), linked] {
        let lab = cluster.rate(SLOW).start(braid())?;
        assert_all_hear_each_once(&lab)?;
        lab.rail("n1", 1).fault(Fault::Cut)?;
        lab.host("n1").wait_for_paths("n2", "eth1", State::Down)?;
        assert_all_hear_each_once(&lab)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
        assert_all_hear_each_once(&lab)?;
    }
    Ok(())
}

#[test]
fn nodes_with_one_rail_use_both_rails_of_a_larger_one() -> Result<()> {
    require!();
    let cluster = Cluster::one_switch(1, 2)
        .node("n2", ["sw1"])
        .node("n3", ["sw1"]);
    let lab = cluster.rate(SLOW).start(braid())?;
    let [large, b, c] = lab.first_hosts();
    assert_stripes(&lab, large, b)?;
    let first = Stream::start(b, large)?;
    wait_until_striped(&lab, large)?;
    let second = Stream::start(c, large)?;
    wait_until_striped(&lab, large)?;
    first.finish().and(second.finish()).map(drop)
}

/// Adds IPv6 addresses, and returns how many of them duplicate address detection refuses.
fn refused(node: &Host, addresses: &[String]) -> Result<usize> {
    let add = |address| format!("address add {address}/64 dev braid0");
    node.batch("ip", &Vec::from_iter(addresses.iter().map(add)))?;
    wait_for("duplicate address detection", || {
        let devices: Value = serde_json::from_str(&node.run("ip -j -6 address show dev braid0")?)?;
        let all = || devices[0]["addr_info"].as_array().into_iter().flatten();
        let with = |flag| all().filter(|address| address[flag] == true).count();
        Ok((with("tentative") == with("dadfailed")).then(|| with("dadfailed")))
    })
}

#[test]
fn ipv6_finds_real_duplicate_addresses_and_no_others() -> Result<()> {
    require!();
    for cluster in [Cluster::new(2, 2), Cluster::one_switch(2, 2)] {
        let lab = cluster.rate(SLOW).start(braid())?;
        let [a, b] = lab.first_hosts();
        // With its nonces Linux would know its own solicitations, and hide any that come back.
        for scope in ["all", "braid0"] {
            a.sysctl(&format!("ipv6.conf.{scope}.enhanced_dad"), "0")?;
        }
        let addresses = Vec::from_iter((1..=50).map(|n| format!("fd09::1:{n}")));
        assert_eq!(refused(a, &addresses)?, 0);
        assert_eq!(refused(b, &addresses[..1])?, 1);
    }
    Ok(())
}

#[test]
fn clones_get_distinct_macs_that_the_order_of_rails_does_not_change() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    let macs = |node: &Host| -> Result<BTreeSet<(String, String)>> {
        let rails = node.status()?.rails.into_iter();
        let rails = rails.map(|rail| (rail.device, rail.more["mac"].to_string()));
        Ok(rails
            .chain([("braid0".into(), node.mac("braid0")?.to_string())])
            .collect())
    };
    // Without a config both have this machine's name.
    a.start_with("--rail eth1 --rail eth2 --address 10.9.0.1/24")?;
    b.start_with("--rail eth1 --rail eth2 --address 10.9.0.2/24")?;
    a.wait_for_status("its namesake", |status| status.peer(&status.name).is_some())?;
    a.wait_until_reaches(b.ip())?;
    let before = macs(a)?;
    assert!(before.is_disjoint(&macs(b)?));

    a.braid("down")?;
    a.wait_for_exit()?;
    a.start_with("--rail eth2 --rail eth1")?;
    assert_eq!(macs(a)?, before);
    Ok(())
}

#[test]
fn nodes_with_the_same_mac_report_the_clash() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 1).build(braid())?;
    for node in lab.nodes() {
        node.run("ip link set eth1 address 02:00:00:00:00:01")?;
        node.start()?;
    }
    let [a, b] = lab.first_hosts();
    for (node, other) in [(a, b), (b, a)] {
        let mac = node.mac("braid0")?.to_string();
        node.wait_for_status("a warning", |status| {
            status.warns_of(other.name()) && status.warns_of(&mac)
        })?;
    }
    Ok(())
}
