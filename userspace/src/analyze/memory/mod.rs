//! Memory samples by node, CPU, code and thread. docs/memory.md says what they mean.

pub mod heap;
pub mod objects;
mod wrappers;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;

use hashbrown::HashMap;

use super::Analysis;
use super::columns::Col;
use super::routine::Routine;
use super::source_line::SourceLine;
use super::table::{Table, TableBuilder, percent, total};
use crate::profile::Profile;
use crate::profile::memory::{Access, AccessSource, AccessTotals, Level};

#[derive(Clone, Copy, Default)]
pub struct AccessSums {
    pub samples: u64,
    pub writes: u64,
    pub local: u64,
    pub remote: u64,
    approximate: u64,
    timed: u64,
    cycles: u64,
}

impl AccessSums {
    fn add(&mut self, access: &Access, totals: &AccessTotals) {
        let when = |holds| if holds { totals.samples } else { 0 };
        let is_local = access.node.map(|node| node == access.cpu.local_node);
        for (sum, amount) in [
            (&mut self.samples, totals.samples),
            (&mut self.writes, when(access.writes)),
            (&mut self.local, when(is_local == Some(true))),
            (&mut self.remote, when(is_local == Some(false))),
            (&mut self.approximate, totals.approximate),
            (&mut self.timed, totals.timed),
            (&mut self.cycles, totals.cycles),
        ] {
            *sum = sum.saturating_add(amount);
        }
    }
}

/// A key, the sums of the accesses that have it, and one of those accesses.
pub type AccessGroup<'a, K> = (K, AccessSums, &'a Access);

/// Sums the accesses by `key`, and sorts the groups by falling samples. An access without a key is
/// left out.
pub fn groups<'a, K: Copy + Ord + Hash>(
    profile: &'a Profile,
    key: impl Fn(&'a Access) -> Option<K>,
) -> Vec<AccessGroup<'a, K>> {
    let mut groups = HashMap::new();
    for (access, totals) in &profile.memory.accesses {
        if let Some(key) = key(access) {
            groups.entry(key).or_insert((key, AccessSums::default(), access)).1.add(access, totals);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(key, sums, _)| (Reverse(sums.samples), key));
    groups
}

fn in_order<K: Copy + Ord>(mut groups: Vec<AccessGroup<K>>) -> Vec<AccessGroup<K>> {
    groups.sort_by_key(|&(key, ..)| key);
    groups
}

pub fn samples(profile: &Profile) -> u64 {
    total(profile.memory.accesses.iter().map(|(_, totals)| totals.samples))
}

fn figures<'a, R: Copy + 'a>(
    table: TableBuilder<'a, R>,
    profile: &'a Profile,
    of: impl Fn(R) -> AccessSums + Copy + 'a,
) -> TableBuilder<'a, R> {
    let all = samples(profile);
    table
        .column(Col::Samples, move |row| of(row).samples)
        .column(Col::Percent, move |row| percent(of(row).samples, all))
        .column(Col::Reads, move |row| of(row).samples - of(row).writes)
        .column(Col::Writes, move |row| of(row).writes)
        .column(Col::LocalSamples, move |row| of(row).local)
        .column(Col::RemoteSamples, move |row| of(row).remote)
        .column(Col::RemotePercent, move |row| {
            percent(of(row).remote, of(row).local.saturating_add(of(row).remote))
        })
        .column(Col::MeanCycles, move |row| of(row).cycles.checked_div(of(row).timed))
}

fn finish<'a, K: Copy + 'a>(
    table: TableBuilder<'a, AccessGroup<'a, K>>,
    profile: &'a Profile,
) -> Table<'a> {
    figures(table, profile, |(_, sums, _)| sums).build()
}

fn list(numbers: &BTreeSet<u32>) -> Option<String> {
    (!numbers.is_empty()).then(|| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
}

pub fn summary<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, memory) = (analysis.profile, &analysis.profile.memory);
    let sums =
        groups(profile, |_| Some(())).first().map_or(AccessSums::default(), |&(_, sums, _)| sums);
    let table = Table::of(memory.source)
        .column(
            Col::Source,
            |source| if source == AccessSource::Timer { "timer" } else { "hardware" },
        )
        .column(Col::Meaning, |source| match source {
            AccessSource::Timer => "a sample is time spent at an access, not a count of accesses",
            AccessSource::Hardware => "a sample is one load or store",
        })
        .column(Col::TouchedPages, |_| profile.only.is_none().then_some(memory.touched_pages))
        .column(Col::TouchedPagesEstimated, |_| memory.touched_pages_estimated)
        .column(Col::NoAddressSamples, |_| profile.only.is_none().then_some(memory.without_address))
        .column(Col::ApproximateSamples, move |_| sums.approximate)
        .column(Col::NoNodeSamples, move |_| {
            sums.samples.saturating_sub(sums.local).saturating_sub(sums.remote)
        })
        .column(Col::FirstTouchSamples, |_| {
            total(memory.first_touches.iter().map(|&(_, count)| count))
        });
    figures(table, profile, move |_| sums).build()
}

