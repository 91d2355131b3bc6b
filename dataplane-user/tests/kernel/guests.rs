//! Frames between MACs behind two nodes: what the daemon is told, and both ends of a channel.

use std::time::Duration;

use braid::health::GuestTables;
use braid_maps::{Channel, Inlet, Mac, Mode, NodeId, Pair, Sighting, Tag};

use crate::frames::{Frame, GUEST, OUR_ADDRESS, OUR_EPOCH, PEER, PEER_EPOCH, US, V4, arp};
use crate::outcome::Hook::{Egress, Ingress};
use crate::outcome::Verdict::Redirect;
use crate::outcome::{dropped, effect, untouched};
use crate::probes::make_due;
use crate::rig::{Rig, VLAN, path, rule, with_rig};
use crate::wires::Place::Wire;

/// A guest of the peer's.
const FAR: Mac = Mac::new([2, 0, 0, 0, 0, 0x70]);
const OWN_VLAN: u16 = 20;

fn pair(vlan: u16) -> Pair {
    Pair {
        destination: FAR,
        source: GUEST,
        tag: Tag::of(vlan),
    }
}

/// Opens the channels of number 7 both ways.
fn open(rig: &mut Rig, vlan: u16) {
    let channel = Channel::new(NodeId::of(PEER), 7);
    let inlet = Inlet {
        channel,
        pair: pair(vlan).reversed(),
    };
    let tables = GuestTables {
        channels: [(pair(vlan), Some(channel))].into(),
        inlets: [(channel.alias(), Some(inlet))].into(),
        ..GuestTables::default()
    };
    rig.datapath.maps.change_guest_tables(&tables).unwrap();
}

/// A frame as it travels in that channel, between the rails of this number.
fn in_channel(frame: &Frame, [from, to]: [Mac; 2], rail: u8) -> Frame {
    let alias = Channel::new(NodeId::of(from), 7).alias();
    frame.to(to.with_rail(rail)).sent_by(alias.on(rail))
}

fn outgoing() -> Frame {
    V4.tcp([1, 2], 1400).to(FAR).sent_by(GUEST)
}

fn incoming() -> Frame {
    V4.incoming().udp([2, 1], 100).to(GUEST).sent_by(FAR)
}

fn sightings(rig: &mut Rig) -> Vec<(u32, Pair)> {
    let all = std::iter::from_fn(|| rig.datapath.maps.next_sighting());
    all.map(|it| (it.kind, it.pair)).collect()
}

#[test]
fn a_guest_and_its_pair_are_reported_at_once_and_then_now_and_again() {
    with_rig(|rig| {
        let mut seen_after = |ms| {
            rig.pass(Duration::from_millis(ms));
            rig.transmit(&outgoing().tagged(OWN_VLAN));
            sightings(rig)
        };
        let [talk, guest] = [Sighting::TALK, Sighting::GUEST].map(|kind| (kind, pair(OWN_VLAN)));
        assert_eq!(seen_after(0), [talk, guest]);
        assert_eq!(seen_after(1000), []);
        assert_eq!(seen_after(1), [guest]);
        assert_eq!(seen_after(1001), [talk, guest]);
    });
}

#[test]
fn a_pair_with_a_channel_is_striped_under_an_alias_and_without_its_tag() {
    with_rig(|rig| {
        let frame = outgoing();
        for (vlan, sent) in [
            (0, frame.clone()),
            (OWN_VLAN, frame.tagged(OWN_VLAN)),
            (OWN_VLAN | Tag::SERVICE, frame.service_tagged(OWN_VLAN)),
        ] {
            rig.reset();
            rig.set_paths(&[path(0, 0), path(1, VLAN)]);
            open(rig, vlan);
            let mut seen = [(); 2].map(|()| rig.transmit(&sent).0).concat();
            seen.sort();
            let on = |rail| in_channel(&frame, [US, PEER], rail);
            assert_eq!(seen, [(Wire(0), on(0)), (Wire(1), on(1).tagged(VLAN))]);
        }
    });
}

