//! What differs between an earlier plan and a new one.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Previous;
use crate::output::json::{HostEntry, PortEntry, SwitchEntry};
use crate::output::vlan_list;
use crate::plan::Plan;

/// What an operator must do to get from the previous plan to the new one.
#[derive(Default, Serialize)]
pub struct Changes {
    pub switches: Vec<SwitchChange>,
    /// The routes that are new or have other VLANs, as `[from, to]`.
    pub routes: Vec<[String; 2]>,
    /// The nodes that must load the new plan.
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
pub struct SwitchChange {
    pub switch: String,
    /// `None` for a change to the static MAC entries.
    pub port: Option<String>,
    pub change: String,
}

impl Previous {
    pub(crate) fn changes(&self, plan: &Plan) -> Changes {
        let mut changes = Changes::default();
        for index in 0..plan.cabling.switches().len() {
            self.compare_switch(&plan.switch_entry(index), &mut changes.switches);
        }
        let mut rerouted = BTreeSet::new();
        for route in plan.route_entries(|_| true) {
            let old = self
                .routes
                .get(&route.from)
                .and_then(|routes| routes.get(&route.to));
            if old != Some(&[route.vlans, route.spare_vlans]) {
                rerouted.insert(route.from.clone());
                changes.routes.push([route.from, route.to]);
            }
        }
        if plan.settings.assignment.is_none() {
            let hosts = Vec::from_iter((0..plan.cabling.hosts().len()).map(|h| plan.host_entry(h)));
            // Every node lists every host's ports, and numbers the hosts to choose fixed VLANs.
            let peers_changed = !(hosts.iter().map(HostEntry::attachment))
                .eq(self.hosts.iter().map(HostEntry::attachment));
            let must_load = |(index, host): &(usize, HostEntry)| {
                peers_changed
                    || *host != self.hosts[*index]
                    || host
                        .ports
                        .iter()
                        .any(|port| rerouted.contains(&port.switch))
            };
            let hosts = hosts.into_iter().enumerate().filter(must_load);
            changes.nodes = hosts.map(|(_, host)| host.name).collect();
        }
        changes
    }

    fn compare_switch(&self, new: &SwitchEntry, changes: &mut Vec<SwitchChange>) {
        let mut note = |port: Option<&String>, change: String| {
            let (switch, port) = (new.name.clone(), port.cloned());
            changes.extend((!change.is_empty()).then_some(SwitchChange {
                switch,
                port,
                change,
            }));
        };
        let idle = PortEntry::default();
        for port in &new.ports {
            let old = self.port(&new.name, &port.name).unwrap_or(&idle);
            note(Some(&port.name), port_change(old, port));
        }
        let old = self.switches.get(&new.name);
        for port in old.iter().flat_map(|old| &old.ports) {
            if new.ports.iter().all(|new| new.name != port.name) {
                note(Some(&port.name), port_change(port, &idle));
            }
        }
        let old: BTreeSet<_> = old.iter().flat_map(|old| &old.static_macs).collect();
        let new: BTreeSet<_> = new.static_macs.iter().collect();
        if old != new {
            let (added, removed) = (new.difference(&old).count(), old.difference(&new).count());
            note(
                None,
                format!("add {added} static MAC entries, remove {removed}"),
            );
        }
    }
}

/// Empty if nothing changes.
fn port_change(old: &PortEntry, new: &PortEntry) -> String {
    let mut steps = Vec::new();
    for (step, these, not_those) in [
        ("remove tagged", &old.tagged, &new.tagged),
        ("remove untagged", &old.untagged, &new.untagged),
        ("add tagged", &new.tagged, &old.tagged),
        ("add untagged", &new.untagged, &old.untagged),
    ] {
        let vlans: Vec<_> = these
            .iter()
            .copied()
            .filter(|vlan| !not_those.contains(vlan))
            .collect();
        if !vlans.is_empty() {
            steps.push(format!("{step} {}", vlan_list(&vlans)));
        }
    }
    if old.pvid != new.pvid {
        steps.push(new.pvid.map_or("remove the PVID".to_owned(), |pvid| {
            format!("set PVID {pvid}")
        }));
    }
    steps.join("; ")
}
