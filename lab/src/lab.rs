//! A cluster that has been built.

use std::env;
use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{self, Path};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::cluster::Owner;
use crate::fault::{Faults, Settings};
use crate::wiring::{Wiring, bridge_name};
use crate::{
    Cables, Cluster, Fault, Host, Namespace, PATIENCE, Process, State, Status, Wire, is_installed,
    is_root,
};

/// Every host needs an address in one /24.
const MAX_HOSTS: usize = 250;

/// Hosts, switches and cables in namespaces. Dropping it ends its processes and removes it all.
pub struct Lab {
    hosts: Vec<Host>,
    switch_daemons: Vec<Process>,
    pub(crate) wiring: Wiring,
    pub(crate) cluster: Cluster,
    pub(crate) faults: Mutex<Vec<Faults>>,
    /// The faults of whole switches.
    pub(crate) switch_faults: Mutex<Vec<(usize, Fault)>>,
    directory: TempDir,
}

impl Lab {
    /// Says what this process or machine lacks to run a lab.
    pub fn check_machine() -> Result<()> {
        ensure!(
            is_root(),
            "the lab makes network namespaces, which needs root: run this with sudo"
        );
        for (tool, package) in [
            ("ip", "iproute2"),
            ("tc", "iproute2"),
            ("nft", "nftables"),
            ("ethtool", "ethtool"),
        ] {
            ensure!(
                is_installed(tool),
                "the lab needs the program {tool}: install the package {package}"
            );
        }
        Ok(())
    }

    pub(crate) fn build(cluster: Cluster, braid: &Path) -> Result<Self> {
        let count = cluster.hosts.len();
        ensure!(
            count <= MAX_HOSTS,
            "a lab holds at most {MAX_HOSTS} hosts, and this one has {count}"
        );
        Self::check_machine()?;
        // Each host holds two files open.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let parent = cluster.files.clone().unwrap_or_else(env::temp_dir);
        let directory = TempDir::with_prefix_in("braid-lab-", parent)?;
        let braid = path::absolute(braid)?;
        let hosts = (0..count).map(|index| Host::new(&cluster, index, directory.path(), &braid));
        let hosts = hosts.collect::<Result<Vec<_>>>()?;
        let wiring = Wiring::build(&cluster, &hosts)?;
        let mut lab = Self {
            hosts,
            switch_daemons: Vec::new(),
            wiring,
            faults: Mutex::new(vec![Faults::new(); cluster.cables.len()]),
            switch_faults: Mutex::default(),
            cluster,
            directory,
        };
        if lab.cluster.trunks {
            let cables = 0..lab.cluster.cables.len();
            let filters = cables.map(|cable| Settings::of(&lab, cable, &Faults::new()).filter);
            lab.switches().nft(&filters.collect::<String>())?;
        }
        if let Some(fabric) = &lab.cluster.fabric {
            lab.switch_daemons = fabric.start(&lab)?;
        }
        (lab.hosts.iter()).try_for_each(|host| host.bring_up(&lab.cluster))?;
        lab.wait_for_links()?;
        Ok(lab)
    }

