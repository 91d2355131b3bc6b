//! Finds the NICs that the config names.

use anyhow::{Context, Result, bail, ensure};
use braid_maps::Mac;

use super::journal::Journal;
use crate::config::{Nic, RailSetup};
use crate::node::Node;
use crate::os::{Link, ethtool};
use crate::report::text::some_of;

/// A VLAN device, a macvlan, a bond or a bridge can have its NIC's MAC too.
pub fn has_mac(link: &Link, mac: Mac) -> bool {
    link.permanent_mac == mac && matches!(link.kind.as_deref(), None | Some("veth" | "tun"))
}

/// The device that the config means, if it is fit to be a rail.
pub fn find<'a>(nic: &Nic, links: &'a [Link]) -> Result<&'a Link> {
    let found = links.iter().find(|link| match nic {
        Nic::Device(name) => link.name == *name,
        Nic::Mac(mac) => has_mac(link, *mac),
        Nic::Pci(address) => {
            ethtool::driver(&link.name).is_some_and(|driver| driver.bus == *address)
        }
    });
    let is_nic = |link: &Link| {
        link.is_ethernet
            && link.kind.as_deref() != Some("ifb")
            && !super::interface::is_either_end(link, links)
    };
    let Some(link) = found else {
        let names: Vec<_> = links
            .iter()
            .filter(|link| is_nic(link))
            .map(|link| &link.name)
            .collect();
        bail!(
            "no such device (found {})",
            if names.is_empty() {
                "none".into()
            } else {
                some_of(names)
            }
        );
    };
    ensure!(is_nic(link), "{} is not an Ethernet NIC", link.name);
    if let Some(master) = links
        .iter()
        .find(|master| Some(master.index) == link.master)
    {
        bail!(
            "{0} is a port of {1}: release it with `ip link set {0} nomaster`",
            link.name,
            master.name
        );
    }
    Ok(link)
}

/// The NIC of each rail. Those of a config may be absent, so that a node boots with a broken one.
pub fn find_all<'a>(
    node: &Node,
    rails: &[RailSetup],
    links: &'a [Link],
) -> Result<Vec<Option<&'a Link>>> {
    let mut nics = Vec::new();
    for rail in rails {
        let link = match find(&rail.nic, links) {
            Err(error) if rail.required => return Err(error.context(format!("rail {}", rail.nic))),
            found => found.ok(),
        };
        if let Some(link) = link {
            ensure!(
                !nics.contains(&Some(link)),
                "rail {}: {} is listed twice",
                rail.nic,
                link.name
            );
            if let Some((other, _)) =
                Journal::others(node).find(|(_, journal)| journal.nics.contains_key(&link.index))
            {
                bail!(
                    "rail {}: it already belongs to {other}: run `braid down --interface {other}` \
                     first",
                    rail.nic
                );
            }
        }
        nics.push(link);
    }
    Ok(nics)
}

/// Fails, with the first rail's trouble, if no rail has a NIC.
pub fn ensure_some(rails: &[RailSetup], links: &[Link]) -> Result<()> {
    let results = rails.iter().map(|rail| {
        find(&rail.nic, links)
            .map(drop)
            .with_context(|| format!("rail {}", rail.nic))
    });
    results
        .reduce(|first, next| if next.is_ok() { next } else { first })
        .context("there are no rails")?
}
