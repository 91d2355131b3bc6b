//! Flows between guests, and between pods.

use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Attachment, Cluster, Exchange, Fault, Host, Lab, Meter, Rate, Stream, Tcp, pause};

use crate::bonding::{BONDS, bonded};
use crate::bulk::{Bulk, MOST_RESENT, WARM_UP};
use crate::contender::CONGESTION_CONTROLS;
use crate::figure::{Figure, Target, milliseconds};
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "guests",
    about: "one flow between guests or pods, beside plain links, and its stall after a silent cut",
    slow: false,
    run,
};

pub const BONDING: Benchmark = Benchmark {
    name: "guests-bonding",
    about: "the same beside Linux's bonds, and in a VLAN; run it inside `cargo xtask vm --icount`",
    slow: true,
    run: run_beside_bonds,
};

const RAIL: Rate = Rate::from_mbps(100);
/// Traffic runs this long before a cut, and as long again once it has resumed.
const STEADY: Duration = Duration::from_millis(200);
/// One timeout of a guest's TCP: its least, 200 ms, a round trip, and the timer's coarseness.
const ONE_TIMEOUT_MS: f64 = 230.0;
const PROTECT: &str = "[[rule]]\nprotocol = \"tcp\"\nmax-size = 256\nmode = \"protect\"";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bridge,
    Macvlan,
    /// On a bridge, with a tag that the guests set.
    Vlan,
    Vxlan,
}

impl Kind {
    fn name(self) -> &'static str {
        ["bridge", "macvlan", "vlan", "vxlan"][self as usize]
    }
}

/// Two hosts with a guest each.
struct Site {
    lab: Lab,
    guests: [Host; 2],
}

impl Site {
    /// `device` has each host's address.
    fn new(lab: Lab, device: &str, kind: Kind) -> Result<Self> {
        let add = |host: &Host, other: &Host, number| {
            let guest = match kind {
                Kind::Macvlan => host.add_guest(number, Attachment::Macvlan, device)?,
                Kind::Vxlan => host.add_pod(number, "vxlan", other.ip(), 4789)?,
                Kind::Bridge | Kind::Vlan => {
                    host.add_bridge(device)?;
                    host.add_guest(number, Attachment::Bridge, device)?
                }
            };
            if kind == Kind::Vlan {
                guest.run("ip address flush dev eth1")?;
                guest.run("ip link add link eth1 name vlan20 up type vlan id 20")?;
                guest.run(&format!("ip address add {}/24 dev vlan20", guest.ip()))?;
            }
            anyhow::Ok(guest)
        };
        let [a, b] = lab.first_hosts();
        let guests = [add(a, b, 51)?, add(b, a, 52)?];
        Ok(Self { lab, guests })
    }

    fn braid(case: &Case, cluster: &Cluster, kind: Kind) -> Result<Self> {
        Self::new(case.cabled(cluster).start(case.braid())?, "braid0", kind)
    }

    /// One link without Braid.
    fn plain(case: &Case, rate: Rate, kind: Kind) -> Result<Self> {
        // The second rail is unused, and makes the lab lay the same cables as for Braid.
        let lab = case.cabled(&cluster(rate)).build(case.braid())?;
        for host in lab.hosts() {
            host.run(&format!("ip address add {}/24 dev eth1", host.ip()))?;
        }
        Self::new(lab, "eth1", kind)
    }

    fn stream(&self, congestion: &'static str) -> Result<Stream> {
        let tcp = Tcp {
            congestion: Some(congestion),
            ..Tcp::default()
        };
        Stream::start_with(&self.guests[0], &self.guests[1], tcp)
    }

    /// The longest pause in milliseconds that a cut of the sender's busier rail causes.
    fn cut(&self, meter: &Meter) -> Result<f64> {
        let [sender] = self.lab.first_hosts();
        pause(STEADY)?;
        let before = sender.sent_bytes()?;
        pause(STEADY)?;
        let after = sender.sent_bytes()?;
        let rail = 1 + usize::from(after[1] - before[1] > after[0] - before[0]);
        meter.mark();
        self.lab.rail("n1", rail).fault(Fault::Cut)?;
        pause(STEADY)?;
        meter.wait_for_more(1)?;
        pause(STEADY)?;
        meter.check().map(|()| milliseconds(meter.longest_gap()))
    }
}

fn cluster(rate: Rate) -> Cluster {
    Cluster::new(2, 2).rate(rate)
}

