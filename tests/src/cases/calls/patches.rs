//! The agent counts a launched program's calls from its first instruction, and changes nothing else.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::count;
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{
    Edge, Mpi, Probes, Row, Run, Scratch, Suite, Workload, ledger, machine, record_words,
};

pub fn register(suite: &mut Suite) {
    suite.with_probes(&[Probes::Agent], |suite| {
        suite.add(HOST, registers_flags_and_the_red_zone_survive);
        suite.add(HOST, no_function_is_too_hot);
        suite.add_for_each(HOST, ["-pie", "-static"], a_programs_resolvers_and_constructors_count);
        suite.add(EVERYWHERE, a_librarys_resolvers_and_constructors_count);
        suite.add(HOST, plug_ins_at_one_address_keep_their_own_calls);
        suite.add(HOST, a_program_that_moves_its_code_survives);
        suite.add(HOST, mpi_and_the_allocator_are_counted_and_wrapped);
        // The inner recording attaches probes while its job waits, and another case's could keep them out.
        suite.add(HOST.alone(), one_recording_inside_another_has_the_same_edges);
        suite.add(HOST, a_function_with_no_place_for_a_patch_is_named);
    });
    suite.add(HOST.alone(), only_a_process_with_a_seccomp_filter_gets_probes);
}

fn registers_flags_and_the_red_zone_survive(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "conventions.c").build()?;
    let signals =
        scratch.record("cpu", &["--calls", "*bare"])?.arg(program).succeed()?.stdout.parse()?;
    scratch.report()?.expect_edges(&[("enter_bare", "bare", 300_007), ("handler", "bare", signals)])
}

fn no_function_is_too_hot(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "counted_calls.c").build()?;
    scratch
        .record("cpu", &["--calls", "counted"])?
        .arg(program)
        .args(["4", "10000019"])
        .succeed()?;
    let report = scratch.report()?;
    report.expect_edges(&[("work", "counted", 4 * 10_000_019)])?;
    // The counter takes most of the time, and its samples have their callers.
    report.function("[sonde]")?.within("self_percent", 30.0..)?;
    report.function("work")?.within("total_percent", 80.0..)?;
    report
        .one("overhead", json!({"source": "calls counted by the agent", "hits": 4 * 10_000_019}))
        .map(drop)
}

/// A resolver has the name of its ifunc.
const EARLY: [Edge; 2] = [("chosen", "note", 1), ("construct", "note", 3)];

fn a_programs_resolvers_and_constructors_count(scratch: &Scratch, flag: &str) -> Result<()> {
    let program = Workload::new("gcc", "early.c").flags(["-DPROGRAM", flag]).build()?;
    count(scratch, "note", &program, &[])?.expect_edges(&EARLY)
}

fn a_librarys_resolvers_and_constructors_count(scratch: &Scratch) -> Result<()> {
    let library = Workload::new("gcc", "early.c").shared().build()?;
    let preload = format!("LD_PRELOAD={}", library.display());
    count(scratch, "early:note", &machine::program("env")?, &[&preload, "true"])?
        .expect_edges(&EARLY)
}

/// Copies two plug-ins here that differ only in a name, and gives the program that loads them.
fn install_guests(scratch: &Scratch) -> Result<PathBuf> {
    for name in ["one", "two"] {
        scratch.copy(
            &Workload::new("gcc", "guests.c").shared().flags([format!("-DNAME={name}")]).build()?,
            name,
        )?;
    }
    Workload::new("gcc", "guests.c").build()
}

fn plug_ins_at_one_address_keep_their_own_calls(scratch: &Scratch) -> Result<()> {
    let mut record =
        scratch.record("none", &["--calls", "host", "--calls", "one:*", "--calls", "two:two"])?;
    record.arg(install_guests(scratch)?).args(["./one", "./two", "./one"]).succeed()?;
    let report = scratch.report()?;
    report.expect_edges(&[
        ("one", "host", 101 + 303),
        ("two", "host", 202),
        ("main", "host", 1),
    ])?;
    report.function("one")?.expect(json!({"calls": 4, "exact": true}))?;
    report.function("two")?.expect(json!({"calls": 2, "exact": true})).map(drop)
}

