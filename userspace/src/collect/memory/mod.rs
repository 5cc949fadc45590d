//! The memory collector: turns samples into accesses to data objects on nodes.

mod allocation;
mod blocks;
pub mod hardware;
mod objects;
mod pages;
pub(super) mod probes;
mod sharing;

use std::path::Path;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::sample::{self, Fault, PIECE_BITS, ThreadState};
use sonde_common::task::Pid;

use self::objects::{Found, Objects};
use self::pages::{Key, PAGE_BYTES, Pages};
use self::sharing::Sharing;
use super::folding::{Folding, rekey};
use super::places::Places;
use super::records::{self, Record};
use crate::arch::Registers;
use crate::arch::access::Body;
use crate::kernel::numa::{self, Topology};
use crate::profile::memory::{self, Access, AccessSource, AccessTotals, Cpu, Object, Page, Touch};
use crate::profile::stack::Stack;
use crate::profile::{Id, Thread};
use crate::target::modules::ModuleId;
use crate::target::spaces::{Life, Place, Spaces};

/// Decoded functions, and pieces that have had their first touch, are forgotten past these.
const MAX_BODIES: usize = 4096;
const MAX_PIECES: usize = 1 << 20;

/// A sample, with what every collector works out about it.
pub struct Seen<'a> {
    pub record: &'a Record<'a>,
    pub life: &'a Life,
    pub thread: Id<Thread>,
    /// Innermost first.
    pub frames: &'a [Place<'a>],
    pub stack: Option<Id<Stack>>,
    pub now_ns: u64,
}

/// An access whose node is still to be asked for.
struct Pending {
    access: Access,
    address: u64,
    key: Key,
    is_approximate: bool,
    cycles: u64,
}

pub struct Memory {
    source: AccessSource,
    topology: Topology,
    bodies: HashMap<(ModuleId, u64), Body>,
    objects: Objects,
    pending: HashMap<Pid, Vec<Pending>>,
    accesses: HashMap<Access, AccessTotals>,
    without_address: u64,
    touched: HashSet<(Id<Object>, u64)>,
    touches: HashMap<Touch, u64>,
    pages: Pages,
    sharing: Sharing,
    /// Each thread's last node, and its moves.
    moves: HashMap<Id<Thread>, (u32, u64)>,
}

impl Memory {
    pub fn new(source: AccessSource) -> Result<Self> {
        let (bodies, objects, pending, accesses, touched, touches, pages, sharing, moves) =
            Default::default();
        let topology = Topology::read(Path::new(numa::SYSTEM))?;
        Ok(Self {
            source,
            topology,
            bodies,
            objects,
            pending,
            accesses,
            without_address: 0,
            touched,
            touches,
            pages,
            sharing,
            moves,
        })
    }

    pub fn add(&mut self, seen: &Seen, places: &mut Places) {
        self.objects.enter(&seen.record.header, seen.life);
        let accessed = match (seen.record.body, self.source) {
            (records::Body::Tick(_), AccessSource::Timer) => self.stalled(seen, places),
            (records::Body::Tick(_), AccessSource::Hardware) => Some(()),
            (records::Body::Access(access), _) => self.measured(seen, access, places),
            (records::Body::Fault(Fault { address }), _) => return self.touch(seen, address),
            _ => return allocation::apply(seen, &mut self.objects),
        };
        self.without_address += u64::from(accessed.is_none());
        let node = self.cpu(seen).node;
        let (last, moves) = self.moves.entry(seen.thread).or_insert((node, 0));
        *moves += u64::from(std::mem::replace(last, node) != node);
    }

    fn cpu(&self, seen: &Seen) -> Cpu {
        let (node, local_node) =
            self.topology.cpus.get(&seen.record.header.cpu).copied().unwrap_or_default();
        Cpu { number: seen.record.header.cpu, node, local_node }
    }

    fn stalled(&mut self, seen: &Seen, places: &mut Places) -> Option<()> {
        let context = &seen.record.stack.as_ref()?.context;
        let registers = Registers::of_sample(&context.registers);
        let ip = registers
            .get(Registers::IP)
            .filter(|_| seen.record.header.state == ThreadState::USER)?;
        let Place { module, address } = seen.life.place(ip, seen.record.header.time_ns)?;
        let (elf, function) = (
            module.elf()?,
            module.frames().function(address).or_else(|| module.function(address))?,
        );
        if self.bodies.len() >= MAX_BODIES {
            self.bodies.clear();
        }
        let decode =
            || Body::decode(&elf.read(function.start, function.end - function.start), &function);
        let access = self
            .bodies
            .entry((module.id, function.start))
            .or_insert_with(decode)
            .stalled_on(address)?;
        let target =
            access.address(&registers, context.thread_pointer, ip.wrapping_sub(address))?;
        let location = places.id(Some(&Place { module, address: access.code() }));
        let found = self.objects.find(&seen.record.header, seen.life, target, seen.now_ns);
        // A register that has moved on may hold anything.
        let found =
            found.or_else(|| (!access.is_approximate).then(|| self.objects.unknown(seen.life)))?;
        let (thread, cpu, object) = (seen.thread, self.cpu(seen), found.object);
        let described = Access {
            thread,
            cpu,
            node: None,
            object,
            location,
            writes: access.writes,
            level: None,
        };
        self.queue(
            seen,
            &found,
            access.bytes,
            Pending {
                access: described,
                address: target,
                key: Key::default(),
                is_approximate: access.is_approximate,
                cycles: 0,
            },
        );
        Some(())
    }

