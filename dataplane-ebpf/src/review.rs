//! Works out which of a peer's paths carry traffic, so that a packet need not.
//!
//! A review walks the paths. It takes place when the daemon has changed the peer's route, when an
//! answer to a probe falls due, and when one has come that may change the outcome. Its conclusions
//! stay in the peer's state, which the first review makes.

use braid_maps::{
    BLOCK, BlockKey, Count, LivePathState, LiveState, NodeId, PathKey, Rank, Slots, State, Word,
    bit, each_slot,
};

use crate::maps;
use crate::peer::Peer;
use crate::time::{Time, age};

/// How late an answer may be beyond its path's usual round trip.
pub const SLACK_US: u32 = 3000;
/// Between reviews that nothing prompts. The end of the daemon's lease is noticed this late.
const LONGEST_PAUSE_US: u32 = 250_000;
/// After this long without a round, a running daemon knows more about the paths than we do.
const STALE_NS: u64 = 2_000_000_000;
/// Keeps the time of a long-dead path from wrapping.
const LONGEST_WAIT_US: u32 = 1 << 30;

/// The peer, with conclusions that hold now, and in use from now on.
#[inline(always)]
pub fn wake(id: NodeId, now: Time) -> Option<Peer> {
    if let Some(peer) = if_current(id)
        && now.ns < peer.state.review_ns.get()
    {
        return Some(peer);
    }
    // The daemon may remove a route between our reading its name and looking it up. By then it has
    // named another.
    for _ in 0..2 {
        match braid_review(id.bits(), now.ns) {
            UNKNOWN => return None,
            DONE if let Some(peer) = Peer::as_reviewed(id) => return Some(peer),
            _ => {}
        }
    }
    maps::count(Count::Stateless);
    None
}

/// The peer, if it is in use and has the route that the daemon last gave it.
#[inline(always)]
pub fn if_current(id: NodeId) -> Option<Peer> {
    let state = maps::state(&id)?;
    let is_current = (state.route.get() >> 32) as u32 == maps::globals()?.revision;
    is_current.then(|| Peer::of(id, state))?
}

/// Has the next packet review the peer.
#[inline(always)]
pub fn prompt(state: &LiveState) {
    state.review_ns.set(0);
}

/// Has the first packet from then on review the peer, unless an earlier one is to.
#[inline(always)]
pub fn not_after(state: &LiveState, ns: u64) {
    state.review_ns.set(state.review_ns.get().min(ns));
}

const UNKNOWN: u32 = 0;
const DONE: u32 = 1;
const FAILED: u32 = 2;

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_review(id: u64, now_ns: u64) -> u32 {
    let (id, now) = (NodeId::from_bits(id), Time { ns: now_ns });
    let Some(globals) = maps::globals() else {
        return UNKNOWN;
    };
    // Read first: what we then read of the peer is no older than this says.
    let revision = globals.revision;
    let Some(entry) = maps::peer(&id) else {
        return UNKNOWN;
    };
    let (Some(route), Some(state)) = (maps::route(&entry.route), maps::new_state(&id)) else {
        return FAILED;
    };
    // Worked out here, where it takes one place on the stack and not two.
    let stamped = core::hint::black_box(u64::from(revision) << 32 | u64::from(entry.route));
    if now.ns >= state.review_ns.get()
        || state.route.get() as u32 != entry.route
        || state.epoch.get() != entry.epoch
    {
        judge(&Peer { id, route, state }, entry.epoch, now);
    }
    state.route.set(stamped);
    DONE
}

#[inline(always)]
fn judge(peer: &Peer, epoch: u32, now: Time) {
    let state = peer.state;
    // Before the walk, so that an answer which comes during it prompts another.
    state.review_ns.set(now.after_us(LONGEST_PAUSE_US));
    let trusts_daemon = || maps::settings().is_some_and(|settings| now.ns < settings.lease_ns);
    let is_stale = trusts_daemon() && now.ns > state.round_ns.get() + STALE_NS;
    let news =
        (u32::from(is_stale) * IS_STALE) | (u32::from(state.epoch.get() != epoch) * HAS_REBOOTED);
    let mut walk = Walk {
        now_us: now.us(),
        answered_us: state.answered_us.get(),
        was_quickest_us: state.quickest_us.get(),
        quickest_us: 0,
        silent: 0,
        resting: 0,
        patience_us: 0,
        pause_us: LONGEST_PAUSE_US,
    };
    state.epoch.set(epoch);
    each_slot(peer.route.all, |slot| {
        let key = peer.route.path(slot).key.bits();
        core::hint::black_box(braid_judge(
            peer.id.bits(),
            slot.into(),
            key,
            news,
            &raw mut walk,
        ));
    });
    let held = if trusts_daemon() { peer.route.held } else { 0 };
    // Congestion can make a path rest too, and is better than a last resort.
    let shunned = held | peer.route.ranks[Rank::Drained.index()];
    if peer.route.all & !(walk.silent | walk.resting | shunned) != 0 {
        walk.silent |= walk.resting;
    }
    if walk.silent & !state.silent.get() != 0 {
        core::hint::black_box(braid_raise_alarm(now.ns));
    }
    state.silent.set(walk.silent);
    state.usable.set(peer.route.usable(walk.silent, held));
    state.quickest_us.set(walk.quickest_us);
    state.patience_us.set(walk.patience_us);
    not_after(state, now.after_us(walk.pause_us));
}

