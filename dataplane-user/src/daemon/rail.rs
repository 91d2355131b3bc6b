//! One rail, which outlives the NICs that come and go under it.

use anyhow::Result;
use braid_maps::{Mac, Rate, VlanId};

use super::journal::Record;
use super::lookup::{find, has_mac};
use super::nic::{Claimed, Tools};
use crate::config::{Nic, RailSetup};
use crate::health::{Condition, LocalRail, RailInfo, Vlan};
use crate::os::{Link, PacketSocket, ethtool};

/// For a NIC that reports none. Measurements correct it.
const DEFAULT_SPEED: Rate = Rate::from_mbps(1000);

pub struct Rail {
    pub number: u8,
    pub setup: RailSetup,
    /// Set while a reload empties the rail, or some of its VLANs, before removing them.
    pub is_leaving: bool,
    pub leaving_vlans: Vec<Option<VlanId>>,
    pub nic: Option<Claimed>,
    /// Why there is no NIC.
    pub trouble: Option<String>,
    /// Losses of carrier that were over before we looked. The kernel tells of one a second at most.
    pub unseen_flaps: u32,
    /// The permanent MAC of the first NIC that it had, which is preferred whatever its name.
    identity: Option<Mac>,
    /// The last one that the NIC reported, which it does not without carrier.
    speed: Option<Rate>,
}

impl Rail {
    pub fn new(number: u8, setup: RailSetup) -> Self {
        Self {
            number,
            setup,
            is_leaving: false,
            leaving_vlans: Vec::new(),
            nic: None,
            trouble: None,
            unseen_flaps: 0,
            identity: None,
            speed: None,
        }
    }

    pub fn socket(&self) -> Option<&PacketSocket> {
        self.nic.as_ref().map(|nic| &nic.socket)
    }

    pub fn index(&self) -> Option<u32> {
        self.nic.as_ref().map(|nic| nic.link.index)
    }

    pub fn name(&self) -> String {
        self.nic
            .as_ref()
            .map_or_else(|| self.setup.nic.to_string(), |nic| nic.link.name.clone())
    }

    /// The NIC that the rail should have now: its own one under any name, or else the one named.
    pub fn choose<'a>(&self, links: &'a [Link]) -> Result<&'a Link> {
        let own = links
            .iter()
            .filter(|link| self.identity.is_some_and(|mac| has_mac(link, mac)));
        let held = |link: &&Link| Some(link.index) == self.index();
        match own.max_by_key(held).or_else(|| links.iter().find(held)) {
            Some(link) => find(&Nic::Device(link.name.clone()), links),
            None => find(&self.setup.nic, links),
        }
    }

    /// Takes the NIC, or checks and repairs it if the rail has it already.
    pub fn claim(&mut self, link: &Link, tools: &mut Tools) -> Result<()> {
        let held = self.nic.take().filter(|nic| nic.link.index == link.index);
        if let Some(Claimed { link: before, .. }) = &held {
            let returns = link.carrier_returns.saturating_sub(before.carrier_returns);
            self.unseen_flaps = returns.saturating_sub((!before.has_carrier()).into());
        }
        let is_tagged = self
            .setup
            .vlans
            .iter()
            .chain(&self.leaving_vlans)
            .any(Option::is_some);
        self.nic = Some(Claimed::take(link, held, self.number, is_tagged, tools)?);
        self.identity.get_or_insert(link.permanent_mac);
        self.speed = ethtool::speed(&link.name).or(self.speed);
        Ok(())
    }

    pub fn entry(&self) -> braid_maps::Rail {
        braid_maps::Rail {
            ifindex: self.index().unwrap_or(0),
            number: self.number,
            flags: self.nic.as_ref().map_or(0, Claimed::flags),
            reserved: 0,
        }
    }

    pub fn describe(&self, journal: &Record) -> LocalRail {
        let condition = if self.nic.as_ref().is_none_or(|nic| !nic.link.has_carrier()) {
            Condition::NoCarrier
        } else if self.is_leaving || journal.drained_rails.contains(&self.number) {
            Condition::Drained
        } else {
            Condition::Up
        };
        let speed = self.setup.speed.or(self.speed).unwrap_or(DEFAULT_SPEED);
        let staying = self.setup.vlans.iter().map(|&id| Vlan {
            id,
            drained: id.is_some_and(|id| journal.drained_vlans.contains(&id)),
        });
        let vlans = staying
            .chain(
                self.leaving_vlans
                    .iter()
                    .map(|&id| Vlan { id, drained: true }),
            )
            .collect();
        LocalRail {
            info: RailInfo {
                number: self.number,
                condition,
                port: self.setup.port,
                speed,
                device: self.name().into(),
            },
            vlans,
        }
    }
}
