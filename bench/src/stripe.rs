//! One flow over equal rails.

use anyhow::Result;
use braid_lab::{BarChart, Cluster, Series};

use crate::bulk::Bulk;
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "stripe",
    about: "one flow on rails of 1 Gb/s, beside as many plain links",
    slow: false,
    run,
};

/// What RI2N published for one stream on two links of 1 Gb/s at MTU 6000, in MB/s.
const RI2N: f64 = 247.0;

fn run(bench: &mut Bench) -> Result<()> {
    let mut rows = Vec::new();
    for rails in [2, 4] {
        for tagging in ["untagged", "tagged"] {
            for congestion in CONGESTION_CONTROLS {
                let name = format!("{rails}x1G/{tagging}/{congestion}");
                let is_tagged = tagging == "tagged";
                let rates = bench.case(&name, |case| stripe(case, rails, is_tagged, congestion));
                rows.extend(rates.map(|rates| (name, rates)));
            }
        }
    }
    bench.case("mtu-6000", jumbo);
    bench.chart("stripe", || {
        let bars = |name, bar: usize| Series::new(name, rows.iter().map(|(_, it)| it[bar]));
        let chart = BarChart {
            title: "One TCP flow".into(),
            x_axis: "rails, tagging and congestion control".into(),
            y_axis: "Mb/s".into(),
            groups: rows.iter().map(|(name, _)| name.clone()).collect(),
            bars: vec![bars("Braid", 0), bars("one plain link", 1)],
        };
        chart.to_svg()
    })
}

fn stripe(case: &mut Case, rails: u8, tagged: bool, congestion: &'static str) -> Result<[f64; 2]> {
    let mut cluster = Cluster::new(2, rails.into());
    let plain = Contender::plain(case, &cluster)?.using(congestion);
    if tagged {
        cluster = cluster.vlans([101]);
    }
    let braid = Contender::braid(case, &cluster)?.using(congestion);
    let unhinted = Contender::without_hints(case, &cluster)?.using(congestion);
    let [braid, plain] = Bulk::compare(case, [&braid, &plain])?;
    let sum = plain.mbps * f64::from(rails);
    let rate = braid.rate().beside(format!("{rails} plain links"), sum);
    case.report(rate.target(Target::AtLeast(0.98)));
    braid.report_hints(case, &unhinted)?;
    case.report(braid.cpu().beside("plain", plain.cpu));
    Ok([braid.mbps, plain.mbps])
}

fn jumbo(case: &mut Case) -> Result<()> {
    let cluster = Cluster::new(2, 2).mtu(6000);
    let braid = Contender::braid(case, &cluster)?;
    let plain = Contender::plain(case, &cluster)?;
    let [braid, plain] = Bulk::compare(case, [&braid, &plain])?;
    let rate = Figure::new("rate", braid.mbps / 8.0, "MB/s");
    case.report(rate.clone().beside("one plain link", plain.mbps / 8.0));
    case.report(rate.beside("RI2N, as published", RI2N));
    Ok(())
}
