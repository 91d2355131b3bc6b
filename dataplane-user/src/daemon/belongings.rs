//! What others have set up on the interface, which the kernel removes when the interface loses its
//! address, goes down or is deleted. A repair that left it out would leave the node cut off.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;

use super::now;
use crate::health::Moment;
use crate::os::{AddressReplica, Link, Netlink, Replica, Route};

/// How long a route waits for its source address to pass duplicate address detection.
const PATIENCE: Duration = Duration::from_secs(5);

/// What happened to the interface. Each takes more with it than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Loss {
    Address,
    Down,
    Deleted,
}

#[derive(Clone)]
struct Belonging {
    name: String,
    goes_with: Loss,
    replica: Replica,
}

#[derive(Default)]
pub struct Belongings {
    /// The interface's own place in a bridge or a VRF.
    membership: Option<Replica>,
    /// As last seen on a whole interface, in the order in which they can be made.
    known: Vec<Belonging>,
    /// With the time at which to give each up.
    lost: Vec<(Belonging, Moment)>,
}

impl Belongings {
    /// Takes stock, unless the interface has come to harm meanwhile. `routes` were read before, and
    /// `addresses` are those that the interface must have.
    pub fn remember(
        &mut self,
        netlink: &Netlink,
        stack: &[Link],
        addresses: &[IpNet],
        routes: &[Route],
    ) -> Result<()> {
        let dependents = dependents(stack);
        let found = netlink.address_replicas(&dependents)?;
        let present = netlink.addresses()?;
        let devices = netlink.device_replicas(&dependents)?;
        let Some((interface, uppers)) = devices.split_first() else {
            return Ok(());
        };
        let has = |net: &IpNet| present.iter().any(|address| address.net == *net);
        let link = &interface.link;
        let is_whole = link.is_up() && (link.is_port() || addresses.iter().all(has));
        if link.index != dependents[0] || !is_whole {
            return Ok(());
        }

        self.membership.clone_from(&interface.membership);
        self.known.clear();
        let mut add = |name, goes_with, replica| {
            self.known.push(Belonging {
                name,
                goes_with,
                replica,
            });
        };
        for upper in uppers {
            let name = &upper.link.name;
            add(name.clone(), Loss::Deleted, upper.device.clone());
            if let Some(replica) = upper.membership.clone() {
                add(format!("the place of {name}"), Loss::Deleted, replica);
            }
        }
        for AddressReplica {
            address, replica, ..
        } in fixed(found)
        {
            let goes_with = match address.net {
                IpNet::V4(_) => Loss::Deleted,
                IpNet::V6(_) => Loss::Down,
            };
            if !addresses.contains(&address.net) {
                add(format!("the address {}", address.net), goes_with, replica);
            }
        }
        let routes = routes.iter();
        let mut routes = Vec::from_iter(routes.filter(|it| it.is_static() && it.uses(&dependents)));
        // A gateway must be in reach before a route can name it.
        routes.sort_by_key(|route| !route.is_direct());
        for route in routes {
            let name = format!("the route to {}", route.to);
            add(name, Loss::Address, route.into());
        }
        Ok(())
    }

    pub fn note(&mut self, loss: Loss) {
        let gone = self.known.extract_if(.., |it| it.goes_with <= loss);
        let until = now() + PATIENCE;
        self.lost.extend(gone.map(|belonging| (belonging, until)));
    }

    /// For an interface that has just been made again, and has no address yet.
    pub fn rejoin(&self, netlink: &Netlink, name: &str) {
        if let Some(Err(error)) = self.membership.as_ref().map(|it| netlink.replay(it)) {
            tracing::warn!("cannot put {name} back into its bridge or VRF: {error}");
        }
    }

    /// Makes again what was lost, on an interface that is up.
    pub fn restore(&mut self, netlink: &Netlink, name: &str, repairs: &mut Vec<String>) {
        let (mut restored, mut failures) = (false, Vec::new());
        self.lost.retain(|(belonging, until)| {
            match netlink.replay(&belonging.replica) {
                Ok(()) => restored = true,
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) && now() < *until => {
                    return true;
                }
                Err(error) => failures.push(format!("{} ({error})", belonging.name)),
            }
            false
        });
        if !failures.is_empty() {
            let failures = crate::report::text::some_of(failures);
            tracing::warn!("cannot put back on {name}: {failures}");
        }
        repairs.extend(restored.then(|| format!("what others had set up on {name}")));
    }
}

/// The interface, and the devices that are deleted with it. Those of a virtual router are left to
/// keepalived, which makes them again.
fn dependents(stack: &[Link]) -> Vec<u32> {
    let mut dependents = vec![stack[0].index];
    for link in &stack[1..] {
        let is_vrrp = matches!(link.mac.octets, [0, 0, 0x5e, 0, 1 | 2, _]);
        if !is_vrrp && link.parent.is_some_and(|it| dependents.contains(&it)) {
            dependents.push(link.index);
        }
    }
    dependents
}

/// Each device's first address in each subnet. A later one, or one without a subnet, may be a
/// floating address that another node has taken over by now.
fn fixed(mut addresses: Vec<AddressReplica>) -> Vec<AddressReplica> {
    let mut subnets = BTreeSet::new();
    addresses.sort_by_key(|it| it.added);
    addresses.retain(|AddressReplica { address, .. }| {
        address.net.prefix_len() < address.net.max_prefix_len()
            && subnets.insert((address.device, address.net.trunc()))
    });
    addresses
}
