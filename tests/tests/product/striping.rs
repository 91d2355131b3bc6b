//! One flow over all rails.

use anyhow::Result;
use braid_lab::{Cluster, Fault, Host, Lab, State, Stream, Tcp};
use braid_tests::{braid, require};

use crate::checks::MEGABYTE;

/// Runs some traffic, again if a pause of the machine has made the node skip a path meanwhile.
fn wait_until_level(lab: &Lab, node: &Host, traffic: impl Fn() -> Result<()>) -> Result<()> {
    lab.wait_until("both rails to carry as much", || {
        let before = node.sent_bytes()?;
        traffic()?;
        let after = node.sent_bytes()?;
        Ok(are_level(&[after[0] - before[0], after[1] - before[1]]))
    })
}

/// Sends a checksummed stream until each of so many paths has carried its part.
fn stripe(lab: &Lab, tcp: impl Fn(&Host) -> Tcp, paths: usize) -> Result<()> {
    let [a, b] = lab.first_hosts();
    let stream = Stream::start_with(a, b, tcp(b))?;
    stream.wait_for_more(16 * MEGABYTE)?;
    lab.wait_until("every path carries its part", || {
        let bytes: Vec<_> = a
            .status()?
            .paths("n2")
            .iter()
            .map(|path| path.tx_bytes)
            .collect();
        Ok(bytes.len() == paths && are_level(&bytes))
    })?;
    stream.finish().map(drop)
}

/// On a busy machine paths are skipped now and then, and measurements move the shares.
fn are_level(bytes: &[u64]) -> bool {
    let mean = bytes.iter().sum::<u64>() / bytes.len() as u64;
    bytes.iter().all(|&path| path > mean / 4)
}

#[test]
fn one_flow_uses_every_rail() -> Result<()> {
    require!();
    for rails in [2, 8] {
        let lab = Cluster::new(2, rails).start(braid())?;
        stripe(&lab, |b| Tcp::to(b.ip()), rails)?;
    }
    Ok(())
}

#[test]
fn one_ipv6_flow_uses_every_rail_and_vlan_of_trunks_with_jumbo_frames() -> Result<()> {
    require!();
    let cluster = Cluster::new(2, 2)
        .ipv6()
        .trunks()
        .vlans([101, 102, 103])
        .mtu(9000);
    let lab = cluster.real_frames().start(braid())?;
    stripe(&lab, |b| Tcp::to(b.ip6()), 6)?;
    assert_eq!(lab.host("n2").counters()?.get("TcpInCsumErrors"), 0);
    Ok(())
}

#[test]
fn one_flow_uses_all_of_64_paths() -> Result<()> {
    require!();
    let lab = Cluster::one_switch(2, 8).start(braid())?;
    stripe(&lab, |b| Tcp::to(b.ip()), 64)?;
    Ok(())
}

#[test]
fn iperf3_and_ping_work_unmodified() -> Result<()> {
    require!("iperf3", "ping");
    let lab = Cluster::new(2, 2).ipv6().start(braid())?;
    let [a, b] = lab.first_hosts();
    wait_until_level(&lab, a, || a.iperf3(b, b.ip(), "--bytes 16M").map(drop))?;
    // The large ones travel as fragments.
    for (address, size) in [
        (b.ip(), 56),
        (b.ip(), 20_000),
        (b.ip6(), 56),
        (b.ip6(), 20_000),
    ] {
        a.wait_until_reaches(address)?;
        a.wait_for_pings(address, 5, &format!("-s {size}"))?;
    }
    Ok(())
}

#[test]
fn a_stream_outlives_the_cut_of_each_rail_and_of_all() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    stream.wait_for_more(MEGABYTE)?;

    lab.rail("n1", 1).fault(Fault::Cut)?;
    a.wait_for_paths("n2", "eth1", State::Down)?;
    stream.wait_for_more(16 * MEGABYTE)?;
    lab.rail("n1", 2).fault(Fault::Cut)?;
    a.wait_for_paths("n2", "eth2", State::Down)?;

    lab.rail("n1", 1).restore()?;
    a.wait_for_paths("n2", "eth1", State::Up)?;
    stream.wait_for_more(16 * MEGABYTE)?;
    lab.rail("n1", 2).restore()?;
    lab.wait_until_all_up()?;
    wait_until_level(&lab, a, || stream.wait_for_more(16 * MEGABYTE))?;
    stream.finish().map(drop)
}
