//! The rounds of probes that traffic starts, and what their replies leave in the maps.

use std::collections::BTreeSet;
use std::time::Duration;

use braid_maps::wire::{Control, flag};
use braid_maps::{Key, Rank, State};

use crate::frames::{Frame, OUR_EPOCH, PEER, US, V4, V6, arp, probe, reply, tcp_header};
use crate::outcome::Hook::{Egress, Ingress, Xdp};
use crate::outcome::{Effect, effect, untouched};
use crate::rig::{PROBE_INTERVAL, Rig, VLAN, changed, path, with_rig};
use crate::wires::Place::{Interface, Wire};

/// Makes a round due for a frame of any size, without a silence before it.
pub fn make_due(rig: &mut Rig) {
    pass_sending(rig, PROBE_INTERVAL * 5 / 4);
}

/// Lets time pass as if data had gone all along.
fn pass_sending(rig: &mut Rig, time: Duration) {
    rig.pass(time);
    let now_us = (rig.now_ns / 1000) as u32;
    rig.change_state(|state| state.sent_us = now_us);
}

/// Lets no round start until the state has its `round_ns` back, which this returns.
pub fn hold_rounds(rig: &mut Rig) -> u64 {
    let began = rig.state().round_ns;
    rig.change_state(|state| state.round_ns = u64::MAX / 2);
    began
}

/// The probe that we send now, between the rails of this number.
fn ours(rig: &Rig, rail: u8, vlan: u16, tx_segments: u32) -> Control {
    let frame = Frame::from(probe(rail, rig.now_ns));
    Control {
        vlan,
        tx_segments,
        epoch: OUR_EPOCH,
        ..frame.to(PEER).sent_by(US).on(rail).control()
    }
}

#[test]
fn a_packet_that_starts_a_round_is_followed_by_a_signed_probe_on_every_path() {
    with_rig(|rig| {
        let key = Key { words: [1, 2] };
        for (frame, checksum) in [
            (V4.udp([1, 2], 0), Some(6)),
            (V6.udp([1, 2], 1000), Some(6)),
            (V4.tcp([1, 2], 1400), Some(16)),
            (V6.tcp([1, 2], 8900), Some(16)),
            (arp(US, [10, 9, 0, 2]).to(PEER), None),
        ] {
            rig.reset();
            rig.set_keys(&[key]);
            let mut held = path(0, VLAN);
            held.held = true;
            rig.set_paths(&[held, path(1, 0)]);
            make_due(rig);
            let seen = match checksum {
                Some(checksum) => rig.transmit_offloaded(&frame, checksum),
                None => rig.transmit(&frame),
            };
            let signed = |mut probe: Control| {
                probe.tag = probe.sign(&key);
                Frame::from(probe)
            };
            let round = [
                (Wire(0), signed(ours(rig, 0, VLAN, 0)).tagged(VLAN)),
                (Wire(1), frame.on(1)),
                (Wire(1), signed(ours(rig, 1, 0, 1))),
            ];
            assert_eq!(seen, effect(round, "probes_sent tx1"));
            assert_eq!(rig.datapath.maps.next_active(), Some(PEER));
            assert_eq!(
                rig.transmit(&frame),
                effect([(Wire(1), frame.on(1))], "tx1")
            );
        }
    });
}

#[test]
fn a_burst_starts_no_round_and_the_ack_that_it_brings_does() {
    with_rig(|rig| {
        rig.set_paths(&[path(0, VLAN)]);
        make_due(rig);
        let ack = V4.incoming().tcp([2, 1], 0);
        // The first reviews the peer. An ACK that no burst has asked for starts nothing.
        let began = hold_rounds(rig);
        rig.run(Ingress(0), &ack.on(0));
        rig.change_state(|state| state.round_ns = began);
        rig.run(Ingress(0), &ack.on(0));
        rig.run_burst(Egress, &V4.tcp([1, 2], 3000), [3, 1000]);
        rig.run_burst(
            Ingress(0),
            &V4.incoming().tcp([2, 1], 3000).on(0),
            [3, 1000],
        );
        assert_eq!(rig.state().round_ns, began);

        let probe = Frame::from(ours(rig, 0, VLAN, 3)).tagged(VLAN);
        assert_eq!(
            rig.arrive(0, &ack.on(0).tagged(VLAN)),
            effect([(Wire(0), probe), (Interface, ack)], "probes_sent rx0")
        );
    });
}

