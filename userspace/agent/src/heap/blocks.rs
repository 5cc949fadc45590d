//! The living blocks, by their addresses.

use core::sync::atomic::Ordering;

use sonde_common::heap::{BRIEF_NS, Block, FreedBlock, Grid, Kind, LEAF_BLOCKS, Leaf, Place};
use sonde_common::shared::Shared;

use super::setup::settings;
use super::sites;
use super::table::Table;
use super::thread::Thread;
use crate::atomic;

#[inline(always)]
fn grid() -> Grid {
    Grid(settings().granule_bits.get())
}

#[inline(always)]
pub fn find(table: Table, address: u64) -> Option<&'static Shared<Block>> {
    let Place { leaf, index } = grid().place(0, Some(address).filter(|&own| own != 0)?);
    let (_, leaf) = table.find::<Shared<Leaf>>(Kind::Leaf, leaf)?;
    Some(&leaf[index % LEAF_BLOCKS]).filter(|block| block.address.get() == address)
}

/// Takes a block out of the table. It still counts for its site until it is released.
#[inline(always)]
pub fn take(table: Table, address: u64) -> Option<Block> {
    let place = find(table, address)?;
    let block = place.get();
    place.address.set(0);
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
    let at = |level| {
        let Place { leaf, index } = grid().place(level, block.address);
        let (_, leaf) = table.find_or_add::<Shared<Leaf>>(Kind::Leaf, leaf, |_| Some(()))?;
        Some(&leaf[index % LEAF_BLOCKS])
    };
    let (place, level) = (at(0)?, grid().level(block.bytes));
    if level > 0 {
        at(level)?.address.set(block.address);
    }
    // What is still there was freed in a way that the agent does not see.
    if place.address.get() != 0 {
        sites::change(table, thread, place.site.get(), (place.bytes.get() as i64).wrapping_neg());
    }
    place.born_ns.set(block.born_ns);
    place.bytes.set(block.bytes);
    place.site.set(block.site);
    atomic::of_u64(&place.address).store(block.address, Ordering::Release);
    Some(())
}
