//! Frames that keep their MACs: broadcasts, multicasts, and those of plain hosts and of guests
//! without a channel.
//!
//! Towards these the node acts as a small switch whose ports are its broadcast domains. In each
//! domain one rail speaks, so that no switch sees a MAC on two ports. An untagged frame takes the tag
//! of that rail's lane, and any other keeps its own.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::wire::Ethernet;
use braid_maps::{
    Count, Drop, Lane, LiveHost, Mac, Owner, Pair, Rail, Settings, Sighting, Station, Tag, limits,
};
use bytemuck::Zeroable;

use crate::address;
use crate::classify::{Packet, UDP};
use crate::frame::{ARP, ETHERNET, Frame, IPV4, IPV6, Skb};
use crate::time::Time;
use crate::verdict::{Result, Verdict, for_tc};
use crate::{atomic, maps};

/// How long the lane that delivered a source's broadcast stays the only one that may. It must
/// exceed the skew between lanes, and it is all that a failure costs a multicast stream.
const ELECTION_MS: u32 = 100;
/// How often the daemon is told that a guest answers outside its channel.
const DOUBT_MS: u32 = 200;
const ARP_TARGET: u32 = ETHERNET + 24;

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

/// Spanning tree, LACP, LLDP and their kind belong to one cable.
#[inline(always)]
fn is_link_local(destination: Mac) -> bool {
    matches!(destination.octets, [0x01, 0x80, 0xc2, 0, 0, 0..=0x0f])
}

#[inline(always)]
fn pair_of(ethernet: &Ethernet, tag: Tag) -> Pair {
    Pair {
        destination: ethernet.destination,
        source: ethernet.source,
        tag,
    }
}

#[inline(always)]
fn switch(skb: Skb) -> Result {
    let settings = maps::settings().ok_or(Drop::NoPath)?;
    let ethernet: Ethernet = skb.load(0)?;
    if is_link_local(ethernet.destination) {
        return Err(Drop::LinkLocal);
    }
    if address::poses_as_channel(&ethernet) {
        return Err(Drop::Malformed);
    }
    maps::count(Count::Plain);
    let (pair, now) = (pair_of(&ethernet, skb.tag()), Time::now());
    let vlan = pair.tag.vlan();
    let speaker = maps::host(&pair.to()).and_then(|host| maps::speaker(&host.lane.get()));
    let speaker = speaker.map_or(Lane::NONE, |&speaker| speaker);
    if (ethernet.source != settings.mac || vlan != 0)
        && let Some(guest) = maps::new_host(&pair.from())
    {
        if guest.lane.get() != Lane::LOCAL
            || now.is_past(guest.reported_ms.get(), Sighting::GUEST_MS)
        {
            guest.lane.set(Lane::LOCAL);
            guest.reported_ms.set(now.ms());
            maps::report(&pair, Sighting::GUEST);
        }
        if speaker == Lane::NONE {
            guest.elected.set(ballot(Lane::LOCAL, now));
        }
    }
    if speaker != Lane::NONE {
        return aim(skb, settings, speaker, vlan).map(Verdict::Send);
    }
    if now.ns > settings.lease_ns && ethernet.source == settings.mac && seeks_neighbour(&ethernet) {
        core::hint::black_box(braid_ask_on_every_rail(skb.raw(), vlan.into()));
    }
    Ok(Verdict::Settled(
        braid_flood(skb.raw(), vlan.into()).cast_unsigned(),
    ))
}

/// A global function. The packet itself goes last, so that its socket feels the rail's queue.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_flood(skb: *mut __sk_buff, vlan: u32) -> i32 {
    let (skb, vlan) = (Skb::from_raw(skb), vlan as u16);
    let flood = || {
        let settings = maps::settings().ok_or(Drop::NoPath)?;
        let count = match vlan {
            0 => settings.flood_count.into(),
            _ => usize::from(settings.flood_rails),
        };
        for (index, &lane) in settings.flood.iter().enumerate() {
            match count.saturating_sub(index) {
                0 => break,
                1 => return aim(skb, settings, lane, vlan).map(Verdict::Send),
                _ => {
                    if let Ok(ifindex) = aim(skb, settings, lane, vlan) {
                        skb.send_copy(ifindex);
                    }
                }
            }
        }
        Err(Drop::NoPath)
    };
    for_tc(flood())
}

/// Whether this asks for a neighbour's MAC, and names the sender's in its body.
#[inline(always)]
fn seeks_neighbour(ethernet: &Ethernet) -> bool {
    match ethernet.ethertype {
        ARP => ethernet.destination.is_group(),
        IPV6 => matches!(ethernet.destination.octets, [0x33, 0x33, 0xff, ..]),
        _ => false,
    }
}

