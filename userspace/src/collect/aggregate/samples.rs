//! Reads the samples, unwinds each, and shows it to every collector.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use sonde_common::loss::Loss;
use sonde_common::sample::ThreadState;
use sonde_common::task::Pid;

use super::collector::{Collector, Cost, Sample};
use super::resolver::Resolver;
use super::stacks::Stacks;
use super::unwind::Unwinder;
use crate::collect::diagnostics::Diagnostics;
use crate::collect::settings::Sampling;
use crate::collect::sources::records::{Body, Record, RecordSource};
use crate::profile::stack::Stack;
use crate::profile::{List, OverheadSource};

/// Fewer memory events than this cost the target less than measuring one would cost the user.
const WORTH_MEASURING: u64 = 5000;

pub struct SampleReader {
    source: Box<dyn RecordSource>,
    unwinder: Unwinder,
    stacks: Stacks,
    diagnostics: Arc<Diagnostics>,
    /// These are the records of first touches, mappings and allocations.
    memory_events: u64,
    /// These are the records of waits, events and files.
    others: u64,
    /// Reading all records has taken this long.
    busy: Duration,
}

impl SampleReader {
    pub fn new(
        source: Box<dyn RecordSource>,
        sampling: Sampling,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        Self {
            source,
            unwinder: Unwinder::default(),
            stacks: Stacks::new(sampling.max_stacks),
            diagnostics: diagnostics.clone(),
            memory_events: 0,
            others: 0,
            busy: Duration::ZERO,
        }
    }

    pub(super) fn is_filling(&self, context: &mut Context) -> bool {
        self.source.is_filling(context)
    }

    /// Stops at the first record that is newer than the resolver's table was, so that a busy target
    /// cannot keep the thread here.
    pub(super) fn drain(&mut self, resolver: &mut Resolver, collectors: &mut [Box<dyn Collector>]) {
        let (start, start_ns, own) = (Instant::now(), resolver.known_ns(), Pid(std::process::id()));
        let (mut samples, mut waited) = (0, Duration::ZERO);
        self.source.drain(&mut |record| {
            let is_newer = record.header.time_ns > start_ns;
            if is_newer {
                let asked = Instant::now();
                resolver.catch_up_to(record.header.time_ns);
                waited = asked.elapsed();
            }
            // The collector samples itself to measure what a sample costs.
            if record.header.pid != own {
                match record.body {
                    Body::Tick(_) | Body::Access(_) => samples += 1,
                    Body::Wait(_) | Body::Events(_) | Body::FileName(_) => self.others += 1,
                    _ => self.memory_events += 1,
                }
                let tools = (&mut self.unwinder, &mut self.stacks);
                if let Err(loss) = show(record, tools, resolver, collectors) {
                    self.diagnostics.lose(loss, 1);
                }
            }
            if is_newer { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.diagnostics.count_samples(samples);
        self.busy += start.elapsed().saturating_sub(waited);
    }

    pub(super) fn memory_events(&self) -> u64 {
        self.memory_events
    }

    pub(super) fn stacks(&self) -> List<Stack> {
        self.stacks.list()
    }

    pub(super) fn costs(&self) -> [Cost; 3] {
        let (samples, events) = (self.diagnostics.samples(), self.memory_events);
        let costly_events = if events >= WORTH_MEASURING { events } else { 0 };
        let busy_ns = self.busy.as_nanos() as u64;
        [
            Cost::to_measure(OverheadSource::Samples, samples),
            Cost::to_measure(OverheadSource::MemoryEvents, costly_events),
            Cost::of_total(OverheadSource::ReadingSamples, samples + events + self.others, busy_ns),
        ]
    }
}

/// An error says what has been lost: the whole record, or only its callers.
fn show(
    record: &Record,
    (unwinder, stacks): (&mut Unwinder, &mut Stacks),
    resolver: &mut Resolver,
    collectors: &mut [Box<dyn Collector>],
) -> Result<(), Loss> {
    let (header, read_ns) = (&record.header, resolver.known_ns());
    let Resolver { processes, tasks, locations, .. } = resolver;
    let process = processes.at(header.pid, header.time_ns).ok_or(Loss::UnknownProcess)?;
    let process_id = tasks.process(process);
    let thread = tasks.thread(process_id, header.thread, &header.thread_name);
    let has_stack = record.stack.as_ref().is_some_and(|stack| !stack.bytes.is_empty());
    let mut walk =
        if has_stack { unwinder.unwind(record, process, locations) } else { Default::default() };
    if walk.locations.is_empty() && walk.is_truncated {
        walk.locations.push(locations.native(None));
    }
    if header.state == ThreadState::HELD {
        walk.locations.insert(0, locations.sonde());
    }
    let interned = stacks.intern(&walk.locations);
    let (Ok(stack) | Err(stack)) = interned;
    let (frames, is_truncated) = (&walk.frames[..], walk.is_truncated || interned.is_err());
    let sample =
        Sample { record, process, process_id, thread, frames, stack, is_truncated, read_ns };
    for collector in collectors {
        collector.sample(&sample, locations);
    }
    interned.map(drop).map_err(|_| Loss::Stacks)
}
