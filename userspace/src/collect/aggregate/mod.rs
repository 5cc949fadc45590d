//! The aggregation thread. It reads the samples, has the collectors sum what their sources have, and
//! makes the profiles. No process of the target waits for it, unless the ring of samples is full.

pub mod activity;
mod collector;
mod compaction;
mod feed;
pub mod kernel_frames;
pub mod large_frames;
pub mod locations;
mod openers;
pub mod python;
pub mod registry;
#[cfg(test)]
pub mod replay;
mod resolver;
mod samples;
mod stacks;
pub mod stalls;
mod tasks;
pub mod unwind;
mod weights;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Wake, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use sonde_common::task::Pid;

pub use self::collector::{Collector, Cost, Sample};
pub use self::compaction::{Compaction, Work, idlest, rekey, sorted};
pub use self::feed::{Feed, Feeder, feed};
use self::locations::Frame;
pub use self::resolver::Resolver;
pub use self::samples::SampleReader;
pub use self::tasks::TaskRows;
use super::POLL_EVERY;
use super::diagnostics::Diagnostics;
use crate::kernel::system::{has_descriptors, own_thread};
use crate::profile::{OverheadSource, Profile};

/// A thread's last turn on a CPU ends after its exit was reported, but within this time. A process
/// is remembered for as long after its end.
pub const LAST_TURN_NS: u64 = 1_000_000_000;

/// A job that starts makes thousands of mappings and first touches, and mostly waits. Those are read
/// this often, so that the work is done before the job needs every CPU.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

const HAS_FAILED: &str = "the collector's aggregation thread has failed";

/// A profile that lacks its run, and the names of its code.
pub struct Draft {
    pub profile: Profile,
    /// These are the frames that have got a location id since the last draft, in the order of the ids.
    pub new_frames: Vec<Frame>,
    /// The profile covers the recording up to this time.
    pub time_ns: u64,
    pub summed_processes: u64,
    pub is_last: bool,
}

pub struct Aggregator {
    resolver: Resolver,
    samples: SampleReader,
    collectors: Vec<Box<dyn Collector>>,
    max_ended: usize,
    diagnostics: Arc<Diagnostics>,
}

enum Command {
    /// A source is filling up.
    Poll,
    Snapshot(Box<dyn FnOnce(Draft) + Send>),
    Finish,
}

struct Commands(mpsc::Sender<Command>);

impl Wake for Commands {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(Command::Poll);
    }
}

/// The control thread's handle on a running [`Aggregator`].
pub struct AggregatorThread {
    pub id: Pid,
    commands: mpsc::Sender<Command>,
    thread: JoinHandle<(Draft, Aggregator)>,
}

impl AggregatorThread {
    pub fn snapshot(&self, deliver: Box<dyn FnOnce(Draft) + Send>) -> Result<()> {
        self.commands.send(Command::Snapshot(deliver)).ok().context(HAS_FAILED)
    }

    /// Waits for the last profile. The [`Feeder`] must have been closed, since nobody answers it now.
    pub fn finish(self) -> Result<(Draft, Aggregator)> {
        let _ = self.commands.send(Command::Finish);
        self.thread.join().ok().context(HAS_FAILED)
    }
}

impl Aggregator {
    pub fn new(
        resolver: Resolver,
        samples: SampleReader,
        collectors: Vec<Box<dyn Collector>>,
        max_ended: u32,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        let (max_ended, diagnostics) = (max_ended as usize, diagnostics.clone());
        Self { resolver, samples, collectors, max_ended, diagnostics }
    }

    pub fn spawn(mut self) -> Result<AggregatorThread> {
        let ((commands, queue), (started, id)) = (mpsc::channel(), mpsc::channel());
        let waker = Waker::from(Arc::new(Commands(commands.clone())));
        let thread = std::thread::Builder::new().spawn(move || {
            let _ = started.send(own_thread());
            self.run(&queue, &waker);
            (self.finish(), self)
        })?;
        Ok(AggregatorThread { id: id.recv()?, commands, thread })
    }

