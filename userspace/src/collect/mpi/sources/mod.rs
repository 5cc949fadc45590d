//! Reads the MPI tables, whether the eBPF programs or a process's agent has filled them.

mod cached_keys;
pub mod maps;
mod shared;

use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::loss::Loss;
use sonde_common::mpi::frames::{Callers, StackKey};
use sonde_common::mpi::tables::Key;
use sonde_common::mpi::{Activity, Rank};
use sonde_common::task::{Image, Pid};

use self::maps::{Maps, table};
pub use self::shared::SharedTables;
use crate::collect::Recording;
use crate::kernel::programs::Programs;

pub struct Sources {
    maps: Maps,
    /// Whether any probe has been attached that writes to the maps.
    pub uses_maps: bool,
    pub agents: HashMap<Image, SharedTables>,
    /// Those of the agents that have been forgotten.
    settled: AgentCounts,
}

pub struct Entry<K: Key> {
    pub key: K,
    pub value: K::Value,
    /// Where its record is, if it is an agent's.
    offset: Option<usize>,
}

/// What agents count about themselves.
#[derive(Clone, Copy, Default)]
pub struct AgentCounts {
    pub losses: [u64; Loss::ALL.len()],
    pub waits: u64,
    pub waited_ns: u64,
}

impl AgentCounts {
    fn add(mut self, tables: &SharedTables) -> Self {
        let head = tables.slot.head();
        for (sum, own) in self.losses.iter_mut().zip(head.losses) {
            *sum = sum.saturating_add(own.max(0) as u64);
        }
        self.waits = self.waits.saturating_add(head.waits);
        self.waited_ns = self.waited_ns.saturating_add(head.waited_ns);
        self
    }
}

impl Sources {
    pub fn open(programs: &Programs) -> Result<Self> {
        let (uses_maps, agents, settled) = Default::default();
        Ok(Self { maps: Maps::open(programs)?, uses_maps, agents, settled })
    }

    /// Those that have begun.
    pub fn ranks(&mut self, recording: &Recording) -> Result<Vec<(Image, Rank)>> {
        let in_maps =
            self.maps.ranks.entries(recording)?.into_iter().map(|(key, rank)| (key.image, rank));
        let shared =
            self.agents.iter_mut().filter_map(|(&image, tables)| Some((image, tables.rank()?)));
        Ok(in_maps.filter(|(_, rank)| rank.start_ns != 0).chain(shared).collect())
    }

    /// All that can still add to their sites.
    pub fn threads(&mut self, recording: &Recording) -> Result<Vec<Activity>> {
        let in_maps =
            self.maps.threads.entries(recording)?.into_iter().map(|(_, thread)| thread.activity);
        Ok(in_maps.chain(self.agents.values_mut().flat_map(SharedTables::threads)).collect())
    }

    pub fn entries<K: Key>(&self, programs: &Programs) -> Result<Vec<Entry<K>>> {
        let in_maps =
            if self.uses_maps { table::<K>(programs)?.sparse_entries()? } else { Vec::new() };
        let in_maps = in_maps.into_iter().map(|(key, value)| Entry { key, value, offset: None });
        Ok(in_maps.chain(self.agents.values().flat_map(SharedTables::entries)).collect())
    }

    /// Makes room for another entry. It is read once more, since its thread may have gone on.
    pub fn take<K: Key>(&self, programs: &Programs, entry: &mut Entry<K>) -> Result<()> {
        if let (Some(offset), Some(tables)) = (entry.offset, self.agents.get(entry.key.image_mut()))
        {
            tables.slot.take(offset);
            return Ok(());
        }
        let map = table::<K>(programs)?;
        entry.value = map.get(entry.key).unwrap_or(entry.value);
        map.remove(entry.key);
        Ok(())
    }

    pub fn stack(&mut self, programs: &Programs, key: StackKey) -> Option<Callers> {
        match self.agents.get_mut(&key.image) {
            Some(tables) => tables.stack(key.digest),
            None => table(programs).ok()?.get(key),
        }
    }

    /// Once the agents' slots are closed: lets each thread finish the call that it is counting, for
    /// which it may have to get a CPU first.
    pub fn settle(&mut self, is_alive: impl Fn(Image, Pid) -> bool) {
        const PATIENCE: Duration = Duration::from_millis(200);
        let start = Instant::now();
        for (_, tables) in
            self.agents.iter_mut().filter(|(image, tables)| is_alive(**image, tables.pid))
        {
            while tables.is_amid_call() && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_micros(500));
            }
        }
    }

    pub fn agent_counts(&self) -> AgentCounts {
        self.agents.values().fold(self.settled, AgentCounts::add)
    }

    /// Frees what is kept for images that have ended and been harvested.
    pub fn forget(&mut self, recording: &Recording, ended: &HashSet<Image>) -> Result<()> {
        let shared: Vec<_> = ended.iter().filter_map(|image| self.agents.remove(image)).collect();
        self.settled = shared.iter().fold(self.settled, AgentCounts::add);
        if shared.len() == ended.len() { Ok(()) } else { self.maps.forget(recording, ended) }
    }
}
