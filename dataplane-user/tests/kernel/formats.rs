//! Version 1 of the maps and of the wire format. Running nodes rely on every number here: add to
//! them, and change none without a new version.

use std::mem::offset_of;

use anyhow::Result;
use braid::config::read_keys;
use braid::health::{self, Codec, Moment, cluster_id};
use braid_maps::wire::{self, Control, Trailer, flag, kind};
use braid_maps::{
    BlockKey, Counts, Drops, Flow, FlowKey, Fragment, Host, Key, LAYOUT_VERSION, Lag, Lane, Mode,
    Nonces, Path, PathNonces, PathState, Rail, Rank, Route, Rule, Settings, State, Track, Traffic,
    VlanId, Window,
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
    assert_eq!(LAYOUT_VERSION, 1);
    frozen! {
        Settings >= 712 {
            layout_version 0, ifindex 4, mac 8, mtu 14, cluster 16, epoch 20, lease_ns 24,
            probe_interval_us 32, hints 36, key_count 37, rule_count 38, flood_count 39, keys 40,
            rails 72, flood 136, rules 200
        }
        Rail == 8 { ifindex 0, number 4, flags 5 }
        Lane == 4 { rail 0, vlan 2 }
        Rule == 16 { max_size 0, first_port 4, last_port 6, protocol 8, dscp 10, mode 12 }
        Host >= 16 { elected 0, lane 8 }
        BlockKey == 8 { peer 0, block 6 }
        Route >= 120 { slots 0, stripes 2, paths 4, epoch 116 }
        Path == 14 {
            vlan 0, rail 2, peer_rail 3, slot 4, rank 5, held 6, lag 7, cost 8, flow_cost 10,
            least_run 12
        }
        State >= 440 {
            round_ns 0, recent_rails 8, recent_peer_rails 16, clock 24, answered_us 28,
            reported_us 32, wary 36, run 40, sequence 48, sampled 52, paths 56
        }
        PathState == 48 {
            tx_bytes 0, tx_segments 8, rx_segments 12, finish 16, waiting_us 20, answers 24,
            rtt_us 28, transit_us 32, covered 36, missing 40, reordered 44
        }
        Nonces >= 192 { paths 0 }
        PathNonces == 24 { kernel_probe 0, daemon_probe 8, reply 16 }
        Window >= 1024 { seen 0 }
        FlowKey == 12 { source 0, destination 4, source_port 8, destination_port 10 }
        Flow >= 132 {
            tracks 0, highest 96, latest 100, write_end 104, segment_size 108, gap 112,
            gap_since_us 116, gap_window 120, gap_shown 122, loss 124, lossy 128
        }
        Track == 12 { start 0, end 4, seen_us 8 }
        Fragment >= 16 { id 0, flow 4 }
        Traffic >= 16 { tx_bytes 0, rx_bytes 8 }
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

    let drops = "truncated no_path already_tagged rewrite_failed wrong_rail own_broadcast \
        duplicate_broadcast duplicate_copy withheld_ack malformed unknown_version other_cluster \
        wrong_vlan unauthenticated replayed";
    let counts = "probes_sent probes_answered probes_answered_in_xdp probe_rounds_failed \
        wary_copies protected unprotected sacks_blanked gaps_shown";
    for (names, frozen) in [(Drops::NAMES, drops), (Counts::NAMES, counts)] {
        assert!(names.starts_with(&Vec::from_iter(frozen.split(' '))));
    }
}

fn hex(text: &str) -> Frame {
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
    ];
    assert_eq!(flags, [1, 2, 4, 8]);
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
