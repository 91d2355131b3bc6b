//! Topologies under the classic traffic patterns, beside what the planner predicts.
//!
//! The prediction is the rate at which the first cable fills when all send equally fast. So every
//! flow sends the same number of bytes, and the rate is all of them over the time that they take.

use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{BarChart, Lab, Series, Stream, Tcp, rate};
use braid_plan::{Kind, Mode, Pattern, Plan};

use super::{SLOWDOWN, SPEED};
use crate::bulk::{Growth, mbps};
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
/// Hosts that run nothing show how much of a shortfall is TCP's and the software switch's.
const MODES: [(&str, Mode); 2] = [
    ("braid", Mode::HostTagged),
    ("switch-tagged", Mode::SwitchTagged),
];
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
    let (fanout, levels) = (4, 2);
    let topologies = [
        ("tree", Kind::Tree { fanout, levels }, 4),
        ("mesh", Kind::Mesh(vec![4, 4]), 1),
        ("torus", Kind::Torus(vec![4, 4]), 1),
        ("fat-tree", super::fat_tree(4, 4), 4),
    ];
    let mut rows = Vec::new();
    for (name, kind, hosts_per_switch) in topologies {
        let [braid, plain] = MODES.map(|(mode_name, mode)| {
            bench.case(&format!("{name}/{mode_name}"), |case| {
                let plan = super::plan(kind.clone(), mode, hosts_per_switch, 1)?;
                let lab = super::start(case, &plan, SPEED, PROBE_INTERVAL)?;
                let measure = |&pattern| measure(case, &lab, &plan, pattern);
                PATTERNS.iter().map(measure).collect::<Result<Vec<_>>>()
            })
        });
        rows.extend(braid.zip(plain).map(|(braid, plain)| (name, braid, plain)));
    }
    for (index, (pattern, _)) in PATTERNS.iter().enumerate().filter(|_| !rows.is_empty()) {
        let braid = || rows.iter().map(|(_, braid, _)| &braid[index]);
        let plain = || rows.iter().map(|(_, _, plain)| &plain[index]);
        let chart = BarChart {
            title: format!("Saturation throughput of 16 hosts: {pattern}"),
            x_axis: "topology".into(),
            y_axis: "Mb/s".into(),
            groups: rows.iter().map(|&(name, ..)| name.to_owned()).collect(),
            bars: vec![
                Series::new("Braid, predicted", braid().map(|it| it.predicted)),
                Series::new("Braid", braid().map(|it| it.measured)),
                Series::new("switch-tagged, predicted", plain().map(|it| it.predicted)),
                Series::new("switch-tagged", plain().map(|it| it.measured)),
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
    let growths = hosts.iter().map(Growth::start);
    let growths = growths.collect::<Result<Vec<_>>>()?;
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
    let total = |counter| growths.iter().map(|it| it.of(counter)).sum::<Result<f64>>();
    let data = total("TcpExtTCPOrigDataSent")?;
    let (resent, timeouts) = (total("TcpRetransSegs")?, total("TcpExtTCPTimeouts")?);
    let acks = total("TcpOutSegs")? - data;
    case.report(Figure::new("  sent again", 100.0 * resent / data, "%"));
    case.report(Figure::new(
        "  ACKs for 100 segments",
        100.0 * acks / data,
        "",
    ));
    case.report(Figure::new("  timeouts", timeouts, ""));
    Ok(Rates {
        measured,
        predicted,
    })
}
