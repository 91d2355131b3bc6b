//! Cabling as the real lldpd finds it, and the MTU that a plan gives its switches.

use std::fs;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Cluster, Namespace, SwitchKind, stdout_of, wait_until};
use braid_plan::{Kind, Mode, Options};
use braid_tests::{braid, plan, require};
use serde_json::Value;

use crate::lldpd::Lldpd;

const MACHINES: [&str; 5] = ["n1", "n2", "leaf1", "leaf2", "spine1"];
const CABLES: [[(&str, &str); 2]; 6] = [
    [("n1", "eth1"), ("leaf1", "swp1")],
    [("n1", "eth1.b"), ("leaf2", "swp2")],
    [("n2", "eth1"), ("leaf2", "swp1")],
    [("leaf1", "swp51"), ("spine1", "swp2")],
    [("leaf1", "swp52"), ("spine1", "swp1")],
    [("leaf2", "swp51"), ("spine1", "swp3")],
];

fn wire(machines: &[Namespace]) -> Result<()> {
    let machine = |name| &machines[MACHINES.iter().position(|&it| it == name).unwrap()];
    for [(a, a_port), (b, b_port)] in CABLES {
        let far = machine(b).path();
        let far = far.display();
        machine(a).run(&format!(
            "ip link add {a_port} up type veth peer name {b_port} netns {far}"
        ))?;
        machine(b).run(&format!("ip link set {b_port} up"))?;
    }
    for switch in ["leaf1", "leaf2", "spine1"] {
        machine(switch).run("ip link add br0 up type bridge")?;
    }
    // These change what lldpd announces: a router, and a port's name in place of its MAC.
    machine("n2").sysctl("ipv4.ip_forward", "1")?;
    machine("spine1").run("ip link set swp1 alias downlink")?;
    Ok(())
}

#[test]
fn what_lldpd_hears_is_the_cabling_in_every_format() -> Result<()> {
    require!("lldpd");
    let machines: Vec<_> = MACHINES
        .iter()
        .map(|_| Namespace::new())
        .collect::<Result<_>>()?;
    wire(&machines)?;
    let start = |(name, machine)| Lldpd::start(machine, &[(name, String::new())]);
    let _daemons = (MACHINES.into_iter().zip(&machines).map(start)).collect::<Result<Vec<_>>>()?;
    wait_until("both ends of every cable to be heard", || {
        let heard = machines.iter().flat_map(|it| it.run("lldpctl -f keyvalue"));
        let names = heard.collect::<String>().matches(".example.com\n").count();
        Ok(names == 2 * CABLES.len())
    })?;

    let desk = tempfile::tempdir()?;
    let braid = |args: &str| {
        let mut command = Command::new(braid());
        stdout_of(command.args(args.split(' ')).current_dir(&desk))
    };
    let import = |names: &[&str], format| {
        let files: Vec<_> = names.iter().map(|it| format!("{it}.{format}")).collect();
        braid(&format!("topology import {}", files.join(" ")))
    };
    let write = |name: &str, text: &str| fs::write(desk.path().join(name), text);
    let formats = ["json", "json0", "keyvalue"];
    for format in formats {
        for (name, machine) in MACHINES.iter().zip(&machines) {
            let dump = machine.run(&format!("lldpctl -f {format}"))?;
            write(&format!("{name}.{format}"), &dump)?;
        }
        assert_eq!(import(&MACHINES, format)?, import(&MACHINES, formats[0])?);
    }

    let cables = CABLES.map(|[(a, a_port), (b, b_port)]| format!("{a}:{a_port} -- {b}:{b_port}\n"));
    write("planned.dot", &format!("graph {{\n{}}}", cables.concat()))?;
    // Each of these sets has an end of every cable.
    for names in [&["n1", "n2", "spine1"][..], &["leaf1", "leaf2"], &MACHINES] {
        write("found.dot", &import(names, "json")?)?;
        assert_eq!(braid("topology diff planned.dot found.dot")?, "");
        let plan: Value = serde_json::from_str(&braid("plan found.dot --json")?)?;
        let metrics = &plan["metrics"];
        assert_eq!(
            [&metrics["hosts"], &metrics["switches"]],
            [2, 3],
            "{names:?}"
        );
    }
    let plan = braid("plan found.dot --mode switch-tagged --json")?;
    assert!(
        plan.contains(&machines[1].mac("eth1")?.to_string()),
        "{plan}"
    );
    Ok(())
}

#[test]
fn switches_pass_the_plans_mtu_with_a_tag_and_no_more() -> Result<()> {
    require!("ovs-vswitchd", "ping");
    let options = Options {
        mode: Mode::SwitchTagged,
        ..Options::default()
    };
    let mut plan = plan(Kind::Mesh(vec![2]), 1, &options)?;
    plan.set_mtu(4000);
    let cluster = Cluster::fabric(&plan, SwitchKind::OpenVswitch)?;
    let lab = cluster.mtu(9000).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.wait_until_reaches(b.ip())?;
    assert_eq!(a.ping(b.ip(), "-M do -s 4100")?.received, 0);
    a.wait_for_pings(b.ip(), 3, &format!("-M do -s {}", 4000 - 28))
}
