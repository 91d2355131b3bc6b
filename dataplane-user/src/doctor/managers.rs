//! Network managers that would undo what Braid sets up, found by the state files that they keep.

use std::ffi::OsStr;
use std::fs;

use procfs::process::{Process, all_processes};

use super::{Devices, Finding, Outcome};
use crate::os::Link;

pub fn claims(devices: &Devices, links: &[Link]) -> Outcome {
    let twin = devices.interface.and_then(|link| link.twin(links));
    let mut findings = Vec::new();
    if runs_here("NetworkManager") {
        findings.extend(
            devices
                .rails
                .iter()
                .chain(&devices.interface)
                .chain(&twin)
                .filter_map(|link| network_manager(link)),
        );
    }
    // The kernel keeps 15 bytes of a program's name. On a rail, networkd only brings the link up.
    if runs_here("systemd-network") {
        findings.extend(devices.interface.and_then(networkd));
        findings.extend(twin.and_then(networkd_on_twin));
    }
    Outcome::of(
        findings,
        "neither NetworkManager nor systemd-networkd interferes",
    )
}

/// State files outlive their manager, and their device numbers mean nothing in another namespace.
fn runs_here(program: &str) -> bool {
    let network = |process: &Process| process.namespaces().ok()?.0.remove(OsStr::new("net"));
    let own = Process::myself().ok().as_ref().and_then(network);
    all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .any(|process| {
            // Only root sees another user's namespace.
            process.stat().is_ok_and(|stat| stat.comm == program)
                && network(&process).is_none_or(|net| Some(net) == own)
        })
}

/// The value of the last `key=value` line.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut entries = text.lines().rev().filter_map(|line| line.split_once('='));
    entries.find_map(|(name, value)| (name.trim() == key).then(|| value.trim().trim_matches('"')))
}

fn network_manager(Link { index, name, .. }: &Link) -> Option<Finding> {
    let state = fs::read_to_string(format!("/run/NetworkManager/devices/{index}")).ok()?;
    (value(&state, "managed")? == "true").then(|| {
        Finding::new(
            format!(
                "NetworkManager manages {name}, and may flush its routes and filters or take it \
                 down"
            ),
            format!(
                "add `unmanaged-devices+=interface-name:{name}` under [keyfile] in \
                 /etc/NetworkManager/conf.d/braid.conf, then run `nmcli general reload conf`"
            ),
        )
    })
}

/// The state of a device that networkd configures, and the file from which it does.
fn networkd_state(Link { index, .. }: &Link) -> Option<(String, String)> {
    let state = fs::read_to_string(format!("/run/systemd/netif/links/{index}")).ok()?;
    let is_managed = value(&state, "ADMIN_STATE")? != "unmanaged";
    let file = value(&state, "NETWORK_FILE")?.to_owned();
    is_managed.then_some((state, file))
}

fn networkd_on_twin(twin: &Link) -> Option<Finding> {
    let (_, file) = networkd_state(twin)?;
    Some(Finding::new(
        format!(
            "systemd-networkd configures {}, the interface's other end, from {file}",
            twin.name
        ),
        "add `Name=!braid-*` under [Match] in that file, then run `networkctl reload`",
    ))
}

fn networkd(link @ Link { name, .. }: &Link) -> Option<Finding> {
    let (state, file) = networkd_state(link)?;
    let drop_ins = value(&state, "NETWORK_FILE_DROP_INS")
        .unwrap_or_default()
        .split(':');
    let settings: Vec<_> = [&*file]
        .into_iter()
        .chain(drop_ins)
        .flat_map(fs::read_to_string)
        .collect();
    let settings = settings.join("\n");
    // The second is an older name, which netplan writes.
    let keeps = ["KeepConfiguration", "CriticalConnection"]
        .iter()
        .any(|key| {
            matches!(
                value(&settings, key),
                Some("static" | "yes" | "true" | "on" | "1")
            )
        });
    (!keeps).then(|| {
        Finding::new(
            format!(
                "systemd-networkd configures {name} from {file}, and will remove Braid's routes \
                 and addresses"
            ),
            if file.contains("-netplan-") {
                format!("add `critical: true` to {name} in /etc/netplan, then run `netplan apply`")
            } else {
                "add `KeepConfiguration=static` under [Network] in that file, then run `networkctl \
                 reload`"
                    .into()
            },
        )
    })
}