fn run(bench: &mut Bench) -> Result<()> {
    let kinds = [Kind::Bridge, Kind::Macvlan, Kind::Vxlan];
    for rate in [RAIL, Rate::from_mbps(500)] {
        for (kind, congestion) in kinds
            .iter()
            .flat_map(|&it| CONGESTION_CONTROLS.map(|cc| (it, cc)))
        {
            let name = format!("rate/{}/2x{rate}/{congestion}", kind.name());
            bench.case(&name, |case| compare(case, rate, kind, congestion, &[]));
        }
    }
    bench.show_in(Table::ByCase("guests-stall"));
    for kind in [Kind::Bridge, Kind::Vxlan] {
        for congestion in CONGESTION_CONTROLS {
            let name = format!("stall/{}/{congestion}", kind.name());
            bench.case(&name, |case| stream_stall(case, kind, congestion));
        }
    }
    bench.case("stall/request", |case| {
        request_stall(case, "", ONE_TIMEOUT_MS)
    });
    bench.case("stall/request/protected", |case| {
        request_stall(case, PROTECT, 50.0)
    });
    Ok(())
}

fn run_beside_bonds(bench: &mut Bench) -> Result<()> {
    for kind in [Kind::Bridge, Kind::Vlan, Kind::Vxlan] {
        bench.case(kind.name(), |case| {
            compare(case, RAIL, kind, "cubic", &BONDS)
        });
    }
    Ok(())
}

/// One stream on each site at once. Segments are counted on the first.
fn measure(sites: &[Site], congestion: &'static str, time: Duration) -> Result<Bulk> {
    let streams = sites.iter().map(|site| site.stream(congestion));
    let streams = streams.collect::<Result<Vec<_>>>()?;
    pause(WARM_UP)?;
    Bulk::watch(&sites[0].guests[0], &streams, time)
}

fn compare(
    case: &mut Case,
    rate: Rate,
    kind: Kind,
    congestion: &'static str,
    bonds: &[(&str, &str)],
) -> Result<()> {
    let mut contenders = vec![
        vec![Site::braid(case, &cluster(rate), kind)?],
        vec![
            Site::plain(case, rate, kind)?,
            Site::plain(case, rate, kind)?,
        ],
    ];
    for (_, mode) in bonds {
        let lab = bonded(case, &cluster(rate), mode)?.lab;
        contenders.push(vec![Site::new(lab, "bond0", kind)?]);
    }
    let mut runs = Vec::from_iter(contenders.iter().map(|_| Samples(Vec::new())));
    for _ in 0..case.rounds() {
        for (sites, samples) in contenders.iter().zip(&mut runs) {
            samples.0.push(measure(sites, congestion, case.time())?);
        }
    }
    let rates = Vec::from_iter(runs.iter().map(|it| it.map(|bulk| bulk.mbps)));
    let rate = || Figure::new("rate", &rates[0], "Mb/s");
    case.report((rate().beside("plain links", &rates[1])).target(Target::AtLeast(0.97)));
    if let Some(best) = (rates[2..].iter()).max_by(|a, b| a.median().total_cmp(&b.median())) {
        case.report(rate().beside("the best bond", best));
    }
    let resent = Figure::new("resent", &runs[0].map(|it| it.retransmitted), "%");
    case.report(resent.target(MOST_RESENT.map(Target::AtMost)));
    Ok(())
}

/// New nodes each time, since a path that keeps failing is held down and not cut again.
fn stalls(
    case: &Case,
    cluster: &Cluster,
    kind: Kind,
    cut: impl Fn(&Site) -> Result<f64>,
) -> Result<Samples<f64>> {
    let stall = |_| cut(&Site::braid(case, cluster, kind)?).context("a cut");
    (0..case.size(10, 2))
        .map(stall)
        .collect::<Result<_>>()
        .map(Samples)
}

fn stream_stall(case: &mut Case, kind: Kind, congestion: &'static str) -> Result<()> {
    let cut = |site: &Site| site.cut(&*site.stream(congestion)?);
    let stalls = stalls(case, &cluster(RAIL), kind, cut)?;
    case.report(Figure::new("stall", &stalls, "ms").target(Target::AtMost(50.0)));
    case.report(Figure::new("worst", stalls.percentile(100), "ms"));
    Ok(())
}

fn request_stall(case: &mut Case, config: &str, most_ms: f64) -> Result<()> {
    let cut = |site: &Site| site.cut(&*Exchange::start(&site.guests[0], &site.guests[1])?);
    let stalls = stalls(case, &cluster(RAIL).config(config), Kind::Bridge, cut)?;
    case.report(Figure::new("stall", &stalls, "ms"));
    case.report(Figure::new("worst", stalls.percentile(100), "ms").target(Target::AtMost(most_ms)));
    Ok(())
}
