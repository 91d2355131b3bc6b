//! Frames that keep their MACs: broadcasts, multicasts, and those of plain hosts and of guests.
//!
//! Towards these the node acts as a small switch whose ports are its broadcast domains. In each
//! domain one rail speaks, so that no switch sees a MAC on two ports.

use braid_maps::wire::Ethernet;
use braid_maps::{BlockKey, Drop, Host, Lane, Mac, Rail, Settings, limits};
use bytemuck::Zeroable;

use crate::classify::{Packet, UDP};
use crate::egress::{count_sent, device};
use crate::frame::{ARP, ETHERNET, Frame, IPV4, Skb};
use crate::ingress::deliver;
use crate::time::Time;
use crate::{Result, Verdict, atomic, maps};

/// How long the lane that delivered a source's broadcast stays the only one that may. It must
/// exceed the skew between lanes, and it is all that a failure costs a multicast stream.
const ELECTION_MS: u32 = 100;

static UNKNOWN: Host = Host {
    elected: 0,
    lane: Lane::NONE,
    reserved: 0,
};

#[inline(always)]
pub fn send(skb: Skb, settings: &Settings, ethernet: &Ethernet) -> Result {
    if ethernet.source != settings.mac
        && let Some(guest) = maps::host_or(&ethernet.source, &UNKNOWN)
    {
        guest.lane = Lane::LOCAL;
        if ethernet.destination.is_group() {
            guest.elected = ballot(Lane::LOCAL, now_ms());
        }
    }
    if !ethernet.destination.is_group()
        && let Some(host) = maps::host(&ethernet.destination)
        && let Some(&mut speaker) = maps::speaker(&{ host.lane })
        && speaker != Lane::NONE
    {
        return aim(skb, settings, speaker).map(Verdict::Send);
    }
    flood(skb, settings)
}

/// The packet itself goes last, so that its socket feels the rail's queue.
#[inline(always)]
fn flood(skb: Skb, settings: &Settings) -> Result {
    for (index, &lane) in settings.flood.iter().enumerate() {
        let left = usize::from(settings.flood_count).saturating_sub(index);
        match left {
            0 => break,
            1 => return aim(skb, settings, lane).map(Verdict::Send),
            _ => {
                if let Ok(ifindex) = aim(skb, settings, lane) {
                    skb.send_copy(ifindex);
                }
            }
        }
    }
    Err(Drop::NoPath)
}

#[inline(always)]
fn aim(skb: Skb, settings: &Settings, lane: Lane) -> Result<u32> {
    let ifindex = device(settings, lane.rail.into())?;
    skb.set_tag(lane.vlan)?;
    count_sent(skb, lane.rail.into());
    Ok(ifindex)
}

#[inline(always)]
pub fn receive(skb: Skb, settings: &Settings, ethernet: &Ethernet, lane: Lane) -> Result {
    if skb.is_for_nic() || maps::speaker(&lane).is_none() {
        return Ok(Verdict::Pass);
    }
    if ethernet.destination.is_group() {
        return receive_group(skb, settings, ethernet, lane);
    }
    let is_guest = |mac| maps::host(mac).is_some_and(|host| host.lane == Lane::LOCAL);
    if ethernet.destination != settings.mac && !is_guest(&ethernet.destination) {
        return Ok(Verdict::Pass);
    }
    learn(&ethernet.source, lane);
    deliver(skb, settings, lane)
}

/// Notes where a plain host is. Only unicast teaches: it comes to a port on which the switch has
/// heard us, and so one that works in both directions.
#[inline(always)]
pub fn learn(source: &Mac, lane: Lane) {
    if let Some(host) = maps::host_or(source, &UNKNOWN)
        && host.lane != lane
    {
        host.lane = lane;
    }
}

#[inline(always)]
fn receive_group(skb: Skb, settings: &Settings, ethernet: &Ethernet, lane: Lane) -> Result {
    // Spanning tree, LACP, LLDP and their kind belong to the link.
    if let [0x01, 0x80, 0xc2, 0, 0, 0..=0x0f] = ethernet.destination.octets {
        return Ok(Verdict::Pass);
    }
    if ethernet.source == settings.mac {
        return Err(Drop::OwnBroadcast);
    }
    let for_interface = elect(&ethernet.source, lane);
    match (for_interface, is_for_rail(skb, settings, ethernet, lane)) {
        (true, false) => deliver(skb, settings, lane),
        (false, false) => Err(Drop::DuplicateBroadcast),
        (false, true) => Ok(Verdict::Pass),
        (true, true) => {
            let tag = skb.tag().unwrap_or(0);
            deliver(skb, settings, lane)?;
            skb.deliver_copy(settings.ifindex);
            skb.set_tag(tag)?;
            Ok(Verdict::Pass)
        }
    }
}

/// Whether the NIC's own stack should see a broadcast or multicast as well.
#[inline(never)]
fn is_for_rail(skb: Skb, settings: &Settings, ethernet: &Ethernet, lane: Lane) -> bool {
    const ARP_TARGET: u32 = ETHERNET + 24;
    const DHCP_CLIENT: u16 = 68;
    if ethernet.ethertype == ARP {
        // Linux answers for any local address on any device, and would give out the NIC's MAC.
        return skb
            .load::<u32>(ARP_TARGET)
            .is_ok_and(|target| maps::address(&target).is_none());
    }
    if ethernet.source.is_node()
        && maps::route(&BlockKey {
            peer: ethernet.source,
            block: 0,
        })
        .is_some()
    {
        return false;
    }
    if ethernet.ethertype != IPV4 || ethernet.destination != Mac::BROADCAST {
        return true;
    }
    // IPv4 takes a broadcast from any device, so a program would get it once more for each rail.
    let mut packet = Packet::zeroed();
    packet.read(skb, IPV4, ETHERNET);
    let has_address =
        settings.rails[usize::from(lane.rail) % limits::RAILS].flags & Rail::HAS_ADDRESS != 0;
    let is_dhcp = packet.protocol == UDP && packet.flow.destination_port == DHCP_CLIENT;
    (has_address || is_dhcp) && maps::address(&{ packet.flow.destination }).is_none()
}

/// A source's broadcasts may come on several lanes, and a guest's come back to us. The lane that
/// is first keeps the right to deliver them for as long as it goes on doing so.
#[inline(always)]
fn elect(source: &Mac, lane: Lane) -> bool {
    let Some(host) = maps::host_or(source, &UNKNOWN) else {
        return true;
    };
    let (now, elected) = (now_ms(), host.elected);
    let ours = ballot(lane, now);
    if elected as u32 == ours as u32 {
        host.elected = ours;
        return true;
    }
    let vacant = (now.wrapping_sub((elected >> 32) as u32) as i32).unsigned_abs() > ELECTION_MS;
    let won = vacant && atomic::replace(&mut host.elected, elected, ours);
    if won && host.lane == Lane::LOCAL {
        // The guest has moved to another machine.
        host.lane = Lane::NONE;
    }
    won
}

#[inline(always)]
fn ballot(lane: Lane, now_ms: u32) -> u64 {
    u64::from(now_ms) << 32 | u64::from(bytemuck::must_cast::<Lane, u32>(lane))
}

#[inline(always)]
fn now_ms() -> u32 {
    (Time::now().ns / 1_000_000) as u32
}
