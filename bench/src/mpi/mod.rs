//! Unmodified Open MPI, launched across a lab's hosts.

mod hpcc;
mod netpipe;

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braid_lab::{Cluster, Host, Lab, Process, pause};

use crate::contender::Contender;
use crate::runner::Case;

pub use self::hpcc::{BENCHMARK as HPCC, FABRIC as HPCC_FABRIC};
pub use self::netpipe::BENCHMARK as NETPIPE;

/// Stands in for ssh. Each host needs a name of its own, or ranks take themselves for neighbours.
const AGENT: &str = r#"host=$1; shift
exec nsenter --net="${0%/*}/$host" unshare --uts sh -c "hostname h${host##*.}; $*""#;

const LONGEST_JOB: Duration = Duration::from_mins(15);

/// A cluster that runs one rank on every host.
struct Mpi {
    lab: Lab,
    addresses: Vec<String>,
}

impl Mpi {
    fn braid(case: &Case, cluster: &Cluster) -> Result<Self> {
        Self::new(Contender::braid(case, cluster)?.lab, Host::ip)
    }

    /// On the first rail alone.
    fn plain(case: &Case, cluster: &Cluster) -> Result<Self> {
        Self::new(Contender::plain(case, cluster)?.lab, |host| host.rail_ip(1))
    }

    fn new(lab: Lab, address: fn(&Host) -> IpAddr) -> Result<Self> {
        let addresses = lab
            .hosts()
            .iter()
            .map(|it| address(it).to_string())
            .collect();
        let this = Self { lab, addresses };
        fs::write(this.file("agent"), AGENT)?;
        for (host, address) in this.lab.hosts().iter().zip(&this.addresses) {
            symlink(host.path(), this.file(address))?;
        }
        Ok(this)
    }

    /// A file in the ranks' working directory.
    fn file(&self, name: &str) -> PathBuf {
        self.lab.directory().join(name)
    }

    /// Launches a program with its arguments, split at spaces.
    fn launch(&self, program: &str) -> Result<Process> {
        let subnet = format!("{}/24", self.addresses[0]);
        let agent = format!("sh {}", self.file("agent").display());
        let mut mpirun = self.lab.hosts()[0].command("mpirun.openmpi");
        mpirun.args("--allow-run-as-root --bind-to none".split(' '));
        mpirun.arg("--host").arg(self.addresses.join(","));
        mpirun.arg("--wdir").arg(self.lab.directory());
        for (name, value) in [
            ("plm_rsh_agent", agent.as_str()),
            ("plm_rsh_no_tree_spawn", "1"),
            ("oob_tcp_if_include", &subnet),
            ("btl_tcp_if_include", &subnet),
            ("pml", "ob1"),
            ("btl", "tcp,self"),
            ("mpi_yield_when_idle", "1"),
        ] {
            mpirun.args(["--mca", name, value]);
        }
        mpirun.args(program.split(' '));
        let log = File::create(self.file("log"))?;
        mpirun.stdout(log.try_clone()?).stderr(log);
        Process::spawn(mpirun)
    }

    /// Waits for a job to succeed, and returns the file that it wrote.
    fn collect(&self, mut job: Process, output: &str) -> Result<String> {
        let start = Instant::now();
        while job.exit_status()?.is_none() {
            ensure!(start.elapsed() < LONGEST_JOB, "mpirun does not end");
            pause(Duration::from_millis(50))?;
        }
        let exit = job.wait()?;
        let log = fs::read_to_string(self.file("log"))?;
        ensure!(exit.success(), "mpirun ended with {exit}:\n{log}");
        Ok(fs::read_to_string(self.file(output))?)
    }
}

impl Drop for Mpi {
    /// Ranks that are cut off from `mpirun` would poll for ever.
    fn drop(&mut self) {
        for host in self.lab.hosts() {
            _ = host.kill_processes();
        }
    }
}
