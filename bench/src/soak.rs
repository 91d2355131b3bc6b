//! No fault at all, on CPUs that are busy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{hint, thread};

use anyhow::Result;
use braid_lab::{Cluster, Lab, Rate, Stream, pause};
use serde_json::Value;

use crate::figure::{Figure, Target};
use crate::machine::cpus;
use crate::runner::{Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "soak",
    about: "ten minutes with every CPU busy and no fault",
    slow: true,
    run: |bench| {
        bench.case("busy", soak);
        Ok(())
    },
};

fn soak(case: &mut Case) -> Result<()> {
    let cluster = Cluster::new(4, 2).rate(Rate::from_mbps(200));
    let lab = case.cabled(&cluster).start(case.braid())?;
    let pairs = lab.nodes().zip(lab.hosts().iter().cycle().skip(1));
    let streams = pairs.map(|(from, to)| Stream::start(from, to));
    let streams = streams.collect::<Result<Vec<_>>>()?;
    let before = times_down(&lab)?;
    let (spinners, is_over) = (2 * cpus()?, AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    hint::spin_loop();
                }
            });
        }
        let ended = (0..case.size(600, 10)).try_for_each(|_| pause(case.time()));
        is_over.store(true, Ordering::Relaxed);
        ended
    })?;
    let down = Figure::new(
        "reported down",
        (times_down(&lab)? - before) as f64,
        "times",
    );
    case.report(down.target(Target::AtMost(0.0)));
    let bytes = streams.into_iter().map(|it| Ok(it.finish()?.bytes as f64));
    let bytes = bytes.sum::<Result<f64>>()?;
    case.report(Figure::new("arrived intact", bytes / 1e9, "GB"));
    Ok(())
}

fn times_down(lab: &Lab) -> Result<usize> {
    let mut count = 0;
    for node in lab.nodes() {
        for line in node.braid("events --json")?.lines() {
            count += usize::from(serde_json::from_str::<Value>(line)?["state"] == "down");
        }
    }
    Ok(count)
}
