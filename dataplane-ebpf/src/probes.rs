//! Liveness without the daemon. Traffic to a peer triggers a round of probes on all of its paths,
//! the peer's kernel answers, and a path that stays silent while another answers is skipped.

use braid_maps::wire::{self, Control, Ethernet, kind};
use braid_maps::{Count, Path, PathState, Settings, State};
use bytemuck::Zeroable;

use crate::egress::device;
use crate::frame::{Frame, Skb};
use crate::peer::Peer;
use crate::time::{Time, age};
use crate::{Result, Verdict, atomic, global, maps, select};

/// How late an answer may be beyond its path's usual round trip.
const SLACK_US: u32 = 3000;
/// After this long without traffic, a running daemon knows more about the paths than we do.
const STALE_NS: u64 = 2_000_000_000;
/// How often the daemon is reminded that a peer is in use.
const REPORT_US: u32 = 500_000;
/// Keeps the time of a long-dead path from wrapping.
const LONGEST_WAIT_US: u32 = 1 << 30;

/// How long to wait for something that travels on this path.
#[inline(always)]
pub fn patience(state: &PathState) -> u32 {
    SLACK_US + 2 * state.rtt_us
}

/// Whether the path is late with an answer that another path has given. When we are paused, or the
/// peer is, no path answers and none is skipped; nor is the path that answered last.
#[inline(always)]
pub fn is_overdue(peer: &State, state: &PathState, now_us: u32) -> bool {
    let waited = age(now_us, state.waiting_us);
    state.waiting_us != 0 && waited > patience(state) && age(now_us, peer.answered_us) <= waited
}

#[inline(always)]
pub fn are_stale(peer: &State, now: Time) -> bool {
    now.ns > peer.round_ns + STALE_NS
}

/// Whether this packet is the one that starts the next round.
///
/// TCP sends when a queue has just drained, so most probes find the queues empty. Only the one
/// right behind the data shows how long a burst takes. A round therefore waits a little for a
/// striped burst on a path that has not had that turn.
#[inline(always)]
pub fn claim_round(
    settings: &Settings,
    peer: &mut Peer,
    slot: u8,
    is_striped: bool,
    now: Time,
) -> bool {
    let interval = u64::from(settings.probe_interval_us) * 1000;
    let (previous, turn) = (peer.state.round_ns, 1 << (slot % 32));
    let grace = if is_striped && peer.state.sampled & turn != 0 {
        interval / 4
    } else {
        0
    };
    if now.ns < previous + interval + grace
        || !atomic::replace(&mut peer.state.round_ns, previous, now.ns)
    {
        return false;
    }
    peer.state.wary = (now.ns >= previous + interval + interval / 2).into();
    let sampled = peer.state.sampled | turn;
    let all_have_had_it = sampled.count_ones() >= u32::from(peer.route.stripes).min(32);
    peer.state.sampled = if all_have_had_it { 0 } else { sampled };
    true
}

#[repr(C)]
pub struct Round {
    pub now: Time,
    /// The path that the packet's data took.
    pub data_slot: u8,
    /// Whether earlier silences are forgotten.
    pub afresh: bool,
    pub reserved: [u16; 3],
}

/// Turns a packet whose data has been sent as a copy into a probe for every path.
///
/// The packet itself follows its data as the last probe. Its socket is charged for it until it
/// leaves the rail's queue, so TCP's small-queue limit holds as if it were the data.
#[inline(always)]
pub fn send_round(skb: Skb, peer: &mut Peer, round: &Round) -> Result {
    let now_us = round.now.us();
    if age(now_us, peer.state.reported_us) > REPORT_US {
        peer.state.reported_us = now_us;
        maps::report_active(&peer.mac);
    }
    if make_room(skb).is_err() {
        maps::count(Count::RoundFailed);
        return Ok(Verdict::Spent);
    }
    match global::send_probes(skb, peer, round) as u32 {
        0 => Ok(Verdict::Spent),
        ifindex => Ok(Verdict::Send(ifindex)),
    }
}

