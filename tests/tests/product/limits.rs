//! Past the limits on peers and paths, and what a departed peer leaves behind.

use anyhow::Result;
use braid_lab::{Cluster, Datagrams, Fault, Host, State, Stream};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW};

#[test]
fn past_the_peer_limit_a_newcomer_is_served_as_a_plain_host_with_a_warning() -> Result<()> {
    require!("ping");
    let protect_udp = "[[rule]]\nprotocol = \"udp\"\nmode = \"protect\"";
    let lab = Cluster::new(3, 2)
        .rate(SLOW)
        .config(protect_udp)
        .build(braid())?;
    let [full, first, newcomer] = lab.first_hosts();
    full.configure("max-peers = 1")?;
    [full, first].into_iter().try_for_each(Host::start)?;
    lab.wait_until_all_up()?;
    newcomer.start()?;
    let status = full.wait_for_status("a warning", |status| status.warns_of("raise max-peers"))?;
    assert!(status.peer("n3").is_none() && full.log().contains("raise max-peers"));
    newcomer.wait_for_paths("n2", "eth2", State::Up)?;

    for (from, to) in [(full, newcomer), (newcomer, full)] {
        let stream = Stream::start(from, to)?;
        stream.wait_for_more(MEGABYTE)?;
        stream.finish()?;
        let datagrams = Datagrams::start(from, to)?;
        datagrams.wait_for_more(100)?;
        datagrams.finish_intact()?;
    }
    for rail in [1, 2] {
        lab.rail("n3", rail).fault(Fault::Cut)?;
        newcomer.wait_for_paths("n2", &format!("eth{rail}"), State::Down)?;
        newcomer.wait_until_reaches(full.ip())?;
        lab.restore()?;
    }

    first.braid("down")?;
    full.wait_for_paths("n3", "eth1", State::Up).map(drop)
}

#[test]
fn paths_past_the_limit_are_refused_with_a_warning_and_both_rails_are_used() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2)
        .rate(SLOW)
        .vlans(101..=140)
        .build(braid())?;
    let [a, b] = lab.first_hosts();
    lab.nodes().try_for_each(Host::start)?;
    a.wait_for_status("32 paths on each rail, and a warning", |status| {
        let up = status
            .paths("n2")
            .iter()
            .filter(|path| path.state == State::Up);
        let count = |rail| up.clone().filter(|path| path.rail == rail).count();
        a.rails().all(|rail| count(rail) == 32) && status.warns_of("more than 64 paths")
    })?;
    assert!(a.log().contains("more than 64 paths"));
    let stream = Stream::start(a, b)?;
    lab.wait_until("both rails to carry data", || {
        Ok(a.sent_bytes()?.iter().all(|&bytes| bytes > 4 * MEGABYTE))
    })?;
    stream.finish().map(drop)
}

/// What each map and each part of the daemon spends on peers, where that is anything.
fn spent_on_peers(node: &Host) -> Result<Vec<(String, u64)>> {
    let memory = node.memory()?;
    let parts = ["maps", "daemon"].map(|side| memory[side].as_array().expect("it is a list"));
    let parts = parts.into_iter().flatten();
    let bytes = |part: &serde_json::Value, kind: &str| part[kind].as_u64().expect("it is a number");
    let total = parts
        .clone()
        .map(|part| bytes(part, "fixed_bytes") + bytes(part, "peer_bytes"));
    assert_eq!(memory["total_bytes"], total.sum::<u64>());
    let spent = parts.map(|part| (part["name"].to_string(), bytes(part, "peer_bytes")));
    let spent: Vec<_> = spent.filter(|&(_, bytes)| bytes > 0).collect();
    // There is one peer at most.
    assert_eq!(
        memory["per_peer_bytes"],
        spent.iter().map(|(_, bytes)| bytes).sum::<u64>()
    );
    Ok(spent)
}

#[test]
fn a_silent_peer_is_forgotten_and_all_its_memory_returned() -> Result<()> {
    require!();
    let config = "[probe]\nforget-after = \"1s\"\n[[rule]]\nmode = \"protect\"";
    let lab = Cluster::new(2, 2).config(config).start(braid())?;
    let [a, b] = lab.first_hosts();
    Datagrams::start(b, a)?.wait_for_more(10)?;
    let spent = spent_on_peers(a)?;
    for name in ["routes", "states", "windows", "peers"] {
        assert!(
            spent.iter().any(|(part, _)| part.contains(name)),
            "{spent:?}"
        );
    }
    assert!(a.braid("status --memory")?.contains("routes"));
    assert!(a.run("ip route")?.contains(&b.ip().to_string()));

    lab.cables_of("n2").fault(Fault::Cut)?;
    a.wait_for_status("the peer to be forgotten", |status| status.peers.is_empty())?;
    assert_eq!(spent_on_peers(a)?, []);
    assert!(a.braid("events")?.contains("forgotten"));
    assert!(!a.run("ip route")?.contains(&b.ip().to_string()));

    lab.restore()?;
    lab.wait_until_all_up()
}
