//! Packets in VXLAN and Geneve.

use braid_maps::{Mode, Rule};

use crate::frames::{Frame, Ip, NETWORK, V4, V6};
use crate::rig::{Rig, rule, with_rig};

const VXLAN: [u8; 8] = [8, 0, 0, 0, 0, 0, 42, 0];
/// With one option of a word.
const GENEVE: [u8; 16] = [2, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 1, 9, 9, 9, 9];

pub fn in_vxlan(ip: Ip, inner: &Frame) -> Frame {
    ip.datagram([50_000, 4789], &[&VXLAN, &inner.0[..]].concat())
}

fn is_striped(rig: &mut Rig, frame: &Frame) -> bool {
    let rails = [(); 4].map(|()| rig.rail_for(frame));
    rails.contains(&0) && rails.contains(&1)
}

#[test]
fn tcp_in_a_known_tunnel_is_striped_and_all_else_goes_by_flow() {
    with_rig(|rig| {
        for (outer, inner) in [(V4, V4), (V4, V6), (V6, V4)] {
            let (tcp, udp) = (inner.tcp([1, 2], 1300).0, inner.udp([1, 2], 1300).0);
            let bare = [&[0, 0], &tcp[12..NETWORK], &[0, 0, 42, 0]].concat();
            for (name, port, header, packet, stripes) in [
                ("VXLAN", 4789, &VXLAN[..], &tcp[..], true),
                ("Linux's VXLAN", 8472, &VXLAN, &tcp, true),
                ("Geneve", 6081, &GENEVE, &tcp, true),
                (
                    "Geneve without Ethernet",
                    6081,
                    &bare,
                    &tcp[NETWORK..],
                    true,
                ),
                ("UDP inside", 4789, &VXLAN, &udp, false),
                ("another port", 4790, &VXLAN, &tcp, false),
                ("no VXLAN header", 4789, &[0; 8], &tcp, false),
                ("cut short", 4789, &VXLAN, &tcp[..40], false),
            ] {
                let frame = outer.datagram([50_000, port], &[header, packet].concat());
                assert_eq!(is_striped(rig, &frame), stripes, "{name}");
            }
        }
    });
}

#[test]
fn a_rule_for_the_tunnel_comes_before_any_for_the_packet_in_it() {
    with_rig(|rig| {
        let on_port = |port, mode| Rule {
            first_port: port,
            last_port: port,
            ..rule(mode)
        };
        let frame = in_vxlan(V4, &V4.udp([1, 5405], 1300));
        rig.set_rules(&[on_port(5405, Mode::Stripe)]);
        assert!(is_striped(rig, &frame));
        rig.set_rules(&[on_port(5405, Mode::Stripe), on_port(4789, Mode::Flow)]);
        assert!(!is_striped(rig, &frame));
    });
}
