//! A start that cannot succeed gives one clear error, and leaves the machine as it was.

use std::fs;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Cluster, Host, Lab};
use braid_tests::{braid, require};

use crate::checks::machine;
use crate::outcome::{Outcome, as_nobody};

const RUN: &str = "run --rail eth1 --rail eth2 --address 10.9.0.1/24";

#[track_caller]
fn assert_refused(
    words: &[&str],
    command: impl FnOnce(&Lab, &Host) -> Result<Command>,
) -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).build(braid())?;
    let [node] = lab.first_hosts();
    let command = command(&lab, node)?;
    let before = machine(node)?;
    Outcome::of(command)?.assert_error(words);
    assert_eq!(machine(node)?, before);
    Ok(())
}

fn with_config(node: &Host, extra: &str) -> Result<Command> {
    node.configure(extra)?;
    Ok(node.braid_command(&format!("run --config {}", node.config_path().display())))
}

#[test]
fn a_missing_nic_is_named_beside_those_that_exist() -> Result<()> {
    assert_refused(&["eth9", "no such device", "eth2"], |_, node| {
        Ok(node.braid_command("run --rail eth1 --rail eth9"))
    })
}

#[test]
fn loopback_is_no_rail() -> Result<()> {
    assert_refused(&["lo is not an Ethernet NIC"], |_, node| {
        Ok(node.braid_command("run --rail lo"))
    })
}

#[test]
fn a_user_without_privileges_is_told_to_use_root() -> Result<()> {
    assert_refused(&["root"], |lab, node| as_nobody(lab, node, RUN))
}

#[test]
fn a_pin_directory_off_bpffs_comes_with_the_mount_command() -> Result<()> {
    assert_refused(&["mount -t bpf"], |_, node| {
        Ok(node.braid_command(&format!("{RUN} --pin-dir {}", node.file("pins").display())))
    })
}

#[test]
fn too_old_a_kernel_is_told_the_oldest_that_works() -> Result<()> {
    assert_refused(&["2.6", "6.1"], |_, node| {
        let mut command = node.shell_command("setarch");
        command.arg("--uname-2.6").arg(braid()).args(RUN.split(' '));
        Ok(command)
    })
}

#[test]
fn a_bad_config_is_quoted_with_its_line() -> Result<()> {
    assert_refused(&["braid.toml:3: mtu = 12"], |_, node| {
        with_config(node, "mtu = 12")
    })
}

#[test]
fn a_missing_key_file_is_named() -> Result<()> {
    assert_refused(&["key-file", "absent"], |_, node| {
        with_config(node, "key-file = 'absent'")
    })
}

#[test]
fn an_interface_name_that_is_taken_is_left_to_its_owner() -> Result<()> {
    assert_refused(&["braid0"], |_, node| {
        node.run("ip link add braid0 type bridge")?;
        Ok(node.braid_command(RUN))
    })
}

#[test]
fn a_veth_whose_mac_happens_to_look_like_a_nodes_is_not_taken_for_the_interface() -> Result<()> {
    const LOOKALIKE: &str = "b6:11:22:33:44:50";
    assert_refused(&["braid0"], |_, node| {
        node.run(&format!("ip link add braid0 address {LOOKALIKE} type veth"))?;
        node.braid("down")?;
        Ok(node.braid_command(RUN))
    })?;
    require!();
    let lab = Cluster::new(2, 2).build(braid())?;
    let node = lab.host("n1");
    node.run(&format!("ip link set dev eth2 address {LOOKALIKE}"))?;
    lab.start()
}

#[test]
fn a_second_daemon_leaves_the_first_alone() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    let before = machine(a)?;
    Outcome::of(a.braid_command(RUN))?.assert_error(&["already"]);
    assert_eq!(machine(a)?, before);
    lab.wait_until_all_up()?;
    a.wait_until_reaches(b.ip())
}

#[test]
fn check_reads_the_key_and_the_plan_without_root() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2).build(braid())?;
    let [node] = lab.first_hosts();
    let [cabling, config] = [node.file("cabling.dot"), node.config_path()];
    fs::write(
        &cabling,
        node.braid("topology fat-tree --leaves 2 --spines 2")?,
    )?;
    fs::write(
        node.file("plan.json"),
        node.braid(&format!("plan --json {}", cabling.display()))?,
    )?;
    fs::write(
        &config,
        "name = 'n01'\nplan = 'plan.json'\nkey-file = 'key'",
    )?;
    let check = |flags| {
        Outcome::of(as_nobody(
            &lab,
            node,
            &format!("check {} {flags}", config.display()),
        )?)
    };

    fs::write(node.file("key"), "short")?;
    check("")?.assert_error(&["key-file", "line 1"]);
    fs::write(node.file("key"), "0123456789abcdef")?;
    check("--name n99")?.assert_error(&["plan.json", "n99"]);
    let valid = check("")?;
    assert!(
        valid.code == Some(0) && valid.stdout.contains("1 key, a plan"),
        "{valid:?}"
    );
    Ok(())
}

#[test]
fn usage_errors_exit_2() -> Result<()> {
    for arguments in [
        "",
        "stats",
        "drain",
        "drain --vlan 4095",
        "status --interface ../x",
        "run --address 10.9.0.1",
    ] {
        let mut command = Command::new(braid());
        command.args(arguments.split_whitespace());
        assert_eq!(Outcome::of(command)?.code, Some(2), "braid {arguments}");
    }
    Ok(())
}
