//! Braid's benchmarks. Each reports figures beside their baselines and targets.

mod bonding;
mod bulk;
mod contender;
mod fabric;
mod fast;
mod faults;
mod figure;
mod latency;
mod loss;
mod machine;
mod messages;
mod mixed;
mod mpi;
mod packets;
mod planner;
mod runner;
mod samples;
mod scale;
mod stall;
mod stripe;
mod unequal;

use std::process::ExitCode;

use clap::Parser;

use crate::runner::{Benchmark, Options};

const BENCHMARKS: &[Benchmark] = &[
    stripe::BENCHMARK,
    stall::BENCHMARK,
    fast::BENCHMARK,
    latency::BENCHMARK,
    unequal::BENCHMARK,
    loss::BENCHMARK,
    messages::BENCHMARK,
    mixed::BENCHMARK,
    bonding::BENCHMARK,
    faults::BENCHMARK,
    faults::SOAK,
    fabric::spines::BENCHMARK,
    fabric::patterns::BENCHMARK,
    packets::BENCHMARK,
    scale::BENCHMARK,
    scale::LARGE,
    planner::BENCHMARK,
    mpi::NETPIPE,
    mpi::HPCC,
    mpi::HPCC_FABRIC,
];

fn main() -> ExitCode {
    match runner::run(BENCHMARKS, &Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}
