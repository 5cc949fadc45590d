//! Past a limit, every call is still either counted or reported as lost.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::ledger::{self, Ledger};
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, with_too_many_sites_counted_and_lost_make_the_total);
    suite.add(HOST, with_too_many_tasks_the_loss_is_reported);
    suite.add(HOST, with_too_many_threads_counted_and_lost_make_the_total);
    suite.add(HOST.sleeping(), sites_from_before_a_reset_take_no_room_from_later_ones);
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
