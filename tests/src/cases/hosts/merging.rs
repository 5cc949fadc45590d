//! `sonde report` on the files of several hosts.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{files, variables};
use crate::cases::HOST;
use crate::harness::{
    PROFILE, Report, Run, Scratch, Suite, Workload, machine, record_words, retry,
};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, every_table_adds_up);
    suite.add(HOST, a_file_given_twice_counts_once);
    suite.add(HOST, jobs_are_not_mixed_unasked);
    suite.add(HOST, refuses_what_cannot_be_added_up);
}

/// The command for one rank of two, on a host that is named `host`.
fn rank_on(scratch: &Scratch, host: &str, job: &str, rank: u32, words: &[&str]) -> Result<Command> {
    let mut command = scratch.command(machine::program("unshare")?);
    command.args(["--uts", "sh", "-c", r#"echo "$0" > /proc/sys/kernel/hostname && exec "$@""#]);
    command.arg(host).arg(machine::sonde()?).args(words).envs(variables(job, rank, 2));
    Ok(command)
}

fn report_of(scratch: &Scratch, words: &[&str]) -> Result<Report> {
    Report::parse(&scratch.sonde()?.args(["report", "--format=json"]).args(words).succeed()?.stdout)
}

fn every_table_adds_up(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "steps.c").build()?;
    let words = record_words("cpu,memory,counters", &["--calls", "step"]);
    rank_on(scratch, "a", "job", 0, &words)?.arg(&program).succeed()?;
    // This rank goes through a shell, so that this host numbers its code in another way.
    rank_on(scratch, "../b", "job", 1, &words)?
        .args(["sh", "-c", "ls; $0"])
        .arg(&program)
        .succeed()?;
    let names = files(scratch)?;
    ensure!(names == ["%2E.%2Fb.sonde", "a.sonde"], "the files are {names:?}");

    let whole = scratch.report()?;
    let part = |name| report_of(scratch, &[&format!("{PROFILE}/{name}")]);
    let parts = [part(&names[0])?, part(&names[1])?];
    for (table, pattern, column) in [
        ("call_edges", json!({"caller": "main", "callee": "step"}), "calls"),
        ("cpu_summary", json!({}), "samples"),
        ("functions", json!({"function": "step"}), "self_samples"),
        ("functions", json!({"function": "main"}), "total_samples"),
        ("memory_summary", json!({}), "touched_pages"),
        ("memory_summary", json!({}), "first_touch_samples"),
        ("memory_objects", json!({"name": "cells"}), "samples"),
        ("memory_functions", json!({"function": "step"}), "samples"),
        ("counters", json!({"event": "page-faults"}), "count"),
    ] {
        let of = |report: &Report| report.one(table, pattern.clone())?.whole(column);
        let (sum, terms) = (of(&whole)?, [of(&parts[0])?, of(&parts[1])?]);
        ensure!(sum > 0 && sum == terms[0] + terms[1], "{table}.{column}: {sum} from {terms:?}");
    }
    for table in ["processes", "cpu_threads", "memory_cpus", "counter_cpus", "counter_threads"] {
        for (part, host) in parts.iter().zip(["../b", "a"]) {
            let rows = whole.select(table, json!({"host": host}))?.len();
            ensure!(rows > 0 && rows == part.rows(table)?.len(), "{}", whole.show(table)?);
        }
    }
    let text = scratch.sonde()?.args(["report", PROFILE]).succeed()?.stdout;
    ensure!(text.lines().nth(1).is_some_and(|line| line.contains("on 2 hosts")), "{text}");
    Ok(())
}

fn a_file_given_twice_counts_once(scratch: &Scratch) -> Result<()> {
    let mut rank = rank_on(scratch, "a", "job", 0, &record_words("none", &[]))?;
    let running = rank.args(["sh", "-c", "read line < go"]);
    scratch.command("mkfifo").arg("go").succeed()?;
    let running = running.start()?;
    let file = format!("{PROFILE}/a.sonde");
    retry(|| scratch.copy(&scratch.path(&file), "snapshot"))?;
    fs::write(scratch.path("go"), "\n")?;
    running.finish()?.exited_with(0)?;
    scratch.copy(&scratch.path(&file), "copy")?;

    let report = report_of(scratch, &["snapshot", PROFILE, &file, "copy", "snapshot"])?;
    report.one("runs", json!({}))?.expect(json!({"partial": false}))?;
    report.expect_rows("processes", 1)
}

fn jobs_are_not_mixed_unasked(scratch: &Scratch) -> Result<()> {
    let words = record_words("none", &[]);
    for (host, job, rank) in [("a", "old", 0), ("b", "old", 1), ("a", "new", 0)] {
        rank_on(scratch, host, job, rank, &words)?.arg("true").succeed()?;
    }
    scratch.sonde()?.args(["report", PROFILE]).finish()?.refused("b.sonde")?.refused("--job")?;
    scratch.sonde()?.args(["report", PROFILE, "--job", "none"]).finish()?.refused("job none")?;

    let mixed = report_of(scratch, &[PROFILE, "--mix-jobs"])?;
    mixed.note("2 different jobs")?;
    let new = mixed.one("runs", json!({"host": "a"}))?.text("job")?;
    let report = report_of(scratch, &[PROFILE, "--job", new])?;
    report.one("processes", json!({}))?.expect(json!({"host": "a"}))?;
    report.note("missing 1 of the job's 2 ranks: 1").map(drop)
}

fn refuses_what_cannot_be_added_up(scratch: &Scratch) -> Result<()> {
    fs::create_dir(scratch.path(PROFILE))?;
    scratch.sonde()?.args(["report", PROFILE]).finish()?.refused("no file that ends in .sonde")?;
    for (host, rank, hertz) in [("a", 0, "99"), ("b", 1, "199")] {
        let words = record_words("cpu", &["-F", hertz]);
        rank_on(scratch, host, "job", rank, &words)?.arg("true").succeed()?;
    }
    scratch.sonde()?.args(["report", PROFILE]).finish()?.refused("--frequency")?;
    let input = format!("{PROFILE}/b.sonde");
    scratch.sonde()?.args(["report", PROFILE, "-o", &input]).finish()?.refused("overwrite")?;
    Ok(())
}