#[test]
fn a_frame_without_a_channel_keeps_its_macs_and_its_tags() {
    with_rig(|rig| {
        open(rig, OWN_VLAN);
        rig.configure(|settings| settings.flood[0].vlan = VLAN);
        for frame in [
            outgoing().tagged(OWN_VLAN + 1),
            outgoing().service_tagged(OWN_VLAN),
            outgoing().tagged(5).tagged(OWN_VLAN),
            V4.tcp([1, 2], 100).tagged(OWN_VLAN),
            arp(GUEST, [10, 20, 0, 1]).tagged(OWN_VLAN),
        ] {
            let copies = [0, 1].map(|rail| (Wire(rail), frame.clone()));
            assert_eq!(rig.transmit(&frame), effect(copies, "tx0 tx1"));
        }
    });
}

#[test]
fn a_frame_from_an_alias_gets_its_macs_back_and_counts_for_its_path() {
    with_rig(|rig| {
        let frame = in_channel(&incoming(), [PEER, US], 1);
        rig.check(Ingress(1), [untouched("unknown", frame.clone())]);
        open(rig, 0);
        rig.check(Ingress(1), [("known", frame, Redirect(incoming()), "rx1")]);
        assert_eq!(rig.path_states(2)[1].rx_segments, 1);
    });
}

#[test]
fn a_channel_starts_rounds_in_either_direction() {
    with_rig(|rig| {
        open(rig, 0);
        make_due(rig);
        assert!(rig.transmit(&outgoing()).1.contains("probes_sent"));
        make_due(rig);
        let frame = in_channel(&incoming(), [PEER, US], 1);
        assert_eq!(rig.arrive(1, &frame).1, "probes_sent rx1");
    });
}

#[test]
fn rules_protect_a_guests_packets() {
    with_rig(|rig| {
        open(rig, 0);
        rig.set_rules(&[rule(Mode::Protect)]);
        let copy = |rail| in_channel(&outgoing().protected(OUR_EPOCH, 0), [US, PEER], rail);
        let copies = [0, 1].map(|rail| (Wire(rail), copy(rail)));
        assert_eq!(
            rig.transmit(&outgoing()),
            effect(copies, "protected tx0 tx1")
        );

        let frame = incoming().protected(PEER_EPOCH, 0);
        let [first, second] = [0, 1].map(|rail| in_channel(&frame, [PEER, US], rail));
        rig.check(Ingress(0), [("first", first, Redirect(frame), "rx0")]);
        rig.check(Ingress(1), [dropped("second", second, "duplicate_copy")]);
    });
}

#[test]
fn a_guest_that_is_heard_on_a_rail_has_left_and_an_answer_outside_its_channel_is_doubted() {
    with_rig(|rig| {
        rig.transmit(&outgoing());
        open(rig, 0);
        sightings(rig);
        rig.run(Ingress(0), &incoming());
        rig.run(Ingress(0), &incoming());
        assert_eq!(sightings(rig), [(Sighting::DOUBT, pair(0))]);

        let announcement = arp(GUEST, OUR_ADDRESS);
        rig.run(Ingress(1), &announcement);
        assert_eq!(sightings(rig), [], "its own flood may still come back");
        rig.pass(Duration::from_millis(101));
        rig.run(Ingress(1), &announcement);
        let [(kind, pair)] = sightings(rig)[..] else {
            panic!("one sighting is due")
        };
        assert_eq!((kind, pair.source), (Sighting::LEFT, GUEST));
    });
}

#[test]
fn without_a_daemon_a_channel_ends_when_its_guest_is_heard_only_outside_it() {
    with_rig(|rig| {
        open(rig, 0);
        let takes_channel = |rig: &mut Rig| {
            rig.pass(Duration::from_millis(51));
            rig.run(Egress, &outgoing()).redirected().source() != GUEST
        };
        rig.run(Ingress(0), &arp(FAR, OUR_ADDRESS));
        assert!(takes_channel(rig), "a daemon would find out");
        rig.configure(|settings| settings.lease_ns = 0);
        assert!(!takes_channel(rig));
        rig.run(Ingress(0), &in_channel(&incoming(), [PEER, US], 0));
        assert!(takes_channel(rig));
    });
}

#[test]
fn a_guest_cannot_send_under_an_alias() {
    with_rig(|rig| {
        let forged = in_channel(&outgoing(), [US, PEER], 0);
        rig.check(Egress, [dropped("forged", forged, "malformed")]);
    });
}
