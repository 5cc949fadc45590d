//! Call edges.

pub(super) mod builds;
mod callgrind;
mod entries;
mod escapes;
mod guard;
mod libraries;
mod limits;
mod names;
mod patches;
mod pointers;
mod return_probes;
mod running;
mod whole;

use std::path::Path;

use anyhow::Result;

use crate::harness::{Probes, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    suite.with_probes(Probes::BOTH, |suite| {
        builds::register(suite);
        entries::register(suite);
        libraries::register(suite);
        escapes::register(suite);
        names::register(suite);
        pointers::register(suite);
        limits::register(suite);
        callgrind::register(suite);
    });
    suite.with_probes(&[Probes::Kernel], guard::register);
    return_probes::register(suite);
    patches::register(suite);
    running::register(suite);
    whole::register(suite);
}

/// Counts the calls of the functions that match, and collects nothing else.
fn count(scratch: &Scratch, pattern: &str, program: &Path, words: &[&str]) -> Result<Report> {
    scratch.record("none", &["--calls", pattern])?.arg(program).args(words).succeed()?;
    scratch.report()
}
