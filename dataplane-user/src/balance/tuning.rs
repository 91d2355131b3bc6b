//! Every number that decides ranks and shares.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The largest burst that TCP hands down. It is an input, and the rest are choices.
    pub burst_bytes: f32,

    // Which paths are left out from the start.
    /// A link this many times slower than the fastest would add a few percent, and delay every
    /// burst that it carries.
    pub slowest: u64,
    /// TCP's window must cover the furthest path in use. Any window covers a round trip that is
    /// longer than the fastest link's by this, ...
    pub covered_us: f32,
    /// ... or by the time that so many bytes take on that link.
    pub covered_bytes: f32,
    /// A path that is further is put on trial, up to the time that so many bytes take, which is
    /// what Linux's default buffers allow, ...
    pub furthest_bytes: f32,
    /// ... and up to this, past which a window grows too slowly.
    pub furthest_us: f32,

    // Which paths short messages and small packets avoid.
    /// Round trips are alike within a quarter and this, or the time of a frame if that is longer.
    pub near_us: f32,
    /// That, until traffic has timed them. A few checks can err by a millisecond, which would
    /// keep messages off sound paths, and give idle peers a route each.
    pub untimed_near_us: f32,
    /// TCP keeps about so many bursts queued, so a path this many times slower delivers in time.
    pub queued_bursts: f32,
    /// A path joins a run that has lasted this many times as long as it would delay the run's end.
    pub amortization: f32,
    /// A rail that a peer has no room for joins a run of so many bytes.
    pub surplus_run: u32,

    // When a path is backed up.
    /// The answers on each path that the kernel's averages take to show what the last step did.
    pub answers_per_step: u32,
    /// Its queue is this many times the shortest, ...
    pub backed_up_ratio: f32,
    /// ... and longer still by this, which interrupts account for, ...
    pub noise_us: f32,
    /// ... and by the time in which we send so many bytes on a path. A queue that holds up less of
    /// ours is of others' making, and moving away from it would only move it.
    pub own_bytes: f32,
    /// A short queue shows room only on a path that has carried this part of its share. One that sits
    /// out short messages has none, whatever its speed.
    pub tried_part: f32,

    // How its share is cut, and comes back.
    /// The first cut, as a part of the share.
    pub first_cut: f32,
    /// Whether that is scaled by the part of the bytes that the paths with short queues carry,
    /// which is what stands to be gained.
    pub cuts_by_gain: bool,
    /// A queue's length does not tell how wrong a share is, so each further cut in a row is this
    /// many times larger, ...
    pub cut_growth: f32,
    /// ... up to this part of the share.
    pub largest_cut: f32,
    /// Whether a cut stops at the shares of the speeds, and starts anew there. Queues show a cut
    /// late, so a growing one overshoots, and the speeds are usually right.
    pub stops_at_speeds: bool,
    /// Every factor doubles in this time, up to 1, since only data shows that a path has recovered.
    pub recovery: Duration,
    /// A factor above this is within the noise of 1: it is not shown, and not remembered.
    pub neutral_factor: f32,

    // When a path rests.
    /// It has measured [`Self::slowest`] times slower for this long. A cut that has merely overshot
    /// is undone sooner.
    pub patience: Duration,
    pub slow_rest: Duration,
    /// Far paths fail their trial if, over such a period, the rate is less than the speed of the
    /// others alone.
    pub trial_period: Duration,
    pub far_rest: Duration,
}

impl Tuning {
    pub fn new(burst_bytes: u32) -> Self {
        Self {
            burst_bytes: burst_bytes as f32,
            slowest: 24,
            covered_us: 3000.0,
            covered_bytes: 262_144.0,
            furthest_bytes: 2_097_152.0,
            furthest_us: 20_000.0,
            near_us: 100.0,
            untimed_near_us: 3000.0,
            queued_bursts: 3.0,
            amortization: 16.0,
            surplus_run: 1 << 22,
            answers_per_step: 3,
            backed_up_ratio: 3.0,
            noise_us: 50.0,
            own_bytes: 6000.0,
            tried_part: 0.5,
            first_cut: 0.02,
            cuts_by_gain: true,
            cut_growth: 2.0,
            largest_cut: 0.3,
            stops_at_speeds: true,
            recovery: Duration::from_secs(7),
            neutral_factor: 0.85,
            patience: Duration::from_secs(1),
            slow_rest: Duration::from_secs(7),
            trial_period: Duration::from_millis(500),
            far_rest: Duration::from_secs(30),
        }
    }
}
