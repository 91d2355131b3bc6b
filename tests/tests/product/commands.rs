//! The commands that look into a running node, or change it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Datagrams, Fault, Host, Lab, Process, State, Stream, wait_until};
use braid_tests::{braid, require};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::outcome::{Outcome, as_nobody};

pub fn wait_for_health(lab: &Lab, node: &Host, status: i32, words: &str) -> Result<()> {
    lab.wait_until(&format!("health {status} with {words:?}"), || {
        let health = Outcome::of(node.braid_command("health"))?;
        assert_eq!(health.stdout.lines().count(), 1, "{health:?}");
        Ok(health.code == Some(status) && health.stdout.contains(words))
    })
}

/// Runs `change` under many UDP flows in each direction, so that some use every path.
pub fn without_loss(a: &Host, b: &Host, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let directions = [(a, b), (b, a)].into_iter().cycle().take(16);
    let period = Duration::from_millis(4);
    let flows = directions
        .map(|(from, to)| Datagrams::start_with(from, to, (to.ip(), 0).into(), 64, period));
    let flows = flows.collect::<Result<Vec<_>>>()?;
    let go_on = || flows.iter().try_for_each(|flow| flow.wait_for_more(3));
    go_on()?;
    change()?;
    go_on()?;
    for flow in flows {
        flow.finish_intact().with_context(|| a.report())?;
    }
    Ok(())
}

#[test]
fn health_and_status_follow_each_cut() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    let _traffic = Datagrams::start(a, lab.host("n2"))?;
    wait_for_health(&lab, a, 0, "OK: fully redundant: 1 peer over 2 rails")?;

    lab.rail("n1", 2).fault(Fault::Cut)?;
    wait_for_health(&lab, a, 1, "DEGRADED: rail eth2 is down: ")?;
    let page = a.braid("status --memory")?;
    let row = page
        .lines()
        .skip_while(|line| !line.starts_with("PEER"))
        .nth(1);
    assert!(
        row.is_some_and(|row| row.starts_with("n2    eth2 -> eth2  down")),
        "{page}"
    );
    assert!(
        page.contains("per peer") && !page.contains('\x1b'),
        "{page}"
    );

    lab.rail("n1", 1).fault(Fault::Cut)?;
    wait_for_health(&lab, a, 2, "CUT OFF: cannot reach n2")?;
    lab.restore()?;
    wait_for_health(&lab, a, 0, "OK")?;
    a.kill()?;
    wait_for_health(&lab, a, 3, "UNKNOWN: no daemon")?;
    a.start()?;
    wait_for_health(&lab, a, 0, "OK")
}

#[test]
fn events_tell_the_history_and_then_the_news() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    let mut follow = a.braid_command("events --follow");
    follow
        .stdout(File::create(a.file("events"))?)
        .stderr(File::create(a.file("errors"))?);
    let mut follower = Process::spawn(follow)?;
    let wait_for = |words| {
        lab.wait_until(words, || {
            Ok(fs::read_to_string(a.file("events"))?.contains(words))
        })
    };
    wait_for("n2")?;
    lab.rail("n1", 1).fault(Fault::CarrierLoss)?;
    wait_for("rail eth1 is down: ")?;

    let lines = a.braid("events --json")?;
    let events = lines
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    let is_the_cut = |event: &Value| {
        event["rail"] == "eth1"
            && event["state"] == "down"
            && event["cause"].as_str().is_some_and(|it| !it.is_empty())
    };
    assert!(events.iter().any(is_the_cut), "{lines}");
    a.stop()?;
    assert_eq!(follower.wait()?.code(), Some(1));
    Ok(())
}

#[test]
fn any_user_may_look_but_only_root_may_change() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    for arguments in ["status", "health", "events"] {
        let outcome = Outcome::of(as_nobody(&lab, a, arguments)?)?;
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }
    for arguments in ["reload", "drain --rail eth1", "undrain --vlan 5", "down"] {
        Outcome::of(as_nobody(&lab, a, arguments)?)?.assert_error(&["root"]);
    }
    lab.wait_until_all_up()?;
    assert!(a.is_running());
    Ok(())
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_spares_the_daemon() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).build(braid())?;
    let [a, b] = lab.first_hosts();
    let closed_pipe = || {
        let (_, mut writer) = io::pipe()?;
        // A child that another test has just forked may still hold the reader.
        wait_until("the pipe to close", || Ok(writer.write(b"x").is_err()))?;
        anyhow::Ok(writer)
    };
    let mut run = a.braid_command("run --rail eth1 --rail eth2");
    run.stdout(closed_pipe()?).stderr(closed_pipe()?);
    let _daemon = Process::spawn(run)?;
    b.start()?;
    wait_for_health(&lab, a, 0, "OK")?;

    for arguments in ["status", "status --json", "events"] {
        let output = a
            .braid_command(arguments)
            .stdout(closed_pipe()?)
            .process_group(0)
            .output()?;
        assert_eq!(
            output.status.signal(),
            Some(Signal::SIGPIPE as i32),
            "{output:?}"
        );
        assert_eq!(output.stderr, b"");
    }
    Ok(())
}

