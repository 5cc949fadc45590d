//! Data that is not on the heap.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{MANY, object_of, record_scene};
use crate::cases::HOST;
use crate::harness::{Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, globals_have_their_names);
    suite.add(HOST, the_main_stack_and_a_threads_are_told_apart);
    suite.add(HOST, a_mapped_file_has_its_path);
    suite.add(HOST, shared_memory_counts_once);
}

fn globals_have_their_names(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "globals")?;
    for (function, name, mib) in [("reader", "initialised", 1), ("other_reader", "zeroed", 8)] {
        object_of(&report, function, json!({"kind": "global", "name": name}))?
            .expect(json!({"bytes": mib << 20}))?;
    }
    Ok(())
}

fn the_main_stack_and_a_threads_are_told_apart(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "stacks")?;
    for (function, name) in [("reader", "[stack]"), ("other_reader", "[thread stacks]")] {
        object_of(&report, function, json!({"kind": "stack", "name": name}))?
            .expect(json!({"threads": 1}))?;
    }
    Ok(())
}

fn a_mapped_file_has_its_path(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "file")?;
    object_of(&report, "reader", json!({"kind": "file", "name": scratch.path("input.dat")}))?
        .expect(json!({"bytes": 1 << 20, "writes": 0}))
        .map(drop)
}

fn shared_memory_counts_once(scratch: &Scratch) -> Result<()> {
    let report = record_scene(scratch, "shared")?;
    let board = json!({"kind": "shared", "name": "/memfd:board"});
    object_of(&report, "reader", board.clone())?
        .expect(json!({"bytes": 16 * 4096, "threads": 2}))?;
    for thread in report.rows("memory_threads")? {
        thread.within("samples", MANY..)?;
    }
    let pages = report.select("memory_pages", board)?.len();
    ensure!(pages == 16, "expected 16 shared pages in {}", report.show("memory_pages")?);
    // The workload touches so few pages that all of them are listed among the hottest.
    let all = report.rows("memory_pages")?.len();
    report.one("memory_summary", json!({"touched_pages": all})).map(drop)
}
