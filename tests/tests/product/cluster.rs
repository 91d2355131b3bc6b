//! Verdicts are true, and `braid cluster` names the part at fault.

use std::{fs, thread};

use anyhow::Result;
use braid_lab::{
    Cluster, Fault, Host, Lab, State, Stream, Survey, SwitchKind, VlanId, plan_topology,
};
use braid_plan::{Kind, Options, Topology};
use braid_tests::{braid, require};

use crate::checks::SLOW;
use crate::lldpd::Lldpd;
use crate::outcome::Outcome;

fn fat_tree(leaves: usize, hosts_per_switch: usize, rails: usize) -> Result<Cluster> {
    let (spines, pods) = (2, None);
    let topology = Topology {
        hosts_per_switch,
        rails,
        ..Topology::new(Kind::FatTree {
            leaves,
            spines,
            pods,
        })
    };
    let plan = plan_topology(&topology, &Options::default())?;
    let interval = std::time::Duration::from_millis(20);
    Ok(Cluster::fabric(&plan, SwitchKind::OpenVswitch)?.probe_interval(interval))
}

/// On a busy machine a survey may find all paths congested, and so see neither loss nor an MTU.
fn wait_for_suspects(lab: &Lab, node: &Host, wanted: &[&str]) -> Result<Survey> {
    let mut last = None;
    lab.wait_until(&format!("the suspects {wanted:?}"), || {
        let lines = last.insert(node.survey()?).lines();
        // Shown if the test fails.
        println!("{lines:?}");
        Ok(lines == wanted)
    })?;
    Ok(last.expect("there was a survey"))
}

/// The doctor's outcome, and the survey that it shares with a command beside it.
fn doctor_and_survey(node: &Host) -> Result<(Outcome, Survey)> {
    thread::scope(|scope| {
        let doctor = scope.spawn(|| Outcome::of(node.braid_command("doctor")));
        let survey = node.survey()?;
        Ok((doctor.join().expect("it does not panic")?, survey))
    })
}

fn assert_no_alarm(lab: &Lab, node: &Host, words: &str) -> Result<()> {
    lab.wait_until(words, || {
        let health = Outcome::of(node.braid_command("health"))?;
        Ok(health.code == Some(1) && health.stdout.starts_with(&format!("DEGRADED: {words}")))
    })?;
    let (doctor, survey) = doctor_and_survey(node)?;
    // Open vSwitch needs an offload turned off, which is a problem of its own.
    let wiring = Vec::from_iter(
        doctor
            .stdout
            .lines()
            .filter(|line| line.contains(" wiring ")),
    );
    let is_calm = |line: &str| !line.starts_with("PROBLEM") && !line.contains("fully redundant");
    assert!(matches!(wiring[..], [only] if is_calm(only)), "{doctor:?}");
    assert!(
        survey.suspects.is_empty() && survey.silent().is_empty(),
        "{survey:?}"
    );
    assert_eq!(survey.exit_code, Some(1));
    Ok(())
}

#[test]
fn a_first_node_and_two_cables_on_one_switch_have_no_spare_and_no_blame() -> Result<()> {
    require!();
    let cluster = Cluster::new(1, 2).node("n2", ["sw1", "sw1"]);
    let lab = cluster.node("n3", ["sw1", "sw2"]).build(braid())?;
    let [a, b, c] = lab.first_hosts();
    assert_eq!(Outcome::of(a.braid_command("cluster"))?.code, Some(3));
    a.start()?;
    assert_no_alarm(&lab, a, "no peer has been heard yet")?;
    b.start()?;
    c.start()?;
    lab.wait_until_all_up()?;
    assert_no_alarm(
        &lab,
        a,
        "wired with no spare to n2: every path crosses this node's eth1",
    )?;
    let health = Outcome::of(b.braid_command("health"))?;
    assert!(
        health
            .stdout
            .contains("n1, n3: every path crosses the peer's eth1"),
        "{health:?}"
    );
    Ok(())
}

