//! Hides reordering from TCP without buffering anything.
//!
//! Each path is first-in first-out, so a gap in a stream is a loss only once every path in use has
//! delivered something later. Ingress notes how far each path has come. Until a gap is proven,
//! egress keeps the receiver's SACKs from reporting it.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::wire::fold;
use braid_maps::{Count, FlowKey, LiveFlow, bit, each_slot, limits};

use crate::classify::{Packet, TCP_HEADER, after};
use crate::frame::{Frame, Skb};
use crate::maps;
use crate::peer::Peer;
use crate::time::{Time, age};
use crate::verdict::Result;

/// A path is in use by a flow if it has carried some of it in this period or in the one before.
const PERIOD_US: u32 = 100_000;
/// A loss within this many segments of the last turns hints off for as many more, if no path proved
/// it in time. Where such delays are common, they cost more than reordering does.
const LOSSY_SEGMENTS: u32 = 8192;
/// Each needless retransmission cancels one such loss, since it shows what reordering costs. So
/// many are remembered.
const MOST_LOSSES: u32 = 4;

const ACK: u8 = 0x10;
const PSH: u8 = 0x08;
/// Two NOPs, then the kind and length of the timestamp option.
const TIMESTAMPS: u32 = u32::from_ne_bytes([1, 1, 8, 10]);
const TIMESTAMPS_LEN: u32 = 12;
const SACK: u8 = 5;
/// For experiments (RFC 4727). TCP passes over an option that it does not know.
const UNKNOWN_OPTION: u8 = 253;

/// Notes an incoming burst, and tells whether a later one came before it.
#[inline(always)]
pub fn note_data(skb: Skb, packet: &Packet, slot: u8, now: Time) -> bool {
    if !packet.is_tcp() || packet.payload == 0 {
        return false;
    }
    let key = packet.flow;
    let flow = if packet.is_small() {
        maps::flow(&key)
    } else {
        maps::new_flow(&key)
    };
    let Some(flow) = flow else { return false };
    let start = u32::from_be(packet.tcp.sequence);
    let end = start.wrapping_add(packet.payload);

    // No window is this large: the entry is new, or was an earlier connection's.
    const UNRELATED: u32 = 1 << 28;
    let distance = (end.wrapping_sub(flow.highest.get()) as i32).unsigned_abs();
    if flow.segment_size.get() == 0 || distance > UNRELATED {
        flow.highest.set(start);
        flow.write_end.set(start);
        flow.loss.set(start.wrapping_sub(1 << 31));
        flow.segment_size.set(1);
        flow.used.set(0);
        flow.used_before.set(0);
    }
    let late = after(flow.highest.get(), start);
    if !late {
        flow.highest.set(end);
    }
    flow.latest.set(end);

    let segment_size = match skb.segment_size() {
        0 => flow.segment_size.get().max(packet.payload),
        size => size,
    };
    flow.segment_size.set(segment_size);
    let is_short = packet.payload.checked_rem(segment_size) != Some(0);
    let past_write_end = end.wrapping_sub(flow.write_end.get()) as i32;
    if is_short && past_write_end > 0 {
        flow.write_end.set(end);
    } else if past_write_end > UNRELATED as i32 {
        // Keeps an old position from wrapping round to the front.
        flow.write_end.set(end.wrapping_sub(UNRELATED));
    }

    let was_in_use = note_use(flow, slot, now.us());
    let track = &flow.tracks[usize::from(slot) % limits::PATHS];
    if after(end, track.end.get()) || !was_in_use {
        if start != track.end.get() {
            track.start.set(start);
        }
        track.end.set(end);
    }
    late
}

/// Tells whether the path was in use before.
#[inline(always)]
fn note_use(flow: &LiveFlow, slot: u8, now_us: u32) -> bool {
    let age_us = age(now_us, flow.period_us.get());
    if age_us > PERIOD_US {
        let is_next = age_us <= 2 * PERIOD_US;
        flow.used_before.set(flow.used.get() * u64::from(is_next));
        flow.used.set(0);
        flow.period_us.set(now_us);
    }
    let used = flow.used.get();
    if used & bit(slot) == 0 {
        flow.used.set(used | bit(slot));
    }
    (used | flow.used_before.get()) & bit(slot) != 0
}

