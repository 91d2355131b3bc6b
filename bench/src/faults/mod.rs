//! Seeded faults under checked traffic.

mod script;
mod trial;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use anyhow::Result;
use braid_lab::{Cluster, LineChart, Rate, Series, check_interrupts};

use self::script::{Kind, NODES, RAILS, Script};
use self::trial::{LONGEST_STALL, Offence, Outcome, Trial};
use crate::figure::{Figure, Target, milliseconds};
use crate::machine::cpus;
use crate::results::Table;
use crate::runner::{Bench, Benchmark, Case};
use crate::samples::Samples;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "faults",
    about: "100 seeded faults on four nodes, one lab at a time, for exact stalls",
    slow: false,
    run: exact,
};

pub const CAMPAIGN: Benchmark = Benchmark {
    name: "campaign",
    about: "2,000 seeded faults on four nodes, in several labs at once",
    slow: true,
    run: campaign,
};

/// The faults that one lab meets. Paths that keep failing are held down for up to a minute, and a
/// longer life would be spent waiting for them.
const FAULTS_PER_LAB: usize = 20;

/// What came of each fault that was made.
type Outcomes = Vec<(Kind, Outcome)>;

fn exact(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("faults"));
    let found = bench.case("random", |case| {
        let outcomes = inflict(case, Rate::from_mbps(200), case.size(100, 10), 1)?;
        let silenced = stalls(outcomes.iter().filter(|(kind, _)| kind.silences_a_path()));
        if let Some(stalls) = &silenced {
            let usual = Figure::new("stall after a silenced path", stalls, "ms");
            case.report(usual.target(Target::AtMost(20.0)));
            let rare = Figure::new("its 99th percentile", stalls.percentile(99), "ms");
            case.report(rare.target(Target::AtMost(100.0)));
        }
        Ok((outcomes, silenced))
    });
    let Some((outcomes, silenced)) = found else {
        return Ok(());
    };
    by_kind(bench, "faults-by-kind", outcomes, |kind| {
        kind.silences_a_path() || matches!(kind, Kind::Loss | Kind::Kill)
    });
    let Some(stalls) = silenced else {
        return Ok(());
    };
    let points = (0..=100).map(|percent| (stalls.percentile(percent), percent as f64));
    let chart = LineChart {
        title: "The longest stall of any pair, for faults that silence a path".into(),
        x_axis: "milliseconds".into(),
        y_axis: "% of faults with no longer a stall".into(),
        lines: vec![Series::new("Braid", points)],
        events: Vec::new(),
    };
    bench.chart("faults", || chart.to_svg())
}

fn campaign(bench: &mut Bench) -> Result<()> {
    bench.show_in(Table::ByFigure("campaign"));
    let outcomes = bench.case("random", |case| {
        // One lab at 50 Mb/s would take most of two CPUs.
        let (rate, labs) = (Rate::from_mbps(10), 2 * cpus()? as usize);
        inflict(case, rate, case.size(2000, 10), labs)
    });
    by_kind(
        bench,
        "campaign-by-kind",
        outcomes.unwrap_or_default(),
        |_| false,
    );
    Ok(())
}

