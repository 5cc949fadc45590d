//! Which data an address is part of.
//!
//! Allocations and samples come from one source in the order in which they happened, so the blocks
//! that are known at a sample are those that existed then.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use sonde_common::sample::Header;
use sonde_common::task::{Image, Pid};

use super::blocks::{Block, Blocks, Layer, Released};
use super::heap::heaps::Heaps;
use super::mappings::{self, Mappings};
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::registry::Registry;
use crate::collect::aggregate::{Compaction, Resolver, Sample};
use crate::profile::memory::{Object, ObjectKind};
use crate::profile::stack::Stack;
use crate::profile::{Id, Process};
use crate::symbols::names::readable;

/// What tells an object from the others of its process: its kind, its name and its allocating stack.
pub type Identity = (ObjectKind, Option<String>, Option<Id<Stack>>);

const UNKNOWN: Identity = (ObjectKind::Unknown, None, None);

/// The memory of one program in one process.
struct AddressSpace {
    pid: Pid,
    process: Id<Process>,
    blocks: Blocks,
    mappings: Mappings,
}

pub struct Found {
    pub object: Id<Object>,
    /// See [`mappings::shared_address`].
    pub shared: Option<(u64, u64)>,
    /// The memory was there before the recording began, so its first touches are not known.
    pub is_inherited: bool,
}

#[derive(Default)]
pub struct Objects {
    pub rows: Registry<Object>,
    pub heaps: Heaps,
    ids: HashMap<(Id<Process>, Identity), Id<Object>>,
    live_bytes: HashMap<Id<Object>, u64>,
    spaces: HashMap<Image, AddressSpace>,
}

impl Objects {
    pub fn new(heaps: Heaps) -> Self {
        Self { heaps, ..Self::default() }
    }

    /// Gives the objects the figures of the heaps that have ended or, if `wants_all`, of all heaps.
    pub fn read_heaps(&mut self, resolver: &mut Resolver, wants_all: bool) {
        for (process, figures) in self.heaps.figures(resolver, wants_all) {
            for (stack, (peak, heap)) in figures.sites {
                let object = self.id(process, (ObjectKind::Heap, None, stack), Some(peak));
                self.rows[object].heap = Some(heap);
            }
        }
    }

    /// Every sample comes here first. A forked process starts with its parent's blocks.
    pub fn enter(&mut self, sample: &Sample) {
        let header = &sample.record.header;
        if self.spaces.contains_key(&header.image) {
            return;
        }
        let (pid, process, (blocks, mappings)) =
            (header.pid, sample.process_id, Default::default());
        self.spaces.insert(header.image, AddressSpace { pid, process, blocks, mappings });
        let parent = self.spaces.get(&header.forked_from);
        let inherited: Vec<_> = parent.iter().flat_map(|parent| parent.blocks.all()).collect();
        for (layer, start, block) in inherited {
            let birth = Header { time_ns: block.since_ns, ..*header };
            self.add(&birth, layer, start..block.end, self.identity(block.object));
        }
    }

    /// Forgets the addresses of the other processes. Their objects stay.
    pub fn keep_blocks_of(&mut self, is_known: impl Fn(Pid, Id<Process>) -> bool) {
        self.spaces.retain(|_, space| is_known(space.pid, space.process));
    }

