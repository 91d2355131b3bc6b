//! One flow over rails that differ in rate or delay, from the start or from some moment on.

use std::time::{Duration, Instant};

use anyhow::Result;
use braid_lab::{Cluster, Fault, Host, Rate, Stream, pause};

use crate::bulk::{Bulk, mbps};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "unequal",
    about: "one flow on unequal rails, beside a plain flow on each of them",
    slow: false,
    run,
};

const SLOW: Rate = Rate::from_mbps(100);
/// How long shares may take to follow the real rates.
const SETTLING: Duration = Duration::from_secs(2);
/// How far a rail's share of the bytes may be from its share of the rates, once it has followed.
const TOLERANCE: f64 = 0.05;

/// A set-up, and the part of the rails' sum that one flow must get from it.
struct Rails {
    name: String,
    cluster: Cluster,
    part_of_sum: Option<f64>,
}

fn set_ups() -> Vec<Rails> {
    let mut all = Vec::new();
    let mut add = |name, cluster, part_of_sum| {
        all.push(Rails {
            name,
            cluster,
            part_of_sum,
        });
    };
    let rates: [(_, &[_]); 3] = [
        ("9:1", &[900, 100]),
        ("15:1", &[1500, 100]),
        ("25:10:1", &[2500, 1000, 100]),
    ];
    for (name, rates) in rates {
        let cluster = Cluster::new(2, rates.len());
        let cluster = cluster.rail_rates(rates.iter().copied().map(Rate::from_mbps));
        add(format!("{name}/known"), cluster.clone(), Some(0.95));
        add(
            format!("{name}/misreported"),
            cluster.hide_speeds(),
            Some(0.95),
        );
    }
    let slow_port = Cluster::new(2, 2).port_rate("n2", 2, SLOW);
    add("peer-port/known".into(), slow_port.clone(), None);
    add(
        "peer-port/misreported".into(),
        slow_port.hide_speeds(),
        None,
    );
    for (microseconds, part_of_sum) in [(200, Some(0.9)), (1000, Some(0.9)), (5000, None)] {
        let cluster = Cluster::new(2, 2).delay("n1", 2, Duration::from_micros(microseconds));
        add(
            format!("delay/{}ms", microseconds as f64 / 1e3),
            cluster,
            part_of_sum,
        );
    }
    all
}

fn run(bench: &mut Bench) -> Result<()> {
    for congestion in CONGESTION_CONTROLS {
        for rails in set_ups() {
            let name = format!("{}/{congestion}", rails.name);
            bench.case(&name, |case| steady(case, &rails, congestion));
        }
        for (name, host) in [("own-port", "n1"), ("peer-port", "n2")] {
            let name = format!("slowdown/{name}/{congestion}");
            bench.case(&name, |case| slowdown(case, host, congestion));
        }
    }
    Ok(())
}

fn steady(case: &mut Case, rails: &Rails, congestion: &'static str) -> Result<()> {
    let braid = Contender::braid(case, &rails.cluster)?.using(congestion);
    let unhinted = Contender::without_hints(case, &rails.cluster)?.using(congestion);
    let plain = Contender::plain(case, &rails.cluster)?.using(congestion);
    let flows = plain.addresses.len();
    let plain = plain.flows(flows);
    if rails.name.ends_with("misreported") {
        let _streams = (braid.streams()?, unhinted.streams()?);
        pause(SETTLING)?;
    }
    let [braid, plain] = Bulk::compare(case, [&braid, &plain])?;
    let of_sum = braid.rate().beside("the sum", plain.mbps);
    case.report(of_sum.target(rails.part_of_sum.map(Target::AtLeast)));
    case.report(beside_best_rail(braid.rate(), plain.fastest));
    braid.report_hints(case, &unhinted)?;
    case.report(braid.cpu().beside("plain", plain.cpu));
    Ok(())
}

fn beside_best_rail(rate: Figure, best: f64) -> Figure {
    (rate.beside("the best rail", best)).target(Target::AtLeast(0.97))
}

/// Slows the second rail of `host` tenfold under a running stream, and then lets it recover.
fn slowdown(case: &mut Case, host: &str, congestion: &'static str) -> Result<()> {
    let cluster = Cluster::new(2, 2);
    let plain = Contender::plain(case, &cluster)?.using(congestion);
    let best = Bulk::measure(&plain, case.time())?.mbps;
    let braid = Contender::braid(case, &cluster)?.using(congestion);
    let ([sender, _], streams) = (braid.hosts(), braid.streams()?);
    pause(case.time())?;
    for (name, rate) in [("slowed", SLOW), ("recovered", Cluster::SPEED)] {
        braid.lab.rail(host, 2).fault(Fault::Rate(rate))?;
        let share = mbps(rate) / (mbps(rate) + mbps(Cluster::SPEED));
        let settled = time_to_settle(sender, share)?.as_secs_f64();
        let settled = Figure::new(format!("{name}: shares follow in"), settled, "s");
        case.report(settled.target(Target::AtMost(SETTLING.as_secs_f64())));
        let rate = Bulk::watch(sender, &streams, case.time())?.mbps;
        case.report(beside_best_rail(
            Figure::new(format!("{name}: rate"), rate, "Mb/s"),
            best,
        ));
    }
    streams
        .into_iter()
        .try_for_each(|it| Stream::finish(it).map(drop))
}

/// How long it takes until the second rail carries `share` of the bytes, and keeps doing so.
fn time_to_settle(sender: &Host, share: f64) -> Result<Duration> {
    const PERIOD: Duration = Duration::from_millis(200);
    const HOLD: Duration = Duration::from_millis(600);
    let (start, mut settled) = (Instant::now(), Duration::ZERO);
    let mut before = sender.sent_bytes()?;
    while start.elapsed() < settled + HOLD && settled < SETTLING * 3 {
        pause(PERIOD)?;
        let now = sender.sent_bytes()?;
        let [first, second] = [0, 1].map(|rail| (now[rail] - before[rail]) as f64);
        if (second / (first + second).max(1.0) - share).abs() > TOLERANCE {
            settled = start.elapsed();
        }
        before = now;
    }
    Ok(settled)
}
