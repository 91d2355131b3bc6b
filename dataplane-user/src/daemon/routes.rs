//! A host route for each address of each peer. It lowers TCP's minimum retransmission timeout,
//! which is what a stream waits out after a cut, and carries the MTU of the paths in use.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use braid_maps::Mac;

use crate::os::{Address, HostRoute, Netlink};

#[derive(Default)]
pub struct HostRoutes {
    /// Two peers may both claim an address while it floats from one to the other.
    routes: BTreeMap<(Mac, IpAddr), HostRoute>,
    /// Ours. A peer's address gets a route only within one of their subnets.
    addresses: Vec<Address>,
    rto_min: Duration,
    /// For kernels that delay an ACK for longer than the route's minimum timeout.
    quick_ack: bool,
}

impl HostRoutes {
    pub fn new(kernel: (u32, u32)) -> Self {
        Self {
            quick_ack: kernel < (6, 7),
            ..Self::default()
        }
    }

    /// Tells whether every peer's routes must be set again.
    pub fn configure(&mut self, addresses: &[Address], rto_min: Duration) -> bool {
        let changed = self.addresses != addresses || self.rto_min != rto_min;
        (self.addresses, self.rto_min) = (addresses.to_vec(), rto_min);
        changed
    }

    fn route(&self, to: IpAddr, mtu: Option<u16>) -> Option<HostRoute> {
        let own = self
            .addresses
            .iter()
            .filter(|own| own.net.contains(&to))
            .min_by_key(|own| std::cmp::Reverse(own.net.prefix_len()))?;
        let is_ours = self.addresses.iter().any(|own| own.net.addr() == to);
        let source = if let IpAddr::V4(source) = own.net.addr() {
            Some(source)
        } else {
            None
        };
        let rto_min_ms = self.rto_min.as_millis().clamp(1, u16::MAX.into()) as u16;
        (!is_ours).then_some(HostRoute {
            device: own.device,
            source,
            rto_min_ms,
            mtu: mtu.unwrap_or(0),
            quick_ack: self.quick_ack,
        })
    }

    /// Replaces a peer's routes. One that the kernel refuses now is left to [`Self::restore`].
    pub fn set(&mut self, netlink: &Netlink, peer: Mac, addresses: &[IpAddr], mtu: Option<u16>) {
        let wanted: BTreeMap<IpAddr, HostRoute> = addresses
            .iter()
            .filter_map(|&to| Some((to, self.route(to, mtu)?)))
            .collect();
        let all =
            (peer, Ipv4Addr::UNSPECIFIED.into())..=(peer, Ipv6Addr::from_bits(u128::MAX).into());
        let unwanted: Vec<_> = self
            .routes
            .extract_if(all, |(_, to), _| !wanted.contains_key(to))
            .collect();
        let mut result = Ok(());
        for ((_, to), route) in unwanted {
            if self.routes.keys().all(|&(_, other)| other != to) {
                result = result.and(netlink.delete_host_route(to, route.device));
            }
        }
        for (to, route) in wanted {
            if self.routes.insert((peer, to), route) != Some(route) {
                result = result.and(netlink.set_host_route(to, &route));
            }
        }
        if let Err(error) = result {
            tracing::debug!("cannot set the routes to {peer}: {error}");
        }
    }

    /// Puts back the routes that are gone, and returns their number. Others with our mark are an
    /// earlier daemon's, and are kept while some peer has yet to tell us its addresses.
    pub fn restore(&self, netlink: &Netlink, keep_unknown: bool) -> Result<usize> {
        let is_on_our_device =
            |route: &HostRoute| self.addresses.iter().any(|own| own.device == route.device);
        let found = netlink.host_routes().context("cannot list the routes")?;
        let mut found: BTreeMap<IpAddr, HostRoute> = found
            .into_iter()
            .filter(|(_, route)| is_on_our_device(route))
            .collect();
        let wanted: BTreeMap<IpAddr, &HostRoute> = self
            .routes
            .iter()
            .map(|(&(_, to), route)| (to, route))
            .collect();
        let missing = wanted
            .into_iter()
            .filter(|(to, route)| found.remove(to).as_ref() != Some(route));
        let restored = missing
            .filter(|(to, route)| netlink.set_host_route(*to, route).is_ok())
            .count();
        for (to, route) in found.into_iter().filter(|_| !keep_unknown) {
            netlink.delete_host_route(to, route.device)?;
        }
        Ok(restored)
    }

    /// What the routes cost here and in the kernel's routing table.
    pub fn bytes(&self) -> usize {
        /// A leaf, an alias and a share of the trie; for IPv6, a `fib6_info` and two nodes.
        const KERNEL: [usize; 2] = [136, 384];
        let entry = 2 * size_of::<((Mac, IpAddr), HostRoute)>();
        self.routes
            .keys()
            .map(|(_, to)| entry + KERNEL[usize::from(to.is_ipv6())])
            .sum()
    }
}
