//! What a machine without the key can and cannot do, and what hostile frames cost.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use braid::config::read_keys;
use braid_lab::{Cluster, Datagrams, Fault, Host, Lab, Mac, State, Status};
use braid_maps::Key;
use braid_maps::wire::{self, Control, flag, kind};
use braid_tests::{braid, require};

use crate::tap::{Tap, header};

const OLD: &str = "the key of last year";
const NEW: &str = "the key of this year";

fn give_keys(node: &Host, keys: &[&str]) -> Result<()> {
    fs::write(node.file("key"), keys.join("\n"))?;
    node.configure("key-file = \"key\"")
}

fn start_with_key(cluster: Cluster) -> Result<Lab> {
    let lab = cluster.build(braid())?;
    lab.nodes().try_for_each(|node| give_keys(node, &[OLD]))?;
    lab.start()?;
    Ok(lab)
}

fn peer_names(status: &Status) -> Vec<&str> {
    status.peers.iter().map(|peer| &*peer.name).collect()
}

fn wait_for_drops(node: &Host, reason: &str, count: u64) -> Result<Status> {
    let what = format!("{count} frames to be dropped as {reason}");
    node.wait_for_status(&what, |status| status.dropped(reason) >= count)
}

#[test]
fn without_the_key_a_machine_neither_becomes_a_peer_nor_alters_the_tables() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(4, 2).build(braid())?;
    let [a, b, keyless, mistaken] = lab.first_hosts();
    for (node, key) in [(a, OLD), (b, OLD), (mistaken, NEW)] {
        give_keys(node, &[key])?;
    }
    lab.nodes().try_for_each(Host::start)?;
    for rail in a.rails() {
        a.wait_for_paths("n2", rail, State::Up)?;
    }
    for outsider in [keyless, mistaken] {
        outsider.wait_until_reaches(a.ip())?;
        assert!(
            wait_for_drops(outsider, "unauthenticated", 6)?
                .peers
                .is_empty()
        );
        outsider.stop()?;
    }

    let tap = Tap::new(&lab)?;
    let mut forger = tap.overhear()?;
    forger.hello.name = "forged".into();
    let before = a.status()?.dropped("unauthenticated");
    for keys in [vec![], vec![Key { words: [1, 2] }]] {
        forger.codec.keys = keys;
        tap.send(&forger.hello(0))?;
        tap.send(&forger.hello(flag::GOODBYE))?;
        for kind in [kind::PROBE, kind::REPLY] {
            tap.send(&forger.frame(tap.receiver, kind, 0, Vec::new()))?;
        }
    }
    assert_eq!(
        peer_names(&wait_for_drops(a, "unauthenticated", before + 8)?),
        ["n2"]
    );
    assert_eq!(a.setbacks()?, [""; 0]);
    Ok(())
}

#[test]
fn replayed_frames_neither_remove_a_peer_nor_keep_a_dead_path_up() -> Result<()> {
    require!();
    let lab = start_with_key(Cluster::new(2, 2))?;
    let [a, b] = lab.first_hosts();
    let tap = Tap::new(&lab)?;
    b.braid("down")?;
    b.wait_for_exit()?;
    let mut tape = Vec::new();
    while tape
        .last()
        .is_none_or(|bytes: &Vec<u8>| header(bytes).flags & flag::GOODBYE == 0)
    {
        tape.extend(tap.record(kind::HELLO)?);
    }
    b.start()?;
    lab.wait_until_all_up()?;
    let _traffic = [Datagrams::start(a, b)?, Datagrams::start(b, a)?];
    while tape.len() < 100 {
        tape.extend(tap.record(kind::REPLY)?);
    }

    let replay = || tape.iter().try_for_each(|bytes| tap.send(bytes));
    let setbacks = a.setbacks()?;
    replay()?;
    let replies = tape
        .iter()
        .filter(|bytes| header(bytes).kind == kind::REPLY);
    wait_for_drops(a, "replayed", replies.count() as u64)?;
    assert_eq!(a.setbacks()?, setbacks);

    lab.rail("n1", 1).fault(Fault::DropOutbound)?;
    lab.wait_until("the path to go down amid replays", || {
        replay()?;
        Ok(a.status()?.rail_state("n2", "eth1") == Some(State::Down))
    })?;
    assert_eq!(a.status()?.rail_state("n2", "eth2"), Some(State::Up));
    Ok(())
}

/// A reboot sets the clock back, so the nonces from before it look newer than any that follow.
#[test]
fn a_probe_from_before_a_reboot_does_not_lock_the_peer_out() -> Result<()> {
    require!();
    let lab = start_with_key(Cluster::new(2, 2))?;
    let [a, b] = lab.first_hosts();
    let tap = Tap::new(&lab)?;
    let mut earlier = tap.overhear()?;
    earlier.codec.epoch ^= 1;
    let keys = read_keys(&b.file("key"))?.into_iter();
    earlier.codec.keys = keys
        .map(|key| Key {
            words: bytemuck::cast(key),
        })
        .collect();
    for flags in [0, flag::FROM_DAEMON] {
        tap.send(&earlier.frame(tap.receiver, kind::PROBE, flags, Vec::new()))?;
    }
    let datagrams = Datagrams::start(b, a)?;
    datagrams.wait_for_more(500)?;
    let status = a.status()?;
    assert_eq!(status.dropped("unauthenticated"), 0);
    // A probe that another overtook counts as a replay too, but all of them would be a hundred.
    assert!(status.dropped("replayed") < 20, "{}", status.more["drops"]);
    assert_eq!(b.setbacks()?, [""; 0]);
    Ok(())
}

