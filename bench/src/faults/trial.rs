//! Four nodes under checked traffic between every pair, and what one fault does to that.

use std::ops::Deref;
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use braid::node::Node;
use braid::snapshot::State;
use braid_lab::{Exchange, Host, Lab, Meter, Stream, Tcp, pause};

use super::script::{Blow, NODES, RAILS, Script, soon};

/// No pair that has a path may wait longer, and no pair may wait so long while health says OK.
pub const LONGEST_STALL: Duration = Duration::from_secs(1);
/// Traffic that has paused for no longer than this is moving.
const MOVING: Duration = Duration::from_millis(50);
/// A fault that still stalls traffic after this time has shown all that it can.
const LONGEST_FAULT: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_millis(10);

struct Flow {
    ends: [usize; 2],
    traffic: Traffic,
}

enum Traffic {
    Stream(Stream),
    Exchange(Exchange),
}

impl Deref for Flow {
    type Target = Meter;

    fn deref(&self) -> &Meter {
        match &self.traffic {
            Traffic::Stream(stream) => stream,
            Traffic::Exchange(exchange) => exchange,
        }
    }
}

impl Flow {
    fn name(&self) -> String {
        format!("n{} to n{}", self.ends[0] + 1, self.ends[1] + 1)
    }
}

/// What a fault may not cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offence {
    Broken,
    Stall,
    CalledOk,
    /// Anything else, such as paths that never return.
    Unrecovered,
}

#[derive(Default)]
pub struct Outcome {
    /// The longest among the pairs that kept a path, if any did.
    pub stall: Option<Duration>,
    /// From the end of the fault until no path was down.
    pub recovery: Option<Duration>,
    /// Whether some path was then degraded. On slow rails it takes up to a minute to prove itself.
    pub leaves_degraded: bool,
    /// How often health was asked about a pair that had been cut off for [`LONGEST_STALL`].
    pub health_checks: usize,
    pub offences: Vec<(Offence, String)>,
}

pub struct Trial {
    flows: Vec<Flow>,
    pub lab: Lab,
}

impl Trial {
    pub fn new(lab: Lab) -> Result<Self> {
        let flows = Vec::new();
        let mut trial = Self { flows, lab };
        trial.connect()?;
        Ok(trial)
    }

    /// Starts what is missing: a stream from each node to the next, and requests between the others.
    fn connect(&mut self) -> Result<()> {
        let ring = (0..NODES).map(|node| ([node, (node + 1) % NODES], true));
        for (ends, is_stream) in ring.chain([([0, 2], false), ([3, 1], false)]) {
            if self.flows.iter().all(|flow| flow.ends != ends) {
                let [from, to] = ends.map(|end| &self.lab.hosts()[end]);
                let rest = Duration::from_millis(2);
                let traffic = match is_stream {
                    true => Traffic::Stream(Stream::start(from, to)?),
                    false => {
                        Traffic::Exchange(Exchange::start_with(from, to, Tcp::default(), 16, rest)?)
                    }
                };
                self.flows.push(Flow { ends, traffic });
            }
        }
        // Past slow start, so that the next fault meets full rails.
        self.flows.iter().try_for_each(|flow| match &flow.traffic {
            Traffic::Stream(it) => it.wait_for_more(500_000_u64.saturating_sub(it.total())),
            Traffic::Exchange(it) => it.wait_for_more(1),
        })
    }

    /// Makes a fault, ends it, and waits until all is as before.
    pub fn undergo(&mut self, script: &Script) -> Outcome {
        let mut outcome = Outcome::default();
        self.flows.iter().for_each(|flow| flow.mark());
        let ended = self.strike(script, &mut outcome).and_then(|()| {
            let start = Instant::now();
            // The next fault would test nothing on a path that is still out of use.
            soon("no path to be down", || {
                let worst = self.lab.nodes().map(worst_path).max();
                outcome.leaves_degraded = worst == Some(State::Degraded);
                worst <= Some(State::Degraded)
            })?;
            outcome.recovery = Some(start.elapsed());
            self.flows.iter().try_for_each(|flow| {
                let before = flow.total();
                soon(&flow.name(), || {
                    flow.total() > before || flow.check().is_err()
                })?;
                flow.check().with_context(|| flow.name())
            })
        });
        let kept = self.flows.iter().filter(|it| script.leaves_a_path(it.ends));
        let worst = kept.max_by_key(|flow| flow.longest_gap());
        outcome.stall = worst.map(|flow| flow.longest_gap());
        if let Some(flow) = worst.filter(|flow| flow.longest_gap() > LONGEST_STALL) {
            let words = format!("{} stalled for {:.2?}", flow.name(), flow.longest_gap());
            outcome.offences.push((Offence::Stall, words));
        }
        if let Err(error) = ended.and_then(|()| self.connect()) {
            let is_broken = self.flows.iter().any(|flow| flow.check().is_err());
            let offence = if is_broken {
                Offence::Broken
            } else {
                Offence::Unrecovered
            };
            outcome.offences.push((offence, format!("{error:#}")));
        }
        outcome
    }

