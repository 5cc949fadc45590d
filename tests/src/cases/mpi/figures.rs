//! Times, shares and spreads, against their definitions and the workloads' own clocks.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::check_workload;
use crate::cases::HOST;
use crate::harness::{Mpi, Report, Row, Run, Scratch, Suite, ledger};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, times_add_up_across_ranks_and_sites);
    suite.add_for_each_mpi(HOST, app_time_leaves_out_init_and_finalize);
    suite.add(HOST, a_wait_too_long_to_square_in_64_bits_has_its_spread);
    suite.add_for_each_mpi(HOST, pcontrol_stops_resumes_and_resets);
    suite.add(HOST, messages_at_the_threshold_are_large);
    suite.add(HOST, the_overhead_grows_with_the_calls);
}

fn times_add_up_across_ranks_and_sites(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let report = check_workload(scratch, mpi, 2, "point_to_point.c")?;
    for site in report.rows("mpi_sites")? {
        let ranks = report.select("mpi_site_ranks", json!({"site": site.value("site")?}))?;
        site.expect(json!({"ranks": ranks.len()}))?;
        expect_sum_of(site, &ranks)?;
        expect_shares(&report, site)?;
        if let [first, second] = ranks[..] {
            let (first, second) = (first.real("time_ns")?, second.real("time_ns")?);
            expect_near(site, "cov", deviation(first, second) / first.midpoint(second), 0.001)?;
        }
    }
    for op in report.rows("mpi_ops")? {
        expect_sum_of(op, &report.select("mpi_sites", json!({"op": op.text("op")?}))?)?;
        expect_shares(&report, op)?;
    }
    for rank in report.rows("mpi_ranks")? {
        let time = report.sum("mpi_site_ranks", json!({"rank": rank.whole("rank")?}), "time_ns")?;
        rank.expect(json!({"mpi_ns": time}))?;
        ensure!(0 < time && time < rank.whole("app_ns")?, "MPI time is not part of it: {rank}");
    }
    Ok(())
}

fn app_time_leaves_out_init_and_finalize(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_waits(scratch, mpi, 200)
}

fn a_wait_too_long_to_square_in_64_bits_has_its_spread(scratch: &Scratch) -> Result<()> {
    check_waits(scratch, Mpi::Mpich, 4500)
}

fn check_waits(scratch: &Scratch, mpi: Mpi, wait_ms: u64) -> Result<()> {
    // This is half of the time that rank 0 spends in Init, and half of that in Finalize.
    const SLACK_NS: u64 = 250_000_000;
    let job = mpi.job(2, "waits.c")?;
    let outcome = scratch.record("mpi", &[])?.args(job).arg(wait_ms.to_string()).succeed()?;
    let [app, receiving] = numbers(&outcome.stdout)?[..] else { bail!("no times: {outcome}") };
    let report = ledger::check(scratch)?;

    expect_within(report.one("mpi_ranks", json!({"rank": 0}))?, "app_ns", app, app + SLACK_NS)?;
    let receive = report.one("mpi_sites", json!({"op": "Recv"}))?;
    expect_within(receive, "time_ns", wait_ms * 1_000_000 / 2, receiving)?;
    let (least, most) = (receive.real("min_ns")?, receive.real("max_ns")?);
    expect_near(receive, "time_ns", least + most, 0.0)?;
    expect_near(receive, "stddev_ns", deviation(least, most), 1000.0)
}

fn pcontrol_stops_resumes_and_resets(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let outcome = scratch.record("mpi", &[])?.args(mpi.job(2, "pcontrol.c")?).succeed()?;
    let report = ledger::check(scratch)?;
    ensure!(outcome.stdout.lines().count() == 2, "expected a line from each rank: {outcome}");
    for line in outcome.stdout.lines() {
        let [rank, least, most] = numbers(line)?[..] else { bail!("no times: {outcome}") };
        expect_within(report.one("mpi_ranks", json!({"rank": rank}))?, "app_ns", least, most)?;
    }
    Ok(())
}

fn messages_at_the_threshold_are_large(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Mpich.job(2, "sites.c")?;
    scratch.record("mpi", &["--message-threshold", "28"])?.args(job).succeed()?;
    let report = scratch.report()?;
    // Each rank's Bcasts are three of 20 bytes and two of 28. Only the root's Scatter sends.
    for (op, large) in [("Bcast", 4), ("Scatter", 1), ("Allreduce", 2), ("Barrier", 0)] {
        report.one("mpi_ops", json!({"op": op}))?.expect(json!({"large_messages": large}))?;
    }
    let site = report.one("mpi_sites", json!({"op": "Bcast", "large_messages": 4}))?;
    let pattern = json!({"site": site.value("site")?, "rank": 1, "large_messages": 2});
    report.one("mpi_site_ranks", pattern).map(drop)
}

fn the_overhead_grows_with_the_calls(scratch: &Scratch) -> Result<()> {
    let overhead = |name| {
        scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, name)?).succeed()?;
        let report = scratch.report()?;
        let run = report.one("runs", json!({}))?;
        ensure!(run.real("overhead_percent")? > 0.0, "probes are not free: {run}");
        ensure!(
            run.whole("overhead_ns")? == report.sum("overhead", json!({}), "time_ns")?,
            "{run}"
        );
        // The waits at the start do not depend on the number of calls.
        let waits =
            report.sum("overhead", json!({"source": "waiting for the collector"}), "time_ns")?;
        Ok(run.whole("overhead_ns")? - waits)
    };
    let (few, many) = (overhead("sites.c")?, overhead("threads.c")?);
    ensure!(0 < few && few < many, "{few} ns for 20 calls, but {many} ns for 20,184");
    Ok(())
}

fn expect_sum_of(total: Row, parts: &[Row]) -> Result<()> {
    let all = |column| parts.iter().map(|part| part.whole(column)).collect::<Result<Vec<_>>>();
    total.expect(json!({
        "time_ns": all("time_ns")?.iter().sum::<u64>(),
        "min_ns": all("min_ns")?.iter().min(),
        "max_ns": all("max_ns")?.iter().max(),
    }))?;
    let mean = total.real("time_ns")? / total.real("calls")?;
    ensure!(total.real("min_ns")? <= mean && mean <= total.real("max_ns")?, "no mean: {total}");
    expect_near(total, "mean_ns", mean, 1.0)
}

fn expect_shares(report: &Report, row: Row) -> Result<()> {
    for (share, whole) in [("app_percent", "app_ns"), ("mpi_percent", "mpi_ns")] {
        let whole = report.sum("mpi_ranks", json!({}), whole)? as f64;
        expect_near(row, share, 100.0 * row.real("time_ns")? / whole, 0.01)?;
    }
    Ok(())
}

fn expect_near(row: Row, column: &str, value: f64, tolerance: f64) -> Result<()> {
    let error = (row.real(column)? - value).abs();
    ensure!(error <= tolerance, "expected {column} to be {value} in {row}");
    Ok(())
}

fn expect_within(row: Row, column: &str, least: u64, most: u64) -> Result<()> {
    let value = row.whole(column)?;
    ensure!((least..=most).contains(&value), "expected {column} from {least} to {most} in {row}");
    Ok(())
}

/// The sample standard deviation of two values.
fn deviation(first: f64, second: f64) -> f64 {
    (first - second).abs() / std::f64::consts::SQRT_2
}

fn numbers(text: &str) -> Result<Vec<u64>> {
    Ok(text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}
