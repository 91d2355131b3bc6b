//! A packet on its way from the interface to a rail.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::wire::Ethernet;
use braid_maps::{Channel, Count, Drop, Mode, NO_SLOT, NodeId, Settings, State, Wish, bit};
use bytemuck::Zeroable;

use crate::classify::Packet;
use crate::frame::{ARP, ETHERNET, Frame, Note, Skb};
use crate::peer::{Peer, Way};
use crate::probes::{Cue, Occasion};
use crate::time::Time;
use crate::verdict::{Result, Verdict};
use crate::{
    address, atomic, channels, hints, maps, overload, plain, probes, protect, repeats, review,
    select,
};

/// Sees a packet before the interface's queue, where its sender can still be told of a refusal.
#[inline(always)]
pub fn admit(skb: Skb) -> Verdict {
    if skb.note() != Note::SEED {
        if overload::refuses(skb) {
            return Verdict::Defer;
        }
        skb.note_priority();
    }
    Verdict::Pass
}

#[inline(always)]
pub fn send(skb: Skb) -> Result {
    if skb.note() == Note::SEED {
        probes::send_round(skb);
        return Ok(Verdict::Spent);
    }
    skb.restore_priority();
    let settings = maps::settings().ok_or(Drop::NoPath)?;
    let ethernet: Ethernet = skb.header(0)?;
    let channel = match address::recipient(skb, settings, &ethernet) {
        Some(peer) => Some(Channel::new(peer, 0)),
        None => {
            address::lift_tag(skb, &ethernet)?;
            channels::find(skb)
        }
    };
    if let Some(channel) = channel
        && let now = Time::now()
        && let Some(peer) = review::wake(channel.peer(), now)
    {
        to_peer(skb, settings, &peer, channel, now)
    } else {
        plain::send(skb)
    }
}

#[inline(always)]
fn to_peer(skb: Skb, settings: &Settings, peer: &Peer, channel: Channel, now: Time) -> Result {
    let mut packet = Packet::zeroed();
    packet.read(skb, skb.protocol(), ETHERNET);
    packet.join_fragments();
    repeats::note_answer(&packet);
    if settings.hints & Settings::HIDE_GAPS != 0 && hints::withholds_ack(skb, peer, &packet) {
        core::hint::black_box(braid_salvage(skb.raw(), peer.id.bits(), now.ns));
        return Err(Drop::WithheldAck);
    }

    let mode = packet.mode(settings);
    let is_request = packet.is_tcp() && packet.is_small();
    let slot = match mode {
        Mode::Stripe if is_request => select::by_flow(peer, packet.flow_hash(), Wish::Quick),
        Mode::Stripe => select::stripe(peer, skb.len(), ends_message(skb, settings, &packet)),
        Mode::Flow | Mode::Protect => select::by_flow(peer, packet.flow_hash(), Wish::Near),
    };
    if slot == NO_SLOT {
        return Err(Drop::NoPath);
    }
    let ends_stalls = mode == Mode::Stripe
        && packet.is_tcp()
        && (packet.payload == 0 || !is_request && is_resent(peer, &packet));
    let slot = if ends_stalls {
        select::surest(peer, slot)
    } else {
        slot
    };
    let Some(way) = peer.way(slot) else {
        maps::count(Count::Stateless);
        review::prompt(peer.state);
        return plain::send(skb);
    };
    let mut segments = skb.segments(packet.payload);
    if mode != Mode::Stripe || is_request {
        select::charge(peer, way, skb.len());
    } else {
        peer.state.hash.set(skb.hash());
        overload::note_burst(settings, peer, way, segments, now);
    }

    let cue = probes::note_sent(settings, peer, now);
    let starts_round = probes::claim_round(skb, settings, peer, cue, now);
    // Other segments may be a burst that came cut into frames, as a guest's does. Their copies would
    // take the rails' time.
    let may_stall = cue == Cue::Pause
        || peer.state.doubt.get() != State::NO_DOUBT && (starts_round || packet.is_small());
    if mode == Mode::Protect {
        // XDP may drop the later copy unseen, so neither end counts these towards loss.
        segments *= braid_protect(skb.raw(), channel.0, slot.into(), packet.size);
    } else if may_stall
        && (starts_round || way.state.waiting_us.get() != 0)
        && (packet.is_tcp() || skb.protocol() == ARP)
        && skb.segment_size() == 0
    {
        core::hint::black_box(braid_hedge(skb.raw(), channel.0, slot.into()));
    }

    let ifindex = address::write(skb, settings, channel, way.path.key)?;
    if starts_round {
        probes::sow(skb, settings);
    }
    count(skb, way, segments);
    Ok(Verdict::Send(ifindex))
}

