//! Leaves a path that answers probes and loses all data, without waiting for the daemon.
//!
//! Only data can show that such a path is mended. So it *rests* for some rounds, is tried again, and
//! rests twice as long each time that it fails.

use braid_maps::LivePathState;

/// Replies in a row that must tell of data of which nothing arrived. A probe may overtake data, and
/// a full queue may drop all of one round's.
const FUTILE_REPLIES: u8 = 3;
/// In rounds.
const FIRST_REST: u32 = 8;

/// Takes a reply, which has told the fate of `sent` more segments. Tells whether the path's rest has
/// begun or ended.
#[inline(always)]
pub fn record(state: &LivePathState, sent: i32, lost: i32) -> bool {
    let rest = state.rest.get();
    let (futile, new_rest) = if lost < sent {
        (0, 0)
    } else if sent > 0 {
        let futile = state.futile.get().saturating_add(1);
        let doublings = futile.saturating_sub(FUTILE_REPLIES).min(5);
        let rounds = (FIRST_REST << doublings).min(u8::MAX.into()) as u8;
        (futile, rounds * u8::from(futile >= FUTILE_REPLIES))
    } else {
        (state.futile.get(), rest.saturating_sub(1))
    };
    state.futile.set(futile);
    state.rest.set(new_rest);
    (rest == 0) != (new_rest == 0)
}
