//! Tells senders that the rails' queues are full, as a NIC's own queue would.
//!
//! TCP keeps a segment that its device refuses and sends it later, whereas one that is dropped after
//! a redirect is lost, and with many flows that ends in timeouts. We learn of such drops when a rail
//! refuses a probe. The path then gets a window, somewhat less than it has under way, and while it
//! has more than that the interface refuses striped bursts for the peer.
//!
//! Only replies tell what has left the queue, so this serves queues that outlast a probe interval.

use braid_maps::wire::Ethernet;
use braid_maps::{Count, LivePathState, Settings};
use bytemuck::Zeroable;

use crate::classify::Packet;
use crate::frame::{ETHERNET, Frame, Skb};
use crate::peer::{Peer, Way};
use crate::time::Time;
use crate::{address, maps};

/// Segments.
const LEAST_WINDOW: u32 = 32;

/// Follows what became of a path's probe in its rail's queue.
#[inline(always)]
pub fn learn(settings: &Settings, state: &LivePathState, was_refused: bool) {
    let (rtt_us, window) = (state.rtt_us.get(), state.window.get());
    let window = if rtt_us < settings.probe_interval_us / 2 {
        0
    } else if was_refused && rtt_us >= settings.probe_interval_us {
        let most = u32::from(if window == 0 { u16::MAX } else { window });
        (under_way(state).min(most) * 3 / 4).max(LEAST_WINDOW) as u16
    } else {
        window.saturating_add((window != 0).into())
    };
    state.window.set(window);
}

#[inline(always)]
fn under_way(state: &LivePathState) -> u32 {
    state.tx_segments.get().wrapping_sub(state.covered.get())
}

/// Notes whether a striped burst has filled its path's window.
#[inline(always)]
pub fn note_burst(settings: &Settings, peer: &Peer, way: Way, now: Time) {
    let window = u32::from(way.state.window.get());
    if window != 0
        && under_way(way.state) > window
        && let Some(until_ns) = maps::overload()
    {
        peer.state.full.set(1);
        // By then a reply has told more, or else a burst must pass to start a round.
        until_ns.set(now.after_us(2 * settings.probe_interval_us));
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
    (packet.is_tcp() && !packet.is_small()).then(|| maps::count(Count::Deferred))
}
