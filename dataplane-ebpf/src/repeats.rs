//! Frames that come twice, and whose second coming does harm.

use braid_maps::wire::{self, Control};
use braid_maps::{Drop, NodeId, Word, limits, mix, mix64};

use crate::classify::Packet;
use crate::maps;
use crate::time::Time;
use crate::verdict::Result;

/// The longest that TCP delays an ACK.
const DELAYED_ACK_MS: u32 = 200;

/// Refuses a TCP segment that has been delivered, and that its receiver has yet to answer.
///
/// A sender with a short timeout repeats each request to a receiver that delays its ACKs for longer,
/// such as a container behind NAT. The copy would be answered at once, and the sender would never
/// learn how long an ACK takes. This way it learns that from the first late one.
#[inline(always)]
pub fn refuse_unanswered(packet: &Packet, now: Time) -> Result<()> {
    let Some(cell) = segment(packet).filter(|_| packet.payload != 0) else {
        return Ok(());
    };
    let end = u32::from_be(packet.tcp.sequence).wrapping_add(packet.payload);
    let (name, seen) = (
        end ^ packet.flow.source ^ u32::from(packet.tcp.flags) << 24,
        cell.get(),
    );
    if seen as u32 == name && !now.is_past((seen >> 32) as u32, DELAYED_ACK_MS) {
        return Err(Drop::NeedlessCopy);
    }
    cell.set(u64::from(now.ms()) << 32 | u64::from(name));
    Ok(())
}

/// Notes a segment on its way out. It may get lost, so from now on a copy may be needed.
#[inline(always)]
pub fn note_answer(packet: &Packet) {
    if let Some(cell) = segment(packet) {
        cell.set(0);
    }
}

/// A connection's latest segment, by either direction's ports. One that loses its place to another
/// merely lets a copy pass.
#[inline(always)]
fn segment(packet: &Packet) -> Option<&'static Word<u64>> {
    let ports = packet.flow.source_port ^ packet.flow.destination_port;
    // Neighbouring ports get cache lines of their own.
    let place = u32::from(ports) * 9 % limits::RECENT as u32;
    packet.is_tcp().then(|| maps::segment(place))?
}

/// Refuses a hello that has just come on this rail, as those do that go round a loop.
#[inline(always)]
pub fn refuse_circling(frame: &Control, len: u32, rail: u16) -> Result<()> {
    let sender = NodeId::of(frame.ethernet.source).bits();
    if frame.ethernet.destination == wire::ALL_NODES
        && braid_is_circling(sender, frame.sent_ns ^ u64::from(len) << 48, rail.into()) != 0
    {
        return Err(Drop::Replayed);
    }
    Ok(())
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_is_circling(sender: u64, nonce: u64, rail: u32) -> u32 {
    /// About a tenth of a second, in which the daemon sees each hello once.
    const PERIOD_SHIFT: u32 = 27;
    let name = mix64(sender << 8 | u64::from(rail)) ^ nonce;
    let Some(cell) = maps::hello(mix(name) % limits::RECENT as u32) else {
        return 0;
    };
    let stamp = name ^ Time::now().ns >> PERIOD_SHIFT;
    if cell.get() != stamp {
        cell.set(stamp);
        return 0;
    }
    if let Some(traffic) = maps::traffic(rail) {
        traffic.repeats.set(traffic.repeats.get() + 1);
    }
    1
}
