//! Liveness without the daemon. Traffic with a peer starts a round of probes on all of its paths,
//! and the peer's kernel answers.
//!
//! A round is made from a *seed*: a copy of a single frame, in either direction, that is sent round
//! to the sending program. The frame itself goes its way untouched. A burst is never copied; its
//! sender receives ACKs, or else the probes of the peer that it makes busy.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::wire::{self, Control, Ethernet, flag, kind};
use braid_maps::{
    Channel, Count, LivePathState, LiveState, NodeId, Rank, Settings, State, bit, each_slot,
};
use bytemuck::Zeroable;

use crate::classify::SMALL;
use crate::frame::{Frame, Note, Skb};
use crate::peer::Peer;
use crate::time::{Time, age};
use crate::{address, atomic, blank, carriage, maps, overload, review, signature};

/// How often the daemon is reminded that a peer is in use.
const REPORT_US: u32 = 500_000;
/// How much longer the paths in use are waited for, if only one that is drained or held has answered.
/// It may be about to be unplugged, or drop all data, and it answers first because it carries nothing.
const LAST_RESORT_US: u32 = 50_000;

#[inline(always)]
pub fn note_data(peer: &Peer) {
    // Reading leaves the cache line shared.
    if peer.state.used.get() == State::UNUSED {
        peer.state.used.set(State::USED);
    }
}

/// What a frame tells of the paths, beyond its being there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    None,
    /// It is the first that we send for a whole interval, as when TCP has waited for a timer.
    Pause,
    /// It is a probe by which the peer doubts its paths.
    Asked,
}

impl Cue {
    #[inline(always)]
    pub fn of_probe(is_urgent: bool) -> Self {
        if is_urgent { Self::Asked } else { Self::None }
    }
}

/// Notes data on its way out.
#[inline(always)]
pub fn note_sent(settings: &Settings, peer: &Peer, now: Time) -> Cue {
    note_data(peer);
    let (now_us, sent_us) = (now.us(), peer.state.sent_us.get());
    peer.state.sent_us.set(now_us);
    if age(now_us, sent_us) > settings.probe_interval_us {
        Cue::Pause
    } else {
        Cue::None
    }
}

/// Whether a burst has found a round due.
#[inline(always)]
pub fn are_wanted(peer: &Peer) -> bool {
    peer.state.used.get() == State::WANTED
}

/// Why a round is due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    None,
    /// Data has passed, and so has the interval. Probes alone keep no rounds going.
    Routine,
    /// A path to another peer has fallen silent, and may share its fault with one to this peer.
    Alarm,
    /// A path may have died unseen: see [`Cue`].
    Cued,
}

/// When the next round is due: after half an interval to one and a half, by the clock's last digits.
/// Only traffic starts a round, so at a steady pace they would fall in step with a flow that waits
/// for a slow path, and always find its queue just emptied.
#[inline(always)]
fn due(settings: &Settings, previous: Time) -> Time {
    let thousandths = 500 + (previous.ns + 500) % 1000;
    Time {
        ns: previous.ns + u64::from(settings.probe_interval_us) * thousandths,
    }
}

#[inline(always)]
pub fn occasion(settings: &Settings, peer: &Peer, cue: Cue, now: Time) -> Occasion {
    let previous = Time {
        ns: peer.state.round_ns.get(),
    };
    if cue != Cue::None && now.ns >= previous.after_us(review::SLACK_US) {
        return Occasion::Cued;
    }
    if peer.state.used.get() != State::UNUSED {
        if now.ns >= due(settings, previous).ns {
            return Occasion::Routine;
        }
        if settings.alarms != 0 && maps::alarm().is_some_and(|ns| ns.get() > previous.ns) {
            return Occasion::Alarm;
        }
    }
    Occasion::None
}

