//! The release and this build in one cluster, and on one node in turn.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Attachment, Cluster, Datagrams, Fault, Host, Lab, Rate, State, Stream};
use braid_tests::{braid, require};
use serde_json::{Value, json};

use crate::{frozen, release};

const PROTECTED: u16 = 5405;
const SOME_BYTES: u64 = 1 << 20;

/// Nodes of the release, with a key and a rule that protects a port. No daemon runs yet.
fn released(cluster: Cluster) -> Result<Lab> {
    let key = json!(frozen("key"));
    let rule = format!("[[rule]]\nprotocol = \"udp\"\nports = [{PROTECTED}]\nmode = \"protect\"");
    let cluster = cluster.config(&format!("key-file = {key}\n{rule}"));
    cluster.rate(Rate::from_mbps(100)).build(release()?)
}

/// A stream in each direction.
fn streams(lab: &Lab) -> Result<[Stream; 2]> {
    let [a, b] = lab.first_hosts();
    Ok([Stream::start(a, b)?, Stream::start(b, a)?])
}

/// Fails unless a stream from each node gives both its rails at least a third.
fn assert_both_stripe(lab: &Lab) -> Result<()> {
    let [a, b] = lab.first_hosts();
    for (from, to) in [(a, b), (b, a)] {
        let (before, stream) = (from.sent_bytes()?, Stream::start(from, to)?);
        stream.wait_for_more(8 * SOME_BYTES)?;
        stream.finish()?;
        let sent = from.sent_bytes()?.into_iter().zip(before);
        let sent: Vec<_> = sent.map(|(now, before)| now - before).collect();
        let third = sent.iter().sum::<u64>() / 3;
        assert!(
            sent.iter().all(|&it| it > third),
            "{} sent {sent:?}",
            from.name()
        );
    }
    Ok(())
}

/// Cuts each rail in turn, under streams in both directions.
fn assert_both_fail_over(lab: &Lab) -> Result<()> {
    let ([a, b], streams) = (lab.first_hosts(), streams(lab)?);
    for rail in [1, 2] {
        lab.cables_of(&format!("sw{rail}")).fault(Fault::Cut)?;
        for (node, peer) in [(a, b), (b, a)] {
            node.wait_for_paths(peer.name(), &format!("eth{rail}"), State::Down)?;
        }
        streams
            .iter()
            .try_for_each(|it| it.wait_for_more(4 * SOME_BYTES))?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    streams.into_iter().try_for_each(|it| it.finish().map(drop))
}

fn identity(node: &Host) -> Result<Value> {
    let link = node.link("braid0")?;
    let addresses = node.run("ip -brief -4 address show dev braid0")?;
    let addresses: Vec<_> = addresses.split_whitespace().skip(2).collect();
    Ok(json!([
        link["ifindex"],
        link["address"],
        link["mtu"],
        addresses
    ]))
}

/// What `braid down` must put back.
fn traces(node: &Host) -> Result<String> {
    let lines = ["ip -d link", "ip -4 route show table all", "tc qdisc"].map(|it| node.run(it));
    let lines = lines.into_iter().collect::<Result<String>>()?;
    Ok(format!(
        "{:?} {}\n{lines}",
        node.pins()?,
        fs::exists(node.run_dir())?
    ))
}

#[test]
#[ignore = "needs the release: cargo xtask compat"]
fn a_mixed_cluster_stripes_and_fails_over_both_ways() -> Result<()> {
    require!();
    for cluster in [
        Cluster::new(2, 2),
        Cluster::new(2, 2).vlans([101, 102]).trunks(),
    ] {
        let lab = released(cluster)?;
        lab.host("n2").install(&braid())?;
        lab.start()?;
        assert_both_stripe(&lab)?;
        assert_both_fail_over(&lab)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the release: cargo xtask compat"]
fn guests_of_the_release_are_served_through_a_cut_and_striped_once_it_is_upgraded() -> Result<()> {
    require!();
    let lab = released(Cluster::new(2, 2))?;
    let [old, new] = lab.first_hosts();
    new.install(&braid())?;
    lab.start()?;
    let add_guest = |node: &Host, number| {
        node.bridge_interface()?;
        node.add_guest(number, Attachment::Bridge, "braid0")
    };
    let [a, b] = [add_guest(old, 51)?, add_guest(new, 52)?];
    let streams = [Stream::start(&a, &b)?, Stream::start(&b, &a)?];
    for switch in ["sw1", "sw2"] {
        lab.cables_of(switch).fault(Fault::Cut)?;
        (streams.iter()).try_for_each(|it| it.wait_for_more(4 * SOME_BYTES))?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    assert_eq!(new.status()?.more["guests"][0]["peers"], json!([]));

    old.install(&braid())?;
    old.restart()?;
    for (node, peer) in [(old, new), (new, old)] {
        node.wait_for_status("a channel", |status| {
            let mut guests = status.more["guests"].as_array().into_iter().flatten();
            guests.any(|guest| guest["peers"] == json!([peer.name()]))
        })?;
    }
    (streams.iter()).try_for_each(|it| it.wait_for_more(4 * SOME_BYTES))?;
    streams.into_iter().try_for_each(|it| it.finish().map(drop))
}

#[test]
#[ignore = "needs the release: cargo xtask compat"]
fn an_upgrade_under_traffic_loses_no_packet() -> Result<()> {
    require!("ping");
    let lab = released(Cluster::new(2, 2).vlans([101]))?;
    let [a, b] = lab.first_hosts();
    let untouched = traces(a)?;
    lab.start()?;
    a.wait_until_reaches(b.ip())?;
    let identities = [identity(a)?, identity(b)?];
    let streams = streams(&lab)?;
    let mut flows = Vec::new();
    for (from, to) in [(a, b), (b, a)] {
        for port in [0, PROTECTED] {
            let (address, period) = ((to.ip(), port).into(), Duration::from_micros(500));
            flows.push(Datagrams::start_with(from, to, address, 64, period)?);
        }
    }

    for node in [a, b] {
        flows.iter().try_for_each(|flow| flow.wait_for_more(200))?;
        node.install(&braid())?;
        // Between the package's upgrade and the restart, the new command meets the old daemon.
        assert_eq!(node.status()?.peers.len(), 1);
        node.restart()?;
        lab.wait_until_all_up()?;
    }
    flows.iter().try_for_each(|flow| flow.wait_for_more(2000))?;
    for flow in flows {
        flow.finish_intact().with_context(|| lab.report())?;
    }
    streams
        .into_iter()
        .try_for_each(|it| it.finish().map(drop))?;
    assert_eq!([identity(a)?, identity(b)?], identities);

    assert_both_stripe(&lab)?;
    assert_both_fail_over(&lab)?;
    a.braid("down")?;
    assert_eq!(traces(a)?, untouched);
    Ok(())
}

#[test]
#[ignore = "needs the release: cargo xtask compat"]
fn down_removes_all_that_the_release_made() -> Result<()> {
    require!();
    let lab = released(Cluster::new(2, 2).vlans([101]))?;
    let untouched = lab.nodes().map(traces).collect::<Result<Vec<_>>>()?;
    lab.start()?;
    // One of the daemons still runs.
    lab.host("n1").kill()?;
    for (node, untouched) in lab.nodes().zip(untouched) {
        node.install(&braid())?;
        node.braid("down")?;
        assert_eq!(traces(node)?, untouched);
    }
    Ok(())
}
