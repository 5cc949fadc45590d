//! The steps of one attachment, in order. [`Worker::attach`] lists them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sonde_common::task::Phase;

use super::request::{Report, Request};
use super::restore::restore_if_unused;
use super::triggers::{self, LibraryUse, has_world, is_start_up};
use crate::kernel::memory::{self, Lock, Memory};
use crate::target::agent::loading::Agent;
use crate::target::agent::locks;
use crate::target::agent::patches::Patches;
use crate::target::agent::slot::{SharedFile, Slot};
use crate::target::agent::stub::OpenStub;
use crate::target::agent::worker_thread::Control;

pub struct Worker<'a> {
    pub request: Request,
    pub control: &'a Control,
}

/// What a worker has gathered so far, and must clean up after a failure.
struct Progress<'a> {
    patches: Patches<'a>,
    library: LibraryUse,
    // The stub must be closed before the library's lock is released.
    stub: Option<OpenStub<'a>>,
    lock: Option<Lock<'a>>,
}

impl Worker<'_> {
    pub fn run(&self) {
        let Request { pid, ref plan, bias, is_held, .. } = self.request;
        let Ok(memory) = Memory::open_to_write(pid) else {
            return self.refuse("sonde may not open its memory".into(), is_held);
        };
        let mut progress = Progress {
            patches: Patches { memory: &memory, plan, bias, area: None },
            library: LibraryUse { is_idle: is_held, is_early: is_held },
            stub: None,
            lock: None,
        };
        let outcome = self.attach(&mut progress);
        let lock =
            progress.lock.take().or_else(|| locks::wait_for(&memory, locks::library(plan, bias)));
        if lock.is_some() && (progress.stub.is_some() || outcome.is_ok()) {
            let _ = restore_if_unused(pid, &memory, plan, bias);
        }
        drop(lock);
        if let Err(error) = outcome
            && !self.control.is_cancelled()
        {
            self.refuse(error.to_string(), progress.library.is_early);
            // A thread in the stub stays there until the collector has put entry probes in.
            let start = Instant::now();
            while progress.keeps_stub_open() && self.control.back_off(start).is_ok() {}
        }
    }

    fn refuse(&self, reason: String, is_early: bool) {
        (self.request.report)(Report::Refused { reason, is_early });
        self.control.let_process_resume();
    }

    /// Has the agent count the library's calls. Unless that fails, it returns only once the
    /// attachment is cancelled.
    fn attach(&self, progress: &mut Progress) -> Result<()> {
        let Request { pid, ref plan, bias, permission, .. } = self.request;
        let memory = progress.patches.memory;
        permission.check(pid)?;
        let in_queue = memory.try_share(locks::library_queue(plan, bias));
        self.lock_library(progress)?;
        let ready = self.find_agent_or_thread(progress)?;

        let process_lock =
            locks::wait_for(memory, locks::PROCESS).context("another collector keeps it locked")?;
        let agent = match (ready, &progress.stub) {
            (Some(agent), _) => agent,
            (None, Some(stub)) => Agent::load(pid, memory, stub)
                .and_then(|agent| agent.prepare(stub, plan, bias).map(|()| agent))?,
            (None, None) => bail!("no thread came to load the agent"),
        };
        let trampolines = agent.write_trampolines(&mut progress.patches)?;
        let shared = SharedFile::new(agent.shared_file()?)?;
        let mut head = self.request.head;
        head.process.phase =
            if progress.library.is_early { Phase::EXPECTED } else { Phase::UNSEEN };
        let claim = self.request.slot.get().is_none().then(|| shared.claim(&head)).transpose()?;
        let slot = claim.as_ref().map(|(slot, _)| self.request.slot.get_or_init(|| slot.clone()));
        drop(process_lock);

        let missed = progress.patch_all()?;
        (self.request.report)(Report::Entered { trampolines, missed });
        self.control.let_process_resume();
        drop((in_queue, progress.lock.take()));
        progress.close_stub();
        self.forward_unwind_requests(slot);
        Ok(())
    }

    fn lock_library(&self, progress: &mut Progress) -> Result<()> {
        let Patches { memory, plan, bias, .. } = progress.patches;
        let (address, start) = (locks::library(plan, bias), Instant::now());
        progress.lock = memory.try_lock(address);
        while progress.lock.is_none() {
            // The other collector keeps the process's first call waiting for this one too.
            self.control.let_process_resume();
            self.control.back_off(start)?;
            (progress.lock, progress.library.is_idle) = (memory.try_lock(address), false);
        }
        ensure!(
            progress.library.is_idle || memory::writes_are_atomic(),
            "this machine cannot patch running code safely"
        );
        Ok(())
    }

    /// Returns the process's agent if that is ready for this library. Otherwise it waits until a
    /// thread is in the stub.
    fn find_agent_or_thread<'a>(&self, progress: &mut Progress<'a>) -> Result<Option<Agent<'a>>> {
        let (Progress { patches, stub, library, .. }, pid) = (progress, self.request.pid);
        let found = Agent::find(pid, patches.memory)?;
        patches.area = found.as_ref().and_then(|agent| agent.area(patches.plan, patches.bias));
        patches.refuse_foreign_changes("MPI_")?;
        let ready = found.filter(|agent| agent.header().is_some() && patches.area.is_some());
        if ready.is_none() {
            triggers::wait_for_thread(&self.request, self.control, patches, stub, library)?;
            // The process may have changed its ids or added a seccomp filter during the wait.
            self.request.permission.check(pid)?;
        }
        Ok(ready)
    }

    /// Reports the agent's unwind requests until the attachment is cancelled. Only the worker that
    /// claimed the process's slot is given it, and the others just wait.
    fn forward_unwind_requests(&self, slot: Option<&Slot>) {
        let mut seen = 0;
        while !self.control.is_cancelled() {
            let Some(slot) = slot else {
                std::thread::park();
                continue;
            };
            let count = slot.wait_for_request(seen, Duration::from_secs(1));
            if std::mem::replace(&mut seen, count) != count {
                (self.request.report)(Report::UnwindRequest);
            }
            // A process that wakes this thread without pause must not keep it running.
            std::thread::sleep(Duration::from_micros(50));
        }
        if let Some(slot) = slot {
            slot.close();
        }
    }
}

impl Progress<'_> {
    /// Renews the stub's lease, and returns false if there is no stub or the process has ended.
    fn keeps_stub_open(&self) -> bool {
        self.stub.as_ref().is_some_and(|stub| stub.poll().is_ok())
    }

    /// Lets the thread in the stub go. It first waits for the collectors that are queued for the
    /// library, so that they too see that thread's call.
    fn close_stub(&mut self) {
        let (&Patches { memory, plan, bias, .. }, start) = (&self.patches, Instant::now());
        while self.keeps_stub_open()
            && memory.is_locked_by_others(locks::library_queue(plan, bias))
            && start.elapsed() < locks::PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.stub = None;
    }

    /// Leads each function to its trampoline, and returns the names of those that cannot be patched.
    fn patch_all(&self) -> Result<Vec<&'static str>> {
        let (patches, mut missed) = (&self.patches, Vec::new());
        let is_started = !self.library.is_early && has_world(patches);
        for function in &patches.plan.functions {
            // A start-up function will not be called again, so it matters only if it is a trigger.
            if is_started && is_start_up(function) && !patches.changes(function)?.is_diverted {
                continue;
            }
            let trampoline = |site| patches.trampoline(function, site);
            if !patches.divert(function, self.library.is_idle, trampoline)? {
                missed.push(function.wanted.name);
            }
        }
        Ok(missed)
    }
}
