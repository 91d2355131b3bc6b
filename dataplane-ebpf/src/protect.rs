//! Protected packets go over two paths with one sequence number, and only the first copy to arrive
//! is delivered.

use braid_maps::wire::Trailer;
use braid_maps::{Drop, Mac, Settings, State, Window};

use crate::classify::Packet;
use crate::frame::{ETHERNET, Frame, Skb};
use crate::{Result, atomic, maps};

/// Too large for the stack.
static EMPTY: Window = Window { seen: [0; _] };

/// Numbers the packet, and tells whether there was room.
#[inline(always)]
pub fn add_trailer(skb: Skb, settings: &Settings, peer: &mut State, packet: &Packet) -> bool {
    let (end, size) = (ETHERNET + packet.size, Trailer::SIZE as u32);
    skb.segment_size() == 0
        && skb.len() == end
        && packet.size + size <= settings.mtu.into()
        && skb.set_len(end + size).is_ok()
        && skb
            .store(
                end,
                &Trailer::new(settings.epoch, atomic::add(&mut peer.sequence, 1)),
            )
            .is_ok()
}

/// The trailer stands where the IP packet ends, since a short frame is padded after it.
#[inline(always)]
pub fn trailer(frame: impl Frame, packet: &Packet, network: u32) -> Option<Trailer> {
    let end = network + packet.size;
    if packet.size == 0 || frame.len() < end + Trailer::SIZE as u32 {
        return None;
    }
    frame.load(end).ok().filter(Trailer::is_valid)
}

/// Admits the first copy and refuses the other, even if two CPUs hold one each. Strangers share
/// one window, so that they cannot spend our memory; their epochs keep them apart in it.
#[inline(always)]
pub fn accept(sender: Mac, trailer: &Trailer, is_peer: bool) -> Result<()> {
    let Some(window) = (if is_peer {
        maps::window_or(&sender, &EMPTY)
    } else {
        maps::strangers_window()
    }) else {
        return Ok(());
    };
    let (cell, stamp) = place(window, trailer);
    // A second try, in case the race was lost to an older packet with the same place.
    for _ in 0..2 {
        let seen = *cell;
        if covers(seen, stamp) {
            break;
        }
        if atomic::replace(cell, seen, stamp) {
            return Ok(());
        }
    }
    Err(Drop::DuplicateCopy)
}

/// Refuses a copy that [`accept`] would refuse, and records nothing.
#[inline(always)]
pub fn refuse_seen(sender: Mac, trailer: &Trailer) -> Result<()> {
    match maps::window(&sender).map(|window| place(window, trailer)) {
        Some((seen, stamp)) if covers(*seen, stamp) => Err(Drop::DuplicateCopy),
        _ => Ok(()),
    }
}

#[inline(always)]
fn place<'a>(window: &'a mut Window, trailer: &Trailer) -> (&'a mut u64, u64) {
    let index = trailer.sequence as usize % window.seen.len();
    (
        &mut window.seen[index],
        u64::from(trailer.epoch) << 32 | u64::from(trailer.sequence),
    )
}

/// Whether `seen` is this packet or a later one. In the second case the quicker path has long
/// passed this packet's number.
#[inline(always)]
fn covers(seen: u64, stamp: u64) -> bool {
    seen >> 32 == stamp >> 32 && (seen.wrapping_sub(stamp) as u32) < Window::FURTHEST_BEHIND
}
