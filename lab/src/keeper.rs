//! A lab that outlives the command that built it.
//!
//! One process, the keeper, owns the [`Lab`] and answers requests on a socket in the lab's
//! directory. When the keeper ends, in whatever way, so does the lab.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::Owner;
use crate::process::search_path;
use crate::{Cluster, Fault, Lab, Namespace, check_interrupts};

const SOCKET: &str = "keeper.sock";
const LOCK: &str = "keeper.lock";
const FILES: &str = "lab-files";
/// How often an idle keeper looks for an interrupt.
const IDLE_MILLISECONDS: u16 = 500;
/// How long a client may take over its request.
const REQUEST_TIME: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Request {
    Describe,
    Enter(String),
    Fault(String, Option<Fault>),
    Down,
}

/// What another process needs to run a command on a host or among the switches.
#[derive(Serialize, Deserialize)]
struct Entrance {
    namespace: [PathBuf; 2],
    environment: Vec<(OsString, OsString)>,
}

/// The sole right to a lab's directory. Dropping it removes what a keeper puts there.
struct Claim {
    directory: PathBuf,
    _lock: File,
}

impl Claim {
    fn new(directory: &Path) -> Result<Self> {
        let failure = || format!("cannot keep a lab in {}", directory.display());
        let mut builder = DirBuilder::new();
        (builder.recursive(true).mode(0o700).create(directory)).with_context(failure)?;
        let lock = File::create(directory.join(LOCK)).with_context(failure)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "a lab is up already in {}: run `braid lab down`, or give another --lab-dir",
                directory.display()
            ),
            locked => locked.with_context(failure)?,
        }
        let claim = Self {
            directory: path::absolute(directory)?,
            _lock: lock,
        };
        // A keeper that was killed has left its files.
        claim.sweep();
        Ok(claim)
    }

    fn sweep(&self) {
        _ = fs::remove_file(self.directory.join(SOCKET));
        _ = fs::remove_dir_all(self.directory.join(FILES));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.sweep();
        _ = fs::remove_file(self.directory.join(LOCK));
        _ = fs::remove_dir(&self.directory);
    }
}

/// A running lab and its socket.
pub struct Keeper {
    lab: Lab,
    listener: UnixListener,
    claim: Claim,
}

impl Keeper {
    /// Builds and starts `cluster`, unless `directory` has a lab already.
    pub fn start(mut cluster: Cluster, braid: &Path, directory: &Path) -> Result<Self> {
        Lab::check_machine()?;
        let claim = Claim::new(directory)?;
        let socket = claim.directory.join(SOCKET);
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        fs::set_permissions(&socket, PermissionsExt::from_mode(0o600))?;
        let files = claim.directory.join(FILES);
        fs::create_dir(&files)?;
        cluster.files = Some(files);
        Ok(Self {
            lab: cluster.start(braid)?,
            listener,
            claim,
        })
    }

    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// Answers requests until one of them, or an interrupt, takes the lab down.
    pub fn serve(self) -> Result<()> {
        let mut waiting = None;
        while waiting.is_none() && check_interrupts().is_ok() {
            let mut ready = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut ready, IDLE_MILLISECONDS) == Ok(1) {
                // A client that goes away or talks nonsense is no reason to lose the lab.
                waiting = self.answer_one().unwrap_or_default();
            }
        }
        self.lab
            .namespaces()
            .try_for_each(Namespace::kill_processes)?;
        drop((self.lab, self.claim));
        // The client returns when its connection closes, and by then all is gone.
        drop(waiting);
        Ok(())
    }

    /// Returns the client if it asks to take the lab down.
    fn answer_one(&self) -> Result<Option<UnixStream>> {
        let (client, _) = self.listener.accept()?;
        client.set_read_timeout(Some(REQUEST_TIME))?;
        let request = serde_json::from_reader(&client)?;
        let answer = self.answer(&request).map_err(|error| format!("{error:#}"));
        serde_json::to_writer(&client, &answer)?;
        Ok(matches!(request, Request::Down).then_some(client))
    }

    fn answer(&self, request: &Request) -> Result<Value> {
        Ok(match request {
            Request::Describe => json!(self.lab.to_string()),
            Request::Enter(name) => json!(self.entrance(name)?),
            Request::Fault(target, fault) => {
                let cables = self.lab.find_cables(target)?;
                json!(match fault {
                    Some(fault) => cables.fault(fault.clone())?,
                    None => cables.restore()?,
                })
            }
            Request::Down => Value::Null,
        })
    }

    fn entrance(&self, name: &str) -> Result<Entrance> {
        let lab = &self.lab;
        let (namespace, command) = match lab.cluster.find(name)? {
            Owner::Host(host) => (&*lab.hosts()[host], lab.hosts()[host].shell_command("")),
            Owner::Switch(_) => (lab.switches(), lab.switch_command("")),
        };
        let set = command.get_envs().filter(|(key, _)| *key != "PATH");
        let set = set.filter_map(|(key, value)| Some((key.into(), value?.into())));
        Ok(Entrance {
            namespace: namespace.paths(),
            environment: set.collect(),
        })
    }
}

/// A connection to the keeper of a lab, good for one request.
pub struct Client(UnixStream);

impl Client {
    /// Gives `None` if no lab is up in `directory`.
    pub fn connect(directory: &Path) -> Result<Option<Self>> {
        ensure!(
            crate::is_root(),
            "the lab belongs to root: run this with sudo"
        );
        let socket = directory.join(SOCKET);
        match UnixStream::connect(&socket) {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                // The keeper was killed; its lab went with it, all but the files.
                drop(Claim::new(directory)?);
                Ok(None)
            }
            Err(error) => Err(error).context(format!("cannot connect to {}", socket.display())),
        }
    }

    fn ask<T: DeserializeOwned>(self, request: &Request) -> Result<T> {
        serde_json::to_writer(&self.0, request)?;
        self.0.shutdown(Shutdown::Write)?;
        let answer: Result<T, String> = serde_json::from_reader(io::BufReader::new(self.0))
            .context("the lab went down before it answered")?;
        answer.map_err(|error| anyhow!(error))
    }

    /// The lab's hosts, switches and faults, for people.
    pub fn describe(self) -> Result<String> {
        self.ask(&Request::Describe)
    }

    /// A command that will run on a host or among the switches, with `braid` on its `PATH`.
    pub fn command(self, name: &str, program: &OsStr, braid: &Path) -> Result<Command> {
        let entrance: Entrance = self.ask(&Request::Enter(name.into()))?;
        let mut path = OsString::from(braid.parent().unwrap_or(braid));
        path.extend([":".into(), search_path()]);
        let mut command = Namespace::open(&entrance.namespace)?.command(program);
        command.envs(entrance.environment).env("PATH", path);
        Ok(command)
    }

    /// Adds a fault to the cables that `target` names, or with `None` restores them.
    pub fn fault(self, target: &str, fault: Option<Fault>) -> Result<()> {
        self.ask(&Request::Fault(target.into(), fault))
    }

    /// Takes the lab down, and returns when it is gone.
    pub fn down(self) -> Result<()> {
        self.ask(&Request::Down)
    }
}
