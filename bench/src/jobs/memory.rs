//! `braid memory`: its accuracy and cost beside heaptrack, and the published experiments.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use braid_lab::{Cluster, stdout_of};
use braid_memory::{Growth, Process, Run};

use super::{compile, compile_for, field, start_site};
use crate::figure::{Figure, Target};
use crate::launcher::{Job, Library, Site};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "recorder",
    about: "`braid memory` beside heaptrack, and what it finds in Open MPI and MPICH",
    slow: true,
    run,
};

/// HPL's settings, one a line: one matrix of order 1000, in blocks of 80, on 1 x 2 ranks.
const HPCC_INPUT: &str =
    "- - HPL.out 8 1 1000 1 80 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0";
const FLOODERS: usize = 6;
/// From each, of 10 kB.
const FLOOD_MESSAGES: usize = 1000;

fn run(bench: &mut Bench) -> Result<()> {
    bench.case("known", known);
    bench.case("loop", pairs);
    bench.case("hpcc/peak", hpcc_peak);
    bench.case("hpcc/time", hpcc_time);
    for library in Library::BOTH {
        bench.case(&format!("init/{}", library.name()), |case| {
            init(case, library)
        });
        bench.case(&format!("flood/{}", library.name()), |case| {
            flood(case, library)
        });
    }
    Ok(())
}

fn recorder(case: &Case, out: &Path) -> Command {
    let mut braid = Command::new(case.braid());
    braid.args(["memory", "record", "--out"]).arg(out).arg("--");
    braid
}

/// The program of the recorder's tests, which asks the allocator what it was given.
fn known(case: &mut Case) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [library, driver, out] =
        ["libknown.so", "driver", "out"].map(|it| directory.path().join(it));
    compile(
        "cc",
        &library,
        &["-shared", "-fPIC", "-s", "memory/tests/programs/known.c"],
    )?;
    compile(
        "cc",
        &driver,
        &["memory/tests/programs/driver.c", &library.to_string_lossy()],
    )?;
    let printed = stdout_of(recorder(case, &out).arg(driver).arg("linked"))?;

    let run = Run::read(&out)?;
    let (mut expected, mut error) = (0.0, 0.0);
    for name in [
        "known_wrap_malloc",
        "known_wrap_free",
        "known_keep",
        "known_every_form",
    ] {
        let bytes: f64 = field(&printed, name)?.parse()?;
        expected += bytes.abs();
        error += (net_bytes(&run.processes[0], name) - bytes).abs();
    }
    case.report(Figure::new("allocated or freed", expected, "B"));
    case.report(Figure::new("charged amiss", error, "B").target(Target::AtMost(0.0)));
    Ok(())
}

fn net_bytes(process: &Process, function: &str) -> f64 {
    let found = process.functions.iter().find(|it| it.name == function);
    found.map_or(0.0, |it| it.usage.heap.net_bytes as f64)
}

fn pairs(case: &mut Case) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [program, out, log] = ["pairs", "out", "log"].map(|it| directory.path().join(it));
    compile("cc", &program, &["bench/programs/pairs.c"])?;
    let [plain, ours, theirs] = case.side_by_side(["env", "braid", "heaptrack"], |&tool| {
        let mut command = match tool {
            "braid" => recorder(case, &out),
            _ => Command::new(tool),
        };
        if tool == "heaptrack" {
            command.arg("--output").arg(out.with_file_name("trace"));
        }
        command.arg(&program).arg("1000000");
        let printed = Job::start(command, &log)?.finish()?;
        Ok(field(&printed, "pair ")?.parse::<f64>()?)
    })?;
    case.report(Figure::new("malloc and free", &plain, "ns"));
    let recorded = Figure::new("recorded", &ours, "ns");
    case.report(
        recorded
            .beside("heaptrack", &theirs)
            .target(Target::Below(1.0)),
    );
    Ok(())
}

/// One rank for each of two nodes. The links are unshaped, so that waiting hides no cost.
fn hpcc_site(case: &Case) -> Result<Site> {
    let site = start_site(case, Cluster::new(2, 2).unshaped(), Library::OpenMpi)?;
    fs::write(
        site.file("hpccinf.txt"),
        HPCC_INPUT.replace(' ', "\n") + "\n",
    )?;
    Ok(site)
}

/// Returns the seconds from launch to exit.
fn hpcc(site: &Site, wrapper: &str) -> Result<f64> {
    let start = Instant::now();
    site.launch("hosts", 2, &format!("{wrapper} hpcc"))?
        .finish()?;
    let seconds = start.elapsed().as_secs_f64();
    let report = fs::read_to_string(site.file("hpccoutf.txt"))?;
    fs::remove_file(site.file("hpccoutf.txt"))?;
    ensure!(
        field(&report, "Success=")? == "1",
        "HPC Challenge failed its checks:\n{report}"
    );
    Ok(seconds)
}

