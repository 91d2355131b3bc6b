//! The daemon comes and goes, and the traffic stays.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid_lab::{Cluster, Datagrams, Host, Stream, pause, stdout_of};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::bpf::{Hook, tcx_programs};
use crate::checks::{SLOW, assert_stripes, machine, wait_until_striped};

/// How many programs run on each rail and on the interface, if there is one.
pub fn programs(node: &Host) -> Result<Vec<u32>> {
    let rails = node.rails().map(|rail| (rail, Hook::Ingress, "ingress"));
    let interface = node
        .link("braid0")
        .ok()
        .map(|_| ("braid0", Hook::Egress, "egress"));
    let count = |(device, hook, direction)| {
        let filters = node.run(&format!("tc filter show dev {device} {direction}"))?;
        let linked = tcx_programs(node, device, hook)?.unwrap_or(0);
        Ok(linked + filters.matches("handle").count() as u32)
    };
    rails.chain(interface).map(count).collect()
}

/// All that Braid could leave behind.
fn traces(node: &Host) -> Result<String> {
    let files = (node.run_dir().exists(), programs(node)?);
    Ok(format!("{files:?}\n{}", machine(node)?))
}

fn refusal(node: &Host, flags: &str) -> String {
    let error = node.braid(&format!("run {flags}"));
    format!("{:#}", error.expect_err("the start should fail"))
}

pub fn lose_nothing_to_restarts(cluster: Cluster) -> Result<()> {
    // A peer that took silence for absence would forget the node within this test.
    let lab = cluster
        .config("[probe]\nforget-after = \"2s\"")
        .rate(SLOW)
        .start(braid())?;
    let [a, b] = lab.first_hosts();
    let identity = || -> Result<_> {
        let mut devices: Value = serde_json::from_str(&a.run("ip -j -4 address show dev braid0")?)?;
        Ok((devices[0].take(), a.mac("braid0")?))
    };
    let before = identity()?;
    a.wait_until_reaches(b.ip())?;
    let flows = [Datagrams::start(a, b)?, Datagrams::start(b, a)?];
    let wait_for_more = |count| flows.iter().try_for_each(|flow| flow.wait_for_more(count));

    a.restart()?;
    wait_for_more(100)?;
    a.kill()?;
    // Another size makes the daemon move to new maps, as an upgrade does.
    a.configure("max-peers = 77")?;
    a.start()?;
    wait_for_more(100)?;
    a.kill()?;
    // Longer than the kernel programs heed a daemon, and than the peer remembers the absent.
    pause(Duration::from_millis(3500))?;
    wait_for_more(100)?;
    for flow in flows {
        flow.finish_intact().with_context(|| lab.report())?;
    }

    let stream = Stream::start(a, b)?;
    wait_until_striped(&lab, b)?;
    a.start()?;
    wait_until_striped(&lab, a)?;
    stream.finish()?;
    assert_eq!(identity()?, before);
    lab.wait_until_all_up()?;
    assert_eq!(b.setbacks()?, [""; 0]);
    Ok(())
}

#[test]
fn stopping_killing_and_upgrading_the_daemon_loses_no_packet() -> Result<()> {
    require!("ping");
    lose_nothing_to_restarts(Cluster::new(2, 2).vlans([101]))
}

#[test]
fn kills_during_the_start_leave_one_program_per_hook_and_nothing_after_down() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).vlans([101]).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    let before = traces(a)?;
    let began = Instant::now();
    b.start()?;
    let start_time = began.elapsed();
    for round in 0..20 {
        a.spawn()?;
        pause(start_time * (round % 10 + 2) / 10)?;
        a.kill()?;
        if round < 10 {
            a.braid("down")?;
            // Until it has a journal, a daemon cannot tell `down` which directories it made.
            _ = std::fs::remove_dir(a.run_dir());
            _ = a.enter(|| Ok(std::fs::remove_dir(a.pin_dir())?));
            assert_eq!(traces(a)?, before, "round {round}");
        }
    }
    a.start()?;
    lab.wait_until_all_up()?;
    assert_eq!(programs(a)?, [1, 1, 1]);
    assert_stripes(&lab, a, b)
}

#[test]
fn a_second_daemon_is_refused_whichever_directories_it_sees() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    let [a, b] = lab.first_hosts();
    let before = traces(a)?;
    lab.start()?;
    let running = (a.pins()?, programs(a)?);
    let other_run = format!("--run-dir {}", a.file("other").display());
    let other_pins = format!("--pin-dir {}", a.file("bpf/other").display());
    let both = format!("{other_run} {other_pins}");
    for directories in ["", &other_run, &other_pins, &both] {
        let error = refusal(a, &format!("--rail eth1 {directories}"));
        assert!(error.contains("already running"), "{error}");
    }
    a.stop()?;
    let error = refusal(a, &format!("--rail eth1 {other_pins}"));
    assert!(error.contains("--pin-dir"), "{error}");
    assert_eq!((a.pins()?, programs(a)?), running);
    assert!(!a.file("other").exists() && !a.enter(|| Ok(a.file("bpf/other").exists()))?);
    assert_stripes(&lab, b, a)?;

    // As under `ip netns exec`, the pins are out of sight, and they alone stay.
    stdout_of(&mut a.braid_command(&format!("down {other_pins}")))?;
    assert_eq!(programs(a)?, [0, 0]);
    a.braid("down")?;
    _ = a.enter(|| Ok(std::fs::remove_dir(a.pin_dir())?));
    assert_eq!(traces(a)?, before);
    Ok(())
}

#[test]
fn a_start_that_fails_at_its_last_step_undoes_itself() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).vlans([101]).ipv6().build(braid())?;
    let node = lab.host("n1");
    node.run("ip link set eth2 down")?;
    node.sysctl("ipv6.conf.default.disable_ipv6", "1")?;
    node.configure("mtu = 9000")?;
    let before = traces(node)?;
    let error = refusal(node, &format!("--config {}", node.config_path().display()));
    assert!(
        error.contains("cannot add the address fd09::1/64"),
        "{error}"
    );
    assert_eq!(traces(node)?, before);
    Ok(())
}

#[test]
fn a_ninth_rail_is_refused() -> Result<()> {
    require!();
    let lab = Cluster::one_switch(1, 9).build(braid())?;
    let node = lab.host("n1");
    let before = traces(node)?;
    let flags: String = node.rails().map(|rail| format!("--rail {rail} ")).collect();
    for flags in [flags, format!("--config {}", node.config_path().display())] {
        let error = refusal(node, &flags);
        assert!(error.contains("at most 8 rails"), "{error}");
    }
    assert_eq!(traces(node)?, before);
    Ok(())
}
