//! Unmodified programs: ping and iperf3.

use std::fs::{self, File};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};
use braid_maps::Rate;
use serde_json::Value;

use crate::{Host, PATIENCE, Process, wait_until};

/// The summary of a run of `ping`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ping {
    pub received: u32,
    pub duplicates: u32,
}

impl Ping {
    fn parse(output: &str) -> Option<Self> {
        let summary = output.lines().find(|line| line.contains("transmitted"))?;
        let count = |word| {
            let part = summary.split(", ").find(|part| part.ends_with(word))?;
            part.split(' ').next()?.parse().ok()
        };
        Some(Self {
            received: count("received")?,
            duplicates: count("duplicates").unwrap_or(0),
        })
    }
}

impl Host {
    /// Pings three times in quick succession, unless `flags` such as `-c 100 -s 8000` say
    /// otherwise. Lost replies are not an error.
    pub fn ping(&self, address: IpAddr, flags: &str) -> Result<Ping> {
        let mut ping = self.command("ping");
        ping.env("LC_ALL", "C");
        ping.args(["-nq", "-c3", "-i0.01", "-W1"]);
        ping.args(flags.split_whitespace()).arg(address.to_string());
        let output = ping.output().context("cannot run ping")?;
        Ping::parse(&String::from_utf8_lossy(&output.stdout))
            .with_context(|| format!("ping failed: {}", String::from_utf8_lossy(&output.stderr)))
    }

    /// Pings until `count` replies have come, and fails if any came twice. Without a deadline, ping
    /// would wait only some milliseconds for the last of them.
    pub fn wait_for_pings(&self, address: IpAddr, count: u32, flags: &str) -> Result<()> {
        let patience = PATIENCE.as_secs();
        let ping = self.ping(address, &format!("-c {count} -w {patience} {flags}"))?;
        ensure!(
            ping.received >= count && ping.duplicates == 0,
            "{count} pings to {address} with {flags:?} gave {ping:?}"
        );
        Ok(())
    }

    /// Pings until a reply comes.
    pub fn wait_until_reaches(&self, address: IpAddr) -> Result<()> {
        let what = format!("{} to reach {address}", self.name());
        // Until an IPv6 address has passed duplicate detection, ping cannot even start.
        let replies = || self.ping(address, "-c1 -W0.2").map(|ping| ping.received);
        wait_until(&what, || Ok(replies().is_ok_and(|count| count > 0)))
            .with_context(|| format!("last ping: {:?}\n{}", replies(), self.report()))
    }

    /// Runs iperf3 from this host to `address` on `server`, with client flags such as `-t 2 -P 4`.
    /// Returns the rate that the receiver saw.
    pub fn iperf3(&self, server: &Host, address: IpAddr, flags: &str) -> Result<Rate> {
        static RUNS: AtomicU16 = AtomicU16::new(0);
        let port = 5201 + RUNS.fetch_add(1, Ordering::Relaxed) % 10_000;
        let log = server.file(&format!("iperf3-{port}.log"));
        let mut command = server.command("iperf3");
        command.args(["--server", "--one-off", "--forceflush", "--port"]);
        command.arg(port.to_string()).stdout(File::create(&log)?);
        let _server = Process::spawn(command)?;
        wait_until("iperf3 to listen", || {
            Ok(fs::read_to_string(&log)?.contains("listening"))
        })?;

        let client = format!("iperf3 --json --client {address} --port {port} {flags}");
        let json: Value = serde_json::from_str(&self.run(&client)?)?;
        let bps = json["end"]["sum_received"]["bits_per_second"].as_f64();
        let bps = bps.with_context(|| format!("iperf3 failed: {}", json["error"]))?;
        Ok(Rate::from_bps(bps as u64))
    }
}
