//! Heap blocks, as the agent tracks them.
//!
//! On the control thread, [`instrument`] has the agent enter each process, and announces its [`Heap`].
//! On the aggregation thread, [`heaps`] asks the process's table which block a sample has fallen on.

mod brevity;
mod freed;
pub mod heaps;
pub mod instrument;
pub mod patched;
pub mod tracked;

use std::sync::{Mutex, OnceLock};

use sonde_common::task::Pid;

use crate::target::agent::heap::table::Table;

/// The heap of one program in one process, from a fork or an exec to the next exec or the exit.
pub struct Heap {
    pid: Pid,
    since_ns: u64,
    until_ns: OnceLock<u64>,
    /// This is set once the agent is in the process, or has the reason why it will not be.
    outcome: OnceLock<Result<Entry, String>>,
}

struct Entry {
    time_ns: u64,
    /// See [`Anchor`](crate::target::agent::heap::copy::Anchor).
    anchor: u64,
    /// The collector takes this. A forked child makes its table later.
    table: Mutex<Option<Table>>,
    waited_ns: u64,
}

impl Heap {
    fn entry(&self) -> Option<&Entry> {
        self.outcome.get()?.as_ref().ok()
    }

    fn lives_at(&self, time_ns: u64) -> bool {
        self.since_ns <= time_ns && self.until_ns.get().is_none_or(|&until_ns| time_ns < until_ns)
    }
}
