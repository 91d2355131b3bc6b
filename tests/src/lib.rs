//! What the whole-product tests share.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::Result;
use braid_lab::{Lab, is_installed};
use braid_plan::{Kind, Options, Plan, Topology};

/// The `braid` binary: `BRAID_BIN`, or else the one built with the running tests.
pub fn braid() -> PathBuf {
    let path = env::var_os("BRAID_BIN").map(PathBuf::from);
    let path = path.unwrap_or_else(|| {
        let tests = env::current_exe().expect("the test binary has a path");
        tests
            .ancestors()
            .nth(2)
            .expect("it is in deps")
            .join("braid")
    });
    assert!(
        path.is_file(),
        "{} is missing: run `cargo build`, or set BRAID_BIN",
        path.display()
    );
    path
}

/// Whether a test that needs a lab and these programs can run. See [`require!`].
pub fn can_run(tools: &[&str]) -> bool {
    let missing = tools.iter().find(|tool| !is_installed(tool));
    match (Lab::check_machine(), missing) {
        (Err(why), _) => cannot_run(&why.to_string()),
        (_, Some(tool)) => cannot_run(&format!("{tool} is not installed")),
        _ => return true,
    }
    false
}

/// Fails the calling test in CI. Elsewhere it says that the test is skipped, and the test returns.
pub fn cannot_run(why: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "this test cannot run: {why}");
    let test = thread::current();
    // Written directly, because the test harness hides what `eprintln!` prints.
    _ = writeln!(io::stderr(), "SKIPPED {}: {why}", test.name().unwrap_or(""));
}

/// Starts a test that needs a lab, and any programs named: `require!("iperf3")`.
/// Without them the test fails in CI, and elsewhere returns `Ok(())` with a notice.
#[macro_export]
macro_rules! require {
    ($($tool:expr),*) => {
        if !$crate::can_run(&[$($tool),*]) {
            return Ok(());
        }
    };
}

/// How many processes have `path` on their command line.
pub fn processes_mentioning(path: &Path) -> io::Result<usize> {
    let entries = fs::read_dir("/proc")?.flatten();
    let lines = entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    let path = path.to_string_lossy();
    Ok(lines.filter(|line| line.contains(&*path)).count())
}

/// The plan for a regular topology with one rail.
pub fn plan(kind: Kind, hosts_per_switch: usize, options: &Options) -> Result<Plan> {
    let topology = Topology {
        hosts_per_switch,
        ..Topology::new(kind)
    };
    braid_lab::plan_topology(&topology, options)
}

/// A plan as `braid plan --json` prints it.
pub fn plan_json(plan: &Plan) -> Result<serde_json::Value> {
    let mut json = Vec::new();
    plan.write_json(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Stops a test that reloads drivers or boots an init system from doing so on a real machine.
pub fn assert_in_guest() {
    let in_guest = env::var_os("BRAID_GUEST").is_some();
    assert!(in_guest, "this test runs only under `cargo xtask vm`");
}
