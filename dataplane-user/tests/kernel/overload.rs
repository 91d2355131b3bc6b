//! A rail whose queue overflows, and what the interface then tells senders.

use std::process::Command;
use std::time::Duration;

use braid_lab::stdout_of;
use braid_maps::wire::{Control, flag};

use crate::frames::{Frame, V4, reply};
use crate::outcome::Hook::{Egress, Ingress};
use crate::probes::make_due;
use crate::rig::{PROBE_INTERVAL, Rig, path, with_rig};
use crate::wires::RAILS;

fn set_queue(queue: &str) {
    let mut tc = Command::new("tc");
    tc.args(["qdisc", "replace", "dev", RAILS[0], "root"]);
    stdout_of(tc.args(queue.split(' '))).unwrap();
}

/// Has the rail refuse a probe while 400 segments are under way on a path with this round trip.
fn overflow(rig: &mut Rig, rtt_us: u32) {
    rig.set_paths(&[path(0, 0)]);
    rig.change_state(|state| (state.paths[0].rtt_us, state.paths[0].tx_segments) = (rtt_us, 399));
    refuse_probe(rig);
}

fn refuse_probe(rig: &mut Rig) {
    make_due(rig);
    set_queue("pfifo limit 0");
    rig.wires.transmit(&V4.udp([1, 2], 8), None);
    set_queue("noqueue");
    rig.run(Egress, &V4.tcp([1, 2], 1400));
}

fn takes(rig: &mut Rig, frame: &Frame) -> bool {
    rig.moved();
    let is_taken = rig.wires.transmit(frame, None);
    assert_eq!(rig.moved() == "bursts_deferred", !is_taken);
    is_taken
}

#[test]
fn bursts_are_handed_back_until_a_reply_shows_room_in_the_queue() {
    with_rig(|rig| {
        overflow(rig, 50_000);
        let burst = V4.tcp([1, 2], 1400);
        assert!(!takes(rig, &burst));
        assert!(takes(rig, &V4.tcp([1, 2], 0)) && takes(rig, &V4.udp([1, 2], 1400)));

        let drained = Control {
            flags: flag::COUNTED,
            tx_segments: 203,
            ..reply(0, rig.now_ns - 50_000_000)
        };
        rig.run(Ingress(0), &drained.into());
        // The window is three quarters of 400, and 200 are under way. The burst that finds more
        // than that is the last.
        assert_eq!((0..999).take_while(|_| takes(rig, &burst)).count(), 102);
    });
}

#[test]
fn each_ack_makes_room_for_a_frame() {
    with_rig(|rig| {
        overflow(rig, 50_000);
        let ack = V4.incoming().tcp([2, 1], 0).on(0);
        let takes_after_ack = |rig: &mut Rig| {
            rig.run(Ingress(0), &ack);
            takes(rig, &V4.tcp([1, 2], 1400))
        };
        assert!(takes_after_ack(rig) && !takes(rig, &V4.tcp([1, 2], 1400)));
        rig.run_burst(Egress, &V4.tcp([1, 2], 2800), [2, 1400]);
        assert_eq!([(); 3].map(|()| takes_after_ack(rig)), [false, false, true]);
    });
}

#[test]
fn heavy_loss_behind_a_long_queue_of_our_own_gives_a_window() {
    with_rig(|rig| {
        for (rtt_us, under_way, sent, lost, window) in [
            (50_000, 1600, 100, 50, 600),
            (50_000, 1600, 100, 12, 0),
            (50_000, 1600, 4, 1, 0),
            (50_000, 255, 100, 50, 0),
            (4000, 1600, 100, 50, 0),
        ] {
            rig.reset();
            rig.change_state(|state| state.paths[0].tx_segments = sent + under_way);
            for (tx_segments, rx_segments) in [(0, 0), (sent, sent - lost)] {
                rig.pass(Duration::from_micros(1));
                let counted = Control {
                    flags: flag::COUNTED,
                    tx_segments,
                    rx_segments,
                    ..reply(0, rig.now_ns - rtt_us * 1000)
                };
                rig.run(Ingress(0), &counted.into());
            }
            assert_eq!(rig.state().paths[0].window, window, "{under_way}, {lost}");
        }
    });
}

#[test]
fn a_queue_that_fills_before_any_answer_gives_a_window() {
    with_rig(|rig| {
        overflow(rig, 30);
        assert!(takes(rig, &V4.tcp([1, 2], 1400)));
        refuse_probe(rig);
        assert!(!takes(rig, &V4.tcp([1, 2], 1400)));
    });
}

/// TCP would give up a connection whose tries are refused for seven seconds.
#[test]
fn every_flow_gets_a_segment_through_in_five_seconds() {
    with_rig(|rig| {
        let mut waiting = Vec::from_iter(1..=40);
        for _ in 0..10 {
            rig.pass(Duration::from_millis(540));
            overflow(rig, 50_000);
            let before = waiting.len();
            waiting.retain(|&port| !takes(rig, &V4.tcp([port, 2], 1400)));
            assert!(before - waiting.len() <= 16);
        }
        assert!(waiting.is_empty(), "{waiting:?}");
    });
}

#[test]
fn without_replies_a_burst_passes_to_start_a_round() {
    with_rig(|rig| {
        overflow(rig, 50_000);
        rig.pass(PROBE_INTERVAL * 3);
        assert!(takes(rig, &V4.tcp([1, 2], 1400)));
    });
}

#[test]
fn a_queue_that_drains_between_rounds_holds_nothing_back() {
    with_rig(|rig| {
        overflow(rig, 4000);
        assert!(takes(rig, &V4.tcp([1, 2], 1400)));
    });
}
