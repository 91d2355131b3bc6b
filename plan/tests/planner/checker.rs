//! Judges a plan from its JSON alone, by brute force, and shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

/// A cable, by its place in the plan's list, and the switch that it is crossed towards.
pub type Step<'a> = (usize, &'a str);

pub struct Checker<'a> {
    plan: &'a Value,
    /// The cables between switches.
    steps: BTreeMap<&'a str, Vec<Step<'a>>>,
}

/// What a host-tagged plan, which has been found sound, is worth.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Hops of the routes over the fewest possible.
    pub stretch: f64,
    /// The switches and cables that cut some route, although the cabling has another way.
    pub unprotected: usize,
    /// For each cable that best ways cross, the routes that it carries.
    pub loads: BTreeMap<usize, f64>,
    pub has_dependency_cycle: bool,
}

impl<'a> Checker<'a> {
    pub fn new(plan: &'a Value) -> Self {
        let switches = list(&plan["switches"]).iter();
        let mut steps: BTreeMap<_, _> = switches.map(|s| (text(&s["name"]), Vec::new())).collect();
        for (index, cable) in list(&plan["cables"]).iter().enumerate() {
            let (a, b) = (text(&cable["a"]), text(&cable["b"]));
            if steps.contains_key(a) && steps.contains_key(b) {
                steps.get_mut(a).unwrap().push((index, b));
                steps.get_mut(b).unwrap().push((index, a));
            }
        }
        Self { plan, steps }
    }

    fn carries(&self, cable: usize, vlan: &Value) -> bool {
        list(&self.plan["cables"][cable]["vlans"]).contains(vlan)
    }

    /// A shortest way from `from` to every switch that `usable` steps reach.
    pub fn ways(
        &self,
        from: &'a str,
        usable: impl Fn(Step) -> bool,
    ) -> BTreeMap<&'a str, Vec<Step<'a>>> {
        let mut ways = BTreeMap::from([(from, Vec::new())]);
        let mut queue = VecDeque::from([from]);
        while let Some(here) = queue.pop_front() {
            for &(cable, there) in &self.steps[here] {
                if !ways.contains_key(there) && usable((cable, there)) {
                    ways.insert(there, [&ways[here][..], &[(cable, there)]].concat());
                    queue.push_back(there);
                }
            }
        }
        ways
    }

