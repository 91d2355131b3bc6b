//! Frames that keep their MACs: broadcasts, multicasts, and those of plain hosts and of guests.
//!
//! Towards these the node acts as a small switch whose ports are its broadcast domains. In each
//! domain one rail speaks, so that no switch sees a MAC on two ports.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::wire::Ethernet;
use braid_maps::{Count, Drop, Lane, Mac, Rail, Settings, limits};
use bytemuck::Zeroable;

use crate::address::{self, deliver};
use crate::classify::{Packet, UDP};
use crate::frame::{ARP, ETHERNET, Frame, IPV4, Skb};
use crate::time::Time;
use crate::verdict::{Result, Verdict, for_tc};
use crate::{atomic, maps};

/// How long the lane that delivered a source's broadcast stays the only one that may. It must
/// exceed the skew between lanes, and it is all that a failure costs a multicast stream.
const ELECTION_MS: u32 = 100;

#[inline(always)]
pub fn send(skb: Skb) -> Result {
    Ok(Verdict::Settled(
        braid_send_plain(skb.raw()).cast_unsigned(),
    ))
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_send_plain(skb: *mut __sk_buff) -> i32 {
    for_tc(switch(Skb::from_raw(skb)))
}

#[inline(always)]
fn switch(skb: Skb) -> Result {
    let settings = maps::settings().ok_or(Drop::NoPath)?;
    let ethernet: Ethernet = skb.load(0)?;
    maps::count(Count::Plain);
    if ethernet.source != settings.mac
        && let Some(guest) = maps::new_host(&ethernet.source)
    {
        guest.lane.set(Lane::LOCAL);
        if ethernet.destination.is_group() {
            guest.elected.set(ballot(Lane::LOCAL, now_ms()));
        }
    }
    if !ethernet.destination.is_group()
        && let Some(host) = maps::host(&ethernet.destination)
        && let Some(&speaker) = maps::speaker(&host.lane.get())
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
    let ifindex = address::write_lane(skb, settings, lane)?;
    address::count_sent(skb, lane);
    Ok(ifindex)
}

#[inline(always)]
pub fn receive(skb: Skb, lane: Lane) -> Result {
    let (settings, ethernet): (_, &Ethernet) =
        (maps::settings().ok_or(Drop::NoPath)?, &skb.load(0)?);
    if skb.is_for_nic() || maps::speaker(&lane).is_none() {
        return Ok(Verdict::Pass);
    }
    if ethernet.destination.is_group() {
        return receive_group(skb, settings, ethernet, lane);
    }
    let is_guest = |mac| maps::host(mac).is_some_and(|host| host.lane.get() == Lane::LOCAL);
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
    if let Some(host) = maps::new_host(source)
        && host.lane.get() != lane
    {
        host.lane.set(lane);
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
            skb.copy_to(deliver(skb, settings, lane)?);
            skb.set_tag(tag)?;
            Ok(Verdict::Pass)
        }
    }
}

/// Whether the NIC's own stack should see a broadcast or multicast as well.
#[inline(always)]
fn is_for_rail(skb: Skb, settings: &Settings, ethernet: &Ethernet, lane: Lane) -> bool {
    const ARP_TARGET: u32 = ETHERNET + 24;
    const DHCP_CLIENT: u16 = 68;
    if ethernet.ethertype == ARP {
        // Linux answers for any local address on any device, and would give out the NIC's MAC.
        return skb
            .load::<u32>(ARP_TARGET)
            .is_ok_and(|target| maps::address(&target).is_none());
    }
    if address::is_from_peer(ethernet) {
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
    let Some(host) = maps::new_host(source) else {
        return true;
    };
    let (now, elected) = (now_ms(), host.elected.get());
    let ours = ballot(lane, now);
    if elected as u32 == ours as u32 {
        host.elected.set(ours);
        return true;
    }
    let vacant = (now.wrapping_sub((elected >> 32) as u32) as i32).unsigned_abs() > ELECTION_MS;
    let won = vacant && atomic::replace(&host.elected, elected, ours);
    if won && host.lane.get() == Lane::LOCAL {
        // The guest has moved to another machine.
        host.lane.set(Lane::NONE);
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
