//! Cache lines that several threads write.

use anyhow::Result;
use serde_json::json;

use super::{MANY, object_of, record};
use crate::cases::HOST;
use crate::harness::{Report, Scratch, Suite, Workload, line_of};

const INCREMENTS: [&str; 2] = ["PLAIN", "ATOMIC"];

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, INCREMENTS, neighbours_in_a_line_share_it_falsely);
    suite.add_for_each(HOST, INCREMENTS, padded_counters_are_not_flagged);
    suite.add_for_each(HOST, INCREMENTS, one_counter_is_shared_truly);
}

fn neighbours_in_a_line_share_it_falsely(scratch: &Scratch, increment: &str) -> Result<()> {
    expect_line(&count_in(scratch, increment, ["1", "2"])?, increment, "false", "8,16")
}

fn padded_counters_are_not_flagged(scratch: &Scratch, increment: &str) -> Result<()> {
    count_in(scratch, increment, ["7", "8"])?.expect_rows("memory_sharing", 0)
}

fn one_counter_is_shared_truly(scratch: &Scratch, increment: &str) -> Result<()> {
    expect_line(&count_in(scratch, increment, ["3", "3"])?, increment, "true", "24")
}

fn count_in(scratch: &Scratch, increment: &str, words: [&str; 2]) -> Result<Report> {
    let program = Workload::new("gcc", "sharing.c").flags([format!("-D{increment}")]).build()?;
    let (report, _) = record(scratch, &[], program, &words)?;
    // A plain increment may spend nearly all of its time on the load.
    let column = if increment == "ATOMIC" { "writes" } else { "samples" };
    object_of(&report, "count", json!({"kind": "global", "name": "counters"}))?
        .expect(json!({"threads": 2}))?
        .within(column, MANY..)?;
    Ok(report)
}

fn expect_line(report: &Report, increment: &str, sharing: &str, offsets: &str) -> Result<()> {
    let line = report.one("memory_sharing", json!({}))?.within("percent", 50.0..)?;
    line.expect(json!({
        "sharing": sharing,
        "offsets": offsets,
        "threads": 2,
        "name": "counters",
        "writer_function": "count",
        "writer_line": line_of("sharing.c", &format!("as {increment}"))?,
    }))
    .map(drop)
}
