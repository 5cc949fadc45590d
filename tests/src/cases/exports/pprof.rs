//! `pprof`, read by `go tool pprof`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::readers::{pprof, top};
use super::{SOURCE, export, record};
use crate::cases::HOST;
use crate::harness::{Mpi, Run, Scratch, Suite, line_of, source};

const FILE: &str = "out.pb.gz";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, has_the_reports_times_lines_calls_and_events);
    suite.add(HOST, opens_on_the_calls_without_samples);
    suite.add(HOST, has_the_mpi_sites_and_the_ranks);
}

fn has_the_reports_times_lines_calls_and_events(scratch: &Scratch) -> Result<()> {
    let report = record(scratch, "cpu,counters")?;
    export(scratch, &["-o", FILE])?;
    let times = top(scratch, FILE, &["-noinlines", "-unit=ns"])?;
    for name in ["main", "descend", "inner", "jumped_to"] {
        let [own, total] = times.get(name).with_context(|| format!("no {name} in {times:?}"))?;
        report.function(name)?.expect(json!({"self_ns": own, "total_ns": total}))?;
    }

    let lines = top(scratch, FILE, &["-lines", "-sample_index=samples"])?;
    for (function, text, mark) in [
        ("inner", "the own line", ""),
        ("inner", "the inlined call", ""),
        ("inlined", "void inlined", " (inline)"),
    ] {
        let line = line_of(SOURCE, text)?;
        let name = format!("{function} {}:{line}{mark}", source(SOURCE).display());
        let [_, total] = lines.get(&name).with_context(|| format!("no {name} in {lines:?}"))?;
        report.one("lines", json!({"function": function, "line": line, "total_samples": total}))?;
    }

    let calls = top(scratch, FILE, &["-sample_index=calls"])?;
    ensure!(calls.get("leaf") == Some(&[1012, 1012]), "expected 1012 of leaf in {calls:?}");
    let faults = top(scratch, FILE, &["-sample_index=page-faults"])?;
    let all: u64 = faults.values().map(|[own, _]| own).sum();
    report.one("counters", json!({"event": "page-faults", "count": all})).map(drop)
}

fn opens_on_the_calls_without_samples(scratch: &Scratch) -> Result<()> {
    record(scratch, "none")?;
    export(scratch, &["-o", FILE])?;
    let calls = top(scratch, FILE, &[])?;
    let own = ["leaf", "descend", "jumped_to"].map(|name| calls.get(name).map(|[own, _]| *own));
    ensure!(own == [1012, 6, 1].map(Some), "the calls are {calls:?}");
    let callers = pprof(scratch, FILE, &["-peek=^leaf$"])?;
    let is_edge = |line: &str| line.split_whitespace().eq(["1012", "100%", "|", "main"]);
    ensure!(callers.lines().any(is_edge), "main does not call leaf in {callers}");
    Ok(())
}

fn has_the_mpi_sites_and_the_ranks(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi,cpu", &[])?.args(Mpi::Mpich.job(2, "ring.c")?).succeed()?;
    export(scratch, &["-o", FILE, "--metric", "mpi_calls"])?;
    let calls = top(scratch, FILE, &[])?;
    let found = ["[MPI_Sendrecv]", "exchange", "column"].map(|name| calls.get(name).copied());
    ensure!(found == [[202, 202], [0, 202], [0, 42]].map(Some), "the calls are {calls:?}");

    let of_rank = top(scratch, FILE, &["-sample_index=samples", "-tagfocus=rank=^0$"])?;
    let (report, samples) = (scratch.report()?, of_rank.values().map(|[own, _]| own).sum::<u64>());
    let pid = report.one("mpi_ranks", json!({"rank": 0}))?.whole("pid")?;
    report.one("cpu_processes", json!({"pid": pid, "samples": samples})).map(drop)
}
