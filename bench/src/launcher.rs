//! Launches jobs of unmodified Open MPI or MPICH across a lab's hosts.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braid_lab::{Host, Lab, Process, pause};

const LONGEST_JOB: Duration = Duration::from_mins(15);

/// Stands in for ssh: enters a node's quota and namespace. Ranks take nodes of one name for one
/// machine, and UCX finds its devices in `/sys`.
///
/// Nodes with quotas share one CPU. On two, which may be threads of one core, the quotas do not
/// give the ratio of the speeds.
const AGENT: &str = r#"#!/bin/sh -e
cd "${0%/*}"; node=$1; shift
if [ -L "$node.quota" ]; then echo $$ > "$node.quota/cgroup.procs"; taskset -pc 0 $$ >/dev/null; fi
exec nsenter --net="$node" unshare --uts --mount sh -ec "hostname h${node##*.}
    mkdir -p sys; mount -n -t sysfs sysfs sys; mount -n --rbind /sys/fs sys/fs; mount -n --move sys /sys
    $*"
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    OpenMpi,
    Mpich,
}

impl Library {
    pub const BOTH: [Self; 2] = [Self::OpenMpi, Self::Mpich];

    /// To `braid hosts --format`, and after the names of Debian's programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "openmpi",
            Self::Mpich => "mpich",
        }
    }

    /// Has every pair of ranks talk by TCP over `subnet`, also within a node. MPICH needs that on `braid0`.
    fn mpirun(self, agent: &Path, hosts: &str, subnet: &str) -> String {
        let agent = agent.display();
        match self {
            Self::OpenMpi => format!(
                "mpirun.openmpi --allow-run-as-root --hostfile {hosts} --oversubscribe \
                 --map-by node --bind-to none --mca plm_rsh_agent {agent} \
                 --mca plm_rsh_no_tree_spawn 1 --mca oob_tcp_if_include {subnet} --mca pml ob1 \
                 --mca btl tcp,self --mca btl_tcp_if_include {subnet} --mca mpi_yield_when_idle 1"
            ),
            Self::Mpich => format!(
                "mpirun.mpich -f {hosts} -launcher rsh -launcher-exec {agent} -iface braid0 \
                 -genv MPIR_CVAR_NOLOCAL 1 -genv UCX_TLS tcp,self -genv UCX_NET_DEVICES braid0"
            ),
        }
    }
}

/// A cluster with one of the libraries. Commands run on its first host, in the lab's directory.
pub struct Site {
    pub lab: Lab,
    pub library: Library,
    address: fn(&Host) -> IpAddr,
}

impl Site {
    /// `address` gives the one by which ranks reach a host.
    pub fn new(lab: Lab, library: Library, address: fn(&Host) -> IpAddr) -> Result<Self> {
        let site = Self {
            lab,
            library,
            address,
        };
        fs::write(site.file("agent"), AGENT)?;
        fs::set_permissions(site.file("agent"), fs::Permissions::from_mode(0o755))?;
        for host in site.lab.hosts() {
            symlink(host.path(), site.file(&address(host).to_string()))?;
        }
        Ok(site)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.lab.directory().join(name)
    }

    fn start(&self, line: &str) -> Result<Job> {
        let first = &self.lab.hosts()[0];
        let mut agent = first.shell_command(self.file("agent"));
        agent.arg((self.address)(first).to_string()).arg(line);
        Job::start(agent, &self.file("log"))
    }

    /// Runs a command line, and returns all that it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        self.start(line)?.finish()
    }

    /// Launches a program with its arguments on the hosts that the file `hosts` lists.
    pub fn launch(&self, hosts: &str, ranks: usize, program: &str) -> Result<Job> {
        let subnet = format!("{}/24", (self.address)(&self.lab.hosts()[0]));
        let mpirun = self.library.mpirun(&self.file("agent"), hosts, &subnet);
        self.start(&format!("{mpirun} -np {ranks} {program}"))
    }

    /// Launches one rank on every host.
    pub fn launch_everywhere(&self, program: &str) -> Result<Job> {
        let hosts = self.lab.hosts();
        let lines = hosts
            .iter()
            .map(|host| (self.address)(host).to_string() + "\n");
        fs::write(self.file("everywhere"), String::from_iter(lines))?;
        self.launch("everywhere", hosts.len(), program)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // A rank that has lost its launcher polls for ever.
        (self.lab.hosts().iter()).for_each(|host| _ = host.kill_processes());
    }
}

/// A running command, whose output goes to a file.
pub struct Job {
    process: Process,
    words: String,
    log: PathBuf,
}

impl Job {
    pub fn start(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        command.stdout(file.try_clone()?).stderr(file);
        Ok(Self {
            words: format!("{command:?}"),
            process: Process::spawn(command)?,
            log: log.into(),
        })
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.process.exit_status()?.is_none())
    }

    /// Waits for it to succeed, and returns all that it printed.
    pub fn finish(mut self) -> Result<String> {
        let start = Instant::now();
        while self.is_running()? && start.elapsed() < LONGEST_JOB {
            pause(Duration::from_millis(20))?;
        }
        let (exit, printed) = (self.process.exit_status()?, fs::read_to_string(&self.log)?);
        let words = &self.words;
        ensure!(
            exit.is_some_and(|it| it.success()),
            "{words}: {exit:?}:\n{printed}"
        );
        Ok(printed)
    }
}