    /// The kernel tells bridges and queues of a new carrier a moment later.
    fn wait_for_links(&self) -> Result<()> {
        self.namespaces().try_for_each(|namespace| {
            crate::wait_until("the cables' carriers", || {
                let links = namespace.run("ip -brief link show type veth")?;
                let is_up = |line: &str| line.split_whitespace().nth(1) == Some("UP");
                Ok(links.lines().all(is_up))
            })
        })
    }

    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        let hosts = self.hosts.iter().map(|host| &**host);
        hosts.chain([self.switches()])
    }

    /// A node or plain host. Panics if there is none of that name.
    pub fn host(&self, name: &str) -> &Host {
        let host = self.hosts.iter().find(|host| host.name() == name);
        host.unwrap_or_else(|| panic!("the lab has no host {name:?}"))
    }

    /// The first hosts, for `let [a, b] = lab.first_hosts()`.
    pub fn first_hosts<const N: usize>(&self) -> [&Host; N] {
        std::array::from_fn(|index| &self.hosts[index])
    }

    /// Nodes and plain hosts, in the order in which they were added.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The hosts that are meant to run Braid.
    pub fn nodes(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.runs_braid())
    }

    /// The namespace that holds all switches.
    pub fn switches(&self) -> &Namespace {
        &self.wiring.namespace
    }

    /// A command that will run among the switches, and in which Open vSwitch's tools find the
    /// lab's.
    pub fn switch_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.switches().command(program);
        for variable in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
            command.env(variable, self.open_vswitch_directory());
        }
        command.env("OVS_CTL_TIMEOUT", PATIENCE.as_secs().to_string());
        command
    }

    /// The name of a switch's bridge device in [`Lab::switches`].
    pub fn bridge(&self, switch: &str) -> String {
        match self.cluster.owner(switch) {
            Owner::Switch(index) => bridge_name(index),
            Owner::Host(_) => panic!("{switch} is not a switch"),
        }
    }

    /// The kind of the cables.
    pub fn wire(&self) -> Wire {
        self.cluster.wire()
    }

    /// A directory for files that go with the lab.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The cable of a host's rail, numbered from 1.
    pub fn rail(&self, host: &str, rail: usize) -> Cables<'_> {
        self.select([self.cluster.rail_end(host, rail)])
    }

    /// All cables of a switch or host: a fault on them is a fault of the whole.
    pub fn cables_of(&self, name: &str) -> Cables<'_> {
        let owner = self.cluster.owner(name);
        let mut cables = self.select(self.cluster.ends_of(owner));
        if let Owner::Switch(switch) = owner {
            cables.switches.push(switch);
        }
        cables
    }

    /// The cables between two hosts or switches. Panics if there is none.
    pub fn cables_between(&self, a: &str, b: &str) -> Cables<'_> {
        let far = self.cluster.owner(b);
        let mut cables = self.select(self.cluster.ends_of(self.cluster.owner(a)));
        let all = &self.cluster.cables;
        (cables.ends).retain(|&(cable, side)| all[cable].ends[1 - side].owner == far);
        assert!(!cables.ends.is_empty(), "no cable joins {a} and {b}");
        cables
    }

    /// Removes every fault.
    pub fn restore(&self) -> Result<()> {
        let all = (0..self.cluster.cables.len()).map(|cable| (cable, 0));
        let mut everything = self.select(all);
        everything.switches.extend(0..self.cluster.switches.len());
        everything.restore()
    }

    pub(crate) fn select(&self, ends: impl IntoIterator<Item = (usize, usize)>) -> Cables<'_> {
        Cables {
            lab: self,
            ends: ends.into_iter().collect(),
            switches: Vec::new(),
        }
    }

    /// Starts the daemon on every node and waits until all paths are up.
    pub fn start(&self) -> Result<()> {
        self.nodes().try_for_each(Host::spawn)?;
        self.nodes().try_for_each(Host::wait_until_ready)?;
        for node in self.nodes().filter(|_| self.cluster.ipv6) {
            self.wait_until("duplicate address detection", || {
                Ok(node
                    .run("ip address show dev braid0 scope global tentative")?
                    .is_empty())
            })?;
        }
        self.wait_until_all_up()
    }

    /// Waits until the running nodes reach each other on every rail and VLAN that the cabling
    /// allows, and none has a path to another that is not up.
    pub fn wait_until_all_up(&self) -> Result<()> {
        let running: Vec<_> = self.nodes().filter(|node| node.is_running()).collect();
        for node in &running {
            let peers = running.iter().filter(|peer| peer.index != node.index);
            let wanted: Vec<_> = peers
                .map(|peer| (peer, self.rails_to(node, peer)))
                .collect();
            let all_up = |status: &Status| {
                let mut wanted = wanted.iter();
                wanted.all(|(peer, rails)| self.is_reached(status, peer, rails))
            };
            node.wait_for_status("all paths to be up", all_up)?;
        }
        Ok(())
    }

    fn rails_to<'a>(&self, node: &'a Host, peer: &Host) -> Vec<&'a str> {
        let ends = self.cluster.ends_of(Owner::Host(node.index));
        let rails = node.rails().zip(ends);
        let useful = rails.filter(|&(_, end)| self.cluster.leads_to(end, peer.index));
        useful.map(|(rail, _)| rail).collect()
    }

    fn is_reached(&self, status: &Status, peer: &Host, rails: &[&str]) -> bool {
        let paths = status.paths(peer.name());
        let is_complete = |rail: &&str| {
            let on_rail = || paths.iter().filter(|path| path.rail == *rail);
            let has = |&vlan| on_rail().any(|path| path.vlan == Some(vlan));
            on_rail().next().is_some() && self.cluster.vlans.iter().all(has)
        };
        paths.iter().all(|path| path.state == State::Up) && rails.iter().all(is_complete)
    }

    /// Like [`crate::wait_until`], but failure shows every node's status and log.
    pub fn wait_until(&self, what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
        crate::wait_until(what, holds).with_context(|| self.report())
    }

    /// The switches' drops, and the status and log of the first few nodes, to explain a failure.
    pub fn report(&self) -> String {
        let drops = format!("--- switches' drops: {:?}\n", self.switches().queue_drops());
        self.nodes().take(4).fold(drops, |mut text, node| {
            _ = writeln!(text, "{}", node.report());
            text
        })
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}
