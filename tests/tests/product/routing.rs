//! Braid's routes beside the administrator's.

use std::net::IpAddr;

use anyhow::Result;
use braid_lab::{Cluster, Host, Lab, Tcp};
use braid_tests::{assert_in_guest, braid, require};

use crate::checks::{SLOW, assert_streams, ip};

const TUNED: &str = "rto_min lock 8ms";

/// Waits until the answer to `ip route get` has all of `wanted`, and none that starts with `!`.
fn wait_for_route(lab: &Lab, query: &str, wanted: &[&str]) -> Result<()> {
    let mut answer = String::new();
    let waited = lab.wait_until(&format!("the route to {query} to be {wanted:?}"), || {
        let route = lab.hosts()[0].run(&format!("ip route get {query}"));
        answer = route.unwrap_or_else(|refusal| refusal.to_string());
        Ok(wanted.iter().all(|word| match word.strip_prefix('!') {
            Some(word) => !answer.contains(word),
            None => answer.contains(word),
        }))
    });
    waited.map_err(|error| error.context(answer))
}

fn our_routes(node: &Host) -> Result<String> {
    node.run("ip route show table all proto 182")
}

#[test]
fn a_host_route_copies_the_subnets_route_and_follows_it() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).ipv6().rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    ip(
        a,
        "address add 10.9.0.71/24 dev braid0
         address add fd09::71/64 dev braid0 nodad
         route change 10.9.0.0/24 dev braid0 src 10.9.0.71 mtu lock 1400 initcwnd 20
         route add fd09::/64 dev braid0 metric 9 src fd09::71 mtu 1400",
    )?;
    let copied = ["src 10.9.0.71", "mtu lock 1400", "initcwnd 20", TUNED];
    wait_for_route(&lab, "10.9.0.2", &copied)?;
    wait_for_route(&lab, "fd09::2", &["src fd09::71", "mtu 1400", TUNED])?;
    let connection = Tcp::default().connect(a, b)?;
    let source = connection.client.local_addr()?.as_socket();
    assert_eq!(source.map(|it| it.ip()), Some([10, 9, 0, 71].into()));
    assert!(connection.client.tcp_mss()? <= 1360);

    // The daemon repairs the gap between these two, and must not stand in the way of the second.
    a.run("ip route del 10.9.0.0/24")?;
    wait_for_route(&lab, "10.9.0.2", &["src 10.9.0.1 ", "!mtu", TUNED])?;
    a.run("ip route add 10.9.0.0/24 dev braid0 rto_min 50ms")?;
    wait_for_route(&lab, "10.9.0.2", &["rto_min lock 50ms"])?;
    lab.wait_until("the daemon to leave the subnet alone", || {
        Ok(a.run("ip route")?.lines().count() == 1)
    })
}

#[test]
fn a_route_that_takes_a_peer_elsewhere_holds_until_it_is_removed() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).ipv6().rate(SLOW).start(braid())?;
    let node = lab.host("n1");
    for (route, query, answer) in [
        ("prohibit 10.9.0.0/30", "10.9.0.2", "Permission denied"),
        ("unreachable fd09::2 metric 5000", "fd09::2", "No route"),
        ("10.9.0.2 via 10.9.0.9 metric 5000", "10.9.0.2", "via"),
        ("10.9.0.0/25 dev eth1", "10.9.0.2", "dev eth1"),
    ] {
        wait_for_route(&lab, query, &[TUNED])?;
        node.run(&format!("ip route add {route}"))?;
        wait_for_route(&lab, query, &[answer, "!rto_min"])?;
        node.run(&format!("ip route del {route}"))?;
    }
    // One that comes while no daemon runs, and before the peer has spoken to the next.
    wait_for_route(&lab, "10.9.0.2", &[TUNED])?;
    lab.host("n2").stop()?;
    node.stop()?;
    node.run("ip route replace prohibit 10.9.0.0/24")?;
    node.start()?;
    wait_for_route(&lab, "10.9.0.2", &["Permission denied"])?;
    wait_for_route(&lab, "fd09::2", &[TUNED])
}

