//! Striping on cables whose queues act as real ones do.

use anyhow::{Context, Result};
use braid_lab::{Capture, Cluster, Fault, Host, Lab, Rate, Stream, Swarm, Tcp, two_cpus};
use braid_tests::{braid, require};
use serde_json::Value;

use crate::checks::{MEGABYTE, SLOW, wait_until_striped};

const RAIL: Rate = Rate::from_mbps(200);

fn over_braid(to: &Host, congestion: &'static str) -> Tcp {
    Tcp {
        congestion: Some(congestion),
        ..Tcp::to(to.ip())
    }
}

#[test]
fn streams_in_both_directions_are_both_striped() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let streams = [Stream::start(a, b)?, Stream::start(b, a)?];
    streams
        .iter()
        .try_for_each(|it| it.wait_for_more(16 * MEGABYTE))?;
    for node in [a, b] {
        let sent = node.sent_bytes()?;
        let third = sent.iter().sum::<u64>() / 3;
        assert!(sent.iter().all(|&rail| rail > third), "{sent:?}");
    }
    streams.into_iter().try_for_each(|it| it.finish().map(drop))
}

#[test]
fn real_losses_are_shown_to_the_sender_on_16_and_64_paths() -> Result<()> {
    require!();
    for rails in [4, 8] {
        let lab = Cluster::one_switch(2, rails).rate(SLOW).start(braid())?;
        let [a, b] = lab.first_hosts();
        let stream = Stream::start_with(a, b, over_braid(b, "cubic"))?;
        wait_until_striped(&lab, a)?;
        let shown = || anyhow::Ok(b.status()?.counted("gaps_shown"));
        let before = shown()?;
        lab.cables_of("n1").fault(Fault::Loss(0.1))?;
        lab.wait_until("gaps to be shown", || Ok(shown()? >= before + 5))?;
        lab.restore()?;
        stream.finish()?;
    }
    Ok(())
}

/// The way past Braid, over the first rail alone.
fn over_one_link(lab: &Lab, congestion: &'static str) -> Result<Tcp> {
    lab.hosts().iter().try_for_each(Host::address_rails)?;
    Ok(Tcp {
        congestion: Some(congestion),
        ..Tcp::to(lab.host("n2").rail_ip(1))
    })
}

/// A figure of each rail's queue.
fn of_shapers(host: &Host, figure: &str) -> Result<Vec<u64>> {
    let qdiscs: Vec<Value> = serde_json::from_str(&host.run("tc -json -stats qdisc")?)?;
    let shapers = qdiscs.iter().filter(|it| it["kind"] == "tbf");
    let figures: Option<_> = shapers.map(|it| it[figure].as_u64()).collect();
    figures.with_context(|| format!("tc shows no {figure}"))
}

/// The median, over many looks at a stream's sender, of what `measure` makes of the bytes that wait
/// in each rail.
fn usual_backlog(lab: &Lab, tcp: Tcp, measure: fn(Vec<u64>) -> u64) -> Result<u64> {
    const LOOKS: usize = 101;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start_with(a, b, tcp)?;
    stream.wait_for_more(8 * MEGABYTE)?;
    let look = |_| {
        stream.wait_for_more(MEGABYTE / 8)?;
        of_shapers(a, "backlog").map(measure)
    };
    let mut values = (0..LOOKS).map(look).collect::<Result<Vec<_>>>()?;
    values.sort_unstable();
    stream.finish().map(|_| values[LOOKS / 2])
}

#[test]
fn one_flow_keeps_eight_slow_rails_busy_at_once() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 8)
        .rate(Rate::from_mbps(20))
        .start(braid())?;
    let tcp = over_braid(lab.host("n2"), "cubic");
    let busy = usual_backlog(&lab, tcp, |rails| rails.iter().map(|&it| it.min(1)).sum())?;
    assert!(busy >= 6, "{busy} rails had something to send");
    Ok(())
}

