//! A frame on its way from a rail to the interface. What is not Braid's passes untouched.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, TC_ACT_REDIRECT};
use braid_maps::wire::{Control, Ethernet, Trailer, flag, in_ip, kind};
use braid_maps::{Count, Drop, Lane, NO_SLOT, NodeId, PathKey, Settings};
use bytemuck::Zeroable;

use crate::address::{self, Arrival};
use crate::channels::{braid_enter_channel, braid_leave_channel};
use crate::classify::Packet;
use crate::control::{self, Next};
use crate::frame::{ETHERNET, Frame, Skb};
use crate::peer::Peer;
use crate::probes::Cue;
use crate::time::Time;
use crate::verdict::{Result, Verdict, for_tc};
use crate::{atomic, blank, hints, maps, overload, plain, probes, protect, repeats, review};

/// In place of an action: the frame was a probe in an IP packet, and is now an ordinary one.
const UNWRAPPED: u32 = 0x100;

#[inline(always)]
pub fn receive(skb: Skb) -> Result {
    let Some(settings) = maps::settings() else {
        return Ok(Verdict::Pass);
    };
    let Ok(ethernet) = skb.header::<Ethernet>(0) else {
        return Ok(Verdict::Pass);
    };
    let Some(rail) = address::rail_of(settings, &ethernet, skb.ifindex()) else {
        return Ok(Verdict::Pass);
    };
    let lane = Lane {
        rail: rail.into(),
        vlan: skb.tag().vlan(),
    };
    let (context, on) = (skb.raw(), bytemuck::must_cast(lane));
    // Each kind has a function to itself, so that their stacks do not add up.
    let action = match address::read(settings, &ethernet, lane) {
        _ if address::is_control(settings, &ethernet) => braid_from_control(context, on),
        Arrival::Path(id, key) => match braid_from_node(context, id.bits(), key.bits()) {
            action if action.cast_unsigned() == UNWRAPPED => braid_from_control(context, on),
            action => action,
        },
        Arrival::Channel(alias, key) => {
            let id = braid_enter_channel(context, alias.bits(), on);
            if id == 0 {
                return Ok(Verdict::Pass);
            }
            let action = braid_from_node(context, id, key.bits());
            if action != TC_ACT_REDIRECT || braid_leave_channel(context, alias.bits()) != 0 {
                action
            } else {
                return Err(Drop::RewriteFailed);
            }
        }
        Arrival::Plain => braid_from_plain(context, on),
        Arrival::WrongRail => return Err(Drop::WrongRail),
        Arrival::Stray => return Ok(Verdict::Pass),
    };
    Ok(Verdict::Settled(action.cast_unsigned()))
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_from_control(skb: *mut __sk_buff, lane: u32) -> i32 {
    for_tc(from_control(Skb::from_raw(skb), bytemuck::must_cast(lane)))
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_from_node(skb: *mut __sk_buff, id: u64, key: u32) -> i32 {
    let (id, key) = (NodeId::from_bits(id), bytemuck::must_cast(key));
    for_tc(from_node(Skb::from_raw(skb), id, key))
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_from_plain(skb: *mut __sk_buff, lane: u32) -> i32 {
    let lane = bytemuck::must_cast(lane);
    for_tc(plain::receive(Skb::from_raw(skb), lane))
}

#[inline(always)]
fn from_control(skb: Skb, lane: Lane) -> Result {
    let settings = maps::settings().ok_or(Drop::NoPath)?;
    let mut place = MaybeUninit::uninit();
    let frame: &mut Control = skb.fill(0, &mut place)?;
    let vetted = control::vet(settings, frame, lane.rail as u8)?;
    if frame.vlan != lane.vlan {
        return Err(Drop::WrongVlan);
    }
    repeats::refuse_circling(frame, skb.len(), lane.rail)?;
    let is_trimmed = frame.flags & flag::IN_IP != 0
        && frame.kind == kind::PROBE
        && skb.len() < (Control::SIZE + Trailer::SIZE) as u32;
    frame.flags |= u16::from(is_trimmed) * flag::TRIMMED;
    // A node that sends nothing but bursts, and gets no ACKs, has no other frame to make a round of.
    let next = control::handle(settings, frame, vetted, |peer, is_urgent, now| {
        if probes::claim_round(skb, settings, peer, Cue::of_probe(is_urgent), now) {
            probes::sow(skb, settings);
        }
        true
    });
    match next? {
        Next::Nothing => Ok(Verdict::Spent),
        Next::Daemon => {
            skb.store(
                core::mem::offset_of!(Control, arrived_ns) as u32,
                &frame.arrived_ns,
            )?;
            Ok(Verdict::Pass)
        }
        Next::Answer => {
            // Padding tests the way here. The way back is for the peer's own probes to test.
            if frame.flags & flag::FROM_DAEMON != 0 && skb.len() > Control::SIZE as u32 {
                skb.set_len(Control::SIZE as u32)?;
            }
            skb.store(0, frame)?;
            maps::count(Count::ProbeAnswered);
            Ok(Verdict::Send(skb.ifindex()))
        }
    }
}

#[inline(always)]
fn from_node(skb: Skb, id: NodeId, key: PathKey) -> Result {
    let settings = maps::settings().ok_or(Drop::NoPath)?;
    let mut packet = Packet::zeroed();
    packet.read(skb, skb.protocol(), ETHERNET);
    if packet.protocol == in_ip::PROTOCOL && packet.flow.source.to_ne_bytes() == in_ip::SOURCE {
        return blank::unwrap(skb).map(|()| Verdict::Settled(UNWRAPPED));
    }
    // Reading the clock is a good part of an ACK's time, and the data that it answers has done that:
    // a burst asks for the round that it cannot start itself.
    if packet.is_tcp()
        && packet.payload == 0
        && let Some(peer) = review::if_current(id)
        && !probes::are_wanted(&peer)
    {
        return from_peer(skb, settings, &peer, key, &packet, None);
    }
    let now = Time::now();
    match review::wake(id, now) {
        Some(peer) => from_peer(skb, settings, &peer, key, &packet, Some(now)),
        None => from_stranger(skb, settings, id, key.lane(), &packet),
    }
}

#[inline(always)]
fn from_peer(
    skb: Skb,
    settings: &Settings,
    peer: &Peer,
    key: PathKey,
    packet: &Packet,
    now: Option<Time>,
) -> Result {
    let slot = peer.route.slot_of(key).unwrap_or(NO_SLOT);
    if slot == NO_SLOT && maps::speaker(&key.lane()).is_none() {
        return Ok(Verdict::Pass);
    }
    if packet.is_tcp() {
        overload::note_answer(peer);
    }
    if let Some(now) = now {
        probes::note_data(peer);
        if probes::claim_round(skb, settings, peer, Cue::None, now) {
            probes::sow(skb, settings);
        }
    }
    if let Some(trailer) = protect::trailer(skb, packet, ETHERNET) {
        protect::accept(maps::new_window(&peer.id.mac()), &trailer)?;
    } else if slot != NO_SLOT
        && let Some(way) = peer.way(slot)
    {
        atomic::add(&way.state.rx_segments, skb.segments(packet.payload));
        if let Some(now) = now {
            if settings.hints & Settings::REFUSE_COPIES != 0 {
                repeats::refuse_unanswered(packet, now)?;
            }
            if peer.route.stripes > 1 && hints::note_data(skb, packet, slot, now) {
                atomic::add(&way.state.reordered, 1);
            }
        }
    }
    address::undo(skb, settings, peer.id)?;
    Ok(address::deliver(skb, settings, key.lane()))
}

/// The sender need not be known yet: only a node that has heard our hellos has this address. This
/// is apart from [`from_peer`] because the verifier loses track of an `Option<Peer>`.
#[inline(always)]
fn from_stranger(skb: Skb, settings: &Settings, id: NodeId, lane: Lane, packet: &Packet) -> Result {
    if maps::speaker(&lane).is_none() {
        return Ok(Verdict::Pass);
    }
    // To us it is a plain host, and our answers would otherwise go out on every rail.
    plain::learn(id.mac(), lane);
    if let Some(trailer) = protect::trailer(skb, packet, ETHERNET) {
        // Strangers share one window, so that they cannot spend our memory. Their epochs keep them
        // apart in it.
        protect::accept(maps::strangers_window(), &trailer)?;
    }
    address::undo(skb, settings, id)?;
    Ok(address::deliver(skb, settings, lane))
}
