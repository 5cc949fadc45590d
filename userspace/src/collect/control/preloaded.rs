//! Knows which processes have the [preloaded library](crate::target::preload), and which of them wait in it.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::task::Context;

use anyhow::{Context as _, Result};
use hashbrown::HashMap;
use sonde_common::holds::HOLD_LIMIT_NS;
use sonde_common::preload::Occasion;
use sonde_common::task::Pid;

use super::changes::Changes;
use super::inbox::Inbox;
use crate::collect::aggregate::Cost;
use crate::collect::diagnostics::Diagnostics;
use crate::kernel::memory::Memory;
use crate::kernel::perf::sideband::Mapped;
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::profile::OverheadSource;
use crate::target::agent::image::memory_file_name;
use crate::target::agent::permission::Permission;
use crate::target::preload::hooks::Catalog;
use crate::target::preload::library;
use crate::target::preload::server::{Hold, News, Server};
use crate::target::processes::{ProcessChange, ProcessEvent};
use crate::target::tracker::Tracker;
use crate::target::user::User;

/// A process has waited a little before its hold was noted, so that is trusted for a little less than the limit.
const TRUSTED_NS: u64 = HOLD_LIMIT_NS / 3 * 2;

pub struct Preloaded {
    server: Server,
    permission: Permission,
    diagnostics: Arc<Diagnostics>,
    hooks: Catalog,
    newcomers: Inbox<Hold>,
    /// These threads are released at the end of this round.
    held: Vec<Hold>,
    /// Each of these processes has asked whether its next program gets the library.
    answers: Inbox<(Pid, bool)>,
    next_programs: HashMap<Pid, bool>,
    watched: HashMap<Pid, Watch>,
    has_lapsed: bool,
    waits: u64,
    waited_ns: u64,
}

/// A process that comes to be held whenever it has loaded code.
#[derive(Clone, Copy, Default)]
struct Watch {
    /// Other constructors have run before the library's. This lasts as long as the first hold.
    is_late: bool,
    /// It has no hooks, so the present hold is its last.
    is_over: bool,
}

impl Preloaded {
    pub fn start(
        user: Option<User>,
        permission: Permission,
        tracker: &mut Tracker,
        diagnostics: &Arc<Diagnostics>,
    ) -> Result<Self> {
        let (newcomers, answers) = (Inbox::default(), Inbox::default());
        let (to_hold, to_answer, notes) = (newcomers.clone(), answers.clone(), diagnostics.clone());
        let server = Server::start(user, move |news| match news {
            News::Held(hold) => to_hold.post(hold),
            News::Exec(pid, verdict) => {
                to_answer
                    .post((pid, verdict.map_err(|error| notes.note(format!("{error:#}"))).is_ok()));
            }
        })?;
        tracker.modules.add_preloaded(server.library.try_clone()?);
        let (hooks, held, next_programs, watched, has_lapsed, waits, waited_ns) =
            Default::default();
        let diagnostics = diagnostics.clone();
        Ok(Self {
            server,
            permission,
            diagnostics,
            hooks,
            newcomers,
            held,
            answers,
            next_programs,
            watched,
            has_lapsed,
            waits,
            waited_ns,
        })
    }

    pub fn socket(&self) -> &str {
        &self.server.name
    }

    pub(super) fn has_newcomers(&self, context: &mut Context) -> bool {
        self.newcomers.has_any(context)
    }

    /// Begins a round. All that these processes have done is in the records that are read next.
    pub(super) fn admit(&mut self, changes: &mut Changes) {
        self.held = self.newcomers.take();
        self.take_answers();
        if let Some(scanner) = changes.scanner() {
            for hold in &self.held {
                scanner.scan(hold.pid, hold.request.occasion == Occasion::STARTED);
            }
        }
    }

    fn take_answers(&mut self) {
        self.next_programs.extend(self.answers.take());
    }

