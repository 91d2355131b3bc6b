//! Choosing benchmarks and cases, and running them.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use braid_lab::{Cluster, Wire, catch_interrupts, check_interrupts};

use crate::field::Rival;
use crate::figure::Figure;
use crate::machine::Machine;
use crate::options::Options;
use crate::results::{Outcome, Results, Table};
use crate::samples::Samples;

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

/// A run of benchmarks, as the one whose turn it is sees it.
pub struct Bench<'a> {
    options: &'a Options,
    benchmark: &'static str,
    table: Table,
    choices: Vec<Choice<'a>>,
    outcomes: Vec<Outcome>,
}

impl Bench<'_> {
    /// Says where the cases that follow are shown. At first that is a table named after the
    /// benchmark, with a line for each case.
    pub fn show_in(&mut self, table: Table) {
        self.table = table;
    }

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
        let mut case = Case {
            options,
            usual_rounds: 3,
            wire: OnceLock::new(),
            figures: Vec::new(),
        };
        let start = Instant::now();
        let result = work(&mut case);
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(error) = &error {
            options.say(&format!("    FAILED: {error}"));
        }
        self.outcomes.push(Outcome {
            name,
            cables: case.wire.get().map(Wire::to_string),
            seconds: start.elapsed().as_secs_f64(),
            figures: case.figures,
            error,
            table: self.table,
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
    usual_rounds: u16,
    wire: OnceLock<Wire>,
    figures: Vec<Figure>,
}

impl<'a> Case<'a> {
    pub fn options(&self) -> &'a Options {
        self.options
    }

    /// The binary to measure.
    pub fn braid(&self) -> &Path {
        &self.options.braid
    }

    /// The binary of the last release.
    pub fn release(&self) -> Result<&Path> {
        let release = self.options.release.as_deref();
        release.context("the release is not built: see --release, or leave it out with --beside")
    }

    pub fn includes(&self, rival: Rival) -> bool {
        let Options { alone, beside, .. } = self.options;
        !alone && beside.as_ref().is_none_or(|chosen| chosen.contains(&rival))
    }

    /// A cluster with the cables that the user asks for. Those of the first stand beside the figures.
    pub fn cabled(&self, cluster: &Cluster) -> Cluster {
        let mut cluster = cluster.clone();
        if self.options.frames {
            cluster = cluster.real_frames();
        }
        if let Some(bytes) = self.options.bucket {
            cluster = cluster.bucket(bytes);
        }
        if self.wire.set(cluster.wire()).is_ok() {
            self.options.say(&format!("    cables: {}", cluster.wire()));
        }
        cluster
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
        self.options
            .rounds
            .unwrap_or(self.size(self.usual_rounds, 1))
            .into()
    }

    /// Lowers the default number of rounds, for a case whose rounds are long.
    pub fn usually_take(&mut self, rounds: u16) {
        self.usual_rounds = rounds;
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

fn choices<'a>(
    benchmarks: &[Benchmark],
    core: &[&'a str],
    options: &'a Options,
) -> Result<Vec<Choice<'a>>> {
    let mut texts = Vec::new();
    for name in &options.names {
        match name.as_str() {
            "core" => texts.extend(core),
            name => texts.push(name),
        }
    }
    if texts.is_empty() {
        let usual = benchmarks.iter().filter(|it| options.list || !it.slow);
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

/// `core` holds the choices for which that word stands.
pub fn run(benchmarks: &[Benchmark], core: &[&str], options: &Options) -> Result<()> {
    let mut bench = Bench {
        options,
        benchmark: "",
        table: Table::ByCase(""),
        choices: choices(benchmarks, core, options)?,
        outcomes: Vec::new(),
    };
    catch_interrupts()?;
    let machine = Machine::describe()?;
    options.say(&machine.to_string());
    for benchmark in benchmarks {
        let Benchmark { name, about, .. } = *benchmark;
        if bench.choices.iter().any(|it| it.benchmark() == name) {
            options.say(&format!("\n{name}: {about}"));
            (bench.benchmark, bench.table) = (name, Table::ByCase(name));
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
