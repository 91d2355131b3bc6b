//! Control frames as they arrive, which TC and XDP must judge alike.

use std::mem::offset_of;

use braid_maps::Key;
use braid_maps::wire::{self, Control, flag, kind};

use crate::frames::{
    Frame, OUR_EPOCH, PEER, PEER_EPOCH, PLAIN_HOST, STRANGER, US, hello, probe, reply,
};
use crate::outcome::Hook::{self, Ingress, Xdp};
use crate::outcome::{Verdict, dropped, effect};
use crate::rig::{Rig, SECOND_NS, START_NS, VLAN, with_rig};
use crate::wires::Place::Wire;

const KEYS: [Key; 3] = [
    Key { words: [1, 2] },
    Key { words: [3, 4] },
    Key { words: [5, 6] },
];

fn at_both_hooks(test: impl Fn(&mut Rig, Hook) + Sync) {
    with_rig(|rig| {
        for hook in [Ingress(0), Xdp(0)] {
            rig.reset();
            test(rig, hook);
        }
    });
}

fn changed(mut frame: Control, change: impl FnOnce(&mut Control)) -> Control {
    change(&mut frame);
    frame
}

fn signed(frame: Control, key: usize) -> Frame {
    changed(frame, |frame| frame.tag = frame.sign(&KEYS[key])).into()
}

/// Checks all of the answer to a probe that does not depend on the path or the key.
#[track_caller]
fn answer(rig: &mut Rig, hook: Hook, probe: &Frame) -> Control {
    rig.moved();
    let answer = rig.run(hook, probe).redirected().control();
    assert!(rig.moved().starts_with("probes_answered"));
    let wanted = Control {
        kind: kind::REPLY,
        epoch: OUR_EPOCH,
        received_us: (START_NS / 1000) as u32 | 1,
        generation: answer.generation,
        probe_epoch: probe.control().epoch,
        flags: probe.control().flags | answer.flags & flag::COUNTED,
        rx_segments: answer.rx_segments,
        tag: answer.tag,
        ..probe.control()
    };
    let wanted = Frame::from(wanted).to(probe.source());
    assert_eq!(Frame::from(answer), wanted.sent_by(probe.destination()));
    answer
}

#[test]
fn a_probe_is_answered_with_the_count_of_its_path_if_that_is_known() {
    at_both_hooks(|rig, hook| {
        let frame = Frame::from(changed(probe(0, 5), |probe| probe.tx_segments = 80));
        // The count starts from the sender's, whatever it has sent before.
        assert_eq!(answer(rig, hook, &frame).rx_segments, 80);
        rig.change_state(|state| state.paths[0].rx_segments = 77);
        let known = answer(rig, hook, &frame);
        assert_eq!(
            (known.flags, known.rx_segments, known.tag),
            (flag::COUNTED, 77, 0)
        );
        for source in [STRANGER.with_rail(0), PEER.with_rail(5)] {
            let unknown = answer(rig, hook, &frame.sent_by(source));
            assert_eq!((unknown.flags, unknown.rx_segments), (0, 0));
        }
    });
}

#[test]
fn a_full_size_probe_gets_a_small_answer_on_its_own_rail_and_vlan() {
    with_rig(|rig| {
        let padded = changed(probe(1, 5), |probe| {
            (probe.flags, probe.size, probe.vlan) = (flag::FROM_DAEMON, 9000, VLAN);
        });
        let seen = rig.arrive(1, &Frame::from(padded).resized(9014).tagged(VLAN));
        let [(Wire(1), answer)] = &seen.0[..] else {
            panic!("{seen:?}")
        };
        let head = Frame::from(reply(1, 5)).to(PEER).sent_by(US).on(1);
        assert_eq!(answer.resized(20), head.tagged(VLAN).resized(20));
        assert_eq!(answer.0.len(), Control::SIZE + 4);
    });
}

#[test]
fn frames_for_the_daemon_pass_with_their_time_of_arrival() {
    with_rig(|rig| {
        for frame in [
            hello(0),
            changed(reply(0, 5), |reply| reply.flags = flag::FROM_DAEMON),
            changed(probe(0, 5), |frame| frame.kind = kind::BEACON),
            changed(probe(0, 5), |of_a_later_release| {
                of_a_later_release.kind = 99;
            }),
        ] {
            let frame = Frame::from(frame).resized(200);
            assert_eq!(rig.run(Xdp(0), &frame), Verdict::Pass(frame.clone()));
            let Verdict::Pass(passed) = rig.run(Ingress(0), &frame) else {
                panic!("{frame:?} did not pass")
            };
            assert_eq!(passed.control().arrived_ns, START_NS);
            assert_eq!(passed.with(offset_of!(Control, arrived_ns), &[0; 8]), frame);
        }
    });
}

