//! Several [`Network`](super::Network)s joined in virtual time.

mod guests;
mod memory;
mod paths;
mod peers;
mod plain;
mod programs;
mod scale;
mod traffic;
mod wirings;
mod world;

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

const SECOND: Duration = Duration::from_secs(1);

fn cases(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Config::default()
    }
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
