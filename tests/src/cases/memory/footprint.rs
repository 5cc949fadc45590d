//! How much each line has allocated, and the findings about that.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::allocators::{ALLOCATORS, BLOCKS, record_under};
use super::{MIB, build};
use crate::cases::{EVERYWHERE, HOST};
use crate::harness::{Mpi, Report, Run, Scratch, Suite, Workload, line_of, source};

pub fn register(suite: &mut Suite) {
    suite.add_for_each(HOST, ALLOCATORS, every_function_and_thread_keeps_the_books);
    suite.add(EVERYWHERE, the_peak_has_the_lines_that_held_it);
    suite.add(HOST, steady_growth_is_a_leak);
    suite.add(HOST, a_working_set_is_none);
    suite.add(HOST, each_rank_has_its_resident_memory);
    suite.add_for_each(
        HOST.alone(),
        ["triad", "look_up"],
        a_loop_over_large_arrays_waits_for_memory,
    );
    let cached = ["triad 8", "look_up 16", "divide 65536"];
    suite.add_for_each(HOST, cached, one_in_the_cache_or_that_computes_does_not);
}

fn site(text: &str) -> Result<Value> {
    Ok(json!({"file": source(BLOCKS), "line": line_of(BLOCKS, text)?}))
}

fn every_function_and_thread_keeps_the_books(scratch: &Scratch, allocator: &str) -> Result<()> {
    let report = record_under(scratch, allocator, &[], Workload::new("gcc", BLOCKS), &["ledger"])?;
    for (mark, unfreed) in [
        ("by calloc", 100_010),
        ("by realloc", 100_020),
        ("by memalign", 100_030),
        ("by aligned_alloc", 100_040),
        ("by posix_memalign", 100_050),
        ("by valloc", 100_060),
        ("shrunk", 0),
        ("kept by a failed realloc", 100_080),
        ("traded", 4 * 500 * 5000),
    ] {
        report
            .one("heap_sites", site(&format!("/* {mark} */"))?)?
            .expect(json!({"unfreed_bytes": unfreed}))?;
    }
    report.expect_rows("losses", 0)
}

fn the_peak_has_the_lines_that_held_it(scratch: &Scratch) -> Result<()> {
    scratch.record("memory", &[])?.arg(build(BLOCKS)?).arg("ledger").succeed()?;
    let report = scratch.report()?;
    report
        .one("heap_sites", site("/* traded */")?)?
        .within("bytes_at_peak", 99.7e6..=100e6)?
        .within("percent", 99.0..)?;
    report
        .one("heap_sites", site("before the peak")?)?
        .expect(json!({"bytes": 30 << 20, "bytes_at_peak": 0}))?;
    report.one("memory_processes", json!({}))?.within("bytes_at_peak", 100.3e6..100.9e6).map(drop)
}

fn record_steps(scratch: &Scratch, scene: &str) -> Result<Report> {
    scratch.record("memory", &[])?.arg(build(BLOCKS)?).arg(scene).succeed()?;
    let report = scratch.report()?;
    report
        .one("memory_objects", site("the working set")?)?
        .expect(json!({"unfreed_bytes": 20_000_000}))?;
    Ok(report)
}

fn steady_growth_is_a_leak(scratch: &Scratch) -> Result<()> {
    let report = record_steps(scratch, "leaking")?;
    let finding =
        report.one("findings", json!({"kind": "leak"}))?.expect(site("the step's own")?)?;
    ensure!(!finding.text("evidence")?.contains("other line"), "{finding}");
    report
        .one("memory_objects", site("the step's own")?)?
        .expect(json!({"unfreed_bytes": 40_000_000}))?;
    report.one("processes", json!({}))?.within("rss_growth_bytes", 10e6..30e6).map(drop)
}

fn a_working_set_is_none(scratch: &Scratch) -> Result<()> {
    let report = record_steps(scratch, "tidy")?;
    ensure!(
        report.select("findings", json!({"kind": "leak"}))?.is_empty(),
        report.show("findings")?
    );
    report.one("processes", json!({}))?.within("rss_growth_bytes", ..MIB).map(drop)
}

fn each_rank_has_its_resident_memory(scratch: &Scratch) -> Result<()> {
    scratch.record("mpi,memory", &[])?.args(Mpi::Mpich.job(2, "rank_blocks.c")?).succeed()?;
    let report = scratch.report()?;
    for rank in 0..2 {
        let row = report.one("memory_processes", json!({"rank": rank}))?;
        row.within("unfreed_bytes", 8.0 * MIB..)?.within("peak_rss_bytes", 8.0 * MIB..)?;
    }
    Ok(())
}

fn record_loop(scratch: &Scratch, words: &str) -> Result<Report> {
    let mut sonde = scratch.record("memory,cpu", &["--memory-source", "timer"])?;
    sonde.arg(build("kernels.c")?).args(words.split(' ')).succeed()?;
    scratch.report()
}

fn a_loop_over_large_arrays_waits_for_memory(scratch: &Scratch, name: &str) -> Result<()> {
    let report = record_loop(scratch, &format!("{name} 131072"))?;
    let line = line_of("kernels.c", &format!("the {}", name.replace('_', "-")))?;
    let finding =
        report.one("findings", json!({"kind": "memory_bound", "function": name, "line": line}))?;
    // Which of a triad's arrays have the stalls depends on the processor.
    let arrays = if name == "triad" { &["first", "second", "third"][..] } else { &["first"] };
    let lines = arrays.iter().map(|array| line_of("kernels.c", &format!("the {array} array")));
    let (lines, evidence) = (lines.collect::<Result<Vec<_>>>()?, finding.text("evidence")?);
    let named = lines.iter().filter(|line| evidence.contains(&format!("kernels.c:{line}"))).count();
    ensure!(named > 0 && named == evidence.matches("kernels.c:").count(), "{finding}");
    Ok(())
}

fn one_in_the_cache_or_that_computes_does_not(scratch: &Scratch, words: &str) -> Result<()> {
    let report = record_loop(scratch, words)?;
    report.rows("functions")?[0].expect(json!({"function": words.split(' ').next()}))?;
    let found = report.select("findings", json!({"kind": "memory_bound"}))?;
    ensure!(found.is_empty(), report.show("findings")?);
    Ok(())
}
