//! What several topics ask of a running cluster.

use std::net::{IpAddr, TcpListener, TcpStream};

use anyhow::{Context, Result};
use braid_lab::{
    Capture, Connection, Frame, Host, Lab, Mac, Namespace, PATIENCE, RailStatus, Rate, Stream, Tcp,
    wait_until,
};

/// Leaves most of the CPU to other tests.
pub const SLOW: Rate = Rate::from_mbps(100);
pub const MEGABYTE: u64 = 1 << 20;
/// An ethertype for experiments, and not Braid's.
pub const EXPERIMENT: u16 = 0x88b5;

/// The device that has the host's address.
pub fn device(host: &Host) -> &'static str {
    if host.runs_braid() { "braid0" } else { "eth1" }
}

/// Runs each line as a command of `ip`, in quick succession.
pub fn ip(host: &Namespace, lines: &str) -> Result<()> {
    host.batch("ip", &[lines.into()])
}

/// Leaves the interface's addresses to another program.
pub fn leave_out_addresses(node: &Host) -> Result<()> {
    let config = std::fs::read_to_string(node.config_path())?;
    let config = config.replace("addresses =", "# addresses =");
    Ok(std::fs::write(node.config_path(), config)?)
}

/// The bytes that each rail has sent and received.
pub fn rail_bytes(node: &Host) -> Result<Vec<u64>> {
    let count = |rail: &RailStatus| {
        let counts = ["tx_bytes", "rx_bytes"].map(|key| rail.more[key].as_u64());
        counts.into_iter().flatten().sum()
    };
    Ok(node.status()?.rails.iter().map(count).collect())
}

/// Waits until every rail of the node has carried another half megabyte.
pub fn wait_until_striped(lab: &Lab, node: &Host) -> Result<()> {
    let before = rail_bytes(node)?;
    lab.wait_until("every rail to carry data", || {
        let mut rails = rail_bytes(node)?.into_iter().zip(&before);
        Ok(rails.all(|(now, before)| now > before + MEGABYTE / 2))
    })
}

/// Fails unless one stream arrives intact over all rails of its sender.
pub fn assert_stripes(lab: &Lab, from: &Host, to: &Host) -> Result<()> {
    let stream = Stream::start(from, to)?;
    wait_until_striped(lab, from)?;
    stream.finish().map(drop)
}

/// Fails unless one stream from a guest of `node` arrives intact, and takes each of its rails for a
/// good part.
pub fn assert_guest_stripes(node: &Host, from: &Namespace, to: (&Namespace, IpAddr)) -> Result<()> {
    const LENGTH: u64 = 4 * MEGABYTE;
    let listener = to.0.enter(|| Ok(TcpListener::bind((to.1, 0))?))?;
    let address = listener.local_addr()?;
    // The nodes must first tell each other of their guests.
    let striped = wait_until("a guest's stream to be striped", || {
        let connection = Connection {
            client: (from.enter(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?))?).into(),
            server: listener.accept()?.0.into(),
            listener: listener.try_clone()?.into(),
        };
        let before = node.sent_bytes()?;
        Stream::transfer(vec![connection], LENGTH)?;
        let mut sent = node.sent_bytes()?.into_iter().zip(before);
        Ok(sent.all(|(now, before)| now - before > LENGTH / 4))
    });
    striped.with_context(|| node.report())
}

/// Fails unless one stream arrives intact.
pub fn assert_streams(from: &Host, to: &Host, tcp: Tcp) -> Result<()> {
    let stream = Stream::start_with(from, to, tcp)?;
    stream.wait_for_more(MEGABYTE)?;
    stream.finish().map(drop)
}

/// Fails unless each host's broadcasts and multicasts come once to every other and never back.
pub fn assert_all_hear_each_once(lab: &Lab) -> Result<()> {
    let groups = [Mac::BROADCAST, Mac::new([1, 0, 0x5e, 1, 2, 3])];
    let open = |host: &Host| Capture::incoming(host, device(host));
    let taps = lab.hosts().iter().map(open).collect::<Result<Vec<_>>>()?;
    for (sender, socket) in lab.hosts().iter().zip(&taps) {
        let source = sender.mac(device(sender))?;
        let send = |number: u8| {
            socket.send(&Frame {
                destination: groups[usize::from(number % 2)],
                source,
                vlan: None,
                ethertype: EXPERIMENT,
                payload: vec![number; 64],
            })
        };
        let mut heard = vec![Vec::new(); taps.len()];
        let mut send_until_heard = |marker| {
            lab.wait_until(&format!("all to hear {}", sender.name()), || {
                send(marker)?;
                let mut all_have = true;
                for ((host, tap), heard) in lab.hosts().iter().zip(&taps).zip(&mut heard) {
                    let frames = tap.take()?.into_iter();
                    let ours = frames.filter(|f| (f.source, f.ethertype) == (source, EXPERIMENT));
                    heard.extend(ours.map(|frame| frame.payload[0]));
                    all_have &= heard.contains(&marker) || host.name() == sender.name();
                }
                Ok(all_have)
            })
        };
        // The first marker waits out a failover, and the last one the frames before it.
        let counted = 1..41;
        send_until_heard(0)?;
        counted.clone().try_for_each(send)?;
        send_until_heard(counted.end)?;

        for (listener, mut heard) in lab.hosts().iter().zip(heard) {
            let (from, to) = (sender.name(), listener.name());
            if from == to {
                assert!(heard.is_empty(), "{from} heard itself: {heard:?}");
            } else {
                heard.retain(|number| counted.contains(number));
                heard.sort_unstable();
                assert_eq!(
                    heard,
                    Vec::from_iter(counted.clone()),
                    "from {from} at {to}"
                );
            }
        }
    }
    Ok(())
}

/// All that Braid may change on a node.
pub fn machine(node: &Host) -> Result<String> {
    let mut state = format!("{:?}\n", node.pins()?);
    for command in [
        "ip -d link",
        "ip -4 address",
        "ip -4 route show table all",
        "tc qdisc",
        "bridge fdb show state permanent",
    ] {
        state += &node.run(command)?;
    }
    // Multicast groups come and go as IPv6 starts.
    Ok(state
        .lines()
        .filter(|line| !line.starts_with("33:33"))
        .collect::<Vec<_>>()
        .join("\n"))
}
