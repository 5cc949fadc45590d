//! The guard takes the probe from a function that is too hot, and from no other.

use anyhow::Result;
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Report, Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, a_hot_function_gets_a_lower_bound_and_the_others_stay_exact);
    suite.add(HOST, hits_from_many_sites_add_up);
    suite.add(HOST, a_flag_turns_it_off);
    suite.add(HOST, a_run_with_under_a_million_hits_is_left_alone);
}

fn a_hot_function_gets_a_lower_bound_and_the_others_stay_exact(scratch: &Scratch) -> Result<()> {
    let report = call_hot(scratch, 10_000_000, &[])?;
    let edge = report.one("call_edges", json!({"callee": "hot"}))?;
    edge.expect(json!({"caller": "main", "exact": false}))?.within("calls", 999_000.0..9e6)?;
    report.function("hot")?.expect(json!({"exact": false}))?;
    report.note(": hot")?;
    report.expect_edges(&[("main", "calm", 101)])
}

fn hits_from_many_sites_add_up(scratch: &Scratch) -> Result<()> {
    let report = call_hot(scratch, "spread", &[])?;
    report.function("hot")?.expect(json!({"exact": false}))?.within("calls", 999_000.0..9e6)?;
    report.expect_rows("losses", 0)?;
    report.expect_edges(&[("main", "calm", 101)])
}

fn a_flag_turns_it_off(scratch: &Scratch) -> Result<()> {
    let edges = [("main", "hot", 2_500_009), ("main", "calm", 101)];
    call_hot(scratch, 2_500_009, &["--no-guard"])?.expect_edges(&edges)
}

fn a_run_with_under_a_million_hits_is_left_alone(scratch: &Scratch) -> Result<()> {
    call_hot(scratch, 999_007, &[])?
        .expect_edges(&[("main", "hot", 999_007), ("main", "calm", 101)])
}

fn call_hot(scratch: &Scratch, calls: impl ToString, options: &[&str]) -> Result<Report> {
    // Unoptimised functions start with a push, which is the cheapest instruction to probe.
    let program = Workload::new("gcc", "hot.c").flags(["-O0"]).build()?;
    let options = [&["--calls", "*"], options].concat();
    scratch.record("none", &options)?.arg(program).arg(calls.to_string()).succeed()?;
    scratch.report()
}
