//! The tables of hardware and software events: their counts, their cost in time, and who caused
//! them.

mod statistics;

use std::collections::BTreeMap;

use super::Analysis;
use super::columns::Col;
use super::routine::Routine;
use super::table::{Table, TableBuilder, total};
use crate::profile::Profile;
use crate::profile::costs::{CostOrigin, canonical_name};
use crate::profile::counters::{
    CYCLES, CountedEvent, Counters, NOT_COUNTED, NOT_SUPPORTED, Owner, Pricing, Reading,
    TASK_CLOCK, is_clock,
};

/// The event counts of the whole target, or of one process, thread, rank or CPU.
pub struct EventCounts<'a> {
    events: &'a [CountedEvent],
    /// Each event has its count, scaled to the whole time, and the share of that time for which it
    /// was counted.
    counts: Vec<Option<(u64, f64)>>,
    pricing: &'a Pricing,
    mhz: Option<f64>,
    /// This is the CPU time that the counts cover, in seconds.
    ran_s: Option<f64>,
    lacks_some_cycles: bool,
}

#[derive(Clone, Copy)]
struct EventRow<'a> {
    event: &'a CountedEvent,
    count: Option<(u64, f64)>,
    seconds: [Option<f64>; 3],
    origin: Option<&'a CostOrigin>,
}

fn priced_as(name: &str) -> String {
    canonical_name(name.split(':').next().unwrap_or_default())
}

impl<'a> EventCounts<'a> {
    fn new(counters: &'a Counters, counts: Vec<Option<(u64, f64)>>) -> Self {
        let mut this = Self {
            events: &counters.events,
            counts,
            pricing: &counters.pricing,
            mhz: None,
            ran_s: None,
            lacks_some_cycles: counters.lacks_some_cycles,
        };
        this.mhz = this.clock().map(|(mhz, _)| mhz);
        let cycles_s = this.get(CYCLES).zip(this.mhz).map(|(cycles, mhz)| cycles / mhz / 1e6);
        this.ran_s = cycles_s.or(this.get(TASK_CLOCK).map(|ns| ns / 1e9));
        this
    }

    pub fn of_all(counters: &'a Counters) -> Self {
        let summed = Self::by(counters, |_| Some(())).pop().map(|(_, counts)| counts);
        summed.unwrap_or_else(|| Self::new(counters, counters.totals.clone()))
    }

    fn by<K: Ord>(counters: &'a Counters, key: impl Fn(&Owner) -> Option<K>) -> Vec<(K, Self)> {
        let mut sums = BTreeMap::new();
        for (key, readings) in
            counters.rows.iter().filter_map(|(owner, readings)| Some((key(owner)?, readings)))
        {
            let sums: &mut Vec<_> =
                sums.entry(key).or_insert_with(|| vec![Reading::default(); counters.events.len()]);
            sums.iter_mut().zip(readings).for_each(|(sum, reading)| sum.add(reading));
        }
        sums.into_iter()
            .map(|(key, sums)| {
                (key, Self::new(counters, sums.iter().map(Reading::scaled).collect()))
            })
            .collect()
    }

    /// Returns the clock rate in MHz, and where it comes from. Cycles that were counted in user
    /// space alone cannot give the rate, because the task clock also runs in the kernel.
    fn clock(&self) -> Option<(f64, &'static str)> {
        let has_all_cycles =
            !self.lacks_some_cycles && self.events.iter().any(|event| event.name == CYCLES);
        let measured =
            self.get(CYCLES).zip(self.get(TASK_CLOCK)).map(|(cycles, ns)| cycles / ns * 1000.0);
        let measured = measured.filter(|mhz| has_all_cycles && mhz.is_normal());
        let rates = [
            (self.pricing.mhz, "--mhz"),
            (measured, "cycles over task-clock"),
            (self.pricing.costs.mhz, "the cost table"),
        ];
        rates.into_iter().find_map(|(mhz, origin)| Some((mhz?, origin)))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let find =
            |is_it: &dyn Fn(&str) -> bool| self.events.iter().position(|event| is_it(&event.name));
        find(&|event| event == name).or_else(|| {
            find(&|event| {
                event.split(':').next().is_some_and(|event| event.eq_ignore_ascii_case(name))
            })
        })
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        Some((*self.counts.get(self.position(name)?)?)?.0 as f64)
    }

    /// Tells whether the event was asked for, and the processor does not have it.
    fn is_unsupported(&self, name: &str) -> bool {
        self.position(name)
            .is_some_and(|at| self.events[at].missing.as_deref() == Some(NOT_SUPPORTED))
    }

    fn is_intel(&self) -> bool {
        self.pricing.cpu.as_ref().is_some_and(|name| name.to_lowercase().contains("intel"))
    }

