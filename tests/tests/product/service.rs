//! The daemon as a systemd service.

use std::fs;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, Process, Stream, wait_for, wait_until};
use braid_tests::{braid, require};

use crate::installed::{Machine, equip, packages, recipe};

const UNIT: &str = include_str!("../../../packaging/braid.service");

/// Starts the daemon with no more capabilities than the unit grants.
fn start_confined(host: &Host) -> Result<()> {
    let granted = UNIT
        .lines()
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="));
    let granted = granted.context("the unit limits no capabilities")?;
    let set = granted
        .replace(' ', ",")
        .replace("CAP_", "+")
        .to_lowercase();
    let mut daemon = host.shell_command("setpriv");
    daemon.args([
        "--no-new-privs",
        "--inh-caps=-all",
        &format!("--bounding-set=-all,{set}"),
    ]);
    daemon
        .arg(braid())
        .args(["run", "--config"])
        .arg(host.config_path());
    host.spawn_daemon(daemon)?;
    host.wait_until_ready()
}

#[test]
fn the_units_capabilities_suffice_to_start_and_to_adopt_the_dataplane() -> Result<()> {
    require!("setpriv");
    let lab = Cluster::new(2, 2).vlans([101]).build(braid())?;
    let [a, b] = lab.first_hosts();
    start_confined(a)?;
    b.start()?;
    lab.wait_until_all_up()?;
    let stream = Stream::start(a, b)?;
    stream.wait_for_more(1_000_000)?;

    a.stop()?;
    start_confined(a)?;
    lab.wait_until_all_up()?;
    stream.wait_for_more(1_000_000)?;
    stream.finish()?;
    assert!(!a.log().contains("not permitted"), "{}", a.log());
    Ok(())
}

/// A boot that holds nothing but Braid and a cluster service that needs its address.
const BOOT: [(&str, &str); 7] = [
    ("basic.target", "[Unit]"),
    ("network.target", "[Unit]"),
    ("sysinit.target", "[Unit]"),
    (
        "default.target",
        "[Unit]\nWants=braid.service slurmd.service",
    ),
    (
        "slurmd.service",
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=ip route get 10.9.0.2 oif braid0",
    ),
    ("braid.service", UNIT),
    (
        "braid.service.d/test.conf",
        "[Service]\nStandardOutput=append:/run/braid.log\nWatchdogSec=8s",
    ),
];

/// systemd as the first process of a lab host.
struct Systemd<'a> {
    machine: &'a Machine<'a>,
    pid: u32,
    _container: Process,
}

impl<'a> Systemd<'a> {
    /// `units` are added to [`BOOT`], or take the place of its own.
    fn boot(machine: &'a Machine, units: &[(&str, &str)]) -> Result<Self> {
        for (name, text) in BOOT.iter().chain(units) {
            machine.write(&format!("/run/units/{name}"), text)?;
        }
        let container = Process::spawn(machine.shell(
            "export container=lab SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/none
             exec unshare --pid --kill-child --mount-proc /lib/systemd/systemd",
        ))?;
        let children = format!("/proc/{0}/task/{0}/children", container.id());
        let pid = wait_for("systemd to start", || {
            Ok(fs::read_to_string(&children)?.trim().parse().ok())
        })?;
        Ok(Self {
            machine,
            pid,
            _container: container,
        })
    }

    fn run(&self, line: &str) -> Result<String> {
        let enter = format!("nsenter --target {} --pid --mount --wd", self.pid);
        self.machine.run(&format!("{enter}=. {line}"))
    }

    fn wait_for(&self, unit: &str, property: &str, value: &str) -> Result<()> {
        let show = format!("systemctl show --value --property {property} {unit}");
        wait_until(&format!("{property}={value} of {unit}"), || {
            Ok(self.run(&show).is_ok_and(|shown| shown.trim() == value))
        })
        .with_context(|| format!("{:?}", self.run("cat /run/braid.log")))
    }
}

