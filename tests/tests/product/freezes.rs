//! Faults that leave a path, and that probes alone do not show.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Datagrams, Fault, Host, Stream};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW, wait_until_striped};

/// Waits until `braid health` finds the node degraded, in these words.
fn wait_for_complaint(node: &Host, words: &str) -> Result<()> {
    braid_lab::wait_until(&format!("health to say {words:?}"), || {
        let output = node.braid_command("health").output()?;
        Ok(output.status.code() == Some(1) && String::from_utf8(output.stdout)?.contains(words))
    })
    .map_err(|error| error.context(node.report()))
}

#[test]
fn a_stream_outlives_a_hung_rail_a_switch_that_drops_ip_and_a_loop_and_each_is_named() -> Result<()>
{
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    for (cables, fault, words) in [
        (lab.rail("n1", 1), Fault::Hang, "stopped sending"),
        (lab.cables_of("sw2"), Fault::DropIp, "drops IP packets"),
        (lab.cables_of("sw1"), Fault::Loop, "has a loop"),
    ] {
        wait_until_striped(&lab, a)?;
        cables.fault(fault)?;
        wait_for_complaint(a, words)?;
        stream.wait_for_more(4 * MEGABYTE)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    a.braid("health")?;
    stream.finish().map(drop)
}

#[test]
fn a_stream_outlives_either_switch_that_drops_ip_without_daemons() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    wait_until_striped(&lab, a)?;
    a.stop()?;
    b.stop()?;
    for switch in ["sw1", "sw2"] {
        lab.cables_of(switch).fault(Fault::DropIp)?;
        stream.wait_for_more(8 * MEGABYTE)?;
        lab.restore()?;
    }
    stream.finish().map(drop)
}

#[test]
fn a_hung_nic_with_an_address_of_its_own_is_reported_and_left_up() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a] = lab.first_hosts();
    a.address_rails()?;
    a.run("ip route add default via 10.101.0.2")?;
    lab.rail("n1", 1).fault(Fault::Hang)?;
    wait_for_complaint(a, "stopped sending")?;
    assert!(a.braid("events")?.contains("it is not reset"));
    assert!(a.run("ip route")?.contains("default via"));
    Ok(())
}

#[test]
fn a_rare_echo_loses_one_datagram_at_most_to_the_cut_of_either_rail() -> Result<()> {
    require!("ping");
    for rail in [1, 2] {
        let lab = Cluster::new(2, 2).start(braid())?;
        let [a, b] = lab.first_hosts();
        a.wait_until_reaches(b.ip())?;
        // The kernels must see to it: a daemon might find the cut between two echoes.
        a.stop()?;
        b.stop()?;
        lab.rail("n1", rail).fault(Fault::Cut)?;
        let ping = a.ping(b.ip(), "-c 4 -i 0.3 -W 2")?;
        assert!(ping.received >= 3, "{ping:?}");
    }
    Ok(())
}

#[test]
fn peers_are_found_through_the_cut_of_either_rail_without_daemons() -> Result<()> {
    require!("ping");
    let lab = Cluster::one_switch(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    a.stop()?;
    b.stop()?;
    for rail in [1, 2] {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        for (from, to) in [(a, b), (b, a)] {
            (from.run("ip neighbour flush all")).and(to.run("ip neighbour flush all"))?;
            from.wait_until_reaches(to.ip())?;
        }
        lab.restore()?;
    }
    Ok(())
}

#[test]
fn protected_datagrams_arrive_once_through_a_bridge_that_trims_them() -> Result<()> {
    require!();
    let protect = "[[rule]]\nprotocol = \"udp\"\nmode = \"protect\"";
    let lab = Cluster::new(2, 2).config(protect).build(braid())?;
    lab.cables_of("sw1").fault(Fault::Netfilter)?;
    lab.start()?;
    let [a, b] = lab.first_hosts();
    let datagrams = Datagrams::start_with(a, b, (b.ip(), 0).into(), 64, Duration::from_millis(1))?;
    datagrams.wait_for_more(200)?;
    wait_for_complaint(a, "bridge-nf-call-iptables")?;
    lab.restore()?;
    a.wait_for_status("protection", |status| status.counted("protected") > 100)?;
    a.braid("health")?;
    datagrams.finish_intact().map(drop)
}

#[test]
fn a_daemon_that_takes_over_checks_the_paths_before_it_says_ok() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    b.stop()?;
    a.kill()?;
    lab.cables_of("n2").fault(Fault::Cut)?;
    a.start()?;
    let health = a.braid_command("health").output()?;
    let line = String::from_utf8(health.stdout)?;
    assert!(
        line.contains("on no path") || line.contains("cannot reach"),
        "{line}"
    );
    Ok(())
}
