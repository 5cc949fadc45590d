//! Runs a command under `perf record`.

use std::fs;

use anyhow::{Context, Result};

use super::lab::Lab;
use super::outcome::Outcome;
use crate::process::as_root;

const FILE: &str = "bench.perf";

/// Returns the command's outcome, and the size of perf's file in bytes.
pub fn record(lab: &Lab, options: &[&str], command: &[&str]) -> Result<(Outcome, u64)> {
    let mut perf = as_root("perf")?;
    // The cache would keep a copy of every sampled binary in root's home.
    perf.current_dir(lab.folder()).args(["record", "--no-buildid-cache", "-o", FILE]);
    let outcome = Outcome::of(perf.args(options).arg("--").args(command))?;
    let path = lab.folder().join(FILE);
    let bytes = fs::metadata(&path).context("perf left no profile")?.len();
    fs::remove_file(path)?;
    Ok((outcome, bytes))
}
