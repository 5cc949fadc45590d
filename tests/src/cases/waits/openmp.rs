//! OpenMP's waiting is told from work, in both runtimes, whether the threads spin or sleep.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{expect_no_finding, part_ns};
use crate::cases::HOST;
use crate::harness::{Report, Run, Scratch, Suite, Workload, line_of};

const WORKLOAD: &str = "teams.c";

pub fn register(suite: &mut Suite) {
    let runtimes = ["gnu active", "gnu passive", "llvm active", "llvm passive"];
    suite.add_for_each(HOST.alone(), runtimes, an_uneven_region_has_its_balance);
    suite.add(HOST, serial_work_is_named);
    suite.add(HOST, an_even_region_gets_no_finding);
}

/// `runtime` names a runtime, and a value of `OMP_WAIT_POLICY`. LLVM's runtime also serves programs
/// that gcc has compiled.
fn record(scratch: &Scratch, runtime: &str, habit: &str) -> Result<Report> {
    let (library, policy) = runtime.split_once(' ').context("there is no policy")?;
    let libraries = (library == "llvm").then_some("-l:libomp.so.5");
    let program = Workload::new("gcc", WORKLOAD).flags(["-fopenmp"]).flags(libraries).build()?;
    let mut record = scratch.record("waits", &[])?;
    record.env("OMP_WAIT_POLICY", policy).arg(program).arg(habit).succeed()?;
    scratch.report()
}

fn expect_finding(report: &Report, kind: &str) -> Result<()> {
    let line = line_of(WORKLOAD, &format!("the {kind} line"))?;
    let finding = report.one("findings", json!({"kind": kind, "line": line}))?;
    finding.within("seconds", 0.25..0.35).map(drop)
}

/// One thread works for 0.8 s, and the other for 0.2 s.
fn an_uneven_region_has_its_balance(scratch: &Scratch, runtime: &str) -> Result<()> {
    let report = record(scratch, runtime, "openmp_imbalance")?;
    let region = report.one("openmp_regions", json!({}))?.within("time_ns", 0.72e9..0.88e9)?;
    region.within("wait_ns", 0.54e9..0.66e9)?.within("load_balance_percent", 58.0..67.0)?;
    let (compute_ns, openmp_ns) = (part_ns(&report, "compute")?, part_ns(&report, "openmp")?);
    ensure!((0.9e9..1.1e9).contains(&compute_ns) && openmp_ns > 0.4e9, report.show("wall_time")?);
    // The workers' samples stand under the code that has opened the region.
    let work = report.function("work")?.real("total_samples")?;
    report.function("main")?.within("total_samples", 0.97 * work..)?;
    expect_finding(&report, "openmp_imbalance")?;
    expect_no_finding(&report, &["serial", "lock"])
}

/// The first thread works alone for 0.6 s.
fn serial_work_is_named(scratch: &Scratch) -> Result<()> {
    let report = record(scratch, "gnu passive", "serial")?;
    expect_finding(&report, "serial")?;
    expect_no_finding(&report, &["openmp_imbalance", "lock"])
}

fn an_even_region_gets_no_finding(scratch: &Scratch) -> Result<()> {
    let report = record(scratch, "gnu passive", "even")?;
    report.one("openmp_regions", json!({}))?.within("load_balance_percent", 90.0..)?;
    expect_no_finding(&report, &["openmp_imbalance", "serial", "lock"])
}
