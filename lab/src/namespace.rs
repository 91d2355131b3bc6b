//! Network namespaces that have no name, and so cannot clash or leak.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{panic, process, thread};

use anyhow::{Context, Result};
use braid_maps::Mac;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::process::{feed, search_path, stdout_of};

/// A network namespace, and a mount namespace that keeps its mounts off the machine.
///
/// Only open files and running processes hold it, so it goes when they do, even after SIGKILL.
#[derive(Clone)]
pub struct Namespace(Arc<Handles>);

struct Handles {
    net: File,
    mounts: File,
}

impl Handles {
    /// Moves the calling thread in. It must not share its working directory with another.
    fn join(&self) -> nix::Result<()> {
        let mut directory = [0; libc::PATH_MAX as usize];
        // SAFETY: the buffer has the length given.
        let known = !unsafe { libc::getcwd(directory.as_mut_ptr(), directory.len()) }.is_null();
        setns(&self.net, CloneFlags::CLONE_NEWNET)?;
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)?;
        if known {
            // SAFETY: getcwd ended the string. Joining a mount namespace has moved us to its root.
            Errno::result(unsafe { libc::chdir(directory.as_ptr()) })?;
        }
        Ok(())
    }
}

impl Namespace {
    pub fn new() -> Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).context(
                "cannot make a network namespace; run as root, in a privileged container if in one",
            )?;
            let one_way = MsFlags::MS_REC | MsFlags::MS_SLAVE;
            mount(None::<&str>, "/", None::<&str>, one_way, None::<&str>)
                .context("cannot keep the lab's mounts private")?;
            Ok(Self(Arc::new(Handles {
                net: File::open("/proc/thread-self/ns/net")?,
                mounts: File::open("/proc/thread-self/ns/mnt")?,
            })))
        })
    }

    /// The path by which other processes, such as `ip` and `nsenter`, find the network namespace.
    pub fn path(&self) -> PathBuf {
        let [net, _] = self.paths();
        net
    }

    pub(crate) fn paths(&self) -> [PathBuf; 2] {
        let path = |file: &File| format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into();
        [&self.0.net, &self.0.mounts].map(path)
    }

    /// Opens the [`Namespace::paths`] of another process.
    pub(crate) fn open([net, mounts]: &[PathBuf; 2]) -> Result<Self> {
        let (net, mounts) = (File::open(net)?, File::open(mounts)?);
        Ok(Self(Arc::new(Handles { net, mounts })))
    }

    /// Kills the processes that still run inside, each of which would keep the namespace alive.
    pub fn kill_processes(&self) -> Result<()> {
        let ours = fs::read_link(self.path())?;
        for entry in fs::read_dir("/proc")?.flatten() {
            if let Some(Ok(pid)) = entry.file_name().to_str().map(str::parse)
                && fs::read_link(entry.path().join("ns/net")).is_ok_and(|its| its == ours)
            {
                _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        Ok(())
    }

    /// Runs `work` inside. Sockets that it opens stay inside, wherever they are used later.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS)?;
            self.0.join()?;
            work()
        })
    }

    /// A command that will run inside.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let handles = Arc::clone(&self.0);
        let mut command = Command::new(program);
        command.env("PATH", search_path());
        // SAFETY: `join` makes only system calls and does not allocate.
        unsafe { command.pre_exec(move || Ok(handles.join()?)) };
        command
    }

    /// Runs a command line, split at white space, and returns what it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().context("empty command line")?;
        stdout_of(self.command(program).args(words))
    }

    /// Runs many commands of `ip` or `tc` in few processes.
    pub fn batch(&self, tool: &str, lines: &[String]) -> Result<()> {
        // `ip` keeps a file open for every namespace that a line names.
        lines
            .chunks(500)
            .try_for_each(|lines| feed(self.command(tool).args(["-batch", "-"]), &lines.join("\n")))
    }

    /// Applies nftables commands as one transaction.
    pub fn nft(&self, script: &str) -> Result<()> {
        feed(self.command("nft").args(["-f", "-"]), script)
    }

    /// Sets a network sysctl, named without `net.`, such as `ipv4.conf.all.rp_filter`.
    pub fn sysctl(&self, key: &str, value: &str) -> Result<()> {
        let path = Path::new("/proc/sys/net").join(key.replace('.', "/"));
        self.enter(|| fs::write(path, value).with_context(|| format!("cannot set net.{key}")))
    }

    /// Mounts a BPF file system that only this namespace sees.
    pub fn mount_bpffs(&self, at: &Path) -> Result<()> {
        self.mount("bpf", at)
    }

    pub(crate) fn mount(&self, kind: &str, at: &Path) -> Result<()> {
        fs::create_dir_all(at)?;
        self.enter(|| {
            mount(Some(kind), at, Some(kind), MsFlags::empty(), None::<&str>)
                .with_context(|| format!("cannot mount a {kind} file system on {}", at.display()))
        })
    }

    /// What `ip -json -details -statistics link` says of a device.
    pub fn link(&self, device: &str) -> Result<Value> {
        let links = self.run(&format!("ip -j -d -s link show dev {device}"))?;
        Ok(serde_json::from_str::<Value>(&links)?[0].take())
    }

    /// How many packets the qdiscs of all devices have dropped.
    pub fn queue_drops(&self) -> Result<u64> {
        let qdiscs: Vec<Value> = serde_json::from_str(&self.run("tc -j -s qdisc")?)?;
        Ok(qdiscs.iter().filter_map(|it| it["drops"].as_u64()).sum())
    }

    pub fn mac(&self, device: &str) -> Result<Mac> {
        Ok(serde_json::from_value(
            self.link(device)?["address"].take(),
        )?)
    }

    /// The bytes that a device has counted in the direction `rx` or `tx`.
    pub(crate) fn device_bytes(&self, device: &str, direction: &str) -> Result<u64> {
        let bytes = self.link(device)?["stats64"][direction]["bytes"].as_u64();
        bytes.context("ip shows no byte count")
    }

    /// The protocol counters as they stand.
    pub fn counters(&self) -> Result<Counters> {
        self.enter(|| {
            let read = |file| fs::read_to_string(format!("/proc/thread-self/net/{file}"));
            let tables = read("snmp")? + &read("netstat")?;
            Ok(Counters::parse(&tables, &read("snmp6")?))
        })
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}

/// Protocol counters under the names that `nstat` uses, such as `TcpRetransSegs`.
#[derive(Clone, Debug)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    /// `tables` alternate lines of names and of values; `list` has a name and a value on each line.
    fn parse(tables: &str, list: &str) -> Self {
        let rows: Vec<_> = tables.lines().filter_map(|l| l.split_once(": ")).collect();
        let tabled = rows.as_chunks().0.iter();
        let tabled = tabled.flat_map(|[(protocol, names), (_, values)]| {
            let names = names.split(' ').map(move |name| [protocol, name].concat());
            names.zip(values.split(' '))
        });
        let listed = list.lines().filter_map(|line| line.split_once('\t'));
        let listed = listed.map(|(name, value)| (name.trim().to_owned(), value));
        let all = tabled.chain(listed);
        let all = all.filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        Self(all.collect())
    }

    /// One counter. Panics on a name that the kernel lacks, so that a typo never reads as zero.
    pub fn get(&self, name: &str) -> u64 {
        let value = self.0.get(name);
        *value.unwrap_or_else(|| panic!("the kernel has no counter {name}"))
    }
}
