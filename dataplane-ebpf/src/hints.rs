//! Hides reordering from TCP without buffering anything.
//!
//! Each path is first-in first-out, so a gap in a stream is a loss only once every path in use has
//! delivered something later. Ingress notes how far each path has come. Until a gap is proven,
//! egress keeps the receiver's SACKs from reporting it.

use braid_maps::wire::fold;
use braid_maps::{BLOCK, Count, Drop, Flow, FlowKey};

use crate::classify::{Packet, SMALL, TCP_HEADER};
use crate::frame::{Frame, Skb};
use crate::peer::Peer;
use crate::time::{Time, age};
use crate::{Result, global, maps, probes};

/// A path that has carried nothing of a flow for this long is not in use by it.
const IN_USE_US: u32 = 100_000;
/// Two losses within this many segments turn hints off for as many more. A hint delays the repair
/// of a loss that ends a flight, and where losses are common that costs more than reordering does.
const LOSSY_SEGMENTS: u32 = 8192;
/// Each needless retransmission cancels one such loss, since it shows what reordering costs. So
/// many are remembered.
const MOST_LOSSES: u32 = 4;

const ACK: u8 = 0x10;
const PSH: u8 = 0x08;
const TCP_CHECKSUM: u32 = 16;
/// Two NOPs, then the kind and length of the timestamp option.
const TIMESTAMPS: u32 = u32::from_ne_bytes([1, 1, 8, 10]);
const TIMESTAMPS_LEN: u32 = 12;
const SACK: u8 = 5;
const NOPS: u32 = 0x0101_0101;

/// Too large to build on the stack beside everything else.
static NEW: Flow = bytemuck::zeroed();

/// Sequence numbers wrap.
#[inline(always)]
fn after(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) > 0
}

/// Notes an incoming burst, and tells whether a later one came before it.
#[inline(never)]
pub fn note_data(skb: Skb, packet: &Packet, slot: u8) -> bool {
    if !packet.is_tcp() || packet.payload == 0 {
        return false;
    }
    let flow = if packet.payload > SMALL {
        maps::flow_or(&packet.flow, &NEW)
    } else {
        maps::flow(&packet.flow)
    };
    let Some(flow) = flow else { return false };
    let now_us = Time::now().us();
    let start = u32::from_be(packet.tcp.sequence);
    let end = start.wrapping_add(packet.payload);

    // No window is this large: the entry is new, or was an earlier connection's.
    const UNRELATED: u32 = 1 << 28;
    if flow.segment_size == 0 || (end.wrapping_sub(flow.highest) as i32).unsigned_abs() > UNRELATED
    {
        flow.highest = start;
        flow.write_end = start;
        flow.loss = start.wrapping_sub(1 << 31);
        flow.segment_size = 1;
    }
    let late = after(flow.highest, start);
    if !late {
        flow.highest = end;
    }
    flow.latest = end;

    let segment_size = match skb.segment_size() {
        0 => flow.segment_size.max(packet.payload),
        size => size,
    };
    flow.segment_size = segment_size;
    let is_short = packet.payload.checked_rem(segment_size) != Some(0);
    if is_short && after(end, flow.write_end) {
        flow.write_end = end;
    } else if end.wrapping_sub(flow.write_end) as i32 > UNRELATED as i32 {
        // Keeps an old position from wrapping round to the front.
        flow.write_end = end.wrapping_sub(UNRELATED);
    }

    let track = &mut flow.tracks[usize::from(slot) % BLOCK];
    if after(end, track.end) || age(now_us, track.seen_us) > IN_USE_US {
        if start != track.end {
            track.start = start;
        }
        track.end = end;
    }
    track.seen_us = now_us;
    late
}

/// The SACK option of an outgoing ACK, with its blocks in host order.
struct Sack {
    offset: u32,
    blocks: u32,
    first: [u32; 2],
    second: [u32; 2],
}

