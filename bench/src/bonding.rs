//! Linux's bonding driver, which only stock kernels have.

use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, Rate, pause, wait_for};

use crate::bulk::{Bulk, WARM_UP};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "bonding",
    about: "one flow beside the best of Linux's bonds; run it inside `cargo xtask vm --icount`",
    slow: true,
    run,
};

/// Each mode with its best options. The first rail is never the worse one.
pub const BONDS: [(&str, &str); 3] = [
    ("balance-rr", "balance-rr"),
    ("active-backup", "active-backup miimon 100 primary eth1"),
    ("hashing", "balance-xor xmit_hash_policy layer3+4"),
];

fn run(bench: &mut Bench) -> Result<()> {
    let equal = Cluster::new(2, 2).rate(Rate::from_mbps(100));
    let unequal = equal.clone().rail_rates([100, 25].map(Rate::from_mbps));
    let delayed = |ms| equal.clone().delay("n1", 2, Duration::from_millis(ms));
    let set_ups = [
        ("equal", equal.clone(), Target::AtLeast(0.98)),
        ("unequal", unequal, Target::Above(1.0)),
        ("delay/5ms", delayed(5), Target::Above(1.0)),
    ];
    for (name, cluster, target) in set_ups {
        for congestion in CONGESTION_CONTROLS {
            let name = format!("{name}/{congestion}");
            bench.case(&name, |case| compare(case, &cluster, congestion, target));
        }
    }
    Ok(())
}

fn compare(
    case: &mut Case,
    cluster: &Cluster,
    congestion: &'static str,
    target: Target,
) -> Result<()> {
    let [rr, backup, hashed] = BONDS.map(|(_, mode)| bonded(case, cluster, mode));
    let contenders = [rr?, backup?, hashed?, Contender::braid(case, cluster)?];
    let contenders = contenders.map(|contender| contender.using(congestion));
    let rate = |contender: &Contender| Ok(measure(contender, case.time())?.mbps);
    let [bonds @ .., braid] = case.side_by_side(contenders, rate)?;
    let best = bonds
        .iter()
        .max_by(|a, b| a.median().total_cmp(&b.median()));
    let rate = Figure::new("rate", &braid, "Mb/s");
    case.report((rate.beside("the best bond", best.context("no bond ran")?)).target(target));
    for ((name, _), bond) in BONDS.into_iter().zip(&bonds) {
        case.report(Figure::new(name, bond, "Mb/s"));
    }
    Ok(())
}

pub fn bonded(case: &Case, cluster: &Cluster, mode: &str) -> Result<Contender> {
    let lab = case.cabled(cluster).build(case.braid())?;
    for host in lab.hosts() {
        bond(host, mode).context("cannot make a bond; this needs a kernel with the driver")?;
    }
    Ok(Contender::new(lab))
}

pub fn bond(host: &Host, mode: &str) -> Result<()> {
    // What the driver's manual advises for balance-rr.
    host.sysctl("ipv4.tcp_reordering", "127")?;
    let mut lines = vec![format!("link add bond0 type bond mode {mode}")];
    for rail in host.rails() {
        lines.extend(["down", "master bond0"].map(|it| format!("link set dev {rail} {it}")));
    }
    lines.push(format!("address add {}/24 dev bond0", host.ip()));
    lines.push("link set dev bond0 up".into());
    host.batch("ip", &lines)
}

/// Measures a flow that uses the first rail, so that hashing has the luck of the draw.
fn measure(contender: &Contender, time: Duration) -> Result<Bulk> {
    let [sender, _] = contender.hosts();
    let streams = wait_for("a flow on the first rail", || {
        let before = sender.sent_bytes()?[0];
        let streams = contender.streams()?;
        pause(WARM_UP)?;
        let sent = sender.sent_bytes()?[0] - before;
        Ok((sent > streams[0].total() / 4).then_some(streams))
    })?;
    Bulk::watch(sender, &streams, time)
}
