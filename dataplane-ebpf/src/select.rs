//! Chooses the path of a burst.
//!
//! Each path gets a key of rank, score and slot, and the least key wins. Striping scores a path by
//! the virtual time at which it would finish the burst. Virtual time moves only with bytes sent, so
//! the shares hold even when every rate is wrong by the same factor.

use braid_maps::{Lag, Path, PathState, Rank, State};

use crate::classify::mix;
use crate::peer::{Peer, identity};
use crate::{global, probes};

/// What a packet wants from its path.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Need {
    /// A share of every path.
    Bandwidth,
    /// The path that its flow took before.
    Order,
    /// That too, among the very quickest paths.
    Latency,
}

/// It has no padding, since the verifier lets no unwritten byte reach a global function.
#[repr(C)]
pub struct Request {
    pub need: Need,
    pub len: u32,
    pub flow_hash: u32,
    pub now_us: u32,
    /// Whether the daemon's verdicts hold.
    pub trust_daemon: bool,
    /// Whether the kernel's own probes are recent enough to count.
    pub trust_probes: bool,
    /// Whether the sender has nothing more to send for now.
    pub ends_message: bool,
    pub reserved: u8,
}

/// The least key among a peer's paths.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Choice(u64);

impl From<Choice> for u64 {
    #[inline(always)]
    fn from(choice: Choice) -> Self {
        choice.0
    }
}

impl Choice {
    const NONE: Self = Self(u64::MAX);

    #[inline(always)]
    fn consider(&mut self, rank: u32, score: u64, slot: u8) {
        self.0 = self
            .0
            .min(u64::from(rank) << 56 | score << 8 | u64::from(slot));
    }

    #[inline(always)]
    pub fn slot(self) -> Option<u8> {
        (self.0 != Self::NONE.0).then_some(self.0 as u8)
    }

    #[inline(always)]
    fn score(self) -> u32 {
        (self.0 >> 8) as u32
    }
}

/// Added to the rank of a path that the daemon holds down.
const HELD: u32 = 8;
/// Added to the rank of a path that is not answering. It outweighs [`HELD`], so that a path which
/// flaps but works is preferred to one which does not work.
const SILENT: u32 = 16;
/// Costs are fractions with this many bits.
const COST_SHIFT: u32 = 6;
/// A path leads by at most a few bursts on the costliest path. One that seems further ahead is
/// behind.
const MOST_AHEAD: u32 = 1 << 28;
const LARGEST_BURST: u32 = 1 << 16;

#[inline(always)]
fn rank(peer: &State, path: &Path, state: &PathState, request: &Request) -> u32 {
    let held = u32::from(path.held & u8::from(request.trust_daemon));
    let silent = request.trust_probes && probes::is_overdue(peer, state, request.now_us);
    u32::from(path.rank) + held * HELD + u32::from(silent) * SILENT
}

/// The virtual time that `len` bytes take on the path.
#[inline(always)]
fn duration(path: &Path, len: u32) -> u32 {
    ((u64::from(len) * u64::from(path.cost)) >> COST_SHIFT) as u32
}

/// How far the path is ahead of the clock. A path that sat out earns no credit for it.
#[inline(always)]
fn lead(peer: &State, state: &PathState) -> u32 {
    let lead = state.finish.wrapping_sub(peer.clock);
    if lead > MOST_AHEAD { 0 } else { lead }
}

/// Keeps a path that sits out from falling so far behind that its time wraps.
#[inline(always)]
pub fn keep_up(peer: &State, state: &mut PathState) {
    state.finish = peer.clock.wrapping_add(lead(peer, state));
}

#[inline(always)]
pub fn choose(peer: &mut Peer, request: &Request) -> Choice {
    Choice(match request.need {
        Need::Bandwidth => global::earliest(peer, request),
        Need::Order | Need::Latency => global::by_flow(peer, request),
    })
}

