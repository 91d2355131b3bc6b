//! Unmodified Open MPI, launched across a lab's hosts.

mod hpcc;
mod netpipe;

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Cluster, Host, Lab};

use crate::contender::Contender;
use crate::runner::Case;

pub use self::hpcc::BENCHMARK as HPCC;
pub use self::netpipe::BENCHMARK as NETPIPE;

/// Stands in for ssh. Each host needs a name of its own, or ranks take themselves for neighbours.
const AGENT: &str = r#"host=$1; shift
exec nsenter --net="${0%/*}/$host" unshare --uts sh -c "hostname h${host##*.}; $*""#;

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

    /// `mpirun` with a program and its arguments, split at spaces.
    fn command(&self, program: &str) -> Command {
        let subnet = format!("{}/24", self.addresses[0]);
        let agent = format!("sh {}", self.file("agent").display());
        let mut mpirun = self.lab.hosts()[0].command("mpirun.openmpi");
        mpirun.args("--allow-run-as-root --bind-to none --timeout 600".split(' '));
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
        mpirun
    }
}
