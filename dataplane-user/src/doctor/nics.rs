//! The rails' NICs and their settings.

use super::{Devices, Finding, Outcome};
use crate::config::Nic;
use crate::daemon;
use crate::driver::{self, Driver};
use crate::os::{Address, Link, ethtool};
use crate::report::text::some_of;

pub fn find<'a>(nics: &[Nic], links: &'a [Link]) -> (Vec<&'a Link>, Outcome) {
    let (mut found, mut findings) = (Vec::new(), Vec::new());
    for nic in nics {
        match daemon::find_nic(nic, links) {
            Ok(link) => found.push(link),
            Err(error) => findings.push(Finding::new(
                format!("rail {nic}: {error:#}"),
                "name a free Ethernet NIC; if one is missing, look in `dmesg` for its driver",
            )),
        }
    }
    for link in &found {
        let name = &link.name;
        if !link.is_up() {
            findings.push(Finding::new(
                format!("{name} is administratively down"),
                format!("ip link set {name} up"),
            ));
        } else if !link.has_carrier() {
            findings.push(Finding::new(
                format!("{name} has no carrier"),
                "check its cable and its switch port",
            ));
        }
    }
    let names = some_of(found.iter().map(|link| &link.name));
    (found, Outcome::of(findings, format!("carrier on {names}")))
}

pub fn offloads(devices: &Devices) -> Outcome {
    let mut findings = Vec::new();
    for link in devices.rails.iter().chain(&devices.interface) {
        let driver = Driver::of(link);
        let off = ethtool::switched_off(&link.name).into_iter().flatten();
        let off = off.filter(|&offload| !driver.may_keep_off(offload));
        let off: Vec<_> = off.map(ethtool::Offload::name).collect();
        if !off.is_empty() {
            findings.push(Finding::new(
                format!(
                    "{} has offloads off ({}), which costs CPU time and speed",
                    link.name,
                    off.join(", ")
                ),
                format!("ethtool -K {} {} on", link.name, off.join(" on ")),
            ));
        }
    }
    Outcome::of(
        findings,
        "checksums, segmentation and GRO are as they should be",
    )
}

/// `wanted` is the MTU that the interface has, or that the config gives it.
pub fn mtus(devices: &Devices, links: &[Link], wanted: Option<u32>) -> Outcome {
    let mtus = devices.rails.iter().map(|link| link.mtu);
    let (least, most) = (mtus.clone().min().unwrap_or(0), mtus.max().unwrap_or(0));
    let can_have = |link: &Link, mtu| driver::largest_mtu(link, links) >= mtu;
    if let Some(wanted) = wanted
        && devices.interface.is_none()
        && devices.rails.iter().all(|link| can_have(link, wanted))
    {
        return Outcome::Fine(format!(
            "the config sets {wanted}, and the daemon raises the rails to it"
        ));
    }
    let goal = most
        .min(braid_maps::limits::MAX_MTU)
        .max(wanted.unwrap_or(0));
    let finding = |&link: &&Link| {
        let Link { name, mtu, .. } = link;
        if !can_have(link, goal) {
            let most = driver::largest_mtu(link, links);
            return Finding::new(
                format!("{name} takes an MTU of at most {most}, not {goal}"),
                format!("use {most} or less, on the other rails and as `mtu` in the config"),
            );
        }
        let problem = format!(
            "the MTUs are unequal: {name} has {mtu} where {goal} is in use, and the smallest counts"
        );
        // The daemon drains a rail before it resets the NIC, and takes XDP out of the way.
        let raise = match devices.interface {
            Some(_) if Driver::of(link).resets_for(driver::Change::Mtu) => {
                format!("put `mtu = {goal}` in the config and run `braid reload`")
            }
            _ => format!("ip link set {name} mtu {goal}"),
        };
        let remedy = format!("{raise}, if its switch allows; or else lower the others to {mtu}");
        Finding::new(problem, remedy)
    };
    let smaller = devices.rails.iter().filter(|link| link.mtu < goal);
    Outcome::of(
        smaller.map(finding).collect(),
        format!("{least} on every rail"),
    )
}

/// A rail may have an address of its own, but in the interface's subnet its route competes.
pub fn addresses(devices: &Devices, addresses: &[Address]) -> Outcome {
    let Some(interface) = devices.interface else {
        return Outcome::Skipped("the interface does not exist yet".into());
    };
    let nets = |link: &Link| -> Vec<_> {
        let counts = |address: &&Address| address.device == link.index && !address.is_link_local();
        addresses.iter().filter(counts).map(|it| it.net).collect()
    };
    let ours = nets(interface);
    let mut findings = Vec::new();
    for rail in &devices.rails {
        for net in nets(rail)
            .into_iter()
            .filter(|net| ours.iter().any(|our| our.contains(&net.addr())))
        {
            findings.push(Finding::new(
                format!(
                    "{} has {net}, in the subnet of {}, so traffic may bypass Braid",
                    rail.name, interface.name
                ),
                format!("ip address del {net} dev {}", rail.name),
            ));
        }
    }
    Outcome::of(
        findings,
        format!("no rail has one in a subnet of {}", interface.name),
    )
}
