//! Decides what counts the calls of each process: the agent, entry probes in its place, or all of the
//! kernel's probes where the user has asked for those.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hashbrown::HashMap;
use sonde_common::task::Pid;

use super::agents::{Agents, Arrival, Refusal};
use super::bindings::Bindings;
use super::bursts::{self, Bursts};
use super::fallback::{self, Fallback};
use super::library::Library;
use super::patched::patched_functions;
use super::probes::Probes;
use super::sources::Sources;
use super::steps::Questions;
use crate::collect::Recording;
use crate::kernel::system::now_ns;
use crate::kernel::uprobes::{Link, Point};
use crate::kernel::{memory, proc};
use crate::target::agent::attachment;
use crate::target::agent::permission::Permission;
use crate::target::agent::plan::{Plan, Wanted};
use crate::target::modules::{Module, ModuleId};

/// The share of a process's time that timing its polls with return probes may take.
const POLL_BUDGET: f64 = 0.01;

/// A process that is not held has mapped all its libraries after this long. A forked child that is
/// going to call exec has mostly done so.
const SETTLE_NS: u64 = 20_000_000;

/// The libraries that another needs are waited for this long.
const PATIENCE_NS: u64 = 2_000_000_000;

pub struct Counting {
    libraries: HashMap<ModuleId, Known>,
    /// The libraries that each process has.
    loaded: HashMap<Pid, Vec<ModuleId>>,
    pending: Vec<Pending>,
    pub agents: Agents,
    pub probes: Probes,
    pub fallback: Option<Fallback>,
    questions: Questions,
    /// Under `--probes kernel`: the return probes of each process's polls.
    poll_timers: Vec<(Pid, Bursts)>,
}

struct Known {
    module: Arc<Module>,
    way: Way,
    /// Entry probes for the processes that the agent cannot enter, once there is one.
    entries: Option<[Arc<Link>; 2]>,
}

enum Way {
    Agent(Arc<Plan>),
    /// The library cannot be patched, for this reason.
    Entries(String),
    /// With the return probes of its polls.
    Kernel(Option<Arc<Link>>),
}

/// A process whose library has yet to be dealt with.
struct Pending {
    pid: Pid,
    library: ModuleId,
    since_ns: u64,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It has just mapped the library.
    Mapped,
    /// It had the library before it was known.
    Adopted,
    Forked(Pid),
    /// Nothing is known of its libraries, so it may have any.
    Hidden,
}

impl Counting {
    pub fn new(recording: &mut Recording, permission: Permission) -> Result<Self> {
        let (libraries, loaded, pending, probes, fallback, poll_timers) = Default::default();
        let (agents, questions) = (Agents::new(permission), Questions::new(recording)?);
        Ok(Self { libraries, loaded, pending, agents, probes, fallback, questions, poll_timers })
    }

    pub fn is_library(&self, module: &Module) -> bool {
        self.libraries.contains_key(&module.id)
    }

    pub fn has_libraries(&self) -> bool {
        !self.libraries.is_empty()
    }

    pub fn add_library(
        &mut self,
        recording: &mut Recording,
        sources: &mut Sources,
        module: &Arc<Module>,
        library: &Library,
    ) -> Result<()> {
        let (elf, layout) = (module.elf().context("it cannot be read")?, library.layout());
        log::debug!("{}: {layout:x?}", module.path.display());
        let way = if recording.settings.uses_agent() {
            // A static program has no loader to be held in, so it is held at its first instruction.
            let start = elf
                .code_offset_of(elf.entry)
                .filter(|_| elf.is_executable && elf.interpreter.is_none());
            if let Some(file_offset) = start.filter(|_| !recording.is_system_wide) {
                self.probes.links.push(recording.attach_to_target(
                    "loader_reports",
                    elf,
                    &[Point { file_offset, cookie: 0 }],
                )?);
            }
            Plan::new(module, layout, library.counted()).map_or_else(
                |error| Way::Entries(error.to_string()),
                |plan| Way::Agent(Arc::new(plan)),
            )
        } else {
            let (functions, patched) = (library.counted(), patched_functions(recording, module));
            let free: Vec<_> = functions
                .iter()
                .filter(|function| !patched.contains(&function.code.start))
                .collect();
            let points = self.probes.prepare(recording, elf, layout, &free)?;
            sources.uses_maps = true;
            Way::Kernel(self.probes.attach_to_target(recording, elf, &points)?)
        };
        self.libraries.insert(module.id, Known { module: module.clone(), way, entries: None });
        Ok(())
    }