#[test]
fn a_drained_rail_carries_no_data_either_way_and_nothing_is_lost() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    without_loss(a, b, || {
        a.braid("drain --rail eth1")?;
        // The maintenance begins as soon as the command returns.
        lab.rail("n1", 1).fault(Fault::Cut)
    })?;
    wait_for_health(&lab, a, 1, "rail eth1 is drained")?;
    Outcome::of(a.braid_command("drain --rail eth2"))?.assert_error(&["eth2"]);
    Outcome::of(a.braid_command("drain --rail eth9"))?.assert_error(&["eth9", "eth1"]);

    lab.restore()?;
    b.wait_for_paths("n1", "eth1", State::Drained)?;
    without_loss(a, b, || {
        a.braid("undrain --rail eth1")?;
        lab.wait_until_all_up()
    })
}

#[test]
fn a_drained_vlan_is_avoided_by_the_peer_too() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).vlans([101, 102]).start(braid())?;
    let [a, b] = lab.first_hosts();
    without_loss(a, b, || a.braid("drain --vlan 102").map(drop))?;
    let sent_on = |vlan| -> Result<u64> {
        let status = b.status()?;
        let paths = status
            .paths("n1")
            .iter()
            .filter(|path| path.vlan.is_some_and(|id| id.get() == vlan));
        Ok(paths.map(|path| path.tx_bytes).sum())
    };
    let stream = Stream::start(b, a)?;
    // It still stands in whenever a busy CPU makes the other VLAN's answers late.
    lab.wait_until("a stream to keep off the VLAN", || {
        let before = sent_on(102)?;
        stream.wait_for_more(4_000_000)?;
        Ok(sent_on(102)? == before)
    })?;
    assert!(sent_on(101)? > sent_on(102)?);
    stream.finish().map(drop)
}

/// Gives a node these rails, each with these VLANs, and reloads.
fn reload(node: &Host, rails: &[&str], vlans: &[u16]) -> Result<()> {
    let mut config = format!(
        "name = '{}'\naddresses = ['{}/24']\n",
        node.name(),
        node.ip()
    );
    for rail in rails {
        config += &format!("[[rail]]\ndevice = '{rail}'\nvlans = {vlans:?}\n");
    }
    fs::write(node.config_path(), config)?;
    node.braid("reload").map(drop)
}

fn wait_for_paths_up(lab: &Lab, count: usize) -> Result<()> {
    for node in lab.nodes() {
        node.wait_for_status(&format!("{count} paths, all up"), |status| {
            let paths = status.peers.iter().flat_map(|peer| &peer.paths);
            paths.map(|path| path.state).eq(vec![State::Up; count])
        })?;
    }
    Ok(())
}

#[test]
fn removing_and_adding_a_rail_loses_no_packet() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    without_loss(a, b, || {
        for rails in [
            &["eth2"][..],
            &["eth2", "eth1"],
            &["eth1"],
            &["eth1", "eth2"],
        ] {
            reload(a, rails, &[])?;
            wait_for_paths_up(&lab, rails.len())?;
        }
        Ok(())
    })
}

#[test]
fn removing_and_adding_a_vlan_loses_no_packet() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).vlans([101, 102]).start(braid())?;
    let [a, b] = lab.first_hosts();
    without_loss(a, b, || {
        for vlans in [&[102][..], &[102, 101], &[101], &[101, 102]] {
            reload(a, &["eth1", "eth2"], vlans)?;
            wait_for_paths_up(&lab, 2 * vlans.len())?;
        }
        Ok(())
    })
}

#[test]
fn a_bad_config_changes_nothing_and_sighup_reloads_a_good_one() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    for (bad, cause) in [
        ("mtu = 1400\nspeed = 5", "braid.toml:4: speed = 5"),
        ("mtu = 1400\nkey-file = 'absent'", "absent"),
        ("mtu = 1400\nplan = 'absent'", "absent"),
        (
            "mtu = 1400\n[metrics]\nlisten = '192.0.2.1:9746'",
            "192.0.2.1",
        ),
    ] {
        a.configure(bad)?;
        Outcome::of(a.braid_command("reload"))?.assert_error(&[cause]);
        assert_eq!(a.link("braid0")?["mtu"], 1500);
    }
    a.configure("mtu = 1400")?;
    a.signal(Signal::SIGHUP)?;
    lab.wait_until("the new MTU", || Ok(a.link("braid0")?["mtu"] == 1400))
}
