//! Drains the samples, unwinds each, and hands it to the `cpu` and `memory` collectors.

mod sources;
mod stacks;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::counters::MAX_EVENTS;
use sonde_common::sample::{Mmap, Payload, ThreadState};
use sonde_common::task::Pid;

use self::sources::Sources;
use self::stacks::Stacks;
use super::folding::{Folding, rekey};
use super::memory::probes::Probes;
use super::memory::{Memory, Seen};
use super::overhead::{Stubs, cost_ns};
use super::records::{Body, Record, RecordSource};
use super::settings::Family;
use super::unwind::Unwinder;
use super::{Collector, Recording};
use crate::arch::Registers;
use crate::arch::stubs;
use crate::kernel::perf::Subject;
use crate::kernel::programs::Ring;
use crate::kernel::uprobes::Link;
use crate::profile::code::Location;
use crate::profile::{Id, Overhead, Profile, cpu};
use crate::target::modules::Module;

const NO_PROCESS: &str = "samples of processes that had gone before they were known";
const TOO_MANY_STACKS: &str =
    "samples that lost their callers: too many stacks (raise --max-stacks)";

pub struct Samples {
    sources: Sources,
    probes: Probes,
    ring: Ring,
    readers: Readers,
    /// How long the collector spent on them.
    busy: Duration,
}

struct Readers {
    unwinder: Unwinder,
    stacks: Stacks,
    cpu: Option<HashMap<cpu::Sample, u64>>,
    memory: Option<Memory>,
    counts: Option<HashMap<Id<Location>, [u64; MAX_EVENTS]>>,
    /// First touches, mappings and allocations.
    events: u64,
}

impl Samples {
    pub(super) fn new(recording: &mut Recording) -> Result<Self> {
        let sources = Sources::new(recording)?;
        let readers = Readers {
            unwinder: Unwinder::default(),
            stacks: Stacks::new(recording.settings.max_stacks),
            cpu: recording.settings.collect.contains(&Family::Cpu).then(HashMap::new),
            memory: sources.memory.map(Memory::new).transpose()?,
            counts: recording.settings.collect.contains(&Family::Counters).then(HashMap::new),
            events: 0,
        };
        let ring = recording.programs.ring("SAMPLES")?;
        Ok(Self { sources, probes: Probes::default(), ring, readers, busy: Duration::ZERO })
    }

