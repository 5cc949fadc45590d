//! The ranks' app time and MPI time.

use std::io;

use super::job::{Extremes, Job, MpipRow, sum};
use super::page::Style::*;
use super::page::{Column, Page, cells};
use crate::analyze::columns::Col;

const SECOND: f64 = 1e9;
const TIMES: [Col; 2] = [Col::AppNs, Col::MpiNs];

const EACH: &[Column] = &[
    Column(0, "Task", 4, Integer),
    Column(1, "AppTime", 10, Digits(3)),
    Column(1, "MPITime", 10, Digits(3)),
    Column(4, "MPI%", 5, Decimals(2)),
];

const SUMMARY: &[Column] = &[
    Column(0, "", 10, Name),
    Column(1, "AppTime", 17, Decimals(6)),
    Column(1, "MPITime", 17, Decimals(6)),
    Column(1, "MPI%", 6, Decimals(2)),
    Column(1, "App Task", 10, Integer),
    Column(1, "MPI Task", 10, Integer),
];

pub fn each(job: &Job, page: &mut Page) -> io::Result<()> {
    page.table("MPI Time (seconds)", EACH)?;
    for rank in job.ranks.rows() {
        let [app, mpi] = TIMES.map(|column| rank.number(column) / SECOND);
        page.row(&cells![rank.cell(Col::Rank), app, mpi, share(mpi, app)])?;
    }
    total(job, "*", page)
}

pub fn summary(job: &Job, page: &mut Page) -> io::Result<()> {
    let [app, mpi] = TIMES.map(|column| Extremes::of(job.ranks.rows(), column));
    let extreme = |name, app: (f64, Option<u64>), mpi: (f64, Option<u64>)| {
        cells![name, app.0 / SECOND, mpi.0 / SECOND, "", app.1, mpi.1]
    };
    let deviation = |column, mean: f64| {
        let squares: f64 = job.ranks.rows().map(|rank| (rank.number(column) - mean).powi(2)).sum();
        (squares / (job.ranks.row_count as f64 - 1.0)).sqrt() / SECOND
    };
    page.table("Task Time Statistics (seconds)", SUMMARY)?;
    page.row(&extreme("Max", app.max, mpi.max))?;
    page.row(&cells!["Mean", app.mean / SECOND, mpi.mean / SECOND])?;
    page.row(&extreme("Min", app.min, mpi.min))?;
    page.row(&cells!["Stddev", deviation(Col::AppNs, app.mean), deviation(Col::MpiNs, mpi.mean)])?;
    total(job, "Aggregate", page)
}

fn total(job: &Job, name: &str, page: &mut Page) -> io::Result<()> {
    let [app, mpi] = TIMES.map(|column| sum(job.ranks.rows(), column) / SECOND);
    page.row(&cells![name, app, mpi, share(mpi, app)])
}

/// Returns the percentage of time in MPI. It is 0 for a rank that never switched profiling on, and
/// so has no app time.
fn share(mpi: f64, app: f64) -> f64 {
    if mpi == 0.0 { 0.0 } else { 100.0 * mpi / app }
}
