//! Topologies under the classic traffic patterns, beside what the planner predicts.
//!
//! The prediction is the rate at which the first cable fills when all send equally fast. So every
//! flow sends the same number of bytes, and the rate is all of them over the time that they take.

use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{BarChart, Lab, Series, Stream, Tcp, rate};
use braid_plan::{Kind, Pattern, Plan};

use super::SLOWDOWN;
use crate::bulk::mbps;
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "patterns",
    about: "16 nodes on a tree, mesh, torus and fat tree, beside the planner's prediction",
    slow: true,
    run,
};

/// With all 240 pairs active, faster probes would take a good part of these slow cables.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The share of a full frame that is TCP's payload.
const GOODPUT: f64 = 1448.0 / 1514.0;
const PATTERNS: [(&str, Pattern); 3] = [
    ("uniform", Pattern::Uniform),
    ("bit reversal", Pattern::BitReversal),
    ("transpose", Pattern::Transpose),
];

/// Mb/s of goodput, for the whole fabric.
struct Rates {
    measured: f64,
    predicted: f64,
}

fn run(bench: &mut Bench) -> Result<()> {
    let (leaves, spines, pods) = (4, 4, None);
    let topologies = [
        (
            "tree",
            Kind::Tree {
                fanout: 4,
                levels: 2,
            },
            4,
        ),
        ("mesh", Kind::Mesh(vec![4, 4]), 1),
        ("torus", Kind::Torus(vec![4, 4]), 1),
        (
            "fat-tree",
            Kind::FatTree {
                leaves,
                spines,
                pods,
            },
            4,
        ),
    ];
    let mut rows = Vec::new();
    for (name, kind, hosts_per_switch) in topologies {
        let rates = bench.case(name, |case| {
            let plan = super::plan(kind, hosts_per_switch, 1)?;
            let lab = super::start(case, &plan, PROBE_INTERVAL)?;
            let measure = |&pattern| measure(case, &lab, &plan, pattern);
            PATTERNS.iter().map(measure).collect::<Result<Vec<_>>>()
        });
        rows.extend(rates.map(|rates| (name, rates)));
    }
    for (index, (pattern, _)) in PATTERNS.iter().enumerate() {
        let rates = || rows.iter().map(|(_, rates)| &rates[index]);
        let chart = BarChart {
            title: format!("Saturation throughput of 16 nodes: {pattern}"),
            x_axis: "topology".into(),
            y_axis: "Mb/s".into(),
            groups: rows.iter().map(|&(name, _)| name.to_owned()).collect(),
            bars: vec![
                Series::new("predicted", rates().map(|it| it.predicted)),
                Series::new("measured", rates().map(|it| it.measured)),
            ],
        };
        bench.chart(&pattern.replace(' ', "-"), || chart.to_svg())?;
    }
    Ok(())
}

fn measure(
    case: &mut Case,
    lab: &Lab,
    plan: &Plan,
    (name, pattern): (&str, Pattern),
) -> Result<Rates> {
    let hosts = lab.hosts();
    let flows: Vec<_> = pattern.flows(hosts.len()).collect();
    let saturation = plan
        .saturation(pattern)
        .context("the plan predicts nothing")?;
    let predicted = mbps(saturation.total) * GOODPUT;
    let time = (2 * SLOWDOWN * case.time()).as_secs_f64();
    let length = (predicted * 1e6 / 8.0 * time) as u64 / flows.len() as u64;
    let tcp = Tcp {
        congestion: Some("cubic"),
        ..Tcp::default()
    };
    let [measured] = case.side_by_side([()], |()| {
        let connections = flows
            .iter()
            .map(|&(from, to)| tcp.connect(&hosts[from], &hosts[to]));
        let time = Stream::transfer(connections.collect::<Result<_>>()?, length)?;
        Ok(mbps(rate(length * flows.len() as u64, time)))
    })?;
    let measured = measured.median();
    let figure = Figure::new(name, measured, "Mb/s").beside("predicted", predicted);
    case.report(figure.target(Target::AtLeast(0.85)));
    Ok(Rates {
        measured,
        predicted,
    })
}
