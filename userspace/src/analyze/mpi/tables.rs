//! The MPI tables.

use super::{Figures, Group, Sites, share};
use crate::analyze::Analysis;
use crate::analyze::spot::Spot;
use crate::analyze::table::Unit::*;
use crate::analyze::table::{Builder, Table};
use crate::profile::code::Code;
use crate::profile::mpi::{Site, Spread, Volume};

pub fn ranks<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    Table::of(&analysis.mpi().ranks)
        .plain("rank", |own| own.rank.rank)
        .plain("host", |own| profile.host_of(own.rank.process))
        .plain("pid", |own| profile.processes[own.rank.process].pid)
        .with("app_ns", Nanoseconds, |own| own.rank.app_ns)
        .with("mpi_ns", Nanoseconds, |own| own.mpi_ns())
        .with("app_percent", Percent, |own| share(own.mpi_ns()?, own.rank.app_ns))
        .plain("estimated", |own| own.time_is_estimate)
        .plain("exact", |own| !own.is_lower_bound && !own.rank.in_bursts)
        .plain("calls_estimated", |own| own.rank.in_bursts)
        .plain("world", |own| own.world)
        .done()
}

pub fn ops<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mpi = analysis.mpi();
    let table = Table::of(&mpi.ops).plain("op", |op| &op.site.op);
    figures(table, |op| (op.site, &op.all), |_| (mpi.app_ns, mpi.mpi_ns)).done()
}

pub fn sites<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mpi = analysis.mpi();
    let table = Table::of(numbered(mpi))
        .plain("site", |(number, _)| number)
        .plain("op", |(_, group)| &group.site.op)
        .spot(|(_, group)| group.spot)
        .plain("callers", |(_, group)| callers(&analysis.profile.code, group.site))
        .with("ranks", Count, |(_, group)| group.ranks.len())
        .with("cov", Ratio, |(_, group)| mpi.cov(group));
    figures(table, |(_, group)| (group.site, &group.all), |_| (mpi.app_ns, mpi.mpi_ns)).done()
}

pub fn site_ranks<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mpi = analysis.mpi();
    let rows = numbered(mpi)
        .flat_map(|(number, group)| group.ranks.iter().map(move |row| (number, group, row)));
    let table = Table::of(rows)
        .plain("site", |(number, ..)| number)
        .plain("op", |(_, group, _)| &group.site.op)
        .plain("rank", |(.., row)| mpi.ranks[row.0].rank.rank)
        .plain("pid", |(.., row)| analysis.profile.processes[mpi.ranks[row.0].rank.process].pid);
    let whole = |(.., row): (_, _, &(usize, _))| {
        let own = &mpi.ranks[row.0];
        (own.rank.app_ns, own.mpi_ns().unwrap_or(0))
    };
    figures(table, |(_, group, row)| (group.site, &row.1), whole)
        .plain("world", |(.., row)| mpi.ranks[row.0].world)
        .done()
}

pub fn site_frames<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let frames = numbered(analysis.mpi()).flat_map(|(number, group)| {
        group.site.stack.iter().enumerate().map(move |(level, &location)| (number, level, location))
    });
    Table::of(frames)
        .plain("site", |(number, ..)| number)
        .plain("level", |(_, level, _)| level)
        .spot(|(.., location)| Spot::of(&analysis.profile.code, location))
        .done()
}

pub fn in_flight<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let ranks = analysis.mpi().ranks.iter();
    let calls = ranks.flat_map(|own| own.rank.in_flight.iter().map(move |call| (own, call)));
    Table::of(calls.map(|(own, call)| (own, &profile.mpi.sites[call.site], call)))
        .plain("rank", |(own, ..)| own.rank.rank)
        .plain("op", |(_, site, _)| &site.op)
        .spot(|(_, site, _)| {
            site.stack.first().map(|&at| Spot::of(&profile.code, at)).unwrap_or_default()
        })
        .plain("callers", |(_, site, _)| callers(&profile.code, site))
        .with("waited_ns", Nanoseconds, |(.., call)| call.waited_ns)
        .plain("exact", |(.., call)| !call.began_earlier)
        .with("overlapped_ns", Nanoseconds, |(.., call)| call.overlapped_ns.min(call.waited_ns))
        .plain("world", |(own, ..)| own.world)
        .done()
}

