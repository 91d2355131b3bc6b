//! The kernel programs' settings, from the daemon's state.

use std::time::Duration;

use braid_maps::{LAYOUT_VERSION, Mode, Rule, Settings};
use bytemuck::Zeroable;

use super::machine::Machine;
use crate::config::{self, Config};
use crate::health::{Moment, Network};

/// How long our verdicts outlive the next reconciliation, if that never comes.
const LEASE: Duration = Duration::from_secs(2);

/// All but the lanes for broadcasts, which come with the network's actions.
pub fn of(
    network: &Network,
    machine: &Machine,
    config: &Config,
    next_reconcile: Moment,
) -> Settings {
    let local = network.local();
    let mut settings = Settings {
        layout_version: LAYOUT_VERSION,
        ifindex: machine.interface().link.index,
        mac: local.codec.mac,
        mtu: local.mtu,
        cluster: local.codec.cluster,
        epoch: local.codec.epoch,
        lease_ns: (next_reconcile + LEASE).ns,
        probe_interval_us: network.periods().active.as_micros() as u32,
        hints: u8::from(config.hints) * (Settings::HIDE_GAPS | Settings::REFUSE_COPIES),
        wants: (u16::from(machine.interface().link.promiscuous) * Settings::ANY_MAC)
            | (u16::from(machine.takes_any_frame()) * Settings::ANY_VLAN),
        alarms: (network.periods().active > local.probe_interval).into(),
        storms: network.storms(),
        ..Settings::zeroed()
    };
    settings.key_count = fill(&mut settings.keys, local.codec.keys.iter().copied());
    settings.rule_count = fill(&mut settings.rules, config.rules.iter().flat_map(entries));
    for rail in machine.rails().iter() {
        settings.rails[usize::from(rail.number())] = rail.entry();
    }
    settings
}

/// Returns how many items it has placed.
pub fn fill<T>(table: &mut [T], items: impl Iterator<Item = T>) -> u8 {
    let mut placed = 0;
    for (place, item) in table.iter_mut().zip(items) {
        *place = item;
        placed += 1;
    }
    placed
}

/// One entry for each range of ports.
fn entries(rule: &config::Rule) -> impl Iterator<Item = Rule> {
    let every_port = rule.ports.is_empty().then_some(0..=u16::MAX);
    rule.ports
        .iter()
        .cloned()
        .chain(every_port)
        .map(|ports| Rule {
            max_size: rule.max_size.unwrap_or(u32::MAX),
            first_port: *ports.start(),
            last_port: *ports.end(),
            protocol: rule.protocol.map_or(Rule::ANY, u16::from),
            dscp: rule.dscp.map_or(Rule::ANY, u16::from),
            mode: match rule.mode {
                config::Mode::Stripe => Mode::Stripe,
                config::Mode::Flow => Mode::Flow,
                config::Mode::Protect => Mode::Protect,
            } as u32,
        })
}
