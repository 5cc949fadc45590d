//! What heap tracking keeps for each thread.

use core::sync::atomic::Ordering;

use bytemuck::Zeroable;
use sonde_common::heap::{self, FreedBlock, Kind, MAX_RING_CAPACITY};
use sonde_common::shared::{Field, Shared};

use super::memo::Memos;
use super::setup::settings;
use super::table::Table;
use crate::clock::Anchor;
use crate::pages::ReadablePages;
use crate::python::PythonMemory;
use crate::{arch, atomic};

const FIRST_RING_CAPACITY: u32 = 64;

/// A ring grows if it would otherwise forget a block sooner than this after it was freed. The collector
/// reads its samples more often.
const MEMORY_NS: u64 = 500_000_000;

/// A later thread that gets the same thread pointer carries on in this record.
#[repr(C)]
#[derive(Zeroable)]
pub struct Thread {
    pub shared: Shared<heap::Thread>,
    /// The frame of the allocator's call that the thread is in, or 0.
    pub running: Field<u64>,
    anchor: Anchor,
    stack_pages: ReadablePages<16>,
    pub memos: Memos,
    pub python: PythonMemory,
    /// See [`Cursor::state`](sonde_common::python::Cursor::state).
    pub python_state: Field<u64>,
}

impl Thread {
    #[inline(always)]
    pub fn current(table: Table) -> Option<&'static Self> {
        Some(table.find_or_add(Kind::Thread, arch::thread_pointer(), |_| Some(()))?.1)
    }

    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        self.anchor.now_ns(&settings().clock)
    }

    /// Reads a word, unless a wrong unwind rule has led to where there is none.
    #[inline(always)]
    pub fn read_stack(&self, address: u64) -> Option<u64> {
        self.stack_pages.word(address)
    }

    /// Notes a freed block, for the samples that the collector has yet to read.
    #[inline(never)]
    pub fn remember(&self, table: Table, freed: FreedBlock) -> Option<()> {
        let (own, number) = (&self.shared, self.shared.freed.get());
        let oldest = slot(table, own.ring.get(), own.capacity.get(), number);
        let is_recent = |old: &Shared<FreedBlock>| {
            old.freed_ns.get() != 0 && freed.freed_ns.wrapping_sub(old.freed_ns.get()) < MEMORY_NS
        };
        if oldest.is_none_or(is_recent) && own.capacity.get() < MAX_RING_CAPACITY {
            self.grow_ring(table);
        }
        slot(table, own.ring.get(), own.capacity.get(), number)?.set(freed);
        atomic::of_u64(&own.freed).store(number.wrapping_add(1), Ordering::Release);
        Some(())
    }

    #[cold]
    fn grow_ring(&self, table: Table) -> Option<()> {
        let own = &self.shared;
        let (old_ring, old_capacity) = (own.ring.get(), own.capacity.get());
        let capacity =
            old_capacity.saturating_mul(16).clamp(FIRST_RING_CAPACITY, MAX_RING_CAPACITY);
        let ring = table.reserve(capacity * size_of::<FreedBlock>() as u32)?;
        for number in own.freed.get().saturating_sub(old_capacity.into())..own.freed.get() {
            slot(table, ring, capacity, number)?
                .set(slot(table, old_ring, old_capacity, number)?.get());
        }
        own.ring.set(ring);
        own.capacity.set(capacity);
        Some(())
    }
}

/// `capacity` is a power of two, or 0.
#[inline(always)]
fn slot(
    table: Table,
    ring: u32,
    capacity: u32,
    number: u64,
) -> Option<&'static Shared<FreedBlock>> {
    let index = number as u32 & capacity.checked_sub(1)?;
    table.get(ring.wrapping_add(index.wrapping_mul(size_of::<FreedBlock>() as u32)))
}
