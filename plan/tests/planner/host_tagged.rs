use proptest::prelude::*;

use crate::checker::{check, check_complete, list, number, text};
use crate::*;

fn vlans(plan: &Value) -> usize {
    number(&plan["metrics"]["vlans"]) as usize
}

#[test]
fn shortest_routes_and_spares_need_no_more_vlans_than_the_literature() {
    for (kind, bound) in [
        (
            Kind::Tree {
                fanout: 2,
                levels: 3,
            },
            1,
        ),
        (fat_tree(4, 4, None), 4),
        (fat_tree(2, 2, Some(4)), 4),
        (
            Kind::Clos {
                edges: 3,
                middles: 5,
            },
            5,
        ),
        (
            Kind::Omega {
                radix: 2,
                stages: 4,
            },
            8,
        ),
        (Kind::HyperCrossbar(vec![4, 4]), 8),
        (mesh(&[3, 3]), 3),
        (mesh(&[4, 4]), 4),
        (mesh(&[5, 5]), 5),
        (mesh(&[3, 3, 3]), 9),
        (Kind::Hypercube(3), 4),
        (Kind::Hypercube(4), 8),
        (torus(&[3, 3]), 6),
        (torus(&[4, 4]), 8),
        (torus(&[5, 5]), 10),
    ] {
        let plan = plan(&generate(kind.clone()));
        check_complete(&plan);
        assert!(vlans(&plan) <= bound, "{kind:?} takes {}", vlans(&plan));
    }
}

#[test]
fn the_bound_holds_whatever_the_switches_are_called() {
    let dot = generate(mesh(&[4, 4]));
    for seed in 0..8 {
        let mut names = Vec::from_iter(0..16);
        fastrand::Rng::with_seed(seed).shuffle(&mut names);
        let rename = |dot: String, (place, name): (usize, &i32)| {
            dot.replace(
                &format!("\"s{}-{}\"", place / 4, place % 4),
                &format!("x{name}"),
            )
        };
        let plan = plan(&names.iter().enumerate().fold(dot.clone(), rename));
        check_complete(&plan);
        assert_eq!(vlans(&plan), 4);
    }
}

/// The only spare for two neighbours is the tree without their cable, so none can do with fewer.
#[test]
fn a_ring_takes_one_vlan_for_each_cable() {
    for switches in [3, 4, 7] {
        let plan = plan(&generate(torus(&[switches])));
        check_complete(&plan);
        assert_eq!(vlans(&plan), switches);
    }
}

#[test]
fn routes_load_the_cables_nearly_as_evenly_as_can_be() {
    // The least load follows from the pairs that must cross the bisection.
    for (kind, least_peak, slack) in [
        (fat_tree(4, 4, None), 1.5, 1.001),
        (fat_tree(2, 2, Some(4)), 7.0, 1.001),
        (mesh(&[4, 4]), 32.0, 1.15),
        (torus(&[4, 4]), 16.0, 1.15),
    ] {
        let loads = check(&plan(&generate(kind.clone()))).loads;
        let peak = loads.into_values().fold(0.0, f64::max);
        assert!(peak <= least_peak * slack, "{kind:?} peaks at {peak}");
    }
}

#[test]
fn more_than_sixteen_spines_all_carry_traffic() {
    assert_eq!(
        check_complete(&plan(&generate(fat_tree(4, 20, None))))
            .loads
            .len(),
        80
    );
}

#[test]
fn a_fat_tree_without_a_cable_keeps_all_its_other_ways() {
    let plan = plan(&without(
        &generate(fat_tree(4, 4, None)),
        &["leaf1", "spine1"],
    ));
    check_complete(&plan);
    assert_eq!(vlans(&plan), 4);
    for route in list(&plan["routes"]) {
        let is_hit = route["from"] == "leaf1" || route["to"] == "leaf1";
        assert_eq!(list(&route["vlans"]).len(), if is_hit { 3 } else { 4 });
    }
}

#[test]
fn grids_without_a_cable_stay_within_their_bounds() {
    for (kind, bound) in [(mesh(&[4, 4]), 4), (torus(&[4, 4]), 8)] {
        let plan = plan(&without(&generate(kind), &["s1-1", "s1-2"]));
        check_complete(&plan);
        assert!(vlans(&plan) <= bound);
    }
}

