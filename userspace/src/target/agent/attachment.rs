//! Takes one library of one process from its first patch to its last, on a thread of its own.
//!
//! Collectors that record the same process share its agent and its patches. They take turns by locks
//! on the process's memory, and the last one to leave puts the original code back.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sonde_common::agent;
use sonde_common::mpi::recipe::OperationKind;
use sonde_common::task::{Phase, Pid};

use super::entrance::{Entrance, Stub};
use super::loading::Agent;
use super::patches::Patches;
use super::permission::Permission;
use super::plan::{Plan, Planned};
use super::slot::{Shared, Slot};
use crate::kernel::memory::{self, Lock, Memory};

/// Whoever has the lock at this address may load the agent and claim a slot. Whoever has that at the
/// start of a library may patch it. All that wait for that share the lock at the next address.
const PROCESS_LOCK: u64 = 0;

const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Where there is no room for a trigger on every function, these come first.
const COMMON: [&str; 14] = [
    "Finalize",
    "Barrier",
    "Allreduce",
    "Wait",
    "Waitall",
    "Send",
    "Recv",
    "Isend",
    "Irecv",
    "Bcast",
    "Sendrecv",
    "Test",
    "Iprobe",
    "Testany",
];

pub struct Request {
    pub pid: Pid,
    pub plan: Arc<Plan>,
    /// Run-time minus link-time addresses.
    pub bias: u64,
    pub entrance: Result<Entrance>,
    pub permission: Permission,
    /// The library has just been mapped, and none of its code runs until [`Attachment::wait`] returns.
    pub is_held: bool,
    /// It was mapped during the recording.
    pub is_new: bool,
    /// What the recording's slot starts as.
    pub head: agent::Slot,
    /// The process's slot, once any of its libraries has claimed one.
    pub slot: Arc<OnceLock<Slot>>,
    pub report: Box<dyn Fn(Report) + Send + Sync>,
}

pub enum Report {
    /// The agent counts. `missed` are the functions that it does not.
    Entered { trampolines: Range<u64>, missed: Vec<&'static str> },
    /// A thread that has come to the stub waits there until the attachment is cancelled. If the
    /// process is early, it has made no call that counts.
    Refused { reason: String, is_early: bool },
    /// A thread waits for an answer.
    Question,
}

/// Dropping it waits until the process has been left.
pub struct Attachment {
    is_cancelled: Arc<AtomicBool>,
    slot: Arc<OnceLock<Slot>>,
    is_armed: Cell<Option<mpsc::Receiver<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl Attachment {
    pub fn start(request: Request) -> Result<Self> {
        let (is_cancelled, slot) = (Arc::new(AtomicBool::new(false)), request.slot.clone());
        let (armed, is_armed) = mpsc::channel();
        let worker = Worker { request, is_cancelled: is_cancelled.clone(), armed };
        let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(move || worker.run());
        Ok(Self {
            is_cancelled,
            slot,
            is_armed: Cell::new(Some(is_armed)),
            thread: Some(thread.context("sonde can start no more threads")?),
        })
    }

    /// Returns once the process can go on: its next call will be seen, or it has been refused.
    pub fn wait(&self) {
        if let Some(is_armed) = self.is_armed.take() {
            let _ = is_armed.recv_timeout(Duration::from_secs(10));
        }
    }

    /// Begins to leave the process.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
        if let Some(slot) = self.slot.get() {
            slot.end_wait_for_question();
        }
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    request: Request,
    is_cancelled: Arc<AtomicBool>,
    armed: mpsc::Sender<()>,
}

/// How far a worker has come.
struct Progress<'a> {
    patches: Patches<'a>,
    /// No thread can be running the library's code.
    is_idle: bool,
    /// The process has made no call that counts.
    is_early: bool,
    /// In the order in which they must go.
    stub: Option<Stub<'a>>,
    lock: Option<Lock<'a>>,
}

impl Worker {
    fn run(&self) {
        let Request { pid, ref plan, bias, is_held, .. } = self.request;
        let Ok(memory) = Memory::open_to_write(pid) else {
            return self.refuse("sonde may not open its memory".into(), is_held);
        };
        let patches = Patches { memory: &memory, plan, bias, area: None };
        let mut progress =
            Progress { patches, is_idle: is_held, is_early: is_held, stub: None, lock: None };
        let outcome = self.enter(&mut progress);
        let lock =
            progress.lock.take().or_else(|| wait_for_lock(&memory, library_lock(plan, bias)));
        if lock.is_some() && (progress.stub.is_some() || outcome.is_ok()) {
            let _ = restore_if_unused(pid, &memory, plan, bias);
        }
        drop(lock);
        if let Err(error) = outcome
            && !self.is_cancelled()
        {
            self.refuse(error.to_string(), progress.is_early);
            let start = Instant::now();
            while progress.stub.as_ref().is_some_and(|stub| stub.look().is_ok())
                && self.nap(start).is_ok()
            {}
        }
    }