    /// Merges the objects of ended processes, and says which has gone into which. An object of summed
    /// processes has the size of the largest. What an ended process had for itself, and is not among
    /// the `sampled`, joins its unknown object.
    pub fn compact(
        &mut self,
        compaction: &Compaction,
        sampled: &HashSet<Id<Object>>,
    ) -> HashMap<Id<Object>, Id<Object>> {
        self.keep_blocks_of(|_, process| compaction.stays_whole(process));
        let ended = self.rows.iter().filter(|(_, row)| !compaction.stays_whole(row.process));
        let ended: Vec<_> = ended.map(|(id, row)| (id, row.clone())).collect();
        let is_sum = |row: &Object| {
            compaction.process(row.process) == row.process && compaction.is_summed(row.process)
        };
        let (mut sums, mut merged) =
            (ended.iter().filter(|(_, row)| is_sum(row)).count(), HashMap::new());
        for (id, Object { process, kind, name, allocated_at, mut bytes, heap }) in ended {
            let old = (process, (kind, name, allocated_at));
            let mut new = (compaction.process(process), old.1.clone());
            let is_leak = heap.is_some_and(|own| own.history.is_some()) && new.0 == process;
            if !sampled.contains(&id)
                && !is_leak
                && !matches!(kind, ObjectKind::Shared | ObjectKind::File)
            {
                (new.1, bytes) = (UNKNOWN, None);
            } else if new.0 != process {
                // An address is no name outside its process, and temporary files have no end.
                new.1.1.take_if(|name| kind == ObjectKind::Mapping && name.starts_with("0x"));
                sums += usize::from(!self.ids.contains_key(&new));
                if sums > 16 * compaction.limit && !self.ids.contains_key(&new) {
                    new.1 = (kind, None, None);
                }
            }
            self.live_bytes.remove(&id);
            if new != old {
                self.ids.remove(&old);
                self.rows.remove(id);
                merged.insert(id, self.id(new.0, new.1, bytes));
            }
        }
        merged
    }

    fn identity(&self, object: Id<Object>) -> Identity {
        let Object { kind, name, allocated_at, .. } = &self.rows[object];
        (*kind, name.clone(), *allocated_at)
    }

    fn id(&mut self, process: Id<Process>, identity: Identity, bytes: Option<u64>) -> Id<Object> {
        let id = *self.ids.entry((process, identity)).or_insert_with_key(
            |(_, (kind, name, allocated_at))| {
                self.rows.add(Object {
                    process,
                    kind: *kind,
                    name: name.clone(),
                    allocated_at: *allocated_at,
                    bytes,
                    heap: None,
                })
            },
        );
        self.rows[id].bytes = self.rows[id].bytes.max(bytes);
        id
    }

    /// Adds a block in place of those of its layer that it overlaps.
    pub fn add(&mut self, event: &Header, layer: Layer, range: Range<u64>, identity: Identity) {
        self.remove(event.image, layer, &range);
        let Some(space) = self.spaces.get(&event.image).filter(|_| !range.is_empty()) else {
            return;
        };
        // The mapping of a tracked block has no size of its own, but a forked child knows the block by it.
        let is_block = layer == Layer::Mapped && matches!(identity, (ObjectKind::Heap, None, _));
        let object = self.id(space.process, identity, None);
        if !(is_block && self.heaps.are_tracked(event.pid, event.time_ns)) {
            let live = self.live_bytes.entry(object).or_default();
            *live = live.saturating_add(range.end - range.start);
            self.rows[object].bytes = self.rows[object].bytes.max(Some(*live));
        }
        if let Some(space) = self.spaces.get_mut(&event.image) {
            let block = Block { end: range.end, object, since_ns: event.time_ns };
            space.blocks.insert(layer, range.start, block);
        }
    }

    fn remove(&mut self, image: Image, layer: Layer, range: &Range<u64>) -> Vec<Released> {
        let Some(space) = self.spaces.get_mut(&image) else { return Vec::new() };
        space.mappings.is_stale |= layer == Layer::Mapped;
        let released = space.blocks.remove(layer, range);
        for Released { range, object } in &released {
            let live = self.live_bytes.entry(*object);
            live.and_modify(|live| *live = live.saturating_sub(range.end - range.start));
        }
        released
    }

    /// Clears `range` for a new mapping. `is_fixed` says that the program has chosen the address, and
    /// may thus have replaced a mapping on purpose.
    pub fn make_room(&mut self, event: &Header, range: &Range<u64>, is_fixed: bool) {
        self.remove(event.image, Layer::Allocated, range);
        let replaced = self.remove(event.image, Layer::Mapped, range);
        if let Some(space) = self.spaces.get_mut(&event.image).filter(|_| !is_fixed) {
            for old in replaced {
                space.blocks.await_unmapping(old, event.thread, event.time_ns);
            }
        }
    }

