//! Finding the MPI library, and counting in one that sonde does not know.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{
    Mpi, Probes, Report, Run, Scratch, Suite, Workload, ledger, line_of, machine, source,
};

pub fn register(suite: &mut Suite) {
    suite
        .add_for_each_mpi(suite.with_late_library(EVERYWHERE), one_loaded_by_dlopen_misses_no_call);
    suite.add_for_each_mpi(
        suite.with_late_library(HOST),
        one_that_only_the_job_can_find_misses_no_call,
    );
    suite.add(HOST, a_static_one_with_only_init_thread_is_seen);
    suite.add_for_each_mpi(HOST, behind_a_preloaded_tool_the_sites_are_the_programs);
    suite.add(HOST, an_unknown_one_has_counts_times_and_sites);
    suite.add(HOST, one_with_its_objects_in_another_library_has_all_figures);
    suite.add(HOST, any_with_the_standard_abi_is_asked_for_its_figures);
}

fn one_loaded_by_dlopen_misses_no_call(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (loader, module) = loader_and_module(mpi)?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, loader)?).arg(module).succeed()?;
    ledger::check(scratch).map(drop)
}

/// The library is a copy, as in a virtual environment. It is another inode, so no probe is on it
/// yet.
fn one_that_only_the_job_can_find_misses_no_call(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let (loader, module) = loader_and_module(mpi)?;
    let library = Mpi::library_of(&module)?;
    let soname = library.file_name().context("the library has no name")?;
    fs::create_dir(scratch.path("private"))?;
    fs::copy(&library, scratch.path("private").join(soname))?;
    let activate = scratch.script("activate", r#"LD_LIBRARY_PATH="$PWD/private" exec "$@""#)?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, activate)?).args([loader, module]).succeed()?;
    ledger::check(scratch).map(drop)
}

fn a_static_one_with_only_init_thread_is_seen(scratch: &Scratch) -> Result<()> {
    // The archive comes before the shared library that the wrapper adds, which is then not needed.
    let flags =
        ["-fno-lto", "-Wl,--as-needed", "-l:libmpich.a", "-lhwloc", "-lucp", "-lucs", "-lm"];
    let program = Mpi::Mpich.workload("sites.c").flags(flags).build()?;
    ensure!(Mpi::library_of(&program).is_err(), "the program has a shared MPI library");
    let symbols = scratch.command(machine::program("nm")?).arg(&program).succeed()?.stdout;
    ensure!(!symbols.contains("MPI_Init\n"), "the program has MPI_Init");
    scratch.record("mpi", &[])?.args(Mpi::Mpich.launch(2, program)?).succeed()?;
    ledger::check(scratch).map(drop)
}

fn behind_a_preloaded_tool_the_sites_are_the_programs(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let tool = scratch.copy(&mpi.workload("pmpi_tool.c").shared().build()?, "libtool.so")?;
    let mut record = scratch.record("mpi", &[])?;
    record.args(mpi.launch(2, "env")?).arg(format!("LD_PRELOAD={}", tool.display()));
    record.arg(mpi.workload("sites.c").build()?).succeed()?;
    ensure!(scratch.has("wrapped"), "the tool was not called");
    ledger::check(scratch).map(drop)
}

fn loader_and_module(mpi: Mpi) -> Result<(PathBuf, PathBuf)> {
    let module = mpi.workload("sites.c").shared().flags(["-Dmain=run"]).build()?;
    Ok((Workload::new("gcc", "run_loaded.c").build()?, module))
}

fn an_unknown_one_has_counts_times_and_sites(scratch: &Scratch) -> Result<()> {
    let report = record_model(scratch, model().flags(["-DUNKNOWN"]), "-DUNKNOWN")?;
    report.note("no bytes or peers")?;
    report.one("mpi_sites", json!({"op": "Sendrecv", "unsized_calls": 202}))?;
    report.expect_rows("mpi_peers", 0)
}

fn one_with_its_objects_in_another_library_has_all_figures(scratch: &Scratch) -> Result<()> {
    let objects = model().flags(["-DSPLIT", "-DOBJECTS", "-Wl,--no-as-needed"]).build()?;
    let library = model().flags(["-DSPLIT"]).flags([&objects]);
    let program = model_program("-DSPLIT", &library.build()?).flags([objects]);
    expect_bytes_and_peers(&record_ring(scratch, program, None)?)
}

fn any_with_the_standard_abi_is_asked_for_its_figures(scratch: &Scratch) -> Result<()> {
    let library = model().flags(["-DSTANDARD", "-Wl,-soname,libmpi_abi.so.1"]);
    let report = record_model(scratch, library, "-DSTANDARD")?;
    if scratch.probes == Some(Probes::Agent) {
        return expect_bytes_and_peers(&report);
    }
    report.note("no peers, or bytes for derived types")?;
    report.one("mpi_sites", json!({"op": "Sendrecv", "sent_bytes": 202 * 8000}))?;
    report.one("mpi_sites", json!({"op": "Isend", "unsized_calls": 14})).map(drop)
}

fn model() -> Workload {
    // Identical functions are kept apart, as a real library's would be.
    Workload::new("gcc", "model_mpi.c").shared().flags(["-fno-ipa-icf"])
}

fn model_program(shape: &str, library: &Path) -> Workload {
    Workload::new("gcc", "ring.c").flags([shape, "-I"]).flags([&source("model"), library])
}

fn record_model(scratch: &Scratch, library: Workload, shape: &str) -> Result<Report> {
    let library = library.build()?;
    record_ring(scratch, model_program(shape, &library), Some(&library))
}

/// `library` is put where the loader finds it under the standard's name too.
fn record_ring(scratch: &Scratch, program: Workload, library: Option<&Path>) -> Result<Report> {
    library.map(|library| scratch.copy(library, "libmpi_abi.so.1")).transpose()?;
    let mut record = scratch.record("mpi", &[])?;
    record.env("LD_LIBRARY_PATH", scratch.folder());
    record.args(Mpi::Mpich.launch(2, program.build()?)?).succeed()?;
    let report = scratch.report()?;
    for (op, calls) in [("Sendrecv", 202), ("Allreduce", 202), ("Isend", 14), ("Barrier", 2)] {
        let line = line_of("ring.c", &format!("MPI_{op}("))?;
        let site = report.one("mpi_sites", json!({"op": op, "line": line, "calls": calls}))?;
        site.within("time_ns", 1e6 * f64::from(calls)..)?;
    }
    (0..2).try_for_each(|rank| report.one("mpi_ranks", json!({"rank": rank})).map(drop))?;
    Ok(report)
}

fn expect_bytes_and_peers(report: &Report) -> Result<()> {
    for (from, to) in [(0, 1), (1, 0)] {
        report.one("mpi_peers", json!({"from": from, "to": to, "bytes": 101 * 8000 + 7 * 104}))?;
    }
    report.expect_rows("notes", 0)
}
