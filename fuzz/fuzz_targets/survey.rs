//! Questions, answers and reports. Whatever is accepted reads back the same once it is written, and
//! any set of reports can be diagnosed and drawn, with a plan and without.
#![no_main]

use std::sync::LazyLock;

use braid::health::Letter;
use braid_diagnosis::{Report, diagnose};
use braid_maps::Mac;
use braid_maps::wire::kind;
use braid_plan::NodePlan;

/// Two fabrics. One has two leaves, which two cables join.
static PLAN: LazyLock<NodePlan> = LazyLock::new(|| {
    let text = r#"{"version": 1, "mode": "host-tagged", "routes": [],
        "hosts": [{"name": "a", "ports": [{"switch": "x", "vlans": [1, 2]}]}],
        "peers": {"b": ["x", "z"], "c": ["y", "z"], "d": ["y"]},
        "trunks": [["x", "p1", "y", "p1", [1]], ["x", "p2", "y", "p2", [2]]]}"#;
    NodePlan::from_json(text, "a").expect("it is a plan")
});

libfuzzer_sys::fuzz_target!(|frames: Vec<&[u8]>| {
    let mut reports = Vec::new();
    for (bytes, node) in frames.into_iter().zip(0..16) {
        for kind in [kind::QUESTION, kind::ANSWER] {
            if let Some(letter) = Letter::decode(kind, bytes) {
                let (kind, bytes) = letter.encode();
                assert_eq!(Letter::decode(kind, &bytes), Some(letter));
            }
        }
        let mac = Mac::new([0, 0, 0, 0, 0, node]);
        if let Some(report) = Report::decode(mac, bytes) {
            assert!(report.encode(Report::LEAST_BYTES).len() <= Report::LEAST_BYTES);
            let again = Report::decode(mac, &report.encode(usize::MAX));
            assert_eq!(again.as_ref(), Some(&report));
            reports.push(report);
        }
    }
    for plan in [None, Some(&*PLAN)] {
        let picture = diagnose(plan, &reports).1.picture(&[]).to_string();
        assert!(!picture.contains(|c: char| c.is_control() && c != '\n'));
    }
});
