//! Findings about how much memory a program uses.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};

use super::memory::{groups, time_ns};
use super::{Finding, RunScale, with_noun};
use crate::analyze::memory::objects::{MergedObject, ObjectCatalogue};
use crate::analyze::routine::Routine;
use crate::analyze::source_line::SourceLine;
use crate::analyze::table::total;
use crate::analyze::{Analysis, amount};
use crate::profile::memory::{Access, AccessTotals, Object};
use crate::profile::{Id, Profile, Thread};

/// A leak has at least this much in each process, and this part of what those have had resident.
const LEAST_LEAK_BYTES: u64 = 4 << 20;
const LEAST_LEAK_PART: u64 = 20;

/// It grows by this part of its last size in each of the last three fifths of the time. Even growth
/// from the start would be a fifth.
const LEAST_GROWTH_PART: u64 = 12;

/// A cache that is larger than this is shared with other machines, or hardly faster than memory.
const LARGEST_CACHE_BYTES: u64 = 64 << 20;

/// An object is one of a loop's large ones if the loop works on this part of a cache's worth of it.
const LARGE_PART: u64 = 8;

/// A function waits for memory only if it spends this share of its time at accesses to such objects.
const LEAST_STALLED_SHARE: f64 = 0.5;

/// The same accesses would take at most this share of their time if they hit in a cache.
const CACHED_SHARE: f64 = 0.5;

pub fn leak<'a>(analysis: &'a Analysis<'a>, _: RunScale) -> Option<Finding<'a>> {
    let (profile, catalogue) = (analysis.profile, ObjectCatalogue::of(analysis.profile));
    let resident: HashMap<_, _> = profile.memory.peak_rss_bytes.iter().copied().collect();
    let leaked = |object: &MergedObject<'a>| {
        let (unfreed, [_, second, third, fourth]) =
            (object.heap?.unfreed_bytes?, object.heap?.history?);
        let grows = |pair: &[u64]| pair[1].saturating_sub(pair[0]) >= unfreed / LEAST_GROWTH_PART;
        let peaks =
            total(object.growers.iter().filter_map(|process| resident.get(process).copied()));
        let least = (LEAST_LEAK_BYTES * object.growers.len() as u64).max(peaks / LEAST_LEAK_PART);
        let is_leak = unfreed >= least && [second, third, fourth, unfreed].windows(2).all(grows);
        is_leak.then_some((unfreed, second, object.growers.len(), object.source_line))
    };
    let leaks: Vec<_> = catalogue.all().filter_map(leaked).collect();
    let &(unfreed, earlier, processes, source_line) =
        leaks.iter().max_by_key(|(unfreed, ..)| *unfreed)?;
    let spread = (processes > 1).then(|| format!(" in {processes} processes"));
    let more = (leaks.len() > 1)
        .then(|| format!(" The same goes for {}.", with_noun(leaks.len() - 1, "other line")));
    Some(Finding {
        kind: "leak",
        title: "Memory grows steadily".into(),
        evidence: format!(
            "{} from this line were not freed{}. They were {} after two fifths of the run, and grew to its end.{}",
            amount::bytes(unfreed as f64),
            spread.unwrap_or_default(),
            amount::bytes(earlier as f64),
            more.unwrap_or_default()
        ),
        advice: "Free each block when it is no longer needed, or allocate one and reuse it.",
        saving_ns: None,
        source_line,
    })
}

/// The accesses of one function, by the object and the thread.
type Uses = HashMap<Id<Object>, HashMap<Id<Thread>, AccessTotals>>;

