//! What a command printed, and how long it took.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::process::Run;

pub struct Outcome {
    pub output: String,
    /// The time of the whole command, with the profiler's start and the writing of its results.
    pub seconds: f64,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Result<Self> {
        let start = Instant::now();
        let output = command.read()?;
        Ok(Self { output, seconds: start.elapsed().as_secs_f64() })
    }

    /// The number that follows `label` at the start of a line of output.
    pub fn number_after(&self, label: &str) -> Result<f64> {
        let mut rests = self.output.lines().filter_map(|line| line.strip_prefix(label));
        rests
            .find_map(|rest| rest.split_whitespace().next()?.parse().ok())
            .with_context(|| format!("no number follows `{label}` in:\n{}", self.output))
    }
}
