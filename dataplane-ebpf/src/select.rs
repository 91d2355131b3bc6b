//! Chooses the path of a burst, from the tables of the peer's route.
//!
//! The tables are made for the paths that the daemon believes in. From the moment that we know
//! better until it makes new ones, a burst that they do not serve scans the usable paths.

use braid_maps::{NO_SLOT, NodeId, Path, Route, Slots, Wish, bit, least};

use crate::peer::{Peer, Way};

/// Costs are fractions with this many bits.
const COST_SHIFT: u32 = 6;
/// The turns that are looked at for a path that is not ahead of its share.
const TURNS: usize = 4;

/// The latest review may have been of another route.
#[inline(always)]
fn usable(peer: &Peer) -> Slots {
    match peer.state.usable.get() & peer.route.all {
        0 => peer.route.tabled,
        usable => usable,
    }
}

/// The path of a flow that keeps to one.
#[inline(always)]
pub fn by_flow(peer: &Peer, flow_hash: u32, wish: Wish) -> u8 {
    let (usable, bucket) = (usable(peer), flow_hash as u8);
    let slot = peer.route.flows[wish as usize][usize::from(bucket)];
    if usable & !peer.route.tabled == 0 && usable & bit(slot) != 0 {
        slot
    } else {
        braid_scan_for_flow(peer.id.bits(), bucket.into(), wish as u32) as u8
    }
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_scan_for_flow(id: u64, bucket: u32, wish: u32) -> u32 {
    let wish = if wish == Wish::Quick as u32 {
        Wish::Quick
    } else {
        Wish::Near
    };
    let scan = |peer: Peer| peer.route.for_flow(usable(&peer), bucket as u8, wish);
    (Peer::as_reviewed(NodeId::from_bits(id)).map_or(NO_SLOT, scan)).into()
}

/// The path for a second copy of what goes on `first`, if there is one.
#[inline(always)]
pub fn backup(peer: &Peer, first: u8) -> Option<Way> {
    let slot = if peer.state.silent.get() | peer.route.held == 0 {
        peer.route.path(first).backup
    } else {
        braid_scan_for_backup(peer.id.bits(), first.into()) as u8
    };
    (slot != NO_SLOT).then(|| peer.way(slot))?
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_scan_for_backup(id: u64, first: u32) -> u32 {
    let scan = |peer: Peer| {
        // A held path is usable once the daemon's lease has ended.
        let held = peer.route.held & !peer.state.usable.get();
        (peer.route).backup(first as u8, peer.state.silent.get(), held)
    };
    (Peer::as_reviewed(NodeId::from_bits(id)).map_or(NO_SLOT, scan)).into()
}

/// `slot`, or its backup if that has given an answer which `slot` still owes. A path that is merely
/// a little late is as good for most packets, but TCP has only its timeout for some.
#[inline(always)]
pub fn surest(peer: &Peer, slot: u8) -> u8 {
    if peer.way(slot).is_some_and(|way| lags(peer, way)) {
        braid_seek_surer(peer.id.bits(), slot.into()) as u8
    } else {
        slot
    }
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_seek_surer(id: u64, slot: u32) -> u32 {
    let seek = |peer: Peer| {
        let way = backup(&peer, slot as u8)?;
        (usable(&peer) & bit(way.slot) != 0 && !lags(&peer, way)).then_some(way.slot.into())
    };
    (Peer::as_reviewed(NodeId::from_bits(id)).and_then(seek)).unwrap_or(slot)
}

#[inline(always)]
fn lags(peer: &Peer, way: Way) -> bool {
    let (waiting_us, answered_us) = (way.state.waiting_us.get(), peer.state.answered_us.get());
    waiting_us != 0 && answered_us != 0 && answered_us.wrapping_sub(waiting_us).cast_signed() >= 0
}

/// The path of a striped burst.
///
/// The paths take turns, and one that is ahead of its share passes. Shares are kept in virtual time,
/// which moves only with bytes sent, so they hold even when every rate is wrong by the same factor.
#[inline(always)]
pub fn stripe(peer: &Peer, len: u32, ends_message: bool) -> u8 {
    let (route, state) = (peer.route, peer.state);
    let run = if ends_message { 0 } else { state.run.get() };
    state.run.set(run.saturating_add(len));
    let burst = state.burst.get();
    state.burst.set(len.max(burst - burst / 16));

    let turn = state.turn.get();
    let slot = route.turns[usize::from(turn)];
    if usable(peer) == route.tabled
        && let Some(way) = peer.way(slot)
        && !sits_out(way.path, run)
        && lead(peer, way) <= 0
    {
        state.turn.set(after(route, turn));
        charge(peer, way, len);
        advance(peer, 0, len);
        slot
    } else {
        braid_seek_stripe(peer.id.bits(), len, run) as u8
    }
}

/// A global function: what [`stripe`] does when the path whose turn it is passes.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_seek_stripe(id: u64, len: u32, run: u32) -> u32 {
    let Some(peer) = Peer::as_reviewed(NodeId::from_bits(id)) else {
        return NO_SLOT.into();
    };
    let (route, usable) = (peer.route, usable(&peer));
    let (mut turn, mut best) = (peer.state.turn.get(), (i32::MAX, 0));
    for _ in 0..if usable & !route.tabled == 0 {
        TURNS
    } else {
        0
    } {
        let slot = route.turns[usize::from(turn)];
        if usable & bit(slot) != 0
            && let Some(way) = peer.way(slot)
            && !sits_out(way.path, run)
            && lead(&peer, way) < best.0
        {
            best = (lead(&peer, way), turn);
        }
        if best.0 <= 0 {
            break;
        }
        turn = after(route, turn);
    }
    let is_tabled = best.0 != i32::MAX;
    let (slot, turn) = if is_tabled {
        (route.turns[usize::from(best.1)], after(route, best.1))
    } else {
        (braid_scan_for_stripe(id, run) as u8, turn)
    };
    peer.state.turn.set(turn);
    if let Some(way) = peer.way(slot) {
        let lead = lead(&peer, way);
        charge(&peer, way, len);
        // No path that was looked at is due before this one, so the clock catches up with it. After
        // a scan that is all that moves the clock, since the route's pace is that of other paths.
        if is_tabled {
            advance(&peer, lead.max(0), len);
        } else {
            advance(&peer, lead, 0);
        }
    }
    slot.into()
}

/// A global function: the usable path that is furthest behind its share.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_scan_for_stripe(id: u64, run: u32) -> u32 {
    let scan = |peer: Peer| least(usable(&peer), |slot| braid_lateness(id, slot.into(), run));
    (Peer::as_reviewed(NodeId::from_bits(id)).map_or(NO_SLOT, scan)).into()
}

/// A global function: a path's score in that scan.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_lateness(id: u64, slot: u32, run: u32) -> u64 {
    let score = |peer: Peer| {
        let way = peer.way(slot as u8)?;
        let lead = lead(&peer, way).cast_unsigned() ^ 1 << 31;
        Some(u64::from(sits_out(way.path, run)) << 32 | u64::from(lead))
    };
    (Peer::as_reviewed(NodeId::from_bits(id)).and_then(score)).unwrap_or(1 << 33)
}

