//! The routes that Braid keeps: to the config's subnets and gateways, and to peers. Each gives way
//! to the administrator's.

mod gateway;
mod hosts;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;

use self::gateway::Gateways;
use self::hosts::HostRoutes;
use super::interface::{self, Interface};
use super::now;
use crate::config::Config;
use crate::health::{Moment, Network, PeerRoute};
use crate::os::{Link, Netlink, Route, RouteFilter, Tuning};

/// A router's tables can take a second to read. After a reading that is longer than this, the next
/// waits, so that they take at most a twentieth of the time.
const LONG_READING: Duration = Duration::from_millis(50);

pub struct Routes {
    filter: RouteFilter,
    hosts: HostRoutes,
    gateways: Gateways,
    /// For kernels that delay an ACK for longer than the route's minimum timeout.
    quick_ack: bool,
    /// The config's part, as it was last applied. `None` once the tables may have changed.
    applied: Option<(Duration, Vec<IpAddr>)>,
    next_reading: Moment,
}

impl Routes {
    pub fn new(kernel: (u32, u32)) -> Self {
        Self {
            filter: RouteFilter::default(),
            hosts: HostRoutes::default(),
            gateways: Gateways::default(),
            quick_ack: kernel < (6, 7),
            applied: None,
            next_reading: Moment::default(),
        }
    }

    /// The routes whose changes matter.
    pub fn filter(&self) -> &RouteFilter {
        &self.filter
    }

    pub fn trouble(&self) -> Option<&str> {
        self.gateways.trouble.get()
    }

    /// Makes the next [`Self::follow`] read the tables.
    pub fn doubt(&mut self) {
        self.applied = None;
    }

    /// Sets our routes right if they may be wrong, and then returns the routes that it found.
    pub fn follow(
        &mut self,
        netlink: &Netlink,
        interface: &Interface,
        config: &Config,
        network: &Network,
        repairs: &mut Vec<String>,
    ) -> Result<Option<Vec<Route>>> {
        let (start, wanted) = (now(), Some((config.rto_min, config.gateways.clone())));
        if self.applied == wanted || start < self.next_reading {
            return Ok(None);
        }
        let devices = Vec::from_iter(interface.stack.iter().map(|link| link.index));
        // Ours must also leave a bridge that the interface has left.
        let tended = [&self.filter.devices[..], &devices].concat();
        let routes = self.read(netlink, &tended, &config.addresses);
        let mut routes = routes.context("cannot list the routes")?;
        let took = Duration::from_nanos(now().ns - start.ns);
        if took > LONG_READING {
            self.next_reading = start + 20 * took;
        }

        restore_subnets(netlink, interface, &config.addresses, &mut routes, repairs)?;
        let ours = (routes.iter()).filter(|route| route.is_ours() && route.uses(&tended));
        let found = (&routes[..], ours.clone().filter(|route| route.is_default()));
        (self.gateways).apply(netlink, interface, &config.gateways, found, repairs)?;

        let is_suppressed = netlink.suppression().context("cannot list the rules")?;
        let is_model = |route: &Route| is_subnet(route, &devices) && !is_suppressed(route);
        let own = Vec::from_iter(interface.addresses.iter().map(|it| it.net.addr()));
        let tuning = Tuning {
            rto_min_ms: config.rto_min.as_millis().max(1) as u32,
            quick_ack: self.quick_ack,
            mtu: None,
        };
        let hosts = HostRoutes::new(&routes, is_model, &own, tuning);
        let earlier = std::mem::replace(&mut self.hosts, hosts);
        let found = ours.filter(|route| route.is_for_one_host());
        let keep_unknown = network.peers().any(|peer| !peer.has_spoken());
        if (self.hosts).apply(netlink, &earlier, found, network.routes(), keep_unknown)? {
            repairs.push("the routes to peers".into());
        }
        (self.filter.devices, self.applied) = (devices, wanted);
        Ok(Some(routes))
    }

