//! Filters of foreign MACs. Braid's frames carry MACs of its own, never the NIC's, and hypervisors
//! and clouds drop such frames unless they are told otherwise.

use std::path::Path;

use super::{Devices, Finding, Outcome};
use crate::driver::{Driver, MacFilter};
use crate::os::{Link, ethtool};
use crate::report::text::some_of;
use crate::snapshot::{Snapshot, State};

/// No setting shows from inside whether a filter is on. A path that works shows that it is not.
pub fn examine(devices: &Devices, snapshot: Option<&Snapshot>) -> Outcome {
    let (mut findings, mut doubts) = (Vec::new(), Vec::new());
    for link in &devices.rails {
        let name = &link.name;
        let peers = snapshot.into_iter().flat_map(|it| &it.peers);
        let mut paths = peers.flat_map(|peer| &peer.paths);
        let is_proven = paths.any(|path| path.rail == *name && path.state != State::Down);
        let Some(filter) = filter_of(link).filter(|_| !is_proven) else {
            continue;
        };
        let (what, remedy) = describe(filter);
        if matches!(filter, MacFilter::Cloud | MacFilter::Ipvlan) {
            let problem = format!("{name} is {what}, which passes no MAC but its own");
            findings.push(Finding::new(problem, remedy));
        } else if snapshot.is_some() && link.has_carrier() {
            let problem =
                format!("{name} reaches no peer, and is {what}, which may pass no MAC but its own");
            findings.push(Finding::new(problem, remedy));
        } else {
            doubts.push(format!("{name} is {what}"));
        }
    }
    if findings.is_empty() && !doubts.is_empty() {
        return Outcome::Skipped(format!(
            "{}: only a running daemon can tell whether other MACs get through",
            some_of(doubts)
        ));
    }
    Outcome::of(findings, "no rail is known to drop Braid's MACs")
}

fn filter_of(link: &Link) -> Option<MacFilter> {
    // mlx5 and bnxt have one driver for both kinds of function.
    let is_virtual_function = || {
        let device = Path::new("/sys/bus/pci/devices").join(ethtool::driver(&link.name)?.bus);
        (device.join("physfn").exists()).then_some(MacFilter::VirtualFunction)
    };
    Driver::of(link).mac_filter().or_else(is_virtual_function)
}

/// What such a NIC is, and what opens its filter.
fn describe(filter: MacFilter) -> (&'static str, &'static str) {
    match filter {
        MacFilter::VirtualFunction => (
            "an SR-IOV function",
            "on the machine that owns the NIC, run `ip link set PF vf N spoofchk off trust on`",
        ),
        MacFilter::Vsphere => (
            "a vSphere NIC",
            "on its port group, accept forged transmits, and turn on MAC learning or promiscuous \
             mode",
        ),
        MacFilter::HyperV => (
            "a Hyper-V NIC",
            "turn on MAC address spoofing for the adapter; Azure has no such setting",
        ),
        MacFilter::Hypervisor => (
            "a virtual machine's NIC",
            "turn off the hypervisor's port security or MAC filter for it; public clouds have no \
             such setting",
        ),
        MacFilter::Cloud => (
            "a public cloud's NIC",
            "none on this NIC: Braid needs a layer-2 network that carries any MAC",
        ),
        MacFilter::Macvlan => (
            "a macvlan",
            "make it with `mode passthru`, or use the device under it",
        ),
        MacFilter::Ipvlan => ("an ipvlan", "use the device under it"),
    }
}
