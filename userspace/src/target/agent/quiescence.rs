//! Waits until no thread is at an instruction that nothing leads to any more.

use std::time::{Duration, Instant};

use hashbrown::HashSet;
use sonde_common::task::Pid;

use crate::arch::PAGE_BYTES;
use crate::kernel::memory::Memory;
use crate::kernel::proc;

const PATIENCE: Duration = Duration::from_millis(200);

/// A thread that has run for this long has left the instruction that it was at.
const PROGRESS_NS: u64 = 2_000_000;

/// The frame of a signal is looked for this far up the stack of a sleeping thread. Its handler may
/// return to one of the addresses.
const SIGNAL_FRAME_PAGES: u64 = 16;

/// Waits for a short while, and returns false if a thread may still be at one of `addresses`.
pub fn wait(pid: Pid, memory: &Memory, addresses: &HashSet<u64>) -> bool {
    let is_on_stack = |stack: u64| {
        let pages = (0..SIGNAL_FRAME_PAGES)
            .map(|page| (stack / PAGE_BYTES + page).wrapping_mul(PAGE_BYTES));
        let mut pages =
            pages.map_while(|start| memory.get::<[u64; PAGE_BYTES as usize / 8]>(start).ok());
        pages.any(|words| words.iter().any(|word| addresses.contains(word)))
    };
    let start = Instant::now();
    let mut threads: Vec<_> =
        proc::threads(pid).into_iter().map(|thread| (thread, proc::run_time_ns(thread))).collect();
    while start.elapsed() < PATIENCE {
        threads.retain(|&(thread, before_ns)| match proc::sleeping_at(thread) {
            Some((stack, address)) => addresses.contains(&address) || is_on_stack(stack),
            None if !proc::is_alive(thread) => false,
            None => before_ns
                .zip(proc::run_time_ns(thread))
                .is_none_or(|(before_ns, now_ns)| now_ns < before_ns + PROGRESS_NS),
        });
        if threads.is_empty() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}
