//! The memory collector: turns samples into accesses to data objects on nodes.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::sample::{self as raw, Fault, PIECE_BITS, ThreadState};
use sonde_common::task::Pid;

use super::distances::Distances;
use super::heap::heaps::Heaps;
use super::objects::{Found, Objects};
use super::pages::{Key, PAGE_BYTES, Pages};
use super::sharing::Sharing;
use super::{allocation, hardware};
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::stalls::Stall;
use crate::collect::aggregate::{
    Collector, Compaction, Cost, Resolver, Sample, TaskRows, Work, rekey, sorted,
};
use crate::collect::diagnostics::Diagnostics;
use crate::collect::sources::records::Body;
use crate::kernel::numa::{self, Topology};
use crate::kernel::processor;
use crate::profile::memory::{self, Access, AccessSource, AccessTotals, Cpu, Object, Page, Touch};
use crate::profile::{Id, Profile, Thread};

/// The hardware should have taken a sample by the time that the clock has found this many accesses.
const PATIENCE: u64 = 20;

/// Past this number, the pieces that have been touched are forgotten.
const MAX_PIECES: usize = 1 << 20;

/// An access whose node is still to be asked for.
struct Pending {
    access: Access,
    address: u64,
    key: Key,
    totals: AccessTotals,
    period: u64,
}

pub struct MemoryCollector {
    source: AccessSource,
    expects_hardware: bool,
    /// The clock has found this many accesses, in that many samples.
    clock: (u64, u64),
    diagnostics: Arc<Diagnostics>,
    topology: Topology,
    objects: Objects,
    pending: HashMap<Pid, Vec<Pending>>,
    /// Each has the sum of its samples' periods too.
    accesses: HashMap<Access, (AccessTotals, u128)>,
    without_address: u64,
    touched: HashSet<(Id<Object>, u64)>,
    touches: HashMap<Touch, u64>,
    pages: Pages,
    sharing: Sharing,
    distances: Distances,
    last_cache: Option<(u64, u32)>,
    /// Each thread has the node that it was last seen on, and the number of its moves.
    moves: HashMap<Id<Thread>, (u32, u64)>,
}

impl MemoryCollector {
    pub fn new(
        source: AccessSource,
        topology: Topology,
        heaps: Heaps,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        let (pending, accesses, touched, touches, pages, sharing, distances, moves) =
            Default::default();
        Self {
            source: AccessSource::Timer,
            expects_hardware: source == AccessSource::Hardware,
            clock: (0, 0),
            diagnostics: diagnostics.clone(),
            topology,
            objects: Objects::new(heaps),
            pending,
            accesses,
            without_address: 0,
            touched,
            touches,
            pages,
            sharing,
            distances,
            last_cache: processor::last_cache(),
            moves,
        }
    }

    fn cpu(&self, sample: &Sample) -> Cpu {
        let (node, local_node) =
            self.topology.cpus.get(&sample.record.header.cpu).copied().unwrap_or_default();
        Cpu { number: sample.record.header.cpu, node, local_node }
    }

    fn stalled(&mut self, sample: &Sample, stall: Stall, locations: &mut Locations) -> Option<()> {
        let Stall { code, address, bytes, writes, is_approximate, lacks_index } = stall;
        let found = self.objects.find(sample, address, locations);
        // A register that has moved on may hold anything.
        let found =
            found.or_else(|| (!is_approximate).then(|| self.objects.unknown(sample.process_id)))?;
        let (thread, cpu, location) =
            (sample.thread, self.cpu(sample), sample.locate(Some(code), locations));
        let access =
            Access { thread, cpu, node: None, object: found.object, location, writes, level: None };
        // Without the element there is no page, and so neither a node nor a cache line.
        if lacks_index {
            let node =
                Some(&self.topology.memory_nodes).filter(|all| all.len() == 1).map(|all| all[0]);
            let (totals, periods) = self.accesses.entry(Access { node, ..access }).or_default();
            (totals.samples, totals.approximate) = (totals.samples + 1, totals.approximate + 1);
            *periods += 1;
            return Some(());
        }
        let totals = AccessTotals { approximate: is_approximate.into(), ..AccessTotals::default() };
        let pending = Pending { access, address, key: Key::default(), totals, period: 1 };
        self.queue(sample, &found, bytes, pending);
        Some(())
    }

    /// The timer stands in until the hardware's first sample, since a sampler can open and never fire.
    fn leave_to_hardware(&mut self) {
        (self.pending, self.accesses, self.without_address, self.pages, self.sharing) =
            Default::default();
        self.source = AccessSource::Hardware;
    }

    /// Gives each access as many of all samples as its share of their periods. The kernel tunes each
    /// event's period to give the same rate, so that stores would otherwise be half of any program.
    fn weighted(&self) -> impl Iterator<Item = (Access, AccessTotals)> {
        let mut rows = sorted(self.accesses.iter().map(|(&key, &sums)| (key, sums)));
        let samples: u64 = rows.iter().map(|(_, (totals, _))| totals.samples).sum();
        let whole: u128 = rows.iter().map(|&(_, (_, periods))| periods).sum();
        let (mut sum, mut given) = (0, 0);
        for (_, (totals, periods)) in &mut rows {
            sum += *periods;
            totals.samples = ((sum * u128::from(samples) + whole / 2) / whole) as u64 - given;
            given += totals.samples;
        }
        rows.into_iter()
            .map(|(key, (totals, _))| (key, totals))
            .filter(|(_, totals)| totals.samples > 0)
    }

