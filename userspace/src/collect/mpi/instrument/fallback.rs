//! The processes that the agent cannot enter. They get entry probes, which give counts and bytes, and
//! samplers, from which the collector [estimates](crate::collect::mpi::estimates) the time at each site.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::task::Pid;

use super::agents::Refusal;
use super::bursts::Bursts;
use crate::collect::control::LiveTarget;
use crate::collect::mpi::notice::{EntryProbes, Notice, Notifier};
use crate::kernel::perf::Subject;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::proc;

/// A process's entry probes may take this share of its time.
pub const BUDGET: f64 = 0.05;

pub struct Fallback {
    period_ns: u64,
    collector: Notifier,
    /// The samplers' program is loaded when the first process needs it.
    program: Option<OwnedFd>,
    samplers: HashMap<Pid, Vec<Sampler>>,
    /// A process has one of these for each of its libraries, until the probes are out.
    bursts: Vec<(Pid, Bursts)>,
}

impl Fallback {
    pub fn new(period_ns: u64, collector: &Notifier) -> Self {
        let (program, samplers, bursts) = Default::default();
        Self { period_ns, collector: collector.clone(), program, samplers, bursts }
    }

    /// Takes on a process whose probes are in.
    pub fn add(&mut self, live: &LiveTarget, refusal: &Refusal, bursts: Bursts) -> Result<()> {
        let program = match &self.program {
            Some(program) => program,
            None => {
                let program = live.ebpf.programs.perf_program("mpi_sample")?;
                self.collector
                    .send(Notice::Samples(Box::new(live.ebpf.programs.ring("MPI_SAMPLES")?)));
                self.program.insert(program)
            }
        };
        let &Refusal { pid, ref reason, is_early, .. } = refusal;
        let name = proc::name(pid).unwrap_or_default();
        let note = format!(
            "{name} has entry probes in place of the agent, so its MPI times are estimates: {reason}"
        );
        let missed = bursts.missed.clone();
        self.collector.send(Notice::EntryProbes(EntryProbes { pid, note, is_early, missed }));
        self.bursts.retain(|(_, bursts)| !bursts.has_ended());
        self.bursts.push((pid, bursts));
        let (samplers, clock) =
            (self.samplers.entry(pid).or_default(), [sampler::clock(self.period_ns)]);
        if samplers.is_empty() {
            for thread in proc::threads(pid) {
                samplers.extend(Sampler::open(&clock, Subject::Thread(thread), program.as_fd())?);
            }
        }
        Ok(())
    }

    /// Begins to take out the probes of the processes that `ends` names.
    pub fn end(&mut self, ends: impl Fn(Pid) -> bool) {
        self.samplers.retain(|&pid, _| !ends(pid));
        for (_, bursts) in self.bursts.iter_mut().filter(|&&mut (pid, _)| ends(pid)) {
            bursts.cancel();
        }
    }
}