    /// Removes what was in `range` before it was unmapped, and says what its first block was.
    pub fn unmap(&mut self, event: &Header, range: Range<u64>) -> Option<Identity> {
        let blocks = &mut self.spaces.get_mut(&event.image)?.blocks;
        let (mut gone, rest) = blocks.settle_unmapping(range, event.thread, event.time_ns);
        for range in rest {
            self.remove(event.image, Layer::Allocated, &range);
            gone.extend(self.remove(event.image, Layer::Mapped, &range));
        }
        let first = gone.into_iter().min_by_key(|block| block.range.start)?;
        Some(self.identity(first.object))
    }

    /// Removes the allocation that was at `address` when `free` or `realloc` was called.
    pub fn free(&mut self, image: Image, address: u64, called_ns: u64) {
        let space = self.spaces.get(&image);
        let block = space.and_then(|space| space.blocks.at(Layer::Allocated, address));
        if block.is_some_and(|block| block.since_ns <= called_ns) {
            self.remove(image, Layer::Allocated, &(address..address + 1));
        }
    }

    /// Finds the object that holds `address`, if anything is known to be mapped there.
    pub fn find(
        &mut self,
        sample: &Sample,
        address: u64,
        locations: &mut Locations,
    ) -> Option<Found> {
        if let Some(stack) = self.heaps.find(sample, address, locations) {
            let object = self.id(sample.process_id, (ObjectKind::Heap, None, Some(stack)), None);
            return Some(Found { object, shared: None, is_inherited: false });
        }
        let found = self.find_mapped(sample, address)?;
        if matches!(self.rows[found.object].kind, ObjectKind::Heap | ObjectKind::Mapping) {
            self.heaps.explain_miss(sample, address);
        }
        Some(found)
    }

    fn find_mapped(&mut self, sample: &Sample, address: u64) -> Option<Found> {
        let (header, process) = (&sample.record.header, sample.process_id);
        let space = self.spaces.get_mut(&header.image)?;
        let holding = |layer| space.blocks.at(layer, address);
        if let Some(Block { object, .. }) =
            holding(Layer::Allocated).or_else(|| holding(Layer::Mapped))
        {
            return Some(Found { object, shared: None, is_inherited: false });
        }
        let (alive, mut shared) = (sample.process.died_ns.is_none().then_some(space.pid), None);
        let (kind, name, bytes) = if let Some(data) =
            sample.process.data_at(address, header.time_ns)
        {
            let symbols = data.module.symbols();
            let unnamed = || format!("[{}]", data.module.file_name().trim_matches(['[', ']']));
            let symbol = symbols.at(data.address);
            let name = symbol.map_or_else(unnamed, |symbol| readable(symbols.name(symbol)));
            (ObjectKind::Global, name, symbol.map(|symbol| symbol.size))
        } else if let Some(mapped) = space.mappings.find(alive, address, sample.read_ns) {
            let (kind, name) = mappings::describe(&mapped, header.stack_start);
            shared = mappings::shared_address(&mapped, address);
            (kind, name, Some(mapped.range.end - mapped.range.start))
        } else if address.wrapping_sub(header.stack_start) < 8 << 20 && header.pid == header.thread
        {
            // The first thread's stack is the one place that is known without the mappings.
            (ObjectKind::Stack, "[stack]".into(), None)
        } else {
            return None;
        };
        let object = self.id(process, (kind, Some(name), None), bytes);
        Some(Found { object, shared, is_inherited: header.image.0 >= Image::FIRST_ADOPTED.0 })
    }

    pub fn unknown(&mut self, process: Id<Process>) -> Found {
        Found { object: self.id(process, UNKNOWN, None), shared: None, is_inherited: true }
    }
}