    fn strike(&mut self, script: &Script, outcome: &mut Outcome) -> Result<()> {
        let (Self { lab, flows }, release) = (self, &RwLock::new(()));
        let lab = &*lab;
        thread::scope(|scope| {
            let held = release.write();
            let (in_force, all_in_force) = mpsc::channel::<()>();
            let start = |blow| {
                let in_force = in_force.clone();
                let hold = move || {
                    drop(in_force);
                    drop(release.read());
                };
                scope.spawn(move || Blow::strike(blow, lab, hold))
            };
            let blows: Vec<_> = script.blows.iter().map(start).collect();
            drop(in_force);
            // It returns when each blow is in force, or over.
            let _ = all_in_force.recv();
            let watched = watch(lab, flows, script, outcome);
            if watched.is_ok() {
                flows.retain(|flow| !flow.ends.iter().any(|&end| script.reboots(end)));
            }
            drop(held);
            let ends = blows
                .into_iter()
                .map(|it| it.join().expect("a blow does not panic"));
            ends.fold(watched, Result::and)
        })
    }

    /// Fails on a reset or a wrong byte, and else tells how many bytes the streams have carried.
    pub fn finish(self) -> Result<u64> {
        let finish = |flow: Flow| match flow.traffic {
            Traffic::Stream(stream) => Ok(stream.finish()?.bytes),
            Traffic::Exchange(exchange) => exchange.finish().map(|_| 0),
        };
        self.flows.into_iter().map(finish).sum()
    }
}

/// Returns when the fault has had its time and all traffic moves, so that its end cuts no stall short.
/// A pair without a path is watched until health has been asked about it.
fn watch(lab: &Lab, flows: &[Flow], script: &Script, outcome: &mut Outcome) -> Result<()> {
    let (start, mut asked) = (Instant::now(), vec![false; flows.len()]);
    loop {
        pause(LOOK)?;
        let mut is_settled = true;
        for (flow, asked) in flows.iter().zip(&mut asked) {
            flow.check().with_context(|| flow.name())?;
            if flow.silence() >= LONGEST_STALL && !std::mem::replace(asked, true) {
                outcome.health_checks += 1;
                for node in flow.ends.map(|end| &lab.hosts()[end]) {
                    if let Ok(line) = node.braid("health") {
                        let (pair, name, line) = (flow.name(), node.name(), line.trim());
                        let words = format!("{pair} is cut off, and {name} says {line:?}");
                        outcome.offences.push((Offence::CalledOk, words));
                    }
                }
            }
            is_settled &= flow.silence() < MOVING || *asked && !script.leaves_a_path(flow.ends);
        }
        if is_settled && start.elapsed() >= script.length || start.elapsed() > LONGEST_FAULT {
            return Ok(());
        }
    }
}

/// Asks without starting a process, which would take CPU from the traffic.
fn worst_path(host: &Host) -> State {
    let node = Node {
        interface: "braid0".into(),
        run_dir: host.run_dir(),
        pin_dir: host.pin_dir(),
        state_dir: host.file("state"),
    };
    let peers = braid::control::status(&node, false).map_or(Vec::new(), |status| status.peers);
    let paths = peers.iter().flat_map(|peer| &peer.paths);
    let is_complete = paths.clone().count() == (NODES - 1) * RAILS;
    let worst = paths.map(|path| path.state).max();
    worst.filter(|_| is_complete).unwrap_or(State::Down)
}
