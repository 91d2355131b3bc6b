//! Braid's benchmarks. Each reports figures beside their baselines and targets.

mod bonding;
mod bulk;
mod contender;
mod drivers;
mod etcd;
mod fabric;
mod fast;
mod faults;
mod field;
mod figure;
mod guests;
mod jobs;
mod latency;
mod launcher;
mod loss;
mod machine;
mod messages;
mod mixed;
mod mpi;
mod options;
mod packets;
mod plain;
mod planner;
mod queues;
mod results;
mod runner;
mod samples;
mod scale;
mod soak;
mod stall;
mod stripe;
mod suspects;
mod table;
mod timeouts;
mod unequal;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;
use crate::runner::Benchmark;

const BENCHMARKS: &[Benchmark] = &[
    stripe::BENCHMARK,
    queues::BENCHMARK,
    stall::BENCHMARK,
    stall::CROWDED,
    plain::BENCHMARK,
    plain::BONDS,
    fast::BENCHMARK,
    latency::BENCHMARK,
    unequal::BENCHMARK,
    loss::BENCHMARK,
    messages::BENCHMARK,
    mixed::BENCHMARK,
    bonding::BENCHMARK,
    drivers::BENCHMARK,
    timeouts::BENCHMARK,
    guests::BENCHMARK,
    guests::BONDING,
    etcd::BENCHMARK,
    faults::BENCHMARK,
    faults::CAMPAIGN,
    soak::BENCHMARK,
    fabric::spines::BENCHMARK,
    fabric::patterns::BENCHMARK,
    packets::BENCHMARK,
    scale::memory::BENCHMARK,
    scale::BENCHMARK,
    scale::LARGE,
    planner::BENCHMARK,
    suspects::labs::FAULTS,
    suspects::labs::LOAD,
    suspects::simulated::BENCHMARK,
    mpi::NETPIPE,
    mpi::HPCC,
    mpi::HPCC_FABRIC,
    jobs::MEMORY,
    jobs::SPLIT,
];

/// The cases that judge the dataplane's speed and memory.
const CORE: &[&str] = &[
    "stripe",
    "queues",
    "fast/2x10G",
    "fast/unshaped",
    "latency",
    "unequal/5ms",
    "messages/5ms",
    "packets",
    "memory",
    "patterns/uniform",
    "patterns/fat-tree/transpose",
    "hpcc/mixed-rails",
];

fn main() -> ExitCode {
    match runner::run(BENCHMARKS, CORE, &Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}
