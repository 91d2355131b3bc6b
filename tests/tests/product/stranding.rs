//! Nothing that goes wrong around a node strands it, or leaves it broken and called OK.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, Stream};
use braid_tests::{braid, require};

use crate::checks::{MEGABYTE, SLOW, assert_stripes, machine};
use crate::commands::{wait_for_health, without_loss};
use crate::outcome::Outcome;

fn remove_pins(node: &Host) -> Result<()> {
    // The daemon may be making them again already.
    node.enter(|| Ok(_ = fs::remove_dir_all(node.pin_dir())))
}

#[test]
fn removed_pins_and_files_are_made_again_and_lose_no_packet() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).config("xdp = 'on'").build(braid())?;
    let [a, b] = lab.first_hosts();
    let untouched = machine(a)?;
    lab.start()?;
    let pins = a.pins()?;
    without_loss(a, b, || {
        remove_pins(a)?;
        lab.wait_until("the pins", || Ok(a.pins().is_ok_and(|found| found == pins)))?;
        // In one step, since the daemon would fill a directory that is being emptied.
        fs::rename(a.run_dir(), a.file("removed"))?;
        wait_for_health(&lab, a, 0, "")?;
        let elsewhere = format!("run --rail eth1 --run-dir {}", a.file("other").display());
        Outcome::of(a.braid_command(&elsewhere))?.assert_error(&["already running"]);
        // Only what is pinned outlives the daemon.
        a.kill()?;
        a.start()
    })?;
    assert!(a.log().contains("adopted"), "{}", a.log());
    a.braid("down")?;
    assert_eq!(machine(a)?, untouched);
    Ok(())
}

#[test]
fn a_repair_that_fails_shows_in_health_until_it_succeeds() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    let bpffs = a.file("bpf");
    without_loss(a, b, || {
        a.run(&format!("umount --lazy {}", bpffs.display()))?;
        wait_for_health(&lab, a, 1, "cannot restore the pins")?;
        a.run(&format!("mount -t bpf bpf {}", bpffs.display()))?;
        wait_for_health(&lab, a, 0, "")?;
        a.restart()
    })?;

    a.pause()?;
    a.run("ip link del braid0")?;
    a.run("ip link add braid0 type bridge")?;
    a.resume()?;
    wait_for_health(&lab, a, 1, "is not Braid's")?;
    a.run("ip link del braid0")?;
    wait_for_health(&lab, a, 0, "")?;
    let complaints = a.log().matches("is not Braid's").count();
    assert_eq!(complaints, 1, "{}", a.log());
    Ok(())
}

fn scrape(node: &Host, address: &str) -> Result<String> {
    let mut server = node.enter(|| Ok(TcpStream::connect(address)?))?;
    server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut page = String::new();
    server.read_to_string(&mut page)?;
    Ok(page)
}

#[test]
fn metrics_wait_for_their_address_and_no_crowd_holds_them_up() -> Result<()> {
    require!("ping");
    const LISTEN: &str = "10.7.0.1:9746";
    let lab = Cluster::new(2, 2).build(braid())?;
    let [a, b] = lab.first_hosts();
    a.configure(&format!("[metrics]\nlisten = '{LISTEN}'"))?;
    lab.start()?;
    a.wait_until_reaches(b.ip())?;
    wait_for_health(&lab, a, 1, "metrics.listen")?;
    a.braid("reload")?;
    a.run("ip address add 10.7.0.1/32 dev lo")?;
    wait_for_health(&lab, a, 0, "")?;

    let connect = || a.enter(|| Ok(TcpStream::connect(LISTEN)?));
    let crowd = (0..100).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    assert!(scrape(a, LISTEN)?.contains("\nbraid_health 0\n"));
    // The answer did not have to wait until the server gave up on those before it.
    let mut last = crowd.last().context("no crowd")?;
    last.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    assert_eq!(last.read(&mut [0])?, 1);

    a.configure("[metrics]\nlisten = '0.0.0.0:9746'")?;
    a.braid("reload")?;
    lab.wait_until(
        "the new address",
        || Ok(scrape(a, "127.0.0.1:9746").is_ok()),
    )
}

#[test]
fn files_without_end_are_refused_and_leave_the_daemon_running() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    File::create(a.file("huge"))?.set_len(1 << 40)?;
    a.run(&format!("mkfifo {}", a.file("fifo").display()))?;
    for (config, cause) in [
        ("plan = 'huge'", "limit of 256 MiB"),
        ("key-file = 'huge'", "limit of 1 MiB"),
        ("key-file = '/dev/zero'", "limit of 1 MiB"),
        ("key-file = 'fifo'", "holds no key"),
        ("plan = 'fifo'", "fifo"),
    ] {
        a.configure(config)?;
        Outcome::of(a.braid_command("reload"))?.assert_error(&[cause]);
    }
    wait_for_health(&lab, a, 0, "")
}

