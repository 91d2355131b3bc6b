//! How long a gateway waits when the rail that speaks to it fails.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid_lab::{Cluster, Datagrams, Fault, Host, Lab, Rate, pause, wait_for};

use crate::bonding::bond;
use crate::contender::Contender;
use crate::field::{Field, Rival};
use crate::figure::{Figure, Target, milliseconds};
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "plain",
    about: "the longest pause towards a gateway when the speaking rail fails",
    slow: false,
    run,
};

pub const BONDS: Benchmark = Benchmark {
    name: "plain-bonds",
    about: "the same beside bonds with an ARP monitor; run it inside `cargo xtask vm --icount`",
    slow: true,
    run: |bench| {
        bench.case("cut", beside_bonds);
        Ok(())
    },
};

const STEADY: Duration = Duration::from_millis(200);
/// A flow that has not resumed by then counts as having paused for this long.
const LONGEST_GAP: Duration = Duration::from_secs(3);
const LONGEST_LOSS: Duration = Duration::from_secs(15);

fn run(bench: &mut Bench) -> Result<()> {
    for (name, nodes, fault) in [
        ("cut/alone", 1, Fault::Cut),
        ("cut/with-peer", 2, Fault::Cut),
        ("deaf", 1, Fault::DropInbound),
    ] {
        bench.case(name, |case| {
            compare(case, nodes, 10, 100.0, |lab| {
                gap(lab, &unicast(lab)?, &fault)
            })
        });
    }
    bench.case("multicast", |case| compare(case, 1, 10, 1000.0, multicast));
    bench.case("loss", |case| compare(case, 1, 3, 10_000.0, loss));
    Ok(())
}

fn cluster(nodes: usize) -> Cluster {
    let cluster = Cluster::one_switch(nodes, 2).plain_host("gateway", "sw1");
    cluster.rate(Rate::from_mbps(100))
}

fn ends(lab: &Lab) -> [&Host; 2] {
    ["n1", "gateway"].map(|name| lab.host(name))
}

/// Measures on fresh nodes each time, and holds Braid's worst to `most` milliseconds.
fn compare(
    case: &mut Case,
    nodes: usize,
    rounds: usize,
    most: f64,
    measure: impl Fn(&Lab) -> Result<f64>,
) -> Result<()> {
    let field = Field::of(case, &[Rival::Release], Ok)?;
    let times = field.measure(case.size(rounds, 1), |rival| {
        measure(&Contender::of(*rival, case, &cluster(nodes))?.lab)
    })?;
    times.list(case, "time", "ms", None);
    let worst = Figure::new("Braid's worst", times.braid.percentile(100), "ms");
    case.report(worst.target(Target::AtMost(most)));
    Ok(())
}

fn unicast(lab: &Lab) -> Result<[Datagrams; 2]> {
    let [node, gateway] = ends(lab);
    node.run(&format!("ip route replace default via {}", gateway.ip()))?;
    Ok([
        Datagrams::start(node, gateway)?,
        Datagrams::start(gateway, node)?,
    ])
}

/// The rail that sends the node's datagrams, if only one does.
fn speaker(lab: &Lab) -> Result<Option<usize>> {
    let [node, _] = ends(lab);
    let before = node.sent_bytes()?;
    pause(STEADY)?;
    let after = node.sent_bytes()?;
    let [first, second] = [0, 1].map(|rail| after[rail] - before[rail]);
    Ok((first.max(second) > 3 * first.min(second)).then_some(1 + usize::from(second > first)))
}

/// The longest pause of any flow, in milliseconds.
fn gap(lab: &Lab, flows: &[Datagrams], fault: &Fault) -> Result<f64> {
    flows.iter().try_for_each(|flow| flow.wait_for_more(300))?;
    let rail = wait_for("one rail to speak", || speaker(lab))?;
    flows.iter().for_each(|flow| flow.mark());
    lab.rail("n1", rail).fault(fault.clone())?;
    let start = Instant::now();
    // Traffic that returns must also stay, through the verdicts that come later.
    while start.elapsed() < 5 * STEADY
        || start.elapsed() < LONGEST_GAP && flows.iter().any(|it| it.silence() > STEADY / 4)
    {
        pause(STEADY / 4)?;
    }
    let gaps = flows.iter().map(|flow| flow.longest_gap());
    Ok(milliseconds(gaps.max().unwrap_or_default()))
}

fn multicast(lab: &Lab) -> Result<f64> {
    let [node, gateway] = ends(lab);
    lab.snoop("sw1")?;
    let (group, period) = (([239, 1, 1, 1], 0).into(), Duration::from_millis(1));
    let flows = [
        Datagrams::start(node, gateway)?,
        Datagrams::start_with(gateway, node, group, 64, period)?,
    ];
    // A host repeats the report of a join within a second, which would hide the fault.
    pause(Duration::from_secs(1))?;
    gap(lab, &flows, &Fault::Cut)
}

/// The milliseconds until the sound rail has taken over.
fn loss(lab: &Lab) -> Result<f64> {
    let _flows = unicast(lab)?;
    // The daemon looks for gateways once a second.
    pause(Duration::from_millis(1500))?;
    let rail = wait_for("one rail to speak", || speaker(lab))?;
    lab.rail("n1", rail).fault(Fault::Loss(5.0))?;
    let start = Instant::now();
    while start.elapsed() < LONGEST_LOSS && speaker(lab)? != Some(3 - rail) {}
    Ok(milliseconds(start.elapsed().min(LONGEST_LOSS)))
}

fn beside_bonds(case: &mut Case) -> Result<()> {
    const MONITORS_MS: [u32; 2] = [100, 10];
    let mut gaps = [(); 3].map(|()| Samples(Vec::new()));
    for _ in 0..case.size(5, 1) {
        let monitors = MONITORS_MS.map(Some).into_iter().chain([None]);
        for (monitor, Samples(gaps)) in monitors.zip(&mut gaps) {
            let lab = case.cabled(&cluster(1)).build(case.braid())?;
            let [node, gateway] = ends(&lab);
            match monitor {
                None => lab.start()?,
                Some(ms) => {
                    let target = format!("arp_ip_target {} arp_validate all", gateway.ip());
                    bond(node, &format!("active-backup arp_interval {ms} {target}"))
                        .context("cannot make a bond; this needs a kernel with the driver")?;
                }
            }
            gaps.push(gap(&lab, &unicast(&lab)?, &Fault::Cut)?);
        }
    }
    let [bonds @ .., braid] = &gaps;
    case.report(Figure::new("gap", braid, "ms").target(Target::AtMost(100.0)));
    for (ms, gaps) in MONITORS_MS.into_iter().zip(bonds) {
        case.report(Figure::new(
            format!("a bond that asks every {ms} ms"),
            gaps,
            "ms",
        ));
    }
    Ok(())
}
