//! The analysis as a table, with notes on all that an operator might not expect.

use std::fmt::{self, Display, Formatter};

use braid_maps::Rate;

use super::some_of;
use crate::analysis::{Comparison, FRAME_BYTES, Latency, SWITCH_DELAY_US, Saturation};
use crate::cabling::{Cable, Device, Plug};
use crate::graph::ASSUMED_SPEED;
use crate::host_tagged::MAX_VLANS;
use crate::plan::{Assignment, Plan};
use crate::previous::Changes;

impl Plan {
    /// What `braid plan` prints.
    pub fn report(&self) -> impl Display {
        fmt::from_fn(|f| {
            self.write_figures(f)?;
            self.write_predictions(f)?;
            if !self.metrics.deadlock_free {
                writeln!(
                    f,
                    "\nUnder PAUSE or PFC these cables can wait for each other for ever"
                )?;
                writeln!(
                    f,
                    "(--lossless avoids it; without flow control it does not matter):"
                )?;
                for cable in &self.metrics.dependency_cycle {
                    writeln!(f, "  {cable}")?;
                }
            }
            for (index, note) in self.notes().iter().enumerate() {
                writeln!(f, "{}Note: {note}", if index == 0 { "\n" } else { "" })?;
            }
            self.changes
                .as_ref()
                .map_or(Ok(()), |changes| write_changes(f, changes))
        })
    }

    pub(super) fn title(&self) -> String {
        let mode = match self.settings.assignment {
            None => "host-tagged",
            Some(Assignment::Simple) => "switch-tagged, simple assignment",
            Some(Assignment::Reuse) => "switch-tagged, ids reused",
        };
        let lossless = if self.settings.lossless {
            ", lossless"
        } else {
            ""
        };
        format!("{mode}{lossless}")
    }

    fn write_figures(&self, f: &mut Formatter) -> fmt::Result {
        let m = &self.metrics;
        let bound = if m.bisection_exact {
            ""
        } else {
            " (an upper bound)"
        };
        let learned = if self.settings.assignment.is_none() {
            "learned"
        } else {
            "static"
        };
        let single_points = &m.single_points_of_failure;
        let rows: [(&str, &dyn Display); 14] = [
            ("mode", &self.title()),
            ("hosts", &m.hosts),
            ("switches", &m.switches),
            ("separate fabrics", &m.fabrics),
            ("degree", &m.degree),
            ("diameter", &m.diameter),
            ("bisection links", &format!("{}{bound}", m.bisection_links)),
            (
                "mean hops",
                &format!("{:.3} (shortest {:.3})", m.mean_hops, m.mean_shortest_hops),
            ),
            (
                "VLANs",
                &format!("{} (from {})", m.vlans, self.settings.vlan_range),
            ),
            (
                "VLANs per switch",
                &format!("at most {}", m.max_vlans_per_switch),
            ),
            (
                "MAC entries per switch",
                &format!("at most {}, {learned}", m.max_mac_entries_per_switch),
            ),
            (
                "single points of failure",
                &some_of(single_points.parts.names()),
            ),
            ("hosts with one cable", &single_points.single_homed_hosts),
            ("deadlock-free", &if m.deadlock_free { "yes" } else { "no" }),
        ];
        rows.iter()
            .try_for_each(|(name, value)| writeln!(f, "{name:<26}{value}"))
    }

    fn write_predictions(&self, f: &mut Formatter) -> fmt::Result {
        let row = |f: &mut Formatter, name: &str, cells: Comparison<String>| {
            let Comparison {
                plan,
                spanning_tree,
                flat_switch,
            } = cells;
            writeln!(
                f,
                "{name:<26}{plan:>18}{spanning_tree:>18}{flat_switch:>18}"
            )
        };
        let heads = Comparison {
            plan: "this plan",
            spanning_tree: "spanning tree",
            flat_switch: "flat switch",
        };
        writeln!(f)?;
        row(f, "", heads.map(ToString::to_string))?;
        writeln!(f, "Saturation throughput in bit/s, per host (all hosts)")?;
        for (pattern, figures) in &self.metrics.throughput {
            let cell = |figure: &Option<Saturation>| match figure {
                Some(Saturation { per_host, total }) => {
                    format!("{} ({})", rounded(*per_host), rounded(*total))
                }
                None => "no traffic".to_owned(),
            };
            row(f, &format!("  {}", pattern.name()), figures.map(cell))?;
        }
        writeln!(
            f,
            "Zero-load latency in µs, mean (worst), for {FRAME_BYTES} bytes and {SWITCH_DELAY_US} \
             µs a switch"
        )?;
        for (switching, figures) in self.metrics.latency.iter().rev() {
            let cell = |figure: &Latency| format!("{:.1} ({:.1})", figure.mean_us, figure.max_us);
            row(
                f,
                &format!("  {}", switching.replace('_', "-")),
                figures.map(cell),
            )?;
        }
        Ok(())
    }

