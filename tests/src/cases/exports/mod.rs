//! The formats that other tools open, each with its real reader.

mod callgrind;
mod dot;
mod files;
mod folded;
mod hostile;
mod manual;
mod pprof;
mod readers;
mod tables;

use anyhow::Result;

use crate::harness::{PROFILE, Report, Run, Scratch, Suite, Workload};

const SOURCE: &str = "exported.c";

/// All the calls among the workload's functions.
const EDGES: [(&str, &str, u64); 7] = [
    ("main", "leaf", 1012),
    ("main", "descend", 1),
    ("descend", "descend", 5),
    ("descend", "inner", 1),
    ("main", "forward", 1),
    ("forward", "jumped_to", 1),
    ("main", "fault", 1),
];

pub fn register(suite: &mut Suite) {
    callgrind::register(suite);
    pprof::register(suite);
    dot::register(suite);
    folded::register(suite);
    tables::register(suite);
    files::register(suite);
    hostile::register(suite);
    manual::register(suite);
}

/// Records the workload with every call counted.
fn record(scratch: &Scratch, collect: &str) -> Result<Report> {
    let program = Workload::new("gcc", SOURCE).build()?;
    scratch.run_once(scratch.record(collect, &["--calls", "*"])?.arg(program))?;
    scratch.report()
}

/// Runs `sonde report`, and returns what it printed.
fn export(scratch: &Scratch, words: &[&str]) -> Result<String> {
    Ok(scratch.sonde()?.args(["report", PROFILE]).args(words).succeed()?.stdout)
}
