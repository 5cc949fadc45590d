//! The perf events that take samples. Each runs an eBPF program that writes to the ring `SAMPLES`, or else writes
//! to a perf ring itself.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sonde_common::sample::EventKind;
use sonde_common::task::Pid;

use super::instrumenter::Instrumenter;
use super::live_target::LiveTarget;
use crate::collect::diagnostics::Diagnostics;
use crate::collect::settings::Sampling;
use crate::collect::sources::Source;
use crate::collect::sources::ebpf::Ebpf;
use crate::collect::sources::rings::Purpose;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::perf::{Attributes, Subject, records};
use crate::profile::OverheadSource;

pub struct Samplers {
    pub sampling: Sampling,
    source: Source,
    diagnostics: Arc<Diagnostics>,
    /// Each part of the target gets all these groups of events.
    groups: Vec<(Vec<Attributes>, Purpose)>,
    clocks: Vec<Sampler>,
    open: Vec<Sampler>,
}

fn open(
    ebpf: &Ebpf,
    group: &[Attributes],
    purpose: Purpose,
    subject: Subject,
) -> Result<Vec<Sampler>> {
    let program = ebpf.programs.perf_program(match purpose {
        Purpose::Clock => "clock_sample",
        Purpose::Touches => "fault_sample",
        Purpose::Accesses => "access_sample",
        Purpose::Events(EventKind::MINOR_FAULT) => "minor_fault_event",
        Purpose::Events(EventKind::MAJOR_FAULT) => "major_fault_event",
        Purpose::Events(_) => "fault_event",
    })?;
    Sampler::open(group, subject, program.as_fd()).context("cannot sample the target")
}

impl Samplers {
    pub fn new(sampling: Sampling, live: &LiveTarget) -> Self {
        let (groups, clocks, open) = Default::default();
        let (source, diagnostics) = (live.source.clone(), live.diagnostics.clone());
        Self { sampling, source, diagnostics, groups, clocks, open }
    }

    /// The last event of the group is sampled.
    pub fn add(&mut self, group: Vec<Attributes>, purpose: Purpose) {
        self.groups.push((group, purpose));
    }

    /// Fails if the kernel refuses the group.
    pub fn check(&self, group: &[Attributes], purpose: Purpose, subject: Subject) -> Result<()> {
        match &self.source {
            Source::Ebpf(ebpf) => open(ebpf, group, purpose, subject).map(drop),
            Source::Rings(_) => Ok(records::try_group(group)?),
        }
    }

    /// All measurements that want clock samples share one clock.
    ///
    /// With eBPF each CPU has a clock, whose program skips all threads but the target's. A thread's own clock
    /// would never tick in a short thread, and would be stopped and set at each context switch.
    pub fn add_clock(&mut self) -> Result<()> {
        let clock = vec![sampler::clock(self.sampling.period_ns)];
        match &self.source {
            Source::Ebpf(ebpf) if self.clocks.is_empty() => {
                self.clocks = open(ebpf, &clock, Purpose::Clock, Subject::Everyone)?;
            }
            // It comes first, since its records tell of the threads.
            Source::Rings(_) if self.groups.first().is_none_or(|own| own.1 != Purpose::Clock) => {
                self.groups.insert(0, (clock, Purpose::Clock));
            }
            _ => {}
        }
        Ok(())
    }

    /// Samples this thread while it watches the clock, and sees for how long it was interrupted.
    fn interruption_ns(&self) -> Result<u64> {
        const PERIOD: Duration = Duration::from_micros(250);
        let clock = [sampler::clock(PERIOD.as_nanos() as u64)];
        let _samplers = match &self.source {
            Source::Ebpf(ebpf) => open(ebpf, &clock, Purpose::Clock, Subject::Thread(Pid(0)))?,
            Source::Rings(rings) => {
                rings.watch(Pid(0), &[(clock.into(), Purpose::Clock)]).map(|()| Vec::new())?
            }
        };
        let mut gaps = [(); 21].map(|()| {
            let (start, mut longest) = (Instant::now(), Duration::ZERO);
            let mut last = start;
            while last - start < PERIOD {
                let now = Instant::now();
                (longest, last) = (longest.max(now - last), now);
            }
            longest
        });
        if let Source::Rings(rings) = &self.source {
            rings.stop();
        }
        gaps.sort_unstable();
        Ok(gaps[gaps.len() / 2].as_nanos() as u64)
    }
}

impl Instrumenter for Samplers {
    fn watch(&mut self, subject: Subject) -> Result<()> {
        match (&self.source, subject) {
            (Source::Ebpf(ebpf), _) => {
                for (group, purpose) in &self.groups {
                    self.open.extend(open(ebpf, group, *purpose, subject)?);
                }
            }
            // A rank that is refused would end its job, so it runs without its samples.
            (Source::Rings(rings), Subject::Thread(thread)) => {
                self.diagnostics.tolerate(rings.watch(thread, &self.groups));
            }
            (Source::Rings(_), _) => anyhow::bail!("-a and --cgroup need eBPF"),
        }
        Ok(())
    }

    fn cpus_added(&mut self) -> Result<()> {
        if std::mem::take(&mut self.clocks).is_empty() { Ok(()) } else { self.add_clock() }
    }

    fn stop(&mut self, _: &LiveTarget) {
        self.clocks.clear();
        self.open.clear();
    }

    fn measure(&mut self, _: &LiveTarget, source: &OverheadSource) -> Option<Result<u64>> {
        (*source == OverheadSource::Samples).then(|| self.interruption_ns())
    }
}
