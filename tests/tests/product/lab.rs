//! The lab itself, on plain links: every other test trusts its faults and its measurements.

use std::time::{Duration, Instant};

use anyhow::Result;
use braid_lab::{
    Capture, Cluster, Datagrams, Exchange, Fault, Frame, Host, Lab, Mac, Rate, Stream, Tcp, VlanId,
    wait_until,
};
use braid_tests::{braid, require};

use crate::checks::EXPERIMENT;

/// Frames that have not come after such a silence count as dropped.
const SILENCE: Duration = Duration::from_millis(400);

fn plain(cluster: Cluster) -> Result<Lab> {
    let lab = cluster.build(braid())?;
    lab.hosts().iter().try_for_each(Host::address_rails)?;
    Ok(lab)
}

fn frame(from: &Host, vlan: Option<u16>, size: usize) -> Result<Frame> {
    Ok(Frame {
        destination: Mac::BROADCAST,
        source: from.mac("eth1")?,
        vlan: vlan.and_then(VlanId::new),
        ethertype: EXPERIMENT,
        payload: vec![7; size],
    })
}

/// How many of `count` copies of a frame get from one host's first rail to another's, unchanged.
fn delivered(from: &Host, to: &Host, frame: &Frame, count: usize) -> Result<usize> {
    let (sender, receiver) = (
        Capture::incoming(from, "eth1")?,
        Capture::incoming(to, "eth1")?,
    );
    (0..count).try_for_each(|_| sender.send(frame))?;
    let (mut arrived, mut latest) = (0, Instant::now());
    wait_until("the frames to stop coming", || {
        let is_silent = latest.elapsed() > SILENCE;
        let new = receiver.take()?.iter().filter(|got| *got == frame).count();
        if new > 0 {
            (arrived, latest) = (arrived + new, Instant::now());
        }
        Ok(is_silent && new == 0 || arrived == count)
    })?;
    Ok(arrived)
}

fn passes(from: &Host, to: &Host, vlan: Option<u16>, size: usize) -> Result<bool> {
    Ok(delivered(from, to, &frame(from, vlan, size)?, 1)? == 1)
}

#[test]
fn cuts_act_in_their_direction_on_every_kind_of_cable() -> Result<()> {
    require!();
    let delayed = Cluster::new(2, 1).delay("n1", 1, Duration::from_millis(1));
    for cluster in [Cluster::new(2, 1), Cluster::back_to_back(1), delayed] {
        let lab = plain(cluster)?;
        let [a, b] = lab.first_hosts();
        let both_ways = |vlan| anyhow::Ok((passes(a, b, vlan, 100)?, passes(b, a, vlan, 100)?));
        for (fault, vlan, expected) in [
            (Fault::Cut, None, (false, false)),
            (Fault::DropOutbound, Some(101), (false, true)),
            (Fault::DropInbound, Some(101), (true, false)),
        ] {
            lab.rail("n1", 1).fault(fault.clone())?;
            assert_eq!(both_ways(vlan)?, expected, "{fault:?}");
            assert_eq!(a.link("eth1")?["operstate"], "UP");
            lab.restore()?;
            assert_eq!(both_ways(vlan)?, (true, true), "after {fault:?}");
        }
    }
    Ok(())
}

#[test]
fn a_fault_between_two_hosts_spares_the_third() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(3, 1))?;
    let [a, b, c] = lab.first_hosts();
    lab.rail("n2", 1).fault(Fault::DropFrom("n1".into()))?;
    for vlan in [None, Some(101)] {
        assert!(!passes(a, b, vlan, 100)?);
        assert!(passes(a, c, vlan, 100)? && passes(c, b, vlan, 100)? && passes(b, a, vlan, 100)?);
    }
    Ok(())
}

#[test]
fn size_faults_drop_only_large_frames() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1).mtu(9000))?;
    let [a, b] = lab.first_hosts();
    lab.rail("n2", 1).fault(Fault::DropLarger(1500))?;
    for vlan in [None, Some(101)] {
        assert!(passes(a, b, vlan, 1500)? && passes(b, a, vlan, 1500)?);
        assert!(!passes(a, b, vlan, 1501)?);
    }
    lab.restore()?;
    assert!(passes(a, b, Some(101), 9000)?);
    Ok(())
}