    /// Which subnets matter shows only in the routes, so a new one takes a second reading.
    fn read(&mut self, netlink: &Netlink, devices: &[u32], own: &[IpNet]) -> Result<Vec<Route>> {
        self.filter.devices = devices.to_vec();
        let routes = netlink.routes(&self.filter)?;
        let direct = routes.iter().filter(|route| is_subnet(route, devices));
        let subnets = (direct.map(|route| route.to)).chain(own.iter().map(IpNet::trunc));
        let subnets = IpNet::aggregate(&subnets.collect());
        if std::mem::replace(&mut self.filter.subnets, subnets) == self.filter.subnets {
            return Ok(routes);
        }
        Ok(netlink.routes(&self.filter)?)
    }

    pub fn change(&self, netlink: &Netlink, changes: &BTreeMap<IpAddr, Option<PeerRoute>>) {
        self.hosts.change(netlink, changes);
    }

    /// What the host routes cost in the kernel.
    pub fn bytes(&self, network: &Network) -> usize {
        self.hosts.bytes(network.routes())
    }
}

/// Whether peers may be among the neighbours that the route leads to. One for a single host is the
/// administrator's last word on it.
fn is_subnet(route: &Route, devices: &[u32]) -> bool {
    route.is_direct() && route.uses(devices) && !route.is_for_one_host() && !route.is_default()
}

/// Stands in for the routes that the kernel made for the config's addresses, which it does not make
/// again after a flush, for as long as the administrator has put nothing in their place.
fn restore_subnets(
    netlink: &Netlink,
    interface: &Interface,
    wanted: &[IpNet],
    routes: &mut Vec<Route>,
    repairs: &mut Vec<String>,
) -> Result<()> {
    let (device, table) = (interface.link.index, interface.link.table());
    // Read after the routes, so that one which went with its address is not brought back.
    let present = netlink.addresses().context("cannot list the addresses")?;
    let is_set = |&&net: &&IpNet| (present.iter()).any(|it| (it.device, it.net) == (device, net));
    let mut needed = Vec::<Route>::new();
    for &net in wanted.iter().filter(is_set) {
        let stand_in = Route::to_subnet(net, table, device);
        let replaces_it = |route: &Route| {
            (route.to == stand_in.to && !route.is_stand_in())
                && (route.uses(&[device]) || route.table == table && !route.is_automatic())
        };
        let is_first = needed.iter().all(|other| other.to != stand_in.to);
        if is_first && !stand_in.is_for_one_host() && !routes.iter().any(replaces_it) {
            needed.push(stand_in);
        }
    }
    let is_spare = |it: &mut Route| it.is_stand_in() && it.uses(&[device]) && !needed.contains(it);
    for route in routes.extract_if(.., is_spare) {
        (netlink.delete_route(&route))
            .with_context(|| format!("cannot remove our route to {}", route.to))?;
    }
    needed.retain(|route| !routes.contains(route));
    for route in needed {
        match netlink.add_route(&route) {
            Ok(()) => {
                repairs.push(format!("the route to {}", route.to));
                routes.push(route);
            }
            // The address or the interface has just gone, and the next repair sees to that.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EINVAL | libc::ENETDOWN | libc::ENODEV)
                ) => {}
            Err(error) => {
                return Err(error).context(format!("cannot restore the route to {}", route.to));
            }
        }
    }
    Ok(())
}

/// For `braid down`: a bridge outlives the interface, and our routes on it would too.
pub fn remove_all(netlink: &Netlink, interface: &Link, links: &[Link]) -> Result<()> {
    let stack = interface::stack(interface, links);
    let devices = Vec::from_iter(stack.iter().map(|link| link.index));
    let filter = RouteFilter {
        devices,
        ..RouteFilter::default()
    };
    for route in netlink.routes(&filter)? {
        if route.is_ours() && route.uses(&filter.devices) {
            (netlink.delete_route(&route))
                .with_context(|| format!("cannot remove the route to {}", route.to))?;
        }
    }
    Ok(())
}
