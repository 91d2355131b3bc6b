//! Control frames as the daemon gets them, one after another while time passes. Without a key they
//! reach every state machine, and no more peers than allowed may come of them. With a key, none.
#![no_main]

use std::collections::BTreeMap;
use std::time::Duration;

use braid::forwarding::PathReading;
use braid::health::{
    Arrival, Codec, Condition, Counters, Frame, Local, LocalRail, Moment, Network, RailInfo, TICK,
    Vlan,
};
use braid_maps::wire::{self, flag, kind};
use braid_maps::{Key, Mac, Rate};

const MAX_PEERS: usize = 2;

fn local(node: u8, keys: &[Key]) -> Local {
    let rail = |number| LocalRail {
        info: RailInfo {
            number,
            condition: Condition::Up,
            port: None,
            speed: Rate::from_mbps(1000),
            device: "eth".into(),
        },
        vlans: vec![Vlan {
            id: None,
            drained: false,
        }],
    };
    Local {
        codec: Codec {
            mac: Mac::of_node([node; 5]),
            keys: keys.into(),
            ..Codec::default()
        },
        name: format!("n{node}"),
        mtu: 1500,
        rails: vec![rail(0), rail(1)],
        probe_interval: Duration::from_millis(5),
        forget_after: Duration::from_secs(60),
        max_peers: MAX_PEERS,
        ..Local::default()
    }
}

/// A valid frame from one of four other nodes, for the fuzzer to start from.
fn template(choice: u8, to: Mac, now: Moment) -> Vec<u8> {
    let (sender, rail) = (local(1 + (choice >> 1 & 3), &[]), choice & 1);
    let mut frame = Frame {
        rail,
        to: to.with_rail(rail),
        ..Frame::default()
    };
    if choice & 8 == 0 {
        (frame.kind, frame.to) = (kind::HELLO, wire::ALL_NODES);
        frame.records = sender.hello().encode(&sender.rails[0].vlans);
    } else {
        (frame.kind, frame.flags) = (kind::REPLY, flag::FROM_DAEMON);
    }
    sender.codec.encode(&frame, now)
}

struct NoTraffic;

impl Counters for NoTraffic {
    fn plain_sent(&self) -> Option<u64> {
        None
    }

    fn next_active(&mut self) -> Option<Mac> {
        None
    }

    fn readings(&self, _: Mac) -> Vec<Option<PathReading>> {
        Vec::new()
    }

    fn traffic(&self, _: u8) -> Option<braid_maps::Traffic> {
        None
    }

    fn next_sighting(&mut self) -> Option<braid_maps::Sighting> {
        None
    }
}

/// Ticks that pass first, the template, the bytes cut off it, and bytes to flip in it.
type Step = (u8, u8, u8, Vec<(u8, u8)>);

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    for keys in [&[][..], &[Key { words: [1, 2] }]] {
        let mut now = Moment { ns: 1 << 40 };
        let (mut network, _) =
            Network::start(now, local(0, keys), &BTreeMap::new(), &BTreeMap::new());
        for (ticks, choice, cut, flips) in &steps {
            now = now + TICK * (*ticks).into();
            let ticked = network.tick(now, &[], &mut NoTraffic);
            let mut bytes = template(*choice, network.local().codec.mac, now);
            let len = bytes.len();
            for &(place, bits) in flips {
                bytes[usize::from(place) % len] ^= bits;
            }
            bytes.truncate(len.saturating_sub((*cut).into()));
            let rail = choice & 1;
            let heard = network.receive(now, &[Arrival { rail, bytes }]);
            assert!(keys.is_empty() || heard.refusals.len() == 1);
            assert!(network.peers().count() <= MAX_PEERS);
            for frame in ticked.frames.iter().chain(&heard.frames) {
                assert!(frame.cost() < 2000, "{frame:?}");
            }
        }
    }
});
