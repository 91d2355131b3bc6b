//! The programs as the verifier, bpftool and the log show them.

use std::process::Command;

use anyhow::{Context, Result};
use aya::maps::MapInfo;
use aya::programs::loaded_programs;
use braid::datapath::{EGRESS, INGRESS, XDP};
use braid_lab::{Capture, Cluster, Host, stdout_of};
use braid_maps::wire::Control;
use braid_tests::{braid, can_run, require};

use crate::frames::{Frame, PEER, V4, arp, hello};
use crate::outcome::Hook::{Egress, Ingress};
use crate::rig::{PINS, with_rig};

#[test]
fn the_verifier_needs_less_than_half_of_its_million_instructions() {
    with_rig(|rig| {
        for name in [EGRESS, INGRESS, XDP] {
            let info = rig.datapath.program(name).unwrap().info().unwrap();
            let count = info.verified_instruction_count().unwrap();
            println!("{name}: {count} instructions verified");
            assert!(count < 500_000, "{name}: {count}");
        }
    });
}

#[test]
fn bpftool_shows_the_names_of_fields() {
    if !can_run(&["bpftool"]) {
        return;
    }
    with_rig(|rig| {
        let data = V4.incoming().tcp([1, 2], 1000).on(0);
        for frame in [data.protected(1, 1), data, arp(PEER, [0; 4])] {
            rig.run(Ingress(0), &frame);
        }
        rig.run(Egress, &V4.udp([1, 2], 8));
        for (map, field) in [
            ("settings", r#""layout_version": 1"#),
            ("lanes", r#""vlan": 101"#),
            ("routes", r#""peer_rail": 1"#),
            ("states", r#""tx_bytes": 50"#),
            ("nonces", r#""kernel_probe": 0"#),
            ("windows", r#""seen": ["#),
            ("hosts", r#""elected": "#),
            ("flows", r#""destination_port": 2"#),
            ("traffic", r#""rx_bytes": "#),
            ("drops", r#""no_path": "#),
            ("activity", r#""probes_sent": "#),
        ] {
            let pin = format!("{PINS}/maps/{map}");
            let mut bpftool = Command::new("bpftool");
            let dump = stdout_of(bpftool.args(["map", "dump", "pinned", &pin])).unwrap();
            assert!(dump.contains(field), "{map} lacks {field}: {dump}");
        }
    });
}

/// How many of the host's TC programs, as the verifier left them, can write to the log.
fn programs_that_log(host: &Host) -> Result<usize> {
    let pin = host.pin_dir().join("braid0/maps/settings");
    let settings = host.enter(|| Ok(MapInfo::from_pin(pin)?.id()))?;
    let mut count = 0;
    for name in [EGRESS, INGRESS] {
        let program = loaded_programs().flatten().filter(|program| {
            let maps = program.map_ids().ok().flatten().unwrap_or_default();
            program.name_as_str() == Some(name) && maps.contains(&settings)
        });
        let id = program.last().context("no such program")?.id();
        let code = host.run(&format!("bpftool prog dump xlated id {id}"))?;
        count += usize::from(code.contains("bpf_ringbuf_"));
    }
    Ok(count)
}

#[test]
fn the_programs_log_at_debug_and_have_no_code_for_it_otherwise() -> Result<()> {
    require!("bpftool");
    let lab = Cluster::new(2, 1).build(braid())?;
    let [talkative, quiet] = lab.first_hosts();
    talkative.start_with("--rail eth1 --log-level debug")?;
    quiet.start_with("--rail eth1")?;
    assert_eq!(programs_that_log(talkative)?, 2);
    assert_eq!(programs_that_log(quiet)?, 0);

    let cable = Capture::incoming(quiet, "eth1")?;
    let from_the_future = Frame::from(Control {
        version: 2,
        ..hello(0)
    });
    lab.wait_until("the drop to be logged", || {
        cable.send_bytes(&from_the_future.0)?;
        Ok(talkative.log().contains("dropped a frame: unknown_version"))
    })
}
