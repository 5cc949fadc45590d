//! CPU time by function, line, thread and process.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::Analysis;
use super::columns::Col;
use super::routine::Routine;
use super::source_line::SourceLine;
use super::table::{Table, TableBuilder, percent, total};
use crate::profile::Profile;
use crate::profile::code::Location;
use crate::profile::cpu::Sample;

/// The samples of a function or a line: those in which it is innermost, and those that have it
/// anywhere on the stack.
#[derive(Clone, Copy, Default)]
pub struct SampleCounts {
    pub self_samples: u64,
    pub total_samples: u64,
}

pub fn samples(profile: &Profile) -> u64 {
    total(profile.cpu.samples.iter().map(|&(_, count)| count))
}

/// Tells whether a sample was taken in sonde's own code, and not in something that this code
/// called.
pub fn is_in_sonde(profile: &Profile, sample: &Sample) -> bool {
    sample.stack.is_some_and(|stack| profile.code.is_in_sonde(profile.stacks[stack].0))
}

/// Counts the samples of each key. `keys` lists the keys on a sample's stack, innermost first. A
/// key that recursion repeats on one stack counts once.
pub fn shares<K: Copy + Eq + std::hash::Hash, I: Iterator<Item = K>>(
    profile: &Profile,
    keys: impl Fn(Sample) -> I,
) -> HashMap<K, SampleCounts> {
    let mut shares = HashMap::<K, (SampleCounts, usize)>::new();
    for (number, &(sample, count)) in (1..).zip(&profile.cpu.samples) {
        for (depth, key) in keys(sample).enumerate() {
            let (share, last) = shares.entry(key).or_default();
            if depth == 0 {
                share.self_samples = share.self_samples.saturating_add(count);
            }
            if std::mem::replace(last, number) != number {
                share.total_samples = share.total_samples.saturating_add(count);
            }
        }
    }
    shares.into_iter().map(|(key, (share, _))| (key, share)).collect()
}

pub fn by_routine(profile: &Profile) -> HashMap<Routine, SampleCounts> {
    shares(profile, |sample| {
        let stack = profile
            .stacks
            .locations(sample.stack)
            .map(|location| Routine::at(&profile.code, location));
        sample.in_kernel.then_some(Routine::Kernel).into_iter().chain(stack)
    })
}

/// Builds the table of the functions that `[kernel]` stands for.
pub fn kernel_functions<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let frames = |sample: Sample| profile.stacks.locations(sample.kernel_stack);
    let mut rows =
        Vec::from_iter(shares(profile, |sample| frames(sample).map(|at| Routine::at(code, at))));
    rows.sort_by_key(|&(routine, share)| {
        (Reverse((share.self_samples, share.total_samples)), routine)
    });
    let table = Table::of(rows).column(Col::Function, |(routine, _)| routine.name(code));
    sample_columns(table, profile, |(_, share)| share).build()
}

/// Builds the table of CPU time by binary.
pub fn libraries<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let library = |location: &'a Location| {
        // The module of one of Python's frames is its source file.
        let is_python = location
            .frames
            .first()
            .is_some_and(|own| own.file.is_some() && own.file == location.module);
        location
            .module
            .map_or("[unknown]", |path| if is_python { "[python]" } else { &code.paths[path] })
    };
    let mut rows = Vec::from_iter(shares(profile, |sample| {
        let stack = profile.stacks.locations(sample.stack).map(|at| library(&code.locations[at]));
        sample.in_kernel.then_some("[kernel]").into_iter().chain(stack)
    }));
    rows.sort_by_key(|&(path, share)| (Reverse((share.self_samples, share.total_samples)), path));
    sample_columns(Table::of(rows).column(Col::Module, |(path, _)| path), profile, |(_, share)| {
        share
    })
    .build()
}

