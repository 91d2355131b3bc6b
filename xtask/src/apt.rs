//! Debian's packages: installed on the machine, or unpacked into a directory.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};

use crate::process::{Run, as_root};

/// apt's own unprivileged user cannot write to a private directory.
const AS_CALLER: &str = "APT::Sandbox::User=root";

/// Installs `packages`. Removes nothing, and leaves none of their services running or enabled.
pub fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    eprintln!("xtask: installing, as root: {names}");
    update_once();
    let units_before = units();
    let mut install = apt_get("install");
    install.args(["--yes", "--no-install-recommends", "--no-remove"]);
    as_root(install.args(packages)).run().with_context(|| {
        format!("cannot install {names} with apt-get; see \"Set-up\" in docs/contributing.md")
    })?;

    let new_units = &units() - &units_before;
    if new_units.is_empty() || !Path::new("/run/systemd/system").exists() {
        return Ok(());
    }
    eprintln!("xtask: turning off the services that came with them: {new_units:?}");
    let mut disable = Command::new("systemctl");
    as_root(
        disable
            .args(["disable", "--now", "--quiet"])
            .args(new_units),
    )
    .run()
}

/// Unpacks `packages` into `root`. Installs nothing.
pub fn unpack(packages: &[String], root: &Path) -> Result<()> {
    unpack_with(apt_get("download"), packages, root)
}

/// Unpacks `packages` from Debian 12's backports into `root`, with all that they need and the
/// machine lacks. apt gets sources and lists of its own for this, so the machine's stay as they are.
pub fn unpack_backports(packages: &[&str], root: &Path) -> Result<()> {
    const SUITES: [&str; 2] = ["bookworm", "bookworm-backports"];
    update_once();
    let mirrors = apt_get("indextargets")
        .args(["--format", "$(REPO_URI)", "Codename: bookworm"])
        .arg("Origin: Debian")
        .read()?;
    let mirror = (mirrors.lines().next()).context("apt has no source for Debian 12")?;
    let state = tempfile::tempdir()?;
    let (sources, lists) = (state.path().join("sources.list"), state.path());
    let lines = SUITES.map(|suite| format!("deb {mirror} {suite} main\n"));
    fs::write(&sources, lines.concat())?;
    let apt_get = |verb| {
        let mut apt = apt_get(verb);
        apt.args(["-o", "Dir::Etc::SourceParts=-", "-o", AS_CALLER]);
        apt.args([
            "-o",
            "Dir::Cache::pkgcache=",
            "-o",
            "Dir::Cache::srcpkgcache=",
        ]);
        apt.arg(format!("-oDir::Etc::SourceList={}", sources.display()));
        apt.arg(format!("-oDir::State::Lists={}/lists", lists.display()));
        apt
    };
    fs::create_dir_all(lists.join("lists/partial"))?;
    apt_get("update").run()?;

    let from_backports = |verb| {
        let mut apt = apt_get(verb);
        apt.args(["--target-release", SUITES[1]]);
        apt
    };
    unpack_needed(from_backports, packages, root)
}

/// Unpacks `packages` into `root`, with all that they need and the machine lacks.
pub fn unpack_with_dependencies(packages: &[&str], root: &Path) -> Result<()> {
    update_once();
    unpack_needed(apt_get, packages, root)
}

fn unpack_needed(
    apt_get: impl Fn(&'static str) -> Command,
    packages: &[&str],
    root: &Path,
) -> Result<()> {
    let mut simulate = apt_get("install");
    simulate.args(["--simulate", "--no-install-recommends", "--reinstall"]);
    let steps = simulate.args(packages).read()?;
    unpack_with(apt_get("download"), &words_after("Inst ", &steps), root)
}

fn unpack_with(mut download: Command, packages: &[String], root: &Path) -> Result<()> {
    eprintln!("xtask: unpacking into target: {}", packages.join(" "));
    let downloads = tempfile::tempdir()?;
    download.args(["-o", AS_CALLER]);
    download.args(packages).current_dir(&downloads).run()?;
    for deb in fs::read_dir(&downloads)? {
        let mut extract = Command::new("dpkg-deb");
        extract.arg("--extract").arg(deb?.path()).arg(root).run()?;
    }
    Ok(())
}

/// The packages on which `package` depends directly.
pub fn dependencies(package: &str) -> Result<Vec<String>> {
    update_once();
    let mut depends = Command::new("apt-cache");
    depends.env("LC_ALL", "C").args(["depends", package]);
    Ok(words_after("  Depends: ", &depends.read()?))
}

fn words_after(prefix: &str, text: &str) -> Vec<String> {
    (text.lines())
        .filter_map(|line| line.strip_prefix(prefix)?.split(' ').next())
        .map(String::from)
        .collect()
}

fn update_once() {
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| {
        eprintln!("xtask: updating apt's package lists, as root");
        // One unreachable third-party source fails the update, yet Debian's lists are fresh.
        if let Err(error) = as_root(&apt_get("update")).run() {
            eprintln!("xtask: going on with the lists at hand ({error:#})");
        }
    });
}

fn apt_get(verb: &str) -> Command {
    let mut apt = Command::new("apt-get");
    apt.env("DEBIAN_FRONTEND", "noninteractive");
    apt.args(["-qq", "-o", "DPkg::Lock::Timeout=120", verb]);
    apt
}

/// The systemd units that packages have installed, templates and drop-ins aside.
fn units() -> BTreeSet<OsString> {
    let entries = fs::read_dir("/lib/systemd/system").into_iter().flatten();
    (entries.flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .map(|entry| entry.file_name())
        .filter(|name| !name.as_encoded_bytes().contains(&b'@'))
        .collect()
}
