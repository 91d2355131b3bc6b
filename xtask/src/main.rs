//! Sets up, builds, tests, measures and packages Braid. Each task first installs what it lacks.

mod apt;
mod cargo;
mod native;
mod process;
mod programs;
mod release;
mod setup;
mod suite;
#[path = "../../dataplane-user/toolchain.rs"]
mod toolchain;
mod vm;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use crate::cargo::Build;
use crate::process::{Run, as_root};
use crate::setup::Need;

/// Braid's development tasks. Each first installs what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Installs what tasks need, ahead of time
    Setup {
        /// What to prepare for [default: everything]
        needs: Vec<Need>,
    },
    /// Builds target/release/braid
    Build,
    /// Builds, then runs `braid ARGS`, as root where the command needs it
    Run(Forwarded),
    /// Builds, then runs `braid demo ARGS`
    Demo(Forwarded),
    /// Runs the tests on this machine's kernel; ARGS go to each test binary
    Test(Forwarded),
    /// Builds the last release from git, and tests this build with it; ARGS go to the tests
    Compat(Forwarded),
    /// Runs rustfmt and clippy on all code, with warnings denied, and checks the dependencies
    Lint,
    /// Builds, then runs the benchmarks with ARGS
    Bench(Forwarded),
    /// Runs the tests, or any command, on Debian's kernels under QEMU
    Vm(vm::Options),
    /// Builds a .deb and a tarball in target/release/dist
    Dist,
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

/// The commands of `braid` that need no root.
const UNPRIVILEGED: [&str; 8] = [
    "check",
    "help",
    "hosts",
    "memory",
    "plan",
    "topology",
    "--help",
    "--version",
];

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Setup { needs } if needs.is_empty() => setup::everything(),
        Task::Setup { needs } => setup::provide(&needs),
        Task::Build => {
            setup::provide(&[Need::Build])?;
            Build::release(&["braid"]).map(drop)
        }
        Task::Run(Forwarded { args }) => run_braid(&args),
        Task::Demo(Forwarded { args }) => run_braid(&[vec!["demo".into()], args].concat()),
        Task::Test(Forwarded { args }) => {
            setup::provide(&[Need::Build, Need::Lab, Need::Test])?;
            suite::run_here(&args)
        }
        Task::Compat(Forwarded { args }) => {
            setup::provide(&[Need::Build, Need::Lab, Need::Test])?;
            release::test_compatibility(&args)
        }
        Task::Lint => {
            setup::provide(&[Need::Build, Need::Lint])?;
            cargo::lint()?;
            native::lint()?;
            cargo::check_dependencies(&setup::cargo_deny())
        }
        Task::Bench(Forwarded { args }) => {
            setup::provide(&[Need::Build, Need::Lab, Need::Bench])?;
            let build = Build::release(&["braid", "braid-bench"])?;
            let mut bench = Command::new(build.binary("braid-bench")?);
            bench.args(args).env("BRAID_BIN", build.binary("braid")?);
            bench.env(release::VARIABLE, release::binary()?);
            hand_over(as_root(&bench))
        }
        Task::Vm(options) => vm::run(&options),
        Task::Dist => {
            setup::provide(&[Need::Build, Need::Dist])?;
            Build::release(&["braid", "braid-dist"])?.packager()?.run()
        }
    }
}

fn run_braid(args: &[String]) -> Result<()> {
    let command = args.first().map_or("help", String::as_str);
    setup::provide(match command {
        "demo" | "lab" => &[Need::Build, Need::Lab],
        _ => &[Need::Build],
    })?;
    let mut braid = Command::new(Build::release(&["braid"])?.binary("braid")?);
    braid.args(args);
    if UNPRIVILEGED.contains(&command) {
        hand_over(braid)
    } else {
        hand_over(as_root(&braid))
    }
}

/// Replaces this process, so that Ctrl-C and the exit status are the command's own.
fn hand_over(mut command: Command) -> Result<()> {
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}
