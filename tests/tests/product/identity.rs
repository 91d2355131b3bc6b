//! The MAC by which peers know a node, from one boot to the next.

use std::fs;

use anyhow::Result;
use braid_lab::{Cluster, Host, Lab, State};
use braid_tests::{braid, require};

use crate::checks::{SLOW, assert_stripes, ip};

/// Two nodes, in each of which `eth1` has the lower MAC. No daemon runs yet.
fn cluster() -> Result<Lab> {
    let lab = Cluster::new(2, 2).rate(SLOW).build(braid())?;
    for (number, node) in (1..).zip(lab.nodes()) {
        for rail in [1, 2] {
            node.run(&format!(
                "ip link set eth{rail} address 02:00:00:00:0{number}:0{rail}"
            ))?;
        }
    }
    Ok(lab)
}

/// Takes all from the node that a loss of power would, without a word to its peers.
fn power_off(node: &Host) -> Result<()> {
    node.kill()?;
    node.braid("down").map(drop)
}

const REMOVE_ETH1: &str = "link set eth1 down\nlink set eth1 name gone";

#[test]
fn a_node_that_boots_without_its_first_nic_keeps_its_mac_and_is_listed_once() -> Result<()> {
    require!("ping");
    let lab = cluster()?;
    lab.start()?;
    let [a, b] = lab.first_hosts();
    let mac = a.mac("braid0")?;
    power_off(a)?;
    ip(a, REMOVE_ETH1)?;
    a.start()?;
    assert_eq!(a.mac("braid0")?, mac);
    b.wait_until_reaches(a.ip())?;
    b.wait_for_paths("n1", "eth2", State::Up)?;
    assert_eq!(b.status()?.peers.len(), 1);

    // Its replacement has another MAC, and then serves alone.
    ip(a, "link set gone address 02:00:00:00:00:01 name eth1")?;
    lab.wait_until_all_up()?;
    assert_stripes(&lab, b, a)?;
    power_off(a)?;
    a.start_with("--rail eth1")?;
    assert_eq!(a.mac("braid0")?, mac);
    Ok(())
}

#[test]
fn nodes_that_share_or_copy_a_state_directory_stay_distinct() -> Result<()> {
    require!();
    let lab = cluster()?;
    let [a, b] = lab.first_hosts();
    let shared = format!("--state-dir {}", lab.directory().join("state").display());
    let boot = |node: &Host, flags: &str| {
        node.start_with(&format!("{shared} {flags}"))?;
        let mac = node.mac("braid0")?;
        power_off(node).map(|()| mac)
    };
    let both = "--rail eth1 --rail eth2";
    let macs = [boot(a, both)?, boot(b, both)?];
    assert_ne!(macs[0], macs[1]);
    assert_eq!([boot(a, "--rail eth2")?, boot(b, "--rail eth2")?], macs);

    // A clone has the same files under the same names, and other NICs.
    ip(
        a,
        "link set eth1 address 02:00:00:00:03:01
         link set eth2 address 02:00:00:00:03:02",
    )?;
    assert!(!macs.contains(&boot(a, both)?));
    Ok(())
}

#[test]
fn a_store_that_is_missing_damaged_or_unwritable_gives_the_mac_of_the_release() -> Result<()> {
    /// What the first release gives a node whose lowest MAC is 02:00:00:00:01:01.
    const RELEASED: &str = "b6:49:06:05:06:f0";
    require!();
    let lab = cluster()?;
    let node = lab.host("n1");
    let state = node.file("state");
    let boot = || {
        node.start()?;
        assert_eq!(node.mac("braid0")?.to_string(), RELEASED);
        power_off(node)
    };
    boot()?;
    for file in fs::read_dir(&state)? {
        fs::write(file?.path(), "{\"mac\": ")?;
    }
    boot()?;
    fs::remove_dir_all(&state)?;
    fs::write(&state, "")?;
    boot()?;
    for words in ["passed over", "cannot write"] {
        assert_eq!(node.log().matches(words).count(), 1, "{}", node.log());
    }
    Ok(())
}

#[test]
fn a_running_node_that_has_no_store_yet_stores_the_mac_that_it_has() -> Result<()> {
    require!();
    let lab = cluster()?;
    let node = lab.host("n1");
    node.start_with("--rail eth2")?;
    let mac = node.mac("braid0")?;
    node.stop()?;
    fs::remove_dir_all(node.file("state"))?;
    node.start()?;
    power_off(node)?;
    node.start()?;
    assert_eq!(node.mac("braid0")?, mac);
    Ok(())
}
