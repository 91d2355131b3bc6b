//! Clusters from a cabling file, on switches that the planner's output alone configures.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use braid_maps::Rate;
use braid_plan::{Cabling, Device, Dialect, Mode, Options, Plan, Selection, Topology};

use crate::cluster::{Cable, End, Owner};
use crate::process::feed;
use crate::wiring::{bridge_name, port_prefix};
use crate::{Cluster, Lab, Process, is_installed, stdout_of};

/// Linux's limit on the name of a device.
const LONGEST_DEVICE_NAME: usize = 15;

/// What plays the switches of a fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchKind {
    /// Open vSwitch's userspace datapath, which needs nothing of the kernel and is slow.
    OpenVswitch,
    /// Linux bridges, on a kernel built with VLAN filtering.
    LinuxBridge,
}

/// The planner's output for a cluster.
#[derive(Clone, Debug)]
pub(crate) struct Fabric {
    pub kind: SwitchKind,
    switch_scripts: Vec<String>,
    /// The plan of each host; none where the switches do the tagging.
    pub node_plans: Vec<Vec<u8>>,
}

impl Cluster {
    /// The speed of a fabric's fastest cables, at which a software switch keeps up with several.
    const FABRIC_SPEED: Rate = Rate::from_mbps(20);
    /// The probe interval that suits such slow cables.
    const FABRIC_PROBE_INTERVAL: Duration = Duration::from_millis(200);

    /// The hosts, switches and cables of a cabling file, with speeds scaled down in proportion.
    /// The hosts are nodes that load the plan, or plain hosts if the switches do the tagging.
    pub fn fabric(plan: &Plan, kind: SwitchKind) -> Result<Self> {
        let cabling = plan.cabling();
        let runs_braid = plan.mode() == Mode::HostTagged;
        let mut cluster = Self::empty();
        let mut node_plans = Vec::new();
        for (index, name) in cabling.hosts().iter().enumerate() {
            cluster = cluster.with_host(name, runs_braid);
            if runs_braid {
                plan.write_node_json(index, node_plans.push_mut(Vec::new()))?;
            }
        }
        cluster.switches = cabling.switches().to_vec();
        for cable in cabling.cables() {
            let [a, b] = &cable.ends;
            if let (Device::Host(_), Device::Host(_)) = (a.device, b.device) {
                // A plan has no use for it, and does not count it among the hosts' ports.
                continue;
            }
            cluster.cables.push(Cable {
                ends: [end(cabling, a)?, end(cabling, b)?],
                rate: Some(cable.speed.unwrap_or(Self::SPEED)),
                delay: Duration::ZERO,
            });
        }
        let dialect = match kind {
            SwitchKind::OpenVswitch => Dialect::OpenVswitch,
            SwitchKind::LinuxBridge => Dialect::LinuxBridge,
        };
        let script = |switch| plan.switch_config(switch, dialect);
        cluster.fabric = Some(Fabric {
            kind,
            switch_scripts: (0..cluster.switches.len()).map(script).collect(),
            node_plans,
        });
        let cluster = cluster.scale_to(Self::FABRIC_SPEED);
        Ok(cluster.probe_interval(Self::FABRIC_PROBE_INTERVAL))
    }

    pub(crate) fn has_open_vswitch(&self) -> bool {
        (self.fabric.as_ref()).is_some_and(|fabric| fabric.kind == SwitchKind::OpenVswitch)
    }
}

/// The plan for a regular topology.
pub fn plan_topology(topology: &Topology, options: &Options) -> Result<Plan> {
    let cabling = Cabling::parse(&topology.to_dot()?, &Selection::default())?;
    Plan::new(&cabling, options)
}

fn end(cabling: &Cabling, end: &braid_plan::End) -> Result<End> {
    let (owner, prefix) = match end.device {
        Device::Host(host) => (Owner::Host(host), String::new()),
        Device::Switch(switch) => (Owner::Switch(switch), port_prefix(switch)),
    };
    let (port, room) = (end.port.clone(), LONGEST_DEVICE_NAME - prefix.len());
    ensure!(
        port.len() <= room
            && port.starts_with(|c: char| c.is_ascii_alphanumeric())
            && (port.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "port {port:?} of {:?} cannot be a device in the lab: rename it with at most {room} \
         letters, digits, dots, dashes and underscores",
        cabling.name(end.device)
    );
    let mac = end.mac;
    Ok(End { owner, port, mac })
}

impl Fabric {
    /// Starts and configures the switches, and returns the processes that they need.
    pub fn start(&self, lab: &Lab) -> Result<Vec<Process>> {
        let daemons = match self.kind {
            SwitchKind::OpenVswitch => start_open_vswitch(lab)?,
            SwitchKind::LinuxBridge => check_vlan_filtering(lab).map(|()| Vec::new())?,
        };
        for (switch, script) in self.switch_scripts.iter().enumerate() {
            let mut shell = lab.switch_command("sh");
            shell.env("BRIDGE", bridge_name(switch));
            shell.env("PORT_PREFIX", port_prefix(switch));
            shell.env("DATAPATH_TYPE", "netdev");
            let name = &lab.cluster.switches[switch];
            feed(&mut shell, script).with_context(|| format!("cannot set up switch {name:?}"))?;
        }
        Ok(daemons)
    }
}

fn check_vlan_filtering(lab: &Lab) -> Result<()> {
    let trial = [
        "link add trial type bridge vlan_filtering 1",
        "link del trial",
    ];
    lab.switches()
        .batch("ip", &trial.map(String::from))
        .context(
            "this kernel's bridges cannot filter VLANs: use Open vSwitch, or a stock Debian kernel",
        )
}

impl Lab {
    /// Where the lab's own Open vSwitch keeps its database, sockets and logs.
    pub(crate) fn open_vswitch_directory(&self) -> PathBuf {
        self.directory().join("ovs")
    }
}

fn start_open_vswitch(lab: &Lab) -> Result<Vec<Process>> {
    ensure!(
        is_installed("ovs-vswitchd"),
        "a fabric needs Open vSwitch: install the package openvswitch-switch"
    );
    let directory = lab.open_vswitch_directory();
    fs::create_dir(&directory)?;
    let spawn = |program: &str, flags: &[&str]| {
        let mut command = lab.switch_command(program);
        command.arg("--pidfile").args(flags);
        let log = File::create(directory.join(format!("{program}.log")))?;
        command.stdout(log.try_clone()?).stderr(log);
        Process::spawn(command)
    };
    stdout_of(lab.switch_command("ovsdb-tool").arg("create"))?;
    let database = spawn("ovsdb-server", &["--remote=punix:db.sock"])?;
    lab.wait_until("Open vSwitch's database", || {
        Ok(stdout_of(lab.switch_command("ovs-vsctl").args(["--no-wait", "init"])).is_ok())
    })?;
    // The flag keeps it away from the kernel's datapath, which belongs to the machine.
    Ok(vec![
        spawn("ovs-vswitchd", &["--disable-system"])?,
        database,
    ])
}
