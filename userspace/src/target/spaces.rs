//! The target's processes through time, rebuilt from the kernel's records.
//!
//! Events are resolved a moment after they happened, when a process id or an address may mean
//! something else already. So every question names its time.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use sonde_common::task::Pid;

use super::layout::{Layout, Region};
use super::modules::{Module, Modules};
use crate::kernel::perf::sideband::{Change, Mapped, Record};
use crate::kernel::proc;
use crate::profile::{Id, List, Process, Thread};

/// One process, from its fork to its exit.
pub struct Life {
    pub process: Id<Process>,
    born_ns: u64,
    pub died_ns: Option<u64>,
    threads: HashSet<Pid>,
    sampled: HashMap<Pid, Id<Thread>>,
    code: Layout<Arc<Module>>,
}

/// An instruction.
pub struct Place<'a> {
    pub module: &'a Arc<Module>,
    /// A link-time address; a file offset if the module cannot be read.
    pub address: u64,
}

impl Life {
    pub fn has_thread(&self, thread: Pid) -> bool {
        self.threads.contains(&thread)
    }

    pub fn place(&self, address: u64, time_ns: u64) -> Option<Place<'_>> {
        let region = self.code.at(address, time_ns)?;
        let offset = (address - region.range.start).wrapping_add(region.file_offset);
        let address = region.contents.elf().map_or(Some(offset), |elf| elf.address_of(offset))?;
        Some(Place { module: &region.contents, address })
    }

    /// The binaries that it has mapped, each with its run-time minus its link-time addresses.
    pub fn binaries(&self) -> Vec<(Arc<Module>, u64)> {
        let binary = |region: &Region<Arc<Module>>| {
            let bias = region.contents.elf()?.bias(
                region.range.start,
                region.file_offset,
                region.range.end - region.range.start,
            )?;
            Some((region.contents.clone(), bias))
        };
        let mut binaries: Vec<_> = self.code.within(0..u64::MAX).filter_map(binary).collect();
        binaries.dedup_by_key(|(module, bias)| (module.id, *bias));
        binaries
    }

    /// For an address in a binary's own data, which lies beside its code.
    pub fn data(&self, address: u64, time_ns: u64) -> Option<Place<'_>> {
        self.code.around(address).find_map(|region| {
            let last = region.range.end - 1;
            // A mapping covers whole pages, so only one of its ends may be in the segment.
            let (runs_at, code) = [region.range.start, last.saturating_sub(4095), last]
                .into_iter()
                .find_map(|at| Some((at, self.place(at, time_ns)?)))?;
            let address = address.wrapping_sub(runs_at.wrapping_sub(code.address));
            code.module.elf()?.covers(address).then_some(Place { address, ..code })
        })
    }
}

/// What the collectors may have to act on.
pub enum News {
    Born(Pid),
    /// It was running before it was known.
    Adopted(Pid),
    /// It was born with a copy of its parent's memory, or with that very memory.
    Forked {
        child: Pid,
        parent: Pid,
    },
    Mapped(Pid, Arc<Module>),
    /// It has mapped code where other code was.
    Remapped(Pid),
    Exec(Pid),
    /// It has called exec, and the kernel reports no more about it.
    Hidden(Pid),
    Died(Pid),
}

pub struct Spaces {
    pub modules: Modules,
    pub processes: List<Process>,
    pub threads: List<Thread>,
    pub lost_records: u64,
    /// sonde's processes that start a command, while they live.
    pub launchers: HashSet<Pid>,
    /// Oldest first.
    lives: HashMap<Pid, Vec<Life>>,
    collector: Pid,
    client: Pid,
    /// The collector's children, and when each ended.
    helpers: HashMap<Pid, Option<u64>>,
    news: Vec<News>,
}

impl Spaces {
    pub fn new(modules: Modules, client: Pid) -> Self {
        Self {
            modules,
            processes: List::default(),
            threads: List::default(),
            lost_records: 0,
            launchers: HashSet::new(),
            lives: HashMap::new(),
            collector: Pid(std::process::id()),
            client,
            helpers: HashMap::new(),
            news: Vec::new(),
        }
    }

    pub fn life(&self, pid: Pid, time_ns: u64) -> Option<&Life> {
        self.lives.get(&pid)?.iter().rfind(|life| life.born_ns <= time_ns)
    }

