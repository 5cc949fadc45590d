//! MPI calls and function calls have the counts that they have with root.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{ALL, gcc, install, job, report};
use crate::cases::calls::builds::GRAPH;
use crate::cases::{HOST, USER};
use crate::harness::{
    Mpi, Needs, Place, Report, Run, Scratch, Suite, Workload, ledger, line_of, machine,
    record_words, source,
};

pub fn register(suite: &mut Suite, needs: Needs) {
    // A guest is slow, so there each way to start takes one library.
    let (first, second) = match machine::place() {
        Place::Host => (Mpi::DEBIAN, Mpi::DEBIAN),
        Place::Guest => Mpi::DEBIAN.split_at(1),
    };
    suite.add_for_these(needs, first, a_job_has_its_ledgers_counts);
    suite.add_for_each(
        USER,
        ["point_to_point.c", "collectives.c", "threads.c", "forks.c"],
        so_has_each_kind_of_job,
    );
    suite.add_for_these(needs, second, ranks_that_record_themselves_have_theirs);
    suite.add(needs, calls_have_their_edges);
    suite.add(USER, a_library_that_is_opened_late_has_its_first_calls);
    suite.add(USER, mpi4py_has_its_first_calls_and_their_lines);
    suite.add(HOST.alone(), lammps_has_roots_counts_and_shares);
}

fn a_job_has_its_ledgers_counts(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    scratch.record(ALL, &["-F", "99"])?.args(job(scratch, mpi, 2, "sites.c")?).succeed()?;
    ledger::check(scratch)?.expect_no_ebpf()
}

fn so_has_each_kind_of_job(scratch: &Scratch, workload: &str) -> Result<()> {
    let ranks = if workload == "collectives.c" { 3 } else { 2 };
    scratch.record("mpi", &[])?.args(job(scratch, Mpi::Open, ranks, workload)?).succeed()?;
    ledger::check(scratch)?.expect_no_ebpf()
}

fn ranks_that_record_themselves_have_theirs(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let [launcher, flag, count, program] = job(scratch, mpi, 2, "sites.c")?;
    let mut command = scratch.command(launcher);
    command.args([flag, count]).arg(machine::sonde()?).args(record_words(ALL, &["-F", "99"]));
    let outcome = command.arg(program).succeed()?;
    ensure!(outcome.stderr.matches("recording without").count() == 1, "not said once: {outcome}");
    ledger::check(scratch)?.expect_no_ebpf()
}

fn calls_have_their_edges(scratch: &Scratch) -> Result<()> {
    let program = gcc(scratch, "graph.c")?;
    // The program is a shell's child, so it gets the library through the hook on `execve`.
    let mut record = scratch.record(ALL, &["--calls", "graph:*"])?;
    record.args(["sh", "-c", "\"$0\" && true"]).arg(program).succeed()?;
    report(scratch)?.expect_edges(GRAPH)
}

fn a_library_that_is_opened_late_has_its_first_calls(scratch: &Scratch) -> Result<()> {
    let library = install(scratch, Workload::new("gcc", "early.c").shared(), "early.so")?;
    let script = format!("import ctypes; ctypes.CDLL({library:?})");
    let mut record = scratch.record("none", &["--calls", "early.so:note"])?;
    record.args(["/usr/bin/python3", "-c", &script]).succeed()?;
    report(scratch)?
        .one("call_edges", json!({"caller": "construct", "calls": 3, "exact": true}))
        .map(drop)
}

fn mpi4py_has_its_first_calls_and_their_lines(scratch: &Scratch) -> Result<()> {
    let script = scratch.copy(&source("messages.py"), "messages.py")?;
    scratch
        .record(ALL, &[])?
        .args(Mpi::Open.launch(2, "/usr/bin/python3")?)
        .arg(script)
        .succeed()?;
    let (report, line) = (report(scratch)?, line_of("messages.py", "world.Bcast")?);
    let figures = json!({"calls": 14, "sent_bytes": 14 * 88, "exact": true});
    report.one("mpi_sites", json!({"op": "Bcast", "line": line}))?.expect(figures).map(drop)
}

fn lammps_has_roots_counts_and_shares(scratch: &Scratch) -> Result<()> {
    let record = |scratch: &Scratch| {
        scratch.copy(&source("melt.lammps"), "melt")?;
        let words = ["-in", "melt", "-log", "none"].map(OsString::from);
        let options = [
            "-F",
            "3001",
            "--stack-size",
            "16",
            "--memory-source",
            "timer",
            "--calls",
            "liblammps:LAMMPS_NS::CommBrick::*",
        ];
        let mut record = scratch.record(ALL, &options)?;
        record.args(Mpi::Open.launch(2, machine::program("lmp")?)?).args(words).succeed()?;
        scratch.report()
    };
    let (with_root, without) = (record(scratch)?, record(&Scratch::unprivileged()?)?);
    without.expect_no_ebpf()?;
    for (table, columns) in [
        ("mpi_sites", &["op", "function", "offset", "calls", "sent_bytes", "exact"][..]),
        ("call_edges", &["caller", "callee", "calls", "exact"]),
    ] {
        let [one, other] = [&with_root, &without].map(|report| lines(report, table, columns));
        let (one, other) = (one?, other?);
        ensure!(one.len() > 10 && one == other, "{table} differ: {one:#?} and {other:#?}");
    }
    for (table, key, column) in
        [("functions", "function", "self_samples"), ("memory_objects", "offset", "samples")]
    {
        let [one, other] = [&with_root, &without].map(|report| shares(report, table, key, column));
        let (one, other) = (one?, other?);
        ensure!(one.values().any(|&share| share > 20.0), "nothing stands out in {table}: {one:?}");
        for (name, share) in &one {
            let second = other.get(name).unwrap_or(&0.0);
            ensure!(
                (share - second).abs() <= 5.0,
                "{name} has {share} with root, and {second} without"
            );
        }
    }
    Ok(())
}

fn lines(report: &Report, table: &str, columns: &[&str]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for row in report.rows(table)? {
        let cells: Result<Vec<_>> = columns.iter().map(|column| row.value(column)).collect();
        lines.push(format!("{:?}", cells?));
    }
    lines.sort();
    Ok(lines)
}

/// How long a rank spins in MPI depends on the machine's load, so these are shares of LAMMPS's own rows.
fn shares(report: &Report, table: &str, key: &str, column: &str) -> Result<BTreeMap<String, f64>> {
    let mut sums = BTreeMap::<_, f64>::new();
    for row in report.rows(table)? {
        if row.text("module").is_ok_and(|module| module.contains("liblammps")) {
            *sums.entry(row.value(key)?.to_string()).or_default() += row.real(column)?;
        }
    }
    let whole: f64 = sums.values().sum();
    Ok(sums.into_iter().map(|(name, sum)| (name, 100.0 * sum / whole)).collect())
}
