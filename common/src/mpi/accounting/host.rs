//! What the accounting needs from the place where it runs.

use core::ops::ControlFlow;

use crate::loss::Loss;
use crate::mpi::Options;
use crate::mpi::frames::{UnwindRequest, UnwindRule};
use crate::mpi::layout::Memory;
use crate::mpi::tables::Key;

/// A clock, the memory of the calling process, and storage for the tables.
///
/// No function here returns more than a word, since an eBPF function has one register for that.
pub trait Host: Memory {
    /// By the clock `CLOCK_MONOTONIC` of the collector.
    fn now_ns(self) -> u64;

    fn options(self) -> Options;

    /// Runs a loop whose length is not known beforehand. False if `rounds` is too many.
    fn repeat(rounds: u32, body: impl FnMut(u32) -> ControlFlow<()>) -> bool;

    fn find<K: Key>(self, key: &K) -> Option<&'static mut K::Value>;

    /// The entry, which is `fresh` if there was none. `None` if the table is full.
    fn find_or<K: Key>(self, key: &K, fresh: &K::Value) -> Option<&'static mut K::Value>;

    /// Adds to a figure of a size or a peer, which other threads may share.
    fn add(figure: &mut u64, amount: u64);

    /// Has the collector add an entry to the table of steps, and waits for it.
    fn ask(self, question: &UnwindRequest, stack: u64) -> Option<&'static mut UnwindRule>;

    /// A number that no epoch of this process has had, and higher than all that were.
    fn new_epoch(self) -> u32;

    /// Tells the collector that the table of ranks has a new entry.
    fn announce_rank(self);

    fn lose(self, loss: Loss);

    /// Whether the program has set the sizes of Fortran's types under the standard ABI.
    fn has_own_fortran_sizes(self) -> bool;

    /// The entry, which starts empty. If the table is full, that is counted as `loss`.
    #[inline(always)]
    fn entry<K: Key>(self, key: &K, loss: Loss) -> Option<&'static mut K::Value> {
        let entry = self.find_or(key, K::EMPTY);
        if entry.is_none() {
            self.lose(loss);
        }
        entry
    }
}
