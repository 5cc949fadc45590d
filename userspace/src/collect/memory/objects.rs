//! Which data an address is part of.
//!
//! Allocations and samples come from one source in the order in which they happened, so the blocks
//! that are known at a sample are those that existed then.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use sonde_common::sample::Header;
use sonde_common::task::{Image, Pid};

use super::blocks::{Block, Blocks, Layer, Released};
use crate::collect::folding::Folding;
use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::profile::memory::{Object, ObjectKind};
use crate::profile::stack::Stack;
use crate::profile::{Id, List, Process};
use crate::symbols::names::readable;
use crate::target::spaces::Life;

/// How long a reading of a process's mappings is trusted, and how soon a miss leads to another.
const MAPPINGS_LAST_NS: u64 = 2_000_000_000;
const MAPPINGS_RETRY_NS: u64 = 50_000_000;

pub type Identity = (ObjectKind, Option<String>, Option<Id<Stack>>);

/// The memory of one program in one process.
struct Space {
    pid: Pid,
    process: Id<Process>,
    blocks: Blocks,
    mappings: Vec<Mapped>,
    read_ns: u64,
    is_stale: bool,
}

pub struct Found {
    pub object: Id<Object>,
    /// For memory that processes share: the inode behind it, and the offset in that.
    pub shared: Option<(u64, u64)>,
    /// It was there before the recording began, or before anything said so.
    pub is_inherited: bool,
}

#[derive(Default)]
pub struct Objects {
    pub list: List<Object>,
    ids: HashMap<(Id<Process>, Identity), Id<Object>>,
    live_bytes: HashMap<Id<Object>, u64>,
    spaces: HashMap<Image, Space>,
}

impl Objects {
    /// Call it first for every sample.
    pub fn enter(&mut self, sample: &Header, life: &Life) {
        if self.spaces.contains_key(&sample.image) {
            return;
        }
        let (pid, process, blocks) = (sample.pid, life.process, Default::default());
        self.spaces.insert(
            sample.image,
            Space { pid, process, blocks, mappings: Vec::new(), read_ns: 0, is_stale: true },
        );
        let parent = self.spaces.get(&sample.forked_from);
        let inherited: Vec<_> = parent.iter().flat_map(|parent| parent.blocks.all()).collect();
        for (layer, start, block) in inherited {
            let birth = Header { time_ns: block.since_ns, ..*sample };
            self.add(&birth, layer, start..block.end, self.identity(block.object));
        }
    }

    pub fn retain(&mut self, is_alive: impl Fn(Pid, Id<Process>) -> bool) {
        self.spaces.retain(|_, space| is_alive(space.pid, space.process));
    }

    /// Gives the new id of each. An object of summed processes has the size of the largest. What
    /// an ended process had for itself, and is not among the `sampled`, joins its unknown object.
    pub fn fold(&mut self, folding: &Folding, sampled: &HashSet<Id<Object>>) -> Vec<Id<Object>> {
        let (old, mut summed) = (std::mem::take(&mut self.list), 0);
        self.ids.clear();
        let renumber = |(id, Object { process, kind, name, allocated_at, bytes })| {
            let matters = folding.stays_whole(process)
                || sampled.contains(&Id::new(id))
                || matches!(kind, ObjectKind::Shared | ObjectKind::File);
            let (process, mut identity) = (folding.process(process), (kind, name, allocated_at));
            if !matters {
                return self.id(process, (ObjectKind::Unknown, None, None), None);
            }
            if !folding.is_summed(process) {
                return self.id(process, identity, bytes);
            }
            // An address is no name outside its process, and temporary files have no end.
            identity.1.take_if(|name| kind == ObjectKind::Mapping && name.starts_with("0x"));
            if !self.ids.contains_key(&(process, identity.clone())) {
                summed += 1;
                if summed > 16 * folding.limit {
                    identity = (kind, None, None);
                }
            }
            self.id(process, identity, bytes)
        };
        let ids: Vec<_> = old.into_iter().enumerate().map(renumber).collect();
        let live = self.live_bytes.drain().map(|(old, bytes)| (ids[old.index()], bytes));
        let is_own = |Object { process, kind, .. }: &Object| {
            !folding.is_summed(*process) && *kind != ObjectKind::Unknown
        };
        self.live_bytes = live.filter(|&(new, _)| is_own(&self.list[new])).collect();
        for space in self.spaces.values_mut() {
            space.process = folding.process(space.process);
            space.blocks.objects_mut().for_each(|object| *object = ids[object.index()]);
        }
        ids
    }

    fn identity(&self, object: Id<Object>) -> Identity {
        let Object { kind, name, allocated_at, .. } = &self.list[object];
        (*kind, name.clone(), *allocated_at)
    }

    fn id(&mut self, process: Id<Process>, identity: Identity, bytes: Option<u64>) -> Id<Object> {
        let id = *self.ids.entry((process, identity)).or_insert_with_key(
            |(_, (kind, name, allocated_at))| {
                self.list.add(Object {
                    process,
                    kind: *kind,
                    name: name.clone(),
                    allocated_at: *allocated_at,
                    bytes,
                })
            },
        );
        self.list[id].bytes = self.list[id].bytes.max(bytes);
        id
    }

