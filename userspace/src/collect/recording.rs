//! One recording, from its request to its last profile.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use sonde_common::task::Pid;

use super::aggregate::kernel_frames::KernelFrames;
use super::aggregate::large_frames::LargeFrames;
use super::aggregate::{Aggregator, AggregatorThread, Collector, Draft, Resolver, SampleReader};
use super::control::{Controller, Instrumenter, LiveTarget, Samplers};
use super::counters::events::OpenEvents;
use super::diagnostics::Diagnostics;
use super::python::PythonInstrumenter;
use super::request::{Client, Launcher, Progress, Request};
use super::settings::{MpiMethod, Settings};
use super::sources::ebpf::Ebpf;
use super::{calls, counters, cpu, memory, mpi, waits};
use crate::kernel::system::{has_descriptors, host_name, kernel_release, now_ns, online_cpus};
use crate::profile::counters::Pricing;
use crate::profile::{Id, Run};
use crate::target::modules::Modules;
use crate::target::running::Target;
use crate::target::tracker::Tracker;

/// The maps, the programs and the events of a small machine take this many. Each binary takes another.
const FEWEST_DESCRIPTORS: usize = 110;

/// It must stay on the thread that has started it, which is the control thread.
pub struct Recording {
    controller: Controller,
    aggregator: AggregatorThread,
    diagnostics: Arc<Diagnostics>,
    heading: Heading,
}

/// What every profile of a recording says about the run.
#[derive(Clone)]
struct Heading {
    run: Run,
    pricing: Pricing,
    start_ns: u64,
}

impl Recording {
    /// Returns once everything is in place for the target to start, and is counting.
    pub fn start(request: Request, client: &Client) -> Result<Self> {
        let Request { settings: options, target, command, predicted, pricing, job, .. } = request;
        let settings = Settings::new(&options)?;
        ensure!(
            has_descriptors(FEWEST_DESCRIPTORS),
            "sonde needs {FEWEST_DESCRIPTORS} free file descriptors, and may not raise its limit; raise ulimit -Hn"
        );

        // The programs are loaded, and the table of processes is still empty.
        let events = settings.counters.as_deref().map(OpenEvents::new).transpose()?;
        let ebpf = Ebpf::load(&settings, events.as_ref().map(|open| open.layout))?;
        let diagnostics = Arc::new(Diagnostics::new(ebpf.programs.map("LOSSES")?));
        let (mut modules, own) =
            (Modules::new(client.file_access(&target, &options.debug_dir)), ebpf.clone());
        modules.overlays = Some(Box::new(move |file| own.real_inode(file)));
        let tracker = Tracker::new(modules, client.pid);
        let mut live = LiveTarget::new(tracker, &ebpf, &diagnostics, target == Target::System)?;
        live.may_skip_holds = settings.mpi.is_none_or(|mpi| mpi.method == MpiMethod::Agent);

        // Each measurement adds a collector, and an instrumenter if it puts anything in the target.
        let mut instrumenters: Vec<Box<dyn Instrumenter>> =
            vec![Box::new(PythonInstrumenter::new(&live)?)];
        let mut collectors: Vec<Box<dyn Collector>> = Vec::new();
        let permission = client.agent_permission(&target);
        if let Some(wanted) = &settings.calls {
            let (instrumenter, collector) = calls::start(wanted, permission, &live)?;
            instrumenters.push(instrumenter);
            collectors.push(collector);
        }
        if let Some(wanted) = settings.mpi {
            let (instrumenter, collector) =
                mpi::start(wanted, settings.sampling, permission, &live)?;
            instrumenters.push(instrumenter);
            collectors.push(collector);
        }
        let mut samplers = Samplers::new(settings.sampling, &ebpf);
        if let Some((wanted, open)) = settings.counters.as_ref().zip(events) {
            collectors.push(counters::start(wanted, open, &ebpf, &mut samplers, &diagnostics)?);
        }
        if settings.samples_cpu {
            collectors.push(cpu::start(settings.sampling));
        }
        let mut adopter = None;
        if settings.times_waits {
            let adopts = target != Target::Command;
            let own;
            (own, adopter) = waits::start(&ebpf, adopts, settings.max_files, &diagnostics)?;
            collectors.extend(own);
        }
        if let Some(wanted) = settings.memory {
            let (more, own) = memory::start(wanted, permission, &mut samplers, &live)?;
            instrumenters.extend(more);
            collectors.extend(own);
        }
        if settings.samples_cpu || settings.counters.is_some() {
            samplers.add_clock()?;
        }
        instrumenters.push(Box::new(samplers));

        // The control thread attaches to the target, and tells the aggregator of its processes.
        let is_open_ended = matches!(target, Target::Cgroup(_) | Target::System);
        let (mut controller, feed) =
            Controller::attach(live, instrumenters, target, client, &settings)?;
        let samples = sample_reader(&ebpf, client, &diagnostics)?;
        let mut resolver = Resolver::new(feed, settings.sampling.max_stacks);
        resolver.locations.python.read_from(ebpf.programs.ring("PYTHON_LINES")?);
        let max_ended = settings.max_ended.unwrap_or(if is_open_ended { 1000 } else { 1 << 16 });
        let aggregator =
            Aggregator::new(resolver, samples, collectors, max_ended, &diagnostics).spawn()?;
        controller.start(&predicted, aggregator.id)?;

        let run = Run {
            host: host_name(),
            kernel: kernel_release(),
            cpus: online_cpus()?.len() as u32,
            command,
            started_s: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            nonce: fastrand::u64(..),
            job,
            ..Run::default()
        };
        let heading = Heading { run, pricing, start_ns: now_ns() };
        controller.begin_counting()?;
        if let Some(adopter) = adopter {
            adopter.adopt_threads(&ebpf)?;
        }
        Ok(Self { controller, aggregator, diagnostics, heading })
    }

