//! Calls by the size of their communicator and of their message.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use super::job::{Job, MpipRow, SENT, sum};
use super::page::Style::*;
use super::page::{Column, Page, TOP, cells};
use super::top::CALL;
use crate::analyze::TableId;
use crate::analyze::columns::Col;
use crate::analyze::table::Row;

/// mpiP's first bin ends here, and so holds four of sonde's.
const FIRST_BIN_END: u64 = 7;

struct Histogram {
    is_collective: bool,
    /// This column of `mpi_sizes` is summed for each bin.
    weight: Col,
    title: &'static str,
    share: &'static str,
    if_empty: &'static str,
}

pub fn collective(job: &Job, page: &mut Page) -> io::Result<()> {
    let histogram = Histogram {
        is_collective: true,
        weight: Col::TimeNs,
        title: "Aggregate Collective Time (top twenty, descending)",
        share: "MPI Time %",
        if_empty: "No collective operations to report",
    };
    histogram.write(job, sum(job.sites(), Col::TimeNs), page)
}

pub fn point_to_point(job: &Job, page: &mut Page) -> io::Result<()> {
    let histogram = Histogram {
        is_collective: false,
        weight: Col::Bytes,
        title: "Aggregate Point-To-Point Sent (top twenty, descending)",
        share: "MPI Sent %",
        if_empty: "No point to point operations to report",
    };
    histogram.write(job, sum(job.sites(), SENT.column), page)
}

impl Histogram {
    fn write(&self, job: &Job, whole: f64, page: &mut Page) -> io::Result<()> {
        let sizes = job.analysis.table(TableId::MpiSizes);
        let mut bins = BTreeMap::<_, Option<u64>>::new();
        for row in sizes.rows() {
            if row.is(Col::Collective) == self.is_collective && row.has(self.weight) {
                let ranks = bounds(row, Col::RanksFrom, Col::RanksTo);
                let bytes = bounds(row, Col::BytesFrom, Col::BytesTo);
                let bin = bins.entry((row.text(Col::Op), ranks, bytes)).or_default();
                *bin =
                    bin.iter().copied().chain(row.integer(self.weight)).reduce(u64::saturating_add);
            }
        }
        if bins.is_empty() {
            return page.section(self.title).and_then(|()| page.line(self.if_empty));
        }
        let mut bins = Vec::from_iter(bins);
        bins.sort_by_key(|&(_, weight)| Reverse(weight));

        let [ranks, bytes] = ["Comm Size", "Data Size"].map(|title| Column(2, title, 20, Integer));
        page.table(self.title, &[CALL, Column(1, self.share, 10, Digits(3)), ranks, bytes])?;
        for ((op, ranks, bytes), weight) in bins.into_iter().take(TOP) {
            let share = weight.map(|weight| 100.0 * weight as f64 / whole);
            page.row(&cells![op.as_deref(), share, range(ranks), range(bytes)])?;
        }
        Ok(())
    }
}

fn bounds(row: Row, from: Col, to: Col) -> Option<(u64, u64)> {
    let (from, to) = (row.integer(from)?, row.integer(to)?);
    Some(if to <= FIRST_BIN_END { (0, FIRST_BIN_END) } else { (from, to) })
}

fn range(bounds: Option<(u64, u64)>) -> String {
    let (from, to) = bounds.map_or((-1, -1), |(from, to)| (i128::from(from), i128::from(to)));
    format!("{from:8} - {to:8}")
}
