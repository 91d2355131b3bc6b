//! The round trip of small messages.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, pause};

use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::figure::{Figure, Target};
use crate::machine::two_cpus;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "latency",
    about: "a request and a reply of 16 bytes, beside plain TCP and MPTCP",
    slow: false,
    run,
};

/// The machine's moods matter more than the network does, so a measurement is cut into this many
/// connections, and the contenders take turns.
const TURNS: u32 = 50;

fn run(bench: &mut Bench) -> Result<()> {
    for congestion in CONGESTION_CONTROLS {
        // Waking another CPU takes longer than all the rest, so the scheduler must not choose.
        for (placement, server) in [("two-cpus", 1), ("one-cpu", 0)] {
            bench.case(&format!("{placement}/{congestion}"), |case| {
                let cpus = two_cpus()?;
                compare(case, congestion, [cpus[0], cpus[server]])
            });
        }
    }
    Ok(())
}

fn compare(case: &mut Case, congestion: &'static str, cpus: [usize; 2]) -> Result<()> {
    let cluster = Cluster::new(2, 2);
    let contenders = [
        Contender::braid(case, &cluster)?,
        Contender::plain(case, &cluster)?,
        Contender::mptcp(case, &cluster)?,
    ]
    .map(|contender| contender.using(congestion));
    let mut medians = [(); 3].map(|()| Samples(Vec::new()));
    for _ in 0..TURNS {
        let measure = |contender: &&Contender| round_trip(contender, cpus, case.time() / TURNS);
        let turn = case.side_by_side(contenders.each_ref(), measure)?;
        for (all, new) in medians.iter_mut().zip(turn) {
            all.0.extend(new.0);
        }
    }
    let [braid, plain, mptcp] = medians.map(|samples| samples.median());
    let braid = Figure::new("round trip", braid, "µs");
    case.report((braid.clone().beside("plain", plain)).target(Target::AtMost(1.1)));
    case.report(braid.beside("MPTCP", mptcp).target(Target::Below(1.0)));
    Ok(())
}

fn round_trip(contender: &Contender, cpus: [usize; 2], time: Duration) -> Result<f64> {
    let exchange = contender.exchange(16, Duration::ZERO)?;
    exchange.pin(cpus)?;
    pause(time)?;
    Ok(exchange.finish()?.median().as_secs_f64() * 1e6)
}
