//! What `sonde record` does to its command, whatever that is.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{HOST, USER};
use crate::harness::{PROFILE, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, exits_with_the_commands_status);
    suite.add(HOST, exits_with_128_plus_a_fatal_signal);
    suite.add(HOST, exits_with_127_for_a_missing_command);
    suite.add(HOST, leaves_the_standard_streams_alone);
    suite.add(HOST, leaves_signals_limits_and_descriptors_alone);
    suite.add(HOST, passes_arguments_and_variables_on);
    suite.add(HOST, leaves_ctrl_c_to_the_command);
    suite.add(HOST, describes_the_run);
    suite.add(HOST, refuses_an_output_that_cannot_be_written);
    suite.add(USER, refuses_a_bad_option);
}

fn exits_with_the_commands_status(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &[])?.args(["sh", "-c", "exit 37"]).finish()?.exited_with(37)?;
    scratch.report()?.expect_rows("runs", 1)
}

fn exits_with_128_plus_a_fatal_signal(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &[])?.args(["sh", "-c", "kill -KILL $$"]).finish()?.exited_with(137)?;
    scratch.report()?.expect_rows("runs", 1)
}

fn exits_with_127_for_a_missing_command(scratch: &Scratch) -> Result<()> {
    let outcome = scratch.record("mpi", &[])?.arg("no-such-command").finish()?.exited_with(127)?;
    let is_named = |line: &str| line.starts_with("sonde: ") && line.contains("no-such-command");
    ensure!(outcome.stderr.lines().any(is_named), "the command is not named: {outcome}");
    Ok(())
}

fn leaves_the_standard_streams_alone(scratch: &Scratch) -> Result<()> {
    fs::write(scratch.path("input"), "one\ntwo")?;
    let outcome = scratch
        .record("mpi", &[])?
        .args(["sh", "-c", "cat; echo complaint >&2"])
        .stdin(File::open(scratch.path("input"))?)
        .succeed()?;
    ensure!(outcome.stdout == "one\ntwo", "expected the input and no more: {outcome}");
    let summary = outcome.stderr.strip_prefix("complaint\n");
    ensure!(
        summary.is_some_and(|summary| summary.contains(PROFILE)),
        "expected the complaint, then a summary that names the profile: {outcome}"
    );
    Ok(())
}

/// Rust ignores SIGPIPE and a collector raises its limits. The job must inherit neither.
fn leaves_signals_limits_and_descriptors_alone(scratch: &Scratch) -> Result<()> {
    let questions: [&[&str]; 2] = [
        &["grep", "-hE", "^(SigBlk|SigIgn|Umask|Max)", "/proc/self/status", "/proc/self/limits"],
        &["ls", "/proc/self/fd"],
    ];
    for words in questions {
        let plain = scratch.command(words[0]).args(&words[1..]).succeed()?.stdout;
        let recorded = scratch.record("mpi", &[])?.args(words).succeed()?;
        ensure!(recorded.stdout == plain, "without sonde it prints\n{plain}but {recorded}");
    }
    Ok(())
}

fn passes_arguments_and_variables_on(scratch: &Scratch) -> Result<()> {
    let outcome = scratch
        .record("mpi", &[])?
        .args(["sh", "-c", r#"printf '[%s]' "$@" "$GREETING""#, "sh", "a b", "", "-o", "--", "*"])
        .env("GREETING", "good day")
        .succeed()?;
    ensure!(outcome.stdout == "[a b][][-o][--][*][good day]", "something changed: {outcome}");
    Ok(())
}

fn leaves_ctrl_c_to_the_command(scratch: &Scratch) -> Result<()> {
    let body = "trap 'sleep 0.2; exit 7' INT; : > ready; while :; do sleep 0.05; done";
    let mut running = scratch.record("mpi", &[])?.args(["sh", "-c", body]).start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    running.press_ctrl_c()?;
    running.finish()?.exited_with(7)?;
    scratch.report()?.expect_rows("runs", 1)
}

/// The case gives no `--collect`, since the default must work too.
fn describes_the_run(scratch: &Scratch) -> Result<()> {
    scratch.sonde()?.args(["record", "-o", PROFILE, "--", "sleep", "0.2"]).succeed()?;
    let report = scratch.report()?;
    let host = nix::unistd::gethostname()?;
    let host = host.to_string_lossy();
    let run =
        report.one("runs", json!({"host": host, "command": "sleep 0.2", "partial": false}))?;
    ensure!(run.whole("duration_ns")? >= 200_000_000, "shorter than the sleep: {run}");
    report.one("processes", json!({"host": host, "name": "sleep"}))?;
    ["losses", "mpi_ranks", "mpi_ops", "mpi_sites", "mpi_site_ranks"]
        .into_iter()
        .try_for_each(|table| report.expect_rows(table, 0))
}

fn refuses_an_output_that_cannot_be_written(scratch: &Scratch) -> Result<()> {
    fs::create_dir(scratch.path("folder"))?;
    for output in ["missing/test.sonde", "folder", "/proc/test.sonde"] {
        let words = ["record", "-o", output, "--", "touch", "started"];
        scratch.sonde()?.args(words).finish()?.refused(output)?;
        ensure!(!scratch.has("started"), "the job started, though {output} cannot be written");
    }
    Ok(())
}

/// The status 2, which is usual for a bad option, could be the command's own.
fn refuses_a_bad_option(scratch: &Scratch) -> Result<()> {
    let mut command = scratch.record("mpi", &["--duration", "soon"])?;
    command.args(["touch", "started"]).finish()?.refused("soon")?;
    ensure!(!scratch.has("started"), "the job started");
    Ok(())
}