/// Whether this frame is the one that starts the next round. If so, [`sow`] must follow.
#[inline(always)]
pub fn claim_round(skb: Skb, settings: &Settings, peer: &Peer, cue: Cue, now: Time) -> bool {
    let (state, interval_us) = (peer.state, settings.probe_interval_us);
    let previous = Time {
        ns: state.round_ns.get(),
    };
    let occasion = occasion(settings, peer, cue, now);
    if occasion == Occasion::None {
        return false;
    }
    // A small frame is cheaper to copy, and is waited for a little.
    let due = due(settings, previous);
    let can_wait = occasion == Occasion::Routine
        && skb.len() > SMALL
        && now.ns < due.after_us(interval_us / 4);
    if skb.segment_size() != 0 || can_wait {
        state.used.set(State::WANTED);
        return false;
    }
    if !atomic::replace(&state.round_ns, previous.ns, now.ns) {
        return false;
    }
    let is_in_doubt = occasion != Occasion::Routine || now.ns >= due.after_us(interval_us / 2);
    state.doubt.set(match (is_in_doubt, cue) {
        (false, _) => State::NO_DOUBT,
        (true, Cue::Asked) => State::PEERS_DOUBT,
        (true, _) => State::OWN_DOUBT,
    });
    state.used.set(State::UNUSED);
    true
}

/// Lets the next frame start the round, or frames that make no seed could keep all others from it.
#[inline(always)]
fn give_back(settings: &Settings, state: &LiveState) {
    let silence_ns = u64::from(settings.probe_interval_us) * 2000;
    (state.round_ns).set(state.round_ns.get().saturating_sub(silence_ns));
    state.used.set(State::WANTED);
}

/// Sends off the seed of a round. The frame must be addressed to the peer, or come from it.
#[inline(always)]
pub fn sow(skb: Skb, settings: &Settings) {
    let note = skb.note();
    skb.set_note(Note::SEED);
    skb.copy_to(address::to_sender(settings));
    skb.set_note(note);
}

/// Makes a round of a seed.
#[inline(always)]
pub fn send_round(skb: Skb) {
    let id = braid_prepare_seed(skb.raw());
    let Some(Peer { route, state, .. }) = Peer::as_reviewed(NodeId::from_bits(id)) else {
        maps::count(Count::RoundFailed);
        return;
    };
    let now = Time::now();
    if age(now.us(), state.reported_us.get()) > REPORT_US || state.reported_us.get() == 0 {
        state.reported_us.set(now.us());
        maps::report_active(NodeId::from_bits(id));
    }
    skb.queue_with(state.hash.get());
    each_slot(route.all, |slot| {
        core::hint::black_box(braid_send_probe(skb.raw(), id, slot.into(), now.ns));
    });
    review::not_after(state, now.after_us(review::SLACK_US));
}

/// A global function: blanks a seed, and returns its peer's id, or 0, which no peer has.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_prepare_seed(skb: *mut __sk_buff) -> u64 {
    let skb = Skb::from_raw(skb);
    let prepare = || {
        let settings = maps::settings()?;
        let id = address::far_end(settings, &skb.load(0).ok()?);
        aya_log_ebpf::trace!((), "probing {:mac}", id.mac().octets);
        if blank::make(skb).is_err() {
            give_back(settings, maps::state(&id)?);
            return None;
        }
        skb.set_note(Note::NONE);
        Some(id.bits())
    };
    prepare().unwrap_or(0)
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_send_probe(skb: *mut __sk_buff, id: u64, slot: u32, now_ns: u64) -> u32 {
    let (id, now) = (NodeId::from_bits(id), Time { ns: now_ns });
    (send_probe(Skb::from_raw(skb), id, slot as u8, now).is_some()).into()
}

#[inline(always)]
fn send_probe(skb: Skb, id: NodeId, slot: u8, now: Time) -> Option<()> {
    let (settings, peer) = (maps::settings()?, Peer::as_reviewed(id)?);
    let way = peer.way(slot)?;
    if way.state.waiting_us.get() == 0 {
        way.state.waiting_us.set(now.us());
    }
    let key = way.path.key;
    let [destination, source] = address::macs(settings, Channel::new(id, 0), key);
    let mut probe = Control {
        ethernet: Ethernet {
            destination,
            source,
            ethertype: wire::ETHERTYPE.to_be(),
        },
        version: wire::VERSION,
        kind: kind::PROBE,
        flags: u16::from(peer.state.doubt.get() == State::OWN_DOUBT) * flag::URGENT,
        vlan: key.vlan,
        cluster: settings.cluster,
        sent_ns: now.ns,
        tx_segments: way.state.tx_segments.get(),
        epoch: settings.epoch,
        ..Control::zeroed()
    };
    probe.tag = signature::tag(&probe, 0);
    skb.store(0, &probe).ok()?;
    let ifindex = address::write_lane(skb, settings, key.lane()).ok()?;
    maps::count(Count::ProbeSent);
    overload::note_probe(settings, way.state, !skb.send_copy(ifindex), now);
    Some(())
}

