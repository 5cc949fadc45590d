//! I/O by file.

use anyhow::Result;
use serde_json::json;

use crate::cases::EVERYWHERE;
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, each_file_has_its_calls_and_bytes);
}

fn each_file_has_its_calls_and_bytes(scratch: &Scratch) -> Result<()> {
    scratch.record("waits", &[])?.arg(Workload::new("gcc", "two_files.c").build()?).succeed()?;
    let report = scratch.report()?;
    for (name, writes) in [("first", 11), ("second\n", 17)] {
        report
            .one("io_files", json!({"path": scratch.path(name)}))?
            .expect(json!({"writes": writes, "written_bytes": 101 * writes, "syncs": 1}))?
            .expect(json!({"reads": 7, "read_bytes": 7 * 13}))?
            .within("time_ns", 1000.0..)?;
    }
    let pipes = json!({"path": "[pipes]", "writes": 1, "written_bytes": 5, "read_bytes": 5});
    report.one("io_files", pipes)?;
    report.expect_rows("losses", 0)
}
