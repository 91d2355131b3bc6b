//! The keys of the config file, their defaults, and the checks that involve more than one value.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use braid_maps::{Rate, VlanId, limits};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::file::Mistake;
use super::values::{self, Parsed};
use super::{Config, Mode, Nic, Pair, Probe, RailConfig, Routing, Rule, Xdp};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

type Key<T> = Option<Spanned<T>>;
type Checked<T> = Result<T, Mistake>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    name: Key<String>,
    cluster: Key<String>,
    addresses: Vec<Spanned<String>>,
    gateway: Key<Value>,
    mac: Key<String>,
    mtu: Key<Value>,
    key_file: Key<String>,
    plan: Key<String>,
    routing: Routing,
    xdp: Xdp,
    hints: Option<bool>,
    max_peers: Key<Value>,
    rto_min: Key<String>,
    rail: Vec<Spanned<RailTable>>,
    probe: ProbeTable,
    rule: Vec<Spanned<RuleTable>>,
    pair: Vec<PairTable>,
    metrics: MetricsTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[rail]] table")]
struct RailTable {
    device: Key<String>,
    mac: Key<String>,
    pci: Key<String>,
    vlans: Vec<Spanned<Value>>,
    untagged: Key<bool>,
    speed: Option<Rate>,
    port: Key<String>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a [probe] table"
)]
struct ProbeTable {
    interval: Key<String>,
    forget_after: Key<String>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a [[rule]] table"
)]
struct RuleTable {
    protocol: Key<Value>,
    #[serde(default)]
    ports: Vec<Spanned<Value>>,
    dscp: Key<Value>,
    max_size: Key<Value>,
    mode: Mode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[pair]] table")]