#[test]
fn a_fat_tree_of_single_nics_raises_no_alarm_until_a_cable_is_cut_which_is_named() -> Result<()> {
    require!("ovs-vswitchd");
    let lab = fat_tree(3, 2, 1)?.start(braid())?;
    let [a, _, c] = lab.first_hosts();
    assert_no_alarm(&lab, a, "wired with no spare to n02, n03, n04 and 2 more")?;

    lab.cables_between("leaf2", "spine2").fault(Fault::Cut)?;
    a.wait_for_status("a path to fail", |it| {
        it.paths("n03").iter().any(|it| it.state == State::Down)
    })?;
    let mut command = c.braid_command("cluster --svg");
    command.arg(c.file("fabric.svg"));
    let drawing = braid_lab::Process::spawn(command)?;
    let (doctor, survey) = doctor_and_survey(a)?;
    assert_eq!(survey.lines(), ["cut cable leaf2:swp4 spine2:swp2"]);
    let is_named = doctor
        .stdout
        .contains("cable leaf2:swp4 -- spine2:swp2 is cut");
    assert!(is_named && !doctor.stdout.contains("VLAN"), "{doctor:?}");
    assert_eq!({ drawing }.wait()?.code(), Some(1));
    let picture = fs::read_to_string(c.file("fabric.svg"))?;
    let marked: Vec<_> = picture
        .lines()
        .filter(|it| it.contains("class=\"suspect\""))
        .collect();
    assert!(
        matches!(marked[..], [only] if only.contains("leaf2:swp4 -- spine2:swp2")),
        "{picture}"
    );

    lab.restore()?;
    lab.rail("n03", 1).fault(Fault::Cut)?;
    let survey = a.survey()?;
    assert_eq!(
        survey.lines(),
        ["cut cable n03:eth1 leaf2:swp1", "cut node n03"]
    );
    assert_eq!((survey.silent(), survey.exit_code), (vec!["n03"], Some(2)));
    c.wait_for_status("its rail to be down", |it| it.rails[0].state == State::Down)?;
    Ok(())
}

#[test]
fn any_node_tells_a_dead_cable_from_a_dead_switch() -> Result<()> {
    require!();
    let lab = Cluster::new(3, 2)
        .config("key-file = 'key'")
        .build(braid())?;
    for node in lab.nodes() {
        fs::write(node.file("key"), "sixteen characters")?;
    }
    lab.start()?;
    let all_say = |suspects: &[&str], exit_code| {
        thread::scope(|scope| {
            let surveys = Vec::from_iter(lab.nodes().map(|node| scope.spawn(|| node.survey())));
            for survey in surveys {
                let survey = survey.join().expect("it does not panic")?;
                assert_eq!(survey.lines(), suspects);
                assert_eq!(
                    (survey.silent(), survey.exit_code),
                    (vec![], Some(exit_code))
                );
            }
            anyhow::Ok(())
        })
    };
    all_say(&[], 0)?;
    lab.rail("n2", 2).fault(Fault::Cut)?;
    all_say(&["cut cable n2:eth2"], 1)?;
    lab.cables_of("sw2").fault(Fault::Cut)?;
    all_say(&["cut switch n1:eth2 n2:eth2 n3:eth2"], 1)
}

#[test]
fn a_silent_node_still_counts_and_one_out_of_reach_is_asked_through_another() -> Result<()> {
    require!();
    let lab = Cluster::new(4, 2).build(braid())?;
    let [a, _, _, d] = lab.first_hosts();
    // This one is dead from the start, and so never has a path that could fail.
    lab.rail("n1", 1).fault(Fault::Cut)?;
    lab.nodes().try_for_each(Host::start)?;
    for node in lab.nodes() {
        node.wait_for_status("all peers", |it| it.peers.len() == 3)?;
    }
    a.wait_for_status("its rail to be down", |it| it.rails[0].state == State::Down)?;
    lab.rail("n2", 2).fault(Fault::CarrierLoss)?;
    d.stop()?;
    lab.rail("n4", 1).fault(Fault::DropLarger(1000))?;
    let wanted = [
        "cut cable n1:eth1",
        "cut cable n2:eth2",
        "mtu cable n4:eth1",
    ];
    // Only n2 and n3 are left on that switch, and both find n4 narrow.
    let survey = wait_for_suspects(&lab, a, &wanted)?;
    assert_eq!((survey.silent(), survey.exit_code), (vec!["n4"], Some(2)));
    Ok(())
}

#[test]
fn loss_and_a_missing_vlan_are_told_apart_with_no_traffic() -> Result<()> {
    require!();
    let lab = Cluster::new(3, 2).vlans([101, 102]).start(braid())?;
    lab.rail("n2", 1).fault(Fault::Loss(5.0))?;
    lab.rail("n3", 2).drop_vlan(VlanId::new(102))?;
    wait_for_suspects(
        &lab,
        lab.host("n1"),
        &["loss cable n2:eth1", "vlan cable n3:eth2"],
    )
    .map(drop)
}