/// Records the answer to one of our rounds.
#[inline(always)]
pub fn record(peer: &Peer, slot: u8, state: &LivePathState, reply: &Control, now: Time) {
    let (sent, now_us) = (Time { ns: reply.sent_ns }, now.us());
    let round = Time {
        ns: peer.state.round_ns.get(),
    };
    // Several rounds may wait in a long queue. The next to be answered left an interval later.
    let interval_us = maps::settings().map_or(0, |settings| settings.probe_interval_us);
    let next = Time {
        ns: round.ns.min(sent.after_us(interval_us)),
    };
    let waiting_us = if sent.ns >= round.ns { 0 } else { next.us() };
    state.waiting_us.set(waiting_us);
    smooth(&state.rtt_us, ((now.ns - sent.ns) / 1000) as u32);
    smooth(&state.transit_us, reply.received_us.wrapping_sub(sent.us()));
    let (covered, missing) = (state.covered.get(), state.missing.get());
    if reply.flags & flag::COUNTED != 0 {
        count_loss(state, reply);
    }
    let sent_since = state.covered.get().wrapping_sub(covered).cast_signed();
    let lost_since = state.missing.get().wrapping_sub(missing).cast_signed();
    overload::note_reply(peer, state, interval_us, sent_since, lost_since);
    if carriage::record(state, sent_since, lost_since) {
        review::prompt(peer.state);
    }
    state.answers.set(state.answers.get().wrapping_add(1));

    let shunned = peer.route.held | peer.route.ranks[Rank::Drained.index()];
    let is_last_resort = shunned & !peer.state.usable.get() & bit(slot) != 0;
    let round_us = (sent.us()).wrapping_sub(u32::from(is_last_resort) * LAST_RESORT_US);
    let answered_us = peer.state.answered_us.get();
    let is_newest = age(now_us, round_us) < age(now_us, answered_us) || answered_us == 0;
    if is_newest {
        peer.state.answered_us.set(round_us);
    }
    // Either this path is back, or those that are late may now be silent.
    let is_late = now.ns >= sent.after_us(review::SLACK_US);
    if peer.state.silent.get() & bit(slot) != 0 || is_newest && is_late {
        review::prompt(peer.state);
    }
}

/// The two ends' counts start whenever each takes the other into use. So loss is counted from the
/// first reply, and goes on from where it stood when the peer's count starts anew.
#[inline(always)]
fn count_loss(state: &LivePathState, reply: &Control) {
    let difference = reply.tx_segments.wrapping_sub(reply.rx_segments);
    // Never 0, which stands for no reply so far.
    let generation = (reply.generation ^ reply.epoch as u16) | 1;
    if state.peer_generation.get() != generation {
        state.peer_generation.set(generation);
        let head_start = difference.wrapping_sub(state.missing.get());
        state.head_start.set(head_start);
    }
    let missing = difference.wrapping_sub(state.head_start.get());
    state.missing.set(missing);
    state.covered.set(reply.tx_segments);
}

/// Moves a wrapping average a quarter of the way to `sample`, or all the way if it is far off.
#[inline(always)]
fn smooth(average: &braid_maps::Word<u32>, sample: u32) {
    const FAR_US: u32 = 1_000_000;
    let old = average.get();
    let step = sample.wrapping_sub(old) as i32;
    average.set(if old == 0 || step.unsigned_abs() > FAR_US {
        sample
    } else {
        old.wrapping_add_signed(step >> 2)
    });
}
