//! Past a limit, every call is still either counted or reported as lost.

use std::cell::Cell;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::ledger::{self, Ledger};
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite, line_of};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, with_too_many_sites_counted_and_lost_make_the_total);
    suite.add(HOST, with_too_many_tasks_the_loss_is_reported);
    suite.add(HOST, with_too_many_threads_counted_and_lost_make_the_total);
    suite.add(HOST.sleeping(), sites_from_before_a_reset_take_no_room_from_later_ones);
    suite.add(HOST.sleeping(), a_job_that_had_too_many_callers_takes_no_room_from_the_next);
}

fn with_too_many_sites_counted_and_lost_make_the_total(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let job = mpi.job(2, "point_to_point.c")?;
    let outcome = scratch.record("mpi", &["--max-sites", "5"])?.args(job).succeed()?;
    ensure!(outcome.stderr.contains("--max-sites"), "the summary hides the loss: {outcome}");

    let (report, ledger) = (scratch.report()?, Ledger::read(scratch)?);
    expect_counted_or_lost(&report, &ledger, "--max-sites")?;
    for (site, calls) in &ledger.sites {
        for row in report.select("mpi_sites", site.pattern())? {
            if row.whole("calls")? != calls.len() as u64 {
                row.expect(json!({"exact": false}))?;
            }
        }
    }
    Ok(())
}

fn with_too_many_tasks_the_loss_is_reported(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Mpich.job(2, "threads.c")?;
    scratch.record("mpi", &["--max-tasks", "2"])?.args(job).succeed()?;
    // The launcher's own processes take all the room, so there is no rank.
    let report = scratch.report_of(PROFILE)?;
    ensure!(report.lost_to("--max-tasks")? > 0, "no such loss in {}", report.show("losses")?);
    Ok(())
}

/// The job's four processes fit, but not the seven threads of a rank.
fn with_too_many_threads_counted_and_lost_make_the_total(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Mpich.job(2, "threads.c")?;
    scratch.record("mpi", &["--max-tasks", "5"])?.args(job).succeed()?;
    expect_counted_or_lost(&scratch.report()?, &Ledger::read(scratch)?, "--max-tasks")
}

fn expect_counted_or_lost(report: &Report, ledger: &Ledger, flag: &str) -> Result<()> {
    let counted = report.sum("mpi_sites", json!({}), "calls")?;
    let (lost, total) = (report.lost_to(flag)?, ledger.calls().count() as u64);
    ensure!(
        counted > 0 && lost > 0 && counted + lost == total,
        "{counted} counted and {lost} lost, of {total}: {}",
        report.show("losses")?
    );
    Ok(())
}

/// The workload makes 440 entries in all, and those that a reset has ended go at the next harvest.
fn sites_from_before_a_reset_take_no_room_from_later_ones(scratch: &Scratch) -> Result<()> {
    let program = Mpi::Mpich.workload("resets.c").build()?;
    scratch.record("mpi", &["--max-sites", "300"])?.arg(program).succeed()?;
    ledger::check(scratch).map(drop)
}

fn a_job_that_had_too_many_callers_takes_no_room_from_the_next(scratch: &Scratch) -> Result<()> {
    let program = Mpi::Mpich.workload("many_callers.c").build()?;
    let script = r#""$0" many; touch ended; until [ -e go ]; do sleep 0.05; done; "$0""#;
    let mut record = scratch.record("mpi", &["--depth", "2", "--max-sites", "100"])?;
    let mut record = record.args(["sh", "-c", script]).arg(program).start()?;
    record.wait_for_file(&scratch.path("ended"))?;
    // The first profile may be older than the job's end. A rank's entries go at the second harvest
    // that finds it dead.
    let profiles = Cell::new(0);
    scratch.wait_for_profile(|report| {
        profiles.set(profiles.get() + 1);
        ensure!(profiles.get() > 2 && report.lost_to("callers were not looked up")? > 0);
        Ok(())
    })?;
    fs::write(scratch.path("go"), "")?;
    record.finish()?.exited_with(0)?;
    let callers = format!("many_callers.c:{}", line_of("many_callers.c", "from one place")?);
    scratch.report()?.one("mpi_sites", json!({"calls": 7, "callers": callers})).map(drop)
}