#[test]
fn a_bad_control_frame_is_dropped_and_counted_by_its_fault() {
    at_both_hooks(|rig, hook| {
        let good = Frame::from(probe(0, 5));
        let bad = |change: fn(&mut Control)| Frame::from(changed(probe(0, 5), change));
        let reply = |sent_ns| Frame::from(reply(0, sent_ns));
        let rows = [
            dropped("a byte short", good.resized(Control::SIZE - 1), "truncated"),
            dropped("version 2", bad(|it| it.version = 2), "unknown_version"),
            dropped("from no rail", good.sent_by(PLAIN_HOST), "malformed"),
            dropped("a probe to all", good.to(wire::ALL_NODES), "malformed"),
            dropped("a cluster", bad(|it| it.cluster += 1), "other_cluster"),
            dropped("flooded", probe(1, 5).into(), "wrong_rail"),
            dropped("no such lane", bad(|it| it.vlan = 7), "wrong_vlan"),
            dropped("signed", signed(probe(0, 5), 0), "unauthenticated"),
            dropped(
                "stale",
                reply(START_NS.wrapping_sub(11 * SECOND_NS)),
                "replayed",
            ),
            dropped(
                "from the future",
                reply(START_NS + 99 * SECOND_NS),
                "replayed",
            ),
        ];
        rig.check(hook, rows);
    });
}

#[test]
fn a_control_frame_that_has_changed_vlans_is_dropped() {
    with_rig(|rig| {
        let tagged = Frame::from(changed(probe(0, 5), |probe| probe.vlan = VLAN));
        for frame in [tagged, Frame::from(probe(0, 5)).tagged(VLAN)] {
            assert_eq!(rig.arrive(0, &frame), effect([], "wrong_vlan"));
        }
    });
}

#[test]
fn either_key_is_accepted_and_signs_the_answer() {
    at_both_hooks(|rig, hook| {
        rig.set_keys(&KEYS[..2]);
        for (key, nonce) in [(0, 5), (1, 6)] {
            let answer = answer(rig, hook, &signed(probe(0, nonce), key));
            assert_eq!(answer.tag, answer.sign(&KEYS[key]));
        }
        rig.set_keys(&KEYS[..1]);
        let retired = signed(probe(0, 7), 1);
        rig.check(hook, [dropped("retired", retired, "unauthenticated")]);
    });
}

#[test]
fn with_a_key_nothing_forged_or_moved_is_accepted() {
    at_both_hooks(|rig, hook| {
        rig.set_keys(&KEYS[..2]);
        let now = START_NS;
        let ours = Frame::from(probe(0, now)).to(PEER).sent_by(US).on(0);
        let reflected = signed(ours.control(), 0).to(US).sent_by(PEER).on(0);
        let as_reply = |frame: Frame| frame.with(offset_of!(Control, kind), &[kind::REPLY]);
        let forged = [
            ("an unsigned probe", probe(0, now).into()),
            ("an unsigned reply", reply(0, now).into()),
            ("an unsigned hello", hello(0).into()),
            ("another key", signed(reply(0, now), 2)),
            ("another path's reply", signed(reply(1, now), 0).on(0)),
            ("a probe as a reply", as_reply(signed(probe(0, now), 0))),
            ("our probe sent back", reflected.clone()),
            ("our probe as its reply", as_reply(reflected)),
        ];
        let row = |(name, frame)| dropped(name, frame, "unauthenticated");
        rig.check(hook, forged.map(row));

        let good = signed(reply(0, now), 0);
        for byte in 0..offset_of!(Control, arrived_ns) {
            rig.run(hook, &good.with(byte, &[good.0[byte] ^ 1]));
        }
        assert!(rig.path_states(2).iter().all(|path| path.answers == 0));
        rig.run(hook, &signed(reply(0, START_NS), 0));
        assert_eq!(rig.path_states(1)[0].answers, 1);
    });
}

#[test]
fn with_a_key_a_probe_or_a_reply_counts_once() {
    at_both_hooks(|rig, hook| {
        rig.set_keys(&KEYS[..1]);
        let now = START_NS - 1;
        answer(rig, hook, &signed(probe(0, 50), 0));
        rig.run(hook, &signed(reply(0, now), 0));
        let replays = [
            ("the probe", probe(0, 50)),
            ("an earlier probe", probe(0, 49)),
            ("the reply", reply(0, now)),
            ("an earlier reply", reply(0, now - 5_000_000)),
            (
                "a reply from before our reboot",
                changed(reply(0, now + 1), |old| old.probe_epoch = !OUR_EPOCH),
            ),
        ];
        let row = |(name, frame)| dropped(name, signed(frame, 0), "replayed");
        rig.check(hook, replays.map(row));
        assert_eq!(rig.path_states(1)[0].answers, 1);

        // The peer's daemon and its other paths have nonces of their own.
        let daemons = signed(changed(probe(0, 9), |it| it.flags = flag::FROM_DAEMON), 0);
        answer(rig, Ingress(0), &daemons);
        rig.check(Ingress(0), [dropped("the daemon's", daemons, "replayed")]);
        answer(rig, Ingress(1), &signed(probe(1, 50), 0));
        // One of a train may have been overtaken.
        let late = changed(probe(0, 8), |it| {
            (it.flags, it.size) = (flag::FROM_DAEMON, 82);
        });
        answer(rig, Ingress(0), &signed(late, 0));
    });
}

#[test]
fn a_probe_from_before_the_peer_rebooted_does_not_lock_out_its_new_ones() {
    at_both_hooks(|rig, hook| {
        rig.set_keys(&KEYS[..1]);
        answer(rig, hook, &signed(probe(0, 50), 0));
        let recorded = changed(probe(0, 999 * SECOND_NS), |old| old.epoch = !PEER_EPOCH);
        rig.run(hook, &signed(recorded, 0));
        answer(rig, hook, &signed(probe(0, 51), 0));
    });
}