#[test]
fn a_message_finds_no_more_ahead_of_it_than_on_a_plain_link() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(RAIL).start(braid())?;
    let longest = |tcp| usual_backlog(&lab, tcp, |rails| rails.into_iter().fold(0, u64::max));
    let striped = longest(over_braid(lab.host("n2"), "cubic"))?;
    let plain = longest(over_one_link(&lab, "cubic")?)?;
    assert!(striped <= plain * 3 / 2, "{striped} bytes beside {plain}");
    Ok(())
}

#[test]
fn bbr_overflows_shallow_ports_little_more_than_on_a_plain_link() -> Result<()> {
    require!();
    let faster = |cluster: Cluster, rail| cluster.port_rate("n1", rail, Cluster::SPEED);
    let cluster = [1, 2]
        .into_iter()
        .fold(Cluster::new(2, 2).rate(RAIL), faster);
    let lab = cluster.switch_buffer(32 * 1024).start(braid())?;
    let [a, b] = lab.first_hosts();
    let resent = |tcp| {
        let stream = Stream::start_with(a, b, tcp)?;
        stream.wait_for_more(32 * MEGABYTE)?;
        let report = stream.finish()?;
        anyhow::Ok(f64::from(report.retransmitted) / f64::from(report.segments))
    };
    let (striped, plain) = (
        resent(over_braid(b, "bbr"))?,
        resent(over_one_link(&lab, "bbr")?)?,
    );
    assert!(
        striped <= plain + 0.03,
        "{striped} of the segments were resent, beside {plain}"
    );
    Ok(())
}

/// Left to themselves they would lose a fifth of their frames for as long as they run. What they lose
/// at the start, and how many then time out, depends on the machine's speed and is a benchmark.
#[test]
fn thousands_of_flows_are_held_back_at_the_gate_and_stop_overflowing_the_rails() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(RAIL).start(braid())?;
    let [a, b] = lab.first_hosts();
    let swarm = Swarm::start(a, b, over_braid(b, "cubic"), 3000)?;
    let counts = || {
        let deferred = a.status()?.counted("bursts_deferred");
        anyhow::Ok((deferred, of_shapers(a, "drops")?.iter().sum::<u64>()))
    };
    lab.wait_until("10,000 frames of which under 1% are dropped", || {
        let before = counts()?;
        swarm.wait_for_more(10_000 * 1448)?;
        let (deferred, dropped) = counts()?;
        Ok(deferred > before.0 && dropped - before.1 < 100)
    })?;
    assert_eq!(a.counters()?.get("TcpExtTCPRetransFail"), 0);
    swarm.finish()
}

#[test]
fn a_path_keeps_its_order_over_two_transmit_queues() -> Result<()> {
    require!();
    let Ok(cpus) = two_cpus() else {
        braid_tests::cannot_run("it needs two CPUs");
        return Ok(());
    };
    let lab = Cluster::new(2, 2)
        .rate(SLOW)
        .transmit_queues(2)
        .start(braid())?;
    let [a, b] = lab.first_hosts();
    a.steer(&cpus)?;
    // It sees frames as they leave the queues. Beyond a veth, two CPUs can swap them by themselves.
    let tap = Capture::both_ways(a, "eth1")?;
    let stream = Stream::start_with(a, b, over_braid(b, "cubic"))?;
    stream.pin_sender(cpus[0])?;
    stream.wait_for_more(16 * MEGABYTE)?;
    // A connection numbers its IP packets as it sends them, retransmissions included.
    let frames = tap.take()?.into_iter();
    let data = frames.filter(|it| it.ethertype == 0x0800 && it.payload.len() == 1500);
    let numbers: Vec<_> = data
        .map(|it| i16::from_be_bytes([it.payload[4], it.payload[5]]))
        .collect();
    let overtaken = numbers
        .array_windows()
        .filter(|[a, b]| b.wrapping_sub(*a) < 0);
    assert!(numbers.len() > 1000);
    assert_eq!(overtaken.count(), 0);
    stream.finish().map(drop)
}
