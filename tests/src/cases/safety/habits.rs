//! Programs that are hard on a tracer end as they would without one.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{ALL, OUTPUT, STATUS, expect_ticks, oddities, record_oddities};
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{
    Mpi, PROFILE, Probes, Run, Scratch, Skip, Suite, Workload, eventually, ledger, machine,
    record_words,
};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["vfork", "exec"], a_program_that_uses);
    suite.add(EVERYWHERE, under_a_seccomp_filter_with_return_probes);
    suite.add(HOST, a_daemon_outlives_the_recording);
    suite.add(HOST, under_a_debugger);
    suite.add(EVERYWHERE, a_32_bit_program_runs_and_has_a_note);
    suite.add(HOST, two_recordings_of_one_target);
    suite.with_probes(Probes::BOTH, |suite| {
        // The inner recording attaches probes while its job waits, and another case's could keep them out.
        suite.add(HOST.alone(), one_recording_inside_another);
    });
    suite.add_for_each_mpi(HOST, with_entry_probes_only_calls_and_bytes_are_counted);
    suite.add(HOST, with_entry_probes_only_an_exception_passes_through_mpi);
}

fn a_program_that_uses(scratch: &Scratch, mode: &str) -> Result<()> {
    let plain = scratch.command(oddities()?).arg(mode).finish()?;
    let recorded = record_oddities(scratch, &[])?.arg(mode).finish()?;
    ensure!(recorded.stdout == plain.stdout, "{plain}\n{recorded}");
    let (status, ticks) = if mode == "exec" { (0, 101 + 5) } else { (STATUS, 101 + 7 * 5) };
    plain.exited_with(status).and(recorded.exited_with(status))?;
    expect_ticks(&scratch.report()?, ticks)
}

fn under_a_seccomp_filter_with_return_probes(scratch: &Scratch) -> Result<()> {
    let outcome = record_oddities(scratch, &["--track-allocations", "--probes", "kernel"])?
        .arg("seccomp")
        .finish()?
        .exited_with(STATUS)?;
    ensure!(outcome.stdout == OUTPUT, "{outcome}");
    expect_ticks(&scratch.report()?, 101 + 11)
}

fn a_daemon_outlives_the_recording(scratch: &Scratch) -> Result<()> {
    record_oddities(scratch, &[])?.arg("daemon").succeed()?;
    fs::write(scratch.path("go"), "")?;
    eventually("the daemon does its work", || Ok(scratch.has("done")))?;
    expect_ticks(&scratch.report()?, 101)
}

fn under_a_debugger(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record(ALL, &["--calls", "tick"])?;
    record.arg(machine::program("gdb")?).args(["-batch", "-nx"]);
    for command in
        ["set debug-file-directory /none", "break landmark", "run", "backtrace", "continue"]
    {
        record.args(["-ex", command]);
    }
    let outcome = record.arg("--args").arg(oddities()?).arg("debugged").succeed()?;
    let signs = ["#0  landmark", " main (", OUTPUT, "exited with code 052"];
    ensure!(
        signs.iter().all(|sign| outcome.stdout.contains(sign)),
        "expected {signs:?}: {outcome}"
    );
    expect_ticks(&scratch.report()?, 101 + 11)
}

fn a_32_bit_program_runs_and_has_a_note(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "narrow.c")
        .flags(["-m32", "-nostdlib", "-static", "-fno-pie"])
        .build()?;
    let plain = scratch.command(&program).finish()?.exited_with(STATUS);
    plain.ok().context(Skip("this kernel runs no 32-bit program".into()))?;
    let outcome =
        scratch.record(ALL, &["-F", "199"])?.arg(program).finish()?.exited_with(STATUS)?;
    ensure!(outcome.stdout == OUTPUT && outcome.stderr.contains("64-bit"), "{outcome}");
    scratch.report()?.one("cpu_processes", json!({"name": "narrow"})).map(drop)
}

fn two_recordings_of_one_target(scratch: &Scratch) -> Result<()> {
    let mut target = scratch.command(oddities()?).arg("waits").start()?;
    target.wait_for_file(&scratch.path("ready"))?;
    let attach = |file| {
        let mut sonde = scratch
            .sonde()?
            .args(["record", "-o", file, "--calls", "tick", "-p", &target.pid().to_string()])
            .start()?;
        sonde.wait_for_file(&scratch.path(file)).map(|()| sonde)
    };
    let both = [attach(PROFILE)?, attach("other.sonde")?];
    fs::write(scratch.path("go"), "")?;
    target.finish()?.exited_with(STATUS)?;
    both.into_iter().try_for_each(|sonde| sonde.finish()?.exited_with(0).map(drop))?;
    expect_ticks(&scratch.report()?, 11).and(expect_ticks(&scratch.report_of("other.sonde")?, 11))
}

fn one_recording_inside_another(scratch: &Scratch) -> Result<()> {
    let mut outer = scratch.sonde()?;
    outer.args(["record", "-o", "other.sonde"]).args(scratch.probe_options()).arg("--");
    outer.arg(machine::sonde()?).args(record_words(ALL, scratch.probe_options()));
    outer.args(Mpi::Mpich.job(2, "sites.c")?).succeed()?;
    let outer = scratch.report_of("other.sonde")?;
    outer.expect_probes(scratch.probes.context("the case has no kind of probes")?)?;
    ledger::Ledger::read(scratch)?.compare(&outer).and(ledger::check(scratch).map(drop))
}

fn with_entry_probes_only_calls_and_bytes_are_counted(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi", &["--entry-only"])?.args(mpi.job(2, "sites.c")?).succeed()?;
    let report = ledger::check(scratch)?;
    report.one("mpi_ops", json!({"op": "Bcast", "time_ns": null}))?;
    report.one("mpi_ranks", json!({"rank": 1, "mpi_ns": null}))?;
    report.note("--entry-only")?;
    ["mpi_efficiency", "mpi_waits", "mpi_timeline"]
        .iter()
        .try_for_each(|table| report.expect_rows(table, 0))
}

fn with_entry_probes_only_an_exception_passes_through_mpi(scratch: &Scratch) -> Result<()> {
    let outcome =
        scratch.record(ALL, &["--entry-only"])?.args(Mpi::Open.job(1, "throws.cpp")?).succeed()?;
    ensure!(outcome.stdout == "caught 3\n", "{outcome}");
    scratch.report()?.one("mpi_ops", json!({"op": "Send", "calls": 3})).map(drop)
}
