//! The agent counts the calls of a process that is running already, and takes its patches out again.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{
    PROFILE, Run, Running, Scratch, Suite, Workload, collectors, eventually, image,
};

pub fn register(suite: &mut Suite) {
    suite.add(HOST.long(), busy_threads_are_patched_and_restored_again_and_again);
    suite.add(EVERYWHERE, a_sleeping_process_misses_no_call);
    suite.add(HOST, a_command_that_outlives_its_recording_gets_its_code_back);
}

fn start(scratch: &Scratch, mode: &str) -> Result<Running> {
    let program = scratch.copy(&Workload::new("gcc", "churn.c").build()?, "churn")?;
    let mut target = scratch.command(program).arg(mode).start()?;
    target.wait_for_file(&scratch.path("ready.0")).map(|()| target)
}

fn busy_threads_are_patched_and_restored_again_and_again(scratch: &Scratch) -> Result<()> {
    let target = start(scratch, "busy")?;
    let (pid, mut sizes) = (target.pid().to_string(), Vec::new());
    let options = ["--calls", "step_[0-9]*", "--calls", "round_of_calls", "-p", &pid];
    for round in 0..5 {
        // What a killed recording leaves is taken over by the next.
        if round == 2 {
            fs::remove_file(scratch.path(PROFILE))?;
            let mut sonde = scratch.attach("none", &options)?.start()?;
            sonde.wait_for_file(&scratch.path(PROFILE))?;
            collectors().into_iter().try_for_each(|collector| kill(collector, Signal::SIGKILL))?;
        }
        eventually("no collector is left", || Ok(collectors().is_empty()))?;
        scratch.attach("none", &options)?.args(["--duration", "100ms"]).succeed()?;
        let report = scratch.report()?;
        report.one("call_summary", json!({"by_agent": 33})).context(report.show("notes")?)?;
        let rounds = report.function("round_of_calls")?.within("calls", 100.0..)?.real("calls")?;
        for edge in report.select("call_edges", json!({"caller": "round_of_calls"}))? {
            // Each thread is in the middle of a round at both ends.
            edge.expect(json!({"exact": true}))?.within("calls", rounds - 3.0..=rounds + 3.0)?;
        }
        report.expect_rows("call_edges", 33)?;
        image::expect_none(&image::changed_code(target.pid(), &["/churn", "/libc.so", "/ld-"])?)?;
        sizes.push(image::mappings(target.pid())?.lines().count());
    }
    ensure!(sizes.iter().all(|&size| size == sizes[0]), "the mappings have grown: {sizes:?}");
    fs::write(scratch.path("stop"), "")?;
    target.with_new_deadline().finish()?.exited_with(0).map(drop)
}

/// It has too many functions for a trigger on each, and one that must have a probe.
fn a_sleeping_process_misses_no_call(scratch: &Scratch) -> Result<()> {
    nix::unistd::mkfifo(&scratch.path("cue"), Mode::S_IRWXU)?;
    let target = start(scratch, "asleep")?;
    let mut sonde =
        scratch.attach("none", &["--calls", "step_*", "-p", &target.pid().to_string()])?.start()?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    fs::write(scratch.path("cue"), "!")?;
    target.finish()?.exited_with(0)?;
    sonde.finish()?.exited_with(0)?;
    let report = scratch.report()?;
    report.one("call_summary", json!({"matched": 33, "by_agent": 32, "by_probes": 1}))?;
    report.function("step_loop")?.expect(json!({"probes": "kernel"}))?;
    report.expect_edges(&[
        ("round_of_calls", "step_10", 1009),
        ("round_of_calls", "step_47", 1009),
        ("main", "step_loop", 1009),
    ])
}

/// One of its functions needs room that a neighbour lends.
fn a_command_that_outlives_its_recording_gets_its_code_back(scratch: &Scratch) -> Result<()> {
    let program = scratch.copy(&Workload::new("gcc", "churn.c").build()?, "churn")?;
    let options = ["--calls", "*", "--calls", "libc:*", "--duration", "2s"];
    let mut sonde = scratch.record("memory", &options)?.arg(program).arg("busy").start()?;
    sonde.wait_for_file(&scratch.path("ready.0"))?;
    let pid = Pid::from_raw(fs::read_to_string(scratch.path("ready.0"))?.parse()?);
    eventually("the recording ends", || Ok(collectors().is_empty()))?;
    image::expect_none(&image::changed_code(pid, &["/churn", "/libc.so", "/ld-"])?)?;
    fs::write(scratch.path("stop"), "")?;
    sonde.finish()?.exited_with(0)?;
    scratch
        .report()?
        .function("tiny")?
        .expect(json!({"exact": true}))?
        .within("calls", 100.0..)
        .map(drop)
}
