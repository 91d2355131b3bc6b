//! Removes all that Braid made and restores what it changed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::journal::Journal;
use super::lock::Lock;
use super::{interface, routes};
use crate::control::{self, NoDaemon, Request};
use crate::datapath::{self, Pins};
use crate::node::Node;
use crate::os::{Direction, Link, LinkFlags, Netlink};

/// How long a daemon that is starting or stopping is waited for.
const PATIENCE: Duration = Duration::from_secs(20);

/// `braid down`. A running daemon first says goodbye to its peers, and exits.
pub fn down(node: &Node) -> Result<()> {
    datapath::check_privileges()?;
    let pins = Pins::of(node);
    let deadline = Instant::now() + PATIENCE;
    let lock = loop {
        if let Some(lock) = Lock::take(node, pins.dir.exists().then_some(&pins))? {
            break lock;
        }
        match control::call(node, Request::Down) {
            Err(error) if !error.is::<NoDaemon>() => return Err(error),
            _ if Instant::now() > deadline => bail!(
                "a daemon holds {} and does not answer here: stop it, or give its --run-dir",
                node.interface
            ),
            _ => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    remove_all(node, lock)
}

pub fn remove_all(node: &Node, lock: Lock) -> Result<()> {
    let (pins, netlink) = (Pins::of(node), Netlink::open()?);
    let mut journal = Journal::open(node)?;
    let links = netlink.links()?;
    // The interface first, so that nothing is sent while the rails go.
    if let Some(interface) = links
        .iter()
        .find(|link| link.name == node.interface && interface::is_ours(link, &links))
    {
        routes::remove_all(&netlink, interface, &links)?;
        netlink
            .delete_link(interface.index)
            .with_context(|| format!("cannot remove {}", node.interface))?;
    }
    for index in journal.nics.keys().copied().collect::<Vec<_>>() {
        release(&netlink, &pins, &mut journal, index, &links)?;
    }
    pins.remove()?;
    let _ = std::fs::remove_file(node.socket_path());
    lock.remove(node, &journal.remove().made_dirs);
    Ok(())
}

/// Gives a NIC back as it was found, if it is still there.
pub fn release(
    netlink: &Netlink,
    pins: &Pins,
    journal: &mut Journal,
    index: u32,
    links: &[Link],
) -> Result<()> {
    let link = links.iter().find(|link| link.index == index);
    let changes = journal.nics.get(&index).cloned().unwrap_or_default();
    datapath::detach(pins, netlink, index, link)?;
    if let Some(link) = link {
        let restore = || {
            for &mac in &changes.admitted {
                netlink.withdraw_mac(index, mac)?;
            }
            // The qdisc stays if others have put filters on it since.
            let is_bare = |direction| {
                netlink
                    .filters(index, direction)
                    .is_ok_and(|filters| filters.is_empty())
            };
            if changes.added_clsact
                && netlink.has_clsact(index)?
                && is_bare(Direction::Ingress)
                && is_bare(Direction::Egress)
            {
                netlink.delete_clsact(index)?;
            }
            if let Some(mtu) = changes.earlier_mtu {
                netlink.set_mtu(index, mtu)?;
            }
            netlink.set_flags(
                index,
                LinkFlags::empty(),
                LinkFlags::from_bits_retain(changes.flags),
            )
        };
        restore().with_context(|| format!("cannot restore {}", link.name))?;
    }
    journal.update(|record| drop(record.nics.remove(&index)))
}