/// The levels beyond the first, innermost first.
pub(super) fn callers(code: &Code, site: &Site) -> Option<String> {
    let outer = site.stack.get(1..).filter(|outer| !outer.is_empty())?;
    Some(
        outer
            .iter()
            .map(|&location| Spot::of(code, location).brief())
            .collect::<Vec<_>>()
            .join(" < "),
    )
}

pub(super) fn numbered<'a>(mpi: &'a Sites<'a>) -> impl Iterator<Item = (usize, &'a Group<'a>)> {
    (1..).zip(&mpi.sites)
}

/// The columns of any group of calls. `whole` gives the app time and the MPI time to compare with.
fn figures<'a, R: Copy + 'a>(
    table: Builder<'a, R>,
    of: impl Fn(R) -> (&'a Site, &'a Figures) + Copy + 'a,
    whole: impl Fn(R) -> (u64, u64) + Copy + 'a,
) -> Builder<'a, R> {
    let (sums, time_ns) = (move |row| &of(row).1.sums, move |row| of(row).1.time_ns);
    let timed = move |row| Some(sums(row).timed).filter(|timed| timed.count > 0);
    let moves = move |row| of(row).0.volume.is_some();
    let sized = move |row| match moves(row) {
        true => Some(sums(row).sized).filter(|sized| sized.count > 0),
        false => Some(Spread::default()),
    };
    let bytes = move |volume| {
        move |row| {
            if of(row).0.volume == Some(volume) {
                sized(row).map(|sized| sized.sum)
            } else {
                Some(0)
            }
        }
    };
    table
        .with("calls", Count, move |row| sums(row).calls)
        .with("time_ns", Nanoseconds, time_ns)
        .with("app_percent", Percent, move |row| share(of(row).1.mpi_ns()?, whole(row).0))
        .with("mpi_percent", Percent, move |row| share(of(row).1.mpi_ns()?, whole(row).1))
        .with("min_ns", Nanoseconds, move |row| Some(timed(row)?.min))
        .with("mean_ns", Nanoseconds, move |row| time_ns(row)?.checked_div(sums(row).calls))
        .with("max_ns", Nanoseconds, move |row| Some(timed(row)?.max))
        .with("stddev_ns", Nanoseconds, move |row| {
            let (count, sum) = (timed(row)?.count as f64, timed(row)?.sum as f64);
            let squares = (sums(row).squared_ns - sum * sum / count).max(0.0);
            Some((squares / (count - 1.0).max(1.0)).sqrt() as u64)
        })
        .with("sent_bytes", Bytes, bytes(Volume::Sent))
        .with("io_bytes", Bytes, bytes(Volume::Io))
        .with("rma_bytes", Bytes, bytes(Volume::Rma))
        .with("min_bytes", Bytes, move |row| Some(sized(row)?.min))
        .with("max_bytes", Bytes, move |row| Some(sized(row)?.max))
        .with("large_messages", Count, move |row| {
            sized(row).map(|_| if moves(row) { sums(row).large } else { 0 })
        })
        .with("unsized_calls", Count, move |row| {
            if moves(row) { sums(row).calls.saturating_sub(sums(row).sized.count) } else { 0 }
        })
        .plain("estimated", move |row| of(row).1.time_is_estimate)
        .plain("exact", move |row| of(row).1.is_exact())
        .plain("calls_estimated", move |row| of(row).1.calls_are_estimates)
        .with("overlapped_ns", Nanoseconds, move |row| {
            time_ns(row).and(Some(sums(row).overlapped_ns))
        })
}