#[test]
fn a_hung_rail_receives_and_keeps_what_it_cannot_send() -> Result<()> {
    require!();
    let slow = Cluster::new(2, 1).rate(Rate::from_mbps(100));
    for cluster in [slow, Cluster::back_to_back(1)] {
        let lab = plain(cluster)?;
        let [a, b] = lab.first_hosts();
        let (held, capture) = (frame(a, None, 100)?, Capture::incoming(b, "eth1")?);
        lab.rail("n1", 1).fault(Fault::Hang)?;
        assert!(delivered(a, b, &held, 20)? <= 2);
        assert!(passes(b, a, None, 100)?);
        assert_eq!(a.link("eth1")?["operstate"], "UP");
        lab.restore()?;
        let mut arrived = 0;
        capture.take_until(|frame| {
            arrived += usize::from(*frame == held);
            arrived == 20
        })?;
    }
    Ok(())
}

/// An IPv4 packet of 50 bytes, and 12 more behind it.
fn packet_with_trailer(from: &Host, vlan: Option<u16>) -> Result<Frame> {
    let mut packet = frame(from, vlan, 62)?;
    let header = [0x4500_0032_u32, 0, 0x40fd_79d0, 0, 0].map(u32::to_be_bytes);
    packet.payload[..20].copy_from_slice(header.as_flattened());
    packet.ethertype = 0x0800;
    Ok(packet)
}

#[test]
fn a_switch_can_drop_ip_alone() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1))?;
    let [a, b] = lab.first_hosts();
    let mut twice_tagged = packet_with_trailer(a, Some(101))?;
    twice_tagged.payload.splice(..0, [0, 20, 0x08, 0]);
    twice_tagged.ethertype = 0x8100;
    let mut ipv6 = frame(a, Some(101), 100)?;
    ipv6.ethertype = 0x86dd;
    let packets = [packet_with_trailer(a, None)?, ipv6, twice_tagged];
    let count = || -> Result<usize> { packets.iter().map(|it| delivered(a, b, it, 1)).sum() };
    lab.cables_of("sw1").fault(Fault::DropIp)?;
    assert_eq!(count()?, 0);
    assert!(passes(a, b, None, 100)? && passes(b, a, Some(101), 100)?);
    lab.restore()?;
    assert_eq!(count()?, packets.len());
    Ok(())
}

#[test]
fn a_switch_that_calls_netfilter_trims_trailers() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1))?;
    let [a, b] = lab.first_hosts();
    let [sender, receiver] = [Capture::incoming(a, "eth1")?, Capture::incoming(b, "eth1")?];
    let arriving_length = |vlan| {
        let packet = packet_with_trailer(a, vlan)?;
        sender.send(&packet)?;
        let frames = receiver.take_until(|it| it.payload.starts_with(&packet.payload[..20]))?;
        anyhow::Ok(frames.last().map(|frame| frame.payload.len()))
    };
    for vlan in [None, Some(101)] {
        lab.cables_of("sw1").fault(Fault::Netfilter)?;
        assert_eq!(arriving_length(vlan)?, Some(50));
        lab.cables_of("sw1").restore()?;
        assert_eq!(arriving_length(vlan)?, Some(62));
    }
    Ok(())
}

#[test]
fn a_looped_cable_multiplies_a_broadcast_until_it_is_pulled() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1).rate(Rate::from_mbps(100)))?;
    let [a, b] = lab.first_hosts();
    let broadcast = frame(a, Some(101), 100)?;
    assert!(lab.rail("n1", 1).fault(Fault::Loop).is_err());
    for _ in 0..2 {
        let (start, capture) = (Instant::now(), Capture::incoming(b, "eth1")?);
        lab.cables_of("sw1").fault(Fault::Loop)?;
        let (sender, mut copies) = (Capture::incoming(a, "eth1")?, 0);
        sender.send(&broadcast)?;
        wait_until("a storm", || {
            sender.send(&broadcast)?;
            copies += capture
                .take()?
                .iter()
                .filter(|it| **it == broadcast)
                .count();
            Ok(copies > 3000)
        })?;
        assert!((copies as f64) < 11_000.0 * start.elapsed().as_secs_f64());
        lab.restore()?;
        wait_until("the storm to end", || Ok(capture.take()?.is_empty()))?;
    }
    Ok(())
}

#[test]
fn random_loss_takes_its_share() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1))?;
    let [a, b] = lab.first_hosts();
    lab.cables_between("n1", "sw1").fault(Fault::Loss(25.0))?;
    let arrived = delivered(a, b, &frame(a, Some(101), 100)?, 1000)?;
    assert!((660..840).contains(&arrived), "{arrived} of 1000 arrived");
    Ok(())
}

