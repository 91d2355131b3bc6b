//! Reordering hints: which ACKs may report a gap in a stream that comes over two paths.

use std::time::Duration;

use braid_maps::limits;
use braid_maps::wire::kind;
use etherparse::TcpHeader;

use crate::frames::{Frame, Ip, V4, V6, sum, tcp_header};
use crate::outcome::Hook::Ingress;
use crate::outcome::{Effect, effect};
use crate::probes::{hold_rounds, make_due};
use crate::rig::{Rig, path, with_rig};
use crate::tunnels::in_vxlan;

const SEGMENT: u32 = 1000;
const TIMESTAMPS: [u8; 12] = [1, 1, 8, 10, 0, 0, 0, 1, 0, 0, 0, 2];

/// A stream from the peer. Positions are numbers of segments.
struct Stream<'a> {
    rig: &'a mut Rig,
    ip: Ip,
    /// The options that stand before the SACK.
    options: &'a [u8],
}

#[derive(Debug, PartialEq)]
enum Fate {
    Sent,
    Blanked,
    Withheld,
}

/// The sequence numbers wrap within the first gap.
fn sequence(position: u32) -> u32 {
    (position * SEGMENT).wrapping_sub(2500)
}

impl Stream<'_> {
    fn receive_bytes(&mut self, rail: u8, position: u32, bytes: u32) {
        let header = tcp_header([5000, 40_000], sequence(position));
        let frame = self.ip.incoming().segment(header, bytes as usize);
        self.rig.run(Ingress(rail), &frame.on(rail)).redirected();
    }

    fn receive(&mut self, rail: u8, position: u32) {
        self.receive_bytes(rail, position, SEGMENT);
    }

    fn header(&self, ack: u32, blocks: &[[u32; 2]]) -> TcpHeader {
        let mut options = [self.options, &[1, 1, 5, 2 + 8 * blocks.len() as u8]].concat();
        let edges = blocks.as_flattened().iter();
        options.extend(edges.flat_map(|&edge| sequence(edge).to_be_bytes()));
        let mut header = tcp_header([40_000, 5000], 1);
        header.acknowledgment_number = sequence(ack);
        header.set_options_raw(&options).unwrap();
        header
    }

    fn ack(&mut self, ack: u32, blocks: &[[u32; 2]]) -> Fate {
        self.send(self.header(ack, blocks), 0, Rig::transmit)
    }

    /// Whatever leaves must be right to the last bit, its checksum included.
    fn send(
        &mut self,
        header: TcpHeader,
        payload: usize,
        transmit: impl Fn(&mut Rig, &Frame) -> Effect,
    ) -> Fate {
        let whole = self.ip.segment(header.clone(), payload);
        let sack = whole.transport() + 20 + self.options.len();
        let seen = transmit(self.rig, &whole);
        let [(_, sent)] = &seen.0[..] else {
            assert_eq!(seen, effect([], "withheld_ack"));
            return Fate::Withheld;
        };
        let (rail, sent) = (sent.source().rail().unwrap(), sent.untagged());
        let sent = &sent.to(sent.destination().with_rail(rail));
        if seen.1.contains("sacks_blanked") {
            let len = header.options.len() - self.options.len();
            assert_blanked(sent, &whole.on(rail), sack, len);
            Fate::Blanked
        } else {
            assert_eq!(*sent, whole.on(rail));
            Fate::Sent
        }
    }
}

/// Fails unless `len` bytes from `offset` on have become an unknown option, and all checksums hold.
#[track_caller]
fn assert_blanked(sent: &Frame, whole: &Frame, offset: usize, len: usize) {
    assert_eq!(sent.0[offset..][..4], [253, len as u8, 0, 0]);
    assert_eq!(sum(&sent.0), sum(&whole.0));
    assert_eq!(sent.with(offset, &whole.0[offset..][..len]), *whole);
}

/// Runs a scenario in which segments 0, 1 and 3 have come, and 2 may still be on rail 1.
fn with_gap_after(options: &[&[u8]], scenario: impl Fn(&mut Stream) + Sync) {
    with_rig(|rig| {
        for (ip, &options) in options.iter().flat_map(|it| [(V4, it), (V6, it)]) {
            rig.reset();
            let mut stream = Stream { rig, ip, options };
            for (rail, position) in [(0, 0), (1, 1), (0, 3)] {
                stream.receive(rail, position);
            }
            scenario(&mut stream);
        }
    });
}

fn with_gap(scenario: impl Fn(&mut Stream) + Sync) {
    with_gap_after(&[&[], &TIMESTAMPS], scenario);
}

#[test]
fn a_withheld_ack_still_starts_a_round() {
    with_gap_after(&[&TIMESTAMPS], |stream| {
        make_due(stream.rig);
        // The first goes out, and would start the round itself.
        let began = hold_rounds(stream.rig);
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        stream.rig.change_state(|it| it.round_ns = began);
        let again = stream.ip.segment(stream.header(2, &[[3, 4]]), 0);
        let Effect(seen, moved) = stream.rig.transmit(&again);
        assert_eq!(moved, "probes_sent withheld_ack");
        let kinds = seen.iter().map(|(_, frame)| frame.control().kind);
        assert_eq!(Vec::from_iter(kinds), [kind::PROBE; 2]);
    });
}