/// A global function. Without a daemon, nobody would replace a speaker that is cut off. So a copy of
/// the question goes on every rail, from that rail's own MAC, which moves none.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_ask_on_every_rail(skb: *mut __sk_buff, vlan: u32) -> u32 {
    const SOURCE: u32 = size_of::<Mac>() as u32;
    let (skb, Some(settings)) = (Skb::from_raw(skb), maps::settings()) else {
        return 0;
    };
    for rail in settings.rails.iter().filter(|rail| rail.ifindex != 0) {
        if (skb.store(SOURCE, &settings.mac.with_rail(rail.number))).is_ok()
            && let Ok(ifindex) = aim(skb, settings, home(rail), vlan as u16)
        {
            skb.send_copy(ifindex);
        }
    }
    skb.store(SOURCE, &settings.mac).is_ok().into()
}

#[inline(always)]
fn home(rail: &Rail) -> Lane {
    Lane {
        rail: rail.number.into(),
        vlan: rail.home,
    }
}

/// Readies a frame of the VLAN `vlan` for a lane, and returns its device.
#[inline(always)]
fn aim(skb: Skb, settings: &Settings, lane: Lane, vlan: u16) -> Result<u32> {
    let ifindex = match vlan {
        0 => address::write_lane(skb, settings, lane)?,
        // Its receivers would take it for an untagged frame on that lane.
        _ if maps::speaker(&Lane { vlan, ..lane }).is_some() => return Err(Drop::AlreadyTagged),
        _ => address::device(settings, lane)?,
    };
    address::count_sent(skb, lane);
    Ok(ifindex)
}

/// A frame that has come on a rail.
struct Incoming {
    skb: Skb,
    settings: &'static Settings,
    /// As the interface is to see it.
    pair: Pair,
    /// A frame with a tag of its own counts as one on its rail's home.
    lane: Lane,
    now: Time,
}

#[inline(always)]
pub fn receive(skb: Skb, mut lane: Lane) -> Result {
    let (settings, ethernet): (_, Ethernet) = (maps::settings().ok_or(Drop::NoPath)?, skb.load(0)?);
    let mut tag = Tag::NONE;
    if maps::speaker(&lane).is_none() && lane.vlan != 0 {
        tag = skb.tag();
        if settings.wants & Settings::ANY_VLAN == 0
            && !maps::host(&pair_of(&ethernet, tag).to()).is_some_and(is_guest)
        {
            return Ok(Verdict::Pass);
        }
        lane = home(&settings.rails[usize::from(lane.rail) % limits::RAILS]);
    }
    let Some(&speaker) = maps::speaker(&lane) else {
        return Ok(Verdict::Pass);
    };
    if skb.is_for_nic() || is_link_local(ethernet.destination) {
        return Ok(Verdict::Pass);
    }
    let frame = Incoming {
        skb,
        settings,
        pair: pair_of(&ethernet, tag),
        lane,
        now: Time::now(),
    };
    if ethernet.destination.is_group() {
        frame.receive_group(&ethernet)
    } else {
        frame.receive_unicast(speaker == lane)
    }
}

#[inline(always)]
fn is_guest(host: &LiveHost) -> bool {
    host.lane.get() == Lane::LOCAL
}

/// Notes where a node is that is no peer.
#[inline(always)]
pub fn learn(mac: Mac, lane: Lane) {
    if let Some(host) = maps::new_host(&Station { mac, vlan: 0 }) {
        host.lane.set(lane);
    }
}

impl Incoming {
    #[inline(always)]
    fn receive_unicast(&self, is_on_speaker: bool) -> Result {
        let is_ours = self.pair.destination == self.settings.mac
            || maps::host(&self.pair.to()).is_some_and(is_guest);
        // A bridge may have a guest that has yet to speak. A switch floods such a frame to all rails.
        if !is_ours && (self.settings.wants & Settings::ANY_MAC == 0 || !is_on_speaker) {
            return Ok(Verdict::Pass);
        }
        if let Some(host) = maps::new_host(&self.pair.from()) {
            if is_guest(host) && !self.is_vacant(host.elected.get()) {
                return Err(Drop::OwnBroadcast);
            }
            // Only a frame for us teaches: it comes to a port on which the switch has heard us, and
            // so one that works in both directions.
            if is_ours {
                self.note_source(host, self.lane);
                self.doubt_channel(host);
            }
        }
        self.deliver(!is_ours)
    }

    #[inline(always)]
    fn receive_group(&self, ethernet: &Ethernet) -> Result {
        if let Some(traffic) = maps::traffic(self.lane.rail.into()) {
            traffic.broadcasts.set(traffic.broadcasts.get() + 1);
        }
        if self.settings.storms >> (usize::from(self.lane.rail) % limits::RAILS) & 1 != 0 {
            return Err(Drop::Storm);
        }
        if self.pair.source.node() == self.settings.mac {
            return Err(Drop::OwnBroadcast);
        }
        let owner = self.target_owner(ethernet);
        let for_interface = owner.is_none_or(|owner| owner == Owner::INTERFACE) && self.elect();
        let for_rail = match owner {
            Some(owner) => owner == Owner::rail(self.lane.rail as u8),
            None => self.pair.tag.protocol != 0 || self.is_for_rail(ethernet),
        };
        match (for_interface, for_rail) {
            (true, _) => self.deliver(for_rail),
            (false, true) => Ok(Verdict::Pass),
            (false, false) => Err(Drop::DuplicateBroadcast),
        }
    }

