//! The memory and CPU tables agree on where a program stalls.

use anyhow::Result;
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload, line_of};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, both_give_the_line_of_the_load);
}

fn both_give_the_line_of_the_load(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("cpu,memory", &["--memory-source", "timer"])?;
    record.arg(Workload::new("gcc", "stall.c").build()?).succeed()?;
    let report = scratch.report()?;
    let place = json!({"function": "look_up", "line": line_of("stall.c", "the stalling load")?});
    let samples =
        report.function("look_up")?.within("self_samples", 100.0..)?.real("self_samples")?;
    report.one("memory_lines", place.clone())?.within("percent", 80.0..)?;
    report.one("memory_objects", json!({"name": "main"}))?.within("percent", 80.0..)?;
    report.one("lines", place)?.within("self_samples", 0.8 * samples..).map(drop)
}
