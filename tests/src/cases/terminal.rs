//! The text report: its size, its colours, and the flags that pick a part of the job.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::HOST;
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite, Workload, machine, source};

const ALL: &str = "mpi,cpu,memory,counters";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, long_names_fit_100_columns_and_the_summary_one_screen);
    suite.add(HOST, colour_is_only_for_a_terminal_that_wants_it);
    suite.add(HOST, a_rank_can_be_picked);
    suite.add(HOST, a_process_or_a_thread_can_be_picked);
}

fn long_names_fit_100_columns_and_the_summary_one_screen(scratch: &Scratch) -> Result<()> {
    let input = fs::read_to_string(source("melt.lammps"))?;
    fs::write(scratch.path("brief.lammps"), input.replace("run 1000", "run 200"))?;
    let mut record = scratch.record(ALL, &["--depth", "4"])?;
    record.args(Mpi::Open.launch(2, machine::program("lmp")?)?).args(["-log", "none", "-in"]);
    let summary = record.arg("brief.lammps").succeed()?.stderr;
    ensure!(summary.lines().count() <= 40, "the summary is more than a screen:\n{summary}");
    let text = summary + &scratch.sonde()?.args(["report", PROFILE]).succeed()?.stdout;
    let wide: Vec<_> = text.lines().filter(|line| line.chars().count() > 100).collect();
    ensure!(
        wide.is_empty() && text.contains("PairLJCut::compute"),
        "too wide: {wide:#?} in\n{text}"
    );
    Ok(())
}

fn colour_is_only_for_a_terminal_that_wants_it(scratch: &Scratch) -> Result<()> {
    let sonde = machine::sonde()?.display().to_string();
    for words in
        [format!("record -e page-faults -o {PROFILE} -- sh -c true"), format!("report {PROFILE}")]
    {
        let is_coloured = |settings: &str, redirection: &str| -> Result<bool> {
            let line = format!("TERM=xterm {settings} {sonde} {words} {redirection}");
            let mut script = scratch.command(machine::program("script")?);
            Ok(script.args(["-qec", &line, "/dev/null"]).succeed()?.stdout.contains("\x1b[1m"))
        };
        let found =
            [is_coloured("", "")?, is_coloured("NO_COLOR=1", "")?, is_coloured("", "2>&1 | cat")?];
        ensure!(found == [true, false, false], "`{words}` has colour in {found:?}");
    }
    Ok(())
}

fn part(scratch: &Scratch, options: &[&str]) -> Result<Report> {
    Report::parse(
        &scratch
            .sonde()?
            .args(["report", PROFILE, "--format", "json"])
            .args(options)
            .succeed()?
            .stdout,
    )
}

fn a_rank_can_be_picked(scratch: &Scratch) -> Result<()> {
    scratch.record(ALL, &[])?.args(Mpi::Open.job(4, "peers.c")?).succeed()?;
    let (whole, some) = (scratch.report()?, part(scratch, &["--rank", "0,2-3"])?);
    some.expect_rows("mpi_ranks", 3)?;
    some.expect_rows("processes", 3)?;
    let one = part(scratch, &["--rank", "2"])?;
    for (table, own, column) in [
        ("mpi_site_ranks", json!({"rank": 2}), "calls"),
        ("mpi_peers", json!({"from": 2, "to": 3}), "bytes"),
    ] {
        let sum = one.sum(table, own.clone(), column)?;
        ensure!(sum > 0 && sum == whole.sum(table, own, column)?, one.show(table)?);
    }
    let faults = whole.sum("counter_ranks", json!({"rank": 2, "event": "page-faults"}), "count")?;
    one.one("counters", json!({"event": "page-faults", "count": faults}))?;
    let refused = |list| scratch.sonde()?.args(["report", PROFILE, "--rank", list]).finish();
    refused("9")?.refused("nothing in the profile matches")?;
    refused("3-1")?.refused("range").map(drop)
}

fn a_process_or_a_thread_can_be_picked(scratch: &Scratch) -> Result<()> {
    scratch.record(ALL, &[])?.arg(Workload::new("gcc", "faults.c").build()?).succeed()?;
    let whole = scratch.report()?;
    let thread = whole.rows("cpu_threads")?[0];
    for column in ["pid", "tid"] {
        let id = thread.whole(column)?;
        let own = part(scratch, &[&format!("--{column}"), &id.to_string()])?;
        let samples = whole.sum("cpu_threads", json!({column: id}), "samples")?;
        ensure!(
            own.sum("functions", json!({}), "self_samples")? == samples,
            own.show("functions")?
        );
        own.one("memory_summary", json!({"touched_pages": null}))?;
        own.note("events by function")?;
    }
    part(scratch, &["--process", "faults"])?.expect_rows("cpu_threads", 6)
}
