//! `braid hosts --measure --split` on nodes of unequal speed.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use braid_lab::{Cluster, Rate};
use serde_json::Value;

use super::quota::Quota;
use super::{compile_for, field, start_site};
use crate::figure::{Figure, Target};
use crate::launcher::{Library, Site};
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "hosts",
    about: "MPI kernels split over nodes that CPU quotas make unequal",
    slow: true,
    run,
};

/// What all nodes together get of their CPU. The rest lets each have its share in every period.
const PERCENT: u32 = 80;

/// One of `bench/programs/kernels.c`.
#[derive(Clone, Copy)]
struct Kernel {
    name: &'static str,
    items: u64,
    steps: u64,
    /// The items of the sample, and its steps.
    sample: (u64, u64),
    /// The bytes that a node sends in a step, in one message.
    step_bytes: u64,
}

const PAIRS: Kernel = Kernel {
    name: "pairs",
    items: 4000,
    steps: 6,
    sample: (2500, 1),
    step_bytes: 0,
};

const RELAX: Kernel = Kernel {
    name: "relax",
    items: 2000,
    steps: 12,
    sample: (100, 24),
    step_bytes: 16_000,
};

/// Its steps are shorter than the pauses in which a quota holds the slow node back.
const BRISK: Kernel = Kernel {
    name: "brisk",
    steps: 60,
    sample: (100, 120),
    ..RELAX
};

fn run(bench: &mut Bench) -> Result<()> {
    for library in Library::BOTH {
        for (kernel, ratio, published) in [(PAIRS, 9, 0.95), (RELAX, 15, 0.93), (BRISK, 15, 0.93)] {
            let name = format!("{}/{}/{ratio}:1", library.name(), kernel.name);
            bench.case(&name, |case| {
                unequal(case, library, kernel, ratio, published)
            });
        }
        bench.case(&format!("{}/slow-link", library.name()), |case| {
            slow_link(case, library)
        });
    }
    Ok(())
}

fn unequal(case: &mut Case, library: Library, kernel: Kernel, ratio: u32, goal: f64) -> Result<()> {
    let percents = [ratio, 1].map(|parts| PERCENT * parts / (ratio + 1));
    let job = Job::new(case, Cluster::new(2, 2), library, kernel, &percents)?;
    job.plan("alone", "--exclude n2")?;
    job.plan("even", "")?;

    let (predicted, [split, alone]) = job.split_beside(case, "alone")?;
    ensure!(
        split.0[0].checksum == alone.0[0].checksum,
        "the split changed the result"
    );
    let [split, alone] = [split, alone].map(|runs| runs.map(|run| run.rate));
    // It takes up to eight times as long for each step.
    let even = job.run("even", kernel.steps / 6)?;
    let even = Samples(vec![even.rate]);

    let gain = f64::from(ratio + 1) / f64::from(ratio);
    let ideal = alone.map(|rate| rate * gain);
    let rate = |name, rate| Figure::new(name, rate, "items/s").beside("the ideal", &ideal);
    case.report(rate("split by speed", &split).target(Target::AtLeast(goal)));
    case.report(rate("split evenly", &even));
    case.report(rate("the fast node alone", &alone));
    job.report_blocks(case)?;
    job.report_prediction(case, &predicted, &split);
    Ok(())
}

/// Three equal nodes. A row takes longer to reach the third than the other two take for a step.
fn slow_link(case: &mut Case, library: Library) -> Result<()> {
    let cluster = Cluster::new(3, 1).port_rate("n3", 1, Rate::from_mbps(1));
    let kernel = Kernel { steps: 24, ..BRISK };
    let job = Job::new(case, cluster, library, kernel, &[PERCENT / 3; 3])?;
    job.plan("all", "")?;
    let (predicted, [chosen, all]) = job.split_beside(case, "all")?;
    let [chosen, all] = [chosen, all].map(|runs| runs.map(|run| run.rate));

    let nodes = job.blocks("split")?.len() as f64;
    case.report(Figure::new("nodes chosen of 3", nodes, "").target(Target::Below(3.0)));
    let rate = Figure::new("on the chosen nodes", &chosen, "items/s");
    case.report(rate.beside("all three", &all).target(Target::Above(1.0)));
    job.report_prediction(case, &predicted, &chosen);
    Ok(())
}

struct Job {
    /// Before the quotas, so that its processes have left them when they are removed.
    site: Site,
    _quotas: Vec<Quota>,
    kernel: Kernel,
}