    pub fn loaded_by(&mut self, pid: Pid, library: ModuleId, origin: Origin) {
        let loaded = self.loaded.entry(pid).or_default();
        loaded.extend((!loaded.contains(&library)).then_some(library));
        if !self.pending.iter().any(|pending| (pending.pid, pending.library) == (pid, library)) {
            self.pending.push(Pending { pid, library, since_ns: now_ns(), origin });
        }
    }

    /// Whether the child has an MPI library.
    pub fn forked(&mut self, child: Pid, parent: Pid) -> bool {
        let libraries = self.loaded.get(&parent).cloned().unwrap_or_default();
        libraries
            .iter()
            .for_each(|&library| self.loaded_by(child, library, Origin::Forked(parent)));
        !libraries.is_empty()
    }

    /// The process runs a program that is closed to its user.
    pub fn hidden(&mut self, pid: Pid) {
        for library in self.libraries.keys().copied().collect::<Vec<_>>() {
            self.loaded_by(pid, library, Origin::Hidden);
        }
    }

    /// The process has called exec, ended, or left the target.
    pub fn leave(&mut self, pid: Pid, sources: &mut Sources) {
        if self.loaded.remove(&pid).is_none() {
            return;
        }
        self.pending.retain(|pending| pending.pid != pid);
        self.agents.leave(pid, sources);
        self.fallback.iter_mut().for_each(|fallback| fallback.end(pid));
        self.poll_timers
            .iter_mut()
            .filter(|(own, _)| *own == pid)
            .for_each(|(_, bursts)| bursts.cancel());
    }

    pub fn is_urgent(&self, context: &mut Context) -> bool {
        self.questions.are_waiting(context)
            || self.agents.have_news(context)
            || self.fallback.as_ref().is_some_and(|fallback| fallback.is_filling(context))
    }

    /// Starts counting in the processes that are ready for that, and answers those that wait.
    pub fn attend(
        &mut self,
        recording: &mut Recording,
        sources: &mut Sources,
        bindings: &Bindings,
    ) -> Result<()> {
        self.poll_timers.retain(|(_, bursts)| !bursts.has_ended());
        let (mut entered, mut refusals) = (Vec::new(), Vec::new());
        for pending in std::mem::take(&mut self.pending) {
            match self.start(recording, &pending, bindings) {
                Ok(true) => entered.push(pending.pid),
                Ok(false) => self.pending.push(pending),
                Err(error) => {
                    let (library, is_early) = (
                        self.libraries[&pending.library].module.clone(),
                        recording.holds(pending.pid),
                    );
                    refusals.push(Refusal::new(pending.pid, library, error.to_string(), is_early));
                }
            }
        }
        entered.into_iter().for_each(|pid| self.agents.wait(pid));
        refusals.extend(self.agents.attend(recording, sources, bindings));
        for refusal in refusals.into_iter().filter(|refusal| !proc::is_exiting(refusal.pid)) {
            if let Err(error) = self.fall_back(recording, sources, bindings, &refusal) {
                let (name, reason) = (proc::name(refusal.pid).unwrap_or_default(), &refusal.reason);
                recording.note(format!(
                    "the MPI calls of {name} are not counted: {reason}, and {error:#}"
                ));
            }
        }
        self.questions.answer(recording, bindings)
    }

