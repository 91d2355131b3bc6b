//! Reordering hints must not get in the way when packets are really lost.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Fault, pause};

use crate::bulk::{Bulk, Growth};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::field::Rival;
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "loss",
    about: "0.1% of frames lost on all rails, with hints beside without",
    slow: false,
    run,
};

const MESSAGE: usize = 100_000;

/// Runs some traffic for a while, and gives its rate in Mb/s.
type Traffic = fn(&Contender, Duration) -> Result<f64>;

fn run(bench: &mut Bench) -> Result<()> {
    let bulk: Traffic = |contender, time| Ok(Bulk::measure(contender, time)?.mbps);
    for congestion in CONGESTION_CONTROLS {
        for (name, traffic) in [("bulk", bulk), ("messages", messages)] {
            let name = format!("{name}/{congestion}");
            bench.case(&name, |case| compare(case, traffic, congestion));
        }
    }
    Ok(())
}

fn messages(contender: &Contender, time: Duration) -> Result<f64> {
    let exchange = contender.exchange(MESSAGE, Duration::ZERO)?;
    pause(time)?;
    let bits = exchange.total() as f64 * (2 * 8 * MESSAGE) as f64;
    exchange.check().map(|()| bits / time.as_secs_f64() / 1e6)
}

fn compare(case: &mut Case, traffic: Traffic, congestion: &'static str) -> Result<()> {
    let cluster = Cluster::new(2, 2).real_frames();
    let hinted = Contender::braid(case, &cluster)?.using(congestion);
    let unhinted = Contender::of(Some(Rival::NoHints), case, &cluster)?.using(congestion);
    for contender in [&hinted, &unhinted] {
        contender.lab.cables_of("n1").fault(Fault::Loss(0.1))?;
    }
    let [on, off] = case.side_by_side([&hinted, &unhinted], |contender| {
        let [a, b] = contender.hosts().map(Growth::start);
        let rate = traffic(contender, case.time() * 2)?;
        let timeouts = |growth: Result<Growth>| growth?.of("TcpExtTCPTimeouts");
        Ok((rate, timeouts(a)? + timeouts(b)?))
    })?;
    let [rate_on, rate_off] = [&on, &off].map(|it| it.map(|&(rate, _)| rate));
    let rate = Figure::new("rate", &rate_on, "Mb/s").beside("hints off", &rate_off);
    case.report(rate.target(Target::AtLeast(0.95)));
    // They are too rare for a median.
    let [on, off] = [&on, &off].map(|it| it.0.iter().map(|&(_, timeouts)| timeouts).sum::<f64>());
    case.report(Figure::new("retransmission timeouts", on, "").target(Target::AtMost(off)));
    case.report(Figure::new("with hints off", off, ""));
    Ok(())
}
