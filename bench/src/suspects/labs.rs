//! Faults, and load without faults, in three labs that run side by side.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid_lab::{Cluster, Fault, Host, Lab, Rate, Stream, SwitchKind, rate};
use braid_plan::{Kind, Mode};
use fastrand::Rng;
use serde_json::Value;

use super::truth::{Defect, Harm, Truth};
use super::{Mark, report_marks};
use crate::bulk::mbps;
use crate::fabric::{fat_tree, plan};
use crate::figure::{Figure, Target};
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const FAULTS: Benchmark = Benchmark {
    name: "suspects",
    about: "`braid cluster` on 200 single faults in a fat tree, a torus and two unplanned switches",
    slow: true,
    run: |bench| one_case(bench, "suspects", "lab", faults),
};

pub const LOAD: Benchmark = Benchmark {
    name: "false-suspects",
    about: "`braid cluster` again and again through ten minutes of heavy load, with no fault",
    slow: true,
    run: |bench| one_case(bench, "false-suspects", "load", load),
};

const LIMIT: Duration = Duration::from_secs(10);
const UNPLANNED_NODES: usize = 4;
const UNPLANNED_VLANS: [u16; 2] = [101, 102];

fn one_case(
    bench: &mut Bench,
    table: &'static str,
    name: &str,
    work: fn(&mut Case) -> Result<()>,
) -> Result<()> {
    bench.show_in(Table::ByFigure(table));
    bench.case(name, work);
    Ok(())
}

/// The fat tree, the torus and the pair, with cables of these rates.
fn start(case: &Case, of_fabrics: Rate, of_pair: Rate) -> Result<Vec<(Lab, Truth)>> {
    let mut labs = Vec::new();
    for (kind, hosts) in [(fat_tree(4, 2), 2), (Kind::Torus(vec![3, 3]), 1)] {
        let plan = plan(kind, Mode::HostTagged, hosts, 1)?;
        let cluster = Cluster::fabric(&plan, SwitchKind::OpenVswitch)?.rate(of_fabrics);
        labs.push((cluster.start(case.braid())?, Truth::planned(&plan)?));
    }
    let pair = Cluster::new(UNPLANNED_NODES, 2)
        .vlans(UNPLANNED_VLANS)
        .rate(of_pair);
    let truth = Truth::unplanned(UNPLANNED_NODES, &UNPLANNED_VLANS)?;
    labs.push((pair.start(case.braid())?, truth));
    Ok(labs)
}

/// They share the CPUs, which can only delay or blur an answer.
fn side_by_side<T: Send>(
    labs: &[(Lab, Truth)],
    work: impl Fn(usize, &Lab, &Truth) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let (work, mut all) = (&work, Vec::new());
        let threads = labs.iter().enumerate();
        let threads =
            threads.map(|(place, (lab, truth))| scope.spawn(move || work(place, lab, truth)));
        for thread in Vec::from_iter(threads) {
            all.extend(thread.join().ok().context("a lab's thread panicked")??);
        }
        Ok(all)
    })
}

fn faults(case: &mut Case) -> Result<()> {
    let labs = start(case, Rate::from_mbps(20), Cluster::SPEED)?;
    let (count, watched) = (case.size(200, 15), &labs[2].0.hosts()[0]);
    let (start, before) = (Instant::now(), wire_bytes(watched)?);
    let trials = side_by_side(&labs, |place, lab, truth| {
        let mut rng = Rng::with_seed(place as u64);
        let turns = (place..count).step_by(labs.len());
        turns
            .map(|turn| trial(lab, truth, truth.draw(turn, &mut rng), &mut rng))
            .collect()
    })?;
    let traffic = rate(wire_bytes(watched)? - before, start.elapsed());

    let (marks, seconds): (Vec<_>, Vec<_>) = trials.into_iter().unzip();
    report_marks(case, &marks);
    let seconds = Samples(seconds);
    case.report(Figure::new("median time", seconds.median(), "s"));
    let longest = Figure::new("longest time", seconds.percentile(100), "s");
    case.report(longest.target(Target::AtMost(LIMIT.as_secs_f64())));
    let share = 100.0 * traffic.bps() as f64 / Cluster::SPEED.bps() as f64;
    case.report(Figure::new("control traffic", share, "% of a rail").target(Target::Below(0.1)));
    Ok(())
}

