//! `--fail-above`, on a program whose CPU time is known.

use std::{fs, io};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{diff, record};
use crate::cases::{HOST, USER};
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_slower_function_fails);
    suite.add(HOST, noise_tiny_rows_and_new_names_pass);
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
    report.one("totals", json!({"regression": true, "total": "cpu"}))?;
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
