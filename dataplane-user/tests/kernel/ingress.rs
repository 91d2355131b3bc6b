//! Frames that come in on a rail: a peer's are restored, and those that are not Braid's pass.

use crate::frames::{Frame, PEER, PLAIN_HOST, STRANGER, US, V4, V6, arp};
use crate::outcome::Hook::{Ingress, Xdp};
use crate::outcome::Verdict::Redirect;
use crate::outcome::{dropped, effect, untouched};
use crate::rig::{VLAN, path, with_rig};
use crate::wires::NIC;
use crate::wires::Place::{self, Interface, Nic, OtherHost};

const PORTS: [u16; 2] = [40_000, 5000];

#[test]
fn a_peers_frame_gets_its_macs_back() {
    with_rig(|rig| {
        let (v4, v6) = (V4.incoming(), V6.incoming());
        let frames = [
            ("TCP", v4.tcp(PORTS, 1400)),
            ("TCP in IPv6", v6.tcp(PORTS, 1400)),
            ("padded UDP", v4.udp(PORTS, 0).resized(60)),
            ("IPv4 options", v4.tcp(PORTS, 100).with_options()),
            ("an extension header", v6.udp(PORTS, 100).with_options()),
            ("a fragment", v6.udp(PORTS, 100).fragment(1, 9)),
            ("unicast ARP", arp(PEER, [10, 9, 0, 1]).to(US)),
            ("a node yet unknown", v4.udp(PORTS, 8).sent_by(STRANGER)),
        ];
        let row = |(name, frame): (_, Frame)| (name, frame.on(1), Redirect(frame), "rx1");
        rig.check(Ingress(1), frames.map(row));
        let received = rig.path_states(2).into_iter().map(|path| path.rx_segments);
        assert_eq!(Vec::from_iter(received), [0, 7]);
    });
}

#[test]
fn a_tagged_frame_reaches_the_interface_untagged_and_counts_for_its_path() {
    with_rig(|rig| {
        rig.set_paths(&[path(0, 0), path(0, VLAN)]);
        let frame = V4.incoming().tcp(PORTS, 8900);
        const PRIORITY: u16 = 0xa000;
        for tag in [VLAN, VLAN | PRIORITY, PRIORITY] {
            let delivered = effect([(Interface, frame.clone())], "rx0");
            assert_eq!(rig.arrive(0, &frame.on(0).tagged(tag)), delivered, "{tag}");
        }
        let received = rig.path_states(2).into_iter().map(|path| path.rx_segments);
        assert_eq!(Vec::from_iter(received), [1, 2]);
    });
}

#[test]
fn a_gro_packet_counts_as_its_segments() {
    with_rig(|rig| {
        let burst = V6.incoming().tcp(PORTS, 3000).on(0);
        rig.run_burst(Ingress(0), &burst, [3, 1000]);
        assert_eq!(rig.path_states(1)[0].rx_segments, 3);
    });
}

#[test]
fn a_frame_that_a_switch_floods_to_the_wrong_rail_is_dropped() {
    with_rig(|rig| {
        let frame = V4.incoming().udp(PORTS, 8).on(0);
        rig.check(Ingress(1), [dropped("flooded", frame, "wrong_rail")]);
    });
}

#[test]
fn frames_that_are_not_ours_pass_untouched() {
    with_rig(|rig| {
        let frame = V4.incoming().tcp(PORTS, 100);
        let plain = frame.sent_by(PLAIN_HOST);
        let link_local = |last| braid_maps::Mac::new([1, 0x80, 0xc2, 0, 0, last]);
        let rows = [
            untouched("for the NIC", plain.to(NIC)),
            untouched("for another host", plain.to(PLAIN_HOST)),
            untouched("for another node", frame.to(STRANGER).on(0)),
            untouched("from no rail", plain.to(US.with_rail(0))),
            untouched(
                "LACP",
                Frame::new(link_local(2), PLAIN_HOST, 0x8809, &[1; 110]),
            ),
            untouched(
                "LLDP",
                Frame::new(link_local(14), PLAIN_HOST, 0x88cc, &[1; 50]),
            ),
            untouched(
                "our ethertype",
                Frame::new(NIC, PLAIN_HOST, 0x88b6, &[1; 80]),
            ),
        ];
        rig.check(Ingress(0), rows.clone());
        rig.check(Xdp(0), rows);
        rig.check(Ingress(9), [untouched("on no rail", frame.on(0))]);
    });
}

#[test]
fn frames_of_other_vlans_are_left_to_the_nic_unless_a_device_on_the_interface_may_want_them() {
    with_rig(|rig| {
        let frame = V4.incoming().udp(PORTS, 100);
        let (plain, question) = (frame.sent_by(PLAIN_HOST), arp(PLAIN_HOST, [10, 20, 0, 1]));
        // The stack takes the tag off, and the frame for another host's, once it has found no VLAN
        // device for it.
        let places: [(_, &[Place]); _] = [
            (frame.on(0), &[Nic(0)]),
            (plain.to(PLAIN_HOST), &[Nic(0)]),
            (plain, &[OtherHost]),
            (question, &[Nic(0), OtherHost]),
        ];
        for (frame, _) in &places {
            let passed = effect([(Nic(0), frame.clone())], "");
            assert_eq!(rig.arrive(0, &frame.tagged(VLAN + 1)), passed);
        }
        rig.configure(|settings| settings.wants = braid_maps::Settings::ANY_VLAN);
        for (frame, places) in places {
            for tagged in [frame.tagged(VLAN + 1), frame.service_tagged(VLAN)] {
                let wanted = Vec::from_iter(places.iter().map(|&place| (place, frame.clone())));
                assert_eq!(rig.arrive(0, &tagged).0, wanted, "{tagged:?}");
            }
        }
    });
}