    fn refuse(&self, reason: String, is_early: bool) {
        (self.request.report)(Report::Refused { reason, is_early });
        let _ = self.armed.send(());
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }

    /// Sleeps the longer the longer it has been since `start`. Fails once it is time to leave.
    fn nap(&self, start: Instant) -> Result<()> {
        let time =
            (start.elapsed() / 20).clamp(Duration::from_micros(200), Duration::from_millis(50));
        ensure!(!self.is_cancelled(), "the recording has ended");
        std::thread::park_timeout(time);
        Ok(())
    }

    /// Unless it fails, it returns when it is time to leave.
    fn enter(&self, progress: &mut Progress) -> Result<()> {
        let Request { pid, ref plan, bias, permission, .. } = self.request;
        let (memory, address) = (progress.patches.memory, library_lock(plan, bias));
        permission.check(pid)?;
        let (waiting, start) = (memory.try_share(address + 1), Instant::now());
        progress.lock = memory.try_lock(address);
        while progress.lock.is_none() {
            // The other collector keeps the process's first call waiting for this one too.
            let _ = self.armed.send(());
            self.nap(start)?;
            (progress.lock, progress.is_idle) = (memory.try_lock(address), false);
        }
        ensure!(
            progress.is_idle || memory::writes_are_whole(),
            "this machine cannot patch running code safely"
        );
        let found = Agent::find(pid, memory)?;
        progress.patches.area = found.as_ref().and_then(|agent| agent.area(plan, bias));
        check_conditions(&progress.patches)?;
        let ready =
            found.filter(|agent| agent.header().is_some() && progress.patches.area.is_some());
        if ready.is_none() {
            self.wait_for_thread(progress)?;
            permission.check(pid)?;
        }

        let process_lock =
            wait_for_lock(memory, PROCESS_LOCK).context("another collector keeps it locked")?;
        let agent = match (ready, &progress.stub) {
            (Some(agent), _) => agent,
            (None, Some(stub)) => Agent::load(pid, memory, stub)
                .and_then(|agent| agent.prepare(stub, plan, bias).map(|()| agent))?,
            (None, None) => bail!("no thread came to load the agent"),
        };
        let area =
            agent.area(plan, bias).context("it has no free addresses near its MPI library")?;
        progress.patches.area = Some(area);
        let code = plan
            .area(area, bias, agent.symbol("sonde_agent_wrap")?)
            .context("its trampolines are out of reach")?;
        if memory.bytes(area, code.len())? != code {
            memory.write(area, &code).context("the kernel does not let sonde change its code")?;
        }
        let shared = Shared::new(agent.shared_file()?)?;
        let mut head = self.request.head;
        head.process.phase = if progress.is_early { Phase::EXPECTED } else { Phase::UNSEEN };
        let claim = self.request.slot.get().is_none().then(|| shared.claim(&head)).transpose()?;
        let slot = claim.as_ref().map(|(slot, _)| self.request.slot.get_or_init(|| slot.clone()));
        drop(process_lock);

        let missed = self.patch_all(progress)?;
        (self.request.report)(Report::Entered {
            trampolines: area..area + plan.area_bytes,
            missed,
        });
        let _ = self.armed.send(());
        drop((waiting, progress.lock.take()));
        let start = Instant::now();
        while progress.stub.as_ref().is_some_and(|stub| stub.look().is_ok())
            && memory.is_locked_by_others(address + 1)
            && start.elapsed() < LOCK_PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        progress.stub = None;
        self.pass_on_questions(slot);
        Ok(())
    }

    /// Patches the triggers, and returns once a thread has come to the stub.
    fn wait_for_thread(&self, progress: &mut Progress) -> Result<()> {
        let (patches, plan) = (progress.patches, &self.request.plan);
        let entrance =
            self.request.entrance.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let mut order: Vec<_> = (0..plan.functions.len()).collect();
        order.sort_by_key(|&index| {
            let function = &plan.functions[index];
            let place = COMMON.iter().position(|&name| name == function.wanted.name);
            (!comes_first(function), place.unwrap_or(COMMON.len()))
        });
        let thunks = entrance.install(patches.memory, plan, patches.bias, &order)?;
        let stub = progress.stub.insert(entrance.open(patches.memory)?);
        let arm = |is_idle: bool| {
            // A process that is held has yet to call Init, so no other trigger is needed.
            let is_started = !is_idle && self.is_started(&patches);
            let is_wanted = |function| {
                if is_idle { comes_first(function) } else { !(is_started && comes_first(function)) }
            };
            let mut all_first = true;
            for (index, function) in
                plan.functions.iter().enumerate().filter(|(_, each)| is_wanted(each))
            {
                let is_armed = patches
                    .divert(function, is_idle, |site| Ok(thunks.get(&(index, site)).copied()))?;
                all_first &= is_armed || !comes_first(function);
            }
            anyhow::Ok(all_first)
        };
        progress.is_idle = progress.is_idle && arm(true)?;
        let (start, mut has_all) = (Instant::now(), false);
        loop {
            if !has_all && (!progress.is_idle || stub.has_lapsed.get()) {
                arm(false)?;
                (has_all, progress.is_idle) = (true, false);
                progress.is_early = self.request.is_new && !self.is_started(&patches);
            }
            let _ = self.armed.send(());
            if stub.has_thread()? && !(stub.has_lapsed.get() && !has_all) {
                return Ok(());
            }
            self.nap(start)?;
        }
    }