    pub(super) fn changed(
        &mut self,
        &ProcessEvent { pid, ref change, .. }: &ProcessEvent,
        tracker: &Tracker,
    ) {
        match change {
            // `sonde record` asks on behalf of its child.
            ProcessChange::Forked { parent } if tracker.is_own(*parent) => {
                self.take_answers();
                let answer = self.next_programs.remove(parent);
                self.next_programs.extend(answer.map(|has_library| (pid, has_library)));
                self.watched.insert(pid, Watch::default());
            }
            ProcessChange::Forked { parent } if self.is_watched(*parent) => {
                self.watched.insert(pid, Watch::default());
            }
            ProcessChange::Exec { name } => {
                self.take_answers();
                match (self.next_programs.remove(&pid), self.watched.remove(&pid)) {
                    (Some(true), _) => drop(self.watched.insert(pid, Watch::default())),
                    (None, Some(_)) => drop(self.diagnostics.note(format!(
                        "{name} and its children run without sonde's library: it was started in a sandbox, by another user, or not through the C library's execve"
                    ))),
                    _ => {}
                }
            }
            ProcessChange::Ended => {
                self.watched.remove(&pid);
                self.next_programs.remove(&pid);
            }
            _ => {}
        }
    }

    /// Puts the hooks into the programs that have just started.
    pub(super) fn install_hooks(&mut self, tracker: &Tracker) {
        for &Hold { pid, ref request, .. } in &self.held {
            let process =
                tracker.table().alive(pid).filter(|_| request.occasion == Occasion::STARTED);
            let Some(process) = process else { continue };
            let (binaries, has_one_thread) = (process.binaries(), proc::threads(pid).len() == 1);
            let mut install = || {
                let memory =
                    Memory::open_to_write(pid).ok().context("sonde may not open its memory")?;
                self.permission.check(pid)?;
                self.hooks.install(&memory, request, &binaries, has_one_thread)
            };
            let outcome = install();
            if let Some(error) = outcome.as_ref().err().filter(|_| !proc::is_exiting(pid)) {
                self.diagnostics.note(format!(
                    "the children of {} run without sonde's library, and it is not held for the libraries that it opens: {error}",
                    process.name
                ));
            }
            // Before glibc 2.34, the library of threads asks to come first too, and only one library can.
            let has_rival =
                binaries.iter().any(|(own, _)| own.file_name().starts_with("libpthread-2"));
            self.watched.insert(
                pid,
                Watch { is_late: has_rival || !has_one_thread, is_over: outcome.is_err() },
            );
        }
    }

    /// Ends a round.
    pub(super) fn release(&mut self) {
        self.has_lapsed = self.has_lapsed();
        for Hold { pid, since_ns, .. } in self.held.drain(..) {
            (self.waits, self.waited_ns) = (self.waits + 1, self.waited_ns + (now_ns() - since_ns));
            if self.watched.remove(&pid).is_some_and(|watch| !watch.is_over) {
                self.watched.insert(pid, Watch::default());
            }
        }
    }

    /// Tells whether a thread may have given up waiting.
    pub(super) fn has_lapsed(&self) -> bool {
        self.has_lapsed
            || self.held.first().is_some_and(|hold| now_ns() > hold.since_ns + TRUSTED_NS)
    }

    pub(super) fn held_at(&self, pid: Pid) -> Option<u64> {
        let hold = self.held.iter().find(|hold| hold.pid == pid)?;
        (now_ns() < hold.since_ns + TRUSTED_NS).then_some(hold.request.on_release)
    }

    pub(super) fn is_watched(&self, pid: Pid) -> bool {
        self.watched.contains_key(&pid)
    }

    pub(super) fn is_late(&self, pid: Pid) -> bool {
        self.watched.get(&pid).is_some_and(|watch| watch.is_late)
    }

    /// Lets all processes go for good.
    pub(super) fn close(self) -> Closed {
        Closed {
            cost: Some(Cost::of_total(OverheadSource::Waiting, self.waits, self.waited_ns)),
            library: self.server.library.metadata().map_or(0, |own| own.ino()),
            hooks: self.hooks,
            hooked: self.watched.into_keys().collect(),
        }
    }
}

/// What is left to do once no process is held any more.
pub struct Closed {
    pub cost: Option<Cost>,
    /// This is the inode of the library's file.
    library: u64,
    hooks: Catalog,
    hooked: Vec<Pid>,
}

impl Closed {
    /// The patches that count calls must be out, since one may have been put in front of a hook.
    pub(super) fn remove_hooks(&self, tracker: &Tracker) {
        let is_library = |own: &Mapped| {
            own.executable
                && own.inode == self.library
                && memory_file_name(&own.path) == Some(library::NAME)
        };
        for &pid in &self.hooked {
            if let Some(process) = tracker.table().alive(pid)
                && let Some(library) = proc::mappings(pid).into_iter().find(is_library)
                && let Ok(memory) = Memory::open_to_write(pid)
            {
                self.hooks.remove(&memory, &process.binaries(), &library.range);
            }
        }
    }
}