    fn host_ports(&self) -> impl Iterator<Item = &'a Value> {
        list(&self.plan["hosts"])
            .iter()
            .flat_map(|host| list(&host["ports"]))
    }

    /// Panics unless every VLAN is free of loops and every route works.
    pub fn host_tagged(&self) -> Verdict {
        let cables = list(&self.plan["cables"]);
        let vlans = cables.iter().flat_map(|cable| list(&cable["vlans"]));
        let vlans: BTreeMap<_, _> = vlans.map(|vlan| (vlan.as_u64(), vlan)).collect();
        assert_eq!(self.plan["metrics"]["vlans"], vlans.len());
        vlans.values().for_each(|vlan| self.assert_no_loop(vlan));

        let routes = list(&self.plan["routes"]).iter();
        let routes: BTreeMap<_, _> = routes
            .map(|r| ((text(&r["from"]), text(&r["to"])), r))
            .collect();
        let leaves: BTreeSet<_> = self
            .host_ports()
            .map(|port| text(&port["switch"]))
            .collect();
        let mut verdict = Verdict::default();
        let (mut pairs, mut hops, mut fewest_hops) = (0, 0, 0);
        let (mut turns, mut unprotected) = (BTreeSet::new(), BTreeSet::new());
        for &from in &leaves {
            let shortest = self.ways(from, |_| true);
            let in_vlan =
                |(&id, vlan)| (id, self.ways(from, |(cable, _)| self.carries(cable, vlan)));
            let trees: BTreeMap<_, _> = vlans
                .iter()
                .map(|(id, &vlan)| in_vlan((id, vlan)))
                .collect();
            for &to in leaves
                .iter()
                .filter(|&&to| to != from && shortest.contains_key(to))
            {
                let (route, back) = (routes[&(from, to)], routes[&(to, from)]);
                let [best, spare] = ["vlans", "spare_vlans"].map(|key| {
                    assert_eq!(route[key], back[key], "{from} and {to} disagree");
                    self.assert_hosts_carry(from, list(&route[key]));
                    Vec::from_iter(
                        list(&route[key])
                            .iter()
                            .map(|vlan| &trees[&vlan.as_u64()][to]),
                    )
                });
                assert!((1..=16).contains(&best.len()), "{route}");
                assert!(best.iter().all(|way| way.len() == best[0].len()), "{route}");
                assert!(
                    spare
                        .iter()
                        .all(|way| way.len() >= best[0].len() && !best.contains(way)),
                    "{route}"
                );
                (pairs, hops, fewest_hops) = (
                    pairs + 1,
                    hops + best[0].len(),
                    fewest_hops + shortest[to].len(),
                );
                for &(cable, _) in best.iter().copied().flatten() {
                    *verdict.loads.entry(cable).or_default() += 1.0 / best.len() as f64;
                }
                let all = [best, spare].concat();
                turns.extend(
                    all.iter()
                        .flat_map(|way| way.windows(2))
                        .map(|pair| (pair[0], pair[1])),
                );
                unprotected.extend(self.weak_points(from, to, &all));
            }
        }
        assert_eq!(list(&self.plan["routes"]).len(), pairs);
        verdict.stretch = if pairs == 0 {
            1.0
        } else {
            hops as f64 / fewest_hops as f64
        };
        verdict.unprotected = unprotected.len();
        verdict.has_dependency_cycle = has_cycle(turns);
        verdict
    }

    /// A connected graph is a tree exactly if it has one cable fewer than it has switches.
    fn assert_no_loop(&self, vlan: &Value) {
        let mut unseen = BTreeSet::from_iter(self.steps.keys().copied());
        while let Some(start) = unseen.pop_first() {
            let reached = self.ways(start, |(cable, _)| self.carries(cable, vlan));
            let ends = reached.keys().flat_map(|switch| &self.steps[switch]);
            let ends = ends.filter(|step| self.carries(step.0, vlan)).count();
            assert_eq!(ends, 2 * (reached.len() - 1), "VLAN {vlan} has a loop");
            unseen.retain(|switch| !reached.contains_key(switch));
        }
    }

    fn assert_hosts_carry(&self, switch: &str, vlans: &[Value]) {
        for port in self.host_ports().filter(|port| port["switch"] == switch) {
            assert!(
                vlans.iter().all(|vlan| list(&port["vlans"]).contains(vlan)),
                "{port}"
            );
        }
    }

    /// The cables and switches on all `ways` without which `from` could still reach `to`.
    fn weak_points(&self, from: &'a str, to: &str, ways: &[&Vec<Step<'a>>]) -> Vec<String> {
        let is_weak = |hit: &dyn Fn(Step) -> bool| {
            ways.iter().all(|way| way.iter().any(|&step| hit(step)))
                && self.ways(from, |step| !hit(step)).contains_key(to)
        };
        let mut points = Vec::new();
        for &(cable, switch) in ways[0] {
            points.extend(is_weak(&|step| step.0 == cable).then(|| format!("cable {cable}")));
            points.extend(is_weak(&|step| step.1 == switch).then(|| format!("switch {switch}")));
        }
        points
    }
}

/// Peels off the turns that nothing leads to. Only cycles, and what they feed, remain.
pub fn has_cycle<T: Ord + Copy>(mut turns: BTreeSet<(T, T)>) -> bool {
    loop {
        let (before, fed) = (
            turns.len(),
            BTreeSet::from_iter(turns.iter().map(|turn| turn.1)),
        );
        turns.retain(|turn| fed.contains(&turn.0));
        if turns.len() == before {
            return before > 0;
        }
    }
}

/// Checks a host-tagged plan, and that it tells the truth about itself.
pub fn check(plan: &Value) -> Verdict {
    let verdict = Checker::new(plan).host_tagged();
    let metrics = &plan["metrics"];
    assert!((number(&metrics["stretch"]) - verdict.stretch).abs() < 1e-9);
    let admitted = ["switches", "cables"].map(|key| list(&metrics["without_spare"][key]).len());
    assert_eq!(admitted[0] + admitted[1], verdict.unprotected);
    assert!(!(verdict.has_dependency_cycle && metrics["deadlock_free"] == true));
    verdict
}

/// Checks that a host-tagged plan has shortest routes, and spares wherever there can be any.
#[track_caller]
pub fn check_complete(plan: &Value) -> Verdict {
    let verdict = check(plan);
    assert_eq!((verdict.stretch, verdict.unprotected), (1.0, 0));
    verdict
}

#[test]
#[should_panic = "has a loop"]
fn checker_notices_a_loop() {
    let mut plan = crate::plan(&crate::generate(crate::torus(&[3])));
    for cable in plan["cables"].as_array_mut().unwrap() {
        cable["vlans"] = serde_json::json!([101, 102, 103]);
    }
    check(&plan);
}

#[test]
fn checker_notices_missing_spares() {
    let mut plan = crate::plan(&crate::generate(crate::torus(&[3])));
    for route in plan["routes"].as_array_mut().unwrap() {
        route["spare_vlans"] = serde_json::json!([]);
    }
    assert_eq!(Checker::new(&plan).host_tagged().unprotected, 3);
}
