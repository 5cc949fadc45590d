//! The perf events that are counted: which they are, and opening them on each CPU.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use sonde_common::counters::MAX_EVENTS;

use crate::kernel::perf::named::{self, Named};
use crate::kernel::perf::{PerfEventFd, Subject, with_times};
use crate::kernel::pmu;
use crate::kernel::programs::Programs;
use crate::kernel::system::present_cpus;
use crate::profile::counters::{CountedEvent, NOT_SUPPORTED};

const DEFAULT_EVENTS: &str = "task-clock,page-faults,context-switches,cpu-migrations,cycles,instructions,branches,branch-misses,\
    L1-dcache-loads,L1-dcache-stores,L1-dcache-load-misses,LLC-load-misses,dTLB-load-misses,stalled-cycles-backend";

/// The key is the index of an event, and a CPU.
pub(super) type OpenEvents = HashMap<(usize, u32), PerfEventFd>;

/// Parses the values of `-e`. Without any, it gives the default set.
pub fn parse(lists: &[String]) -> Result<Vec<Named>> {
    let list = if lists.is_empty() { DEFAULT_EVENTS.to_owned() } else { lists.join(",") };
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

/// Opens each event on every CPU that has it, and gives it to the programs to read. An event that no
/// CPU has is listed with the reason.
pub(super) fn open(
    wanted: &[Named],
    programs: &Programs,
) -> Result<(Vec<CountedEvent>, OpenEvents)> {
    let (cpus, mut events, mut open) = (present_cpus()?, Vec::new(), OpenEvents::new());
    for (index, Named { name, forms }) in wanted.iter().enumerate() {
        let slots = programs.map::<u32, i32>(&format!("EVENT_{index}"))?;
        let mut forms = forms.clone();
        // The task clock only runs for a task. A CPU's own clock is credited to the same effect.
        if name.split(':').next() == Some("task-clock") {
            forms.iter_mut().for_each(|form| form.config = 0);
        }
        let (before, mut refusal) = (open.len(), None);
        for &cpu in &cpus {
            let opened = forms.iter().find_map(|&form| {
                let event = PerfEventFd::open(with_times(form), Subject::Everyone, Some(cpu));
                event.map_err(|error| refusal = Some(error)).ok()
            });
            if let Some(event) = opened {
                slots.insert(cpu, event.as_fd().as_raw_fd())?;
                open.insert((index, cpu), event);
            }
        }
        let missing = refusal.filter(|_| open.len() == before).map(reason);
        events.push(CountedEvent { name: name.clone(), missing });
    }
    Ok((events, open))
}

fn reason(error: io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) => NOT_SUPPORTED.into(),
        _ => error.to_string(),
    }
}
