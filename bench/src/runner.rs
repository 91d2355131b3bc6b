//! Choosing benchmarks and cases, running them, and writing down what they find.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use braid_lab::{catch_interrupts, check_interrupts};
use serde::Serialize;

use crate::figure::Figure;
use crate::machine::Machine;
use crate::samples::Samples;

/// Runs Braid's benchmarks. A missed target is reported; only a case that cannot run is an error.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// BENCHMARK, or BENCHMARK/WORD/... for the cases whose names have all those words
    /// [default: all but the slow benchmarks]
    names: Vec<String>,
    /// List the chosen cases, and run none
    #[arg(long)]
    list: bool,
    /// One short round of each case: enough to see that it works, too little to quote
    #[arg(long)]
    quick: bool,
    /// How often each contender is measured [default: 3; 1 if quick]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// The length of one measurement, after its warm-up [default: 1s; 500ms if quick]
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Print JSON, with the text on standard error
    #[arg(long)]
    json: bool,
    /// Write results.json and the charts to this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The binary to measure
    #[arg(long, env = "BRAID_BIN", default_value = "target/release/braid")]
    braid: PathBuf,
}

pub struct Benchmark {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it runs only when it is named.
    pub slow: bool,
    /// Calls [`Bench::case`] for every case, and does all its work inside those calls.
    pub run: fn(&mut Bench) -> Result<()>,
}

/// What the user asked for: a benchmark, and words that the names of its cases must have.
struct Choice<'a> {
    text: &'a str,
    is_used: bool,
}

impl Choice<'_> {
    fn benchmark(&self) -> &str {
        self.text.split('/').next().unwrap_or_default()
    }

    fn covers(&self, benchmark: &str, case: &str) -> bool {
        let mut words = self.text.split('/').skip(1);
        self.benchmark() == benchmark && words.all(|word| case.split('/').any(|it| it == word))
    }
}

#[derive(Serialize)]
struct Results {
    machine: Machine,
    cases: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    figures: Vec<Figure>,
    error: Option<String>,
}

/// A run of benchmarks, as the one whose turn it is sees it.
pub struct Bench<'a> {
    options: &'a Options,
    benchmark: &'static str,
    choices: Vec<Choice<'a>>,
    outcomes: Vec<Outcome>,
}

impl Bench<'_> {
    /// Runs a case, if it is chosen, and returns its value, if it succeeds. Its name is words
    /// between slashes. A failure is recorded, and the run goes on.
    pub fn case<T>(&mut self, name: &str, work: impl FnOnce(&mut Case) -> Result<T>) -> Option<T> {
        let choices = self.choices.iter_mut();
        let covering = choices.filter(|choice| choice.covers(self.benchmark, name));
        if covering.map(|choice| choice.is_used = true).count() == 0 {
            return None;
        }
        check_interrupts().ok()?;
        let options = self.options;
        let name = format!("{}/{name}", self.benchmark);
        options.say(&format!("  {name}"));
        if options.list {
            return None;
        }
        let figures = Vec::new();
        let mut case = Case { options, figures };
        let result = work(&mut case);
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = &error {
            options.say(&format!("    FAILED: {error}"));
        }
        self.outcomes.push(Outcome {
            name,
            figures: case.figures,
            error,
        });
        result.ok()
    }

    /// Writes `NAME.svg`, if there is an output directory and a case of this benchmark has run.
    pub fn chart(&self, name: &str, draw: impl FnOnce() -> Result<String>) -> Result<()> {
        let last = self.outcomes.last();
        match last.and_then(|outcome| outcome.name.split('/').next()) {
            Some(benchmark) if benchmark == self.benchmark => {
                self.options.write(&format!("{name}.svg"), draw)
            }
            _ => Ok(()),
        }
    }
}

/// One set-up that is being measured.
pub struct Case<'a> {
    options: &'a Options,
    figures: Vec<Figure>,
}

