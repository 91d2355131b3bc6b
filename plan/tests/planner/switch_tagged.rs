//! Sends frames through model 802.1Q switches that are set up from the plan's JSON alone.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use crate::checker::{Checker, has_cycle, list, number, text};
use crate::*;

const ASSIGNMENTS: [Assignment; 2] = [Assignment::Simple, Assignment::Reuse];

/// Ports are named `device:port`.
struct Switches<'a> {
    ports: BTreeMap<String, (&'a Value, &'a Value)>,
    turns: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Switches<'a> {
    fn new(plan: &'a Value) -> Self {
        let ports = list(&plan["switches"]).iter().flat_map(|switch| {
            let label = |port: &Value| format!("{}:{}", text(&switch["name"]), text(&port["name"]));
            list(&switch["ports"])
                .iter()
                .map(move |port| (label(port), (switch, port)))
        });
        Self {
            ports: ports.collect(),
            turns: BTreeSet::new(),
        }
    }

    /// Where a frame that arrives at `port` ends up, and after how many switches.
    fn send(
        &mut self,
        port: &'a str,
        tag: Option<&'a Value>,
        mac: &str,
        switches: usize,
    ) -> Vec<(&'a str, usize)> {
        let Some(&(switch, ingress)) = self.ports.get(port) else {
            assert_eq!(tag, None, "a host got a tagged frame");
            return vec![(port, switches)];
        };
        assert!(switches <= self.ports.len(), "a frame circles for ever");
        let vlan = tag.unwrap_or(&ingress["pvid"]);
        let is_in = |port: &Value, key: &str| list(&port[key]).contains(vlan);
        if !is_in(ingress, "tagged") && !is_in(ingress, "untagged") {
            return Vec::new();
        }
        let entry = list(&switch["static_macs"])
            .iter()
            .find(|e| e["vlan"] == *vlan && e["mac"] == mac);
        let mut arrivals = Vec::new();
        for egress in list(&switch["ports"]) {
            let is_chosen =
                egress != ingress && entry.is_none_or(|entry| entry["port"] == egress["name"]);
            if is_chosen && (is_in(egress, "tagged") || is_in(egress, "untagged")) {
                let (next, tag) = (text(&egress["to"]), is_in(egress, "tagged").then_some(vlan));
                self.turns.insert((port, next));
                arrivals.extend(self.send(next, tag, mac, switches + 1));
            }
        }
        arrivals
    }
}

/// Panics unless each unicast reaches its host alone, and each broadcast everyone before it dies
/// out. Returns whether all routes are shortest.
fn check(dot: &str, options: &Options) -> (Value, bool) {
    let (plan, cabling) = (
        plan_with(dot, options),
        Cabling::parse(dot, &Selection::default()).unwrap(),
    );
    let label = |end: &braid_plan::End| format!("{}:{}", cabling.name(end.device), end.port);
    let ends = cabling.cables().iter().flat_map(|cable| {
        let [a, b] = &cable.ends;
        [(a, b), (b, a)]
    });
    let hosts = ends.filter_map(|(host, switch)| {
        Some((
            label(host),
            host.mac?,
            label(switch),
            cabling.name(switch.device),
        ))
    });
    let hosts: Vec<_> = hosts.collect();

    let (mut switches, mut all_shortest, mut most_copies) = (Switches::new(&plan), true, 1);
    for (sender, _, port, leaf) in &hosts {
        let shortest = Checker::new(&plan).ways(leaf, |_| true);
        let flooded = switches.send(port, None, "ff:ff:ff:ff:ff:ff", 0);
        for (receiver, mac, _, leaf) in hosts.iter().filter(|host| host.0 != *sender) {
            let [(arrival, passed)] = switches.send(port, None, &mac.to_string(), 0)[..] else {
                panic!("a frame from {sender} to {receiver} is lost or flooded");
            };
            assert_eq!(arrival, receiver);
            all_shortest &= passed == shortest[leaf].len() + 1;
            let copies = flooded
                .iter()
                .filter(|arrival| arrival.0 == receiver)
                .count();
            assert!(copies > 0, "{receiver} misses the broadcasts of {sender}");
            most_copies = most_copies.max(copies);
        }
    }
    assert!(most_copies as f64 <= number(&plan["metrics"]["max_broadcast_copies"]));
    assert_eq!(plan["metrics"]["deadlock_free"], !has_cycle(switches.turns));
    assert_eq!(plan["metrics"]["longer_routes"] == 0, all_shortest);
    if options.assignment == Assignment::Reuse {
        for switch in list(&plan["switches"]) {
            let trunks = list(&switch["ports"])
                .iter()
                .filter(|p| switches.ports.contains_key(text(&p["to"])));
            assert!(
                list(&switch["vlans"]).len() <= trunks.count().max(1),
                "{switch}"
            );
        }
    }
    (plan, all_shortest)
}

