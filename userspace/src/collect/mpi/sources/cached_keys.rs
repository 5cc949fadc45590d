//! Reads a map of ranks or threads many times a second, without passing its empty buckets.

use anyhow::Result;
use bytemuck::Pod;

use crate::kernel::map::Map;

pub struct CachedKeys<K, V> {
    pub map: Map<K, V>,
    keys: Vec<K>,
    /// The count of newcomers had this value before `keys` were read.
    newcomers: u64,
}

impl<K: Pod, V: Pod> CachedKeys<K, V> {
    pub fn new(map: Map<K, V>) -> Self {
        Self { map, keys: Vec::new(), newcomers: 0 }
    }

    /// `newcomers` is a count that the programs raise after each new entry.
    pub fn entries(&mut self, newcomers: u64) -> Result<Vec<(K, V)>> {
        let entries = if newcomers == self.newcomers {
            self.keys.iter().filter_map(|&key| Some((key, self.map.get(key)?))).collect()
        } else {
            self.map.sparse_entries()?
        };
        (self.keys, self.newcomers) = (entries.iter().map(|&(key, _)| key).collect(), newcomers);
        Ok(entries)
    }
}
