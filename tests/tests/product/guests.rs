//! Virtual machines, containers and VLANs behind the interface.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use braid_lab::Attachment::{self, Bridge, Macvlan};
use braid_lab::{Capture, Cluster, Datagrams, Fault, Frame, Host, Lab, Mac, State, Stream, VlanId};
use braid_tests::{braid, require};

use crate::checks::{EXPERIMENT, MEGABYTE, SLOW, wait_until_striped};

/// A guest on each of the first two nodes.
fn add_guests(lab: &Lab, attachment: Attachment) -> Result<[Host; 2]> {
    let [a, b] = lab.first_hosts();
    let add = |node: &Host, number| {
        if attachment == Bridge {
            node.bridge_interface()?;
        }
        node.add_guest(number, attachment, "braid0")
    };
    Ok([add(a, 51)?, add(b, 52)?])
}

/// Waits until the node sends this guest's frames in a channel to that peer, and to no other.
fn wait_for_channel(node: &Host, guest: Mac, peer: &str) -> Result<()> {
    let what = format!("a channel from {guest} to {peer}");
    node.wait_for_status(&what, |status| {
        let mut guests = status.more["guests"].as_array().into_iter().flatten();
        guests.any(|it| it["mac"] == guest.to_string() && it["peers"] == serde_json::json!([peer]))
    })
    .map(drop)
}

/// The ports on which the switches have each MAC that is not their own.
fn tables(lab: &Lab) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let mut ports = BTreeMap::<_, BTreeSet<_>>::new();
    for line in lab.switches().run("bridge fdb show dynamic")?.lines() {
        if let [mac, "dev", port, ..] = line.split(' ').collect::<Vec<_>>()[..] {
            ports.entry(mac.into()).or_default().insert(port.into());
        }
    }
    Ok(ports)
}

#[test]
fn a_flow_between_guests_is_striped_floods_nothing_and_moves_no_mac() -> Result<()> {
    const TCP: u8 = 6;
    require!();
    for (cluster, attachment) in [
        (Cluster::one_switch(2, 2), Bridge),
        (Cluster::new(2, 2).vlans([101]), Macvlan),
    ] {
        let lab = cluster.plain_host("h1", "sw1").rate(SLOW).start(braid())?;
        let [a, b, bystander] = lab.first_hosts();
        let [from, to] = &add_guests(&lab, attachment)?;
        let stream = Stream::start(from, to)?;
        wait_for_channel(a, from.mac("eth1")?, "n2")?;
        wait_for_channel(b, to.mac("eth1")?, "n1")?;
        wait_until_striped(&lab, a)?;

        let (outside, before) = (Capture::incoming(bystander, "eth1")?, tables(&lab)?);
        let inside = Capture::incoming(to, "eth1")?;
        wait_until_striped(&lab, a)?;
        // The daemon's own queries for multicast groups are IPv4 too.
        let is_data = |frame: &Frame| frame.ethertype == 0x0800 && frame.payload[9] == TCP;
        assert_eq!(outside.take()?.into_iter().filter(is_data).count(), 0);
        let seen = inside.take()?.into_iter().filter(is_data);
        let seen = BTreeSet::from_iter(seen.map(|frame| (frame.source, frame.destination)));
        assert_eq!(seen, [(from.mac("eth1")?, to.mac("eth1")?)].into());
        let after = tables(&lab)?;
        assert!(before.iter().all(|(mac, ports)| after[mac] == *ports));
        assert!(a.braid("status")?.contains("52:54:00:00:00:33"));
        stream.finish()?;
    }
    Ok(())
}

