//! Starting: checks first, then either a new dataplane, which is undone if it cannot be finished,
//! or the adoption of a running one, which is left running whatever happens.

use anyhow::{Context, Result, bail, ensure};
use braid_maps::{Settings, limits};
use tokio::sync::mpsc;

use super::history::History;
use super::interface::{self, Interface};
use super::journal::Journal;
use super::lock::Lock;
use super::rail::Rail;
use super::routes::HostRoutes;
use super::{Daemon, lookup, now, teardown};
use crate::config::{Setup, Source, Xdp};
use crate::control::{self, Call};
use crate::datapath::{self, Datapath, Pins};
use crate::health::Network;
use crate::metrics;
use crate::node::Node;
use crate::os::{Direction, Link, Netlink};
use crate::report::text::some_of;

pub fn start(
    node: &Node,
    source: Source,
    netlink: Netlink,
    calls: mpsc::Sender<Call>,
) -> Result<(Daemon, Lock, control::Server)> {
    let config = source.load()?;
    let kernel = datapath::check_kernel()?;
    datapath::check_privileges()?;
    let setup = Setup::load(config)?;
    let links = netlink.links().context("cannot list the network devices")?;
    let nics = lookup::find_all(node, &setup.rails, &links)?;
    lookup::ensure_some(&setup.rails, &links)?;
    datapath::check_bpffs(&node.pin_dir)?;

    let pins = Pins::of(node);
    let name = &node.interface;
    let Some(lock) = Lock::take(node, Some(&pins))? else {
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
        let metrics = setup
            .config
            .metrics_listen
            .map(|listen| metrics::serve(listen, calls.clone()))
            .transpose()?;
        let mut journal = Journal::open(node)?;
        journal.update(|record| record.made_dirs.extend(lock.made.iter().cloned()))?;
        let mut datapath = Datapath::load(pins.clone(), setup.config.max_peers)?;
        datapath.forward_logs()?;

        let mut settings = datapath.maps.settings()?;
        let is_adopted = settings.layout_version != 0;
        if !is_adopted {
            settings.mac =
                interface::derive_mac(name, nics.iter().flatten().map(|link| link.permanent_mac));
            settings.epoch = fastrand::u32(..);
        }
        let mac = existing.map_or(settings.mac, |link| link.mac);
        let mut daemon = Daemon {
            node: node.clone(),
            rails: number_rails(&setup, &nics, &settings),
            network: Network::default(),
            source,
            setup,
            netlink,
            pins: pins.clone(),
            datapath,
            journal,
            interface: Interface::new(name, mac),
            host_routes: HostRoutes::new(kernel),
            history,
            settings,
            flood: Vec::new(),
            drops: Default::default(),
            waiting: Vec::new(),
            next_reconcile: now(),
            calls,
            metrics,
        };
        daemon.take_over()?;
        let rails = some_of(daemon.rails.iter().map(Rail::name));
        tracing::info!(
            "{} {name} ({mac}) on {rails}",
            if is_adopted { "adopted" } else { "created" }
        );
        anyhow::Ok((daemon, control))
    };
    match build() {
        Ok((daemon, control)) => Ok((daemon, lock, control)),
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

impl Daemon {
    fn take_over(&mut self) -> Result<()> {
        let links = self.claim_devices(&mut Vec::new())?;
        for rail in &self.rails {
            match (&rail.trouble, rail.nic.as_ref().map(|nic| &nic.xdp)) {
                // A NIC that is there and cannot be used is a mistake to be told now.
                (Some(trouble), _) if rail.choose(&links).is_ok() => {
                    bail!("rail {}: {trouble}", rail.name())
                }
                (Some(trouble), _) => tracing::warn!(
                    "rail {}: {trouble}; running without it for now",
                    rail.name()
                ),
                (_, Some(Err(reason))) if self.setup.config.xdp == Xdp::On => {
                    tracing::warn!("rail {} runs on TC: {reason}", rail.name());
                }
                _ => {}
            }
        }
        self.datapath.commit()?;
        // Only now, or the state machines would take the rails for unplugged.
        self.network = Network::new(
            now(),
            self.local(&self.journal),
            &self.datapath.maps.lanes(),
        );
        self.network.adopt(now(), self.datapath.maps.peers());
        self.reconcile(false).map(drop)
    }
}

/// A rail's number is part of its MAC. It keeps the one that it has in the maps, and otherwise gets
/// one by the order of the NICs' own MACs, so that the order of the config does not matter.
fn number_rails(setup: &Setup, nics: &[Option<&Link>], settings: &Settings) -> Vec<Rail> {
    let held = |nic: &Option<&Link>| {
        settings
            .rails
            .iter()
            .position(|rail| Some(rail.ifindex) == nic.map(|link| link.index))
    };
    let mut numbers: Vec<Option<usize>> = nics.iter().map(held).collect();
    let mut order: Vec<usize> = (0..nics.len())
        .filter(|&place| numbers[place].is_none())
        .collect();
    order.sort_by_key(|&place| {
        (
            nics[place].is_none(),
            nics[place].map(|link| link.permanent_mac),
        )
    });
    for place in order {
        // Peers may still have paths to a number that another NIC had until now.
        numbers[place] = (0..limits::RAILS)
            .filter(|&number| !numbers.contains(&Some(number)))
            .min_by_key(|&number| settings.rails[number].ifindex != 0);
    }
    setup
        .rails
        .iter()
        .zip(numbers)
        .map(|(rail, number)| {
            Rail::new(
                number.expect("the config has no more rails than there are numbers") as u8,
                rail.clone(),
            )
        })
        .collect()
}
