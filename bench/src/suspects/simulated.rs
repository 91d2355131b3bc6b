//! The inference alone, on the reports that the nodes of a large fabric would send.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use braid_diagnosis::{Findings, NodeState, Outcome, PathReport, RailReport, Report, diagnose};
use braid_lab::{Mac, Suspect};
use braid_plan::{Kind, Mode, NodePlan};
use fastrand::Rng;

use super::truth::{Defect, Harm, Path, Truth};
use super::{Mark, report_marks};
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "inference",
    about: "the diagnosis of simulated reports from 1,024 nodes, with one fault and with two",
    slow: false,
    run,
};

/// Of a node's paths, those that an exam finds the bytes to try with full-size frames.
const PADDED_PATHS: usize = 24;

fn run(bench: &mut Bench) -> Result<()> {
    let fat_tree = |pods| {
        let (leaves, spines, pods) = (8, 8, Some(pods));
        (
            Kind::FatTree {
                leaves,
                spines,
                pods,
            },
            8,
        )
    };
    let torus = |depth| (Kind::Torus(vec![8, 8, depth]), 4);
    // Each at full size, and with a quarter of the nodes.
    for (name, sizes) in [
        ("fat-tree", [16, 4].map(fat_tree)),
        ("torus", [4, 1].map(torus)),
    ] {
        let mut fabrics = None;
        for faults in [1, 2] {
            bench.case(&format!("{name}/{faults}"), |case| {
                if fabrics.is_none() {
                    let [large, small] = sizes
                        .clone()
                        .map(|(kind, hosts)| Fabric::new(kind, hosts, 1));
                    fabrics = Some([large?, small?]);
                }
                measure(
                    case,
                    fabrics.as_ref().context("they were just made")?,
                    faults,
                )
            });
        }
    }
    Ok(())
}

fn measure(case: &mut Case, [large, small]: &[Fabric; 2], faults: usize) -> Result<()> {
    let (trials, mut rng) = (case.size(100, 5), Rng::with_seed(faults as u64));
    let (mut marks, mut seconds) = (Vec::new(), [Vec::new(), Vec::new()]);
    for turn in 0..trials {
        let (new, time) = large.trial(turn, faults, &mut rng)?;
        marks.extend(new);
        seconds[0].push(time);
        if turn < 10 {
            seconds[1].push(small.trial(turn, faults, &mut rng)?.1);
        }
    }
    report_marks(case, &marks);
    let [of_large, of_small] = seconds.map(Samples);
    let longest = Figure::new("longest time", of_large.percentile(100), "s");
    case.report(longest.target(Target::Below(1.0)));
    let growth = large.truth.path_count() as f64 / small.truth.path_count() as f64;
    let median = Figure::new("median time", of_large.median(), "s");
    let median = median.beside("256 nodes' for as many paths", of_small.median() * growth);
    case.report(median.target(Target::AtMost(1.0)));

    let frames = large.frames(&large.draw(4, faults, &mut rng), &mut rng);
    let peak = peak_megabytes(|| infer(&large.node_plan()?, &frames).map(drop))?;
    case.report(Figure::new("memory", peak, "MB").target(Target::Below(100.0)));
    let bytes: usize = frames.iter().map(|frame| frame.bytes.len()).sum();
    case.report(Figure::new("all reports", bytes as f64 / 1e6, "MB"));
    Ok(())
}

/// By how much some work makes the resident set grow.
fn peak_megabytes(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let peak = || {
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().next());
        anyhow::Ok(kibibytes.context("no VmHWM")?.parse::<f64>()? * 1024.0 / 1e6)
    };
    // Free heap that is still resident would be used unseen.
    // SAFETY: it has no preconditions.
    unsafe { nix::libc::malloc_trim(0) };
    fs::write("/proc/self/clear_refs", "5")?;
    let before = peak()?;
    work()?;
    Ok(peak()? - before)
}

