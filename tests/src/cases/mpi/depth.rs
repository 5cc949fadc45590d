//! Sites of more than one caller, and of none.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST, USER};
use crate::harness::{Mpi, Report, Run, Scratch, Suite, line_of};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(EVERYWHERE, ["-fomit-frame-pointer"], eight_callers);
    suite.add_for_each(HOST, ["-fno-omit-frame-pointer", "-O0"], eight_callers);
    suite.add(HOST, paths_that_differ_beyond_the_depth_are_one_site);
    suite.add(HOST, at_depth_0_an_operation_is_one_site);
    suite.add(USER, a_depth_past_8_is_refused);
}

fn record(scratch: &Scratch, depth: &str, flag: &str) -> Result<Report> {
    let program = Mpi::Mpich.workload("depth.c").flags([flag]).build()?;
    scratch.record("mpi", &["--depth", depth])?.args(Mpi::Mpich.launch(2, program)?).succeed()?;
    scratch.report()
}

/// `marks` are the comments on the calling lines, innermost first.
fn expect_path(report: &Report, calls: u64, marks: &[&str]) -> Result<usize> {
    let site = report.one("mpi_sites", json!({"calls": calls, "ranks": 2}))?.value("site")?;
    for (level, mark) in marks.iter().enumerate() {
        let frame = report.one("mpi_site_frames", json!({"site": site, "level": level}))?;
        frame.expect(json!({"line": line_of("depth.c", mark)?}))?;
    }
    Ok(report.select("mpi_site_frames", json!({"site": site}))?.len())
}

fn eight_callers(scratch: &Scratch, flag: &str) -> Result<()> {
    let report = record(scratch, "8", flag)?;
    expect_path(&report, 10, &["in meet", "in of_any_size", "in realigned", "in main"])?;
    let deep = [&["in meet", "in large", "at the bottom"][..], &["in descend"; 5]].concat();
    ensure!(expect_path(&report, 14, &deep)? == 8, "more than eight levels");
    report.one("overhead", json!({"source": "finding the callers of MPI calls"}))?;
    report.expect_rows("losses", 0)?;
    report.expect_rows("mpi_sites", 2)
}

fn paths_that_differ_beyond_the_depth_are_one_site(scratch: &Scratch) -> Result<()> {
    ensure!(
        expect_path(&record(scratch, "1", "-O2")?, 24, &["in meet"])? == 1,
        "more than one level"
    );
    let callers = format!("depth.c:{}", line_of("depth.c", "in large")?);
    record(scratch, "2", "-O2")?
        .one("mpi_sites", json!({"calls": 14, "callers": callers}))
        .map(drop)
}

fn at_depth_0_an_operation_is_one_site(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &["--depth", "0"])?.args(Mpi::Open.job(2, "sites.c")?).succeed()?;
    let report = scratch.report()?;
    report.one("mpi_sites", json!({"op": "Bcast"}))?.expect(json!({"calls": 10, "line": null}))?;
    report.expect_rows("mpi_site_frames", 0)
}

fn a_depth_past_8_is_refused(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi", &["--depth", "9"])?.arg("true").finish()?.refused("0..=8").map(drop)
}