/// Cuts the packet down and puts room for a probe in front of it. A checksum that the NIC has yet
/// to compute still lands at its old place, which must therefore remain, behind the probe.
#[inline(always)]
fn make_room(skb: Skb) -> Result<()> {
    // Just past the checksum of TCP in IPv4, of TCP in IPv6, and of either in a tunnel.
    skb.set_len(52)
        .or_else(|_| skb.set_len(72))
        .or_else(|_| skb.set_len(192))?;
    skb.prepend(Control::SIZE as u32)
}

/// Returns the device for the last probe, which is left in the packet, or 0.
#[inline(always)]
pub fn send_all(skb: Skb, peer: &Peer, round: &Round) -> u32 {
    let Some(settings) = maps::node() else {
        return 0;
    };
    let mut probe = Control::zeroed();
    probe.version = wire::VERSION;
    probe.kind = kind::PROBE;
    probe.cluster = settings.cluster;
    probe.epoch = settings.epoch;
    probe.sent_ns = round.now.ns;
    probe.ethernet = Ethernet {
        destination: peer.mac,
        source: settings.mac,
        ethertype: wire::ETHERTYPE.to_be(),
    };
    peer.for_each(|path, state| {
        start_waiting(state, round);
        select::keep_up(peer.state, state);
        if path.slot != round.data_slot {
            let ifindex = write(skb, settings, path, state, &mut probe);
            if ifindex != 0 {
                skb.send_copy(ifindex);
            }
        }
    });
    peer.path(round.data_slot).map_or(0, |(path, state)| {
        write(skb, settings, path, state, &mut probe)
    })
}

#[inline(always)]
fn start_waiting(state: &mut PathState, round: &Round) {
    let now_us = round.now.us();
    if state.waiting_us == 0 || round.afresh {
        state.waiting_us = now_us;
    } else if age(now_us, state.waiting_us) > LONGEST_WAIT_US {
        state.waiting_us = now_us.wrapping_sub(LONGEST_WAIT_US);
    }
}

/// Writes the probe for one path into the packet, and returns its device or 0.
#[inline(never)]
fn write(
    skb: Skb,
    settings: &Settings,
    path: &Path,
    state: &PathState,
    probe: &mut Control,
) -> u32 {
    probe.ethernet.destination = probe.ethernet.destination.with_rail(path.peer_rail);
    probe.ethernet.source = probe.ethernet.source.with_rail(path.rail);
    probe.vlan = path.vlan;
    probe.tx_segments = state.tx_segments;
    if settings.key_count != 0 {
        probe.tag = global::sign(probe, &settings.keys[0]);
    }
    if skb
        .store(0, probe)
        .and_then(|()| skb.set_tag(path.vlan))
        .is_err()
    {
        return 0;
    }
    maps::count(Count::ProbeSent);
    device(settings, path.rail.into()).unwrap_or(0)
}

/// Records the answer to one of our rounds.
#[inline(always)]
pub fn record(peer: &mut State, state: &mut PathState, reply: &Control, now: Time) {
    let sent = Time { ns: reply.sent_ns };
    let now_us = now.us();
    if age(now_us, sent.us()) < age(now_us, peer.answered_us) || peer.answered_us == 0 {
        peer.answered_us = sent.us();
    }
    state.waiting_us = if sent.ns >= peer.round_ns {
        0
    } else {
        Time { ns: peer.round_ns }.us()
    };
    state.answers = state.answers.wrapping_add(1);
    smooth(&mut state.rtt_us, ((now.ns - sent.ns) / 1000) as u32);
    smooth(
        &mut state.transit_us,
        reply.received_us.wrapping_sub(sent.us()),
    );
    if reply.flags & wire::flag::COUNTED != 0 {
        state.covered = reply.tx_segments;
        state.missing = reply.tx_segments.wrapping_sub(reply.rx_segments);
    }
}

/// Moves a wrapping average a quarter of the way to `sample`, or all the way if it is far off.
#[inline(always)]
fn smooth(average: &mut u32, sample: u32) {
    const FAR_US: u32 = 1_000_000;
    let step = sample.wrapping_sub(*average) as i32;
    *average = if *average == 0 || step.unsigned_abs() > FAR_US {
        sample
    } else {
        average.wrapping_add_signed(step >> 2)
    };
}