/// Drops or blanks an ACK that would report a burst as missing which may only be late.
#[inline(always)]
pub fn filter_ack(skb: Skb, peer: &Peer, packet: &Packet) -> Result<()> {
    const SHORTEST_WITH_SACK: u8 = 32;
    // Any other flag is a signal that must arrive as it is: ECN, or the end of the connection.
    if packet.tcp_header < SHORTEST_WITH_SACK
        || packet.tcp.flags & !PSH != ACK
        || peer.route.stripes < 2
        || packet.tcp_header == SHORTEST_WITH_SACK
            && packet.transport_header(skb, TCP_HEADER) == Ok(TIMESTAMPS)
    {
        return Ok(());
    }
    if global::filter_sack(skb, peer, packet) != 0 {
        Ok(())
    } else {
        Err(Drop::WithheldAck)
    }
}

/// Tells whether the ACK is still to be sent.
#[inline(always)]
pub fn filter_sack(skb: Skb, peer: &Peer, packet: &Packet) -> bool {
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

    if sack.reports_duplicate(ack) {
        flow.lossy = flow.lossy.saturating_sub(1);
        return true;
    }

    let now_us = Time::now().us();
    let repeated = flow.gap == ack;
    let says_nothing_else = repeated && flow.gap_window == packet.tcp.window && packet.payload == 0;
    flow.gap_window = packet.tcp.window;
    if !repeated {
        flow.gap = ack;
        flow.gap_since_us = now_us;
        flow.gap_shown = 0;
    }
    if flow.gap_shown != 0 {
        return true;
    }

    // If TCP has yet to see the latest burst, the gap may be filled already, and more ACKs follow.
    let up_to_date = !after(flow.latest, ack) || sack.covers(flow.latest);
    let since_loss = ack.wrapping_sub(flow.loss);
    let near_loss = since_loss < flow.segment_size.wrapping_mul(LOSSY_SEGMENTS);
    let waited = age(now_us, flow.gap_since_us);
    if up_to_date && is_proven(flow, peer.route.stripes.into(), now_us)
        || u64::from(waited) > global::longest_patience(peer)
    {
        flow.gap_shown = 1;
        flow.lossy = (flow.lossy + 1).min(MOST_LOSSES) * u32::from(near_loss);
        flow.loss = ack;
        maps::count(Count::GapShown);
        return true;
    }
    // Nothing resends a withheld ACK, and after the end of a write nothing may prompt another.
    if up_to_date && after(flow.write_end, ack) || near_loss && flow.lossy != 0 {
        return true;
    }
    if !says_nothing_else && sack.blank(skb, packet).is_ok() {
        maps::count(Count::SackBlanked);
    }
    !says_nothing_else
}

/// Whether every path in use has passed the gap without filling it.
#[inline(never)]
fn is_proven(flow: &Flow, stripes: u32, now_us: u32) -> bool {
    let mut passed = 0;
    for track in &flow.tracks {
        if age(now_us, track.seen_us) <= IN_USE_US {
            if !after(track.start, flow.gap) {
                return false;
            }
            passed += 1;
        }
    }
    // A path that the flow has not shown us yet may hold the missing burst.
    passed >= stripes
}

/// No burst takes longer to come than our probes take to go there and back.
#[inline(always)]
pub fn longest_patience(peer: &Peer) -> u32 {
    let mut longest = 0;
    peer.for_each(|_, state| longest = longest.max(probes::patience(state)));
    longest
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

    /// Whether this is a DSACK (RFC 2883), by which the sender undoes a needless retransmission.
    #[inline(always)]
    fn reports_duplicate(&self, ack: u32) -> bool {
        let ([left, right], [outer_left, outer_right]) = (self.first, self.second);
        after(ack, left) || !after(outer_left, left) && !after(right, outer_right)
    }

    #[inline(always)]
    fn covers(&self, end: u32) -> bool {
        let within = |[left, right]: [u32; 2]| after(end, left) && !after(end, right);
        within(self.first) || within(self.second)
    }

    /// Overwrites the option with NOPs.
    #[inline(always)]
    fn blank(&self, skb: Skb, packet: &Packet) -> Result<()> {
        const MOST_WORDS: u32 = 9;
        let mut difference = 0;
        for word in 0..MOST_WORDS {
            if word > 2 * self.blocks {
                break;
            }
            let offset = self.offset + 4 * word;
            difference += u64::from(!skb.load::<u32>(offset)?) + u64::from(NOPS);
            skb.store(offset, &NOPS)?;
        }
        skb.adjust_checksum(packet.transport + TCP_CHECKSUM, fold(difference))
    }
}
