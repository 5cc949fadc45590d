//! Whole jobs, whose profiles are in their headers.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Run, Scratch, Skip, Suite, machine, source};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(EVERYWHERE, ring);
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
    scratch.record("mpi", &[])?.args(mpi.job(2, "ring.c")?).succeed()?;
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

fn lammps(scratch: &Scratch) -> Result<()> {
    // What Debian's package 20220106 calls itself.
    const VERSION: &str = "29 Sep 2021 - Update 2";
    const CALLS: [(&str, u64); 9] = [
        ("Send", 8210),
        ("Irecv", 8210),
        ("Wait", 8210),
        ("Sendrecv", 606),
        ("Allreduce", 230),
        ("Bcast", 80),
        ("Barrier", 10),
        ("Reduce", 6),
        ("Scan", 2),
    ];
    const BYTES: [(&str, u64); 4] =
        [("Sendrecv", 2424), ("Allreduce", 2512), ("Reduce", 48), ("Scan", 16)];

    let outcome = scratch
        .record("mpi", &[])?
        .args(Mpi::Open.launch(2, machine::program("lmp")?)?)
        .args(["-log", "none", "-in"])
        .arg(source("melt.lammps"))
        .succeed()?;
    let banner = outcome.stdout.lines().next().context("LAMMPS printed nothing")?;
    ensure!(banner.contains(VERSION), Skip(format!("the counts are for {VERSION}, not {banner}")));

    let report = scratch.report()?;
    for (op, calls) in CALLS {
        report.one("mpi_ops", json!({"op": op}))?.expect(json!({"calls": calls, "exact": true}))?;
    }
    for (op, bytes) in BYTES {
        report.one("mpi_ops", json!({"op": op}))?.expect(json!({"sent_bytes": bytes}))?;
    }
    let send = report.one("mpi_ops", json!({"op": "Send"}))?;
    ensure!((send.real("sent_bytes")? / 1e6).round() == 326.0, "expected 3.26e8 bytes: {send}");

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
