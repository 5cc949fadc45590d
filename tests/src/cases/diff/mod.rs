//! `sonde diff`.

mod rows;
mod threshold;

use std::ffi::OsStr;
use std::fs;

use anyhow::Result;

use crate::harness::{PROFILE, Report, Run, Scratch, Suite};

pub fn register(suite: &mut Suite) {
    rows::register(suite);
    threshold::register(suite);
}

/// Records `job`, and stores the profile as `name`.
fn record(
    scratch: &Scratch,
    name: &str,
    collect: &str,
    options: &[&str],
    job: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<()> {
    scratch.record(collect, options)?.args(job).succeed()?;
    Ok(fs::rename(scratch.path(PROFILE), scratch.path(name))?)
}

/// `words` are split at spaces.
fn diff(scratch: &Scratch, words: &str, status: i32) -> Result<Report> {
    let mut command = scratch.sonde()?;
    command.args(["diff", "--format", "json"]).args(words.split(' '));
    Report::parse(&command.finish()?.exited_with(status)?.stdout)
}