#[test]
#[ignore = "boots systemd, which changes global settings: `cargo xtask vm` runs it"]
fn systemd_boots_without_a_peer_then_reloads_revives_and_removes_the_daemon() -> Result<()> {
    require!("dpkg", "systemctl", "bpftool");
    braid_tests::assert_in_guest();
    let packages = packages().context("no packages")?;
    let lab = Cluster::new(2, 2).build(braid())?;
    let [a, b] = lab.first_hosts();
    let machine = Machine::new(a, &packages)?;
    machine.run("dpkg --install braid_*.deb")?;
    machine.run(&format!("cp {} /etc/braid", a.config_path().display()))?;
    let before = machine.network()?;

    let systemd = Systemd::boot(&machine, &[])?;
    systemd.wait_for("slurmd", "ActiveState", "active")?;
    machine.run("grep b6: /var/lib/braid/braid0-*")?;
    b.start()?;
    a.wait_until_reaches(b.ip())?;

    machine.run("sed -i s,10.9.0.1/,10.9.0.7/, /etc/braid/braid.toml")?;
    systemd.run("systemctl reload braid")?;
    b.wait_until_reaches("10.9.0.7".parse()?)?;
    // Longer than the watchdog's period, which a healthy daemon must outlive.
    assert_eq!(b.ping("10.9.0.7".parse()?, "-c10 -i1 -W5")?.received, 10);
    systemd.wait_for("braid", "NRestarts", "0")?;

    systemd.run("systemctl kill --signal=STOP braid")?;
    systemd.wait_for("braid", "NRestarts", "1")?;
    systemd.wait_for("braid", "ActiveState", "active")?;

    systemd.run("dpkg --remove braid")?;
    systemd.wait_for("braid", "ActiveState", "inactive")?;
    assert_eq!(machine.network()?, before);
    Ok(())
}

#[test]
#[ignore = "boots systemd, which changes global settings: `cargo xtask vm` runs it"]
fn ifupdown_finds_the_interface_at_a_boot_with_cloud_init_and_a_read_only_disk() -> Result<()> {
    /// It runs after the network is up, and before all ordinary services.
    const CLOUD_INIT: &str = "[Unit]\nDefaultDependencies=no\n\
        After=networking.service\nBefore=sysinit.target\n\
        [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=ip link show braid0";
    require!("systemctl");
    braid_tests::assert_in_guest();
    let lab = Cluster::new(2, 2).build(braid())?;
    let Some([machine]) = equip(&lab)? else {
        return Ok(());
    };
    let [a, b] = lab.first_hosts();
    let rails = "[[rail]]\ndevice = 'eth1'\n[[rail]]\ndevice = 'eth2'";
    machine.write("/etc/braid/braid.toml", rails)?;
    let interfaces = recipe("ifupdown, with a bridge for guests")[0];
    machine.write("/etc/network/interfaces", interfaces)?;
    machine.run(&format!(
        "set -e; mkdir /run/network; cp {} /usr/bin/braid
         mount -n -t bpf bpf /sys/fs/bpf
         mount -n -o remount,bind,ro /var/lib",
        braid().display()
    ))?;
    let networking = machine.run("cat /usr/lib/systemd/system/networking.service")?;
    let wanted = "[Unit]\nWants=braid.service networking.service cloud-init.service sysinit.target";
    let units = [
        ("networking.service", &*networking),
        ("cloud-init.service", CLOUD_INIT),
        ("default.target", wanted),
    ];
    let systemd = Systemd::boot(&machine, &units)?;
    systemd.wait_for("cloud-init", "ActiveState", "active")?;
    assert_eq!(a.link("braid0")?["master"], "vmbr0");
    assert!(systemd.run("cat /run/braid.log")?.contains("cannot write"));
    b.start()?;
    b.wait_until_reaches(a.ip())
}
