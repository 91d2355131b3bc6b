//! Joins the surveyor and LLDP to the rest of the daemon.

use braid_diagnosis::{NodeState, misplacement};

use super::{Daemon, status};
use crate::health::{Local, LocalRail, Moment};
use crate::report::verdict::{Verdict, works};
use crate::snapshot::Snapshot;

impl Daemon {
    pub(super) fn survey(&mut self, now: Moment) {
        let frames = self.surveyor.tick(now, &self.network);
        let local = self.network.local();
        self.machine.rails().send(&local.codec, &frames);
        if self.surveyor.has_examined() {
            let verdict = status::snapshot(self, false).map(|snapshot| Verdict::of(&snapshot));
            let state = verdict.map_or(NodeState::Degraded, |verdict| verdict.state());
            let neighbour = |rail: &LocalRail| {
                let number = rail.info.number;
                Some((number, self.lldp.of(number)?.neighbour.clone()))
            };
            let neighbours = local.rails.iter().filter_map(neighbour).collect();
            (self.surveyor).conclude(now, &self.network, state, neighbours);
        }
    }

    /// Adds what LLDP tells: each rail's switch and port, a rail that is not where the plan puts
    /// it, and a switch that all working paths to a peer start at.
    pub(super) fn add_lldp(&self, snapshot: &mut Snapshot) {
        let Local { name, plan, .. } = self.network.local();
        let mut heard = Vec::new();
        for (rail, shown) in self.machine.rails().iter().zip(&mut snapshot.rails) {
            let Some(announcement) = self.lldp.of(rail.number()) else {
                continue;
            };
            let (neighbour, device) = (&announcement.neighbour, &shown.device);
            let place = plan.as_ref().zip(rail.setup().port);
            let planned = place.and_then(|(plan, port)| misplacement(plan, name, port, neighbour));
            snapshot.warnings.extend(planned.map(|planned| {
                let (switch, port) = (&neighbour.switch, &neighbour.port);
                format!("rail {device} is plugged into {switch}:{port}, but the plan has it in {planned}")
            }));
            heard.push((device.clone(), announcement));
            shown.switch = Some(neighbour.switch.clone());
            shown.switch_port = Some(neighbour.port.clone());
        }
        for peer in snapshot
            .peers
            .iter_mut()
            .filter(|it| it.shared_part.is_none())
        {
            let working = peer.paths.iter().filter(|path| works(path.state));
            let mut switches = working.map(|path| heard.iter().find(|it| it.0 == path.rail));
            if let Some(Some((_, first))) = switches.next()
                && switches.all(|next| next.is_some_and(|it| it.1.chassis == first.chassis))
            {
                peer.shared_part = Some(format!("switch {}", first.neighbour.switch));
            }
        }
    }
}
