//! Where one interface's maps and links are pinned:
//!
//! ```text
//! PIN_DIR/INTERFACE/maps/NAME
//! PIN_DIR/INTERFACE/migrating/NAME        while an upgrade is under way
//! PIN_DIR/INTERFACE/links/HOOK-IFINDEX
//! ```

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::INGRESS;
use super::sys::{self, Object};
use crate::node::Node;

#[derive(Clone, Debug)]
pub struct Pins {
    pub dir: PathBuf,
}

impl Pins {
    pub fn of(node: &Node) -> Self {
        Self {
            dir: node.pin_dir.join(&node.interface),
        }
    }

    pub fn has_maps(&self) -> bool {
        self.maps().join("settings").exists()
    }

    pub(super) fn maps(&self) -> PathBuf {
        self.dir.join("maps")
    }

    pub(super) fn migrating(&self) -> PathBuf {
        self.dir.join("migrating")
    }

    pub(super) fn links(&self) -> PathBuf {
        self.dir.join("links")
    }

    pub(super) fn link(&self, hook: &str, device: u32) -> PathBuf {
        self.links().join(format!("{hook}-{device}"))
    }

    /// The pins of one program's links, on any devices.
    pub(super) fn links_of(&self, hook: &str) -> Vec<PathBuf> {
        let is_hook = |pin: &PathBuf| {
            pin.file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(hook.as_bytes()))
        };
        files_in(&self.links()).filter(is_hook).collect()
    }

    /// Whether a pinned link runs a rail's program on the device.
    pub fn has_rail(&self, device: u32) -> bool {
        Held::default().link(&self.link(INGRESS, device)).is_some()
    }

    /// Detaches every pinned link and removes every pin that it can.
    pub fn remove(&self) -> Result<()> {
        for link in files_in(&self.links()) {
            // Whatever is no link, or cannot be detached, goes with its directory.
            let _ = sys::remove_link(&link);
        }
        let remove = |dir: PathBuf| {
            let removed = dir.exists().then(|| fs::remove_dir_all(&dir));
            (removed.unwrap_or(Ok(()))).with_context(|| format!("cannot remove {}", dir.display()))
        };
        let results = [self.links(), self.migrating(), self.maps()].map(remove);
        // It stays if it holds anything that is not ours.
        let _ = fs::remove_dir(&self.dir);
        results.into_iter().collect()
    }
}

fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    files.map(|file| file.path())
}

/// All that is pinned, held open. So removing the pins stops no program, and they can be made again.
#[derive(Default)]
pub(super) struct Held {
    maps: BTreeMap<PathBuf, Object>,
    links: BTreeMap<PathBuf, Object>,
}

impl Held {
    pub fn hold_maps(&mut self, pins: &Pins) -> Result<()> {
        for pin in files_in(&pins.maps()) {
            self.maps.extend(Object::open(&pin)?.map(|map| (pin, map)));
        }
        Ok(())
    }

    /// The link that is or should be pinned there, if it is still attached.
    pub fn link(&mut self, pin: &Path) -> Option<&Object> {
        let is_attached = |link: &Object| link.device().is_some();
        let held = self.links.remove(pin).filter(is_attached);
        let link = held.or_else(|| Object::open(pin).ok()?.filter(is_attached))?;
        Some(self.links.entry(pin.into()).or_insert(link))
    }

    /// Makes the pins that are missing, and tells whether any was.
    pub fn restore(&mut self, pins: &Pins) -> Result<bool> {
        // A link that we remove is detached first, which tells it from one that has lost its pin.
        let links = files_in(&pins.links()).chain(self.links.keys().cloned());
        for pin in Vec::from_iter(links) {
            self.link(&pin);
        }
        let all = self.maps.iter().chain(&self.links);
        let missing = Vec::from_iter(all.filter(|(pin, _)| !pin.exists()));
        if missing.is_empty() && pins.links().exists() {
            return Ok(false);
        }
        super::check_bpffs(&pins.dir)?;
        for dir in [pins.maps(), pins.links()] {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        }
        missing.iter().try_for_each(|(pin, it)| it.pin(pin))?;
        Ok(true)
    }
}
