//! The tables with a row for each rank and something else, reduced to pictures of a bounded size.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::bins::Bins;
use super::cells::{Row, rows};
use crate::analyze::table::{Table, percent, total};

const RANK_BINS: u64 = 128;
const TIME_BINS: u64 = 160;
const SPREAD_BINS: u64 = 48;

/// Each cell is a row, a column, and the percentage in MPI: overall, at the least and at the most.
pub fn timeline(table: &Table) -> Option<Value> {
    let width_ns = rows(table).next()?.whole("width_ns")?;
    let bucket = |row: Row| row.whole("start_ns")?.checked_div(width_ns);
    let ranks = Bins::of(rows(table).map(|row| row.whole("rank")), RANK_BINS);
    let buckets = Bins::of(rows(table).map(bucket), TIME_BINS);
    let mut cells = BTreeMap::new();
    for row in rows(table) {
        let [app_ns, mpi_ns] = ["app_ns", "mpi_ns"].map(|name| row.whole(name).unwrap_or(0));
        let Some(share) = percent(mpi_ns, app_ns) else { continue };
        let place = (ranks.index(row.whole("rank")), buckets.index(bucket(row)));
        let (app, mpi, least, most) = cells.entry(place).or_insert((0, 0, share, share));
        (*app, *mpi) = (total([*app, app_ns]), total([*mpi, mpi_ns]));
        (*least, *most) = (share.min(*least), share.max(*most));
    }
    let tenths = |share: f64| (share * 10.0).round() / 10.0;
    let cells = cells.into_iter().map(|((row, column), (app_ns, mpi_ns, least, most))| {
        (row, column, percent(mpi_ns, app_ns).map(tenths), tenths(least), tenths(most))
    });
    let cells: Vec<_> = cells.collect();
    Some(json!({"ranks": ranks, "buckets": buckets, "width_ns": width_ns, "cells": cells}))
}

/// Each cell is a row, a column, messages, bytes, and the messages of unknown size.
pub fn peers(table: &Table, ranks: &Table) -> Option<Value> {
    let ends = rows(table).flat_map(|row| [row.whole("from"), row.whole("to")]);
    let bins = Bins::of(ends.chain(rows(ranks).map(|row| row.whole("rank"))), RANK_BINS);
    let mut cells = BTreeMap::<_, [u64; 3]>::new();
    for row in rows(table) {
        let place = (bins.index(row.whole("from")), bins.index(row.whole("to")));
        let sums = cells.entry(place).or_default();
        for (sum, name) in sums.iter_mut().zip(["messages", "bytes", "unsized_calls"]) {
            *sum = sum.saturating_add(row.whole(name).unwrap_or(0));
        }
    }
    let cells = cells.into_iter().map(|((from, to), [messages, bytes, unsized_calls])| {
        (from, to, messages, bytes, unsized_calls)
    });
    (table.rows > 0).then(|| json!({"ranks": bins, "cells": cells.collect::<Vec<_>>()}))
}

/// One site's time, over the ranks that call it.
#[derive(Serialize)]
struct Spread {
    /// A time and its rank.
    least: (u64, Option<u64>),
    most: (u64, Option<u64>),
    /// The least and the most time in each bin of ranks.
    bins: Vec<Option<(u64, u64)>>,
}

/// Of the sites with the first numbers.
pub fn spreads(table: &Table, sites: usize) -> Value {
    let bins = Bins::of(rows(table).map(|row| row.whole("rank")), SPREAD_BINS);
    let mut spreads = BTreeMap::new();
    for row in rows(table) {
        let site = row.whole("site").filter(|&site| site <= sites as u64);
        let (Some(site), Some(time_ns)) = (site, row.whole("time_ns")) else { continue };
        let own = (time_ns, row.whole("rank"));
        let first = || Spread { least: own, most: own, bins: vec![None; bins.count] };
        let spread = spreads.entry(site).or_insert_with(first);
        (spread.least, spread.most) = (spread.least.min(own), spread.most.max(own));
        let (least, most) = spread.bins[bins.index(own.1)].get_or_insert((time_ns, time_ns));
        (*least, *most) = (time_ns.min(*least), time_ns.max(*most));
    }
    json!({"ranks": bins, "sites": spreads})
}
