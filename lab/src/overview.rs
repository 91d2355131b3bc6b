//! A lab as people see it and name its parts.

use std::fmt;

use anyhow::{Result, bail};

use crate::cluster::{End, Owner};
use crate::{Cables, Lab};

impl Lab {
    /// The cables that a person means by `NAME` (all those of a host or switch), `NAME:PORT` or
    /// `NAME:NEIGHBOUR`.
    pub(crate) fn find_cables(&self, target: &str) -> Result<Cables<'_>> {
        let cluster = &self.cluster;
        let Some((name, part)) =
            (target.rsplit_once(':')).filter(|_| cluster.find(target).is_err())
        else {
            return cluster.find(target).map(|_| self.cables_of(target));
        };
        let owner = cluster.find(name)?;
        let names = |(cable, side): (usize, usize)| {
            let ends = &cluster.cables[cable].ends;
            [&ends[side].port, cluster.name(ends[1 - side].owner)]
        };
        let ends = cluster.ends_of(owner);
        let cables = self.select(ends.filter(|&end| names(end).contains(&part)));
        if cables.ends.is_empty() {
            let found = cluster.ends_of(owner).map(|end| names(end).join(" to "));
            let found = found.collect::<Vec<_>>().join(", ");
            bail!("{name} has no port or neighbour {part:?} (found {found})");
        }
        Ok(cables)
    }

    fn label(&self, end: &End) -> String {
        format!("{}:{}", self.cluster.name(end.owner), end.port)
    }
}

/// The hosts with their addresses and cables, the switches, and the faults in force.
impl fmt::Display for Lab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = &self.cluster;
        let names = self.hosts().iter().map(|host| host.name().chars().count());
        let width = names.fold("HOST".len(), usize::max);
        writeln!(
            f,
            "{:width$}  {:10}  {:7}  RAILS",
            "HOST", "ADDRESS", "DAEMON"
        )?;
        for host in self.hosts() {
            let rails = cluster.ends_of(Owner::Host(host.index));
            let rails = rails.map(|(cable, side)| {
                let (cable, ends) = (&cluster.cables[cable], &cluster.cables[cable].ends);
                let rate = cable.rate.map_or("unshaped".into(), |r| r.to_string());
                let far = self.label(&ends[1 - side]);
                format!("{} to {far} ({rate})", ends[side].port)
            });
            let rails = rails.collect::<Vec<_>>().join(", ");
            let daemon = match (host.runs_braid(), host.is_running()) {
                (false, _) => "none",
                (true, true) => "running",
                (true, false) => "ended",
            };
            let (name, ip) = (host.name(), host.ip());
            writeln!(f, "{name:width$}  {ip:10}  {daemon:7}  {rails}")?;
        }
        writeln!(f, "\nSwitches: {}", cluster.switches.join(", "))?;
        writeln!(f, "Cables: {}", self.wire())?;
        writeln!(f, "Configs and logs: {}", self.directory().display())?;
        let faults = self.faults.lock().map_err(|_| fmt::Error)?;
        for (cable, faults) in cluster.cables.iter().zip(faults.iter()) {
            for &(side, ref fault) in faults {
                let [near, far] = [side, 1 - side].map(|side| self.label(&cable.ends[side]));
                writeln!(f, "Fault on {near} to {far}: {fault}")?;
            }
        }
        for (switch, fault) in self.switch_faults.lock().map_err(|_| fmt::Error)?.iter() {
            writeln!(f, "Fault on {}: {fault}", cluster.switches[*switch])?;
        }
        Ok(())
    }
}
