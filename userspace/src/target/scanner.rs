//! Makes side-band records of what `/proc` shows, where the kernel refuses perf events.
//!
//! A process is looked at when its preloaded library calls, and otherwise once a second. One that ends sooner is
//! never seen.

use hashbrown::{HashMap, HashSet};
use sonde_common::task::Pid;

use crate::kernel::perf::sideband::{Change, Mapped, Record};
use crate::kernel::proc;
use crate::kernel::system::now_ns;

const ROUND_EVERY_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Scanner {
    known: HashMap<Pid, Known>,
    /// These children were there before their parents were watched.
    strangers: HashSet<Pid>,
    records: Vec<Record>,
    round_ns: u64,
}

#[derive(Clone, Default)]
struct Known {
    /// This changes at an exec, unless addresses are not randomised.
    stack_start: Option<u64>,
    /// The exec has been reported, and the program's own word of its start is yet to come.
    is_starting: bool,
    threads: HashSet<Pid>,
    code: Vec<Mapped>,
}

impl Scanner {
    /// Reports on the process of `thread` and on its descendants from now on.
    pub fn watch(&mut self, thread: Pid) {
        if let Some(pid) = proc::status(thread).map(|status| status.process) {
            let (stack_start, threads) = (proc::stack_start(pid), [pid].into());
            self.known.entry(pid).or_insert(Known { stack_start, threads, ..Known::default() });
            self.strangers.extend(proc::children(thread));
        }
    }

    /// Finds what has changed in one process, which may have said that it `has_started` a program.
    pub fn scan(&mut self, pid: Pid, has_started: bool) {
        let Some(status) = proc::status(pid).filter(|status| status.is_alive) else {
            let threads = self.known.remove(&pid).unwrap_or_default().threads;
            return threads
                .into_iter()
                .for_each(|thread| self.report(pid, Change::Exit { thread }));
        };
        let mut known = self.known.remove(&pid).unwrap_or_else(|| {
            // The id 0 stands for a parent that has gone unseen.
            let parent = Some(status.parent).filter(|own| self.known.contains_key(own));
            let parent = parent.unwrap_or(Pid(0));
            self.report(pid, Change::Fork { parent, thread: pid, parent_thread: parent });
            Known { threads: [pid].into(), ..self.known.get(&parent).cloned().unwrap_or_default() }
        });
        let stack_start = proc::stack_start(pid);
        let has_moved = stack_start.is_some_and(|own| own != 0) && stack_start != known.stack_start;
        if has_moved || has_started && !known.is_starting {
            self.report(pid, Change::Exec { name: proc::name(pid).unwrap_or_default() });
            known =
                Known { stack_start, is_starting: true, threads: [pid].into(), code: Vec::new() };
        }
        known.is_starting &= !has_started;
        let threads = HashSet::from_iter(proc::threads(pid).into_iter().chain([pid]));
        for &thread in threads.difference(&known.threads) {
            self.report(pid, Change::Fork { parent: pid, thread, parent_thread: pid });
        }
        for &thread in known.threads.difference(&threads) {
            self.report(pid, Change::Exit { thread });
        }
        let mut code = proc::mappings(pid);
        code.retain(|mapped| mapped.executable);
        for mapped in code.iter().filter(|mapped| !known.code.contains(mapped)) {
            self.report(pid, Change::Map(mapped.clone()));
        }
        self.known.insert(pid, Known { threads, code, ..known });
    }

    fn report(&mut self, pid: Pid, change: Change) {
        self.records.push(Record { time_ns: now_ns(), pid, change });
    }

    /// Looks at all processes, if that is due or if this `is_last`.
    pub fn poll(&mut self, is_last: bool) {
        if !is_last && now_ns() < self.round_ns + ROUND_EVERY_NS {
            return;
        }
        self.round_ns = now_ns();
        let mut due: Vec<_> = self.known.keys().copied().collect();
        while let Some(pid) = due.pop() {
            self.scan(pid, false);
            let threads = self.known.get(&pid).into_iter().flat_map(|own| &own.threads);
            let children = threads.flat_map(|&thread| proc::children(thread));
            let is_new =
                |child: &Pid| !self.known.contains_key(child) && !self.strangers.contains(child);
            due.extend(children.filter(is_new).filter(|&child| proc::is_alive(child)));
        }
    }

    pub fn drain(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}
