//! The twenty sites with the most time, or the most bytes.

use std::io;

use super::job::{Job, MpipRow, SENT, VolumeLabels, sum};
use super::page::Style::*;
use super::page::{Column, Page, TOP, cells};
use crate::analyze::columns::Col;

pub const CALL: Column = Column(0, "Call", 20, Name);
const SITE: Column = Column(1, "Site", 4, Integer);
const COUNT: Column = Column(1, "Count", 10, Integer);

const TIME: &[Column] = &[
    CALL,
    SITE,
    Column(1, "Time", 10, Digits(3)),
    Column(2, "App%", 6, Decimals(2)),
    Column(2, "MPI%", 6, Decimals(2)),
    COUNT,
    Column(1, "COV", 6, Decimals(2)),
];

pub fn time(job: &Job, page: &mut Page) -> io::Result<()> {
    // There is no COV at depth 0.
    let columns = &TIME[..TIME.len() - usize::from(job.depth() == 0)];
    page.table("Aggregate Time (top twenty, descending, milliseconds)", columns)?;
    for site in job.sites().filter(|site| site.has(Col::TimeNs)).take(TOP) {
        let [op, number, app, mpi, calls, cov] =
            [Col::Op, Col::Site, Col::AppPercent, Col::MpiPercent, Col::Calls, Col::Cov]
                .map(|name| site.cell(name));
        page.row(&cells![op, number, site.milliseconds(Col::TimeNs), app, mpi, calls, cov])?;
    }
    Ok(())
}

pub fn bytes(job: &Job, volume: &VolumeLabels, page: &mut Page) -> io::Result<()> {
    let [total, mean] = ["Total", "Avrg"].map(|title| Column(1, title, 10, Digits(3)));
    page.table(
        &format!("Aggregate {} Size (top twenty, descending, bytes)", volume.top),
        &[CALL, SITE, COUNT, total, mean, Column(1, volume.share, 6, Decimals(2))],
    )?;
    let all = sum(job.sites(), volume.column);
    for site in job.sites_by(volume).into_iter().take(TOP) {
        let [op, number, calls] = [Col::Op, Col::Site, Col::Calls].map(|name| site.cell(name));
        let bytes = site.number(volume.column);
        let (mean, share) = (bytes / site.sized_calls(), 100.0 * bytes / all);
        page.row(&cells![op, number, calls, bytes, mean, share])?;
    }
    Ok(())
}

/// Writes the line that counts large messages. A rank's calls at a site are in the total if any of
/// them sent a byte.
pub fn large_messages(job: &Job, page: &mut Page) -> io::Result<()> {
    let ranks = job.sites().flat_map(|site| job.ranks_of(site));
    let senders = ranks.filter(|rank| rank.has(SENT.column));
    let [large, all] = [Col::LargeMessages, Col::Calls].map(|column| sum(senders.clone(), column));
    let threshold = job.analysis.profile.mpi.message_threshold;
    page.line("")?;
    page.line(&format!(
        "Total send/collective operation calls >= {threshold} bytes : {large} of {all} operations"
    ))
}
