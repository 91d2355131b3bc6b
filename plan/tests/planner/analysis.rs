use braid_maps::Rate;
use braid_plan::Pattern;
use serde_json::json;

use crate::checker::{check, list, number, text};
use crate::*;

fn metrics(kind: Kind) -> Value {
    plan(&generate(kind))["metrics"].take()
}

#[test]
fn topologies_have_their_textbook_figures() {
    for (kind, switches, hosts, degree, diameter, bisection, mean_hops) in [
        (
            Kind::Tree {
                fanout: 2,
                levels: 3,
            },
            7,
            16,
            3,
            4,
            1,
            10.0 / 3.0,
        ),
        (fat_tree(4, 4, None), 8, 16, 4, 2, 8, 2.0),
        (fat_tree(2, 2, Some(4)), 20, 32, 4, 4, 8, 26.0 / 7.0),
        (
            Kind::Clos {
                edges: 2,
                middles: 3,
            },
            7,
            16,
            4,
            2,
            6,
            2.0,
        ),
        (
            Kind::Omega {
                radix: 2,
                stages: 3,
            },
            12,
            16,
            4,
            4,
            4,
            10.0 / 3.0,
        ),
        (mesh(&[4, 4]), 16, 64, 4, 6, 4, 8.0 / 3.0),
        (torus(&[8]), 8, 32, 2, 4, 2, 16.0 / 7.0),
        (torus(&[4, 4]), 16, 64, 4, 4, 8, 32.0 / 15.0),
        (torus(&[6, 6]), 36, 144, 4, 6, 12, 108.0 / 35.0),
        (Kind::Hypercube(5), 32, 128, 5, 5, 16, 80.0 / 31.0),
        (Kind::HyperCrossbar(vec![2, 4]), 14, 32, 4, 4, 4, 20.0 / 7.0),
    ] {
        let m = metrics(kind.clone());
        let figures =
            ["switches", "hosts", "degree", "diameter", "bisection_links"].map(|key| &m[key]);
        assert_eq!(
            figures,
            [switches, hosts, degree, diameter, bisection],
            "{kind:?}"
        );
        assert_eq!(m["bisection_exact"], true, "{kind:?}");
        assert!(
            (number(&m["mean_hops"]) - mean_hops).abs() < 1e-9,
            "{kind:?}"
        );
    }
}

#[test]
fn an_unproven_bisection_is_called_a_bound() {
    let plan = try_plan(&generate(mesh(&[6, 6])), &Options::default()).unwrap();
    assert!(plan.report().to_string().contains(" 6 (an upper bound)"));
}

#[test]
fn permutations_are_those_of_the_textbook() {
    let flows = |pattern: Pattern, hosts| pattern.flows(hosts).collect::<Vec<_>>();
    assert_eq!(
        flows(Pattern::BitReversal, 10),
        [(1, 4), (3, 6), (4, 1), (6, 3)]
    );
    assert_eq!(flows(Pattern::Transpose, 4), [(1, 2), (2, 1)]);
    assert_eq!(
        flows(Pattern::Transpose, 6),
        [(1, 2), (2, 4), (3, 1), (4, 3)]
    );
    assert_eq!(flows(Pattern::Uniform, 5).len(), 20);
    assert!(
        Pattern::ALL
            .iter()
            .all(|&pattern| flows(pattern, 1).is_empty())
    );
}

#[test]
fn a_fat_tree_matches_a_flat_switch_where_spanning_tree_cannot() {
    let throughput = &metrics(fat_tree(4, 4, None))["throughput"];
    // One uplink carries 12 of 15 parts of four hosts' traffic, or three whole flows.
    for (pattern, spanning_tree) in [
        ("uniform", 312_500_000),
        ("bit_reversal", 333_333_333),
        ("transpose", 333_333_333),
    ] {
        let rates = ["plan", "spanning_tree", "flat_switch"]
            .map(|key| &throughput[pattern][key]["per_host_bps"]);
        assert_eq!(
            rates,
            [1_000_000_000, spanning_tree, 1_000_000_000],
            "{pattern}"
        );
    }
}

#[test]
fn throughput_grows_with_rails_and_speed() {
    let topology = Topology {
        rails: 2,
        speed: Rate::from_mbps(10),
        ..Topology::new(fat_tree(2, 1, None))
    };
    let plan = try_plan(&topology.to_dot().unwrap(), &Options::default()).unwrap();
    let saturation = plan.saturation(Pattern::Uniform).unwrap();
    // Two uplinks carry 4 of 7 parts of four hosts' traffic.
    assert_eq!(
        [saturation.per_host.bps(), saturation.total.bps()],
        [8_750_000, 70_000_000]
    );
}

#[test]
fn cut_through_pays_for_the_frame_once_and_store_and_forward_on_every_cable() {
    let latency = &metrics(fat_tree(4, 4, None))["latency"];
    let worst = |switching: &str, network: &str| number(&latency[switching][network]["max_us"]);
    assert!((worst("store_and_forward", "plan") - (4.0 * 12.0 + 3.0)).abs() < 1e-6);
    assert!((worst("store_and_forward", "flat_switch") - (2.0 * 12.0 + 1.0)).abs() < 1e-6);
    assert!((worst("cut_through", "plan") - (12.0 + 3.0 * (0.512 + 1.0))).abs() < 1e-6);
    let mean = number(&latency["store_and_forward"]["plan"]["mean_us"]);
    assert!((mean - (3.0 * 25.0 + 12.0 * 51.0) / 15.0).abs() < 1e-6);
}

#[test]
fn single_points_of_failure_take_second_ports_into_account() {
    assert_eq!(
        metrics(Kind::Tree {
            fanout: 2,
            levels: 2
        })["single_points_of_failure"],
        json!({
            "switches": ["leaf1", "leaf2", "root1"],
            "cables": ["leaf1:swp5 -- root1:swp1", "leaf2:swp5 -- root1:swp2"],
            "single_homed_hosts": 8,
        })
    );
    let points = |dot: &str| plan(dot)["metrics"]["single_points_of_failure"].take();
    assert_eq!(
        points(OPERATORS_FILE),
        json!({"switches": [], "cables": [], "single_homed_hosts": 0})
    );
    assert_eq!(
        points(&without(OPERATORS_FILE, &["top-b", "--"]))["switches"],
        json!(["top-a"])
    );
}

#[test]
fn switches_learn_every_host_port_in_each_of_their_vlans() {
    let plan = plan(&generate(fat_tree(4, 2, None)));
    let entries = list(&plan["switches"])
        .iter()
        .map(|switch| &switch["mac_entries"]);
    assert_eq!(entries.collect::<Vec<_>>(), [32, 32, 32, 32, 16, 16]);
}

#[test]
fn a_ring_shows_the_cycle_that_could_deadlock() {
    let plan = plan(&generate(torus(&[5])));
    assert!(check(&plan).has_dependency_cycle);
    let cycle = list(&plan["metrics"]["dependency_cycle"]);
    let switch = |step: usize, end: usize| {
        text(&cycle[step % 5])
            .split(" -- ")
            .nth(end)
            .unwrap()
            .split(':')
            .next()
    };
    assert_eq!(cycle.len(), 5);
    assert!((0..5).all(|step| switch(step, 1) == switch(step + 1, 0)));
}
