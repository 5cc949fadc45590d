//! CPU time by function, line, thread and process.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::Analysis;
use super::columns::Col;
use super::routine::Routine;
use super::spot::Spot;
use super::table::{Builder, Table, percent, total};
use crate::profile::Profile;
use crate::profile::cpu::Sample;

/// Samples with something innermost, and with it anywhere on the stack.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub own: u64,
    pub total: u64,
}

pub fn samples(profile: &Profile) -> u64 {
    total(profile.cpu.samples.iter().map(|&(_, count)| count))
}

/// Whether it was taken in sonde's own code, and not in something that this code called.
pub fn is_in_sonde(profile: &Profile, sample: &Sample) -> bool {
    sample.stack.is_some_and(|stack| profile.code.is_in_sonde(profile.stacks[stack].0))
}

/// `keys` gives what a sample's stack holds, innermost first. Recursion counts once.
pub fn shares<K: Copy + Eq + std::hash::Hash, I: Iterator<Item = K>>(
    profile: &Profile,
    keys: impl Fn(Sample) -> I,
) -> HashMap<K, Share> {
    let mut shares = HashMap::<K, (Share, usize)>::new();
    for (number, &(sample, count)) in (1..).zip(&profile.cpu.samples) {
        for (depth, key) in keys(sample).enumerate() {
            let (share, last) = shares.entry(key).or_default();
            if depth == 0 {
                share.own = share.own.saturating_add(count);
            }
            if std::mem::replace(last, number) != number {
                share.total = share.total.saturating_add(count);
            }
        }
    }
    shares.into_iter().map(|(key, (share, _))| (key, share)).collect()
}

pub fn by_routine(profile: &Profile) -> HashMap<Routine, Share> {
    shares(profile, |sample| {
        let stack = profile
            .stacks
            .locations(sample.stack)
            .map(|location| Routine::at(&profile.code, location));
        sample.in_kernel.then_some(Routine::Kernel).into_iter().chain(stack)
    })
}

/// They are null in a profile without samples.
pub fn share_columns<'a, R: Copy + 'a>(
    table: Builder<'a, R>,
    profile: &'a Profile,
    of: impl Fn(R) -> Share + Copy + 'a,
) -> Builder<'a, R> {
    let (all, period_ns) = (samples(profile), profile.cpu.period_ns);
    let of = move |row| (period_ns > 0).then(|| of(row));
    table
        .column(Col::SelfSamples, move |row| Some(of(row)?.own))
        .column(Col::TotalSamples, move |row| Some(of(row)?.total))
        .column(Col::SelfNs, move |row| Some(of(row)?.own.saturating_mul(period_ns)))
        .column(Col::TotalNs, move |row| Some(of(row)?.total.saturating_mul(period_ns)))
        .column(Col::SelfPercent, move |row| percent(of(row)?.own, all))
        .column(Col::TotalPercent, move |row| percent(of(row)?.total, all))
}

/// Time in the kernel goes to the line that entered it.
pub fn lines<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.profile, &analysis.profile.code);
    let (mut spots, mut numbers) = (Vec::new(), HashMap::new());
    let mut number = |spot: Spot<'a>| {
        *numbers.entry(spot.key()).or_insert_with(|| {
            spots.push(spot);
            spots.len() - 1
        })
    };
    let of_location: Vec<Vec<_>> = code
        .locations
        .with_ids()
        .map(|(id, _)| Spot::all(code, id).map(&mut number).collect())
        .collect();
    let shares = shares(profile, |sample| {
        profile
            .stacks
            .locations(sample.stack)
            .flat_map(|location| of_location[location.index()].iter().copied())
    });
    let mut rows: Vec<_> =
        shares.into_iter().map(|(number, share)| (spots[number], share)).collect();
    rows.sort_by_key(|(spot, share)| (Reverse((share.own, share.total)), spot.key()));
    share_columns(Table::of(rows).spot(|(spot, _)| spot), profile, |(_, share)| share).build()
}

#[derive(Clone, Copy, Default)]
struct Tally {
    samples: u64,
    in_kernel: u64,
    truncated: u64,
}

/// Most samples first.
fn tally<K: Copy + Ord + std::hash::Hash>(
    profile: &Profile,
    key: impl Fn(Sample) -> K,
) -> Vec<(K, Tally)> {
    let mut tallies = HashMap::<K, Tally>::new();
    for &(sample, count) in &profile.cpu.samples {
        let Tally { samples, in_kernel, truncated } = tallies.entry(key(sample)).or_default();
        for (sum, counts) in
            [(samples, true), (in_kernel, sample.in_kernel), (truncated, sample.truncated)]
        {
            *sum = sum.saturating_add(if counts { count } else { 0 });
        }
    }
    let mut rows: Vec<_> = tallies.into_iter().collect();
    rows.sort_by_key(|&(key, tally)| (Reverse(tally.samples), key));
    rows
}

fn tally_columns<'a, K: Copy + 'a>(
    table: Builder<'a, (K, Tally)>,
    profile: &'a Profile,
) -> Table<'a> {
    let all = samples(profile);
    table
        .column(Col::Samples, |(_, tally)| tally.samples)
        .column(Col::CpuNs, |(_, tally)| tally.samples.saturating_mul(profile.cpu.period_ns))
        .column(Col::Percent, move |(_, tally)| percent(tally.samples, all))
        .column(Col::KernelSamples, |(_, tally)| tally.in_kernel)
        .column(Col::TruncatedSamples, |(_, tally)| tally.truncated)
        .build()
}

pub fn summary<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let table = Table::of(tally(profile, |_| ())).column(Col::PeriodNs, |_| profile.cpu.period_ns);
    tally_columns(table, profile)
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let table = Table::of(tally(profile, |sample| profile.threads[sample.thread].process))
        .column(Col::Host, |(id, _)| &profile.runs[profile.processes[id].run].host)
        .column(Col::Pid, |(id, _)| profile.processes[id].pid)
        .column(Col::Name, |(id, _)| &profile.processes[id].name);
    tally_columns(table, profile)
}

pub fn threads<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let table =
        Table::of(tally(profile, |sample| sample.thread)).thread(profile, |(thread, _)| thread);
    tally_columns(table, profile)
}
