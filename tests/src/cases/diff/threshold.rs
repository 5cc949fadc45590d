//! `--fail-above`, on a program whose CPU time is known.

use std::{fs, io};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{diff, record};
use crate::cases::{HOST, USER};
use crate::harness::{Mpi, Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_slower_function_fails);
    suite.add(HOST, noise_tiny_rows_and_new_names_pass);
    suite.add(HOST, a_change_that_is_spread_out_fails_the_total);
    suite.add(HOST.alone(), waiting_for_a_starved_rank_is_no_regression);
    suite.add(USER, an_error_has_another_status);
}

fn spend(scratch: &Scratch, name: &str, flags: &[&str], ms: [&str; 2]) -> Result<()> {
    let program = Workload::new("gcc", "slower.c").flags(flags).build()?;
    record(scratch, name, "cpu", &[], [program.as_os_str(), ms[0].as_ref(), ms[1].as_ref()])
}

fn a_slower_function_fails(scratch: &Scratch) -> Result<()> {
    spend(scratch, "before", &[], ["300", "100"])?;
    spend(scratch, "after", &[], ["700", "100"])?;
    let report = diff(scratch, "before after --fail-above 10", 1)?;
    let bulk = report.one("functions", json!({"regression": true, "function": "bulk"}))?;
    bulk.within("impact_percent", 85.0..115.0)?;
    report.function("trifle")?.expect(json!({"regression": false}))?;
    report
        .one("totals", json!({"regression": false, "total": "cpu"}))?
        .within("impact_percent", 85.0..)?;
    diff(scratch, "before after --fail-above 200%", 0)?;
    diff(scratch, "after before --fail-above 10", 0)?;
    diff(scratch, "before after", 0)?.function("bulk")?.expect(json!({"regression": null}))?;

    let words = ["diff", "before", "after", "--fail-above", "10"];
    let text = scratch.sonde()?.args(words).finish()?.exited_with(1)?.stdout;
    ensure!(text.lines().any(|row| row.contains("bulk") && row.contains('!')), "no mark:\n{text}");
    let (_, closed) = io::pipe()?;
    let status = scratch.sonde()?.args(words).stdout(closed).output()?.status;
    ensure!(status.code() == Some(1), "with a closed pipe it ended with {status}");
    Ok(())
}

fn a_change_that_is_spread_out_fails_the_total(scratch: &Scratch) -> Result<()> {
    spend(scratch, "before", &[], ["300", "300"])?;
    spend(scratch, "after", &[], ["600", "600"])?;
    let report = diff(scratch, "before after --fail-above 50", 1)?;
    ensure!(
        report.select("functions", json!({"regression": true}))?.is_empty(),
        report.show("functions")?
    );
    report.one("totals", json!({"regression": true, "total": "cpu"})).map(drop)
}

/// A neighbour takes half of one rank's CPU, and the other rank spins in MPI meanwhile.
fn waiting_for_a_starved_rank_is_no_regression(scratch: &Scratch) -> Result<()> {
    let job = |extra_ms: &str| -> Result<Vec<_>> {
        Ok(Mpi::Mpich.job(2, "lockstep.c")?.into_iter().chain([extra_ms.into()]).collect())
    };
    let all = "mpi,waits,memory,counters";
    record(scratch, "quiet", all, &[], job("0")?)?;
    record(scratch, "uneven", all, &[], job("10")?)?;
    let _neighbour =
        scratch.command("taskset").args(["-c", "0", "sh", "-c", "while :; do :; done"]).start()?;
    record(scratch, "busy", all, &[], job("0")?)?;
    let report = diff(scratch, "quiet busy --fail-above 5", 0)?;
    report.one("sites", json!({"op": "Barrier"}))?.within("impact_percent", 20.0..)?;
    let report = diff(scratch, "quiet uneven --fail-above 5", 1)?;
    report.one("sites", json!({"op": "Barrier", "regression": true}))?;
    let failed = report.select("functions", json!({"regression": true}))?;
    ensure!(
        failed.iter().all(|row| row.text("function").is_ok_and(|name| name == "work")),
        report.show("functions")?
    );
    Ok(())
}

fn noise_tiny_rows_and_new_names_pass(scratch: &Scratch) -> Result<()> {
    spend(scratch, "before", &[], ["400", "2"])?;
    spend(scratch, "again", &[], ["400", "2"])?;
    diff(scratch, "before again --fail-above 0", 0)?;
    diff(scratch, "again before --fail-above 0", 0)?;

    spend(scratch, "thirtyfold", &[], ["400", "60"])?;
    let report = diff(scratch, "before thirtyfold --fail-above 20", 0)?;
    let trifle = report.function("trifle")?;
    trifle.within("impact_percent", trifle.real("margin_percent")?..)?;

    spend(scratch, "renamed", &["-Dbulk=mass"], ["400", "2"])?;
    let report = diff(scratch, "before renamed --fail-above 5", 0)?;
    report
        .function("mass")?
        .expect(json!({"status": "added"}))?
        .within("impact_percent", 50.0..)?;
    Ok(())
}

fn an_error_has_another_status(scratch: &Scratch) -> Result<()> {
    fs::rename(scratch.fixture("v1.sonde")?, scratch.path("before"))?;
    for (words, subject) in [
        ("before absent --fail-above 5", "absent"),
        ("before before --fail-above nan", "--fail-above"),
        ("before before --format csv", "--table"),
        ("before before -o before", "overwrite"),
    ] {
        scratch.sonde()?.arg("diff").args(words.split(' ')).finish()?.refused(subject)?;
    }
    Ok(())
}
