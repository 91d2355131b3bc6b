//! The daemon's side of the kernel programs: all writes to the maps, and all that is read there.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use braid_maps::{Drops, Lane, Mac, Owner, Settings, Sighting, Station, Traffic};

use super::settings;
use crate::datapath::{Datapath, Maps};
use crate::forwarding::PathReading;
use crate::health::{Actions, Counters, Moment, Plain};
use crate::snapshot::MemoryPart;

pub struct Kernel {
    datapath: Datapath,
    /// As last written.
    settings: Settings,
    flood: Vec<Lane>,
    /// Control frames that passed the programs and not the daemon, by reason.
    refusals: BTreeMap<&'static str, u64>,
}

/// What came of [`Kernel::write`].
pub struct Written {
    /// The first failure. The other writes were tried all the same.
    pub result: Result<()>,
    /// The guests, if the switches must be told where they and the interface now are.
    pub announce: Option<Vec<Station>>,
}

impl Kernel {
    pub fn new(datapath: Datapath) -> Result<Self> {
        Ok(Self {
            settings: datapath.maps.settings()?,
            datapath,
            flood: Vec::new(),
            refusals: BTreeMap::new(),
        })
    }

    /// For attaching the programs.
    pub fn datapath(&mut self) -> &mut Datapath {
        &mut self.datapath
    }

    pub fn maps(&self) -> &Maps {
        &self.datapath.maps
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Carries out the maps' part of the actions. `settings` lack only the lanes for broadcasts.
    /// Paths leave the peers' entries before their lanes and rails leave the node's.
    pub fn write(&mut self, actions: &Actions, mut settings: Settings) -> Written {
        for &reason in &actions.refusals {
            *self
                .refusals
                .entry(Drops::NAMES[reason as usize])
                .or_default() += 1;
        }
        let maps = &mut self.datapath.maps;
        let mut result = Ok(());
        for (&mac, forwarding) in &actions.peers {
            result = result.and(match forwarding {
                Some(forwarding) => maps.set_peer(mac, forwarding),
                None => maps.remove_peer(mac),
            });
        }
        result = result.and(maps.change_guest_tables(&actions.guests));
        if actions.forgets_hosts {
            maps.forget_hosts();
        }
        let mut moved = false;
        if let Some(Plain {
            speakers, flood, ..
        }) = &actions.plain
        {
            // With the first speakers, the switches have nothing wrong to unlearn.
            let before = maps.lanes();
            moved = !before.is_empty() && before != *speakers;
            result = result.and(maps.set_lanes(speakers));
            self.flood.clone_from(flood);
        }
        settings.flood_count = settings::fill(&mut settings.flood, self.flood.iter().copied());
        let is_first_on_its_rail = |&(place, lane): &(usize, &Lane)| {
            self.flood[..place].iter().all(|it| it.rail != lane.rail)
        };
        let firsts = self
            .flood
            .iter()
            .enumerate()
            .take_while(is_first_on_its_rail);
        settings.flood_rails = firsts.count() as u16;
        if settings != self.settings {
            result = result.and(
                maps.set_settings(&settings)
                    .map(|()| self.settings = settings),
            );
        }
        let has_silent_rail = actions
            .plain
            .as_ref()
            .is_some_and(|it| !it.silent.is_empty());
        // An announcement ends other nodes' silence, so one for no host's sake would echo for ever.
        let forgot_hosts = (moved || has_silent_rail) && maps.forget_hosts();
        Written {
            result,
            announce: (moved || forgot_hosts).then(|| maps.guests()),
        }
    }

    /// Gives back the memory of peers that have fallen idle.
    pub fn retire_idle(&mut self, now: Moment) {
        self.datapath.maps.retire_idle(Duration::from_nanos(now.ns));
    }

    /// Tells for whom the ARP requests and broadcasts to each address are.
    pub fn steer(&mut self, addresses: &BTreeMap<Ipv4Addr, Owner>) -> Result<()> {
        self.datapath.maps.set_addresses(addresses)
    }

    /// The frames that the programs or the daemon have dropped, by reason.
    pub fn drops(&self) -> Result<BTreeMap<String, u64>> {
        let mut drops = self.maps().drops()?;
        for (&reason, count) in &self.refusals {
            *drops.entry(reason.into()).or_default() += count;
        }
        Ok(drops)
    }

    pub fn memory(&self) -> Result<Vec<MemoryPart>> {
        self.datapath.memory()
    }
}

impl Counters for Kernel {
    fn plain_sent(&self) -> Option<u64> {
        self.maps().count(braid_maps::Count::Plain).ok()
    }

    fn next_active(&mut self) -> Option<Mac> {
        self.datapath.maps.next_active()
    }

    fn readings(&self, peer: Mac) -> Vec<Option<PathReading>> {
        self.maps().readings(peer)
    }

    fn traffic(&self, rail: u8) -> Option<Traffic> {
        self.maps().traffic(rail).ok()
    }

    fn next_sighting(&mut self) -> Option<Sighting> {
        self.datapath.maps.next_sighting()
    }
}
