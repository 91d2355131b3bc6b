//! Planned fabrics, on switches that only the planner's scripts have configured.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_lab::{
    Capture, Cluster, Datagrams, Fault, Frame, Host, Lab, Mac, State, Status, Stream, SwitchKind,
    VlanId, stdout_of, wait_for,
};
use braid_plan::{Kind, Options, Plan};
use braid_tests::{braid, plan, plan_json, require};

const PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// Far more than probes and hellos add to a cable's count while a test looks.
const BULK: u64 = 500_000;

fn fat_tree(leaves: usize, spines: usize, hosts_per_leaf: usize) -> Result<Plan> {
    let pods = None;
    let kind = Kind::FatTree {
        leaves,
        spines,
        pods,
    };
    plan(kind, hosts_per_leaf, &Options::default())
}

fn cluster(plan: &Plan) -> Result<Cluster> {
    Ok(Cluster::fabric(plan, SwitchKind::OpenVswitch)?.probe_interval(PROBE_INTERVAL))
}

fn vlans_on_cable(plan: &Plan, a: &str, b: &str) -> Result<Vec<VlanId>> {
    let json = plan_json(plan)?;
    let mut cables = json["cables"].as_array().into_iter().flatten();
    let cable = cables.find(|cable| {
        [a, b]
            .iter()
            .all(|&end| cable["a"] == end || cable["b"] == end)
    });
    Ok(serde_json::from_value(
        cable.context("no such cable")?["vlans"].clone(),
    )?)
}

/// The neighbours of `switch` to which it passes a fair part of the stream's next bytes.
fn carriers<'a>(
    lab: &Lab,
    stream: &Stream,
    switch: &str,
    neighbours: &[&'a str],
) -> Result<Vec<&'a str>> {
    let sent = || -> Result<Vec<u64>> {
        let to = |neighbour: &&str| lab.cables_between(switch, neighbour).sent_bytes();
        neighbours.iter().map(to).collect()
    };
    let before = sent()?;
    stream.wait_for_more(BULK)?;
    let added: Vec<_> = sent()?
        .iter()
        .zip(before)
        .map(|(now, then)| now - then)
        .collect();
    let total: u64 = added.iter().sum();
    let busy = neighbours
        .iter()
        .zip(added)
        .filter(|(_, bytes)| *bytes > total / 8);
    Ok(busy.map(|(&neighbour, _)| neighbour).collect())
}

fn wait_for_carriers(
    lab: &Lab,
    stream: &Stream,
    switch: &str,
    neighbours: &[&str],
    wanted: &[&str],
) -> Result<()> {
    lab.wait_until(&format!("just {wanted:?} to carry the stream"), || {
        Ok(carriers(lab, stream, switch, neighbours)? == wanted)
    })
}

#[test]
fn one_stream_spreads_over_the_spines_and_outlives_a_dead_one() -> Result<()> {
    require!("ovs-vswitchd");
    let lab = cluster(&fat_tree(2, 3, 1)?)?.start(braid())?;
    let [a, b] = lab.first_hosts();
    let spines = ["spine1", "spine2", "spine3"];
    let stream = Stream::start(a, b)?;
    wait_for_carriers(&lab, &stream, "leaf1", &spines, &spines)?;
    lab.cables_of("spine2").fault(Fault::Cut)?;
    wait_for_carriers(&lab, &stream, "leaf1", &spines, &["spine1", "spine3"])?;
    lab.restore()?;
    wait_for_carriers(&lab, &stream, "leaf1", &spines, &spines)?;
    stream.finish().map(drop)
}

#[test]
fn a_spare_route_carries_data_only_while_the_best_one_is_cut() -> Result<()> {
    require!("ovs-vswitchd");
    let ring = plan(Kind::Torus(vec![4]), 1, &Options::default())?;
    let lab = cluster(&ring)?.start(braid())?;
    let [a, b] = lab.first_hosts();
    let neighbours = ["s1", "s3"];
    let stream = Stream::start(a, b)?;
    wait_for_carriers(&lab, &stream, "s0", &neighbours, &["s1"])?;
    lab.cables_between("s0", "s1").fault(Fault::Cut)?;
    wait_for_carriers(&lab, &stream, "s0", &neighbours, &["s3"])?;
    lab.restore()?;
    wait_for_carriers(&lab, &stream, "s0", &neighbours, &["s1"])?;
    stream.finish().map(drop)
}

