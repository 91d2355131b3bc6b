//! What each numbered fault of a seed is, and how it is made.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braid_lab::{Cables, Fault, Lab, pause, wait_until};
use fastrand::Rng;

pub const NODES: usize = 4;
pub const RAILS: usize = 2;
/// Longer than TCP's usual timeout.
const SHORT: Duration = Duration::from_millis(300);
/// Long enough for the daemons' verdicts, and for a stream that limps at first to freeze.
const LONG: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cut,
    OneWay,
    Flaps,
    Loss,
    Hang,
    DropIp,
    Loop,
    Kill,
    Pins,
    Reboot,
    Two,
}

impl Kind {
    /// Those of cables and switches come first, and the combination last.
    const ALL: [Self; 11] = {
        use Kind::*;
        [
            Cut, OneWay, Flaps, Loss, Hang, DropIp, Loop, Kill, Pins, Reboot, Two,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::OneWay => "one-way-drop",
            Self::Flaps => "flaps",
            Self::Loss => "loss",
            Self::Hang => "hung-rail",
            Self::DropIp => "dropped-ip",
            Self::Loop => "loop",
            Self::Kill => "killed-daemon",
            Self::Pins => "removed-pins",
            Self::Reboot => "reboot",
            Self::Two => "two-at-once",
        }
    }

    /// Whether it silences probes, so that the kernel alone gets round it.
    pub fn silences_a_path(self) -> bool {
        matches!(self, Self::Cut | Self::OneWay | Self::Flaps)
    }

    /// One of the kinds before this one.
    fn draw_before(self, random: &mut Rng) -> Self {
        Self::ALL[random.usize(..self as usize)]
    }
}

/// One thing that goes wrong. Nodes and rails are numbered from 0.
#[derive(Debug, PartialEq)]
pub struct Blow {
    node: usize,
    rail: usize,
    action: Action,
}

#[derive(Debug, PartialEq)]
enum Action {
    OnCable(Fault),
    /// On the rail's switch.
    OnSwitch(Fault),
    /// Each fault, with its length and the pause after it.
    Flaps(Vec<(Fault, [Duration; 2])>),
    Kill,
    RemovePins,
    Reboot,
}

#[derive(Debug, PartialEq)]
pub struct Script {
    pub kind: Kind,
    pub blows: Vec<Blow>,
    /// The least time for which it lasts.
    pub length: Duration,
}

impl Script {
    /// It depends on no earlier fault, so that any one can be made again.
    pub fn new(seed: u64, number: usize) -> Self {
        let random = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number as u64).fork();
        let kind = Kind::ALL[random.usize(..Kind::ALL.len())];
        let kinds = match kind {
            Kind::Two => vec![kind.draw_before(random), Kind::Kill.draw_before(random)],
            _ => vec![kind],
        };
        Self {
            kind,
            blows: kinds.into_iter().map(|it| Blow::new(it, random)).collect(),
            length: if random.u8(..5) == 0 { LONG } else { SHORT },
        }
    }

    /// Whether some rail still joins two nodes, in both directions.
    pub fn leaves_a_path(&self, ends: [usize; 2]) -> bool {
        let works =
            |rail| !(self.blows.iter()).any(|it| ends.iter().any(|&end| it.breaks(end, rail)));
        (0..RAILS).any(works)
    }

    pub fn reboots(&self, node: usize) -> bool {
        (self.blows.iter()).any(|blow| blow.action == Action::Reboot && blow.node == node)
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blows = Vec::from_iter(self.blows.iter().map(Blow::to_string));
        write!(f, "{}, for {:?}", blows.join(" and "), self.length)
    }
}

impl Blow {
    fn new(kind: Kind, random: &mut Rng) -> Self {
        let mut either = |a, b| if random.bool() { a } else { b };
        let action = match kind {
            Kind::Cut => Action::OnCable(Fault::Cut),
            Kind::OneWay => Action::OnCable(either(Fault::DropInbound, Fault::DropOutbound)),
            Kind::Flaps => {
                let faults = [(); 3].map(|()| either(Fault::Cut, Fault::CarrierLoss));
                let mut time = |()| Duration::from_millis(random.u64(5..100));
                Action::Flaps(faults.map(|fault| (fault, [(); 2].map(&mut time))).into())
            }
            Kind::Loss => Action::OnCable(Fault::Loss(random.u8(1..=5).into())),
            Kind::Hang => Action::OnCable(Fault::Hang),
            Kind::DropIp if random.bool() => Action::OnCable(Fault::DropIp),
            Kind::DropIp => Action::OnSwitch(Fault::DropIp),
            Kind::Loop => Action::OnSwitch(Fault::Loop),
            Kind::Kill => Action::Kill,
            Kind::Pins => Action::RemovePins,
            Kind::Reboot => Action::Reboot,
            Kind::Two => unreachable!("it is two blows"),
        };
        Self {
            node: random.usize(..NODES),
            rail: random.usize(..RAILS),
            action,
        }
    }

