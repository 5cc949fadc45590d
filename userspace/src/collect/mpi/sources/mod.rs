//! Reads the MPI tables, whether the eBPF programs or a process's agent has filled them.

mod all;
mod cached_keys;
mod maps;
mod shared;

use anyhow::Result;
use hashbrown::HashSet;
use sonde_common::mpi::frames::{Callers, LineKey, StackKey};
use sonde_common::mpi::tables::Key;
use sonde_common::mpi::{Activity, Rank};
use sonde_common::python::Line;
use sonde_common::task::Image;

pub use self::all::AllSources;
pub use self::maps::{Maps, table};
pub use self::shared::SharedTables;
use crate::profile::mpi::Probes;

/// The tables that the accounting in `sonde_common` fills, for any number of ranks.
pub trait RankSource {
    /// Lists the ranks that have begun, each with what counts its calls.
    fn ranks(&mut self) -> Result<Vec<(Image, Rank, Probes)>>;

    /// Lists the threads that can still add to their sites.
    fn threads(&mut self) -> Result<Vec<Activity>>;

    fn entries<K: Key>(&self) -> Result<Vec<Entry<K>>>;

    /// Frees the room of an entry, and brings `entry` up to date if its thread has gone on.
    fn release<K: Key>(&mut self, entry: &mut Entry<K>) -> Result<()>;

    fn stack(&mut self, key: StackKey) -> Option<Callers>;

    fn python_line(&mut self, key: LineKey) -> Option<Line>;

    /// Lists the images that can add nothing more, even if their process lives on.
    fn closed(&self) -> Vec<Image> {
        Vec::new()
    }

    /// Frees all that is kept for images that have ended and been harvested.
    fn forget(&mut self, ended: &HashSet<Image>) -> Result<()>;
}

pub struct Entry<K: Key> {
    pub key: K,
    pub value: K::Value,
    /// An agent's record is at this offset in its shared memory.
    pub offset: Option<usize>,
}