    fn run(&mut self, queue: &mpsc::Receiver<Command>, waker: &Waker) {
        let (mut context, mut pause) = (Context::from_waker(waker), SHORTEST_PAUSE);
        let mut next_poll = Instant::now() + pause;
        loop {
            let is_filling = self.samples.is_filling(&mut context)
                || self.collectors.iter().any(|each| each.is_filling(&mut context));
            let deadline = if is_filling { Instant::now() } else { next_poll };
            match queue.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Command::Poll) | Err(RecvTimeoutError::Timeout) => {
                    let (start, before) = (Instant::now(), self.samples.memory_events());
                    self.poll();
                    let is_starting =
                        self.samples.memory_events() - before > pause.as_millis() as u64 / 2;
                    let is_hurried = self.collectors.iter_mut().any(|each| each.is_hurried());
                    pause = if is_starting | is_hurried | self.samples.is_learning() {
                        SHORTEST_PAUSE
                    } else {
                        POLL_EVERY.min(2 * pause)
                    };
                    next_poll = start + pause;
                }
                Ok(Command::Snapshot(deliver)) => {
                    deliver(self.harvest());
                    self.compact();
                }
                Ok(Command::Finish) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn poll(&mut self) {
        self.resolver.catch_up();
        self.resolver.locations.python.receive();
        self.samples.drain(&mut self.resolver, &mut self.collectors);
        for collector in &mut self.collectors {
            self.diagnostics.tolerate(collector.poll(&mut self.resolver));
        }
    }

    fn harvest(&mut self) -> Draft {
        let time_ns = self.resolver.catch_up();
        if !has_descriptors(4) {
            self.diagnostics.note("sonde ran out of file descriptors, so some binaries were neither probed nor named (raise ulimit -Hn)".into());
        }
        self.samples.drain(&mut self.resolver, &mut self.collectors);
        for collector in &mut self.collectors {
            self.diagnostics.tolerate(collector.harvest(&mut self.resolver));
        }
        let mut profile =
            Profile { stacks: self.resolver.locations.stacks.list(), ..Profile::default() };
        let rows = self.resolver.tasks.publish(&mut profile);
        for collector in &self.collectors {
            collector.publish(&rows, &mut profile);
        }
        self.samples.forget_ended(&self.resolver.processes);
        self.resolver.forget_before(time_ns.saturating_sub(LAST_TURN_NS));
        if self.resolver.tasks.has_summed_rows()
            || profile.counters.rows.iter().any(|(owner, _)| owner.tid == Compaction::MANY)
        {
            self.diagnostics.note("the idlest of the processes and threads that ended are summed by name, under the id 0 (raise --max-ended)".into());
        }
        (profile.losses, profile.notes) = (self.diagnostics.losses(), self.diagnostics.notes());
        Draft {
            profile,
            new_frames: self.resolver.locations.take_new(),
            time_ns,
            summed_processes: self.resolver.tasks.summed_processes(),
            is_last: false,
        }
    }

    fn compact(&mut self) {
        let mut work = Work::default();
        for collector in &self.collectors {
            collector.report_work(&mut work);
        }
        if let Some(compaction) = Compaction::carry_out(&mut self.resolver, work, self.max_ended) {
            for collector in &mut self.collectors {
                collector.compact(&compaction);
            }
        }
    }

    fn finish(&mut self) -> Draft {
        self.resolver.catch_up();
        self.samples.note_lacking_frames();
        for collector in &mut self.collectors {
            collector.stop();
        }
        Draft { is_last: true, ..self.harvest() }
    }

    /// Lists what the recording has cost the target, as of the last harvest.
    pub fn costs(&self) -> Vec<Cost> {
        let mut costs: Vec<_> = self.collectors.iter().flat_map(|each| each.costs()).collect();
        // Two collectors may have seen the same switches.
        let switches = costs.extract_if(.., |cost| cost.source == OverheadSource::Switches);
        let switches = switches.max_by_key(|cost| cost.hits);
        // Where it is known how long sonde had the target's CPUs, its own work needs no estimate.
        let is_known = costs.iter().any(|cost| cost.source == OverheadSource::Displaced);
        let own = self.samples.costs().into_iter();
        costs.extend(own.filter(|cost| !is_known || cost.source != OverheadSource::ReadingSamples));
        costs.extend(switches);
        costs
    }
}

#[cfg(test)]
mod tests;
