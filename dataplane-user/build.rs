//! Compiles the kernel programs and leaves the object at `$OUT_DIR/braid.bpf.o`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

/// Where Debian's `rustc-web` lives, whose `core` comes prebuilt for BPF.
const DEBIAN_RUSTC: &str = "/usr/bin/rustc";

const REMEDY: &str = "\
In a checkout on Debian, `cargo xtask setup` installs all that is needed. By hand:
  rustup component add rust-src    # or: apt-get install rustc-web libstd-rust-web-dev-bpf
  apt-get install llvm-22-dev
  PATH=/usr/lib/llvm-22/bin:$PATH cargo install bpf-linker --version 0.13.0 --locked \
--no-default-features --features llvm-22";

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

/// `cargo build` with a compiler that has `core` for `target`, or can build it.
fn cargo_build(target: &str) -> Result<Command> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.arg("build");
    if has_component(&env::var("RUSTC")?, "src/rust/library/core") {
        cargo.arg("-Zbuild-std=core");
    } else if has_component(DEBIAN_RUSTC, target) {
        cargo.env("RUSTC", DEBIAN_RUSTC);
    } else {
        bail!("no Rust compiler here has a `core` library for {target}.\n{REMEDY}");
    }
    ensure!(
        output("bpf-linker", "--version").is_some(),
        "bpf-linker is not on the PATH.\n{REMEDY}"
    );
    Ok(cargo)
}

fn has_component(rustc: &str, path: &str) -> bool {
    output(rustc, "--print=sysroot").is_some_and(|root| {
        Path::new(root.trim())
            .join("lib/rustlib")
            .join(path)
            .exists()
    })
}

fn output(program: &str, argument: &str) -> Option<String> {
    let output = Command::new(program).arg(argument).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then_some(text)
}