/// A message is as late as its last burst, so a slow or far path joins only long runs.
#[inline(always)]
fn sits_out(path: &Path, run: u32) -> bool {
    run / Path::RUN_UNIT < path.least_run.into()
}

#[inline(always)]
fn after(route: &Route, turn: u8) -> u8 {
    if u16::from(turn) + 1 < route.turn_count {
        turn + 1
    } else {
        0
    }
}

/// The virtual time that `len` bytes take on the path.
#[inline(always)]
fn duration(path: &Path, len: u32) -> i32 {
    ((u64::from(len) * u64::from(path.cost)) >> COST_SHIFT) as i32
}

/// How far the path is ahead of the clock, or behind. That is never more than two bursts: a path
/// that sat out earns no credit for it, and its time may even have wrapped.
#[inline(always)]
fn lead(peer: &Peer, way: Way) -> i32 {
    let most = duration(way.path, peer.state.burst.get().min(1 << 19) * 2);
    let lead = way.state.finish.get().wrapping_sub(peer.state.clock.get());
    lead.cast_signed().max(-most).min(most)
}

/// Charges bytes to the path that carries them. Stripes make room for other traffic too.
#[inline(always)]
pub fn charge(peer: &Peer, way: Way, len: u32) {
    let ahead = lead(peer, way).wrapping_add(duration(way.path, len));
    let finish = peer.state.clock.get().wrapping_add_signed(ahead);
    way.state.finish.set(finish);
}

/// Moves the clock by `lead`, and by the time in which all paths together send `len` bytes.
#[inline(always)]
fn advance(peer: &Peer, lead: i32, len: u32) {
    let passed = (u64::from(len) * u64::from(peer.route.pace)) >> (COST_SHIFT + Route::PACE_SHIFT);
    let clock = peer.state.clock.get().wrapping_add_signed(lead);
    peer.state.clock.set(clock.wrapping_add(passed as u32));
}
