//! Broadcasts, plain hosts and bridged guests.

use std::time::Duration;

use braid_maps::{Lane, Mac, Rail};

use crate::frames::{
    Frame, GUEST, NETWORK, OUR_ADDRESS, PEER, PLAIN_HOST, STRANGER, US, V4, V6, arp,
};
use crate::outcome::Hook::{Egress, Ingress};
use crate::outcome::Verdict::Redirect;
use crate::outcome::{Effect, dropped, effect, untouched};
use crate::rig::{RAIL_ADDRESS, SUBNET_BROADCAST, VLAN, with_rig};
use crate::wires::Place::{Interface, Nic, OtherHost, Wire};

const ELSEWHERE: [u8; 4] = [192, 168, 0, 1];

fn broadcast(from: Mac, address: [u8; 4], port: u16) -> Frame {
    let frame = V4.incoming().udp([67, port], 100).sent_by(from);
    frame.to(Mac::BROADCAST).with(NETWORK + 16, &address)
}

fn flooded(frame: &Frame) -> Effect {
    let copies = [0, 1].map(|rail| (Wire(rail), frame.clone()));
    effect(copies, "tx0 tx1")
}

#[test]
fn broadcasts_and_frames_for_unknown_hosts_go_to_every_flood_lane() {
    with_rig(|rig| {
        let unicast = V4.udp([1, 2], 100);
        for frame in [
            arp(US, ELSEWHERE),
            unicast.to(PLAIN_HOST),
            unicast.to(STRANGER),
        ] {
            assert_eq!(rig.transmit(&frame), flooded(&frame));
        }
        rig.configure(|settings| settings.flood[0].vlan = VLAN);
        let frame = arp(US, ELSEWHERE);
        let copies = [(Wire(0), frame.tagged(VLAN)), (Wire(1), frame.clone())];
        assert_eq!(rig.transmit(&frame), effect(copies, "tx0 tx1"));

        rig.configure(|settings| settings.flood_count = 0);
        rig.check(Egress, [dropped("no lanes", frame, "no_path")]);
    });
}

#[test]
fn a_rail_that_has_gone_does_not_keep_a_broadcast_from_the_others() {
    with_rig(|rig| {
        rig.configure(|settings| settings.rails[0].ifindex = 0);
        let frame = arp(US, ELSEWHERE);
        assert_eq!(rig.transmit(&frame), effect([(Wire(1), frame)], "tx1"));
    });
}

#[test]
fn a_plain_host_is_answered_on_the_lane_that_speaks_where_it_was_heard() {
    with_rig(|rig| {
        let request = V4.incoming().udp([1, 2], 100).sent_by(PLAIN_HOST);
        let delivered = effect([(Interface, request.clone())], "rx1");
        assert_eq!(rig.arrive(1, &request.tagged(VLAN)), delivered);
        let answer = V4.udp([2, 1], 100).to(PLAIN_HOST);
        let sent_on = |rail| effect([(Wire(rail), answer.tagged(VLAN))], &format!("tx{rail}"));
        assert_eq!(rig.transmit(&answer), sent_on(1));

        let mut lanes = rig.datapath.maps.lanes();
        let [speaker, heard] = [0, 1].map(|rail| Lane { rail, vlan: VLAN });
        lanes.insert(heard, speaker);
        rig.datapath.maps.set_lanes(&lanes).unwrap();
        assert_eq!(rig.transmit(&answer), sent_on(0));
    });
}

#[test]
fn a_guest_keeps_its_mac_and_receives_once_it_has_spoken() {
    with_rig(|rig| {
        let incoming = V4.incoming().udp([1, 2], 100).to(GUEST);
        rig.check(Ingress(0), [untouched("unknown", incoming.clone())]);
        let outgoing = V4.udp([2, 1], 100).sent_by(GUEST);
        assert_eq!(rig.transmit(&outgoing), flooded(&outgoing));
        let row = ("known", incoming.clone(), Redirect(incoming), "rx0");
        rig.check(Ingress(0), [row]);
    });
}

