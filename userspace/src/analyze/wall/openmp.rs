//! OpenMP's parallel regions, and the time outside them. All of it comes from CPU samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use super::Part;
use crate::analyze::Analysis;
use crate::analyze::columns::Col;
use crate::analyze::routine::Routine;
use crate::analyze::source_line::SourceLine;
use crate::analyze::table::{Table, percent, total};
use crate::profile::cpu::Sample;
use crate::profile::waits::Activity;
use crate::profile::{Id, Process, Thread};

/// The sums are over the processes that ran the region.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    /// This is the first line of the region's function that had a sample.
    pub source_line: SourceLine<'a>,
    /// The busiest thread of each team worked this long, and the mean thread that long.
    pub most_ns: u64,
    pub mean_ns: u64,
    /// The threads of the teams waited this long in all for the busiest.
    pub wait_ns: u64,
}

/// Returns the threads that each process has had in its OpenMP runtime.
pub fn teams(analysis: &Analysis) -> HashMap<Id<Process>, HashSet<Id<Thread>>> {
    let (profile, mut teams) = (analysis.profile, HashMap::<_, HashSet<_>>::new());
    let waiting = analysis.wall().threads.iter().filter(|own| own.split[Part::Openmp] > 0);
    let in_regions = profile.cpu.samples.iter().filter(|(sample, _)| sample.region.is_some());
    for thread in waiting.map(|own| own.id).chain(in_regions.map(|(sample, _)| sample.thread)) {
        teams.entry(profile.threads[thread].process).or_default().insert(thread);
    }
    teams
}

/// Returns the time that a row of samples stands for, if its thread was working and not waiting.
fn work_ns(analysis: &Analysis, sample: &Sample, count: u64) -> Option<u64> {
    let is_work = !matches!(sample.activity, Activity::Openmp | Activity::Sonde);
    is_work
        .then(|| Some((count as f64 * analysis.wall().thread(sample.thread)?.sample_ns) as u64))?
}

/// Returns the regions by falling time.
pub fn regions<'a>(analysis: &'a Analysis<'a>) -> Vec<Region<'a>> {
    let (profile, code, teams) = (analysis.profile, &analysis.profile.code, teams(analysis));
    let mut routines = BTreeMap::new();
    for (sample, count) in &profile.cpu.samples {
        let Some((at, time_ns)) = sample.region.zip(work_ns(analysis, sample, *count)) else {
            continue;
        };
        let line = SourceLine::all(code, at).last().unwrap_or_default();
        let (first, work): &mut (_, HashMap<_, HashMap<_, u64>>) =
            routines.entry(Routine::at(code, at)).or_insert((line, HashMap::new()));
        if (line.line, line.offset) < (first.line, first.offset) {
            *first = line;
        }
        let team = work.entry(profile.threads[sample.thread].process).or_default();
        let sum = team.entry(sample.thread).or_default();
        *sum = sum.saturating_add(time_ns);
    }
    let region = |(source_line, work): (SourceLine<'a>, HashMap<_, HashMap<_, u64>>)| {
        let of_team = |(process, threads): (&Id<Process>, &HashMap<_, u64>)| {
            let size = teams.get(process).map_or(1, HashSet::len) as u64;
            let most_ns = threads.values().copied().max().unwrap_or(0);
            let all_ns = total(threads.values().copied());
            [most_ns, all_ns / size, most_ns.saturating_mul(size).saturating_sub(all_ns)]
        };
        let [most_ns, mean_ns, wait_ns] =
            [0, 1, 2].map(|index| total(work.iter().map(|team| of_team(team)[index])));
        Region { source_line, most_ns, mean_ns, wait_ns }
    };
    let mut regions: Vec<_> = routines.into_values().map(region).collect();
    regions.sort_by_key(|region| Reverse(region.most_ns));
    regions
}

/// Lists the samples in which a process with a team computes outside any region, on its first
/// thread. Each comes with its time and the size of the team.
pub fn serial_samples<'a>(analysis: &'a Analysis<'a>) -> Vec<(&'a Sample, u64, usize)> {
    let (profile, teams) = (analysis.profile, teams(analysis));
    let serial = profile.cpu.samples.iter().filter_map(|(sample, count)| {
        let thread = &profile.threads[sample.thread];
        let is_serial = thread.tid == profile.processes[thread.process].pid
            && sample.activity.is_program()
            && sample.region.is_none()
            && !sample.truncated;
        let team = teams.get(&thread.process).filter(|_| is_serial)?;
        let size = team.len() + usize::from(!team.contains(&sample.thread));
        Some((sample, work_ns(analysis, sample, *count)?, size))
    });
    serial.collect()
}

pub fn table<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(regions(analysis))
        .source_line(|region| region.source_line)
        .column(Col::TimeNs, |region| region.most_ns)
        .column(Col::WaitNs, |region| region.wait_ns)
        .column(Col::LoadBalancePercent, |region| percent(region.mean_ns, region.most_ns))
        .build()
}
