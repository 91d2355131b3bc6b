//! The test binaries, which are built by the user and run by root.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::{self, Build, Executable};
use crate::process::{Run, as_root};

/// Builds the tests and all that they test, the packages included.
pub fn build() -> Result<Build> {
    let build = Build::with_tests()?;
    build.packager()?.read()?;
    Ok(build)
}

/// Runs every test on this machine's kernel, going on after a failure.
pub fn run_here(args: &[String]) -> Result<()> {
    let build = build()?;
    let mut failed = Vec::new();
    for test in build.tests() {
        if list(test, args)?.is_empty() {
            continue;
        }
        eprintln!("xtask: testing {}", test.name);
        let mut command = command(&build, test)?;
        if as_root(command.args(args)).run().is_err() {
            failed.push(test.name.as_str());
        }
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    if args.is_empty() {
        cargo::command("test")
            .args(["--workspace", "--doc", "--quiet"])
            .run()?;
    }
    Ok(())
}

/// The command that runs the tests in `test` against the `braid` of `build`.
pub fn command(build: &Build, test: &Executable) -> Result<Command> {
    let mut command = Command::new(&test.path);
    command.current_dir(&test.package);
    command.env("BRAID_BIN", build.binary("braid")?);
    command.env("BRAID_DIST", build.dist_dir()?);
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // A whole-product test is a small cluster, and many at once starve each other's probes.
        command.env("RUST_TEST_THREADS", "2");
    }
    Ok(command)
}

/// The names of the tests in `test` that `args` select.
pub fn list(test: &Executable, args: &[String]) -> Result<Vec<String>> {
    let listing = Command::new(&test.path).arg("--list").args(args).read()?;
    let names = listing.lines().filter_map(|it| it.strip_suffix(": test"));
    Ok(names.map(String::from).collect())
}
