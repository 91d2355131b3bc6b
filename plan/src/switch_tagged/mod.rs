//! Switch-tagged mode: the port on which a frame enters a switch decides its VLAN.
//!
//! A reply comes back in another VLAN than the request went in, so switches cannot learn where a
//! host is. Every switch on a route gets a static entry instead.

mod reuse;
mod scheme;
mod simple;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use braid_maps::VlanId;

pub use reuse::design as reuse;
pub use simple::design as simple;

use crate::cabling::Cabling;
use crate::forwarding::{
    Design, Forwarding, MAX_BEST_VLANS, Membership, Routing, StaticEntry, add_vlan,
};
use crate::graph::{Channel, Fabric};

/// The entries grow with the square of this, and would overflow any switch.
const MAX_HOST_PORTS: usize = 4096;

/// Fails unless each host port has a MAC address of its own.
pub fn check_macs(cabling: &Cabling, fabric: &Fabric) -> Result<()> {
    ensure!(
        fabric.accesses.len() <= MAX_HOST_PORTS,
        "switch-tagged mode takes at most {MAX_HOST_PORTS} host ports in a fabric, not {}; \
         use --mode host-tagged",
        fabric.accesses.len()
    );
    let mut owners = HashMap::new();
    for access in &fabric.accesses {
        let plug = access.plug.opposite();
        let (line, port) = (cabling.cables()[plug.cable()].line, cabling.label(plug));
        let key = ["left_mac", "right_mac"][plug.0 % 2];
        let Some(mac) = cabling.end(plug).mac else {
            bail!(
                "line {line}: switch-tagged mode needs the MAC address of {port:?}; add \
                 {key}=\"...\""
            );
        };
        ensure!(
            !mac.is_group(),
            "line {line}: {key}: \"{mac}\" is a multicast address, not a host's"
        );
        if let Some(owner) = owners.insert(mac, port) {
            bail!("line {line}: {key}: \"{mac}\" is also the address of {owner:?}");
        }
    }
    Ok(())
}

/// How an assignment tags frames.
trait Tagging: Forwarding {
    /// The VLAN that frames from a host port join.
    fn pvid(&self, access: usize) -> VlanId;

    /// The VLAN that frames join at the far end of `channel`, or `None` if they keep their tag.
    fn retag(&self, channel: Channel) -> Option<VlanId>;
}

impl<T: Tagging> Routing for T {
    fn vlans(&self, fabric: &Fabric, from: usize, to: usize) -> [Vec<VlanId>; 2] {
        let target = fabric.accesses_of(to).start;
        let with_length = |access: usize| {
            let mut way = Vec::new();
            self.trace(fabric, access, target, 0, &mut way);
            (way.len(), self.pvid(access))
        };
        let mut ways: Vec<_> = fabric.accesses_of(from).map(with_length).collect();
        ways.sort_unstable();
        ways.dedup();
        let best = ways
            .iter()
            .filter(|way| way.0 == ways[0].0)
            .take(MAX_BEST_VLANS);
        [best.map(|way| way.1).collect(), Vec::new()]
    }
}

/// Follows every route, and gives the ports and switches on it what they need to forward it.
fn configure(fabric: &Fabric, tagging: impl Tagging + 'static, broadcast_copies: usize) -> Design {
    let mut trunks = vec![Membership::default(); 2 * fabric.links.len()];
    let mut entries = vec![Vec::new(); fabric.size()];
    let mut host_vlans = vec![Vec::new(); fabric.leaves];
    let mut way = Vec::new();
    for target in 0..fabric.accesses.len() {
        let mut done = HashSet::new();
        for (source, access) in fabric.accesses.iter().enumerate() {
            let (mut switch, mut vlan) = (access.switch, tagging.pvid(source));
            if done.contains(&(switch, vlan)) {
                continue;
            }
            way.clear();
            tagging.trace(fabric, source, target, 0, &mut way);
            for channel in way.iter().copied().map(Some).chain([None]) {
                if !done.insert((switch, vlan)) {
                    break;
                }
                entries[switch].push(StaticEntry {
                    vlan,
                    target: target as u32,
                    channel,
                });
                match channel {
                    Some(channel) => {
                        vlan = join(&mut trunks, channel, vlan, tagging.retag(channel));
                        switch = fabric.head(channel);
                    }
                    None => add_vlan(&mut host_vlans[switch], vlan),
                }
            }
        }
    }
    let access = |index: usize| Membership {
        pvid: Some(tagging.pvid(index)),
        tagged: Vec::new(),
        untagged: host_vlans[fabric.accesses[index].switch].clone(),
    };
    Design {
        accesses: (0..fabric.accesses.len()).map(access).collect(),
        routing: Box::new(tagging),
        trunks,
        entries,
        unprotected: Vec::new(),
        broadcast_copies,
    }
}

/// Lets `vlan` cross `channel`, and returns the VLAN that its frames are in at the far end.
fn join(
    trunks: &mut [Membership],
    channel: Channel,
    vlan: VlanId,
    retag: Option<VlanId>,
) -> VlanId {
    let [near, far] = trunks
        .get_disjoint_mut([channel.0, channel.reverse().0])
        .expect("a link has two ends");
    match retag {
        Some(pvid) => {
            add_vlan(&mut near.untagged, vlan);
            add_vlan(&mut far.untagged, pvid);
            far.pvid = Some(pvid);
        }
        None => {
            add_vlan(&mut near.tagged, vlan);
            add_vlan(&mut far.tagged, vlan);
        }
    }
    retag.unwrap_or(vlan)
}
