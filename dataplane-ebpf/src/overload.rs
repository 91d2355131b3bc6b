//! Tells senders that the rails' queues are full, as a NIC's own queue would.
//!
//! TCP keeps a segment that its device refuses and sends it later, whereas one that is dropped after
//! a redirect is lost, and with many flows that ends in timeouts. We learn of such drops when a rail
//! refuses a probe, or a reply tells of heavy loss. The path then gets a window, somewhat less than
//! its queue holds. While it has more under way, the interface takes a frame for each ACK from the
//! peer, and refuses the rest. So the flows that are running keep the rail busy, and lose nothing.
//!
//! Only replies tell what has left the queue, so this serves queues that outlast a probe interval.

use braid_maps::wire::Ethernet;
use braid_maps::{Count, LivePathState, Settings};
use bytemuck::Zeroable;

use crate::classify::{Packet, after};
use crate::frame::{ETHERNET, Frame, Skb};
use crate::peer::{Peer, Way};
use crate::time::{Time, age};
use crate::{address, maps};

/// Segments.
const LEAST_WINDOW: u32 = 32;
/// Loss is blamed on a queue of our making only with so many segments under way, ...
const OWN_QUEUE: u32 = 256;
/// ... and if one in so many is lost, and more than one. Flows that can still slow down lose far fewer.
const HEAVY_LOSS: u32 = 8;

/// Follows what became of a path's probe in its rail's queue.
#[inline(always)]
pub fn note_probe(settings: &Settings, state: &LivePathState, was_refused: bool, now: Time) {
    let (delay_us, window) = (delay_us(state, now), state.window.get());
    if delay_us < settings.probe_interval_us / 2 {
        state.window.set(0);
    } else if was_refused && delay_us >= settings.probe_interval_us {
        narrow(state, under_way(state));
    } else {
        state
            .window
            .set(window.saturating_add((window != 0).into()));
    }
}

/// Follows what became of the segments before a probe. A probe often finds room where a burst found
/// none, in a queue that counts bytes above all.
#[inline(always)]
pub fn note_reply(peer: &Peer, state: &LivePathState, interval_us: u32, sent: i32, lost: i32) {
    // The next burst finds out whether the window is still full.
    peer.state.full.set(0);
    let (sent, lost) = (sent.max(1).cast_unsigned(), lost.max(0).cast_unsigned());
    if lost > (sent / HEAVY_LOSS).max(1)
        && under_way(state) >= OWN_QUEUE
        && state.rtt_us.get() >= interval_us
    {
        let arriving = u64::from(under_way(state)) * u64::from(sent.saturating_sub(lost));
        narrow(state, (arriving / u64::from(sent)) as u32);
    }
}

/// How long a frame takes on the path. A queue that has filled at once has let no answer through yet.
#[inline(always)]
fn delay_us(state: &LivePathState, now: Time) -> u32 {
    match state.waiting_us.get() {
        0 => state.rtt_us.get(),
        since_us => state.rtt_us.get().max(age(now.us(), since_us)),
    }
}

/// Notes that the queue holds no more than so many segments.
#[inline(always)]
fn narrow(state: &LivePathState, room: u32) {
    let most = match state.window.get() {
        0 => u16::MAX,
        window => window,
    };
    let window = (room / 4 * 3).max(LEAST_WINDOW).min(most.into());
    state.window.set(window as u16);
}

#[inline(always)]
fn under_way(state: &LivePathState) -> u32 {
    state.tx_segments.get().wrapping_sub(state.covered.get())
}

/// Notes a striped burst that goes beyond its path's window.
#[inline(always)]
pub fn note_burst(settings: &Settings, peer: &Peer, way: Way, segments: u32, now: Time) {
    let window = u32::from(way.state.window.get());
    if window != 0
        && under_way(way.state) > window
        && let Some(until_ns) = maps::overload()
    {
        let owed = u32::from(peer.state.full.get()).saturating_add(segments);
        peer.state.full.set(owed.min(u8::MAX.into()) as u8);
        // By then a reply has told more, or else a burst must pass to start a round.
        until_ns.set(now.after_us(2 * settings.probe_interval_us));
    }
}

/// Something has left the queues, which makes room for a frame.
#[inline(always)]
pub fn note_answer(peer: &Peer) {
    // Reading leaves the cache line shared.
    if let Some(owed) = peer.state.full.get().checked_sub(1) {
        peer.state.full.set(owed);
    }
}

/// Whether the interface is to refuse this packet.
#[inline(always)]
pub fn refuses(skb: Skb) -> bool {
    maps::overload().is_some_and(|until_ns| until_ns.get() != 0) && is_for_full_peer(skb).is_some()
}

#[inline(always)]
fn is_for_full_peer(skb: Skb) -> Option<()> {
    let (settings, until_ns, now) = (maps::settings()?, maps::overload()?, Time::now());
    if now.ns > until_ns.get() {
        until_ns.set(0);
        return None;
    }
    let ethernet: Ethernet = skb.header(0).ok()?;
    let state = maps::state(&address::recipient(skb, settings, &ethernet)?)?;
    let round = Time {
        ns: state.round_ns.get(),
    };
    if state.full.get() == 0 || now.ns > round.after_us(2 * settings.probe_interval_us) {
        return None;
    }
    let mut packet = Packet::zeroed();
    packet.read(skb, ethernet.ethertype, ETHERNET);
    let is_resent = |next| after(next, u32::from_be(packet.tcp.sequence));
    let can_wait = packet.is_tcp()
        && !packet.is_small()
        && !has_turn(skb, &packet, now)
        && !skb.next_sequence().is_some_and(is_resent);
    can_wait.then(|| maps::count(Count::Deferred))
}

/// A flow that was refused tries one segment every half second, and gives up the connection after 15
/// tries. The running flows would leave it no room, so for one second in five its tries pass.
#[inline(always)]
fn has_turn(skb: Skb, packet: &Packet, now: Time) -> bool {
    let second = (now.ns >> 30) as u32;
    skb.segment_size() == 0
        && second
            .wrapping_add(packet.flow_hash() >> 1)
            .is_multiple_of(5)
}
