//! Adds the rows of `perf stat` up, over runs, intervals, CPUs and kinds of core.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::{Counts, Row, number};
use crate::profile::costs::canonical_name;
use crate::profile::counters::{CYCLES, CountedEvent, Counters, MAX_EVENTS};
use crate::profile::job::some_of;

/// The names of the PMUs of cores start with these.
const CORE_PMUS: [&str; 4] = ["cpu_", "armv8_", "armv9_", "apple_"];

/// The kernel counts these generic events as these of Arm's.
const ARM_EVENTS: [(&str, &str); 8] = [
    ("cpu_cycles", "cycles"),
    ("inst_retired", "instructions"),
    ("br_retired", "branches"),
    ("br_mis_pred", "branch-misses"),
    ("l1d_cache", "L1-dcache-loads"),
    ("l1d_cache_refill", "L1-dcache-load-misses"),
    ("stall_frontend", "stalled-cycles-frontend"),
    ("stall_backend", "stalled-cycles-backend"),
];

/// Numbers the runs that follow each other without a line between them: their rows repeat in order.
fn split_repeats(rows: &mut [(usize, Row)]) {
    let mut runs = 0;
    for run in rows.chunk_by_mut(|one, other| one.0 == other.0) {
        let is_same = |one: usize, other: usize| {
            (&run[one].1.place, &run[one].1.event) == (&run[other].1.place, &run[other].1.event)
        };
        let repeats = |&length: &usize| {
            run.len().is_multiple_of(length)
                && (length..run.len()).all(|at| is_same(at, at - length))
        };
        let length = (1..run.len()).find(repeats).unwrap_or(run.len());
        for repeat in run.chunks_mut(length) {
            runs += 1;
            repeat.iter_mut().for_each(|(number, _)| *number = runs);
        }
    }
}

/// Splits an event into its kind of core, its name and its modifiers.
fn parts(event: &str) -> (&str, String, &str) {
    let is_core = |pmu: &str| pmu == "cpu" || CORE_PMUS.iter().any(|start| pmu.starts_with(start));
    let (pmu, rest, after) = match event.splitn(3, '/').collect::<Vec<_>>()[..] {
        [pmu, rest, after] if is_core(pmu) && !rest.contains('=') => (pmu, rest, after),
        _ => ("", event, ""),
    };
    let is_modifier = |(_, letters): &(&str, &str)| {
        letters.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter))
    };
    let (name, modifiers) = rest.rsplit_once(':').filter(is_modifier).unwrap_or((rest, after));
    let generic = ARM_EVENTS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
    (pmu, canonical_name(generic.map_or(name, |&(_, generic)| generic)), modifiers)
}

/// Each row comes with the number of its run.
pub fn sum(mut rows: Vec<(usize, Row)>) -> Result<Counts> {
    split_repeats(&mut rows);
    let (all_runs, mut doubled) = (rows.last().map_or(0, |&(run, _)| run), BTreeSet::new());
    // After intervals, --summary repeats their sum.
    let is_interval = |row: &Row| row.place.first().is_some_and(|time| number(time).is_some());
    let with_intervals: BTreeSet<_> =
        rows.iter().filter(|(_, row)| is_interval(row)).map(|&(run, _)| run).collect();
    let (mut order, mut events) =
        (Vec::new(), BTreeMap::<_, BTreeMap<_, BTreeMap<_, BTreeMap<_, &Row>>>>::new());
    for (run, row) in
        rows.iter().filter(|(run, row)| is_interval(row) || !with_intervals.contains(run))
    {
        let (pmu, name, modifiers) = parts(&row.event);
        order.extend((!events.contains_key(&name)).then(|| name.clone()));
        ensure!(order.len() <= MAX_EVENTS, "it has more than {MAX_EVENTS} different events");
        // An event that is in two groups is the same count twice.
        let first = events
            .entry(name.clone())
            .or_default()
            .entry(modifiers)
            .or_default()
            .entry((run, &row.place))
            .or_default()
            .entry(pmu)
            .or_insert(row);
        doubled.extend((!std::ptr::eq(*first, row)).then_some(name));
    }
    let (mut counters, mut in_some_runs) = (Counters::default(), BTreeSet::new());
    for name in order {
        let forms = &events[&name];
        // `cycles` covers `cycles:u`, but `cycles:u` and `cycles:k` add up.
        let has_whole = forms.contains_key("");
        let runs: BTreeSet<_> =
            forms.values().flat_map(BTreeMap::keys).map(|&(run, _)| run).collect();
        in_some_runs.extend((runs.len() < all_runs).then(|| name.clone()));
        if name == CYCLES {
            let covers = |own, other| {
                forms.keys().any(|form: &&str| form.contains(own) || !form.contains(other))
            };
            counters.lacks_some_cycles = !(covers('u', 'k') && covers('k', 'u'));
        }
        let places = || {
            forms
                .iter()
                .filter(|(modifiers, _)| modifiers.is_empty() || !has_whole)
                .flat_map(|(_, places)| places.values())
        };
        let counted: Vec<_> = places().filter_map(across_cores).collect();
        let total = (!counted.is_empty()).then(|| {
            let (count, shares) = counted
                .iter()
                .fold((0.0, 0.0), |(sum, shares), (count, share)| (sum + count, shares + share));
            (count.round() as u64, shares / counted.len() as f64)
        });
        let missing = places()
            .flat_map(BTreeMap::values)
            .find_map(|row| row.count.err())
            .filter(|_| total.is_none());
        counters.events.push(CountedEvent { name, missing: missing.map(String::from) });
        counters.totals.push(total);
    }
    let remarks = [
        (doubled, "more than once in a run, so only the first count is used"),
        (
            in_some_runs,
            "in only some of the runs, which are summed, so ratios to other events are off",
        ),
    ];
    let note = |(names, remark): (BTreeSet<String>, _)| {
        (!names.is_empty())
            .then(|| format!("{}: counted {remark}", some_of(&Vec::from_iter(names))))
    };
    Ok(Counts { counters, notes: remarks.into_iter().filter_map(note).collect() })
}

/// Combines an event's counts from the kinds of core of a hybrid CPU. perf scales each of them up
/// to the whole time, though a thread is only ever on one kind.
fn across_cores(rows: &BTreeMap<&str, &Row>) -> Option<(f64, f64)> {
    let counted: Vec<_> =
        rows.values().filter_map(|row| Some((row.count.ok()?, row.share))).collect();
    let shares: f64 = counted.iter().map(|(_, share)| share).sum();
    match counted[..] {
        [] => None,
        [_, _, ..] if shares > 0.0 && shares < 1.005 => Some((
            counted.iter().map(|(count, share)| count * share).sum::<f64>() / shares,
            shares.min(1.0),
        )),
        _ => Some((counted.iter().map(|(count, _)| count).sum(), shares / counted.len() as f64)),
    }
}
