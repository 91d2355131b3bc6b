//! Lets one process at a time work on an interface.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::datapath::Pins;
use crate::node::Node;

/// Holds both directories, since a second daemon may share just one of them with the first.
/// Whoever can open a file can lock it, so what is locked is for the owner alone.
#[derive(Default)]
pub struct Lock {
    files: Vec<File>,
    /// The directories that taking the lock made, innermost first.
    pub made: Vec<PathBuf>,
}

fn path(node: &Node) -> PathBuf {
    node.run_dir.join(format!("{}.lock", node.interface))
}

impl Lock {
    /// `None` if another process holds it. Without `pins`, only the run directory is held.
    pub fn take(node: &Node, pins: Option<&Pins>) -> Result<Option<Self>> {
        let mut lock = Self::default();
        // What exists is tried first, so that a refusal makes nothing.
        let held = match pins {
            None => lock.hold_run_dir(node)?,
            Some(pins) if pins.dir.exists() => lock.hold_pins(pins)? && lock.hold_run_dir(node)?,
            Some(pins) => lock.hold_run_dir(node)? && lock.hold_pins(pins)?,
        };
        Ok(held.then_some(lock))
    }

    fn hold_run_dir(&mut self, node: &Node) -> Result<bool> {
        self.make(&node.run_dir, 0o755)?;
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path(node));
        self.hold(file.with_context(|| {
            format!(
                "cannot write in {}: name another directory with --run-dir",
                node.run_dir.display()
            )
        })?)
    }

    fn hold_pins(&mut self, pins: &Pins) -> Result<bool> {
        self.make(&pins.dir, 0o700)?;
        self.hold(File::open(&pins.dir)?)
    }

    fn hold(&mut self, file: File) -> Result<bool> {
        match file.try_lock() {
            Ok(()) => self.files.push(file),
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        Ok(true)
    }

    fn make(&mut self, dir: &Path, mode: u32) -> Result<()> {
        let dir = std::path::absolute(dir)?;
        self.made.extend(
            dir.ancestors()
                .take_while(|dir| !dir.exists())
                .map(Path::to_owned),
        );
        DirBuilder::new()
            .recursive(true)
            .mode(mode)
            .create(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))
    }

    /// Removes the lock file, and the directories made now or `earlier` that hold nothing else.
    pub fn remove(self, node: &Node, earlier: &[PathBuf]) {
        let _ = fs::remove_file(path(node));
        for dir in earlier.iter().chain(&self.made) {
            let _ = fs::remove_dir(dir);
        }
    }
}
