//! Decides what counts the calls of each process: the agent, entry probes in its place, or all of the
//! kernel's probes where the user has asked for those.

use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use sonde_common::mpi::layout::Layout;
use sonde_common::task::Pid;

use super::agents::{Agents, Arrival, Refusal};
use super::bursts::{self, Bursts};
use super::fallback::Fallback;
use super::patched::patched_functions;
use super::probes::Probes;
use super::unwind_rules::UnwindRules;
use crate::collect::control::LiveTarget;
use crate::collect::mpi::bindings::Bindings;
use crate::collect::mpi::library::{self, Library};
use crate::collect::mpi::notice::Notifier;
use crate::collect::settings::{MpiMethod, MpiSettings, Sampling};
use crate::kernel::system::now_ns;
use crate::kernel::uprobes::{Link, Point};
use crate::kernel::{memory, proc};
use crate::target::agent::attachment;
use crate::target::agent::permission::Permission;
use crate::target::agent::plan::{Plan, Wanted};
use crate::target::modules::{Module, ModuleId};

/// Timing a process's polls with return probes may take this share of its time.
const POLL_BUDGET: f64 = 0.01;

/// A process that is not held has mapped all its libraries after this long. A forked child that is
/// going to call exec has mostly done so.
const SETTLE_NS: u64 = 20_000_000;

/// The libraries that another needs are waited for this long.
const PATIENCE_NS: u64 = 2_000_000_000;

pub struct Counting {
    method: MpiMethod,
    libraries: HashMap<ModuleId, Known>,
    /// Each process has mapped these libraries.
    loaded: HashMap<Pid, Vec<ModuleId>>,
    pending: Vec<Pending>,
    /// The event that is being passed on has happened at this time.
    pub event_ns: u64,
    pub agents: Agents,
    pub probes: Probes,
    fallback: Fallback,
    /// Under `--probes kernel`, these switch the return probes of each process's polls.
    poll_timers: Vec<(Pid, Bursts)>,
}

struct Known {
    module: Arc<Module>,
    layout: Layout,
    way: Way,
    /// These entry probes are defined when the agent first fails to enter a process.
    entries: Option<[Arc<Link>; 2]>,
}

enum Way {
    Agent(Arc<Plan>),
    /// The library cannot be patched, for this reason.
    Entries(String),
    /// The whole target has the library's probes, but for these return probes of its polls.
    Kernel(Option<Arc<Link>>),
}

/// A process whose library has yet to be dealt with.
struct Pending {
    pid: Pid,
    library: ModuleId,
    since_ns: u64,
    mapped_ns: u64,
    origin: Origin,
    /// The dynamic loader was still mapping the process's libraries when it was last seen.
    is_loading: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The process has just mapped the library.
    Mapped,
    /// The process had the library before it was known.
    Adopted,
    Forked(Pid),
    /// Nothing is known of the process's libraries, so it may have any.
    Hidden,
}

impl Counting {
    pub fn new(
        settings: MpiSettings,
        sampling: Sampling,
        permission: Permission,
        collector: &Notifier,
    ) -> Self {
        let (libraries, loaded, pending, poll_timers) = Default::default();
        Self {
            method: settings.method,
            libraries,
            loaded,
            pending,
            event_ns: 0,
            agents: Agents::new(settings, permission, collector),
            probes: Probes::new(collector),
            fallback: Fallback::new(sampling.period_ns, collector),
            poll_timers,
        }
    }

    pub fn is_library(&self, module: &Module) -> bool {
        self.libraries.contains_key(&module.id)
    }

