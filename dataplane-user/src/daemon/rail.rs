//! One rail, which outlives the NICs that come and go under it.

use anyhow::{Result, ensure};
use braid_maps::{Mac, Rate, VlanId};

use super::journal::Record;
use super::lookup::{find, has_mac};
use super::nic::{Claimed, Tools};
use crate::config::{Nic, RailSetup};
use crate::health::{Condition, LocalRail, RailInfo, Vlan};
use crate::os::{Link, PacketSocket, ethtool};

/// For a NIC that reports none. Measurements correct it.
const DEFAULT_SPEED: Rate = Rate::from_mbps(1000);

pub struct ManagedRail {
    number: u8,
    setup: RailSetup,
    /// Set while a reload empties the rail, or some of its VLANs, before removing them.
    is_leaving: bool,
    leaving_vlans: Vec<Option<VlanId>>,
    /// Set while it is drained for a change that can reset its NIC.
    is_resting: bool,
    nic: Option<Claimed>,
    trouble: Option<String>,
    /// The permanent MAC of the first NIC that it had, which is preferred whatever its name. A
    /// device that only borrows its MAC from the one under it has none.
    identity: Option<Mac>,
    /// The last one that the NIC reported, which it does not without carrier.
    speed: Option<Rate>,
}

impl ManagedRail {
    pub fn new(number: u8, setup: RailSetup) -> Self {
        Self {
            number,
            setup,
            is_leaving: false,
            leaving_vlans: Vec::new(),
            is_resting: false,
            nic: None,
            trouble: None,
            identity: None,
            speed: None,
        }
    }

    pub fn number(&self) -> u8 {
        self.number
    }

    pub fn setup(&self) -> &RailSetup {
        &self.setup
    }

    pub fn nic(&self) -> Option<&Claimed> {
        self.nic.as_ref()
    }

    pub fn nic_mut(&mut self) -> Option<&mut Claimed> {
        self.nic.as_mut()
    }

    pub fn has_carrier(&self) -> bool {
        self.nic.as_ref().is_some_and(|nic| nic.link.has_carrier())
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn set_resting(&mut self, is_resting: bool) {
        self.is_resting = is_resting;
    }

    pub fn why_drained(&self) -> &'static str {
        if self.is_resting {
            "drained for a change that can reset its NIC"
        } else {
            "drained"
        }
    }

    /// Why there is no NIC.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn why_down(&self) -> String {
        match &self.nic {
            Some(nic) if nic.link.is_up() => "no carrier".into(),
            Some(_) => "administratively down".into(),
            None => self.trouble.clone().unwrap_or_default(),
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
    fn choose<'a>(&self, links: &'a [Link]) -> Result<&'a Link> {
        let own = links
            .iter()
            .filter(|link| self.identity.is_some_and(|mac| has_mac(link, mac)));
        let held = |link: &&Link| Some(link.index) == self.index();
        match own.max_by_key(held).or_else(|| links.iter().find(held)) {
            Some(link) => find(&Nic::Device(link.name.clone()), links),
            None => find(&self.setup.nic, links),
        }
    }

    /// Takes its NIC, or checks and repairs the one that it has. `taken` are the other rails'.
    ///
    /// Returns the losses of carrier that were over before we looked. The kernel tells of one a
    /// second at most.
    pub fn claim(&mut self, links: &[Link], taken: &[u32], tools: &mut Tools) -> u32 {
        let claimed = self.try_claim(links, taken, tools);
        self.trouble = claimed.as_ref().err().map(|error| format!("{error:#}"));
        self.nic.take_if(|_| claimed.is_err());
        claimed.unwrap_or(0)
    }

    fn try_claim(&mut self, links: &[Link], taken: &[u32], tools: &mut Tools) -> Result<u32> {
        let link = self.choose(links)?;
        ensure!(
            !taken.contains(&link.index),
            "{} is another rail already",
            link.name
        );
        let held = self.nic.take().filter(|nic| nic.link.index == link.index);
        let unseen_flaps = held.as_ref().map_or(0, |Claimed { link: before, .. }| {
            let returns = link.carrier_returns.saturating_sub(before.carrier_returns);
            returns.saturating_sub((!before.has_carrier()).into())
        });
        let is_tagged = self
            .setup
            .vlans
            .iter()
            .chain(&self.leaving_vlans)
            .any(Option::is_some);
        self.nic = Some(Claimed::take(link, held, self.number, is_tagged, tools)?);
        let own = Some(link.permanent_mac).filter(|&mac| has_mac(link, mac));
        self.identity = self.identity.or(own);
        self.speed = ethtool::speed(&link.name).or(self.speed);
        Ok(unseen_flaps)
    }

    pub fn start_leaving(&mut self) {
        self.is_leaving = true;
    }

    /// Takes a new config, in which it is still a rail.
    pub fn stay_as(&mut self, setup: RailSetup) {
        let old = std::mem::replace(&mut self.setup, setup);
        self.leaving_vlans.extend(old.vlans);
        self.leaving_vlans
            .retain(|vlan| !self.setup.vlans.contains(vlan));
        self.is_leaving = false;
    }

    /// Drops the VLANs that are leaving, and tells whether the whole rail is.
    pub fn finish_leaving(&mut self) -> bool {
        self.leaving_vlans.clear();
        self.is_leaving
    }

    pub fn entry(&self) -> braid_maps::Rail {
        braid_maps::Rail {
            ifindex: self.index().unwrap_or(0),
            number: self.number,
            flags: self.nic.as_ref().map_or(0, Claimed::flags),
            home: VlanId::raw(self.setup.vlans.first().copied().flatten()),
        }
    }

    pub fn describe(&self, journal: &Record) -> LocalRail {
        let condition = if !self.has_carrier() {
            Condition::NoCarrier
        } else if self.is_leaving || self.is_resting || journal.drained_rails.contains(&self.number)
        {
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
