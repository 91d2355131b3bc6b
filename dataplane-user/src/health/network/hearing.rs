//! Checks each control frame, and hands it to the owner that it concerns.

use std::time::Duration;

use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Drop, VlanId};

use super::{Arrival, Network};
use crate::forwarding::PathId;
use crate::health::actions::Notes;
use crate::health::beacons::Echo;
use crate::health::path::CheckContext;
use crate::health::roster::Greeting;
use crate::health::survey::Mail;
use crate::health::{Hello, Moment};

/// A frame of our own that comes back later than this is a replay.
const LONGEST_ECHO: Duration = Duration::from_secs(30);

impl Network {
    pub(super) fn hear_all(&mut self, now: Moment, arrivals: &[Arrival], notes: &mut Notes) {
        for arrival in arrivals {
            let heard = self.hear(now, arrival, notes);
            notes.refusals.extend(heard.err());
        }
    }

    fn hear(&mut self, now: Moment, arrival: &Arrival, notes: &mut Notes) -> Result<(), Drop> {
        let codec = &self.local.codec;
        let (header, records) = codec.decode(&arrival.bytes)?;
        let (to, from) = (header.ethernet.destination, header.ethernet.source);
        let id = PathId {
            rail: arrival.rail,
            vlan: VlanId::new(header.vlan),
            peer_rail: from.rail().ok_or(Drop::Malformed)?,
        };
        // A promiscuous NIC also shows us what a switch floods to others.
        if to != wire::ALL_NODES && to != codec.mac.with_rail(id.rail)
            || !self.local.can_send(id.rail, id.vlan)
        {
            return Ok(());
        }
        match header.kind {
            _ if Mail::is_one(&header) => {
                let sender = self.roster.get(from.node());
                let mail = Mail::read(now, &self.local, sender, id, &header, records)?;
                notes.mail.extend(mail);
            }
            kind::HELLO | kind::BEACON
                if from.node() == codec.mac && header.epoch == codec.epoch =>
            {
                if now - (Moment { ns: header.sent_ns }) > LONGEST_ECHO {
                    return Err(Drop::Replayed);
                }
                if id.rail == id.peer_rail && to == wire::ALL_NODES {
                    (self.loops).hear_echo(now, id.lane(), Moment { ns: header.sent_ns });
                }
                self.speakers.hear_echo(now, Echo::new(id, &header));
            }
            kind::HELLO => {
                let (hello, vlans) = Hello::decode(records)
                    .filter(|(hello, _)| hello.rail(id.peer_rail).is_some())
                    .ok_or(Drop::Malformed)?;
                let greeting = Greeting {
                    id,
                    header: &header,
                    hello,
                    vlans,
                };
                if self.roster.hear(now, &self.local, greeting, notes)? {
                    // Answers are spread out, so that a newcomer's socket holds them all.
                    let spread_ms = self.roster.all().len() as u64 / 4 + 1;
                    let wait = Duration::from_millis(u64::from(codec.epoch) % spread_ms);
                    self.greeter.owe(from.node(), now + wait, false);
                }
                if let Some(peer) = self.roster.get(from.node())
                    && peer.is_proven
                    && peer.epoch == header.epoch
                {
                    let mail = Hello::mail(records);
                    (self.guests).hear(now, &self.local, peer, header.sent_ns, &mail);
                }
            }
            kind::REPLY if header.flags & flag::FROM_DAEMON != 0 => {
                self.hear_reply(now, id, &header, notes)
                    .ok_or(Drop::Replayed)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` unless it is a fresh reply to a probe of ours.
    fn hear_reply(
        &mut self,
        now: Moment,
        id: PathId,
        reply: &Control,
        notes: &mut Notes,
    ) -> Option<()> {
        let mac = reply.ethernet.source.node();
        let is_ours = reply.probe_epoch == self.local.codec.epoch;
        let peer = self.roster.get_mut(mac).filter(|_| is_ours)?;
        let load = self.traffic.load(mac);
        let context = CheckContext::new(now, self.budget.periods(), &self.local, peer, load);
        let queued_us = load.map_or(0.0, |load| load.queued_us(&peer.paths, id));
        let has_learned = peer.path_mut(id)?.hear(context, reply, queued_us)?;
        peer.answered = now.into();
        // Only a fresh reply shows that a new epoch is real, and not an old hello's.
        let has_restarted = std::mem::replace(&mut peer.epoch, reply.epoch) != reply.epoch;
        if has_restarted {
            peer.stamp = peer.stamp.min(1);
            self.greeter.owe(mac, now, true);
        }
        notes.touch(mac, has_learned || has_restarted);
        Some(())
    }
}
