//! The memory collector: turns samples into accesses to data objects on nodes.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::sample::{self as raw, Fault, PIECE_BITS, ThreadState};
use sonde_common::task::Pid;

use super::objects::{Found, Objects};
use super::pages::{Key, PAGE_BYTES, Pages};
use super::sharing::Sharing;
use super::{allocation, hardware};
use crate::arch::Registers;
use crate::arch::access;
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::{Collector, Compaction, Resolver, Sample, TaskRows, Work, rekey};
use crate::collect::sources::records::Body;
use crate::kernel::numa::{self, Topology};
use crate::profile::memory::{self, Access, AccessSource, AccessTotals, Cpu, Object, Page, Touch};
use crate::profile::{Id, Profile, Thread};
use crate::target::modules::ModuleId;
use crate::target::processes::ModuleAddress;

/// Past these numbers, the decoded functions and the pieces that have been touched are forgotten.
const MAX_BODIES: usize = 4096;
const MAX_PIECES: usize = 1 << 20;

/// An access whose node is still to be asked for.
struct Pending {
    access: Access,
    address: u64,
    key: Key,
    is_approximate: bool,
    cycles: u64,
}

pub struct MemoryCollector {
    source: AccessSource,
    topology: Topology,
    bodies: HashMap<(ModuleId, u64), access::Body>,
    objects: Objects,
    pending: HashMap<Pid, Vec<Pending>>,
    accesses: HashMap<Access, AccessTotals>,
    without_address: u64,
    touched: HashSet<(Id<Object>, u64)>,
    touches: HashMap<Touch, u64>,
    pages: Pages,
    sharing: Sharing,
    /// Each thread has the node that it was last seen on, and the number of its moves.
    moves: HashMap<Id<Thread>, (u32, u64)>,
}

impl MemoryCollector {
    pub fn new(source: AccessSource, topology: Topology) -> Self {
        let (bodies, objects, pending, accesses, touched, touches, pages, sharing, moves) =
            Default::default();
        Self {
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
        }
    }

    fn cpu(&self, sample: &Sample) -> Cpu {
        let (node, local_node) =
            self.topology.cpus.get(&sample.record.header.cpu).copied().unwrap_or_default();
        Cpu { number: sample.record.header.cpu, node, local_node }
    }

    /// Works out the access that a clock sample has interrupted, from its instruction and registers.
    fn stalled(&mut self, sample: &Sample, locations: &mut Locations) -> Option<()> {
        let context = &sample.record.stack.as_ref()?.context;
        let registers = Registers::of_sample(&context.registers);
        let ip = registers
            .get(Registers::IP)
            .filter(|_| sample.record.header.state == ThreadState::USER)?;
        let ModuleAddress { module, address } =
            sample.process.code_at(ip, sample.record.header.time_ns)?;
        let (elf, function) = (
            module.elf()?,
            module.frames().function(address).or_else(|| module.function(address))?,
        );
        if self.bodies.len() >= MAX_BODIES {
            self.bodies.clear();
        }
        let decode = || {
            access::Body::decode(
                &elf.read(function.start, function.end - function.start),
                &function,
            )
        };
        let access = self
            .bodies
            .entry((module.id, function.start))
            .or_insert_with(decode)
            .stalled_on(address)?;
        let target =
            access.address(&registers, context.thread_pointer, ip.wrapping_sub(address))?;
        let location = locations.native(Some(ModuleAddress { module, address: access.code() }));
        let found = self.objects.find(sample, target);
        // A register that has moved on may hold anything.
        let found = found.or_else(|| {
            (!access.is_approximate).then(|| self.objects.unknown(sample.process_id))
        })?;
        let (thread, cpu, object) = (sample.thread, self.cpu(sample), found.object);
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
            sample,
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

    /// Takes an access that the hardware has sampled.
    fn measured(
        &mut self,
        sample: &Sample,
        access: raw::Access,
        locations: &mut Locations,
    ) -> Option<()> {
        let raw::Access { address, instruction, data_source, latencies } = access;
        let (writes, level) = hardware::decode(data_source)
            .filter(|_| address != 0 && sample.record.header.state == ThreadState::USER)?;
        let location =
            locations.native(sample.process.code_at(instruction, sample.record.header.time_ns));
        let found = self.objects.find(sample, address);
        let found = found.unwrap_or_else(|| self.objects.unknown(sample.process_id));
        let access = Access {
            thread: sample.thread,
            cpu: self.cpu(sample),
            node: None,
            object: found.object,
            location,
            writes,
            level,
        };
        // Hardware does not give the width of the access.
        let cycles = u64::from(latencies as u32);
        self.queue(
            sample,
            &found,
            1,
            Pending { access, address, key: Key::default(), is_approximate: false, cycles },
        );
        Some(())
    }

    fn queue(&mut self, sample: &Sample, found: &Found, bytes: u8, mut pending: Pending) {
        const PRIVATE: u64 = 0xffff_ffff << 32;
        pending.key = found
            .shared
            .unwrap_or((PRIVATE | u64::from(sample.record.header.image.0), pending.address));
        self.sharing.add(pending.key, pending.address, bytes, &pending.access);
        self.pending.entry(sample.record.header.pid).or_default().push(pending);
    }

    /// Counts only the first fault in each piece, since later ones may be the kernel's own balancing.
    fn touch(&mut self, sample: &Sample, address: u64) {
        let found = self.objects.find(sample, address);
        let Some(Found { object, is_inherited: false, .. }) = found else { return };
        if self.touched.len() >= MAX_PIECES {
            self.touched.clear();
        }
        if !allocation::is_allocators_own(sample)
            && self.touched.insert((object, address >> PIECE_BITS))
        {
            *self
                .touches
                .entry(Touch {
                    object,
                    thread: sample.thread,
                    cpu: self.cpu(sample),
                    stack: sample.stack,
                })
                .or_default() += 1;
        }
    }

    /// Asks where the pages of the latest accesses are, before they move or their process ends.
    fn locate(&mut self) {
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
                let totals = self.accesses.entry(Access { node, ..each.access }).or_default();
                totals.samples += 1;
                totals.approximate += u64::from(each.is_approximate);
                totals.timed += u64::from(each.cycles > 0);
                totals.cycles += each.cycles;
            }
        }
    }
}

