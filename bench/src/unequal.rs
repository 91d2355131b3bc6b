//! One flow over rails that differ in rate or delay, from the start or from some moment on.

use std::time::{Duration, Instant};

use anyhow::Result;
use braid_lab::{Cluster, Fault, Host, Rate, Stream, pause};

use crate::bulk::{Bulk, MOST_RESENT, WARM_UP, mbps};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::field::{Field, Rival};
use crate::figure::{Figure, Target};
use crate::results::Table;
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

/// A set-up, and what one flow must get from it.
struct Rails {
    name: String,
    cluster: Cluster,
    part_of_sum: Option<f64>,
    times_best_rail: f64,
    warm_up: Duration,
}

fn set_ups() -> Vec<Rails> {
    let mut all = Vec::new();
    let mut add = |name, cluster, part_of_sum| {
        all.push(Rails {
            name,
            cluster,
            part_of_sum,
            times_best_rail: 0.97,
            warm_up: WARM_UP,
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
    add("delay/0.2ms".into(), delayed(200), Some(0.9));
    add("delay/1ms".into(), delayed(1000), Some(0.9));
    all
}

/// The thread of a delay line cannot keep up with single frames at this rate.
pub fn delayed(microseconds: u64) -> Cluster {
    let cluster = Cluster::new(2, 2).whole_bursts();
    cluster.delay("n1", 2, Duration::from_micros(microseconds))
}

fn long_delays() -> [Rails; 2] {
    let slow = Cluster::new(2, 2).rate(SLOW);
    let slow = slow.delay("n1", 2, Duration::from_millis(5));
    [("2x1G", delayed(5000)), ("2x100M", slow)].map(|(rails, cluster)| Rails {
        name: format!("delay/5ms/{rails}"),
        cluster,
        part_of_sum: None,
        times_best_rail: 1.5,
        // The target is for a long stream, whose window has had time to grow.
        warm_up: Duration::from_millis(1500),
    })
}

fn run(bench: &mut Bench) -> Result<()> {
    let usual = set_ups().into_iter().map(|rails| ("unequal", rails));
    for (table, rails) in usual.chain(long_delays().map(|rails| ("long-delay", rails))) {
        bench.show_in(Table::ByCase(table));
        for congestion in CONGESTION_CONTROLS {
            let name = format!("{}/{congestion}", rails.name);
            bench.case(&name, |case| steady(case, &rails, congestion));
        }
    }
    bench.show_in(Table::ByCase("slowdown"));
    for (name, host) in [("own-port", "n1"), ("peer-port", "n2")] {
        for congestion in CONGESTION_CONTROLS {
            let name = format!("slowdown/{name}/{congestion}");
            bench.case(&name, |case| slowdown(case, host, congestion));
        }
    }
    Ok(())
}

fn steady(case: &mut Case, rails: &Rails, congestion: &'static str) -> Result<()> {
    let field = Field::new(
        case,
        &rails.cluster,
        congestion,
        &[Rival::Links, Rival::Release],
    )?;
    if rails.name.ends_with("misreported") {
        for contender in [&field.braid].into_iter().chain(field.get(Rival::Release)) {
            Bulk::measure_after(contender, Duration::ZERO, SETTLING)?;
        }
    }
    let bulk = field.measure(case.rounds(), |contender| {
        Bulk::measure_after(contender, rails.warm_up, case.time())
    })?;
    if let Some(links) = bulk.get(Rival::Links) {
        let rate = Figure::new("rate", &bulk.braid.map(|it| it.mbps), "Mb/s");
        let rate = rate.beside("the best rail", &links.map(|it| it.fastest));
        case.report(rate.target(Target::AtLeast(rails.times_best_rail)));
    }
    let of_sum = (rails.part_of_sum).map(|part| (Rival::Links, Target::AtLeast(part)));
    bulk.report(case, of_sum.as_slice(), MOST_RESENT);
    Ok(())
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
        let rate = Figure::new(format!("{name}: rate"), rate, "Mb/s");
        case.report((rate.beside("the best rail", best)).target(Target::AtLeast(0.97)));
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