#[test]
fn guests_fail_over_without_daemons_and_keep_their_channels_through_a_restart() -> Result<()> {
    require!();
    let lab = Cluster::one_switch(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    let [from, to] = &add_guests(&lab, Bridge)?;
    let stream = Stream::start(from, to)?;
    wait_for_channel(a, from.mac("eth1")?, "n2")?;
    wait_for_channel(b, to.mac("eth1")?, "n1")?;
    a.stop()?;
    b.stop()?;
    for rail in [1, 2] {
        lab.rail("n1", rail).fault(Fault::Cut)?;
        // Together these outlast the daemons' leases.
        stream.wait_for_more(24 * MEGABYTE)?;
        lab.restore()?;
        stream.wait_for_more(MEGABYTE)?;
    }
    lab.start()?;
    wait_until_striped(&lab, a)?;
    stream.finish().map(drop)
}

#[test]
fn a_host_stays_striped_when_its_bridge_takes_a_guests_mac() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    a.bridge_interface()?;
    a.run("ip link set br0 address 02:00:00:00:00:01")?;
    for (from, to) in [(a, b), (b, a)] {
        let stream = Stream::start(from, to)?;
        wait_until_striped(&lab, from)?;
        stream.finish()?;
    }
    Ok(())
}

#[test]
fn guests_leave_a_lossy_rail() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a] = lab.first_hosts();
    let [from, to] = &add_guests(&lab, Bridge)?;
    let stream = Stream::start(from, to)?;
    lab.rail("n1", 1).fault(Fault::Loss(10.0))?;
    a.wait_for_paths("n2", "eth1", State::Degraded)?;
    stream.wait_for_more(4 * MEGABYTE)?;
    stream.finish().map(drop)
}

#[test]
fn a_guest_is_followed_to_another_node_and_to_a_host_without_braid() -> Result<()> {
    require!();
    let cluster = Cluster::one_switch(3, 2).plain_host("h1", "sw1");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [a, b, c, plain] = lab.first_hosts();
    let [client, guest] = &add_guests(&lab, Bridge)?;
    c.bridge_interface()?;
    plain.add_bridge("eth1")?;
    let (stream, mac) = (Stream::start(client, guest)?, client.mac("eth1")?);
    let back = Datagrams::start(guest, client)?;
    wait_for_channel(a, mac, "n2")?;
    for (from, to) in [(b, c), (c, plain), (plain, b)] {
        from.move_guest(guest, to)?;
        stream.wait_for_more(2 * MEGABYTE)?;
        if to.runs_braid() {
            wait_for_channel(a, mac, to.name())?;
            wait_until_striped(&lab, to)?;
        }
    }
    assert_eq!(back.finish()?.doubled, 0);
    stream.finish().map(drop)
}

#[test]
fn thousands_of_guests_fill_no_table_and_the_limit_is_told() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a, b] = lab.first_hosts();
    let (socket, destination) = (Capture::incoming(a, "braid0")?, b.mac("braid0")?);
    let listed = |status: &braid_lab::Status| status.more["guests"].as_array().map(Vec::len);
    for number in 0..4200_u16 {
        let [high, low] = number.to_be_bytes();
        socket.send(&Frame {
            destination,
            source: Mac::new([2, 0, 0, 0, high, low]),
            vlan: None,
            ethertype: EXPERIMENT,
            payload: vec![0; 64],
        })?;
        if number % 1000 == 999 {
            a.wait_for_status("the guests", |it| listed(it) > Some(number.into()))?;
        }
    }
    let status = a.wait_for_status("a warning", |it| it.warns_of("limit of 4096 guests"))?;
    assert_eq!(listed(&status), Some(4096));
    wait_for_channel(a, Mac::new([2, 0, 0, 0, 0x0f, 0xff]), "n2")?;
    // A channel shows in no switch until it carries a frame.
    assert!(tables(&lab)?.len() < 4300);
    Ok(())
}

/// Sends numbered frames in a VLAN until one arrives, then some more, and fails unless those come
/// once each and as they were sent.
fn assert_delivered_once(lab: &Lab, from: &Capture, to: &Capture, frame: &Frame) -> Result<()> {
    let numbered = |number| Frame {
        payload: vec![number; 64],
        ..frame.clone()
    };
    lab.wait_until("a first frame", || {
        from.send(&numbered(0))?;
        Ok(to.take()?.contains(&numbered(0)))
    })?;
    let sent = Vec::from_iter((1..=20).map(numbered));
    sent.iter().try_for_each(|frame| from.send(frame))?;
    let mut seen = to.take_until(|it| *it == sent[19])?;
    seen.retain(|it| it.ethertype == EXPERIMENT && it.payload[0] != 0);
    assert_eq!(seen, sent);
    Ok(())
}

