//! A change of MTU on NICs that reset for it, which only a guest has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid_lab::{Host, Lab, Model, Process, wait_until};

use crate::field::Rival;
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "mtu",
    about: "pings lost while a reload raises the MTU of igb rails; run it inside `cargo xtask vm`",
    slow: true,
    run,
};

const PING_PERIOD: Duration = Duration::from_millis(20);

struct Change {
    sent: usize,
    lost: usize,
    time: Duration,
}

fn run(bench: &mut Bench) -> Result<()> {
    bench.case(Model::Igb.driver(), compare);
    Ok(())
}

fn compare(case: &mut Case) -> Result<()> {
    let [ours] = case.side_by_side([case.braid()], |braid| measure(braid))?;
    let lost = Figure::new("pings lost", &ours.map(|it| it.lost as f64), "");
    case.report(lost.target(Target::AtMost(0.0)));
    let most = ours.0.iter().map(|it| it.lost).max().unwrap_or(0);
    let worst = Figure::new("in the worst round", most as f64, "");
    case.report(worst.target(Target::AtMost(0.0)));
    let sent = ours.map(|it| it.sent as f64);
    case.report(Figure::new("pings sent", &sent, ""));
    let time = ours.map(|it| it.time.as_secs_f64());
    case.report(Figure::new("time", &time, "s"));
    if case.includes(Rival::Release) {
        let [theirs] = case.side_by_side([case.release()?], |braid| measure(braid))?;
        let lost = theirs.map(|it| it.lost as f64);
        case.report(Figure::new("lost by the release", &lost, ""));
    }
    Ok(())
}

/// Raises one node's MTU and then the other's, while each pings the other.
fn measure(braid: &Path) -> Result<Change> {
    let lab = Model::Igb.lab(braid, 1500, "")?;
    let [a, b] = lab.first_hosts();
    // With XDP the release could not raise the MTU at all.
    let configure = |node: &Host, more| node.configure(&format!("xdp = \"off\"\n{more}"));
    configure(a, "").and(configure(b, ""))?;
    Model::start(&lab)?;
    a.wait_until_reaches(b.ip())?;
    let pings = [Pings::start(a, b)?, Pings::start(b, a)?];
    let began = Instant::now();
    for node in [a, b] {
        configure(node, "mtu = 9000")?;
        node.braid("reload")?;
        Model::wait_until_all_up(&lab)?;
    }
    let time = began.elapsed();
    a.wait_for_pings(b.ip(), 3, "-Mdo -s8972")?;
    let (mut sent, mut answered) = (0, 0);
    for pings in pings {
        let numbers = pings.finish(&lab)?;
        sent += numbers.last().context("no ping was answered")?;
        answered += numbers.len();
    }
    let lost = sent - answered;
    Ok(Change { sent, lost, time })
}

struct Pings<'a> {
    from: &'a Host,
    _process: Process,
}

impl<'a> Pings<'a> {
    fn start(from: &'a Host, to: &Host) -> Result<Self> {
        let mut ping = from.command("ping");
        ping.arg(format!("-ni{}", PING_PERIOD.as_secs_f64()));
        ping.arg(to.ip().to_string());
        ping.stdout(File::create(from.file("pings"))?);
        let _process = Process::spawn(ping)?;
        let pings = Self { from, _process };
        wait_until("the first ping", || Ok(!pings.answered()?.is_empty()))?;
        Ok(pings)
    }

    /// Their numbers, which count from 1.
    fn answered(&self) -> Result<BTreeSet<usize>> {
        let number = |line: &str| {
            line.split_once("icmp_seq=")?
                .1
                .split_once(" ttl=")?
                .0
                .parse()
                .ok()
        };
        let log = fs::read_to_string(self.from.file("pings"))?;
        Ok(log.lines().filter_map(number).collect())
    }

    /// Waits for more answers first, so that a loss at the very end counts too.
    fn finish(self, lab: &Lab) -> Result<BTreeSet<usize>> {
        let enough = self.answered()?.len() + 10;
        lab.wait_until("more pings", || Ok(self.answered()?.len() >= enough))?;
        self.answered()
    }
}
