//! Where collectors get their data.
//!
//! A collector sees a source only through a trait, so it does not know whether eBPF, an agent, a perf
//! ring or a test is feeding it. Samples and events come one by one from a
//! [`RecordSource`](records::RecordSource). What is summed where it arises comes from a
//! [`TableSource`], or from a trait of the measurement's own where one table is not enough.

pub mod ebpf;
pub(super) mod python_lines;
pub(super) mod records;

use anyhow::Result;
use bytemuck::Pod;

use crate::kernel::map::Map;

/// A table of sums that somebody else keeps adding to.
pub(super) trait TableSource<K, V>: Send {
    fn read(&self) -> Result<Vec<(K, V)>>;

    /// Frees the room of an entry that can no longer change.
    fn release(&self, key: K);
}

impl<K: Pod, V: Pod> TableSource<K, V> for Map<K, V> {
    fn read(&self) -> Result<Vec<(K, V)>> {
        self.sparse_entries()
    }

    fn release(&self, key: K) {
        self.remove(key);
    }
}
