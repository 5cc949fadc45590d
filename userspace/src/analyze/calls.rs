//! Call counts, and functions with their counts beside their time.

use std::cmp::Reverse;
use std::hash::Hash;

use hashbrown::HashMap;

use super::columns::Col;
use super::routine::Routine;
use super::spot::Spot;
use super::table::{Builder, Table};
use super::{Analysis, cpu};
use crate::profile::Profile;
use crate::profile::calls::{Callee, Edge, Shortfall};

/// The edges that have something in common.
#[derive(Clone, Copy)]
struct Bundle<'a> {
    /// One from the line with most calls.
    first: &'a Edge,
    calls: u64,
    exact: bool,
}

/// The implementations of an ifunc share the name by which they were asked for.
fn callee_key<'a>(profile: &Profile, callee: &'a Callee) -> Result<Routine, &'a str> {
    callee.alias.as_deref().map_or(Ok(Routine::at(&profile.code, callee.entry)), Err)
}

fn callee_name(profile: &Profile, callee: &Callee) -> String {
    callee_key(profile, callee).map_or_else(str::to_owned, |routine| routine.name(&profile.code))
}

/// Joins the `parts` with one caller, one callee and one `key`. Most calls first.
fn join<'a, K: Eq + Hash>(
    profile: &'a Profile,
    parts: impl IntoIterator<Item = Bundle<'a>>,
    key: impl Fn(&'a Edge) -> K,
) -> Vec<Bundle<'a>> {
    let mut bundles = HashMap::new();
    for part in parts {
        let (edge, callee) = (part.first, &profile.calls.callees[part.first.callee]);
        let key = (
            key(edge),
            Routine::at(&profile.code, edge.caller.location),
            callee_key(profile, callee),
        );
        let bundle = bundles.entry(key).or_insert(Bundle { calls: 0, ..part });
        bundle.calls = bundle.calls.saturating_add(part.calls);
        bundle.exact &= part.exact;
    }
    let mut bundles: Vec<_> = bundles.into_values().collect();
    bundles.sort_by_key(|bundle| {
        (Reverse(bundle.calls), bundle.first.callee, bundle.first.caller.location)
    });
    bundles
}

fn by_line(profile: &Profile) -> Vec<Bundle<'_>> {
    let calls = &profile.calls;
    let is_exact = |edge: &Edge| {
        !calls.incomplete
            && edge.caller.is_certain
            && calls.callees[edge.callee].shortfall.is_none()
    };
    let edges = calls.edges.iter().map(|edge| Bundle {
        first: edge,
        calls: edge.calls,
        exact: is_exact(edge),
    });
    join(profile, edges, |edge| call_line(profile, edge).key())
}

fn call_line<'a>(profile: &'a Profile, edge: &Edge) -> Spot<'a> {
    let spot = Spot::of(&profile.code, edge.caller.location);
    Spot { line: spot.line.filter(|_| edge.caller.line_is_known), ..spot }
}

fn edge_table<'a>(profile: &'a Profile, bundles: Vec<Bundle<'a>>) -> Builder<'a, Bundle<'a>> {
    let code = &profile.code;
    let callee = |bundle: Bundle| &profile.calls.callees[bundle.first.callee];
    let caller = |bundle: Bundle| Routine::at(code, bundle.first.caller.location);
    let entry = move |bundle| Routine::at(code, callee(bundle).entry);
    Table::of(bundles)
        .column(Col::Caller, move |bundle| caller(bundle).name(code))
        .column(Col::Callee, move |bundle| callee_name(profile, callee(bundle)))
        .column(Col::Calls, |bundle| bundle.calls)
        .column(Col::Exact, |bundle| bundle.exact)
        .column(Col::File, |bundle| call_line(profile, bundle.first).file)
        .column(Col::Line, |bundle| call_line(profile, bundle.first).line)
        .column(Col::Module, |bundle| call_line(profile, bundle.first).module)
        .column(Col::Offset, |bundle| call_line(profile, bundle.first).offset)
        .column(Col::TailCall, |bundle| bundle.first.caller.is_tail_call)
        .column(Col::CallerFile, move |bundle| caller(bundle).file(code))
        .column(Col::CalleeFile, move |bundle| entry(bundle).file(code))
        .column(Col::CalleeModule, move |bundle| entry(bundle).module(code))
}