/// Makes the first `count` faults in so many `labs` at once, unless the user has chosen otherwise.
fn inflict(case: &mut Case, rate: Rate, count: usize, labs: usize) -> Result<Outcomes> {
    let cluster = case.cabled(&Cluster::new(NODES, RAILS).rate(rate));
    let options = case.options();
    let numbers = Vec::from_iter(options.faults.clone().unwrap_or(1..=count));
    let lab_of = |number: &usize| (number - 1) / FAULTS_PER_LAB;
    let batches = Mutex::new(numbers.chunk_by(|a, b| lab_of(a) == lab_of(b)));
    let next_batch = || batches.lock().expect("nothing panics with it").next();
    let work = || -> Result<Vec<Outcomes>> {
        let batches = std::iter::from_fn(next_batch);
        batches
            .map(|batch| one_lab(case, &cluster, batch))
            .collect()
    };
    let outcomes = thread::scope(|scope| {
        let labs = options.labs.map_or(labs, usize::from);
        let workers = Vec::from_iter((0..labs).map(|_| scope.spawn(work)));
        let ends = workers
            .into_iter()
            .map(|it| it.join().expect("a lab does not panic"));
        ends.collect::<Result<Vec<_>>>()
    })?;
    let outcomes: Outcomes = outcomes.into_iter().flatten().flatten().collect();

    let sum = |of: &dyn Fn(&Outcome) -> usize| outcomes.iter().map(|it| of(&it.1)).sum::<usize>();
    let figure = |name, of: &dyn Fn(&Outcome) -> usize| Figure::new(name, sum(of) as f64, "");
    case.report(figure("faults", &|_| 1));
    case.report(figure("pairs cut off for a second", &|it| it.health_checks));
    for (offence, name) in [
        (Offence::Broken, "faults with a reset or a wrong byte"),
        (Offence::Stall, "with a stall over 1 s"),
        (Offence::CalledOk, "with a cut-off pair called OK"),
        (Offence::Unrecovered, "with no full recovery"),
    ] {
        let commits = |it: &Outcome| it.offences.iter().any(|it| it.0 == offence).into();
        case.report(figure(name, &commits).target(Target::AtMost(0.0)));
    }
    Ok(outcomes)
}

/// An offence is told at once, and the remaining faults get a new lab, as they do if a path stays
/// degraded.
fn one_lab(case: &Case, cluster: &Cluster, numbers: &[usize]) -> Result<Outcomes> {
    let (options, mut kept, mut outcomes) = (case.options(), None, Vec::new());
    for number in numbers {
        let mut trial = match kept.take() {
            Some(trial) => trial,
            None => Trial::new(cluster.clone().start(case.braid())?)?,
        };
        let script = Script::new(options.seed, *number);
        let mut outcome = trial.undergo(&script);
        check_interrupts()?;
        if !outcome.offences.is_empty() {
            let name = format!("fault-{}-{number}.txt", options.seed);
            options.write(&name, || Ok(trial.lab.report()))?;
        } else if Some(number) != numbers.last() && !outcome.leaves_degraded {
            kept = Some(trial);
        } else if let Err(error) = trial.finish() {
            outcome
                .offences
                .push((Offence::Broken, format!("{error:#}")));
        }
        for (_, words) in &outcome.offences {
            let replay = format!("--seed {} --faults {number}", options.seed);
            options.say(&format!("    {replay}: {script}: {words}"));
        }
        outcomes.push((script.kind, outcome));
    }
    Ok(outcomes)
}

fn stalls<'a>(outcomes: impl IntoIterator<Item = &'a (Kind, Outcome)>) -> Option<Samples<f64>> {
    let stalls = outcomes.into_iter().filter_map(|(_, it)| it.stall);
    Some(Samples(stalls.map(milliseconds).collect())).filter(|it| !it.0.is_empty())
}

/// Gives each kind a line. Those for which `is_quick` holds may stall for 100 ms only.
fn by_kind(bench: &mut Bench, table: &'static str, outcomes: Outcomes, is_quick: fn(Kind) -> bool) {
    bench.show_in(Table::ByCase(table));
    let mut kinds = BTreeMap::<_, Outcomes>::new();
    (outcomes.into_iter()).for_each(|it| kinds.entry(it.0).or_default().push(it));
    for (kind, outcomes) in kinds {
        bench.case(&format!("random/{}", kind.name()), |case| {
            case.report(Figure::new("faults", outcomes.len() as f64, ""));
            if let Some(stalls) = stalls(&outcomes) {
                let most = if is_quick(kind) {
                    100.0
                } else {
                    milliseconds(LONGEST_STALL)
                };
                case.report(Figure::new("stall", &stalls, "ms"));
                let worst = Figure::new("worst", stalls.percentile(100), "ms");
                case.report(worst.target(Target::AtMost(most)));
            }
            let times = outcomes.iter().filter_map(|(_, it)| it.recovery);
            let times = Samples(times.map(milliseconds).collect());
            if !times.0.is_empty() {
                case.report(Figure::new("no path down after", &times, "ms"));
            }
            Ok(())
        });
    }
}