/// The SACK option of an outgoing ACK, with its blocks in host order.
struct Sack {
    offset: u32,
    blocks: u32,
    first: [u32; 2],
    second: [u32; 2],
}

/// Blanks an ACK that would report a burst as missing which may only be late, or tells that it has
/// nothing else to say.
#[inline(always)]
pub fn withholds_ack(skb: Skb, peer: &Peer, packet: &Packet) -> bool {
    const SHORTEST_WITH_SACK: u8 = 32;
    // Any other flag is a signal that must arrive as it is: ECN, or the end of the connection.
    if packet.tcp_header < SHORTEST_WITH_SACK
        || packet.tcp.flags & !PSH != ACK
        || peer.route.stripes < 2
        || packet.tcp_header == SHORTEST_WITH_SACK
            && packet.transport_header(skb, TCP_HEADER) == Ok(TIMESTAMPS)
    {
        return false;
    }
    let (stripes, patience_us) = (peer.route.stripes.into(), peer.state.patience_us.get());
    braid_filter_sack(skb.raw(), packet, stripes, patience_us) == 0
}

/// A global function.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_filter_sack(
    skb: *mut __sk_buff,
    packet: *const Packet,
    stripes: u32,
    patience_us: u32,
) -> u32 {
    let filter = |packet| filter_sack(Skb::from_raw(skb), packet, stripes, patience_us);
    // SAFETY: the one caller makes it of a reference.
    unsafe { packet.as_ref() }.is_none_or(filter).into()
}

/// Tells whether the ACK is still to be sent. No burst takes longer to come than `patience_us`.
#[inline(always)]
fn filter_sack(skb: Skb, packet: &Packet, stripes: u32, patience_us: u32) -> bool {
    let ack = u32::from_be(packet.tcp.ack);
    let Some(sack) = Sack::find(skb, packet) else {
        return true;
    };
    let FlowKey {
        source,
        destination,
        source_port,
        destination_port,
    } = packet.flow;
    let key = FlowKey {
        source: destination,
        destination: source,
        source_port: destination_port,
        destination_port: source_port,
    };
    let Some(flow) = maps::flow(&key) else {
        return true;
    };

    let [left, right] = sack.first;
    if sack.reports_duplicate_beyond_gap() {
        // The last segment has come twice: the sender has probed for a loss at the end of a flight.
        if right == flow.highest.get() {
            flow.loss.set(ack);
        } else {
            flow.lossy.set(flow.lossy.get().saturating_sub(1));
        }
        return true;
    }
    // A DSACK (RFC 2883), by which the sender undoes a needless retransmission, must arrive. The
    // blocks behind it would cause the next one.
    let kept = u32::from(after(ack, left));
    flow.lossy.set(flow.lossy.get().saturating_sub(kept));
    if kept == sack.blocks {
        return true;
    }

    let now_us = Time::now().us();
    let repeated = flow.gap.get() == ack;
    let says_nothing_else =
        repeated && flow.gap_window.get() == packet.tcp.window && packet.payload + kept == 0;
    flow.gap_window.set(packet.tcp.window);
    if !repeated {
        flow.gap.set(ack);
        flow.gap_since_us.set(now_us);
        flow.gap_shown.set(0);
    }
    if flow.gap_shown.get() != 0 {
        return true;
    }

    // If TCP has yet to see the latest burst, the gap may be filled already, and more ACKs follow.
    let latest = flow.latest.get();
    let up_to_date = !after(latest, ack) || sack.covers(latest);
    let since_loss = ack.wrapping_sub(flow.loss.get());
    let near_loss = since_loss < flow.segment_size.get().wrapping_mul(LOSSY_SEGMENTS);
    let is_overdue = age(now_us, flow.gap_since_us.get()) > patience_us;
    if is_overdue || up_to_date && braid_is_proven(&key, stripes) != 0 {
        flow.gap_shown.set(1);
        let lossy = (flow.lossy.get() + u32::from(is_overdue)).min(MOST_LOSSES);
        flow.lossy.set(lossy * u32::from(near_loss));
        flow.loss.set(ack);
        maps::count(Count::GapShown);
        return true;
    }
    // Nothing resends a withheld ACK, and after the end of a write only the sender's probe prompts
    // another. That wait pays while losses are rare, since a write's end often overtakes its body.
    let ends_write = up_to_date && after(flow.write_end.get(), ack);
    if near_loss && (ends_write || flow.lossy.get() != 0) {
        return true;
    }
    if !says_nothing_else && sack.blank(skb, kept).is_ok() {
        maps::count(Count::SackBlanked);
    }
    !says_nothing_else
}

