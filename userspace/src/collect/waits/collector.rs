//! Joins the times of the threads to the stacks at which they have waited.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::loss::Loss;
use sonde_common::task::Pid;
use sonde_common::waits::{Place, Status, ThreadTimes};

use super::earlier::EarlierWaits;
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::{
    Collector, Compaction, Cost, LAST_TURN_NS, Resolver, Sample, TaskRows, rekey,
};
use crate::collect::diagnostics::Diagnostics;
use crate::collect::sources::TableSource;
use crate::collect::sources::records::Body;
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::profile::waits::{Activity, ThreadTotals, Wait, WaitKind};
use crate::profile::{Id, OverheadSource, Profile, Thread};

type Source = Box<dyn TableSource<u64, ThreadTimes>>;

const KINDS: [(Status, WaitKind); 4] = [
    (Status::RUNNABLE, WaitKind::Runnable),
    (Status::IO, WaitKind::Io),
    (Status::LOCK, WaitKind::Lock),
    (Status::SLEEP, WaitKind::Sleep),
];

pub struct WaitCollector {
    living: Source,
    ended: Source,
    cpus: Vec<u32>,
    diagnostics: Arc<Diagnostics>,
    earlier: EarlierWaits,
    /// More waits may yet be credited to these samples. The key is a thread and the sample's time.
    open: HashMap<(Pid, u64), Wait>,
    /// These are the threads that are still in the sources, by their ids and first times.
    timed: HashMap<(Pid, u64), (Id<Thread>, ThreadTimes)>,
    /// These sums are of the threads and samples that are no longer in the sources.
    settled: Totals,
    /// The last harvest covers the time up to this.
    until_ns: u64,
    stopped_ns: Option<u64>,
}

#[derive(Clone, Default)]
struct Totals {
    threads: HashMap<Id<Thread>, ThreadTotals>,
    /// This is all the time in each kind of wait, whether or not a sample stands for it.
    kinds: HashMap<(Id<Thread>, WaitKind), u64>,
    places: HashMap<Wait, u64>,
}

impl Totals {
    fn add_place(&mut self, wait: Wait, place: &Place) {
        let runnable = Wait { kind: WaitKind::Runnable, ..wait };
        for (wait, time_ns) in [(wait, place.blocked_ns), (runnable, place.runnable_ns)] {
            if time_ns > 0 {
                *self.places.entry(wait).or_default() += time_ns;
            }
        }
    }

    fn add_thread(&mut self, thread: Id<Thread>, times: &ThreadTimes, cpus: &[u32]) {
        let spent_ns = |status: Status| times.spent_ns[status.0 as usize];
        let is_allowed = |&cpu: &u32| {
            times.allowed_cpus.get(cpu as usize / 64).is_none_or(|word| word >> (cpu % 64) & 1 != 0)
        };
        self.threads.entry(thread).or_default().add(&ThreadTotals {
            running_ns: spent_ns(Status::RUNNING),
            turns: times.turns,
            behind_others_ns: times.behind_others_ns,
            behind_target_ns: times.behind_target_ns,
            behind_sonde_ns: times.behind_sonde_ns,
            allowed_cpus: cpus.iter().copied().filter(is_allowed).collect(),
        });
        for (status, kind) in KINDS {
            *self.kinds.entry((thread, kind)).or_default() += spent_ns(status);
        }
    }
}

impl WaitCollector {
    /// `cpus` are those that the machine has.
    pub fn new(
        living: Source,
        ended: Source,
        cpus: Vec<u32>,
        earlier: EarlierWaits,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        let (open, timed, settled) = Default::default();
        let (diagnostics, until_ns, stopped_ns) = (diagnostics.clone(), 0, None);
        Self {
            living,
            ended,
            cpus,
            diagnostics,
            earlier,
            open,
            timed,
            settled,
            until_ns,
            stopped_ns,
        }
    }

