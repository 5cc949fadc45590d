//! Waits for something to come true, for as long as a command may take.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{PROFILE, Report, Scratch, machine};

/// Waits until `holds` returns true. An error of its own ends the wait.
pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + machine::patience();
    while !holds()? {
        ensure!(Instant::now() < deadline, "it never came true that {what}");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Repeats `attempt` until it succeeds. If it never does, its last error is returned.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + machine::patience();
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
}

impl Scratch {
    /// Waits until a recording that is under way has written a profile that passes `check`. Each
    /// version of the file is read once.
    pub fn wait_for_profile(&self, check: impl Fn(&Report) -> Result<()>) -> Result<()> {
        let (mut seen, mut outcome) = (None, Ok(()));
        let waited = eventually("a profile passes the check", || {
            let file = fs::metadata(self.path(PROFILE)).ok();
            let version = file.map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
            if std::mem::replace(&mut seen, version) == version {
                return Ok(false);
            }
            outcome = check(&self.report_of(PROFILE)?);
            Ok(outcome.is_ok())
        });
        outcome.context("no profile passed the check").and(waited)
    }
}
