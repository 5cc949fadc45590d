//! The sections with every site: rank by rank in the verbose form, and by extreme ranks in the
//! concise one.

use std::io;

use super::job::{Extremes, Job, MpipRow, VolumeLabels, sum};
use super::page::Style::*;
use super::page::{Column, Page, cells};
use crate::analyze::columns::Col;
use crate::analyze::table::{Cell, Row};

const NAME: Column = Column(0, "Name", 17, Name);
const SITE: Column = Column(1, "Site", 4, Integer);
const RANK: Column = Column(1, "Rank", 4, Integer);
const MAX: Column = Column(1, "Max", 9, Digits(4));
const MEAN: Column = Column(1, "Mean", 9, Digits(4));
const MIN: Column = Column(1, "Min", 9, Digits(4));

const TIME: &[Column] = &[
    NAME,
    SITE,
    RANK,
    Column(1, "Count", 6, Integer),
    Column(1, "Max", 8, Digits(3)),
    Column(1, "Mean", 8, Digits(3)),
    Column(1, "Min", 8, Digits(3)),
    Column(1, "App%", 6, Decimals(2)),
    Column(1, "MPI%", 6, Decimals(2)),
];

const BYTES: &[Column] = &[
    NAME,
    SITE,
    RANK,
    Column(1, "Count", 7, Integer),
    MAX,
    MEAN,
    MIN,
    Column(1, "Sum", 9, Digits(4)),
];

const EXTREMES: &[Column] = &[
    NAME,
    SITE,
    Column(1, "Tasks", 7, Integer),
    MAX,
    MEAN,
    MIN,
    Column(1, "MaxRnk", 6, Integer),
    Column(1, "MinRnk", 6, Integer),
];

pub fn time(job: &Job, min_percent: f64, page: &mut Page) -> io::Result<()> {
    let count = sum(job.sites(), Col::Ranks);
    page.table(&format!("Callsite Time statistics (all, milliseconds): {count}"), TIME)?;
    paragraphs(job.sites().collect(), page, |site, page| {
        let mut line = |rank: Cell, row: Row| {
            let [op, number, calls, app, mpi] =
                [Col::Op, Col::Site, Col::Calls, Col::AppPercent, Col::MpiPercent]
                    .map(|name| row.cell(name));
            let [max, all, min] =
                [Col::MaxNs, Col::TimeNs, Col::MinNs].map(|name| row.milliseconds(name));
            page.row(&cells![
                op,
                number,
                rank,
                calls,
                max,
                all / row.number(Col::Calls),
                min,
                app,
                mpi
            ])
        };
        for row in job.ranks_of(site) {
            let share = row.number(Col::MpiPercent);
            if share >= min_percent || share.is_nan() {
                line(row.cell(Col::Rank), row)?;
            }
        }
        line("*".into(), site)
    })
}

pub fn bytes(job: &Job, volume: &VolumeLabels, page: &mut Page) -> io::Result<()> {
    page.table(&format!("Callsite {}", volume.verbose), BYTES)?;
    let sites = job.sites().filter(|site| site.has(volume.column));
    paragraphs(sites.collect(), page, |site, page| {
        let mut line = |rank: Cell, [calls, sized, max, min, bytes]: [f64; 5]| {
            let (op, number) = (site.cell(Col::Op), site.cell(Col::Site));
            page.row(&cells![op, number, rank, calls, max, bytes / sized, min, bytes])
        };
        // Ranks that moved nothing are left out of the last line too.
        let (mut calls, mut sized, mut max, mut min) = (0.0, 0.0, f64::NAN, f64::NAN);
        for row in job.ranks_of(site).filter(|row| row.has(volume.column)) {
            let [own_calls, own_max, own_min, bytes] =
                [Col::Calls, Col::MaxBytes, Col::MinBytes, volume.column]
                    .map(|name| row.number(name));
            let own_sized = row.sized_calls();
            line(row.cell(Col::Rank), [own_calls, own_sized, own_max, own_min, bytes])?;
            (calls, sized) = (calls + own_calls, sized + own_sized);
            (max, min) = (max.max(own_max), min.min(own_min));
        }
        line("*".into(), [calls, sized, max, min, site.number(volume.column)])
    })
}

/// Writes a paragraph for each site, sorted by operation and then by number, with an empty line
/// between any two.
fn paragraphs<'t, 'a>(
    mut sites: Vec<Row<'t, 'a>>,
    page: &mut Page,
    write: impl Fn(Row<'t, 'a>, &mut Page) -> io::Result<()>,
) -> io::Result<()> {
    sites.sort_by_cached_key(|site| site.text(Col::Op));
    for (index, site) in sites.into_iter().enumerate() {
        if index > 0 {
            page.line("")?;
        }
        write(site, page)?;
    }
    Ok(())
}

pub fn time_extremes(job: &Job, page: &mut Page) -> io::Result<()> {
    let title = "Time statistics (all callsites, milliseconds)";
    extremes(job, title, &Vec::from_iter(job.sites()), (Col::TimeNs, 1e6), page)
}

pub fn byte_extremes(job: &Job, volume: &VolumeLabels, page: &mut Page) -> io::Result<()> {
    extremes(job, volume.concise, &job.sites_by(volume), (volume.column, 1.0), page)
}

fn extremes(
    job: &Job,
    title: &str,
    sites: &[Row],
    (column, unit): (Col, f64),
    page: &mut Page,
) -> io::Result<()> {
    page.table(&format!("Callsite {title}: {}", sites.len()), EXTREMES)?;
    for &site in sites {
        let Extremes { mean, max, min } = Extremes::of(job.ranks_of(site), column);
        let [op, number, ranks] = [Col::Op, Col::Site, Col::Ranks].map(|name| site.cell(name));
        page.row(&cells![
            op,
            number,
            ranks,
            max.0 / unit,
            mean / unit,
            min.0 / unit,
            max.1,
            min.1
        ])?;
    }
    Ok(())
}
