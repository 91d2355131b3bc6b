//! The MAC by which peers know the node, and from which its rails' MACs are made.
//!
//! It comes from the NICs, which cloned machines do not share as they do names and machine ids. It is
//! then stored with the NICs' own MACs, and holds for as long as the node has any one of them. So it
//! outlasts a dead NIC, and a clone of the disk does not inherit it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, PathBuf};

use braid_maps::{Mac, Settings, limits};
use serde::{Deserialize, Serialize};

use crate::config;
use crate::node::Node;
use crate::os::Link;

/// Fields may be added, but a later release must still read these.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Record {
    mac: Mac,
    /// Latest first.
    nics: Vec<Nic>,
}

/// A NIC that has been a rail.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    /// The permanent one.
    pub mac: Mac,
    /// The rail's number.
    pub rail: u8,
}

pub struct Store {
    path: PathBuf,
    /// As it was read, or as we last tried to write it.
    record: Record,
}

impl Store {
    /// Nodes that share a machine and its state directory differ in their run directories.
    pub fn open(node: &Node) -> Self {
        let run_dir = path::absolute(&node.run_dir).unwrap_or_default();
        let run_dir = PathBuf::from_iter(run_dir.components());
        let digest = blake3::hash(run_dir.as_os_str().as_encoded_bytes()).to_hex();
        let name = format!("{}-{}.identity", node.interface, &digest[..8]);
        let path = node.state_dir.join(name);
        let read = || anyhow::Ok(serde_json::from_str(&config::read_text(&path)?)?);
        let record = read().unwrap_or_else(|error| {
            if path.exists() {
                tracing::warn!("passed over {}: {error:#}", path.display());
            }
            Record::default()
        });
        Self { path, record }
    }

    /// The identity of a node without maps, whose NICs have these permanent MACs. An interface that
    /// has outlived its maps may still have it.
    pub fn identity(&self, interface: &str, nics: &[Mac], existing: Option<&Link>) -> Mac {
        let is_this_node = self.record.nics.iter().any(|nic| nics.contains(&nic.mac));
        let stored = is_this_node.then_some(self.record.mac);
        let mut known = stored.into_iter().chain(existing.map(|link| link.mac));
        if let Some(mac) = known.find(|mac| mac.is_node()) {
            return mac;
        }
        let least = nics.iter().min().copied().unwrap_or_default();
        let digest = blake3::derive_key(
            "braid node identity v1",
            &[&least.octets, interface.as_bytes()].concat(),
        );
        Mac::of_node(*digest.first_chunk().expect("a digest is longer"))
    }

    /// Gives the NICs that are in no rail of `settings` the numbers that they had, as far as those are
    /// free. Peers would otherwise miss paths whenever a NIC is absent and the others move up.
    pub fn with_numbers(&self, mut settings: Settings, nics: &[Option<&Link>]) -> Settings {
        for known in &self.record.nics {
            let is_placed = |nic: &Link| settings.rails.iter().any(|it| it.ifindex == nic.index);
            let mut nics = nics.iter().flatten();
            if let Some(nic) = nics.find(|nic| nic.permanent_mac == known.mac && !is_placed(nic))
                && let Some(rail) = settings.rails.get_mut(usize::from(known.rail))
                && rail.ifindex == 0
            {
                rail.ifindex = nic.index;
            }
        }
        settings
    }

    /// Stores the identity in force, if it or one of the NICs is new. A failure is logged: the node
    /// works without the store.
    pub fn keep(&mut self, mac: Mac, nics: impl Iterator<Item = Nic>) {
        let known = Some(&self.record).filter(|record| record.mac == mac);
        let known = known.map_or(&[][..], |record| &record.nics);
        let mut nics = Vec::from_iter(nics);
        if nics.iter().all(|nic| known.contains(nic)) {
            return;
        }
        let is_absent = |old: &Nic| nics.iter().all(|nic| nic.mac != old.mac);
        let absent = Vec::from_iter(known.iter().copied().filter(is_absent));
        nics.extend(absent);
        nics.truncate(2 * limits::RAILS);
        self.record = Record { mac, nics };
        if let Err(error) = self.write() {
            tracing::warn!(
                "cannot write {}: {error}: the node's MAC will change if it boots without one of \
                 its NICs; name another directory with --state-dir",
                self.path.display()
            );
        }
    }

    fn write(&self) -> io::Result<()> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        let draft = self.path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&self.record)?)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)
    }
}
