//! The daemon: one task that joins the owners of its state.
//!
//! | owner | of |
//! |---|---|
//! | [`Configuration`] | the config in force, and the metrics server that it names |
//! | [`Machine`] | the interface, the rails' NICs, the routes and the journal |
//! | [`Kernel`] | the programs and their maps |
//! | [`Network`] | the peers, their paths and their shares |
//! | [`Neighbours`] | the gateways, and the sockets by which they are probed |
//! | [`Surveyor`] | the view of the whole cluster, and this node's part in it |
//! | [`Lldp`] | what the switches announce |
//! | [`History`] | events and the log |
//! | [`Reload`] | a config that waits for the NICs to take it |
//! | [`Waiting`] | commands that end once the peers have followed them |

mod announce;
mod belongings;
mod cluster;
mod commands;
mod configuration;
mod groups;
mod history;
mod identity;
mod interface;
mod journal;
mod kernel;
mod lldp;
mod lock;
mod lookup;
mod machine;
mod neighbours;
mod nic;
mod rail;
mod rails;
mod refit;
mod reload;
mod routes;
mod settings;
mod start;
mod status;
mod stuck;
mod teardown;
mod trouble;
mod turns;
mod waiting;
mod xdp;

use std::future::poll_fn;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use self::configuration::Configuration;
use self::history::History;
use self::kernel::Kernel;
use self::lldp::Lldp;
use self::lock::Lock;
pub use self::lookup::find as find_nic;
use self::machine::{Flaps, Machine};
use self::neighbours::Neighbours;
use self::reload::Reload;
pub use self::teardown::down;
use self::waiting::Waiting;
use crate::config::Source;
use crate::control;
use crate::datapath::Pins;
use crate::health::{Actions, Moment, Network, Surveyor, TICK};
use crate::node::Node;
use crate::os::{Monitor, Netlink};

/// How often the machine is compared with what it should be, besides on every notification.
const RECONCILE_PERIOD: Duration = Duration::from_secs(1);
/// In so many ticks a path shows that it is silent, or drops IP.
const FIRST_CHECKS: u8 = 10;
/// An announcement can be lost, or come before a port forwards.
const ANNOUNCE_AGAIN: Duration = Duration::from_millis(300);

struct Daemon {
    configuration: Configuration,
    machine: Machine,
    kernel: Kernel,
    network: Network,
    neighbours: Neighbours,
    /// When the switches are told once more where the node and its guests are.
    announce_again: Moment,
    surveyor: Surveyor,
    lldp: Lldp,
    history: History,
    waiting: Waiting,
    reload: Option<Reload>,
    next_reconcile: Moment,
    presence: Presence,
}

/// What keeps other daemons out, and lets commands in.
struct Presence {
    node: Node,
    control: control::Server,
    lock: Lock,
}

/// The clock that the kernel programs read.
fn now() -> Moment {
    let time = ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has this clock");
    Moment {
        ns: Duration::from(time).as_nanos() as u64,
    }
}

/// Runs until a signal or `braid down` ends it, and leaves the dataplane in place.
pub async fn run(node: &Node, source: Source) -> Result<()> {
    // From here on a signal waits for the start to finish, or to undo itself.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let netlink = Netlink::open()?;
    let monitor = Monitor::open(&netlink)?;
    let (sender, mut calls) = mpsc::channel(16);
    let mut daemon = start::start(node, source, netlink, sender)?;
    // Loading the programs leaves megabytes of free heap, which glibc would keep for ever.
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
    notify(NotifyState::Ready);

    // What an earlier daemon left is told to nobody before it has been checked.
    let has_adopted = daemon.network.peers().next().is_some();
    let mut mute_ticks = FIRST_CHECKS * u8::from(has_adopted);
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut watchdog = tokio::time::interval(Duration::from_secs(1));
    loop {
        let has_more = daemon.receive();
        // Beacons that wait behind other frames must not be taken for lost.
        let beacons = (daemon.network.speakers().next_beacons()).filter(|_| !has_more);
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => daemon.reload(None),
            _ = ticks.tick() => {
                daemon.tick();
                mute_ticks = mute_ticks.saturating_sub(1);
            }
            () = sleep_until(beacons) => daemon.beat(),
            _ = watchdog.tick() => notify(NotifyState::Watchdog),
            () = monitor.changed(daemon.machine.route_filter()) => daemon.repair(true),
            Some(call) = calls.recv(), if mute_ticks == 0 => {
                if daemon.answer(call).is_break() {
                    break;
                }
            }
            () = poll_fn(|context| daemon.machine.rails().poll_arrival(context)) => {}
            () = tokio::task::yield_now(), if has_more => {}
        }
    }
    notify(NotifyState::Stopping);
    tracing::info!("stopping; the dataplane stays until `braid down`");
    daemon.machine.leave_running()
}

async fn sleep_until(moment: Option<Moment>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment - now()).await,
        None => std::future::pending().await,
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify the service manager: {error}");
    }
}

impl Daemon {
    /// Takes the control frames that are queued. Tells whether it left some.
    fn receive(&mut self) -> bool {
        let batch = self.machine.rails().receive();
        if !batch.arrivals.is_empty() {
            let actions = self.network.receive(now(), &batch.arrivals);
            self.carry_out(actions);
        }
        batch.has_more
    }

    fn beat(&mut self) {
        let arrivals = self.machine.rails().receive().arrivals;
        let actions = self.network.beat(now(), &arrivals, &self.kernel);
        self.carry_out(actions);
    }

