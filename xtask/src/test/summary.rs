//! What became of each step.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::setup::Unavailable;

#[derive(Default)]
pub struct Summary {
    steps: Vec<Step>,
}

struct Step {
    name: String,
    outcome: Outcome,
    time: Duration,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Passed,
    Failed,
    Skipped(String),
}

impl Summary {
    /// Runs `work`, notes how it went, and returns its value if it passed.
    pub fn step<T>(&mut self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let result = work();
        let outcome = match &result {
            Ok(_) => Outcome::Passed,
            Err(error) if error.is::<Unavailable>() => {
                eprintln!("skipped: {error:#}");
                Outcome::Skipped(format!("{error:#}"))
            }
            Err(error) => {
                eprintln!("error: {error:#}");
                Outcome::Failed
            }
        };
        self.steps.push(Step { name: name.to_owned(), outcome, time: start.elapsed() });
        result.ok()
    }

    pub fn failed(&self) -> bool {
        self.steps.iter().any(|step| step.outcome == Outcome::Failed)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.name.len()).max().unwrap_or_default();
        writeln!(formatter, "{:width$}  result   seconds", "step")?;
        for Step { name, outcome, time } in &self.steps {
            let (result, reason) = match outcome {
                Outcome::Passed => ("passed", String::new()),
                Outcome::Failed => ("FAILED", String::new()),
                Outcome::Skipped(reason) => ("skipped", format!("  {reason}")),
            };
            writeln!(formatter, "{name:width$}  {result:7}  {:7.1}{reason}", time.as_secs_f64())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn a_step_that_cannot_run_neither_passes_nor_fails() {
        let mut summary = Summary::default();
        summary.step("guest", || Err::<(), _>(Unavailable("no kernel".into())).context("no boot"));
        assert_eq!(summary.steps[0].outcome, Outcome::Skipped("no boot: no kernel".into()));
        assert!(!summary.failed());
    }

    #[test]
    fn a_later_pass_does_not_hide_a_failure() {
        let mut summary = Summary::default();
        assert_eq!(summary.step("first", || Err::<u8, _>(anyhow!("broken"))), None);
        assert_eq!(summary.step("second", || Ok(7)), Some(7));
        assert!(summary.failed());
    }
}
