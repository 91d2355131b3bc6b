//! Real drivers, on the emulated NICs of a guest of `cargo xtask vm`.

use anyhow::Result;
use braid_lab::{Capture, Frame, Host, Lab, Mac, Model, State, Stream, VlanId};
use braid_tests::braid;
use serde_json::Value;

use crate::checks::EXPERIMENT;

const RAILS: [&str; 2] = Model::RAILS;
const VLAN: u16 = 101;

/// Sends a checked stream until each rail has carried a good part of it.
pub fn stripe(from: &Host, to: &Host) -> Result<()> {
    let sent = |rail| anyhow::Ok(from.link(rail)?["stats64"]["tx"]["bytes"].as_u64());
    let stream = Stream::start(from, to)?;
    for rail in RAILS {
        let goal = sent(rail)?.map(|bytes| bytes + 500_000);
        braid_lab::wait_until("both rails to carry data", || Ok(sent(rail)? > goal))?;
    }
    stream.finish()?;
    assert_eq!(to.counters()?.get("TcpInCsumErrors"), 0);
    Ok(())
}

/// Whether the first NIC of `to` lets in a frame of this VLAN for this MAC.
fn admits(from: &Host, to: &Host, destination: Mac, vlan: Option<VlanId>) -> Result<bool> {
    let frame = |destination, vlan, mark| Frame {
        destination,
        source: Mac::new([2, 0, 0, 0, 0, 1]),
        vlan,
        ethertype: EXPERIMENT,
        payload: vec![mark; 60],
    };
    let (trial, marker) = (
        frame(destination, vlan, 1),
        frame(to.mac(RAILS[0])?, None, 2),
    );
    let (wire, arrivals) = (
        Capture::incoming(from, RAILS[0])?,
        Capture::incoming(to, RAILS[0])?,
    );
    wire.send(&trial)?;
    wire.send(&marker)?;
    Ok(arrivals
        .take_until(|frame| *frame == marker)?
        .contains(&trial))
}

fn hardware_filters_open_for_braid_until_down(model: Model) -> Result<()> {
    let lab = model.lab(braid(), 1500, &format!("vlans = [{VLAN}]"))?;
    let [a, b] = lab.first_hosts();
    // An e1000 filters VLANs only once it has been told of one.
    b.run("ip link add link eth1 name other up type vlan id 7")?;
    // The emulated virtio NIC starts with all of them open, and closes one that is withdrawn.
    b.run(&format!(
        "ip link add link eth1 name brief up type vlan id {VLAN}"
    ))?;
    b.run("ip link del brief")?;
    let own = b.mac(RAILS[0])?;
    let is_filtering = || {
        let stranger = Mac::new([2, 0, 0, 0, 0, 2]);
        anyhow::Ok(!admits(a, b, own, VlanId::new(VLAN))? && !admits(a, b, stranger, None)?)
    };
    assert!(admits(a, b, own, VlanId::new(7))?);
    assert!(is_filtering()?, "this NIC cannot show anything");
    let macs_before = b.run("bridge fdb show dev eth1 self permanent")?;

    Model::start(&lab)?;
    stripe(a, b)?;
    a.stop()?;
    b.stop()?;
    stripe(b, a)?;

    b.braid("down")?;
    lab.wait_until("the filters to close", is_filtering)?;
    assert_eq!(
        b.run("bridge fdb show dev eth1 self permanent")?,
        macs_before
    );
    Ok(())
}

pub fn outlive_a_cut(lab: &Lab) -> Result<()> {
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    stream.wait_for_more(500_000)?;

    // The far NIC keeps its carrier, so only probes can tell.
    b.run("ip link set dev eth1 down")?;
    a.wait_for_paths(b.name(), "eth1", State::Down)?;
    stream.wait_for_more(500_000)?;
    stream.finish()?;

    b.run("ip link set dev eth1 up")?;
    Model::wait_until_all_up(lab)
}

fn a_stream_outlives_a_nic_that_goes_down(model: Model) -> Result<()> {
    let lab = model.lab(braid(), 1500, "")?;
    let [a, b] = lab.first_hosts();
    Model::start(&lab)?;
    outlive_a_cut(&lab)?;
    stripe(a, b)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn virtio_filters_open_for_braid_until_down() -> Result<()> {
    hardware_filters_open_for_braid_until_down(Model::Virtio)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn e1000_filters_open_for_braid_until_down() -> Result<()> {
    hardware_filters_open_for_braid_until_down(Model::E1000)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn a_stream_outlives_a_virtio_nic_that_goes_down() -> Result<()> {
    a_stream_outlives_a_nic_that_goes_down(Model::Virtio)
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn a_stream_outlives_an_e1000_that_goes_down() -> Result<()> {
    a_stream_outlives_a_nic_that_goes_down(Model::E1000)
}

/// Asks for XDP, expects `mode` on every rail, and stripes full frames with the MTU unchanged.
fn xdp_is_asked_for(model: Model, mtu: u32, mode: &str) -> Result<()> {
    let lab = model.lab(braid(), mtu, &format!("vlans = [{VLAN}]"))?;
    let [a, b] = lab.first_hosts();
    a.configure("xdp = \"on\"")?;
    b.configure("xdp = \"on\"")?;
    Model::start(&lab)?;

    for rail in b.status()?.rails {
        assert_eq!(rail.more["mode"], mode, "{rail:?}");
        let reason = rail.more["mode_reason"].as_str().unwrap_or_default();
        assert_eq!(reason.contains("refused"), mode == "tc", "{rail:?}");
        assert_eq!(b.link(&rail.device)?["mtu"], mtu);
    }
    let full_frames = format!("-Mdo -s{}", mtu - 28);
    a.wait_for_pings(b.ip(), 3, &full_frames)?;
    stripe(a, b)?;

    b.braid("down")?;
    assert_eq!(b.link(RAILS[0])?["xdp"], Value::Null);
    Ok(())
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn native_xdp_carries_a_stream() -> Result<()> {
    xdp_is_asked_for(Model::Virtio, 1500, "xdp")
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn jumbo_frames_keep_their_mtu_whether_or_not_the_driver_takes_xdp_for_them() -> Result<()> {
    // The driver has had multi-buffer XDP since Linux 6.3.
    let refuses = std::fs::read_to_string("/proc/sys/kernel/osrelease")?.starts_with("6.1.");
    xdp_is_asked_for(Model::Virtio, 9000, if refuses { "tc" } else { "xdp" })
}

#[test]
#[ignore = "needs emulated NICs: `cargo xtask vm` runs it"]
fn a_driver_without_xdp_runs_on_tc() -> Result<()> {
    xdp_is_asked_for(Model::E1000, 1500, "tc")
}
