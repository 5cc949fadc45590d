//! The counter collector: opens the events on each CPU, and reads what each thread was credited.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::{Result, ensure};
use hashbrown::{HashMap, HashSet};
use sonde_common::counters::{CounterTotals, Key, MAX_EVENTS};
use sonde_common::task::Pid;

use super::folding::{Folding, idlest, rekey};
use super::settings::Settings;
use super::{Collector, Recording};
use crate::kernel::map::Map;
use crate::kernel::perf::named::{self, Named};
use crate::kernel::perf::{PerfEventFd, Subject, with_times};
use crate::kernel::pmu;
use crate::kernel::system::present_cpus;
use crate::kernel::uprobes::Link;
use crate::profile::counters::{self, Owner, Reading};
use crate::profile::{Overhead, Profile};

const DEFAULT_EVENTS: &str = "task-clock,page-faults,context-switches,cpu-migrations,cycles,instructions,branches,branch-misses,\
    L1-dcache-loads,L1-dcache-stores,L1-dcache-load-misses,LLC-load-misses,dTLB-load-misses,stalled-cycles-backend";

/// A thread's last turn ends after its exit was reported, but within this time.
pub const LAST_TURN_NS: u64 = 1_000_000_000;

pub fn events(settings: &Settings) -> Result<Vec<Named>> {
    let list = if settings.event.is_empty() {
        DEFAULT_EVENTS.to_owned()
    } else {
        settings.event.join(",")
    };
    let mut events = Vec::<Named>::new();
    for text in named::split_list(&list) {
        let event = named::parse(Path::new(pmu::DEVICES), text)?;
        if events.iter().all(|known| known.name != event.name) {
            events.push(event);
        }
    }
    ensure!((1..=MAX_EVENTS).contains(&events.len()), "-e takes from 1 to {MAX_EVENTS} events");
    Ok(events)
}

pub struct Counters {
    /// By index in `events`, and CPU.
    open: HashMap<(usize, u32), PerfEventFd>,
    events: Vec<counters::CountedEvent>,
    sums: Map<Key, CounterTotals>,
    /// The threads that had ended at the last harvest. By the next, their last turn is over.
    orphans: HashSet<(Pid, Pid)>,
    /// Those of processes and threads that have ended.
    settled: HashMap<Owner, Vec<Reading>>,
    settled_turns: Turns,
    /// With those of the living.
    turns: Turns,
}

/// Turns on a CPU.
#[derive(Clone, Copy, Default)]
struct Turns {
    count: u64,
    /// Spent on the counters at their ends.
    reading_ns: u64,
    /// Spent waiting for them.
    queued_ns: u64,
}

impl Turns {
    fn add(&mut self, sums: &CounterTotals) {
        self.count += sums.turns;
        self.reading_ns += sums.reading_ns;
        self.queued_ns += sums.queued_ns;
    }
}

impl Counters {
    pub(super) fn new(recording: &mut Recording) -> Result<Self> {
        let (cpus, mut open, mut events) = (present_cpus()?, HashMap::new(), Vec::new());
        for (index, Named { name, mut forms }) in
            self::events(&recording.settings)?.into_iter().enumerate()
        {
            let slots = recording.programs.map::<u32, i32>(&format!("EVENT_{index}"))?;
            // The task clock only runs for a task. A CPU's own clock is credited to the same effect.
            let is_task_clock = name.split(':').next() == Some("task-clock");
            forms.iter_mut().filter(|_| is_task_clock).for_each(|form| form.config = 0);
            let (before, mut refusal) = (open.len(), None);
            for &cpu in &cpus {
                let tried = forms
                    .iter()
                    .map(|&form| PerfEventFd::open(with_times(form), Subject::Everyone, Some(cpu)));
                if let Some(event) = tried
                    .filter_map(|event| event.map_err(|error| refusal = Some(error)).ok())
                    .next()
                {
                    slots.insert(cpu, event.as_fd().as_raw_fd())?;
                    open.insert((index, cpu), event);
                }
            }
            let reason = |error: io::Error| match error.raw_os_error() {
                Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) => {
                    counters::NOT_SUPPORTED.to_owned()
                }
                _ => error.to_string(),
            };
            events.push(counters::CountedEvent {
                name,
                missing: refusal.filter(|_| open.len() == before).map(reason),
            });
        }

        Ok(Self {
            open,
            events,
            sums: recording.programs.map("COUNTER_SUMS")?,
            orphans: HashSet::new(),
            settled: HashMap::new(),
            settled_turns: Turns::default(),
            turns: Turns::default(),
        })
    }
}

