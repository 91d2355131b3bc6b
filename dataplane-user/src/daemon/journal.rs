//! What Braid has changed on the machine, and what the operator has drained. Each change is written
//! here before it is made, so that `braid down` can undo it whenever the daemon was killed. The
//! file lives in the run directory, and a reboot ends both it and the changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use braid_maps::{Mac, VlanId};
use serde::{Deserialize, Serialize};

use crate::config;
use crate::node::Node;

const SUFFIX: &str = ".journal";

/// Fields may be added, but a later release must still read these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// By interface index.
    pub nics: BTreeMap<u32, Changes>,
    /// The index of the interface, which may have been renamed.
    pub interface: u32,
    /// Innermost first.
    pub made_dirs: Vec<PathBuf>,
    /// The MTU that we last gave the interface, or left it.
    pub mtu: u32,
    /// The one that the operator has set on the interface.
    pub chosen_mtu: Option<u32>,
    /// By number.
    pub drained_rails: BTreeSet<u8>,
    pub drained_vlans: BTreeSet<VlanId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// The `IFF_` flags that we turned on.
    pub flags: u32,
    pub earlier_mtu: Option<u32>,
    pub added_clsact: bool,
    pub admitted: BTreeSet<Mac>,
    /// Names the maps of our XDP program there.
    pub xdp_maps: u32,
    /// The MTU at which the driver refused XDP, and its reason.
    pub xdp_refusal: Option<(u32, String)>,
}

pub struct Journal {
    path: PathBuf,
    record: Record,
}

impl std::ops::Deref for Journal {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Journal {
    /// One that cannot be read is taken for empty, and comes with the error.
    pub fn open(node: &Node) -> (Self, Option<anyhow::Error>) {
        Self::read(node.run_dir.join(format!("{}{SUFFIX}", node.interface)))
    }

    fn read(path: PathBuf) -> (Self, Option<anyhow::Error>) {
        let parse = || anyhow::Ok(serde_json::from_str(&config::read_text(&path)?)?);
        let read = path.exists().then(parse).unwrap_or(Ok(Record::default()));
        let (record, error) = match read.with_context(|| format!("cannot read {}", path.display()))
        {
            Ok(record) => (record, None),
            Err(error) => (Record::default(), Some(error)),
        };
        (Self { path, record }, error)
    }

    /// The other interfaces of this run directory, with their journals.
    pub fn others(node: &Node) -> impl Iterator<Item = (String, Self)> {
        let paths = fs::read_dir(&node.run_dir)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let name = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(SUFFIX)?.to_owned());
        paths.filter_map(move |path| {
            Some((
                name(&path).filter(|name| *name != node.interface)?,
                Self::read(path).0,
            ))
        })
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        if record != self.record {
            self.write(&record)?;
            self.record = record;
        }
        Ok(())
    }

    /// Writes the file again if it has been removed, and tells whether it had.
    pub fn restore(&self) -> Result<bool> {
        let is_gone = !self.path.exists();
        if is_gone {
            self.write(&self.record)?;
        }
        Ok(is_gone)
    }

    fn write(&self, record: &Record) -> Result<()> {
        let draft = self.draft();
        let written = fs::write(&draft, serde_json::to_vec_pretty(record)?)
            .and_then(|()| fs::rename(&draft, &self.path));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn update_nic(&mut self, index: u32, change: impl FnOnce(&mut Changes)) -> Result<()> {
        self.update(|record| change(record.nics.entry(index).or_default()))
    }

    fn draft(&self) -> PathBuf {
        self.path.with_extension("new")
    }

    pub fn remove(self) -> Record {
        for path in [self.draft(), self.path] {
            let _ = fs::remove_file(path);
        }
        self.record
    }
}
