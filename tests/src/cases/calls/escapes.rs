//! The target survives, and the counts are right, when functions do not simply return.

use anyhow::{Result, ensure};

use super::count;
use crate::cases::HOST;
use crate::harness::{Edge, Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(HOST, exceptions);
    suite.add(HOST, long_jumps);
    suite.add(HOST, coroutines);
    suite.add(HOST, recursion_10_000_deep);
    suite.add(HOST, goroutines_with_growing_stacks);
}

fn exceptions(scratch: &Scratch) -> Result<()> {
    let edges =
        [("exceptions", "passed", 101), ("passed", "thrower", 101), ("exceptions", "landed", 101)];
    check(scratch, "exceptions", &edges)
}

fn long_jumps(scratch: &Scratch) -> Result<()> {
    let edges =
        [("long_jumps", "passed", 103), ("passed", "jumper", 103), ("long_jumps", "landed", 103)];
    check(scratch, "long_jumps", &edges)
}

fn coroutines(scratch: &Scratch) -> Result<()> {
    check(scratch, "coroutines", &[("coroutine", "yield", 107), ("coroutine", "landed", 107)])
}

fn recursion_10_000_deep(scratch: &Scratch) -> Result<()> {
    let edges = [("main", "descend", 1), ("descend", "descend", 10_000), ("descend", "landed", 1)];
    check(scratch, "recursion", &edges)
}

/// A Go function that has grown its stack starts again from its first instruction.
fn goroutines_with_growing_stacks(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("go", "goroutines.go").build()?;
    let outcome = scratch.record("cpu", &["--calls", "main.*"])?.arg(program).succeed()?;
    ensure!(outcome.stdout == "7070\n", "the program's result changed: {outcome}");
    scratch.report()?.expect_edges(&[
        ("main.worker", "main.descend", 7),
        ("main.descend", "main.descend", 7 * 1009),
        ("main.descend", "main.bottom", 7),
    ])
}

fn check(scratch: &Scratch, way: &str, edges: &[Edge]) -> Result<()> {
    count(scratch, "*", &Workload::new("g++", "escapes.cpp").build()?, &[way])?.expect_edges(edges)
}
