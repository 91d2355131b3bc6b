//! Makes a blank control frame out of a copy of any single frame.
//!
//! A program cannot make a packet, only copy the one in hand. Besides its bytes, the copy has a
//! protocol and may have a checksum that the NIC has yet to compute, and drivers go by those: they
//! would take a probe for an IP packet. No helper sets either, but two have the effects wanted. The
//! kernel forgets a pending checksum once the packet's start has moved past its place, and removing
//! a tag takes the protocol from the bytes behind it. So the copy is cut down from the front.

use braid_maps::wire::{self, Control, in_ip};
use braid_maps::{Drop, Tag};

use crate::frame::{ETHERNET, Frame, IPV4, Skb, TAG};
use crate::verdict::Result;

/// Well past the checksum of any packet that is not in a tunnel.
const PAST_CHECKSUM: u32 = 256;
/// The most that the kernel removes at once.
const LARGEST_CUT: u32 = 0xfff;
/// Enough for a jumbo frame.
const CUTS: usize = 3;
/// The least that the kernel leaves of an IPv4 packet.
const IPV4_HEADER: u32 = 20;

/// Leaves [`Control::SIZE`] bytes, with Braid's protocol, no tag and no pending checksum.
#[inline(always)]
pub fn make(skb: Skb) -> Result<()> {
    skb.set_tag(Tag::NONE)?;
    // The kernel refuses this for a packet in a tunnel, and for some that have crossed a veth.
    let _ = skb.set_len(PAST_CHECKSUM);
    // It removes many bytes at once from the front only of IP packets.
    peel(skb, 0, IPV4)?;
    for _ in 0..CUTS {
        match skb.len().saturating_sub(ETHERNET + IPV4_HEADER) {
            0 => break,
            excess => skb.cut_front(excess.min(LARGEST_CUT))?,
        }
    }
    peel(skb, IPV4_HEADER / TAG, wire::ETHERTYPE.to_be())?;
    skb.prepend(Control::SIZE as u32 - ETHERNET)?;
    // Only a datagram of under 11 bytes in a tunnel still has one, since it cannot be lengthened.
    if skb.has_pending_checksum()? {
        return Err(Drop::RewriteFailed);
    }
    Ok(())
}

/// Makes an ordinary control frame of one that came in an IP packet.
#[inline(always)]
pub fn unwrap(skb: Skb) -> Result<()> {
    let tag = skb.tag();
    skb.set_tag(Tag::NONE)?;
    peel(skb, in_ip::HEADER as u32 / TAG, wire::ETHERTYPE.to_be())?;
    skb.set_tag(tag)
}

/// Removes what follows the Ethernet header as if it were so many tags around this protocol.
#[inline(always)]
fn peel(skb: Skb, tags: u32, protocol: u16) -> Result<()> {
    // The second of these moves the first into the bytes, where it makes one more.
    skb.push_tag(Tag::of_lane(1))?;
    skb.push_tag(Tag::of_lane(1))?;
    for left in (0..=tags).rev() {
        skb.store(ETHERNET + 2, &if left == 0 { protocol } else { Tag::DOT1Q })?;
        skb.pop_tag()?;
    }
    skb.pop_tag()
}