/// Where eBPF gets only counts, a thread is taken to have had a counter for the same share of its
/// time as its CPU.
fn with_share_of(Reading(count, enabled_ns, _): Reading, cpu_times_ns: (u64, u64)) -> Reading {
    let (whole, part) = cpu_times_ns;
    let running_ns =
        (u128::from(enabled_ns) * u128::from(part.min(whole))).checked_div(whole.into());
    Reading(count, enabled_ns, running_ns.unwrap_or(0) as u64)
}

impl Collector for Counters {
    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        let (mut rows, entries) = (self.settled.clone(), self.sums.sparse_entries()?);
        let now_ns = recording.refresh();
        self.turns = self.settled_turns;
        let orphans = std::mem::take(&mut self.orphans);
        for (key, sums) in entries {
            let Some(life) = recording.spaces.life(key.pid, sums.first_ns) else {
                self.sums.remove(key);
                continue;
            };
            let owner = Owner { process: life.process, tid: key.thread.0, cpu: key.cpu };
            let add = |rows: &mut HashMap<Owner, Vec<Reading>>| {
                let row = rows
                    .entry(owner)
                    .or_insert_with(|| vec![Reading::default(); self.events.len()]);
                for (sum, read) in row.iter_mut().zip(sums.readings) {
                    sum.add(&Reading(read.value, read.enabled_ns, read.running_ns));
                }
            };
            add(&mut rows);
            self.turns.add(&sums);
            let has_ended = !life.has_thread(key.thread);
            self.orphans.extend(has_ended.then_some((key.pid, key.thread)));
            if life.died_ns.is_some_and(|died_ns| died_ns + LAST_TURN_NS < now_ns)
                || has_ended && orphans.contains(&(key.pid, key.thread))
            {
                add(&mut self.settled);
                self.settled_turns.add(&sums);
                self.sums.remove(key);
            }
        }
        if recording.reads_counts_only {
            let times =
                self.open.iter().filter_map(|(&at, event)| Some((at, event.times_ns().ok()?)));
            let times: HashMap<_, _> = times.collect();
            for (owner, readings) in &mut rows {
                for (index, reading) in readings.iter_mut().enumerate() {
                    let of_cpu = times.get(&(index, owner.cpu)).copied().unwrap_or_default();
                    *reading = with_share_of(*reading, of_cpu);
                }
            }
        }
        profile.counters.queued_ns = Some(self.turns.queued_ns);
        profile.counters.events = self.events.clone();
        profile.counters.rows = rows.into_iter().collect();
        profile.counters.rows.sort_unstable_by_key(|&(owner, _)| owner);
        Ok(())
    }

    fn fold(&mut self, folding: &Folding) {
        let ran_ns = |owner: Owner| self.settled[&owner].iter().map(|reading| reading.1).max();
        let own = self
            .settled
            .keys()
            .filter(|owner| owner.tid != 0 && !folding.is_summed(folding.process(owner.process)));
        let idlest = idlest(own.copied().collect(), 4 * folding.limit, ran_ns);
        let moved = |old: Owner| {
            let process = folding.process(old.process);
            Owner {
                process,
                tid: if folding.is_summed(process) || idlest.contains(&old) { 0 } else { old.tid },
                ..old
            }
        };
        rekey(&mut self.settled, moved, |sums, readings| {
            sums.resize(readings.len(), Reading::default());
            sums.iter_mut().zip(&readings).for_each(|(sum, reading)| sum.add(reading));
        });
    }

    fn finish(&mut self, _: &mut Recording, _: &mut Vec<Link>) -> Result<Vec<Overhead>> {
        // The counters are read at the start of a turn too.
        let Turns { count: turns, reading_ns, .. } = self.turns;
        let each_ns = reading_ns.checked_div(turns).unwrap_or(0);
        Ok(crate::collect::overhead::rows([(
            crate::profile::OverheadSource::ReadingCounters,
            2 * turns,
            each_ns,
        )]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_has_its_cpus_share_of_the_counter() {
        let scaled = |times| with_share_of(Reading(700, 1000, 1000), times).scaled();
        assert_eq!(scaled((80_000, 20_000)), Some((2800, 0.25)));
        assert_eq!(scaled((80_000, 80_000)), Some((700, 1.0)));
        assert_eq!(scaled((80_000, 0)), None);
        assert_eq!(scaled((0, 0)), None);
    }
}
