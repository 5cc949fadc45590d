//! The tables with a row for each rank and something else, reduced to pictures of a bounded size.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};
use serde::Serialize;
use serde_json::{Value, json};

use super::bins::Bins;
use crate::analyze::columns::Col;
use crate::analyze::table::{Row, Table, percent, total};
use crate::analyze::{Analysis, TableId};

const RANK_BINS: u64 = 128;
const TIME_BINS: u64 = 160;
const SPREAD_BINS: u64 = 48;

/// At most this many worlds get pictures.
const MAX_WORLDS: usize = 8;

/// Returns the pictures of the worlds with the most app time, from the largest.
pub fn worlds<'a>(analysis: &'a Analysis<'a>, ranks: &Table) -> Vec<Value> {
    let [times, messages] = [TableId::MpiTimeline, TableId::MpiPeers].map(|id| analysis.table(id));
    let pictures = |number: usize| {
        let is_own = |row: &Row| row.integer(Col::World) == Some(number as u64);
        json!({
            "number": number,
            "timeline": timeline(times.rows().filter(is_own)),
            "peers": peers(messages.rows().filter(is_own), ranks.rows().filter(is_own)),
        })
    };
    analysis.worlds_by_time().into_iter().take(MAX_WORLDS).map(pictures).collect()
}

/// Returns the heat map of ranks over time. Each cell has a row, a column, the overall, least
/// and greatest percentage in MPI, and the percentage of its time that was app time.
fn timeline<'t, 'a: 't>(rows: impl Iterator<Item = Row<'t, 'a>> + Clone) -> Option<Value> {
    let width_ns = rows.clone().next()?.integer(Col::WidthNs)?;
    let bucket = |row: Row| row.integer(Col::StartNs)?.checked_div(width_ns);
    let ranks = Bins::of(rows.clone().map(|row| row.integer(Col::Rank)), RANK_BINS);
    let buckets = Bins::of(rows.clone().map(bucket), TIME_BINS);
    let mut members = vec![0u64; ranks.count];
    for rank in rows.clone().map(|row| row.integer(Col::Rank)).collect::<HashSet<_>>() {
        members[ranks.index(rank)] += 1;
    }
    let mut cells = BTreeMap::new();
    for row in rows {
        let [app_ns, mpi_ns] = [Col::AppNs, Col::MpiNs].map(|name| row.integer(name).unwrap_or(0));
        let Some(share) = row.real(Col::AppPercent) else { continue };
        let place = (ranks.index(row.integer(Col::Rank)), buckets.index(bucket(row)));
        let (app, mpi, least, most) = cells.entry(place).or_insert((0, 0, share, share));
        (*app, *mpi) = (total([*app, app_ns]), total([*mpi, mpi_ns]));
        (*least, *most) = (share.min(*least), share.max(*most));
    }
    let tenths = |share: f64| (share * 10.0).round() / 10.0;
    let cells = cells.into_iter().map(|((row, column), (app_ns, mpi_ns, least, most))| {
        let whole_ns = width_ns.saturating_mul(buckets.width).saturating_mul(members[row]);
        let [all, covered] =
            [percent(mpi_ns.min(app_ns), app_ns), percent(app_ns.min(whole_ns), whole_ns)];
        (row, column, all.map(tenths), tenths(least), tenths(most), covered.map(tenths))
    });
    let cells: Vec<_> = cells.collect();
    Some(json!({"ranks": ranks, "buckets": buckets, "width_ns": width_ns, "cells": cells}))
}

/// Returns the heat map of senders and receivers. Each cell has a row, a column, the messages,
/// their bytes, and the messages of unknown size.
fn peers<'t, 'a: 't, 'r, 'b: 'r>(
    pairs: impl Iterator<Item = Row<'t, 'a>> + Clone,
    ranks: impl Iterator<Item = Row<'r, 'b>>,
) -> Option<Value> {
    let is_estimate = pairs.clone().any(|row| row.is(Col::CallsEstimated));
    let ends = pairs.clone().flat_map(|row| [row.integer(Col::From), row.integer(Col::To)]);
    let ranks: Vec<_> = ranks.map(|row| row.integer(Col::Rank)).collect();
    let bins = Bins::of(ends.chain(ranks.iter().copied()), RANK_BINS);
    let senders: BTreeSet<_> = ranks.iter().map(|&rank| bins.index(rank)).collect();
    let mut cells = BTreeMap::<_, [u64; 3]>::new();
    for row in pairs {
        let place = (bins.index(row.integer(Col::From)), bins.index(row.integer(Col::To)));
        let sums = cells.entry(place).or_default();
        for (sum, name) in sums.iter_mut().zip([Col::Messages, Col::Bytes, Col::UnsizedCalls]) {
            *sum = sum.saturating_add(row.integer(name).unwrap_or(0));
        }
    }
    let cells = cells.into_iter().map(|((from, to), [messages, bytes, unsized_calls])| {
        (from, to, messages, bytes, unsized_calls)
    });
    let cells: Vec<_> = cells.collect();
    (!cells.is_empty()).then(
        || json!({"ranks": bins, "senders": senders, "cells": cells, "estimated": is_estimate}),
    )
}

/// One site's time, over the ranks of the world that spends the most there.
#[derive(Serialize)]
struct Spread {
    world: Option<u64>,
    ranks: Bins,
    /// This and `most` each have a time, and the rank that took it.
    least: (u64, Option<u64>),
    most: (u64, Option<u64>),
    /// Each bin of ranks has its least and its greatest time.
    bins: Vec<Option<(u64, u64)>>,
}

/// Returns the spread of each site whose number is at most `sites`.
pub fn spreads(table: &Table, ranks: &Table, sites: usize) -> Value {
    let mut members = HashMap::<_, Vec<_>>::new();
    for row in ranks.rows() {
        members.entry(row.integer(Col::World)).or_default().push(row.integer(Col::Rank));
    }
    let bins = |(world, ranks): (_, Vec<_>)| (world, Bins::of(ranks.into_iter(), SPREAD_BINS));
    let bins: HashMap<_, _> = members.into_iter().map(bins).collect();
    let timed = table.rows().filter_map(|row| {
        let site = row.integer(Col::Site).filter(|&site| site <= sites as u64)?;
        Some((site, row.integer(Col::World), (row.integer(Col::TimeNs)?, row.integer(Col::Rank))))
    });

    let mut times = BTreeMap::<_, BTreeMap<_, u64>>::new();
    for (site, world, (time_ns, _)) in timed.clone() {
        let sum = times.entry(site).or_default().entry(world).or_default();
        *sum = sum.saturating_add(time_ns);
    }
    let costliest = |(site, worlds): (u64, BTreeMap<_, u64>)| {
        Some((site, worlds.into_iter().max_by_key(|&(_, time_ns)| time_ns)?.0))
    };
    let chosen: HashSet<_> = times.into_iter().filter_map(costliest).collect();

    let mut spreads = BTreeMap::new();
    for (site, world, own) in timed.filter(|&(site, world, _)| chosen.contains(&(site, world))) {
        let (Some(bins), time_ns) = (bins.get(&world), own.0) else { continue };
        let first =
            || Spread { world, ranks: *bins, least: own, most: own, bins: vec![None; bins.count] };
        let spread = spreads.entry(site).or_insert_with(first);
        (spread.least, spread.most) = (spread.least.min(own), spread.most.max(own));
        let (least, most) = spread.bins[bins.index(own.1)].get_or_insert((time_ns, time_ns));
        (*least, *most) = (time_ns.min(*least), time_ns.max(*most));
    }
    json!(spreads)
}
