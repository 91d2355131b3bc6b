//! Frames that come twice: needless TCP segments, and hellos that go round a loop.

use std::time::Duration;

use crate::frames::{Frame, OUR_ADDRESS, PLAIN_HOST, V4, arp, hello, tcp_header};
use crate::outcome::Hook::{Egress, Ingress};
use crate::outcome::{Verdict, dropped};
use crate::rig::{Rig, with_rig};

#[test]
fn a_segment_comes_once_until_it_is_answered_or_no_ack_can_be_that_late() {
    with_rig(|rig| {
        rig.configure(|settings| settings.hints |= braid_maps::Settings::REFUSE_COPIES);
        let request = |sequence| V4.incoming().segment(tcp_header([1, 2], sequence), 100);
        let passes = |rig: &mut Rig, sequence| {
            rig.run(Ingress(0), &request(sequence).on(0)) != Verdict::Drop
        };
        assert!(passes(rig, 1));
        rig.check(
            Ingress(1),
            [dropped("again", request(1).on(1), "needless_copy")],
        );
        assert_eq!(rig.path_states(2)[1].rx_segments, 1, "it was not lost");
        assert!(passes(rig, 101) && !passes(rig, 101));

        rig.run(Egress, &V4.tcp([2, 1], 0));
        assert!(passes(rig, 101));
        rig.pass(Duration::from_millis(200));
        assert!(!passes(rig, 101));
        rig.pass(Duration::from_millis(1));
        assert!(passes(rig, 101));
    });
}

#[test]
fn a_hello_that_circles_reaches_the_daemon_once_and_is_counted() {
    with_rig(|rig| {
        let (frame, repeats) = (Frame::from(hello(0)), |rig: &Rig| {
            rig.datapath.maps.traffic(0).unwrap().repeats
        });
        let before = repeats(rig);
        for rail in [0, 1] {
            assert!(matches!(rig.run(Ingress(rail), &frame), Verdict::Pass(_)));
        }
        rig.check(Ingress(0), [dropped("again", frame, "replayed")]);
        assert_eq!(repeats(rig), before + 1);
    });
}

#[test]
fn a_rail_in_a_storm_delivers_no_broadcasts() {
    with_rig(|rig| {
        rig.configure(|settings| settings.storms = 0b10);
        let frame = arp(PLAIN_HOST, OUR_ADDRESS);
        rig.check(
            Ingress(1),
            [dropped("in the storm", frame.clone(), "storm")],
        );
        rig.run(Ingress(0), &frame).redirected();
    });
}
