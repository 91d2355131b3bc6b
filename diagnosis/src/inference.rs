//! Takes the kinds of fault in turn, the plainest first. The paths across a part that has been
//! blamed tell nothing more, and are closed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use braid_maps::VlanId;
use braid_plan::NodePlan;
use foldhash::fast::RandomState;

use crate::likelihood::{self, CONVINCING, Tally};
use crate::model::{Model, Path, Rail};
use crate::ways::{Part, PartId, Ways};
use crate::{Fault, Findings, Map, NodeState, Outcome, Report, cover, naming, placement};

/// With more faults than this, nobody would read on.
pub const MOST_FAULTS: usize = 32;

/// A part with its fault.
#[derive(Clone, Debug, PartialEq)]
pub struct Blame {
    pub part: Part,
    pub fault: Fault,
    /// Those that it lacks.
    pub vlans: Vec<VlanId>,
    pub evidence: String,
}

impl Blame {
    pub fn new(part: Part, fault: Fault, evidence: String) -> Self {
        let vlans = Vec::new();
        Self {
            part,
            fault,
            vlans,
            evidence,
        }
    }
}

/// The parts that one fault may lie in.
pub type Group = Vec<Blame>;

/// `reports` has one for each node that is known. That of a node which did not answer has the state
/// [`NodeState::Silent`], the rails that its hellos told of, and no paths.
pub fn diagnose(plan: Option<&NodePlan>, reports: &[Report]) -> (Findings, Map) {
    let mut model = Model::new(plan, reports);
    let mut groups = placement::by_lldp(&mut model);
    groups.extend(placement::by_fabric(&mut model));
    let mut inference = Inference::new(&model);
    inference.find_loops();
    inference.find_cuts();
    if inference.has_unexplained_silence()
        && let Some(swap_and_cut) = placement::by_failure(&model, sole_cut)
    {
        groups.extend(swap_and_cut);
        inference
            .groups
            .retain(|group| group[0].fault == Fault::Loop);
        inference.close(|path, _| path.outcome.is_silent());
    }
    inference.find_narrows();
    inference.find_losses();
    inference.explain_the_rest();
    groups.append(&mut inference.groups);
    (naming::findings(&model, &groups), Map::new(&model, &groups))
}

/// The one fault that explains all silent paths of a model, if there is one.
fn sole_cut(model: &Model) -> Option<Group> {
    let mut inference = Inference::new(model);
    inference.find_cuts();
    let is_sole = inference.groups.len() == 1 && !inference.has_unexplained_silence();
    inference.groups.pop().filter(|_| is_sole)
}

struct Inference<'a> {
    model: &'a Model<'a>,
    ways: Ways,
    /// The paths that are not closed.
    open: Vec<usize>,
    groups: Vec<Group>,
}

impl<'a> Inference<'a> {
    fn new(model: &'a Model) -> Self {
        Self {
            ways: Ways::new(model),
            open: (0..model.paths.len()).collect(),
            groups: Vec::new(),
            model,
        }
    }

    /// The open paths with such an outcome, each with the parts that it crosses.
    fn paths(&self, is: impl Fn(Outcome) -> bool) -> impl Iterator<Item = (&Path, &[PartId])> {
        let open = self.open.iter();
        let paths = open.map(|&path| (&self.model.paths[path], self.ways.of(path)));
        paths.filter(move |(path, _)| is(path.outcome))
    }

    fn close(&mut self, is_explained: impl Fn(&Path, &[PartId]) -> bool) {
        let Self { model, ways, .. } = self;
        (self.open).retain(|&path| !is_explained(&model.paths[path], ways.of(path)));
    }

    fn has_unexplained_silence(&self) -> bool {
        self.paths(Outcome::is_silent).next().is_some()
    }

    fn room(&self) -> usize {
        MOST_FAULTS.saturating_sub(self.groups.len())
    }

    /// A storm fills the whole of a VLAN, so all that can be said is which switches have every
    /// VLAN that storms.
    fn find_loops(&mut self) {
        let model = self.model;
        let domain = |path: &Path| model.rails[path.rails[0]].domain;
        let mut storms = BTreeMap::<_, BTreeMap<Part, BTreeSet<_>>>::new();
        let mut lanes = BTreeSet::new();
        for (path, way) in self.paths(|outcome| outcome == Outcome::Looped) {
            lanes.insert((domain(path), path.vlan));
            let switches = storms.entry(domain(path)).or_default();
            let parts = way.iter().map(|&part| self.ways.parts[part]);
            for part in parts.filter(|part| matches!(part, Part::Switch(_))) {
                switches.entry(part).or_default().insert(path.vlan);
            }
        }
        for switches in storms.into_values() {
            let most = switches.values().map(BTreeSet::len).max();
            let widest = switches
                .iter()
                .filter(|(_, vlans)| Some(vlans.len()) == most);
            let evidence = "broadcasts come back in a storm";
            let blame = |(&part, _)| Blame::new(part, Fault::Loop, evidence.into());
            self.groups.push(widest.map(blame).collect());
        }
        self.close(|path, _| lanes.contains(&(domain(path), path.vlan)));
    }

