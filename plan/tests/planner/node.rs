use braid_maps::{Rate, VlanId};
use braid_plan::NodePlan;

use crate::*;

fn node_text(dot: &str, host: usize) -> String {
    let mut text = Vec::new();
    let plan = try_plan(dot, &Options::default()).unwrap();
    plan.write_node_json(host, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn node(dot: &str, name: &str) -> NodePlan {
    NodePlan::from_json(&plan_text(dot, &Options::default()), name).unwrap()
}

#[test]
fn a_nodes_own_plan_says_the_same_as_the_whole() {
    let own = NodePlan::from_json(&node_text(OPERATORS_FILE, 3), "web2").unwrap();
    assert_eq!(own, node(OPERATORS_FILE, "web2"));
    let ports: Vec<_> = own
        .ports()
        .iter()
        .map(|port| (port.name.as_deref(), port.speed))
        .collect();
    let speed = Some(Rate::from_mbps(10_000));
    assert_eq!(ports, [(Some("ens1"), speed), (Some("ens2"), speed)]);
}

#[test]
fn both_ends_of_a_path_agree_on_its_vlans() {
    let names = ["web1", "web2", "db1"];
    let nodes = names.map(|name| node(OPERATORS_FILE, name));
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        for (near, far) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let route = nodes[a].route(near, names[b], far).unwrap();
            assert_eq!(Some(route), nodes[b].route(far, names[a], near));
            assert!(route.vlans.contains(&route.fixed));
            assert!(
                route
                    .vlans
                    .iter()
                    .all(|vlan| nodes[a].ports()[near].vlans.contains(vlan))
            );
            assert_eq!(
                route.vlans.len() == 1,
                b == 1 && near == far,
                "one VLAN on one switch"
            );
        }
    }
}

#[test]
fn separate_rails_and_strangers_have_no_route() {
    let topology = Topology {
        rails: 2,
        ..Topology::new(fat_tree(2, 2, None))
    };
    let node = node(&topology.to_dot().unwrap(), "n01");
    assert!(node.route(1, "n08", 1).is_some());
    assert_eq!(
        [
            node.route(0, "n08", 1),
            node.route(0, "n08", 2),
            node.route(0, "n09", 0)
        ],
        [None; 3]
    );
    assert_eq!(
        [node.peer_ports("n08"), node.peer_ports("n09")],
        [Some(2), None]
    );
}

#[test]
fn fixed_vlans_are_balanced_over_all_pairs_and_over_opposite_numbers() {
    for spines in [2, 4, 8] {
        let topology = Topology {
            hosts_per_switch: 8,
            ..Topology::new(fat_tree(2, spines, None))
        };
        let text = plan_text(&topology.to_dot().unwrap(), &Options::default());
        let fixed = |(left, right): (usize, usize)| {
            let node = NodePlan::from_json(&text, &format!("n{left:02}")).unwrap();
            node.route(0, &format!("n{right:02}"), 0).unwrap().fixed
        };
        let all: Vec<VlanId> = (1..=8)
            .flat_map(|left| (9..=16).map(move |right| (left, right)))
            .map(fixed)
            .collect();
        let opposite: Vec<VlanId> = (1..=8).zip(9..).map(fixed).collect();
        for choices in [all, opposite] {
            let uses = |vlan| choices.iter().filter(|&other| other == vlan).count();
            assert!(
                choices
                    .iter()
                    .all(|vlan| uses(vlan) == choices.len() / spines),
                "{choices:?}"
            );
        }
    }
}

#[test]
fn plans_that_a_node_cannot_use_are_refused_with_the_reason() {
    let whole = plan_text(OPERATORS_FILE, &Options::default());
    let untagged = plan_text(OPERATORS_FILE, &switch_tagged(Assignment::Simple));
    for (text, node, words) in [
        (
            &whole[..],
            "web3",
            &["\"web3\" is not in the plan", "db1, db2, web1, web2"][..],
        ),
        (
            &node_text(OPERATORS_FILE, 0),
            "web1",
            &["\"web1\"", "for \"db1\" alone"],
        ),
        (&untagged, "web1", &["switch-tagged"]),
        (
            r#"{"version": 2, "mode": "quantum"}"#,
            "web1",
            &["version 2", "upgrade"],
        ),
        (&whole[..whole.len() / 2], "web1", &["not a plan", "line"]),
        (
            &whole.replace("\"spare_vlans\":[]", "\"spare_vlans\":[9]"),
            "web1",
            &["does not carry"],
        ),
    ] {
        assert_refused(NodePlan::from_json(text, node), words);
    }
}
