//! `sonde record` as each rank under a real `mpirun`, on one host.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{files, final_report, recorder};
use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite, ledger, machine};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, share_one_file_and_one_summary);
    suite.add_for_each_mpi(HOST, leave_a_whole_profile_after_an_abort);
    suite.add_for_each_mpi(HOST, get_the_launchers_signal_once);
    suite.add_for_each_mpi(HOST, of_a_second_job_are_another_job);
    suite.add_for_these(HOST, &[Mpi::Intel], share_one_file_and_one_summary);
    suite.add_for_these(HOST, &[Mpi::Intel], of_a_second_job_are_another_job);
    suite.add(HOST, that_start_together_lose_nothing);
    suite.add(HOST, write_a_directory_by_default);
}

fn launch(scratch: &Scratch, mpi: Mpi, ranks: u32, program: impl AsRef<OsStr>) -> Result<Command> {
    let [launcher, flag, count, _] = mpi.launch(ranks, "")?;
    let mut command = scratch.command(launcher);
    command.args([flag, count]).args(recorder("mpi")?).arg(program);
    Ok(command)
}

fn share_one_file_and_one_summary(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let outcome = launch(scratch, mpi, 2, mpi.workload("sites.c").build()?)?.succeed()?;
    let report = ledger::check(scratch)?;
    report.one("runs", json!({}))?.expect(json!({"partial": false}))?;
    report.expect_rows("processes", 2)?;
    report.expect_rows("notes", 0)?;
    ensure!(files(scratch)?.len() == 1, "expected one file: {:?}", files(scratch)?);
    ensure!(outcome.stderr.matches("For all hosts").count() == 1, "not one summary: {outcome}");
    Ok(())
}

fn leave_a_whole_profile_after_an_abort(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    launch(scratch, mpi, 2, mpi.workload("aborts.c").build()?)?.finish()?.exited_with(7)?;
    let report = final_report(scratch)?;
    report.one("mpi_sites", json!({"op": "Allreduce", "calls": 2 * 11}))?;
    report.one("mpi_in_flight", json!({"rank": 1, "op": "Recv"}))?;
    Ok(())
}

/// A job may take SIGUSR1 for the order to write a checkpoint.
fn get_the_launchers_signal_once(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let mut running = launch(scratch, mpi, 1, mpi.workload("signalled.c").build()?)?.start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    kill(running.pid(), Signal::SIGUSR1)?;
    let outcome = running.finish()?.exited_with(0)?;
    ensure!(outcome.stdout == "1, 0 from its parent\n", "expected one signal: {outcome}");
    Ok(())
}

fn of_a_second_job_are_another_job(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    launch(scratch, mpi, 1, "true")?.succeed()?;
    fs::rename(scratch.path(PROFILE), scratch.path("first"))?;
    launch(scratch, mpi, 1, "true")?.succeed()?;
    scratch.sonde()?.args(["report", "first", PROFILE]).finish()?.refused("2 different jobs")?;
    Ok(())
}

/// Some ranks join while others are held in the loader.
fn that_start_together_lose_nothing(scratch: &Scratch) -> Result<()> {
    launch(scratch, Mpi::Mpich, 64, "env")?.args(["sleep", "0.5"]).succeed()?;
    let report = scratch.report()?;
    report.expect_rows("processes", 64)?;
    report.expect_rows("losses", 0)?;
    report.expect_rows("notes", 0)
}

fn write_a_directory_by_default(scratch: &Scratch) -> Result<()> {
    let words = ["record", "--collect", "none", "--", "true"];
    scratch.sonde()?.args(words).succeed()?;
    ensure!(scratch.path("sonde.profile").is_file(), "a plain run should leave a file");
    let [launcher, rest @ ..] = Mpi::Mpich.launch(3, machine::sonde()?)?;
    scratch.command(launcher).args(rest).args(words).succeed()?;
    let outcome = scratch.sonde()?.args(["report", "--format", "json"]).succeed()?;
    let report = Report::parse(&outcome.stdout)?;
    report.expect_rows("processes", 3)?;
    report.expect_rows("notes", 0)
}