    pub fn seconds(&self, name: &str) -> [Option<f64>; 3] {
        self.price(name, self.get(name))
    }

    /// Returns the minimum, typical and maximum seconds that `count` events of this name cost.
    fn price(&self, name: &str, count: Option<f64>) -> [Option<f64>; 3] {
        let Some((entry, count)) = self.pricing.costs.events.get(&priced_as(name)).zip(count)
        else {
            return [None; 3];
        };
        let [min, typical, max] = entry.costs.map(|cost| Some(cost.seconds(self.mhz)? * count));
        let capped = |seconds: Option<f64>| {
            Some(seconds?.min(self.ran_s.filter(|_| !is_clock(name)).unwrap_or(f64::MAX)))
        };
        [capped(min), capped(typical), max]
    }

    /// Returns a row for each event: cycles first, and then by falling typical time.
    fn rows(&self) -> Vec<EventRow<'a>> {
        let row = |(index, event): (usize, &'a CountedEvent)| {
            let count = self.counts.get(index).copied().flatten();
            let origin =
                self.pricing.costs.events.get(&priced_as(&event.name)).map(|entry| &entry.origin);
            EventRow {
                event,
                count,
                seconds: self.price(&event.name, count.map(|(count, _)| count as f64)),
                origin,
            }
        };
        let mut rows: Vec<_> = self.events.iter().enumerate().map(row).collect();
        let typical = |row: &EventRow| row.seconds[1].unwrap_or(-1.0);
        rows.sort_by(|a, b| typical(b).total_cmp(&typical(a)));
        rows.sort_by_cached_key(|row| (row.count.is_none(), priced_as(&row.event.name) != CYCLES));
        rows
    }

    /// Returns the origin of the costs of each event that was counted.
    fn origins(&self) -> impl Iterator<Item = &'a CostOrigin> {
        self.rows().into_iter().filter_map(|row| row.origin.filter(|_| row.count.is_some()))
    }
}

pub fn notes(profile: &Profile) -> Vec<String> {
    let counts = EventCounts::of_all(&profile.counters);
    let lacks_prefetches = counts.is_intel()
        && counts.get("LLC-load-misses").is_some()
        && counts.get("cache-misses").is_none();
    let note = "LLC-load-misses leaves prefetches out, so memory_mb_per_s is too low and llc_hit_rate too high; count cache-misses too";
    Vec::from_iter(lacks_prefetches.then(|| note.into()))
}

pub fn uses_built_in_costs(profile: &Profile) -> bool {
    EventCounts::of_all(&profile.counters).origins().any(|origin| *origin == CostOrigin::BuiltIn)
}

/// Returns the CPU time of the whole target, if its events tell it.
pub fn cpu_ns(profile: &Profile) -> Option<f64> {
    let counts = EventCounts::of_all(&profile.counters);
    let ran_ns = Some(ran_ns(profile)).filter(|&ns| ns > 0.0);
    counts.get(TASK_CLOCK).or(ran_ns).or_else(|| Some(counts.seconds(CYCLES)[1]? * 1e9))
}

/// Returns how long the target's threads were on a CPU. A thread's events are enabled for just that
/// time.
pub fn ran_ns(profile: &Profile) -> f64 {
    let rows = profile.counters.rows.iter();
    total(rows.filter_map(|(_, readings)| readings.iter().map(|reading| reading.1).max())) as f64
}

fn columns<'a, K: Copy + 'a>(table: TableBuilder<'a, (K, EventRow<'a>)>) -> Table<'a> {
    figures(table).build()
}

fn figures<'a, K: Copy + 'a>(
    table: TableBuilder<'a, (K, EventRow<'a>)>,
) -> TableBuilder<'a, (K, EventRow<'a>)> {
    table
        .column(Col::Event, |(_, row)| &row.event.name)
        .column(Col::Count, |(_, row)| Some(row.count?.0))
        .column(Col::TypicalS, |(_, row)| row.seconds[1])
        .column(Col::MinS, |(_, row)| row.seconds[0])
        .column(Col::MaxS, |(_, row)| row.seconds[2])
        .column(Col::CountedPercent, |(_, row)| Some(row.count?.1 * 100.0))
        .column(Col::Status, |(_, row)| {
            row.event.missing.as_deref().unwrap_or(if row.count.is_some() {
                "counted"
            } else {
                NOT_COUNTED
            })
        })
        .column(Col::CostSource, |(_, row)| row.origin.map(CostOrigin::text))
}

