//! `braid hosts` and `braid memory`, as the user of an MPI cluster runs them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use braid_lab::{Cluster, Fault, Rate, State, stdout_of, wait_until};
use braid_tests::{braid, require};
use serde_json::{Value, json};

use crate::outcome::{Outcome, as_nobody};

/// A command line that has `braid` in `$0`.
fn shell(directory: &Path, line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).arg(braid()).current_dir(directory);
    shell
}

fn report(directory: &Path, arguments: &str) -> Result<Value> {
    let line = format!("$0 memory report --json {arguments}");
    Ok(serde_json::from_str(&stdout_of(&mut shell(
        directory, &line,
    ))?)?)
}

fn column(hosts: &str, field: &str) -> Result<Value> {
    let json: Value = serde_json::from_str(hosts)?;
    let hosts = json["hosts"].as_array().into_iter().flatten();
    Ok(hosts.map(|host| host[field].clone()).collect())
}

#[test]
fn a_host_file_has_the_nodes_that_answer_now_and_needs_no_root() -> Result<()> {
    require!("setpriv");
    let odd = "x;$(id) slots=9";
    let lab = Cluster::new(3, 1).node(odd, ["sw1"]).start(braid())?;
    let node = lab.host("n2");
    lab.rail("n3", 1).fault(Fault::Cut)?;
    node.wait_for_paths("n3", "eth1", State::Down)?;

    let hosts = |options: &str| Outcome::of(as_nobody(&lab, node, &format!("hosts {options}"))?);
    let plain = hosts("")?;
    assert_eq!(
        plain.stdout,
        "10.9.0.2 # n2\n10.9.0.1 # n1\n10.9.0.4 # 10.9.0.4\n"
    );
    assert_eq!(plain.stderr, "braid: n3 is left out: no path to it works\n");
    assert_eq!(hosts("--format slurm")?.stdout, "n2\nn1\n10.9.0.4\n");
    let json = hosts("--json --split 10 --exclude n1")?.stdout;
    assert_eq!(column(&json, "name")?, json!(["n2", odd]));
    assert_eq!(column(&json, "items")?, json!([5, 5]));
    Ok(())
}

