//! The default routes that the config's `gateway` asks for.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};

use crate::daemon::interface::Interface;
use crate::daemon::trouble::Trouble;
use crate::os::{Netlink, Route};

#[derive(Default)]
pub struct Gateways {
    /// Those that have had their route.
    routed: Vec<IpAddr>,
    pub trouble: Trouble,
}

impl Gateways {
    /// `found` are our default routes among `routes`. A gateway that cannot be used is no error:
    /// its subnet may come later, by DHCP.
    pub fn apply<'a>(
        &mut self,
        netlink: &Netlink,
        interface: &Interface,
        gateways: &[IpAddr],
        (routes, found): (&[Route], impl Iterator<Item = &'a Route>),
        repairs: &mut Vec<String>,
    ) -> Result<()> {
        let wanted = gateways.iter().map(|&it| route_via(it, interface, routes));
        let wanted = Vec::from_iter(wanted);
        for route in found {
            if !wanted.iter().flatten().any(|wanted| wanted == route) {
                (netlink.delete_route(route)).context("cannot remove the old default route")?;
            }
        }
        self.routed.retain(|gateway| gateways.contains(gateway));
        let mut set = |gateway: IpAddr, route: Result<Route>| {
            let route = route?;
            if !routes.contains(&route) {
                netlink.add_route(&route).context("its route is refused")?;
                if self.routed.contains(&gateway) {
                    repairs.push(format!("the route through {gateway}"));
                }
            }
            self.routed.retain(|&other| other != gateway);
            self.routed.push(gateway);
            let rivals = routes.iter().filter(|it| !it.is_selective());
            let mut rivals = rivals.filter(|it| (it.to, it.table) == (route.to, route.table));
            if rivals.any(|rival| rival.metric < route.metric) {
                bail!("another default route comes first; remove it, or raise its metric");
            }
            Ok(())
        };
        let failures = gateways.iter().zip(wanted).filter_map(|(&gateway, route)| {
            let error = set(gateway, route).err()?;
            Some(format!("gateway {gateway} is not in use: {error:#}"))
        });
        self.trouble.set(failures.reduce(|a, b| a + "; " + &b));
        Ok(())
    }
}

/// On the device that has the gateway's subnet, which may be a bridge or a VLAN over the interface.
fn route_via(gateway: IpAddr, interface: &Interface, routes: &[Route]) -> Result<Route> {
    let devices = interface.stack.iter().filter(|link| !link.is_port());
    let mut ways = devices.filter(|link| {
        let leads_there = |route: &Route| {
            (route.device, route.table) == (Some(link.index), link.table())
                && route.is_direct()
                && route.to.contains(&gateway)
        };
        matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local())
            || routes.iter().any(leads_there)
    });
    let link =
        (ways.next()).with_context(|| format!("it is in no subnet of {}", interface.name))?;
    Ok(Route::default_via(gateway, link.table(), link.index))
}
