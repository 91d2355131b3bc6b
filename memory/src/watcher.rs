//! Samples the sockets of a command and its descendants, and adds them to their records.
//!
//! It is a process of its own. A thread would change the program: one that has several cannot enter
//! a user namespace, and does not end when its last own thread does.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use braid_record::{Kind, PathText, Writer};
use rustix::process::{Pid, WaitOptions};
use rustix::time::{ClockId, clock_gettime};

use crate::sockets::{self, Connection};

/// A pause lasts this many times the processor time of the sample before it.
const THRIFT: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Watcher {
    directory: PathBuf,
    /// The living processes, each with the path of its record.
    processes: BTreeMap<u32, Watched>,
}

struct Watched {
    path: Box<PathText>,
    /// Mapped once the process has a connection.
    record: Option<Writer>,
}

impl Watcher {
    /// Fails if the kernel does not tell of sockets.
    pub fn new(directory: &Path) -> Result<Self> {
        sockets::connections().context("sock_diag")?;
        Ok(Self {
            directory: directory.into(),
            processes: BTreeMap::new(),
        })
    }

    pub fn follow(&mut self, pid: u32) {
        if !self.processes.contains_key(&pid)
            && let Some(path) = path_of_living(&self.directory, pid)
        {
            let record = None;
            self.processes.insert(pid, Watched { path, record });
        }
    }

    /// Takes one sample. Returns whether any process is left.
    pub fn sample(&mut self) -> bool {
        // The path differs if another process has got the id.
        (self.processes)
            .retain(|&pid, it| path_of_living(&self.directory, pid).as_ref() == Some(&it.path));
        let mut parents: Vec<_> = self.processes.keys().copied().collect();
        while let Some(parent) = parents.pop() {
            for child in children(parent) {
                // It descends from the command until its own parent has gone, and would wait for itself.
                if child != std::process::id() && !self.processes.contains_key(&child) {
                    self.follow(child);
                    parents.push(child);
                }
            }
        }

        let mut connections = None;
        for (&pid, process) in &mut self.processes {
            let inodes = socket_inodes(pid);
            if !inodes.is_empty() {
                let all = connections.get_or_insert_with(sockets::connections);
                let own = all.iter().flatten().filter(|it| inodes.contains(&it.inode));
                process.note(own);
            }
        }
        !self.processes.is_empty()
    }

    /// Watches `pid` from a new process, which is nobody's child and holds none of our files.
    /// The calling process must have only one thread.
    pub(crate) fn detach(mut self, pid: u32) -> Result<()> {
        self.follow(pid);
        // SAFETY: with one thread, the child may do all that the parent may.
        let fork = || unsafe { libc::fork() };
        match fork() {
            ..0 => Err(io::Error::last_os_error()).context("cannot start the watcher of sockets"),
            0 => {
                if rustix::process::setsid().is_ok() && fork() == 0 && let_go().is_ok() {
                    self.run();
                }
                // SAFETY: it has no conditions, and runs none of the parent's destructors.
                unsafe { libc::_exit(0) }
            }
            child => {
                // It fails only if our parent has us ignore SIGCHLD, and then leaves no zombie.
                _ = rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty());
                Ok(())
            }
        }
    }

    fn run(&mut self) {
        let spent =
            || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        loop {
            let before = spent();
            if !self.sample() {
                return;
            }
            thread::sleep(((spent() - before) * THRIFT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }
}

impl Watched {
    fn note<'a>(&mut self, connections: impl Iterator<Item = &'a Connection>) -> Option<()> {
        let mut peers = BTreeMap::<IpAddr, (u64, i64)>::new();
        for connection in connections {
            let (sockets, bytes) = peers.entry(connection.peer).or_default();
            (*sockets, *bytes) = (*sockets + 1, *bytes + connection.bytes);
        }
        for (peer, (sockets, bytes)) in peers {
            if self.record.is_none() {
                self.record = Writer::open(&self.path).ok();
            }
            let (writer, name) = (self.record.as_ref()?, peer.to_string());
            let account = writer.account(&self.path, Kind::Peer, 0, name.as_bytes());
            // SAFETY: the account is this record's.
            unsafe { writer.record().entry(account.ok()?) }.note_sockets(sockets, bytes);
        }
        Some(())
    }
}

/// Closes all files. A launcher waits until nobody holds the pipes that it gave to a rank.
fn let_go() -> io::Result<()> {
    std::env::set_current_dir("/")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(null)?;
    // SAFETY: this process never returns to the owners of those files.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    Ok(())
}

fn path_of_living(directory: &Path, pid: u32) -> Option<Box<PathText>> {
    let mut path = Box::<PathText>::default();
    braid_record::path(directory.as_os_str().as_bytes(), pid, &mut path).ok()?;
    // A zombie keeps its name, and none of its threads has a program.
    let mut threads = entries(pid, "task");
    (threads.any(|thread| fs::read_link(thread.join("exe")).is_ok())).then_some(path)
}

/// A directory of `/proc/PID`, which is empty if the process has gone.
fn entries(pid: u32, directory: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/{directory}")).into_iter();
    entries.flatten().flatten().map(|entry| entry.path())
}

fn children(pid: u32) -> Vec<u32> {
    let lists = entries(pid, "task").map(|thread| fs::read_to_string(thread.join("children")));
    let list: String = lists.flatten().collect();
    list.split_whitespace().flat_map(str::parse).collect()
}

fn socket_inodes(pid: u32) -> HashSet<u64> {
    let inode = |target: PathBuf| {
        let number = target.to_str()?.strip_prefix("socket:[")?;
        number.strip_suffix(']')?.parse().ok()
    };
    let targets = entries(pid, "fd").flat_map(fs::read_link);
    targets.filter_map(inode).collect()
}
