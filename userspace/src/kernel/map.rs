//! Typed access to a BPF map, with the batched reads that aya lacks.

use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya_obj::generated::bpf_cmd::*;
use bytemuck::{NoUninit, Pod};
use hashbrown::HashSet;

use super::bpf::{self, address, address_mut, number};

/// The entries of one batch. A batch must hold a whole bucket of a hash map, and this is far more.
const BATCH: usize = 1024;

/// Up to this many entries are read key by key. That takes two system calls for each, so beyond it
/// batches are quicker.
const MOST_BY_KEY: usize = 1024;

pub struct Map<K, V> {
    name: Arc<str>,
    data: Arc<MapData>,
    types: PhantomData<fn(K) -> V>,
}

#[repr(C)]
struct ElementAttributes {
    map: u64,
    key: u64,
    value: u64,
}

#[repr(C)]
struct BatchAttributes {
    resume_from: u64,
    resume_to: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: u32,
}

impl<K, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), data: self.data.clone(), types: PhantomData }
    }
}

impl<K: Pod, V: NoUninit> Map<K, V> {
    /// `data` must not be a per-CPU map, whose values are longer than their stated size.
    pub(super) fn new(name: &str, data: Arc<MapData>) -> Result<Self> {
        let info = data.info()?;
        ensure!(
            (info.key_size() as usize, info.value_size() as usize)
                == (size_of::<K>(), size_of::<V>()),
            "the map {name} has other types than sonde expects; run `cargo xtask ebpf`"
        );
        Ok(Self { name: name.into(), data, types: PhantomData })
    }

    pub fn insert(&self, key: K, value: V) -> Result<()> {
        // SAFETY: `new` checked both sizes, and the kernel only reads.
        unsafe { bpf::call(BPF_MAP_UPDATE_ELEM, &mut self.element(&key, address(&value))) }
            .map(drop)
            .with_context(|| format!("cannot write to the map {}", self.name))
    }

    /// Removes the entry, if there is one.
    pub fn remove(&self, key: K) {
        // SAFETY: `new` checked the key's size, and the kernel only reads.
        let _ = unsafe { bpf::call(BPF_MAP_DELETE_ELEM, &mut self.element(&key, 0)) };
    }

    fn element(&self, key: &K, value: u64) -> ElementAttributes {
        ElementAttributes { map: number(self.data.fd()).into(), key: address(key), value }
    }
}

impl<K: Pod, V: Pod> Map<K, V> {
    pub fn get(&self, key: K) -> Option<V> {
        let mut value = V::zeroed();
        let mut element = self.element(&key, address_mut(&mut value));
        // SAFETY: `new` checked both sizes, and any bytes make a `V`.
        unsafe { bpf::call(BPF_MAP_LOOKUP_ELEM, &mut element) }.ok().map(|_| value)
    }

    /// Reads all entries of a map that is mostly empty. No program may replace an entry of it,
    /// since the walk could then miss that entry.
    ///
    /// A walk from key to key passes an empty bucket several times faster than [`Self::entries`]
    /// does.
    pub fn sparse_entries(&self) -> Result<Vec<(K, V)>> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        let mut last: Option<K> = None;
        while seen.len() < MOST_BY_KEY {
            let mut next = K::zeroed();
            let mut step = ElementAttributes {
                map: number(self.data.fd()).into(),
                key: last.as_ref().map_or(0, address),
                value: address_mut(&mut next),
            };
            // SAFETY: `new` checked the key's size, any bytes make one, and null asks for the first.
            match unsafe { bpf::call(BPF_MAP_GET_NEXT_KEY, &mut step) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(entries),
                result => result.with_context(|| format!("cannot read {}", self.name))?,
            };
            // From a key that has just been removed, the kernel starts again.
            if !seen.insert(bytemuck::bytes_of(&next).to_vec()) {
                break;
            }
            entries.extend(self.get(next).map(|value| (next, value)));
            last = Some(next);
        }
        self.entries()
    }

    pub fn entries(&self) -> Result<Vec<(K, V)>> {
        let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
        let mut entries = Vec::new();
        let (mut position, mut started) = (0u32, false);
        loop {
            let position = address_mut(&mut position);
            let mut batch = BatchAttributes {
                resume_from: if started { position } else { 0 },
                resume_to: position,
                keys: address_mut(&mut keys[..]),
                values: address_mut(&mut values[..]),
                count: BATCH as u32,
                map: number(self.data.fd()),
            };
            // SAFETY: there is room for `count` entries, any bytes make one, and the position of a
            // hash map or an array is 32 bits.
            let more = match unsafe { bpf::call(BPF_MAP_LOOKUP_BATCH, &mut batch) } {
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                result => result.map(|_| true).context(format!("cannot read {}", self.name))?,
            };
            let read = keys.iter().copied().zip(values.iter().copied());
            entries.extend(read.take(batch.count as usize));
            if !more {
                return Ok(entries);
            }
            started = true;
        }
    }
}