/// Adds the columns of self time and total time. They are null in a profile without samples.
pub fn sample_columns<'a, R: Copy + 'a>(
    table: TableBuilder<'a, R>,
    profile: &'a Profile,
    of: impl Fn(R) -> SampleCounts + Copy + 'a,
) -> TableBuilder<'a, R> {
    let (all, period_ns) = (samples(profile), profile.cpu.period_ns);
    let of = move |row| (period_ns > 0).then(|| of(row));
    table
        .column(Col::SelfSamples, move |row| Some(of(row)?.self_samples))
        .column(Col::TotalSamples, move |row| Some(of(row)?.total_samples))
        .column(Col::SelfNs, move |row| Some(of(row)?.self_samples.saturating_mul(period_ns)))
        .column(Col::TotalNs, move |row| Some(of(row)?.total_samples.saturating_mul(period_ns)))
        .column(Col::SelfPercent, move |row| percent(of(row)?.self_samples, all))
        .column(Col::TotalPercent, move |row| percent(of(row)?.total_samples, all))
}

/// Builds the table of CPU time by line. Time in the kernel goes to the line that entered it.
pub fn lines<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let (mut source_lines, mut numbers) = (Vec::new(), HashMap::new());
    let mut number = |source_line: SourceLine<'a>| {
        *numbers.entry(source_line.key()).or_insert_with(|| {
            source_lines.push(source_line);
            source_lines.len() - 1
        })
    };
    let of_location: Vec<Vec<_>> = code
        .locations
        .with_ids()
        .map(|(id, _)| SourceLine::all(code, id).map(&mut number).collect())
        .collect();
    let shares = shares(profile, |sample| {
        profile
            .stacks
            .locations(sample.stack)
            .flat_map(|location| of_location[location.index()].iter().copied())
    });
    let mut rows: Vec<_> =
        shares.into_iter().map(|(number, share)| (source_lines[number], share)).collect();
    rows.sort_by_key(|(source_line, share)| {
        (Reverse((share.self_samples, share.total_samples)), source_line.key())
    });
    sample_columns(
        Table::of(rows).source_line(|(source_line, _)| source_line),
        profile,
        |(_, share)| share,
    )
    .build()
}

#[derive(Clone, Copy, Default)]
struct SampleTotals {
    samples: u64,
    in_kernel: u64,
    truncated: u64,
}

/// Sums the samples by `key`, and sorts the sums by falling samples.
fn totals_by<K: Copy + Ord + std::hash::Hash>(
    profile: &Profile,
    key: impl Fn(Sample) -> K,
) -> Vec<(K, SampleTotals)> {
    let mut sums = HashMap::<K, SampleTotals>::new();
    for &(sample, count) in &profile.cpu.samples {
        let SampleTotals { samples, in_kernel, truncated } = sums.entry(key(sample)).or_default();
        for (sum, counts) in
            [(samples, true), (in_kernel, sample.in_kernel), (truncated, sample.truncated)]
        {
            *sum = sum.saturating_add(if counts { count } else { 0 });
        }
    }
    let mut rows: Vec<_> = sums.into_iter().collect();
    rows.sort_by_key(|&(key, totals)| (Reverse(totals.samples), key));
    rows
}

fn totals_columns<'a, K: Copy + 'a>(
    table: TableBuilder<'a, (K, SampleTotals)>,
    profile: &'a Profile,
) -> Table<'a> {
    let all = samples(profile);
    table
        .column(Col::Samples, |(_, totals)| totals.samples)
        .column(Col::CpuNs, |(_, totals)| totals.samples.saturating_mul(profile.cpu.period_ns))
        .column(Col::Percent, move |(_, totals)| percent(totals.samples, all))
        .column(Col::KernelSamples, |(_, totals)| totals.in_kernel)
        .column(Col::TruncatedSamples, |(_, totals)| totals.truncated)
        .build()
}

pub fn summary<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.shown();
    let table =
        Table::of(totals_by(profile, |_| ())).column(Col::PeriodNs, |_| profile.cpu.period_ns);
    totals_columns(table, profile)
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let table = Table::of(totals_by(profile, |sample| profile.threads[sample.thread].process))
        .column(Col::Host, |(id, _)| &profile.runs[profile.processes[id].run].host)
        .column(Col::Pid, |(id, _)| profile.processes[id].pid)
        .column(Col::Name, |(id, _)| &profile.processes[id].name);
    totals_columns(table, profile)
}

pub fn threads<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let table =
        Table::of(totals_by(profile, |sample| sample.thread)).thread(profile, |(thread, _)| thread);
    totals_columns(table, profile)
}