struct PairTable {
    peer: Spanned<String>,
    vlan: Spanned<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [metrics] table")]
struct MetricsTable {
    listen: Key<String>,
}

pub fn parse(text: &str, dir: &Path, host_name: String) -> Checked<Config> {
    let file: File = toml::from_str(text)?;
    let path = |text: &String| -> Parsed<PathBuf> {
        match text.trim() {
            "" => Err("expected the path of a file".into()),
            name => Ok(dir.join(name)),
        }
    };
    let duration =
        |key: &Key<String>, allowed| optional(key, |text| values::duration(text, allowed));
    let rails = rails(&file.rail)?;
    let usual_interval = 5 * MILLISECOND;
    let interval =
        duration(&file.probe.interval, MILLISECOND..=10 * SECOND)?.unwrap_or(usual_interval);
    // TCP gains nothing by trying again before the probes can have moved it to another path.
    let usual_rto_min = if interval > usual_interval {
        (2 * interval).min(200 * MILLISECOND)
    } else {
        // Two ticks of most kernels, which round up. One would be within a peer's delay of ACKs.
        8 * MILLISECOND
    };
    let addresses = addresses(&file.addresses)?;
    Ok(Config {
        name: optional(&file.name, |text| values::name(text))?.unwrap_or(host_name),
        cluster: optional(&file.cluster, |text| values::cluster(text))?.unwrap_or_default(),
        gateways: gateways(&file.gateway, &addresses)?,
        addresses,
        mac: optional(&file.mac, |text| values::interface_mac(text))?,
        mtu: optional(&file.mtu, |mtu| {
            values::number(mtu, limits::MIN_MTU..=limits::MAX_MTU)
        })?,
        key_file: optional(&file.key_file, path)?,
        plan: optional(&file.plan, path)?,
        routing: file.routing,
        xdp: file.xdp,
        hints: file.hints.unwrap_or(true),
        max_peers: optional(&file.max_peers, |count| {
            values::number(count, 1..=limits::PEERS)
        })?
        .unwrap_or(2048),
        rto_min: duration(&file.rto_min, MILLISECOND..=SECOND)?.unwrap_or(usual_rto_min),
        probe: Probe {
            interval,
            forget_after: duration(
                &file.probe.forget_after,
                SECOND..=Duration::from_hours(30 * 24),
            )?
            .unwrap_or(Duration::from_mins(10)),
        },
        rules: rules(&file.rule)?,
        pairs: pairs(&file.pair, &rails, file.plan.is_some())?,
        rails,
        metrics_listen: optional(&file.metrics.listen, |text| values::listen(text))?,
    })
}

fn read<T, U>(key: &Spanned<T>, parse: impl FnOnce(&T) -> Parsed<U>) -> Checked<U> {
    parse(key.get_ref()).map_err(|cause| Mistake::at(key.span(), cause))
}

fn optional<T, U>(key: &Key<T>, parse: impl FnOnce(&T) -> Parsed<U>) -> Checked<Option<U>> {
    key.as_ref().map(|key| read(key, parse)).transpose()
}

/// Blames `key` unless the condition holds.
macro_rules! require {
    ($key:expr, $condition:expr, $($cause:tt)+) => {
        match $condition {
            true => {}
            false => return Err(Mistake::at($key.span(), format!($($cause)+))),
        }
    };
}

fn addresses(keys: &[Spanned<String>]) -> Checked<Vec<ipnet::IpNet>> {
    let mut addresses: Vec<ipnet::IpNet> = Vec::new();
    for key in keys {
        let address = read(key, |text| values::address(text))?;
        let is_new = addresses.iter().all(|other| other.addr() != address.addr());
        require!(key, is_new, "{} is given twice", address.addr());
        addresses.push(address);
    }
    Ok(addresses)
}

fn gateways(key: &Key<Value>, addresses: &[ipnet::IpNet]) -> Checked<Vec<IpAddr>> {
    let Some(key) = key else {
        return Ok(Vec::new());
    };
    let gateways = read(key, values::gateways)?;
    for gateway in &gateways {
        let is_other = addresses.iter().all(|own| own.addr() != *gateway);
        require!(key, is_other, "{gateway} is this node's own address");
    }
    Ok(gateways)
}

fn rails(tables: &[Spanned<RailTable>]) -> Checked<Vec<RailConfig>> {
    let mut rails: Vec<RailConfig> = Vec::new();
    for table in tables {
        require!(
            table,
            rails.len() < limits::RAILS,
            "a node has at most {} rails",
            limits::RAILS
        );
        let keys = table.get_ref();
        let (key, nic) = match (&keys.device, &keys.mac, &keys.pci) {
            (Some(key), None, None) => (
                key,
                read(key, |text| values::device(text).map(Nic::Device))?,
            ),
            (None, Some(key), None) => (
                key,
                read(key, |text| values::permanent_mac(text).map(Nic::Mac))?,
            ),
            (None, None, Some(key)) => (key, read(key, |text| values::pci(text).map(Nic::Pci))?),
            _ => {
                return Err(Mistake::at(
                    table.span(),
                    "a rail needs exactly one of device, mac and pci",
                ));
            }
        };
        require!(
            key,
            rails.iter().all(|rail| rail.nic != nic),
            "this rail is given twice"
        );
        let port = optional(&keys.port, |text| values::name(text))?;
        if let Some(key) = &keys.port {
            require!(
                key,
                rails.iter().all(|rail| rail.port != port),
                "another rail has this port"
            );
        }
        rails.push(RailConfig {
            nic,
            vlans: vlans(keys)?,
            speed: keys.speed,
            port,
            required: false,
        });
    }
    Ok(rails)
}

fn vlans(rail: &RailTable) -> Checked<Vec<Option<VlanId>>> {
    let mut vlans = Vec::new();
    if let Some(key) = &rail.untagged {
        let untagged = *key.get_ref();
        require!(
            key,
            untagged || !rail.vlans.is_empty(),
            "this leaves the rail nothing to use; list its vlans"
        );
        vlans.extend(untagged.then_some(None));
    }
    for key in &rail.vlans {
        for id in read(key, |value| values::range(value, "VLAN id", 4094))? {
            require!(
                key,
                !vlans.contains(&VlanId::new(id)),
                "VLAN {id} is given twice"
            );
            require!(
                key,
                vlans.len() < limits::VLANS_PER_RAIL,
                "a rail has at most {} VLANs",
                limits::VLANS_PER_RAIL
            );
            vlans.push(VlanId::new(id));
        }
    }
    Ok(vlans)
}

fn rules(tables: &[Spanned<RuleTable>]) -> Checked<Vec<Rule>> {
    let mut rules = Vec::new();
    let mut entries = 0;
    for table in tables {
        let keys = table.get_ref();
        entries += keys.ports.len().max(1);
        require!(
            table,
            entries <= limits::RULES,
            "at most {} rules are supported, where each port or range counts as one",
            limits::RULES
        );
        let protocol = optional(&keys.protocol, values::protocol)?;
        let mut ports = Vec::new();
        for key in &keys.ports {
            let has_ports = matches!(
                protocol.map(i32::from),
                None | Some(libc::IPPROTO_TCP | libc::IPPROTO_UDP | libc::IPPROTO_SCTP)
            );
            require!(key, has_ports, "only TCP, UDP and SCTP have ports");
            ports.push(read(key, |value| values::range(value, "port", u16::MAX))?);
        }
        rules.push(Rule {
            protocol,
            ports,
            dscp: optional(&keys.dscp, |dscp| values::number(dscp, 0..=63))?,
            max_size: optional(&keys.max_size, |size| values::number(size, 20..=65_535))?,
            mode: keys.mode,
        });
    }
    Ok(rules)
}

fn pairs(tables: &[PairTable], rails: &[RailConfig], has_plan: bool) -> Checked<Vec<Pair>> {
    let mut pairs: Vec<Pair> = Vec::new();
    for PairTable { peer: key, vlan } in tables {
        let peer = read(key, |text| values::name(text))?;
        require!(
            key,
            pairs.iter().all(|pair| pair.peer != peer),
            "this peer is given twice"
        );
        let id = read(vlan, |id| values::number(id, 1..=4094).map(VlanId::new))?;
        let carried = has_plan || rails.iter().any(|rail| rail.vlans.contains(&id));
        require!(
            vlan,
            carried,
            "no rail has this VLAN; add it to a rail's vlans"
        );
        pairs.extend(id.map(|vlan| Pair { peer, vlan }));
    }
    Ok(pairs)
}
