//! The tables that the eBPF programs fill.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashSet;
use sonde_common::config::State;
use sonde_common::mpi::frames::{Callers, LineKey, StackKey, UnwindKey};
use sonde_common::mpi::tables::Key;
use sonde_common::mpi::traffic::{CommKey, RequestKey};
use sonde_common::mpi::{Activity, Rank, RankKey, Thread};
use sonde_common::python::Line;
use sonde_common::task::Image;

use super::cached_keys::CachedKeys;
use super::{Entry, RankSource};
use crate::collect::sources::ebpf::Ebpf;
use crate::kernel::map::Map;
use crate::kernel::programs::Programs;
use crate::profile::mpi::Probes;

pub struct Maps {
    ebpf: Arc<Ebpf>,
    ranks: CachedKeys<RankKey, Rank>,
    threads: CachedKeys<u32, Thread>,
}

pub fn table<K: Key>(programs: &Programs) -> Result<Map<K, K::Value>> {
    programs.map(K::TABLE.map())
}

impl Maps {
    pub fn open(ebpf: &Arc<Ebpf>) -> Result<Self> {
        Ok(Self {
            ebpf: ebpf.clone(),
            ranks: CachedKeys::new(table(&ebpf.programs)?),
            threads: CachedKeys::new(ebpf.programs.map("MPI_THREADS")?),
        })
    }

    fn sweep<K: Key>(&self, ended: &HashSet<Image>) -> Result<()> {
        let map = table::<K>(&self.ebpf.programs)?;
        for (mut key, _) in map.entries()? {
            if ended.contains(key.image_mut()) {
                map.remove(key);
            }
        }
        Ok(())
    }
}

impl RankSource for Maps {
    fn ranks(&mut self) -> Result<Vec<(Image, Rank, Probes)>> {
        let all = self.ranks.entries(self.ebpf.get(State::MpiNewcomers))?.into_iter();
        let begun = all.filter(|(_, rank)| rank.start_ns != 0);
        Ok(begun.map(|(key, rank)| (key.image, rank, Probes::Kernel)).collect())
    }

    fn threads(&mut self) -> Result<Vec<Activity>> {
        let all = self.threads.entries(self.ebpf.get(State::MpiNewcomers))?;
        Ok(all.into_iter().map(|(_, thread)| thread.activity).collect())
    }

    fn entries<K: Key>(&self) -> Result<Vec<Entry<K>>> {
        let all = table::<K>(&self.ebpf.programs)?.sparse_entries()?;
        Ok(all.into_iter().map(|(key, value)| Entry { key, value, offset: None }).collect())
    }

    fn release<K: Key>(&mut self, entry: &mut Entry<K>) -> Result<()> {
        let map = table::<K>(&self.ebpf.programs)?;
        entry.value = map.get(entry.key).unwrap_or(entry.value);
        map.remove(entry.key);
        Ok(())
    }

    fn stack(&mut self, key: StackKey) -> Option<Callers> {
        table(&self.ebpf.programs).ok()?.get(key)
    }

    fn python_line(&mut self, key: LineKey) -> Option<Line> {
        table(&self.ebpf.programs).ok()?.get(key)
    }

    fn forget(&mut self, ended: &HashSet<Image>) -> Result<()> {
        for &image in ended {
            self.ranks.map.remove(RankKey { image, reserved: 0 });
        }
        for (id, thread) in self.threads.entries(self.ebpf.get(State::MpiNewcomers))? {
            if ended.contains(&thread.activity.image) {
                self.threads.map.remove(id);
            }
        }
        self.sweep::<CommKey>(ended)?;
        self.sweep::<RequestKey>(ended)?;
        self.sweep::<StackKey>(ended)?;
        self.sweep::<LineKey>(ended)?;
        self.sweep::<UnwindKey>(ended)?;
        // There may be room for new unwind rules now, so threads are to ask for them again.
        self.ebpf.set(State::NoAnswers, 0)
    }
}
