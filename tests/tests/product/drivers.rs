//! A node's whole life on the drivers of real NICs, in a guest of `cargo xtask vm`. Emulation is slow,
//! so one lab serves many steps.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Datagrams, Host, Lab, Model};
use braid_tests::braid;

use crate::nics::{outlive_a_cut, stripe};

const XDP: &str = "xdp = \"on\"";
const JUMBO: &str = "mtu = 9000";
/// Another size makes the daemon move to new maps, as an upgrade does.
const NEW_MAPS: &str = "max-peers = 77";

/// Runs `change` under datagrams in both directions, and fails if one is lost.
fn without_loss(lab: &Lab, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let [a, b] = lab.first_hosts();
    a.wait_until_reaches(b.ip())?;
    let directions = [(a, b), (b, a)].repeat(3).into_iter();
    let period = Duration::from_millis(50);
    let flows = directions
        .map(|(from, to)| Datagrams::start_with(from, to, (to.ip(), 0).into(), 64, period));
    let flows = flows.collect::<Result<Vec<_>>>()?;
    change()?;
    Model::wait_until_all_up(lab)?;
    (flows.into_iter())
        .try_for_each(|flow| flow.finish_intact().map(drop).with_context(|| lab.report()))
}

/// Fails if `change` resets one of the node's NICs.
fn without_reset(node: &Host, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Model::resets(node)?;
    change()?;
    assert_eq!(Model::resets(node)?, before, "resets of the NICs");
    Ok(())
}

#[track_caller]
fn assert_rails(node: &Host, mode: &str, mtu: u32) -> Result<()> {
    let status = node.status()?;
    for rail in &status.rails {
        assert!(
            rail.more["mode"] == mode && rail.more["mtu"] == mtu,
            "{rail:?}"
        );
    }
    assert_eq!(status.more["mtu"], mtu);
    Ok(())
}

/// Gives both nodes a larger MTU at the same time, each by a reload.
fn raise_mtu(lab: &Lab, configs: [&str; 2]) -> Result<()> {
    let [a, b] = lab.first_hosts();
    let before = Model::resets(a)?;
    without_loss(lab, || {
        a.configure(&format!("{JUMBO}\n{}", configs[0]))?;
        b.configure(&format!("{JUMBO}\n{}", configs[1]))?;
        std::thread::scope(|scope| {
            let reloads = [a, b].map(|node| scope.spawn(|| node.braid("reload")));
            (reloads.into_iter()).try_for_each(|it| it.join().expect("no panic").map(drop))
        })
    })?;
    let after = Model::resets(a)?;
    assert!(
        after[0] > before[0] && after[1] > before[1],
        "this NIC cannot show anything"
    );
    assert_rails(a, "tc", 9000)?;
    a.wait_for_pings(b.ip(), 3, "-Mdo -s8972")
}

/// What `braid down` must put back.
fn traces(node: &Host) -> Result<String> {
    let mut traces = format!("{:?}", node.pins()?);
    for rail in Model::RAILS {
        let link = node.run(&format!("ip -details -json link show dev {rail}"))?;
        let link: serde_json::Value = serde_json::from_str(&link)?;
        for key in ["mtu", "promiscuity", "allmulti", "xdp"] {
            traces += &format!("{key}: {}\n", link[0][key]);
        }
        traces += &node.run(&format!("ethtool --show-offload {rail}"))?;
        let macs = node.run(&format!("bridge fdb show dev {rail} self permanent"))?;
        traces.extend(macs.lines().filter(|line| !line.starts_with(['0', '3'])));
    }
    Ok(traces)
}

/// `has_xdp` tells whether the driver takes XDP at the usual MTU.
fn live_a_life(model: Model, has_xdp: bool) -> Result<()> {
    let lab = model.lab(braid(), 1500, "")?;
    let [a, b] = lab.first_hosts();
    let untouched = traces(a)?;
    without_reset(a, || Model::start(&lab))?;
    assert_rails(a, "tc", 1500)?;
    stripe(a, b)?;
    outlive_a_cut(&lab)?;

    let mode = if has_xdp { "xdp" } else { "tc" };
    without_loss(&lab, || {
        a.configure(XDP)?;
        a.braid("reload")?;
        assert_rails(a, mode, 1500)?;
        without_reset(a, || {
            a.restart()?;
            a.configure(&format!("{XDP}\n{NEW_MAPS}"))?;
            a.restart()
        })
    })?;
    assert_rails(a, mode, 1500)?;
    stripe(b, a)?;

    raise_mtu(&lab, [&format!("{XDP}\n{NEW_MAPS}"), ""])?;
    stripe(a, b)?;
    a.braid("down")?;
    assert_eq!(traces(a)?, untouched);
    Ok(())
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn igb_from_start_to_down() -> Result<()> {
    live_a_life(Model::Igb, true)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn e1000e_from_start_to_down() -> Result<()> {
    live_a_life(Model::E1000e, false)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn vmxnet3_from_start_to_down() -> Result<()> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    live_a_life(Model::Vmxnet3, !kernel.starts_with("6.1."))
}

/// Starts a node again with an MTU that igb refuses while it runs XDP.
fn restart_with_jumbo_frames(lab: &Lab, more: &str) -> Result<()> {
    let [a] = lab.first_hosts();
    without_loss(lab, || {
        a.configure(&format!("{JUMBO}\n{more}"))?;
        a.restart()?;
        let has_it = |status: &braid_lab::Status| status.more["mtu"] == 9000;
        a.wait_for_status("the new MTU", has_it).map(drop)
    })?;
    assert_rails(a, "tc", 9000)
}

fn igb_with_xdp() -> Result<Lab> {
    let lab = Model::Igb.lab(braid(), 1500, "vlans = [101]")?;
    let [a] = lab.first_hosts();
    a.configure(XDP)?;
    Model::start(&lab)?;
    assert_rails(a, "xdp", 1500)?;
    Ok(lab)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn igb_streams_under_xdp_and_outlives_a_cut() -> Result<()> {
    let lab = igb_with_xdp()?;
    let [a, b] = lab.first_hosts();
    stripe(b, a)?;
    outlive_a_cut(&lab)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn igb_gives_xdp_up_for_jumbo_frames_without_loss() -> Result<()> {
    restart_with_jumbo_frames(&igb_with_xdp()?, XDP)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn igb_is_upgraded_from_the_release_without_a_reset() -> Result<()> {
    let release = std::env::var_os("BRAID_RELEASE_BIN").map(PathBuf::from);
    let lab = Model::Igb.lab(release.context("BRAID_RELEASE_BIN is not set")?, 1500, "")?;
    let [a, b] = lab.first_hosts();
    Model::start(&lab)?;
    // The release attached XDP unasked, and detaching it would reset the NICs.
    assert_rails(a, "xdp", 1500)?;
    a.install(&braid())?;
    without_reset(a, || without_loss(&lab, || a.restart()))?;
    assert_rails(a, "xdp", 1500)?;
    stripe(a, b)?;
    restart_with_jumbo_frames(&lab, "")
}