#[test]
fn an_ack_that_advances_is_blanked_and_its_duplicates_are_withheld() {
    with_gap(|stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        stream.receive(0, 4);
        assert_eq!(stream.ack(2, &[[3, 5]]), Fate::Withheld);
        stream.receive(1, 2);
        let late = stream.rig.path_states(2).into_iter().map(|it| it.reordered);
        assert_eq!(Vec::from_iter(late), [0, 1]);
    });
}

#[test]
fn any_number_of_blocks_is_blanked_with_and_without_checksum_offload() {
    let blocks = [[3, 4], [5, 6], [7, 8], [9, 10]];
    for count in 1..=blocks.len() {
        with_gap_after(&[&[]], |stream| {
            let mut header = stream.header(2, &blocks[..count]);
            assert_eq!(stream.send(header.clone(), 0, Rig::transmit), Fate::Blanked);
            header.window_size += 1;
            let offloaded = |rig: &mut Rig, frame: &Frame| rig.transmit_offloaded(frame, 16);
            assert_eq!(stream.send(header, 0, offloaded), Fate::Blanked);
        });
    }
}

#[test]
fn a_gap_that_every_path_has_passed_is_shown() {
    with_gap(|stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        let shown = stream.rig.counters["gaps_shown"];
        stream.receive(1, 4);
        assert_eq!(stream.ack(2, &[[3, 5]]), Fate::Sent);
        assert_eq!(stream.ack(2, &[[3, 5]]), Fate::Sent);
        assert_eq!(stream.rig.counters["gaps_shown"], shown + 1);
    });
}

#[test]
fn a_gap_is_proven_by_the_last_of_16_or_64_paths_to_pass_it() {
    with_rig(|rig| {
        for count in [16, 64] {
            rig.reset();
            let key = |slot: u32| ((slot % 2) as u8, (slot / 2 % 8) as u8, slot as u16 / 16);
            let paths = (0..count).map(key).map(|(rail, peer_rail, vlan)| {
                let mut path = path(rail, vlan);
                path.id.peer_rail = peer_rail;
                path
            });
            rig.set_paths(&Vec::from_iter(paths));
            let mut stream = Stream {
                rig,
                ip: V4,
                options: &[],
            };
            // Segment 0 has come, and 1 is lost.
            for (slot, position) in [(0, 0)].into_iter().chain((0..count).zip(2..)) {
                let (rail, peer_rail, vlan) = key(slot);
                let header = tcp_header([5000, 40_000], sequence(position));
                let frame = V4.incoming().segment(header, SEGMENT as usize).on(rail);
                let frame = frame.sent_by(frame.source().with_rail(peer_rail));
                stream.rig.arrive(rail, &frame.tagged(vlan));
                if position > 0 {
                    let is_shown = stream.ack(1, &[[2, position + 1]]) == Fate::Sent;
                    assert_eq!(is_shown, slot == count - 1, "path {slot} of {count}");
                }
            }
        }
    });
}

#[test]
fn a_gap_that_outlasts_the_round_trip_is_shown() {
    with_gap(|stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        (stream.rig).change_state(|state| state.paths[1].rtt_us = 500);
        stream.rig.pass(Duration::from_micros(3000 + 2 * 500));
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Withheld);
        stream.rig.pass(Duration::from_micros(2));
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
    });
}

#[test]
fn a_gap_before_the_end_of_a_write_is_shown_only_after_a_recent_loss() {
    with_gap(|stream| {
        stream.receive_bytes(0, 4, SEGMENT / 2);
        assert_eq!(stream.ack(2, &[[3, 5]]), Fate::Blanked);
        stream.receive(1, 5);
        assert_eq!(stream.ack(2, &[[3, 6]]), Fate::Sent);
        stream.receive_bytes(0, 7, SEGMENT / 2);
        assert_eq!(stream.ack(6, &[[7, 8]]), Fate::Sent);
    });
}

#[test]
fn the_answer_to_a_tail_loss_probe_shows_the_gap_and_counts_as_a_loss() {
    with_gap(|stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        assert_eq!(stream.ack(2, &[[3, 4], [3, 4]]), Fate::Sent);
        stream.receive_bytes(0, 5, SEGMENT / 2);
        assert_eq!(stream.ack(4, &[[5, 6]]), Fate::Sent);
    });
}

#[test]
fn losses_that_are_proven_in_time_leave_hints_on() {
    with_gap(|stream| {
        for gap in [2, 5] {
            stream.receive(0, gap + 1);
            stream.receive(1, gap + 2);
            assert_eq!(stream.ack(gap, &[[gap + 1, gap + 3]]), Fate::Sent);
        }
        stream.receive(0, 9);
        assert_eq!(stream.ack(8, &[[9, 10]]), Fate::Blanked);
    });
}

