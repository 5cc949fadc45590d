//! The command line of `sonde record`.

use std::process::Command;

use anyhow::Result;

use super::Scratch;

/// The profile's name in a case's folder.
pub const PROFILE: &str = "test.sonde";

/// The words between `sonde` and the job.
pub fn record_words<'a>(collect: &'a str, options: &[&'a str]) -> Vec<&'a str> {
    [&["record", "-o", PROFILE, "--collect", collect], options, &["--"]].concat()
}

impl Scratch {
    /// `sonde record` with these collectors. The job's words are still to be added.
    pub fn record(&self, collect: &str, options: &[&str]) -> Result<Command> {
        let mut command = self.sonde()?;
        command.args(record_words(collect, options));
        Ok(command)
    }
}
