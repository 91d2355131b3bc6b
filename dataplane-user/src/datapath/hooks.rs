//! Attaches the programs to devices. Attaching again replaces the program in place, so that no
//! packet meets an empty hook, and is cheap enough to serve as the check that it is still there.

use anyhow::{Context, Result};
use aya::programs::links::{FdLink, Link as _};
use aya::programs::tc::{NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::{
    LinkOrder, SchedClassifier, TcAttachType, XdpMode, loaded_links, loaded_programs,
};

use super::{Datapath, EGRESS, GATE, INGRESS, Pins, XDP, classifier, sys};
use crate::os::{Direction, Filter, Link, Netlink};

/// Tells our clsact filters from others.
const HANDLE: TcHandle = TcHandle::new(0xb, 0x4a1d);
/// A priority belongs to one kind of filter, so the first few may be taken.
const PRIORITIES: std::ops::RangeInclusive<u16> = 1..=32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Tcx,
    Clsact,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcx => "tcx",
            Self::Clsact => "clsact",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attached {
    pub hook: Hook,
    /// Whether the hook had no program of ours before.
    pub anew: bool,
}

/// What a device is to Braid, which decides the program that it gets, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Rail,
    /// The interface, if it is a veth.
    Interface,
    /// The other end of that.
    Twin,
    /// The interface, if it is an ifb. The first release made those, and they stay until
    /// `braid down`.
    Ifb,
}

impl Role {
    /// The devices that make up an interface, the one with the program that sends first.
    pub fn of_interface<'a>(link: &'a Link, links: &'a [Link]) -> Vec<(&'a Link, Self)> {
        match link.twin(links) {
            Some(twin) => vec![(twin, Self::Twin), (link, Self::Interface)],
            None => vec![(link, Self::Ifb)],
        }
    }

    pub fn direction(self) -> Direction {
        match self {
            Self::Rail | Self::Twin => Direction::Ingress,
            Self::Interface | Self::Ifb => Direction::Egress,
        }
    }

    fn program(self) -> &'static str {
        match self {
            Self::Rail => INGRESS,
            Self::Interface => GATE,
            Self::Twin | Self::Ifb => EGRESS,
        }
    }
}

/// On a rail ours runs first, since it passes on all that is not Braid's. On the interface it runs
/// last, since others' programs must see what it takes or refuses.
pub(super) fn hook_for(direction: Direction) -> (TcAttachType, LinkOrder) {
    match direction {
        Direction::Ingress => (TcAttachType::Ingress, LinkOrder::first()),
        Direction::Egress => (TcAttachType::Egress, LinkOrder::last()),
    }
}

pub(super) fn is_our_filter(filter: &Filter) -> bool {
    filter.handle == u32::from(HANDLE) && filter.kind == "bpf"
}

fn our_filter(netlink: &Netlink, device: &Link, direction: Direction) -> Result<Option<Filter>> {
    let filters = netlink.filters(device.index, direction)?;
    Ok(filters.into_iter().find(is_our_filter))
}

impl Datapath {
    /// Hooks the interface, and tells whether it lacked a program.
    pub fn attach_interface(
        &mut self,
        netlink: &Netlink,
        link: &Link,
        links: &[Link],
    ) -> Result<bool> {
        self.maps
            .set_twin(link.twin(links).map(|twin| twin.index))?;
        let (mut lacked, mut pins) = (false, Vec::new());
        for (device, role) in Role::of_interface(link, links) {
            lacked |= self.attach(netlink, device, role, || Ok(()))?.anew;
            pins.push(self.pins.link(role.program(), device.index));
        }
        // Those of an interface that has gone, and the first release's on one that is a veth.
        for pin in [GATE, EGRESS]
            .into_iter()
            .flat_map(|it| self.pins.links_of(it))
        {
            if !pins.contains(&pin) {
                sys::remove_link(&pin)?;
            }
        }
        Ok(lacked)
    }