fn hpcc_time(case: &mut Case) -> Result<()> {
    let site = hpcc_site(case)?;
    let wrappers = ["./braid memory record --out out --", ""];
    let [recorded, plain] = case.side_by_side(wrappers, |wrapper| hpcc(&site, wrapper))?;
    let recorded = Figure::new("recorded", &recorded, "s");
    case.report(recorded.beside("plain", &plain).target(Target::AtMost(1.1)));
    Ok(())
}

fn hpcc_peak(case: &mut Case) -> Result<()> {
    let site = hpcc_site(case)?;
    hpcc(&site, "./braid memory record --out out --")?;
    hpcc(
        &site,
        "sh -c 'exec heaptrack --output trace-$(hostname) $0'",
    )?;
    for process in Run::read(&site.file("out"))?.processes {
        let summary = site.run(&format!("heaptrack_print trace-{}.*", process.host))?;
        let peak = field(&summary, "peak heap memory consumption:")?;
        let Some(theirs) = peak.strip_suffix('M') else {
            bail!("heaptrack's peak of {peak} is not in megabytes");
        };
        let (ours, theirs) = (
            process.usage.heap.peak_bytes as f64 / 1e6,
            theirs.parse::<f64>()?,
        );
        let name = format!("peak of rank {}", process.rank.context("no rank")?);
        case.report(Figure::new(name, ours, "MB").beside("heaptrack", theirs));
        let difference = Figure::new("difference", 100.0 * (ours / theirs - 1.0).abs(), "%");
        case.report(difference.target(Target::AtMost(2.0)));
    }
    Ok(())
}

/// Records `bench/programs/flood.c` in the directory `name`.
fn record(site: &Site, name: &str, ranks: usize, arguments: &str) -> Result<Run> {
    let program = format!("./braid memory record --out {name} -- ./flood {arguments}");
    match site.launch("hosts", ranks, &program)?.finish() {
        // It has hung in `MPI_Finalize`: see `finish.h`. The records are whole up to there.
        Err(error) if site.library == Library::Mpich && error.to_string().contains("Alarm") => {}
        ended => drop(ended?),
    }
    let run = Run::read(&site.file(name))?;
    ensure!(run.processes.len() == ranks, "not every rank left a record");
    Ok(run)
}

fn init(case: &mut Case, library: Library) -> Result<()> {
    let site = start_site(case, Cluster::new(2, 2), library)?;
    compile_for(&site, "flood")?;
    let sizes = case.size(&[2, 4, 8, 16, 32][..], &[2, 4]).iter();
    let runs = sizes.map(|&ranks| record(&site, &format!("init-{ranks}"), ranks, ""));
    let growth = Growth::of(&runs.collect::<Result<Vec<_>>>()?, None)?;
    let init = growth.iter().find(|it| it.name == "MPI_Init");
    let init = init.context("nothing was charged to MPI_Init")?;
    for run in &init.runs {
        let name = format!("MPI_Init, {} ranks", run.ranks);
        case.report(Figure::new(name, run.net_bytes as f64 / 1e3, "kB"));
    }
    case.report(Figure::new(
        "for each rank",
        init.net.bytes_per_rank / 1e3,
        "kB",
    ));
    case.report(Figure::new("fit of the line", init.net.r_squared, ""));
    Ok(())
}

fn flood(case: &mut Case, library: Library) -> Result<()> {
    let site = start_site(case, Cluster::new(2, 2), library)?;
    compile_for(&site, "flood")?;
    let sent = (FLOODERS * FLOOD_MESSAGES) as f64 / 100.0;
    for (mode, name) in [("send", "MPI_Send"), ("ssend", "MPI_Ssend")] {
        let run = record(
            &site,
            mode,
            FLOODERS + 2,
            &format!("{mode} {FLOOD_MESSAGES}"),
        )?;
        let busy = &run.processes[0];
        let ping_pong = busy
            .functions
            .iter()
            .filter(|it| ["MPI_Send", "MPI_Recv"].contains(&&*it.name));
        let peaks = ping_pong.map(|it| it.usage.heap.peak_bytes + it.usage.mapped.peak_bytes);
        let held = busy
            .held_until_finalize
            .as_ref()
            .map_or(0, |it| it.freed_bytes);
        let sockets = busy.peers.iter().map(|it| it.peak_bytes).sum();
        let megabytes = |name: &str, bytes: i64| Figure::new(name, bytes as f64 / 1e6, "MB");
        let taken = megabytes(&format!("rank 0 flooded by {name}"), peaks.sum());
        case.report(taken.beside("all messages", sent));
        case.report(megabytes("  freed by MPI_Finalize", held));
        case.report(megabytes("  in its sockets", sockets));
    }
    Ok(())
}
