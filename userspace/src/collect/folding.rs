//! Sums up ended processes and threads by name, so that a long recording stays small.

use std::cmp::Reverse;
use std::hash::Hash;

use hashbrown::{HashMap, HashSet};

use crate::profile::{Id, List, Process, Profile, Thread};
use crate::target::spaces::Spaces;

/// The id in a row that stands for many.
const MANY: u32 = 0;

/// The name of those whose own did not fit.
const OTHERS: &str = "[others]";

/// The new id of each row.
pub struct Folding {
    processes: Vec<Id<Process>>,
    threads: Vec<Id<Thread>>,
    /// New ids that stand for many.
    summed: HashSet<Id<Process>>,
    /// Old ids of the ranks, and of the processes that events may still come from.
    whole: HashSet<Id<Process>>,
    /// How many processes have lost their row.
    pub count: u64,
    pub limit: usize,
}

impl Folding {
    /// Keeps the `limit` busiest of each, and every rank. `None` until a quarter more have ended.
    pub fn apply(spaces: &mut Spaces, profile: &Profile, limit: usize) -> Option<Self> {
        // Threads that were never sampled have rows among the counters alone.
        let has_many_counted =
            profile.counters.rows.iter().filter(|(owner, _)| owner.tid != MANY).count() > 5 * limit;
        if spaces.processes.len().max(spaces.threads.len()) <= limit && !has_many_counted {
            return None;
        }
        let (mut kept, running) = spaces.in_use();
        kept.extend(profile.mpi.ranks.iter().map(|rank| rank.process));
        let (process_work, thread_work) = work(profile);
        let ended =
            spaces.processes.with_ids().filter(|(id, row)| row.pid != MANY && !kept.contains(id));
        let processes =
            idlest(ended.map(|(id, _)| id).collect(), limit, |id| process_work.get(&id));
        let ended = spaces.threads.with_ids().filter(|(id, row)| {
            row.tid != MANY && !running.contains(id) && !processes.contains(&row.process)
        });
        let threads = idlest(ended.map(|(id, _)| id).collect(), limit, |id| thread_work.get(&id));
        if processes.is_empty() && threads.is_empty() && !has_many_counted {
            return None;
        }

        let mut rows = Rows::new(limit);
        let process = |(id, row): (_, &Process)| match row.pid == MANY || processes.contains(&id) {
            true => rows.shared((), &row.name, |name| Process { pid: MANY, name, ..*row }),
            false => rows.list.add(row.clone()),
        };
        let process_ids: Vec<_> = spaces.processes.with_ids().map(process).collect();
        let summed: HashSet<_> = rows.shared.values().copied().collect();
        spaces.processes = rows.list;

        let mut rows = Rows::new(2 * limit);
        let thread = |(id, row): (_, &Thread)| {
            let process = process_ids[row.process.index()];
            match row.tid == MANY || threads.contains(&id) || summed.contains(&process) {
                true => rows.shared(process, &row.name, |name| Thread { process, tid: MANY, name }),
                false => rows.list.add(Thread { process, ..row.clone() }),
            }
        };
        let thread_ids: Vec<_> = spaces.threads.with_ids().map(thread).collect();
        spaces.threads = rows.list;
        spaces
            .renumber(&process_ids, |id| (!threads.contains(&id)).then(|| thread_ids[id.index()]));
        Some(Self {
            processes: process_ids,
            threads: thread_ids,
            summed,
            whole: kept,
            count: processes.len() as u64,
            limit,
        })
    }

    pub fn process(&self, old: Id<Process>) -> Id<Process> {
        self.processes[old.index()]
    }

    pub fn thread(&self, old: Id<Thread>) -> Id<Thread> {
        self.threads[old.index()]
    }

    /// Whether it must keep even what no report shows yet.
    pub fn stays_whole(&self, old: Id<Process>) -> bool {
        self.whole.contains(&old)
    }

    pub fn is_summed(&self, new: Id<Process>) -> bool {
        self.summed.contains(&new)
    }
}

/// Gives each entry a new key, and adds up those that then have the same.
pub fn rekey<K: Eq + Hash, V: Default>(
    map: &mut HashMap<K, V>,
    key: impl Fn(K) -> K,
    add: impl Fn(&mut V, V),
) {
    for (old, value) in std::mem::take(map) {
        add(map.entry(key(old)).or_default(), value);
    }
}

/// All but the `limit` that did most, once there are a quarter more than that.
pub fn idlest<T: Copy + Ord + Hash, W: Ord>(
    mut all: Vec<T>,
    limit: usize,
    work: impl Fn(T) -> W,
) -> HashSet<T> {
    if all.len() <= limit + limit / 4 {
        return HashSet::new();
    }
    all.sort_by_cached_key(|&each| (Reverse(work(each)), each));
    all.into_iter().skip(limit).collect()
}

/// Samples, and for a process the time that was counted too.
type Work = (HashMap<Id<Process>, (u64, u64)>, HashMap<Id<Thread>, u64>);

fn work(profile: &Profile) -> Work {
    let (mut processes, mut threads) = Work::default();
    let clock = profile.cpu.samples.iter().map(|(sample, count)| (sample.thread, *count));
    let memory =
        profile.memory.accesses.iter().map(|(access, tally)| (access.thread, tally.samples));
    for (thread, samples) in clock.chain(memory) {
        *threads.entry(thread).or_default() += samples;
        processes.entry(profile.threads[thread].process).or_default().0 += samples;
    }
    for (owner, readings) in &profile.counters.rows {
        processes.entry(owner.process).or_default().1 +=
            readings.iter().map(|reading| reading.1).max().unwrap_or(0);
    }
    (processes, threads)
}

struct Rows<K, T> {
    list: List<T>,
    shared: HashMap<(K, String), Id<T>>,
    most_names: usize,
}

impl<K: Copy + Eq + Hash, T> Rows<K, T> {
    fn new(most_names: usize) -> Self {
        Self { list: List::default(), shared: HashMap::new(), most_names }
    }

    fn shared(&mut self, owner: K, name: &str, row: impl FnOnce(String) -> T) -> Id<T> {
        let fits = self.shared.len() < self.most_names
            || self.shared.contains_key(&(owner, name.to_owned()));
        let name = if fits { name } else { OTHERS };
        *self
            .shared
            .entry((owner, name.to_owned()))
            .or_insert_with(|| self.list.add(row(name.into())))
    }
}