/// Builds the table of NUMA nodes, with those that got no sample. A row sums the nodes of that
/// number on all hosts.
pub fn nodes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let sampled: HashMap<_, _> = groups(profile, |access| access.node)
        .into_iter()
        .map(|(node, sums, _)| (node, sums))
        .collect();
    let located = total(sampled.values().map(|sums| sums.samples));
    let all: BTreeSet<_> =
        sampled.keys().chain(&profile.memory.nodes).filter(|_| located > 0).collect();
    Table::of(all.into_iter().map(|node| (*node, sampled.get(node).map_or(0, |sums| sums.samples))))
        .column(Col::Node, |(node, _)| node)
        .column(Col::Samples, |(_, samples)| samples)
        .column(Col::Percent, move |(_, samples)| percent(samples, located))
        .build()
}

pub fn cpus<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let host = |access: &Access| profile.host_of(profile.threads[access.thread].process);
    let table = Table::of(in_order(groups(profile, |access| Some((host(access), access.cpu)))))
        .column(Col::Cpu, |((_, cpu), ..)| cpu.number)
        .column(Col::Node, |((_, cpu), ..)| cpu.node);
    figures(table, profile, |(_, sums, _)| sums).column(Col::Host, |((host, _), ..)| host).build()
}

pub fn apps<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let rows = groups(profile, |access| {
        Some(&profile.processes[profile.threads[access.thread].process].name)
    });
    finish(Table::of(rows).column(Col::App, |(name, ..)| name), profile)
}

pub fn traffic<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let rows = in_order(groups(analysis.profile, |access| Some((access.cpu.node, access.node?))));
    let table = Table::of(rows)
        .column(Col::CpuNode, |(nodes, ..)| nodes.0)
        .column(Col::MemoryNode, |(nodes, ..)| nodes.1);
    finish(table, analysis.profile)
}

pub fn levels<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let name = |(level, ..): AccessGroup<Level>| match level {
        Level::L1 => "L1",
        Level::FillBuffer => "fill buffer",
        Level::L2 => "L2",
        Level::L3 => "L3",
        Level::OtherCache => "other cache",
        Level::Memory => "memory",
        Level::RemoteCache => "remote cache",
        Level::RemoteMemory => "remote memory",
    };
    finish(
        Table::of(in_order(groups(analysis.profile, |access| access.level)))
            .column(Col::Level, name),
        analysis.profile,
    )
}

pub fn functions<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let table = Table::of(groups(profile, |access| Some(Routine::at(code, access.location))))
        .column(Col::Function, |(routine, ..)| routine.name(code))
        .column(Col::File, |(routine, ..)| routine.file(code))
        .column(Col::Module, |(routine, ..)| routine.module(code));
    finish(table, profile)
}

pub fn lines<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.shown(), &analysis.shown().code);
    let rows = groups(profile, |access| Some(SourceLine::of(code, access.location).key()));
    finish(
        Table::of(rows).source_line(|(.., access)| SourceLine::of(code, access.location)),
        profile,
    )
}

pub fn threads<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let mut nodes = HashMap::<_, BTreeSet<_>>::new();
    for (access, _) in &profile.memory.accesses {
        nodes.entry(access.thread).or_default().insert(access.cpu.node);
    }
    let moves: HashMap<_, _> = profile.memory.moves.iter().copied().collect();
    let table = Table::of(groups(profile, |access| Some(access.thread)))
        .thread(profile, |(thread, ..)| thread)
        .column(Col::CpuNodes, move |(thread, ..)| list(nodes.get(&thread)?))
        .column(Col::NodeMoves, move |(thread, ..)| moves.get(&thread).copied());
    finish(table, profile)
}

pub fn ranks<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let ranks = analysis.ranks_by_process();
    let rows =
        groups(profile, |access| ranks.get(&profile.threads[access.thread].process).copied());
    let table = Table::of(in_order(rows)).column(Col::Rank, |((_, rank), ..)| rank);
    figures(table, profile, |(_, sums, _)| sums)
        .column(Col::World, |((world, _), ..)| world)
        .build()
}
