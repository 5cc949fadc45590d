//! What the agent keeps for each thread in each recording.

use bytemuck::{Pod, Zeroable};
use sonde_common::agent;
use sonde_common::mpi::frames::Walk;

use crate::arch::PAGE_BYTES;
use crate::clock::Anchor;
use crate::memo::{Memos, Trace};
use crate::system;
use crate::trie::Roots;

/// The first tables are written at every call, so each thread has its own and needs no atomics.
pub const PRIVATE_TABLES: usize = 3;

/// Its key is the thread pointer. A later thread that gets the same one carries on in this record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub shared: agent::Thread,
    pub anchor: Anchor,
    /// After this many more calls, the agent times its own work.
    pub until_measured: u64,
    pub roots: [Roots; PRIVATE_TABLES],
    pub walk: Walk,
    /// Of the call that the accounting is dealing with.
    pub trace: Trace,
    pub memos: Memos,
    /// Non-zero while the accounting reads only what the library has just read itself. At other times
    /// an address may be wrong, so the kernel is asked about each page first.
    pub trusts_library: u64,
    pub pages: ReadablePages,
}

/// The numbers of some pages that were found readable.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ReadablePages([u64; 32]);

impl ReadablePages {
    /// Whether `bytes` at `address` can be read, as far as a page that once could still can.
    #[inline(always)]
    pub fn cover(&mut self, address: u64, bytes: u64) -> bool {
        [address, address.wrapping_add(bytes - 1)].into_iter().all(|address| {
            let page = address / PAGE_BYTES;
            let known = &mut self.0[page as usize % 32];
            if *known != page && system::is_readable(page * PAGE_BYTES) {
                *known = page;
            }
            *known == page
        })
    }
}
