//! The lab's cables behave like wires, on which every benchmark relies.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Capture, Cluster, Exchange, Host, Lab, Rate, Stream, Tcp};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW};

const MTU: usize = 1500;

/// A lab without daemons, and the way to its second host.
fn plain(cluster: Cluster) -> Result<(Lab, Tcp)> {
    let lab = cluster.build(braid())?;
    lab.hosts().iter().try_for_each(Host::address_rails)?;
    let tcp = Tcp {
        congestion: Some("cubic"),
        ..Tcp::to(lab.host("n2").rail_ip(1))
    };
    Ok((lab, tcp))
}

#[test]
fn switches_see_frames_and_the_receiver_merges_them_again() -> Result<()> {
    require!();
    // On one rail the shaper cuts bursts up, and on two the stack does.
    for rails in [1, 2] {
        let (lab, tcp) = plain(Cluster::new(2, rails))?;
        let [a, b] = lab.first_hosts();
        let on_wire = Capture::incoming(lab.switches(), lab.rail("n1", 1).ports()[0])?;
        let merged = Capture::incoming(b, "eth1")?;
        Stream::transfer(vec![tcp.connect(a, b)?], 4 * MEGABYTE)?;
        let longest =
            |capture: Capture| anyhow::Ok(capture.take()?.iter().map(|it| it.payload.len()).max());
        assert_eq!(longest(on_wire)?, Some(MTU));
        assert!(longest(merged)? > Some(MTU));
    }
    Ok(())
}

#[test]
fn a_burst_takes_its_time_on_an_idle_cable() -> Result<()> {
    require!();
    let (lab, tcp) = plain(Cluster::new(2, 1).rate(SLOW))?;
    let [a, b] = lab.first_hosts();
    let exchange = Exchange::start_with(a, b, tcp, 60_000, Duration::from_millis(20))?;
    exchange.wait_for_more(10)?;
    // All but a bucket of 4 KB, there and back. A busy machine only adds to it.
    let shortest = exchange.finish()?.all()[0];
    assert!(shortest > Duration::from_micros(8900), "{shortest:?}");
    Ok(())
}

#[test]
fn tcp_is_held_back_by_its_own_queue_and_not_by_a_switch() -> Result<()> {
    require!();
    let cluster = || Cluster::new(2, 1).rate(SLOW);
    let drops = |cluster| {
        let (lab, tcp) = plain(cluster)?;
        let [a, b] = lab.first_hosts();
        let stream = Stream::start_with(a, b, tcp)?;
        stream.wait_for_more(8 * MEGABYTE)?;
        anyhow::Ok([a.queue_drops()? > 0, lab.switches().queue_drops()? > 0])
    };
    assert_eq!(drops(cluster())?, [false, false]);
    // The port holds more than TCP would leave in its host's queue.
    let slow_port = cluster().port_rate("n1", 1, Rate::from_mbps(200));
    assert_eq!(drops(slow_port.switch_buffer(150_000))?, [false, true]);
    Ok(())
}
