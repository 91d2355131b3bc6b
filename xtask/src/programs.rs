//! The programs that operators run on a bond, which the tests run on Braid.
//!
//! They are unpacked into `target/programs`, and laid over a lab host's system directories there.
//! Installed, they would take over the machine's own network and clock.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::apt;
use crate::process::{Run, workspace};

const PACKAGES: &[&str] = &[
    "avahi-daemon",
    "bridge-utils",
    "chrony",
    "containernetworking-plugins",
    "corosync",
    "haproxy",
    "ifupdown",
    "ipvsadm",
    "isc-dhcp-client",
    "keepalived",
    "linuxptp",
    "netplan.io",
    "prometheus-node-exporter",
    "tcpdump",
];

/// Does nothing if an earlier run has unpacked the same list.
pub fn unpack() -> Result<()> {
    let root = workspace().join("target/programs");
    let (stamp, list) = (root.join("packages"), PACKAGES.join("\n"));
    if fs::read_to_string(&stamp).is_ok_and(|unpacked| unpacked == list) {
        return Ok(());
    }
    _ = fs::remove_dir_all(&root);
    fs::create_dir_all(&root)?;
    apt::unpack_with_dependencies(PACKAGES, &root)?;
    // On the machine these are links into /usr.
    for directory in ["bin", "lib", "sbin"].map(|name| root.join(name)) {
        if directory.exists() {
            let mut merge = Command::new("cp");
            merge.args(["--archive", "--link", "--remove-destination"]);
            merge.arg(directory).arg(root.join("usr")).run()?;
        }
    }
    Ok(fs::write(stamp, list)?)
}