impl Case<'_> {
    /// The binary to measure.
    pub fn braid(&self) -> &Path {
        &self.options.braid
    }

    /// `full`, or `quick` in a quick run.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }

    /// The length of one measurement.
    pub fn time(&self) -> Duration {
        let default = Duration::from_millis(self.size(1000, 500));
        self.options.time.unwrap_or(default)
    }

    pub fn rounds(&self) -> usize {
        self.options.rounds.unwrap_or(self.size(3, 1)).into()
    }

    /// Measures the contenders in turn, round after round, so that the machine's moods hit all.
    pub fn side_by_side<C, T, const N: usize>(
        &self,
        contenders: [C; N],
        mut measure: impl FnMut(&C) -> Result<T>,
    ) -> Result<[Samples<T>; N]> {
        let mut all = std::array::from_fn(|_| Samples(Vec::new()));
        for _ in 0..self.rounds() {
            for (contender, Samples(samples)) in contenders.iter().zip(&mut all) {
                samples.push(measure(contender)?);
            }
        }
        Ok(all)
    }

    pub fn report(&mut self, figure: Figure) {
        self.options.say(&format!("    {figure}"));
        self.figures.push(figure);
    }
}

impl Options {
    fn say(&self, line: &str) {
        if self.json {
            eprintln!("{line}");
        } else {
            println!("{line}");
        }
    }

    fn write(&self, name: &str, text: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(directory) = &self.out else {
            return Ok(());
        };
        let (path, text) = (directory.join(name), text()?);
        (fs::create_dir_all(directory).and_then(|()| fs::write(&path, text)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn choices(&self, benchmarks: &[Benchmark]) -> Result<Vec<Choice<'_>>> {
        let mut texts: Vec<_> = self.names.iter().map(String::as_str).collect();
        if texts.is_empty() {
            let usual = benchmarks.iter().filter(|it| self.list || !it.slow);
            texts.extend(usual.map(|it| it.name));
        }
        let names: Vec<_> = benchmarks.iter().map(|it| it.name).collect();
        let choice = |text| {
            let is_used = false;
            let choice = Choice { text, is_used };
            let (name, found) = (choice.benchmark(), names.join(", "));
            ensure!(names.contains(&name), "no benchmark {name} (found {found})");
            Ok(choice)
        };
        texts.into_iter().map(choice).collect()
    }
}

pub fn run(benchmarks: &[Benchmark], options: &Options) -> Result<()> {
    let mut bench = Bench {
        options,
        benchmark: "",
        choices: options.choices(benchmarks)?,
        outcomes: Vec::new(),
    };
    catch_interrupts()?;
    let machine = Machine::describe()?;
    options.say(&machine.to_string());
    for benchmark in benchmarks {
        let Benchmark { name, about, .. } = *benchmark;
        if bench.choices.iter().any(|it| it.benchmark() == name) {
            options.say(&format!("\n{name}: {about}"));
            bench.benchmark = name;
            (benchmark.run)(&mut bench)?;
            check_interrupts()?;
        }
    }
    let cases = bench.outcomes;
    if !options.list {
        Results { machine, cases }.publish(options)?;
    }
    match bench.choices.iter().find(|choice| !choice.is_used) {
        Some(Choice { text, .. }) => bail!("no case matches {text}; see --list"),
        None => Ok(()),
    }
}

impl Results {
    fn publish(&self, options: &Options) -> Result<()> {
        let figures = self.cases.iter().flat_map(|case| &case.figures);
        let verdicts: Vec<_> = figures.filter_map(Figure::is_met).collect();
        let met = verdicts.iter().filter(|&&met| met).count();
        options.say(&format!("\n{met} of {} targets met", verdicts.len()));

        let json = serde_json::to_string_pretty(self)?;
        if options.json {
            println!("{json}");
        }
        options.write("results.json", || Ok(json))?;
        let failed = self.cases.iter().filter(|case| case.error.is_some());
        let failed: Vec<_> = failed.map(|case| case.name.as_str()).collect();
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_covers_the_cases_that_have_all_its_words() {
        let covers = |text| {
            let is_used = false;
            Choice { text, is_used }.covers("stripe", "2x1G/untagged/bbr")
        };
        assert!(covers("stripe") && covers("stripe/bbr") && covers("stripe/bbr/2x1G"));
        assert!(!covers("stripe/tagged") && !covers("stripe/bbr/4x1G") && !covers("str"));
    }
}
