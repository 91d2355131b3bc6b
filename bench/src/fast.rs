//! Rails so fast that the CPU sets the rate.

use anyhow::Result;
use braid_lab::{Cluster, Host, Rate};

use crate::bulk::{Bulk, Growth};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "fast",
    about: "rails of 10 Gb/s beside MPTCP, and unshaped rails beside plain veth",
    slow: false,
    run,
};

fn run(bench: &mut Bench) -> Result<()> {
    for congestion in CONGESTION_CONTROLS {
        bench.case(&format!("2x10G/{congestion}"), |case| {
            ten_gigabits(case, congestion)
        });
        for (name, flows) in [("1-flow", 1), ("16-flows", 16)] {
            let name = format!("unshaped/{name}/{congestion}");
            bench.case(&name, |case| unshaped(case, flows, congestion));
        }
    }
    bench.case("defaults", defaults);
    Ok(())
}

fn ten_gigabits(case: &mut Case, congestion: &'static str) -> Result<()> {
    let cluster = Cluster::new(2, 2).rate(Rate::from_mbps(10_000));
    let braid = Contender::braid(case, &cluster)?.using(congestion);
    let unhinted = Contender::without_hints(case, &cluster)?.using(congestion);
    let mptcp = Contender::mptcp(case, &cluster)?.using(congestion);
    let [braid, mptcp] = Bulk::compare(case, [&braid, &mptcp])?;
    case.report((braid.rate().beside("MPTCP", mptcp.mbps)).target(Target::AtLeast(1.15)));
    braid.report_hints(case, &unhinted)?;
    case.report(braid.cpu().beside("MPTCP", mptcp.cpu));
    Ok(())
}

fn unshaped(case: &mut Case, flows: usize, congestion: &'static str) -> Result<()> {
    let cluster = Cluster::new(2, 2).unshaped();
    let [braid, unhinted, plain] = [
        Contender::braid(case, &cluster)?,
        Contender::without_hints(case, &cluster)?,
        Contender::plain(case, &cluster)?,
    ]
    .map(|contender| contender.using(congestion).flows(flows));
    let [braid, plain] = Bulk::compare(case, [&braid, &plain])?;
    case.report((braid.rate().beside("plain", plain.mbps)).target(Target::AtLeast(0.9)));
    braid.report_hints(case, &unhinted)?;
    case.report(Figure::new(
        "retransmitted, plain",
        plain.retransmitted,
        "%",
    ));
    case.report(braid.cpu().beside("plain", plain.cpu));
    Ok(())
}

/// Default settings must cost no offload, and must not choose XDP where it is slower.
fn defaults(case: &mut Case) -> Result<()> {
    let cluster = Cluster::new(2, 2).unshaped();
    let auto = Contender::new(cluster.clone().build(case.braid())?);
    let [sender, receiver] = auto.hosts();
    let before = offloads(sender, "eth1")?;
    auto.lab.start()?;
    let after = offloads(sender, "eth1")?;
    let lost = before.iter().filter(|it| !after.contains(it)).count();
    let interface = offloads(sender, "braid0")?;
    let needed = [
        "tx-checksumming",
        "tcp-segmentation-offload",
        "generic-receive-offload",
    ];
    let missing = needed
        .iter()
        .filter(|&it| !interface.iter().any(|on| on == it));
    let off = Figure::new("offloads off", (lost + missing.count()) as f64, "");
    case.report(off.target(Target::AtMost(0.0)));

    let growth = Growth::start(receiver)?;
    let xdp = Contender::braid(case, &cluster.clone().config("xdp = \"on\""))?;
    let tc = Contender::braid(case, &cluster.config("xdp = \"off\""))?;
    let [chosen, xdp, tc] = Bulk::compare(case, [&auto, &xdp, &tc])?;
    let errors = growth.of("TcpInCsumErrors")? + growth.of("IpExtInCsumErrors")?;
    case.report(Figure::new("checksum errors", errors, "").target(Target::AtMost(0.0)));
    case.report(Figure::new("rate, XDP on", xdp.mbps, "Mb/s").beside("off", tc.mbps));
    let rate = chosen
        .rate()
        .beside("the faster mode", xdp.mbps.max(tc.mbps));
    case.report(rate.target(Target::AtLeast(0.9)));
    Ok(())
}

/// The features of a device that are on.
fn offloads(host: &Host, device: &str) -> Result<Vec<String>> {
    let features = host.run(&format!("ethtool --show-features {device}"))?;
    let on = features.lines().filter_map(|line| line.split_once(": on"));
    Ok(on.map(|(name, _)| name.trim().to_owned()).collect())
}