#[test]
fn a_sender_of_bursts_alone_makes_its_round_of_the_peers_probe() {
    with_rig(|rig| {
        make_due(rig);
        let theirs = |nonce| Frame::from(probe(0, nonce));
        assert_eq!(rig.arrive(0, &theirs(5)).1, "probes_answered");
        rig.run_burst(Egress, &V4.udp([1, 2], 3000), [3, 1000]);
        rig.check(Xdp(0), [untouched("left to TC", theirs(6))]);
        assert_eq!(rig.arrive(0, &theirs(6)).1, "probes_answered probes_sent");
        // Probes keep no rounds going by themselves.
        make_due(rig);
        assert_eq!(rig.arrive(0, &theirs(7)).1, "probes_answered");
    });
}

#[test]
fn a_small_frame_starts_a_round_sooner_than_a_large_one() {
    with_rig(|rig| {
        pass_sending(rig, PROBE_INTERVAL);
        for (payload, starts) in [(1400, false), (16, true)] {
            let Effect(_, moved) = rig.transmit(&V4.udp([1, 2], payload));
            assert_eq!(moved.contains("probes_sent"), starts, "{payload}");
        }
    });
}

#[test]
fn the_next_round_is_due_after_half_an_interval_to_one_and_a_half() {
    with_rig(|rig| {
        for (last_digits, due_us) in [(500, 2500), (0, 5000), (499, 7495)] {
            rig.reset();
            rig.pass(PROBE_INTERVAL * 2 + Duration::from_nanos(last_digits));
            let mut starts_after = |us| {
                pass_sending(rig, Duration::from_micros(us));
                rig.transmit(&V4.udp([1, 2], 16)).1.contains("probes_sent")
            };
            assert_eq!(
                [0, due_us - 1, 1].map(&mut starts_after),
                [true, false, true]
            );
        }
    });
}

#[test]
fn a_round_probes_all_of_64_paths() {
    with_rig(|rig| {
        let paths = Vec::from_iter((1..=64).map(|vlan| path(vlan as u8 % 2, vlan)));
        rig.set_paths(&paths);
        make_due(rig);
        let Effect(seen, _) = rig.transmit(&V4.udp([1, 2], 100));
        let probes = seen.iter().filter(|(_, it)| it.0[16..18] == [0x88, 0xb6]);
        let mut vlans = Vec::from_iter(probes.map(|(_, probe)| probe.0[15]));
        vlans.sort_unstable();
        assert_eq!(vlans, Vec::from_iter(1..=64));
        let waiting = rig.path_states(64).into_iter().filter(|path| path.waiting);
        assert_eq!(waiting.count(), 64);
    });
}

fn counted(sent_ns: u64, generation: u16, [tx_segments, rx_segments]: [u32; 2]) -> Frame {
    Frame::from(Control {
        flags: flag::COUNTED,
        generation,
        tx_segments,
        rx_segments,
        ..reply(1, sent_ns)
    })
}

#[test]
fn a_reply_ends_the_wait_and_records_the_round_trip() {
    with_rig(|rig| {
        for hook in [Ingress(1), Xdp(1)] {
            rig.reset();
            make_due(rig);
            rig.transmit(&V4.udp([1, 2], 100));
            let sent_ns = rig.now_ns;
            rig.pass(Duration::from_micros(700));
            rig.run(hook, &counted(sent_ns, 0, [100, 100]));
            let [silent, answered] = rig.path_states(2)[..] else {
                panic!("a path has no state")
            };
            assert_eq!((silent.waiting, silent.answers), (true, 0));
            assert_eq!((answered.waiting, answered.answers), (false, 1));
            assert_eq!((answered.covered, answered.rtt_us), (100, 700));
        }
    });
}

#[test]
fn loss_is_counted_from_the_first_reply_and_across_a_new_start_of_the_peers_count() {
    with_rig(|rig| {
        let replies = [
            (2, [9, 500]),
            (2, [109, 597]),
            (4, [209, 0]),
            (4, [309, 98]),
        ];
        let missing = replies.map(|(generation, counts)| {
            rig.run(Ingress(1), &counted(rig.now_ns, generation, counts));
            rig.path_states(2)[1].missing
        });
        assert_eq!(missing, [0, 3, 3, 5]);
    });
}

fn burst(number: u32) -> Frame {
    V4.segment(tcp_header([1, 2], number * 1400), 1400)
}