#[test]
fn trunks_drop_untagged_frames_even_after_a_restore() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1).trunks())?;
    let [a, b] = lab.first_hosts();
    assert!(!passes(a, b, None, 100)?);
    lab.cables_of("sw1").fault(Fault::Cut)?;
    lab.restore()?;
    assert!(passes(a, b, Some(101), 100)? && !passes(a, b, None, 100)?);
    Ok(())
}

#[test]
fn a_carrier_can_return_before_forwarding_does() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1))?;
    let [a, b] = lab.first_hosts();
    let carrier = |up| {
        wait_until("carrier", || {
            Ok((b.link("eth1")?["operstate"] == "UP") == up)
        })
    };
    let switch = lab.cables_of("sw1");
    switch.fault(Fault::CarrierLoss)?;
    carrier(false)?;
    switch.fault(Fault::Cut)?;
    switch.clear(Fault::CarrierLoss)?;
    carrier(true)?;
    assert!(!passes(a, b, None, 100)?);
    switch.restore()?;
    wait_until("forwarding", || passes(a, b, None, 100))
}

#[test]
fn a_stream_keeps_under_the_rate_and_its_meter_sees_a_cut() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 1).real_frames())?;
    let [a, b] = lab.first_hosts();
    lab.rail("n1", 1).fault(Fault::Rate(Rate::from_mbps(20)))?;
    let stream = Stream::start_with(a, b, Tcp::to(b.rail_ip(1)))?;
    stream.wait_for_more(1_000_000)?;
    assert!(stream.rate() < Rate::from_mbps(21), "{}", stream.rate());

    let silence = Duration::from_millis(100);
    lab.rail("n2", 1).fault(Fault::Cut)?;
    stream.wait_for_stall(silence)?;
    lab.restore()?;
    stream.wait_for_more(1_000_000)?;
    assert!(stream.longest_gap() >= silence);
    let report = stream.finish()?;
    assert!(
        report.retransmitted > 0 && report.segments > 1000,
        "{report:?}"
    );
    assert!(a.counters()?.get("TcpRetransSegs") > 0);
    Ok(())
}

#[test]
fn a_delay_line_delays_and_keeps_order_and_bursts() -> Result<()> {
    require!();
    let delay = Duration::from_millis(2);
    let lab = plain(Cluster::new(2, 1).delay("n2", 1, delay).whole_bursts())?;
    let [a, b] = lab.first_hosts();
    let tcp = Tcp::to(b.rail_ip(1));
    let exchange = Exchange::start_with(a, b, tcp, 16, Duration::ZERO)?;
    exchange.wait_for_more(10)?;
    assert!(exchange.finish()?.all()[0] >= 2 * delay);

    let address = (b.rail_ip(1), 0).into();
    let datagrams = Datagrams::start_with(a, b, address, 64, delay / 10)?;
    datagrams.wait_for_more(200)?;
    datagrams.finish_intact()?;

    let capture = Capture::incoming(b, "eth1")?;
    let stream = Stream::start_with(a, b, tcp)?;
    capture.take_until(|frame| frame.payload.len() > 2500)?;
    stream.finish().map(drop)
}

#[test]
fn mptcp_uses_every_rail() -> Result<()> {
    require!();
    let lab = plain(Cluster::new(2, 2).rate(Rate::from_mbps(100)))?;
    let [a, b] = lab.first_hosts();
    lab.hosts().iter().try_for_each(Host::enable_mptcp)?;
    let mut tcp = Tcp::to(b.rail_ip(1));
    tcp.mptcp = true;
    let stream = Stream::start_with(a, b, tcp)?;
    wait_until("both rails to carry data", || {
        Ok(a.sent_bytes()?.iter().all(|&bytes| bytes > 500_000))
    })?;
    stream.finish().map(drop)
}

#[test]
fn ping_and_iperf3_run_between_plain_hosts() -> Result<()> {
    require!("ping", "iperf3");
    let cluster = Cluster::linked_switches(0, 2).ipv6();
    let lab = plain(cluster.plain_host("h1", "sw1").plain_host("h2", "sw2"))?;
    let [a, b] = lab.first_hosts();
    a.wait_until_reaches(b.ip6())?;
    a.wait_for_pings(b.ip(), 3, "")?;
    assert!(a.iperf3(b, b.ip(), "-n 5M")? > Rate::default());
    lab.cables_between("sw1", "sw2").fault(Fault::Cut)?;
    assert_eq!(a.ping(b.ip(), "-W0.1")?.received, 0);
    Ok(())
}