    fn measured(&mut self, seen: &Seen, access: sample::Access, places: &mut Places) -> Option<()> {
        let sample::Access { address, instruction, data_source, latencies } = access;
        let (writes, level) = hardware::decode(data_source)
            .filter(|_| address != 0 && seen.record.header.state == ThreadState::USER)?;
        let location = places.id(seen.life.place(instruction, seen.record.header.time_ns).as_ref());
        let found = self.objects.find(&seen.record.header, seen.life, address, seen.now_ns);
        let found = found.unwrap_or_else(|| self.objects.unknown(seen.life));
        let access = Access {
            thread: seen.thread,
            cpu: self.cpu(seen),
            node: None,
            object: found.object,
            location,
            writes,
            level,
        };
        // Hardware does not give the width of the access.
        let cycles = u64::from(latencies as u32);
        self.queue(
            seen,
            &found,
            1,
            Pending { access, address, key: Key::default(), is_approximate: false, cycles },
        );
        Some(())
    }

    fn queue(&mut self, seen: &Seen, found: &Found, bytes: u8, mut pending: Pending) {
        const PRIVATE: u64 = 0xffff_ffff << 32;
        pending.key = found
            .shared
            .unwrap_or((PRIVATE | u64::from(seen.record.header.image.0), pending.address));
        self.sharing.add(pending.key, pending.address, bytes, &pending.access);
        self.pending.entry(seen.record.header.pid).or_default().push(pending);
    }

    /// Only the first fault in each piece: later ones may be the kernel's own balancing.
    fn touch(&mut self, seen: &Seen, address: u64) {
        let found = self.objects.find(&seen.record.header, seen.life, address, seen.now_ns);
        let Some(Found { object, is_inherited: false, .. }) = found else { return };
        if self.touched.len() >= MAX_PIECES {
            self.touched.clear();
        }
        if !allocation::is_allocators_own(seen)
            && self.touched.insert((object, address >> PIECE_BITS))
        {
            *self
                .touches
                .entry(Touch {
                    object,
                    thread: seen.thread,
                    cpu: self.cpu(seen),
                    stack: seen.stack,
                })
                .or_default() += 1;
        }
    }

    /// Asks where the pages of the latest accesses are, before they move or their process ends.
    pub fn locate(&mut self) {
        for (pid, batch) in self.pending.drain() {
            let addresses: Vec<_> =
                batch.iter().map(|each| each.address - each.address % PAGE_BYTES).collect();
            let nodes = match self.topology.memory_nodes[..] {
                [only] => vec![Some(only); batch.len()],
                _ => numa::nodes_of(pid, &addresses),
            };
            for ((each, address), node) in batch.into_iter().zip(addresses).zip(nodes) {
                self.pages
                    .add(each.key, Page { address, object: each.access.object, node, samples: 1 });
                let tally = self.accesses.entry(Access { node, ..each.access }).or_default();
                tally.samples += 1;
                tally.approximate += u64::from(each.is_approximate);
                tally.timed += u64::from(each.cycles > 0);
                tally.cycles += each.cycles;
            }
        }
    }

    pub fn fold(&mut self, folding: &Folding) {
        self.touched.retain(|&(old, _)| folding.stays_whole(self.objects.list[old].process));
        let sampled = self.accesses.keys().map(|access| access.object).collect();
        let ids = self.objects.fold(folding, &sampled);
        let (object, thread) = (|old: Id<Object>| ids[old.index()], |old| folding.thread(old));
        let own = |old| {
            Some(object(old)).filter(|&new| !folding.is_summed(self.objects.list[new].process))
        };
        let access =
            |old: Access| Access { thread: thread(old.thread), object: object(old.object), ..old };
        rekey(
            &mut self.accesses,
            access,
            |sum, AccessTotals { samples, approximate, timed, cycles }| {
                (sum.samples, sum.approximate) =
                    (sum.samples + samples, sum.approximate + approximate);
                (sum.timed, sum.cycles) = (sum.timed + timed, sum.cycles + cycles);
            },
        );
        let touch = |old: Touch| {
            let object = object(old.object);
            let stack =
                old.stack.filter(|_| self.objects.list[object].kind != memory::ObjectKind::Unknown);
            Touch { thread: thread(old.thread), object, stack, ..old }
        };
        rekey(&mut self.touches, touch, |sum, count| *sum += count);
        rekey(&mut self.moves, thread, |sum, (node, moves)| *sum = (node, sum.1 + moves));
        self.touched = self.touched.drain().map(|(old, piece)| (object(old), piece)).collect();
        self.pages.renumber(own);
        self.sharing.renumber(own, thread);
    }

    pub fn harvest(&mut self, spaces: &Spaces) -> memory::Memory {
        self.objects.retain(|pid, process| {
            spaces.life(pid, u64::MAX).is_some_and(|life| life.process == process)
        });
        let (touched_pages, touched_pages_estimated) = self.pages.distinct();
        memory::Memory {
            source: Some(self.source),
            nodes: self.topology.memory_nodes.clone(),
            without_address: self.without_address,
            objects: self.objects.list.clone(),
            accesses: sorted(&self.accesses, |tally| *tally),
            first_touches: sorted(&self.touches, |count| *count),
            touched_pages,
            touched_pages_estimated,
            hottest_pages: self.pages.hottest(),
            shared_lines: self.sharing.lines(),
            moves: sorted(&self.moves, |&(_, moves)| moves),
        }
    }
}

fn sorted<K: Copy + Ord, V, T>(map: &HashMap<K, V>, value: impl Fn(&V) -> T) -> Vec<(K, T)> {
    let mut entries: Vec<_> = map.iter().map(|(&key, entry)| (key, value(entry))).collect();
    entries.sort_unstable_by_key(|&(key, _)| key);
    entries
}
