//! The variables of heap tracking, and the table of each process.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use sonde_common::agent::SLOT_BYTES;
use sonde_common::heap::{
    Binary, FILE_NAME, LARGE_BYTES, MARK_BITS, MAX_BINARIES, Settings, UNLIMITED, UNMARKED_BITS,
};
use sonde_common::shared::Shared;

use super::table::Table;
use crate::arch::PageAligned;
use crate::arena::{FIRST_VIEW_BYTES, Views};
use crate::clock;
use crate::system::{self, MemoryFile};

#[unsafe(export_name = "sonde_heap_settings")]
static mut SETTINGS: Settings = bytemuck::zeroed();

#[unsafe(export_name = "sonde_heap_binaries")]
static mut BINARIES: [Binary; MAX_BINARIES] = bytemuck::zeroed();

#[unsafe(export_name = "sonde_heap_marks")]
static MARKS: [AtomicU8; 1 << MARK_BITS] = [const { AtomicU8::new(0) }; _];

/// A forked child finds this page zeroed, and makes a table of its own.
#[repr(C)]
pub struct Root {
    _alignment: PageAligned,
    /// The address of the table's header. It is set last, and the collector finds the table by it.
    header: AtomicU64,
    /// This is non-zero once a thread has begun to make the table.
    is_claimed: AtomicU32,
    /// The size of the table's file.
    pub capacity: AtomicU32,
    pub views: Views,
}

// SAFETY: a `Root` has nothing but numbers.
#[unsafe(export_name = "sonde_heap_root")]
pub static ROOT: Root = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn settings() -> &'static Shared<Settings> {
    // SAFETY: the two types have one layout, and no other reference to the variable is ever made.
    unsafe { &*(&raw const SETTINGS).cast() }
}

pub fn binaries() -> &'static [Shared<Binary>] {
    // SAFETY: the two types have one layout, and no other reference to the variable is ever made.
    let all: &[Shared<Binary>; MAX_BINARIES] = unsafe { &*(&raw const BINARIES).cast() };
    all.get(..settings().binaries.get() as usize).unwrap_or(all)
}

/// Returns the number of tracked blocks whose addresses have the same hash as this one.
#[inline(always)]
pub fn mark(address: u64) -> &'static AtomicU8 {
    &MARKS[(address >> UNMARKED_BITS) as usize % MARKS.len()]
}

/// Charges so many small blocks to the allowance. Two threads may lose a charge, which does no harm.
#[inline(always)]
pub fn charge(table: Table, blocks: u32) {
    match settings().allowance.get() {
        UNLIMITED => {}
        left if left > blocks => settings().allowance.set(left - blocks),
        _ => {
            table.header().lacks_small_blocks.set(1);
            settings().least_bytes.set(LARGE_BYTES);
        }
    }
}

#[inline(always)]
fn is_tracking() -> bool {
    settings().is_on.get() != 0 && settings().is_barred.get() == 0
}

/// Returns the process's table, if that is being kept up.
#[inline(always)]
pub fn table() -> Option<Table> {
    // SAFETY: once the address is there, the first view is mapped for good.
    unsafe { Table::at(ROOT.header.load(Ordering::Acquire)) }.filter(|_| is_tracking())
}

/// Returns the table for a block of this size. Most forked children soon call exec, so one makes no table
/// for its small blocks unless all are wanted.
#[inline(always)]
pub fn table_for(bytes: u64) -> Option<Table> {
    table().or_else(|| {
        is_tracking().then_some(())?;
        if settings().allowance.get() != UNLIMITED {
            settings().least_bytes.set(LARGE_BYTES);
        }
        (bytes >= settings().least_bytes.get()).then(make_table).and_then(|_| table())
    })
}

#[cold]
#[inline(never)]
fn make_table() -> Option<()> {
    (ROOT.is_claimed.load(Ordering::Relaxed) == 0).then_some(())?;
    (ROOT.is_claimed.swap(1, Ordering::Relaxed) == 0).then_some(())?;
    // To pass the limit on file sizes would kill the process.
    let capacity = 1u64 << system::file_size_limit()?.min(SLOT_BYTES).checked_ilog2()?;
    (capacity >= FIRST_VIEW_BYTES.into()).then_some(())?;
    let file = MemoryFile::create(FILE_NAME)?;
    file.resize(capacity)?;
    let address = file.map(0, FIRST_VIEW_BYTES.into())?;
    if settings().keeps_open.get() != 0 {
        file.keep_open();
    }
    ROOT.capacity.store(capacity as u32, Ordering::Relaxed);
    ROOT.views.start(address);
    // SAFETY: the view has just been mapped, and stays.
    let header = unsafe { Table::at(address) }?.header();
    header.started_ns.set(clock::kernel_ns(&settings().clock));
    header.granule_bits.set(settings().granule_bits.get());
    ROOT.header.store(address, Ordering::Release);
    Some(())
}

/// Ends tracking for good. The process is about to forbid what the agent might need.
#[cold]
pub fn bar() {
    if let Some(table) = table() {
        table.header().stopped_ns.set(clock::kernel_ns(&settings().clock));
    }
    settings().is_barred.set(1);
    settings().least_bytes.set(u64::MAX);
}

/// Prepares an agent that has been copied into memory for code, and returns whether that worked. Its
/// variables take `bytes` from `variables` on. `clock` is the vDSO's `clock_gettime`.
#[unsafe(no_mangle)]
extern "C" fn sonde_heap_start(variables: u64, bytes: u64, clock: u64) -> u64 {
    let start = || {
        // SAFETY: the pages are the agent's own, and have no code.
        unsafe { system::make_writable(variables, bytes) }?;
        system::wipe_on_fork((&raw const ROOT) as u64)?;
        clock::use_vdso(clock);
        make_table().or_else(|| (ROOT.header.load(Ordering::Acquire) != 0).then_some(()))
    };
    start().is_some().into()
}
