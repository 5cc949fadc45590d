//! Each kind of finding, from a program that has the habit and from its cured twin.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{GUEST, HOST};
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite, Workload, line_of, source};

const ALL: &str = "mpi,cpu,memory,counters";

pub fn register(suite: &mut Suite) {
    suite.add_for_each(
        HOST,
        ["imbalance", "tiny_messages", "stuck", "communication"],
        in_an_mpi_job,
    );
    // These three are shares of a time that passes whether or not the program has a CPU.
    suite.add_for_each(HOST.alone(), ["polling"], in_an_mpi_job);
    suite.add_for_each(HOST.alone(), ["event_cost", "oversubscription"], in_a_program);
    suite.add_for_each(HOST, ["false_sharing", "tiny_function"], in_a_program);
    suite.add_for_each(GUEST, ["remote_memory", "node_moves"], on_two_nodes);
    suite.add(HOST.alone(), healthy_programs_get_none);
    suite.add(HOST.alone(), a_short_or_failed_run_is_not_called_healthy);
    suite.add(HOST, they_open_the_summary_and_the_report);
    suite.add(HOST, heavy_overhead_and_losses_are_warned_of);
}

/// `record` gives the command without its last two words. The workload marks the line with the kind.
fn check_twins(
    scratch: &Scratch,
    workload: &str,
    kind: &str,
    record: impl Fn() -> Result<Command>,
) -> Result<()> {
    record()?.args([kind, "bad"]).finish()?.exited()?;
    let report = scratch.report()?;
    let text = std::fs::read_to_string(source(workload))?;
    let line = text
        .lines()
        .position(|line| line.split_once("/* ").is_some_and(|(_, mark)| mark.contains(kind)));
    let finding = report.one("findings", json!({"kind": kind}))?;
    finding
        .expect(json!({"file": source(workload), "line": line.map(|index| index + 1)}))?
        .within("seconds", 0.05..)?;
    let parts = [finding.text("evidence")?, finding.text("advice")?, workload];
    ensure!(
        parts.iter().all(|part| finding.text("text").is_ok_and(|text| text.contains(part))),
        "{finding}"
    );
    expect_ranking(&report)?;

    record()?.args([kind, "good"]).succeed()?;
    let report = scratch.report()?;
    ensure!(report.select("findings", json!({"kind": kind}))?.is_empty(), report.show("findings")?);
    Ok(())
}

fn expect_ranking(report: &Report) -> Result<()> {
    let seconds: Vec<_> =
        report.rows("findings")?.iter().map(|row| -row.real("seconds").unwrap_or(0.0)).collect();
    ensure!(seconds.len() <= 5 && seconds.is_sorted(), report.show("findings")?);
    Ok(())
}

fn in_an_mpi_job(scratch: &Scratch, kind: &str) -> Result<()> {
    check_twins(scratch, "mpi_habits.c", kind, || {
        let mut record = scratch.record(ALL, &[])?;
        record.args(Mpi::Mpich.job(2, "mpi_habits.c")?);
        Ok(record)
    })
}

fn program(scratch: &Scratch, collect: &str, options: &[&str]) -> Result<Command> {
    let mut record = scratch.record(collect, options)?;
    record.arg(Workload::new("gcc", "habits.c").build()?);
    Ok(record)
}

fn in_a_program(scratch: &Scratch, kind: &str) -> Result<()> {
    let options: &[&str] = if kind == "tiny_function" { &["--calls", "mixed*"] } else { &[] };
    check_twins(scratch, "habits.c", kind, || program(scratch, ALL, options))
}

fn on_two_nodes(scratch: &Scratch, kind: &str) -> Result<()> {
    check_twins(scratch, "habits.c", kind, || {
        program(scratch, "memory", &["--memory-source", "timer", "-F", "299"])
    })
}

fn healthy_programs_get_none(scratch: &Scratch) -> Result<()> {
    program(scratch, ALL, &[])?.args(["oversubscription", "good"]).succeed()?;
    scratch.report()?.expect_rows("findings", 0)?;
    let job = Mpi::Mpich.job(2, "mpi_habits.c")?;
    let outcome = scratch.record(ALL, &[])?.args(job).args(["imbalance", "good"]).succeed()?;
    ensure!(outcome.stderr.contains("No findings."), "{outcome}");
    scratch.report()?.expect_rows("findings", 0)
}

fn a_short_or_failed_run_is_not_called_healthy(scratch: &Scratch) -> Result<()> {
    for (command, status, words) in [("true", 0, "too short"), ("false", 1, "command failed")] {
        let outcome = scratch.record("cpu", &[])?.arg(command).finish()?.exited_with(status)?;
        ensure!(outcome.stderr.contains(words), "{outcome}");
        scratch.report()?.one("runs", json!({"failed": status != 0}))?;
    }
    Ok(())
}

fn they_open_the_summary_and_the_report(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Mpich.job(2, "mpi_habits.c")?;
    let summary = scratch.record(ALL, &[])?.args(job).args(["imbalance", "bad"]).succeed()?.stderr;
    let place = format!("mpi_habits.c:{}", line_of("mpi_habits.c", "/* imbalance")?);
    for text in [summary, scratch.sonde()?.args(["report", PROFILE]).succeed()?.stdout] {
        let first = text.trim_start().split("\n\n").nth(1).unwrap_or_default();
        let parts = ["Findings\n1. Load imbalance", &place, "rank 1", "Try: "];
        ensure!(
            parts.iter().all(|part| first.contains(part)),
            "expected {parts:?} first in:\n{text}"
        );
    }
    Ok(())
}

fn heavy_overhead_and_losses_are_warned_of(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "hot.c").build()?;
    let record = |options: &[&str], calls| {
        scratch.record("none", options)?.arg(&program).arg(calls).succeed()
    };
    record(
        &["--calls", "hot", "--calls", "calm", "--max-edges", "1", "--probes", "kernel"],
        "150000",
    )?;
    let report = scratch.report()?;
    report.one("findings", json!({"kind": "overhead", "seconds": null}))?;
    let losses = report.one("findings", json!({"kind": "losses"}))?;
    ensure!(losses.text("text")?.contains("--max-edges"), "{losses}");
    record(&["--calls", "calm"], "150000")?;
    scratch.report()?.expect_rows("findings", 0)
}