fn a_program_that_moves_its_code_survives(scratch: &Scratch) -> Result<()> {
    count(scratch, "*", &install_guests(scratch)?, &["moved", "./one"])?
        .expect_edges(&[("one", "host", 202), ("main", "host", 1)])
}

fn mpi_and_the_allocator_are_counted_and_wrapped(scratch: &Scratch) -> Result<()> {
    let options = ["--calls", "libmpi*:*MPI_*", "--calls", "libc:{malloc,free,calloc,realloc}"];
    scratch.record("mpi,memory", &options)?.args(Mpi::Mpich.job(2, "sites.c")?).succeed()?;
    let report = ledger::check(scratch)?;
    let callee = |row: &Row| row.text("callee").is_ok_and(|name| name.ends_with("MPI_Bcast"));
    let edges = report.select("call_edges", json!({"exact": true}))?.into_iter().filter(callee);
    let calls = edges.map(|row| row.whole("calls")).sum::<Result<u64>>()?;
    report.one("mpi_ops", json!({"op": "Bcast", "calls": calls}))?;
    let starts = report.select("functions", json!({"exact": true, "calls": 2}))?;
    ensure!(
        starts
            .iter()
            .any(|row| row.text("function").is_ok_and(|name| name.ends_with("MPI_Init_thread"))),
        "{}",
        report.show("functions")?
    );
    report.function("malloc")?.expect(json!({"exact": true}))?.within("calls", 100.0..)?;
    ensure!(
        !report.rows("heap_sites")?.is_empty() && report.note("mappings").is_err(),
        "{}",
        report.show("notes")?
    );
    Ok(())
}

fn one_recording_inside_another_has_the_same_edges(scratch: &Scratch) -> Result<()> {
    let mut outer = scratch.sonde()?;
    outer.args([
        "record",
        "-o",
        "other.sonde",
        "--collect",
        "none",
        "--calls",
        "graph:{leaf,branch}",
        "--",
    ]);
    outer.arg(machine::sonde()?).args(record_words("none", &["--calls", "*"]));
    outer.arg(Workload::new("gcc", "graph.c").build()?).succeed()?;
    let edges = [("main", "leaf", 8), ("branch", "leaf", 77), ("main", "branch", 7)];
    scratch
        .report()?
        .expect_edges(&edges)
        .and(scratch.report_of("other.sonde")?.expect_edges(&edges))
}

/// Built for size, an empty function is one byte, with no padding after it.
fn a_function_with_no_place_for_a_patch_is_named(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "hot.c").flags(["-Os", "-fcf-protection=none"]).build()?;
    let report = count(scratch, "{hot,main}", &program, &["5"])?;
    report.one("call_summary", json!({"matched": 2, "by_agent": 1, "uncounted": 1}))?;
    report.one("call_shortfalls", json!({"function": "hot"}))?;
    report.function("hot")?.expect(json!({"exact": false, "probes": null}))?;
    report.note("no safe place for a patch").map(drop)
}

/// The program runs three times, and the second time under a filter, while the first run still has its patches.
fn only_a_process_with_a_seccomp_filter_gets_probes(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "oddities.c").build()?;
    let script = r#""$0" waits & until [ -e ready ]; do sleep 0.01; done; "$0" filtered "$0" once; touch go; wait; "$0" plain; true"#;
    scratch
        .record("none", &["--calls", "tick"])?
        .args(["sh", "-c", script])
        .arg(program)
        .succeed()?;
    let report = scratch.report()?;
    report.note("counted by entry probes: it has a seccomp filter")?;
    report.one("overhead", json!({"source": "call probes", "hits": 101}))?;
    report.expect_edges(&[("ticks", "tick", 2 * 101 + 11 + 5)])
}
