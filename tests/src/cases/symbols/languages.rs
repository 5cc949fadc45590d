//! C++, Rust and Fortran names are readable, and patterns match them.

use std::path::Path;

use anyhow::Result;

use crate::cases::HOST;
use crate::harness::{Report, Run, Scratch, Suite, Workload, machine};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ["grid::halo(int)", "_ZN4grid4haloEi"], one_cpp_overload);
    suite.add(HOST, a_cpp_name_without_parameters_matches_every_overload);
    suite.add_for_each(HOST, ["-Copt-level=3", "-Csymbol-mangling-version=v0"], rust);
    suite.add(HOST, fortran);
}

fn one_cpp_overload(scratch: &Scratch, pattern: &str) -> Result<()> {
    let program = Workload::new("g++", "names.cpp").build()?;
    check(scratch, &program, pattern, "grid::sweep()", "grid::halo(int)")?
        .expect_rows("call_edges", 1)
}

fn a_cpp_name_without_parameters_matches_every_overload(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("g++", "names.cpp").flags(["-g0"]).build()?;
    let report = check(scratch, &program, "grid::halo", "grid::sweep()", "grid::halo(int)")?;
    report.expect_edges(&[("grid::sweep()", "grid::halo(double)", 3)])
}

fn rust(scratch: &Scratch, flag: &str) -> Result<()> {
    let program = Workload::new("rustc", "names.rs").flags([flag]).build()?;
    let callee = "names::grid::halo";
    check(scratch, &program, callee, "names::grid::sweep", callee).map(drop)
}

fn fortran(scratch: &Scratch) -> Result<()> {
    // Without -J, the module's interface is written to the working directory.
    let workload = Workload::new("gfortran", "names.f90").flags(["-O0", "-J"]);
    let program = workload.flags([machine::cache()?]).build()?;
    check(scratch, &program, "grid::halo", "grid::sweep", "grid::halo").map(drop)
}

fn check(
    scratch: &Scratch,
    program: &Path,
    pattern: &str,
    caller: &str,
    callee: &str,
) -> Result<Report> {
    scratch.record("cpu", &["--calls", pattern])?.arg(program).succeed()?;
    let report = scratch.report()?;
    report.expect_edges(&[(caller, callee, 7)])?;
    report.function(callee)?.within("self_percent", 50.0..)?;
    report.function(caller)?.within("total_percent", 50.0..)?;
    Ok(report)
}
