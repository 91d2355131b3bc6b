//! The receive work that pays before the kernel builds an skb: answering probes, and dropping junk
//! and duplicates. Data goes on to TC, after GRO, where it is handled once for each burst.

use core::mem::MaybeUninit;

use braid_maps::wire::{Control, Ethernet, flag, kind};
use braid_maps::{Count, Drop, Lane, Mac, Rail, Settings, Tag, limits};
use bytemuck::{Pod, Zeroable};

use crate::address::{self, Arrival};
use crate::classify::Packet;
use crate::control::{self, Next};
use crate::frame::{ETHERNET, Frame, TAG, Xdp};
use crate::peer::Peer;
use crate::probes::{Cue, Occasion};
use crate::verdict::{Result, Verdict};
use crate::{maps, probes, protect};

const MACS: u32 = size_of::<[Mac; 2]>() as u32;

/// A [`Control`] in the two parts between which a tag may stand.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Split {
    macs: [Mac; 2],
    rest: [u32; (Control::SIZE - MACS as usize) / 4],
}

#[inline(always)]
pub fn receive(frame: Xdp) -> Result {
    let Some(settings) = maps::settings() else {
        return Ok(Verdict::Pass);
    };
    let Ok(mut ethernet) = frame.load::<Ethernet>(0) else {
        return Ok(Verdict::Pass);
    };
    let Some(rail) = address::rail_of(settings, &ethernet, frame.ifindex()) else {
        return Ok(Verdict::Pass);
    };
    // The tag is in the bytes only if the NIC does not strip it.
    let mut vlan = None;
    if ethernet.ethertype == Tag::DOT1Q {
        let Ok([tag, ethertype]) = frame.load::<[u16; 2]>(ETHERNET) else {
            return Ok(Verdict::Pass);
        };
        vlan = Some(u16::from_be(tag) & Tag::ID);
        ethernet.ethertype = ethertype;
    }
    if address::is_control(settings, &ethernet) {
        return from_control(frame, settings, rail, vlan);
    }
    if let Arrival::Path(sender, _) = address::read(settings, &ethernet, Lane::new(rail, None)) {
        let network = ETHERNET + vlan.map_or(0, |_| TAG);
        let mut packet = Packet::zeroed();
        packet.read(frame, ethernet.ethertype, network);
        if let Some(trailer) = protect::trailer(frame, &packet, network) {
            protect::refuse_seen(sender, &trailer)?;
        }
    }
    Ok(Verdict::Pass)
}

#[inline(always)]
fn from_control(frame: Xdp, settings: &Settings, rail: u8, vlan: Option<u16>) -> Result {
    // With a tag in it, the frame is read from behind the tag, and the MACs are put right.
    let mut place = MaybeUninit::uninit();
    let header: &mut Control = frame.fill(vlan.map_or(0, |_| TAG), &mut place)?;
    [header.ethernet.destination, header.ethernet.source] = frame.load::<[Mac; 2]>(0)?;
    let vetted = control::vet(settings, header, rail)?;
    if vlan.is_some_and(|vlan| vlan != header.vlan) {
        return Err(Drop::WrongVlan);
    }
    // The daemon's probes are left to TC, so that they test the way that data takes.
    let can_send = settings.rails[usize::from(rail) % limits::RAILS].flags & Rail::XDP_SENDS != 0;
    if header.flags & flag::FROM_DAEMON != 0
        || !(header.kind == kind::REPLY || header.kind == kind::PROBE && can_send)
    {
        return Ok(Verdict::Pass);
    }
    // Only TC can make a round of our own out of a probe.
    let stays_here = |peer: &Peer, is_urgent, now| {
        probes::occasion(settings, peer, Cue::of_probe(is_urgent), now) == Occasion::None
    };
    match control::handle(settings, header, vetted, stays_here)? {
        Next::Nothing => Ok(Verdict::Spent),
        Next::Daemon => Ok(Verdict::Pass),
        Next::Answer => {
            let tag = if header.vlan == 0 { 0 } else { TAG };
            frame.set_len(Control::SIZE as u32 + tag)?;
            let parts: &Split = bytemuck::must_cast_ref(header);
            frame.store(0, &parts.macs)?;
            frame.store(MACS, &[Tag::DOT1Q, header.vlan.to_be()])?;
            frame.store(MACS + tag, &parts.rest)?;
            maps::count(Count::ProbeAnsweredInXdp);
            Ok(Verdict::Send(frame.ifindex()))
        }
    }
}
