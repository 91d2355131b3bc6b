//! Rails that are not where the plan puts them.

use std::collections::{BTreeMap, BTreeSet};

use braid_plan::{NodePlan, Socket, is_same_port};

use crate::inference::{Blame, Group};
use crate::model::{Model, Rail};
use crate::ways::Part;
use crate::{Fault, Neighbour};

/// The rails among which a swap is sought. Each pair of them costs a diagnosis.
const SWAPPED_RAILS: usize = 4;

/// Tells, if a host's port hears another place than its own, where the plan puts it.
pub fn misplacement(plan: &NodePlan, host: &str, port: u8, heard: &Neighbour) -> Option<String> {
    let (switching, planned) = (plan.switching(), plan.socket(host, port.into())?);
    let switch = switching.finder()(&heard.switch)?;
    let name = &switching.names()[planned.switch];
    is_elsewhere(planned, switch, heard)
        .then(|| (planned.port).map_or_else(|| name.to_string(), |port| format!("{name}:{port}")))
}

/// A port that is named in another way, as by its MAC, may well be the planned one.
fn is_elsewhere(planned: Socket, switch: usize, heard: &Neighbour) -> bool {
    let kind = |port: &str| format!("{}0", port.split(char::is_numeric).next().unwrap_or(""));
    let is_other =
        |port| is_same_port(&kind(port), &kind(&heard.port)) && !is_same_port(port, &heard.port);
    switch != planned.switch || planned.port.is_some_and(is_other)
}

fn miswired(rail: usize, evidence: &str) -> Blame {
    Blame::new(Part::Rail(rail), Fault::Miswired, evidence.into())
}

/// Moves each rail to where LLDP shows it. A switch may call itself by another name than the plan
/// does, so an unknown name counts only if some other rail hears the planned one.
pub fn by_lldp(model: &mut Model) -> Vec<Group> {
    let Some(find) = model.switching().map(|switching| switching.finder()) else {
        return Vec::new();
    };
    let neighbours = model.rails.iter().flat_map(|rail| &rail.info.neighbour);
    let announced = BTreeSet::from_iter(neighbours.filter_map(|it| find(&it.switch)));
    let mut moved = BTreeSet::new();
    for (place, rail) in model.rails.iter_mut().enumerate() {
        let (Some(planned), Some(heard)) = (rail.planned, &rail.info.neighbour) else {
            continue;
        };
        let switch = match find(&heard.switch) {
            Some(switch) if is_elsewhere(planned, switch, heard) => switch,
            None if announced.contains(&planned.switch) => {
                model.switches.push(Some(&heard.switch));
                model.switches.len() - 1
            }
            _ => continue,
        };
        let port = Some(&*heard.port);
        rail.socket = Socket { switch, port };
        moved.insert(place);
    }
    let has_left = |&rail: &usize| {
        let Rail {
            planned, socket, ..
        } = model.rails[rail];
        let fabric = |socket: Socket| model.switching()?.fabric(socket.switch);
        planned.and_then(fabric) != fabric(socket) || fabric(socket).is_none()
    };
    let strays = moved.iter().copied().filter(has_left).collect();
    forget_paths(model, &strays);
    let blame = |rail| vec![miswired(rail, "LLDP says so")];
    moved.into_iter().map(blame).collect()
}

/// The plan expects paths of these rails that they cannot have where they are.
fn forget_paths(model: &mut Model, rails: &BTreeSet<usize>) {
    (model.paths).retain(|path| !path.rails.iter().any(|rail| rails.contains(rail)));
}

