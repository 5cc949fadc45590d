//! The memory collector.

mod allocators;
mod footprint;
mod heap;
mod kinds;
mod nodes;
mod resident;
mod sharing;
mod sources;
mod stalls;
mod tracking;
mod usage;
mod wrappers;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::harness::{Report, Row, Run, Scratch, Suite, Workload, line_of, source};

const DATA: &str = "data.c";
const MIB: f64 = (1 << 20) as f64;

/// These options give the same source on every machine, and enough samples from a short run.
const TIMER: [&str; 4] = ["--memory-source", "timer", "-F", "2000"];

/// Any loop of the workloads gets far more samples than this, and chance gives far fewer.
const MANY: f64 = 30.0;

pub fn register(suite: &mut Suite) {
    allocators::register(suite);
    footprint::register(suite);
    heap::register(suite);
    tracking::register(suite);
    kinds::register(suite);
    nodes::register(suite);
    sharing::register(suite);
    resident::register(suite);
    sources::register(suite);
    stalls::register(suite);
    wrappers::register(suite);
    usage::register(suite);
}

fn build(name: &str) -> Result<PathBuf> {
    Workload::new("gcc", name).build()
}

/// Records a job with the timer, and also gives what it printed.
fn record(
    scratch: &Scratch,
    options: &[&str],
    program: impl AsRef<OsStr>,
    arguments: &[&str],
) -> Result<(Report, String)> {
    let mut sonde = scratch.record("memory", &[&TIMER, options].concat())?;
    let printed = sonde.arg(program).args(arguments).succeed()?.stdout;
    Ok((checked_report(scratch)?, printed))
}

fn record_scene(scratch: &Scratch, scene: &str) -> Result<Report> {
    Ok(record(scratch, &[], build(DATA)?, &[scene])?.0)
}

/// The report, once its tables are seen to add up to the summary.
fn checked_report(scratch: &Scratch) -> Result<Report> {
    let report = scratch.report()?;
    let summary = report.one("memory_summary", json!({}))?;
    let samples = summary.whole("samples")?;
    let located = summary.whole("local_samples")? + summary.whole("remote_samples")?;
    ensure!(located + summary.whole("no_node_samples")? == samples, "no whole: {summary}");
    summary.within("touched_pages", 1.0..=samples as f64)?;
    let complete = ["cpus", "apps", "threads", "functions", "lines", "objects", "object_functions"];
    let by_node = ["nodes", "traffic"].map(|table| (table, located));
    for (table, expected) in complete.map(|table| (table, samples)).into_iter().chain(by_node) {
        let sum = report.sum(&format!("memory_{table}"), json!({}), "samples")?;
        ensure!(sum == expected, "memory_{table} has {sum} samples, not {expected}: {summary}");
    }
    Ok(report)
}

/// The pattern that selects the heap object from the line of a workload that contains `text`.
fn allocated_at(workload: &str, text: &str) -> Result<Value> {
    Ok(json!({"kind": "heap", "file": source(workload), "line": line_of(workload, text)?}))
}

/// The object like `pattern`, which must have at least 90% of the samples of `function`.
fn object_of<'a>(report: &'a Report, function: &str, pattern: Value) -> Result<Row<'a>> {
    let all = report.one("memory_functions", json!({"function": function}))?;
    let least = all.within("samples", MANY..)?.real("samples")? * 0.9;
    let mut own = pattern.clone();
    own["function"] = function.into();
    let objects = report.show("memory_object_functions")?;
    report.one("memory_object_functions", own)?.within("samples", least..).context(objects)?;
    report.one("memory_objects", pattern)
}
