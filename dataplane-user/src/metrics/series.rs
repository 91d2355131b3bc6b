//! Which series a snapshot becomes. Their number does not grow with the cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use braid_diagnosis::Findings;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::report::text::{printable, some_of};
use crate::report::verdict::{
    Level, Verdict, has_spare, is_built_without_spare, working_paths, worst_first,
};
use crate::snapshot::{Peer, Snapshot, State};

/// Only this many peers and paths have series of their own: the worst ones.
const PEERS: usize = 64;
const PATHS: usize = 128;
const SUSPECTS: usize = 32;

const STATES: [State; 4] = [State::Up, State::Degraded, State::Drained, State::Down];

pub fn encode(snapshot: &Snapshot, findings: Option<&Findings>) -> Result<String> {
    let mut series = Series::default();
    let peers = worst_first(&snapshot.peers);
    node(&mut series, snapshot);
    rails(&mut series, snapshot);
    worst_peers(&mut series, &peers);
    worst_paths(&mut series, &peers);
    findings
        .into_iter()
        .for_each(|it| whole_cluster(&mut series, it));
    series.encode()
}

fn whole_cluster(series: &mut Series, findings: &Findings) {
    let silent = findings
        .nodes
        .iter()
        .filter(|it| it.mac.is_some() && !it.answered);
    series
        .with(&[])
        .add(
            "cluster_faults",
            findings.faults().count() as f64,
            "Faults that `braid cluster` finds.",
        )
        .add(
            "cluster_nodes_not_answering",
            silent.count() as f64,
            "Nodes that gave no report.",
        )
        .add(
            "cluster_age_seconds",
            findings.age_ms as f64 / 1e3,
            "The time since the nodes were asked.",
        );
    for suspect in findings.suspects.iter().take(SUSPECTS) {
        let (kind, fault) = (suspect.kind.to_string(), suspect.fault.to_string());
        series
            .with(&[
                ("ends", &some_of(&suspect.ends)),
                ("fault", &fault),
                ("kind", &kind),
            ])
            .add("suspect", 1.0, "1 for a part that may be at fault.");
    }
}

fn node(series: &mut Series, snapshot: &Snapshot) {
    let Snapshot {
        name,
        interface,
        peers,
        ..
    } = snapshot;
    let labels = [
        ("name", &**name),
        ("interface", interface),
        ("version", env!("CARGO_PKG_VERSION")),
    ];
    series
        .with(&labels)
        .add("info", 1.0, "The node and the version of Braid.");

    let level = Verdict::of(snapshot).level as u8;
    let exposed = peers
        .iter()
        .filter(|peer| Level::of(peer) != Level::CutOff && !has_spare(peer));
    let interval = snapshot.probe_interval_us as f64 / 1e6;
    series
        .with(&[])
        .add(
            "health",
            level.into(),
            "0 fully redundant, 1 degraded, 2 a peer or the node is cut off.",
        )
        .add(
            "peers_without_spare",
            exposed.count() as f64,
            "Peers that one more failure would cut off.",
        )
        .add(
            "peers_built_without_spare",
            peers.iter().filter(|it| is_built_without_spare(it)).count() as f64,
            "Peers that have no spare though nothing is wrong.",
        )
        .add(
            "warnings",
            snapshot.warnings.len() as f64,
            "Warnings that `braid status` shows.",
        )
        .add(
            "probe_interval_seconds",
            interval,
            "The probe interval in force.",
        );
    for state in [State::Up, State::Degraded, State::Down] {
        let count = peers.iter().filter(|peer| peer.state == state).count();
        series.with(&[("state", &state.to_string())]).add(
            "peers",
            count as f64,
            "Peers, by state.",
        );
    }
    for (reason, &frames) in &snapshot.drops {
        series.with(&[("reason", reason)]).add(
            "drops_total",
            frames as f64,
            "Frames dropped, by reason.",
        );
    }
    for (kind, &count) in &snapshot.activity {
        series.with(&[("kind", kind)]).add(
            "activity_total",
            count as f64,
            "Probes, hints and the like.",
        );
    }
}

fn rails(series: &mut Series, snapshot: &Snapshot) {
    for rail in &snapshot.rails {
        series
            .with(&[("rail", &rail.device)])
            .add(
                "rail_speed_bytes_per_second",
                rail.speed_bps as f64 / 8.0,
                "The rail's speed.",
            )
            .add(
                "rail_tx_bytes_total",
                rail.tx_bytes as f64,
                "Bytes sent on the rail.",
            )
            .add(
                "rail_rx_bytes_total",
                rail.rx_bytes as f64,
                "Bytes received on the rail.",
            );
        for state in STATES {
            let paths = snapshot.peers.iter().flat_map(|peer| &peer.paths);
            let paths = paths.filter(|path| path.state == state && path.rail == rail.device);
            series
                .with(&[("rail", &rail.device), ("state", &state.to_string())])
                .add(
                    "rail_state",
                    (rail.state == state).into(),
                    "1 for the state that the rail is in.",
                )
                .add(
                    "paths",
                    paths.count() as f64,
                    "Paths to all peers, by rail and state.",
                );
        }
    }
}

fn worst_peers(series: &mut Series, peers: &[&Peer]) {
    for peer in peers.iter().take(PEERS) {
        series
            .with(&[("peer", &peer.name), ("peer_mac", &peer.mac.to_string())])
            .add(
                "peer_working_paths",
                working_paths(peer) as f64,
                "Paths to the peer that are up or degraded.",
            );
    }
}

