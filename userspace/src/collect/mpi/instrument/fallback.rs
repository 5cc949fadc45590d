//! The processes that the agent cannot enter. They get entry probes, which give counts and bytes, and
//! samplers, from which the collector [estimates](crate::collect::mpi::estimates) the time at each site.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::task::Pid;

use super::agents::Refusal;
use super::bursts::{self, Bursts};
use super::probes::Costs;
use super::unwind_rules::UnwindRules;
use crate::collect::control::LiveTarget;
use crate::collect::mpi::notice::{EntryProbes, Notice, Notifier};
use crate::kernel::memory::Memory;
use crate::kernel::perf::Subject;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::proc;
use crate::kernel::uprobes::Link;
use sonde_common::mpi::layout::Layout;

/// A process's entry probes may take this share of its time.
const BUDGET: f64 = 0.05;

/// A process waits this long for its probes. Where held threads share a CPU, each probe waits for
/// their turns on it, so the rest go in as the process starts MPI.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Fallback {
    period_ns: u64,
    collector: Notifier,
    /// The samplers' program is loaded when the first process needs it.
    program: Option<OwnedFd>,
    samplers: HashMap<Pid, Vec<Sampler>>,
    /// A process has one of these for each of its libraries, until the probes are out.
    bursts: Vec<(Pid, Bursts)>,
    /// The processes that are held together wait until then, unless some probes go in before.
    deadline: Option<Instant>,
}

impl Fallback {
    pub fn new(period_ns: u64, collector: &Notifier) -> Self {
        let (program, samplers, bursts, deadline) = Default::default();
        Self { period_ns, collector: collector.clone(), program, samplers, bursts, deadline }
    }

    /// Puts a library's `steady` and `frequent` probes into a process, which mostly waits for that.
    pub fn add(
        &mut self,
        live: &mut LiveTarget,
        rules: &mut UnwindRules,
        refusal: &Refusal,
        ([steady, frequent], layout, costs): ([Arc<Link>; 2], Layout, Costs),
    ) -> Result<()> {
        let &Refusal { pid, is_early, ref library, .. } = refusal;
        let binaries = live.processes().alive(pid).map(|process| process.binaries());
        let copy = binaries.into_iter().flatten().find(|(module, _)| module.id == library.id);
        let has_started =
            move |bias| Memory::open(pid).ok().is_none_or(|memory| layout.has_world(&memory, bias));
        let (bias, was_let_go) = (copy.map(|(_, bias)| bias), Arc::new(AtomicBool::new(false)));
        let has_gone_on = was_let_go.clone();
        let bursts = Bursts::start(bursts::Request {
            pid,
            steady,
            frequent,
            processes: live.ebpf()?.programs.map("PROCESSES")?,
            hit_ns: costs.entry_ns,
            stepping_ns: costs.stepping_ns,
            budget: BUDGET,
            is_early: Box::new(move || {
                is_early && !(has_gone_on.load(Ordering::SeqCst) && bias.is_none_or(has_started))
            }),
        })?;
        // Attaching waits for every thread that is in one of those probes, and they may wait for this one.
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
        loop {
            match bursts.outcome(Duration::from_millis(1)) {
                Some(outcome) => {
                    self.deadline = None;
                    break outcome?;
                }
                None if Instant::now() > deadline => {
                    break was_let_go.store(true, Ordering::SeqCst);
                }
                None => rules.answer_programs(live)?,
            }
        }
        self.sample(live, refusal, bursts)
    }

    /// Notes the probes that have failed to go in since the last call, and renews the patience.
    pub fn attend(&mut self, live: &LiveTarget) {
        self.deadline = None;
        for &(pid, ref bursts) in &self.bursts {
            if let Some(error) = bursts.failure().filter(|_| !proc::is_exiting(pid)) {
                let name = proc::name(pid).unwrap_or_default();
                live.diagnostics
                    .note(format!("the MPI calls of {name} are not counted: {error:#}"));
            }
        }
    }

    fn sample(&mut self, live: &LiveTarget, refusal: &Refusal, bursts: Bursts) -> Result<()> {
        let program = match &self.program {
            Some(program) => program,
            None => {
                let program = live.ebpf()?.programs.perf_program("mpi_sample")?;
                self.collector
                    .send(Notice::Samples(Box::new(live.ebpf()?.programs.ring("MPI_SAMPLES")?)));
                self.program.insert(program)
            }
        };
        let &Refusal { pid, ref reason, .. } = refusal;
        let name = proc::name(pid).unwrap_or_default();
        let note = format!(
            "{name} has entry probes in place of the agent, so its MPI times are estimates: {reason}"
        );
        let missed = bursts.missed.clone();
        self.collector.send(Notice::EntryProbes(EntryProbes { pid, note, missed }));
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