#[test]
fn work_is_split_by_speed_and_a_node_on_a_slow_link_is_left_out() -> Result<()> {
    require!();
    let cluster = Cluster::new(3, 1).port_rate("n3", 1, Rate::from_mbps(10));
    let lab = cluster.start(braid())?;
    let (node, directory) = (lab.host("n1"), lab.directory());
    let hosts = |options: &str| {
        let mut command = node.braid_command(&format!("hosts --json --split 800 {options}"));
        command.current_dir(directory);
        Outcome::of(command)
    };
    fs::write(directory.join("speeds"), "\u{feff}n1 700\r\nn2 50\r\n")?;
    hosts("--speeds speeds")?.assert_error(&["speeds", "no speed for n3"]);
    fs::write(directory.join("speeds"), "n1 700\nn2 60\n10.9.0.3 40\n")?;
    hosts("--speeds speeds --blocks blocks")?;
    assert_eq!(
        fs::read_to_string(directory.join("blocks"))?,
        "700\n60\n40\n"
    );

    let talkative = hosts("--speeds speeds --steps 10 --step-bytes 1000000")?;
    assert_eq!(column(&talkative.stdout, "items")?, json!([737, 63]));
    assert!(
        talkative
            .stderr
            .contains("n3 is left out: with it the job would take")
    );
    let predicted = serde_json::from_str::<Value>(&talkative.stdout)?["predicted_seconds"].as_f64();
    // 10.53 s of work, and 10 MB at 941 Mb/s.
    assert!(
        (10.60..10.63).contains(&predicted.unwrap()),
        "{talkative:?}"
    );

    // It runs the sample here, and cannot reach n2.
    fs::write(directory.join("ssh"), "test $1 != 10.9.0.2 && sh -c \"$2\"")?;
    let mut command = node.braid_command("hosts --json --measure true --save-speeds saved");
    command
        .args(["--launcher", "sh ssh"])
        .current_dir(directory);
    let measured = Outcome::of(command)?;
    assert_eq!(column(&measured.stdout, "name")?, json!(["n1", "n3"]));
    assert!(measured.stderr.contains("[3/3] ") && measured.stderr.contains("n2 is left out"));
    let again = hosts("--speeds saved --exclude n2")?;
    assert_eq!(
        column(&again.stdout, "speed")?,
        column(&measured.stdout, "speed")?
    );
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_recorded_command_has_the_files_signals_children_and_exit_that_it_would_have() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let script = "cd /proc/$$; ls fd; grep -E '^(Threads|SigIgn|SigCgt)' status; \
                  read children < task/$$/children; echo $children; read line; echo $line >&2; exit 7";
    fs::write(directory.path().join("script"), script)?;
    let run = |wrapper: &str| {
        let line = format!("trap '' PIPE; echo hello | {wrapper} sh script");
        shell(directory.path(), &line).output()
    };
    let (plain, recorded) = (run("")?, run("$0 memory record --out out --")?);
    assert_eq!(plain.status.code(), Some(7));
    assert_eq!(recorded, plain);

    let line = "exec $0 memory record --out killed -- sh -c 'kill -TERM $$'";
    let mut killed = shell(directory.path(), line).spawn()?;
    assert_eq!(killed.wait()?.signal(), Some(15));
    assert_eq!(
        report(directory.path(), "killed")?["processes"][0]["pid"],
        killed.id()
    );
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn sockets_are_watched_while_the_command_runs_and_the_watcher_ends_with_it() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (path, listener) = (directory.path(), TcpListener::bind("127.0.0.1:0")?);
    let mut command = Command::new(braid());
    command
        .args(["memory", "record", "--out"])
        .arg(path.join("out"));
    command
        .args(["--", "sh", "-c", "echo started; exec cat"])
        .stdout(Stdio::piped());
    // Then the watcher is the command's descendant for good, and not only for a moment.
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_child_subreaper(true)?)) };
    let mut cat =
        (command.stdin(OwnedFd::from(TcpStream::connect(listener.local_addr()?)?))).spawn()?;
    BufReader::new(cat.stdout.take().unwrap()).read_line(&mut String::new())?;
    wait_until("the socket to be sampled", || {
        let report = report(path, "out").unwrap_or_default();
        Ok(report["processes"][0]["peers"][0]["address"] == "127.0.0.1")
    })?;
    cat.kill()?;
    wait_until("the watcher to end", || {
        Ok(braid_tests::processes_mentioning(path)? == 0)
    })?;
    Ok(cat.wait().map(drop)?)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_flood_is_found_in_real_mpi_jobs_and_projected() -> Result<()> {
    require!("mpicc.openmpi", "mpirun.openmpi");
    let lab = Cluster::new(1, 0).build(braid())?;
    let (node, directory) = (lab.host("n1"), lab.directory());
    let run = |line: &str| {
        let mut shell = node.command("sh");
        stdout_of(shell.args(["-c", line]).arg(braid()).current_dir(directory))
    };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/programs/flood.c");
    run(&format!("mpicc.openmpi -O2 -o flood '{source}'"))?;
    for ranks in [3, 4] {
        run(&format!(
            "mpirun.openmpi --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl tcp,self \
             --mca btl_tcp_if_include lo -np {ranks} \
             $0 memory record --out {ranks} -- ./flood wait 300"
        ))?;
    }
    fs::write(directory.join("4/cut.record"), "braidmem")?;

    let json = report(directory, "3 4 --project 102 --chart growth.svg")?;
    let ranks = json["processes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["rank"].clone());
    assert_eq!(Value::from_iter(ranks), json!([0, 1, 2, 0, 1, 2, 3]));
    assert_eq!(json["damaged"][0]["file"], "4/cut.record");
    let mut growth = json["growth"].as_array().unwrap().iter();
    let receive = growth.find(|it| it["name"] == "MPI_Recv").unwrap();
    assert_eq!(receive["library"], "libmpi.so.40");
    // Each further rank's 300 messages of 10 kB, in buffers of at most twice that.
    let projected = receive["peak"]["projected_bytes"].as_f64().unwrap();
    assert!((300e6..600e6).contains(&projected), "{receive}");
    assert!(fs::read_to_string(directory.join("growth.svg"))?.contains("MPI_Recv"));

    let text = run("$0 memory report 4 2>&1")?;
    for words in [
        "4/cut.record is left out",
        "by function",
        "by thread",
        "By rank",
    ] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
    let held = text.lines().last().unwrap();
    assert!(
        held.starts_with("4: rank 0 held") && held.contains("MPI_Recv"),
        "{held}"
    );
    Outcome::of(shell(directory, "$0 memory report 3 --project 9"))?.assert_error(&["two sizes"]);
    Ok(())
}