pub fn edges<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    edge_table(analysis.profile, join(analysis.profile, by_line(analysis.profile), |_| ())).build()
}

pub fn sites<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    edge_table(analysis.profile, by_line(analysis.profile)).build()
}

#[derive(Clone, Copy, Default)]
struct Function<'a> {
    share: cpu::Share,
    /// `None` if it was not probed.
    calls: Option<u64>,
    alias: Option<&'a str>,
    shortfall: Option<Shortfall>,
}

pub fn functions<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, code) = (analysis.profile, &analysis.profile.code);
    let shares = cpu::by_routine(profile).into_iter();
    let mut functions: HashMap<_, _> = shares
        .map(|(routine, share)| (routine, Function { share, ..Function::default() }))
        .collect();
    let mut calls = vec![0u64; profile.calls.callees.len()];
    for edge in &profile.calls.edges {
        calls[edge.callee.index()] = calls[edge.callee.index()].saturating_add(edge.calls);
    }
    for (callee, calls) in profile.calls.callees.iter().zip(calls) {
        let routine = Routine::at(code, callee.entry);
        if calls > 0
            || callee.shortfall == Some(Shortfall::Refused)
            || functions.contains_key(&routine)
        {
            let function = functions.entry(routine).or_default();
            function.calls = Some(function.calls.unwrap_or(0).saturating_add(calls));
            (function.alias, function.shortfall) =
                (callee.alias.as_deref(), function.shortfall.or(callee.shortfall));
        }
    }
    let mut rows: Vec<_> = functions.into_iter().collect();
    rows.sort_by_key(|&(routine, row)| {
        (Reverse((row.share.own, row.share.total, row.calls)), routine)
    });
    let exact =
        |row: Function| row.calls.map(|_| row.shortfall.is_none() && !profile.calls.incomplete);
    let table = Table::of(rows)
        .column(Col::Function, |(routine, row)| {
            row.alias.map_or_else(|| routine.name(code), str::to_owned)
        })
        .column(Col::File, |(routine, _)| routine.file(code))
        .column(Col::Module, |(routine, _)| routine.module(code));
    cpu::share_columns(table, profile, |(_, row)| row.share)
        .column(Col::Calls, |(_, row)| row.calls)
        .column(Col::Exact, move |(_, row)| exact(row))
        .column(Col::SelfNsPerCall, move |(_, row)| {
            let known = exact(row)? && profile.cpu.period_ns > 0;
            row.share
                .own
                .saturating_mul(profile.cpu.period_ns)
                .checked_div(row.calls?)
                .filter(|_| known)
        })
        .build()
}

/// Names the functions whose counts fall short, and says why.
pub fn notes(profile: &Profile) -> Vec<String> {
    const NAMED: usize = 3;
    let causes = [
        (Shortfall::TooHot, "were too hot to go on counting (--no-guard counts them all)"),
        (Shortfall::Refused, "start with an instruction that the kernel cannot probe"),
        (Shortfall::Late, "may have run before they were probed"),
    ];
    let note = |(shortfall, cause)| {
        let mut callees =
            profile.calls.callees.iter().filter(|callee| callee.shortfall == Some(shortfall));
        let names: Vec<_> =
            callees.by_ref().take(NAMED).map(|callee| callee_name(profile, callee)).collect();
        let more =
            Some(callees.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
        (!names.is_empty()).then(|| {
            format!("functions that {cause}: {}{}", names.join(", "), more.unwrap_or_default())
        })
    };
    causes.into_iter().filter_map(note).collect()
}
