//! Removes all that Braid made and restores what it changed. No failure stops it: it does what it
//! can, and says what is left.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use braid_maps::limits;
use nix::sys::signal::{Signal, kill};

use super::journal::{Changes, Journal};
use super::lock::Lock;
use super::{interface, routes};
use crate::control::{self, Request};
use crate::datapath::{self, Pins};
use crate::node::Node;
use crate::os::{Direction, Link, LinkFlags, Netlink, ethtool};

/// How long a daemon that is starting or stopping is waited for.
const PATIENCE: Duration = Duration::from_secs(25);

/// What could not be undone, each with its cause.
#[derive(Default)]
struct Left(Vec<String>);

impl Left {
    fn note(&mut self, what: String, result: Result<(), impl Into<anyhow::Error>>) {
        let words = |error: anyhow::Error| format!("{what} ({error:#})");
        self.0.extend(result.err().map(Into::into).map(words));
    }

    fn into_result(self) -> Result<()> {
        ensure!(self.0.is_empty(), "cannot undo {}", self.0.join("; nor "));
        Ok(())
    }
}

/// `braid down`. A running daemon first says goodbye to its peers, and exits.
pub fn down(node: &Node) -> Result<()> {
    datapath::check_privileges()?;
    let pins = Pins::of(node);
    let deadline = Instant::now() + PATIENCE;
    // For a daemon that is paused, and then for one that is stuck. Either would repair all that we
    // remove, once it woke.
    let mut signals = [&[Signal::SIGTERM, Signal::SIGCONT][..], &[Signal::SIGKILL]].into_iter();
    let lock = loop {
        if let Some(lock) = Lock::take_what_there_is(node, &pins) {
            break lock;
        }
        if Instant::now() > deadline {
            bail!(
                "a daemon holds {} and does not answer here, so nothing was removed: stop it, or \
                 give its --run-dir",
                node.interface
            );
        }
        if control::call(node, Request::Down).is_err_and(|error| error.is::<control::Silence>())
            && let Some(daemon) = control::daemon_pid(node)
        {
            for &signal in signals.next().unwrap_or_default() {
                // It may just have ended.
                let _ = kill(daemon, signal);
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    remove_all(node, lock)
}

pub fn remove_all(node: &Node, lock: Lock) -> Result<()> {
    let (pins, mut left) = (Pins::of(node), Left::default());
    let (mut journal, _) = Journal::open(node);
    let devices = restore_devices(node, &pins, &journal, &mut left);
    let undone = devices.as_ref().map_or(Vec::new(), Clone::clone);
    left.note("the changes to the devices".into(), devices.map(drop));
    left.note("the pins".into(), pins.remove());
    let _ = std::fs::remove_file(node.socket_path());
    if journal.nics.keys().all(|index| undone.contains(index)) {
        lock.remove(node, &journal.remove().made_dirs);
    } else {
        // The next `braid down` tries the rest again, and repeating more does no harm.
        let _ = journal.update(|record| record.nics.retain(|index, _| !undone.contains(index)));
    }
    left.into_result()
}

/// Returns the NICs that are as they were found.
fn restore_devices(
    node: &Node,
    pins: &Pins,
    journal: &Journal,
    left: &mut Left,
) -> Result<Vec<u32>> {
    let netlink = Netlink::open()?;
    let links = netlink.links()?;
    let is_it = |link: &&Link| link.name == node.interface || link.index == journal.interface;
    let mut interfaces = links.iter().filter(|link| interface::is_ours(link, &links));
    let is_alone = interfaces.clone().count() == 1;
    let interface = interfaces.find(is_it);

    let mut nics = BTreeMap::clone(&journal.nics);
    if nics.is_empty() {
        // The journal may have been lost, but the programs tell which the rails are.
        let is_rail = |link: &&Link| {
            let runs_ours = || datapath::is_attached(&netlink, link, Direction::Ingress);
            pins.has_rail(link.index)
                || interface.is_some()
                    && is_alone
                    && !interface::is_either_end(link, &links)
                    && runs_ours().unwrap_or(false)
        };
        for link in links.iter().filter(is_rail) {
            nics.insert(link.index, guess_changes(interface));
            let cause = anyhow!(
                "the journal in {} is lost, so see with `ip link` whether they are as you want them",
                node.run_dir.display()
            );
            left.note(
                format!("the flags and the MTU of {}", link.name),
                Err(cause),
            );
        }
    }

    // The interface first, so that nothing is sent while the rails go.
    if let Some(link @ Link { name, index, .. }) = interface {
        let routes = routes::remove_all(&netlink, link, &links);
        left.note(format!("the routes over {name}"), routes);
        left.note(format!("the interface {name}"), netlink.delete_link(*index));
    }
    nics.retain(|&index, changes| restore(&netlink, pins, index, changes, &links, left));
    Ok(nics.into_keys().collect())
}

fn guess_changes(interface: Option<&Link>) -> Changes {
    let mut changes = Changes::default();
    if let Some(mac) = interface.map(|link| link.mac) {
        let rails = (0..limits::RAILS as u8).filter(|_| mac.is_node());
        changes.admitted = rails.map(|rail| mac.with_rail(rail)).chain([mac]).collect();
    }
    changes
}

/// Gives back a NIC that is a rail no longer.
pub fn release(
    netlink: &Netlink,
    pins: &Pins,
    journal: &mut Journal,
    index: u32,
    links: &[Link],
) -> Result<()> {
    let mut left = Left::default();
    restore(
        netlink,
        pins,
        index,
        &journal.nics[&index],
        links,
        &mut left,
    );
    left.into_result()?;
    journal.update(|record| drop(record.nics.remove(&index)))
}

/// Makes a NIC as it was found, if it is still there. Tells whether all of that succeeded.
fn restore(
    netlink: &Netlink,
    pins: &Pins,
    index: u32,
    changes: &Changes,
    links: &[Link],
    left: &mut Left,
) -> bool {
    let link = links.iter().find(|link| link.index == index);
    let detached = datapath::detach(pins, netlink, index, link);
    let Some(Link { name, .. }) = link else {
        return true;
    };
    let earlier = left.0.len();
    left.note(format!("the programs on {name}"), detached);
    if link.is_some_and(|link| link.xdp_program.is_some()) {
        let what = format!("the offloads of {name}");
        left.note(what, ethtool::renew_offloads(name));
    }
    for &mac in &changes.admitted {
        let what = format!("{mac} in the filter of {name}");
        left.note(what, netlink.withdraw_mac(index, mac));
    }
    if changes.added_clsact {
        let what = format!("the clsact qdisc on {name}");
        left.note(what, remove_bare_clsact(netlink, index));
    }
    let flags = LinkFlags::from_bits_retain(changes.flags);
    let cleared = netlink.set_flags(index, LinkFlags::empty(), flags);
    left.note(format!("the flags of {name}"), cleared);
    if let Some(mtu) = changes.earlier_mtu {
        let what = format!("the MTU of {name}, which was {mtu}");
        left.note(what, netlink.set_mtu(index, mtu));
    }
    left.0.len() == earlier
}

/// The qdisc stays if others have put filters on it since.
fn remove_bare_clsact(netlink: &Netlink, index: u32) -> std::io::Result<()> {
    let is_bare = |direction| netlink.filters(index, direction).map(|it| it.is_empty());
    if netlink.has_clsact(index)? && is_bare(Direction::Ingress)? && is_bare(Direction::Egress)? {
        netlink.delete_clsact(index)?;
    }
    Ok(())
}