    /// Takes an access that the hardware has sampled.
    fn measured(
        &mut self,
        sample: &Sample,
        access: raw::Access,
        locations: &mut Locations,
    ) -> Option<()> {
        let raw::Access { address, instruction, data_source, latencies, period } = access;
        let (writes, level) = hardware::decode(data_source)
            .filter(|_| address != 0 && sample.record.header.state == ThreadState::USER)?;
        let location =
            locations.native(sample.process.code_at(instruction, sample.record.header.time_ns));
        let found = self.objects.find(sample, address, locations);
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
        let totals = AccessTotals { timed: (cycles > 0).into(), cycles, ..AccessTotals::default() };
        self.queue(
            sample,
            &found,
            1,
            Pending { access, address, key: Key::default(), totals, period },
        );
        Some(())
    }

    fn queue(&mut self, sample: &Sample, found: &Found, bytes: u8, mut pending: Pending) {
        const PRIVATE: u64 = 0xffff_ffff << 32;
        pending.key = found
            .shared
            .unwrap_or((PRIVATE | u64::from(sample.record.header.image.0), pending.address));
        let time_ns = sample.record.header.time_ns;
        let distance = self.distances.of(sample.thread, found.object, pending.address, time_ns);
        let (spaced, distance) = (distance.is_some().into(), distance.unwrap_or(0));
        pending.totals = AccessTotals { samples: 1, spaced, distance, ..pending.totals };
        self.sharing.add(pending.key, pending.address, bytes, &pending.access);
        self.pending.entry(sample.record.header.pid).or_default().push(pending);
    }

    /// Counts only the first fault in each piece, since later ones may be the kernel's own balancing.
    fn touch(&mut self, sample: &Sample, address: u64, locations: &mut Locations) {
        let found = self.objects.find(sample, address, locations);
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
                let (totals, periods) =
                    self.accesses.entry(Access { node, ..each.access }).or_default();
                *periods += u128::from(each.period.max(1));
                totals.add(&each.totals);
            }
        }
    }
}

impl Collector for MemoryCollector {
    fn prepare(&mut self, resolver: &mut Resolver) {
        self.objects.heaps.refresh(resolver);
    }

    fn sample(&mut self, sample: &Sample, locations: &mut Locations) {
        if matches!(
            sample.record.body,
            Body::Wait(_) | Body::Events(_) | Body::FileName(_) | Body::Exit(_)
        ) {
            return;
        }
        self.objects.enter(sample);
        let accessed = match sample.record.body {
            Body::Tick(_) => {
                let stall = sample.stall;
                self.clock = (self.clock.0 + u64::from(stall.is_some()), self.clock.1 + 1);
                match self.source {
                    AccessSource::Timer => {
                        stall.and_then(|stall| self.stalled(sample, stall, locations))
                    }
                    AccessSource::Hardware => Some(()),
                }
            }
            Body::Access(access) => {
                if self.source == AccessSource::Timer {
                    self.leave_to_hardware();
                }
                self.measured(sample, access, locations)
            }
            Body::Fault(Fault { address }) => return self.touch(sample, address, locations),
            _ => return allocation::apply(sample, &mut self.objects),
        };
        self.without_address += u64::from(accessed.is_none());
        let node = self.cpu(sample).node;
        let (last, moves) = self.moves.entry(sample.thread).or_insert((node, 0));
        *moves += u64::from(std::mem::replace(last, node) != node);
    }

    fn poll(&mut self, resolver: &mut Resolver) -> Result<()> {
        self.locate();
        self.objects.read_heaps(resolver, false);
        Ok(())
    }

    fn is_hurried(&mut self) -> bool {
        self.objects.heaps.is_hurried()
    }

    fn costs(&self) -> Vec<Cost> {
        self.objects.heaps.costs()
    }

    fn stop(&mut self) {
        if self.expects_hardware && self.source == AccessSource::Timer && self.clock.0 >= PATIENCE {
            self.diagnostics.note(
                "PEBS or IBS opened but took no sample, so memory was sampled by the timer".into(),
            );
        }
    }

    fn harvest(&mut self, resolver: &mut Resolver) -> Result<()> {
        self.locate();
        self.objects.read_heaps(resolver, true);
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
            time_at_accesses: (self.source == AccessSource::Hardware).then_some(self.clock),
            peak_rss_bytes: Vec::new(),
            rss_growth_bytes: Vec::new(),
            last_cache: self.last_cache,
            nodes: self.topology.memory_nodes.clone(),
            without_address: self.without_address,
            objects,
            accesses: sorted(self.weighted().map(|(key, totals)| {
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
        for (access, (totals, _)) in &self.accesses {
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
        rekey(&mut self.accesses, access, |(sum, periods), (more, more_periods)| {
            *periods += more_periods;
            sum.add(&more);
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
