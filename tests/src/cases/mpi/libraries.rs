//! Finding the MPI library, and refusing one that sonde does not know.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Run, Scratch, Suite, Workload, ledger, machine};

pub fn register(suite: &mut Suite) {
    suite
        .add_for_each_mpi(suite.with_late_library(EVERYWHERE), one_loaded_by_dlopen_misses_no_call);
    suite.add_for_each_mpi(
        suite.with_late_library(HOST),
        one_that_only_the_job_can_find_misses_no_call,
    );
    suite.add(HOST, a_static_one_with_only_init_thread_is_seen);
    suite.add_for_each_mpi(HOST, behind_a_preloaded_tool_the_sites_are_the_programs);
    suite.add(HOST, an_unknown_one_is_refused_before_the_start);
    suite.add(HOST, an_unknown_one_behind_a_launcher_is_refused_before_the_start);
    suite.add(HOST, an_unknown_one_that_shows_up_later_is_named);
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

fn an_unknown_one_is_refused_before_the_start(scratch: &Scratch) -> Result<()> {
    let (program, library) = unknown()?;
    scratch.record("mpi", &[])?.arg(program).finish()?.refused(&library)?;
    ensure!(!scratch.has("started"), "the job started");
    Ok(())
}

fn an_unknown_one_behind_a_launcher_is_refused_before_the_start(scratch: &Scratch) -> Result<()> {
    let (program, library) = unknown()?;
    scratch.record("mpi", &[])?.args(Mpi::Mpich.launch(2, program)?).finish()?.refused(&library)?;
    ensure!(!scratch.has("started"), "the job started");
    Ok(())
}

/// Nothing on the command line gives the library away, so the job may run. Silence would be wrong.
fn an_unknown_one_that_shows_up_later_is_named(scratch: &Scratch) -> Result<()> {
    let (program, library) = unknown()?;
    let script = scratch.script("job", r#""$SOLVER"; "$SOLVER""#)?;
    let outcome =
        scratch.record("mpi", &[])?.arg(script).env("SOLVER", program).finish()?.exited()?;
    ensure!(outcome.stderr.matches(&library).count() == 1, "expected {library} once: {outcome}");
    Ok(())
}

/// Builds a program with an unknown MPI library, and returns the paths of both.
fn unknown() -> Result<(PathBuf, String)> {
    let library = Workload::new("gcc", "unknown_mpi.c").shared().flags(["-DLIBRARY"]).build()?;
    let library = library.canonicalize()?;
    let program = Workload::new("gcc", "unknown_mpi.c").flags([&library]).build()?;
    Ok((program, library.display().to_string()))
}
