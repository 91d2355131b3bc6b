//! Control frames as they arrive: vets all of them, answers probes, and records replies.

use braid_maps::wire::{self, Control, Ethernet, flag, kind};
use braid_maps::{BLOCK, BlockKey, Drop, Lane, Mac, PathNonces, Settings};

use crate::peer::Peer;
use crate::time::Time;
use crate::{Result, global, maps, probes};

/// A reply that comes later than this answers no probe of ours.
const LONGEST_RTT_NS: u64 = 10_000_000_000;

/// What is left to do with a control frame.
pub enum Next {
    /// Send it back: it has become the reply.
    Answer,
    /// Pass it up.
    Daemon,
    Nothing,
}

/// Whether this is a control frame for one of our rails or for all nodes.
#[inline(always)]
pub fn is_ours(settings: &Settings, ethernet: &Ethernet) -> bool {
    let to = ethernet.destination;
    ethernet.ethertype == wire::ETHERTYPE.to_be()
        && (to == wire::ALL_NODES || to.rail().is_some() && to.node() == settings.mac)
}

/// Checks all that can be checked without state, and returns the number of the frame's key.
#[inline(always)]
pub fn vet(settings: &Settings, frame: &Control, rail: u8) -> Result<usize> {
    let Ethernet {
        destination,
        source,
        ..
    } = frame.ethernet;
    let to_all = destination == wire::ALL_NODES;
    if frame.version != wire::VERSION {
        Err(Drop::UnknownVersion)
    } else if source.rail().is_none() || to_all && frame.kind != kind::HELLO {
        Err(Drop::Malformed)
    } else if frame.cluster != settings.cluster {
        Err(Drop::OtherCluster)
    } else if !to_all && destination.rail() != Some(rail) {
        Err(Drop::WrongRail)
    } else if maps::speaker(&Lane {
        rail: rail.into(),
        vlan: frame.vlan,
    })
    .is_none()
    {
        Err(Drop::WrongVlan)
    } else if frame.tag == tag(settings, frame, 0) {
        Ok(0)
    } else if settings.key_count > 1 && frame.tag == tag(settings, frame, 1) {
        Ok(1)
    } else {
        Err(Drop::Unauthenticated)
    }
}

#[inline(always)]
fn tag(settings: &Settings, frame: &Control, key: usize) -> u64 {
    if settings.key_count == 0 {
        0
    } else {
        global::sign(frame, &settings.keys[key % 2])
    }
}

/// Acts on a frame that has passed [`vet`].
#[inline(always)]
pub fn handle(settings: &Settings, frame: &mut Control, rail: u8, key: usize) -> Result<Next> {
    let now = Time::now();
    let from_daemon = frame.flags & flag::FROM_DAEMON != 0;
    let is_probe = frame.kind == kind::PROBE;
    if !is_probe && (frame.kind != kind::REPLY || from_daemon) {
        frame.arrived_ns = now.ns;
        return Ok(Next::Daemon);
    }
    if !is_probe
        && (frame.probe_epoch != settings.epoch
            || now.ns.wrapping_sub(frame.sent_ns) > LONGEST_RTT_NS)
    {
        return Err(Drop::Replayed);
    }

    let source = frame.ethernet.source;
    if let Some(peer) = Peer::find(source.node())
        && let Some((path, state)) = peer.path_of(rail, frame.vlan, source.rail().unwrap_or(0))
    {
        // A probe from before the peer's reboot has a nonce that would shut out all later ones.
        let on_known_clock = !is_probe || peer.route.epoch == 0 || peer.route.epoch == frame.epoch;
        if settings.key_count != 0
            && on_known_clock
            && let Some(nonces) = nonces(peer.mac, path.slot)
        {
            let newest = match (is_probe, from_daemon) {
                (true, true) => &mut nonces.daemon_probe,
                (true, false) => &mut nonces.kernel_probe,
                (false, _) => &mut nonces.reply,
            };
            if frame.sent_ns <= *newest {
                return Err(Drop::Replayed);
            }
            *newest = frame.sent_ns;
        }
        if is_probe {
            frame.rx_segments = state.rx_segments;
            frame.flags |= flag::COUNTED;
        } else {
            probes::record(peer.state, state, frame, now);
        }
    }
    if !is_probe {
        return Ok(Next::Nothing);
    }

    // A stranger is answered too: that is how it becomes a peer.
    frame.ethernet.source = frame.ethernet.destination;
    frame.ethernet.destination = source;
    frame.kind = kind::REPLY;
    frame.received_us = now.us();
    frame.probe_epoch = frame.epoch;
    frame.epoch = settings.epoch;
    frame.tag = tag(settings, frame, key);
    Ok(Next::Answer)
}

#[inline(always)]
fn nonces(peer: Mac, slot: u8) -> Option<&'static mut PathNonces> {
    let block = maps::nonces_of(&BlockKey {
        peer,
        block: u16::from(slot) / BLOCK as u16,
    })?;
    Some(&mut block.paths[usize::from(slot) % BLOCK])
}
