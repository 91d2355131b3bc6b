use braid_plan::Previous;
use proptest::prelude::*;
use serde_json::json;

use crate::checker::{check_complete, list, text};
use crate::*;

fn replan_with(before: &str, after: &str, options: Options) -> [Value; 2] {
    let old = plan_text(before, &options);
    let previous = Some(Previous::from_json(&old).unwrap());
    [
        serde_json::from_str(&old).unwrap(),
        plan_with(
            after,
            &Options {
                previous,
                ..options
            },
        ),
    ]
}

fn replan(before: &str, after: &str) -> [Value; 2] {
    replan_with(before, after, Options::default())
}

fn changed_switches(plan: &Value) -> Vec<&str> {
    let mut names = Vec::from_iter(
        list(&plan["changes"]["switches"])
            .iter()
            .map(|c| text(&c["switch"])),
    );
    names.dedup();
    names
}

#[test]
fn the_other_spines_keep_their_ids_when_one_is_removed() {
    let dot = generate(fat_tree(4, 4, None));
    let [_, new] = replan(&dot, &without(&dot, &["spine1"]));
    assert!(
        list(&new["routes"])
            .iter()
            .all(|route| route["vlans"] == json!([102, 103, 104]))
    );
    let change = json!({"switch": "leaf1", "port": "swp1", "change": "remove tagged 101"});
    assert_eq!(new["changes"]["switches"][0], change);
    assert_eq!(list(&new["changes"]["nodes"]).len(), 16);
}

#[test]
fn a_new_spine_gets_the_next_id_and_joins_every_route() {
    let dot = generate(fat_tree(4, 4, None));
    let [_, new] = replan(&without(&dot, &["spine1"]), &dot);
    check_complete(&new);
    assert!(
        list(&new["routes"])
            .iter()
            .all(|route| list(&route["vlans"]).len() == 4)
    );
    assert_eq!(new["switches"][4]["vlans"], json!([104]));
    assert_eq!(
        changed_switches(&new),
        ["leaf1", "leaf2", "leaf3", "leaf4", "spine1"]
    );
}

#[test]
fn a_lost_uplink_changes_only_the_routes_of_its_leaf() {
    let dot = generate(fat_tree(4, 4, None));
    let [_, new] = replan(&dot, &without(&dot, &["leaf1", "spine1"]));
    check_complete(&new);
    let routes = list(&new["changes"]["routes"]);
    assert!(
        routes.len() == 6
            && routes
                .iter()
                .all(|pair| list(pair).contains(&json!("leaf1")))
    );
}

#[test]
fn a_restored_uplink_carries_traffic_again() {
    let dot = generate(fat_tree(4, 4, None));
    let [_, new] = replan(&without(&dot, &["leaf1", "spine1"]), &dot);
    assert_eq!(check_complete(&new).loads.len(), 16);
}

#[test]
fn a_new_host_changes_one_port() {
    let dot = generate(torus(&[4, 4]));
    let [old, new] = replan(&without(&dot, &["n64"]), &dot);
    assert_eq!(old["routes"], new["routes"]);
    assert_eq!(list(&new["changes"]["switches"]).len(), 1);
}

#[test]
fn a_lost_cable_of_a_torus_leaves_the_trees_that_did_without_it() {
    let dot = generate(torus(&[4, 4]));
    let [old, new] = replan(&dot, &without(&dot, &["s1-1", "s1-2"]));
    check_complete(&new);
    let cables = |plan: &Value, vlan: &Value| -> Vec<String> {
        let carriers = list(&plan["cables"])
            .iter()
            .filter(|cable| list(&cable["vlans"]).contains(vlan));
        carriers
            .map(|cable| format!("{} {}", text(&cable["a"]), text(&cable["b"])))
            .collect()
    };
    let vlans = list(&old["hosts"][0]["ports"][0]["vlans"]).iter();
    let spared: Vec<_> = vlans
        .filter(|vlan| !cables(&old, vlan).contains(&"s1-1 s1-2".to_owned()))
        .collect();
    assert!(
        !spared.is_empty()
            && spared
                .iter()
                .all(|vlan| cables(&old, vlan) == cables(&new, vlan))
    );
}

proptest! {
    #![proptest_config(random::config(32))]

    #[test]
    fn nothing_changes_while_the_cabling_does_not(dot in random::small(), lossless: bool) {
        for options in [Options::default(), switch_tagged(Assignment::Simple), switch_tagged(Assignment::Reuse)] {
            let [_, new] = replan_with(&dot, &dot, Options { lossless, ..options });
            prop_assert_eq!(&new["changes"], &json!({"switches": [], "routes": [], "nodes": []}));
        }
    }

    #[test]
    fn any_previous_plan_leads_to_a_complete_one(before in random::small(), after in random::small()) {
        check_complete(&replan(&before, &after)[1]);
    }
}