/// A global function: has every peer's next packet start a round, and tells whether it has. Late
/// answers raise false alarms, so there is at most one in two intervals.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_raise_alarm(now_ns: u64) -> u32 {
    let interval_us = maps::settings().map_or(0, |settings| settings.probe_interval_us);
    let is_over = |ns: &&Word<u64>| now_ns > Time { ns: ns.get() }.after_us(2 * interval_us);
    let alarm = maps::alarm().filter(is_over);
    alarm.map(|ns| ns.set(now_ns)).is_some().into()
}

/// What a walk may be told of the peer.
const IS_STALE: u32 = 1;
const HAS_REBOOTED: u32 = 2;

#[repr(C)]
struct Walk {
    now_us: u32,
    answered_us: u32,
    was_quickest_us: u32,
    /// This and the rest are what the walk has found so far.
    quickest_us: u32,
    silent: Slots,
    /// See [`crate::carriage`].
    resting: Slots,
    /// How long a burst may take to follow one that overtook it.
    patience_us: u32,
    /// How long it is until the next answer falls due.
    pause_us: u32,
}

/// A global function. A path is silent if it is late with an answer that another path has given.
/// When we are paused, or the peer is, no path answers and none is silent; nor is the path that
/// answered last. One that is far behind the others counts as silent too.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_judge(id: u64, slot: u32, key: u32, news: u32, walk: *mut Walk) -> u32 {
    // SAFETY: the one caller makes it of a variable that nothing else refers to meanwhile.
    let Some(walk) = (unsafe { walk.as_mut() }) else {
        return FAILED;
    };
    let (id, own) = (NodeId::from_bits(id), bit(slot as u8));
    let block = match slot as usize / BLOCK {
        0 => maps::state(&id).map(|state| &state.paths),
        block => maps::new_block(&BlockKey::new(id, block)),
    };
    let Some(block) = block else {
        maps::count(Count::Stateless);
        walk.silent |= own;
        return FAILED;
    };
    let state = &block[slot as usize % BLOCK];
    if state.generation.get() == 0 || state.key.get() != key {
        start(state, bytemuck::must_cast(key), walk.now_us);
    }
    if news & HAS_REBOOTED != 0 {
        forget_nonces(state);
    }
    if news & IS_STALE != 0 {
        state.waiting_us.set(0);
        state.rest.set(0);
    }

    if state.rest.get() != 0 {
        walk.resting |= own;
    }

    let (rtt_us, waiting_us) = (state.rtt_us.get(), state.waiting_us.get());
    let patience_us = SLACK_US + 2 * rtt_us;
    let waited_us = age(walk.now_us, waiting_us) * u32::from(waiting_us != 0);
    if waiting_us != 0 && waited_us <= patience_us {
        walk.pause_us = walk.pause_us.min(patience_us - waited_us + 2);
    }
    let is_late = waited_us > patience_us
        && walk.answered_us != 0
        && age(walk.now_us, walk.answered_us) <= waited_us;
    if !is_late && rtt_us != 0 && (walk.quickest_us == 0 || rtt_us < walk.quickest_us) {
        walk.quickest_us = rtt_us;
    }
    if is_late || State::is_far_behind(rtt_us, walk.was_quickest_us) {
        walk.silent |= own;
    } else {
        // A queue that all paths have reorders little.
        let common_us = rtt_us.min(walk.was_quickest_us);
        walk.patience_us = (walk.patience_us).max(patience_us - common_us - common_us / 2);
    }
    if waited_us > LONGEST_WAIT_US {
        let since_us = walk.now_us.wrapping_sub(LONGEST_WAIT_US);
        state.waiting_us.set(since_us);
    }
    DONE
}

/// Gives a slot's state to a new path.
#[inline(always)]
fn start(state: &LivePathState, key: PathKey, now_us: u32) {
    for counter in [
        &state.tx_segments,
        &state.rx_segments,
        &state.waiting_us,
        &state.rtt_us,
        &state.transit_us,
        &state.covered,
        &state.missing,
        &state.head_start,
        &state.reordered,
    ] {
        counter.set(0);
    }
    state.tx_bytes.set(0);
    state.window.set(0);
    state.answers.set(0);
    state.futile.set(0);
    state.rest.set(0);
    state.peer_generation.set(0);
    forget_nonces(state);
    state.generation.set(now_us);
    state.key.set(key.bits());
}

#[inline(always)]
fn forget_nonces(state: &LivePathState) {
    state.kernel_probe.set(0);
    state.daemon_probe.set(0);
    state.reply.set(0);
}
