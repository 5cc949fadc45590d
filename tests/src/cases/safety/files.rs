//! The profile outlives a kill, a full disk and a failed start.

use std::fs;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{ALL, expect_ticks, oddities, record_oddities};
use crate::cases::HOST;
use crate::harness::{PROFILE, Run, Scratch, Suite, eventually, machine};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, a_killed_run_leaves_a_partial_profile);
    suite.add(HOST, a_full_disk_keeps_the_last_good_file);
    suite.add(HOST, a_failed_start_keeps_the_old_profile);
}

fn a_killed_run_leaves_a_partial_profile(scratch: &Scratch) -> Result<()> {
    let mut sonde = record_oddities(scratch, &[])?.arg("waits").start()?;
    sonde.wait_for_file(&scratch.path(PROFILE))?;
    let read_ns = || scratch.report()?.one("runs", json!({"partial": true}))?.whole("duration_ns");
    let first_ns = read_ns()?;
    // Every file that a reader meets opens.
    eventually("the profile is replaced", || Ok(read_ns()? > first_ns))?;
    kill(sonde.pid(), Signal::SIGKILL)?;
    fs::write(scratch.path("go"), "")?;
    let text = scratch.sonde()?.args(["report", PROFILE]).succeed()?.stdout;
    ensure!(text.contains("Partial"), "{text}");
    expect_ticks(&scratch.report()?, 101)
}

fn a_full_disk_keeps_the_last_good_file(scratch: &Scratch) -> Result<()> {
    fs::create_dir(scratch.path("small"))?;
    let job = format!(
        "until test -e small/p; do sleep 0.1; done; cat /dev/zero >small/filler; {} plain",
        oddities()?.display()
    );
    let script = format!(
        "mount -t tmpfs -o size=256k none small && {} record -o small/p -- sh -c '{job}'\necho status $?; ls -A small; cp small/p {PROFILE}",
        machine::sonde()?.display()
    );
    let outcome = scratch.command("unshare").args(["--mount", "sh", "-c", &script]).succeed()?;
    ensure!(outcome.stdout == "status 125\nfiller\np\n", "{outcome}");
    let is_clear = |line: &str| {
        line.starts_with("sonde: cannot write small/p") && line.to_lowercase().contains("space")
    };
    ensure!(outcome.stderr.lines().any(is_clear), "{outcome}");
    scratch.report()?.one("runs", json!({"partial": true})).map(drop)
}

fn a_failed_start_keeps_the_old_profile(scratch: &Scratch) -> Result<()> {
    scratch.record(ALL, &[])?.arg("true").succeed()?;
    let old = fs::read(scratch.path(PROFILE))?;
    scratch.record(ALL, &[])?.arg("no-such-command").finish()?.exited_with(127)?;
    scratch.record(ALL, &["-e", "no-such-event"])?.arg("true").finish()?.exited_with(125)?;
    scratch
        .record(ALL, &["--calls", "*", "--max-functions", "1"])?
        .arg(oddities()?)
        .finish()?
        .exited_with(125)?;
    ensure!(fs::read(scratch.path(PROFILE))? == old, "the profile has changed");
    // A rank makes a directory of that name.
    scratch
        .record(ALL, &[])?
        .arg("no-such-command")
        .env("PMI_RANK", "0")
        .finish()?
        .exited_with(127)?;
    ensure!(fs::read(scratch.path(&format!("{PROFILE}.old")))? == old, "the profile was not kept");
    Ok(())
}
