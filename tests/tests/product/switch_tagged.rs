//! Fabrics whose switches do the tagging, for hosts that run nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use braid_lab::{Capture, Cluster, Frame, Host, Lab, Mac, SwitchKind};
use braid_plan::{Assignment, Kind, Mode, Options};
use braid_tests::{braid, plan, plan_json, require};

use crate::checks::EXPERIMENT;

fn fabrics() -> [(Kind, Assignment); 3] {
    let fat_tree = Kind::FatTree {
        leaves: 2,
        spines: 2,
        pods: None,
    };
    [
        (fat_tree, Assignment::Simple),
        (Kind::Mesh(vec![2, 2]), Assignment::Reuse),
        (Kind::Torus(vec![5]), Assignment::Reuse),
    ]
}

fn check(switches: SwitchKind) -> Result<()> {
    for (kind, assignment) in fabrics() {
        let options = Options {
            mode: Mode::SwitchTagged,
            assignment,
            ..Options::default()
        };
        let hosts_per_switch = if assignment == Assignment::Simple {
            2
        } else {
            1
        };
        let plan = plan(kind, hosts_per_switch, &options)?;
        let lab = Cluster::fabric(&plan, switches)?.build(braid())?;
        let copies = plan_json(&plan)?["metrics"]["max_broadcast_copies"].as_u64();
        frames_reach_just_whom_they_should(&lab, copies.context("no count of copies")?)?;
    }
    Ok(())
}

/// Every host sends a frame to each other host and one to all. A frame that was flooded, or a
/// broadcast that went round a loop, would arrive more often than the plan says.
fn frames_reach_just_whom_they_should(lab: &Lab, broadcast_copies: u64) -> Result<()> {
    let port = |host: &Host| Ok((host.mac("eth1")?, Capture::incoming(host, "eth1")?));
    let ports = lab.hosts().iter().map(port).collect::<Result<Vec<_>>>()?;
    let mut allowed = BTreeMap::new();
    for &(source, ref port) in &ports {
        let frame = |destination| Frame {
            destination,
            source,
            vlan: None,
            ethertype: EXPERIMENT,
            payload: vec![0; 46],
        };
        port.send(&frame(Mac::BROADCAST))?;
        for &(other, _) in ports.iter().filter(|(other, _)| *other != source) {
            port.send(&frame(other))?;
            allowed.insert([source, other, other], 1);
            allowed.insert([source, Mac::BROADCAST, other], broadcast_copies);
        }
    }
    // The pings also give stray frames time to arrive.
    let [first] = lab.first_hosts();
    for other in &lab.hosts()[1..] {
        first.wait_until_reaches(other.ip())?;
    }
    let mut arrived = BTreeMap::new();
    lab.wait_until("every frame to arrive", || {
        for &(receiver, ref port) in &ports {
            for frame in port.take()?.iter().filter(|f| f.ethertype == EXPERIMENT) {
                assert_eq!(frame.vlan, None);
                *arrived
                    .entry([frame.source, frame.destination, receiver])
                    .or_insert(0) += 1;
            }
        }
        Ok(allowed.keys().all(|key| arrived.contains_key(key)))
    })?;
    for &(own, _) in &ports {
        // Where the plan lets a broadcast arrive by two ways, one of them may lead back to its
        // sender.
        allowed.insert([own, Mac::BROADCAST, own], broadcast_copies - 1);
    }
    arrived.retain(|key, count| Some(&*count) > allowed.get(key));
    assert!(arrived.is_empty(), "from, to and at: {arrived:?}");
    Ok(())
}

#[test]
fn plain_hosts_reach_each_other_on_open_vswitch() -> Result<()> {
    require!("ovs-vswitchd", "ping");
    check(SwitchKind::OpenVswitch)
}

#[test]
#[ignore = "needs a stock kernel: cargo xtask vm"]
fn plain_hosts_reach_each_other_on_linux_bridges() -> Result<()> {
    require!("ping");
    check(SwitchKind::LinuxBridge)
}
