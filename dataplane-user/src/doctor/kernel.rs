//! Whether the kernel has what Braid needs. Features are tried, since config files can mislead.

use std::thread;

use anyhow::{Context, Result};
use braid_maps::Mac;
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

use super::{Finding, Outcome};
use crate::datapath;
use crate::node::Node;
use crate::os::Netlink;

pub fn features() -> Outcome {
    let (major, minor) = match datapath::check_kernel() {
        Ok(version) => version,
        Err(error) => return Outcome::Found(vec![Finding::of_refusal(&error)]),
    };
    if datapath::check_privileges().is_err() {
        return Outcome::Skipped(format!(
            "Linux {major}.{minor} is new enough, but trying its features takes root"
        ));
    }
    let mut findings = Vec::new();
    if let Err(error) = datapath::try_programs() {
        // The verifier's log follows the first line.
        let problem = format!("{error:#}")
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        let remedy = "boot a kernel with CONFIG_BPF_SYSCALL and CONFIG_BPF_JIT; in a \
         container, allow the bpf system call";
        findings.push(Finding::new(problem, remedy));
    }
    // A namespace of its own keeps the trial off the machine, and goes with the thread.
    if let Err(error) = thread::spawn(try_devices)
        .join()
        .expect("the trial does not panic")
    {
        let remedy = "install the kernel's modules veth, sch_ingress and cls_bpf";
        findings.push(Finding::new(format!("{error:#}"), remedy));
    }
    Outcome::of(
        findings,
        format!("Linux {major}.{minor} accepts Braid's programs"),
    )
}

fn try_devices() -> Result<()> {
    match unshare(CloneFlags::CLONE_NEWNET) {
        // Braid itself needs no namespaces.
        Err(Errno::EPERM | Errno::EINVAL | Errno::ENOSPC) => return Ok(()),
        result => result?,
    }
    let netlink = Netlink::open()?;
    netlink
        .add_interface(0, "trial", Mac::new([2, 0, 0, 0, 0, 1]), "twin")
        .context("the kernel cannot make a veth device")?;
    let links = netlink.links()?;
    let trial = links
        .iter()
        .find(|link| link.name == "trial")
        .context("a new device is not listed")?;
    if !datapath::has_tcx(trial) {
        netlink
            .add_clsact(trial.index)
            .context("the kernel has neither TCX nor the clsact qdisc")?;
    }
    Ok(())
}

pub fn bpffs(node: &Node) -> Outcome {
    match datapath::check_bpffs(&node.pin_dir) {
        Ok(()) => Outcome::Fine(format!(
            "{} is on a BPF file system",
            node.pin_dir.display()
        )),
        Err(error) => Outcome::Found(vec![Finding::of_refusal(&error)]),
    }
}
