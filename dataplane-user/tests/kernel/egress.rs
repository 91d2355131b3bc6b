//! Packets for a peer: how they are rewritten, and whether they are striped.

use std::collections::BTreeSet;

use braid_maps::{Mode, Rule};

use crate::frames::{Frame, PEER, US, V4, V6, arp};
use crate::outcome::Hook::Egress;
use crate::outcome::Verdict::Redirect;
use crate::outcome::{dropped, effect};
use crate::rig::{Rig, VLAN, path, rule, with_rig};
use crate::wires::Place::Wire;

const PORTS: [u16; 2] = [40_000, 5000];

/// It takes many packets, since stripes first make up for what other traffic has sent.
fn is_striped(rig: &mut Rig, frame: &Frame) -> bool {
    let first = rig.rail_for(frame);
    (0..100).any(|_| rig.rail_for(frame) != first)
}

#[test]
fn only_the_macs_of_a_packet_for_a_peer_change() {
    with_rig(|rig| {
        rig.set_paths(&[path(1, 0)]);
        let frames = [
            ("TCP", V4.tcp(PORTS, 1400)),
            ("TCP in IPv6", V6.tcp(PORTS, 1400)),
            ("UDP", V4.udp(PORTS, 1)),
            ("UDP in IPv6", V6.udp(PORTS, 1)),
            ("IPv4 options", V4.tcp(PORTS, 100).with_options()),
            ("an extension header", V6.tcp(PORTS, 100).with_options()),
            ("a fragment", V4.udp(PORTS, 100).fragment(1, 9)),
            ("an IPv6 fragment", V6.udp(PORTS, 100).fragment(1, 9)),
            ("unicast ARP", arp(US, [10, 9, 0, 2]).to(PEER)),
            ("another ethertype", Frame::new(PEER, US, 0x88b5, &[7; 50])),
        ];
        let row = |(name, frame): (_, Frame)| (name, frame.clone(), Redirect(frame.on(1)), "tx1");
        rig.check(Egress, frames.map(row));
    });
}

#[test]
fn a_packet_leaves_on_its_paths_rail_with_its_tag_and_for_its_peer_rail() {
    with_rig(|rig| {
        let frame = V4.tcp(PORTS, 8900);
        let mut crossed = path(1, 4094);
        crossed.id.peer_rail = 7;
        rig.set_paths(&[crossed]);
        let sent = frame.on(1).to(PEER.with_rail(7)).tagged(4094);
        assert_eq!(rig.transmit(&frame), effect([(Wire(1), sent)], "tx1"));
        rig.set_paths(&[path(0, 0)]);
        let sent = frame.on(0);
        assert_eq!(rig.transmit(&frame), effect([(Wire(0), sent)], "tx0"));
    });
}

#[test]
fn a_packet_that_cannot_be_sent_is_counted() {
    with_rig(|rig| {
        let frame = V4.udp(PORTS, 100);
        let rows = [
            dropped("a VLAN of the paths", frame.tagged(VLAN), "already_tagged"),
            dropped(
                "LLDP",
                frame.to(braid_maps::Mac::new([1, 0x80, 0xc2, 0, 0, 14])),
                "link_local",
            ),
        ];
        rig.check(Egress, rows);
        rig.set_paths(&[]);
        rig.check(Egress, [dropped("no paths", frame.clone(), "no_path")]);
        rig.set_paths(&[path(5, 0)]);
        rig.check(Egress, [dropped("no such rail", frame, "no_path")]);
    });
}

#[test]
fn a_burst_is_counted_in_bytes_and_in_segments() {
    with_rig(|rig| {
        rig.set_paths(&[path(0, 0)]);
        let frame = V4.tcp(PORTS, 2500);
        // A hypervisor gives the size of the segments, but not their number.
        for burst in [[3, 1000], [0, 1000], [0, 0]] {
            rig.run_burst(Egress, &frame, burst);
        }
        let state = rig.path_states(1)[0];
        assert_eq!((state.tx_bytes, state.tx_segments), (3 * 2554, 7));
    });
}

