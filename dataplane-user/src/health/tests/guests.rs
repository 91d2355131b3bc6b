//! How channels are made, follow guests, and end.

use braid_maps::{Mac, Pair, Sighting, Tag, limits};
use proptest::collection::vec;
use proptest::prelude::*;

use super::world::World;
use super::{SECOND, cases, ms};
use crate::health::TICK;

fn pair(from: u16, to: u16) -> Pair {
    let mac = |number: u16| Mac::new([2, 0, 0, 0, (number >> 8) as u8, number as u8]);
    Pair {
        destination: mac(to),
        source: mac(from),
        tag: Tag::of(20),
    }
}

impl World {
    fn sight(&mut self, node: usize, kind: u32, pair: Pair) {
        let sightings = &mut self.nodes[node].programs.sightings;
        sightings.push_back(Sighting { pair, kind });
    }

    /// A frame of this pair leaves a node with its own MACs.
    fn talk(&mut self, node: usize, pair: Pair) {
        self.sight(node, Sighting::TALK, pair);
        self.sight(node, Sighting::GUEST, pair);
    }

    /// The node to which a frame of this pair would go in a channel, and what that would make of it.
    fn delivery(&self, node: usize, pair: Pair) -> Option<(usize, Option<Pair>)> {
        let channel = self.nodes[node].programs.channels.get(&pair)?;
        let to = (self.nodes.iter()).position(|node| node.mac() == channel.peer().mac())?;
        let sender = braid_maps::NodeId::of(self.nodes[node].mac());
        let alias = braid_maps::Alias::new(sender, channel.number());
        let inlet = self.nodes[to].programs.inlets.get(&alias);
        Some((to, inlet.map(|inlet| inlet.pair)))
    }

    fn reaches(&self, node: usize, pair: Pair, to: usize) -> bool {
        self.delivery(node, pair) == Some((to, Some(pair)))
    }

    /// Three nodes, with guest 1 on the first and guest 2 on the second in channels both ways.
    fn with_guests() -> Self {
        let mut world = Self::settled(3);
        world.talk(0, pair(1, 2));
        world.talk(1, pair(2, 1));
        world.step();
        assert!(world.reaches(0, pair(1, 2), 1) && world.reaches(1, pair(2, 1), 0));
        world
    }
}

#[test]
fn a_channel_follows_its_guest_within_a_tick_and_ends_when_it_is_idle() {
    let mut world = World::with_guests();
    world.sight(2, Sighting::GUEST, pair(2, 1));
    world.step();
    assert!(world.reaches(0, pair(1, 2), 2));
    assert_eq!(world.nodes[1].network().guests(), []);

    world.run(310 * SECOND);
    for node in &world.nodes {
        assert!(node.programs.channels.is_empty() && node.programs.inlets.is_empty());
        assert_eq!(node.network().guests(), []);
    }
}

#[test]
fn a_guest_that_moves_to_a_plain_host_loses_its_channel_whoever_notices() {
    for (node, kind, pair) in [
        (1, Sighting::LEFT, pair(2, 1)),
        (0, Sighting::DOUBT, pair(1, 2)),
    ] {
        let mut world = World::with_guests();
        world.run(2 * SECOND);
        world.sight(node, kind, pair);
        world.step();
        assert_eq!(world.delivery(0, self::pair(1, 2)), None);
    }
}

#[test]
fn a_doubt_about_a_guest_that_has_just_spoken_changes_nothing() {
    let mut world = World::with_guests();
    world.sight(0, Sighting::DOUBT, pair(1, 2));
    world.run(SECOND);
    assert!(world.reaches(0, pair(1, 2), 1));
}

#[test]
fn channels_outlive_either_daemon_and_not_a_reboot() {
    let mut world = World::with_guests();
    let channels = world.nodes[0].programs.channels.clone();
    world.stop(1);
    for _ in 0..15 {
        world.sight(0, Sighting::TALK, pair(1, 2));
        world.run(2 * SECOND);
    }
    for node in [1, 0] {
        world.start(node);
        world.run(SECOND);
        assert_eq!(world.nodes[0].programs.channels, channels);
        assert!(world.reaches(0, pair(1, 2), 1) && world.reaches(1, pair(2, 1), 0));
    }

    world.reboot(1);
    world.within(ms(200), |world| world.delivery(0, pair(1, 2)).is_none());
    world.run(SECOND);
    world.talk(1, pair(2, 1));
    world.within(ms(200), |world| world.reaches(0, pair(1, 2), 1));
}