struct Run {
    /// Items a second, counting each step.
    rate: f64,
    checksum: u64,
}

impl Job {
    fn new(
        case: &Case,
        cluster: Cluster,
        library: Library,
        kernel: Kernel,
        percents: &[u32],
    ) -> Result<Self> {
        let site = start_site(case, cluster, library)?;
        compile_for(&site, "kernels")?;
        let mut quotas = Vec::new();
        for (host, &percent) in site.lab.hosts().iter().zip(percents) {
            let quota = Quota::new(host.name(), percent)?;
            symlink(&quota.0, site.file(&format!("{}.quota", host.ip())))?;
            quotas.push(quota);
        }
        let _quotas = quotas;
        Ok(Self {
            site,
            _quotas,
            kernel,
        })
    }

    /// Writes `NAME.hosts` and `NAME.blocks`.
    fn plan(&self, name: &str, options: &str) -> Result<String> {
        let (format, items) = (self.site.library.name(), self.kernel.items);
        self.site.run(&format!(
            "./braid hosts --format {format} --split {items} --blocks {name}.blocks {options} \
             > {name}.hosts"
        ))
    }

    /// Makes the plan `split`, and returns the predicted seconds.
    fn measure(&self) -> Result<f64> {
        let Kernel {
            name,
            steps,
            step_bytes,
            sample: (items, sample_steps),
            ..
        } = self.kernel;
        let messages = u8::from(step_bytes > 0);
        let step = format!("--steps {steps} --step-bytes {step_bytes} --step-messages {messages}");
        let agent = self.site.file("agent");
        let sample = format!(
            "--measure './kernels {name} {sample_steps} -n {items}' --sample-items {} \
             --repeat 4s --launcher {} --save-speeds speeds",
            items * sample_steps,
            agent.display()
        );
        self.plan("split", &format!("{sample} {step}"))?;
        self.plan("again", &format!("--speeds speeds {step} --json"))?;
        let json: Value = serde_json::from_slice(&fs::read(self.site.file("again.hosts"))?)?;
        json["predicted_seconds"].as_f64().context("no prediction")
    }

    /// In each round measures the nodes, runs the split that follows, and runs the plan `other`.
    /// Returns the predicted seconds, and the runs of both.
    fn split_beside(&self, case: &Case, other: &str) -> Result<(Samples<f64>, [Samples<Run>; 2])> {
        let mut predicted = Samples(Vec::new());
        let runs = case.side_by_side(["split", other], |&plan| {
            if plan == "split" {
                predicted.0.push(self.measure()?);
            }
            self.run(plan, self.kernel.steps)
        })?;
        Ok((predicted, runs))
    }

    fn blocks(&self, plan: &str) -> Result<Vec<f64>> {
        let blocks = fs::read_to_string(self.site.file(&format!("{plan}.blocks")))?;
        Ok(blocks.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    fn run(&self, plan: &str, steps: u64) -> Result<Run> {
        let program = format!("./kernels {} {steps} {plan}.blocks", self.kernel.name);
        let ranks = self.blocks(plan)?.len();
        let printed = self
            .site
            .launch(&format!("{plan}.hosts"), ranks, &program)?
            .finish()?;
        let seconds: f64 = field(&printed, "seconds")?.parse()?;
        Ok(Run {
            rate: (self.kernel.items * steps) as f64 / seconds,
            checksum: field(&printed, "checksum")?.parse()?,
        })
    }

    fn report_blocks(&self, case: &mut Case) -> Result<()> {
        let slow = self.blocks("split")?.get(1).copied().unwrap_or(0.0);
        let block = Figure::new("the slow node's block", slow, "items");
        case.report(block.beside("all", self.kernel.items as f64));
        Ok(())
    }

    /// Errors of opposite signs do not cancel.
    fn report_prediction(&self, case: &mut Case, predicted: &Samples<f64>, rates: &Samples<f64>) {
        let seconds = rates.map(|rate| (self.kernel.items * self.kernel.steps) as f64 / rate);
        case.report(Figure::new("predicted", predicted, "s").beside("measured", &seconds));
        let error =
            |(predicted, measured): (&f64, &f64)| 100.0 * (predicted / measured - 1.0).abs();
        let errors = Samples(predicted.0.iter().zip(&seconds.0).map(error).collect());
        case.report(Figure::new("its error", &errors, "%").target(Target::AtMost(10.0)));
        case.report(Figure::new(
            "in the worst round",
            errors.percentile(100),
            "%",
        ));
    }
}