/// A report as it crosses the wire.
struct Frame {
    from: Mac,
    has_answered: bool,
    bytes: Vec<u8>,
}

fn infer(plan: &NodePlan, frames: &[Frame]) -> Result<Findings> {
    let read = |frame: &Frame| {
        let report = Report::decode(frame.from, &frame.bytes)?;
        let state = if frame.has_answered {
            report.state
        } else {
            NodeState::Silent
        };
        Some(Report { state, ..report })
    };
    let reports: Option<Vec<_>> = frames.iter().map(read).collect();
    Ok(diagnose(Some(plan), &reports.context("a report is unreadable")?).0)
}

struct Fabric {
    truth: Truth,
    /// The first node's.
    plan_json: String,
}

fn mac(node: usize) -> Mac {
    let [high, low] = (node as u16).to_be_bytes();
    Mac::of_node([0, 0, high, low, 0])
}

impl Fabric {
    fn new(kind: Kind, hosts_per_switch: usize, rails: usize) -> Result<Self> {
        let plan = crate::fabric::plan(kind, Mode::HostTagged, hosts_per_switch, rails)?;
        let mut text = Vec::new();
        plan.write_node_json(0, &mut text)?;
        Ok(Self {
            truth: Truth::planned(&plan)?,
            plan_json: String::from_utf8(text)?,
        })
    }

    fn node_plan(&self) -> Result<NodePlan> {
        NodePlan::from_json(&self.plan_json, &self.truth.parts[0].devices[0])
    }

    /// Faults of which none hides behind another, as a cable does behind its dead switch.
    fn draw(&self, turn: usize, faults: usize, rng: &mut Rng) -> Vec<Defect> {
        loop {
            let turns = [turn, turn + turn / 5].into_iter().take(faults);
            let defects: Vec<_> = turns.map(|turn| self.truth.draw(turn, rng)).collect();
            if (0..faults).all(|which| self.truth.own_paths(&defects, which).next().is_some()) {
                return defects;
            }
        }
    }

    /// The mark for each fault, and the seconds that the diagnosis took.
    fn trial(&self, turn: usize, faults: usize, rng: &mut Rng) -> Result<(Vec<Mark>, f64)> {
        let defects = self.draw(turn, faults, rng);
        let (plan, frames) = (self.node_plan()?, self.frames(&defects, rng));
        let start = Instant::now();
        let findings = infer(&plan, &frames)?;
        let seconds = start.elapsed().as_secs_f64();
        let suspects: Vec<Suspect> =
            serde_json::from_value(serde_json::to_value(findings.suspects)?)?;
        let marks: Vec<_> = (0..faults)
            .map(|it| self.truth.mark(&defects, it, &suspects))
            .collect();
        if !marks.iter().all(|mark| mark.is_perfect()) {
            let defects = defects
                .iter()
                .map(|it| (it.harm, &self.truth.parts[it.part].ends));
            eprintln!("    {:?}: {suspects:?}", Vec::from_iter(defects));
        }
        Ok((marks, seconds))
    }

    fn frames(&self, defects: &[Defect], rng: &mut Rng) -> Vec<Frame> {
        let truth = &self.truth;
        // The daemons know of all but loss, which takes traffic.
        let mut known = vec![Vec::new(); truth.nodes];
        for &defect in defects
            .iter()
            .filter(|it| !matches!(it.harm, Harm::Loss(_)))
        {
            for path in truth
                .paths_across(defect.part)
                .filter(|&it| truth.hits(defect, it))
            {
                path.rails
                    .iter()
                    .for_each(|&rail| known[truth.rails[rail].node].push(path));
            }
        }
        let frame = |(node, known): (usize, Vec<Path>)| {
            let has_answered = !truth.is_cut_off(node, defects);
            let rail = |(port, number): (usize, u8)| RailReport {
                number,
                device: format!("eth{}", port + 1),
                has_carrier: true,
                port: Some(number),
                ..RailReport::default()
            };
            let numbers = truth
                .rails
                .iter()
                .filter(|it| it.node == node)
                .map(|it| it.number);
            let mut report = Report {
                name: truth.parts[node].devices[0].clone(),
                mtu: 1500,
                rails: numbers.enumerate().map(rail).collect(),
                ..Report::default()
            };
            if has_answered {
                report.paths = self.exam(node, report.rails.len(), defects, known, rng);
            }
            Frame {
                from: mac(node),
                has_answered,
                bytes: report.encode(Report::MOST_BYTES),
            }
        };
        known.into_iter().enumerate().map(frame).collect()
    }

