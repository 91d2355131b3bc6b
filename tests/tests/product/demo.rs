//! `braid demo`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use braid_lab::{Process, Signal, is_root, stdout_of, wait_until};
use braid_tests::{braid, processes_mentioning, require};
use tempfile::{TempDir, tempdir};

/// The demo on slow rails, with all its files in `directory`.
fn demo(directory: &TempDir, phase: &str) -> Command {
    let mut demo = Command::new(braid());
    demo.args(["demo", "--speed", "20M", "--phase", phase]);
    demo.current_dir(directory).env("TMPDIR", directory.path());
    demo
}

fn files(directory: &Path) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
    fs::read_dir(directory)?.map(name).collect()
}

#[test]
fn the_demo_reports_every_phase_and_leaves_only_its_chart() -> Result<()> {
    require!();
    let directory = tempdir()?;
    let output = stdout_of(&mut demo(&directory, "500ms"))?;
    let row = |phase: &str| -> Result<(u64, u64)> {
        let row = output.lines().find_map(|line| line.strip_prefix(phase));
        let words: Vec<_> = row.context(output.clone())?.split_whitespace().collect();
        Ok((words[0].parse()?, words[2].parse()?))
    };
    for phase in [
        "both rails up",
        "rail 1 cut",
        "rail 1 restored",
        "rail 2 restored",
    ] {
        assert!(row(phase)?.0 <= 42, "{output}");
    }
    assert!(
        row("both rails up")?.0 + row("rail 2 restored")?.0 > 0,
        "{output}"
    );
    let (rate, stall) = row("rail 2 cut too")?;
    assert!(rate == 0 && stall >= 100, "{output}");
    assert!(output.contains("arrived intact"), "{output}");

    let chart = fs::read_to_string(directory.path().join("braid-demo.svg"))?;
    assert!(chart.starts_with("<svg") && chart.contains("rail 2 restored"));
    assert_eq!(files(directory.path())?, ["braid-demo.svg"]);
    assert_eq!(processes_mentioning(directory.path())?, 0);
    Ok(())
}

#[test]
fn an_interrupted_or_killed_demo_leaves_no_process() -> Result<()> {
    require!();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let directory = tempdir()?;
        let log = directory.path().join("output");
        let mut command = demo(&directory, "10min");
        let output = File::create(&log)?;
        command.stdout(output.try_clone()?).stderr(output);
        let mut demo = Process::spawn(command)?;
        wait_until("live throughput", || {
            Ok(fs::read_to_string(&log)?.contains("both rails up"))
        })?;
        assert_eq!(processes_mentioning(directory.path())?, 2);
        demo.signal(signal)?;
        assert!(!demo.wait()?.success());
        wait_until("the daemons to end", || {
            Ok(processes_mentioning(directory.path())? == 0)
        })?;
        if signal == Signal::SIGINT {
            assert!(fs::read_to_string(&log)?.ends_with("braid: interrupted\n"));
            assert_eq!(files(directory.path())?, ["output"]);
        }
    }
    Ok(())
}

#[test]
fn an_unwritable_chart_is_refused_before_the_experiment() -> Result<()> {
    require!();
    let directory = tempdir()?;
    let output = demo(&directory, "1s")
        .args(["--chart", "missing/x.svg"])
        .output()?;
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]));
    assert!(String::from_utf8(output.stderr)?.contains("missing/x.svg"));
    Ok(())
}

#[test]
fn without_root_the_demo_and_the_lab_give_one_error() -> Result<()> {
    const NOBODY: u32 = 65534;
    for arguments in [&["demo"][..], &["lab", "up"], &["lab", "exec", "n1"]] {
        // By a relative path, as the directories above the binary may be closed to that user.
        let mut command = Command::new("./braid");
        command
            .args(arguments)
            .current_dir(braid().with_file_name(""));
        if is_root() {
            // SAFETY: the closure makes one system call, after the change of directory.
            unsafe { command.pre_exec(|| Ok(nix::unistd::setuid(NOBODY.into())?)) };
        }
        let output = command.output()?;
        let error = String::from_utf8(output.stderr)?;
        assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1));
        assert!(error.contains("root") && error.contains("sudo"), "{error}");
    }
    Ok(())
}