#[test]
fn regular_fabrics_get_shortest_routes_with_the_published_numbers_of_vlans() {
    for (kind, vlans) in [
        (fat_tree(4, 4, None), [4, 4]),
        (fat_tree(2, 2, Some(2)), [4, 2]),
        (mesh(&[3, 3]), [3, 2]),
        (Kind::Hypercube(3), [4, 3]),
        (torus(&[4]), [2, 2]),
    ] {
        for (assignment, vlans) in ASSIGNMENTS.into_iter().zip(vlans) {
            let (plan, all_shortest) = check(&generate(kind.clone()), &switch_tagged(assignment));
            let metrics = &plan["metrics"];
            assert!(
                all_shortest && list(&metrics["idle_cables"]).is_empty(),
                "{kind:?} {assignment:?}"
            );
            assert_eq!(
                [&metrics["vlans"], &metrics["max_broadcast_copies"]],
                [vlans, 1],
                "{kind:?}"
            );
        }
    }
}

#[test]
fn reusing_ids_on_a_ring_of_five_takes_longer_routes_so_that_broadcasts_die_out() {
    let ring = generate(torus(&[5]));
    assert!(check(&ring, &switch_tagged(Assignment::Simple)).1);
    let (plan, all_shortest) = check(&ring, &switch_tagged(Assignment::Reuse));
    assert!(!all_shortest && text(&plan["notes"][0]).contains("broadcasts die out"));
}

#[test]
fn a_fat_tree_without_a_cable_still_uses_its_other_spines() {
    let dot = without(&generate(fat_tree(4, 4, None)), &["leaf1", "spine1"]);
    for assignment in ASSIGNMENTS {
        let (plan, all_shortest) = check(&dot, &switch_tagged(assignment));
        assert!(all_shortest && list(&plan["metrics"]["idle_cables"]).len() <= 3);
    }
}

#[test]
fn hosts_need_distinct_unicast_macs() {
    for (second, words) in [
        ("", &["line 3", "b:eth1", "right_mac"][..]),
        (
            "right_mac=\"02:00:00:00:00:01\"",
            &["line 3", "also the address of \"a:eth1\""],
        ),
        ("right_mac=\"01:00:5e:00:00:01\"", &["line 3", "multicast"]),
    ] {
        let dot = format!(
            "graph {{ a, b [function=host]\na -- s [left_mac=\"02:00:00:00:00:01\"]\ns -- b [{second}] }}"
        );
        assert_refused(try_plan(&dot, &switch_tagged(Assignment::Simple)), words);
    }
}

proptest! {
    #![proptest_config(random::config(64))]

    #[test]
    fn frames_arrive_and_broadcasts_die_out_on_any_cabling(
        dot in random::small(),
        lossless: bool,
        vlans in prop::sample::select(vec!["5", "5-6", "101-164"]),
    ) {
        for assignment in ASSIGNMENTS {
            let options = Options { lossless, vlans: vlans.parse().unwrap(), ..switch_tagged(assignment) };
            let (plan, all_shortest) = check(&dot, &options);
            prop_assert!(!lossless || plan["metrics"]["deadlock_free"] == true);
            prop_assert!(all_shortest || lossless || assignment == Assignment::Reuse || vlans != "101-164");
        }
    }
}