    /// Where the plan falls short, and what it leaves out or assumes.
    pub(super) fn notes(&self) -> Vec<String> {
        let (m, settings) = (&self.metrics, self.settings);
        let budget = settings.vlan_range.ids().len();
        let cause = match settings.assignment {
            Some(Assignment::Reuse) => "so that broadcasts die out".to_owned(),
            _ if m.vlans >= budget => {
                format!("since --vlans {} has too few ids", settings.vlan_range)
            }
            _ if settings.lossless => "so that routes cannot deadlock".to_owned(),
            None if m.vlans >= MAX_VLANS => {
                format!("since a rail carries at most {MAX_VLANS} VLANs")
            }
            _ => "since more VLANs did not help".to_owned(),
        };
        let mut notes = Vec::new();
        if m.longer_routes > 0 {
            notes.push(format!(
                "{} routes are longer than the shortest, {cause}. The mean is {:.4} times the \
                 shortest.",
                m.longer_routes, m.stretch
            ));
        }
        if m.without_spare.names().next().is_some() {
            let names = some_of(m.without_spare.names());
            notes.push(format!(
                "Some routes have no spare around these, {cause}: {names}."
            ));
        }
        if m.vlans >= budget && !m.idle_cables.is_empty() {
            notes
                .push("All ids are taken. A wider --vlans may put idle cables to work.".to_owned());
        }
        if settings.assignment.is_some() {
            notes.push(
                "Switch-tagged routes have no spares. After a failure, plan again.".to_owned(),
            );
        }
        if m.max_broadcast_copies > 1 {
            notes.push(format!(
                "A broadcast dies out, but may reach a host {} times, its sender included.",
                m.max_broadcast_copies
            ));
        }
        self.note_omissions(&mut notes);
        notes
    }

    fn note_omissions(&self, notes: &mut Vec<String>) {
        let cabling = &self.cabling;
        let cables = |test: &dyn Fn(&Cable) -> bool| -> Vec<String> {
            let matching = cabling
                .cables()
                .iter()
                .enumerate()
                .filter(|(_, cable)| test(cable));
            matching
                .map(|(index, _)| cabling.cable_label(Plug::new(index, 0)))
                .collect()
        };
        let stranded = cabling
            .switches()
            .iter()
            .zip(&self.places)
            .filter(|(_, place)| place.is_none());
        let between_hosts = |cable: &Cable| {
            cable
                .ends
                .iter()
                .all(|end| matches!(end.device, Device::Host(_)))
        };
        let loopback =
            |cable: &Cable| cable.ends[0].device == cable.ends[1].device && !between_hosts(cable);
        for (what, names) in [
            ("Ignored devices", &cabling.ignored),
            (
                "Switches that no host reaches",
                &stranded.map(|(name, _)| name.clone()).collect(),
            ),
            (
                "Cables between switches that carry no VLAN",
                &self.metrics.idle_cables,
            ),
            ("Loopback cables, which carry no VLAN", &cables(&loopback)),
            (
                "Cables between hosts, which are not planned",
                &cables(&between_hosts),
            ),
        ] {
            if !names.is_empty() {
                notes.push(format!("{what}: {}.", some_of(names.iter())));
            }
        }
        if cabling.cables().iter().any(|cable| cable.speed.is_none()) {
            notes.push(format!("Cables without a speed count as {ASSUMED_SPEED}."));
        }
        if cabling
            .cables()
            .iter()
            .flat_map(|cable| &cable.ends)
            .any(|end| !end.port_in_file)
        {
            notes.push(
                "Ports without a name are numbered swp1 or eth1 onwards, in the file's order."
                    .to_owned(),
            );
        }
    }
}

fn write_changes(f: &mut Formatter, changes: &Changes) -> fmt::Result {
    if changes.switches.is_empty() && changes.routes.is_empty() && changes.nodes.is_empty() {
        return writeln!(f, "\nNothing changes from the previous plan.");
    }
    writeln!(f, "\nChanges from the previous plan:")?;
    for change in &changes.switches {
        let port = change
            .port
            .as_ref()
            .map_or(String::new(), |port| format!(":{port}"));
        writeln!(f, "  {}{port}: {}", change.switch, change.change)?;
    }
    writeln!(
        f,
        "  routes that are new or changed: {}",
        changes.routes.len()
    )?;
    writeln!(
        f,
        "  nodes that must load the new plan: {}",
        some_of(changes.nodes.iter())
    )
}

/// To three digits.
fn rounded(rate: Rate) -> Rate {
    let unit = 10u64.pow(rate.bps().checked_ilog10().unwrap_or(0).saturating_sub(2));
    Rate::from_bps((rate.bps() + unit / 2) / unit * unit)
}