    fn exam(
        &self,
        node: usize,
        rails: usize,
        defects: &[Defect],
        known: Vec<Path>,
        rng: &mut Rng,
    ) -> Vec<PathReport> {
        let (truth, mut drawn, mut probed) = (&self.truth, BTreeSet::new(), Vec::new());
        // A small cluster has fewer.
        for _ in 0..16 * Report::PROBED_PATHS {
            probed.extend(
                truth
                    .any_path_of(node, rng)
                    .filter(|&path| drawn.insert(path)),
            );
            if probed.len() == Report::PROBED_PATHS {
                break;
            }
        }
        let probes = (Report::PROBES * rails / probed.len()).min(120);
        let others = known.into_iter().filter(|path| !drawn.contains(path));
        let others = rng.choose_multiple(others, Report::KNOWN_PATHS);
        let report = |(place, &path): (usize, &Path)| {
            let harms = || {
                defects
                    .iter()
                    .filter(|&&it| truth.hits(it, path))
                    .map(|it| it.harm)
            };
            let passing = |harm| {
                if let Harm::Loss(percent) = harm {
                    1.0 - percent / 100.0
                } else {
                    1.0
                }
            };
            let round_trip = harms().map(passing).product::<f64>().powi(2);
            let sent = if place < probed.len() && !harms().any(Harm::silences) {
                probes
            } else {
                0
            };
            let answered = Vec::from_iter((0..sent).filter(|_| rng.f64() < round_trip));
            // Only those between two answers count.
            let sent = answered.last().map_or(0, |last| last - answered[0]);
            let mut ends = path.rails.map(|rail| &truth.rails[rail]);
            ends.sort_by_key(|rail| rail.node != node);
            PathReport {
                peer: mac(ends[1].node),
                rail: ends[0].number,
                peer_rail: ends[1].number,
                vlan: Some(path.vlan),
                outcome: match () {
                    () if answered.is_empty() && !harms().eq([Harm::Mtu]) => Outcome::Dead,
                    () if harms().any(|harm| harm == Harm::Mtu) => Outcome::Narrow,
                    () if place < PADDED_PATHS * rails => Outcome::Whole,
                    () => Outcome::Passes,
                },
                sent: sent as u8,
                lost: (sent - answered.len().saturating_sub(1)) as u8,
            }
        };
        probed
            .iter()
            .chain(&others)
            .enumerate()
            .map(report)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::fat_tree;

    #[test]
    fn single_faults_of_small_fabrics_are_named_as_exactly_as_brute_force_can() -> Result<()> {
        let mut rng = Rng::with_seed(1);
        for (kind, hosts, rails) in [
            (fat_tree(4, 2), 2, 1),
            (fat_tree(3, 3), 2, 2),
            (Kind::Torus(vec![3, 3]), 1, 1),
            (Kind::Hypercube(3), 2, 1),
        ] {
            let fabric = Fabric::new(kind, hosts, rails)?;
            for turn in 0..25 {
                let (marks, _) = fabric.trial(turn, 1, &mut rng)?;
                // A cable that few paths cross may lose too few probes in one survey.
                assert!(marks[0].is_perfect() || turn % 5 == 1, "{marks:?}");
            }
        }
        Ok(())
    }
}
