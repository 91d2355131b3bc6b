//! The metrics and the alert rules, as Prometheus itself reads them.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Cluster, Fault, Host, Process, stdout_of};
use braid_tests::{braid, require};
use serde_json::{Value, json};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/prometheus");
const LISTEN: &str = "127.0.0.1:9746";

fn http(node: &Host, request: &str) -> Result<String> {
    let mut stream = node.enter(|| Ok(TcpStream::connect(LISTEN)?))?;
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

#[test]
fn alert_rules_pass_their_unit_tests() -> Result<()> {
    require!("promtool");
    for arguments in [
        ["check", "rules", "alerts.yml"],
        ["test", "rules", "alerts.test.yml"],
    ] {
        stdout_of(Command::new("promtool").args(arguments).current_dir(RULES))?;
    }
    Ok(())
}

#[test]
fn prometheus_scrapes_a_node_and_sees_a_rail_fail() -> Result<()> {
    require!("prometheus", "promtool");
    const NAME: &str = r#"n2"} 1 \n"#;
    let lab = Cluster::new(2, 2).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.configure(&format!("[metrics]\nlisten = '{LISTEN}'"))?;
    let renamed = fs::read_to_string(b.config_path())?.replace("\"n2\"", &json!(NAME).to_string());
    fs::write(b.config_path(), renamed)?;
    a.start()?;
    b.start()?;

    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [format!("{RULES}/alerts.yml")],
        "scrape_configs": [{"job_name": "braid", "static_configs": [{"targets": [LISTEN]}]}],
    });
    fs::write(a.file("prometheus.yml"), config.to_string())?;
    let mut command = a.command("prometheus");
    command.arg("--config.file").arg(a.file("prometheus.yml"));
    command.arg("--storage.tsdb.path").arg(a.file("tsdb"));
    command
        .arg("--web.listen-address=127.0.0.1:9090")
        .stderr(File::create(a.file("prometheus.log"))?);
    let _prometheus = Process::spawn(command)?;
    let wait_for_series = |query: &str| {
        lab.wait_until(query, || {
            let mut ask = a.command("promtool");
            ask.args([
                "query",
                "instant",
                "-o",
                "json",
                "http://127.0.0.1:9090",
                query,
            ]);
            // Prometheus takes a moment to listen.
            let answer = stdout_of(&mut ask).unwrap_or_else(|_| "[]".into());
            Ok(!serde_json::from_str::<Vec<Value>>(&answer)?.is_empty())
        })
    };
    wait_for_series(&format!(
        "braid_peer_working_paths{{peer={}}} == 2",
        json!(NAME)
    ))?;
    lab.rail("n1", 2).fault(Fault::CarrierLoss)?;
    wait_for_series(
        r#"ALERTS{alertname="BraidRailDown", rail="eth2"} and on() braid_health == 1"#,
    )?;
    wait_for_series(r#"ALERTS{alertname="BraidSuspect", ends="n1:eth2", fault="cut"}"#)
}

#[test]
fn metrics_pass_the_linter_and_outlast_bad_clients() -> Result<()> {
    require!("promtool");
    let lab = Cluster::new(2, 2)
        .config(&format!("[metrics]\nlisten = '{LISTEN}'"))
        .start(braid())?;
    let [a] = lab.first_hosts();
    let _silent = a.enter(|| Ok(TcpStream::connect(LISTEN)?))?;
    assert!(http(a, "\x16\x03\x01\r\n")?.starts_with("HTTP/1.1 400"));
    assert!(http(a, "GET / HTTP/1.0\r\n\r\n")?.starts_with("HTTP/1.0 404"));
    a.braid("reload")?;

    let response = http(a, "GET /metrics HTTP/1.0\r\n\r\n")?;
    let (_, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    assert!(body.contains("\nbraid_health 0\n"), "{response}");
    fs::write(a.file("metrics"), body)?;
    stdout_of(
        a.command("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(a.file("metrics"))?),
    )?;
    Ok(())
}
