//! Memory samples by node, CPU, code and thread. docs/memory.md says what they mean.

pub mod objects;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;

use hashbrown::HashMap;

use super::Analysis;
use super::routine::Routine;
use super::spot::Spot;
use super::table::Unit::*;
use super::table::{Builder, Table, percent, total};
use crate::profile::Profile;
use crate::profile::memory::{Access, AccessSource, AccessTotals, Level};

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub samples: u64,
    pub writes: u64,
    pub local: u64,
    pub remote: u64,
    approximate: u64,
    timed: u64,
    cycles: u64,
}

impl Sums {
    fn add(&mut self, access: &Access, tally: &AccessTotals) {
        let when = |holds| if holds { tally.samples } else { 0 };
        let is_local = access.node.map(|node| node == access.cpu.local_node);
        for (sum, amount) in [
            (&mut self.samples, tally.samples),
            (&mut self.writes, when(access.writes)),
            (&mut self.local, when(is_local == Some(true))),
            (&mut self.remote, when(is_local == Some(false))),
            (&mut self.approximate, tally.approximate),
            (&mut self.timed, tally.timed),
            (&mut self.cycles, tally.cycles),
        ] {
            *sum = sum.saturating_add(amount);
        }
    }
}

/// The samples that share a key, and one of them.
pub type Group<'a, K> = (K, Sums, &'a Access);

/// Most samples first. An access without a key is left out.
pub fn groups<'a, K: Copy + Ord + Hash>(
    profile: &'a Profile,
    key: impl Fn(&'a Access) -> Option<K>,
) -> Vec<Group<'a, K>> {
    let mut groups = HashMap::new();
    for (access, tally) in &profile.memory.accesses {
        if let Some(key) = key(access) {
            groups.entry(key).or_insert((key, Sums::default(), access)).1.add(access, tally);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(key, sums, _)| (Reverse(sums.samples), key));
    groups
}

fn in_order<K: Copy + Ord>(mut groups: Vec<Group<K>>) -> Vec<Group<K>> {
    groups.sort_by_key(|&(key, ..)| key);
    groups
}

pub fn samples(profile: &Profile) -> u64 {
    total(profile.memory.accesses.iter().map(|(_, tally)| tally.samples))
}

fn figures<'a, R: Copy + 'a>(
    table: Builder<'a, R>,
    profile: &'a Profile,
    of: impl Fn(R) -> Sums + Copy + 'a,
) -> Builder<'a, R> {
    let all = samples(profile);
    table
        .with("samples", Count, move |row| of(row).samples)
        .with("percent", Percent, move |row| percent(of(row).samples, all))
        .with("reads", Count, move |row| of(row).samples - of(row).writes)
        .with("writes", Count, move |row| of(row).writes)
        .with("local_samples", Count, move |row| of(row).local)
        .with("remote_samples", Count, move |row| of(row).remote)
        .with("remote_percent", Percent, move |row| {
            percent(of(row).remote, of(row).local.saturating_add(of(row).remote))
        })
        .with("mean_cycles", Count, move |row| of(row).cycles.checked_div(of(row).timed))
}

fn finish<'a, K: Copy + 'a>(table: Builder<'a, Group<'a, K>>, profile: &'a Profile) -> Table<'a> {
    figures(table, profile, |(_, sums, _)| sums).done()
}

fn list(numbers: &BTreeSet<u32>) -> Option<String> {
    (!numbers.is_empty()).then(|| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
}

pub fn summary<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, memory) = (analysis.profile, &analysis.profile.memory);
    let sums = groups(profile, |_| Some(())).first().map_or(Sums::default(), |&(_, sums, _)| sums);
    let table = Table::of(memory.source)
        .plain("source", |source| if source == AccessSource::Timer { "timer" } else { "hardware" })
        .plain("meaning", |source| match source {
            AccessSource::Timer => "a sample is time spent at an access, not a count of accesses",
            AccessSource::Hardware => "a sample is one load or store",
        })
        .with("touched_pages", Count, |_| profile.only.is_none().then_some(memory.touched_pages))
        .plain("touched_pages_estimated", |_| memory.touched_pages_estimated)
        .with("no_address_samples", Count, |_| {
            profile.only.is_none().then_some(memory.without_address)
        })
        .with("approximate_samples", Count, move |_| sums.approximate)
        .with("no_node_samples", Count, move |_| {
            sums.samples.saturating_sub(sums.local).saturating_sub(sums.remote)
        })
        .with("first_touch_samples", Count, |_| {
            total(memory.first_touches.iter().map(|&(_, count)| count))
        });
    figures(table, profile, move |_| sums).done()
}

/// Nodes that got no sample are listed too. A row sums the nodes of that number on all hosts.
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
        .plain("node", |(node, _)| node)
        .with("samples", Count, |(_, samples)| samples)
        .with("percent", Percent, move |(_, samples)| percent(samples, located))
        .done()
}

pub fn cpus<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let host = |access: &Access| profile.host_of(profile.threads[access.thread].process);
    let table = Table::of(in_order(groups(profile, |access| Some((host(access), access.cpu)))))
        .plain("cpu", |((_, cpu), ..)| cpu.number)
        .plain("node", |((_, cpu), ..)| cpu.node);
    figures(table, profile, |(_, sums, _)| sums).plain("host", |((host, _), ..)| host).done()
}

pub fn apps<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let rows = groups(profile, |access| {
        Some(&profile.processes[profile.threads[access.thread].process].name)
    });
    finish(Table::of(rows).plain("app", |(name, ..)| name), profile)
}

pub fn traffic<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let rows = in_order(groups(analysis.profile, |access| Some((access.cpu.node, access.node?))));
    let table = Table::of(rows)
        .plain("cpu_node", |(nodes, ..)| nodes.0)
        .plain("memory_node", |(nodes, ..)| nodes.1);
    finish(table, analysis.profile)
}

pub fn levels<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let name = |(level, ..): Group<Level>| match level {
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
        Table::of(in_order(groups(analysis.profile, |access| access.level))).plain("level", name),
        analysis.profile,
    )
}

pub fn functions<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.profile, &analysis.profile.code);
    let table = Table::of(groups(profile, |access| Some(Routine::at(code, access.location))))
        .plain("function", |(routine, ..)| routine.name(code))
        .plain("file", |(routine, ..)| routine.file(code))
        .plain("module", |(routine, ..)| routine.module(code));
    finish(table, profile)
}

pub fn lines<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.profile, &analysis.profile.code);
    let rows = groups(profile, |access| Some(Spot::of(code, access.location).key()));
    finish(Table::of(rows).spot(|(.., access)| Spot::of(code, access.location)), profile)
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
        .plain("cpu_nodes", move |(thread, ..)| list(nodes.get(&thread)?))
        .with("node_moves", Count, move |(thread, ..)| moves.get(&thread).copied());
    finish(table, profile)
}

pub fn ranks<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let ranks = analysis.ranks_by_process();
    let rows =
        groups(profile, |access| ranks.get(&profile.threads[access.thread].process).copied());
    let table = Table::of(in_order(rows)).plain("rank", |((_, rank), ..)| rank);
    figures(table, profile, |(_, sums, _)| sums).plain("world", |((world, _), ..)| world).done()
}