#[test]
fn keys_rotate_by_reload_without_loss() -> Result<()> {
    require!();
    let stripe_udp = "[[rule]]\nprotocol = \"udp\"\nmode = \"stripe\"";
    let lab = start_with_key(Cluster::new(2, 2).config(stripe_udp))?;
    let [a, b] = lab.first_hosts();
    let datagrams = Datagrams::start(a, b)?;
    for keys in [&[OLD, NEW][..], &[NEW, OLD], &[NEW]] {
        for node in [a, b] {
            give_keys(node, keys)?;
            node.braid("reload")?;
            // Long enough for a path whose probes are refused to go down.
            datagrams.wait_for_more(500)?;
        }
    }
    datagrams.finish_intact()?;
    assert_eq!([a.setbacks()?, b.setbacks()?].concat(), [""; 0]);

    give_keys(b, &[OLD])?;
    b.braid("reload")?;
    a.wait_for_paths("n2", "eth1", State::Down).map(drop)
}

#[test]
fn two_clusters_share_a_network_without_mixing() -> Result<()> {
    require!();
    let lab = Cluster::new(4, 2).build(braid())?;
    for (node, cluster) in lab.nodes().zip(["red", "blue", "red", "blue"]) {
        node.configure(&format!("cluster = \"{cluster}\""))?;
        node.start()?;
    }
    for (node, mate) in lab.nodes().zip(["n3", "n4", "n1", "n2"]) {
        node.wait_for_paths(mate, "eth1", State::Up)?;
        assert_eq!(
            peer_names(&wait_for_drops(node, "other_cluster", 8)?),
            [mate]
        );
    }
    Ok(())
}

#[test]
fn a_flood_of_bad_frames_is_counted_and_costs_neither_memory_nor_log_nor_a_peer() -> Result<()> {
    const ROUNDS: u64 = 5000;
    require!();
    let lab = Cluster::new(2, 2).config("max-peers = 64").start(braid())?;
    let [a] = lab.first_hosts();
    let tap = Tap::new(&lab)?;
    let mut stranger = tap.overhear()?;
    let resident = || {
        anyhow::Ok(
            a.memory()?["resident_bytes"]
                .as_u64()
                .expect("it is a number"),
        )
    };
    let (resident_before, log_before) = (resident()?, a.log());

    for round in 1..=ROUNDS {
        let [.., high, low] = round.to_be_bytes();
        stranger.codec.mac = Mac::of_node([1, 2, high, low, 0]);
        let hello = stranger.hello(flag::SOLICIT);
        let mut later_version = hello.clone();
        later_version[std::mem::offset_of!(Control, version)] += 1;
        tap.send(&hello)?;
        tap.send(&later_version)?;
        tap.send(&hello[..size_of::<wire::Ethernet>() + round as usize % 100])?;
        tap.send(&stranger.frame(wire::ALL_NODES, kind::HELLO, 0, vec![low | 0x80; 101]))?;
        // Frames that overflow the daemon's socket are not counted.
        if round % 500 == 0 {
            wait_for_drops(a, "malformed", round)?;
        }
    }
    wait_for_drops(a, "truncated", ROUNDS)?;
    let status = wait_for_drops(a, "unknown_version", ROUNDS)?;
    assert_eq!(peer_names(&status), ["n2"]);
    assert!(resident()? < resident_before + (2 << 20));
    assert_eq!(a.log(), log_before);
    Ok(())
}

#[test]
fn a_hostile_name_stays_text_in_status_events_log_and_metrics() -> Result<()> {
    const NAME: &str = "evil\x1b[2J\u{9b}\r\nbraid_forged{a=\"\\\"} 1\n";
    const METRICS: &str = "127.0.0.1:9746";
    require!();
    let listen = format!("[metrics]\nlisten = \"{METRICS}\"");
    let lab = Cluster::new(2, 2).config(&listen).start(braid())?;
    let [a] = lab.first_hosts();
    let tap = Tap::new(&lab)?;
    let mut hostile = tap.overhear()?;
    hostile.hello.name = NAME.into();
    hostile.hello.rails[1].device = "\x1b]0;\x07\nbraid_forged".into();
    tap.send(&hostile.hello(0))?;
    lab.rail("n2", 2).fault(Fault::Cut)?;
    a.wait_for_paths(NAME, "eth2", State::Down)?;

    let metrics = a.enter(|| {
        let (mut server, mut page) = (TcpStream::connect(METRICS)?, String::new());
        server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        server.read_to_string(&mut page)?;
        Ok(page.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
    })?;
    let health = String::from_utf8(a.braid_command("health").output()?.stdout)?;
    let mut texts = vec![metrics, health, a.log()];
    for command in ["status --all", "status --json", "events", "events --json"] {
        texts.push(a.braid(command)?);
    }
    assert!(texts[0].contains("evil") && texts[2..].iter().all(|text| text.contains("evil")));
    for line in texts.iter().flat_map(|text| text.split('\n')) {
        assert!(
            !line.contains(char::is_control) && !line.starts_with("braid_forged"),
            "{line:?}"
        );
    }
    Ok(())
}