#[test]
fn acks_and_resent_bursts_leave_a_path_as_soon_as_another_has_answered_before_it() {
    with_rig(|rig| {
        let rails = |rig: &mut Rig, frame: &dyn Fn(u16) -> Frame| {
            BTreeSet::from_iter((0..16).map(|number| rig.rail_for(&frame(number))))
        };
        let (ack, data) = (|port| V4.tcp([port, 2], 0), |it| burst(u32::from(it)));
        make_due(rig);
        rig.transmit(&V4.udp([1, 2], 100));
        let sent_ns = rig.now_ns;
        assert_eq!(rails(rig, &ack), [0, 1].into());
        rig.arrive(1, &reply(1, sent_ns).into());
        assert_eq!(rails(rig, &data), [0, 1].into(), "sent for the first time");
        assert_eq!(rails(rig, &data), [1].into());
        assert_eq!(rails(rig, &ack), [1].into());
        rig.arrive(0, &reply(0, sent_ns).into());
        assert_eq!(rails(rig, &data), [0, 1].into());
    });
}

#[test]
fn a_path_is_left_when_its_answer_falls_due_and_taken_back_at_its_next() {
    with_rig(|rig| {
        let mut bursts = (0..).map(burst);
        let mut rails = |rig: &mut Rig| [0, 1].map(|_| rig.rail_for(&bursts.next().unwrap()));
        make_due(rig);
        rig.transmit(&V4.udp([1, 2], 100));
        let sent_ns = rig.now_ns;
        rig.arrive(1, &reply(1, sent_ns).into());
        rig.pass(Duration::from_micros(3000));
        assert!(rails(rig).contains(&0));
        rig.pass(Duration::from_micros(4));
        assert_eq!(rails(rig), [1, 1]);
        rig.arrive(0, &reply(0, sent_ns).into());
        assert!(rails(rig).contains(&0));
    });
}

#[test]
fn a_drained_or_held_path_takes_over_only_from_one_that_stays_silent() {
    with_rig(|rig| {
        let drained = changed(1, |path| path.rank = Rank::Drained);
        for last_resort in [drained, changed(1, |path| path.held = true)] {
            rig.reset();
            rig.set_paths(&[path(0, 0), last_resort]);
            let rails = (0..10).map(|_| {
                make_due(rig);
                rig.transmit(&V4.udp([1, 2], 100));
                rig.arrive(1, &reply(1, rig.now_ns).into());
                rig.pass(Duration::from_millis(4));
                rig.rail_for(&V4.udp([1, 2], 100))
            });
            // A round takes 10 ms.
            assert_eq!(Vec::from_iter(rails), [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]);
        }
    });
}

#[test]
fn an_urgent_probe_starts_a_round_that_is_not_urgent_itself() {
    with_rig(|rig| {
        let flags_of_ours = |Effect(seen, _): Effect| {
            let sent = seen.into_iter().filter(|(place, _)| *place == Wire(1));
            let probes = sent
                .filter(|(_, it)| !it.is_ipv4())
                .map(|(_, it)| it.control());
            Vec::from_iter(probes.map(|it| it.flags & flag::URGENT))
        };
        rig.pass(PROBE_INTERVAL * 2);
        assert_eq!(
            flags_of_ours(rig.transmit(&V4.udp([1, 2], 100))),
            [flag::URGENT]
        );
        for (flags, wanted) in [(0, &[][..]), (flag::URGENT, &[0])] {
            rig.pass(PROBE_INTERVAL * 2);
            let theirs = Control {
                flags,
                ..probe(0, rig.now_ns)
            };
            assert_eq!(flags_of_ours(rig.arrive(0, &theirs.into())), wanted);
        }
    });
}

#[test]
fn a_path_that_answers_far_later_than_another_is_left() {
    with_rig(|rig| {
        for (late_ms, wanted) in [(150, &[0, 1][..]), (250, &[1])] {
            rig.reset();
            make_due(rig);
            rig.transmit(&V4.udp([1, 2], 100));
            let sent_ns = rig.now_ns;
            for (rail, after_ms) in [(1, 1), (0, late_ms)] {
                rig.pass(Duration::from_millis(after_ms));
                rig.arrive(rail, &reply(rail, sent_ns).into());
            }
            let rails = (0..4).map(|number| {
                let verdict = rig.run_burst(Egress, &burst(number), [2, 700]);
                verdict.redirected().source().rail().unwrap()
            });
            assert!(BTreeSet::from_iter(rails).iter().eq(wanted), "{late_ms}");
        }
    });
}

