//! A thread that waits for the collector is not kept by a collector that waits in the kernel.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Run, Scratch, Suite, Workload, collectors};

const CALLS: [&str; 4] = ["--calls", "hot", "--calls", "libparts:part_outer"];

pub fn register(suite: &mut Suite) {
    // A guest is too slow for two threads to reach the guard's rate.
    suite.add(HOST.alone(), libraries_load_while_the_guard_removes_a_probe);
    suite.add(HOST, a_go_program_starts_while_its_allocators_lose_their_probes);
    suite.add(HOST, a_go_program_gets_no_agent);
    suite.add(HOST.alone(), a_blocked_collector_lets_the_job_go_and_marks_its_counts);
}

fn install(scratch: &Scratch) -> Result<PathBuf> {
    scratch.copy(&Workload::new("gcc", "parts.c").shared().build()?, "libparts.so")?;
    Workload::new("gcc", "loads.c").flags(["-O0"]).build()
}

fn libraries_load_while_the_guard_removes_a_probe(scratch: &Scratch) -> Result<()> {
    let mut sonde = scratch.record("none", &[&CALLS[..], &["--probes", "kernel"]].concat())?;
    let uses = sonde.arg(install(scratch)?).arg("while-hot").succeed()?.stdout;
    let report = scratch.report()?;
    report.one("call_edges", json!({"callee": "hot", "exact": false}))?;
    report.expect_edges(&[("use", "part_outer", uses.parse()?)])
}

/// The program is linked with the C library, so that it is held in the dynamic loader.
fn a_go_program_starts_while_its_allocators_lose_their_probes(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("go", "goroutines.go").flags(["-ldflags=-linkmode=external"]);
    scratch.copy(&program.build()?, "program")?;
    let mut sonde = scratch.record("memory", &["--track-allocations", "--probes", "kernel"])?;
    sonde.args(["sh", "-c", "exec ./program"]).succeed()?;
    let report = scratch.report()?;
    report.note("--track-allocations is off")?;
    report.expect_rows("losses", 0)
}

fn a_go_program_gets_no_agent(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("go", "goroutines.go").flags(["-ldflags=-linkmode=external"]);
    scratch.record("memory", &["--track-allocations"])?.arg(program.build()?).succeed()?;
    let report = scratch.report()?;
    report.note("known only by their mappings: it is a Go program")?;
    report.expect_rows("heap_sites", 0)
}

fn a_blocked_collector_lets_the_job_go_and_marks_its_counts(scratch: &Scratch) -> Result<()> {
    let program = install(scratch)?;
    let mut sonde = scratch.record("none", &CALLS)?.arg(&program).arg("on-cue").start()?;
    sonde.wait_for_file(&scratch.path("ready"))?;
    let [collector] = collectors()[..] else { bail!("not one collector") };
    scratch.command(&program).args(["seize", &collector.to_string()]).succeed()?;
    scratch.wait_for_profile(|report| {
        ensure!(report.lost_to("blocked")? > 0, report.show("losses")?);
        Ok(())
    })?;
    fs::write(scratch.path("go"), "")?;
    let outcome = sonde.finish()?.exited_with(0)?;
    ensure!(outcome.stdout == "2", "{outcome}");
    let report = scratch.report()?;
    report.one("call_edges", json!({"callee": "part_outer", "calls": 1, "exact": false}))?;
    let waits = report.one("overhead", json!({"source": "waiting for the collector"}))?;
    // The watchdog ends a wait after 3 s, and the thread itself would only after 15 s.
    waits.within("time_ns", 2.5e9..6e9)?;
    report.one("findings", json!({"kind": "overhead"}))?;
    report.expect_rows("losses", 1)
}