    /// Whether the library has set up `MPI_COMM_WORLD`, which it does in the middle of Init.
    fn is_started(&self, patches: &Patches) -> bool {
        let (layout, memory) = (&self.request.plan.layout, patches.memory);
        let is_known = layout.comm_size[0].length != 0;
        !is_known
            || layout.ask(
                memory,
                patches.bias,
                &layout.comm_size,
                layout.world(memory, patches.bias),
            ) > 0
    }

    /// Gives the names of the functions that could not be patched.
    fn patch_all(&self, progress: &Progress) -> Result<Vec<&'static str>> {
        let (patches, mut missed) = (&progress.patches, Vec::new());
        let is_started = !progress.is_early && self.is_started(patches);
        for function in &self.request.plan.functions {
            // There is nothing to learn from a call that has been made, unless it is still a trigger.
            if is_started
                && comes_first(function)
                && patches.condition(function)?.patched_site.is_none()
            {
                continue;
            }
            if !patches
                .divert(function, progress.is_idle, |site| Ok(patches.trampoline(function, site)))?
            {
                missed.push(function.wanted.name);
            }
        }
        Ok(missed)
    }

    /// Until it is time to leave. Only the worker that claimed the process's slot has it.
    fn pass_on_questions(&self, slot: Option<&Slot>) {
        let mut seen = 0;
        while !self.is_cancelled() {
            let Some(slot) = slot else {
                std::thread::park();
                continue;
            };
            let count = slot.wait_for_question(seen, Duration::from_secs(1));
            if std::mem::replace(&mut seen, count) != count {
                (self.request.report)(Report::Question);
            }
            // A process that rings without pause must not keep this thread running.
            std::thread::sleep(Duration::from_micros(50));
        }
        if let Some(slot) = slot {
            slot.close();
        }
    }
}

/// Whether a process calls it before all the functions that are counted.
fn comes_first(function: &Planned) -> bool {
    matches!(function.wanted.recipe.kind, OperationKind::Init | OperationKind::FortranInfo)
}

fn library_lock(plan: &Plan, bias: u64) -> u64 {
    plan.extent.start.wrapping_add(bias).max(PROCESS_LOCK + 1)
}

fn wait_for_lock(memory: &Memory, address: u64) -> Option<Lock<'_>> {
    let start = Instant::now();
    loop {
        let lock = memory.try_lock(address);
        if lock.is_some() || start.elapsed() > LOCK_PATIENCE {
            return lock;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A uprobe puts back the file's byte when it goes, so a function is patched or probed, never both.
fn check_conditions(patches: &Patches) -> Result<()> {
    for function in &patches.plan.functions {
        let (condition, name) = (patches.condition(function)?, function.wanted.name);
        ensure!(!condition.is_foreign, "another tool has patched MPI_{name}");
        ensure!(!condition.has_breakpoint, "MPI_{name} has a probe or a breakpoint");
    }
    Ok(())
}

/// The caller has the library's lock.
fn restore_if_unused(pid: Pid, memory: &Memory, plan: &Plan, bias: u64) -> Result<()> {
    // The patches of another version's agent are not recognised below, so they stay.
    let agent = Agent::find(pid, memory).unwrap_or(None);
    let shared = agent.as_ref().filter(|agent| agent.header().is_some()).map(Agent::shared_file);
    if let Some(Ok(file)) = shared
        && Shared::new(file)?.is_in_use()
    {
        return Ok(());
    }
    ensure!(memory::writes_are_whole(), "this machine cannot patch running code safely");
    Patches { memory, plan, bias, area: agent.and_then(|agent| agent.area(plan, bias)) }
        .restore(pid)
}

/// Takes out the patches that no living collector uses, and gives the functions that still differ
/// from the file by more than a breakpoint. Those must not be probed.
pub fn patched_functions(pid: Pid, plan: &Plan, bias: u64) -> Vec<&Planned> {
    let Ok(memory) = Memory::open_to_write(pid) else { return Vec::new() };
    let patched = || {
        let patches = Patches { memory: &memory, plan, bias, area: None };
        let is_patched = |function: &&Planned| {
            patches
                .condition(function)
                .is_ok_and(|found| found.is_foreign || found.patched_site.is_some())
        };
        plan.functions.iter().filter(is_patched).collect::<Vec<_>>()
    };
    if patched().is_empty() {
        return Vec::new();
    }
    if let Some(_lock) = memory.try_lock(library_lock(plan, bias)) {
        let _ = restore_if_unused(pid, &memory, plan, bias);
    }
    patched()
}
