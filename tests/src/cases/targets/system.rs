//! `-a`: the whole system. It probes every process, so it is tested in guests only.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::service;
use crate::cases::GUEST;
use crate::harness::{Batches, PROFILE, Probes, Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(GUEST, processes_that_start_and_exit_during_the_run);
    suite.add(GUEST, the_duration_ends_it);
    suite.with_probes(&[Probes::Agent], |suite| suite.add(GUEST, mpi_processes_old_and_new));
}

fn processes_that_start_and_exit_during_the_run(scratch: &Scratch) -> Result<()> {
    let newcomer = Workload::new("gcc", "stacks.c").build()?;
    let old = service::start(scratch, &mut randomized(scratch, service::install(scratch)?), "old")?;
    let mut sonde = scratch.attach("cpu", &["-a", "-F", "199", "--calls", "tick"])?.start()?;
    service::release(scratch, &mut sonde, &["old"])?;
    old.finish()?.exited_with(0)?;
    randomized(scratch, newcomer).args(["qsort", "1000"]).succeed()?;
    sonde.press_ctrl_c()?;
    sonde.finish()?.exited_with(0)?;

    let report = scratch.report()?;
    for (caller, calls) in service::CALLERS {
        report.one("call_edges", json!({"caller": caller, "callee": "tick", "calls": calls}))?;
    }
    report.one("cpu_processes", json!({"name": "stacks"}))?.within("samples", 50.0..)?;
    report.function("burn")?.within("self_samples", 50.0..)?;
    report.function("enter")?.within("total_samples", 50.0..).map(drop)
}

fn the_duration_ends_it(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "stacks.c").build()?;
    let _busy = randomized(scratch, program).args(["direct", "1000000"]).start()?;
    scratch.attach("cpu", &["-a", "-F", "99", "--duration", "2s"])?.succeed()?;
    scratch.report()?.function("burn")?.within("self_samples", 10.0..).map(drop)
}

fn mpi_processes_old_and_new(scratch: &Scratch) -> Result<()> {
    let (mut old, folder) = (Batches::start(scratch)?, Scratch::new()?);
    let mut sonde = scratch.attach("mpi", &["-a"])?.start()?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    let mut new = Batches::start(&folder)?;
    old.run_one()?;
    new.run_one()?;
    new.finish()?;
    sonde.interrupt()?;
    old.finish()?;
    let report = scratch.report()?;
    report.expect_rows("mpi_ranks", 2)?;
    Batches::expect(&report, 2)
}

/// Runs `program` at random addresses, which a guest's other commands do without for speed.
fn randomized(scratch: &Scratch, program: PathBuf) -> Command {
    let mut command = scratch.command("setarch");
    command.arg("x86_64").arg(program);
    command
}
