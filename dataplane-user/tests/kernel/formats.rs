//! Version 2 of the maps and version 1 of the wire format. Running nodes rely on every number here: add to
//! them, and change none without a new version.

use std::mem::offset_of;

use anyhow::Result;
use braid::config::read_keys;
use braid::health::{self, Codec, Moment, cluster_id};
use braid_maps::wire::{self, Control, Trailer, flag, kind};
use braid_maps::{
    Alias, BlockKey, Channel, Counts, Drops, Flow, FlowKey, Fragment, Globals, Host, Inlet, Key,
    LAYOUT_VERSION, Lag, Lane, Mode, NodeId, Pair, Path, PathKey, PathState, Peer, Rail, Rank,
    Route, Rule, Settings, Sighting, State, Station, Tag, Track, Traffic, VlanId, Window,
};

use crate::frames::{CLUSTER, Frame, OUR_EPOCH, PEER, US};

/// Checks sizes and offsets. A whole entry may grow (`>=`); a key or a part of an entry may not.
macro_rules! frozen {
    ($($entry:ident $grows:tt $size:literal { $($field:ident $offset:literal),* })*) => {$(
        assert!(size_of::<$entry>() $grows $size, "the size of {}", stringify!($entry));
        $(assert_eq!(offset_of!($entry, $field), $offset, stringify!($entry::$field));)*
    )*};
}

#[test]
fn map_entries_keep_their_layout() {
    assert_eq!(LAYOUT_VERSION, 2);
    frozen! {
        Settings >= 720 {
            layout_version 0, ifindex 4, mac 8, mtu 14, cluster 16, epoch 20, lease_ns 24,
            probe_interval_us 32, hints 36, key_count 37, rule_count 38, flood_count 39, keys 40,
            rails 72, flood 136, rules 200, flood_rails 712, wants 714, alarms 716, storms 718
        }
        Rail == 8 { ifindex 0, number 4, flags 5, home 6 }
        Lane == 4 { rail 0, vlan 2 }
        Rule == 16 { max_size 0, first_port 4, last_port 6, protocol 8, dscp 10, mode 12 }
        Host >= 24 { elected 0, lane 8, reported_ms 12, astray_ms 16 }
        Tag == 4 { protocol 0, control 2 }
        Station == 8 { mac 0, vlan 6 }
        Pair == 16 { destination 0, source 6, tag 12 }
        Channel >= 8 {}
        Alias == 8 {}
        Inlet >= 24 { channel 0, pair 8 }
        Sighting >= 20 { pair 0, kind 16 }
        Globals >= 16 { revision 0, twin 4, clock_ns 8 }
        NodeId == 8 {}
        BlockKey == 8 {}
        Peer >= 8 { route 0, epoch 4 }
        Route >= 1880 {
            all 0, tabled 8, pace 16, multiplier 20, turn_count 24, stripes 26, held 32, ranks 40,
            paths 80, turns 848, flows 1104, slots 1616, trimming 1872
        }
        PathKey == 4 { vlan 0, rail 2, peer_rail 3 }
        Path == 12 { key 0, cost 4, flow_cost 6, least_run 8, lag 10, backup 11 }
        State >= 440 {
            route 0, review_ns 8, round_ns 16, silent 24, usable 32, clock 40, run 44, burst 48,
            sent_us 52, answered_us 56, turn 60, used 61, doubt 62, full 63, paths 64,
            patience_us 416, reported_us 420, epoch 424, hash 428, quickest_us 432, sent_end 436
        }
        PathState == 88 {
            key 0, generation 4, tx_bytes 8, tx_segments 16, rx_segments 20, finish 24, window 28,
            peer_generation 30, waiting_us 32, answers 36, futile 38, rest 39, rtt_us 40, transit_us 44, covered 48,
            missing 52, head_start 56, reordered 60, kernel_probe 64, daemon_probe 72, reply 80
        }
        Window >= 1024 { seen 0 }
        FlowKey == 12 { source 0, destination 4, source_port 8, destination_port 10 }
        Flow >= 568 {
            used 0, used_before 8, period_us 16, highest 20, latest 24, write_end 28,
            segment_size 32, gap 36, gap_since_us 40, gap_window 44, gap_shown 46, loss 48,
            lossy 52, tracks 56
        }
        Track == 8 { start 0, end 4 }
        Fragment >= 16 { id 0, flow 4 }
        Traffic >= 32 { tx_bytes 0, rx_bytes 8, repeats 16, broadcasts 24 }
    }
}

