//! A host route for each address of each peer. It lowers TCP's minimum retransmission timeout,
//! which is what a stream waits out after a cut, and carries the MTU of the paths in use.
//!
//! It is a copy of the route that would serve the address without it, in that route's table. So it
//! changes how TCP behaves, and never where a packet goes or from which address.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::health::PeerRoute;
use crate::os::{Netlink, Route, Tuning};

/// How routes are made. For which addresses, the network knows.
#[derive(Default)]
pub struct HostRoutes {
    /// For each table that leads to our devices, its routes in the order in which the kernel
    /// prefers them. `None` is one that must be left as it is.
    tables: Vec<Vec<(IpNet, Option<Route>)>>,
    tuning: Option<Tuning>,
}

impl HostRoutes {
    /// `is_model` tells the routes that may be copied. `own` are this node's addresses.
    pub fn new(
        routes: &[Route],
        is_model: impl Fn(&Route) -> bool,
        own: &[IpAddr],
        tuning: Tuning,
    ) -> Self {
        let mut others: Vec<_> = routes.iter().filter(|route| !route.is_ours()).collect();
        others.sort_by_key(|it| {
            let length = Reverse(it.to.prefix_len());
            (it.table, length, !it.is_selective(), it.metric)
        });
        let entries = |table: &[&Route]| {
            let own = own.iter().map(|&address| (address.into(), None));
            let entry = |&route: &&Route| (route.to, is_model(route).then(|| route.clone()));
            own.chain(table.iter().map(entry)).collect()
        };
        let tables = others.chunk_by(|a, b| a.table == b.table);
        let tables = tables.filter(|table| table.iter().any(|route| is_model(route)));
        Self {
            tables: tables.map(entries).collect(),
            tuning: Some(tuning),
        }
    }

    /// One for each table that has use for it.
    fn routes(&self, to: IpAddr, mtu: Option<u32>) -> impl Iterator<Item = Route> {
        self.tables.iter().filter_map(move |table| {
            let (_, model) = table.iter().find(|(net, _)| net.contains(&to))?;
            (model.as_ref()?).narrowed(
                to,
                Tuning {
                    mtu,
                    ..self.tuning?
                },
            )
        })
    }

    /// A change that the kernel refuses now is left to [`Self::apply`].
    pub fn change(&self, netlink: &Netlink, changes: &BTreeMap<IpAddr, Option<PeerRoute>>) {
        for (&to, change) in changes {
            let wanted = change.iter().flat_map(|peer| self.routes(to, mtu(peer)));
            let wanted = Vec::from_iter(wanted);
            // With the least of MTUs there is a route wherever there can be one.
            let is_spare = |old: &Route| wanted.iter().all(|new| new.table != old.table);
            let removed = (self.routes(to, Some(1)).filter(is_spare))
                .map(|route| netlink.delete_route(&route));
            let added = wanted.iter().map(|route| netlink.add_route(route));
            for error in removed.chain(added).filter_map(Result::err) {
                tracing::debug!("cannot change the route to {to}: {error}");
            }
        }
    }

    /// Turns the host routes that were `found` into those that are wanted, and tells whether one
    /// that `earlier` had made was gone. Those to other addresses are an earlier daemon's, and are
    /// kept while some peer has yet to tell us its addresses.
    pub fn apply<'a>(
        &self,
        netlink: &Netlink,
        earlier: &Self,
        found: impl Iterator<Item = &'a Route>,
        peers: impl Iterator<Item = (IpAddr, PeerRoute)>,
        keep_unknown: bool,
    ) -> Result<bool> {
        let key = |route: &Route| (route.table, route.to);
        let mut found: BTreeMap<_, _> = found.map(|route| (key(route), route)).collect();
        let unknown = found.values().filter(|_| keep_unknown);
        let mut mtus: BTreeMap<_, _> = unknown.map(|it| (it.to.addr(), it.mtu())).collect();
        mtus.extend(peers.map(|(to, peer)| (to, mtu(&peer))));

        let mut was_gone = false;
        for (to, mtu) in mtus {
            for route in self.routes(to, mtu) {
                let old = found.remove(&key(&route));
                // A refusal means that the model has gone too, of which the kernel is about to tell.
                if old != Some(&route) && netlink.add_route(&route).is_ok() {
                    was_gone |= old.is_none() && earlier.routes(to, mtu).any(|it| it == route);
                }
            }
        }
        for route in found.into_values() {
            (netlink.delete_route(route))
                .with_context(|| format!("cannot remove the route to {}", route.to))?;
        }
        Ok(was_gone)
    }

    /// What the routes cost in the kernel's routing table.
    pub fn bytes(&self, peers: impl Iterator<Item = (IpAddr, PeerRoute)>) -> usize {
        /// A leaf, an alias and a share of the trie; for IPv6, a `fib6_info` and two nodes.
        const KERNEL: [usize; 2] = [136, 384];
        let each = |to: IpAddr| KERNEL[usize::from(to.is_ipv6())];
        (peers.map(|(to, peer)| self.routes(to, mtu(&peer)).count() * each(to))).sum()
    }
}

fn mtu(peer: &PeerRoute) -> Option<u32> {
    peer.mtu.map(|mtu| mtu.get().into())
}
