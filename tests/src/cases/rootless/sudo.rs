//! When sudo is called, and how profiles that were recorded in different ways go together.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::Group;
use serde_json::json;

use super::{gcc, report};
use crate::cases::{HOST, USER};
use crate::harness::user::{self, User};
use crate::harness::{PROFILE, Report, Run, Scratch, Skip, Suite, machine, record_words};

pub fn register(suite: &mut Suite) {
    suite.add(USER, it_is_not_called_for_a_user_outside_its_groups);
    suite.add(HOST, it_is_tried_for_a_member_unless_privileges_are_none);
    suite.add(USER, it_is_called_for_a_target_that_needs_root);
    suite.add(HOST, another_way_of_recording_is_no_change);
}

/// Has the command find a `sudo` that only leaves a file and fails.
fn with_failing_sudo(scratch: &Scratch, mut command: Command) -> Result<Command> {
    scratch.script("sudo", ": > asked; exit 1")?;
    command.env("PATH", format!("{}:/usr/bin:/bin", scratch.folder().display()));
    Ok(command)
}

fn it_is_not_called_for_a_user_outside_its_groups(scratch: &Scratch) -> Result<()> {
    let outcome = with_failing_sudo(scratch, scratch.record("cpu", &[])?)?.arg("true").succeed()?;
    ensure!(!scratch.has("asked"), "sudo was called");
    let said: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("root")).collect();
    ensure!(matches!(said[..], [line] if line.contains("--privileges require")), "{outcome}");
    report(scratch).map(drop)
}

fn it_is_tried_for_a_member_unless_privileges_are_none(scratch: &Scratch) -> Result<()> {
    let user = User::new(scratch)?;
    let group = Group::from_name("sudo")?.context(Skip("there is no group sudo".into()))?;
    for (privileges, reason) in [("None", "--privileges is none"), ("auto", "sudo has failed")] {
        let mut command =
            with_failing_sudo(scratch, scratch.command(machine::program("setpriv")?))?;
        command.args([
            format!("--reuid={}", user::ID),
            format!("--regid={}", user::ID),
            format!("--groups={}", group.gid),
        ]);
        command.env("SONDE_PRIVILEGES", privileges).arg(&user.sonde).args(record_words("cpu", &[]));
        command.arg("true").succeed()?;
        ensure!(
            scratch.has("asked") == (privileges == "auto"),
            "with {privileges}, sudo's call is wrong"
        );
        report(scratch)?.note(reason)?;
    }
    Ok(())
}

fn it_is_called_for_a_target_that_needs_root(scratch: &Scratch) -> Result<()> {
    for (privileges, refusal) in [("none", "--probes kernel needs root"), ("auto", "sudo")] {
        let record = scratch.record("mpi", &["--probes", "kernel", "--privileges", privileges])?;
        with_failing_sudo(scratch, record)?
            .args(["touch", "started"])
            .finish()?
            .refused(refusal)?;
        ensure!(
            scratch.has("asked") == (privileges == "auto") && !scratch.has("started"),
            "{privileges}"
        );
    }
    Ok(())
}

/// With root, the program's time in the kernel is its own function's.
fn another_way_of_recording_is_no_change(scratch: &Scratch) -> Result<()> {
    let user = Scratch::unprivileged()?;
    for (own, name) in [(scratch, "root.sonde"), (&user, "user.sonde")] {
        let mut record = own.record("cpu,counters", &["--calls", "read_zeros"])?;
        record.arg(gcc(own, "stacks.c")?).args(["kernel", "300"]).succeed()?;
        fs::rename(own.path(PROFILE), scratch.path(name))?;
    }
    let words = ["diff", "--format", "json", "--fail-above", "20", "root.sonde", "user.sonde"];
    let diff = Report::parse(&scratch.sonde()?.args(words).succeed()?.stdout)?;
    diff.note("are not compared")?;
    diff.one("functions", json!({"function": "read_zeros", "change_calls": 0.0}))?;
    for table in ["functions", "events"] {
        for row in diff.rows(table)? {
            ensure!(
                matches!(row.text("status")?, "unknown" | "same")
                    && row.value("impact_percent")?.is_null(),
                "{row}"
            );
        }
    }
    let words = ["report", "--mix-jobs", "--format", "json", "root.sonde", "user.sonde"];
    let both = Report::parse(&scratch.sonde()?.args(words).succeed()?.stdout)?;
    both.one("runs", json!({"method": "ebpf"}))?;
    both.note("recorded in different ways").map(drop)
}
