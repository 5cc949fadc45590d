//! Fortran and Python.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Mpi, PROFILE, Run, Scratch, Suite, line_of, machine, source};

const FORTRAN: &str = "bindings.F90";
const SITES: &str = "python_sites.py";

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, fortran_with_use_mpi);
    suite.add_for_each_mpi(HOST, fortran_with_use_mpi_f08);
    // A module file is tied to the compiler that wrote it, and the newer libraries' is not here.
    suite.add_for_these(
        HOST,
        &[Mpi::Open, Mpi::Mpich, Mpi::Open5, Mpi::Mpich5],
        fortran_with_mpif_h,
    );
    suite.add(suite.with_late_library(HOST), python_with_debians_mpi4py);
    suite.add(suite.with_late_library(HOST), python_in_a_virtual_environment);
    suite.add(suite.with_late_library(HOST), a_python_site_has_its_callers);
    suite.add(HOST, a_hung_python_job_shows_its_line);
}

fn fortran_with_mpif_h(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_fortran(scratch, mpi, "-DHEADER")
}

fn fortran_with_use_mpi(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_fortran(scratch, mpi, "-DMODULE")
}

fn fortran_with_use_mpi_f08(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_fortran(scratch, mpi, "-DF08")
}

fn check_fortran(scratch: &Scratch, mpi: Mpi, binding: &str) -> Result<()> {
    let program = mpi.workload(FORTRAN).flags([binding]).build()?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, program)?).succeed()?;
    let report = scratch.report()?;
    // An Allgather in place sends its own part of the receive buffer, whatever its count of 999
    // says.
    let sites = [
        ("Send", 7, 7 * 88),
        ("Irecv", 7, 0),
        ("Wait", 7, 0),
        ("Iprobe", 2, 0),
        ("Allreduce", 2, 24),
        ("Allgather", 2, 24),
        ("Barrier", 2, 0),
    ];
    for (op, calls, bytes) in sites {
        let place =
            json!({"file": source(FORTRAN), "line": line_of(FORTRAN, &format!("MPI_{op}("))?});
        let site = report.one("mpi_sites", json!({"op": op}))?.expect(place)?;
        site.expect(json!({"calls": calls, "sent_bytes": bytes, "exact": true}))?;
    }
    report.one("mpi_peers", json!({}))?.expect(json!({"from": 0, "to": 1, "bytes": 7 * 88}))?;
    report.expect_rows("mpi_sites", sites.len())
}

fn python_with_debians_mpi4py(scratch: &Scratch) -> Result<()> {
    machine::program("/usr/bin/python3").and_then(|python| check_python(scratch, python))
}

fn python_in_a_virtual_environment(scratch: &Scratch) -> Result<()> {
    check_python(scratch, machine::tool("venv/bin/python")?)
}

fn check_python(scratch: &Scratch, python: PathBuf) -> Result<()> {
    let mut record = scratch.record("mpi", &[])?;
    let outcome = record.args(Mpi::Open.launch(2, python)?).arg(source("messages.py")).succeed()?;
    let (pickled, report) = (5 * outcome.stdout.trim().parse::<u64>()?, scratch.report()?);
    for (op, calls, bytes) in
        [("Bcast", 14, 14 * 88), ("Send", 5, pickled), ("Mprobe", 5, 0), ("Mrecv", 5, 0)]
    {
        report
            .one("mpi_ops", json!({"op": op}))?
            .expect(json!({"calls": calls, "sent_bytes": bytes, "exact": true}))?;
    }
    let line = line_of("messages.py", "world.Bcast")?;
    report
        .one("mpi_sites", json!({"op": "Bcast"}))?
        .expect(json!({"function": "<module>", "line": line}))?;
    report.one("mpi_peers", json!({}))?.expect(json!({"from": 0, "to": 1, "bytes": pickled}))?;
    report.expect_rows("mpi_ranks", 2)
}

fn a_python_site_has_its_callers(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Open.launch(2, machine::tool("venv/bin/python")?)?;
    scratch.record("mpi", &["--depth", "3"])?.args(job).arg(source(SITES)).succeed()?;
    let (report, line) = (scratch.report()?, |mark| line_of(SITES, mark));
    for (mark, bytes) in [("the small sum", 8), ("the large sum", 8000)] {
        let site = report.one("mpi_sites", json!({"file": source(SITES), "line": line(mark)?}))?;
        site.expect(json!({"function": "step", "calls": 18, "sent_bytes": 18 * bytes}))?;
    }
    let site = report.one("mpi_sites", json!({"op": "Barrier", "calls": 36}))?.value("site")?;
    for (level, mark) in ["the barrier", "the call through C", "the loop"].into_iter().enumerate() {
        report
            .one("mpi_site_frames", json!({"site": site, "level": level, "line": line(mark)?}))?;
    }
    report.expect_rows("losses", 0)
}

fn a_hung_python_job_shows_its_line(scratch: &Scratch) -> Result<()> {
    let job = Mpi::Open.launch(2, machine::program("/usr/bin/python3")?)?;
    let mut job = scratch.command("env").args(job).arg(source(SITES)).arg("hang").start()?;
    (0..2).try_for_each(|rank| job.wait_for_file(&scratch.path(&format!("ready.{rank}"))))?;
    scratch.attach("mpi", &["--duration", "1s", "-p", &job.pid().to_string()])?.succeed()?;
    let call = json!({"rank": 1, "op": "Recv", "line": line_of(SITES, "the hang")?});
    scratch.report_of(PROFILE)?.one("mpi_in_flight", call).map(drop)
}