    /// Sees to the target until it has ended, which only a list of processes can. The future may be
    /// dropped at any time, but nothing is seen to until the next one is polled.
    pub async fn run(&mut self) -> Result<()> {
        self.controller.run().await
    }

    /// Takes on the command that another rank of the host is about to start.
    pub async fn follow(&mut self, launcher: &Launcher) -> Result<()> {
        self.controller.follow(Pid(launcher.pid), &launcher.predicted).await?;
        self.heading.run.ranks.push(launcher.rank);
        Ok(())
    }

    pub fn note_failure(&mut self) {
        self.heading.run.failed = true;
    }

    pub fn progress(&self) -> Progress {
        let losses = self.diagnostics.losses();
        Progress {
            seconds: (now_ns() - self.heading.start_ns) / 1_000_000_000,
            processes: self.controller.processes_seen(),
            samples: self.diagnostics.samples(),
            lost: losses.iter().fold(0, |sum, loss| sum.saturating_add(loss.count)),
        }
    }

    /// Has the aggregator make a profile of the recording so far, and call `deliver` with it. That
    /// needs [`Self::run`] to go on.
    pub fn snapshot(&mut self, deliver: impl FnOnce(Draft) + Send + 'static) -> Result<()> {
        self.controller.drop_leavers();
        let heading = self.heading.clone();
        self.aggregator.snapshot(Box::new(move |mut draft| {
            heading.add_to(&mut draft);
            deliver(draft);
        }))
    }

    /// Ends the recording. `deliver` gets the last profile, and `release` is called as soon as no
    /// living process has a probe or a patch, so that the user need not wait for the rest.
    pub fn finish(self, deliver: impl FnOnce(Draft), release: impl FnOnce()) -> Result<()> {
        let Self { mut controller, aggregator, diagnostics, heading } = self;
        controller.stop()?;
        let (mut draft, aggregator) = aggregator.finish()?;
        heading.add_to(&mut draft);
        draft.profile.runs[Id::new(0)].overhead = controller.measure(aggregator.costs())?;
        draft.profile.notes = diagnostics.notes();
        deliver(draft);
        controller.detach(release);
        Ok(())
    }
}

fn sample_reader(
    ebpf: &Arc<Ebpf>,
    client: &Client,
    diagnostics: &Arc<Diagnostics>,
) -> Result<SampleReader> {
    let (ring, pages) = (ebpf.programs.ring("SAMPLES")?, ebpf.programs.map("STACK_PAGES")?);
    let own = ebpf.clone();
    let namer = Box::new(move |address| own.kernel_function(address).ok());
    let kernel_frames = KernelFrames::new(namer, client.may_see_kernel());
    Ok(SampleReader::new(Box::new(ring), LargeFrames::new(Some(pages)), kernel_frames, diagnostics))
}

impl Heading {
    fn add_to(self, draft: &mut Draft) {
        draft.profile.counters.pricing = self.pricing;
        draft.profile.runs.add(Run {
            duration_ns: draft.time_ns.saturating_sub(self.start_ns),
            partial: !draft.is_last,
            summed_processes: draft.summed_processes,
            ..self.run
        });
    }
}
