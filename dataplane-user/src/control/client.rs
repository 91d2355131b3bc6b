//! The commands' end of the control socket.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use braid_diagnosis::{Findings, Map};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Answer, Question, Reply, Request, to_line};
use crate::health::{Demand, Progress};
use crate::node::Node;
use crate::snapshot::{Event, Snapshot};

/// Short enough for the time limits of Nagios and Slurm checks.
const PATIENCE: Duration = Duration::from_secs(8);

/// A survey takes seconds, and more only if many nodes are on slow rails.
const SURVEY_PATIENCE: Duration = Duration::from_secs(120);

/// Nothing listens on the socket. Test for it with `error.is::<NoDaemon>()`.
#[derive(Debug)]
pub struct NoDaemon(PathBuf);

impl fmt::Display for NoDaemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "no daemon listens on {}; start one with `braid run` or `systemctl start braid`",
            self.0.display()
        )
    }
}

impl std::error::Error for NoDaemon {}

/// The daemon is there and does not answer. Test for it with `error.is::<Silence>()`.
#[derive(Debug)]
pub struct Silence(PathBuf);

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the daemon on {} gave no answer within {PATIENCE:?}; it may be paused or stuck",
            self.0.display()
        )
    }
}

impl std::error::Error for Silence {}

pub fn call(node: &Node, request: Request) -> Result<Reply> {
    let ends_daemon = request == Request::Down;
    let takes_time = !ends_daemon && !request.only_reads();
    let mut connection = Connection::open(node, &Question::Once(request))?;
    // A change waits for peers, and for NICs to reset. It may, for as long as the daemon answers.
    while takes_time && connection.is_silent() {
        events(node)?;
    }
    match connection.receive()? {
        Some(reply) => Ok(reply),
        None if ends_daemon => Ok(Reply::Done),
        None => {
            bail!("the daemon hung up without an answer: it is stopping, or has too many clients")
        }
    }
}

/// The process that listens on the socket, even if it is paused.
pub fn daemon_pid(node: &Node) -> Option<Pid> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
    socket
        .connect(&SockAddr::unix(node.socket_path()).ok()?)
        .ok()?;
    // It is 0 for a process that we cannot see.
    let pid = getsockopt(&socket, PeerCredentials).ok()?.pid();
    (pid > 0).then(|| Pid::from_raw(pid))
}

pub fn status(node: &Node, memory: bool) -> Result<Snapshot> {
    match call(node, Request::Status { memory })? {
        Reply::Status(snapshot) => Ok(*snapshot),
        _ => bail!("the daemon answered with something other than its status"),
    }
}

/// Has the daemon survey the cluster, unless it has just done so, and waits for the findings. It
/// asks again and again, so that it holds none of the daemon's few places for answers meanwhile.
pub fn survey(node: &Node, map: bool) -> Result<(Findings, Option<Map>)> {
    let (start, mut now) = (Instant::now(), progress(node, Demand::Survey, map)?);
    let before = now.finished;
    while now.is_surveying && now.finished == before {
        ensure!(
            start.elapsed() < SURVEY_PATIENCE,
            "the survey took over {SURVEY_PATIENCE:?}"
        );
        sleep(Duration::from_millis(100));
        now = progress(node, Demand::Nothing, map)?;
    }
    Ok((
        now.findings
            .context("the daemon was restarted during the survey")?,
        now.map,
    ))
}

/// The latest findings, if there are any yet. The daemon keeps them up to date for a while.
pub fn watch(node: &Node) -> Result<Option<Findings>> {
    Ok(progress(node, Demand::Watch, false)?.findings)
}

fn progress(node: &Node, demand: Demand, map: bool) -> Result<Progress> {
    match call(node, Request::Cluster { demand, map })? {
        Reply::Cluster(progress) => Ok(*progress),
        _ => bail!("the daemon answered with something other than a survey"),
    }
}

/// The history, oldest first.
pub fn events(node: &Node) -> Result<Vec<Event>> {
    into_events(call(node, Request::Events)?)
}

/// Hands over the history and then each new event, until the daemon stops.
pub fn follow(node: &Node, mut each: impl FnMut(&Event) -> Result<()>) -> Result<()> {
    let mut connection = Connection::open(node, &Question::Follow)?;
    while let Some(reply) = connection.receive()? {
        into_events(reply)?.iter().try_for_each(&mut each)?;
        connection.socket.get_ref().set_read_timeout(None)?;
    }
    bail!("the daemon has stopped, or has too many clients")
}

fn into_events(reply: Reply) -> Result<Vec<Event>> {
    match reply {
        Reply::Events(events) => Ok(events),
        _ => bail!("the daemon answered with something other than events"),
    }
}

struct Connection {
    socket: BufReader<Socket>,
    path: PathBuf,
}

impl Connection {
    fn open(node: &Node, question: &Question) -> Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        // This also bounds `connect`, which blocks once a paused daemon's backlog is full.
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut connection = Self {
            socket: BufReader::new(socket),
            path: node.socket_path(),
        };
        match connection.send(question) {
            // A hang-up is reported when the answer is read.
            Err(error) if !hung_up(&error) => Err(connection.explain(error)),
            _ => Ok(connection),
        }
    }

    fn send(&mut self, question: &Question) -> io::Result<()> {
        let socket = self.socket.get_ref();
        socket.connect(&SockAddr::unix(&self.path)?)?;
        socket.send_with_flags(&to_line(question)?, libc::MSG_NOSIGNAL)?;
        Ok(())
    }

    /// Waits for the answer to begin, and tells whether it has not.
    fn is_silent(&mut self) -> bool {
        (self.socket.fill_buf()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// `None` once the daemon has hung up.
    fn receive(&mut self) -> Result<Option<Reply>> {
        let mut line = Vec::new();
        match self.socket.read_until(b'\n', &mut line) {
            Err(error) if !hung_up(&error) => Err(self.explain(error)),
            _ if !line.ends_with(b"\n") => Ok(None),
            _ => serde_json::from_slice::<Answer>(&line)
                .context("the daemon's answer is unreadable; restart it if Braid was upgraded")?
                .map(Some)
                .map_err(anyhow::Error::msg),
        }
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        let path = self.path.display();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                NoDaemon(self.path.clone()).into()
            }
            ErrorKind::WouldBlock => Silence(self.path.clone()).into(),
            _ => anyhow!(error).context(format!("control socket {path}")),
        }
    }
}

fn hung_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
    )
}
