//! Runs tests, or any command, on Debian's kernels under QEMU.

mod guest;
mod image;

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::guest::Guest;
use self::image::{Image, Kernel};
use crate::setup::{self, Need};
use crate::{release, suite};

/// The tests that CI runs on every kernel: what differs most between kernels and drivers.
const SHORT_SET: &[&str] = &[
    "drivers::igb_streams_under_xdp",
    "nics::e1000_filters_open_for_braid_until_down",
    "programs::the_verifier",
    "seeds::a_probe_has_neither",
    "striping::a_stream_outlives_the_cut_of_each_rail_and_of_all",
];

/// The test binaries that depend on the kernel.
const KERNEL_TESTS: [&str; 2] = ["kernel", "product"];

#[derive(clap::Args)]
pub struct Options {
    /// The kernel to boot [default: all, side by side]
    #[arg(long)]
    kernel: Vec<Kernel>,
    /// Run only the tests that CI runs
    #[arg(long, conflicts_with_all = ["filters", "command"])]
    short: bool,
    /// Simulate time on one CPU: rates and delays are exact, however slow the emulation
    #[arg(long)]
    icount: bool,
    /// Give up on a guest after this many minutes
    #[arg(long, value_name = "MINUTES", default_value_t = 180)]
    timeout: u32,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Run this in place of the tests, as root; only what it writes to target/vm/out is kept
    #[arg(last = true, conflicts_with = "filters")]
    command: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let jobs = if let [program, args @ ..] = &options.command[..] {
        setup::provide(&[Need::Vm])?;
        let mut command = Command::new(program);
        command.args(args).current_dir(std::env::current_dir()?);
        vec![command]
    } else {
        setup::provide(&[Need::Build, Need::Lab, Need::Test, Need::Vm])?;
        let short: Vec<_> = SHORT_SET.iter().map(|&name| name.into()).collect();
        tests(if options.short {
            &short
        } else {
            &options.filters
        })?
    };
    let kernels = match &options.kernel[..] {
        [] => Kernel::value_variants(),
        chosen => chosen,
    };

    let guest = |&kernel: &Kernel| {
        anyhow::Ok(Guest {
            image: Image::prepare(kernel)?,
            simulated_time: options.icount,
            timeout: Duration::from_mins(options.timeout.into()),
            is_alone: kernels.len() == 1,
        })
    };
    let guests = kernels.iter().map(guest).collect::<Result<Vec<_>>>()?;
    let boot = |guest: &Guest| {
        eprintln!("xtask: booting Linux {}", guest.image.release);
        let error = guest.run(&jobs).err()?;
        Some(format!("Linux {}: {error:#}", guest.image.release))
    };
    // An emulated guest keeps one CPU busy.
    let failed: Vec<_> = thread::scope(|scope| {
        let runs = Vec::from_iter(guests.iter().map(|guest| scope.spawn(|| boot(guest))));
        let outcome = |run: thread::ScopedJoinHandle<_>| run.join().expect("it does not panic");
        runs.into_iter().filter_map(outcome).collect()
    });
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

/// One command for each test binary in which `filters` select something.
fn tests(filters: &[String]) -> Result<Vec<Command>> {
    let build = suite::build()?;
    let mut selected = Vec::new();
    let mut jobs = Vec::new();
    for test in build.tests().filter(|it| KERNEL_TESTS.contains(&&*it.name)) {
        let names = suite::list(test, filters)?;
        if !names.is_empty() {
            let mut job = suite::command(&build, test)?;
            // The tests that need a guest are marked as ignored everywhere else.
            job.arg("--include-ignored").args(filters);
            job.env("RUST_TEST_THREADS", "1");
            // Under emulation, one backtrace takes longer than a test.
            job.env("RUST_BACKTRACE", "0");
            if names.iter().any(|name| name.contains("from_the_release")) {
                job.env(release::VARIABLE, release::binary()?);
            }
            jobs.push(job);
            selected.extend(names);
        }
    }
    for filter in filters {
        let is_used = selected.iter().any(|name| name.contains(filter));
        ensure!(is_used, "no test's name contains `{filter}`");
    }
    Ok(jobs)
}
