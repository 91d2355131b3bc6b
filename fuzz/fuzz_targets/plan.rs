//! A plan, as a node reads it and as the planner reads its earlier work.
#![no_main]

use braid_plan::{NodePlan, Previous};

// The names of the first two hosts of a generated cabling file.
const NODE: &str = "n01";
const PEER: &str = "n02";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Previous::from_json(text);
    if let Ok(plan) = NodePlan::from_json(text, NODE) {
        for port in 0..=plan.ports().len() {
            for peer_port in 0..=plan.peer_ports(PEER).unwrap_or(0) {
                let vlan = plan.route(port, PEER, peer_port).map(|route| route.fixed);
                if let Some((a, b)) = plan.socket(NODE, port).zip(plan.socket(PEER, peer_port)) {
                    let _ = plan.switching().way([a.switch, b.switch], vlan);
                }
            }
        }
    }
});
