//! The guard takes the probe from a function that is too hot, and from no other.

use std::fs;

use anyhow::{Result, bail};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Report, Run, Scratch, Suite, Workload, collectors, machine};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, a_hot_function_gets_a_lower_bound_and_the_others_stay_exact);
    suite.add(HOST, hits_from_many_sites_add_up);
    suite.add(HOST, a_flag_turns_it_off);
    suite.add(HOST, a_run_with_under_a_million_hits_is_left_alone);
    suite.add(HOST.long(), probes_that_cannot_be_replaced_leave_lower_bounds_and_a_profile);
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

/// The program's first run has it probed. Then the collector loses the right to open files, so the
/// guard cannot make a link without `hot`.
fn probes_that_cannot_be_replaced_leave_lower_bounds_and_a_profile(
    scratch: &Scratch,
) -> Result<()> {
    let program = Workload::new("gcc", "hot.c").flags(["-O0"]).build()?;
    let script = r#"cue() { touch "$1"; until [ -e "$2" ]; do sleep 0.05; done; }
        "$0" 0; cue probed limited; "$0" 10000000; cue ran restored"#;
    let mut record = scratch.record("none", &["--calls", "hot", "--calls", "calm"])?;
    let mut record = record.args(["sh", "-c", script]).arg(program).start()?;
    for (cue, soft_limit, answer) in [("probed", 0, "limited"), ("ran", 1024, "restored")] {
        record.wait_for_file(&scratch.path(cue))?;
        let [collector] = collectors()[..] else { bail!("there is not one collector") };
        let limit = [format!("--pid={collector}"), format!("--nofile={soft_limit}:")];
        scratch.command(machine::program("prlimit")?).args(limit).succeed()?;
        fs::write(scratch.path(answer), "")?;
    }
    record.finish()?.exited_with(0)?;

    let report = scratch.report()?;
    report.note("cannot go on counting")?;
    report.function("hot")?.expect(json!({"exact": false}))?.within("calls", 999_000.0..9e6)?;
    report.function("calm")?.expect(json!({"exact": false}))?.within("calls", 101.0..202.0)?;
    Ok(())
}

fn call_hot(scratch: &Scratch, calls: impl ToString, options: &[&str]) -> Result<Report> {
    // Unoptimised functions start with a push, which is the cheapest instruction to probe.
    let program = Workload::new("gcc", "hot.c").flags(["-O0"]).build()?;
    let options = [&["--calls", "*"], options].concat();
    scratch.record("none", &options)?.arg(program).arg(calls.to_string()).succeed()?;
    scratch.report()
}