#[test]
fn a_broadcast_reaches_the_nic_too_only_if_it_may_be_meant_for_it() {
    with_rig(|rig| {
        let all_hosts = Mac::new([0x33, 0x33, 0, 0, 0, 1]);
        let multicast = V6.incoming().udp([1, 2], 100).to(all_hosts);
        for (name, frame, nic_has_address, reaches_nic) in [
            ("ARP for us", arp(PLAIN_HOST, OUR_ADDRESS), true, false),
            ("ARP for another", arp(PLAIN_HOST, ELSEWHERE), false, true),
            ("a peer's multicast", multicast.clone(), true, false),
            (
                "a host's multicast",
                multicast.sent_by(PLAIN_HOST),
                false,
                true,
            ),
            (
                "a peer's broadcast",
                broadcast(PEER, [255; 4], 9),
                true,
                false,
            ),
            (
                "our subnet",
                broadcast(PLAIN_HOST, SUBNET_BROADCAST, 9),
                true,
                false,
            ),
            (
                "no address",
                broadcast(PLAIN_HOST, [255; 4], 9),
                false,
                false,
            ),
            ("an address", broadcast(PLAIN_HOST, [255; 4], 9), true, true),
            ("DHCP", broadcast(PLAIN_HOST, [255; 4], 68), false, true),
        ] {
            let flags = u8::from(nic_has_address) * Rail::HAS_ADDRESS;
            rig.configure(|settings| settings.rails[0].flags = flags);
            let mut wanted = effect([(Interface, frame.clone())], "rx0");
            if reaches_nic {
                wanted.0.insert(0, (Nic(0), frame.clone()));
            }
            assert_eq!(rig.arrive(0, &frame.tagged(VLAN)), wanted, "{name}");
        }
    });
}

#[test]
fn one_lane_delivers_a_sources_broadcasts_until_it_falls_silent() {
    with_rig(|rig| {
        let frame = arp(PLAIN_HOST, OUR_ADDRESS);
        let delivered = |counter| ("elected", frame.clone(), Redirect(frame.clone()), counter);
        rig.check(Ingress(1), [delivered("rx1"), delivered("rx1")]);
        rig.pass(Duration::from_millis(100));
        let rows = [
            dropped("a copy", frame.clone(), "duplicate_broadcast"),
            untouched("a copy for the NIC", arp(PLAIN_HOST, ELSEWHERE)),
        ];
        rig.check(Ingress(0), rows);
        rig.pass(Duration::from_millis(1));
        rig.check(Ingress(0), [delivered("rx0")]);
    });
}

#[test]
fn our_own_and_our_guests_broadcasts_do_not_come_back() {
    with_rig(|rig| {
        let guests = arp(GUEST, OUR_ADDRESS);
        rig.run(Egress, &guests);
        let rows = [
            dropped("ours", arp(US, ELSEWHERE), "own_broadcast"),
            dropped("a guest's", guests, "duplicate_broadcast"),
        ];
        rig.check(Ingress(1), rows);
    });
}

#[test]
fn a_question_for_a_rails_address_reaches_that_rail_alone() {
    with_rig(|rig| {
        let frame = arp(PLAIN_HOST, RAIL_ADDRESS);
        assert_eq!(rig.arrive(1, &frame), effect([(Nic(1), frame.clone())], ""));
        assert_eq!(rig.arrive(0, &frame), effect([], "duplicate_broadcast"));
    });
}

#[test]
fn a_bridge_gets_one_copy_of_a_frame_for_a_guest_that_has_yet_to_speak() {
    with_rig(|rig| {
        rig.configure(|settings| settings.wants = braid_maps::Settings::ANY_MAC);
        let mut lanes = rig.datapath.maps.lanes();
        lanes.insert(Lane::new(1, None), Lane::new(0, None));
        rig.datapath.maps.set_lanes(&lanes).unwrap();
        let frame = V4.incoming().udp([1, 2], 100).sent_by(PLAIN_HOST).to(GUEST);
        let places = |seen: Effect| Vec::from_iter(seen.0.into_iter().map(|(place, _)| place));
        assert_eq!(places(rig.arrive(0, &frame)), [Nic(0), OtherHost]);
        assert_eq!(places(rig.arrive(1, &frame)), [Nic(1)]);
    });
}

#[test]
fn without_a_daemon_arp_also_asks_on_every_rail_from_that_rails_mac() {
    with_rig(|rig| {
        rig.configure(|settings| (settings.lease_ns, settings.flood_count) = (0, 1));
        let frame = arp(US, ELSEWHERE);
        let from = |rail| (Wire(rail), frame.sent_by(US.with_rail(rail)));
        let copies = [from(0), (Wire(0), frame.clone()), from(1)];
        assert_eq!(rig.transmit(&frame), effect(copies, "tx0 tx1"));
        rig.check(Ingress(0), [dropped("back", from(1).1, "own_broadcast")]);
    });
}
