//! Recording as an ordinary user, with and without sudo.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{HOST, USER};
use crate::harness::user::{self, User};
use crate::harness::{Mpi, PROFILE, Run, Scratch, Suite, ledger, machine, record_words};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, under_sudo_the_job_and_the_profile_are_the_users);
    suite.add(HOST, under_sudo_the_job_keeps_nothing_of_root);
    suite.add(HOST, under_sudo_the_output_is_written_with_the_users_rights);
    suite.add_for_each_mpi(HOST, without_root_the_job_keeps_its_own_paths);
    suite.add(HOST, without_root_input_and_status_pass_through);
    suite.add(HOST, without_root_ctrl_c_still_gives_a_profile);
    suite.add(USER, if_root_is_required_and_there_is_no_sudo_the_job_does_not_start);
    suite.add(HOST, if_root_is_required_and_sudo_refuses_the_job_does_not_start);
}

fn under_sudo_the_job_and_the_profile_are_the_users(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let user = User::new(scratch)?;
    let program = own_copy(scratch, mpi, "sites.c")?;
    record_under_sudo(&user)?.args(mpi.launch(2, program)?).succeed()?;
    ledger::check(scratch)?;
    expect_the_users_profile(scratch)
}

fn under_sudo_the_job_keeps_nothing_of_root(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let words = ["grep", "-E", "^(Uid|Gid|Groups|CapPrm|CapEff):", "/proc/self/status"];
    let outcome = record_under_sudo(&user)?.args(words).succeed()?;
    ensure!(outcome.stdout.lines().count() == 5, "expected five lines: {outcome}");
    for line in outcome.stdout.lines() {
        let harmless = if line.starts_with("Cap") { 0 } else { user::ID };
        let mut values = line.split_whitespace().skip(1);
        ensure!(values.all(|value| value.parse() == Ok(harmless)), "the job has {line}");
    }
    Ok(())
}

fn under_sudo_the_output_is_written_with_the_users_rights(scratch: &Scratch) -> Result<()> {
    let (user, roots) = (User::new(scratch)?, Scratch::new()?);
    let output = roots.path(PROFILE);
    fs::write(&output, "root's")?;
    let mut command = user.with_sudo()?;
    command.arg("sudo").arg(&user.sonde).args(["record", "-o"]).arg(&output);
    command.args(["--", "touch", "started"]).finish()?.refused(PROFILE)?;
    ensure!(fs::read(output)? == b"root's", "root's file was replaced");
    expect_no_start(scratch)
}

/// As after `module load`, only the user's `PATH` and `LD_LIBRARY_PATH` lead to this MPI.
fn without_root_the_job_keeps_its_own_paths(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let user = User::new(scratch)?;
    let program = own_copy(scratch, mpi, "sites.c")?;
    let library = Mpi::library_of(&program)?;
    let soname = library.file_name().context("the library has no name")?;
    fs::create_dir(scratch.path("module"))?;
    let copy = scratch.copy(&library, &format!("module/{}", soname.display()))?;
    symlink(&program, scratch.path("module/solver"))?;
    scratch.script("module/job", r#"id -u; ldd module/solver; exec "$@""#)?;

    let outcome = record_as_user(&user)?
        .arg("job")
        .args(mpi.launch(2, "solver")?)
        .env("PATH", format!("{}:/usr/bin:/bin", scratch.path("module").display()))
        .env("LD_LIBRARY_PATH", scratch.path("module"))
        .succeed()?;
    ensure!(outcome.stdout.starts_with(&format!("{}\n", user::ID)), "another user: {outcome}");
    ensure!(outcome.stdout.contains(&*copy.to_string_lossy()), "another library: {outcome}");
    ledger::check(scratch)?;
    expect_the_users_profile(scratch)
}

fn without_root_input_and_status_pass_through(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    fs::write(scratch.path("input"), "for the job\n")?;
    let outcome = record_as_user(&user)?
        .args(["sh", "-c", "cat; exit 37"])
        .stdin(fs::File::open(scratch.path("input"))?)
        .finish()?
        .exited_with(37)?;
    ensure!(outcome.stdout == "for the job\n", "expected the input and no more: {outcome}");
    expect_the_users_profile(scratch)
}

fn without_root_ctrl_c_still_gives_a_profile(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let program = own_copy(scratch, Mpi::Mpich, "steady.c")?;
    let mut running = record_as_user(&user)?.args(Mpi::Mpich.launch(2, program)?).start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    running.press_ctrl_c()?;
    running.finish()?.exited()?;
    scratch
        .report()?
        .one("mpi_sites", json!({"op": "Barrier", "function": "main", "calls": 26}))?;
    expect_the_users_profile(scratch)
}

fn if_root_is_required_and_there_is_no_sudo_the_job_does_not_start(
    scratch: &Scratch,
) -> Result<()> {
    let mut command = scratch.command("env");
    command
        .args(["PATH=/none", "SONDE_PRIVILEGES=require"])
        .arg(machine::sonde()?)
        .args(record_words("mpi", &[]));
    command.args(["/bin/sh", "-c", ": > started"]).finish()?.refused("sudo")?;
    expect_no_start(scratch)
}

fn if_root_is_required_and_sudo_refuses_the_job_does_not_start(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let mut command = user.with_refusing_sudo()?;
    command.arg(&user.sonde).args(record_words("mpi", &[]));
    let mut outcome = command.args(["touch", "started"]).finish()?;
    // sudo shares the stream, and its reason is worth seeing.
    let is_sudos = |line: &str| line.contains("sudoers") && !line.starts_with("sonde: ");
    outcome.stderr = outcome.stderr.split_inclusive('\n').filter(|line| !is_sudos(line)).collect();
    outcome.refused("sudo")?;
    expect_no_start(scratch)
}

fn record_under_sudo(user: &User) -> Result<Command> {
    let mut command = user.with_sudo()?;
    command.arg("sudo").arg(&user.sonde).args(record_words("mpi", &[]));
    Ok(command)
}

fn record_as_user(user: &User) -> Result<Command> {
    let mut command = user.with_sudo()?;
    command.arg(&user.sonde).args(record_words("mpi", &[]));
    Ok(command)
}

/// The cache may be closed to other users.
fn own_copy(scratch: &Scratch, mpi: Mpi, name: &str) -> Result<PathBuf> {
    let program = scratch.copy(&mpi.workload(name).build()?, "program")?;
    chown(&program, Some(user::ID), None)?;
    Ok(program)
}

fn expect_the_users_profile(scratch: &Scratch) -> Result<()> {
    let file = fs::metadata(scratch.path(PROFILE))?;
    let (owner, group, mode) = (file.uid(), file.gid(), file.mode() & 0o7777);
    ensure!(
        (owner, group, mode) == (user::ID, user::ID, 0o600),
        "the profile belongs to {owner}:{group} and has the mode {mode:o}"
    );
    Ok(())
}

fn expect_no_start(scratch: &Scratch) -> Result<()> {
    ensure!(!scratch.has("started"), "the job started");
    ensure!(!scratch.has(PROFILE), "a profile of nothing was left behind");
    Ok(())
}
