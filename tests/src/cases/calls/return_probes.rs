//! A call keeps its caller while a return probe has replaced its return address.

use anyhow::Result;

use crate::cases::EVERYWHERE;
use crate::harness::{Run, Scratch, Suite, Workload};

pub fn register(suite: &mut Suite) {
    suite.add(EVERYWHERE, a_tail_call_from_a_probed_allocator_has_its_caller);
}

fn a_tail_call_from_a_probed_allocator_has_its_caller(scratch: &Scratch) -> Result<()> {
    let program = Workload::new("gcc", "empty_realloc.c").build()?;
    let options = ["--track-allocations", "--probes", "kernel", "--calls", "libc:malloc"];
    scratch.record("memory", &options)?.arg(program).succeed()?;
    scratch.report()?.expect_edges(&[("realloc", "malloc", 9)])
}