#[test]
fn counters_that_start_again_under_a_stream_are_not_taken_for_loss() -> Result<()> {
    require!("bpftool");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let stream = Stream::start(a, b)?;
    for node in [a, b].repeat(4) {
        stream.wait_for_more(4 * MEGABYTE)?;
        let states = format!(
            "pinned {}",
            node.pin_dir().join("braid0/maps/states").display()
        );
        let first = node.run(&format!("bpftool -j map getnext {states}"))?;
        let first: serde_json::Value = serde_json::from_str(&first)?;
        let key = first["next_key"]
            .as_array()
            .context("no peer has a state")?;
        let key = Vec::from_iter(key.iter().filter_map(|byte| byte.as_str()));
        node.run(&format!(
            "bpftool map delete {states} key {}",
            key.join(" ")
        ))?;
        stream.wait_for_more(2 * MEGABYTE)?;
        for path in a.status()?.paths("n2") {
            let [loss, rate] = ["loss", "rate_bps"].map(|it| path.more[it].as_f64());
            assert!(
                loss < Some(0.1) && rate < Some(10.0 * SLOW.bps() as f64),
                "{path:?}"
            );
        }
    }
    stream.finish()?;
    assert_eq!(a.setbacks()?, [""; 0]);
    assert_stripes(&lab, a, b)
}

type Harm<'a> = &'a dyn Fn(&Host) -> Result<()>;

/// Starts a node with a larger MTU, does it harm, and returns how `braid down` ended. Whatever the
/// harm, the interface and the programs must go.
fn down_after(harm: impl FnOnce(&Host) -> Result<()>) -> Result<(Outcome, bool)> {
    let lab = Cluster::new(1, 2)
        .config("xdp = 'on'\nmtu = 2000")
        .build(braid())?;
    let [node] = lab.first_hosts();
    let untouched = machine(node)?;
    node.start()?;
    harm(node)?;
    let outcome = Outcome::of(node.braid_command("down"))?;
    lab.wait_until("the daemon to end", || Ok(!node.is_running()))?;
    let links = node.run("ip link")?;
    assert!(
        !links.contains("braid") && !links.contains("xdp"),
        "{outcome:?}\n{links}"
    );
    assert_eq!(crate::restarts::programs(node)?, [0, 0], "{outcome:?}");
    _ = node.enter(|| Ok(fs::remove_dir(node.pin_dir())?));
    Ok((outcome, machine(node)? == untouched))
}

#[test]
fn down_undoes_all_whatever_the_state_of_the_daemon_and_the_machine() -> Result<()> {
    require!();
    let harms: [Harm; 5] = [
        &Host::pause,
        &|node| node.kill().and_then(|()| remove_pins(node)),
        &|node| {
            node.kill()?;
            node.run("ip link set braid0 down")?;
            node.run("ip link set braid0 name other").map(drop)
        },
        &|node| {
            node.kill()?;
            let junk = node.pin_dir().join("braid0/links/junk/more");
            node.enter(|| Ok(fs::create_dir_all(junk)?))
        },
        &|node| {
            node.kill()?;
            let dir = node.run_dir();
            node.run(&format!("mount --bind -o ro {0} {0}", dir.display()))
                .map(drop)
        },
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let (outcome, is_restored) = down_after(harm)?;
        assert!(
            outcome.code == Some(0) && is_restored,
            "{number}: {outcome:?}"
        );
    }
    Ok(())
}

#[test]
fn down_without_a_journal_finds_the_rails_and_says_what_is_left() -> Result<()> {
    require!();
    let harms: [Harm; 2] = [
        &|node| {
            Ok(fs::write(
                node.run_dir().join("braid0.journal"),
                "{\"nics\": ",
            )?)
        },
        &|node| {
            fs::remove_dir_all(node.run_dir())?;
            Ok(fs::write(node.run_dir(), "no directory")?)
        },
    ];
    for harm in harms {
        let (outcome, _) = down_after(|node| node.kill().and_then(|()| harm(node)))?;
        outcome.assert_error(&["the MTU of eth1", "the MTU of eth2", "journal"]);
    }
    Ok(())
}

#[test]
fn down_goes_on_past_a_nic_that_refuses_and_tries_it_again_next_time() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 2)
        .mtu(9000)
        .config("mtu = 9000")
        .build(braid())?;
    let [node] = lab.first_hosts();
    crate::refits::stack_rails(node, "macvlan mode passthru")?;
    node.start()?;
    node.kill()?;
    node.run("ip link set under1 mtu 1400")?;
    let outcome = Outcome::of(node.braid_command("down"))?;
    outcome.assert_error(&["the MTU of eth1, which was 1500"]);
    assert!(node.link("braid0").is_err() && node.link("eth2")?["mtu"] == 1500);
    assert_eq!(node.link("eth1")?["flags"], node.link("eth2")?["flags"]);

    node.run("ip link set under1 mtu 9000")?;
    node.braid("down")?;
    assert!(node.link("eth1")?["mtu"] == 1500 && !node.run_dir().exists());
    Ok(())
}

#[test]
fn a_damaged_journal_stops_no_start() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    without_loss(a, b, || {
        a.kill()?;
        fs::write(a.run_dir().join("braid0.journal"), [0xff; 9])?;
        a.start()
    })?;
    assert!(a.log().contains("will not restore"), "{}", a.log());
    Ok(())
}
