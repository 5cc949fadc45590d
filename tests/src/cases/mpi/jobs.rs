//! Whole jobs, whose profiles are in their headers.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Run, Scratch, Suite, machine, source};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(EVERYWHERE, ring);
    suite.add_for_these(HOST, Mpi::DESCENDANTS, ring);
    suite.add(HOST, intels_benchmarks_count_the_same);
    suite.add(HOST, lammps);
}

fn ring(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    const SITES: [(&str, &str, u64, u64); 6] = [
        ("exchange", "Sendrecv", 101, 8000),
        ("column", "Isend", 7, 104),
        ("column", "Recv", 7, 0),
        ("column", "Wait", 7, 0),
        ("main", "Allreduce", 101, 8),
        ("main", "Barrier", 1, 0),
    ];
    scratch.run_once(scratch.record("mpi", &[])?.args(mpi.job(2, "ring.c")?))?;
    let report = scratch.report()?;
    let (file, text) = (source("ring.c"), fs::read_to_string(source("ring.c"))?);
    let on_rank = |op, rank| {
        let site = report.one("mpi_sites", json!({"op": op}))?.value("site")?;
        report.one("mpi_site_ranks", json!({"site": site, "rank": rank}))
    };

    for (function, op, calls, bytes) in SITES {
        let index = text.lines().position(|line| line.contains(&format!("MPI_{op}(")));
        let line = 1 + index.with_context(|| format!("ring.c does not call {op}"))?;
        report
            .one("mpi_sites", json!({"op": op}))?
            .expect(json!({"function": function, "file": file, "line": line, "ranks": 2}))?
            .expect(json!({"calls": 2 * calls, "sent_bytes": 2 * calls * bytes}))?
            .expect(json!({"io_bytes": 0, "rma_bytes": 0, "exact": true, "estimated": false}))?;
        for rank in 0..2 {
            on_rank(op, rank)?.expect(json!({"calls": calls, "sent_bytes": calls * bytes}))?;
        }
    }
    report.expect_rows("mpi_sites", SITES.len())?;
    report.expect_rows("mpi_ranks", 2)?;
    report.expect_rows("losses", 0)?;

    // A busy machine can hold up the punctual rank as well, which shortens its wait.
    let (punctual, late) = (on_rank("Barrier", 0)?, on_rank("Barrier", 1)?);
    ensure!(
        punctual.whole("time_ns")? >= late.whole("time_ns")? + 150_000_000,
        "rank 0 should wait 300 ms for rank 1:\n{punctual}\n{late}"
    );
    Ok(())
}

/// The benchmark prints each size with its repetitions. Both ranks send that often, in a trial and then in
/// the run that it times.
fn intels_benchmarks_count_the_same(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("mpi", &[])?;
    record.env("LD_LIBRARY_PATH", machine::tool("intel/lib")?);
    record.args(Mpi::Intel.launch(2, machine::tool("intel/bin/IMB-MPI1")?)?);
    record.args("PingPong -msglog 8:18 -iter 90 -iter_policy off -warm_up off -time 99".split(' '));
    let (table, report) = (record.succeed()?.stdout, scratch.report()?);
    let numbers = |line: &str| {
        let mut words = line.split_whitespace().map(|word| word.parse::<u64>().ok());
        words.next()?.zip(words.next()?)
    };
    let rows: Vec<_> = table.lines().filter_map(numbers).collect();
    ensure!(rows.len() == 12, "expected 12 sizes in {table}");
    for (bytes, repetitions) in rows {
        let bin = report.one("mpi_sizes", json!({"op": "Send", "bytes_from": bytes}))?;
        bin.expect(json!({"calls": 4 * repetitions, "bytes": 4 * repetitions * bytes}))?;
    }
    report.expect_rows("notes", 0)
}

/// Adds the words of the job to `command`. Its ranks get the `variables`.
fn add_lammps(command: &mut Command, variables: &[String]) -> Result<()> {
    command.args(Mpi::Open.launch(2, "env")?).args(variables).arg(machine::program("lmp")?);
    command.args(["-log", "none", "-in"]).arg(source("melt.lammps"));
    Ok(())
}

/// The calls and the bytes of each operation, as tally_tool.c counts them in a run without sonde.
fn tally_lammps() -> Result<BTreeMap<String, [u64; 2]>> {
    /// The banner of Debian's package 20220106, and the calls that mpiP 3.5 counts in it.
    const KNOWN: (&str, [(&str, u64); 9]) = (
        "29 Sep 2021 - Update 2",
        [
            ("Send", 8210),
            ("Irecv", 8210),
            ("Wait", 8210),
            ("Sendrecv", 606),
            ("Allreduce", 230),
            ("Bcast", 80),
            ("Barrier", 10),
            ("Reduce", 6),
            ("Scan", 2),
        ],
    );
    let (scratch, tool) = (Scratch::new()?, Mpi::Open.workload("tally_tool.c").shared().build()?);
    let mut plain = scratch.command("env");
    add_lammps(&mut plain, &[format!("LD_PRELOAD={}", tool.display())])?;
    let printed = scratch.run_once(&mut plain)?;
    let mut tally = BTreeMap::<_, [u64; 2]>::new();
    for line in scratch.read_all("tally")?.lines() {
        let [op, calls, bytes] = line.split(' ').collect::<Vec<_>>()[..] else { bail!("{line}") };
        let sums = tally.entry(op.to_owned()).or_default();
        *sums = [sums[0] + calls.parse::<u64>()?, sums[1] + bytes.parse::<u64>()?];
    }
    for (op, known) in KNOWN.1 {
        let [calls, _] = *tally.get(op).with_context(|| format!("the tool did not count {op}"))?;
        let is_right = if printed.contains(KNOWN.0) { calls == known } else { calls > 0 };
        ensure!(is_right, "the tool counted {calls} calls of {op}, and mpiP {known}");
    }
    Ok(tally)
}

/// The counts differ between versions of LAMMPS, so another tool counts those of the one that is
/// here.
fn lammps(scratch: &Scratch) -> Result<()> {
    let mut record = scratch.record("mpi", &[])?;
    add_lammps(&mut record, &[])?;
    record.succeed()?;
    let report = scratch.report()?;
    for (op, [calls, bytes]) in tally_lammps()? {
        let figures = json!({"calls": calls, "sent_bytes": bytes, "exact": true});
        report.one("mpi_ops", json!({"op": op}))?.expect(figures)?;
    }

    // Debian strips the library, but its exported functions keep their names.
    let sends = report.select("mpi_sites", json!({"op": "Send"}))?;
    let mut functions = sends.iter().filter_map(|site| site.text("function").ok());
    ensure!(
        functions.any(|name| name.starts_with("LAMMPS_NS::CommBrick::forward_comm")),
        "no Send is in forward_comm: {}",
        report.show("mpi_sites")?
    );
    report.expect_rows("losses", 0)
}