#[test]
fn without_rules_only_tcp_streams_are_striped() {
    with_rig(|rig| {
        for (name, frame, striped) in [
            ("TCP", V4.tcp(PORTS, 1400), true),
            ("TCP in IPv6", V6.tcp(PORTS, 1400), true),
            ("IPv4 options", V4.tcp(PORTS, 1400).with_options(), true),
            ("extension", V6.tcp(PORTS, 1400).with_options(), false),
            ("a request", V4.tcp(PORTS, 16), false),
            ("an ACK", V6.tcp(PORTS, 0), false),
            ("a TCP fragment", V4.tcp(PORTS, 1400).fragment(1, 0), false),
            ("UDP", V4.udp(PORTS, 1400), false),
            ("UDP in IPv6", V6.udp(PORTS, 1400), false),
            ("not IP", Frame::new(PEER, US, 0x88b5, &[7; 1400]), false),
        ] {
            assert_eq!(is_striped(rig, &frame), striped, "{name}");
        }
    });
}

#[test]
fn fragments_stay_on_the_path_of_their_flow() {
    with_rig(|rig| {
        for ip in [V4, V6] {
            let mut used = BTreeSet::new();
            for id in 1..=32 {
                let whole = ip.udp([id.into(), 5000], 1000);
                let rail = rig.rail_for(&whole);
                // What stands in the place of the ports is data.
                let later = ip.udp([7, 7], 1000).fragment(id, 20);
                let rails = [&whole.fragment(id, 0), &later, &later].map(|it| rig.rail_for(it));
                assert_eq!(rails, [rail; 3], "{whole:?}");
                used.insert(rail);
            }
            assert_eq!(used.len(), 2, "{ip:?}");
        }
    });
}

#[test]
fn a_rule_matches_by_protocol_ports_dscp_and_size() {
    with_rig(|rig| {
        let any = rule(Mode::Stripe);
        let udp = Rule {
            protocol: 17,
            ..any
        };
        let sctp = Rule {
            protocol: 132,
            ..any
        };
        let ports = Rule {
            first_port: 5000,
            last_port: 5009,
            ..any
        };
        let dscp = Rule { dscp: 46, ..any };
        let small = Rule {
            max_size: 1000,
            ..any
        };
        for (ip, headers) in [(V4, 28), (V6, 48)] {
            let frame = ip.udp(PORTS, 900);
            for (name, rule, frame, matches) in [
                ("the protocol", udp, frame.clone(), true),
                ("another protocol", sctp, frame.clone(), false),
                ("the first port", ports, ip.udp([1, 5000], 900), true),
                ("the last port", ports, ip.udp([1, 5009], 900), true),
                ("the source port", ports, ip.udp([5005, 1], 900), true),
                ("ports around", ports, ip.udp([4999, 5010], 900), false),
                ("a first fragment", ports, frame.fragment(1, 0), true),
                (
                    "its sequel",
                    ports,
                    ip.udp([1, 1], 900).fragment(1, 9),
                    true,
                ),
                ("another's sequel", ports, frame.fragment(2, 9), false),
                ("the DSCP", dscp, frame.with_dscp(46), true),
                ("another DSCP", dscp, frame.with_dscp(47), false),
                ("the size", small, ip.udp(PORTS, 1000 - headers), true),
                ("a byte more", small, ip.udp(PORTS, 1001 - headers), false),
                ("not IP", any, frame.with(12, &[0x88, 0xb5]), false),
            ] {
                rig.set_rules(&[rule]);
                assert_eq!(is_striped(rig, &frame), matches, "{name}, {ip:?}");
            }
        }
        rig.set_rules(&[ports]);
        assert!(is_striped(rig, &V4.udp(PORTS, 900).with_options()));
    });
}

#[test]
fn the_first_rule_that_matches_wins_even_if_it_is_the_last_of_32() {
    with_rig(|rig| {
        let frame = V4.tcp(PORTS, 1400);
        rig.set_rules(&[rule(Mode::Flow), rule(Mode::Stripe)]);
        assert!(!is_striped(rig, &frame));
        rig.set_rules(&[rule(Mode::Stripe), rule(Mode::Flow)]);
        assert!(is_striped(rig, &frame));

        let mut rules = [rule(Mode::Flow); 32];
        rules[..31].iter_mut().for_each(|rule| rule.protocol = 17);
        rig.set_rules(&rules);
        assert!(!is_striped(rig, &frame));
        rig.set_rules(&rules[..31]);
        assert!(is_striped(rig, &frame));
    });
}