    /// Hands the frame to the interface, or else a copy, if the NIC's own stack is to see it too.
    #[inline(always)]
    fn deliver(&self, shares: bool) -> Result {
        let (skb, tag) = (self.skb, self.skb.tag());
        let is_lanes = self.pair.tag.protocol == 0;
        if is_lanes {
            skb.set_tag(Tag::NONE)?;
        }
        let verdict = address::deliver(skb, self.settings, self.lane);
        if !shares {
            return Ok(verdict);
        }
        skb.copy_to(verdict);
        if is_lanes {
            skb.set_tag(tag)?;
        }
        Ok(Verdict::Pass)
    }

    /// Who is to answer, if this asks by ARP for an address of this machine. Linux would answer for
    /// any of them on any device, and give out that device's MAC.
    #[inline(always)]
    fn target_owner(&self, ethernet: &Ethernet) -> Option<Owner> {
        let target = (ethernet.ethertype == ARP).then(|| self.skb.load(ARP_TARGET).ok())??;
        maps::owner(&target).copied()
    }

    /// Whether the NIC's own stack should see a broadcast or multicast as well.
    #[inline(always)]
    fn is_for_rail(&self, ethernet: &Ethernet) -> bool {
        match ethernet.ethertype {
            ARP => self.skb.len() >= ARP_TARGET + 4,
            _ if address::is_from_peer(ethernet) => false,
            IPV4 if ethernet.destination == Mac::BROADCAST => {
                braid_wants_broadcast(self.skb.raw(), self.lane.rail.into()) != 0
            }
            _ => true,
        }
    }

    /// A source's broadcasts may come on several lanes, and a guest's come back to us. The lane that
    /// is first keeps the right to deliver them for as long as it goes on doing so.
    #[inline(always)]
    fn elect(&self) -> bool {
        let Some(host) = maps::new_host(&self.pair.from()) else {
            return true;
        };
        let (elected, ours) = (host.elected.get(), ballot(self.lane, self.now));
        if elected as u32 == ours as u32 {
            host.elected.set(ours);
        } else if !self.is_vacant(elected) || !atomic::replace(&host.elected, elected, ours) {
            return false;
        }
        let lane = host.lane.get();
        self.note_source(
            host,
            if lane == Lane::LOCAL {
                Lane::NONE
            } else {
                lane
            },
        );
        true
    }

    #[inline(always)]
    fn is_vacant(&self, elected: u64) -> bool {
        self.now.is_past((elected >> 32) as u32, ELECTION_MS)
    }

    /// Notes that the source is elsewhere, and to be reached by this lane.
    #[inline(always)]
    fn note_source(&self, host: &LiveHost, lane: Lane) {
        if host.lane.get() == Lane::LOCAL {
            maps::report(&self.pair, Sighting::LEFT);
        }
        if host.lane.get() != lane {
            host.lane.set(lane);
        }
        if host.astray_ms.get() == 0 {
            host.astray_ms.set(self.now.ms());
        }
    }

    /// A guest that answers outside the channel may no longer be at its far end.
    #[inline(always)]
    fn doubt_channel(&self, host: &LiveHost) {
        if self.now.is_past(host.reported_ms.get(), DOUBT_MS)
            && let pair = self.pair.reversed()
            && maps::channel(&pair).is_some()
        {
            host.reported_ms.set(self.now.ms());
            maps::report(&pair, Sighting::DOUBT);
        }
    }
}

/// A global function: whether a rail has a use for this IPv4 broadcast. IPv4 takes one from any
/// device, so a program would get it once more for each rail.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_wants_broadcast(skb: *mut __sk_buff, rail: u32) -> u32 {
    const DHCP_CLIENT: u16 = 68;
    let Some(settings) = maps::settings() else {
        return 1;
    };
    let mut packet = Packet::zeroed();
    packet.read(Skb::from_raw(skb), IPV4, ETHERNET);
    let has_address = settings.rails[rail as usize % limits::RAILS].flags & Rail::HAS_ADDRESS != 0;
    let is_dhcp = packet.protocol == UDP && packet.flow.destination_port == DHCP_CLIENT;
    let owner = maps::owner(&{ packet.flow.destination });
    ((has_address || is_dhcp) && owner != Some(&Owner::INTERFACE)).into()
}

#[inline(always)]
fn ballot(lane: Lane, now: Time) -> u64 {
    u64::from(now.ms()) << 32 | u64::from(bytemuck::must_cast::<Lane, u32>(lane))
}