/// Gives each reply's counts to the path of rail 1, and tells after each whether it carries stripes.
fn is_striped_after(rig: &mut Rig, replies: impl IntoIterator<Item = [u32; 2]>) -> Vec<bool> {
    let mut number = rig.state().sent_end / 1400;
    let follow = |counts| {
        rig.run(Ingress(1), &counted(rig.now_ns, 0, counts));
        let rails = [(); 4].map(|()| {
            number += 1;
            rig.rail_for(&burst(number))
        });
        rails.contains(&1)
    };
    replies.into_iter().map(follow).collect()
}

#[test]
fn a_path_that_loses_all_data_rests_for_longer_and_longer_until_some_arrives() {
    with_rig(|rig| {
        rig.rail_for(&burst(0));
        let losing = [[10, 10], [20, 10], [30, 10], [40, 10]];
        assert_eq!(is_striped_after(rig, losing), [true, true, true, false]);
        for (sent, rounds) in [(40, 8), (50, 16)] {
            let resting = is_striped_after(rig, vec![[sent, 10]; rounds]);
            assert_eq!(resting.iter().position(|&it| it), Some(rounds - 1));
            assert_eq!(is_striped_after(rig, [[sent + 10, 10]]), [false]);
        }
        let one_arrives = [[60, 11], [70, 11], [80, 11]];
        assert_eq!(is_striped_after(rig, one_arrives), [true; 3]);
    });
}

#[test]
fn a_path_that_loses_all_data_does_not_rest_in_favour_of_a_drained_or_held_one() {
    with_rig(|rig| {
        let drained = changed(0, |path| path.rank = Rank::Drained);
        for last_resort in [drained, changed(0, |path| path.held = true)] {
            rig.reset();
            rig.set_paths(&[last_resort, path(1, 0)]);
            rig.rail_for(&burst(0));
            let losing = (1..6).map(|round| [10 * round, 10]);
            assert_eq!(is_striped_after(rig, losing), [true; 5]);
        }
    });
}

#[test]
fn a_reply_goes_no_further() {
    with_rig(|rig| {
        assert_eq!(rig.arrive(0, &reply(0, rig.now_ns).into()), effect([], ""));
        assert_eq!(rig.path_states(1)[0].answers, 1);
    });
}

#[test]
fn after_a_silence_all_requests_are_copied_but_only_the_start_of_a_stream() {
    with_rig(|rig| {
        for (payload, copies) in [(16, 40), (1400, 1)] {
            rig.reset();
            rig.pass(PROBE_INTERVAL * 2);
            let segment = V4.tcp([1, 2], payload);
            let copied = (0..40).filter(|_| rig.transmit(&segment).1.contains("wary_copies"));
            assert_eq!(copied.count(), copies);
        }
    });
}

/// As a tail loss probe is, whose loss would cost a whole timeout.
#[test]
fn a_segment_that_follows_a_pause_is_copied_however_recent_the_last_round() {
    with_rig(|rig| {
        for round_age in [Duration::ZERO, PROBE_INTERVAL * 3 / 4] {
            rig.reset();
            make_due(rig);
            rig.transmit(&burst(1));
            rig.pass(PROBE_INTERVAL * 5 / 4);
            let began = rig.now_ns - round_age.as_nanos() as u64;
            rig.change_state(|state| (state.round_ns, state.doubt) = (began, State::NO_DOUBT));
            assert!(rig.transmit(&burst(2)).1.contains("wary_copies"));
            assert!(!rig.transmit(&burst(3)).1.contains("wary_copies"));
        }
    });
}

#[test]
fn after_a_silence_tcp_goes_over_a_second_path_too_and_udp_does_not() {
    with_rig(|rig| {
        for (frame, after_silence, copies) in [
            (V4.tcp([1, 2], 16), true, 2),
            (V4.tcp([1, 2], 16), false, 1),
            (V4.udp([1, 2], 16), true, 1),
        ] {
            rig.reset();
            make_due(rig);
            rig.pass(PROBE_INTERVAL * after_silence.into());
            let Effect(seen, moved) = rig.transmit(&frame);
            let rails = (0..2).filter(|&rail| seen.contains(&(Wire(rail), frame.on(rail))));
            assert_eq!(rails.count(), copies, "{seen:?}");
            assert_eq!(moved.contains("wary_copies"), copies == 2);
        }
    });
}
