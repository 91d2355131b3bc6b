//! `braid demo`: the failover experiment, live.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use braid_lab::{Cluster, Failover, Lab, Sample, catch_interrupts, check_interrupts};
use braid_maps::Rate;
use nix::unistd::{AccessFlags, access};

const RAILS: usize = 2;
const BAR_WIDTH: u64 = 40;
const OUTAGE_NOTE: &str =
    "The stall after rail 1 returns is TCP's own timer, which backs off while no rail works.";

/// Show one TCP stream that uses two rails and outlives cuts of both
///
/// Builds two nodes and two switches in network namespaces, cuts and restores each rail in turn,
/// and removes it all again. Needs root.
#[derive(clap::Args)]
pub struct Args {
    /// How long each of the five phases lasts
    #[arg(long, value_name = "TIME", default_value = "3s")]
    #[arg(value_parser = humantime::parse_duration)]
    phase: Duration,
    /// The speed of each rail
    #[arg(long, value_name = "RATE", default_value_t = Cluster::SPEED)]
    speed: Rate,
    /// Where to write the chart
    #[arg(long, value_name = "FILE", default_value = "braid-demo.svg")]
    chart: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    Lab::check_machine()?;
    let unwritable = || {
        format!(
            "cannot write the chart {} (see --chart)",
            args.chart.display()
        )
    };
    check_writable(&args.chart).with_context(unwritable)?;
    catch_interrupts()?;
    let failover = experiment(&args);
    check_interrupts()?;
    let failover = failover?;

    let mut out = io::stdout();
    writeln!(out, "\n{:16} {:>11} {:>10}", "PHASE", "RATE", "STALL")?;
    for phase in &failover.phases {
        let (rate, stall) = (megabits(phase.rate), phase.stall.as_millis());
        writeln!(out, "{:16} {rate:6} Mb/s {stall:7} ms", phase.name)?;
    }
    let megabytes = failover.bytes / 1_000_000;
    writeln!(
        out,
        "\nThe connection lived, and all {megabytes} MB arrived intact."
    )?;
    writeln!(out, "{OUTAGE_NOTE}")?;
    fs::write(&args.chart, failover.chart().to_svg()?).with_context(unwritable)?;
    Ok(writeln!(out, "Chart: {}", args.chart.display())?)
}

/// Finds out before the experiment, and without making the file.
fn check_writable(file: &Path) -> Result<()> {
    match fs::File::options().append(true).open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let file = std::path::absolute(file)?;
            Ok(access(file.parent().unwrap_or(&file), AccessFlags::W_OK)?)
        }
        opened => Ok(opened.map(drop)?),
    }
}

fn experiment(args: &Args) -> Result<Failover> {
    let (mut out, speed) = (io::stdout(), megabits(args.speed));
    writeln!(
        out,
        "Building two nodes with {RAILS} rails of {speed} Mb/s each."
    )?;
    let cluster = Cluster::new(2, RAILS).rate(args.speed);
    let lab = cluster.start(env::current_exe()?)?;
    writeln!(
        out,
        "Sending one TCP stream. The cuts are silent: carriers stay up.\n"
    )?;
    let mut display = Display {
        full_scale: args.speed.bps() * RAILS as u64,
        is_terminal: out.is_terminal(),
        kept_until: Duration::ZERO,
    };
    let failover = Failover::run(&lab, args.phase, |phase, sample| {
        display.show(phase, sample)
    });
    if display.is_terminal {
        writeln!(out)?;
    }
    failover
}

/// The throughput as a bar. Two lines a second stay; on a terminal the newest also moves.
struct Display {
    full_scale: u64,
    is_terminal: bool,
    kept_until: Duration,
}

impl Display {
    fn show(&mut self, phase: &str, Sample { time, rate }: Sample) -> Result<()> {
        let bar = "#".repeat((rate.bps() * BAR_WIDTH / self.full_scale).min(BAR_WIDTH) as usize);
        let (seconds, rate) = (time.as_secs_f64(), megabits(rate));
        let line = format!("{seconds:5.1} s  {phase:16} {rate:5} Mb/s  {bar}");
        let mut out = io::stdout();
        let clear = if self.is_terminal { "\r\x1b[K" } else { "" };
        if time >= self.kept_until + Duration::from_millis(500) {
            self.kept_until = time;
            writeln!(out, "{clear}{line}")?;
        } else if self.is_terminal {
            write!(out, "{clear}{line}")?;
        }
        Ok(out.flush()?)
    }
}

fn megabits(rate: Rate) -> u64 {
    (rate.bps() + 500_000) / 1_000_000
}
