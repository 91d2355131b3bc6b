//! Messages that every node passes to the next, in steps, as the ranks of a parallel program do.
//!
//! A step lasts until its last byte has arrived, so one late burst costs more than in a stream.

use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use braid_lab::{Cluster, Connection, Rate, check_interrupts, rate};

use crate::bulk::{WARM_UP, mbps};
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::field::{Field, Rival};
use crate::figure::Target;
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::unequal;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "messages",
    about: "a ring of nodes that pass messages in steps, beside one plain link",
    slow: false,
    run,
};

const SIZES: [(&str, usize); 2] = [("100KB", 100_000), ("2MB", 2_000_000)];
const RAIL: Rate = Rate::from_mbps(200);
const SLOW: Rate = Rate::from_mbps(20);

fn run(bench: &mut Bench) -> Result<()> {
    let one_rail = Cluster::one_switch(3, 2).node("n4", ["sw1"]).rate(RAIL);
    let set_ups = [
        ("equal", Cluster::new(4, 2).rate(RAIL)),
        ("10:1", Cluster::new(4, 2).rail_rates([RAIL, SLOW])),
        (
            "two-and-one",
            Cluster::one_switch(1, 2).node("n2", ["sw1"]).rate(RAIL),
        ),
        ("one-rail", one_rail.clone()),
        ("mixed", one_rail.port_rate("n3", 2, SLOW)),
    ];
    let usual = set_ups.into_iter().map(|it| ("messages", it));
    let delayed = ("delayed-messages", ("delay/5ms", unequal::delayed(5000)));
    for (table, (name, cluster)) in usual.chain([delayed]) {
        bench.show_in(Table::ByCase(table));
        for congestion in CONGESTION_CONTROLS {
            let name = format!("{name}/{congestion}");
            bench.case(&name, |case| compare(case, &cluster, congestion));
        }
    }
    Ok(())
}

fn compare(case: &mut Case, cluster: &Cluster, congestion: &'static str) -> Result<()> {
    let field = Field::new(case, cluster, congestion, &[Rival::Link])?;
    for (name, size) in SIZES {
        let rates = field.measure(case.rounds(), |contender| {
            let ring = Ring::new(contender)?;
            ring.rate(size, WARM_UP)?;
            ring.rate(size, case.time())
        })?;
        rates.compare(case, name, "Mb/s", &[(Rival::Link, Target::AtLeast(0.97))]);
    }
    Ok(())
}

/// A connection from each host to the next.
struct Ring(Vec<Connection>);

impl Ring {
    fn new(contender: &Contender) -> Result<Self> {
        let hosts = contender.lab.hosts();
        let connect = |(from, to)| {
            let connection = contender.tcp(0, to).connect(from, to)?;
            connection.client.set_tcp_nodelay(true)?;
            Ok(connection)
        };
        let pairs = hosts.iter().zip(hosts.iter().cycle().skip(1));
        pairs.map(connect).collect::<Result<_>>().map(Self)
    }

    /// Takes steps for some time, and gives the rate of one connection in Mb/s.
    fn rate(&self, size: usize, time: Duration) -> Result<f64> {
        let (start, message, mut bytes) = (Instant::now(), vec![0; size], 0);
        while start.elapsed() < time {
            check_interrupts()?;
            self.step(&message)?;
            bytes += size as u64;
        }
        Ok(mbps(rate(bytes, start.elapsed())))
    }

    fn step(&self, message: &[u8]) -> io::Result<()> {
        thread::scope(|scope| {
            let ends = self.0.iter().flat_map(|Connection { client, server, .. }| {
                [
                    scope.spawn(move || (&*client).write_all(message)),
                    scope.spawn(move || (&*server).read_exact(&mut vec![0; message.len()])),
                ]
            });
            let mut ends = Vec::from_iter(ends).into_iter();
            ends.try_for_each(|end| end.join().expect("it does not panic"))
        })
    }
}
