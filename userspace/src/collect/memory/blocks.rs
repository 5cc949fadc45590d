//! The blocks of memory that one program has mapped and allocated.
//!
//! `munmap`, `mremap` and `realloc` are reported after they have given an address up, so another
//! thread can get that address and report its new block first. The late report must then spare the
//! new block.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use sonde_common::task::Pid;

use crate::profile::Id;
use crate::profile::memory::Object;

/// The report of an unmapping can be lost, so it is awaited no longer than this, and for no more ranges
/// than this.
const PATIENCE_NS: u64 = 5_000_000_000;
const MAX_AWAITED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Mapped,
    /// An allocator has handed the block out. It lies inside what is mapped.
    Allocated,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub end: u64,
    pub object: Id<Object>,
    /// The block was reported at this time.
    pub since_ns: u64,
}

/// A block, or a part of one, that has gone.
#[derive(Clone)]
pub struct Released {
    pub range: Range<u64>,
    pub object: Id<Object>,
}

/// A mapping that the kernel has given out again before its unmapping was reported.
struct Awaited {
    old: Released,
    /// The thread that got the range, which is therefore not the one that is unmapping it.
    taker: Pid,
    since_ns: u64,
}

#[derive(Default)]
pub struct Blocks {
    /// Each layer has its blocks by their start.
    layers: [BTreeMap<u64, Block>; 2],
    awaited: VecDeque<Awaited>,
}

impl Blocks {
    pub fn at(&self, layer: Layer, address: u64) -> Option<Block> {
        let (_, &block) = self.layers[layer as usize].range(..=address).next_back()?;
        (address < block.end).then_some(block)
    }

    pub fn all(&self) -> impl Iterator<Item = (Layer, u64, Block)> {
        let layers = [Layer::Mapped, Layer::Allocated].into_iter().zip(&self.layers);
        layers.flat_map(|(layer, all)| all.iter().map(move |(&start, &own)| (layer, start, own)))
    }

    /// The block must overlap no other of its layer.
    pub fn insert(&mut self, layer: Layer, start: u64, block: Block) {
        self.layers[layer as usize].insert(start, block);
    }

    /// Takes out what overlaps `range`, and gives that from the highest address down. A mapping can
    /// lose a part, but an allocation goes as a whole.
    pub fn remove(&mut self, layer: Layer, range: &Range<u64>) -> Vec<Released> {
        let blocks = &mut self.layers[layer as usize];
        let below = blocks.range(..range.end).rev().filter(|_| !range.is_empty());
        let overlapping = below.take_while(|(_, block)| block.end > range.start);
        let overlapping: Vec<_> = overlapping.map(|(&start, &block)| (start, block)).collect();
        let release = |(start, block): (u64, Block)| {
            blocks.remove(&start);
            if layer == Layer::Allocated {
                return Released { range: start..block.end, object: block.object };
            }
            for rest in [start..range.start, range.end..block.end] {
                if !rest.is_empty() {
                    blocks.insert(rest.start, Block { end: rest.end, ..block });
                }
            }
            let range = start.max(range.start)..block.end.min(range.end);
            Released { range, object: block.object }
        };
        overlapping.into_iter().map(release).collect()
    }

    /// The kernel has chosen `old`'s addresses for a mapping of `taker`, so they were free, and the
    /// report of that is still to come.
    pub fn await_unmapping(&mut self, old: Released, taker: Pid, since_ns: u64) {
        if self.awaited.len() >= MAX_AWAITED {
            self.awaited.pop_front();
        }
        self.awaited.push_back(Awaited { old, taker, since_ns });
    }

    /// `thread` reports that it has unmapped `range`. Gives the parts that have gone already, because
    /// another mapping has taken their place, and then the parts that are still to be removed.
    pub fn settle_unmapping(
        &mut self,
        range: Range<u64>,
        thread: Pid,
        time_ns: u64,
    ) -> (Vec<Released>, Vec<Range<u64>>) {
        let (mut gone, mut rest) = (Vec::new(), vec![range]);
        self.awaited.retain(|Awaited { old, taker, since_ns }| {
            if time_ns.saturating_sub(*since_ns) > PATIENCE_NS {
                return false;
            }
            let covers =
                |part: &Range<u64>| part.start <= old.range.start && old.range.end <= part.end;
            let Some(index) = rest.iter().position(covers).filter(|_| *taker != thread) else {
                return true;
            };
            let part = rest.swap_remove(index);
            rest.extend([part.start..old.range.start, old.range.end..part.end]);
            gone.push(old.clone());
            false
        });
        (gone, rest)
    }
}