/// A global function: makes a round of an ACK that is not to be sent, if one is due. Neither end may
/// have another single frame for as long as a burst is late, and the path's delay would go unseen.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_salvage(skb: *mut __sk_buff, id: u64, now_ns: u64) -> u32 {
    let (skb, id, now) = (
        Skb::from_raw(skb),
        NodeId::from_bits(id),
        Time { ns: now_ns },
    );
    if let (Some(settings), Some(peer)) = (maps::settings(), Peer::as_reviewed(id))
        && probes::occasion(settings, &peer, Cue::None, now) != Occasion::None
        && address::name_recipient(skb, id).is_ok()
        && probes::claim_round(skb, settings, &peer, Cue::None, now)
    {
        probes::sow(skb, settings);
        return 1;
    }
    0
}

/// Whether a burst lies behind the furthest one to its peer. Those of other flows hardly ever lie so
/// near, and make us forget it, but several flows do not stall as one does.
#[inline(always)]
fn is_resent(peer: &Peer, packet: &Packet) -> bool {
    const LARGEST_FLIGHT: u32 = 1 << 24;
    let end = u32::from_be(packet.tcp.sequence).wrapping_add(packet.payload);
    let is_behind = peer.state.sent_end.get().wrapping_sub(end) < LARGEST_FLIGHT;
    if !is_behind {
        peer.state.sent_end.set(end);
    }
    is_behind
}

/// TCP fills every segment for as long as it has data waiting.
#[inline(always)]
fn ends_message(skb: Skb, settings: &Settings, packet: &Packet) -> bool {
    packet.is_tcp()
        && match packet.payload.checked_rem(skb.segment_size()) {
            Some(rest) => rest != 0,
            None => packet.size < settings.mtu.into(),
        }
}

/// A global function: numbers an IP packet of `size` bytes, and sends a copy on a second path.
/// Returns 0 if it has, and otherwise 1.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_protect(skb: *mut __sk_buff, channel: u64, first: u32, size: u32) -> u32 {
    let (skb, channel) = (Skb::from_raw(skb), Channel(channel));
    if let Some((settings, peer, way)) = backup(channel, first)
        && peer.route.trimming & (bit(first as u8) | bit(way.slot)) == 0
        && protect::add_trailer(skb, settings, peer.id, size)
    {
        send_copy(skb, settings, channel, way, 0);
        maps::count(Count::Protected);
        0
    } else {
        maps::count(Count::Unprotected);
        1
    }
}

/// A global function: sends a copy on a second path, of a frame whose receiver can bear two. A
/// stalled TCP sends too little to start rounds, so its next try must not be lost as well.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_hedge(skb: *mut __sk_buff, channel: u64, first: u32) -> u32 {
    let Some((settings, _, way)) = backup(Channel(channel), first) else {
        return 0;
    };
    send_copy(Skb::from_raw(skb), settings, Channel(channel), way, 1);
    maps::count(Count::WaryCopy);
    1
}

#[inline(always)]
fn backup(channel: Channel, first: u32) -> Option<(&'static Settings, Peer, Way)> {
    let peer = Peer::as_reviewed(channel.peer())?;
    Some((maps::settings()?, peer, select::backup(&peer, first as u8)?))
}

#[inline(always)]
fn send_copy(skb: Skb, settings: &Settings, channel: Channel, way: Way, segments: u32) {
    if let Ok(ifindex) = address::write(skb, settings, channel, way.path.key) {
        count(skb, way, segments);
        skb.send_copy(ifindex);
    }
}

#[inline(always)]
fn count(skb: Skb, way: Way, segments: u32) {
    atomic::add(&way.state.tx_bytes, skb.len().into());
    atomic::add(&way.state.tx_segments, segments);
    address::count_sent(skb, way.path.key.lane());
}
