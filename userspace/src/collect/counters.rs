//! The counter collector: opens the events on each CPU, and reads what each thread was credited.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;
use sonde_common::counters::{Key, MAX_EVENTS, Sums};

use super::settings::Settings;
use super::{Collector, Recording};
use crate::kernel::map::Map;
use crate::kernel::perf::named::{self, Named};
use crate::kernel::perf::{Event, Subject};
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
    _open: Vec<Event>,
    events: Vec<counters::Event>,
    sums: Map<Key, Sums>,
    /// Those of processes that have ended.
    settled: HashMap<Owner, Vec<Reading>>,
}

impl Counters {
    pub(super) fn new(recording: &mut Recording) -> Result<Self> {
        let (cpus, mut open, mut events) = (present_cpus()?, Vec::new(), Vec::new());
        for (index, Named { name, mut forms }) in
            self::events(&recording.settings)?.into_iter().enumerate()
        {
            let slots = recording.programs.map::<u32, i32>(&format!("EVENT_{index}"))?;
            // Without their times, events that take turns on the counters could not be scaled.
            if recording.reads_counts_only
                && forms.iter().any(|form| form.type_ != PERF_TYPE_SOFTWARE)
            {
                let missing = Some("not readable by this kernel's eBPF".into());
                events.push(counters::Event { name, missing });
                continue;
            }
            // The task clock only runs for a task. A CPU's own clock is credited to the same effect.
            let is_task_clock = name.split(':').next() == Some("task-clock");
            forms.iter_mut().filter(|_| is_task_clock).for_each(|form| form.config = 0);
            let (before, mut refusal) = (open.len(), None);
            for &cpu in &cpus {
                let tried =
                    forms.iter().map(|&form| Event::open(form, Subject::Everyone, Some(cpu)));
                if let Some(event) = tried
                    .filter_map(|event| event.map_err(|error| refusal = Some(error)).ok())
                    .next()
                {
                    slots.insert(cpu, event.as_fd().as_raw_fd())?;
                    open.push(event);
                }
            }
            let reason = |error: io::Error| match error.raw_os_error() {
                Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) => {
                    counters::NOT_SUPPORTED.to_owned()
                }
                _ => error.to_string(),
            };
            events.push(counters::Event {
                name,
                missing: refusal.filter(|_| open.len() == before).map(reason),
            });
        }

        Ok(Self {
            _open: open,
            events,
            sums: recording.programs.map("COUNTER_SUMS")?,
            settled: HashMap::new(),
        })
    }
}

impl Collector for Counters {
    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        let (mut rows, entries) = (self.settled.clone(), self.sums.entries()?);
        let now_ns = recording.refresh();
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
            if life.died_ns.is_some_and(|died_ns| died_ns + LAST_TURN_NS < now_ns) {
                add(&mut self.settled);
                self.sums.remove(key);
            }
        }
        profile.counters.events = self.events.clone();
        profile.counters.rows = rows.into_iter().collect();
        profile.counters.rows.sort_unstable_by_key(|&(owner, _)| owner);
        Ok(())
    }

    fn finish(&mut self, _: &mut Recording, _: &mut Vec<Link>) -> Result<Vec<Overhead>> {
        Ok(Vec::new())
    }
}
