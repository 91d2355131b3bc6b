//! Whether cuts cost a cluster of etcd in guests its leader.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{Attachment, Cluster, Fault, Host, Process, pause, wait_until};

use crate::figure::{Figure, Target};
use crate::runner::{Bench, Benchmark, Case};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "etcd",
    about: "elections among three members of etcd in guests, while rails are cut",
    slow: false,
    run,
};

/// A member that hears no leader stands for election after 1 to 2 s.
const CUT: Duration = Duration::from_millis(2200);

fn run(bench: &mut Bench) -> Result<()> {
    bench.case("cuts", cuts);
    Ok(())
}

/// With etcd's default timeouts. Its data is in memory, since a slow disk causes elections too.
fn start(member: &Host, all: &[Host], data: &std::path::Path) -> Result<Process> {
    let url = |host: &Host| format!("http://{}:2380", host.ip());
    let members = Vec::from_iter(all.iter().map(|it| format!("{}={}", it.name(), url(it))));
    let mut etcd = member.command("etcd");
    etcd.args([
        "--name",
        member.name(),
        "--initial-cluster",
        &members.join(","),
    ]);
    etcd.args(["--listen-peer-urls", &url(member)]);
    etcd.args(["--initial-advertise-peer-urls", &url(member)]);
    etcd.arg("--data-dir").arg(data.join(member.name()));
    etcd.stderr(File::create(member.file("etcd.log"))?);
    Process::spawn(etcd)
}

fn metric(member: &Host, name: &str) -> Result<f64> {
    let mut socket = member.enter(|| Ok(TcpStream::connect("127.0.0.1:2379")?))?;
    let mut page = String::new();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut page)?;
    let value = (page.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("etcd has no {name}"))?
        .parse()?)
}

/// How often members have stood for election, by their logs.
fn candidacies(members: &[Host]) -> Result<usize> {
    let count = |member: &Host| {
        let log = std::fs::read_to_string(member.file("etcd.log"))?;
        Ok(log.matches("is starting a new election").count())
    };
    members.iter().map(count).sum()
}

fn cuts(case: &mut Case) -> Result<()> {
    let lab = case.cabled(&Cluster::new(3, 2)).start(case.braid())?;
    let mut members = Vec::new();
    for (node, number) in lab.nodes().zip(51..) {
        node.bridge_interface()?;
        members.push(node.add_guest(number, Attachment::Bridge, "braid0")?);
    }
    let data = tempfile::tempdir_in("/dev/shm")?;
    let running = members.iter().map(|it| start(it, &members, data.path()));
    let _running = running.collect::<Result<Vec<_>>>()?;
    let has_leader = |it: &Host| metric(it, "etcd_server_has_leader").is_ok_and(|it| it == 1.0);
    wait_until("a leader", || Ok(members.iter().all(has_leader)))?;
    let before = candidacies(&members)?;
    anyhow::ensure!(before > 0, "the logs do not show the first election");

    let cuts = case.size(20, 2);
    for cut in 0..cuts {
        (lab.rail(&format!("n{}", 1 + cut % 3), 1 + cut % 2)).fault(Fault::Cut)?;
        pause(CUT)?;
        lab.restore()?;
        lab.wait_until_all_up()?;
    }
    anyhow::ensure!(members.iter().all(has_leader), "a member has no leader");
    case.report(Figure::new("cuts", cuts as f64, ""));
    let elections = Figure::new("elections", (candidacies(&members)? - before) as f64, "");
    case.report(elections.target(Target::AtMost(0.0)));
    Ok(())
}