    /// Attaches by TCX, or where the kernel lacks it, by clsact. `before_qdisc` runs before a
    /// qdisc is added to the device.
    pub fn attach(
        &mut self,
        netlink: &Netlink,
        device: &Link,
        role: Role,
        before_qdisc: impl FnOnce() -> Result<()>,
    ) -> Result<Attached> {
        let (name, direction) = (role.program(), role.direction());
        let (attach_type, order) = hook_for(direction);
        let pin = self.pins.link(name, device.index);
        let program = classifier(&mut self.ebpf, name);

        if let Some(link) = self.held.link(&pin)
            && link.replace_program(program.fd()?).is_ok()
        {
            return Ok(Attached {
                hook: Hook::Tcx,
                anew: false,
            });
        }
        sys::remove_link(&pin)?;

        if let Some(filter) = our_filter(netlink, device, direction)? {
            if filter.program != Some(program.info()?.id()) {
                let link = SchedClassifierLink::attached(
                    &device.name,
                    attach_type,
                    filter.priority,
                    HANDLE,
                    None,
                )?;
                let id = program.attach_to_link(link)?;
                std::mem::forget(program.take_link(id)?);
            }
            return Ok(Attached {
                hook: Hook::Clsact,
                anew: false,
            });
        }

        // Trying beats the version number, which does not tell of backports.
        if let Ok(id) =
            program.attach_with_options(&device.name, attach_type, TcAttachOptions::TcxOrder(order))
        {
            FdLink::try_from(program.take_link(id)?)?.pin(&pin)?;
            self.held.link(&pin);
            return Ok(Attached {
                hook: Hook::Tcx,
                anew: true,
            });
        }

        if !netlink.has_clsact(device.index)? {
            before_qdisc()?;
            netlink
                .add_clsact(device.index)
                .context("the kernel has neither TCX nor the clsact qdisc (sch_ingress)")?;
        }
        let taken = netlink.filters(device.index, direction)?;
        let mut priorities: Vec<u16> = match direction {
            Direction::Ingress => PRIORITIES.collect(),
            Direction::Egress => PRIORITIES.map(|nth| u16::MAX - nth).collect(),
        };
        priorities.retain(|&priority| {
            taken
                .iter()
                .all(|filter| filter.priority != priority || filter.kind == "bpf")
        });
        let options = NlOptions {
            priority: *priorities
                .first()
                .context("every filter priority is taken")?,
            handle: HANDLE,
            classid: None,
        };
        let id = program.attach_with_options(
            &device.name,
            attach_type,
            TcAttachOptions::Netlink(options),
        )?;
        // Dropping it would remove the filter.
        std::mem::forget(program.take_link(id)?);
        Ok(Attached {
            hook: Hook::Clsact,
            anew: true,
        })
    }

    pub fn has_xdp(&mut self, device: u32) -> bool {
        self.held.link(&self.pins.link(XDP, device)).is_some()
    }

    /// Attaches in the driver, and never generically, which is slower than no XDP at all.
    pub fn attach_xdp(&mut self, device: &Link) -> Result<()> {
        let (pin, fd) = (
            self.pins.link(XDP, device.index),
            self.xdp()?.fd()?.try_clone()?,
        );
        if let Some(link) = self.held.link(&pin) {
            return link.replace_program(&fd).context("the driver refused XDP");
        }
        sys::remove_link(&pin)?;
        let program = self.xdp()?;
        let id = program
            .attach_to_if_index(device.index, XdpMode::Driver)
            .context("the driver refused XDP")?;
        FdLink::try_from(program.take_link(id)?)?.pin(&pin)?;
        self.held.link(&pin);
        Ok(())
    }
}

pub fn detach_xdp(pins: &Pins, device: u32) -> Result<()> {
    Ok(sys::remove_link(&pins.link(XDP, device))?)
}

pub(super) fn is_our_program(name: &str) -> bool {
    [GATE, EGRESS, INGRESS, XDP].contains(&name)
}

/// The ids of our programs that TCX or XDP runs on the device. Without `CAP_SYS_ADMIN` the kernel
/// tells of none, and then only the pins lead to them.
fn linked_programs(device: &Link, direction: Direction) -> Vec<u32> {
    let (attach_type, _) = hook_for(direction);
    let tcx = SchedClassifier::query_tcx(&device.name, attach_type)
        .map_or(Vec::new(), |(_, programs)| programs);
    let xdp = device.xdp_program.and_then(|id| {
        loaded_programs()
            .flatten()
            .find(|program| program.id() == id)
    });
    let ours = tcx
        .into_iter()
        .chain(xdp)
        .filter(|program| program.name_as_str().is_some_and(is_our_program));
    ours.map(|program| program.id()).collect()
}

/// Whether a program of some Braid runs on the device.
pub fn is_attached(netlink: &Netlink, device: &Link, direction: Direction) -> Result<bool> {
    Ok(!linked_programs(device, direction).is_empty()
        || our_filter(netlink, device, direction)?.is_some())
}

/// Removes our programs from a rail, even if the pins are gone, or hidden as they are under
/// `ip netns exec`. Returns the first failure, having tried all.
pub fn detach(pins: &Pins, netlink: &Netlink, index: u32, device: Option<&Link>) -> Result<()> {
    let pinned = [INGRESS, XDP].map(|name| sys::remove_link(&pins.link(name, index)));
    let pinned = pinned.into_iter().try_for_each(|it| Ok(it?));
    let Some(device) = device else { return pinned };
    let direction = Role::Rail.direction();
    let (attach_type, _) = hook_for(direction);
    let remove_filter = || {
        if let Some(Filter { priority, .. }) = our_filter(netlink, device, direction)? {
            SchedClassifierLink::attached(&device.name, attach_type, priority, HANDLE, None)?
                .detach()?;
        }
        Ok(())
    };
    let programs = linked_programs(device, direction);
    let links = loaded_links()
        .take_while(|_| !programs.is_empty())
        .flatten();
    let unpinned = links
        .filter(|link| programs.contains(&link.program_id()))
        .filter_map(|link| sys::Object::link_by_id(link.id()).ok())
        .filter(|link| link.device() == Some(index))
        .try_for_each(|link| Ok(link.detach()?));
    pinned.and(unpinned).and(remove_filter())
}
