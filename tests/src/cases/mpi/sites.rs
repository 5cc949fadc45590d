//! A site's function, file and line, however its code was built and loaded.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cases::HOST;
use crate::harness::{Mpi, Report, Run, Scratch, Skip, Suite, Workload, ledger, machine, source};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, in_a_pie);
    suite.add_for_each_mpi(HOST, in_an_executable_at_a_fixed_address);
    suite.add(HOST, unoptimised);
    suite.add(HOST, without_a_plt_and_with_compressed_dwarf_4);
    suite.add_for_each_mpi(HOST, in_a_shared_library);
    suite.add_for_each_mpi(HOST, in_libraries_that_take_turns_at_one_address);
    suite.add_for_each_mpi(HOST, cpp_names_are_demangled);
    suite.add(HOST, without_lines_each_offset_is_a_site);
    suite.add_for_each_mpi(HOST, stripped_code_has_an_offset_and_no_neighbours_name);
}

fn in_a_pie(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_built_with(scratch, mpi, &["-fPIE", "-pie"])
}

fn in_an_executable_at_a_fixed_address(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    check_built_with(scratch, mpi, &["-fno-PIE", "-no-pie"])
}

fn unoptimised(scratch: &Scratch) -> Result<()> {
    check_built_with(scratch, Mpi::Mpich, &["-O0"])
}

fn without_a_plt_and_with_compressed_dwarf_4(scratch: &Scratch) -> Result<()> {
    check_built_with(scratch, Mpi::Mpich, &["-fno-plt", "-gdwarf-4", "-gz"])
}

fn check_built_with(scratch: &Scratch, mpi: Mpi, flags: &[&str]) -> Result<()> {
    let program = mpi.workload("sites.c").flags(flags).build()?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, &program)?).succeed()?;
    expect_module(&ledger::check(scratch)?, program)
}

fn in_a_shared_library(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let library = mpi.workload("sites.c").shared().flags(["-Dmain=run"]).build()?;
    let program = Workload::new("gcc", "run_linked.c").flags([&library]).build()?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, program)?).succeed()?;
    expect_module(&ledger::check(scratch)?, library)
}

fn in_libraries_that_take_turns_at_one_address(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let first = mpi.workload("plugin.c").shared().flags(["-DFIRST"]).build()?;
    let other = mpi.workload("plugin.c").shared().build()?;
    let job = mpi.job(2, "plugin_host.c")?;
    let outcome = scratch.record("mpi", &[])?.args(job).args([&first, &other, &first]).succeed()?;
    ledger::check(scratch)?;
    let addresses: BTreeSet<_> = outcome.stdout.lines().collect();
    ensure!(addresses.len() == 1, Skip(format!("the loader chose {addresses:?}")));
    Ok(())
}

fn cpp_names_are_demangled(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record("mpi", &[])?.args(mpi.job(2, "halo.cpp")?).succeed()?;
    let report = scratch.report()?;
    let site = report.one("mpi_sites", json!({"file": source("halo.cpp"), "calls": 14}))?;
    ensure!(site.text("function")?.starts_with("solver::Halo<double>::exchange"), "in {site}");
    Ok(())
}

fn without_lines_each_offset_is_a_site(scratch: &Scratch) -> Result<()> {
    let program = Mpi::Mpich.workload("hidden.c").flags(["-g0"]).build()?;
    scratch.record("mpi", &[])?.args(Mpi::Mpich.launch(2, program)?).succeed()?;
    let report = scratch.report()?;
    for calls in [6, 10] {
        let place = json!({"function": "hidden", "file": null, "line": null, "ranks": 2});
        report.one("mpi_sites", json!({"calls": calls}))?.expect(place)?;
    }
    report.expect_rows("mpi_sites", 2)
}

fn stripped_code_has_an_offset_and_no_neighbours_name(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let original =
        mpi.workload("hidden.c").flags(["-rdynamic", "-fno-toplevel-reorder"]).build()?;
    let stripped = scratch.copy(&original, "stripped")?;
    scratch.command(machine::program("strip")?).arg(&stripped).succeed()?;
    scratch.record("mpi", &[])?.args(mpi.launch(2, &stripped)?).succeed()?;

    let report = scratch.report()?;
    for calls in [6, 10] {
        let place = json!({"function": null, "file": null, "line": null, "ranks": 2});
        let site = report.one("mpi_sites", json!({"calls": calls}))?.expect(place)?;
        let offset = format!("{:#x}", site.whole("offset")?);
        let mut lookup = scratch.command(machine::program("addr2line")?);
        let found = lookup.arg("-fe").arg(&original).arg(offset).succeed()?.stdout;
        ensure!(found.starts_with("hidden\n"), "addr2line finds {found} for {site}");
    }
    report.expect_rows("mpi_sites", 2)?;
    expect_module(&report, stripped)
}

fn expect_module(report: &Report, module: PathBuf) -> Result<()> {
    let pattern = json!({"module": module.canonicalize()?});
    report.rows("mpi_sites")?.iter().try_for_each(|site| site.expect(pattern.clone()).map(drop))
}
