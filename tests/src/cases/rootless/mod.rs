//! Recording without eBPF: as an ordinary user, and as root in the guest whose kernel is too old.

mod children;
mod counts;
mod endings;
mod limits;
mod samples;
mod sudo;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::harness::{Mpi, Needs, Place, Report, Scratch, Suite, Workload, machine};

const ALL: &str = "mpi,cpu,waits,memory,counters";

pub fn register(suite: &mut Suite) {
    let needs = match machine::has_ebpf() {
        true => Needs { root: false, ..Needs::root_on(&[Place::Host]) },
        false => Needs::root_on(&[Place::Guest]),
    };
    counts::register(suite, needs);
    samples::register(suite, needs);
    endings::register(suite, needs);
    children::register(suite);
    limits::register(suite);
    sudo::register(suite);
}

/// Builds a workload and copies it here, since the cache may be closed to other users.
fn install(scratch: &Scratch, workload: Workload, name: &str) -> Result<PathBuf> {
    scratch.copy(&workload.build()?, name)
}

fn gcc(scratch: &Scratch, source: &str) -> Result<PathBuf> {
    install(scratch, Workload::new("gcc", source), source.trim_end_matches(".c"))
}

fn job(scratch: &Scratch, mpi: Mpi, ranks: u32, source: &str) -> Result<[OsString; 4]> {
    mpi.launch(ranks, install(scratch, mpi.workload(source), source.trim_end_matches(".c"))?)
}

/// The report, once it is seen to say that it was recorded without eBPF.
fn report(scratch: &Scratch) -> Result<Report> {
    let report = scratch.report()?;
    report.expect_no_ebpf()?;
    Ok(report)
}

impl Report {
    fn expect_no_ebpf(&self) -> Result<()> {
        anyhow::ensure!(self.select("runs", json!({"method": "ebpf"}))?.is_empty(), "it had eBPF");
        self.note("recording without").map(drop)
    }
}
