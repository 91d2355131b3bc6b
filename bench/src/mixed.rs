//! Nodes that differ in their number of rails, and TCP inside a tunnel.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, Stream, pause};

use crate::bulk::{Bulk, WARM_UP, mbps};
use crate::contender::Contender;
use crate::figure::{Figure, Target};
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "mixed",
    about: "nodes of one rail that send to a node of two, and TCP inside VXLAN",
    slow: false,
    run,
};

fn run(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("mixed"));
    bench.case("one-sender", |case| small_to_large(case, 1));
    bench.case("two-senders", |case| small_to_large(case, 2));
    bench.case("vxlan", vxlan);
    Ok(())
}

fn small_to_large(case: &mut Case, senders: u8) -> Result<()> {
    let cluster = Cluster::one_switch(2, 1).node("large", ["sw1", "sw1"]);
    let lab = case.cabled(&cluster).start(case.braid())?;
    let large = lab.host("large");
    let link = Bulk::measure(&Contender::plain(case, &Cluster::new(2, 1))?, case.time())?;

    let small = lab.hosts().iter().take(senders.into());
    let streams: Vec<_> = small
        .map(|it| Stream::start(it, large))
        .collect::<Result<_>>()?;
    pause(WARM_UP)?;
    streams.iter().for_each(|stream| stream.mark());
    pause(case.time() * 2)?;
    let rate = streams
        .iter()
        .map(|stream| mbps(stream.rate()))
        .sum::<f64>();
    let rate = Figure::new("rate", rate, "Mb/s");
    case.report(rate.beside("a plain link for each", link.mbps * f64::from(senders)));

    let received = |device| {
        let bytes = large.link(device)?["stats64"]["rx"]["bytes"].as_f64();
        bytes.context("ip shows no byte count")
    };
    let (first, second) = (received("eth1")?, received("eth2")?);
    let share = 100.0 * first.min(second) / (first + second);
    case.report(
        Figure::new("share of the less used rail", share, "%").target(Target::AtLeast(25.0)),
    );
    Ok(())
}

fn vxlan(case: &mut Case) -> Result<()> {
    let cluster = Cluster::new(2, 2);
    let plain = Contender::plain(case, &cluster)?;
    let plain = tunnel(plain, "eth1", |host| host.rail_ip(1).to_string())?;
    let braid = Contender::braid(case, &cluster)?;
    let braid = tunnel(braid, "braid0", |host| host.ip().to_string())?;
    let rate = |contender: &&Contender| Ok(Bulk::measure(contender, case.time())?.mbps);
    let [braid, plain] = case.side_by_side([&braid, &plain], rate)?;
    let rate = Figure::new("rate", &braid, "Mb/s").beside("one plain link", &plain);
    case.report(rate.target(Target::AtLeast(1.5)));
    Ok(())
}

/// Moves a contender's traffic into a VXLAN between the hosts' `outer` addresses on `device`.
fn tunnel(mut contender: Contender, device: &str, outer: fn(&Host) -> String) -> Result<Contender> {
    let inner = |host: u8| Ipv4Addr::new(10, 8, 0, host);
    let [a, b] = contender.hosts();
    for (number, host, remote) in [(1, a, outer(b)), (2, b, outer(a))] {
        let kind = format!("vxlan id 1 dstport 4789 remote {remote} dev {device}");
        host.run(&format!("ip link add tunnel up type {kind}"))?;
        host.run(&format!("ip address add {}/24 dev tunnel", inner(number)))?;
    }
    contender.addresses = vec![inner(2).into()];
    Ok(contender)
}
