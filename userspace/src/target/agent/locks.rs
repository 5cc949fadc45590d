//! The locks by which the collectors of one process take turns. Each is a byte of `/proc/PID/mem`.

use std::time::{Duration, Instant};

use crate::kernel::memory::{Lock, Memory};
use crate::target::agent::plan::Plan;

/// Whoever has the lock at this address may load the agent and claim a slot.
pub const PROCESS: u64 = 0;

/// Whoever has this lock may patch the allocators, and start or stop the tracking of the heap.
pub const HEAP: u64 = 1;

/// All collectors that read the table of heap blocks share this lock.
pub const HEAP_USERS: u64 = 2;

/// Whoever has this lock may change [chains](super::chain), and the links in the tails of code.
pub const CHAINS: u64 = 3;

/// Whoever has this lock may have the process map memory for counting calls.
pub const MAPPING: u64 = 4;

/// A collector waits this long for another.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Returns the address of the lock whose holder may patch a library.
pub fn library(plan: &Plan, bias: u64) -> u64 {
    plan.extent.start.wrapping_add(bias).max(MAPPING + 1)
}

/// Returns the address of the lock that all collectors share who have yet to attach to a library.
pub fn library_queue(plan: &Plan, bias: u64) -> u64 {
    library(plan, bias) + 1
}

/// Takes a lock, unless another collector keeps it for longer than [`PATIENCE`].
pub fn wait_for(memory: &Memory, address: u64) -> Option<Lock<'_>> {
    let start = Instant::now();
    loop {
        let lock = memory.try_lock(address);
        if lock.is_some() || start.elapsed() > PATIENCE {
            return lock;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
