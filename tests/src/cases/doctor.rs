//! `sonde doctor`.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{HOST, USER};
use crate::harness::{Mpi, Run, Scratch, Suite, machine};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, says_that_root_can_record_and_names_the_mpi_libraries);
    suite.add(USER, tells_a_user_without_sudo_what_works);
    suite.add(USER, tells_a_user_without_sudo_that_required_root_is_missing);
    suite.add(USER, tells_a_user_with_sudo_how_it_is_used);
}

/// Checks the verdict on `subject`, and returns the text beside it, with its further lines.
fn finding(output: &str, verdict: &str, subject: &str) -> Result<String> {
    let output = output.replace("\n ", " ");
    let text = output.lines().find_map(|line| {
        line.strip_prefix(verdict)?.trim_start().strip_prefix(subject)?.strip_prefix(' ')
    });
    Ok(text.with_context(|| format!("{subject} is not {verdict} in:\n{output}"))?.trim().into())
}

fn says_that_root_can_record_and_names_the_mpi_libraries(scratch: &Scratch) -> Result<()> {
    let outcome = scratch.sonde()?.arg("doctor").succeed()?;
    ensure!(outcome.stderr.is_empty(), "expected no complaint: {outcome}");
    for subject in ["privileges", "perf events", "eBPF", "uprobes"] {
        finding(&outcome.stdout, "ok", subject)?;
    }
    let found = finding(&outcome.stdout, "ok", "MPI")?;
    for mpi in Mpi::DEBIAN {
        let library = Mpi::library_of(&mpi.workload("ring.c").build()?)?.canonicalize()?;
        let is_named = found
            .split(": calls, times and bytes")
            .any(|path| fs::canonicalize(path.trim()).is_ok_and(|path| path == library));
        ensure!(is_named, "{} is not named as fully supported: {found}", library.display());
    }
    Ok(())
}

/// Runs the doctor with only the case's folder on `PATH`, and returns what it printed.
fn without_programs(scratch: &Scratch, privileges: &str, status: i32) -> Result<String> {
    let mut command = scratch.command("env");
    command.arg(format!("PATH={}", scratch.folder().display())).arg(machine::sonde()?);
    Ok(command.args(["doctor", "--privileges", privileges]).finish()?.exited_with(status)?.stdout)
}

fn tells_a_user_without_sudo_what_works(scratch: &Scratch) -> Result<()> {
    let output = without_programs(scratch, "auto", 0)?;
    ensure!(finding(&output, "limited", "privileges")?.contains("runs without root"), "{output}");
    let level: i32 = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse()?;
    let events = finding(&output, if level < 2 { "ok" } else { "limited" }, "perf events")?;
    ensure!(events.contains("user space alone") == (level == 2), "{output}");
    scratch.script("sudo", ": > asked")?;
    let output = without_programs(scratch, "auto", 0)?;
    ensure!(finding(&output, "limited", "privileges")?.contains("none of the groups"), "{output}");
    Ok(())
}

fn tells_a_user_without_sudo_that_required_root_is_missing(scratch: &Scratch) -> Result<()> {
    let output = without_programs(scratch, "require", 1)?;
    ensure!(finding(&output, "BROKEN", "privileges")?.contains("there is no sudo"), "{output}");
    ensure!(finding(&output, "limited", "MPI")?.contains("no Open MPI or MPICH"), "{output}");
    Ok(())
}

fn tells_a_user_with_sudo_how_it_is_used(scratch: &Scratch) -> Result<()> {
    scratch.script("sudo", ": > asked")?;
    let output = without_programs(scratch, "require", 0)?;
    ensure!(finding(&output, "ok", "privileges")?.contains("will ask sudo"), "{output}");
    ensure!(finding(&output, "limited", "eBPF")?.contains("sudo sonde doctor"), "{output}");
    ensure!(!scratch.has("asked"), "the doctor ran sudo");
    Ok(())
}