impl Collector for MemoryCollector {
    fn sample(&mut self, sample: &Sample, locations: &mut Locations) {
        if matches!(sample.record.body, Body::Wait(_) | Body::Events(_) | Body::FileName(_)) {
            return;
        }
        self.objects.enter(sample);
        let accessed = match (sample.record.body, self.source) {
            (Body::Tick(_), AccessSource::Timer) => self.stalled(sample, locations),
            (Body::Tick(_), AccessSource::Hardware) => Some(()),
            (Body::Access(access), _) => self.measured(sample, access, locations),
            (Body::Fault(Fault { address }), _) => return self.touch(sample, address),
            _ => return allocation::apply(sample, &mut self.objects),
        };
        self.without_address += u64::from(accessed.is_none());
        let node = self.cpu(sample).node;
        let (last, moves) = self.moves.entry(sample.thread).or_insert((node, 0));
        *moves += u64::from(std::mem::replace(last, node) != node);
    }

    fn poll(&mut self, _: &mut Resolver) -> Result<()> {
        self.locate();
        Ok(())
    }

    fn harvest(&mut self, resolver: &mut Resolver) -> Result<()> {
        self.locate();
        self.objects.keep_blocks_of(|pid, id| {
            resolver.processes.latest(pid).is_some_and(|own| resolver.tasks.process(own) == id)
        });
        Ok(())
    }

    fn publish(&self, rows: &TaskRows, profile: &mut Profile) {
        let (objects, numbering) = self.objects.rows.publish(|object| Object {
            process: rows.processes.of(object.process),
            ..object.clone()
        });
        let (object, thread) = (|id| numbering.of(id), |id| rows.threads.of(id));
        let (touched_pages, touched_pages_estimated) = self.pages.distinct();
        let (mut hottest_pages, mut shared_lines) = (self.pages.hottest(), self.sharing.lines());
        for page in &mut hottest_pages {
            page.object = object(page.object);
        }
        for line in &mut shared_lines {
            line.object = object(line.object);
            line.writers.iter_mut().for_each(|writer| writer.thread = thread(writer.thread));
        }
        profile.memory = memory::Memory {
            source: Some(self.source),
            nodes: self.topology.memory_nodes.clone(),
            without_address: self.without_address,
            objects,
            accesses: sorted(self.accesses.iter().map(|(&key, &totals)| {
                (Access { thread: thread(key.thread), object: object(key.object), ..key }, totals)
            })),
            first_touches: sorted(self.touches.iter().map(|(&key, &count)| {
                (Touch { thread: thread(key.thread), object: object(key.object), ..key }, count)
            })),
            touched_pages,
            touched_pages_estimated,
            hottest_pages,
            shared_lines,
            moves: sorted(self.moves.iter().map(|(&id, &(_, moves))| (thread(id), moves))),
        };
    }

    fn report_work(&self, work: &mut Work) {
        for (access, totals) in &self.accesses {
            *work.samples.entry(access.thread).or_default() += totals.samples;
        }
    }

    fn compact(&mut self, compaction: &Compaction) {
        self.touched.retain(|&(id, _)| compaction.stays_whole(self.objects.rows[id].process));
        let sampled = self.accesses.keys().map(|access| access.object).collect();
        let merged = self.objects.compact(compaction, &sampled);
        let object = |id| merged.get(&id).copied().unwrap_or(id);
        let (thread, rows) = (|id| compaction.thread(id), &self.objects.rows);
        let access =
            |old: Access| Access { thread: thread(old.thread), object: object(old.object), ..old };
        rekey(&mut self.accesses, access, |sum, more| {
            sum.samples += more.samples;
            sum.approximate += more.approximate;
            sum.timed += more.timed;
            sum.cycles += more.cycles;
        });
        let touch = |old: Touch| {
            let object = object(old.object);
            let stack = old.stack.filter(|_| rows[object].kind != memory::ObjectKind::Unknown);
            Touch { thread: thread(old.thread), object, stack, ..old }
        };
        rekey(&mut self.touches, touch, |sum, count| *sum += count);
        rekey(&mut self.moves, thread, |sum, (node, moves)| *sum = (node, sum.1 + moves));
        // An address means nothing in a row that stands for many processes.
        let own = |id| Some(object(id)).filter(|&new| !compaction.is_summed(rows[new].process));
        self.pages.compact(own);
        self.sharing.compact(own, thread);
    }
}

fn sorted<K: Copy + Ord, V>(entries: impl Iterator<Item = (K, V)>) -> Vec<(K, V)> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_unstable_by_key(|&(key, _)| key);
    entries
}