    pub fn add_library(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        library: &Library,
    ) -> Result<()> {
        let (elf, layout) = (module.elf().context("it cannot be read")?, library.layout());
        log::debug!("{}: {layout:x?}", module.path.display());
        if let Some(lacking) = library::lacking(&layout, self.method == MpiMethod::Agent) {
            let path = module.path.display();
            live.diagnostics.note(format!(
                "sonde cannot read the handles of {path}, so its calls have counts, times and sites, but no {lacking}"
            ));
        }
        let way = if self.method == MpiMethod::Agent {
            // A static program has no loader to be held in, so it is held at its first instruction.
            let start = elf
                .code_offset_of(elf.entry)
                .filter(|_| elf.is_executable && elf.interpreter.is_none());
            if let Some(file_offset) =
                start.filter(|_| !live.is_system_wide() && live.ebpf().is_ok())
            {
                self.probes.links.push(live.attach(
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
            let (functions, patched) =
                (library.counted(), live.patched_functions(module, patched_functions));
            let free: Vec<_> = functions
                .iter()
                .filter(|function| !patched.contains(&function.code.start))
                .collect();
            let points = self.probes.prepare(live, elf, layout, &free)?;
            Way::Kernel(self.probes.attach_to_target(
                live,
                elf,
                &points,
                self.method == MpiMethod::EntryAndReturnProbes,
            )?)
        };
        self.libraries
            .insert(module.id, Known { module: module.clone(), layout, way, entries: None });
        Ok(())
    }

    pub fn loaded_by(&mut self, pid: Pid, library: ModuleId, origin: Origin) {
        let loaded = self.loaded.entry(pid).or_default();
        loaded.extend((!loaded.contains(&library)).then_some(library));
        if !self.pending.iter().any(|pending| (pending.pid, pending.library) == (pid, library)) {
            let is_loading = origin == Origin::Mapped;
            self.pending.push(Pending {
                pid,
                library,
                since_ns: now_ns(),
                mapped_ns: self.event_ns,
                origin,
                is_loading,
            });
        }
    }

    /// Gives the child its parent's libraries, and tells whether there are any.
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
    pub fn leave(&mut self, pid: Pid) {
        if self.loaded.remove(&pid).is_none() {
            return;
        }
        self.pending.retain(|pending| pending.pid != pid);
        self.agents.leave(pid);
        self.fallback.end(|own| own == pid);
        self.poll_timers
            .iter_mut()
            .filter(|(own, _)| *own == pid)
            .for_each(|(_, bursts)| bursts.cancel());
    }

    /// Starts counting in the processes that are ready for that, and answers the agents that wait.
    pub fn attend(&mut self, live: &mut LiveTarget, rules: &mut UnwindRules) {
        self.poll_timers.retain(|(_, bursts)| !bursts.has_ended());
        self.fallback.attend(live);
        let (mut entered, mut refusals) = (Vec::new(), Vec::new());
        for mut pending in std::mem::take(&mut self.pending) {
            if pending.origin == Origin::Adopted && awaits_libc(live, pending.pid) {
                (pending.is_loading, pending.since_ns) = (true, now_ns());
            }
            match self.start(live, &pending, &rules.bindings) {
                Ok(true) => entered.push(pending.pid),
                Ok(false) => self.pending.push(pending),
                Err(error) => {
                    let (library, is_early) = (
                        self.libraries[&pending.library].module.clone(),
                        live.is_held(pending.pid),
                    );
                    refusals.push(Refusal::new(pending.pid, library, error.to_string(), is_early));
                }
            }
        }
        entered.into_iter().filter(|_| !live.skips_holds()).for_each(|pid| self.agents.wait(pid));
        refusals.extend(self.agents.attend(live, rules));
        for refusal in refusals.into_iter().filter(|refusal| !proc::is_exiting(refusal.pid)) {
            if let Err(error) = self.fall_back(live, rules, &refusal) {
                let (name, reason) = (proc::name(refusal.pid).unwrap_or_default(), &refusal.reason);
                live.diagnostics.note(format!(
                    "the MPI calls of {name} are not counted: {reason}, and {error:#}"
                ));
            }
        }
    }

    /// Gives false if it is too early. An error is the reason why the agent cannot count there.
    fn start(
        &mut self,
        live: &mut LiveTarget,
        pending: &Pending,
        bindings: &Bindings,
    ) -> Result<bool> {
        let &Pending { pid, library, since_ns, mapped_ns, origin, is_loading } = pending;
        let age_ns = now_ns() - since_ns;
        let is_waiting = origin == Origin::Mapped && live.is_held(pid);
        let is_held = is_waiting && !live.may_have_missed_hold(pid, mapped_ns);
        let is_due = match origin {
            Origin::Mapped if live.expects_hold(pid, mapped_ns) => {
                is_waiting || age_ns > PATIENCE_NS
            }
            Origin::Mapped => is_waiting || !live.can_hold() || age_ns > SETTLE_NS,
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
                let is_complete = !is_loading || age_ns > PATIENCE_NS;
                let arrival = Arrival { is_held, is_new: origin != Origin::Adopted, is_complete };
                self.agents.enter(live, pid, plan, bindings, arrival)
            }
            Way::Entries(reason) => anyhow::bail!("{reason}"),
            Way::Kernel(polls) => {
                if let Some(frequent) = polls.clone() {
                    // Measuring what a return probe costs would keep the job waiting.
                    const RETURN_NS: u64 = 1000;
                    let (processes, steady) =
                        (live.ebpf()?.programs.map("PROCESSES")?, Arc::default());
                    let request = bursts::Request {
                        pid,
                        steady,
                        frequent,
                        processes,
                        hit_ns: RETURN_NS,
                        stepping_ns: 0,
                        budget: POLL_BUDGET,
                        is_early: Box::new(|| false),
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
        live: &mut LiveTarget,
        rules: &mut UnwindRules,
        refusal: &Refusal,
    ) -> Result<()> {
        live.ebpf()?;
        let &Refusal { pid, library: ref module, .. } = refusal;
        let (elf, known) = module
            .elf()
            .zip(self.libraries.get_mut(&module.id))
            .context("its library cannot be read")?;
        if let (Way::Agent(plan), Some(process)) = (&known.way, live.processes().alive(pid)) {
            let mut copies = process.binaries().into_iter().filter(|(own, _)| own.id == module.id);
            let is_patched =
                copies.any(|(_, bias)| !attachment::patched_functions(pid, plan, bias).is_empty());
            anyhow::ensure!(!is_patched, "a function that is patched must not be probed");
        }
        if known.entries.is_none() {
            let library = Library::recognise(elf).context("its library has changed")?;
            let functions = library.counted();
            let points = self.probes.prepare(
                live,
                elf,
                library.layout(),
                &functions.iter().collect::<Vec<&Wanted>>(),
            )?;
            known.entries = Some(points.entries_for_chosen(live, elf)?);
        }
        let links = known.entries.clone().unwrap_or_default();
        let probes = (links, known.layout, self.probes.costs(live.ebpf()?)?);
        self.fallback.add(live, rules, refusal, probes)
    }

    /// Begins to take out all patches and the probes of single processes, and gives the other probes.
    /// Dropping `self` waits until those that it has begun on are out.
    pub fn cancel(&mut self) -> Vec<Link> {
        self.agents.cancel();
        self.fallback.end(|_| true);
        self.poll_timers.iter_mut().for_each(|(_, bursts)| bursts.cancel());
        std::mem::take(&mut self.probes.links)
    }
}

/// Tells whether a process has been found so early that its loader has yet to map the C library.
fn awaits_libc(live: &LiveTarget, pid: Pid) -> bool {
    let binaries = live.processes().alive(pid).map(|own| own.binaries()).unwrap_or_default();
    let has = |starts: &[&str]| {
        let mut names = binaries.iter().map(|(module, _)| module.file_name());
        names.any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    has(&["ld-"]) && !has(&["libc.so", "libc-", "ld-musl"])
}
