//! Random cabling.

use std::fmt::Write;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Each switch after the first is cabled to an earlier one, so all are connected. The `extra`
/// cables may be parallel or loopbacks. A host has a port on each switch in its list.
fn cabling(parents: &[usize], extra: &[(usize, usize)], hosts: &[Vec<usize>]) -> String {
    let switches = parents.len() + 1;
    let mut dot = String::from("graph {\n");
    let tree = parents
        .iter()
        .zip(1..)
        .map(|(parent, child)| (parent % child, child));
    for (index, (a, b)) in tree.chain(extra.iter().copied()).enumerate() {
        writeln!(
            dot,
            "s{}:a{index} -- s{}:b{index}",
            a % switches,
            b % switches
        )
        .unwrap();
    }
    for (host, ports) in hosts.iter().enumerate() {
        writeln!(dot, "h{host} [function=host]").unwrap();
        for (port, switch) in ports.iter().enumerate() {
            let (switch, mac) = (
                switch % switches,
                format!("02:00:00:00:{host:02x}:{port:02x}"),
            );
            writeln!(
                dot,
                "h{host}:e{port} -- s{switch}:h{host}e{port} [left_mac=\"{mac}\"]"
            )
            .unwrap();
        }
    }
    dot + "}\n"
}

/// Up to 12 switches, some without hosts.
pub fn small() -> impl Strategy<Value = String> {
    use proptest::collection::vec;
    let switch = || 0..120usize;
    let parts = (
        vec(switch(), 0..12),
        vec((switch(), switch()), 0..12),
        vec(vec(switch(), 1..3), 1..12),
    );
    parts.prop_map(|(parents, extra, hosts)| cabling(&parents, &extra, &hosts))
}

/// One host on each switch.
pub fn large(switches: usize, mean_degree: usize) -> String {
    let mut rng = Rng::with_seed(mean_degree as u64);
    let mut any = || rng.usize(..switches * switches);
    let parents = Vec::from_iter((1..switches).map(|_| any()));
    let extra = Vec::from_iter((switches..switches * mean_degree / 2).map(|_| (any(), any())));
    cabling(
        &parents,
        &extra,
        &Vec::from_iter((0..switches).map(|switch| vec![switch])),
    )
}
