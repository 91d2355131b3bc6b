//! The command line.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::field::Rival;

/// Runs Braid's benchmarks. A missed target is reported; only a case that cannot run is an error.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// BENCHMARK, or BENCHMARK/WORD/... for the cases whose names have all those words
    /// [default: all but the slow benchmarks]. `core` stands for the cases that judge the dataplane
    pub names: Vec<String>,
    /// List the chosen cases, and run none
    #[arg(long)]
    pub list: bool,
    /// One short round of each case: enough to see that it works, too little to quote
    #[arg(long)]
    pub quick: bool,
    /// How often each contender is measured [default: 3; fewer if rounds are long; 1 if quick]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: Option<u16>,
    /// The length of one measurement, after its warm-up [default: 1s; 500ms if quick]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub time: Option<Duration>,
    /// Run only these rivals, in the cases that have them [default: all]
    #[arg(long, value_name = "RIVAL,...", value_delimiter = ',')]
    pub beside: Option<Vec<Rival>>,
    /// Run no rival that a case can do without
    #[arg(long, conflicts_with = "beside")]
    pub alone: bool,
    /// Make all cables carry frames, which at high rates takes many CPUs
    #[arg(long)]
    pub frames: bool,
    /// How much an idle cable passes at once [default: the least that two CPUs allow]
    #[arg(long, value_name = "BYTES")]
    pub bucket: Option<u64>,
    /// What the faults of `faults` and `campaign` are drawn from
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Make only these of the seed's faults, such as 340 or 321-340
    #[arg(long, value_name = "NUMBERS", value_parser = numbers)]
    pub faults: Option<RangeInclusive<usize>>,
    /// How many labs meet faults at once [default: 1, or two for each CPU in `campaign`]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub labs: Option<u8>,
    /// Print Markdown tables, with the text on standard error
    #[arg(long, conflicts_with = "json")]
    pub markdown: bool,
    /// Write the tables into their places in this page, such as docs/benchmarks.md
    #[arg(long, value_name = "FILE", conflicts_with_all = ["quick", "alone", "beside"])]
    pub page: Option<PathBuf>,
    /// Print JSON, with the text on standard error
    #[arg(long)]
    pub json: bool,
    /// Write results.json and the charts to this directory
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The binary to measure
    #[arg(long, env = "BRAID_BIN", default_value = "target/release/braid")]
    pub braid: PathBuf,
    /// The binary of the last release, which `cargo xtask bench` builds
    #[arg(long, value_name = "FILE", env = "BRAID_RELEASE_BIN")]
    pub release: Option<PathBuf>,
}

fn numbers(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if 1 <= first && first <= last && last <= 1_000_000 => {
            Ok(first..=last)
        }
        _ => Err("expected a number from 1 to 1000000, or a range such as 321-340"),
    }
}

impl Options {
    pub fn say(&self, line: &str) {
        if self.json || self.markdown {
            eprintln!("{line}");
        } else {
            println!("{line}");
        }
    }

    pub fn write(&self, name: &str, text: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(directory) = &self.out else {
            return Ok(());
        };
        let (path, text) = (directory.join(name), text()?);
        (fs::create_dir_all(directory).and_then(|()| fs::write(&path, text)))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
