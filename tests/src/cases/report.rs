//! `sonde report` and the profile file.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{HOST, USER};
use crate::harness::ledger::Ledger;
use crate::harness::user::{self, User};
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, text_names_the_sites_and_the_overhead);
    suite.add(HOST, prints_only_the_table_asked_for);
    suite.add(USER, refuses_an_unknown_table);
    suite.add(USER, takes_the_format_from_the_outputs_extension);
    suite.add(HOST, needs_neither_root_nor_the_binaries);
    suite.add(HOST, refuses_a_damaged_profile);
    suite.add(USER, refuses_what_is_no_profile);
}

fn text_names_the_sites_and_the_overhead(scratch: &Scratch) -> Result<()> {
    let summary = scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, "ring.c")?).succeed()?.stderr;
    let text = scratch.sonde()?.args(["report", PROFILE]).succeed()?.stdout;
    let report = scratch.report()?;
    let line = report.one("mpi_sites", json!({"op": "Barrier"}))?.whole("line")?;
    for shown in [&summary, &text] {
        let names = ["Barrier", "main", &format!("ring.c:{line}")];
        let is_site = |row: &str| names.iter().all(|name| row.contains(name));
        ensure!(shown.lines().any(is_site), "no line has {names:?}:\n{shown}");
        let is_overhead = |row: &str| row.to_lowercase().contains("overhead") && row.contains('%');
        ensure!(shown.lines().any(is_overhead), "no overhead is stated:\n{shown}");
    }
    ensure!(summary.lines().count() <= 40, "the summary is more than a screen:\n{summary}");
    Ok(())
}

fn prints_only_the_table_asked_for(scratch: &Scratch) -> Result<()> {
    scratch.run_once(scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, "sites.c")?))?;
    let table = |name, format| {
        scratch.sonde()?.args(["report", PROFILE, "--table", name, "--format", format]).succeed()
    };
    let report = Report::parse(&table("mpi_ops", "json")?.stdout)?;
    report.expect_rows("mpi_ops", 4)?;
    ensure!(report.rows("mpi_sites").is_err(), "mpi_sites came with mpi_ops");

    let text = table("mpi_ops", "text")?.stdout;
    ensure!(text.contains("Scatter") && !text.contains("sites.c"), "not just operations:\n{text}");
    Ok(())
}

fn refuses_an_unknown_table(scratch: &Scratch) -> Result<()> {
    scratch.use_stored_profile()?;
    scratch.sonde()?.args(["report", PROFILE, "--table", "gossip"]).finish()?.refused("gossip")?;
    Ok(())
}

fn takes_the_format_from_the_outputs_extension(scratch: &Scratch) -> Result<()> {
    scratch.use_stored_profile()?;
    let outcome = scratch.sonde()?.args(["report", PROFILE, "-o", "tables.json"]).succeed()?;
    ensure!(outcome.stdout.is_empty(), "expected nothing on stdout: {outcome}");
    Report::parse(&fs::read_to_string(scratch.path("tables.json"))?)?.expect_rows("runs", 1)
}

fn needs_neither_root_nor_the_binaries(scratch: &Scratch) -> Result<()> {
    let program = scratch.copy(&Mpi::Mpich.workload("sites.c").build()?, "program")?;
    scratch.record("mpi", &[])?.args(Mpi::Mpich.launch(2, &program)?).succeed()?;
    fs::remove_file(program)?;

    let elsewhere = Scratch::new()?;
    chown(elsewhere.copy(&scratch.path(PROFILE), "moved")?, Some(user::ID), None)?;
    let user = User::new(&elsewhere)?;
    let words = ["report", "moved", "--format", "json"];
    let outcome = user.without_sudo()?.arg(&user.sonde).args(words).succeed()?;
    Ledger::read(scratch)?.compare(&Report::parse(&outcome.stdout)?)
}

fn refuses_a_damaged_profile(scratch: &Scratch) -> Result<()> {
    scratch.run_once(scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, "sites.c")?))?;
    let whole = fs::read(scratch.path(PROFILE))?;
    for at in [1, whole.len() / 3, whole.len() / 2, whole.len() - 1] {
        expect_refusal(scratch, &format!("cut-at-{at}"), &whole[..at])?;
        let mut changed = whole.clone();
        changed[at] ^= 1;
        expect_refusal(scratch, &format!("changed-at-{at}"), &changed)?;
    }
    Ok(())
}

fn refuses_what_is_no_profile(scratch: &Scratch) -> Result<()> {
    expect_refusal(scratch, "empty", b"")?;
    expect_refusal(scratch, "prose", b"These words are long enough to fill any header.\n")?;
    expect_refusal(scratch, "tables", br#"{"version": 1, "mpi_sites": []}"#)?;
    scratch.sonde()?.args(["report", "absent"]).finish()?.refused("absent")?;
    Ok(())
}

fn expect_refusal(scratch: &Scratch, name: &str, contents: &[u8]) -> Result<()> {
    fs::write(scratch.path(name), contents)?;
    scratch.sonde()?.args(["report", name]).finish()?.refused(name)?;
    Ok(())
}
