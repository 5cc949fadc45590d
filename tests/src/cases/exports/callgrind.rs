//! `callgrind`, read by callgrind_annotate.

use anyhow::{Result, ensure};
use serde_json::json;

use super::readers::{annotate, number};
use super::{EDGES, SOURCE, export, record};
use crate::cases::HOST;
use crate::harness::{Mpi, Scratch, Suite, line_of, source};

const FILE: &str = "callgrind.out.1";

pub fn register(suite: &mut Suite) {
    suite.add(HOST, has_the_reports_times_lines_calls_and_events);
    suite.add(HOST, has_the_calls_without_samples);
    suite.add(HOST, has_the_mpi_sites);
}

fn has_the_reports_times_lines_calls_and_events(scratch: &Scratch) -> Result<()> {
    let report = record(scratch, "cpu,counters")?;
    export(scratch, &["-o", FILE])?;
    let own = annotate(scratch, FILE, "samples", &[])?;
    let inclusive = annotate(scratch, FILE, "samples", &["--inclusive=yes"])?;
    for name in ["main", "descend", "inner", "jumped_to"] {
        let row = report.function(name)?.within("total_samples", 1.0..)?;
        row.expect(json!({
            "self_samples": sum(&own, &format!(":{name}")),
            "total_samples": sum(&inclusive, &format!("{SOURCE}:{name}")),
        }))?;
    }
    let jumped = report.function("jumped_to")?.whole("total_samples")?;
    ensure!(sum(&inclusive, ":forward") >= jumped, "the tail call is lost: {inclusive:?}");
    expect_edges(scratch, &EDGES, "calls")?;

    let lines = annotate(scratch, FILE, "samples", &["--auto=yes"])?;
    for text in ["the own line", "void inlined"] {
        let place = json!({"file": source(SOURCE), "line": line_of(SOURCE, text)?});
        // The table includes a line's time in the kernel, which the export shows as a call.
        let most = report.sum("lines", place, "self_samples")?;
        let is_line = |(samples, line): &(u64, String)| {
            line.contains(text) && (most / 2 + 1..=most).contains(samples)
        };
        ensure!(lines.iter().any(is_line), "expected up to {most} at {text:?} in {lines:?}");
    }

    let faults = annotate(scratch, FILE, "page_faults", &[])?;
    let all = report.sum("counters", json!({"event": "page-faults"}), "count")?;
    ensure!(sum(&faults, "PROGRAM TOTALS") == all, "expected {all} faults in {faults:?}");
    let theirs = json!({"event": "page-faults", "function": "fault"});
    let theirs = report.sum("counter_functions", theirs, "count")?;
    ensure!(theirs > 0 && sum(&faults, ":fault").abs_diff(theirs) <= 2, "not {theirs}: {faults:?}");
    Ok(())
}

fn has_the_calls_without_samples(scratch: &Scratch) -> Result<()> {
    record(scratch, "none")?;
    export(scratch, &["-o", FILE])?;
    let calls = annotate(scratch, FILE, "calls", &[])?;
    ensure!([":leaf", ":descend"].map(|name| sum(&calls, name)) == [1012, 6], "{calls:?}");
    expect_edges(scratch, &EDGES, "calls")
}

fn has_the_mpi_sites(scratch: &Scratch) -> Result<()> {
    scratch.run_once(scratch.record("mpi", &[])?.args(Mpi::Mpich.job(2, "ring.c")?))?;
    export(scratch, &["-o", FILE])?;
    let times = annotate(scratch, FILE, "mpi_time", &[])?;
    scratch
        .report()?
        .one("mpi_ops", json!({"op": "Barrier", "time_ns": sum(&times, "Barrier]")}))?;
    let edges = [("exchange", "[MPI_Sendrecv]", 202), ("column", "[MPI_Isend]", 14)];
    expect_edges(scratch, &edges, "mpi_calls")
}

/// Adds up the figures of the lines that end with `end`, not counting the name of their binary.
fn sum(lines: &[(u64, String)], end: &str) -> u64 {
    let fits = |line: &str| line.split(" [").next().is_some_and(|line| line.ends_with(end));
    lines.iter().filter(|(_, line)| fits(line)).map(|(figure, _)| figure).sum()
}

/// In the tree of callers, lines like `< file:caller (5x)` come before `* file:callee`.
fn expect_edges(scratch: &Scratch, edges: &[(&str, &str, u64)], event: &str) -> Result<()> {
    let (mut found, mut callers) = (Vec::new(), Vec::new());
    let tree = annotate(scratch, FILE, event, &["--tree=caller"])?;
    for (_, line) in &tree {
        let words: Vec<_> = line.split_whitespace().collect();
        let name = words.get(1).and_then(|word| word.rsplit(':').next()).unwrap_or_default();
        match words[..] {
            ["<", _, calls, ..] => {
                callers.push((name, number(calls.trim_matches(['(', 'x', ')']))))
            }
            _ => found.extend(callers.drain(..).map(|(caller, calls)| (caller, name, calls))),
        }
    }
    found.retain(|found| edges.iter().any(|edge| edge.1 == found.1));
    ensure!(
        found.len() == edges.len()
            && edges.iter().all(|&(a, b, n)| found.contains(&(a, b, Some(n)))),
        "expected {edges:?}, not {found:?}, in {tree:?}"
    );
    Ok(())
}
