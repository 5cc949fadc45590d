//! The living blocks, by their addresses.

use core::sync::atomic::Ordering;

use sonde_common::heap::{BRIEF_NS, Block, FreedBlock, Grid, Kind, LEAF_BLOCKS, Leaf, Place};
use sonde_common::shared::Shared;

use super::setup::{charge, mark, settings};
use super::sites;
use super::table::Table;
use super::thread::Thread;
use crate::atomic;

/// A new leaf of small blocks is charged as this many of them.
const BLOCKS_A_LEAF: u32 = 32;

#[inline(always)]
fn grid() -> Grid {
    Grid(settings().granule_bits.get())
}

/// Counts a block in or out of its mark. A mark that has reached its limit stays there.
#[inline(always)]
fn change_mark(address: u64, by: i8) {
    let changed = |count: u8| count.checked_add_signed(by).filter(|_| count != u8::MAX);
    let _ = mark(address).try_update(Ordering::Relaxed, Ordering::Relaxed, changed);
}

#[inline(always)]
pub fn find(table: Table, address: u64) -> Option<&'static Shared<Block>> {
    (address != 0 && mark(address).load(Ordering::Relaxed) != 0).then_some(())?;
    let on = |level| {
        let Place { leaf, index } = grid().place(level, address);
        let (_, leaf) = table.find::<Shared<Leaf>>(Kind::Leaf, leaf)?;
        Some(&leaf[index % LEAF_BLOCKS]).filter(|block| block.address.get() == address)
    };
    on(Grid::LARGE).or_else(|| on(Grid::SMALL))
}

/// Takes a block out of the table. It still counts for its site until it is released.
#[inline(always)]
pub fn take(table: Table, address: u64) -> Option<Block> {
    let place = find(table, address)?;
    let block = place.get();
    place.address.set(0);
    change_mark(address, -1);
    Some(block)
}

#[inline(always)]
pub fn release(table: Table, thread: &Thread, block: Block) {
    let freed_ns = thread.now_ns();
    if freed_ns.wrapping_sub(block.born_ns) >= BRIEF_NS {
        thread.remember(table, FreedBlock { block, freed_ns });
    }
    sites::change(table, thread, block.site, (block.bytes as i64).wrapping_neg());
}

#[inline(always)]
pub fn add(table: Table, thread: &Thread, block: Block) -> Option<()> {
    put(table, thread, block)?;
    sites::change(table, thread, block.site, block.bytes as i64);
    Some(())
}

/// Puts a block in the table, without counting it for its site.
#[inline(always)]
pub fn put(table: Table, thread: &Thread, block: Block) -> Option<()> {
    let level = Grid::level(block.bytes);
    // A leaf of small blocks takes as much memory as they do, so it counts against the allowance too.
    let charge_for = |blocks| {
        if level == Grid::SMALL {
            charge(table, blocks);
        }
        Some(())
    };
    let at = |level| {
        let Place { leaf, index } = grid().place(level, block.address);
        let (_, leaf) =
            table.find_or_add::<Shared<Leaf>>(Kind::Leaf, leaf, |_| charge_for(BLOCKS_A_LEAF))?;
        Some(&leaf[index % LEAF_BLOCKS])
    };
    let place = at(level.min(Grid::LARGE))?;
    if level > Grid::LARGE {
        at(level)?.address.set(block.address);
    }
    // What is still there was freed in a way that the agent does not see.
    if place.address.get() != 0 {
        change_mark(place.address.get(), -1);
        sites::change(table, thread, place.site.get(), (place.bytes.get() as i64).wrapping_neg());
    }
    charge_for(1);
    change_mark(block.address, 1);
    place.born_ns.set(block.born_ns);
    place.bytes.set(block.bytes);
    place.site.set(block.site);
    atomic::of_u64(&place.address).store(block.address, Ordering::Release);
    Some(())
}
