//! Nodes that are joined by the emulated NICs of a guest of `cargo xtask vm`, which run real drivers.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Cluster, Host, Lab, State, stdout_of};

/// The guest has two cables for each model, with such a NIC on both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    Virtio,
    E1000,
    Igb,
    E1000e,
    Vmxnet3,
}

impl Model {
    pub const RAILS: [&str; 2] = ["eth1", "eth2"];

    pub fn driver(self) -> &'static str {
        ["virtio_net", "e1000", "igb", "e1000e", "vmxnet3"][self as usize]
    }

    /// Two nodes with two such rails, each with `rail_keys` in its config. No daemon runs yet.
    pub fn lab(self, braid: impl AsRef<Path>, mtu: u32, rail_keys: &str) -> Result<Lab> {
        ensure!(
            env::var_os("BRAID_GUEST").is_some(),
            "this reloads drivers, so it runs only under `cargo xtask vm`"
        );
        // Loading the driver anew undoes whatever was done to the NICs before.
        run(&format!("modprobe --remove {}", self.driver()))?;
        run(&format!("modprobe {}", self.driver()))?;

        let rails = Self::RAILS.map(|rail| format!("[[rail]]\ndevice = \"{rail}\"\n{rail_keys}\n"));
        let lab = Cluster::new(2, 0).config(&rails.concat()).build(braid)?;
        let links: Vec<Value> = serde_json::from_str(&run("ip -json link")?)?;
        for (end, host) in lab.hosts().iter().enumerate() {
            for (cable, rail) in Self::RAILS.iter().enumerate() {
                let mac = format!("52:54:00:{:02x}:{cable:02x}:{end:02x}", self as u8);
                let link = links.iter().find(|link| link["address"] == mac);
                let nic = link.and_then(|link| link["ifname"].as_str());
                let nic = nic.with_context(|| format!("no NIC has the MAC {mac}"))?;
                let there = host.path();
                run(&format!("ip link set dev {nic} name moving"))?;
                run(&format!("ip link set dev moving netns {}", there.display()))?;
                host.run(&format!("ip link set dev moving name {rail} mtu {mtu} up"))?;
            }
        }
        for (host, rail) in (lab.hosts().iter()).flat_map(|it| Self::RAILS.map(|rail| (it, rail))) {
            lab.wait_until("a carrier", || Ok(host.link(rail)?["operstate"] == "UP"))?;
        }
        Ok(lab)
    }

    /// Starts the daemons of such a lab.
    pub fn start(lab: &Lab) -> Result<()> {
        lab.start()?;
        Self::wait_until_all_up(lab)
    }

    pub fn wait_until_all_up(lab: &Lab) -> Result<()> {
        let [a, b] = lab.first_hosts();
        for (node, peer) in [(a, b), (b, a)] {
            node.wait_for_status("both rails to be up", |status| {
                let is_up = |rail: &&str| status.rail_state(peer.name(), rail) == Some(State::Up);
                Self::RAILS.iter().all(is_up)
            })?;
        }
        Ok(())
    }

    /// How often each of the node's NICs has lost its carrier, as it does when it is reset.
    pub fn resets(node: &Host) -> Result<[u32; 2]> {
        let [first, second] = Self::RAILS.map(|rail| {
            let path = node.file(&format!("sys/class/net/{rail}/carrier_down_count"));
            node.enter(|| Ok(fs::read_to_string(path)?.trim().parse()?))
        });
        Ok([first?, second?])
    }
}

fn run(line: &str) -> Result<String> {
    stdout_of(Command::new("env").args(line.split(' ')))
}
