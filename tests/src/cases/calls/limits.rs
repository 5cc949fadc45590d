//! What was asked for and not counted is reported.

use anyhow::{Result, ensure};
use serde_json::json;

use super::count;
use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_pattern_that_matches_nothing_is_named_with_near_misses);
    suite.add(HOST, with_too_many_edges_counted_and_lost_make_the_total);
}

fn a_pattern_that_matches_nothing_is_named_with_near_misses(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "graph.c").build()?;
    let options = ["--calls", "dispach", "--calls", "branch", "--calls", "libabsent:*"];
    let outcome = scratch.record("none", &options)?.arg(program).succeed()?;
    let report = scratch.report()?;
    for text in [report.note("--calls 'dispach' matched no function")?, &outcome.stderr] {
        ensure!(text.contains("'dispach'") && text.contains("dispatch"), "no near miss in {text}");
    }
    report.note("libabsent")?;
    ensure!(!outcome.stderr.contains("'branch'"), "a pattern that matched is named: {outcome}");
    report.expect_edges(&[("main", "branch", 7)])
}

fn with_too_many_edges_counted_and_lost_make_the_total(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "graph.c").build()?;
    let whole = count(scratch, "*", &program, &[])?;
    let options = ["--calls", "*", "--max-edges", "5"];
    let outcome = scratch.record("none", &options)?.arg(program).succeed()?;
    ensure!(outcome.stderr.contains("--max-edges"), "the summary hides the loss: {outcome}");

    let report = scratch.report()?;
    let counted = report.sum("call_edges", json!({}), "calls")?;
    let (lost, total) =
        (report.lost_to("--max-edges")?, whole.sum("call_edges", json!({}), "calls")?);
    ensure!(
        counted > 0 && lost > 0 && counted + lost == total,
        "{counted} counted and {lost} lost, of {total}"
    );
    for row in report.select("call_edges", json!({"exact": true}))? {
        let edge = json!({"caller": row.value("caller")?, "callee": row.value("callee")?});
        row.expect(json!({"calls": whole.sum("call_edges", edge, "calls")?}))?;
    }
    Ok(())
}
