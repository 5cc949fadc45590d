//! Jobs that hang, abort or are killed.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, PROFILE, Report, Run, Running, Scratch, Suite, line_of};

const CALLS: [&str; 3] = ["Recv", "Barrier", "Ssend"];

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, a_hung_job_that_is_killed);
    suite.add_for_each_mpi(HOST, a_job_that_aborts);
    suite.add_for_all_mpi(HOST, attaching_to_a_hung_job);
    suite.add(EVERYWHERE, attaching_to_a_rank_that_does_not_run);
    suite.add(HOST, attaching_to_calls_whose_return_addresses_a_probe_has_replaced);
    suite.add(HOST, attaching_to_a_healthy_job_finds_no_old_call);
}

/// Starts a job that hangs. Returns it and its ranks, once they have waited long enough to measure.
fn hang(scratch: &Scratch, command: &mut Command, mpi: Mpi) -> Result<(Running, Vec<Pid>)> {
    let mut job = command.args(mpi.job(3, "hang.c")?).start()?;
    let pid = |rank| job.wait_for_pid(&scratch.path(&format!("ready.{rank}")));
    let pids = (0..3).map(pid).collect::<Result<_>>()?;
    sleep(Duration::from_millis(400));
    Ok((job, pids))
}

fn expect_in_flight(report: &Report, ops: &[&str], exact: bool) -> Result<()> {
    for (rank, op) in ops.iter().enumerate() {
        let line = line_of("hang.c", &format!("MPI_{op}("))?;
        let call = report.one("mpi_in_flight", json!({"rank": rank}))?;
        call.expect(json!({"op": op, "function": "stall", "line": line, "exact": exact}))?;
        call.within("waited_ns", if *op == "Abort" { 0.0 } else { 2e8 }..)?;
    }
    report.expect_rows("mpi_ranks", 3)
}

/// The time in a call that never returned is part of its rank's time in MPI.
fn expect_waits_in_mpi_time(report: &Report) -> Result<()> {
    for rank in 0..3 {
        let waited_ns = report.one("mpi_in_flight", json!({"rank": rank}))?.real("waited_ns")?;
        let row = report.one("mpi_ranks", json!({"rank": rank}))?;
        row.within("mpi_ns", waited_ns..=row.real("app_ns")?)?;
    }
    Ok(())
}

fn a_hung_job_that_is_killed(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (job, ranks) = hang(scratch, &mut scratch.record("mpi", &[])?, mpi)?;
    // The launcher may be quicker to kill the rest.
    ranks.into_iter().for_each(|rank| _ = kill(rank, Signal::SIGKILL));
    job.finish()?.exited()?;
    let report = scratch.report()?;
    report.one("mpi_ops", json!({}))?.expect(json!({"op": "Bcast", "calls": 15}))?;
    expect_in_flight(&report, &CALLS, true)?;
    expect_waits_in_mpi_time(&report)
}

fn a_job_that_aborts(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi", &[])?.args(mpi.job(3, "hang.c")?).arg("abort").finish()?.exited()?;
    let report = scratch.report()?;
    report.one("mpi_ops", json!({"op": "Bcast", "calls": 15}))?;
    expect_in_flight(&report, &["Recv", "Barrier", "Abort"], true)
}

/// A rank that makes no new call never loads the agent, so the report may show either kind of
/// probes.
fn attach(scratch: &Scratch, job: &Running) -> Result<Report> {
    let pid = job.pid().to_string();
    scratch.attach("mpi", &["--depth", "2", "--duration", "1s", "-p", &pid])?.succeed()?;
    scratch.report_of(PROFILE)
}

fn attaching_to_a_hung_job(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (job, _) = hang(scratch, &mut scratch.command("env"), mpi)?;
    let report = attach(scratch, &job)?;
    let callers = format!("hang.c:{}", line_of("hang.c", "stall(rank")?);
    report.one("mpi_in_flight", json!({"rank": 0, "callers": callers}))?;
    expect_in_flight(&report, &CALLS, false)?;
    expect_waits_in_mpi_time(&report)
}

fn attaching_to_a_rank_that_does_not_run(scratch: &Scratch) -> Result<()> {
    let (job, ranks) = hang(scratch, &mut scratch.command("env"), Mpi::Mpich)?;
    ranks.into_iter().try_for_each(|rank| kill(rank, Signal::SIGSTOP))?;
    expect_in_flight(&attach(scratch, &job)?, &CALLS, false)
}

/// The earlier recording's return probes leave their mark on the stacks for good.
fn attaching_to_calls_whose_return_addresses_a_probe_has_replaced(scratch: &Scratch) -> Result<()> {
    let mut earlier = scratch.sonde()?;
    earlier.args(["record", "-o", "earlier.sonde", "--collect", "mpi", "--probes", "kernel", "--"]);
    let (_job, ranks) = hang(scratch, &mut earlier, Mpi::Mpich)?;
    let mut sonde = scratch.attach("mpi", &["--duration", "500ms"])?;
    ranks.iter().for_each(|rank| _ = sonde.args(["-p", &rank.to_string()]));
    sonde.succeed()?;
    let report = scratch.report_of(PROFILE)?;
    for (rank, op) in CALLS.into_iter().enumerate() {
        report.one("mpi_in_flight", json!({"rank": rank, "op": op, "exact": false}))?;
    }
    Ok(())
}

/// A call is under way when the recording starts, and returns before it ends.
fn attaching_to_a_healthy_job_finds_no_old_call(scratch: &Scratch) -> Result<()> {
    let mut job = scratch.command("env").args(Mpi::Open.job(2, "slow_message.c")?).start()?;
    let pid = job.pid().to_string();
    let mut wait_for = |cue: &str| {
        (0..2).try_for_each(|rank| job.wait_for_file(&scratch.path(&format!("{cue}.{rank}"))))
    };
    wait_for("ready")?;
    let sonde = scratch.attach("mpi", &["--depth", "2", "-p", &pid])?.start()?;
    let old_call = json!({"rank": 0, "op": "Recv", "exact": false});
    scratch.wait_for_profile(|report| report.one("mpi_in_flight", old_call.clone()).map(drop))?;
    fs::write(scratch.path("go"), "")?;
    wait_for("done")?;
    sonde.interrupt()?;
    fs::write(scratch.path("stop"), "")?;
    job.finish()?.exited_with(0)?;
    scratch.report()?.expect_rows("mpi_in_flight", 0)
}
