//! A job goes on while its collector is stopped, and is recorded in full once that continues.

use std::fs;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Mpi, Run, Scratch, Suite, collectors, eventually, line_of};

pub fn register(suite: &mut Suite) {
    suite.add(HOST.sleeping(), callers_are_looked_up_again_after_a_late_answer);
}

fn callers_are_looked_up_again_after_a_late_answer(scratch: &Scratch) -> Result<()> {
    const LOSS: &str = "callers were not looked up";
    let job = Mpi::Mpich.job(1, "late_answer.c")?;
    let mut sonde = scratch.record("mpi", &["--depth", "2"])?.args(job).start()?;
    sonde.wait_for_file(&scratch.path("ready.0"))?;
    let [collector] = collectors()[..] else { bail!("there is not one collector") };
    kill(collector, Signal::SIGSTOP)?;
    fs::write(scratch.path("stopped"), "")?;
    let waited = sonde.wait_for_file(&scratch.path("waited.0"));
    kill(collector, Signal::SIGCONT)?;
    waited?;
    eventually("a profile has the loss", || {
        Ok(scratch.report().is_ok_and(|report| report.lost_to(LOSS).is_ok_and(|lost| lost > 0)))
    })?;
    fs::write(scratch.path("continued"), "")?;
    sonde.finish()?.exited_with(0)?;

    let report = scratch.report()?;
    let line = line_of("late_answer.c", "after the collector has continued")?;
    report.one("mpi_sites", json!({"calls": 7, "callers": format!("late_answer.c:{line}")}))?;
    ensure!(report.lost_to(LOSS)? == 20, "{}", report.show("losses")?);
    // Only the first of the twenty calls waits, for 3 s.
    let waits = report.select("overhead", json!({"source": "waiting for the collector"}))?;
    let waited_ns = waits.iter().map(|row| row.whole("time_ns")).sum::<Result<u64>>()?;
    ensure!((3..6).contains(&(waited_ns / 1_000_000_000)), "{}", report.show("overhead")?);
    Ok(())
}
