//! The findings of a survey, put into words.

use std::collections::BTreeMap;
use std::fmt;

use braid_diagnosis::{Fault, Findings, Kind, NodeState, Suspect};

use super::table::{Table, colour};
use super::text::{count, printable, some_of};
use super::verdict::Level;
use crate::snapshot::State;

/// Findings that are older than this were not made for the command that shows them.
const FRESH_MS: u64 = 15_000;

/// The worst of the nodes' levels. One that does not answer cannot vouch for itself, but one that
/// has never been heard is nobody's peer.
pub fn level(findings: &Findings) -> Level {
    let of_nodes = findings.nodes.iter().map(|node| match node.state {
        NodeState::Redundant | NodeState::Absent => Level::Redundant,
        NodeState::NoSpare | NodeState::Degraded | NodeState::Silent => Level::Degraded,
        NodeState::CutOff => Level::CutOff,
    });
    let of_suspects = findings.suspects.iter().map(|_| Level::Degraded);
    of_nodes.chain(of_suspects).max().unwrap_or(Level::Degraded)
}

/// `1 fault; 5 of 6 nodes answered`
pub fn summary(findings: &Findings) -> String {
    let faults = match findings.faults().count() {
        0 => "no suspect".into(),
        faults => count(faults, "fault"),
    };
    let answered = findings.nodes.iter().filter(|node| node.answered).count();
    let age = match findings.age_ms {
        ..FRESH_MS => String::new(),
        age => format!(", {} s ago", age / 1000),
    };
    let nodes = count(findings.nodes.len(), "node");
    format!("{faults}; {answered} of {nodes} answered{age}")
}

/// One fault in a sentence that is safe to print.
pub fn sentence(suspects: &[Suspect]) -> String {
    printable(&match suspects {
        [only] => format!("{}: {}", only.summary, only.evidence),
        _ => {
            let all = some_of(suspects.iter().map(|suspect| &suspect.summary));
            format!("the evidence fits any one of these: {all}")
        }
    })
}

pub fn remedy(suspect: &Suspect) -> String {
    match (suspect.fault, suspect.kind) {
        (Fault::Cut, Kind::Cable) => {
            "check the cable and the ports at its ends, or replace it".into()
        }
        (Fault::Cut, _) => "check that it has power and is running".into(),
        (Fault::Loss, _) => {
            "look at the ports' error counters, and replace the cable or transceiver".into()
        }
        (Fault::Mtu, _) => "raise the MTU of its ports; a VLAN tag takes 4 bytes more".into(),
        (Fault::Vlan, _) => {
            let vlans = super::text::vlans(suspect.vlans.iter().copied().map(Some));
            format!("allow VLAN {vlans} on its ports")
        }
        (Fault::Loop, _) => {
            "unplug the cable that was added last, and turn on loop protection".into()
        }
        (Fault::Miswired, _) => "move the cable, or correct the cabling file and plan again".into(),
    }
}

/// The verdict and the suspects, line by line and safe to print.
pub fn lines(findings: &Findings) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", level(findings), summary(findings))];
    for suspects in findings.faults() {
        let line = |suspect| sentence(std::slice::from_ref(suspect));
        if let [only] = suspects {
            lines.push(format!("  - {}", line(only)));
        } else {
            lines.push(format!(
                "  - the evidence fits any one of these {}:",
                suspects.len()
            ));
            lines.extend(suspects.iter().map(|it| format!("      {}", line(it))));
        }
    }
    lines.extend(
        findings
            .notes
            .iter()
            .map(|it| format!("Note: {}.", printable(it))),
    );
    lines
}

/// The page that `braid cluster` prints.
pub struct Page<'a>(pub &'a Findings);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = colour(level(self.0).tone()).on_default().bold();
        for (place, line) in lines(self.0).iter().enumerate() {
            match place {
                0 => writeln!(f, "{style}{line}{style:#}")?,
                _ => writeln!(f, "{line}")?,
            }
        }
        let mut by_state = BTreeMap::<_, Vec<_>>::new();
        for node in &self.0.nodes {
            by_state
                .entry((node.state, node.answered))
                .or_default()
                .push(&*node.name);
        }
        let mut table = Table::new(&["STATE", ">NODES", "NAMES"]);
        for ((state, answered), names) in by_state.into_iter().rev() {
            let (tone, words) = match state {
                NodeState::Redundant => (State::Up, "fully redundant"),
                NodeState::NoSpare => (State::Up, "no spare, as built"),
                NodeState::Degraded => (State::Degraded, "degraded"),
                NodeState::CutOff if answered => (State::Down, "cut off from a peer"),
                NodeState::CutOff => (State::Down, "cut off, not answering"),
                NodeState::Silent => (State::Degraded, "not answering"),
                NodeState::Absent => (State::Drained, "in the plan, not heard"),
            };
            let (shown, rest) = names.split_at(names.len().min(12));
            let more = if rest.is_empty() { "" } else { ", ..." };
            table.push(
                tone,
                &[
                    words.into(),
                    names.len().to_string(),
                    shown.join(", ") + more,
                ],
            );
        }
        write!(f, "\n{table}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{HOSTILE_NAME, findings};

    #[test]
    fn the_page_lists_each_fault_with_its_alternatives_and_the_nodes_by_state() {
        let page = anstream::adapter::strip_str(&Page(&findings("n2")).to_string()).to_string();
        let expected = "\
DEGRADED: 1 fault; 1 of 2 nodes answered
  - the evidence fits any one of these 3:
      the cable of n1:eth2 is cut: no answer on 1 path
      the cable of n2:eth2 is cut: no answer on 1 path
      the switch behind n1:eth2, n2:eth2 is dead: no answer on 1 path

STATE          NODES  NAMES
not answering      1  n2
degraded           1  n1
";
        assert_eq!(page, expected);
        let hostile = Page(&findings(HOSTILE_NAME)).to_string();
        assert!(!hostile.contains("\x1b[2J") && hostile.lines().count() == page.lines().count());
    }
}
