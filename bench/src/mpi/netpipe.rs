//! NetPIPE: messages of growing size, sent back and forth between two ranks.

use anyhow::{Context, Result, ensure};
use braid_lab::Cluster;

use super::{over_braid, over_one_link};
use crate::figure::{Figure, Target};
use crate::launcher::Site;
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "netpipe",
    about: "Open MPI on two rails of 1 Gb/s, beside one plain link",
    slow: false,
    run,
};

const LARGEST: u32 = 10_000_000;

/// The one-way time of messages of one size.
#[derive(Clone, Copy)]
struct Point {
    bytes: f64,
    microseconds: f64,
}

impl Point {
    fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().map(|word| word.parse::<f64>().ok());
        let (bytes, seconds) = (numbers.next()??, numbers.nth(1)??);
        let microseconds = seconds * 1e6;
        Some(Self {
            bytes,
            microseconds,
        })
    }

    fn mbps(&self) -> f64 {
        8.0 * self.bytes / self.microseconds
    }
}

fn run(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("netpipe"));
    bench.case("1-byte", |case| {
        let [braid, plain] = compare(case, 1, 5000, |point| point.microseconds)?;
        let latency = Figure::new("latency", &braid, "µs").beside("one plain link", &plain);
        case.report(latency.target(Target::AtMost(1.1)));
        Ok(())
    });
    bench.case("10-MB", |case| {
        let [braid, plain] = compare(case, LARGEST, 2, Point::mbps)?;
        let rate = Figure::new("rate", &braid, "Mb/s").beside("one plain link", &plain);
        case.report(rate.target(Target::AtLeast(1.9)));
        Ok(())
    });
    bench.case("all-sizes", all_sizes);
    Ok(())
}

fn contenders(case: &Case) -> Result<[Site; 2]> {
    let cluster = Cluster::new(2, 2);
    Ok([over_braid(case, &cluster)?, over_one_link(case, &cluster)?])
}

fn netpipe(mpi: &Site, smallest: u32, largest: u32, repeats: u32) -> Result<Vec<Point>> {
    let program = format!("NPopenmpi -l {smallest} -u {largest} -n {repeats} -p 0 -o np.out");
    mpi.launch_everywhere(&program)?.finish()?;
    let table = std::fs::read_to_string(mpi.file("np.out"))?;
    ensure!(!table.is_empty(), "NetPIPE measured nothing");
    let points: Option<_> = table.lines().map(Point::parse).collect();
    points.with_context(|| format!("cannot read NetPIPE's table: {table}"))
}

fn compare(
    case: &Case,
    bytes: u32,
    repeats: u32,
    part: fn(&Point) -> f64,
) -> Result<[Samples<f64>; 2]> {
    let measure = |mpi: &Site| Ok(netpipe(mpi, bytes, bytes, repeats)?[0]);
    let samples = case.side_by_side(contenders(case)?, measure)?;
    Ok(samples.map(|samples| samples.map(part)))
}

fn all_sizes(case: &mut Case) -> Result<()> {
    let [braid, plain] = contenders(case)?.map(|mpi| netpipe(&mpi, 1, LARGEST, 1));
    let (braid, plain) = (braid?, plain?);
    for (ours, theirs) in braid.iter().zip(&plain).rev().step_by(6).rev() {
        let rate = Figure::new(format!("{} bytes", ours.bytes), ours.mbps(), "Mb/s");
        case.report(rate.beside("one plain link", theirs.mbps()));
    }
    Ok(())
}