#[inline(always)]
pub fn earliest(peer: &mut Peer, request: &Request) -> Choice {
    let (mut best, mut least_lead) = (Choice::NONE, Choice::NONE);
    if request.ends_message {
        peer.state.run = 0;
    }
    peer.for_each(|path, state| {
        // A message is as late as its last burst, so a slow or far path joins only long runs.
        let sits_out = peer.state.run / Path::RUN_UNIT < path.least_run.into();
        let rank = rank(peer.state, path, state, request) * 2 + u32::from(sits_out);
        let lead = u64::from(lead(peer.state, state));
        // Paths that share a rail share its queue. Without this term they would often take their
        // turns one after another, while the other rails idle.
        let recent = |history: u64, rail: u8| history >> (rail % 8 * 8) & 0xff;
        let queued = recent(peer.state.recent_rails, path.rail)
            + recent(peer.state.recent_peer_rails, path.peer_rail);
        let finish = lead + ((u64::from(duration(path, request.len)) * (256 + queued)) >> 8);
        best.consider(rank, finish, path.slot);
        least_lead.consider(rank, lead, path.slot);
    });
    peer.state.clock = peer.state.clock.wrapping_add(least_lead.score());
    peer.state.run = peer.state.run.saturating_add(request.len);
    best
}

/// Rendezvous hashing: when a path fails, only its own flows move.
#[inline(always)]
pub fn by_flow(peer: &Peer, request: &Request) -> Choice {
    let lag_mask = if request.need == Need::Latency {
        u8::MAX
    } else {
        Lag::Far as u8
    };
    let mut best = Choice::NONE;
    peer.for_each(|path, state| {
        let rank = rank(peer.state, path, state, request) * 4 + u32::from(path.lag & lag_mask);
        let draw = mix(u64::from(request.flow_hash) << 32 | u64::from(identity(path)));
        best.consider(rank, u64::from(draw) * u64::from(path.flow_cost), path.slot);
    });
    best
}

/// The working path that shares least with `first`, if there is another. One that is late with an
/// answer is better than none: a busy CPU may be the only cause.
#[inline(always)]
pub fn backup(peer: &Peer, first: &Path, request: &Request) -> Choice {
    Choice(global::backup(peer, first, request))
}

#[inline(always)]
pub fn least_shared(peer: &Peer, first: &Path, request: &Request) -> Choice {
    let mut best = Choice::NONE;
    peer.for_each(|path, state| {
        let rank = rank(peer.state, path, state, request);
        if path.slot != first.slot && rank % SILENT < Rank::Drained as u32 {
            let difference = identity(path) ^ identity(first);
            let same = |mask: u32| ((u64::from(difference & mask).wrapping_sub(1)) >> 63) as u32;
            let shared = same(0x00ff_0000) * 2 + same(0xff00_0000) * 2 + same(0xffff);
            best.consider(
                rank / SILENT * 64 + shared * HELD + rank % SILENT,
                path.lag.into(),
                path.slot,
            );
        }
    });
    best
}

/// Charges a burst to the path that carries it.
#[inline(always)]
pub fn charge(peer: &mut State, path: &Path, state: &mut PathState, request: &Request) {
    let lead = lead(peer, state);
    match request.need {
        Need::Bandwidth => {
            let remember = |history: u64, rail: u8| {
                history >> 1 & 0x7f7f_7f7f_7f7f_7f7f | 0x80 << (rail % 8 * 8)
            };
            peer.recent_rails = remember(peer.recent_rails, path.rail);
            peer.recent_peer_rails = remember(peer.recent_peer_rails, path.peer_rail);
        }
        // Stripes make room for other traffic, but only striping moves the clock.
        Need::Order if lead < duration(path, LARGEST_BURST) => {}
        Need::Order | Need::Latency => return,
    }
    state.finish = peer
        .clock
        .wrapping_add(lead)
        .wrapping_add(duration(path, request.len));
}
