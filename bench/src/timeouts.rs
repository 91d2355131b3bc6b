//! What the short minimum RTO costs programs that pause.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use braid_lab::{Cluster, Tcp, pause};

use crate::bulk::Growth;
use crate::contender::{CONGESTION_CONTROLS, Contender};
use crate::field::{Field, Rival};
use crate::figure::Target;
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "timeouts",
    about: "a reader that pauses, and a slow server behind NAT, beside a plain link",
    slow: false,
    run,
};

const RIVALS: [Rival; 2] = [Rival::Link, Rival::Release];

fn run(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("timeouts"));
    for congestion in CONGESTION_CONTROLS {
        let name = format!("slow-reader/{congestion}");
        bench.case(&name, |case| slow_reader(case, congestion));
    }
    bench.case("behind-nat", behind_nat);
    Ok(())
}

/// The reader takes a megabyte, and then rests for 40 ms.
fn slow_reader(case: &mut Case, congestion: &'static str) -> Result<()> {
    const PIECE: usize = 1 << 20;
    let field = Field::new(case, &Cluster::new(2, 2), congestion, &RIVALS)?;
    let rates = field.measure(case.rounds(), |contender| {
        let [from, to] = contender.hosts();
        let ends = contender.tcp(0, to).connect(from, to)?;
        thread::scope(|scope| {
            scope.spawn(|| while (&ends.client).write_all(&vec![0; PIECE]).is_ok() {});
            let (start, mut piece, mut pieces) = (Instant::now(), vec![0; PIECE], 0);
            let mut read = || {
                while start.elapsed() < case.time() * 2 {
                    (&ends.server).read_exact(&mut piece)?;
                    pause(Duration::from_millis(40))?;
                    pieces += 1;
                }
                anyhow::Ok((pieces * PIECE * 8) as f64 / start.elapsed().as_secs_f64() / 1e6)
            };
            let rate = read();
            ends.client.shutdown(Shutdown::Both)?;
            rate
        })
    })?;
    rates.compare(case, "rate", "Mb/s", &[(Rival::Link, Target::AtLeast(0.9))]);
    Ok(())
}

/// The server answers each of 100 requests after 30 ms.
fn behind_nat(case: &mut Case) -> Result<()> {
    let field = Field::new(case, &Cluster::new(2, 2), "cubic", &RIVALS)?;
    let with_container = |it: Contender| Ok((it.hosts()[1].add_published_container(51)?, it));
    let resent = (field.try_map(with_container)?).measure(case.rounds(), |(container, it)| {
        let [client, _] = it.hosts();
        let mut ends = Tcp::to(it.addresses[0]).connect(client, container)?;
        let (growth, mut message) = (Growth::start(client)?, [0; 100]);
        for _ in 0..100 {
            ends.client.write_all(&message)?;
            ends.server.read_exact(&mut message)?;
            pause(Duration::from_millis(30))?;
            ends.server.write_all(&message)?;
            ends.client.read_exact(&mut message)?;
        }
        growth.of("TcpRetransSegs")
    })?;
    resent.list(case, "resent", "segments", Some(Target::AtMost(5.0)));
    Ok(())
}
