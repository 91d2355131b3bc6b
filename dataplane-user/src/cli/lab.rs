//! `braid lab`: a cluster in network namespaces that stays up.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, Result, bail};
use braid_lab::keeper::{Client, Keeper};
use braid_lab::{Cluster, Fault, SwitchKind, catch_interrupts, check_interrupts};
use braid_maps::{Rate, VlanId};
use clap::{Subcommand, ValueEnum, value_parser};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

/// Keep a cluster in network namespaces, to try Braid and its faults on one machine
#[derive(clap::Args)]
pub struct Args {
    /// Where the lab keeps its files; labs in different directories are independent
    #[arg(long, global = true, value_name = "DIR", env = "BRAID_LAB_DIR")]
    #[arg(default_value = "/run/braid-lab")]
    lab_dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Build a cluster and start Braid on its nodes
    Up(Box<Up>),
    /// List the hosts, the switches and the faults in force
    Status,
    /// Run a command on a host, or among the switches
    Exec {
        /// A host or switch
        name: String,
        /// The command and its arguments [default: a shell]
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Break or restore a cable, or all cables of a switch or host
    #[command(subcommand_value_name = "FAULT", subcommand_help_heading = "Faults")]
    #[command(disable_help_subcommand = true)]
    Fault {
        /// NAME for all its cables, NAME:PORT or NAME:NEIGHBOUR; such as sw1, n1:eth2 or
        /// leaf1:spine2
        target: String,
        #[command(subcommand)]
        change: Change,
    },
    /// Remove the lab, and end the programs that run in it
    Down,
}

#[derive(clap::Args)]
struct Up {
    /// A cabling file, whose fabric is planned and built [default: one switch per rail]
    file: Option<PathBuf>,
    /// The number of nodes
    #[arg(long, value_name = "N", default_value_t = 2, conflicts_with = "file")]
    #[arg(value_parser = value_parser!(u8).range(1..=250))]
    nodes: u8,
    /// The number of rails of each node
    #[arg(long, value_name = "N", default_value_t = 2, conflicts_with = "file")]
    #[arg(value_parser = value_parser!(u8).range(1..=8))]
    rails: u8,
    /// Tag with this VLAN on every rail; may be repeated
    #[arg(long, value_name = "ID", conflicts_with = "file")]
    vlan: Vec<VlanId>,
    /// The speed of the fastest cables; others keep their proportion [default: 1G, or 20M for a
    /// file]
    #[arg(long, value_name = "RATE")]
    speed: Option<Rate>,
    /// The MTU of every cable
    #[arg(long, default_value_t = 1500, value_parser = value_parser!(u32).range(1280..=9000))]
    mtu: u32,
    /// The nodes' probe interval [default: Braid's own, or 200ms for a file]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    probe_interval: Option<Duration>,
    /// More TOML for every node's config, such as [[rule]] tables
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// What plays the switches of a cabling file
    #[arg(long, value_name = "KIND", default_value = "ovs", requires = "file")]
    switches: Switches,
    #[command(flatten, next_help_heading = "Planning a cabling file")]
    planning: super::plan::Planning,
}

#[derive(Clone, Copy, ValueEnum)]
enum Switches {
    /// Open vSwitch, in user space
    Ovs,
    /// Linux bridges, on a kernel with VLAN filtering
    Bridge,
}

#[derive(Subcommand)]
enum Change {
    /// Drop every frame while the carrier stays up
    Cut,
    /// Drop the frames that NAME sends
    DropOut,
    /// Drop the frames that NAME should receive
    DropIn,
    /// Drop the frames that NAME should receive from one host
    DropFrom { host: String },
    /// Drop frames that carry more than BYTES
    DropLarger {
        #[arg(value_name = "BYTES")]
        size: u16,
    },
    /// Drop a share of the frames at random, in each direction
    Loss {
        #[arg(value_parser = percent)]
        percent: f64,
    },
    /// Take the carrier away
    Unplug,
    /// Change the speed without telling anybody
    Speed { rate: Rate },
    /// Stop sending, but keep the carrier and the queue
    Hang,
    /// Drop IPv4 and IPv6, and pass all else, probes included
    DropIp,
    /// Plug both ends of a cable into the switch
    Loop,
    /// Show the switch's frames to netfilter, as bridge-nf-call-iptables=1 does
    Netfilter,
    /// Remove all faults
    Restore,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    let number = number.filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a percentage from 0 to 100, such as 0.5%")
}

impl Change {
    fn into_fault(self) -> Option<Fault> {
        Some(match self {
            Self::Cut => Fault::Cut,
            Self::DropOut => Fault::DropOutbound,
            Self::DropIn => Fault::DropInbound,
            Self::DropFrom { host } => Fault::DropFrom(host),
            Self::DropLarger { size } => Fault::DropLarger(size.into()),
            Self::Loss { percent } => Fault::Loss(percent),
            Self::Unplug => Fault::CarrierLoss,
            Self::Speed { rate } => Fault::Rate(rate),
            Self::Hang => Fault::Hang,
            Self::DropIp => Fault::DropIp,
            Self::Loop => Fault::Loop,
            Self::Netfilter => Fault::Netfilter,
            Self::Restore => return None,
        })
    }
}

pub fn run(Args { lab_dir, action }: Args) -> Result<()> {
    let no_lab = || format!("no lab is up in {}", lab_dir.display());
    let client = || Client::connect(&lab_dir)?.with_context(|| no_lab() + ": run `braid lab up`");
    match action {
        Action::Up(up) => keep_in_background(up.cluster()?, &lab_dir),
        Action::Status => Ok(write!(io::stdout(), "{}", client()?.describe()?)?),
        Action::Exec { name, command } => {
            let mut words = command.into_iter();
            let program = words.next().or_else(|| env::var_os("SHELL"));
            let program = program.unwrap_or_else(|| "sh".into());
            let mut command = client()?.command(&name, &program, &env::current_exe()?)?;
            let error = command.args(words).exec();
            Err(error).with_context(|| format!("cannot run {} on {name}", program.display()))
        }
        Action::Fault { target, change } => client()?.fault(&target, change.into_fault()),
        Action::Down => match Client::connect(&lab_dir)? {
            Some(client) => client.down(),
            None => Ok(writeln!(io::stderr(), "{}", no_lab())?),
        },
    }
}

impl Up {
    fn cluster(&self) -> Result<Cluster> {
        let mut cluster = match &self.file {
            Some(file) => {
                let kind = match self.switches {
                    Switches::Ovs => SwitchKind::OpenVswitch,
                    Switches::Bridge => SwitchKind::LinuxBridge,
                };
                Cluster::fabric(&self.planning.plan(file)?, kind)?
            }
            None => Cluster::new(self.nodes.into(), self.rails.into()),
        };
        if let Some(speed) = self.speed {
            cluster = cluster.scale_to(speed);
        }
        if let Some(interval) = self.probe_interval {
            cluster = cluster.probe_interval(interval);
        }
        if let Some(file) = &self.config {
            let text = fs::read_to_string(file);
            let text = text.with_context(|| format!("cannot read {}", file.display()))?;
            cluster = cluster.config(text.trim_start_matches('\u{feff}'));
        }
        let vlans = self.vlan.iter().map(|vlan| vlan.get());
        Ok(cluster.vlans(vlans).mtu(self.mtu))
    }
}

/// Forks a keeper, and returns in the parent once the lab is up. Until then the keeper shares the
/// terminal, so it prints its own errors and gets Ctrl-C.
fn keep_in_background(cluster: Cluster, directory: &Path) -> Result<()> {
    catch_interrupts()?;
    let (mut is_up, mut tell_up) = io::pipe()?;
    // SAFETY: no other thread has been started, so the child can do all that the parent could.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        drop(tell_up);
        if is_up.read(&mut [0])? == 1 {
            return Ok(());
        }
        match waitpid(child, None)? {
            WaitStatus::Exited(_, code) => process::exit(code),
            _ => bail!("the lab was killed while it was being built"),
        }
    }
    let keeper = Keeper::start(cluster, &env::current_exe()?, directory);
    check_interrupts()?;
    let keeper = keeper?;
    introduce(&keeper)?;
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    tell_up.write_all(&[1])?;
    env::set_current_dir("/")?;
    keeper.serve()
}

fn introduce(keeper: &Keeper) -> io::Result<()> {
    let (lab, mut out) = (keeper.lab(), io::stdout());
    writeln!(out, "{lab}")?;
    if let [first, .., last] = lab.hosts() {
        let (name, rail) = (first.name(), first.rails().next().unwrap_or_default());
        writeln!(out, "Try:\n  braid lab exec {name} ping {}", last.ip())?;
        writeln!(out, "  braid lab fault {name}:{rail} cut")?;
        if first.runs_braid() {
            writeln!(out, "  braid lab exec {name} braid status")?;
        }
        writeln!(out, "  braid lab down")?;
    }
    Ok(())
}