    /// Notes a thread's latest times, and returns false if its process is not known.
    fn update(&mut self, times: &ThreadTimes, has_ended: bool, resolver: &mut Resolver) -> bool {
        // A thread is timed from just before the kernel reports its start.
        let process = resolver.processes.at(times.pid, times.first_ns.max(times.since_ns));
        let process = process.map(|process| resolver.tasks.process(process));
        let known = self.timed.get(&(times.thread, times.first_ns)).map(|&(thread, _)| thread);
        // The name in a CPU sample may be newer than that from a living thread's last turn.
        let thread = match process {
            Some(process) => (resolver.tasks.known_thread(process, times.thread))
                .filter(|_| !has_ended)
                .or_else(|| {
                    Some(resolver.tasks.thread(
                        process,
                        times.thread,
                        bytemuck::bytes_of(&times.name),
                    ))
                }),
            None => known,
        };
        self.timed.extend(thread.map(|thread| ((times.thread, times.first_ns), (thread, *times))));
        thread.is_some()
    }

    fn settle(&mut self, times: &ThreadTimes) {
        let Some((thread, times)) = self.timed.remove(&(times.thread, times.first_ns)) else {
            return self.diagnostics.lose(Loss::UnknownThread, 1);
        };
        self.settled.add_thread(thread, &times, &self.cpus);
        for place in &times.places {
            if let Some(wait) = self.open.remove(&(times.thread, place.sampled_ns)) {
                self.settled.add_place(wait, place);
            }
        }
    }

    fn totals(&self) -> Totals {
        let mut totals = self.settled.clone();
        for (thread, times) in self.timed.values() {
            totals.add_thread(*thread, times, &self.cpus);
            for place in &times.places {
                if let Some(&wait) = self.open.get(&(times.thread, place.sampled_ns)) {
                    totals.add_place(wait, place);
                }
            }
        }
        totals
    }
}

impl Collector for WaitCollector {
    fn sample(&mut self, sample: &Sample, _: &mut Locations) {
        let Body::Wait(record) = sample.record.body else { return };
        if let Some(wait) = self.open.remove(&(record.thread, record.replaced.sampled_ns)) {
            self.settled.add_place(wait, &record.replaced);
        }
        if let Some(&(_, kind)) = KINDS.iter().find(|&&(status, _)| status == record.status) {
            let Sample { thread, stack, is_truncated: truncated, activity: within, .. } = *sample;
            let wait = Wait { thread, stack, kind, within, truncated };
            self.open.insert((record.thread, record.sampled_ns), wait);
        }
    }

