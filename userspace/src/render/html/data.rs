//! What goes into the page. `script/data.js` has its types.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use serde_json::{Map, Value, json};

use super::cells::{Row, rows};
use super::{functions, ranks};
use crate::analyze::Analysis;
use crate::analyze::table::{Table, percent, total};

const MAX_ROWS: usize = 500;

/// The tables of which the page gets the first rows, which are the weightiest.
const EXCERPTS: &[(&str, usize)] = &[
    ("findings", MAX_ROWS),
    ("runs", MAX_ROWS),
    ("losses", MAX_ROWS),
    ("notes", MAX_ROWS),
    ("mpi_efficiency", MAX_ROWS),
    ("mpi_sites", MAX_ROWS),
    ("mpi_waits", MAX_ROWS),
    ("mpi_peers", MAX_ROWS),
    ("lines", MAX_ROWS),
    ("cpu_summary", 1),
    ("memory_summary", 1),
    ("memory_traffic", 64 * 64),
    ("memory_objects", MAX_ROWS),
    ("memory_functions", MAX_ROWS),
    ("memory_sharing", MAX_ROWS),
    ("counters", MAX_ROWS),
    ("statistics", MAX_ROWS),
    ("cost_basis", 1),
    ("cache_points", usize::MAX),
    ("cache_levels", MAX_ROWS),
    ("cache_nodes", 64 * 64),
];

pub fn of<'a>(analysis: &'a Analysis<'a>) -> Value {
    let mut tables = Map::new();
    for &(name, most) in EXCERPTS {
        let table = analysis.table(name);
        tables.insert(name.into(), excerpt(&table, rows(&table).take(most)));
    }
    let ranks = analysis.table("mpi_ranks");
    tables.insert("mpi_ranks".into(), excerpt(&ranks, extremes(&ranks).into_iter()));
    let calls = analysis.table("mpi_in_flight");
    tables.insert("mpi_in_flight".into(), excerpt(&calls, rarest(&calls).into_iter()));
    json!({
        "totals": totals(analysis, &ranks),
        "tables": tables,
        "worlds": ranks::worlds(analysis, &ranks),
        "spreads": ranks::spreads(&analysis.table("mpi_site_ranks"), &ranks, MAX_ROWS),
        "code": functions::of(analysis),
    })
}

fn excerpt<'t, 'a: 't>(table: &Table, kept: impl Iterator<Item = Row<'t, 'a>>) -> Value {
    json!({"total": table.rows, "rows": kept.map(Row::object).collect::<Vec<_>>()})
}

/// The ranks with the least and the most of their time in MPI, from the least.
fn extremes<'t, 'a>(ranks: &'t Table<'a>) -> Vec<Row<'t, 'a>> {
    let mut kept: Vec<_> = rows(ranks).collect();
    let share = |row: &Row| row.real("app_percent").unwrap_or(0.0);
    kept.sort_by(|a, b| share(a).total_cmp(&share(b)));
    if kept.len() > MAX_ROWS {
        kept.drain(MAX_ROWS / 2..ranks.rows - MAX_ROWS / 2);
    }
    kept
}

/// In a job that hangs, the ranks to look at are those that are not where the others of their
/// world are.
fn rarest<'t, 'a>(calls: &'t Table<'a>) -> Vec<Row<'t, 'a>> {
    let place = |row: Row<'t, 'a>| {
        (row.whole("world"), row.text("op"), row.text("module"), row.whole("offset"))
    };
    let mut counts = HashMap::<_, usize>::new();
    rows(calls).for_each(|row| *counts.entry(place(row)).or_default() += 1);
    let mut kept: Vec<_> = rows(calls).collect();
    kept.sort_by_cached_key(|&row| counts[&place(row)]);
    kept.truncate(MAX_ROWS);
    kept
}

/// The figures that an excerpt could not give.
fn totals<'a>(analysis: &'a Analysis<'a>, ranks: &Table) -> Value {
    let runs = analysis.table("runs");
    let timed = rows(ranks).filter(|row| row.whole("mpi_ns").is_some());
    let sum = |column| total(timed.clone().filter_map(|row| row.whole(column)));
    let overheads = rows(&runs).filter_map(|row| row.real("overhead_percent"));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "hosts": rows(&runs).map(|row| row.text("host")).collect::<BTreeSet<_>>().len(),
        "is_part": analysis.profile.only.is_some(),
        "processes": analysis.table("processes").rows,
        "duration_ns": rows(&runs).filter_map(|row| row.whole("duration_ns")).max(),
        "overhead_percent": overheads.reduce(f64::max),
        "partial": rows(&runs).any(|row| row.flag("partial") == Some(true)),
        "mpi_percent": percent(sum("mpi_ns"), sum("app_ns")),
        "estimated": rows(ranks).any(|row| row.flag("estimated") == Some(true)),
        "exact": rows(ranks).all(|row| row.flag("exact") == Some(true)),
        "calls_estimated": rows(ranks).any(|row| row.flag("calls_estimated") == Some(true)),
        "worlds": analysis.worlds_by_time().len(),
    })
}