/// Finds rails whose own fabric does not answer, while more rails of another one do.
pub fn by_fabric(model: &mut Model) -> Vec<Group> {
    let fabric = |rail: usize| model.switching()?.fabric(model.rails[rail].planned?.switch);
    // For each rail, those that it reaches in its own fabric and in others.
    let mut reached = vec![[const { BTreeSet::new() }; 2]; model.rails.len()];
    let mut misses_its_own = BTreeSet::new();
    for path in &model.paths {
        let [a, b] = path.rails;
        let Some(is_foreign) = fabric(a).zip(fabric(b)).map(|(a, b)| a != b) else {
            continue;
        };
        if path.outcome.answers() {
            reached[a][usize::from(is_foreign)].insert(b);
            reached[b][usize::from(is_foreign)].insert(a);
        } else if !is_foreign {
            misses_its_own.extend(path.rails);
        }
    }
    let mut strays = misses_its_own;
    strays.retain(|&rail| reached[rail][1].len() > reached[rail][0].len());
    forget_paths(model, &strays);

    // Of two rails that reach only each other, either may be the one.
    let mut groups = BTreeSet::new();
    for &rail in &strays {
        let partners = &reached[rail][1];
        let doubtful = partners.iter().filter(|_| partners.is_subset(&strays));
        groups.insert(BTreeSet::from_iter(doubtful.copied().chain([rail])));
    }
    let mut listed = BTreeSet::new();
    let evidence = "it reaches the rails of another fabric, and not those of its own";
    let blame = |rails: BTreeSet<usize>| -> Group {
        let new = rails.into_iter().filter(|&rail| listed.insert(rail));
        new.map(|rail| miswired(rail, evidence)).collect()
    };
    let groups = groups.into_iter().map(blame);
    groups.filter(|group| !group.is_empty()).collect()
}

/// Within a fabric every VLAN reaches every port, so that a rail on the wrong switch shows only
/// when something fails: it fails with the wrong neighbours. This looks for two rails which, once
/// swapped, leave a `sole_cut` to explain it all. Returns a group for each, and one for the cut.
pub fn by_failure(model: &Model, sole_cut: fn(&Model) -> Option<Group>) -> Option<[Group; 3]> {
    let odd = odd_ones_out(model);
    let mut groups = [const { Group::new() }; 3];
    for (place, &a) in odd.iter().enumerate() {
        for &b in &odd[..place] {
            let sockets = [a, b].map(|rail| model.rails[rail].socket);
            let fabrics = sockets.map(|it| model.switching()?.fabric(it.switch));
            if sockets[0].switch == sockets[1].switch || fabrics[0]? != fabrics[1]? {
                continue;
            }
            let mut swapped = model.clone();
            [swapped.rails[b].socket, swapped.rails[a].socket] = sockets;
            let Some(cut) = sole_cut(&swapped) else {
                continue;
            };
            let blame = |rail, socket| {
                let place = model.socket_name(socket).unwrap_or_default();
                vec![miswired(
                    rail,
                    &format!("its paths fail as if it were on {place}"),
                )]
            };
            let mut found = [blame(a, sockets[1]), blame(b, sockets[0]), cut];
            if sockets[0].switch > sockets[1].switch {
                found.swap(0, 1);
            }
            for (group, mut found) in groups.iter_mut().zip(found) {
                found.retain(|new| group.iter().all(|old| old.part != new.part));
                group.extend(found);
            }
        }
    }
    (!groups[0].is_empty()).then_some(groups)
}

/// The planned rails whose share of silent paths differs most from that of their switch.
fn odd_ones_out(model: &Model) -> Vec<usize> {
    let mut counts = BTreeMap::<Part, [f64; 2]>::new();
    let switch = |rail: usize| Part::Switch(model.rails[rail].socket.switch);
    for path in &model.paths {
        for part in path
            .rails
            .into_iter()
            .flat_map(|it| [Part::Rail(it), switch(it)])
        {
            let [silent, all] = counts.entry(part).or_default();
            *silent += f64::from(u8::from(path.outcome.is_silent()));
            *all += 1.0;
        }
    }
    let share = |part| counts.get(&part).map(|[silent, all]| silent / all);
    let oddness = |rail: usize| {
        model.rails[rail].planned?;
        Some((
            rail,
            (share(Part::Rail(rail))? - share(switch(rail))?).abs(),
        ))
    };
    let mut rails: Vec<_> = (0..model.rails.len()).filter_map(oddness).collect();
    rails.sort_by(|a, b| b.1.total_cmp(&a.1));
    rails.iter().take(SWAPPED_RAILS).map(|it| it.0).collect()
}
