//! Foreign programs and filters that meet a frame before Braid does, and so can keep it from Braid.

use anyhow::Result;

use super::{Devices, Finding, Outcome};
use crate::datapath::{self, Hooked, Role};
use crate::os::{Direction, Link, Netlink};

pub fn ahead_of_ours(netlink: &Netlink, devices: &Devices) -> Result<Outcome> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(Outcome::Skipped(
            "listing the attached programs takes root".into(),
        ));
    }
    let links = netlink.links()?;
    let rails = devices.rails.iter().map(|&link| (link, Role::Rail));
    let interface = (devices.interface).map_or(Vec::new(), |it| Role::of_interface(it, &links));
    let mut findings = Vec::new();
    for (link, role) in rails.chain(interface) {
        let direction = role.direction();
        if role == Role::Ifb {
            findings.push(Finding::new(
                format!(
                    "{} is an ifb, as an earlier release made it: it counts no bytes, its qdisc \
                     has no effect, tcpdump misses what it sends, it takes no other MAC, and \
                     senders are not told when the rails' queues are full",
                    link.name
                ),
                "run `braid down` and start the daemon again, which interrupts traffic, or wait \
                 for the next boot",
            ));
        }
        let chain = datapath::chain(netlink, link, direction)?;
        let ours = chain
            .iter()
            .position(|entry| entry.is_ours() && !matches!(entry, Hooked::Xdp(_)));
        if ours.is_none() && devices.interface.is_some() {
            let problem = format!("Braid's program is not attached to {}", link.name);
            findings.push(Finding::new(problem, "start the daemon, which attaches it"));
        }
        // On a rail the daemon will attach ahead of everything but XDP.
        let is_ahead = |&(place, entry): &(usize, &Hooked)| {
            ours.map_or(matches!(entry, Hooked::Xdp(_)), |ours| place < ours)
        };
        let ahead = chain
            .iter()
            .enumerate()
            .filter(is_ahead)
            .map(|(_, entry)| entry);
        // The interface's own filters belong ahead of us, as they would on any device.
        findings.extend(
            ahead
                .filter(|entry| !entry.is_ours() && role != Role::Interface)
                .map(|entry| shadow(link, direction, entry)),
        );
    }
    Ok(Outcome::of(findings, "none runs ahead of Braid's"))
}

fn shadow(Link { name: device, .. }: &Link, direction: Direction, entry: &Hooked) -> Finding {
    let (what, remedy) = match entry {
        Hooked::Xdp(name) => (
            format!("the XDP program {name:?}"),
            format!(
                "make sure that it passes Braid's frames, or stop its owner; `bpftool net show \
                 dev {device}` lists it"
            ),
        ),
        Hooked::Tcx(name) => (
            format!("the TCX program {name:?}"),
            "make sure that it returns TCX_NEXT, or stop its owner; `bpftool link` lists it"
                .to_owned(),
        ),
        Hooked::Filter(filter) => {
            let hook = if direction == Direction::Ingress {
                "ingress"
            } else {
                "egress"
            };
            let name = filter.program_name.as_ref().unwrap_or(&filter.kind);
            (
                format!("the tc filter {name:?}"),
                format!(
                    "make sure that it ends in `continue`, or run `tc filter del dev {device} \
                     {hook} pref {} handle {:#x} {}`",
                    filter.priority, filter.handle, filter.kind
                ),
            )
        }
    };
    Finding::new(
        format!("{what} on {device} runs ahead of Braid's program, and can shadow it"),
        remedy,
    )
}
