//! Maps whose keys and values are the types that the kernel programs share with us.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError};
use bytemuck::Pod;

pub const ANY: u64 = 0;

/// Lends aya's marker trait to those types.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Raw<T>(pub T);

// SAFETY: both traits ask for a type of which any bytes are a valid value.
unsafe impl<T: Pod> aya::Pod for Raw<T> {}

pub fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    // Programs that are loaded later still refer to the map by its descriptor, which `T` keeps
    // open.
    ebpf.take_map(name)
        .expect("the object has it")
        .try_into()
        .with_context(|| format!("map {name}"))
}

/// An array.
pub struct Row<V: Pod> {
    name: &'static str,
    map: Array<MapData, Raw<V>>,
}

impl<V: Pod> Row<V> {
    pub fn take(ebpf: &mut Ebpf, name: &'static str) -> Result<Self> {
        let map = take(ebpf, name)?;
        Ok(Self { name, map })
    }

    pub fn get(&self, index: u32) -> Result<V> {
        let entry = self.map.get(&index, ANY);
        Ok((entry.with_context(|| format!("cannot read the {} map", self.name))?).0)
    }

    pub fn set(&mut self, index: u32, value: V) -> Result<()> {
        (self.map.set(index, Raw(value), ANY))
            .with_context(|| format!("cannot write the {} map", self.name))
    }
}

/// A hash map.
pub struct Table<K, V> {
    name: &'static str,
    map: HashMap<MapData, Raw<K>, Raw<V>>,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn take(ebpf: &mut Ebpf, name: &'static str) -> Result<Self> {
        let map = take(ebpf, name)?;
        Ok(Self { name, map })
    }

    pub fn get(&self, key: K) -> Option<V> {
        self.map.get(&Raw(key), ANY).ok().map(|Raw(value)| value)
    }

    pub fn set(&mut self, key: K, value: V) -> Result<()> {
        (self.map.insert(Raw(key), Raw(value), ANY))
            .with_context(|| format!("cannot write the {} map", self.name))
    }

    pub fn remove(&mut self, key: K) {
        // It fails only if there is no such entry.
        let _ = self.map.remove(&Raw(key));
    }

    pub fn keys(&self) -> Vec<K> {
        self.map.keys().flatten().map(|Raw(key)| key).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = (K, V)> {
        (self.map.iter().flatten()).map(|(Raw(key), Raw(value))| (key, value))
    }

    /// Removes the entries that have no value, and then sets the others.
    pub fn change(&mut self, changes: &BTreeMap<K, Option<V>>) -> Result<()> {
        for (&key, _) in changes.iter().filter(|(_, value)| value.is_none()) {
            self.remove(key);
        }
        (changes.iter()).try_for_each(|(&key, value)| value.map_or(Ok(()), |it| self.set(key, it)))
    }

    /// Makes the map equal to `wanted`, and never lacks an entry that both have.
    pub fn replace(&mut self, wanted: &BTreeMap<K, V>) -> Result<()>
    where
        K: Ord,
        V: PartialEq,
    {
        let found: BTreeMap<K, V> = self.entries().collect();
        for &key in found.keys().filter(|key| !wanted.contains_key(key)) {
            self.remove(key);
        }
        wanted
            .iter()
            .filter(|(key, value)| found.get(key) != Some(value))
            .try_for_each(|(&key, &value)| self.set(key, value))
    }
}
