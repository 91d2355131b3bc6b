//! A frame on its way from a rail to the interface. What is not Braid's passes untouched.

use braid_maps::wire::{Control, Ethernet, flag};
use braid_maps::{Count, Drop, Lane, Settings};
use bytemuck::Zeroable;

use crate::classify::Packet;
use crate::control::Next;
use crate::frame::{ETHERNET, Frame, Skb};
use crate::peer::Peer;
use crate::{Result, Verdict, atomic, control, hints, maps, plain, protect};

#[inline(always)]
pub fn receive(skb: Skb) -> Result {
    let Some(settings) = maps::node() else {
        return Ok(Verdict::Pass);
    };
    let Ok(ethernet) = skb.header::<Ethernet>(0) else {
        return Ok(Verdict::Pass);
    };
    let Some(rail) = rail_of(settings, skb.ifindex()) else {
        return Ok(Verdict::Pass);
    };
    let lane = Lane {
        rail: rail.into(),
        vlan: skb.vlan(),
    };
    if control::is_ours(settings, &ethernet) {
        return from_control(skb, settings, lane);
    }
    match ethernet.destination.rail() {
        Some(wanted) if ethernet.destination.node() == settings.mac => {
            if wanted == rail {
                from_peer(skb, settings, &ethernet, lane)
            } else {
                Err(Drop::WrongRail)
            }
        }
        _ => plain::receive(skb, settings, &ethernet, lane),
    }
}

/// The number of the rail with this device.
#[inline(always)]
pub fn rail_of(settings: &Settings, ifindex: u32) -> Option<u8> {
    let found = settings
        .rails
        .iter()
        .position(|rail| rail.ifindex == ifindex)?;
    // Hides the number from the verifier, which would follow the rest once for each rail.
    Some(settings.rails[found].number)
}

#[inline(always)]
fn from_control(skb: Skb, settings: &Settings, lane: Lane) -> Result {
    let mut frame: Control = skb.load(0)?;
    let key = control::vet(settings, &frame, lane.rail as u8)?;
    if frame.vlan != lane.vlan {
        return Err(Drop::WrongVlan);
    }
    match control::handle(settings, &mut frame, lane.rail as u8, key)? {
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
            skb.store(0, &frame)?;
            maps::count(Count::ProbeAnswered);
            Ok(Verdict::Send(skb.ifindex()))
        }
    }
}

/// The sender need not be known yet: only a node that has heard our hellos has this address.
#[inline(always)]
fn from_peer(skb: Skb, settings: &Settings, ethernet: &Ethernet, lane: Lane) -> Result {
    let Some(peer_rail) = ethernet.source.rail() else {
        return Ok(Verdict::Pass);
    };
    let source = ethernet.source.node();
    let peer = Peer::find(source);
    let path = peer
        .as_ref()
        .and_then(|peer| peer.path_of(lane.rail as u8, lane.vlan, peer_rail));
    if path.is_none() && maps::speaker(&lane).is_none() {
        return Ok(Verdict::Pass);
    }

    // To us it is a plain host, and our answers would otherwise go out on every rail.
    if peer.is_none() {
        plain::learn(&source, lane);
    }

    let mut packet = Packet::zeroed();
    packet.read(skb, ethernet.ethertype, ETHERNET);
    if let Some(trailer) = protect::trailer(skb, &packet, ETHERNET) {
        protect::accept(source, &trailer, peer.is_some())?;
    } else if let (Some(peer), Some((path, state))) = (peer, path) {
        atomic::add(&mut state.rx_segments, skb.segments(packet.payload));
        if peer.route.stripes > 1 && hints::note_data(skb, &packet, path.slot) {
            atomic::add(&mut state.reordered, 1);
        }
    }
    skb.set_macs(settings.mac, source)?;
    deliver(skb, settings, lane)
}

/// Untags the frame and hands it to the interface. A tag would make it "other host" there.
#[inline(always)]
pub fn deliver(skb: Skb, settings: &Settings, lane: Lane) -> Result {
    skb.set_tag(0)?;
    if let Some(traffic) = maps::rail_traffic(lane.rail.into()) {
        traffic.rx_bytes += u64::from(skb.len());
    }
    Ok(Verdict::Deliver(settings.ifindex))
}