    fn breaks(&self, node: usize, rail: usize) -> bool {
        match self.action {
            Action::OnCable(Fault::Loss(_)) | Action::Kill | Action::RemovePins => false,
            Action::OnCable(_) | Action::Flaps(_) => (self.node, self.rail) == (node, rail),
            Action::OnSwitch(_) => self.rail == rail,
            Action::Reboot => self.node == node,
        }
    }

    /// Makes the fault, calls `hold` once it is in force, and ends it. Flaps and a dead daemon keep
    /// their own time.
    pub fn strike(&self, lab: &Lab, hold: impl FnOnce()) -> Result<()> {
        let node = &lab.hosts()[self.node];
        let cable = lab.rail(node.name(), self.rail + 1);
        let hold = || {
            hold();
            Ok(())
        };
        match &self.action {
            Action::OnCable(fault) => during(&cable, fault, hold),
            Action::OnSwitch(fault) => during(&lab.cables_of(&self.switch()), fault, hold),
            Action::Flaps(flaps) => flaps.iter().try_for_each(|(fault, [down, up])| {
                during(&cable, fault, || pause(*down))?;
                pause(*up)
            }),
            Action::Kill => {
                node.kill()?;
                pause(SHORT)?;
                node.start()
            }
            Action::RemovePins => {
                let pins = node.pins()?;
                // The daemon may fill the directory again before it is empty.
                node.enter(|| Ok(_ = std::fs::remove_dir_all(node.pin_dir())))?;
                hold()?;
                soon("the pins to return", || {
                    node.pins().is_ok_and(|it| it == pins)
                })
            }
            Action::Reboot => {
                let power_cut = || {
                    node.kill()?;
                    hold()?;
                    node.forget_boot()
                };
                during(&lab.cables_of(node.name()), &Fault::CarrierLoss, power_cut)?;
                node.start()
            }
        }
    }

    fn switch(&self) -> String {
        format!("sw{}", self.rail + 1)
    }
}

/// Waits for what is to follow a fault. The lab's own patience would make a bad run very long.
pub fn soon(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(15);
    let start = Instant::now();
    wait_until(what, || {
        ensure!(
            start.elapsed() < PATIENCE,
            "waited {PATIENCE:?} in vain for {what}"
        );
        Ok(holds())
    })
}

fn during(cables: &Cables, fault: &Fault, wait: impl FnOnce() -> Result<()>) -> Result<()> {
    cables.fault(fault.clone())?;
    wait()?;
    cables.clear(fault.clone())
}

impl fmt::Display for Blow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, rail) = (self.node + 1, self.rail + 1);
        match &self.action {
            Action::OnCable(fault) => write!(f, "n{node}:eth{rail} {fault}"),
            Action::OnSwitch(fault) => write!(f, "{} {fault}", self.switch()),
            Action::Flaps(flaps) => write!(f, "n{node}:eth{rail} flaps {flaps:?}"),
            Action::Kill => write!(f, "the daemon of n{node} is killed"),
            Action::RemovePins => write!(f, "the pins of n{node} are removed"),
            Action::Reboot => write!(f, "n{node} reboots"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_and_a_number_name_a_fault_and_every_kind_has_its_turn() {
        assert_eq!(Script::new(1, 1234), Script::new(1, 1234));
        assert!((1..100).any(|number| Script::new(1, number) != Script::new(2, number)));
        for kind in Kind::ALL {
            let scripts = (1..=2000).map(|number| Script::new(1, number));
            let count = scripts.filter(|script| script.kind == kind).count();
            assert!((140..230).contains(&count), "{count} of {kind:?}");
        }
    }

    #[test]
    fn only_a_reboot_or_two_faults_leave_a_pair_without_a_path() {
        let scripts = (1..=2000).map(|number| Script::new(1, number));
        let parting = scripts.filter(|script| !script.leaves_a_path([0, 1]));
        let kinds = std::collections::BTreeSet::from_iter(parting.map(|script| script.kind));
        assert_eq!(kinds, [Kind::Reboot, Kind::Two].into());
    }
}
