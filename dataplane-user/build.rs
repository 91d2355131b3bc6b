//! Compiles the kernel programs and leaves the object at `$OUT_DIR/braid.bpf.o`.

mod toolchain;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::toolchain::{Core, DEBIAN_RUSTC, LINKER, LLVM};

fn main() -> ExitCode {
    for input in ["dataplane-ebpf", "maps", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let target = match env::var("CARGO_CFG_TARGET_ENDIAN")?.as_str() {
        "big" => "bpfeb-unknown-none",
        _ => "bpfel-unknown-none",
    };
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    // Beside `debug` and `release`, so that both and clippy share one build of one object.
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("ebpf");
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let arch = format!("--cfg=bpf_target_arch=\"{arch}\"");
    let rustflags = [
        "-Clink-arg=--btf",
        // Otherwise LLVM clears every struct by calling a loop over its bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        "-Ctarget-cpu=v3",
        &arch,
    ];

    let status = cargo_build(target)?
        .args(["--package=braid-ebpf", "--features=programs"])
        .args(["--profile=ebpf", "--locked", "--target", target])
        .arg("--target-dir")
        .arg(&target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", "1")
        // This would override the profile.
        .env_remove("CARGO_INCREMENTAL")
        .env_remove("CARGO_BUILD_INCREMENTAL")
        // Under clippy this names clippy-driver, which belongs to another compiler.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the kernel programs did not compile");

    let object = target_dir.join(target).join("ebpf/braid-ebpf");
    fs::copy(&object, out_dir.join("braid.bpf.o"))
        .with_context(|| format!("cannot copy {}", object.display()))?;
    Ok(())
}

/// `cargo build`, with the first compiler that fits.
fn cargo_build(target: &str) -> Result<Command> {
    let (rustc, core) = compiler(target)?;
    toolchain::check_linker().map_err(|error| {
        anyhow!(
            "{error:#}\nInstall it with:\n  apt-get install llvm-{LLVM}-dev\n  \
             PATH=/usr/lib/llvm-{LLVM}/bin:$PATH cargo install bpf-linker --version {LINKER} \
             --locked --no-default-features --features llvm-{LLVM}"
        )
    })?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.arg("build").env("RUSTC", rustc);
    if core == Core::Source {
        cargo.arg("-Zbuild-std=core");
    }
    Ok(cargo)
}

fn compiler(target: &str) -> Result<(String, Core)> {
    let mut faults = String::new();
    for rustc in [env::var("RUSTC")?, DEBIAN_RUSTC.to_owned()] {
        match toolchain::check_compiler(&rustc, target) {
            Ok(core) => return Ok((rustc, core)),
            Err(fault) => faults += &format!("  {rustc} {fault:#}\n"),
        }
    }
    let rust = env!("CARGO_PKG_RUST_VERSION");
    bail!(
        "no Rust compiler here can build the kernel programs:\n{faults}\
         In a checkout on Debian, `cargo xtask setup` installs one. With rustup:\n  \
         rustup toolchain install {rust} --component rust-src\n  cargo +{rust} build"
    )
}