    /// A part may be cut if no path across it answers, and may lack a VLAN if none does in that
    /// VLAN.
    fn find_cuts(&mut self) {
        let working = self.working_parts();
        let mut sets: Vec<_> = (self.paths(Outcome::is_silent))
            .map(|(path, way)| working.possible_causes(&self.ways, path, way))
            .collect();
        let unplugged = self.unplugged(&working);
        sets.extend(unplugged.iter().cloned());
        let groups = cover::smallest(sets.clone(), self.room());

        let silent: Vec<_> = self.paths(Outcome::is_silent).map(|it| *it.0).collect();
        let blame = |&id: &PartId| {
            let paths = silent
                .iter()
                .zip(&sets)
                .filter(|(_, set)| set.contains(&id));
            let paths: Vec<_> = paths.map(|(path, _)| path).collect();
            let evidence = match unplugged.iter().any(|set| set.contains(&id)) {
                true => "no carrier".to_owned(),
                false => format!("no answer on {}", naming::paths(&paths)),
            };
            let mut blame = Blame::new(self.ways.parts[id], Fault::Cut, evidence);
            if working.whole[id] {
                let vlans = BTreeSet::from_iter(paths.iter().filter_map(|path| path.vlan));
                (blame.fault, blame.vlans) = (Fault::Vlan, Vec::from_iter(vlans));
            }
            blame
        };
        let mut found: Vec<Group> = (groups.iter())
            .map(|group| group.iter().map(blame).collect())
            .collect();
        for group in &mut found {
            group.sort_by_key(|blame| (blame.fault == Fault::Vlan, blame.part));
        }
        self.groups.extend(found);
        let blamed = BTreeSet::from_iter(groups.into_iter().flatten());
        let is_blamed = |part: &PartId| blamed.contains(part);
        let mut sets = sets.iter();
        let paths = &self.model.paths;
        self.open.retain(|&path| {
            let set = paths[path].outcome.is_silent().then(|| sets.next());
            !set.flatten().is_some_and(|set| set.iter().any(is_blamed))
        });
    }

    fn working_parts(&self) -> Working {
        let has_answered = |part: &Part| match *part {
            Part::Node(node) => self.model.reports[node].state != NodeState::Silent,
            _ => false,
        };
        let mut whole: Vec<_> = self.ways.parts.iter().map(has_answered).collect();
        let silent = self.paths(Outcome::is_silent);
        let in_doubt = BTreeSet::from_iter(silent.map(|(path, _)| path.vlan));
        let mut vlans = HashSet::default();
        for (path, way) in self.paths(Outcome::answers) {
            way.iter().for_each(|&part| whole[part] = true);
            if in_doubt.contains(&path.vlan) {
                vlans.extend(way.iter().map(|&part| (part, path.vlan)));
            }
        }
        Working { whole, vlans }
    }

    /// For each rail without carrier, its cable, and its switch unless that shows a sign of life.
    fn unplugged(&self, working: &Working) -> Vec<Vec<PartId>> {
        let rails = &self.model.rails;
        let is_heard = |node: usize| self.model.reports[node].state != NodeState::Silent;
        let plugged = (rails.iter()).filter(|it| it.info.has_carrier && is_heard(it.node));
        let powered = BTreeSet::from_iter(plugged.map(|rail| rail.socket.switch));
        let if_idle = |part| self.ways.find(part).filter(|&id| !working.whole[id]);
        let causes = |(place, rail): (usize, &Rail)| {
            // What a silent node last said of its carrier may be out of date.
            let cable = if_idle(Part::Rail(place)).filter(|_| !rail.info.has_carrier)?;
            let switch = Some(rail.socket.switch).filter(|it| !powered.contains(it));
            let switch = switch.map(Part::Switch).and_then(if_idle);
            Some([cable].into_iter().chain(switch).collect())
        };
        rails.iter().enumerate().filter_map(causes).collect()
    }

