//! The tables that the eBPF programs fill.

use anyhow::Result;
use hashbrown::HashSet;
use sonde_common::mpi::frames::{StackKey, UnwindKey};
use sonde_common::mpi::tables::Key;
use sonde_common::mpi::traffic::{CommKey, RequestKey};
use sonde_common::mpi::{Rank, RankKey, Thread};
use sonde_common::task::Image;

use super::cached_keys::CachedKeys;
use crate::collect::Recording;
use crate::kernel::map::Map;
use crate::kernel::programs::Programs;

pub struct Maps {
    pub ranks: CachedKeys<RankKey, Rank>,
    pub threads: CachedKeys<u32, Thread>,
}

pub fn table<K: Key>(programs: &Programs) -> Result<Map<K, K::Value>> {
    programs.map(K::TABLE.map())
}

impl Maps {
    pub fn open(programs: &Programs) -> Result<Self> {
        Ok(Self {
            ranks: CachedKeys::new(table(programs)?),
            threads: CachedKeys::new(programs.map("MPI_THREADS")?),
        })
    }

    /// Removes what a harvest leaves of ranks that have ended.
    pub fn forget(&mut self, recording: &Recording, ended: &HashSet<Image>) -> Result<()> {
        fn sweep<K: Key>(programs: &Programs, ended: &HashSet<Image>) -> Result<()> {
            let map = table::<K>(programs)?;
            for (mut key, _) in map.entries()? {
                if ended.contains(key.image_mut()) {
                    map.remove(key);
                }
            }
            Ok(())
        }
        for &image in ended {
            self.ranks.map.remove(RankKey { image, reserved: 0 });
        }
        for (id, thread) in self.threads.entries(recording)? {
            if ended.contains(&thread.activity.image) {
                self.threads.map.remove(id);
            }
        }
        sweep::<CommKey>(&recording.programs, ended)?;
        sweep::<RequestKey>(&recording.programs, ended)?;
        sweep::<UnwindKey>(&recording.programs, ended)?;
        sweep::<StackKey>(&recording.programs, ended)
    }
}