    /// Adds a block in place of those of its layer that it overlaps.
    pub fn add(&mut self, event: &Header, layer: Layer, range: Range<u64>, identity: Identity) {
        self.remove(event.image, layer, &range);
        let Some(space) = self.spaces.get(&event.image).filter(|_| !range.is_empty()) else {
            return;
        };
        let object = self.id(space.process, identity, None);
        let live = self.live_bytes.entry(object).or_default();
        *live = live.saturating_add(range.end - range.start);
        self.list[object].bytes = self.list[object].bytes.max(Some(*live));
        if let Some(space) = self.spaces.get_mut(&event.image) {
            let block = Block { end: range.end, object, since_ns: event.time_ns };
            space.blocks.insert(layer, range.start, block);
        }
    }

    fn remove(&mut self, image: Image, layer: Layer, range: &Range<u64>) -> Vec<Released> {
        let Some(space) = self.spaces.get_mut(&image) else { return Vec::new() };
        space.is_stale |= layer == Layer::Mapped;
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

    /// `None` if nothing is known to be mapped there.
    pub fn find(
        &mut self,
        sample: &Header,
        life: &Life,
        address: u64,
        now_ns: u64,
    ) -> Option<Found> {
        let space = self.spaces.get_mut(&sample.image)?;
        let holding = |layer| space.blocks.at(layer, address);
        if let Some(Block { object, .. }) =
            holding(Layer::Allocated).or_else(|| holding(Layer::Mapped))
        {
            return Some(Found { object, shared: None, is_inherited: false });
        }
        let is_inherited = sample.image.0 >= Image::FIRST_ADOPTED.0;
        let data = life.data(address, sample.time_ns);
        if let Some(data) = data {
            let symbols = data.module.symbols();
            let (name, bytes) = match symbols.at(data.address) {
                Some(symbol) => (readable(symbols.name(symbol)), Some(symbol.size)),
                None => (format!("[{}]", data.module.file_name().trim_matches(['[', ']'])), None),
            };
            let object = self.id(life.process, (ObjectKind::Global, Some(name), None), bytes);
            return Some(Found { object, shared: None, is_inherited });
        }
        let mapped = space.mapping(address, now_ns, life.died_ns.is_none());
        let Some(mapped) = mapped else {
            // The first thread's stack is the one place that is known without them.
            let is_near_top =
                address.wrapping_sub(sample.stack_start) < 8 << 20 && sample.pid == sample.thread;
            let object = is_near_top.then(|| {
                self.id(life.process, (ObjectKind::Stack, Some("[stack]".into()), None), None)
            })?;
            return Some(Found { object, shared: None, is_inherited });
        };
        let (path, Range { start, end }) = (mapped.path.to_string_lossy(), mapped.range);
        let (kind, name) = match &*path {
            "[heap]" => (ObjectKind::Heap, path.into_owned()),
            "[stack]" => (ObjectKind::Stack, path.into_owned()),
            "" if (start..end).contains(&sample.stack_start) => {
                (ObjectKind::Stack, THREAD_STACKS.into())
            }
            "" => (ObjectKind::Mapping, format!("{start:#x}")),
            _ if mapped.shared && SHARED_MEMORY.iter().any(|start| path.starts_with(start)) => {
                (ObjectKind::Shared, path.into_owned())
            }
            _ if mapped.inode != 0 => (ObjectKind::File, path.into_owned()),
            _ => (ObjectKind::Mapping, path.into_owned()),
        };
        let name = name.trim_end_matches(" (deleted)").to_owned();
        let inode =
            mapped.inode ^ u64::from(mapped.device.0) << 52 ^ u64::from(mapped.device.1) << 40;
        let shared =
            mapped.shared.then_some((inode, (address - start).wrapping_add(mapped.file_offset)));
        Some(Found {
            object: self.id(life.process, (kind, Some(name), None), Some(end - start)),
            shared,
            is_inherited,
        })
    }

    pub fn unknown(&mut self, life: &Life) -> Found {
        Found {
            object: self.id(life.process, (ObjectKind::Unknown, None, None), None),
            shared: None,
            is_inherited: true,
        }
    }
}

pub const THREAD_STACKS: &str = "[thread stacks]";

/// How the names of POSIX, System V, anonymous and memfd shared memory start.
const SHARED_MEMORY: [&str; 5] = ["/dev/shm/", "/SYSV", "/dev/zero", "/memfd:", "/anon_hugepage"];

impl Space {
    fn mapping(&mut self, address: u64, now_ns: u64, is_alive: bool) -> Option<Mapped> {
        let find = |mappings: &[Mapped]| {
            let after =
                mappings.get(mappings.partition_point(|mapped| mapped.range.end <= address));
            after.filter(|mapped| mapped.range.contains(&address)).cloned()
        };
        let (found, age_ns) = (find(&self.mappings), now_ns.saturating_sub(self.read_ns));
        let is_doubtful = found.is_none() || self.is_stale;
        if !is_alive || age_ns < if is_doubtful { MAPPINGS_RETRY_NS } else { MAPPINGS_LAST_NS } {
            return found;
        }
        (self.read_ns, self.is_stale) = (now_ns, false);
        let fresh = proc::mappings(self.pid);
        if !fresh.is_empty() {
            self.mappings = fresh;
        }
        find(&self.mappings)
    }
}
