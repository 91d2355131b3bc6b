//! The snapshot of the running node.

use anyhow::{Context, Result};

use super::rail::ManagedRail;
use super::{Daemon, now};
use crate::health::{Condition, RailInfo};
use crate::snapshot::{self, Memory, MemoryPart, Snapshot, State};

pub fn snapshot(daemon: &Daemon, with_memory: bool) -> Result<Snapshot> {
    let Daemon {
        machine,
        kernel,
        network,
        ..
    } = daemon;
    let (local, maps) = (network.local(), kernel.maps());
    let mut peers: Vec<_> = network
        .peers()
        .map(|peer| network.describe(peer, &maps.readings(peer.mac())))
        .collect();
    peers.sort_by(|a, b| (&a.name, a.mac).cmp(&(&b.name, b.mac)));
    let described = machine.local(daemon.configuration.setup()).rails;
    let gateways = network.speakers().gateways(local);
    let of_gateways = Vec::from_iter(gateways.iter().filter_map(snapshot::Gateway::warning));
    let mut snapshot = Snapshot {
        version: snapshot::VERSION,
        name: local.name.clone(),
        interface: machine.interface().name.clone(),
        mac: local.codec.mac,
        mtu: local.mtu.into(),
        authenticated: !local.codec.keys.is_empty(),
        probe_interval_us: kernel.settings().probe_interval_us.into(),
        rails: (machine.rails().iter().zip(described))
            .map(|(rail, described)| describe_rail(daemon, rail, &described.info, &peers))
            .collect::<Result<_>>()?,
        peers,
        warnings: [
            daemon.history.complaints(),
            network.warnings(now()),
            machine.warnings(),
            of_gateways,
        ]
        .concat(),
        gateways,
        guests: network.guests(),
        drops: kernel.drops()?,
        activity: maps.activity()?,
        memory: with_memory.then(|| memory(daemon)).transpose()?,
    };
    daemon.add_lldp(&mut snapshot);
    Ok(snapshot)
}

fn describe_rail(
    daemon: &Daemon,
    rail: &ManagedRail,
    info: &RailInfo,
    peers: &[snapshot::Peer],
) -> Result<snapshot::Rail> {
    let device = rail.name();
    let paths = peers.iter().flat_map(|peer| &peer.paths);
    // Peers with fewer rails need not be on this one.
    let is_cut = match paths
        .filter(|it| it.rail == device)
        .map(|it| it.state)
        .min()
    {
        Some(best) => best == State::Down,
        None => daemon.network.misses_paths(rail.number()),
    };
    let trouble = daemon.network.rail_trouble(rail.number());
    let (state, reason) = match info.condition {
        Condition::NoCarrier => (State::Down, Some(rail.why_down())),
        Condition::Drained => (State::Drained, Some(rail.why_drained().into())),
        Condition::Up if is_cut => (
            State::Down,
            Some(
                trouble
                    .unwrap_or("has carrier, but no peer answers on it")
                    .into(),
            ),
        ),
        Condition::Up => (State::Up, None),
    };
    let traffic = daemon.kernel.maps().traffic(rail.number())?;
    let nic = rail.nic();
    let mode_reason = nic.map_or_else(|| Some("no NIC".into()), |nic| nic.xdp.clone().err());
    Ok(snapshot::Rail {
        device,
        state,
        reason,
        speed_bps: info.speed.bps(),
        mtu: nic.map(|nic| nic.link.mtu),
        mac: daemon.machine.interface().identity.with_rail(rail.number()),
        vlans: rail.setup().vlans.clone(),
        unheard_vlans: daemon.network.unheard_vlans(rail.number()),
        switch: None,
        switch_port: None,
        hook: nic.map(|nic| nic.hook.name().into()),
        mode: if mode_reason.is_none() { "xdp" } else { "tc" }.into(),
        mode_reason,
        tx_bytes: traffic.tx_bytes,
        rx_bytes: traffic.rx_bytes,
    })
}

fn memory(
    Daemon {
        machine,
        kernel,
        network,
        history,
        ..
    }: &Daemon,
) -> Result<Memory> {
    let part = |name: &str, fixed: usize, peers: usize| MemoryPart {
        name: name.into(),
        fixed_bytes: fixed as u64,
        peer_bytes: peers as u64,
    };
    let maps = kernel.memory()?;
    let peers = network.peers().count();
    let daemon = vec![
        part("peers", 0, network.bytes()),
        part("host routes", 0, machine.route_bytes(network)),
        part("guests", network.guest_bytes(), 0),
        part("events", history.bytes(), 0),
    ];
    let sum = |of: fn(&MemoryPart) -> u64| maps.iter().chain(&daemon).map(of).sum::<u64>();
    let (fixed, for_peers) = (sum(|part| part.fixed_bytes), sum(|part| part.peer_bytes));
    let resident = procfs::process::Process::myself()?.status()?.vmrss;
    Ok(Memory {
        total_bytes: fixed + for_peers,
        per_peer_bytes: for_peers.checked_div(peers as u64).unwrap_or(0),
        resident_bytes: resident.context("/proc/self/status has no VmRSS")? * 1024,
        maps,
        daemon,
    })
}
