//! `braid lab`: the cluster that stays up.

use std::fs;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Process, stdout_of, wait_until};
use braid_tests::{braid, processes_mentioning, require};
use tempfile::{TempDir, tempdir};

/// A lab directory, whose lab is taken down however the test ends.
struct Playground(TempDir);

impl Playground {
    fn new() -> Result<Self> {
        Ok(Self(tempdir()?))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(braid());
        command.arg("lab").args(arguments.split(' '));
        command.env("BRAID_LAB_DIR", self.0.path().join("lab"));
        command.current_dir(&self.0);
        command
    }

    fn run(&self, arguments: &str) -> Result<String> {
        stdout_of(&mut self.command(arguments))
    }

    fn error(&self, arguments: &str) -> String {
        self.run(arguments).expect_err(arguments).to_string()
    }

    fn wait_for_ping(&self, from: &str, to: &str) -> Result<()> {
        let ping = format!("exec {from} ping -c1 -W1 {to}");
        wait_until("a reply", || Ok(self.run(&ping).is_ok()))
    }

    fn is_clean(&self) -> Result<bool> {
        Ok(!self.0.path().join("lab").exists() && processes_mentioning(self.0.path())? == 0)
    }
}

impl Drop for Playground {
    fn drop(&mut self) {
        _ = self.run("down");
    }
}

#[test]
fn a_lab_stays_up_takes_faults_and_goes_without_a_trace() -> Result<()> {
    require!("ping");
    let lab = Playground::new()?;
    assert!(lab.run("up --nodes 3")?.contains("10.9.0.3"));
    assert!(lab.error("up").contains("braid lab down"));
    lab.wait_for_ping("n1", "10.9.0.3")?;
    assert!(lab.run("exec n2 braid status")?.contains("n3"));
    assert_eq!(
        lab.command("exec n1 ls /missing").output()?.status.code(),
        Some(2)
    );

    lab.run("fault n1:eth1 cut")?;
    lab.wait_for_ping("n1", "10.9.0.3")?;
    lab.run("fault sw2 unplug")?;
    assert!(
        lab.run("status")?
            .contains("n1:eth1 to sw1:p1: cut silently")
    );
    assert!(
        lab.error("exec n1 ping -c1 -W0.2 10.9.0.3")
            .contains("exit status")
    );
    lab.run("fault sw1:n1 restore")?;
    lab.wait_for_ping("n1", "10.9.0.3")?;

    let faults = [
        ("n2:eth2 hang", "n2:eth2 to sw2:p2: has stopped sending"),
        ("sw2 drop-ip", "sw2:p3 to n3:eth2: drops IP packets"),
        ("sw2 loop", "sw2: has a looped cable"),
        ("sw2 netfilter", "sw2: shows frames to netfilter"),
    ];
    for (fault, shown) in faults {
        lab.run(&format!("fault {fault}"))?;
        assert!(lab.run("status")?.contains(shown), "{fault}");
    }
    lab.run("fault sw2 restore")?;
    assert!(!lab.run("status")?.contains("Fault"));

    assert!(lab.error("fault n1 loop").contains("name the switch"));
    assert!(lab.error("fault n1:eth9 cut").contains("eth2 to sw2"));
    assert!(
        lab.error("fault n2 drop-from n9")
            .contains("found n1, n2, n3")
    );
    assert!(lab.error("fault n2 loss 101").contains("percentage"));

    let started = lab.0.path().join("started");
    let mut sleeper = lab.command("exec n1 sh -c");
    sleeper.arg("touch started; exec sleep 1000");
    let mut sleeper = Process::spawn(sleeper)?;
    wait_until("a program to run in the lab", || Ok(started.exists()))?;
    lab.run("down")?;
    assert!(lab.is_clean()?);
    assert!(!sleeper.wait()?.success());
    assert!(lab.error("status").contains("braid lab up"));
    lab.run("down").map(drop)
}

#[test]
fn a_lab_that_fails_to_start_says_why_and_leaves_nothing() -> Result<()> {
    require!();
    let lab = Playground::new()?;
    fs::write(lab.0.path().join("typo.toml"), "mut = 1400\n")?;
    assert!(lab.error("up --config typo.toml").contains("mut"));
    let cabling = r#"graph { a [function="host"]; b [function="host"]; a -- s:"x y"; b -- s }"#;
    fs::write(lab.0.path().join("port.dot"), cabling)?;
    assert!(lab.error("up port.dot").contains("x y"));
    assert!(lab.is_clean()?);
    Ok(())
}

#[test]
fn a_cabling_file_becomes_a_fabric_whose_cables_and_switches_can_fail() -> Result<()> {
    require!("ping", "ovs-vswitchd");
    let lab = Playground::new()?;
    let topology = "topology fat-tree --leaves 2 --spines 2 --hosts-per-switch 1";
    let cabling = stdout_of(Command::new(braid()).args(topology.split(' ')))?;
    fs::write(lab.0.path().join("fabric.dot"), cabling)?;
    lab.run("up fabric.dot")?;
    lab.wait_for_ping("n01", "10.9.0.2")?;
    assert_eq!(lab.run("exec leaf1 ovs-vsctl list-br")?.lines().count(), 4);

    assert!(lab.error("fault spine1 netfilter").contains("Linux bridge"));
    lab.run("fault spine1 cut")?;
    lab.run("fault spine1 loop")?;
    assert!(lab.run("exec leaf1 ovs-vsctl show")?.contains("loop-b"));
    lab.wait_for_ping("n01", "10.9.0.2")?;
    lab.run("fault leaf2:spine2 cut")?;
    assert!(
        lab.error("exec n01 ping -c1 -W0.2 10.9.0.2")
            .contains("exit status")
    );
    lab.run("fault spine1 restore")?;
    lab.wait_for_ping("n01", "10.9.0.2")?;
    lab.run("down")?;
    assert!(lab.is_clean()?);
    Ok(())
}
