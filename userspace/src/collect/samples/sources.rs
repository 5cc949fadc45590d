//! The perf events that take samples.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sonde_common::task::Pid;

use crate::collect::Recording;
use crate::collect::memory::hardware;
use crate::collect::settings::{Family, MemorySource};
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::perf::{Attributes, Subject};
use crate::kernel::pmu;
use crate::profile::memory::AccessSource;

const OWN_THREAD: Subject = Subject::Thread(Pid(0));

pub struct Sources {
    /// Each group of events, with its program.
    groups: Vec<(Vec<Attributes>, OwnedFd)>,
    samplers: Vec<Sampler>,
    clock: OwnedFd,
    pub period_ns: u64,
    /// `None` if memory is not sampled.
    pub memory: Option<AccessSource>,
}

impl Sources {
    pub fn new(recording: &mut Recording) -> Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(recording.settings.frequency);
        let clock = recording.programs.perf_program("clock_sample")?;
        let (mut groups, mut memory) = (Vec::new(), None);
        if recording.settings.collect.contains(&Family::Memory) {
            groups = match recording.settings.memory_source {
                MemorySource::Timer => Vec::new(),
                MemorySource::Hardware => {
                    hardware(recording).context("cannot use --memory-source hardware")?
                }
                MemorySource::Auto => hardware(recording).unwrap_or_default(),
            };
            memory =
                Some(if groups.is_empty() { AccessSource::Timer } else { AccessSource::Hardware });
            groups
                .push((vec![sampler::faults()], recording.programs.perf_program("fault_sample")?));
        }
        let wants_clock = |family: &Family| matches!(family, Family::Cpu | Family::Counters);
        if recording.settings.collect.iter().any(wants_clock) || memory == Some(AccessSource::Timer)
        {
            groups.push((vec![sampler::clock(period_ns)], clock.try_clone()?));
        }
        Ok(Self { groups, samplers: Vec::new(), clock, period_ns, memory })
    }

    pub fn watch(&mut self, subject: Subject) -> Result<()> {
        for (group, program) in &self.groups {
            let samplers = Sampler::open(group, subject, program.as_fd());
            self.samplers.extend(samplers.context("cannot sample the target")?);
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.samplers.clear();
    }

    /// Samples this thread while it watches the clock, and sees how long it was away.
    pub fn interruption_ns(&self) -> Result<u64> {
        const PERIOD: Duration = Duration::from_micros(250);
        let _samplers = Sampler::open(
            &[sampler::clock(PERIOD.as_nanos() as u64)],
            OWN_THREAD,
            self.clock.as_fd(),
        )?;
        let mut gaps = [(); 21].map(|()| {
            let (start, mut longest) = (Instant::now(), Duration::ZERO);
            let mut last = start;
            while last - start < PERIOD {
                let now = Instant::now();
                (longest, last) = (longest.max(now - last), now);
            }
            longest
        });
        gaps.sort_unstable();
        Ok(gaps[gaps.len() / 2].as_nanos() as u64)
    }
}

/// A virtual machine may list these events and still refuse them, so they are tried.
fn hardware(recording: &mut Recording) -> Result<Vec<(Vec<Attributes>, OwnedFd)>> {
    let groups = hardware::groups(Path::new(pmu::DEVICES), recording.settings.frequency)?;
    let program = recording.programs.perf_program("access_sample")?;
    let subject = if recording.is_system_wide { Subject::Everyone } else { OWN_THREAD };
    let tried = |group: Vec<_>| {
        Sampler::open(&group, subject, program.as_fd()).context("the kernel refuses the events")?;
        Ok((group, program.try_clone()?))
    };
    groups.into_iter().map(tried).collect()
}