    fn poll(&mut self, resolver: &mut Resolver) -> Result<()> {
        for (times, stack) in self.earlier.walk(&*self.living, resolver)? {
            let kind = KINDS.iter().find(|&&(status, _)| status == times.status);
            if let (true, Some(&(_, kind))) = (self.update(&times, false, resolver), kind) {
                let (thread, _) = self.timed[&(times.thread, times.first_ns)];
                let (stack, within, truncated) = stack;
                self.open.insert(
                    (times.thread, times.first_ns),
                    Wait { thread, stack, kind, within, truncated },
                );
            }
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.stopped_ns = Some(now_ns());
    }

    fn harvest(&mut self, resolver: &mut Resolver) -> Result<()> {
        self.poll(resolver)?;
        self.until_ns = self.stopped_ns.unwrap_or_else(now_ns);
        // A thread that ends between the two readings is in both, and its later entry counts.
        let (living, ended) = (self.living.read()?, self.ended.read()?);
        resolver.catch_up();
        // All samples from before this time have been read.
        let read_ns = self.until_ns.saturating_sub(LAST_TURN_NS / 2);
        for (key, mut times) in living.into_iter().filter(|(_, times)| times.first_ns != 0) {
            // A process that has left the target lives on, and its threads stay in the source.
            let process = resolver.processes.at(times.pid, times.since_ns);
            let left_ns = process.and_then(|process| process.died_ns);
            times.advance(left_ns.unwrap_or(self.until_ns).min(self.until_ns));
            if let Some(mask) = proc::allowed_cpus(times.thread).filter(|_| left_ns.is_none()) {
                times.allowed_cpus = mask;
            }
            if self.update(&times, false, resolver) && left_ns.is_some_and(|ns| ns < read_ns) {
                self.living.release(key);
                self.settle(&times);
            }
        }
        for (key, times) in ended {
            if !self.update(&times, true, resolver) || times.since_ns < read_ns {
                self.ended.release(key);
                self.settle(&times);
            }
        }
        Ok(())
    }

    fn publish(&self, rows: &TaskRows, profile: &mut Profile) {
        let Totals { threads, mut kinds, places, .. } = self.totals();
        let mut places = Vec::from_iter(places);
        places.sort_unstable();
        let mut placed = BTreeMap::<_, u64>::new();
        // While a recording runs, a sample may be ahead of its thread's times.
        for (wait, time_ns) in &mut places {
            let rest_ns = kinds.entry((wait.thread, wait.kind)).or_default();
            *time_ns = (*time_ns).min(*rest_ns);
            *rest_ns -= *time_ns;
            *placed.entry((wait.thread, wait.kind, wait.within)).or_default() += *time_ns;
        }
        // The waits that have no stack are taken to be in MPI or OpenMP as often as the others are.
        for ((thread, kind), mut rest_ns) in kinds {
            let alike = placed.range((thread, kind, Activity::Program)..);
            let alike =
                alike.take_while(|&(&(own, own_kind, _), _)| (own, own_kind) == (thread, kind));
            let share = rest_ns as f64
                / alike.clone().map(|(_, time_ns)| time_ns).sum::<u64>().max(1) as f64;
            let nowhere = |within| Wait { thread, stack: None, kind, within, truncated: false };
            for (&(.., within), &time_ns) in alike {
                if matches!(within, Activity::Mpi | Activity::Openmp) {
                    let part_ns = ((share * time_ns as f64) as u64).min(rest_ns);
                    rest_ns -= part_ns;
                    places.push((nowhere(within), part_ns));
                }
            }
            places.push((nowhere(Activity::Program), rest_ns));
        }
        places.retain(|&(_, time_ns)| time_ns > 0);
        for (wait, _) in &mut places {
            wait.thread = rows.threads.of(wait.thread);
        }
        places.sort_unstable();
        let row = |(thread, totals)| (rows.threads.of(thread), totals);
        let mut threads: Vec<_> = threads.into_iter().map(row).collect();
        threads.sort_unstable_by_key(|&(thread, _)| thread);
        (profile.waits.threads, profile.waits.places) = (threads, places);
    }

    fn compact(&mut self, compaction: &Compaction) {
        let moved = |wait: Wait| Wait { thread: compaction.thread(wait.thread), ..wait };
        let Totals { threads, kinds, places, .. } = &mut self.settled;
        rekey(threads, |thread| compaction.thread(thread), |sum, totals| sum.add(&totals));
        rekey(kinds, |(thread, kind)| (compaction.thread(thread), kind), |sum, ns| *sum += ns);
        rekey(places, moved, |sum, time_ns| *sum += time_ns);
        for wait in self.open.values_mut() {
            *wait = moved(*wait);
        }
        for (thread, _) in self.timed.values_mut() {
            *thread = compaction.thread(*thread);
        }
    }

    fn costs(&self) -> Vec<Cost> {
        let threads = self.totals().threads;
        let turns = threads.values().map(|totals| totals.turns).sum();
        let displaced_ns = threads.values().map(|totals| totals.behind_sonde_ns);
        let displaced = displaced_ns.clone().filter(|&time_ns| time_ns > 0).count() as u64;
        vec![
            Cost::of_switches(turns),
            Cost::of_total(OverheadSource::Displaced, displaced, displaced_ns.sum()),
        ]
    }
}
