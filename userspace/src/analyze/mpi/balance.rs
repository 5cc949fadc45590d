//! How evenly the ranks work: over the whole run, at each collective, and through time.

use std::cmp::Reverse;

use super::tables::{callers, numbered};
use super::{Group, Sites};
use crate::analyze::Analysis;
use crate::analyze::table::Unit::*;
use crate::analyze::table::{Table, percent, total};

/// In these, most ranks leave without waiting for the last, so a short call is no sign of a late one.
const UNSYNCHRONISED: [&str; 5] = ["Reduce", "Gather", "Gatherv", "Scan", "Exscan"];

/// Useful time: that outside MPI.
#[derive(Clone, Copy)]
pub struct Balance {
    pub mean_ns: u64,
    pub most_ns: u64,
    pub busiest: Option<u32>,
}

impl Balance {
    pub fn of(mpi: &Sites) -> Option<Self> {
        let useful = mpi.ranks.iter().map(|&(rank, mpi_ns)| {
            let open_ns = total(rank.in_flight.iter().map(|call| call.waited_ns));
            (rank.app_ns.saturating_sub(mpi_ns).saturating_sub(open_ns), rank.rank)
        });
        let (most_ns, busiest) = useful.clone().max()?;
        Some(Self {
            mean_ns: total(useful.map(|(time_ns, _)| time_ns)) / mpi.ranks.len() as u64,
            most_ns,
            busiest,
        })
    }
}

/// The POP metrics.
pub fn efficiency<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let ranks = &analysis.mpi().ranks;
    let runtime_ns = ranks.iter().map(|(rank, _)| rank.app_ns).max().unwrap_or(0);
    Table::of(Balance::of(analysis.mpi()).filter(|_| !analysis.profile.mpi.untimed))
        .with("ranks", Count, |_| ranks.len())
        .with("runtime_ns", Nanoseconds, move |_| runtime_ns)
        .with("mean_useful_ns", Nanoseconds, |useful| useful.mean_ns)
        .with("max_useful_ns", Nanoseconds, |useful| useful.most_ns)
        .plain("busiest_rank", |useful| useful.busiest)
        .with("load_balance_percent", Percent, |useful| percent(useful.mean_ns, useful.most_ns))
        .with("communication_percent", Percent, move |useful| percent(useful.most_ns, runtime_ns))
        .with("parallel_percent", Percent, move |useful| percent(useful.mean_ns, runtime_ns))
        .done()
}

#[derive(Clone, Copy)]
pub struct Wait<'a> {
    site: usize,
    pub group: &'a Group<'a>,
    /// An index in [`Sites::ranks`].
    pub late: usize,
    pub waited_ns: u64,
}

/// Longest first.
pub fn latecomers<'a>(mpi: &'a Sites<'a>) -> Vec<Wait<'a>> {
    let collectives =
        numbered(mpi).filter(|(_, group)| group.site.collective && group.ranks.len() > 1);
    let wait = |(site, group)| {
        latecomer(group).map(|(late, waited_ns)| Wait { site, group, late, waited_ns })
    };
    let mut waits: Vec<_> = collectives.filter_map(wait).collect();
    waits.sort_by_key(|wait| Reverse(wait.waited_ns));
    waits
}

pub fn waits<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mpi = analysis.mpi();
    Table::of(latecomers(mpi))
        .plain("site", |wait| wait.site)
        .plain("op", |wait| &wait.group.site.op)
        .spot(|wait| wait.group.spot)
        .plain("callers", |wait| callers(&analysis.profile.code, wait.group.site))
        .plain("late_rank", |wait| mpi.ranks[wait.late].0.rank)
        .with("waited_ns", Nanoseconds, |wait| wait.waited_ns)
        .with("app_percent", Percent, |wait| percent(wait.waited_ns, mpi.app_ns))
        .done()
}

/// The index of the rank that comes last, and how much longer than it all others take.
fn latecomer(group: &Group) -> Option<(usize, u64)> {
    let calls = || {
        group
            .ranks
            .iter()
            .map(|(rank, figures)| (*rank, &figures.sums))
            .filter(|(_, sums)| sums.timed.count.min(sums.calls) > 0)
    };
    let op = group.site.op.trim_end_matches("_c");
    let (late, own) = if UNSYNCHRONISED.contains(&op) || op.starts_with("Neighbor_") {
        // Mean times of arrival compare only over the same calls.
        let most = calls().map(|(_, sums)| sums.calls).max()?;
        calls().filter(|(_, sums)| sums.calls == most).max_by_key(|(_, sums)| sums.arrival_ns)?
    } else {
        calls().min_by_key(|(_, sums)| sums.timed.sum / sums.calls)?
    };
    let each_ns = own.timed.sum / own.calls;
    let others = calls().filter(|&(rank, _)| rank != late);
    Some((
        late,
        total(
            others
                .map(|(_, sums)| sums.timed.sum.saturating_sub(each_ns.saturating_mul(sums.calls))),
        ),
    ))
}

/// All ranks get the width of the widest, and times from the first bucket of any.
pub fn timeline<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let ranks = || {
        analysis
            .mpi()
            .ranks
            .iter()
            .map(|&(rank, _)| rank)
            .filter(|rank| !rank.timeline.buckets.is_empty() && !analysis.profile.mpi.untimed)
    };
    let width_ns = ranks().map(|rank| rank.timeline.width_ns).max().unwrap_or(0).max(1);
    let first = ranks().map(|rank| rank.timeline.start_ns / width_ns).min().unwrap_or(0);
    let mut rows = Vec::new();
    for rank in ranks() {
        let (own, before) = (&rank.timeline, rows.len());
        for (index, &(app_ns, mpi_ns)) in (0u64..).zip(&own.buckets) {
            let bucket =
                own.start_ns.saturating_add(index.saturating_mul(own.width_ns)) / width_ns - first;
            match rows[before..].last_mut() {
                Some((_, last, app, mpi)) if *last == bucket => {
                    (*app, *mpi) = (total([*app, app_ns]), total([*mpi, mpi_ns]))
                }
                _ => rows.push((rank.rank, bucket, app_ns, mpi_ns)),
            }
        }
    }
    Table::of(rows)
        .plain("rank", |(rank, ..)| rank)
        .with("start_ns", Nanoseconds, move |(_, bucket, ..)| bucket * width_ns)
        .with("width_ns", Nanoseconds, move |_| width_ns)
        .with("app_ns", Nanoseconds, |(.., app_ns, _)| app_ns)
        .with("mpi_ns", Nanoseconds, |(.., mpi_ns)| mpi_ns)
        .with("app_percent", Percent, |(.., app_ns, mpi_ns)| percent(mpi_ns, app_ns))
        .done()
}