pub fn memory_bound<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let (profile, code) = (analysis.profile, &analysis.profile.code);
    let (cache_bytes, sharing_cpus) = profile.memory.last_cache?;
    let mut functions = HashMap::<_, Uses>::new();
    for (access, totals) in
        profile.memory.accesses.iter().filter(|(own, _)| !code.is_in_sonde(own.location))
    {
        let uses = functions.entry(Routine::at(code, access.location)).or_default();
        uses.entry(access.object).or_default().entry(access.thread).or_default().add(totals);
    }
    let mut self_ns = HashMap::<_, f64>::new();
    for (sample, count) in &profile.cpu.samples {
        if let Some(location) = profile.stacks.locations(sample.stack).next() {
            *self_ns.entry(Routine::at(code, location)).or_default() +=
                *count as f64 * profile.cpu.period_ns as f64;
        }
    }
    let judge = |(&routine, uses): (&Routine, &Uses)| {
        let (large, bytes) =
            beyond_cache(profile, uses, cache_bytes.min(LARGEST_CACHE_BYTES), sharing_cpus)?;
        let samples =
            total(large.iter().flat_map(|object| uses[object].values()).map(|own| own.samples));
        let stalled_ns = time_ns(profile, scale, samples);
        let is_stalled =
            self_ns.get(&routine).is_none_or(|own_ns| stalled_ns >= LEAST_STALLED_SHARE * own_ns);
        is_stalled.then_some((samples, routine, large, bytes))
    };
    let (samples, routine, large, bytes) = functions
        .iter()
        .filter_map(judge)
        .max_by_key(|&(samples, routine, ..)| (samples, routine))?;

    let is_own = |access: &Access| {
        large.contains(&access.object) && Routine::at(code, access.location) == routine
    };
    let catalogue = ObjectCatalogue::of(profile);
    let objects = groups(profile, |access| is_own(access).then(|| catalogue.index(access.object)));
    let lines = groups(profile, |access| {
        is_own(access).then(|| SourceLine::of(code, access.location).key())
    });
    let mut names: Vec<_> = objects
        .iter()
        .take(3)
        .map(|(.., access)| catalogue.get(access.object).describe())
        .collect();
    names.extend((objects.len() > 3).then(|| with_noun(objects.len() - 3, "other object")));
    let stalled_ns = time_ns(profile, scale, samples);
    Some(Finding {
        kind: "memory_bound",
        title: "A loop waits for memory".into(),
        evidence: format!(
            "{:.0}% of the CPU time is spent at its accesses to {}. A process works on about {} of that, and the last cache holds {}.",
            100.0 * stalled_ns / scale.cpu_ns,
            names.join(", "),
            amount::bytes(bytes as f64),
            amount::bytes(cache_bytes as f64)
        ),
        advice: "Touch less memory, or each piece more often while it is in the cache: fuse or block loops, use smaller types, and keep look-ups in order.",
        saving_ns: Some(scale.saving((1.0 - CACHED_SHARE) * stalled_ns)?),
        source_line: SourceLine::of(code, lines.first()?.2.location),
    })
}

/// Returns the large objects of the processes in which a function works on more than their share of the
/// cache, and the most bytes that it works on in one process.
fn beyond_cache(
    profile: &Profile,
    uses: &Uses,
    cache_bytes: u64,
    sharing_cpus: u32,
) -> Option<(HashSet<Id<Object>>, u64)> {
    let mut processes = HashMap::<_, Vec<_>>::new();
    for (&id, by_thread) in uses {
        let object = &profile.memory.objects[id];
        let size = object.bytes.unwrap_or(0);
        // Two random places in a range are a third of it apart. Samples without an element have no place.
        let reach = |own: &AccessTotals| {
            own.distance.checked_div(own.spaced).map_or(size, |mean| mean.saturating_mul(3))
        };
        processes
            .entry(object.process)
            .or_default()
            .push((id, total(by_thread.values().map(reach)).min(size)));
    }
    let on_each_host = processes.len().div_ceil(profile.runs.len().max(1)) as u64;
    let share = cache_bytes / on_each_host.min(sharing_cpus.into()).max(1);
    let worked_on =
        |objects: &Vec<(Id<Object>, u64)>| total(objects.iter().map(|&(_, bytes)| bytes));
    let mut beyond: Vec<_> =
        processes.into_values().filter(|objects| worked_on(objects) > share).collect();
    beyond.sort_by_key(|objects| Reverse(worked_on(objects)));
    let most = worked_on(beyond.first()?);
    let large = beyond.into_iter().flatten().filter(|&(_, bytes)| bytes >= share / LARGE_PART);
    Some((large.map(|(id, _)| id).collect(), most))
}
