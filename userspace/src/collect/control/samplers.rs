//! The perf events that take samples. Each runs an eBPF program, which writes to the ring `SAMPLES`.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sonde_common::task::Pid;

use super::instrumenter::Instrumenter;
use super::live_target::LiveTarget;
use crate::collect::settings::Sampling;
use crate::collect::sources::ebpf::Ebpf;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::perf::{Attributes, Subject};
use crate::profile::OverheadSource;

pub struct Samplers {
    pub sampling: Sampling,
    ebpf: Arc<Ebpf>,
    /// Each part of the target gets all these groups of events, each with its program.
    groups: Vec<(Vec<Attributes>, OwnedFd)>,
    clocks: Vec<Sampler>,
    open: Vec<Sampler>,
}

impl Samplers {
    pub fn new(sampling: Sampling, ebpf: &Arc<Ebpf>) -> Self {
        Self {
            sampling,
            ebpf: ebpf.clone(),
            groups: Vec::new(),
            clocks: Vec::new(),
            open: Vec::new(),
        }
    }

    /// The last event of the group runs the program.
    pub fn add(&mut self, group: Vec<Attributes>, program: &'static str) -> Result<()> {
        self.groups.push((group, self.ebpf.programs.perf_program(program)?));
        Ok(())
    }

    /// All measurements that want clock samples share one clock.
    pub fn add_clock(&mut self) -> Result<()> {
        if self.clocks.is_empty() { self.open_clocks() } else { Ok(()) }
    }

    /// Each CPU has a clock, whose program skips all threads but the target's. A thread's own clock
    /// would never tick in a short thread, and would be stopped and set at each context switch.
    fn open_clocks(&mut self) -> Result<()> {
        let program = self.ebpf.programs.perf_program("clock_sample")?;
        let clock = [sampler::clock(self.sampling.period_ns)];
        self.clocks.clear();
        self.clocks = Sampler::open(&clock, Subject::Everyone, program.as_fd())
            .context("cannot sample the target")?;
        Ok(())
    }

    /// Samples this thread while it watches the clock, and sees for how long it was interrupted.
    fn interruption_ns(&self) -> Result<u64> {
        const PERIOD: Duration = Duration::from_micros(250);
        let clock = [sampler::clock(PERIOD.as_nanos() as u64)];
        let program = self.ebpf.programs.perf_program("clock_sample")?;
        let _samplers = Sampler::open(&clock, Subject::Thread(Pid(0)), program.as_fd())?;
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

impl Instrumenter for Samplers {
    fn watch(&mut self, subject: Subject) -> Result<()> {
        for (group, program) in &self.groups {
            let samplers = Sampler::open(group, subject, program.as_fd());
            self.open.extend(samplers.context("cannot sample the target")?);
        }
        Ok(())
    }

    fn cpus_added(&mut self) -> Result<()> {
        if self.clocks.is_empty() { Ok(()) } else { self.open_clocks() }
    }

    fn stop(&mut self, _: &LiveTarget) {
        self.clocks.clear();
        self.open.clear();
    }

    fn measure(&mut self, _: &LiveTarget, source: &OverheadSource) -> Option<Result<u64>> {
        (*source == OverheadSource::Samples).then(|| self.interruption_ns())
    }
}
