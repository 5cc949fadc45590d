//! Reads a map of ranks or threads many times a second, without passing its empty buckets.

use anyhow::Result;
use bytemuck::Pod;
use sonde_common::config::State;

use crate::collect::Recording;
use crate::kernel::map::Map;

pub struct CachedKeys<K, V> {
    pub map: Map<K, V>,
    keys: Vec<K>,
    /// [`State::MpiNewcomers`] before `keys` were read.
    newcomers: u64,
}

impl<K: Pod, V: Pod> CachedKeys<K, V> {
    pub fn new(map: Map<K, V>) -> Self {
        Self { map, keys: Vec::new(), newcomers: 0 }
    }

    pub fn entries(&mut self, recording: &Recording) -> Result<Vec<(K, V)>> {
        let newcomers = recording.get(State::MpiNewcomers);
        let entries = if newcomers == self.newcomers {
            self.keys.iter().filter_map(|&key| Some((key, self.map.get(key)?))).collect()
        } else {
            self.map.sparse_entries()?
        };
        (self.keys, self.newcomers) = (entries.iter().map(|&(key, _)| key).collect(), newcomers);
        Ok(entries)
    }
}