    fn find_narrows(&mut self) {
        let narrow = || self.paths(|outcome| outcome == Outcome::Narrow);
        let Some(size) = narrow().map(|(path, _)| self.model.mtu(path)).min() else {
            return;
        };
        let mut is_wide =
            Vec::from_iter(self.ways.parts.iter().map(|it| matches!(it, Part::Node(_))));
        for (path, way) in self.paths(|outcome| outcome == Outcome::Whole) {
            if self.model.mtu(path) >= size {
                way.iter().for_each(|&part| is_wide[part] = true);
            }
        }
        let causes =
            |(_, way): (_, &[PartId])| way.iter().copied().filter(|&it| !is_wide[it]).collect();
        for group in cover::smallest(narrow().map(causes).collect(), self.room()) {
            self.blame(&group, Fault::Mtu);
        }
    }

    fn find_losses(&mut self) {
        let probes = |path: &Path| Tally {
            tries: path.sent.into(),
            failures: path.lost.into(),
        };
        while let group @ [(best, _), ..] = &*self.likeliest(probes, CONVINCING) {
            let blame = |&(part, tally): &(PartId, Tally)| {
                let Tally { tries, failures } = tally;
                let evidence = format!("{failures} of {tries} probes across it were lost");
                Blame::new(self.ways.parts[part], Fault::Loss, evidence)
            };
            self.groups.push(group.iter().map(blame).collect());
            self.close(|_, way| way.contains(best));
        }
    }

    /// What is left are paths across parts that work for others, as when a fault has one
    /// direction, and paths that lose data but no probes.
    fn explain_the_rest(&mut self) {
        for fault in [Fault::Cut, Fault::Mtu, Fault::Loss] {
            let tally = |path: &Path| {
                let is_sound = match fault {
                    Fault::Cut => path.outcome.answers(),
                    Fault::Mtu => path.outcome == Outcome::Whole,
                    // Only the paths that carry data could have shown it.
                    _ => false,
                };
                let is_bad = shows(fault, path.outcome);
                Tally {
                    tries: (is_sound || is_bad).into(),
                    failures: is_bad.into(),
                }
            };
            while let group @ [_, ..] = &*self.likeliest(tally, 0.0) {
                self.blame(&Vec::from_iter(group.iter().map(|it| it.0)), fault);
            }
        }
    }

    fn likeliest(&self, tally: impl Fn(&Path) -> Tally, least: f64) -> Vec<(PartId, Tally)> {
        let tallies = (self.open.iter()).map(|&path| (path, tally(&self.model.paths[path])));
        let tallies: Vec<_> = tallies.filter(|(_, tally)| tally.tries > 0).collect();
        match self.room() > 0 && tallies.iter().any(|(_, tally)| tally.failures > 0) {
            true => likelihood::likeliest(&self.ways, &tallies, least),
            false => Vec::new(),
        }
    }

    /// Blames a group for the paths across it that show a fault, and closes its paths.
    fn blame(&mut self, group: &[PartId], fault: Fault) {
        let blame = |part: &PartId| {
            let bad = self.paths(|outcome| shows(fault, outcome));
            let bad = bad.filter(|(_, way)| way.contains(part));
            let paths = naming::paths(&Vec::from_iter(bad.map(|(path, _)| path)));
            let evidence = match fault {
                Fault::Cut => format!("no answer on {paths}, though others across it answer"),
                Fault::Mtu => format!("only small frames pass on {paths}"),
                _ => format!("data is lost on {paths}"),
            };
            Blame::new(self.ways.parts[*part], fault, evidence)
        };
        self.groups.push(group.iter().map(blame).collect());
        self.close(|_, way| way.iter().any(|part| group.contains(part)));
    }
}

fn shows(fault: Fault, outcome: Outcome) -> bool {
    match fault {
        Fault::Cut => outcome.is_silent(),
        Fault::Mtu => outcome == Outcome::Narrow,
        _ => outcome == Outcome::Lossy,
    }
}

/// The parts that some path answers across.
struct Working {
    /// By part.
    whole: Vec<bool>,
    /// In the VLANs that have silent paths.
    vlans: HashSet<(PartId, Option<VlanId>), RandomState>,
}

impl Working {
    fn possible_causes(&self, ways: &Ways, path: &Path, way: &[PartId]) -> Vec<PartId> {
        let may_be_cut = way.iter().any(|&part| !self.whole[part]);
        let may_lack_the_vlan = |part: PartId| {
            // A VLAN that has only one cable at a switch cannot tell that cable's cut from its own
            // absence on the switch, or on the port of a lone host. A cut is far likelier.
            let is_plausible = match ways.parts[part] {
                Part::Node(_) => false,
                Part::Trunk(_) => true,
                Part::Rail(_) => !may_be_cut || path.outcome != Outcome::Dead,
                _ => !may_be_cut,
            };
            is_plausible && !self.vlans.contains(&(part, path.vlan))
        };
        let is_possible = |&part: &PartId| !self.whole[part] || may_lack_the_vlan(part);
        way.iter().copied().filter(is_possible).collect()
    }
}