    /// False if it is too early. An error is the reason why the agent cannot count there.
    fn start(
        &mut self,
        recording: &mut Recording,
        pending: &Pending,
        bindings: &Bindings,
    ) -> Result<bool> {
        let &Pending { pid, library, since_ns, origin } = pending;
        let age_ns = now_ns() - since_ns;
        let is_held = origin == Origin::Mapped && recording.holds(pid);
        let is_due = match origin {
            Origin::Mapped => is_held || !recording.can_hold() || age_ns > PATIENCE_NS,
            Origin::Adopted | Origin::Hidden => true,
            Origin::Forked(parent) => age_ns > SETTLE_NS && !memory::is_shared(pid, parent),
        };
        match &self.libraries[&library].way {
            _ if !is_due => Ok(false),
            Way::Kernel(_) if origin == Origin::Hidden => {
                // A process that has gone meanwhile needs no probes.
                let _ = self.probes.links.iter().try_for_each(|link| link.extend(&[pid]));
                Ok(true)
            }
            _ if origin == Origin::Hidden => anyhow::bail!("it is set-uid or unreadable"),
            Way::Agent(plan) => {
                let is_complete = origin != Origin::Mapped || age_ns > PATIENCE_NS;
                let arrival = Arrival { is_held, is_new: origin != Origin::Adopted, is_complete };
                self.agents.enter(recording, pid, plan, bindings, arrival)
            }
            Way::Entries(reason) => anyhow::bail!("{reason}"),
            Way::Kernel(polls) => {
                if let Some(frequent) = polls.clone() {
                    // Measuring what a return probe costs would keep the job waiting.
                    const RETURN_NS: u64 = 1000;
                    let (processes, steady) =
                        (recording.programs.map("PROCESSES")?, Arc::default());
                    let request = bursts::Request {
                        pid,
                        steady,
                        frequent,
                        processes,
                        hit_ns: RETURN_NS,
                        stepping_ns: 0,
                        budget: POLL_BUDGET,
                    };
                    self.poll_timers
                        .extend(Bursts::start(request).ok().map(|bursts| (pid, bursts)));
                }
                Ok(true)
            }
        }
    }

    fn fall_back(
        &mut self,
        recording: &mut Recording,
        sources: &mut Sources,
        bindings: &Bindings,
        refusal: &Refusal,
    ) -> Result<()> {
        let &Refusal { pid, library: ref module, .. } = refusal;
        let (elf, known) = module
            .elf()
            .zip(self.libraries.get_mut(&module.id))
            .context("its library cannot be read")?;
        if let (Way::Agent(plan), Some(life)) = (&known.way, recording.spaces.current(pid)) {
            let mut copies = life.binaries().into_iter().filter(|(own, _)| own.id == module.id);
            let is_patched =
                copies.any(|(_, bias)| !attachment::patched_functions(pid, plan, bias).is_empty());
            anyhow::ensure!(!is_patched, "a function that is patched must not be probed");
        }
        if known.entries.is_none() {
            let library =
                Library::recognise(elf, &module.path)?.context("its library has changed")?;
            let functions = library.counted();
            let points = self.probes.prepare(
                recording,
                elf,
                library.layout(),
                &functions.iter().collect::<Vec<&Wanted>>(),
            )?;
            known.entries = Some(points.entries_for_chosen(recording, elf)?);
            sources.uses_maps = true;
        }
        let [steady, frequent] = known.entries.clone().unwrap_or_default();
        let (costs, processes) =
            (self.probes.costs(recording)?, recording.programs.map("PROCESSES")?);
        let (hit_ns, stepping_ns, budget) = (costs.entry_ns, costs.stepping_ns, fallback::BUDGET);
        let bursts = Bursts::start(bursts::Request {
            pid,
            steady,
            frequent,
            processes,
            hit_ns,
            stepping_ns,
            budget,
        })?;
        // Attaching waits for every thread that is in one of those probes, and they may wait for this one.
        loop {
            match bursts.outcome(Duration::from_millis(1)) {
                Some(outcome) => break outcome?,
                None => self.questions.answer(recording, bindings)?,
            }
        }
        let fallback = match &mut self.fallback {
            Some(fallback) => fallback,
            None => self.fallback.insert(Fallback::new(recording)?),
        };
        fallback.add(refusal, bursts)
    }

    /// Begins to take out all patches and the probes of single processes. Dropping `self` waits for
    /// that. The other probes go to `links`.
    pub fn cancel(&mut self, links: &mut Vec<Link>) {
        self.agents.cancel();
        self.fallback.iter_mut().for_each(Fallback::end_all);
        self.poll_timers.iter_mut().for_each(|(_, bursts)| bursts.cancel());
        links.append(&mut self.probes.links);
    }
}
