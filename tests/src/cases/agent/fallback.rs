//! A process that the agent may not enter gets entry probes, and a note says why.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::user::{self, User};
use crate::harness::{FALLBACK, Mpi, Report, Run, Scratch, Suite, Workload, line_of, record_words};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(
        EVERYWHERE.alone(),
        ["seccomp"],
        rare_calls_are_exact_and_their_time_estimated,
    );
    suite.add_for_each(
        HOST.alone(),
        ["dumpable", "version"],
        rare_calls_are_exact_and_their_time_estimated,
    );
    suite.add(HOST, a_set_uid_program_under_sudo);
    suite.add(HOST.alone(), a_rank_that_hangs_is_reported_in_its_call);
    suite.add(HOST.alone(), frequent_calls_are_estimated_from_bursts);
}

/// What closed.c says of its own calls.
struct Truth {
    calls: u64,
    bytes: u64,
    cpu_ns: f64,
}

/// `how` is both the workload's argument and a word of the reason in the note.
fn run(scratch: &Scratch, record: &mut Command, how: &str, rate: &str) -> Result<(Report, Truth)> {
    let outcome = record.args([how, rate]).succeed()?;
    let numbers = outcome.stdout.split_whitespace().map(str::parse);
    let [calls, bytes, cpu_ms, agents] = numbers.collect::<Result<Vec<u64>, _>>()?[..] else {
        bail!("expected four numbers: {outcome}");
    };
    ensure!(agents == 0, "the agent has entered: {outcome}");
    let report = scratch.report()?;
    let note = report.note(FALLBACK)?;
    ensure!(note.contains(how), "expected {how:?} in the note: {note}");
    report.one("processes", json!({"name": "closed", "probes": "kernel"}))?;
    Ok((report, Truth { calls, bytes, cpu_ns: cpu_ms as f64 * 1e6 }))
}

fn record(scratch: &Scratch) -> Result<Command> {
    let mut record = scratch.record("mpi", &[])?;
    record.arg(Mpi::Mpich.workload("closed.c").build()?);
    Ok(record)
}

fn expect_rare_calls(report: &Report, truth: &Truth) -> Result<()> {
    report
        .one("mpi_sites", json!({}))?
        .expect(json!({"op": "Sendrecv", "line": line_of("closed.c", "MPI_Sendrecv(")?}))?
        .expect(json!({"calls": truth.calls, "sent_bytes": truth.calls * truth.bytes}))?
        .expect(json!({"exact": true, "calls_estimated": false, "estimated": true}))?
        .within("time_ns", truth.cpu_ns * 0.75..truth.cpu_ns * 1.25)?;
    report.expect_rows("losses", 0)
}

fn rare_calls_are_exact_and_their_time_estimated(scratch: &Scratch, how: &str) -> Result<()> {
    let (report, truth) = run(scratch, &mut record(scratch)?, how, "rare")?;
    expect_rare_calls(&report, &truth)
}

fn a_set_uid_program_under_sudo(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let program = scratch.copy(&Mpi::Mpich.workload("closed.c").build()?, "closed")?;
    // The program's owner is another user without rights, so that the test makes no way to become
    // root.
    chown(&program, Some(user::ID - 1), None)?;
    fs::set_permissions(&program, Permissions::from_mode(0o4755))?;
    let mut record = user.with_sudo()?;
    record.arg(&user.sonde).args(record_words("mpi", &[])).arg(program);
    let (report, truth) = run(scratch, &mut record, "set-uid", "rare")?;
    // Its code stays hidden from the user, and nothing holds the process until its probes are in.
    let site = report.one("mpi_sites", json!({"op": "Sendrecv", "module": null}))?;
    let calls = site.within("calls", 1.0..=truth.calls as f64)?.whole("calls")?;
    if calls < truth.calls {
        site.expect(json!({"exact": false}))?;
    }
    site.expect(json!({"sent_bytes": calls * truth.bytes})).map(drop)
}

fn a_rank_that_hangs_is_reported_in_its_call(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("mpi", &[])?;
    // The ranks are loaded one by one, since two that wait on one CPU may get their probes late.
    let in_turn = r#"until [ $PMI_RANK = 0 ] || [ -e loaded.$((PMI_RANK - 1)) ]; do sleep 0.01; done
        exec "$1" filtered "$2""#;
    record.args(Mpi::Mpich.launch(3, scratch.script("in-turn", in_turn)?)?);
    record.arg(Workload::new("gcc", "oddities.c").build()?);
    let mut job = record.arg(Mpi::Mpich.workload("hang.c").build()?).start()?;
    (0..3).try_for_each(|rank| job.wait_for_file(&scratch.path(&format!("ready.{rank}"))))?;
    scratch.wait_for_profile(|report| report.expect_rows("mpi_in_flight", 3))?;
    job.press_ctrl_c()?;
    job.finish()?.exited()?;
    let report = scratch.report()?;
    report.note("seccomp filter")?;
    report.one("mpi_ops", json!({"op": "Bcast", "calls": 15, "exact": true}))?;
    for (rank, op) in ["Recv", "Barrier", "Ssend"].into_iter().enumerate() {
        report.one("mpi_in_flight", json!({"rank": rank, "op": op, "function": "stall"}))?;
    }
    Ok(())
}

fn frequent_calls_are_estimated_from_bursts(scratch: &Scratch) -> Result<()> {
    let (report, truth) = run(scratch, &mut record(scratch)?, "seccomp", "frequent")?;
    let (calls, bytes) = (truth.calls as f64, (truth.calls * truth.bytes) as f64);
    report
        .one("mpi_sites", json!({}))?
        .expect(json!({"op": "Sendrecv", "exact": false, "calls_estimated": true}))?
        .within("calls", calls / 2.0..calls * 2.0)?
        .within("sent_bytes", bytes / 2.0..bytes * 2.0)?;
    report.one("mpi_ranks", json!({"calls_estimated": true, "estimated": true})).map(drop)
}
