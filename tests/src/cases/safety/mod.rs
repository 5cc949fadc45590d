//! The promises of docs/safety.md.

mod collector;
mod endurance;
mod files;
mod habits;
mod kills;
mod load;
mod signals;
mod survivor;
mod waits;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::harness::{Report, Scratch, Suite, Workload};

const ALL: &str = "mpi,cpu,memory,counters";

/// The exit status and the last output of oddities.c.
const STATUS: i32 = 42;
const OUTPUT: &str = "the end\n";

pub fn register(suite: &mut Suite) {
    kills::register(suite);
    collector::register(suite);
    endurance::register(suite);
    habits::register(suite);
    signals::register(suite);
    waits::register(suite);
    files::register(suite);
    load::register(suite);
}

fn oddities() -> Result<PathBuf> {
    Workload::new("gcc", "oddities.c").build()
}

/// Records oddities.c with every collector, and counts its ticks. The mode is still to be added.
fn record_oddities(scratch: &Scratch, options: &[&str]) -> Result<Command> {
    let mut record = scratch.record(ALL, &[&["--calls", "tick"], options].concat())?;
    record.arg(oddities()?);
    Ok(record)
}

fn expect_ticks(report: &Report, calls: u64) -> Result<()> {
    report.one("call_edges", json!({"caller": "ticks"}))?.expect(json!({"calls": calls})).map(drop)
}

/// How often to repeat something: what the environment's `variable` says, or else `usual`.
fn rounds(variable: &str, usual: u32) -> Result<u32> {
    std::env::var(variable).map_or(Ok(usual), |text| Ok(text.parse()?))
}