#[test]
fn vlans_pass_to_peers_and_plain_hosts_with_their_tags_and_the_paths_own_is_refused() -> Result<()>
{
    require!();
    let cluster = Cluster::one_switch(2, 2).plain_host("h1", "sw1");
    let lab = cluster.vlans([101]).start(braid())?;
    let [a, b, plain] = lab.first_hosts();
    let guests = add_guests(&lab, Bridge)?;
    let ends = [&guests[0], &guests[1], plain];
    let [near, far, gateway] = &ends.map(|it| {
        (
            Capture::incoming(it, "eth1").unwrap(),
            it.mac("eth1").unwrap(),
        )
    });
    let frame = |source, destination, vlan| Frame {
        destination,
        source,
        vlan: VlanId::new(vlan),
        ethertype: EXPERIMENT,
        payload: Vec::new(),
    };
    for vlan in [20, 30] {
        for (from, to) in [(near, far), (far, near), (gateway, near), (near, gateway)] {
            assert_delivered_once(&lab, &from.0, &to.0, &frame(from.1, Mac::BROADCAST, vlan))?;
        }
        for (from, to) in [(gateway, near), (near, gateway), (near, far)] {
            assert_delivered_once(&lab, &from.0, &to.0, &frame(from.1, to.1, vlan))?;
        }
        a.wait_for_status("a channel in that VLAN", |status| {
            let mut guests = status.more["guests"].as_array().into_iter().flatten();
            guests.any(|it| it["vlan"] == vlan && it["peers"][0] == "n2")
        })?;
        let on_path = Capture::incoming(b, "eth1")?;
        assert_delivered_once(&lab, &near.0, &far.0, &frame(near.1, far.1, vlan))?;
        assert!(on_path.take()?.iter().all(|it| it.destination != far.1));
    }

    near.0.send(&Frame {
        payload: vec![0; 64],
        ..frame(near.1, Mac::BROADCAST, 101)
    })?;
    let status = a.wait_for_status("a warning", |it| it.warns_of("sends in VLAN 101"))?;
    // Once for each rail that speaks, and a pause of the machine can make both do that.
    assert!((1..=2).contains(&status.dropped("already_tagged")));
    Ok(())
}

#[test]
fn pods_in_vxlan_are_striped_with_hints_and_outlive_a_cut() -> Result<()> {
    require!();
    for port in [4789, 8472] {
        let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
        let [a, b] = lab.first_hosts();
        let from = a.add_pod(51, "vxlan", b.ip(), port)?;
        let to = b.add_pod(52, "vxlan", a.ip(), port)?;
        let stream = Stream::start(&from, &to)?;
        wait_until_striped(&lab, a)?;
        b.wait_for_status("a hint", |status| status.counted("sacks_blanked") > 0)?;
        lab.rail("n1", 1).fault(Fault::Cut)?;
        stream.wait_for_more(4 * MEGABYTE)?;
        stream.finish()?;
        assert_eq!(from.counters()?.get("TcpInCsumErrors"), 0);
    }
    Ok(())
}

#[test]
#[ignore = "needs the 8021q module and a VLAN-aware bridge: run under `cargo xtask vm`"]
fn a_vlan_device_reaches_a_guest_of_a_vlan_aware_bridge_and_no_other_vlan() -> Result<()> {
    require!("ping");
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    b.bridge_interface()?;
    b.run("ip link set br0 type bridge vlan_filtering 1")?;
    let [inside, outside] = [51, 52].map(|number| b.add_guest(number, Bridge, "").unwrap());
    for (port, vlan) in [("guest51", 20), ("guest52", 30)] {
        b.run(&format!("bridge vlan add dev braid0 vid {vlan}"))?;
        b.run(&format!(
            "bridge vlan add dev {port} vid {vlan} pvid untagged"
        ))?;
    }
    a.run("ip link add link braid0 name braid0.20 up type vlan id 20")?;
    a.run("ip address add 10.9.0.49/29 dev braid0.20")?;
    let stream = Stream::start(a, &inside)?;
    wait_until_striped(&lab, a)?;
    stream.finish()?;
    assert_eq!(a.ping(outside.ip(), "-c 2 -W 1")?.received, 0);
    Ok(())
}
