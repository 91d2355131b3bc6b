//! Starting: checks first, then either a new dataplane, which is undone if it cannot be finished,
//! or the adoption of a running one, which is left running whatever happens.

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::mpsc;

use super::configuration::Configuration;
use super::history::History;
use super::identity::Store;
use super::interface::{self, Interface};
use super::journal::Journal;
use super::kernel::Kernel;
use super::lldp::Lldp;
use super::lock::Lock;
use super::machine::Machine;
use super::neighbours::Neighbours;
use super::rails::Rails;
use super::routes::Routes;
use super::waiting::Waiting;
use super::{Daemon, Presence, RECONCILE_PERIOD, lookup, now, teardown};
use crate::config::{Setup, Source, Xdp};
use crate::control::{self, Call};
use crate::datapath::{self, Datapath, Pins};
use crate::health::{Moment, Network, Surveyor};
use crate::node::Node;
use crate::os::{Direction, Link, Netlink};

pub fn start(
    node: &Node,
    source: Source,
    netlink: Netlink,
    calls: mpsc::Sender<Call>,
) -> Result<Daemon> {
    let config = source.load()?;
    let version = datapath::check_kernel()?;
    datapath::check_privileges()?;
    let setup = Setup::load(config)?;
    let links = netlink.links().context("cannot list the network devices")?;
    let nics = lookup::find_all(node, &setup.rails, &links)?;
    lookup::ensure_some(&setup.rails, &links)?;
    datapath::check_bpffs(&node.pin_dir)?;

    let pins = Pins::of(node);
    let name = &node.interface;
    let Some(lock) = Lock::take(node, &pins)? else {
        bail!(
            "another daemon is already running for {name}: stop it first, or use `braid reload` \
             to change its config"
        );
    };
    let existing = links.iter().find(|link| link.name == *name);
    if let Some(link) = existing
        && let Err(error) = check_existing(&netlink, &pins, link, &links)
    {
        lock.remove(node, &[]);
        return Err(error);
    }
    let is_running = pins.has_maps() || existing.is_some();
    let build = || {
        let history = History::default();
        let control = control::serve(node, calls.clone(), history.sender())?;
        let configuration = Configuration::new(source, setup, calls);
        let setup = configuration.setup();
        let (mut journal, damage) = Journal::open(node);
        if let Some(error) = damage {
            tracing::warn!("{error:#}; `braid down` will not restore the NICs' flags and MTUs");
        }
        journal.update(|record| record.made_dirs.extend(lock.made.iter().cloned()))?;
        let mut datapath = Datapath::load(pins.clone(), setup.config.max_peers)?;
        if let Err(error) = datapath.forward_logs() {
            tracing::warn!("cannot read the kernel programs' log: {error:#}");
        }

        let kernel = Kernel::new(datapath)?;
        let settings = kernel.settings();
        let is_adopted = settings.layout_version != 0;
        let store = Store::open(node);
        let (mac, epoch) = if is_adopted {
            (settings.mac, settings.epoch)
        } else {
            let macs = Vec::from_iter(nics.iter().flatten().map(|link| link.permanent_mac));
            (store.identity(name, &macs, existing), fastrand::u32(..))
        };
        let rails = Rails::number(&setup.rails, &nics, &store.with_numbers(*settings, &nics));
        let (interface, routes) = (Interface::new(name, mac, store), Routes::new(version));
        let machine = Machine::new(node, epoch, netlink, journal, interface, rails, routes);
        let presence = Presence {
            node: node.clone(),
            control,
            lock: lock.clone(),
        };
        let mut daemon = take_over(configuration, machine, kernel, history, presence)?;
        // A dataplane that runs already is better off with a daemon that has complaints than without.
        if let Err(error) = daemon.reconcile(false)
            && !is_adopted
        {
            return Err(error);
        }
        daemon.repair(false);
        let rails = daemon.machine.rails().names();
        tracing::info!(
            "{} {name} ({mac}) on {rails}",
            if is_adopted { "adopted" } else { "created" }
        );
        anyhow::Ok(daemon)
    };
    match build() {
        Ok(daemon) => Ok(daemon),
        Err(error) if is_running => Err(error),
        Err(error) => match teardown::remove_all(node, lock) {
            Ok(()) => Err(error),
            Err(undo) => Err(error.context(format!(
                "the start failed, and so did undoing it ({undo:#}): run `braid down`"
            ))),
        },
    }
}

fn check_existing(netlink: &Netlink, pins: &Pins, link: &Link, links: &[Link]) -> Result<()> {
    interface::ensure_ours(link, links)?;
    ensure!(
        pins.has_maps() || !datapath::is_attached(netlink, link, Direction::Egress)?,
        "{} is already running, but its pins are not in {}: give the --pin-dir that it was \
         started with (`ip netns exec` hides pins; `nsenter --net` does not), or run `braid down`",
        link.name,
        pins.dir.display()
    );
    Ok(())
}

fn take_over(
    configuration: Configuration,
    mut machine: Machine,
    mut kernel: Kernel,
    history: History,
    presence: Presence,
) -> Result<Daemon> {
    let setup = configuration.setup();
    drop(machine.claim(kernel.datapath(), &setup.config)?);
    check_rails(machine.rails(), setup.config.xdp)?;
    kernel.datapath().commit()?;
    let (local, maps) = (machine.local(setup), kernel.maps());
    let (mut network, actions) = Network::start(now(), local, &maps.lanes(), &maps.peers());
    network.adopt_guests(now(), &kernel.datapath().maps.take_guest_tables());
    let mut daemon = Daemon {
        configuration,
        machine,
        kernel,
        network,
        neighbours: Neighbours::new()?,
        announce_again: Moment::NEVER,
        surveyor: Surveyor::default(),
        lldp: Lldp::default(),
        history,
        waiting: Waiting::default(),
        reload: None,
        presence,
        next_reconcile: now() + RECONCILE_PERIOD,
    };
    daemon.carry_out(actions);
    Ok(daemon)
}

fn check_rails(rails: &Rails, xdp: Xdp) -> Result<()> {
    let has_none = rails.links().next().is_none();
    for rail in rails.iter() {
        let name = rail.name();
        match (rail.trouble(), rail.nic().map(|nic| &nic.xdp)) {
            (Some(trouble), _) if has_none || rail.setup().required => {
                bail!("rail {name}: {trouble}")
            }
            (Some(trouble), _) => {
                tracing::warn!("rail {name}: {trouble}; running without it for now");
            }
            (_, Some(Err(reason))) if xdp == Xdp::On => {
                tracing::warn!("rail {name} runs on TC: {reason}");
            }
            _ => {}
        }
    }
    Ok(())
}
