//! Listens for LLDP on the rails. It sends nothing, and every socket gets its own copy of a frame,
//! so an lldpd on the same NICs is not disturbed.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_diagnosis::lldp::{Announcement, ETHERTYPE, Senders};

use super::rails::Rails;
use crate::health::Moment;
use crate::os::PacketSocket;

/// The frames taken from one rail at a time. A switch sends one every few seconds.
const BATCH: usize = 64;

/// By rail.
#[derive(Default)]
pub struct Lldp(BTreeMap<u8, Listener>);

struct Listener {
    device: u32,
    carrier_returns: u32,
    socket: PacketSocket,
    senders: Senders,
}

impl Lldp {
    /// Follows the rails' NICs, and takes the frames that have come.
    pub fn listen(&mut self, now: Moment, rails: &Rails) -> Result<()> {
        let (mut old, now) = (std::mem::take(&mut self.0), Duration::from_nanos(now.ns));
        for rail in rails.iter() {
            let Some(link) = rail.nic().map(|nic| &nic.link) else {
                continue;
            };
            let mut listener = match old.remove(&rail.number()) {
                Some(listener) if listener.device == link.index => listener,
                _ => Listener {
                    device: link.index,
                    carrier_returns: link.carrier_returns,
                    socket: PacketSocket::open(link.index, ETHERTYPE)
                        .with_context(|| format!("cannot listen for LLDP on {}", link.name))?,
                    senders: Senders::default(),
                },
            };
            if std::mem::replace(&mut listener.carrier_returns, link.carrier_returns)
                != link.carrier_returns
            {
                listener.senders.note_replugged();
            }
            let mut buffer = [0; 2048];
            let next = |_| {
                listener
                    .socket
                    .receive(&mut buffer)
                    .map(Announcement::parse)
            };
            for announcement in (0..BATCH).map_while(next).flatten() {
                listener.senders.hear(now, announcement);
            }
            // Where a dead cable led is just what its repair needs.
            if link.has_carrier() {
                listener.senders.expire(now);
            }
            self.0.insert(rail.number(), listener);
        }
        Ok(())
    }

    pub fn of(&self, rail: u8) -> Option<&Announcement> {
        self.0.get(&rail)?.senders.nearest()
    }
}
