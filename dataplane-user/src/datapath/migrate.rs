//! Checks pinned maps before they are reused, and copies those whose shape has changed.
//!
//! The old programs keep their old maps until the hooks are switched over, and the old pins stay
//! until [`Migration::commit`]. So a refusal, or a crash half-way, leaves a working dataplane.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use aya::maps::MapInfo;
use aya_obj::{EbpfSectionKind, Object};
use braid_maps::LAYOUT_VERSION;

use super::sys::RawMap;
use super::{OBJECT, Pins, XDP, layout1};

const SETTINGS: &str = "settings";

const REFUSAL: &str = "the running dataplane is left as it is: start the release that \
    made it, or run `braid down` first";

pub const TOO_MANY: &str = "the entries of the pinned maps do not fit: raise max-peers; the \
    running dataplane is left as it is";

pub struct Migration {
    pins: Pins,
    /// Maps that are reused, or made for the first time.
    kept: Vec<String>,
    copied: Vec<String>,
    /// Maps that start empty beside those of layout 1, in the order in which they replace them.
    converted: Vec<String>,
    /// Whether the old XDP programs are to be made idle, since some drivers reset the NIC to replace
    /// one. They keep the old settings, in which they then find no rail.
    idles_xdp: bool,
}

impl Migration {
    /// `sizes` overrides the number of entries of some maps.
    pub fn plan(pins: &Pins, sizes: &[(&str, u32)]) -> Result<Self> {
        check_version(pins)?;
        let mut migration = Self {
            pins: pins.clone(),
            kept: Vec::new(),
            copied: Vec::new(),
            converted: Vec::new(),
            idles_xdp: false,
        };
        if layout1::is_in(&pins.maps()) {
            // The first few are there only if an upgrade did not finish.
            let names = ["globals", "peers", "blocks", "sequences"];
            let names = names.into_iter().chain(layout1::REPLACED);
            migration.converted = names.map(String::from).collect();
        }
        let maps = Object::parse(OBJECT)?.maps;
        for (name, wanted) in maps
            .into_iter()
            .filter(|(_, map)| map.section_kind() == EbpfSectionKind::BtfMaps)
        {
            let pin = pins.maps().join(&name);
            if migration.converted.contains(&name) {
                continue;
            }
            if !pin.exists() {
                migration.kept.push(name);
                continue;
            }
            let found = MapInfo::from_pin(&pin)
                .with_context(|| format!("cannot read {}", pin.display()))?;
            if found.map_type()? as u32 != wanted.map_type()
                || found.key_size() != wanted.key_size()
                || found.value_size() > wanted.value_size()
            {
                bail!(
                    "the pinned map {} has a layout that this release does not know; {REFUSAL}",
                    pin.display()
                );
            }
            let entries = sizes
                .iter()
                .find(|(sized, _)| *sized == name)
                .map_or(wanted.max_entries(), |&(_, size)| size);
            let same = (found.value_size(), found.max_entries(), found.map_flags())
                == (wanted.value_size(), entries, wanted.map_flags());
            if same {
                &mut migration.kept
            } else {
                &mut migration.copied
            }
            .push(name);
        }
        let is_shared = |name: &String| pins.maps().join(name).exists();
        let shares_all = migration.copied.is_empty()
            && !migration.converts()
            && migration.kept.iter().all(is_shared);
        migration.idles_xdp = !shares_all && pins.has_maps() && !pins.links_of(XDP).is_empty();
        if migration.idles_xdp {
            let settings = migration.kept.extract_if(.., |name| name == SETTINGS);
            migration.copied.extend(settings);
        }
        migration.clear()?;
        for dir in [pins.maps(), pins.links(), pins.migrating()] {
            fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        Ok(migration)
    }

    /// Where the loader finds or makes each map.
    pub fn pin_paths(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let kept = self
            .kept
            .iter()
            .map(|name| (name.as_str(), self.pins.maps().join(name)));
        kept.chain(
            (self.copied.iter().chain(&self.converted))
                .map(|name| (name.as_str(), self.pins.migrating().join(name))),
        )
    }

    /// The kernel's id of the settings that the new programs use.
    pub fn settings_id(&self) -> Result<u32> {
        let pin = self.pin_paths().find(|&(name, _)| name == SETTINGS);
        Ok(MapInfo::from_pin(pin.expect("the object has it").1)?.id())
    }

    /// Whether the pinned maps are of layout 1, whose peers the caller must carry over.
    pub fn converts(&self) -> bool {
        !self.converted.is_empty()
    }

    /// Fills the new maps from the old. Fields that the old entries lack are zero.
    pub fn copy(&self) -> Result<()> {
        for name in &self.copied {
            let old = RawMap::open(&self.pins.maps().join(name))?;
            let new = RawMap::open(&self.pins.migrating().join(name))?;
            for (key, values) in old.entries() {
                let mut grown = new.blank_value();
                for (from, to) in values
                    .chunks(old.value_size)
                    .zip(grown.chunks_mut(new.value_size))
                {
                    to[..from.len()].copy_from_slice(from);
                }
                (new.insert(&key, &grown))
                    .with_context(|| format!("cannot copy the map {name}"))
                    .context(TOO_MANY)?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        let old_settings = std::mem::take(&mut self.idles_xdp)
            .then(|| RawMap::open(&self.pins.maps().join(SETTINGS)))
            .transpose()?;
        let removed = self.pins.maps().join(layout1::REMOVED);
        if removed.exists() {
            fs::remove_file(removed)?;
        }
        for name in self.copied.drain(..).chain(self.converted.drain(..)) {
            fs::rename(
                self.pins.migrating().join(&name),
                self.pins.maps().join(&name),
            )?;
            tracing::info!("migrated the map {name}");
        }
        if let Some(old) = old_settings {
            old.insert(&0_u32.to_ne_bytes(), &old.blank_value())?;
        }
        self.clear()
    }

    fn clear(&self) -> Result<()> {
        let dir = self.pins.migrating();
        if dir.exists() {
            fs::remove_dir_all(&dir).with_context(|| format!("cannot remove {}", dir.display()))?;
        }
        Ok(())
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        // The next start clears whatever cannot be cleared now.
        let _ = self.clear();
    }
}

fn check_version(pins: &Pins) -> Result<()> {
    if !pins.has_maps() {
        return Ok(());
    }
    let settings = RawMap::open(&pins.maps().join(SETTINGS))?;
    let version = settings
        .entries()
        .find_map(|(_, value)| value.first_chunk().copied())
        .map_or(0, u32::from_ne_bytes);
    if version > LAYOUT_VERSION {
        bail!(
            "the maps pinned in {} have layout version {version}, and this release knows only up \
             to {LAYOUT_VERSION}; {REFUSAL}",
            pins.dir.display()
        );
    }
    Ok(())
}
