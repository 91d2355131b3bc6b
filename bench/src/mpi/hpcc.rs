//! HPC Challenge on four ranks. It checks its own results, and a run that fails them is an error.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use braid_lab::{Cluster, Fault, Rate, SwitchKind, wait_until};
use braid_plan::Mode;

use super::{over_braid, over_one_link};
use crate::fabric;
use crate::figure::{Figure, Target};
use crate::launcher::{Job, Site};
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "hpcc",
    about: "HPC Challenge over Open MPI on four nodes",
    slow: false,
    run,
};

pub const FABRIC: Benchmark = Benchmark {
    name: "hpcc-fabric",
    about: "HPC Challenge on a fat tree of two spines, beside a single tree",
    slow: true,
    run: |bench| {
        bench.show_in(Table::ByFigure("hpcc-fabric"));
        bench.case("fat-tree", fat_tree);
        Ok(())
    },
};

/// Slow enough that the rails are the limit, and not the CPUs which the four ranks share.
const RAIL: Rate = Rate::from_mbps(200);
/// As much as Open vSwitch carries on all cables at once.
const FABRIC_CABLE: Rate = Rate::from_mbps(50);

/// HPL's settings, one a line: one matrix of order 1200, in blocks of 80, on 2 x 2 ranks.
const INPUT: &str =
    "- - HPL.out 8 1 1200 1 80 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0";

/// The parts that move much data: name, key in the summary, unit and factor.
const PARTS: [(&str, &str, &str, f64); 5] = [
    ("ping-pong", "AvgPingPongBandwidth_GBytes", "MB/s", 1e3),
    (
        "natural ring",
        "NaturallyOrderedRingBandwidth_GBytes",
        "MB/s",
        1e3,
    ),
    (
        "random ring",
        "RandomlyOrderedRingBandwidth_GBytes",
        "MB/s",
        1e3,
    ),
    ("PTRANS", "PTRANS_GBs", "MB/s", 1e3),
    ("FFT", "MPIFFT_Gflops", "Mflop/s", 1e3),
];

fn run(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("hpcc"));
    let two_rails = Cluster::new(4, 2).rate(RAIL);
    bench.case("two-rails", |case| {
        let contenders = [
            over_braid(case, &two_rails)?,
            over_one_link(case, &two_rails)?,
        ];
        compare(
            case,
            contenders,
            "one plain link",
            Some(Target::AtLeast(1.6)),
        )
    });
    bench.case("cut", |case| cut(case, &over_braid(case, &two_rails)?));
    bench.show_in(Table::ByFigure("hpcc-mixed"));
    bench.case("mixed-rails", |case| {
        let cluster = Cluster::one_switch(3, 2).node("n4", ["sw1"]).rate(RAIL);
        let cluster = cluster.port_rate("n3", 2, Rate::from_bps(RAIL.bps() / 10));
        let contenders = [over_braid(case, &cluster)?, over_one_link(case, &cluster)?];
        compare(
            case,
            contenders,
            "one plain link",
            Some(Target::AtLeast(0.97)),
        )
    });
    Ok(())
}

fn compare(case: &mut Case, both: [Site; 2], baseline: &str, target: Option<Target>) -> Result<()> {
    case.usually_take(1);
    let [ours, theirs] = case.side_by_side(both, |mpi| {
        let report = verify(mpi, launch(mpi)?)?;
        let values = PARTS
            .iter()
            .map(|&(_, key, _, factor)| Ok(factor * value(&report, key)?));
        values.collect::<Result<Vec<_>>>()
    })?;
    for (part, (name, _, unit, _)) in PARTS.into_iter().enumerate() {
        let figure = Figure::new(name, &ours.map(|it| it[part]), unit);
        case.report((figure.beside(baseline, &theirs.map(|it| it[part]))).target(target));
    }
    Ok(())
}

fn fat_tree(case: &mut Case) -> Result<()> {
    let [fat, single] = [2, 1].map(|spines| {
        let plan = fabric::plan(fabric::fat_tree(2, spines), Mode::HostTagged, 2, 1)?;
        let cluster = Cluster::fabric(&plan, SwitchKind::OpenVswitch)?;
        over_braid(case, &cluster.rate(FABRIC_CABLE))
    });
    compare(case, [fat?, single?], "a single tree", None)
}

/// Cuts a rail for good once the ranks are at work.
fn cut(case: &mut Case, mpi: &Site) -> Result<()> {
    const AT_WORK: u64 = 1_000_000;
    let (lab, start) = (&mpi.lab, Instant::now());
    let mut job = launch(mpi)?;
    wait_until("the ranks to be at work", || {
        Ok(!job.is_running()? || lab.host("n1").sent_bytes()?[0] > AT_WORK)
    })?;
    lab.rail("n1", 1).fault(Fault::Cut)?;
    ensure!(job.is_running()?, "the run ended before the cut");
    let elapsed = |name| Figure::new(name, start.elapsed().as_secs_f64(), "s");
    case.report(elapsed("rail cut after"));
    verify(mpi, job)?;
    case.report(elapsed("verified after"));
    Ok(())
}

fn launch(mpi: &Site) -> Result<Job> {
    // The suite appends to its report.
    fs::write(mpi.file("hpccoutf.txt"), "")?;
    fs::write(mpi.file("hpccinf.txt"), INPUT.replace(' ', "\n") + "\n")?;
    mpi.launch_everywhere("hpcc")
}

/// Waits for the suite to end, and returns its report.
fn verify(mpi: &Site, job: Job) -> Result<String> {
    job.finish()?;
    let report = fs::read_to_string(mpi.file("hpccoutf.txt"))?;
    ensure!(
        value(&report, "Success")? == 1.0 && !report.contains("FAILED"),
        "HPC Challenge failed its checks:\n{report}"
    );
    Ok(report)
}

fn value(report: &str, key: &str) -> Result<f64> {
    let mut lines = report.lines().filter_map(|line| line.split_once('='));
    let line = lines.find(|&(name, _)| name == key);
    Ok(line
        .with_context(|| format!("HPC Challenge reported no {key}"))?
        .1
        .parse()?)
}
