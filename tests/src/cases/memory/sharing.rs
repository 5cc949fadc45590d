//! Cache lines that several threads write.

use anyhow::Result;
use serde_json::json;

use super::{MANY, build, object_of, record};
use crate::cases::HOST;
use crate::harness::{Report, Scratch, Suite, line_of};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, neighbours_in_a_line_share_it_falsely);
    suite.add(HOST, padded_counters_are_not_flagged);
    suite.add(HOST, one_counter_is_shared_truly);
}

fn neighbours_in_a_line_share_it_falsely(scratch: &Scratch) -> Result<()> {
    expect_line(&count_in(scratch, ["1", "2"])?, "false", "8,16")
}

fn padded_counters_are_not_flagged(scratch: &Scratch) -> Result<()> {
    count_in(scratch, ["7", "8"])?.expect_rows("memory_sharing", 0)
}

fn one_counter_is_shared_truly(scratch: &Scratch) -> Result<()> {
    expect_line(&count_in(scratch, ["3", "3"])?, "true", "24")
}

fn count_in(scratch: &Scratch, words: [&str; 2]) -> Result<Report> {
    let (report, _) = record(scratch, &[], build("sharing.c")?, &words)?;
    object_of(&report, "count", json!({"kind": "global", "name": "counters"}))?
        .expect(json!({"threads": 2}))?
        .within("writes", MANY..)?;
    Ok(report)
}

fn expect_line(report: &Report, sharing: &str, offsets: &str) -> Result<()> {
    let line = report.one("memory_sharing", json!({}))?.within("percent", 50.0..)?;
    line.expect(json!({
        "sharing": sharing,
        "offsets": offsets,
        "threads": 2,
        "name": "counters",
        "writer_function": "count",
        "writer_line": line_of("sharing.c", "++*counter")?,
    }))
    .map(drop)
}
