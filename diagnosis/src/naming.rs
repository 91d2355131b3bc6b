//! Puts nodes and blamed parts into words.

use std::collections::BTreeSet;

use braid_maps::VlanId;
use braid_plan::natural;

use crate::inference::{Blame, Group, MOST_FAULTS};
use crate::model::{Model, Path};
use crate::ways::Part;
use crate::{Fault, Findings, Kind, Node, NodeState, Report, Suspect};

pub fn findings(model: &Model, groups: &[Group]) -> Findings {
    let suspects = groups.iter().zip(1..).flat_map(|(group, number)| {
        let suspect = move |blame| suspect(model, blame, number, group.len() == 1);
        group.iter().map(suspect)
    });
    let is_old = model.switching().is_some_and(|it| !it.has_cables());
    let old_plan = "this node's plan is from the first release and has no cables, so those between \
                    switches cannot be named; give it the whole plan.json, or write its plan again";
    let notes = [
        is_old.then(|| old_plan.to_owned()),
        (groups.len() >= MOST_FAULTS).then(|| "there may be more faults than these".to_owned()),
    ];
    Findings {
        version: Findings::VERSION,
        age_ms: 0,
        nodes: nodes(model),
        suspects: suspects.collect(),
        notes: notes.into_iter().flatten().collect(),
    }
}

/// Each node's state, by the place of its report. Fresh probes may know more than the node's own
/// verdict did.
pub fn states(model: &Model) -> Vec<NodeState> {
    let mut seen = vec![[false; 2]; model.reports.len()];
    for path in &model.paths {
        for rail in path.rails {
            seen[model.rails[rail].node][usize::from(path.outcome.answers())] = true;
        }
    }
    let state = |(report, seen): (&Report, [bool; 2])| match (report.state, seen) {
        (_, [true, false]) => NodeState::CutOff,
        (state, [true, true]) => state.max(NodeState::Degraded),
        (state, _) => state,
    };
    model.reports.iter().zip(seen).map(state).collect()
}

fn nodes(model: &Model) -> Vec<Node> {
    let heard = model.reports.iter().zip(states(model));
    let heard = heard.map(|(report, state)| Node {
        name: report.name.clone(),
        mac: Some(report.mac),
        answered: report.state != NodeState::Silent,
        state,
    });
    let names = BTreeSet::from_iter(model.reports.iter().map(|report| &*report.name));
    let planned = model.plan.iter().flat_map(|plan| plan.hosts());
    let absent = planned
        .filter(|name| !names.contains(name))
        .map(|name| Node {
            name: name.into(),
            state: NodeState::Absent,
            ..Node::default()
        });
    let mut nodes: Vec<_> = heard.chain(absent).collect();
    nodes.sort_by(|a, b| natural(&a.name, &b.name));
    nodes
}

fn suspect(model: &Model, blame: &Blame, group: usize, alone: bool) -> Suspect {
    let (kind, mut ends, mut name) = describe(model, blame.part);
    let mut planned = None;
    if let (Fault::Miswired, Part::Rail(place)) = (blame.fault, blame.part) {
        let rail = model.rails[place];
        planned = rail.planned.and_then(|socket| model.socket_name(socket));
        if rail.planned == Some(rail.socket) {
            // Only LLDP tells where it is instead.
            ends.truncate(1);
            name = format!("the cable of {}", ends[0]);
        }
    }
    let vlans = blame.vlans.iter().map(VlanId::to_string);
    let fault = match (blame.fault, kind) {
        (Fault::Cut, Kind::Cable) => "is cut".to_owned(),
        (Fault::Cut, _) => "is dead".to_owned(),
        (Fault::Loss, _) => "loses frames".to_owned(),
        (Fault::Mtu, _) => "has too small an MTU".to_owned(),
        (Fault::Vlan, _) if blame.vlans.is_empty() => "does not carry untagged frames".to_owned(),
        (Fault::Vlan, _) => format!("does not carry VLAN {}", some_of(&Vec::from_iter(vlans))),
        (Fault::Loop, _) => "has a loop".to_owned(),
        (Fault::Miswired, _) => format!("belongs in {}", planned.as_deref().unwrap_or_default()),
    };
    Suspect {
        kind,
        ends,
        fault: blame.fault,
        group,
        alone,
        vlans: blame.vlans.clone(),
        planned,
        summary: format!("{name} {fault}"),
        evidence: blame.evidence.clone(),
    }
}

/// A part's kind, its ends, and its name in a sentence.
fn describe(model: &Model, part: Part) -> (Kind, Vec<String>, String) {
    let cable = |ends: Vec<String>| {
        let name = match &ends[..] {
            [only] => format!("the cable of {only}"),
            _ => format!("cable {}", ends.join(" -- ")),
        };
        (Kind::Cable, ends, name)
    };
    let of_vlan =
        |vlan: Option<VlanId>| vlan.map(|it| format!(" in VLAN {it}")).unwrap_or_default();
    match part {
        Part::Trunk(trunk) => cable(
            model
                .switching()
                .iter()
                .flat_map(|it| it.ends(trunk))
                .collect(),
        ),
        Part::Rail(rail) => {
            let socket = model.socket_name(model.rails[rail].socket);
            cable([model.rail_name(rail)].into_iter().chain(socket).collect())
        }
        Part::Uplink(switch, vlan) => {
            let (_, _, name) = describe(model, Part::Switch(switch));
            let ends = Vec::from_iter(model.switches[switch].map(String::from));
            (
                Kind::Cable,
                ends,
                format!("the uplink of {name}{}", of_vlan(vlan)),
            )
        }
        Part::Switch(switch) => match model.switches[switch] {
            Some(name) => (Kind::Switch, vec![name.into()], format!("switch {name}")),
            None => {
                let rails =
                    (0..model.rails.len()).filter(|&it| model.rails[it].socket.switch == switch);
                let mut rails: Vec<_> = rails.map(|rail| model.rail_name(rail)).collect();
                rails.sort_by(|a, b| natural(a, b));
                let name = format!("the switch behind {}", some_of(&rails));
                (Kind::Switch, rails, name)
            }
        },
        Part::Core(_, vlan) => {
            let name = format!("a switch between the nodes' switches{}", of_vlan(vlan));
            (Kind::Switch, Vec::new(), name)
        }
        Part::Node(node) => {
            let name = &model.reports[node].name;
            (Kind::Node, vec![name.clone()], format!("node {name}"))
        }
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(3) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// `12 paths`. One that both its ends have reported counts once.
pub fn paths(paths: &[&Path]) -> String {
    let key = |path: &&Path| (BTreeSet::from(path.rails), path.vlan);
    match BTreeSet::from_iter(paths.iter().map(key)).len() {
        1 => "1 path".into(),
        count => format!("{count} paths"),
    }
}
