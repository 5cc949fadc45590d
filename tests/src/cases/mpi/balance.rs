//! Efficiency, who is waited for, time over the run, and reports along the way.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, latecomers_are_named_and_their_cost_is_known);
    suite.add_for_each_mpi(HOST, pcontrol_stores_snapshots);
    suite.add(HOST, a_job_can_start_disabled);
}

fn latecomers_are_named_and_their_cost_is_known(scratch: &Scratch) -> Result<()> {
    let outcome = scratch.record("mpi", &[])?.args(Mpi::Open.job(3, "latecomers.c")?).succeed()?;
    let report = scratch.report()?;
    for (op, rank, least_ns) in [("Allreduce", 2, 2e9), ("Barrier", 0, 4e8), ("Reduce", 1, 2e8)] {
        report
            .one("mpi_waits", json!({"op": op, "late_rank": rank}))?
            .within("waited_ns", least_ns..)?;
    }
    let times = outcome
        .stdout
        .lines()
        .map(|line| Ok(line.split_once(' ').context("no time")?.1.parse()?));
    let useful: Vec<f64> = times.collect::<Result<_>>()?;
    let (mean, most) =
        (useful.iter().sum::<f64>() / 3.0, useful.iter().copied().fold(0.0, f64::max));
    let row = report.one("mpi_efficiency", json!({"ranks": 3, "busiest_rank": 2}))?;
    let runtime = row.within("runtime_ns", 1.7e9..)?.real("runtime_ns")?;
    let metrics = [
        ("load_balance", mean / most),
        ("communication", most / runtime),
        ("parallel", mean / runtime),
    ];
    for (name, share) in metrics {
        row.within(&format!("{name}_percent"), 100.0 * share - 2.0..100.0 * share + 2.0)?;
    }
    expect_timeline(&report)
}

fn expect_timeline(report: &Report) -> Result<()> {
    for (rank, at_first) in [(0, 95.0..105.0), (1, 95.0..105.0), (2, 0.0..5.0)] {
        report
            .one("mpi_timeline", json!({"rank": rank, "start_ns": 600_000_000}))?
            .within("app_percent", at_first)?;
        for column in ["app_ns", "mpi_ns"] {
            let sum = report.sum("mpi_timeline", json!({"rank": rank}), column)?;
            let row = report.one("mpi_ranks", json!({"rank": rank}))?;
            ensure!(row.whole(column)? == sum, "the timeline's {column} is {sum} for {row}");
        }
    }
    Ok(())
}

fn barriers(report: &Report) -> Result<u64> {
    let calls = report.one("mpi_ops", json!({"op": "Barrier"}))?.whole("calls")?;
    report.one("mpi_sizes", json!({"calls": calls})).map(|_| calls / 2)
}

fn snapshot(scratch: &Scratch, number: &str) -> Result<Report> {
    Report::parse(
        &scratch
            .sonde()?
            .args(["report", PROFILE, "--format", "json", "--snapshot", number])
            .succeed()?
            .stdout,
    )
}

fn pcontrol_stores_snapshots(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi", &[])?.args(mpi.job(2, "phases.c")?).succeed()?;
    let found = [
        snapshot(scratch, "1")?,
        snapshot(scratch, "2")?,
        snapshot(scratch, "3")?,
        scratch.report()?,
    ];
    let found = found.iter().map(barriers).collect::<Result<Vec<_>>>()?;
    ensure!(found == [5, 12, 13, 30], "the barriers are {found:?}");
    scratch.report()?.note("--snapshot")?;
    scratch.sonde()?.args(["report", PROFILE, "--snapshot", "4"]).finish()?.refused("3").map(drop)
}

fn a_job_can_start_disabled(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &["--start-disabled"])?.args(Mpi::Open.job(2, "phases.c")?).succeed()?;
    let found = barriers(&snapshot(scratch, "1")?)?;
    ensure!(found == 3, "{found} barriers came before the first report");
    Ok(())
}
