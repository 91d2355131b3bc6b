//! Protected packets go over two paths, and arrive once.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Datagrams, Fault, Host, Lab, State};
use braid_tests::{braid, require};

const PORT: u16 = 5405;
const RULE: &str = "[[rule]]\nprotocol = \"udp\"\nports = [5405]\nmode = \"protect\"";

fn send(lab: &Lab, size: usize) -> Result<Datagrams> {
    let [a, b] = lab.first_hosts();
    let period = Duration::from_millis(1);
    let datagrams = Datagrams::start_with(a, b, (b.ip(), PORT).into(), size, period)?;
    datagrams.wait_for_more(50)?;
    Ok(datagrams)
}

/// The datagrams prefer one rail, so it takes a cut of each to be sure of hitting theirs.
fn cut_each_rail(lab: &Lab, datagrams: &Datagrams) -> Result<()> {
    let [a] = lab.first_hosts();
    for (rail, device) in (1..).zip(a.rails()) {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        datagrams.wait_for_more(100)?;
        a.wait_for_paths("n2", device, State::Down)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    Ok(())
}

fn outlive_cuts(lab: &Lab) -> Result<()> {
    // An odd size, so that the trailer straddles the words of a checksum.
    let datagrams = send(lab, 333)?;
    cut_each_rail(lab, &datagrams)?;
    datagrams.finish_intact()?;
    let [_, b] = lab.first_hosts();
    assert!(b.status()?.dropped("duplicate_copy") > 0);
    assert_eq!(b.counters()?.get("UdpInCsumErrors"), 0);
    Ok(())
}

#[test]
fn a_cut_loses_nothing_and_doubles_nothing_with_offloads_on_and_off() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2).vlans([101]).config(RULE);
    let lab = cluster.real_frames().start(braid())?;
    outlive_cuts(&lab)?;
    for node in lab.nodes() {
        for rail in node.rails() {
            let offloads = "tx off rx off gso off gro off rxvlan off txvlan off";
            node.run(&format!("ethtool -K {rail} {offloads}"))?;
        }
    }
    lab.wait_until_all_up()?;
    outlive_cuts(&lab)
}

#[test]
fn a_cut_loses_nothing_and_doubles_nothing_with_xdp() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2).config("xdp = \"on\"").config(RULE);
    let lab = cluster.start(braid())?;
    let rails = lab.host("n2").status()?.rails;
    assert!(rails.iter().all(|rail| rail.more["mode"] == "xdp"));
    outlive_cuts(&lab)
}

#[test]
fn protection_outlives_restarts_and_a_dataplane_made_anew() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).config(RULE).start(braid())?;
    let datagrams = send(&lab, 64)?;
    lab.nodes().try_for_each(Host::restart)?;
    cut_each_rail(&lab, &datagrams)?;
    datagrams.finish_intact()?;

    // Without its daemon the sender says no goodbye, so the receiver keeps the numbers it has seen.
    let [a] = lab.first_hosts();
    a.kill()?;
    a.braid("down")?;
    a.start()?;
    lab.wait_until_all_up()?;
    outlive_cuts(&lab)
}

#[test]
fn a_packet_without_room_for_the_trailer_goes_once_and_is_counted() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).config(RULE).start(braid())?;
    let [a] = lab.first_hosts();
    let fits = send(&lab, 1460)?.finish_intact()?;
    let too_large = send(&lab, 1461)?.finish_intact()?;
    let status = a.status()?;
    assert_eq!(status.counted("protected"), fits);
    assert_eq!(status.counted("unprotected"), too_large);
    Ok(())
}
