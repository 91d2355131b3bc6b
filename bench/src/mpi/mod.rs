//! Unmodified Open MPI, launched across a lab's hosts.

mod hpcc;
mod netpipe;

use anyhow::Result;
use braid_lab::{Cluster, Host};

use crate::contender::Contender;
use crate::launcher::{Library, Site};
use crate::runner::Case;

pub use self::hpcc::{BENCHMARK as HPCC, FABRIC as HPCC_FABRIC};
pub use self::netpipe::BENCHMARK as NETPIPE;

fn over_braid(case: &Case, cluster: &Cluster) -> Result<Site> {
    Site::new(
        Contender::braid(case, cluster)?.lab,
        Library::OpenMpi,
        Host::ip,
    )
}

/// On the first rail alone.
fn over_one_link(case: &Case, cluster: &Cluster) -> Result<Site> {
    let lab = Contender::plain(case, cluster)?.lab;
    Site::new(lab, Library::OpenMpi, |host| host.rail_ip(1))
}
