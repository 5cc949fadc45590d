//! The command line of `sonde record`.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{Probes, Scratch};

/// The profile's name in a case's folder.
pub const PROFILE: &str = "test.sonde";

/// The words between `sonde` and the job. The workloads are short, so unless `options` have a rate,
/// they are sampled faster than by default.
pub fn record_words<'a>(collect: &'a str, options: &[&'a str]) -> Vec<&'a str> {
    let rate: &[_] = if options.contains(&"-F") { &[] } else { &["-F", "499"] };
    [&["record", "-o", PROFILE, "--collect", collect], rate, options, &["--"]].concat()
}

impl Scratch {
    /// `sonde record` with these collectors. The job's words are still to be added.
    pub fn record(&self, collect: &str, options: &[&str]) -> Result<Command> {
        let mut command = self.sonde()?;
        command.args(record_words(collect, &[self.probe_options(), options].concat()));
        Ok(command)
    }

    /// `sonde record`, with a target among the options.
    pub fn attach(&self, collect: &str, options: &[&str]) -> Result<Command> {
        let (mut command, options) = (self.sonde()?, [self.probe_options(), options].concat());
        command.args(record_words(collect, &options).into_iter().filter(|&word| word != "--"));
        Ok(command)
    }

    /// Makes `tests/fixtures/v1.sonde` the case's profile, for a case that any profile will do for.
    pub fn use_stored_profile(&self) -> Result<()> {
        Ok(fs::rename(self.fixture("v1.sonde")?, self.path(PROFILE))?)
    }

    /// The options that choose the case's kind of probes, if it has one.
    pub fn probe_options(&self) -> &'static [&'static str] {
        self.probes.map_or(&[], Probes::options)
    }
}
