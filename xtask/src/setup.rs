//! What each task needs from the machine, and how to get it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::process::{Run, search_path, workspace};
use crate::toolchain::{self, DEBIAN_RUSTC, LINKER, LLVM};
use crate::{apt, cargo, native, programs};

/// A group of tools.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Need {
    /// The compiler and linker of the kernel programs
    Build,
    /// rustfmt, clippy, cargo-deny, and the linters of C and Fortran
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

/// For the C, C++ and Fortran that `braid memory` and `braid hosts` are tried on.
const COMPILERS: &[Tool] = &[
    ("g++", "g++"),
    ("gfortran", "gfortran"),
    ("libopenmpi-dev", "/usr/share/doc/libopenmpi-dev"),
];

const LINT: &[Tool] = &[("clang-tidy-22", "clang-tidy-22"), ("python3-pip", "pip3")];

const TEST: &[Tool] = &[
    ("busybox", "busybox"),
    ("lldpd", "lldpd"),
    ("prometheus", "prometheus"),
    ("prometheus", "promtool"),
    ("systemd", "systemd-analyze"),
];

const BENCH: &[Tool] = &[
    ("etcd-server", "etcd"),
    ("heaptrack", "heaptrack"),
    ("hpcc", "hpcc"),
    ("libmpich-dev", "/usr/share/doc/libmpich-dev"),
    ("netpipe-openmpi", "NPopenmpi"),
    ("openmpi-bin", "mpirun.openmpi"),
    ("time", "time"),
];

const VM: &[Tool] = &[("kmod", "depmod")];

const DIST: &[Tool] = &[("dpkg-dev", "dpkg-shlibdeps")];

/// A compiler with a prebuilt `core` for BPF, for when the default one does not fit.
const BPF_CORE: &[Tool] = &[
    ("rustc-web", DEBIAN_RUSTC),
    (
        "libstd-rust-web-dev-bpf",
        "/usr/lib/rustlib/bpfel-unknown-none",
    ),
];

const LLVM_HEADERS: &[Tool] = &[("llvm-22-dev", "/usr/lib/llvm-22/include/llvm")];
const _: () = assert!(LLVM == 22, "LLVM_HEADERS names another version");

const DENY_VERSION: &str = "0.19.0";

impl Need {
    fn tools(self) -> Vec<Tool> {
        let unless = |present: bool, tools| if present { &[][..] } else { tools };
        match self {
            Self::Build => {
                let fits = toolchain::check_compiler("rustc", "bpfel-unknown-none").is_ok();
                let llvm = unless(is_present("bpf-linker"), LLVM_HEADERS);
                [unless(fits, BPF_CORE), llvm].concat()
            }
            Self::Lint => [COMPILERS, LINT].concat(),
            Self::Lab => LAB.to_vec(),
            Self::Test => [TRAFFIC, COMPILERS, TEST, DIST].concat(),
            Self::Bench => [TRAFFIC, COMPILERS, BENCH].concat(),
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
    if needs.contains(&Need::Build) {
        // One of another version may be another project's, so it is not replaced.
        if !is_present("bpf-linker") {
            install_linker()?;
        }
        toolchain::check_linker().context("see \"Set-up\" in docs/contributing.md")?;
    }
    if needs.contains(&Need::Test) {
        programs::unpack()?;
    }
    if needs.contains(&Need::Lint) {
        add_component("rustfmt", "fmt")?;
        add_component("clippy", "clippy")?;
        native::install_fortitude().context("cannot install Fortitude")?;
        if !cargo_deny().exists() {
            install_cargo_deny().context("cannot install cargo-deny")?;
        }
    }
    Ok(())
}

fn install_linker() -> Result<()> {
    eprintln!("xtask: installing, with cargo: bpf-linker");
    cargo::command("install")
        .args(["bpf-linker", "--version", LINKER, "--locked"])
        .args(["--no-default-features", &format!("--features=llvm-{LLVM}")])
        .env(
            "PATH",
            format!("/usr/lib/llvm-{LLVM}/bin:{}", search_path()),
        )
        .run()
        .context("cannot install bpf-linker")
}

/// The checkout has its own, since versions differ in how they read `deny.toml`.
pub fn cargo_deny() -> PathBuf {
    cargo_deny_root().join("bin/cargo-deny")
}

fn cargo_deny_root() -> PathBuf {
    workspace().join(format!("target/cargo-deny-{DENY_VERSION}"))
}

/// Debian has no package of it. conda-forge's takes seconds, and compiling it takes minutes.
fn install_cargo_deny() -> Result<()> {
    let root = cargo_deny_root();
    eprintln!("xtask: installing into {}: cargo-deny", root.display());
    if is_present("micromamba") {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel=conda-forge"])
            .arg(format!("cargo-deny={DENY_VERSION}"))
            .arg("--prefix")
            .arg(root)
            .run()
    } else {
        cargo::command("install")
            .args(["cargo-deny", "--version", DENY_VERSION, "--locked"])
            .arg("--root")
            .arg(root)
            .run()
    }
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

/// Whether a program is on the search path, or an absolute path exists.
fn is_present(proof: &str) -> bool {
    env::split_paths(&search_path()).any(|directory| directory.join(proof).exists())
}