fn worst_paths(series: &mut Series, peers: &[&Peer]) {
    let paths = peers
        .iter()
        .flat_map(|peer| peer.paths.iter().map(move |path| (peer, path)));
    let mut paths: Vec<_> = paths.collect();
    paths.sort_by_key(|(_, path)| Reverse(path.state));
    let omitted = paths.len().saturating_sub(PATHS);
    series.with(&[]).add(
        "paths_omitted",
        omitted as f64,
        "Paths that have no series of their own.",
    );
    for (peer, path) in paths.into_iter().take(PATHS) {
        let vlan = path.vlan.map(|vlan| vlan.to_string()).unwrap_or_default();
        let mac = peer.mac.to_string();
        let labels = [
            ("peer", &*peer.name),
            ("peer_mac", &mac),
            ("peer_rail", &path.peer_rail),
            ("rail", &path.rail),
            ("vlan", &vlan),
        ];
        series
            .with(&labels)
            .add(
                "path_up",
                (path.state == State::Up).into(),
                "1 if the path is up.",
            )
            .add(
                "path_rtt_seconds",
                path.rtt_us / 1e6,
                "The path's round-trip time.",
            )
            .add(
                "path_loss_ratio",
                path.loss,
                "The fraction of frames lost lately.",
            )
            .add(
                "path_share_ratio",
                path.share,
                "The fraction of striped bytes that the path is given.",
            )
            .add(
                "path_tx_bytes_total",
                path.tx_bytes as f64,
                "Bytes sent on the path.",
            );
    }
}

type Labels = Vec<(&'static str, String)>;

/// Help text and values, by name. A peer that repeats a name cannot repeat a series.
#[derive(Default)]
struct Series(BTreeMap<&'static str, (&'static str, BTreeMap<Labels, f64>)>);

struct Labelled<'a>(&'a mut Series, Labels);

impl Labelled<'_> {
    fn add(self, name: &'static str, value: f64, help: &'static str) -> Self {
        let (_, values) = self.0.0.entry(name).or_insert((help, BTreeMap::new()));
        values.insert(self.1.clone(), value);
        self
    }
}

impl Series {
    /// Labels reach terminals and chat rooms through alerts, so they are made printable too.
    fn with(&mut self, labels: &[(&'static str, &str)]) -> Labelled<'_> {
        Labelled(
            self,
            labels
                .iter()
                .map(|&(name, value)| (name, printable(value)))
                .collect(),
        )
    }

    fn encode(self) -> Result<String> {
        let families = self.0.into_iter().map(|(name, (help, values))| {
            let mut family = MetricFamily::default();
            family.set_name(format!("braid_{name}"));
            family.set_help(help.to_owned());
            let is_counter = name.ends_with("_total");
            family.set_field_type(if is_counter {
                MetricType::COUNTER
            } else {
                MetricType::GAUGE
            });
            family.set_metric(values.into_iter().map(metric).collect());
            family
        });
        Ok(TextEncoder::new().encode_to_string(&families.collect::<Vec<_>>())?)
    }
}

/// The family's type decides which of the two values is written.
fn metric((labels, value): (Labels, f64)) -> Metric {
    let labels = labels.into_iter().map(|(name, value)| {
        let mut label = LabelPair::default();
        label.set_name(name.to_owned());
        label.set_value(value);
        label
    });
    let mut metric = Metric::from_label(labels.collect());
    let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{HOSTILE_NAME, cluster, fail, findings};

    #[test]
    fn a_larger_cluster_adds_no_series_and_keeps_its_problems() {
        let mut large = cluster(2000, 2, 4);
        fail(&mut large, |peer, _| peer == "n1999");
        let [small, large] =
            [cluster(100, 2, 4), large].map(|snapshot| encode(&snapshot, None).unwrap());
        assert_eq!(small.lines().count(), large.lines().count());
        for line in [
            "braid_health 2",
            "braid_peers{state=\"up\"} 1999",
            "braid_paths{rail=\"eth2\",state=\"down\"} 4",
            "braid_peer_working_paths{peer=\"n1999\",peer_mac=\"02:00:00:00:07:cf\"} 0",
        ] {
            assert!(large.lines().any(|it| it == line), "no {line}");
        }
    }

    #[test]
    fn a_peers_name_stays_within_its_label() {
        let mut snapshot = cluster(1, 1, 0);
        snapshot.peers[0].name = HOSTILE_NAME.into();
        let label = r#"{peer="x\\u{1b}[2J\"} 1\\nbraid_forged{a=\"\\|",peer_mac="#;
        let text = encode(&snapshot, Some(&findings(HOSTILE_NAME))).unwrap();
        assert!(
            text.contains(label) && !text.contains("\nbraid_forged"),
            "{text}"
        );
    }

    #[test]
    fn the_manual_and_the_alerts_name_only_real_metrics_and_the_manual_all() {
        let mut snapshot = cluster(1, 1, 0);
        snapshot.drops.insert("no_path".into(), 0);
        snapshot.activity.insert("probes".into(), 0);
        let names = |text: &str| -> std::collections::BTreeSet<String> {
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            words
                .filter(|word| word.starts_with("braid_"))
                .map(str::to_owned)
                .collect()
        };
        let real = names(&encode(&snapshot, Some(&findings("n2"))).unwrap());
        assert_eq!(names(include_str!("../../../docs/metrics.md")), real);
        assert!(names(include_str!("../../../packaging/prometheus/alerts.yml")).is_subset(&real));
    }
}
