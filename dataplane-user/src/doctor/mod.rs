//! Looks for what keeps Braid from working, or from working well. It changes nothing.

mod filters;
mod kernel;
mod managers;
mod nics;
mod programs;
mod wiring;

use std::path::Path;

use anyhow::Result;

use crate::config::{self, Nic, Setup, Source};
use crate::control::{self, NoDaemon};
use crate::node::Node;
use crate::os::{Link, Netlink};
use crate::snapshot::Snapshot;

pub enum Outcome {
    /// What was seen to be in order.
    Fine(String),
    /// Why nothing could be checked.
    Skipped(String),
    Found(Vec<Finding>),
}

impl Outcome {
    fn of(findings: Vec<Finding>, otherwise: impl Into<String>) -> Self {
        if findings.is_empty() {
            Self::Fine(otherwise.into())
        } else {
            Self::Found(findings)
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    pub problem: String,
    pub remedy: String,
}

impl Finding {
    fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    /// From one of the errors with which the daemon would refuse to start, which end in their
    /// remedy.
    fn of_refusal(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let (problem, remedy) = message.rsplit_once(": ").unwrap_or((&message, "see above"));
        Self::new(problem, remedy)
    }
}

/// The devices that Braid uses or would use, as far as they exist.
struct Devices<'a> {
    interface: Option<&'a Link>,
    rails: Vec<&'a Link>,
}

/// The outcome for each subject.
pub fn examine(node: &Node, source: &Source) -> Result<Vec<(&'static str, Outcome)>> {
    let (snapshot, daemon) = match control::status(node, false) {
        Ok(snapshot) => (
            Some(snapshot),
            Outcome::Fine(format!("answers for {}", node.interface)),
        ),
        Err(error) if error.is::<NoDaemon>() => (None, Outcome::Skipped(error.to_string())),
        Err(error) => {
            let finding = Finding::new(
                format!("{error:#}"),
                "restart the daemon, which loses no packet",
            );
            (None, Outcome::Found(vec![finding]))
        }
    };
    let mut report = vec![
        ("kernel", kernel::features()),
        ("bpffs", kernel::bpffs(node)),
        ("daemon", daemon),
    ];

    match wanted(source, snapshot.as_ref()) {
        Ok(Some(Wanted { nics, mtu })) => {
            let netlink = Netlink::open()?;
            let links = netlink.links()?;
            let (rails, presence) = nics::find(&nics, &links);
            let interface = links.iter().find(|link| link.name == node.interface);
            let devices = Devices { interface, rails };
            report.push(("rails", presence));
            if !devices.rails.is_empty() {
                report.extend([
                    ("offloads", nics::offloads(&devices)),
                    ("MTU", nics::mtus(&devices, &links, mtu)),
                    ("filters", filters::examine(&devices, snapshot.as_ref())),
                    (
                        "addresses",
                        nics::addresses(&devices, &netlink.addresses()?),
                    ),
                    ("programs", programs::ahead_of_ours(&netlink, &devices)?),
                    ("managers", managers::claims(&devices, &links)),
                ]);
            }
        }
        Ok(None) => report.push((
            "rails",
            Outcome::Skipped("name them with --rail or --config".into()),
        )),
        Err(error) => {
            let finding = Finding::new(
                format!("{error:#}"),
                "correct it, and try it with `braid check`",
            );
            report.push(("config", Outcome::Found(vec![finding])));
        }
    }
    let unknown = || Outcome::Skipped("only a running daemon hears the peers".into());
    report.push((
        "wiring",
        snapshot
            .as_ref()
            .map_or_else(unknown, |it| wiring::survey(node, it)),
    ));
    Ok(report)
}

struct Wanted {
    nics: Vec<Nic>,
    mtu: Option<u32>,
}

/// What the flags ask for, or else what the daemon runs with, or else what the default config says.
fn wanted(source: &Source, snapshot: Option<&Snapshot>) -> Result<Option<Wanted>> {
    if *source == Source::default() {
        if let Some(snapshot) = snapshot {
            let nics = snapshot
                .rails
                .iter()
                .map(|rail| Nic::Device(rail.device.clone()));
            return Ok(Some(Wanted {
                nics: nics.collect(),
                mtu: Some(snapshot.mtu),
            }));
        }
        if !Path::new(config::DEFAULT_FILE).exists() {
            return Ok(None);
        }
    }
    let config = source.load()?;
    let (_, rails) = Setup::plan(&config)?;
    Ok(Some(Wanted {
        nics: rails.into_iter().map(|rail| rail.nic).collect(),
        mtu: config.mtu,
    }))
}
