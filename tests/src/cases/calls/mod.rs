//! Call edges.

mod builds;
mod callgrind;
mod entries;
mod escapes;
mod guard;
mod libraries;
mod limits;
mod return_probes;

use std::path::Path;

use anyhow::Result;

use crate::harness::{Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    builds::register(suite);
    entries::register(suite);
    libraries::register(suite);
    escapes::register(suite);
    guard::register(suite);
    limits::register(suite);
    return_probes::register(suite);
    callgrind::register(suite);
}

/// Counts the calls of the functions that match, and collects nothing else.
fn count(scratch: &Scratch, pattern: &str, program: &Path, words: &[&str]) -> Result<Report> {
    scratch.record("none", &["--calls", pattern])?.arg(program).args(words).succeed()?;
    scratch.report()
}
