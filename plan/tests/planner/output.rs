use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use braid_plan::Dialect;

use crate::*;

const PORT: &str = "$(touch pwned); 'a' `b` <c>&?";

fn awkward_plan(options: &Options) -> Plan {
    let dot = format!(
        "graph {{ \"../<h>\" [function=host] \"../<h>\" -- \"../&s?\":\"{PORT}\" [left_mac=020000000001] }}"
    );
    try_plan(&dot, options).unwrap()
}

fn files(plan: &Plan) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let result = plan.files(|path, content| {
        let mut bytes = Vec::new();
        content(&mut bytes)
            .map(|()| drop(files.insert(path.to_owned(), String::from_utf8(bytes).unwrap())))
    });
    result.unwrap();
    files
}

#[test]
fn names_stay_text_in_paths_pictures_and_ios_configs() {
    let files = files(&awkward_plan(&Options::default()));
    assert_eq!(
        files.keys().collect::<Vec<_>>(),
        [
            "fabric.svg",
            "ios/%2E.%2F%26s%3F.cfg",
            "linux-bridge/%2E.%2F%26s%3F.sh",
            "nodes/%2E.%2F%3Ch%3E.json",
            "openvswitch/%2E.%2F%26s%3F.sh",
            "plan.json",
            "report.txt",
        ]
    );
    assert!(files["fabric.svg"].contains(">../&amp;s?<") && !files["fabric.svg"].contains("<h>"));
    assert!(!files["ios/%2E.%2F%26s%3F.cfg"].contains(['?', '$', '`']));
}

#[test]
fn names_reach_commands_as_single_words() {
    let dir = tempfile::tempdir().unwrap();
    for tool in ["ip", "bridge", "ovs-vsctl", "ovs-ofctl"] {
        let path = dir.path().join(tool);
        fs::write(&path, "#!/bin/sh\nprintf '%s\\n' \"$@\" >> words\n").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    for options in [Options::default(), switch_tagged(Assignment::Simple)] {
        for dialect in [Dialect::LinuxBridge, Dialect::OpenVswitch] {
            let status = Command::new("/bin/sh")
                .args(["-c", &awkward_plan(&options).switch_config(0, dialect)])
                .env("PATH", dir.path())
                .env("PORT_PREFIX", "x")
                .current_dir(&dir)
                .status();
            assert!(status.unwrap().success());
            let words = fs::read_to_string(dir.path().join("words")).unwrap();
            let ports: Vec<_> = words
                .lines()
                .filter(|word| word.contains("pwned"))
                .collect();
            assert!(!ports.is_empty() && ports.iter().all(|word| *word == format!("x{PORT}")));
            fs::remove_file(dir.path().join("words")).unwrap();
        }
    }
}

#[test]
fn a_loopback_cable_is_kept_from_forwarding_in_every_dialect() {
    let files = files(&try_plan(OPERATORS_FILE, &Options::default()).unwrap());
    for script in ["openvswitch/rack1-a.sh", "linux-bridge/rack1-a.sh"] {
        assert!(files[script].contains("Ethernet21") && !files[script].contains("Ethernet19"));
    }
    let ios = &files["ios/rack1-a.cfg"];
    assert!(ios.contains("to rack1-a:Ethernet20\n switchport trunk allowed vlan none\n"));
    assert!(ios.contains("\nno spanning-tree vlan 101-104\n"));
}

#[test]
fn the_picture_shows_every_switch_and_vlan() {
    let svg =
        &files(&try_plan(&generate(mesh(&[3, 3])), &Options::default()).unwrap())["fabric.svg"];
    for label in [">s0-0<", ">s2-2<", ">VLAN 101<", ">VLAN 103<"] {
        assert_eq!(svg.matches(label).count(), 1, "{label}");
    }
    assert!(!svg.contains("NaN"));
}
