//! What is particular to XDP: tags in the bytes, and frames in several buffers.

use braid_maps::wire::{Control, flag, kind};

use crate::frames::{Frame, PEER, PEER_EPOCH, US, V4, V6, probe};
use crate::outcome::Hook::{Ingress, Xdp};
use crate::outcome::{dropped, untouched};
use crate::rig::{VLAN, with_rig};

#[test]
fn data_is_left_to_tc() {
    with_rig(|rig| {
        let frame = V6.incoming().tcp([1, 2], 1400).on(0);
        let rows = [
            untouched("untagged", frame.clone()),
            untouched("tagged", frame.tagged(VLAN)),
            untouched("802.1ad", frame.service_tagged(VLAN)),
            untouched("jumbo", V4.incoming().tcp([1, 2], 8960).on(0)),
        ];
        rig.check(Xdp(0), rows);
    });
}

#[test]
fn the_answer_is_tagged_whether_or_not_the_nic_strips_tags() {
    with_rig(|rig| {
        let stripped = Frame::from(Control {
            vlan: VLAN,
            ..probe(0, 5)
        });
        let answer = Frame::from(Control {
            kind: kind::REPLY,
            ..stripped.control()
        });
        let answer = answer.to(PEER).sent_by(US).on(0).tagged(VLAN);
        for frame in [
            stripped.clone(),
            stripped.tagged(VLAN),
            stripped.tagged(VLAN | 0xe000),
            stripped.resized(132),
            stripped.resized(9014).tagged(VLAN),
        ] {
            let sent = rig.run(Xdp(0), &frame).redirected();
            // As far as the echoed nonce.
            assert_eq!(sent.resized(36), answer.resized(36), "{frame:?}");
            assert_eq!(
                (sent.0.len(), &*rig.moved()),
                (Control::SIZE + 4, "probes_answered_in_xdp")
            );
        }
        let moved = stripped.tagged(VLAN + 1);
        rig.check(Xdp(0), [dropped("moved", moved, "wrong_vlan")]);
    });
}

#[test]
fn probes_that_xdp_should_not_answer_are_left_to_tc() {
    with_rig(|rig| {
        let daemons = Control {
            flags: flag::FROM_DAEMON,
            ..probe(0, 5)
        };
        let full_size = Frame::from(daemons).resized(9014);
        rig.check(Xdp(0), [untouched("the daemon's", full_size)]);
        rig.check(Xdp(9), [untouched("on no rail", probe(0, 5).into())]);
        rig.configure(|settings| settings.rails[0].flags = 0);
        rig.check(Xdp(0), [untouched("cannot send", probe(0, 5).into())]);
    });
}

#[test]
fn a_trailer_is_found_in_the_last_buffer_of_a_jumbo_frame() {
    with_rig(|rig| {
        let copy = |size, sequence| {
            let frame = V4.incoming().udp([1, 2], size);
            frame.protected(PEER_EPOCH, sequence).on(0)
        };
        rig.run(Ingress(0), &copy(100, 1));
        let rows = [
            dropped("seen", copy(8900, 1).tagged(VLAN), "duplicate_copy"),
            untouched("unseen", copy(8900, 2).tagged(VLAN)),
        ];
        rig.check(Xdp(0), rows);
    });
}
