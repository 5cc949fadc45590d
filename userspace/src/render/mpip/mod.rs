//! The report of mpiP 3.5, for the scripts that read it. docs/mpip.md lists the differences.

mod callsites;
mod detail;
mod header;
mod histograms;
mod job;
mod page;
mod tasks;
mod top;

use std::io::{self, Write};

use self::job::{IO, Job, RMA, SENT};
use self::page::Page;
use crate::analyze::Analysis;

/// The options of the report. Their defaults are mpiP's.
#[derive(Default)]
pub struct Options {
    pub concise: bool,
    /// Numbers are written as by C's `%f`, and not `%g`.
    pub fixed_point: bool,
    /// A rank's time at a site is listed if it is at least this share of its MPI time.
    pub min_percent: f64,
    pub no_detail: bool,
    pub full_paths: bool,
    pub large_messages: bool,
    pub collective_histogram: bool,
    pub point_to_point_histogram: bool,
}

pub fn write<'a>(
    analysis: &'a Analysis<'a>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The format has room for one world.
    let worlds = analysis.worlds_by_time();
    let largest = (worlds.len() > 1).then(|| Analysis::of_world(analysis.profile, worlds[0]));
    match &largest {
        Some(largest) => write_world(largest, options, out),
        None => write_world(analysis, options, out),
    }
}

fn write_world<'a>(
    analysis: &'a Analysis<'a>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (job, page) = (&Job::read(analysis), &mut Page::new(out, options.fixed_point));
    header::write(job, options, page)?;
    if options.concise {
        tasks::summary(job, page)?;
    } else {
        tasks::each(job, page)?;
        if !options.no_detail {
            callsites::write(job, options.full_paths, page)?;
        }
    }

    top::time(job, page)?;
    if job.moves(&SENT) {
        top::bytes(job, &SENT, page)?;
        if options.large_messages {
            top::large_messages(job, page)?;
        }
        if options.collective_histogram {
            histograms::collective(job, page)?;
        }
        if options.point_to_point_histogram {
            histograms::point_to_point(job, page)?;
        }
    }
    let moved = |volumes: &'static [_]| volumes.iter().filter(|volume| job.moves(volume));
    moved(&[IO, RMA]).try_for_each(|volume| top::bytes(job, volume, page))?;

    if !options.no_detail {
        let mut volumes = moved(&[SENT, IO, RMA]);
        if options.concise {
            callsites::write(job, options.full_paths, page)?;
            detail::time_extremes(job, page)?;
            volumes.try_for_each(|volume| detail::byte_extremes(job, volume, page))?;
        } else {
            detail::time(job, options.min_percent, page)?;
            volumes.try_for_each(|volume| detail::bytes(job, volume, page))?;
        }
    }
    page.section("End of Report")
}
