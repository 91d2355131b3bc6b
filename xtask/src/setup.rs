//! What each task needs from the machine, and how to get it.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::process::{Run, search_path};
use crate::{apt, cargo};

/// A group of tools.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Need {
    /// The compiler and linker of the kernel programs
    Build,
    /// rustfmt and clippy
    Lint,
    /// The tools behind `braid demo` and `braid lab`
    Lab,
    /// The programs that the tests drive
    Test,
    /// The programs that the benchmarks drive
    Bench,
    /// The tools that prepare a guest
    Vm,
    /// The tools that build a .deb
    Dist,
}

/// A Debian package, and a program or file whose presence shows that it is not needed.
type Tool = (&'static str, &'static str);

const LAB: &[Tool] = &[
    ("ethtool", "ethtool"),
    ("iproute2", "tc"),
    ("nftables", "nft"),
];

/// Tests and benchmarks both use these.
const TRAFFIC: &[Tool] = &[
    ("bpftool", "bpftool"),
    ("iperf3", "iperf3"),
    ("iputils-ping", "ping"),
    ("openvswitch-switch", "ovs-vswitchd"),
];

const TEST: &[Tool] = &[
    ("busybox", "busybox"),
    ("prometheus", "prometheus"),
    ("prometheus", "promtool"),
    ("systemd", "systemd-analyze"),
];

const BENCH: &[Tool] = &[
    ("hpcc", "hpcc"),
    ("netpipe-openmpi", "NPopenmpi"),
    ("openmpi-bin", "mpirun.openmpi"),
    ("time", "time"),
];

const VM: &[Tool] = &[("kmod", "depmod")];

const DIST: &[Tool] = &[("dpkg-dev", "dpkg-shlibdeps")];

/// A compiler with a prebuilt `core` for BPF, for toolchains that lack the source of `core`.
const BPF_CORE: &[Tool] = &[
    ("rustc-web", "/usr/bin/rustc"),
    (
        "libstd-rust-web-dev-bpf",
        "/usr/lib/rustlib/bpfel-unknown-none",
    ),
];

const LLVM: &[Tool] = &[("llvm-22-dev", "/usr/lib/llvm-22/include/llvm")];

impl Need {
    fn tools(self) -> Vec<Tool> {
        let unless = |present: bool, tools| if present { &[][..] } else { tools };
        match self {
            Self::Build => {
                let core = unless(has_rust_src(), BPF_CORE);
                [core, unless(is_present("bpf-linker"), LLVM)].concat()
            }
            Self::Lint => Vec::new(),
            Self::Lab => LAB.to_vec(),
            Self::Test => [TRAFFIC, TEST, DIST].concat(),
            Self::Bench => [TRAFFIC, BENCH].concat(),
            Self::Vm => VM.to_vec(),
            Self::Dist => DIST.to_vec(),
        }
    }
}

/// Installs the tools of every task.
pub fn everything() -> Result<()> {
    provide(Need::value_variants())
}

/// Installs those of the needed tools that the machine lacks.
pub fn provide(needs: &[Need]) -> Result<()> {
    let mut packages: Vec<_> = (needs.iter().flat_map(|need| need.tools()))
        .filter_map(|(package, proof)| (!is_present(proof)).then_some(package))
        .collect();
    packages.sort_unstable();
    packages.dedup();
    if !packages.is_empty() {
        apt::install(&packages)?;
    }
    if needs.contains(&Need::Build) && !is_present("bpf-linker") {
        install_linker()?;
    }
    if needs.contains(&Need::Lint) {
        add_component("rustfmt", "fmt")?;
        add_component("clippy", "clippy")?;
    }
    Ok(())
}

fn install_linker() -> Result<()> {
    eprintln!("xtask: installing, with cargo: bpf-linker");
    cargo::command("install")
        .args(["bpf-linker", "--version=0.13.0", "--locked"])
        .args(["--no-default-features", "--features=llvm-22"])
        .env("PATH", format!("/usr/lib/llvm-22/bin:{}", search_path()))
        .run()
        .context("cannot install bpf-linker")
}

fn add_component(component: &str, subcommand: &str) -> Result<()> {
    let version = cargo::command(subcommand).arg("--version").output()?;
    if version.status.success() {
        return Ok(());
    }
    eprintln!("xtask: installing, with rustup: {component}");
    Command::new("rustup")
        .args(["component", "add", component])
        .run()
}

fn has_rust_src() -> bool {
    let sysroot = Command::new("rustc").arg("--print=sysroot").read();
    sysroot.is_ok_and(|root| is_present(&format!("{}/lib/rustlib/src/rust/library", root.trim())))
}

/// Whether a program is on the search path, or an absolute path exists.
fn is_present(proof: &str) -> bool {
    env::split_paths(&search_path()).any(|directory| directory.join(proof).exists())
}
