//! The split of wall time, against programs' own timers, and the findings that come of it.

mod blocking;
mod cpus;
mod files;
mod openmp;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::harness::{Report, Suite};

const PARTS: [&str; 8] = ["compute", "mpi", "openmp", "io", "lock", "sleep", "runnable", "sonde"];

pub fn register(suite: &mut Suite) {
    blocking::register(suite);
    cpus::register(suite);
    files::register(suite);
    openmp::register(suite);
}

/// Returns the time of the working threads in a part, once it has checked that all parts add up.
fn part_ns(report: &Report, part: &str) -> Result<f64> {
    for thread in report.rows("wall_time")? {
        let parts = PARTS.iter().map(|part| thread.whole(&format!("{part}_ns")));
        thread.expect(json!({"wall_ns": parts.sum::<Result<u64>>()?}))?;
    }
    report.one("wall_summary", json!({"part": part}))?.real("time_ns")
}

fn expect_no_finding(report: &Report, kinds: &[&str]) -> Result<()> {
    for kind in kinds {
        let found = report.select("findings", json!({"kind": kind}))?;
        ensure!(found.is_empty(), report.show("findings")?);
    }
    Ok(())
}