    /// Those that are alive.
    pub fn threads(&self) -> impl Iterator<Item = Pid> {
        self.lives.values().flatten().flat_map(|life| &life.threads).copied()
    }

    /// `None` once it has ended.
    pub fn current(&self, pid: Pid) -> Option<&Life> {
        self.lives.get(&pid)?.last().filter(|life| life.died_ns.is_none())
    }

    pub fn living(&self) -> impl Iterator<Item = Pid> {
        let is_alive = |lives: &[Life]| lives.last().is_some_and(|life| life.died_ns.is_none());
        self.lives.iter().filter(move |(_, lives)| is_alive(lives)).map(|(&pid, _)| pid)
    }

    /// sonde's own. The idle task, and any process outside this PID namespace, has the id 0.
    pub fn is_own(&self, pid: Pid) -> bool {
        [Pid(0), self.collector, self.client].contains(&pid)
            || self.launchers.contains(&pid)
            || self.helpers.contains_key(&pid)
    }

    /// The row of a thread that was sampled. `name` is as the kernel keeps it.
    pub fn thread(&mut self, pid: Pid, tid: Pid, name: &[u8], time_ns: u64) -> Option<Id<Thread>> {
        let life = self.lives.get_mut(&pid)?.iter_mut().rfind(|life| life.born_ns <= time_ns)?;
        let fresh =
            || self.threads.add(Thread { process: life.process, tid: tid.0, name: String::new() });
        let id = *life.sampled.entry(tid).or_insert_with(fresh);
        let name = CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy();
        name.as_ref().clone_into(&mut self.threads[id].name);
        Some(id)
    }

    /// The processes that events may still come from, and the sampled threads that are alive.
    pub fn in_use(&self) -> (HashSet<Id<Process>>, HashSet<Id<Thread>>) {
        let lives = || self.lives.values().flatten();
        let threads =
            lives().flat_map(|life| life.threads.iter().filter_map(|tid| life.sampled.get(tid)));
        (lives().map(|life| life.process).collect(), threads.copied().collect())
    }

    /// `processes` has the new id of each; `thread` gives `None` for one that has lost its row.
    pub fn renumber(
        &mut self,
        processes: &[Id<Process>],
        thread: impl Fn(Id<Thread>) -> Option<Id<Thread>>,
    ) {
        for life in self.lives.values_mut().flatten() {
            life.process = processes[life.process.index()];
            life.sampled.retain(|_, id| thread(*id).map(|new| *id = new).is_some());
        }
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    pub fn apply(&mut self, Record { time_ns, pid, change }: Record) {
        if let Change::Fork { parent, .. } = change
            && parent != pid
        {
            match parent == self.collector {
                true => self.helpers.insert(pid, None),
                false => self.helpers.remove(&pid),
            };
        }
        if self.is_own(pid) && !matches!(change, Change::Lost { .. }) {
            if change == (Change::Exit { thread: pid }) {
                self.launchers.remove(&pid);
                self.helpers.entry(pid).and_modify(|ended| *ended = Some(time_ns));
            }
            return;
        }
        match change {
            Change::Lost { records } => {
                self.lost_records += records;
                let pids: Vec<_> = self.lives.keys().copied().collect();
                pids.into_iter().for_each(|pid| self.read_again(pid, time_ns));
            }
            Change::Fork { parent, .. } if parent != pid => {
                let inherited = self.known(parent).map(|life| (life.process, life.code.fork()));
                let (name, code) = inherited
                    .map(|(process, code)| (self.processes[process].name.clone(), code))
                    .unwrap_or_default();
                self.begin(pid, name, code, time_ns);
                self.news.push(News::Forked { child: pid, parent });
            }
            Change::Exit { thread } => {
                let Some(life) = self.alive(pid) else { return };
                life.threads.remove(&thread);
                if life.threads.is_empty() {
                    self.end(pid, time_ns);
                }
            }
            Change::Fork { thread, .. } => {
                self.known(pid).map(|life| life.threads.insert(thread));
            }
            Change::Exec { name } => {
                let Some(life) = self.known(pid) else { return };
                life.threads = [pid].into();
                life.code.clear(time_ns);
                let process = life.process;
                self.processes[process].name = name;
                self.news.push(News::Exec(pid));
            }
            Change::Map(mapped) => {
                if self.known(pid).is_some() {
                    self.map(pid, &mapped, time_ns);
                }
            }
            Change::Rename { .. } => {}
        }
    }

    /// Takes on a process whose start was not seen, unless it is known or gone.
    pub fn adopt(&mut self, pid: Pid) {
        if self.is_own(pid) || self.alive(pid).is_some() || !proc::is_alive(pid) {
            return;
        }
        let since_ns = self.lives.get(&pid).and_then(|lives| lives.last()?.died_ns).unwrap_or(0);
        self.begin(pid, proc::name(pid).unwrap_or_default(), Layout::default(), since_ns);
        self.news.push(News::Adopted(pid));
        self.read_proc(pid, since_ns);
    }

    /// Every event from before this time has been resolved.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.helpers.retain(|_, ended| ended.is_none_or(|ended| ended > time_ns));
        self.lives.retain(|_, lives| {
            lives.retain(|life| life.died_ns.is_none_or(|died| died > time_ns));
            lives.iter_mut().for_each(|life| life.code.forget_before(time_ns));
            !lives.is_empty()
        });
    }

