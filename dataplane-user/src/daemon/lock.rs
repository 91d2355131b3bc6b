//! Lets one process at a time work on an interface.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use crate::datapath::{self, Pins};
use crate::node::Node;

/// Holds both directories, since a second daemon may share just one of them with the first.
/// Whoever can open a file can lock it, so what is locked is for the owner alone.
/// A clone shares the hold.
#[derive(Clone, Default)]
pub struct Lock {
    files: Vec<Rc<File>>,
    /// The directories that taking the lock made, innermost first.
    pub made: Vec<PathBuf>,
}

fn path(node: &Node) -> PathBuf {
    node.run_dir.join(format!("{}.lock", node.interface))
}

impl Lock {
    /// `None` if another process holds it.
    pub fn take(node: &Node, pins: &Pins) -> Result<Option<Self>> {
        let mut lock = Self::default();
        // What exists is tried first, so that a refusal makes nothing.
        let exists = pins.dir.exists();
        let held = (!exists || lock.hold_pins(pins)?)
            && lock.hold_run_dir(node)?
            && (exists || lock.hold_pins(pins)?);
        Ok(held.then_some(lock))
    }

    /// Like [`Self::take`], for removing: a directory that cannot be had is passed over.
    pub fn take_what_there_is(node: &Node, pins: &Pins) -> Option<Self> {
        let mut lock = Self::default();
        let held = (!pins.dir.exists() || lock.hold_pins(pins).unwrap_or(true))
            && (lock.hold_run_dir(node))
                // It may be read-only.
                .or_else(|_| lock.hold(File::open(path(node))?))
                .unwrap_or(true);
        held.then_some(lock)
    }

    /// Makes and holds the run directory again if it has been removed, and tells whether it had.
    pub fn restore_run_dir(&mut self, node: &Node) -> Result<bool> {
        self.restore(&path(node), |lock| lock.hold_run_dir(node))
    }

    pub fn restore_pin_dir(&mut self, pins: &Pins) -> Result<bool> {
        self.restore(&pins.dir, |lock| {
            datapath::check_bpffs(&pins.dir)?;
            lock.hold_pins(pins)
        })
    }

    fn restore(
        &mut self,
        path: &Path,
        hold: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let identity = |it: std::io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
        let found = identity(fs::metadata(path));
        if (self.files.iter()).any(|file| identity(file.metadata()) == found) {
            return Ok(false);
        }
        (self.files).retain(|file| file.metadata().is_ok_and(|it| it.nlink() > 0));
        let is_held = hold(self)?;
        ensure!(is_held, "another process has taken {}", path.display());
        Ok(true)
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
            Ok(()) => self.files.push(Rc::new(file)),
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
