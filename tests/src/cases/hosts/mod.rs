//! `sonde record` as each rank of a job, and the merging of the hosts' files.

mod cluster;
mod merging;
mod ranks;
mod sharing;
mod slurm;

use std::ffi::OsString;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::{Mpi, PROFILE, Report, Scratch, Suite, machine, record_words, retry};

pub fn register(suite: &mut Suite) {
    ranks::register(suite);
    sharing::register(suite);
    merging::register(suite);
    cluster::register(suite);
    slurm::register(suite);
}

/// The words of `sonde record` that a launcher starts as each rank. The program is still to be
/// added.
fn recorder(collect: &str) -> Result<Vec<OsString>> {
    let words = record_words(collect, &[]);
    Ok([machine::sonde()?.into()].into_iter().chain(words.into_iter().map(Into::into)).collect())
}

/// What Open MPI tells a rank, for the cases that decide themselves when each one starts.
fn variables(job: &str, rank: u32, size: u32) -> [(&'static str, String); 3] {
    [
        ("PMIX_NAMESPACE", job.into()),
        ("OMPI_COMM_WORLD_RANK", rank.to_string()),
        ("OMPI_COMM_WORLD_SIZE", size.to_string()),
    ]
}

/// The names of all files in the job's directory, hidden ones too.
fn files(scratch: &Scratch) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
    let mut names = fs::read_dir(scratch.path(PROFILE))?.map(name).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// A launcher that has killed its ranks does not wait for their profile.
fn final_report(scratch: &Scratch) -> Result<Report> {
    retry(|| {
        let report = scratch.report()?;
        report.one("runs", json!({"partial": false}))?;
        Ok(report)
    })
}

/// The parts of an MPI profile that do not depend on timing.
fn counts(report: &Report) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for row in report.rows("mpi_site_ranks")? {
        let site = report.one("mpi_sites", json!({"site": row.value("site")?}))?;
        let place = ["op", "function", "file", "line"].map(|column| site.value(column));
        let figures = ["rank", "calls", "sent_bytes", "exact"].map(|column| row.value(column));
        let values: Result<Vec<&Value>> = place.into_iter().chain(figures).collect();
        lines.push(format!("{:?}", values?));
    }
    lines.sort();
    Ok(lines)
}

/// Checks a report of `ring.c` against a recording of the same job, with `mpirun` under sonde.
fn expect_plain_counts(report: &Report, mpi: Mpi, ranks: u32) -> Result<()> {
    let plain = Scratch::new()?;
    plain.run_once(plain.record("mpi", &[])?.args(mpi.job(ranks, "ring.c")?))?;
    let (found, expected) = (counts(report)?, counts(&plain.report()?)?);
    ensure!(found == expected, "expected {expected:#?}, found {found:#?}");
    report.expect_rows("mpi_sites", 6)?;
    report.expect_rows("mpi_site_ranks", 6 * ranks as usize)?;
    report.expect_rows("losses", 0)
}
