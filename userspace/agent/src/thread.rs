//! What the agent keeps for each thread in each recording.

use core::cell::UnsafeCell;

use bytemuck::Zeroable;
use sonde_common::agent;
use sonde_common::mpi::frames::Walk;
use sonde_common::shared::{Field, Shared};

use crate::arch::PAGE_BYTES;
use crate::clock::Anchor;
use crate::memo::{Memos, Trace};
use crate::system;
use crate::trie::Roots;

/// This many tables, the first in `Table`, are written at every call. So each thread has its own,
/// and needs no atomics.
const PRIVATE_TABLES: usize = 3;

/// A thread's record, whose key is the thread pointer. A later thread that gets the same pointer
/// carries on in this record.
#[repr(C)]
#[derive(Zeroable)]
pub struct Thread {
    pub shared: Shared<agent::Thread>,
    pub anchor: Anchor,
    /// After this many more calls, the agent times its own work.
    pub until_measured: Field<u64>,
    pub roots: [Roots; PRIVATE_TABLES],
    pub walk: UnsafeCell<Walk>,
    /// The trace of the call that the accounting is dealing with.
    pub trace: Trace,
    pub memos: Memos,
    /// This is non-zero while the accounting reads only what the library has just read itself. At
    /// other times an address may be wrong, so the kernel is asked about each page first.
    pub trusts_library: Field<u64>,
    pub pages: ReadablePages,
}

/// The numbers of some pages that were found readable.
#[repr(C)]
#[derive(Zeroable)]
pub struct ReadablePages([Field<u64>; 32]);

impl ReadablePages {
    /// Returns whether `bytes` at `address` can be read. A page that was once readable is taken to
    /// stay so.
    #[inline(always)]
    pub fn cover(&self, address: u64, bytes: u64) -> bool {
        [address, address.wrapping_add(bytes - 1)].into_iter().all(|address| {
            let page = address / PAGE_BYTES;
            let known = &self.0[page as usize % 32];
            if known.get() != page && system::is_readable(page * PAGE_BYTES) {
                known.set(page);
            }
            page != 0 && known.get() == page
        })
    }
}
