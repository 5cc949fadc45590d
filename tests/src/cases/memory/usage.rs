//! Who uses an object, how, and where in it.

use anyhow::{Context, Result};
use serde_json::json;

use super::{DATA, MANY, TIMER, allocated_at, build, checked_report, object_of, record};
use crate::cases::HOST;
use crate::harness::{Mpi, Run, Scratch, Suite, line_of, source};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, an_object_has_its_threads_functions_and_first_toucher);
    suite.add(HOST, the_hottest_page_comes_first);
    suite.add_for_each_mpi(HOST, each_rank_has_its_own_accesses);
}

fn an_object_has_its_threads_functions_and_first_toucher(scratch: &Scratch) -> Result<()> {
    let (report, tid) = record(scratch, &[], build(DATA)?, &["team"])?;
    object_of(&report, "other_reader", allocated_at(DATA, "the team's")?)?;
    let table = object_of(&report, "reader", allocated_at(DATA, "the team's")?)?;
    table.within("reads", table.real("samples")? * 0.9..)?.expect(json!({
        "threads": 3,
        "first_touch_threads": 1,
        "first_touch_tid": tid.trim().parse::<u32>()?,
        "first_touch_function": "fill",
        "first_touch_file": source(DATA),
        "first_touch_line": line_of(DATA, "first touch")?,
    }))?;
    let written = object_of(&report, "writer", allocated_at(DATA, "only written")?)?;
    written.expect(json!({"threads": 1, "reads": 0, "writes": written.whole("samples")?}))?;
    report.one("memory_apps", json!({"app": "data"}))?.within("percent", 99.0..).map(drop)
}

/// One page gets half of the time, and 32 share the rest.
fn the_hottest_page_comes_first(scratch: &Scratch) -> Result<()> {
    let (report, address) = record(scratch, &[], build(DATA)?, &["hot"])?;
    let pages = report.rows("memory_pages")?;
    let [hottest, next] = pages.first_chunk().context("there are not even two pages")?;
    hottest
        .expect(json!({"kind": "global", "address": address.trim().parse::<u64>()?}))?
        .within("samples", next.real("samples")? * 3.0..)?;
    report.one("memory_summary", json!({}))?.within("touched_pages", 24.0..48.0).map(drop)
}

fn each_rank_has_its_own_accesses(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi,memory", &TIMER)?.args(mpi.job(2, "rank_blocks.c")?).succeed()?;
    let report = checked_report(scratch)?;
    for (rank, function, column) in [(0, "reader", "reads"), (1, "writer", "writes")] {
        object_of(&report, function, allocated_at("rank_blocks.c", "malloc(")?)?;
        let own = report.one("memory_functions", json!({"function": function}))?.real(column)?;
        report.one("memory_ranks", json!({"rank": rank}))?.within(column, MANY.max(own * 0.9)..)?;
    }
    let writes = report.one("memory_ranks", json!({"rank": 1}))?.real("writes")?;
    report.one("memory_ranks", json!({"rank": 0}))?.within("writes", ..writes / 2.0)?;
    report.expect_rows("memory_ranks", 2)
}