    fn alive(&mut self, pid: Pid) -> Option<&mut Life> {
        self.lives.get_mut(&pid)?.last_mut().filter(|life| life.died_ns.is_none())
    }

    fn known(&mut self, pid: Pid) -> Option<&mut Life> {
        self.adopt(pid);
        self.alive(pid)
    }

    fn begin(&mut self, pid: Pid, name: String, code: Layout<Arc<Module>>, born_ns: u64) {
        self.end(pid, born_ns);
        let process = self.processes.add(Process { run: Id::new(0), pid: pid.0, name });
        let life = Life {
            process,
            born_ns,
            died_ns: None,
            threads: [pid].into(),
            sampled: HashMap::new(),
            code,
        };
        self.lives.entry(pid).or_default().push(life);
        self.news.push(News::Born(pid));
    }

    pub fn end(&mut self, pid: Pid, time_ns: u64) {
        if let Some(life) = self.alive(pid) {
            life.died_ns = Some(time_ns);
            life.threads.clear();
            self.news.push(News::Died(pid));
        }
    }

    /// A process that was reported to have ended has only gone out of sight, with its code and its
    /// threads.
    pub fn hide(&mut self, pid: Pid, name: String) {
        let Some(life) = self.lives.get_mut(&pid).and_then(|lives| lives.last_mut()) else {
            return;
        };
        life.code.clear(life.died_ns.take().unwrap_or(life.born_ns));
        self.processes[life.process].name = name;
        self.news.push(News::Hidden(pid));
    }

    fn read_again(&mut self, pid: Pid, time_ns: u64) {
        if self.alive(pid).is_some_and(|life| life.threads.is_empty()) {
            return;
        }
        if proc::is_alive(pid) { self.read_proc(pid, time_ns) } else { self.end(pid, time_ns) }
    }

    fn read_proc(&mut self, pid: Pid, since_ns: u64) {
        let Some(life) = self.alive(pid) else { return };
        life.threads.extend(proc::threads(pid));
        proc::mappings(pid).iter().for_each(|mapped| self.map(pid, mapped, since_ns));
    }

    fn map(&mut self, pid: Pid, mapped: &Mapped, since_ns: u64) {
        if !mapped.executable {
            return;
        }
        let contents = self.modules.mapped(pid, mapped);
        self.news.push(News::Mapped(pid, contents.clone()));
        let (range, file_offset) = (mapped.range.clone(), mapped.file_offset);
        let Some(life) = self.alive(pid) else { return };
        let shift = range.start.wrapping_sub(file_offset);
        let is_other = |old: &Region<Arc<Module>>| {
            old.contents.elf().is_some()
                && (old.contents.id, old.range.start.wrapping_sub(old.file_offset))
                    != (contents.id, shift)
        };
        let replaces_code = life.code.within(range.clone()).any(is_other);
        life.code.map(Region { range, file_offset, since_ns, contents });
        self.news.extend(replaces_code.then_some(News::Remapped(pid)));
    }

    /// Says what is in memory that the kernel calls anonymous, from when that was mapped.
    pub fn label(&mut self, pid: Pid, range: Range<u64>, contents: Arc<Module>) {
        let Some(life) = self.alive(pid) else { return };
        let since_ns =
            life.code.within(range.clone()).next().map_or(life.born_ns, |old| old.since_ns);
        life.code.map(Region { range, file_offset: 0, since_ns, contents });
    }
}
