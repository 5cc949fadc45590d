//! Heap blocks, by the line that allocated them.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    DATA, MANY, MIB, TIMER, allocated_at, build, checked_report, object_of, record, record_scene,
};
use crate::cases::HOST;
use crate::harness::{PROFILE, Report, Run, Scratch, Suite, Workload, line_of};

const PROBES: [&str; 2] = ["--probes=auto", "--probes=kernel"];

pub fn register(suite: &mut Suite) {
    suite.add(HOST, three_blocks_get_a_third_each);
    suite.add_for_each(HOST, PROBES, c_blocks_have_the_users_line);
    suite.add_for_each(HOST, ["-O0", "-O2"], cpp_blocks_have_the_users_line);
    suite.add(HOST, a_fortran_array_has_its_allocate);
    suite.add_for_each(HOST, PROBES, a_reused_address_goes_to_the_block_of_the_time);
    suite.add(HOST, the_first_small_blocks_are_told_apart);
    suite.add(HOST, later_small_blocks_are_one_heap_by_default);
    suite.add_for_each(HOST, PROBES, small_blocks_are_told_apart_on_request);
    suite.add(HOST, a_child_inherits_its_parents_block);
    suite.add(HOST, a_block_from_before_an_attach_is_its_mapping);
}

fn three_blocks_get_a_third_each(scratch: &Scratch) -> Result<()> {
    let mut sonde = scratch.record("memory", &["--memory-source", "timer"])?;
    sonde.arg(build("objects.c")?).succeed()?;
    let report = checked_report(scratch)?;
    for (function, block) in [("chase", "links"), ("stream", "series"), ("scatter", "table")] {
        object_of(&report, function, allocated_at("objects.c", &format!("{block} = malloc"))?)?
            .within("percent", 28.0..=39.0)?
            .within("bytes", 256.0 * MIB..257.0 * MIB)?;
    }
    let stray = report.sum("memory_functions", json!({"function": "compute"}), "samples")?;
    ensure!(stray == 0, "compute has samples in {}", report.show("memory_object_functions")?);
    // The second that `compute` runs for still shows, among the samples without an address.
    report.one("memory_summary", json!({}))?.within("no_address_samples", 400.0..).map(drop)
}

fn c_blocks_have_the_users_line(scratch: &Scratch, probes: &str) -> Result<()> {
    let (report, _) = record(scratch, &[probes], build(DATA)?, &["heap"])?;
    let marks = ["by malloc", "by calloc", "by realloc", "by mremap"];
    marks.into_iter().try_for_each(|mark| expect_block(&report, DATA, mark))
}

fn cpp_blocks_have_the_users_line(scratch: &Scratch, level: &str) -> Result<()> {
    let program = Workload::new("g++", "containers.cpp").flags([level]).build()?;
    let (report, _) = record(scratch, &[], program, &[])?;
    expect_block(&report, "containers.cpp", "new long")?;
    expect_block(&report, "containers.cpp", "std::vector<long>")
}

fn a_fortran_array_has_its_allocate(scratch: &Scratch) -> Result<()> {
    let (report, _) = record(scratch, &[], Workload::new("gfortran", "arrays.f90").build()?, &[])?;
    expect_block(&report, "arrays.f90", "allocate(")
}

fn a_reused_address_goes_to_the_block_of_the_time(scratch: &Scratch, probes: &str) -> Result<()> {
    expect_both_tenants(&record(scratch, &[probes], build(DATA)?, &["large"])?.0, 40.0 * MIB)
}

fn the_first_small_blocks_are_told_apart(scratch: &Scratch) -> Result<()> {
    expect_both_tenants(&record_scene(scratch, "small")?, 2048.0)
}

fn later_small_blocks_are_one_heap_by_default(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "late")?;
    // The first of this line's blocks were tracked, and figures from those alone would be false.
    let churned = json!({"line": line_of(DATA, "churned")?});
    ensure!(report.select("heap_sites", churned)?.is_empty(), report.show("heap_sites")?);
    for function in ["reader", "other_reader"] {
        object_of(&report, function, json!({"kind": "heap", "name": "[heap]", "line": null}))?;
    }
    Ok(())
}

fn small_blocks_are_told_apart_on_request(scratch: &Scratch, probes: &str) -> Result<()> {
    let (report, _) = record(scratch, &["--track-allocations", probes], build(DATA)?, &["late"])?;
    expect_both_tenants(&report, 2048.0)
}

fn a_child_inherits_its_parents_block(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "forked")?;
    object_of(&report, "reader", allocated_at(DATA, "before the fork")?)?
        .expect(json!({"first_touch_function": "fill"}))
        .map(drop)
}

fn a_block_from_before_an_attach_is_its_mapping(scratch: &Scratch) -> Result<()> {
    let mut target = scratch.command(build(DATA)?).arg("waiting").start()?;
    target.wait_for_file(&scratch.path("ready"))?;
    let mut sonde = scratch.sonde()?;
    sonde.args(["record", "-o", PROFILE, "--collect", "memory", "--duration", "700ms"]);
    sonde.args(TIMER).args(["-p", &target.pid().to_string()]).succeed()?;
    fs::write(scratch.path("stop"), "")?;
    target.finish()?.exited_with(0)?;

    let report = checked_report(scratch)?;
    let busiest = report.rows("memory_objects")?[0].text("name")?;
    object_of(&report, "reader", json!({"kind": "mapping", "name": busiest}))?
        .expect(json!({"line": null, "first_touch_line": null}))?
        .within("bytes", 8.0 * MIB..)
        .map(drop)
}

/// Checks for a block of 8 MiB, which may have the allocator's header on top.
fn expect_block(report: &Report, workload: &str, text: &str) -> Result<()> {
    let block = report.one("memory_objects", allocated_at(workload, text)?)?;
    block.within("samples", MANY..)?.within("bytes", 8.0 * MIB..8.1 * MIB).map(drop)
}

fn expect_both_tenants(report: &Report, bytes: f64) -> Result<()> {
    for (function, mark, stranger) in
        [("reader", "the earlier", "other_reader"), ("other_reader", "the later", "reader")]
    {
        let mut block = allocated_at(DATA, mark)?;
        object_of(report, function, block.clone())?.within("bytes", bytes..bytes * 1.01)?;
        block["function"] = stranger.into();
        let wrong = report.sum("memory_object_functions", block, "samples")?;
        ensure!(wrong == 0, "{mark} block has {wrong} samples of {stranger}");
    }
    Ok(())
}