/// A global function: whether every path in use has passed the flow's gap without filling it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_is_proven(key: *const FlowKey, stripes: u32) -> u32 {
    // SAFETY: the one caller makes it of a reference.
    let Some(flow) = unsafe { key.as_ref() }.and_then(|key| maps::flow(&{ *key })) else {
        return 0;
    };
    let (used, gap) = (flow.used.get() | flow.used_before.get(), flow.gap.get());
    // A path that the flow has not shown us yet may hold the missing burst.
    if used.count_ones() < stripes {
        return 0;
    }
    // The sign of each distance, which costs the verifier less than a branch.
    let mut all_past = u32::MAX;
    each_slot(used, |slot| {
        all_past &= gap.wrapping_sub(flow.tracks[usize::from(slot)].start.get());
    });
    all_past >> 31
}

impl Sack {
    /// Linux puts the option first, or after the timestamps. A signature (TCP-MD5 or TCP-AO) comes
    /// before both, so signed segments are never touched.
    #[inline(always)]
    fn find(skb: Skb, packet: &Packet) -> Option<Self> {
        let end = packet.transport + u32::from(packet.tcp_header);
        let mut offset = packet.transport + TCP_HEADER;
        let mut head: u32 = skb.load(offset).ok()?;
        if head == TIMESTAMPS {
            offset += TIMESTAMPS_LEN;
            if offset >= end {
                return None;
            }
            head = skb.load(offset).ok()?;
        }
        let [1, 1, SACK, len @ (10 | 18 | 26 | 34)] = head.to_ne_bytes() else {
            return None;
        };
        let blocks = u32::from(len) / 8;
        if offset + 4 + blocks * 8 > end {
            return None;
        }
        let block = |index: u32| {
            skb.load::<[u32; 2]>(offset + 4 + index * 8)
                .ok()
                .map(|[left, right]| [u32::from_be(left), u32::from_be(right)])
        };
        let first = block(0)?;
        // An empty block holds nothing.
        let second = if blocks > 1 { block(1)? } else { [first[0]; 2] };
        Some(Self {
            offset,
            blocks,
            first,
            second,
        })
    }

    /// Whether this is a DSACK that only the block behind it marks as one, so that it cannot be told
    /// without the gap.
    #[inline(always)]
    fn reports_duplicate_beyond_gap(&self) -> bool {
        let ([left, right], [outer_left, outer_right]) = (self.first, self.second);
        !after(outer_left, left) && !after(right, outer_right)
    }

    #[inline(always)]
    fn covers(&self, end: u32) -> bool {
        let within = |[left, right]: [u32; 2]| after(end, left) && !after(end, right);
        within(self.first) || within(self.second)
    }

    /// Turns all but the first `kept` blocks, 0 or 1, into an option that means nothing. Its bytes
    /// add up as they did, so every checksum stays right, a tunnel's too, whoever computes it.
    #[inline(always)]
    fn blank(&self, skb: Skb, kept: u32) -> Result<()> {
        let head = |blocks: u32| u32::from_ne_bytes([1, 1, SACK, 2 + 8 * blocks as u8]);
        let (mut start, mut len, mut surplus) = (self.offset, 4 + 8 * self.blocks, 0);
        if kept != 0 {
            skb.store(start, &head(1))?;
            surplus = u64::from(head(self.blocks)) + u64::from(!head(1));
            (start, len) = (start + 12, len - 12);
        }
        let [first, second]: [u32; 2] = skb.load(start)?;
        let option = u32::from_ne_bytes([UNKNOWN_OPTION, len as u8, 0, 0]);
        let balance = fold(surplus + u64::from(first) + u64::from(second) + u64::from(!option));
        skb.store(start, &[option, balance.into()])
    }
}
