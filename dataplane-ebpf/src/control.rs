//! Control frames as they arrive: vets all of them, answers probes, and records replies.

use braid_maps::wire::{self, Control, flag, kind};
use braid_maps::{Channel, Drop, Lane, LivePathState, NodeId, PathKey, Settings};

use crate::address::{self, Arrival};
use crate::peer::Peer;
use crate::time::Time;
use crate::verdict::Result;
use crate::{atomic, maps, probes, review, signature};

/// A reply that comes later than this answers no probe of ours.
const LONGEST_RTT_NS: u64 = 10_000_000_000;

/// A control frame that has passed [`vet`].
#[derive(Clone, Copy)]
pub struct Vetted {
    sender: NodeId,
    path: PathKey,
    /// The number of the key that signed it.
    key: u32,
}

/// What is left to do with a control frame.
pub enum Next {
    /// Send it back: it has become the reply.
    Answer,
    /// Pass it up.
    Daemon,
    Nothing,
}

/// Checks all that can be checked without state.
#[inline(always)]
pub fn vet(settings: &Settings, frame: &Control, rail: u8) -> Result<Vetted> {
    let lane = Lane {
        rail: rail.into(),
        vlan: frame.vlan,
    };
    let to_all = frame.ethernet.destination == wire::ALL_NODES;
    if frame.version != wire::VERSION {
        return Err(Drop::UnknownVersion);
    }
    let (sender, path) = address::sender(&frame.ethernet, lane).ok_or(Drop::Malformed)?;
    let key = if to_all && frame.kind != kind::HELLO {
        Err(Drop::Malformed)
    } else if frame.cluster != settings.cluster {
        Err(Drop::OtherCluster)
    } else if let Arrival::WrongRail = address::read(settings, &frame.ethernet, lane) {
        Err(Drop::WrongRail)
    } else if maps::speaker(&lane).is_none() {
        Err(Drop::WrongVlan)
    } else if frame.tag == signature::tag(frame, 0) {
        Ok(0)
    } else if settings.key_count > 1 && frame.tag == signature::tag(frame, 1) {
        Ok(1)
    } else {
        Err(Drop::Unauthenticated)
    }?;
    Ok(Vetted { sender, path, key })
}

/// Acts on a frame. `on_probe` sees a peer in use whose probe this is, and whether that is urgent,
/// while the frame is still as it came. It may have the frame passed up instead.
#[inline(always)]
pub fn handle(
    settings: &Settings,
    frame: &mut Control,
    vetted: Vetted,
    on_probe: impl FnOnce(&Peer, bool, Time) -> bool,
) -> Result<Next> {
    let now = Time::now();
    let is_probe = frame.kind == kind::PROBE;
    if !is_probe && (frame.kind != kind::REPLY || frame.flags & flag::FROM_DAEMON != 0) {
        frame.arrived_ns = now.ns;
        return Ok(Next::Daemon);
    }
    if !is_probe
        && (frame.probe_epoch != settings.epoch
            || now.ns.wrapping_sub(frame.sent_ns) > LONGEST_RTT_NS)
    {
        return Err(Drop::Replayed);
    }

    // A probe of the peer's kernel shows that data is on its way.
    let wakes = is_probe && frame.flags & flag::FROM_DAEMON == 0;
    if (wakes || maps::state(&vetted.sender).is_some())
        && let Some(peer) = review::wake(vetted.sender, now)
        && let Some(slot) = peer.route.slot_of(vetted.path)
        && let Some(way) = peer.way(slot)
    {
        if is_probe && !on_probe(&peer, frame.flags & flag::URGENT != 0, now) {
            return Ok(Next::Daemon);
        }
        let is_first = way.state.kernel_probe.get() == 0;
        if !note_nonce(frame, peer.state.epoch.get(), way.state) && settings.key_count != 0 {
            return Err(Drop::Replayed);
        }
        if is_first && way.state.kernel_probe.get() != 0 {
            // The first release knows no generations, and would take all that it sent before our
            // count began for lost. So the count goes on from the sender's.
            let behind = frame.tx_segments.wrapping_sub(way.state.rx_segments.get());
            atomic::add(&way.state.rx_segments, behind);
        }
        if is_probe {
            frame.rx_segments = way.state.rx_segments.get();
            frame.generation = way.state.generation.get() as u16;
            frame.flags |= flag::COUNTED;
        } else {
            probes::record(&peer, slot, way.state, frame, now);
        }
    }
    if !is_probe {
        return Ok(Next::Nothing);
    }

    // A stranger is answered too: that is how it becomes a peer.
    [frame.ethernet.destination, frame.ethernet.source] =
        address::macs(settings, Channel::new(vetted.sender, 0), vetted.path);
    frame.kind = kind::REPLY;
    frame.received_us = now.us();
    frame.probe_epoch = frame.epoch;
    frame.epoch = settings.epoch;
    frame.tag = signature::tag(frame, vetted.key);
    Ok(Next::Answer)
}

/// Tells whether the frame is newer than the last of its kind. `epoch` is the peer's, or 0 if that is
/// not known.
#[inline(always)]
fn note_nonce(frame: &Control, epoch: u32, state: &LivePathState) -> bool {
    let newest = match (frame.kind, frame.flags & flag::FROM_DAEMON) {
        // A probe from before the peer's reboot has a nonce that would shut out all later ones.
        (kind::PROBE, _) if epoch != 0 && epoch != frame.epoch => return true,
        // Those of a train may overtake each other, and a refusal would pass for loss.
        (kind::PROBE, _) if frame.size != 0 => return true,
        (kind::PROBE, 0) => &state.kernel_probe,
        (kind::PROBE, _) => &state.daemon_probe,
        _ => &state.reply,
    };
    let is_new = frame.sent_ns > newest.get();
    if is_new {
        newest.set(frame.sent_ns);
    }
    is_new
}