#[test]
fn an_operators_file_uses_every_cable_but_loopbacks_and_management() {
    let plan = plan(OPERATORS_FILE);
    assert_eq!(check_complete(&plan).loads.len(), 12);
    for route in list(&plan["routes"]) {
        assert_eq!(list(&route["vlans"]).len(), 2, "{route}");
    }
    for cable in list(&plan["cables"]) {
        assert_eq!(
            list(&cable["vlans"]).is_empty(),
            cable["a"] == cable["b"],
            "{cable}"
        );
        assert!(
            !["mgmt", "spare"]
                .iter()
                .any(|name| cable["a"] == *name || cable["b"] == *name)
        );
    }
}

#[test]
fn parallel_uplinks_share_the_load_evenly() {
    let uplinks = "{ l1 l2 l3 } -- { s1 s2 }\n".repeat(2);
    let plan = plan(&format!(
        "graph {{ a, b, c [function=host] a -- l1 b -- l2 c -- l3 {uplinks} }}"
    ));
    let loads = Vec::from_iter(check_complete(&plan).loads.into_values());
    assert_eq!((loads, vlans(&plan)), (vec![1.0; 12], 4));
}

#[test]
fn rails_are_planned_apart_and_share_their_ids() {
    let topology = Topology {
        rails: 2,
        ..Topology::new(fat_tree(2, 3, None))
    };
    let plan = plan(&topology.to_dot().unwrap());
    check_complete(&plan);
    assert_eq!((vlans(&plan), list(&plan["routes"]).len()), (3, 4));
}

#[test]
fn a_small_budget_makes_routes_longer_and_the_plan_says_by_how_much() {
    let plan = plan_with(&generate(torus(&[4, 4])), &budget("7-8"));
    let stretch = check(&plan).stretch;
    assert!(stretch > 1.0 && stretch < 1.3, "{stretch}");
    assert_eq!(
        plan["hosts"][0]["ports"][0]["vlans"],
        serde_json::json!([7, 8])
    );
    let note = text(&plan["notes"][0]);
    assert!(
        note.contains("--vlans 7-8") && note.contains(&format!("{stretch:.4}")),
        "{note}"
    );
}

#[test]
fn irregular_fabrics_of_200_switches_stay_within_5_percent_of_shortest() {
    for degree in [4, 24] {
        let plan = plan(&random::large(200, degree));
        // Too large to check by brute force, but the property tests check this figure.
        assert!(number(&plan["metrics"]["stretch"]) <= 1.05 && vlans(&plan) <= 64);
    }
}

#[test]
fn lossless_fat_trees_lose_nothing() {
    let dot = generate(fat_tree(2, 2, Some(4)));
    let lossless = plan_with(
        &dot,
        &Options {
            lossless: true,
            ..Options::default()
        },
    );
    assert_eq!(lossless["routes"], plan(&dot)["routes"]);
    assert_eq!(lossless["metrics"]["deadlock_free"], true);
}

#[test]
fn lossless_meshes_keep_their_shortest_routes() {
    let options = Options {
        lossless: true,
        ..Options::default()
    };
    let verdict = check(&plan_with(&generate(mesh(&[4, 4])), &options));
    assert_eq!(
        (verdict.stretch, verdict.has_dependency_cycle),
        (1.0, false)
    );
}

proptest! {
    #![proptest_config(random::config(96))]

    #[test]
    fn any_cabling_gets_shortest_routes_and_spares(dot in random::small()) {
        check_complete(&plan(&dot));
    }

    #[test]
    fn lossless_plans_have_no_dependency_cycle(dot in random::small()) {
        let plan = plan_with(&dot, &Options { lossless: true, ..Options::default() });
        prop_assert!(!check(&plan).has_dependency_cycle);
        prop_assert_eq!(&plan["metrics"]["deadlock_free"], true);
    }
}

proptest! {
    #![proptest_config(random::config(32))]

    #[test]
    fn any_budget_gives_a_sound_and_honest_plan(dot in random::small(), ids in 1..4usize) {
        let plan = plan_with(&dot, &budget(&format!("1-{ids}")));
        check(&plan);
        prop_assert!(vlans(&plan) <= ids);
    }

    #[test]
    fn the_order_of_the_lines_changes_nothing(dot in random::small(), seed: u64) {
        let mut lines: Vec<_> = dot.lines().collect();
        let last = lines.len() - 1;
        fastrand::Rng::with_seed(seed).shuffle(&mut lines[1..last]);
        let options = Options::default();
        prop_assert_eq!(plan_text(&lines.join("\n"), &options), plan_text(&dot, &options));
    }
}