#[test]
fn a_second_loss_that_is_shown_late_turns_hints_off_until_a_retransmission_proves_needless() {
    with_gap(|stream| {
        for gap in [2, 5] {
            stream.receive(0, gap + 1);
            assert_eq!(stream.ack(gap, &[[gap + 1, gap + 2]]), Fate::Blanked);
            // Not a round, which would count among what the ACK has moved.
            hold_rounds(stream.rig);
            stream.rig.pass(Duration::from_millis(4));
            assert_eq!(stream.ack(gap, &[[gap + 1, gap + 2]]), Fate::Sent);
        }
        stream.receive(0, 9);
        assert_eq!(stream.ack(8, &[[9, 10]]), Fate::Sent);
        assert_eq!(stream.ack(8, &[[5, 6]]), Fate::Sent);
        assert_eq!(stream.ack(8, &[[9, 10]]), Fate::Withheld);
    });
}

#[test]
fn a_dsack_always_arrives_and_the_gap_behind_it_stays_hidden() {
    with_gap(|stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Blanked);
        assert_eq!(stream.ack(2, &[[1, 2]]), Fate::Sent);

        let whole = stream.header(2, &[[1, 2], [3, 4], [5, 6]]);
        let whole = stream.ip.segment(whole, 0);
        let sent = &stream.rig.transmit(&whole).0[0].1;
        let (rail, option) = (sent.source().rail().unwrap(), whole.0.len() - 28);
        assert_eq!(sent.0[option..][..4], [1, 1, 5, 10]);
        assert_eq!(sent.0[option + 4..][..8], whole.0[option + 4..][..8]);
        assert_eq!(sent.0[option + 12..][..4], [253, 16, 0, 0]);
        assert_eq!(sum(&sent.0), sum(&whole.on(rail).0));
    });
}

#[test]
fn ecn_signals_and_the_end_of_a_connection_are_untouched() {
    with_gap(|stream| {
        let flags: [fn(&mut TcpHeader); 4] = [
            |header| header.ece = true,
            |header| header.cwr = true,
            |header| header.fin = true,
            |header| header.rst = true,
        ];
        for set in flags {
            let mut header = stream.header(2, &[[3, 4]]);
            set(&mut header);
            assert_eq!(stream.send(header, 0, Rig::transmit), Fate::Sent);
        }
    });
}

#[test]
fn window_updates_and_data_are_never_withheld() {
    with_gap(|stream| {
        let mut header = stream.header(2, &[[3, 4]]);
        assert_eq!(stream.send(header.clone(), 0, Rig::transmit), Fate::Blanked);
        assert_eq!(
            stream.send(header.clone(), 33, Rig::transmit),
            Fate::Blanked
        );
        header.window_size += 1;
        assert_eq!(stream.send(header, 0, Rig::transmit), Fate::Blanked);
    });
}

#[test]
fn segments_signed_with_md5_or_ao_are_untouched() {
    let md5 = [&[1, 1, 19, 18][..], &[7; 16]].concat();
    let ao = [&[29, 16, 1, 1][..], &[7; 12], &TIMESTAMPS].concat();
    with_gap_after(&[&md5, &ao], |stream| {
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
    });
}

#[test]
fn nothing_is_hidden_with_hints_off_or_a_single_path() {
    with_gap(|stream| {
        stream.rig.configure(|settings| settings.hints = 0);
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
        stream.rig.configure(|settings| settings.hints = 1);
        stream.rig.set_paths(&[path(0, 0)]);
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
    });
}

#[test]
fn a_full_table_only_turns_hints_off_for_the_oldest_flows() {
    with_rig(|rig| {
        let mut stream = Stream {
            rig,
            ip: V4,
            options: &[],
        };
        stream.receive(0, 0);
        stream.receive(0, 3);
        assert_eq!(stream.ack(1, &[[3, 4]]), Fate::Blanked);
        let other = V4.incoming().tcp([1, 2], 1000).on(0);
        for port in 0..4 * limits::FLOWS as u16 {
            let frame = other.with(other.transport(), &port.to_be_bytes());
            stream.rig.run(Ingress(0), &frame).redirected();
        }
        assert_eq!(stream.ack(2, &[[3, 4]]), Fate::Sent);
        stream.receive(0, 2);
        stream.receive(0, 5);
        assert_eq!(stream.ack(4, &[[5, 6]]), Fate::Blanked);
    });
}

#[test]
fn a_gap_in_a_tunnel_is_hidden_and_the_tunnels_checksum_holds() {
    with_rig(|rig| {
        for (rail, position) in [(0, 0), (1, 1), (0, 3)] {
            let header = tcp_header([5000, 40_000], sequence(position));
            let inner = V6.incoming().segment(header, SEGMENT as usize);
            rig.run(Ingress(rail), &in_vxlan(V4.incoming(), &inner).on(rail));
        }
        let (ip, options) = (V6, &[][..]);
        let header = Stream { rig, ip, options }.header(2, &[[3, 4]]);
        let ack = in_vxlan(V4, &V6.segment(header, 0));
        let sent = &rig.transmit(&ack).0[0].1;
        let rail = sent.source().rail().unwrap();
        assert_blanked(sent, &ack.on(rail), ack.0.len() - 12, 12);
    });
}
