//! How long programs wait when a rail is cut.

use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Exchange, Failover, Fault, Meter, Stream, Tcp, pause};

use crate::bulk::mbps;
use crate::contender::Contender;
use crate::field::{Field, Rival};
use crate::figure::{Figure, Target, milliseconds};
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "stall",
    about: "the longest pause after a silent cut, beside MPTCP",
    slow: false,
    run,
};

pub const CROWDED: Benchmark = Benchmark {
    name: "stall-crowded",
    about: "the longest pause after a silent cut, with 63 peers active at once",
    slow: false,
    run: |bench| {
        bench.show_in(Table::ByFigure("stall-crowded"));
        bench.case("63-peers", crowded);
        Ok(())
    },
};

/// Traffic runs this long before a cut, and as long again once it has resumed.
const STEADY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Traffic {
    /// It uses both rails, and this one is cut.
    Stream(usize),
    /// It keeps to one rail, which is the one that is cut.
    Exchange,
}

fn run(bench: &mut Bench) -> Result<()> {
    for rail in [1, 2] {
        bench.case(&format!("stream/rail-{rail}"), |case| {
            cuts(case, Traffic::Stream(rail))
        });
    }
    bench.case("exchange", |case| cuts(case, Traffic::Exchange));
    bench.show_in(Table::ByFigure("stall-variants"));
    bench.case("no-daemons", without_daemons);
    match bench.case("all-rails", all_rails) {
        Some(failover) => bench.chart("all-rails", || failover.chart().to_svg()),
        None => Ok(()),
    }
}

fn cuts(case: &mut Case, traffic: Traffic) -> Result<()> {
    let cluster = Cluster::new(2, 2);
    let field = Field::of(case, &[Rival::Mptcp, Rival::Release], Ok)?;
    // New nodes each time, since a path that keeps failing is held down and not cut again.
    let stalls = field.measure(case.size(10, 2), |rival| {
        cut(&Contender::of(*rival, case, &cluster)?, traffic)
    })?;
    stalls.list(case, "stall", "ms", Some(Target::AtMost(15.0)));
    let worst = Figure::new("Braid's worst", stalls.braid.percentile(100), "ms");
    case.report(worst.target(Target::AtMost(50.0)));
    Ok(())
}

/// The cuts of [`cuts`], while the node that is cut also has requests for each of many other peers.
fn crowded(case: &mut Case) -> Result<()> {
    /// Keeps a peer active, and leaves CPU to the 64 daemons.
    const REST: Duration = Duration::from_millis(20);
    let braid = Contender::braid(case, &Cluster::new(case.size(64, 12), 2))?;
    let (node, others) = (&braid.lab.hosts()[0], &braid.lab.hosts()[2..]);
    let ask = |peer| Exchange::start_with(node, peer, Tcp::default(), 16, REST);
    let requests = others.iter().map(ask).collect::<Result<Vec<_>>>()?;
    // The probe budget follows the traffic within a second.
    pause(Duration::from_secs(1))?;
    let interval = node.status()?.more["probe_interval_us"].as_f64();
    case.report(Figure::new(
        "probe interval",
        interval.unwrap_or(f64::NAN) / 1e3,
        "ms",
    ));

    let [mut streams, mut exchanges, mut slowest] = [(); 3].map(|()| Samples(Vec::new()));
    for round in 0..case.size(6, 1) {
        let stream = Traffic::Stream(1 + round % 2);
        for (traffic, stalls) in [(stream, &mut streams), (Traffic::Exchange, &mut exchanges)] {
            requests.iter().for_each(|it| it.mark());
            stalls.0.push(cut(&braid, traffic)?);
            let waits = requests
                .iter()
                .map(|it| it.longest_gap().saturating_sub(REST));
            slowest
                .0
                .push(milliseconds(waits.max().unwrap_or_default()));
            braid.lab.restore()?;
            braid.lab.wait_until_all_up()?;
        }
    }
    for (name, stalls) in [("a stream", streams), ("requests", exchanges)] {
        let usual = Figure::new(format!("stall of {name}"), &stalls, "ms");
        case.report(usual.target(Target::AtMost(30.0)));
        case.report(Figure::new(
            "the worst of them",
            stalls.percentile(100),
            "ms",
        ));
    }
    case.report(Figure::new(
        "longest wait among the other peers",
        &slowest,
        "ms",
    ));
    Ok(())
}

/// The bytes that each rail has sent to the receiver.
fn sent_bytes(contender: &Contender) -> Result<Vec<u64>> {
    let [sender, receiver] = contender.hosts();
    if contender.lab.hosts().len() == 2 {
        return sender.sent_bytes();
    }
    let status = sender.status()?;
    let sent = |rail| {
        status
            .path(receiver.name(), rail)
            .map_or(0, |it| it.tx_bytes)
    };
    Ok(sender.rails().map(sent).collect())
}

/// The stall in milliseconds that one cut causes to a new connection.
fn cut(contender: &Contender, traffic: Traffic) -> Result<f64> {
    let watch = |meter: &Meter| {
        let before = sent_bytes(contender)?;
        pause(STEADY)?;
        let after = sent_bytes(contender)?;
        let rail = match traffic {
            Traffic::Stream(rail) => rail,
            Traffic::Exchange => 1 + usize::from(after[1] - before[1] > after[0] - before[0]),
        };
        meter.mark();
        contender.lab.rail("n1", rail).fault(Fault::Cut)?;
        // What was on its way must not pass for the traffic's return.
        pause(STEADY)?;
        meter.wait_for_more(1)?;
        pause(STEADY)?;
        meter.check().map(|()| milliseconds(meter.longest_gap()))
    };
    match traffic {
        Traffic::Stream(_) => watch(&contender.streams()?[0]),
        Traffic::Exchange => watch(&*contender.exchange(16, Duration::from_millis(1))?),
    }
}

fn without_daemons(case: &mut Case) -> Result<()> {
    let braid = Contender::braid(case, &Cluster::new(2, 2))?;
    braid.lab.nodes().try_for_each(|node| node.kill())?;
    let (mut stalls, mut returns) = (Samples(Vec::new()), Samples(Vec::new()));
    for round in 0..case.size(10, 2) {
        stalls.0.push(cut(&braid, Traffic::Stream(1 + round % 2))?);
        braid.lab.restore()?;
        let [a, b] = braid.hosts();
        let stream = Stream::start(a, b)?;
        pause(STEADY * 2)?;
        stream.mark();
        pause(STEADY * 2)?;
        returns.0.push(mbps(stream.rate()));
    }
    case.report(Figure::new("stall", &stalls, "ms"));
    let worst = Figure::new("stall, worst", stalls.percentile(100), "ms");
    case.report(worst.target(Target::AtMost(100.0)));
    let rate = Figure::new("rate once restored, worst", returns.percentile(0), "Mb/s");
    let rate = rate.beside("one rail's speed", mbps(Cluster::SPEED));
    case.report(rate.target(Target::Above(1.0)));
    Ok(())
}

/// RI2N's experiment. It fails if the connection breaks or a byte is wrong.
fn all_rails(case: &mut Case) -> Result<Failover> {
    let lab = case
        .cabled(&Cluster::new(2, 2).mtu(6000))
        .start(case.braid())?;
    let failover = Failover::run(&lab, case.time() * 3, |_, _| Ok(()))?;
    for phase in &failover.phases {
        case.report(Figure::new(phase.name, mbps(phase.rate) / 8.0, "MB/s"));
    }
    Ok(failover)
}
