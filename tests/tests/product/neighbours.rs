//! What Braid's short timeouts and its rails must not do to other programs on the node.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use braid_lab::{Cluster, Fault, Tcp, pause};
use braid_tests::{braid, require};

#[test]
fn a_reader_that_rests_for_longer_than_the_timeout_causes_none() -> Result<()> {
    require!();
    const PIECE: usize = 1 << 20;
    const RESTS: usize = 10;
    let lab = Cluster::new(2, 2).start(braid())?;
    let [from, to] = lab.first_hosts();
    lab.wait_until("a short timeout", || {
        Ok(from.run("ip route")?.contains("rto_min"))
    })?;

    let ends = Tcp::default().connect(from, to)?;
    let counts = || {
        let timeouts = from.counters()?.get("TcpExtTCPTimeouts");
        anyhow::Ok((timeouts, to.counters()?.get("TcpExtTCPToZeroWindowAdv")))
    };
    thread::scope(|scope| {
        scope.spawn(|| while (&ends.client).write_all(&vec![0; PIECE]).is_ok() {});
        // A pause of this machine may cause a timeout, so each stretch is judged by itself.
        let calm = lab.wait_until("the window to close without a timeout", || {
            let (timeouts, closings) = counts()?;
            for _ in 0..RESTS {
                (&ends.server).read_exact(&mut vec![0; PIECE])?;
                pause(Duration::from_millis(40))?;
            }
            counts().map(|now| now.0 == timeouts && now.1 > closings)
        });
        ends.client.shutdown(Shutdown::Both)?;
        calm
    })
}

#[test]
fn a_slow_server_behind_nat_is_not_sent_each_request_twice() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [client, node] = lab.first_hosts();
    let container = node.add_published_container(51)?;
    lab.wait_until("a short timeout", || {
        Ok(client.run("ip route")?.contains("rto_min"))
    })?;

    let mut ends = Tcp::to(node.ip()).connect(client, &container)?;
    let mut message = [0; 100];
    for _ in 0..100 {
        ends.client.write_all(&message)?;
        ends.server.read_exact(&mut message)?;
        pause(Duration::from_millis(30))?;
        ends.server.write_all(&message)?;
        ends.client.read_exact(&mut message)?;
    }
    // A pause of this machine may cause a timeout. Only a copy that arrives keeps them coming.
    assert_eq!(container.counters()?.get("TcpExtDelayedACKLost"), 0);
    let resent = client.counters()?.get("TcpRetransSegs");
    assert!((1..50).contains(&resent), "{resent}");
    Ok(())
}

#[test]
fn the_interface_speaks_for_a_service_address_and_each_rail_for_its_own() -> Result<()> {
    require!("ping");
    let lab = Cluster::one_switch(1, 2)
        .plain_host("h1", "sw1")
        .start(braid())?;
    let [node, host] = lab.first_hosts();
    let service: IpAddr = "10.9.0.200".parse()?;
    host.address_rails()?;
    host.run("ip address add 10.102.0.2/24 dev eth1")?;
    node.address_rails()?;
    node.run(&format!("ip address add {service} dev lo"))?;
    let is_answered_by = |address: IpAddr, device| {
        host.run("ip neighbour flush all")?;
        host.wait_until_reaches(address)?;
        let entry = host.run(&format!("ip neighbour show {address}"))?;
        anyhow::Ok(entry.contains(&node.mac(device)?.to_string()))
    };
    // The daemon has seen the addresses once it has answered a request that came after them.
    node.braid("reload")?;
    for (address, device) in [
        (node.rail_ip(1), "eth1"),
        (node.rail_ip(2), "eth2"),
        (service, "braid0"),
    ] {
        for _ in 0..5 {
            assert!(is_answered_by(address, device)?, "{address}");
        }
    }
    for rail in [1, 2] {
        lab.restore()?;
        lab.rail("n1", rail).fault(Fault::CarrierLoss)?;
        assert!(is_answered_by(service, "braid0")?);
    }
    Ok(())
}