#[test]
fn each_table_gets_host_routes_of_its_own_and_rules_still_choose() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let node = lab.host("n1");
    ip(
        node,
        "route add 10.9.0.0/24 dev braid0 mtu 1300 table 1000
         rule add priority 20 fwmark 7 lookup 1000",
    )?;
    wait_for_route(&lab, "10.9.0.2 mark 7", &["table 1000", "mtu 1300", TUNED])?;
    wait_for_route(&lab, "10.9.0.2", &["!mtu", TUNED])?;

    node.run("ip rule add priority 10 lookup main suppress_prefixlength 24")?;
    wait_for_route(&lab, "10.9.0.2 mark 7", &["table 1000", TUNED])?;
    ip(node, "rule del priority 10\nroute del 10.9.0.0/24")?;
    wait_for_route(&lab, "10.9.0.2", &["unreachable"])?;
    wait_for_route(&lab, "10.9.0.2 mark 7", &[TUNED])
}

/// Gives the first two nodes 10.8.0.N on a device named `top`, which `lines` make.
fn assert_tuned_over(lines: &str) -> Result<()> {
    let lab = Cluster::new(2, 2).rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    for (number, node) in [(1, a), (2, b)] {
        ip(
            node,
            &format!("{lines}\naddress add 10.8.0.{number}/24 dev top"),
        )?;
    }
    wait_for_route(&lab, "10.8.0.2", &["dev top", TUNED])?;
    a.braid("down")?;
    assert_eq!(our_routes(a)?, "");
    Ok(())
}

#[test]
fn peers_on_devices_over_the_interface_get_host_routes_until_down() -> Result<()> {
    require!();
    assert_tuned_over(
        "link add br0 up type bridge
         link set braid0 master br0
         link add top up link br0 type macvlan",
    )
}

#[test]
#[ignore = "needs VLAN devices: `cargo xtask vm` runs it"]
fn peers_on_a_bridge_over_a_vlan_get_host_routes_until_down() -> Result<()> {
    require!();
    assert_in_guest();
    assert_tuned_over(
        "link add top up type bridge
         link add braid0.20 up link braid0 master top type vlan id 20",
    )
}

#[test]
#[ignore = "needs VRFs: `cargo xtask vm` runs it"]
fn all_routes_follow_the_interface_into_a_vrf() -> Result<()> {
    require!("ping");
    assert_in_guest();
    let cluster = Cluster::new(2, 2).ipv6().config("gateway = '10.9.0.9'");
    let lab = cluster.rate(SLOW).start(braid())?;
    let [a, b] = lab.first_hosts();
    ip(
        a,
        "link add red up type vrf table 10\nlink set braid0 master red",
    )?;
    for harm in [
        "",
        "route flush table 10 dev braid0 scope link",
        "link del braid0",
    ] {
        ip(a, harm)?;
        wait_for_route(&lab, "10.9.0.2 vrf red", &["table 10", TUNED])?;
        wait_for_route(&lab, "fd09::2 vrf red", &["table 10", TUNED])?;
        wait_for_route(&lab, "10.8.0.1 vrf red", &["via 10.9.0.9"])?;
        assert_eq!(a.run("ip route")?, "");
    }
    b.wait_until_reaches(a.ip())
}

#[test]
fn the_gateway_carries_the_default_routes_unless_another_comes_first() -> Result<()> {
    require!("ping");
    let cluster = Cluster::new(1, 2).plain_host("router", "sw2").ipv6();
    let lab = cluster.rate(SLOW).build(braid())?;
    let [node, router] = lab.first_hosts();
    let beyond: [IpAddr; 2] = ["10.8.0.1".parse()?, "fd08::1".parse()?];
    ip(
        router,
        "address add 10.8.0.1 dev lo\naddress add fd08::1 dev lo",
    )?;
    node.configure("gateway = ['10.9.0.2', 'fd09::2']")?;
    lab.start()?;
    for address in beyond {
        node.wait_until_reaches(address)?;
    }
    node.run("ip route del default")?;
    node.wait_until_reaches(beyond[0])?;
    assert_streams(node, router, Tcp::to(beyond[0]))?;
    lab.wait_until("the repair to be logged", || {
        Ok(node.log().contains("repaired the route through 10.9.0.2"))
    })?;

    node.run("ip route add default via 10.9.0.9")?;
    node.wait_for_status("a warning", |it| it.warns_of("another default route"))?;
    node.run("ip route del default via 10.9.0.9")?;
    node.wait_for_status("no warning", |it| !it.warns_of("gateway"))?;

    // Its subnet may come later, as by DHCP.
    node.configure("gateway = '10.7.0.9'")?;
    node.braid("reload")?;
    assert!(
        node.status()?
            .warns_of("10.7.0.9 is not in use: it is in no")
    );
    assert_eq!(our_routes(node)?, "");
    node.run("ip address add 10.7.0.1/24 dev braid0")?;
    wait_for_route(&lab, "10.8.0.1", &["via 10.7.0.9"])
}