#[test]
fn a_plain_host_is_sought_ever_more_rarely() {
    let mut world = World::settled(2);
    let mut seeks = 0;
    for _ in 0..100 {
        world.talk(0, pair(1, 9));
        world.tape = Some(Vec::new());
        world.run(2 * SECOND);
        let sought = crate::health::guests::Message::Seek(pair(1, 9).to()).encode();
        let seeks_it = |bytes: &[u8]| bytes.windows(sought.len()).any(|it| it == sought);
        let tape = world.tape.take().unwrap().into_iter();
        seeks += tape
            .filter(|(_, it)| it.rail == 0 && seeks_it(&it.bytes))
            .count();
    }
    assert!((9..=12).contains(&seeks), "{seeks}");
}

#[test]
fn a_node_without_the_key_claims_no_guest_and_a_replay_moves_none_for_long() {
    let mut world = World::settled(3);
    world.tape = Some(Vec::new());
    world.talk(2, pair(2, 1));
    world.talk(0, pair(1, 2));
    world.step();
    let tape = world.tape.take().unwrap();
    world.talk(1, pair(2, 1));
    world.run(3 * SECOND);
    assert!(world.reaches(0, pair(1, 2), 1));

    tape.into_iter().for_each(|(to, it)| world.inject(to, it));
    world.configure(2, |local| local.codec.keys = vec![super::world::key(2)]);
    world.talk(2, pair(2, 1));
    for _ in 0..20 {
        world.step();
        assert!(world.reaches(0, pair(1, 2), 1));
    }
}

#[test]
fn guests_past_the_limit_get_no_channel_and_a_warning_until_others_have_gone() {
    let mut world = World::settled(2);
    let last = limits::GUESTS as u16 + 1;
    world.talk(1, pair(0, 1));
    (1..=last).for_each(|guest| world.talk(0, pair(guest, 0)));
    world.run(SECOND);
    let node = &world.nodes[0];
    assert_eq!(node.network().guests().len(), limits::GUESTS);
    assert!(node.warnings().contains("limit of 4096 guests"));
    assert!((1..last).all(|guest| world.reaches(0, pair(guest, 0), 1)));
    assert_eq!(world.delivery(0, pair(last, 0)), None);

    world.run(31 * SECOND);
    world.talk(0, pair(last, 0));
    world.within(TICK, |world| world.reaches(0, pair(last, 0), 1));
    assert_eq!(world.nodes[0].warnings(), "");
    assert!(world.nodes[0].programs.channels[&pair(last, 0)].number() <= limits::GUESTS as u16);
}

#[test]
fn a_guest_in_a_vlan_of_the_rails_is_refused_by_name() {
    let mut world = World::new(1, 2, 21);
    world.start_all();
    world.talk(0, pair(1, 2));
    world.step();
    let warnings = world.nodes[0].warnings();
    assert!(
        warnings.contains("02:00:00:00:00:01 sends in VLAN 20"),
        "{warnings}"
    );
    assert_eq!(world.nodes[0].network().guests(), []);
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn whatever_moves_and_fails_no_frame_gets_anothers_macs_and_all_channels_end_up_right(
        steps in vec((0..4_u16, 0..3_usize, 0..8_u8, 0..700_u64), 1..16),
    ) {
        let mut world = World::settled(3);
        let mut homes = [0, 0, 1, 2];
        let pairs = |homes: [usize; 4]| {
            let all = (0..4).flat_map(|from| (0..4).map(move |to| (from, to)));
            let apart = all.filter(move |&(from, to)| homes[from] != homes[to]);
            apart.map(move |(from, to)| (homes[from], pair(from as u16, to as u16), homes[to]))
        };
        let talk = |world: &mut World, homes, time| {
            pairs(homes).for_each(|(node, pair, _)| world.talk(node, pair));
            for _ in 0..=time / 50 {
                world.step();
                for (node, pair, _) in pairs(homes) {
                    let restored = world.delivery(node, pair).and_then(|(_, it)| it);
                    assert!(restored.is_none_or(|it| it == pair));
                }
            }
        };
        for (guest, node, what, time) in steps {
            match what {
                0..4 => homes[usize::from(guest)] = node,
                4 => world.reboot(node),
                5 => world.start(node),
                _ => (0..2).for_each(|rail| world.set_cut(node, rail, what == 6)),
            }
            talk(&mut world, homes, time);
        }
        (0..6).for_each(|cable| world.set_cut(cable / 2, cable as u8 % 2, false));
        for _ in 0..8 {
            // A guest that is elsewhere answers outside the channel.
            for (node, pair, _) in pairs(homes) {
                world.sight(node, Sighting::DOUBT, pair);
            }
            talk(&mut world, homes, 1000);
        }
        prop_assert!(pairs(homes).all(|(node, pair, to)| world.reaches(node, pair, to)));
    }
}
