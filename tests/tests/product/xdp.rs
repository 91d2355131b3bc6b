//! A short set with XDP on. `BRAID_LAB_XDP=on` runs all other tests that way too.

use anyhow::Result;
use braid_lab::{Cluster, Fault, State, Stream};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW, assert_all_hear_each_once, wait_until_striped};
use crate::{devices, restarts};

fn cluster() -> Cluster {
    Cluster::new(2, 2).config("xdp = \"on\"")
}

#[test]
fn a_stream_and_broadcasts_outlive_a_cut() -> Result<()> {
    require!();
    let lab = cluster()
        .plain_host("h1", "sw2")
        .rate(SLOW)
        .start(braid())?;
    let [a, b] = lab.first_hosts();
    assert!(
        a.status()?
            .rails
            .iter()
            .all(|rail| rail.more["mode"] == "xdp")
    );
    let stream = Stream::start(a, b)?;
    wait_until_striped(&lab, a)?;
    lab.rail("n1", 1).fault(Fault::Cut)?;
    a.wait_for_paths("n2", "eth1", State::Down)?;
    stream.wait_for_more(MEGABYTE)?;
    stream.finish()?;
    assert_all_hear_each_once(&lab)
}

#[test]
fn restarts_lose_no_packet() -> Result<()> {
    require!("ping");
    restarts::lose_nothing_to_restarts(cluster())
}

#[test]
fn vlan_offload_makes_no_difference() -> Result<()> {
    require!("ping");
    devices::ignore_vlan_offload(cluster())
}