    /// Up to a sample that came after it began, so that a busy target cannot keep it here.
    fn drain(&mut self, recording: &mut Recording) {
        let (start, start_ns) = (Instant::now(), recording.refresh());
        self.ring.drain(&mut |record| {
            if record.header.time_ns > recording.caught_up_ns {
                recording.refresh();
            }
            if let Err(cause) = self.readers.read(record, recording) {
                recording.lose(cause);
            }
            if record.header.time_ns > start_ns {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        self.readers.memory.iter_mut().for_each(Memory::locate);
        self.busy += start.elapsed();
    }
}

impl Readers {
    /// Fails with the cause of a loss.
    fn read(&mut self, record: &Record, recording: &mut Recording) -> Result<(), &'static str> {
        let sample = &record.header;
        let Recording { spaces, places, .. } = recording;
        if spaces.is_own(sample.pid) {
            return Ok(());
        }
        match record.body {
            Body::Tick(_) | Body::Access(_) => recording.samples += 1,
            _ => self.events += 1,
        }
        let thread = spaces
            .thread(sample.pid, sample.thread, &sample.thread_name, sample.time_ns)
            .ok_or(NO_PROCESS)?;
        let life = spaces.life(sample.pid, sample.time_ns).ok_or(NO_PROCESS)?;
        let is_clock = matches!(record.body, Body::Tick(_));
        let needs_stack = record.stack.as_ref().is_some_and(|stack| !stack.bytes.is_empty())
            && (!is_clock || self.cpu.is_some());
        let mut walk = if needs_stack {
            self.unwinder.unwind(record, life, places)
        } else {
            Default::default()
        };
        if walk.locations.is_empty() && walk.truncated {
            walk.locations.push(places.id(None));
        }
        let folded = self.stacks.fold(&walk.locations);
        let (Ok(stack) | Err(stack)) = folded;
        if let Some(cpu) = self.cpu.as_mut().filter(|_| is_clock) {
            let (in_kernel, truncated) =
                (sample.state == ThreadState::KERNEL, walk.truncated || folded.is_err());
            *cpu.entry(cpu::Sample { thread, stack, in_kernel, truncated }).or_default() += 1;
        }
        if let (Some(counts), Body::Tick(tick), Some(stack)) =
            (&mut self.counts, record.body, &record.stack)
        {
            let ip = Registers::of_sample(&stack.context.registers).get(Registers::IP).unwrap_or(0);
            let sums =
                counts.entry(places.id(life.place(ip, sample.time_ns).as_ref())).or_default();
            sums.iter_mut()
                .zip(tick.counts)
                .for_each(|(sum, count)| *sum = sum.saturating_add(count));
        }
        if let Some(memory) = &mut self.memory {
            memory.add(
                &Seen {
                    record,
                    life,
                    thread,
                    frames: &walk.places,
                    stack,
                    now_ns: recording.caught_up_ns,
                },
                places,
            );
        }
        folded.map(drop).map_err(|_| TOO_MANY_STACKS)
    }
}

impl Collector for Samples {
    fn watch(&mut self, subject: Subject) -> Result<()> {
        self.sources.watch(subject)
    }

    fn mapped(
        &mut self,
        recording: &mut Recording,
        _: Option<Pid>,
        module: &Arc<Module>,
    ) -> Result<()> {
        self.readers.memory.iter().try_for_each(|_| self.probes.mapped(recording, module))
    }

    fn is_urgent(&self, context: &mut Context) -> bool {
        self.ring.is_filling(context)
    }

    fn poll(&mut self, recording: &mut Recording) -> Result<()> {
        self.drain(recording);
        Ok(())
    }

    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        self.drain(recording);
        profile.stacks = self.readers.stacks.list();
        if let Some(cpu) = &self.readers.cpu {
            let mut samples: Vec<_> = cpu.iter().map(|(&sample, &count)| (sample, count)).collect();
            samples.sort_unstable();
            profile.cpu = cpu::Cpu { period_ns: self.sources.period_ns, samples };
        }
        let events = profile.counters.events.len();
        let counts = self
            .readers
            .counts
            .iter()
            .flatten()
            .map(|(&location, counts)| (location, counts[..events].to_vec()));
        profile.counters.by_location = counts.collect();
        profile.counters.by_location.sort_unstable();
        if let Some(memory) = &mut self.readers.memory {
            profile.memory = memory.harvest(&recording.spaces);
        }
        Ok(())
    }

    fn fold(&mut self, folding: &Folding) {
        let moved =
            |sample: cpu::Sample| cpu::Sample { thread: folding.thread(sample.thread), ..sample };
        self.readers.cpu.iter_mut().for_each(|cpu| rekey(cpu, moved, |sum, count| *sum += count));
        self.readers.memory.iter_mut().for_each(|memory| memory.fold(folding));
    }

    fn finish(
        &mut self,
        recording: &mut Recording,
        links: &mut Vec<Link>,
    ) -> Result<Vec<Overhead>> {
        /// Fewer cost the target less than measuring them would cost the user.
        const WORTH_MEASURING: u64 = 5000;
        self.sources.close();
        links.extend(self.probes.take_links());
        let (samples, events) = (recording.samples, self.readers.events);
        let mut costs = Vec::new();
        if samples > 0 {
            costs.push((
                crate::profile::OverheadSource::Samples,
                samples,
                self.sources.interruption_ns()?,
            ));
        }
        if events >= WORTH_MEASURING {
            let probe = [(stubs::emulated_event as stubs::Stub, Mmap::KIND.0.into())];
            links.push(Stubs::locate()?.probe(&recording.uprobes, "mapping_changed", &probe)?);
            costs.push((
                crate::profile::OverheadSource::MemoryEvents,
                events,
                cost_ns(stubs::emulated_event),
            ));
        }
        let each_ns = (self.busy.as_nanos() as u64).checked_div(samples + events);
        costs.extend(each_ns.map(|each_ns| {
            (crate::profile::OverheadSource::ReadingSamples, samples + events, each_ns)
        }));
        Ok(crate::collect::overhead::rows(costs))
    }
}
