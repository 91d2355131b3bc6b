//! Running Braid on a host of the lab.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::Signal;

use crate::{Host, Process, State, Status, stdout_of, wait_for};

/// How much of a log a failure shows.
const REPORTED_LOG_LINES: usize = 40;

impl Host {
    /// A command that will run inside, and in which `braid` finds this host's directories.
    pub fn shell_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.env("BRAID_RUN_DIR", self.run_dir());
        command.env("BRAID_PIN_DIR", self.pin_dir());
        command.env("BRAID_STATE_DIR", self.file("state"));
        command
    }

    /// Replaces this host's `braid`, as a package would. A daemon that runs stays as it is.
    pub fn install(&self, braid: &Path) -> Result<()> {
        *self.binary() = path::absolute(braid)?;
        Ok(())
    }

    fn binary(&self) -> MutexGuard<'_, PathBuf> {
        self.braid.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `braid` with these arguments, split at white space, ready to run on this host.
    pub fn braid_command(&self, arguments: &str) -> Command {
        let mut command = self.shell_command(&*self.binary());
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs `braid` with these arguments and returns what it printed. Failure is an error.
    pub fn braid(&self, arguments: &str) -> Result<String> {
        stdout_of(&mut self.braid_command(arguments))
    }

    /// Starts the daemon with the host's config and waits until it answers.
    pub fn start(&self) -> Result<()> {
        self.spawn()?;
        self.wait_until_ready()
    }

    /// Starts `braid run` with these flags instead of the config, and waits until it answers.
    pub fn start_with(&self, flags: &str) -> Result<()> {
        self.spawn_daemon(self.braid_command(&format!("run {flags}")))?;
        self.wait_until_ready()
    }

    /// Starts the daemon with the host's config, without waiting.
    pub fn spawn(&self) -> Result<()> {
        let mut command = self.braid_command("run --config");
        command.arg(self.config_path());
        self.spawn_daemon(command)
    }

    /// Starts any command as this host's daemon, without waiting.
    pub fn spawn_daemon(&self, mut command: Command) -> Result<()> {
        ensure!(!self.is_running(), "{} has a daemon already", self.name());
        let mut options = File::options();
        let log = options.create(true).append(true).open(self.file("log"))?;
        command.stdout(log.try_clone()?).stderr(log);
        *self.daemon() = Some(Process::spawn(command)?);
        Ok(())
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        self.wait_for_status("the daemon to answer", |_| true)?;
        Ok(())
    }

    fn daemon(&self) -> MutexGuard<'_, Option<Process>> {
        self.daemon.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_daemon<T>(&self, action: impl FnOnce(&mut Process) -> Result<T>) -> Result<T> {
        match self.daemon().as_mut() {
            Some(daemon) => action(daemon),
            None => bail!("no daemon was started on {}", self.name()),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.with_daemon(Process::exit_status), Ok(None))
    }

    pub fn pid(&self) -> Result<u32> {
        self.with_daemon(|daemon| Ok(daemon.id()))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.with_daemon(|daemon| daemon.signal(signal))
    }

    pub fn wait_for_exit(&self) -> Result<ExitStatus> {
        self.with_daemon(Process::wait)
    }

    /// Asks the daemon to end, and expects it to do so cleanly.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let exit = self.wait_for_exit()?;
        ensure!(
            exit.success(),
            "the daemon ended with {exit}\n{}",
            self.report()
        );
        Ok(())
    }

    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::SIGKILL)?;
        self.wait_for_exit().map(drop)
    }

    /// Removes all that a boot would: the dataplane, and Braid's files but for its state. The node
    /// must have no carrier, or it would say goodbye.
    pub fn forget_boot(&self) -> Result<()> {
        let mut down = self.braid_command("down");
        stdout_of(down.env("BRAID_STATE_DIR", self.file("no-state"))).map(drop)
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// All that this host's daemons have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into_owned()
    }

    pub fn status(&self) -> Result<Status> {
        Status::parse(&self.braid("status --json")?)
    }

    /// The daemon's account of its memory.
    pub fn memory(&self) -> Result<serde_json::Value> {
        Ok(Status::parse(&self.braid("status --json --memory")?)?.more["memory"].take())
    }

    /// The events, as JSON, in which something went down or became degraded.
    pub fn setbacks(&self) -> Result<Vec<String>> {
        let is_setback = |line: &&str| {
            ["down", "degraded"]
                .iter()
                .any(|state| line.contains(&format!("\"state\":\"{state}\"")))
        };
        let events = self.braid("events --json")?;
        Ok(events
            .lines()
            .filter(is_setback)
            .map(String::from)
            .collect())
    }

    /// Waits for a status that satisfies `wanted`. Failure shows the last one and the log.
    pub fn wait_for_status(
        &self,
        what: &str,
        mut wanted: impl FnMut(&Status) -> bool,
    ) -> Result<Status> {
        let poll = || {
            if let Some(exit) = self.with_daemon(Process::exit_status)? {
                bail!("the daemon of {} ended with {exit}", self.name());
            }
            // A daemon that is starting does not answer yet.
            let Ok(json) = self.braid("status --json") else {
                return Ok(None);
            };
            Ok(Some(Status::parse(&json)?).filter(&mut wanted))
        };
        wait_for(&format!("{what} on {}", self.name()), poll)
            .map_err(|error| anyhow!("{error:#}\n{}", self.report()))
    }

    /// Waits until there are paths to `peer` over the device `rail`, all in this state.
    pub fn wait_for_paths(&self, peer: &str, rail: &str, state: State) -> Result<Status> {
        let what = format!("the paths to {peer} over {rail} to be {state:?}");
        self.wait_for_status(&what, |status| status.rail_state(peer, rail) == Some(state))
    }

    /// The status and the end of the log, to explain a failure.
    pub fn report(&self) -> String {
        let status = self.is_running().then(|| {
            // A paused daemon would never answer.
            self.resume()?;
            self.braid("status")
        });
        let status = status.context("no daemon is running").flatten();
        let status = status.unwrap_or_else(|error| format!("{error:#}"));
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(REPORTED_LOG_LINES)..].join("\n");
        let (name, status) = (self.name(), status.trim_end());
        format!("--- status of {name}\n{status}\n--- log of {name}\n{tail}")
    }
}