#[test]
fn a_looped_switch_and_a_cable_that_drops_ip_are_named() -> Result<()> {
    require!();
    let lab = Cluster::new(3, 2).rate(SLOW).start(braid())?;
    let [a, b, c] = lab.first_hosts();
    lab.rail("n2", 1).fault(Fault::DropIp)?;
    let _streams = [Stream::start(a, b)?, Stream::start(c, b)?];
    // No other data crosses the switch, so nothing clears it.
    let lossy = ["loss cable n2:eth1", "loss switch n1:eth1 n2:eth1 n3:eth1"];
    wait_for_suspects(&lab, c, &lossy)?;
    lab.restore()?;
    lab.wait_until_all_up()?;
    lab.cables_of("sw2").fault(Fault::Loop)?;
    wait_for_suspects(&lab, c, &["loop switch n1:eth2 n2:eth2 n3:eth2"]).map(drop)
}

/// Gives each of two hosts the other's name and plan, as if their cables had been swapped.
fn swap(a: &Host, b: &Host) -> Result<()> {
    let [first, second] = [a, b].map(|host| fs::read(host.config_path()));
    fs::write(a.config_path(), second?)?;
    Ok(fs::write(b.config_path(), first?)?)
}

#[test]
fn lldp_shows_each_rails_port_and_two_hosts_on_each_others_leaf() -> Result<()> {
    require!("ovs-vswitchd", "lldpd");
    let lab = fat_tree(2, 2, 1)?.build(braid())?;
    let [a, b, c] = lab.first_hosts();
    swap(b, c)?;
    lab.nodes().try_for_each(Host::start)?;
    let leaf = |name| {
        let prefix = lab.bridge(name);
        let port =
            |port| format!("configure ports {prefix}-{port} lldp portidsubtype local {port}\n");
        let pattern = format!("configure system interface pattern {prefix}-swp1,{prefix}-swp2\n");
        (name, pattern + &port("swp1") + &port("swp2"))
    };
    let _switches = Lldpd::start(lab.switches(), &["leaf1", "leaf2"].map(leaf))?;
    let _beside = Lldpd::start(a, &[("n01", String::new())])?;
    let places = [
        ("leaf1", "swp1"),
        ("leaf1", "swp2"),
        ("leaf2", "swp1"),
        ("leaf2", "swp2"),
    ];
    for (node, (switch, port)) in lab.nodes().zip(places) {
        node.wait_for_status("its switch and port", |status| {
            let rail = &status.rails[0].more;
            let is_heard =
                rail["switch"] == format!("{switch}.example.com") && rail["switch_port"] == port;
            is_heard && status.peers.len() == 3
        })?;
    }
    lab.wait_until("lldpd to hear the switch too", || {
        Ok(a.run("lldpctl")
            .is_ok_and(|heard| heard.contains("leaf1.example.com")))
    })?;
    assert!(
        a.braid("status")?.contains("leaf1.example.com  swp1") && !a.status()?.warns_of("plan")
    );
    assert!(
        b.status()?
            .warns_of("leaf1.example.com:swp2, but the plan has it in leaf2:swp1")
    );
    let wanted = [
        "miswired cable n02:eth1 leaf2:swp1",
        "miswired cable n03:eth1 leaf1:swp2",
    ];
    assert_eq!(a.survey()?.lines(), wanted);
    Ok(())
}

#[test]
fn without_lldp_the_paths_show_a_rail_in_the_wrong_fabric() -> Result<()> {
    require!("ovs-vswitchd");
    let lab = fat_tree(2, 2, 2)?.build(braid())?;
    let [a, b] = lab.first_hosts();
    let config = fs::read_to_string(b.config_path())?;
    let cross = |text: String, (device, port)| {
        let line = format!("device = \"{device}\"");
        text.replace(&line, &format!("{line}\nport = \"{port}\""))
    };
    let crossed = [("eth1", "eth2"), ("eth2", "eth1")]
        .into_iter()
        .fold(config, cross);
    fs::write(b.config_path(), crossed)?;
    lab.start()?;
    assert_eq!(
        a.survey()?.lines(),
        ["miswired cable n02:eth1", "miswired cable n02:eth2"]
    );
    Ok(())
}