/// Both ways on the first rail, with framing.
fn wire_bytes(node: &Host) -> Result<u64> {
    let links: Value = serde_json::from_str(&node.run("ip -j -s link show eth1")?)?;
    let count = |way: &str, what: &str| links[0]["stats64"][way][what].as_u64();
    let bytes = ["rx", "tx"].map(|way| Some(count(way, "bytes")? + 24 * count(way, "packets")?));
    bytes
        .into_iter()
        .sum::<Option<u64>>()
        .context("ip shows no counters")
}

/// Makes one fault, asks until the answer is right or the time is up, and repairs it.
fn trial(lab: &Lab, truth: &Truth, defect: Defect, rng: &mut Rng) -> Result<(Mark, f64)> {
    let askers = (0..truth.nodes).filter(|&node| !truth.is_cut_off(node, &[defect]));
    let asker = &lab.hosts()[rng
        .choice(Vec::from_iter(askers))
        .context("no node is left")?];
    let part = &truth.parts[defect.part];
    let cables = match &part.devices[..] {
        [a, b] => lab.cables_between(a, b),
        devices => lab.cables_of(&devices[0]),
    };
    let start = Instant::now();
    match defect.harm {
        Harm::Cut => cables.fault(Fault::Cut),
        Harm::Loss(percent) => cables.fault(Fault::Loss(percent)),
        Harm::Mtu => cables.fault(Fault::DropLarger(1400)),
        Harm::Vlan(vlan) => cables.drop_vlan(Some(vlan)),
    }?;
    let (mut suspects, mut taken) = (Vec::new(), Duration::ZERO);
    while taken <= LIMIT && !truth.mark(&[defect], 0, &suspects).is_perfect() {
        let survey = asker.survey()?;
        taken = start.elapsed();
        if taken <= LIMIT {
            suspects = survey.suspects;
        }
    }
    let mark = truth.mark(&[defect], 0, &suspects);
    if !mark.is_perfect() {
        eprintln!("    {:?} of {:?}: {suspects:?}", defect.harm, part.ends);
    }
    cables.restore()?;
    cables.drop_vlan(None)?;
    // A survey sees through hold-downs, so those need not be waited out.
    lab.wait_until("the suspects to clear", || {
        let survey = asker.survey()?;
        Ok(survey.suspects.is_empty() && survey.silent().is_empty())
    })?;
    Ok((mark, taken.as_secs_f64()))
}

/// Each node sends to the next one and to the first, whose ports overflow.
fn load(case: &mut Case) -> Result<()> {
    let labs = start(case, Rate::from_mbps(5), Rate::from_mbps(100))?;
    let mut streams = Vec::new();
    for hosts in labs.iter().map(|(lab, _)| lab.hosts()) {
        for (place, from) in hosts.iter().enumerate() {
            let others = [(place + 1) % hosts.len(), 0]
                .into_iter()
                .filter(|&to| to != place);
            for to in others {
                streams.push(Stream::start(from, &hosts[to])?);
            }
        }
    }
    let time = Duration::from_secs(case.size(600, 25));
    let start = Instant::now();
    let surveys = side_by_side(&labs, |_, lab, _| {
        let askers = lab.hosts().iter().cycle();
        askers
            .take_while(|_| start.elapsed() < time)
            .map(Host::survey)
            .collect()
    })?;
    let carried = rate(streams.iter().map(|it| it.total()).sum(), start.elapsed());
    let accusing: Vec<_> = surveys
        .iter()
        .filter(|it| !it.suspects.is_empty())
        .collect();
    accusing
        .iter()
        .for_each(|survey| eprintln!("    {:?}", survey.suspects));
    let incomplete = surveys.iter().filter(|it| !it.silent().is_empty()).count();
    case.report(Figure::new("time", time.as_secs_f64(), "s"));
    case.report(Figure::new("load", mbps(carried), "Mb/s"));
    case.report(Figure::new("surveys", surveys.len() as f64, ""));
    case.report(
        Figure::new("with a suspect", accusing.len() as f64, "").target(Target::AtMost(0.0)),
    );
    case.report(Figure::new(
        "with a node not answering",
        incomplete as f64,
        "",
    ));
    Ok(())
}
