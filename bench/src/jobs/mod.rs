//! The tools for MPI jobs, on the lab, with Debian's Open MPI and MPICH.

mod memory;
mod quota;
mod split;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use braid_lab::{Cluster, Host, stdout_of};

use crate::launcher::{Library, Site};
use crate::runner::Case;

pub use self::memory::BENCHMARK as MEMORY;
pub use self::split::BENCHMARK as SPLIT;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Starts the nodes, with `./braid` in their directory and the list of them in `hosts`.
fn start_site(case: &Case, cluster: Cluster, library: Library) -> Result<Site> {
    let lab = case.cabled(&cluster).start(case.braid())?;
    let site = Site::new(lab, library, Host::ip)?;
    symlink(fs::canonicalize(case.braid())?, site.file("braid"))?;
    site.run(&format!(
        "./braid hosts --format {} > hosts",
        library.name()
    ))?;
    Ok(site)
}

/// Compiles one of `bench/programs`.
fn compile_for(site: &Site, program: &str) -> Result<()> {
    let compiler = format!("mpicc.{}", site.library.name());
    let source = format!("bench/programs/{program}.c");
    compile(&compiler, &site.file(program), &[&source, "-lm"])
}

/// Sources are named from the root of the checkout.
fn compile(compiler: &str, output: &Path, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new(compiler);
    command.args([
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Imemory/include",
        "-o",
    ]);
    stdout_of(command.arg(output).args(arguments).current_dir(CHECKOUT)).map(drop)
}

/// The rest of the line that starts with `name`.
fn field<'a>(printed: &'a str, name: &str) -> Result<&'a str> {
    let rest = printed.lines().find_map(|line| line.strip_prefix(name));
    Ok(rest
        .with_context(|| format!("no {name} in:\n{printed}"))?
        .trim())
}
