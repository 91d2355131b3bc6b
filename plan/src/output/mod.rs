//! A plan as text: JSON, a report, a picture and switch configs.

pub mod config;
pub mod json;
mod report;
pub mod svg;

use std::io::{self, Write};

use braid_maps::VlanId;

use crate::plan::{Mode, Plan};
use config::Dialect;

/// Writes one file's content.
type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

impl Plan {
    /// The files and directories at the top of what [`Plan::files`] can make.
    pub const OUTPUT: [&str; 10] = [
        "linux-bridge",
        "openvswitch",
        "ios",
        "eos",
        "cumulus",
        "routeros",
        "nodes",
        "fabric.svg",
        "report.txt",
        "plan.json",
    ];

    /// Those of [`Plan::OUTPUT`] that the first release did not write, so that a user may have made them.
    pub const LATER_OUTPUT: [&str; 3] = ["eos", "cumulus", "routeros"];

    /// Whether a file in one of [`Plan::LATER_OUTPUT`] came from a plan.
    pub fn wrote(content: &str) -> bool {
        content.contains(config::UNTRIED)
    }

    /// Hands `write` the relative path and the content of each file that `--out` makes.
    pub fn files<E>(&self, mut write: impl FnMut(&str, Content) -> Result<(), E>) -> Result<(), E> {
        write("plan.json", &|out| self.write_json(out))?;
        write("report.txt", &|out| write!(out, "{}", self.report()))?;
        write("fabric.svg", &|out| write!(out, "{}", self.picture()))?;
        if self.settings.mode == Mode::HostTagged {
            for (host, name) in self.cabling.hosts().iter().enumerate() {
                let path = format!("nodes/{}.json", escaped(name, ""));
                write(&path, &|out| self.write_node_json(host, out))?;
            }
        }
        for (switch, name) in self.cabling.switches().iter().enumerate() {
            for dialect in Dialect::ALL.into_iter().filter(|it| it.serves(self.mode())) {
                let config = self.switch_config(switch, dialect);
                write(&dialect.path(&escaped(name, "")), &|out| {
                    out.write_all(config.as_bytes())
                })?;
            }
        }
        Ok(())
    }
}

/// Percent-encodes all but letters, digits, `-`, `_`, dots after the first byte and `also_safe`.
fn escaped(name: &str, also_safe: &str) -> String {
    let byte = |(place, byte): (usize, u8)| match byte as char {
        c if c.is_ascii_alphanumeric() || "-_".contains(c) || also_safe.contains(c) => c.into(),
        '.' if place > 0 => ".".into(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes()
        .enumerate()
        .map(byte)
        .collect::<Vec<String>>()
        .concat()
}

/// Sorted ids as `101-104,107`.
pub fn vlan_list(vlans: &[VlanId]) -> String {
    let runs = vlans
        .chunk_by(|a, b| a.get() + 1 == b.get())
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    runs.collect::<Vec<_>>().join(",")
}

/// The first few names, and how many more there are.
pub fn some_of<'a>(mut names: impl Iterator<Item = &'a String>) -> String {
    let shown: Vec<_> = names.by_ref().take(6).map(String::as_str).collect();
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