    fn watch_plain_hosts(&mut self, now: Moment) {
        let (interface, maps) = (self.machine.interface(), self.kernel.maps());
        let surveyed = (self.neighbours).survey(now, interface, maps, &mut self.network);
        self.neighbours.receive(self.network.witnesses());
        let announced = (now >= self.announce_again).then(|| {
            self.announce_again = Moment::NEVER;
            self.machine.announce_macs(&maps.guests())
        });
        if let Err(error) = surveyed.and(announced.unwrap_or(Ok(()))) {
            self.history.complain(&error);
        }
    }

    fn tick(&mut self) {
        self.watch_plain_hosts(now());
        let arrivals = self.machine.rails().receive().arrivals;
        let now = now();
        // Before this tick's probes go out: no NIC has finished with a frame that it was just given.
        self.free_stuck_rails(now);
        let actions = self.network.tick(now, &arrivals, &mut self.kernel);
        self.carry_out(actions);
        self.survey(now);
        self.kernel.retire_idle(now);
        self.finish_commands(now);
        if self.machine.take_turns(now, &self.network) || now >= self.next_reconcile {
            self.repair(false);
        }
        self.finish_reload();
        self.history.tick(now);
    }

    fn free_stuck_rails(&mut self, now: Moment) {
        for rail in self.machine.find_stuck_rails(now, &self.network) {
            let actions = self.network.note_stuck(now, rail);
            self.carry_out(actions);
            if let Some(event) = self.machine.free_stuck_rail(rail) {
                self.history.record(event);
            }
        }
    }

    /// A failure is logged, since the next change of the same thing writes it again, and the
    /// dataplane works on meanwhile.
    fn carry_out(&mut self, mut actions: Actions) {
        let answers = self.surveyor.follow(now(), &self.network, &actions);
        actions.frames.extend(answers);
        let (network, setup) = (&self.network, self.configuration.setup());
        let settings = settings::of(network, &self.machine, &setup.config, self.next_reconcile);
        let written = self.kernel.write(&actions, settings);
        if written.announce.is_some() {
            self.announce_again = now() + ANNOUNCE_AGAIN;
        }
        let announced = written
            .announce
            .map(|guests| self.machine.announce_macs(&guests));
        let sized = self.machine.size_bursts(network);
        for error in [written.result, sized]
            .into_iter()
            .chain(announced)
            .filter_map(Result::err)
        {
            self.history.complain(&error);
        }
        self.machine.change_routes(&actions.routes);
        self.machine
            .rails()
            .send(&network.local().codec, &actions.frames);
        let node = network.local().codec.mac;
        (self.neighbours).ask(self.machine.rails(), node, &actions.questions);
        self.history.record_all(actions.events);
    }

    /// Reconciles, and reports what had been undone behind our back. What fails is tried again the
    /// next time, and shows in health until then.
    fn repair(&mut self, check_routes: bool) {
        self.history.forgive();
        let results = [
            self.restore_run_dir(),
            self.restore_pins(),
            self.reconcile(check_routes),
            self.configuration.serve_metrics().map(|()| Vec::new()),
        ];
        let troubles = self.machine.take_troubles().into_iter().map(Err);
        for result in results.into_iter().chain(troubles) {
            match result {
                Ok(repairs) => self.history.note_repairs(repairs),
                Err(error) => self.history.complain(&error),
            }
        }
    }

    fn restore_run_dir(&mut self) -> Result<Vec<String>> {
        let Presence {
            node,
            control,
            lock,
        } = &mut self.presence;
        let lacked = lock.restore_run_dir(node)?
            | self.machine.journal().restore()?
            | control.restore(node)?;
        let what = || format!("the files in {}", node.run_dir.display());
        Ok(Vec::from_iter(lacked.then(what)))
    }

    fn restore_pins(&mut self) -> Result<Vec<String>> {
        let Presence { node, lock, .. } = &mut self.presence;
        let pins = Pins::of(node);
        let what = format!("the pins in {}", pins.dir.display());
        let mut restore =
            || anyhow::Ok(lock.restore_pin_dir(&pins)? | self.kernel.datapath().restore_pins()?);
        let lacked = restore().with_context(|| {
            format!("cannot restore {what}, so traffic may stop with the daemon")
        })?;
        Ok(Vec::from_iter(lacked.then_some(what)))
    }

    /// Compares the machine with what it should be, sets it right, and returns what was amiss.
    /// Starting, reloading, following a carrier and repairing after a network manager are all this
    /// one step.
    fn reconcile(&mut self, check_routes: bool) -> Result<Vec<String>> {
        self.next_reconcile = now() + RECONCILE_PERIOD;
        let config = &self.configuration.setup().config;
        let survey = self.machine.claim(self.kernel.datapath(), config)?;
        self.publish(&survey.flaps);
        if let Err(error) = self.lldp.listen(now(), self.machine.rails()) {
            self.history.complain(&error);
        }
        let config = &self.configuration.setup().config;
        self.kernel
            .steer(&self.machine.steered_addresses(&survey, config))?;
        self.machine
            .open(survey, config, &self.network, check_routes)
    }

    /// Tells the network, and through it the maps and the peers, what the node now is.
    fn publish(&mut self, flaps: &Flaps) {
        let local = self.machine.local(self.configuration.setup());
        let events = self.machine.rails().changes(self.network.local(), &local);
        self.history.record_all(events);
        let actions = self.network.configure(now(), local, flaps);
        self.carry_out(actions);
    }
}