#[test]
fn numbers_in_the_maps_keep_their_meaning() {
    use Rank::{Best, Degraded, Drained, LeftOut, Spare};
    let ranks = [Best, Spare, LeftOut, Degraded, Drained];
    assert_eq!(ranks.map(|it| it as u8), [1, 2, 3, 4, 5]);
    assert_eq!(
        [Lag::None, Lag::Narrow, Lag::Far].map(|it| it as u8),
        [0, 1, 2]
    );
    assert_eq!(
        [Mode::Stripe, Mode::Flow, Mode::Protect].map(|it| it as u8),
        [0, 1, 2]
    );
    assert_eq!([Rail::HAS_ADDRESS, Rail::XDP_SENDS], [1, 2]);
    assert_eq!([Lane::NONE.rail, Lane::LOCAL.rail], [0xffff, 0xfffe]);
    assert_eq!([Rule::ANY, Path::UNIT_COST], [0xffff, 256]);
    assert_eq!(Path::RUN_UNIT, 65_536);
    let id = NodeId::of(PEER.with_rail(3));
    assert_eq!(bytemuck::bytes_of(&id), hex("b60202020220 0000").0);
    let block = BlockKey::new(id, 3);
    assert_eq!(bytemuck::bytes_of(&block), hex("b60202020220 0300").0);
    assert_eq!(Window::counter(id), 1884);
    assert_eq!(Alias::new(id, 1).on(3).to_string(), "b2:68:51:39:4a:bb");

    let drops = "truncated no_path already_tagged rewrite_failed wrong_rail own_broadcast \
        duplicate_broadcast duplicate_copy withheld_ack malformed unknown_version other_cluster \
        wrong_vlan unauthenticated replayed link_local storm needless_copy";
    let counts = "probes_sent probes_answered probes_answered_in_xdp probe_rounds_failed \
        wary_copies protected unprotected sacks_blanked gaps_shown bursts_deferred stateless_frames";
    for (names, frozen) in [(Drops::NAMES, drops), (Counts::NAMES, counts)] {
        assert!(names.starts_with(&Vec::from_iter(frozen.split(' '))));
    }
}

pub fn hex(text: &str) -> Frame {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    Frame((0..digits.len()).step_by(2).map(byte).collect())
}

#[test]
fn the_control_header_keeps_its_layout() {
    frozen! {
        Control == 72 {
            ethernet 0, version 14, kind 15, flags 16, vlan 18, cluster 20, sent_ns 24,
            received_us 32, probe_epoch 36, tx_segments 40, rx_segments 44, epoch 48, size 52,
            generation 54,
            tag 56, arrived_ns 64
        }
    }
    assert_eq!(
        [kind::HELLO, kind::PROBE, kind::REPLY, kind::BEACON],
        [1, 2, 3, 4]
    );
    let flags = [
        flag::FROM_DAEMON,
        flag::COUNTED,
        flag::SOLICIT,
        flag::GOODBYE,
        flag::URGENT,
        flag::IN_IP,
        flag::TRIMMED,
    ];
    assert_eq!(flags, [1, 2, 4, 8, 16, 32, 64]);
}

#[test]
fn frames_keep_their_bytes() {
    let codec = Codec {
        mac: US,
        cluster: CLUSTER,
        epoch: OUR_EPOCH,
        keys: vec![Key { words: [1, 2] }],
    };
    let encode = |frame| Frame(codec.encode(&frame, Moment { ns: 0x0102_0304 }));
    let probe = health::Frame {
        rail: 1,
        vlan: VlanId::new(101),
        to: PEER.with_rail(7),
        kind: kind::PROBE,
        flags: flag::FROM_DAEMON,
        serial: 9,
        size: 62,
        ..Default::default()
    };
    let bytes = "b6020202022f b60101010119 81000065 88b6 01 02 0100 6500 c4c3c2c1 \
        0403020100000000 0000000000000000 09000000 00000000 e1e1e1e1 3e00 0000 \
        e0b8c097693f3353 0000000000000000 00000000";
    assert_eq!(encode(probe), hex(bytes));

    let hello = health::Frame {
        to: wire::ALL_NODES,
        kind: kind::HELLO,
        records: b"\x01\x02n1".into(),
        ..Default::default()
    };
    let bytes = "b77261696400 b60101010118 88b6 01 01 0000 0000 c4c3c2c1 \
        0403020100000000 0000000000000000 00000000 00000000 e1e1e1e1 0400 0000 \
        2ac1ac22c93d8f39 0000000000000000 01026e31 bf19f451ebf7a378";
    assert_eq!(encode(hello), hex(bytes));

    let trailer = Trailer::new(0x0102_0304, 5);
    assert_eq!(
        bytemuck::bytes_of(&trailer),
        hex("04030201 05000000 88b6 6c45").0
    );
}

#[test]
fn clusters_and_keys_keep_their_derivation() -> Result<()> {
    assert_eq!(cluster_id("a").to_le_bytes()[..], hex("010166b7").0);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, "sixteen letters!\n")?;
    assert_eq!(
        read_keys(file.path())?.concat(),
        hex("f620912a9753c4403f018639a570fa1f").0
    );
    Ok(())
}
