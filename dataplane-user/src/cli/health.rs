//! `braid health`, after the conventions of Nagios plugins.

use std::process::ExitCode;

use crate::control;
use crate::node::Node;
use crate::report::text::count;
use crate::report::verdict::Verdict;

pub const UNKNOWN: u8 = 3;

pub fn run(node: &Node) -> ExitCode {
    let (status, line) = match control::status(node, false) {
        Ok(snapshot) => {
            let verdict = Verdict::of(&snapshot);
            (verdict.level as u8, line(&verdict))
        }
        Err(error) => (UNKNOWN, format!("UNKNOWN: {error:#}")),
    };
    println!("{line}");
    ExitCode::from(status)
}

fn line(verdict: &Verdict) -> String {
    let Verdict { level, summary, .. } = verdict;
    let line = match &*Vec::from_iter(verdict.lines()) {
        [] => format!("{level}: {summary}"),
        [only] => format!("{level}: {only} ({summary})"),
        [worst, rest @ ..] => format!(
            "{level}: {worst} ({}; {summary})",
            count(
                rest.len(),
                if verdict.problems.len() > 1 {
                    "more problem"
                } else {
                    "more remark"
                }
            )
        ),
    };
    // To Nagios, what follows a bar is performance data.
    line.replace('|', r"\u{7c}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{HOSTILE_NAME, cluster, fail};

    #[test]
    fn a_peers_name_adds_no_line_and_no_performance_data() {
        let mut snapshot = cluster(1, 2, 0);
        fail(&mut snapshot, |_, _| true);
        snapshot.peers[0].name = HOSTILE_NAME.into();
        let line = line(&Verdict::of(&snapshot));
        assert!(line.starts_with("CUT OFF: cannot reach x"), "{line}");
        assert!(!line.contains(['\n', '\x1b', '|']), "{line}");
    }
}
