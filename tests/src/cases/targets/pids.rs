//! `-p`: processes that are already running.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::service;
use crate::cases::{EVERYWHERE, HOST, USER};
use crate::harness::{Mpi, PROFILE, Probes, Run, Running, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, threads_and_children_present_and_future);
    suite.add(HOST, several_pids_and_no_bystander);
    suite.add(HOST, a_deleted_binary);
    suite.add(HOST, a_replaced_binary);
    suite.add(HOST, ctrl_c_ends_the_recording_and_not_the_target);
    suite.with_probes(Probes::BOTH, |suite| {
        suite.add_for_each_mpi(HOST, a_running_job_is_profiled_from_then_on_and_left_running);
    });
    suite.add(USER, a_pid_that_does_not_exist_is_refused);
}

fn threads_and_children_present_and_future(scratch: &Scratch) -> Result<()> {
    let target = start(scratch)?;
    let (pid, sonde) = (target.pid().as_raw(), attach_to(scratch, &[&target])?);
    let report = service::check_alone(scratch, target, sonde)?;
    let threads = report.select("cpu_threads", json!({"pid": pid}))?;
    ensure!(threads.len() == 3, "expected 3 of {pid} in {}", report.show("cpu_threads")?);
    Ok(())
}

fn several_pids_and_no_bystander(scratch: &Scratch) -> Result<()> {
    let program = service::install(scratch)?;
    let start = |name| service::start(scratch, &mut scratch.command(&program), name);
    let (first, second, bystander) = (start("first")?, start("second")?, start("bystander")?);
    let mut sonde = attach_to(scratch, &[&first, &second])?;
    service::release(scratch, &mut sonde, &["first", "second"])?;
    for running in [first, second, bystander, sonde] {
        running.finish()?.exited_with(0)?;
    }
    service::check(scratch, 2).map(drop)
}

fn a_deleted_binary(scratch: &Scratch) -> Result<()> {
    let target = start(scratch)?;
    fs::remove_file(scratch.path("service"))?;
    let sonde = attach_to(scratch, &[&target])?;
    service::check_alone(scratch, target, sonde).map(drop)
}

fn a_replaced_binary(scratch: &Scratch) -> Result<()> {
    let target = start(scratch)?;
    let other = Workload::new("gcc", "service.c").flags(["-O0"]).build()?;
    fs::rename(scratch.copy(&other, "other")?, scratch.path("service"))?;
    let sonde = attach_to(scratch, &[&target])?;
    service::check_alone(scratch, target, sonde).map(drop)
}

fn ctrl_c_ends_the_recording_and_not_the_target(scratch: &Scratch) -> Result<()> {
    let target = start(scratch)?;
    let mut sonde = attach_to(scratch, &[&target])?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    sonde.press_ctrl_c()?;
    sonde.finish()?.exited_with(0)?;
    fs::write(scratch.path("go"), "")?;
    let pid = target.pid().as_raw();
    target.finish()?.exited_with(0)?;
    let report = scratch.report()?;
    report.one("processes", json!({"pid": pid, "name": "service"}))?;
    report.expect_rows("call_edges", 0)
}

fn a_running_job_is_profiled_from_then_on_and_left_running(
    scratch: &Scratch,
    mpi: Mpi,
) -> Result<()> {
    let [launcher, words @ ..] = mpi.job(2, "steady.c")?;
    let mut job = scratch.command(launcher).args(words).start()?;
    job.wait_for_file(&scratch.path("ready"))?;
    scratch.attach("mpi,cpu", &["-p", &job.pid().to_string(), "--duration", "1s"])?.succeed()?;
    // The ranks end well only after they have seen this file.
    fs::write(scratch.path("stop"), "")?;
    job.finish()?.exited_with(0)?;

    let report = scratch.report()?;
    let site = report.one("mpi_sites", json!({}))?;
    site.expect(json!({"op": "Allreduce", "function": "main"}))?;
    // The ranks keep in step, and a round takes at least 2 ms.
    let calls = |rank| report.one("mpi_site_ranks", json!({"rank": rank}));
    let first = calls(0)?.within("calls", 20.0..=650.0)?.real("calls")?;
    calls(1)?.within("calls", first * 0.8..=first * 1.25)?;
    report.expect_rows("mpi_ranks", 2)
}

fn a_pid_that_does_not_exist_is_refused(scratch: &Scratch) -> Result<()> {
    // This is one more than the highest id that the kernel gives out.
    scratch.attach("cpu", &["-p", "4194305"])?.finish()?.refused("4194305").map(drop)
}

fn start(scratch: &Scratch) -> Result<Running> {
    service::start(scratch, &mut scratch.command(service::install(scratch)?), "target")
}

fn attach_to(scratch: &Scratch, targets: &[&Running]) -> Result<Running> {
    let pids = targets.iter().flat_map(|target| ["-p".into(), target.pid().to_string()]);
    scratch.attach("cpu", &["--calls", "tick"])?.args(pids).start()
}
