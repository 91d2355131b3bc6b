//! A packet on its way from the interface to a rail.

use braid_maps::wire::Ethernet;
use braid_maps::{Count, Drop, Mode, Path, PathState, Settings, limits};
use bytemuck::Zeroable;

use crate::classify::{Packet, SMALL};
use crate::frame::{DOT1AD, DOT1Q, ETHERNET, Frame, Skb};
use crate::peer::Peer;
use crate::probes::Round;
use crate::select::{Need, Request};
use crate::time::Time;
use crate::{Result, Verdict, atomic, global, hints, maps, plain, probes, protect, select};

#[inline(always)]
pub fn send(skb: Skb) -> Result {
    let settings = maps::node().ok_or(Drop::NoPath)?;
    let ethernet: Ethernet = skb.header(0)?;
    // The receiver could not tell such a tag from a path's.
    if skb.tag().is_some() || matches!(ethernet.ethertype, DOT1Q | DOT1AD) {
        return Err(Drop::AlreadyTagged);
    }
    if ethernet.destination.is_node()
        && ethernet.source == settings.mac
        && let Some(mut peer) = Peer::find(ethernet.destination)
    {
        to_peer(skb, settings, &mut peer, ethernet.ethertype)
    } else {
        plain::send(skb, settings, &ethernet)
    }
}

#[inline(always)]
fn to_peer(skb: Skb, settings: &Settings, peer: &mut Peer, ethertype: u16) -> Result {
    let now = Time::now();
    let mut packet = Packet::zeroed();
    packet.read(skb, ethertype, ETHERNET);
    packet.join_fragments();
    if settings.hints != 0 {
        hints::filter_ack(skb, peer, &packet)?;
    }

    let mode = match settings.rule_count {
        0 => packet.usual_mode(),
        _ => global::mode(&packet),
    };
    let trust_daemon = now.ns < settings.lease_ns;
    let request = Request {
        need: need(&packet, mode),
        len: skb.len(),
        flow_hash: packet.flow_hash(),
        now_us: now.us(),
        trust_daemon,
        trust_probes: !(trust_daemon && probes::are_stale(peer.state, now)),
        ends_message: ends_message(skb, settings, &packet),
        reserved: 0,
    };
    let slot = select::choose(peer, &request).slot().ok_or(Drop::NoPath)?;
    let (path, state) = peer.path(slot).ok_or(Drop::NoPath)?;
    select::charge(peer.state, path, state, &request);
    let starts_round =
        probes::claim_round(settings, peer, slot, request.need == Need::Bandwidth, now);

    // A stalled TCP sends too little to trigger probes, so its next try must not be lost as well.
    let wary = peer.state.wary != 0
        && (starts_round || state.waiting_us != 0)
        && packet.is_tcp()
        && skb.segment_size() == 0;
    let protect = mode == Mode::Protect as u32;
    let mut segments = skb.segments(packet.payload);
    if protect || wary {
        let backup = select::backup(peer, path, &request)
            .slot()
            .and_then(|slot| peer.path(slot));
        let protected =
            protect && backup.is_some() && protect::add_trailer(skb, settings, peer.state, &packet);
        if protected {
            // XDP may drop the later copy unseen, so neither end counts these towards loss.
            segments = 0;
        }
        if protect {
            maps::count(if protected {
                Count::Protected
            } else {
                Count::Unprotected
            });
        }
        if let Some((path, state)) = backup
            && (protected || wary)
            && let Ok(ifindex) = aim(skb, settings, peer, path, state, segments)
        {
            if !protected {
                maps::count(Count::WaryCopy);
            }
            skb.send_copy(ifindex);
        }
    }

    let ifindex = aim(skb, settings, peer, path, state, segments)?;
    if !starts_round {
        return Ok(Verdict::Send(ifindex));
    }
    skb.send_copy(ifindex);
    aya_log_ebpf::trace!(
        &skb.context(),
        "probing {:mac}, with data on slot {}",
        peer.mac.octets,
        slot
    );
    probes::send_round(
        skb,
        peer,
        &Round {
            now,
            data_slot: slot,
            afresh: !request.trust_probes,
            reserved: [0; _],
        },
    )
}

#[inline(always)]
fn need(packet: &Packet, mode: u32) -> Need {
    if mode != Mode::Stripe as u32 {
        Need::Order
    } else if packet.is_tcp() && packet.payload <= SMALL {
        Need::Latency
    } else {
        Need::Bandwidth
    }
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

/// Addresses and tags the packet for a path, counts it there, and returns the path's device.
#[inline(always)]
fn aim(
    skb: Skb,
    settings: &Settings,
    peer: &Peer,
    path: &Path,
    state: &mut PathState,
    segments: u32,
) -> Result<u32> {
    let ifindex = device(settings, path.rail.into())?;
    skb.set_macs(
        peer.mac.with_rail(path.peer_rail),
        settings.mac.with_rail(path.rail),
    )?;
    skb.set_tag(path.vlan)?;
    atomic::add(&mut state.tx_bytes, skb.len().into());
    atomic::add(&mut state.tx_segments, segments);
    count_sent(skb, path.rail.into());
    Ok(ifindex)
}

#[inline(always)]
pub fn device(settings: &Settings, rail: u32) -> Result<u32> {
    match settings.rails[rail as usize % limits::RAILS].ifindex {
        0 => Err(Drop::NoPath),
        ifindex => Ok(ifindex),
    }
}

#[inline(always)]
pub fn count_sent(skb: Skb, rail: u32) {
    if let Some(traffic) = maps::rail_traffic(rail) {
        traffic.tx_bytes += u64::from(skb.len());
    }
}
