//! Faults that the benchmarks do not make, in a fat tree of three leaves and two spines.

use braid_diagnosis::{
    Findings, Map, Neighbour, NodeState, Outcome, PathReport, RailReport, Report, diagnose,
};
use braid_maps::{Mac, VlanId};
use braid_plan::{Cabling, Kind, NodePlan, Options, Plan, Selection, Topology};

const HOSTS_PER_LEAF: u8 = 3;

/// As the plan has it: n01 to n03 are on leaf 1.
fn leaf(node: u8) -> u8 {
    (node - 1) / HOSTS_PER_LEAF + 1
}

fn plan_json() -> serde_json::Value {
    let (leaves, spines, pods) = (3, 2, None);
    let topology = Topology {
        hosts_per_switch: HOSTS_PER_LEAF.into(),
        ..Topology::new(Kind::FatTree {
            leaves,
            spines,
            pods,
        })
    };
    let cabling = Cabling::parse(&topology.to_dot().unwrap(), &Selection::default()).unwrap();
    let mut text = Vec::new();
    let plan = Plan::new(&cabling, &Options::default()).unwrap();
    plan.write_node_json(0, &mut text).unwrap();
    serde_json::from_slice(&text).unwrap()
}

/// `fate` takes the reporting node, its peer, and the spine whose VLAN the path has.
fn reports(fate: impl Fn(u8, u8, u16) -> Outcome) -> Vec<Report> {
    let nodes = || 1..=3 * HOSTS_PER_LEAF;
    let report = |node| {
        let ways = nodes()
            .filter(|&peer| peer != node)
            .flat_map(|peer| [(peer, 1), (peer, 2)]);
        let path = |(peer, spine)| PathReport {
            peer: Mac::of_node([peer; 5]),
            rail: 0,
            peer_rail: 0,
            vlan: VlanId::new(100 + spine),
            outcome: fate(node, peer, spine),
            sent: 0,
            lost: 0,
        };
        Report {
            mac: Mac::of_node([node; 5]),
            name: format!("n{node:02}"),
            state: NodeState::NoSpare,
            mtu: 1500,
            rails: vec![RailReport {
                device: "eth1".into(),
                has_carrier: true,
                port: Some(0),
                ..RailReport::default()
            }],
            paths: ways
                .filter(|&(peer, spine)| spine == 1 || leaf(peer) != leaf(node))
                .map(path)
                .collect(),
        }
    };
    nodes().map(report).collect()
}

fn only(outcome: Outcome, is_hit: impl Fn(u8, u8, u16) -> bool) -> Vec<Report> {
    reports(|a, b, spine| {
        if is_hit(a, b, spine) {
            outcome
        } else {
            Outcome::Whole
        }
    })
}

fn with(plan: &serde_json::Value, reports: &[Report]) -> (Findings, Map) {
    diagnose(
        Some(&NodePlan::from_json(&plan.to_string(), "n01").unwrap()),
        reports,
    )
}

#[track_caller]
fn assert_faults(findings: &Findings, expected: &[&[&str]]) {
    let summaries = |group: &[_]| {
        Vec::from_iter(
            group
                .iter()
                .map(|it: &braid_diagnosis::Suspect| it.summary.clone()),
        )
    };
    let mut faults: Vec<_> = findings.faults().map(summaries).collect();
    faults.sort();
    assert_eq!(faults, expected);
}

fn crosses(uplink_of: u8, leaves: [u8; 2]) -> bool {
    leaves.contains(&uplink_of) && leaves[0] != leaves[1]
}

#[test]
fn two_cut_cables_of_one_switch_are_not_taken_for_the_switch() {
    let dead = only(Outcome::Dead, |a, b, spine| {
        crosses(spine as u8, [a, b].map(leaf))
    });
    let expected: [&[_]; 2] = [
        &["cable leaf1:swp4 -- spine1:swp1 is cut"],
        &["cable leaf2:swp5 -- spine2:swp2 is cut"],
    ];
    assert_faults(&with(&plan_json(), &dead).0, &expected);

    let mut lossy = only(Outcome::Whole, |_, _, _| false);
    for (node, report) in (1..).zip(&mut lossy) {
        for path in &mut report.paths {
            let bad_ends = [node, path.peer.octets[1]]
                .into_iter()
                .filter(|&end| end <= 2);
            (path.sent, path.lost) = (50, 5 * bad_ends.count() as u8);
        }
    }
    let expected: [&[_]; 2] = [
        &["cable n01:eth1 -- leaf1:swp1 loses frames"],
        &["cable n02:eth1 -- leaf1:swp2 loses frames"],
    ];
    assert_faults(&with(&plan_json(), &lossy).0, &expected);
}