#[test]
fn fixed_routing_gives_each_pair_one_spine_which_a_reload_can_change() -> Result<()> {
    require!("ovs-vswitchd");
    let plan = fat_tree(2, 2, 2)?;
    let lab = cluster(&plan)?
        .config("routing = \"fixed\"")
        .start(braid())?;
    let [a, _, c, d] = lab.first_hosts();
    let spines = ["spine1", "spine2"];
    let sole_spine = |stream: &Stream| {
        wait_for("one spine to carry the stream", || {
            let busy = carriers(&lab, stream, "leaf1", &spines)?;
            Ok((busy.len() == 1).then(|| busy[0]))
        })
    };
    let spine_to_d = sole_spine(&Stream::start(a, d)?)?;
    let to_c = Stream::start(a, c)?;
    let spine_to_c = sole_spine(&to_c)?;
    assert_ne!(spine_to_c, spine_to_d);

    let vlan = vlans_on_cable(&plan, "leaf1", spine_to_d)?[0];
    let config = std::fs::read_to_string(a.config_path())?;
    let pair = format!("[[pair]]\npeer = \"{}\"\nvlan = {vlan}\n", c.name());
    std::fs::write(a.config_path(), config + &pair)?;
    a.braid("reload")?;
    wait_for_carriers(&lab, &to_c, "leaf1", &spines, &[spine_to_d])?;

    lab.cables_of(spine_to_d).fault(Fault::Cut)?;
    wait_for_carriers(&lab, &to_c, "leaf1", &spines, &[spine_to_c])?;
    to_c.finish().map(drop)
}

fn paths_not_up(status: &Status) -> BTreeSet<(String, Option<VlanId>)> {
    let all = status.peers.iter().flat_map(|peer| {
        let not_up = peer.paths.iter().filter(|path| path.state != State::Up);
        not_up.map(|path| (peer.name.clone(), path.vlan))
    });
    all.collect()
}

#[test]
fn a_cut_uplink_downs_only_its_paths_whatever_the_neighbours_broadcast() -> Result<()> {
    require!("ovs-vswitchd");
    let plan = fat_tree(3, 2, 2)?;
    let lab = cluster(&plan)?.start(braid())?;
    let (on_leaf1, elsewhere) = lab.hosts().split_at(2);
    let vlan = vlans_on_cable(&plan, "leaf1", "spine1")?[0];
    let over_the_cut = |peers: &[Host]| -> BTreeSet<_> {
        let path = |peer: &Host| (peer.name().to_owned(), Some(vlan));
        peers.iter().map(path).collect()
    };
    let expected = [
        (&on_leaf1[0], over_the_cut(elsewhere)),
        (&elsewhere[0], over_the_cut(on_leaf1)),
    ];

    let everybody = "10.9.0.255:9".parse()?;
    let period = Duration::from_millis(5);
    let chatter = Datagrams::start_with(&on_leaf1[1], &on_leaf1[0], everybody, 64, period)?;
    let neighbour = Capture::incoming(&on_leaf1[1], "eth1")?;
    let tagged_chatter = Frame {
        destination: Mac::BROADCAST,
        source: on_leaf1[1].mac("eth1")?,
        vlan: Some(vlan),
        ethertype: 0x0800,
        payload: vec![0; 64],
    };
    lab.cables_between("leaf1", "spine1").fault(Fault::Cut)?;
    for (node, down) in &expected {
        node.wait_for_status("just the cable's paths to fail", |s| {
            paths_not_up(s) == *down
        })?;
    }
    for _ in 0..10 {
        neighbour.send(&tagged_chatter)?;
        chatter.wait_for_more(20)?;
        for (node, down) in &expected {
            // A pause of the software switch takes good paths down too.
            assert!(down.is_subset(&paths_not_up(&node.status()?)));
        }
    }
    lab.restore()?;
    lab.wait_until_all_up()
}

#[test]
fn one_way_traffic_is_not_flooded_for_long_after_the_switches_forget() -> Result<()> {
    const SIZE: usize = 777;
    const PER_INTERVAL: u32 = 10;
    require!("ovs-vswitchd");
    let lab = cluster(&fat_tree(2, 2, 2)?)?.start(braid())?;
    let [a, _, c, bystander] = lab.first_hosts();
    let (address, period) = ((c.ip(), 0).into(), PROBE_INTERVAL / PER_INTERVAL);
    let datagrams = Datagrams::start_with(a, c, address, SIZE, period)?;
    datagrams.wait_for_more(20)?;
    let capture = Capture::incoming(bystander, "eth1")?;
    let mut flooded = Vec::new();
    // An entry that ages out is one that is flushed at some time, so several flushes cover ageing.
    for _ in 0..5 {
        stdout_of(lab.switch_command("ovs-appctl").arg("fdb/flush"))?;
        datagrams.wait_for_more((8 * PER_INTERVAL).into())?;
        let is_ours = |frame: &&Frame| frame.payload.len() == 20 + 8 + SIZE;
        flooded.push(capture.take()?.iter().filter(is_ours).count());
    }
    // The median, with an interval's grace for the switch to act on what it has learnt.
    flooded.sort_unstable();
    assert!(flooded[2] <= 2 * PER_INTERVAL as usize, "{flooded:?}");
    assert_eq!(datagrams.finish()?.lost, 0);
    Ok(())
}
