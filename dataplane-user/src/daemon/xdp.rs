//! Braid's XDP program on a rail's NIC.

use anyhow::Result;

use super::nic::Tools;
use crate::config::Xdp;
use crate::datapath;
use crate::driver::{Change, Driver};
use crate::os::{Link, ethtool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Absent,
    Running,
    /// It is on the maps of before an upgrade, and so passes every frame on.
    Idle,
}

pub fn find(link: &Link, tools: &mut Tools) -> Program {
    let maps = tools.journal.nics[&link.index].xdp_maps;
    match tools.datapath.has_xdp(link.index) {
        false => Program::Absent,
        true if maps == tools.datapath.maps_id() => Program::Running,
        true => Program::Idle,
    }
}

/// Puts this daemon's program in the place of an earlier one's, unless that would reset the NIC.
pub fn adopt(link: &Link, driver: &Driver, tools: &mut Tools) -> Result<()> {
    if !driver.resets_for(Change::ReplaceXdp) && find(link, tools) != Program::Absent {
        attach(link, tools)?;
    }
    Ok(())
}

/// A refusal is no error, since it costs nothing but speed.
pub fn attach(link: &Link, tools: &mut Tools) -> Result<()> {
    let (attached, maps) = (tools.datapath.attach_xdp(link), tools.datapath.maps_id());
    (tools.journal).update_nic(link.index, |changes| match attached {
        Ok(()) => (changes.xdp_maps, changes.xdp_refusal) = (maps, None),
        Err(error) => changes.xdp_refusal = Some((link.mtu, format!("{error:#}"))),
    })
}

pub fn detach(link: &mut Link, tools: &mut Tools) -> Result<()> {
    if find(link, tools) != Program::Absent {
        datapath::detach_xdp(tools.pins, link.index)?;
        link.xdp_program = None;
        ethtool::renew_offloads(&link.name)?;
    }
    Ok(())
}

/// Why it is no use to attach. A refusal stands while its grounds do, since each try takes the rail
/// out of service.
pub fn obstacle(link: &Link, tools: &mut Tools) -> Option<String> {
    if link.xdp_program.is_some() && find(link, tools) == Program::Absent {
        return Some("another XDP program is attached".into());
    }
    let refusal = tools.journal.nics[&link.index].xdp_refusal.clone();
    refusal.and_then(|(mtu, why)| (mtu == link.mtu).then_some(why))
}

/// `Err` tells why XDP is not in use.
pub fn mode(link: &Link, driver: &Driver, tools: &mut Tools) -> Result<(), String> {
    let reason = match (find(link, tools), tools.config.xdp) {
        (Program::Running, _) => return Ok(()),
        (Program::Idle, _) => "the XDP program is idle, since upgrading it would reset the NIC",
        (_, Xdp::Off) => "xdp = \"off\"",
        (_, Xdp::Auto) if driver.is_software() => "XDP would slow a virtual NIC",
        (_, Xdp::Auto) => "attaching XDP can reset the NIC and limit its MTU",
        (_, Xdp::On) => return Err(obstacle(link, tools).unwrap_or("not attached yet".into())),
    };
    Err(reason.into())
}