/// Starts a table with a row for each `key` and event. It leaves out events that could not be
/// counted.
fn split<'a, K: Copy + Ord + 'a>(
    analysis: &'a Analysis<'a>,
    key: impl Fn(&Owner) -> Option<K>,
) -> TableBuilder<'a, (K, EventRow<'a>)> {
    let parts = EventCounts::by(&analysis.profile.counters, key).into_iter();
    Table::of(parts.flat_map(|(key, counts)| {
        counts
            .rows()
            .into_iter()
            .filter(|row| row.event.missing.is_none())
            .map(move |row| (key, row))
    }))
}

pub fn totals<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    columns(Table::of(
        EventCounts::of_all(&analysis.profile.counters).rows().into_iter().map(|row| ((), row)),
    ))
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let processes = &analysis.profile.processes;
    let table = split(analysis, |owner| Some(owner.process));
    let table = table
        .column(Col::Pid, |(id, _)| processes[id].pid)
        .column(Col::Name, |(id, _)| &processes[id].name);
    figures(table).column(Col::Host, |(id, _)| analysis.profile.host_of(id)).build()
}

pub fn threads<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let table = split(analysis, |owner| Some((owner.process, owner.tid)));
    let table = table
        .column(Col::Pid, |((id, _), _)| analysis.profile.processes[id].pid)
        .column(Col::Tid, |((_, tid), _)| tid);
    figures(table).column(Col::Host, |((id, _), _)| analysis.profile.host_of(id)).build()
}

pub fn cpus<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let table = split(analysis, |owner| Some((analysis.profile.host_of(owner.process), owner.cpu)));
    figures(table.column(Col::Cpu, |((_, cpu), _)| cpu))
        .column(Col::Host, |((host, _), _)| host)
        .build()
}

pub fn ranks<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let ranks = analysis.ranks_by_process();
    let table = split(analysis, |owner| ranks.get(&owner.process).copied());
    figures(table.column(Col::Rank, |((_, rank), _)| rank))
        .column(Col::World, |((world, _), _)| world)
        .build()
}

/// Shares each event's total out among the functions, in the proportions that the clock samples
/// found.
pub fn functions<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (counters, code) = (&analysis.shown().counters, &analysis.shown().code);
    let (all, mut rows) = (EventCounts::of_all(counters), Vec::new());
    for (index, event) in counters.events.iter().enumerate() {
        let mut parts = BTreeMap::<_, u64>::new();
        for (location, counts) in &counters.by_location {
            let part = parts.entry(Routine::at(code, *location)).or_default();
            *part = part.saturating_add(counts.get(index).copied().unwrap_or(0));
        }
        let (sampled, Some(&Some((whole, share)))) =
            (total(parts.values().copied()), all.counts.get(index))
        else {
            continue;
        };
        for (routine, part) in parts.into_iter().filter(|&(_, part)| part > 0) {
            let count = whole as f64 * part as f64 / sampled as f64;
            rows.push((
                routine,
                EventRow {
                    event,
                    count: Some((count.round() as u64, share)),
                    seconds: all.price(&event.name, Some(count)),
                    origin: None,
                },
            ));
        }
    }
    rows.sort_by(|(_, a), (_, b)| {
        b.seconds[1].unwrap_or(-1.0).total_cmp(&a.seconds[1].unwrap_or(-1.0))
    });
    columns(
        Table::of(rows)
            .column(Col::Function, |(routine, _)| routine.name(code))
            .column(Col::Module, |(routine, _)| routine.module(code)),
    )
}

pub fn statistics<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let rows = statistics::all(&EventCounts::of_all(&analysis.profile.counters));
    Table::of(rows)
        .column(Col::Name, |(name, _)| name)
        .column(Col::Value, |(_, value)| value)
        .build()
}

pub fn process_statistics<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let parts = EventCounts::by(&analysis.profile.counters, |owner| Some(owner.process));
    Table::of(
        parts
            .iter()
            .flat_map(|(id, counts)| statistics::all(counts).into_iter().map(|row| (*id, row))),
    )
    .column(Col::Pid, |(id, _)| analysis.profile.processes[id].pid)
    .column(Col::Name, |(_, (name, _))| name)
    .column(Col::Value, |(_, (_, value))| value)
    .column(Col::Host, |(id, _)| analysis.profile.host_of(id))
    .build()
}

pub fn basis<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let counters = &analysis.profile.counters;
    let all = EventCounts::of_all(counters);
    let mut origins: Vec<_> = all.origins().map(CostOrigin::text).collect();
    origins.sort_unstable();
    origins.dedup();
    let (clock, origins) = (all.clock(), origins.join(", "));
    Table::of(counters.events.first())
        .column(Col::Cpu, |_| counters.pricing.cpu.as_deref())
        .column(Col::Mhz, move |_| clock.map(|(mhz, _)| mhz.round() as u64))
        .column(Col::MhzSource, move |_| clock.map(|(_, origin)| origin))
        .column(Col::CostSources, move |_| origins.clone())
        .build()
}