#[test]
fn a_port_that_is_narrow_one_way_is_named_though_the_other_way_passes() {
    let reports = only(Outcome::Narrow, |from, _, _| from == 5);
    let expected = ["cable n05:eth1 -- leaf2:swp2 has too small an MTU"];
    assert_faults(&with(&plan_json(), &reports).0, &[&expected]);
}

#[test]
fn loss_that_only_one_pairs_data_has_shown_lists_all_that_the_path_crosses() {
    let reports = only(Outcome::Lossy, |from, to, _| (from, to) == (1, 2));
    let findings = with(&plan_json(), &reports).0;
    let mut ends: Vec<_> = findings.suspects.iter().map(|it| &it.ends[0]).collect();
    ends.sort();
    assert_eq!(ends, ["leaf1", "n01:eth1", "n02:eth1"]);
    assert!(
        findings
            .suspects
            .iter()
            .all(|it| it.group == 1 && !it.alone)
    );
}

#[test]
fn hosts_on_each_others_leaf_are_named_once_they_fail_with_the_wrong_neighbours() {
    let real_leaf = |node| {
        leaf(match node {
            2 => 4,
            4 => 2,
            other => other,
        })
    };
    let reports = only(Outcome::Dead, |a, b, spine| {
        spine == 1 && crosses(1, [a, b].map(real_leaf))
    });
    let expected: [&[_]; 3] = [
        &["cable leaf1:swp4 -- spine1:swp1 is cut"],
        &["the cable of n02:eth1 belongs in leaf1:swp2"],
        &["the cable of n04:eth1 belongs in leaf2:swp1"],
    ];
    assert_faults(&with(&plan_json(), &reports).0, &expected);
}

#[test]
fn lldp_is_held_against_the_plan_only_where_their_names_can_be_compared() {
    let mut reports = only(Outcome::Whole, |_, _, _| false);
    let heard = [
        ("LEAF1.example.com", "swp1"),
        ("leaf1", "02:00:00:00:00:07"),
        ("leaf1", "swp9"),
        ("leaf2", "swp1"),
        ("office", "7"),
        ("leaf2", "swp3"),
        ("rack3", "swp7"),
    ];
    for (report, (switch, port)) in reports.iter_mut().zip(heard) {
        let (switch, port) = (switch.into(), port.into());
        report.rails[0].neighbour = Some(Neighbour { switch, port });
    }
    let expected: [&[_]; 2] = [
        &["cable n03:eth1 -- leaf1:swp9 belongs in leaf1:swp3"],
        &["cable n05:eth1 -- office:7 belongs in leaf2:swp2"],
    ];
    assert_faults(&with(&plan_json(), &reports).0, &expected);
}

#[test]
fn a_plan_without_cables_blames_an_uplink_and_says_what_it_lacks() {
    let mut plan = plan_json();
    plan.as_object_mut()
        .unwrap()
        .retain(|key, _| key != "trunks" && key != "sockets");
    let reports = only(Outcome::Dead, |a, b, spine| {
        spine == 2 && crosses(2, [a, b].map(leaf))
    });
    let findings = with(&plan, &reports).0;
    assert_faults(
        &findings,
        &[&["the uplink of switch leaf2 in VLAN 102 is cut"]],
    );
    assert!(findings.notes[0].contains("has no cables"));
}

#[test]
fn a_loop_in_every_vlan_is_laid_to_the_switches_that_have_them_all() {
    let reports = reports(|node, _, _| {
        if node == 9 {
            Outcome::Dead
        } else {
            Outcome::Looped
        }
    });
    let expected = [1, 2, 3].map(|leaf| format!("switch leaf{leaf} has a loop"));
    assert_faults(
        &with(&plan_json(), &reports).0,
        &[&expected.each_ref().map(String::as_str)],
    );
}

#[test]
fn a_host_of_the_plan_that_nobody_has_heard_is_listed_and_not_blamed() {
    let reports = only(Outcome::Whole, |_, _, _| false);
    let findings = with(&plan_json(), &reports[..8]).0;
    let last = &findings.nodes[8];
    assert_eq!(
        (&*last.name, last.answered, last.state),
        ("n09", false, NodeState::Absent)
    );
    assert_faults(&findings, &[]);
}

#[test]
fn names_stay_text_in_the_picture() {
    let mut reports = only(Outcome::Dead, |a, b, _| a == 1 || b == 1);
    reports[0].name = "<script>&\x1b".into();
    let picture = diagnose(None, &reports)
        .1
        .picture(&["<b>".into()])
        .to_string();
    assert!(
        picture.contains(r"&lt;script&gt;&amp;\u{1b}:eth1"),
        "{picture}"
    );
    assert!(!picture.contains("<script") && !picture.contains("<b>") && !picture.contains('\x1b'));
}
